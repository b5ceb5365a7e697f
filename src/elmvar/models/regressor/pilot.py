"""A first, quick fit of random neurons, which chooses how the columns are scaled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import f_oneway

from elmvar.data.scaling import Scaling, Signal
from elmvar.settings import Settings
from elmvar.terms.search import NeuronTrial, Search
from elmvar.terms.training_rows import TrainingRows

_STRAIGHT_GAIN = 0.95  # warping is the safer outside the bulk of the data, so it wins a close call
# These cycles jump, so a chance effect shows as a sawtooth. They are kept only on evidence.
_SAWTOOTH_CYCLES, _CYCLE_BINS, _CYCLE_CHANCE = ("weekday", "hour"), 7, 0.005


def first_trial(training: TrainingRows, settings: Settings) -> tuple[Search, NeuronTrial]:
    """With skewed columns warped unless that clearly loses, and without cycles that are idle."""

    def start(scaling: Scaling) -> tuple[Search, NeuronTrial]:
        search = Search(training.tuning_data(scaling, settings.seed, settings.budgets.search_rows))
        return search, search.first()

    best = start(scaling := training.scaling(settings))
    if any(signal.width for signal in scaling.signals):
        straight = start(training.scaling(settings, warp=False))
        best = straight if straight[1].loss < _STRAIGHT_GAIN * best[1].loss else best
    scaling = best[0].data.preprocessor.scaling
    idle = [
        signal
        for signal in scaling.signals
        if signal.cycle in _SAWTOOTH_CYCLES
        and len(scaling.signals) > 1
        and not _shows_cycle(signal, *start(_without(scaling, [signal])))
    ]
    return start(_without(scaling, idle)) if 0 < len(idle) < len(scaling.signals) else best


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
