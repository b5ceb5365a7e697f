"""The hyperparameters of a Gaussian process, by restricted likelihood under weak priors.

The model is y = Fᵀb + f(x) + ε. The process f has variance σ² and correlation R, and row i's noise
has variance σ²g/wᵢ + vᵢ, for a nugget g, a weight w and a known variance v. So cov(y) = σ²C, with
C = R + diag(g/w + v/σ²).

The search takes Newton steps with the average of the observed and expected information. It needs
only a few factorisations, and it damps rounding error where a quasi-Newton method would amplify it.

References
----------
Gilmour, Thompson and Cullis (1995), Average information REML, Biometrics 51, 1440-1450.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from elmvar.gp.posterior import JITTER, Kernel, Posterior, krige
from elmvar.runtime.backend import Array

# The priors of g, and of σ² over the target's variance, are log-normal and span many decades.
TYPICAL_NUGGET = 0.05
_LOG_VARIANCE_SD = 5.0

# A cold fit starts from the likeliest of these multiples of the prior's length scales.
_FIRST_LENGTHS = (1.0, 1 / 4, 1 / 16)
_MAX_STEP = 1.5  # in any logarithm: further off, the quadratic model is no guide
_HALVINGS = 4
_TOLERANCE = 0.01  # a smaller gain in log posterior is far inside the estimate's error
COARSE = 0.2  # a tolerance that serves for comparing or blending fits
_MAX_STEPS = 20

SMOOTHNESS = (0.5, 1.5, 2.5, math.inf)  # Matérn's ν
K_co = TypeVar("K_co", bound=Kernel, covariant=True)


class Family(Protocol[K_co]):
    """Kernels of unit variance on some rows, for parameters θ that have a normal prior."""

    centre: Array  # of the prior, (k,)
    prior_covariance: Array  # (k, k)
    is_length: Array  # (k,) which of them are logarithms of length scales

    def kernel(self, logs: Array, smoothness: float) -> K_co:
        """The kernel at θ."""

    def matrix(self, logs: Array, smoothness: float) -> Array:
        """Its correlations R among the rows, (n, n)."""

    def changes(
        self, logs: Array, smoothness: float, alpha: Array, precision: Array
    ) -> tuple[Array, Array]:
        """∂R/∂θⱼ α, (k, n), and tr(P ∂R/∂θⱼ), (k,)."""


def exchangeable(size: int, shared_sd: float, separate_sd: float) -> Array:
    """The covariance s²11ᵀ + t²I of values that each differ a little from a common one."""
    return shared_sd**2 + separate_sd**2 * np.eye(size)


@dataclass(frozen=True)
class Estimate(Generic[K_co]):
    """A mode of the hyperparameters' posterior, in the target's units."""

    kernel: K_co
    logs: Array  # θ
    smoothness: float
    nugget: float  # g
    variance: float  # σ²
    log_posterior: float  # up to a constant that depends only on the data
    n_effective: float  # how many of the hyperparameters the data decide
    posterior: Posterior


def fit(
    family: Family[K_co],
    y: Array,
    smoothness: Sequence[float] = SMOOTHNESS,
    *,
    nugget: float | None = None,
    weights: Array | None = None,
    known_variance: Array | None = None,
    drift: Array | None = None,
    start: Estimate[Kernel] | None = None,
    tolerance: float = _TOLERANCE,
    max_steps: int = _MAX_STEPS,
) -> list[Estimate[K_co]]:
    """The mode at each smoothness that was tried, the likeliest first.

    Parameters
    ----------
    family : Family
    y : array of shape (n,)
    smoothness : ascending values of ν
        The search starts in the middle, and moves on for as long as the likelihood rises.
    nugget : float, optional
        Fixes g. By default it is learnt.
    weights, known_variance : arrays of shape (n,), optional
        w, which must be positive, and v.
    drift : array of shape (p, n), optional
        F, which should span a constant. By default it is only that. Its rank may be deficient.
    start : Estimate, optional
        An earlier fit of the same family, to start from if it is likelier than the prior's centre.
    tolerance, max_steps
        The least gain in log posterior, and the most steps at each smoothness. Each costs O(n³).
    """
    likelihood = Likelihood(family, y, nugget, weights, known_variance, drift)
    starts, first = likelihood.shortened(likelihood.centre), len(smoothness) // 2
    unit, size = likelihood.unit, likelihood.size
    if start is not None:
        starts = [likelihood.pack(start.logs, start.nugget, start.variance / unit), starts[0]]
        first = list(smoothness).index(start.smoothness)
    return [
        Estimate(
            family.kernel(mode.logs[:size], mode.smoothness),
            mode.logs[:size],
            mode.smoothness,
            mode.nugget,
            mode.variance * unit,
            mode.log_posterior,
            mode.n_effective,
            mode.posterior.times(math.sqrt(unit)),
        )
        for mode in likelihood.search_smoothness(starts, smoothness, first, tolerance, max_steps)
    ]


@dataclass(frozen=True)
class _Iterate:
    """One point of a search, for the target over its standard deviation."""

    logs: Array  # θ, then log g and log σ² where they are searched for
    smoothness: float
    nugget: float
    variance: float
    log_posterior: float
    posterior: Posterior
    n_effective: float = 0.0


class Likelihood:
    """The restricted likelihood times the prior. A ``nugget`` of None is learnt."""

    def __init__(
        self,
        family: Family[Kernel],
        y: Array,
        nugget: float | None,
        weights: Array | None = None,
        known_variance: Array | None = None,
        drift: Array | None = None,
    ) -> None:
        self.family, self.nugget = family, nugget
        self.unit = float(np.var(y)) or 1.0
        self.y = np.asarray(y, np.float64) / math.sqrt(self.unit)
        self.drift = np.ones((1, len(y))) if drift is None else _row_space(drift)
        self.freedom = max(len(y) - len(self.drift), 1)
        self.noise = np.ones(len(y)) if weights is None else 1 / weights
        self.known = None if known_variance is None else known_variance / self.unit
        self.size = len(family.centre)
        self.centre = self.pack(family.centre, TYPICAL_NUGGET, 1.0)
        self.prior_precision = np.eye(len(self.centre)) / _LOG_VARIANCE_SD**2
        self.prior_precision[: self.size, : self.size] = np.linalg.inv(family.prior_covariance)

    def pack(self, logs: Array, nugget: float, variance: float) -> Array:
        """θ with whatever else is searched for. Known variances leave σ² with no closed form."""
        others = [max(nugget - JITTER, JITTER)] * (self.nugget is None)
        return np.append(logs, np.log(others + [variance] * (self.known is not None)))

    def shortened(self, logs: Array) -> list[Array]:
        """``logs``, and the same with shorter length scales."""
        is_length = np.append(self.family.is_length, np.zeros(len(logs) - self.size))
        return [logs + math.log(share) * is_length for share in _FIRST_LENGTHS]

    def at(self, logs: Array, smoothness: float) -> _Iterate:
        """−½ (log|C| + log|FC⁻¹Fᵀ| + (n − p) log σ² + yᵀPy/σ²), plus the log prior."""
        nugget = JITTER + math.exp(logs[self.size]) if self.nugget is None else self.nugget
        diagonal = 1 + np.maximum(nugget * self.noise, JITTER)
        if self.known is not None:
            diagonal += self.known * math.exp(-logs[-1])
        covariance = self.family.matrix(logs[: self.size], smoothness)
        np.fill_diagonal(covariance, diagonal)
        posterior = krige(covariance, self.y, self.drift)
        # The floor serves a target that the drift fits exactly.
        profiled = max(posterior.process_variance, JITTER)
        variance = profiled if self.known is None else math.exp(logs[-1])
        offset = logs - self.centre
        deviance = posterior.log_determinant() + self.freedom * math.log(variance)
        deviance += posterior.misfit / variance + offset @ self.prior_precision @ offset
        return _Iterate(logs, smoothness, nugget, variance, -float(deviance) / 2, posterior)

    def _feasible(self, points: Iterable[Array], smoothness: float) -> Iterator[_Iterate]:
        """Without the points at which rounding error leaves C indefinite."""
        for logs in points:
            with suppress(np.linalg.LinAlgError):
                yield self.at(logs, smoothness)

    def derivatives(self, point: _Iterate) -> tuple[Array, Array]:
        """The gradient −½ tr((P − ααᵀ/σ²) ∂ᵢC), and the information ½ (∂ᵢC α)ᵀP(∂ⱼC α)/σ²."""
        alpha = point.posterior.weights / math.sqrt(point.variance)
        precision = point.posterior.precision()
        moved, traces = self.family.changes(
            point.logs[: self.size], point.smoothness, alpha, precision
        )
        if self.nugget is None:
            change = math.exp(point.logs[self.size]) * self.noise
            moved = np.vstack([moved, change * alpha])
            traces = np.append(traces, change @ precision.diagonal())
        if self.known is not None:  # ∂(σ²C)/σ² = C − diag(v/σ²), and tr(PC) = n − p
            change = self.known / point.variance
            moved = np.vstack([moved, self.y / math.sqrt(point.variance) - change * alpha])
            traces = np.append(traces, self.freedom - change @ precision.diagonal())
        quadratic = moved @ alpha
        information = moved @ precision @ moved.T / 2
        if self.known is None:  # what the profiled σ² absorbs
            information -= np.outer(quadratic, quadratic) / (2 * self.freedom)
        gradient = (quadratic - traces) / 2 - self.prior_precision @ (point.logs - self.centre)
        return gradient, information + self.prior_precision

    def maximise(
        self, starts: Iterable[Array], smoothness: float, tolerance: float, max_steps: int
    ) -> _Iterate:
        """The mode that is reached from the likeliest of ``starts``."""
        feasible = list(self._feasible(starts, smoothness)) or [self.at(self.centre, smoothness)]
        point = max(feasible, key=lambda start: start.log_posterior)
        information = self.prior_precision
        for _ in range(max_steps):
            gradient, information = self.derivatives(point)
            step = _bounded_step(gradient, information)
            if gradient @ step < tolerance:
                break
            gain, halved = 0.0, point.logs + np.outer(0.5 ** np.arange(_HALVINGS + 1), step)
            for trial in self._feasible(halved, smoothness):
                if (gain := trial.log_posterior - point.log_posterior) > 0:
                    point = trial
                    break
            if gain < tolerance:
                break
        by_prior = float(np.trace(np.linalg.solve(information, self.prior_precision)))
        return replace(point, n_effective=len(point.logs) - by_prior)

    def search_smoothness(
        self,
        starts: Iterable[Array],
        smoothness: Sequence[float],
        first: int,
        tolerance: float,
        max_steps: int,
    ) -> list[_Iterate]:
        """Modes from ``smoothness[first]`` outwards while the posterior rises, the best first."""
        modes = [best := self.maximise(starts, smoothness[first], tolerance, max_steps)]
        for others in (smoothness[first + 1 :], smoothness[:first][::-1]):
            for other in others:
                # A smoother kernel needs shorter lengths, or it settles for calling detail noise.
                starts = self.shortened(best.logs) if other > best.smoothness else [best.logs]
                modes.append(self.maximise(starts, other, tolerance, max_steps))
                if modes[-1].log_posterior <= best.log_posterior + tolerance:
                    break
                best = modes[-1]
            if best is not modes[0]:
                break
        return [best, *(point for point in modes if point is not best)]


def _bounded_step(gradient: Array, information: Array) -> Array:
    """Newton's step, damped as by Levenberg until no logarithm moves by more than `_MAX_STEP`."""
    curvature, axes = np.linalg.eigh(information)
    dampings = 4.0 ** np.arange(-5, 20)
    steps = axes @ ((axes.T @ gradient)[:, None] / (np.abs(curvature)[:, None] + dampings))
    step: Array = steps[:, np.argmax(np.abs(steps).max(axis=0, initial=0) <= _MAX_STEP)]
    return step


def _row_space(drift: Array) -> Array:
    """Orthonormal rows that span those of ``drift``. The likelihood depends only on the span."""
    norms = np.linalg.norm(drift, axis=1, keepdims=True)
    _, values, rows = np.linalg.svd(drift / np.where(norms > 0, norms, 1.0), full_matrices=False)
    return np.asarray(rows[values > JITTER * values[0]], np.float64)
