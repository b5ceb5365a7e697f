"""Kriging: the best linear unbiased prediction under a covariance σ²C, with a linear drift Fᵀb.

Matrices have one column for each row of data.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from elmvar.runtime.backend import Array, column_dots

# The smallest nugget. It keeps C positive definite in double precision for thousands of rows.
JITTER = 1e-10


@dataclass(frozen=True)
class Kriging:
    """Generalised least squares under C = LLᵀ. The prediction at x is f(x)ᵀb + k(x)ᵀα."""

    factor: Array  # L, (n, n)
    drift_basis: Array  # Q, (n, p), where L⁻¹Fᵀ = QU
    drift_factor: Array  # U, (p, p)
    coefficients: Array  # b, (p,)
    weights: Array  # α = Py, (n,)
    misfit: float  # yᵀPy

    def log_determinant(self) -> float:
        """log|C| + log|FC⁻¹Fᵀ|."""
        diagonals = np.concatenate([self.factor.diagonal(), self.drift_factor.diagonal()])
        return 2 * float(np.log(np.abs(diagonals)).sum())

    def precision(self) -> Array:
        """P = C⁻¹ − C⁻¹Fᵀ(FC⁻¹Fᵀ)⁻¹FC⁻¹, (n, n).

        Row i's leave-one-out error is αᵢ/Pᵢᵢ, and that error's variance is σ²/Pᵢᵢ.
        """
        lower = lapack.dpotri(self.factor, lower=True)[0]
        inverse: Array = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        drift = solve_lower(self.factor, self.drift_basis, transposed=True)
        inverse -= drift @ drift.T
        return inverse

    def precision_diagonal(self) -> Array:
        """The diagonal of P, for half the work."""
        whitening = lapack.dtrtri(self.factor, lower=True)[0]
        whitening -= self.drift_basis @ (self.drift_basis.T @ whitening)
        return column_dots(whitening, whitening)

    def error_terms(self, cross: Array, drift: Array) -> tuple[Array, Array]:
        """W (n, m) and V (p, m), from correlations (n, m) and the drift (p, m) at new points.

        The predictions' errors there have the covariance σ²(R − WᵀW + VᵀV).
        """
        explained = solve_lower(self.factor, cross)
        unknown_drift = solve_lower(self.drift_factor.T, drift) - self.drift_basis.T @ explained
        return explained, unknown_drift


def krige(covariance: Array, y: Array, drift: Array) -> Kriging:
    """Solve for C (n, n), which is overwritten, y (n,) and a drift F (p, n) of rank p > 0."""
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    whitened = solve_lower(factor, np.vstack([drift, y]).T)
    packed, reflectors = lapack.dgeqrf(whitened[:, :-1])[:2]
    basis, drift_factor = lapack.dorgqr(packed, reflectors)[0], np.triu(packed[: len(drift)])
    along = whitened[:, -1] @ basis
    residuals = whitened[:, -1] - basis @ along
    coefficients = solve_lower(drift_factor.T, along, transposed=True)
    weights = solve_lower(factor, residuals, transposed=True)
    return Kriging(factor, basis, drift_factor, coefficients, weights, float(residuals @ residuals))


def solve_lower(lower: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹B, or L⁻ᵀB. On a few dozen rows, SciPy's own checks would cost more than the solve."""
    solved, failed = lapack.dtrtrs(lower, right, lower=True, trans=int(transposed))
    if failed:
        raise np.linalg.LinAlgError("The triangular factor is singular.")
    return np.asarray(solved)
