"""The family of covariances in space and time that `likelihood.fit` searches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm
from scipy.special import softmax

from elmvar.gp.covariance import Component, Covariance, squared_gaps
from elmvar.gp.likelihood import Estimate
from elmvar.runtime.backend import Array

# The priors are normal in the logarithms. These are their standard deviations.
_SHARE_SD = 4.0
_LENGTH_SD = 1.5
_ANISOTROPY_SD = 0.25  # two of them make the longer axis e times the shorter
_DEPTH_SD = 2.5  # of a third coordinate's scale, whose units may be any
_STEP = 1e-4  # of the finite differences
MAX_STEPS = 15  # of a search, since those differences make a step dear


@dataclass(frozen=True)
class CovarianceFit:
    """An estimate's variances, in the target's units."""

    covariance: Covariance
    nugget: float  # the noise variance of a row of weight 1
    mean: float  # by generalised least squares, if there was no drift
    mean_variance: float
    errors: Array  # leave-one-out
    error_variances: Array
    estimate: Estimate[Covariance]

    @staticmethod
    def of(estimate: Estimate[Covariance]) -> "CovarianceFit":
        variance, posterior = estimate.variance, estimate.posterior
        errors, error_variances = posterior.leave_one_out()
        parts = [replace(p, variance=variance * p.variance) for p in estimate.kernel.components]
        return CovarianceFit(
            replace(estimate.kernel, components=tuple(parts)),
            estimate.nugget * variance,
            float(posterior.coefficients[0]),
            variance / float(posterior.drift_factor[0, 0]) ** 2,
            errors,
            variance * error_variances,
            estimate,
        )


class SpaceTimeFamily:
    """θ moves the components in ``guess``: their shares, and their finite lengths and durations.

    The guess is the prior's centre. Components that are also in ``fixed`` keep their length and
    duration. ``anisotropic`` lets the first two axes stretch and turn, and ``depth`` gives the last
    axis of the place a separate scale.

    Stations and dates recur, so each factor is worked out for the distinct ones only.
    """

    def __init__(
        self,
        points: Array,
        guess: Sequence[Component],
        fixed: Sequence[Component] = (),
        anisotropic: bool = False,
        depth: bool = False,
    ) -> None:
        self.guess, self.anisotropic, self.depth = guess, anisotropic, depth
        self.places, self.place_of = np.unique(points[:, :-1], axis=0, return_inverse=True)
        times, self.time_of = np.unique(points[:, -1], return_inverse=True)
        self.lags = squared_gaps(times[:, None], times[:, None])
        self.scales = [
            (index, name)
            for name in ("length", "duration")
            for index, part in enumerate(guess)
            if 0 < getattr(part, name) < math.inf and part not in fixed
        ]
        deviations = [_SHARE_SD] * (len(guess) - 1) + [_LENGTH_SD] * len(self.scales)
        deviations += [_ANISOTROPY_SD] * 2 * anisotropic + [_DEPTH_SD] * depth
        self.centre = np.zeros(len(deviations))
        self.prior_covariance = np.diag(np.square(deviations))
        self.is_length = np.zeros(len(deviations), dtype=bool)
        self.is_length[len(guess) - 1 :][: len(self.scales)] = [
            name == "length" for _, name in self.scales
        ]
        self._known: dict[tuple[bytes, Component], Array | float] = {}

    def kernel(self, logs: Array, smoothness: float) -> Covariance:
        odds, scales, shape = np.split(logs, np.cumsum([len(self.guess) - 1, len(self.scales)]))
        shares = softmax(np.log([part.variance for part in self.guess]) + np.append(0, odds))
        parts = [
            replace(part, variance=float(share), smoothness=smoothness)
            for part, share in zip(self.guess, shares, strict=True)
        ]
        for (index, name), offset in zip(self.scales, scales, strict=True):
            changed = {name: getattr(parts[index], name) * math.exp(offset)}
            parts[index] = replace(parts[index], **changed)
        metric = np.eye(self.places.shape[1])
        if self.anisotropic:
            metric[:2, :2] = expm(np.array([[shape[0], shape[1]], [shape[1], -shape[0]]]))
        if self.depth:
            metric[-1, -1] = math.exp(shape[-1])
        return Covariance(metric, tuple(parts))

    def matrix(self, logs: Array, smoothness: float) -> Array:
        self._known = {}
        return self._sum(self.kernel(logs, smoothness), self._known)

    def changes(
        self, logs: Array, smoothness: float, alpha: Array, precision: Array
    ) -> tuple[Array, Array]:
        base = self._sum(self.kernel(logs, smoothness), self._known)
        moved, traces = np.empty((len(logs), len(alpha))), np.empty(len(logs))
        for index, step in enumerate(_STEP * np.eye(len(logs))):
            change = self._sum(self.kernel(logs + step, smoothness), dict(self._known))
            change -= base
            moved[index], traces[index] = change @ alpha, np.vdot(change, precision)
        return moved / _STEP, traces / _STEP

    def _sum(
        self, covariance: Covariance, known: dict[tuple[bytes, Component], Array | float]
    ) -> Array:
        """``known`` keeps the components' correlations, since a step changes few of them."""
        total, distances = np.zeros((len(self.place_of),) * 2), None
        for part in covariance.components:
            key = (covariance.metric.tobytes(), replace(part, variance=1.0))
            if key not in known:
                if distances is None:
                    places = self.places @ covariance.metric
                    distances = squared_gaps(places, places)
                known[key] = _spread(part.in_space(distances), self.place_of) * _spread(
                    part.in_time(self.lags), self.time_of
                )
            total += part.variance * known[key]
        return total


def _spread(table: Array | float, index: Array) -> Array | float:
    return table if isinstance(table, float) else table.take(index, axis=0).take(index, axis=1)
