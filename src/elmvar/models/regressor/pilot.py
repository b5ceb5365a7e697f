"""Warp skewed columns, and take the target's log, where the held-out errors favour it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import f_oneway

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.scaling import Scaling, Signal
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.terms.search import NeuronTrial, Pilot, Search
from elmvar.terms.term import TuningData
from elmvar.terms.training_rows import TrainingRows

_STRAIGHT_GAIN = 0.95  # warping is the safer outside the bulk of the data, so it wins a close call
_LOG_RANGE = 2  # over a narrower ratio of targets, the log is all but a straight line
# A log fit's error in y itself, over a plain fit's: the most after a first trial, the most after
# the whole search, and the least for which the plain fit is searched too.
_FIRST_SLACK, _FINAL_SLACK, _CLEAR_WIN = 1.5, 1.03, 0.98
# The log's mean error, over the plain one's, must be under this less a standard error.
_LIKELIER, _MOST_CHANCE = 0.95, 0.2
_MAX_LOG_ERROR = 50
# These cycles jump, so a chance effect shows as a sawtooth. They are kept only on evidence.
_SAWTOOTH_CYCLES, _CYCLE_BINS, _CYCLE_CHANCE = ("weekday", "hour"), 7, 0.005


def choose_preprocessing(training: TrainingRows, settings: Settings) -> Pilot:
    """The search among random neurons, under the preprocessor that suits them best."""
    rows, text, dates = training.rows, settings.text, settings.dates
    subsample = rows.take(slice(settings.budgets.search_rows))
    scalings = [learn_scaling(rows.X, training.ranges, text, dates, True, settings.hidden)]
    if any(signal.width for signal in scalings[0].signals):
        scalings.append(learn_scaling(rows.X, training.ranges, text, dates, False, settings.hidden))

    def start(scaling: Scaling, log: bool) -> tuple[Search, NeuronTrial]:
        preprocessor = Preprocessor.of(scaling, log, rows)
        search = Search(TuningData.of(subsample, preprocessor, training.splitter, settings.seed, 1))
        return search, search.first()

    def first_trial(log: bool) -> tuple[Search, NeuronTrial]:
        found = [start(scaling, log) for scaling in scalings]
        straight = found[-1][1].loss < _STRAIGHT_GAIN * found[0][1].loss
        search, first = found[-1] if straight else found[0]
        scaling = search.data.preprocessor.scaling
        idle = [
            signal
            for signal in scaling.signals
            if signal.cycle in _SAWTOOTH_CYCLES
            and len(scaling.signals) > 1
            and not _shows_cycle(signal, *start(_without(scaling, [signal]), log))
        ]
        if idle and len(idle) < len(scaling.signals):
            return start(_without(scaling, idle), log)
        return search, first

    options = [first_trial(bool(settings.log))]
    if settings.log is None and rows.y.max() > _LOG_RANGE * rows.y.min():
        options.append(first_trial(True))
        plain, logged = (s.data.preprocessor.scale * t.fit.errors.mean(axis=0) for s, t in options)
        if not _prefers_log(subsample, plain, logged, slack=_FIRST_SLACK):
            options.pop()
        elif _prefers_log(subsample, plain, logged, slack=_CLEAR_WIN):
            options.pop(0)
    pilots = [search.run(first) for search, first in options]
    errors = (pilot.preprocessor.scale * pilot.errors for pilot in pilots)
    logged = len(pilots) > 1 and _prefers_log(subsample, *errors, slack=_FINAL_SLACK)
    return pilots[-1] if logged else pilots[0]


def _prefers_log(rows: SampledRows, plain: Array, logged: Array, *, slack: float) -> bool:
    """Whether log y is clearly the likelier scale, and predicts y within ``slack`` times as well.

    ``rows.y`` is in its own units, and the held-out errors are of y and of log y.
    """
    typical = np.exp(rows.mean(np.log(rows.y)))  # the Jacobian of the transform
    clearly = _LIKELIER - min(rows.effective_n**-0.5, _MOST_CHANCE)
    likelier = typical * rows.mean(np.abs(logged)) < clearly * rows.mean(np.abs(plain))
    # Values near zero give the log a long left tail, and its fit then says little of the mean.
    spread, ratios = rows.mean(logged**2), np.exp(logged - logged.max())
    if spread > max(0.5, 2 * (rows.mean(ratios**2) / rows.mean(ratios) ** 2 - 1)):
        return False
    # Undone with Duan's smearing, the fit must still predict y itself.
    factors = np.exp(logged.clip(-_MAX_LOG_ERROR, _MAX_LOG_ERROR))
    undone = rows.y * (1 - rows.mean(factors) / factors)
    return bool(likelier and rows.mean(undone**2) < slack**2 * rows.mean(plain**2))


def _without(scaling: Scaling, idle: Sequence[Signal]) -> Scaling:
    kept = (signal for signal in scaling.signals if not any(signal is other for other in idle))
    return replace(scaling, signals=tuple(kept))


def _shows_cycle(signal: Signal, search: Search, trial: NeuronTrial) -> bool:
    """Whether the errors of a fit without the cycle, or their sizes, differ along it."""
    values, errors = signal.standardised(search.data.rows.X), trial.fit.errors.mean(axis=0)
    bins = np.linspace(signal.knots[0], signal.knots[-1], _CYCLE_BINS + 1)[1:-1].searchsorted(
        values
    )
    parts = [bins == label for label in np.unique(bins)]
    if not 1 < len(parts) < len(errors) / 2:
        return False
    chances = [f_oneway(*(v[part] for part in parts)).pvalue for v in (errors, np.abs(errors))]
    return bool(min(chances) < _CYCLE_CHANCE)
