"""Deal rows into folds, and give a ridge fit's held-out errors: by row, or by group."""

from functools import reduce
from operator import add
from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import Spectrum, leave_one_out, penalty_path
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, HostOnly, beside

N_FOLDS = 5
_LEVERAGE_LIMIT = 1 - 1e-5  # beyond it, leave-one-out residuals are rounding error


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
        parts = (beside(folds == fold, inputs) for fold in range(N_FOLDS))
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
            found = penalty_path(basis, others, alphas, inputs[:, part], target)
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
        return [Gram.of(basis, inputs, y, weight)]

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
        fitted, norms = penalty_path(basis, spectrum, alphas, inputs, target)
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
