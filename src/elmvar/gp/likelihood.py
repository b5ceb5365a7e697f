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
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from elmvar.gp.posterior import JITTER, Kriging, krige
from elmvar.runtime.backend import Array

# The priors of g, and of σ² over the target's variance, are log-normal and span many decades.
_TYPICAL_NUGGET = 0.05
_LOG_VARIANCE_SD = 5.0

# A cold fit starts from the likeliest of these multiples of the prior's length scales.
_FIRST_LENGTHS = (1.0, 1 / 4, 1 / 16)
_MAX_STEP = 1.5  # in any logarithm: further off, the quadratic model is no guide
_HALVINGS = 4
_TOLERANCE = 0.01  # a smaller gain in log posterior is far inside the estimate's own error
MAX_STEPS = 20


class Correlations(Protocol):
    """The correlation matrices R of some rows, for parameters θ that have a normal prior."""

    centre: Array  # of the prior, (k,)
    prior_covariance: Array  # (k, k)
    is_length: Array  # (k,) which of them are logarithms of length scales

    def matrix(self, logs: Array, smoothness: float) -> Array:
        """R, (n, n)."""

    def changes(
        self, logs: Array, smoothness: float, alpha: Array, precision: Array
    ) -> tuple[Array, Array]:
        """∂R/∂θⱼ α, (k, n), and tr(P ∂R/∂θⱼ), (k,)."""


def exchangeable(size: int, shared_sd: float, own_sd: float) -> Array:
    """The covariance of values that each differ a little from a common one."""
    return shared_sd**2 + own_sd**2 * np.eye(size)


@dataclass(frozen=True)
class Estimate:
    """The hyperparameters at one point of a search."""

    logs: Array  # θ, then log g and log σ² where they are searched for
    smoothness: float
    nugget: float
    variance: float  # σ², over the target's variance
    log_posterior: float
    kriging: Kriging  # of the target over its standard deviation
    n_effective: float = 0.0  # at a mode, how many hyperparameters the data decide


class Posterior:
    """The posterior of the hyperparameters. A ``nugget`` of None is learnt."""

    def __init__(
        self,
        correlations: Correlations,
        y: Array,
        nugget: float | None,
        weights: Array | None = None,
        known_variance: Array | None = None,
        drift: Array | None = None,
        tolerance: float = _TOLERANCE,
    ) -> None:
        self.correlations, self.nugget, self.tolerance = correlations, nugget, tolerance
        self.unit = float(np.var(y)) or 1.0
        self.y = np.asarray(y, np.float64) / math.sqrt(self.unit)
        self.drift = np.ones((1, len(y))) if drift is None else _row_space(drift)
        self.freedom = max(len(y) - len(self.drift), 1)
        self.noise = np.ones(len(y)) if weights is None else 1 / weights
        self.known = None if known_variance is None else known_variance / self.unit
        self.size = len(correlations.centre)
        self.centre = self.pack(correlations.centre, _TYPICAL_NUGGET, 1.0)
        self.prior_precision = np.eye(len(self.centre)) / _LOG_VARIANCE_SD**2
        self.prior_precision[: self.size, : self.size] = np.linalg.inv(
            correlations.prior_covariance
        )

    def pack(self, logs: Array, nugget: float, variance: float) -> Array:
        """θ with whatever else is searched for. Known variances leave σ² with no closed form."""
        others = [max(nugget - JITTER, JITTER)] * (self.nugget is None)
        return np.append(logs, np.log(others + [variance] * (self.known is not None)))

    def cold_starts(self) -> list[Array]:
        return self.shortened(self.centre)

    def shortened(self, logs: Array) -> list[Array]:
        """``logs``, and the same with shorter length scales."""
        is_length = np.append(self.correlations.is_length, np.zeros(len(logs) - self.size))
        return [logs + math.log(share) * is_length for share in _FIRST_LENGTHS]

    def at(self, logs: Array, smoothness: float) -> Estimate:
        """−½ (log|C| + log|FC⁻¹Fᵀ| + (n − p) log σ² + yᵀPy/σ²), plus the log prior."""
        nugget = JITTER + math.exp(logs[self.size]) if self.nugget is None else self.nugget
        diagonal = 1 + np.maximum(nugget * self.noise, JITTER)
        if self.known is not None:
            diagonal += self.known * math.exp(-logs[-1])
        covariance = self.correlations.matrix(logs[: self.size], smoothness)
        np.fill_diagonal(covariance, diagonal)
        kriging = krige(covariance, self.y, self.drift)
        # The floor serves a target that the drift fits exactly.
        profiled = max(kriging.misfit / self.freedom, JITTER)
        variance = profiled if self.known is None else math.exp(logs[-1])
        offset = logs - self.centre
        deviance = kriging.log_determinant() + self.freedom * math.log(variance)
        deviance += kriging.misfit / variance + offset @ self.prior_precision @ offset
        return Estimate(logs, smoothness, nugget, variance, -float(deviance) / 2, kriging)

    def derivatives(self, point: Estimate) -> tuple[Array, Array]:
        """The gradient −½ tr((P − ααᵀ/σ²) ∂ᵢC), and the information ½ (∂ᵢC α)ᵀP(∂ⱼC α)/σ²."""
        alpha = point.kriging.weights / math.sqrt(point.variance)
        precision = point.kriging.precision()
        moved, traces = self.correlations.changes(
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

    def climb(
        self, starts: Iterable[Array], smoothness: float, max_steps: int = MAX_STEPS
    ) -> Estimate:
        """The mode that is reached from the likeliest of ``starts``."""
        point = max((self.at(logs, smoothness) for logs in starts), key=_height)
        information = self.prior_precision
        for _ in range(max_steps):
            gradient, information = self.derivatives(point)
            step = _bounded_step(gradient, information)
            if gradient @ step < self.tolerance:
                break
            for halving in range(_HALVINGS + 1):
                trial = self.at(point.logs + step / 2**halving, smoothness)
                if (gain := trial.log_posterior - point.log_posterior) > 0:
                    point = trial
                    break
            if gain < self.tolerance:
                break
        by_prior = float(np.trace(np.linalg.solve(information, self.prior_precision)))
        return replace(point, n_effective=len(point.logs) - by_prior)

    def ladder(
        self, starts: Iterable[Array], smoothness: Sequence[float], first: int, max_steps: int
    ) -> list[Estimate]:
        """Modes from ``smoothness[first]`` outwards while the posterior rises, the best first."""
        found = [best := self.climb(starts, smoothness[first], max_steps)]
        for others in (smoothness[first + 1 :], smoothness[:first][::-1]):
            for other in others:
                # A smoother kernel needs shorter lengths, or it settles for calling detail noise.
                starts = self.shortened(best.logs) if other > best.smoothness else [best.logs]
                found.append(self.climb(starts, other, max_steps))
                if found[-1].log_posterior <= best.log_posterior + self.tolerance:
                    break
                best = found[-1]
            if best is not found[0]:
                break
        return [best, *(point for point in found if point is not best)]


def _height(point: Estimate) -> float:
    return point.log_posterior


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
