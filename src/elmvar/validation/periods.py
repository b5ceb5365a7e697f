"""Hold out whole periods, for a model of later times."""

from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.validation.splitter import N_FOLDS, Splitter

_PERIODS = 2 * N_FOLDS


class PeriodFolds(Splitter):
    """The folds serve what does not change with time, such as seasons and the inputs' effects.

    What does change is forecast for each held-out row from an origin of its own.
    """

    by = " by period"

    def __init__(self, rows: SampledRows, column: int) -> None:
        self._column = column
        times = np.unique(rows.X[:, column])
        times = times[~np.isnan(times)]
        self._starts = np.unique(times[np.arange(_PERIODS) * len(times) // _PERIODS])[1:]

    @property
    def method(self) -> str:
        return "forecasts from rolling origins"

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows, self._column)

    def folds(self, X: Array, groups: Array | None) -> Array:
        return self._periods(X) % N_FOLDS

    def as_they_may_recur(self, rows: SampledRows, errors: Array, std: Array) -> Array:
        """A whole period's forecasts run high or low by chance, so half of them are turned over."""
        periods = self._periods(rows.X)
        sums, weights = (np.bincount(periods, rows.weight * part) for part in (errors / std, 1))
        lasting = std * sums[periods] / weights[periods]
        return np.asarray(errors - 2 * lasting * (np.arange(len(rows)) % 2))

    def _periods(self, X: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, X[:, self._column], side="right"))
