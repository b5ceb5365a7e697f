"""Kriging: a Gaussian process with covariance σ²C and a linear drift Fᵀb, given some readings.

Matrices have one column for each row of data. Variances are in units of σ².

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, sections 2.2 and 2.7.
Dubrule (1983), Cross validation of kriging in a unique neighborhood, Mathematical Geology 15.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from elmvar.runtime.backend import (
    Array,
    beside,
    cast,
    column_dots,
    triangular_bands,
    triangular_norms,
)

# The smallest nugget. It keeps C positive definite in double precision for thousands of rows.
JITTER = 1e-10


class Kernel(Protocol):
    """A stationary covariance function k. Each kernel says how its points are laid out."""

    @property
    def variance(self) -> float:
        """k(x, x), which is 1 for a correlation."""
        return 1.0

    def between(self, left: Array, right: Array) -> Array:
        """k between m points and n points, (m, n)."""


class Kriged(Protocol):
    """The best linear unbiased predictions at m targets, from n readings."""

    @property
    def weights(self) -> Any:
        """λ (m, n), dense or sparse. The predictions are λy."""

    @property
    def variance(self) -> Array:
        """Of their errors, (m,)."""


class Solver(Protocol):
    """Kriging from all the readings (`DenseSolver`), or from the nearest (`local.Sites`)."""

    def at(self, targets: Array) -> Kriged:
        """For targets laid out as the kernel takes them."""


@dataclass(frozen=True)
class Posterior:
    """Generalised least squares under C = LLᵀ. `krige` makes it."""

    factor: Array  # L, (n, n)
    drift_basis: Array  # Q, (n, p), where L⁻¹Fᵀ = QU
    drift_factor: Array  # U, (p, p)
    coefficients: Array  # b, (p,)
    innovations: Array  # z = L⁻¹(y − Fᵀb), (n,)
    weights: Array  # α = L⁻ᵀz = Py, (n,)

    @property
    def misfit(self) -> float:
        """yᵀPy."""
        return float(self.innovations @ self.innovations)

    @property
    def process_variance(self) -> float:
        """σ² = yᵀPy / (n − p), its estimate by restricted likelihood."""
        return self.misfit / max(len(self.weights) - len(self.coefficients), 1)

    def times(self, scale: float) -> "Posterior":
        """The posterior of ``scale`` · y."""
        b, z, alpha = (scale * part for part in (self.coefficients, self.innovations, self.weights))
        return replace(self, coefficients=b, innovations=z, weights=alpha)

    def log_determinant(self) -> float:
        """log|C| + log|FC⁻¹Fᵀ|."""
        diagonals = np.concatenate([self.factor.diagonal(), self.drift_factor.diagonal()])
        return 2 * float(np.log(np.abs(diagonals)).sum())

    def precision(self) -> Array:
        """P = C⁻¹ − C⁻¹Fᵀ(FC⁻¹Fᵀ)⁻¹FC⁻¹, (n, n)."""
        lower = lapack.dpotri(self.factor, lower=True)[0]
        inverse: Array = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        drift = solve_lower(self.factor, self.drift_basis, transposed=True)
        inverse -= drift @ drift.T
        return inverse

    def precision_diagonal(self, first: int = 0) -> Array:
        """The diagonal of P from the reading ``first`` on, which needs only that block of L."""
        block = lapack.dtrtri(self.factor[first:, first:], lower=True)[0]
        drift = self.drift_basis[first:].T @ block
        return np.asarray((column_dots(block, block) - column_dots(drift, drift)).clip(0))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each reading's error αᵢ/Pᵢᵢ when kriged from the others, and its variance 1/Pᵢᵢ."""
        precision = self.precision_diagonal().clip(1e-12)  # 0 if the drift fits a reading alone
        return self.weights / precision, 1 / precision

    def given(
        self, cross: Array, prior: Array | float = 1.0, drift: Array | None = None
    ) -> "Conditional":
        """At targets with covariances ``cross`` (n, m) and variances ``prior``.

        Their ``drift`` (p, m) is needed only if F is more than a constant.
        """
        drift = np.ones((len(self.coefficients), cross.shape[1])) if drift is None else drift
        return Conditional(self, cross, prior, drift)


@dataclass(frozen=True)
class Conditional:
    """The process at m targets. The mean costs n for each target, and the rest n²."""

    posterior: Posterior
    cross: Array  # k, (n, m)
    prior: Array | float
    drift: Array  # f, (p, m)

    @cached_property
    def explained(self) -> Array:
        """W = L⁻¹k, (n, m)."""
        return solve_lower(self.posterior.factor, self.cross)

    @cached_property
    def _drift_error(self) -> Array:
        """V = U⁻ᵀf − QᵀW, (p, m)."""
        fit = self.posterior
        whitened = solve_lower(fit.drift_factor.T, self.drift)
        return np.asarray(whitened - fit.drift_basis.T @ self.explained)

    @property
    def mean(self) -> Array:
        """fᵀb + kᵀα, (m,)."""
        fit = self.posterior
        return np.asarray(fit.coefficients @ self.drift + fit.weights @ self.cross)

    @property
    def weights(self) -> Array:
        """λ = (W + QV)ᵀL⁻¹, (m, n)."""
        whitened = self.explained + self.posterior.drift_basis @ self._drift_error
        return solve_lower(self.posterior.factor, whitened, transposed=True).T

    @property
    def variance(self) -> Array:
        """k(x, x) − ‖W‖² + ‖V‖², (m,)."""
        explained, drift = (column_dots(v, v) for v in (self.explained, self._drift_error))
        return np.asarray(np.maximum(self.prior - explained + drift, 0))

    def covariance(self, other: "Conditional", prior: Array) -> Array:
        """Of the errors here and at ``other``'s targets: ``prior`` − WᵀW′ + VᵀV′, (m, m′)."""
        explained = self.explained.T @ other.explained
        return np.asarray(prior - explained + self._drift_error.T @ other._drift_error)

    def from_first(self, counts: Array, targets: Array) -> tuple[Array, Array]:
        """The means and variances at some ``targets``, each from its first ``counts`` readings.

        Without a drift, reading j adds Wⱼzⱼ to the mean, and takes Wⱼ² from the variance.
        """
        explained = self.explained[:, targets]
        explained *= np.arange(len(explained))[:, None] < counts
        variance = np.maximum(self.prior - column_dots(explained, explained), 0)
        return self.posterior.innovations @ explained, variance


@dataclass(frozen=True)
class DenseSolver(Solver):
    """A posterior, with the kernel and the points that it came from."""

    kernel: Kernel
    points: Array
    posterior: Posterior

    @staticmethod
    def of(kernel: Kernel, points: Array, y: Array, noise: float) -> "DenseSolver":
        """Ordinary kriging, whose drift is a constant, with C = K + ``noise`` · I."""
        covariance = kernel.between(points, points)
        np.fill_diagonal(covariance, kernel.variance + noise)
        return DenseSolver(kernel, points, krige(covariance, y, np.ones((1, len(y)))))

    def at(self, targets: Array) -> Conditional:
        return self.posterior.given(self.kernel.between(self.points, targets), self.kernel.variance)


class InverseFactor:
    """Ordinary kriging by products with L⁻¹, which suit single precision and devices.

    The formulas are `Conditional`'s, for a constant drift and a kernel of unit variance.
    """

    def __init__(self, posterior: Posterior) -> None:
        inverse = lapack.dtrtri(posterior.factor, lower=True)[0]
        inverse[np.abs(inverse) < 1e-20] = 0  # subnormal numbers are slow
        self._factors = np.ascontiguousarray(inverse), inverse.sum(axis=1) @ inverse  # L⁻¹, C⁻¹1
        self._placed: dict[tuple[Any, Any], list[Array]] = {}

    def _like(self, cross: Array) -> list[Array]:
        """The factors on its device and in its precision. They are large, so are copied once."""
        if (key := (cross.device, cross.dtype)) not in self._placed:
            self._placed[key] = [cast(beside(part, cross), cross.dtype) for part in self._factors]
        return self._placed[key]

    def variance(self, cross: Array) -> Array:
        """1 − ‖L⁻¹k‖² + (1 − 1ᵀC⁻¹k)² / 1ᵀC⁻¹1: (n, m) -> (m,)."""
        inverse, drift = self._like(cross)
        variance = 1 - triangular_norms(inverse, cross) + (1 - drift @ cross) ** 2 / drift.sum()
        clipped: Array = variance.clip(0, None)
        return clipped

    def weights(self, cross: Array) -> Array:
        """λᵀ = C⁻¹k + C⁻¹1 (1 − 1ᵀC⁻¹k) / 1ᵀC⁻¹1: (n, m) -> (n, m)."""
        inverse, drift = self._like(cross)
        weights: Array = drift[:, None] / drift.sum() * (1 - drift @ cross)
        for band in triangular_bands(inverse, cross):
            weights[: band.shape[1]] += band.T @ (band @ cross[: band.shape[1]])
        return weights


def krige(covariance: Array, y: Array, drift: Array | None = None) -> Posterior:
    """Solve for C (n, n), which is overwritten, y (n,) and a drift F (p, n) of rank p.

    Without a drift the mean is zero, which is simple kriging.
    """
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    whitened = solve_lower(factor, y[:, None] if drift is None else np.vstack([drift, y]).T)
    basis, drift_factor = whitened[:, :-1], np.zeros((0, 0))
    if drift is not None:
        packed, reflectors = lapack.dgeqrf(basis)[:2]
        basis, drift_factor = lapack.dorgqr(packed, reflectors)[0], np.triu(packed[: len(drift)])
    along = whitened[:, -1] @ basis
    innovations = whitened[:, -1] - basis @ along
    coefficients = solve_lower(drift_factor.T, along, transposed=True)
    weights = solve_lower(factor, innovations, transposed=True)
    return Posterior(factor, basis, drift_factor, coefficients, innovations, weights)


def solve_lower(lower: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹B, or L⁻ᵀB. On a few dozen rows, SciPy's own checks would cost more than the solve."""
    if not len(lower):
        return right
    solved, failed = lapack.dtrtrs(lower, right, lower=True, trans=int(transposed))
    if failed:
        raise np.linalg.LinAlgError("The triangular factor is singular.")
    return np.asarray(solved)
