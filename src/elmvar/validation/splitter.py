"""Deal rows into folds, and give a ridge fit's held-out errors: by row, by group, or by ``cv``."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from functools import reduce
from itertools import islice
from operator import add
from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.sources import Chunk
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import Spectrum, leave_one_out, penalty_path
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, HostOnly, beside
from elmvar.runtime.hashing import row_hashes

N_FOLDS = 5
_LEVERAGE_LIMIT = 1 - 1e-5  # beyond it, leave-one-out residuals are rounding error
_MOST_REFITS = 10


class Splitter(HostOnly):
    """Holds out one fold at a time. A subclass says which rows share a fold."""

    by = ""  # what is held out together, in words, if that is not a row
    by_row = False  # each row is held out by itself, so one Gram matrix serves all
    refits = False  # the folds serve only for tuning, and refits on `trials` calibrate the model

    @property
    def method(self) -> str:
        return f"{N_FOLDS}-fold{self.by}"

    def on(self, rows: SampledRows) -> Self:
        """The splitter for a part of the sample."""
        return self

    def folds(self, X: Array, groups: Array | None) -> Array:
        """Each row's fold, below `N_FOLDS`, whether or not the sample holds the row."""
        raise NotImplementedError

    def splits(self, rows: SampledRows) -> list[tuple[Array, Array]]:
        """Masks of the rows to fit and of those to predict."""
        folds = self.folds(rows.X, rows.groups)
        return [(folds != fold, folds == fold) for fold in np.unique(folds)]

    def trials(self, rows: SampledRows) -> list[tuple[Array, Array]]:
        """The same for refits, which need not predict every row."""
        return self.splits(rows)

    def with_biases_mirrored(self, rows: SampledRows, errors: Array, std: Array) -> Array:
        """The held-out errors, without any bias that new rows are unlikely to share."""
        return errors

    def grams(
        self, basis: Basis, inputs: Array, y: Array, weight: Array | None, folds: Array
    ) -> list[Gram]:
        """What `held_out_path` needs of some rows, with targets (t, n): a Gram matrix per fold."""
        parts, basis = (beside(folds == fold, inputs) for fold in range(N_FOLDS)), basis.for_ridge()
        return [
            Gram.of(basis, inputs[:, part], y[:, part], None if weight is None else weight[part])
            for part in parts
        ]

    def held_out_path(
        self,
        basis: Basis,
        grams: list[Gram],
        spectrum: Spectrum,
        alphas: Array,
        rows: SampledRows,
        inputs: Array,
    ) -> tuple[Array, Array]:
        """Held-out errors and leverages under every penalty: two arrays (alphas, n).

        ``spectrum`` is that of the sum of ``grams``, which may cover more rows than ``rows``.
        If ``rows.y`` is (n, t), the errors are (t, alphas, n).
        """
        folds = self.folds(rows.X, rows.groups)
        y, target = path_targets(rows)
        norms = np.empty((len(alphas), len(rows)))
        fitted = np.empty(y.shape[:-2] + norms.shape)
        for fold in np.unique(folds):
            others = reduce(add, grams[:fold] + grams[fold + 1 :]).centred_spectrum()
            part = folds == fold
            found = penalty_path(basis.for_ridge(), others, alphas, inputs[:, part], target)
            fitted[..., part], norms[:, part] = found
        return y - fitted, norms


def path_targets(rows: SampledRows) -> tuple[Array, int | slice]:
    """``rows.y`` in the shape of `penalty_path`'s predictions, and the ``target`` that it takes."""
    return rows.y.T[..., None, :], 0 if rows.y.ndim == 1 else slice(None)


class LeaveOneOut(Splitter):
    """Ridge fits have a closed form. Folds serve only what has none, such as a learnt basis."""

    by_row = True
    method = "leave-one-out"

    def folds(self, X: Array, groups: Array | None) -> Array:
        return np.arange(len(X)) % N_FOLDS  # the sample is in random order

    def grams(
        self, basis: Basis, inputs: Array, y: Array, weight: Array | None, folds: Array
    ) -> list[Gram]:
        return [Gram.of(basis.for_ridge(), inputs, y, weight)]

    def held_out_path(
        self,
        basis: Basis,
        grams: list[Gram],
        spectrum: Spectrum,
        alphas: Array,
        rows: SampledRows,
        inputs: Array,
    ) -> tuple[Array, Array]:
        y, target = path_targets(rows)
        fitted, norms = penalty_path(basis.for_ridge(), spectrum, alphas, inputs, target)
        leverage = norms * rows.held
        inflation = leave_one_out(np.ones(1), leverage)
        errors = (y - fitted) * inflation
        errors[..., :-1, :][..., leverage[:-1].max(axis=1) > _LEVERAGE_LIMIT, :] = np.nan
        return errors, norms * inflation


class GroupFolds(Splitter):
    """The sampled groups, sorted by their codes, are dealt out evenly."""

    by = " by group"

    def __init__(self, rows: SampledRows) -> None:
        assert rows.groups is not None
        self._sampled = np.unique(rows.groups)

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows)

    def folds(self, X: Array, groups: Array | None) -> Array:
        assert groups is not None
        return np.asarray(np.searchsorted(self._sampled, groups) % N_FOLDS)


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
