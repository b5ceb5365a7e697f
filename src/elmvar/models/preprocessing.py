"""Warp skewed columns, and take the target's log, where the held-out errors favour it."""

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.linalg.backend import Array
from elmvar.models.training import TrainingRows
from elmvar.settings import Settings
from elmvar.terms.search import Pilot, Search, Trial
from elmvar.terms.term import TuningData

_STRAIGHT_GAIN = 0.95  # warping is the safer outside the bulk of the data, so it wins a close call
_LOG_RANGE = 2  # over a narrower ratio of targets, the log is all but a straight line
_FIRST_SLACK, _FINAL_SLACK = 1.5, 1.05  # how much worse a log fit may predict y itself


def choose_preprocessing(training: TrainingRows, settings: Settings) -> Pilot:
    """The search among random neurons, under the preprocessor that suits them best."""
    rows, text, dates = training.rows, settings.text, settings.dates
    subsample = rows.take(slice(settings.budgets.search_rows))
    scalings = [learn_scaling(rows.X, training.ranges, text, dates, warp=True)]
    if any(signal.width for signal in scalings[0].signals):
        scalings.append(learn_scaling(rows.X, training.ranges, text, dates, warp=False))

    def first_trial(log: bool) -> tuple[Search, Trial]:
        found = []
        for scaling in scalings:
            preprocessor = Preprocessor.of(scaling, log, rows)
            data = TuningData.of(subsample, preprocessor, training.splitter, settings.seed, 1)
            found.append((search := Search(data), search.first()))
        return found[-1] if found[-1][1].loss < _STRAIGHT_GAIN * found[0][1].loss else found[0]

    options = [first_trial(bool(settings.log))]
    if settings.log is None and rows.y.max() > _LOG_RANGE * rows.y.min():
        options.append(first_trial(True))
        errors = (s.data.preprocessor.scale * first.fit.errors.mean(axis=0) for s, first in options)
        if not _prefers_log(subsample, *errors, slack=_FIRST_SLACK):
            options.pop()
    pilots = [search.run(first) for search, first in options]
    errors = (pilot.preprocessor.scale * pilot.errors for pilot in pilots)
    logged = len(pilots) > 1 and _prefers_log(subsample, *errors, slack=_FINAL_SLACK)
    return pilots[-1] if logged else pilots[0]


def _prefers_log(rows: SampledRows, plain: Array, logged: Array, *, slack: float) -> bool:
    """Whether log y is clearly the likelier scale, and predicts y within ``slack`` times as well.

    ``rows.y`` is in its own units, and the held-out errors are of y and of log y.
    """
    typical = np.exp(rows.mean(np.log(rows.y)))  # the Jacobian of the transform
    clearly = 0.95 - min(rows.effective_n**-0.5, 0.2)
    likelier = typical * rows.mean(np.abs(logged)) < clearly * rows.mean(np.abs(plain))
    # Values near zero give the log a long left tail, and its fit then says little of the mean.
    spread, ratios = rows.mean(logged**2), np.exp(logged - logged.max())
    if spread > max(0.5, 2 * (rows.mean(ratios**2) / rows.mean(ratios) ** 2 - 1)):
        return False
    undone = rows.y * np.expm1(-np.maximum(logged, -50))
    return bool(likelier and rows.mean(np.abs(undone)) < slack * rows.mean(np.abs(plain)))
