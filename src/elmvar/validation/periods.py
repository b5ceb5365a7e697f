"""Hold out whole periods, for a model of later times."""

from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.validation.splitter import N_FOLDS, Splitter

_PERIODS = 2 * N_FOLDS
_MOSTLY_LEANS = 1 / 3  # of the errors' variance: the rest then says little of their skew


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
        """A whole period's forecasts run high or low by chance, so half the rows are turned over.

        What turns is the period's lean, and the whole error as far as such leans are most of it.
        """
        periods, scores = self._periods(rows.X), errors / std
        sums, weights = (np.bincount(periods, rows.weight * part) for part in (scores, 1))
        leans, order = sums[periods] / weights[periods], np.arange(len(rows))
        share = rows.mean(leans**2) / (_MOSTLY_LEANS * rows.mean(scores**2) + 1e-300)
        turned = np.where(order < share * len(rows), -errors, errors - 2 * std * leans)
        return np.where(order % 2, turned, errors)

    def _periods(self, X: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, X[:, self._column], side="right"))
