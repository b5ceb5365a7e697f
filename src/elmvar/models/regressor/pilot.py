"""A first, quick fit of random neurons, which chooses how the columns are scaled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmvar.data.scaling import Scaling, Signal
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.terms.search import NeuronTrial, Search
from elmvar.terms.term import beats_chance
from elmvar.terms.training_rows import TrainingRows

_STRAIGHT_GAIN = 0.95  # warping is the safer outside the bulk of the data, so it wins a close call
# These cycles jump, so a chance effect shows as a sawtooth. They are kept only on evidence.
_SAWTOOTH_CYCLES, _CYCLE_BINS = ("weekday", "hour"), 7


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
    """Whether the errors of a fit without the cycle, or their sizes, differ between its bins."""
    values, errors = signal.standardised(search.data.rows.X), trial.fit.errors.mean(axis=0)
    edges = np.linspace(signal.knots[0], signal.knots[-1], _CYCLE_BINS + 1)[1:-1]
    _, bins, counts = np.unique(edges.searchsorted(values), return_inverse=True, return_counts=True)

    def differs(v: Array) -> bool:
        within = v - (np.bincount(bins, v) / counts)[bins]
        return beats_chance(v.var(), within.var(), len(v) - len(counts), len(counts) - 1)

    return 1 < len(counts) < len(errors) / 2 and (differs(errors) or differs(np.abs(errors)))
