"""Hold out a row with its copies, for new rows that are like the old ones."""

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Basis
from elmvar.linalg.ridge import Spectrum, leave_one_out, penalty_path
from elmvar.validation.splitter import N_FOLDS, Splitter, path_targets

_LEVERAGE_LIMIT = 1 - 1e-5  # beyond it, leave-one-out residuals are rounding error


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
