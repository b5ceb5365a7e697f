"""The user's own scikit-learn splitter, for rows in memory."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from itertools import islice
from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.sources import Chunk
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.validation.splitter import N_FOLDS, Splitter

_MOST_REFITS = 10


class GivenFolds(Splitter):
    """Rows that the splitter tests together share a fold, and folds beyond the fifth are merged.

    That is all it takes if each row is tested once, against all the others. Other splitters, such
    as those for time series, are followed to the letter by refits.
    """

    def __init__(self, name: str, splits: Iterable[tuple[Array, Array]], rows: Chunk) -> None:
        n = len(rows)
        labels, tests, whole = np.full(n, -1), np.zeros(n), True
        self._latest: deque[tuple[Array, Array]] = deque(maxlen=_MOST_REFITS)
        for index, (train, test) in enumerate(islice(splits, n)):
            train, test = np.arange(n)[train], np.arange(n)[test]
            if len(train) < 2 or not len(test) or np.isin(test, train).any():
                raise ValueError(
                    f"Split {index} of cv trains on {len(train):,} rows and tests {len(test):,}. "
                    "Each split needs at least 2 to train on, and other rows to test."
                )
            labels[test[labels[test] < 0]] = index
            tests[test] += 1
            whole &= len(train) + len(test) == n
            self._latest.append((train, test))
        if not self._latest:
            raise ValueError("cv gave no splits. If it is a generator, it may have been used up.")
        self.by, self.refits = f" by {name}", not (whole and np.all(tests == 1))
        # Copies of a row take the fold of the first one that has any weight.
        order = np.arange(n) if rows.weight is None else np.argsort(rows.weight == 0, kind="stable")
        self._keys, first = np.unique(_keys(rows.X, rows.groups)[order], return_index=True)
        self._folds = np.unique(labels, return_inverse=True)[1][order[first]] % N_FOLDS

    @property
    def method(self) -> str:
        return f"folds{self.by}"

    def on(self, rows: SampledRows) -> Self:
        if len(np.unique(self.folds(rows.X, rows.groups))) > 1:
            return self
        # A refit on a single fold still has to tune itself on something.
        dealt, keys = copy(self), np.unique(_keys(rows.X, rows.groups))
        dealt._folds = np.searchsorted(keys, self._keys) % N_FOLDS
        return dealt

    def folds(self, X: Array, groups: Array | None) -> Array:
        return np.asarray(self._folds[np.searchsorted(self._keys, _keys(X, groups))])

    def trials(self, rows: SampledRows) -> list[tuple[Array, Array]]:
        assert rows.positions is not None
        masks = [(np.isin(rows.positions, a), np.isin(rows.positions, b)) for a, b in self._latest]
        return [(train, test) for train, test in masks if train.sum() > 1 and test.any()]


def _keys(X: Array, groups: Array | None) -> Array:
    return row_hashes(X) if groups is None else row_hashes(X, groups[:, None])
