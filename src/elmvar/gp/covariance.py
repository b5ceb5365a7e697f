"""Covariances in space and time, and their family for a likelihood fit.

A point is a row of numbers, its place first and its time last. Arrays of points are (..., n, D).

References
----------
Rahimi and Recht (2007), Random features for large-scale kernel machines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm
from scipy.special import fdtr, fdtri, softmax

from elmvar.gp.likelihood import Estimate
from elmvar.gp.matern import correlation
from elmvar.gp.posterior import Kernel
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import mix, random_signs, row_hashes

EVERYWHERE = ALWAYS = math.inf  # as a length, and as a duration
ONE_PLACE = 0.0  # as a length
_WAVES = 384  # in all, which puts a total's variance within about a fifth of the exact one
_LOWEST_WAVES = 0.002  # the share of the spectrum that the longest wave stands for
_HIGHEST_FREQUENCY = 1000.0  # in radians per length scale
# The priors are normal in the logarithms. These are their standard deviations.
_SHARE_SD = 4.0
_LENGTH_SD = 1.5
_ANISOTROPY_SD = 0.25  # two of them make the longer axis e times the shorter
_DEPTH_SD = 2.5  # of a third coordinate's scale, whose units may be any
_STEP = 1e-4  # of the finite differences
MAX_STEPS = 15  # of a search, since those differences make a step dear


@dataclass(frozen=True)
class Component(HostOnly):
    """variance · Matérn(distance / length) · Matérn(lag / duration)."""

    variance: float
    length: float
    duration: float = ALWAYS
    smoothness: float = 0.5  # in space
    time_smoothness: float = 0.5

    def in_space(self, squared_distances: Array) -> Array | float:
        if self.length == EVERYWHERE:
            return 1.0
        if self.length == ONE_PLACE:
            return np.asarray(squared_distances == 0, dtype=float)
        return correlation(squared_distances / self.length**2, self.smoothness)

    def in_time(self, squared_lags: Array) -> Array | float:
        if self.duration == ALWAYS:
            return 1.0
        return correlation(squared_lags / self.duration**2, self.time_smoothness)

    def features(self, places: Array, times: Array, count: int, stream: int) -> Array:
        """φ (n, 2·count), whose products approximate the covariance.

        Waves stand for one factor. The other is a random sign, which stays the same at one place,
        or for twice the duration: that gives the same integral as the exponential correlation.
        """
        rng = np.random.default_rng(stream)
        if ONE_PLACE < self.length < EVERYWHERE:
            frequencies, shares = _spectrum(places.shape[1], self.smoothness, count, rng)
            phases = places @ frequencies / self.length
            spells = np.floor(times[:, None] / (2 * self.duration) + rng.random(count))
            keys = mix(spells.astype(np.int64).view(np.uint64) * np.uint64(count)) + np.arange(
                count, dtype=np.uint64
            )
            signs = 1.0 - 2.0 * (mix(keys) & np.uint64(1)) if self.duration < ALWAYS else 1.0
        else:
            frequencies, shares = _spectrum(1, self.time_smoothness, count, rng)
            phases = times[:, None] @ frequencies / self.duration
            keys = mix(row_hashes(places) + np.uint64(stream))
            signs = random_signs(keys, count) if self.length == ONE_PLACE else 1.0
        sizes = np.sqrt(self.variance * shares) * signs
        return np.hstack([sizes * np.cos(phases), sizes * np.sin(phases)])


def _spectrum(
    dimension: int, smoothness: float, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Frequencies (dimension, count) and their shares of a Matérn variance.

    ‖ω‖²/dimension follows Fisher's F. The frequencies are spread evenly in the logarithm, since
    kriging errors come from the short waves, which hold little of the variance.
    """
    lowest = math.sqrt(dimension * fdtri(dimension, 2 * smoothness, _LOWEST_WAVES))
    edges = np.geomspace(lowest, _HIGHEST_FREQUENCY, count + 1)
    below = fdtr(dimension, 2 * smoothness, edges[1:-1] ** 2 / dimension)
    directions = rng.normal(size=(dimension, count))
    directions *= np.sqrt(edges[1:] * edges[:-1]) / np.linalg.norm(directions, axis=0)
    return directions, np.diff(below, prepend=0, append=1).clip(0)


def squared_gaps(left: Array, right: Array) -> Array:
    """(..., m, D), (..., n, D) -> (..., m, n), from differences, so that equal points give 0."""
    total = np.zeros(np.broadcast_shapes(left[..., :1].shape, right[..., None, :, 0].shape))
    for axis in range(left.shape[-1]):
        gaps = left[..., :, None, axis] - right[..., None, :, axis]
        gaps *= gaps
        total += gaps
    return total


@dataclass(frozen=True)
class Covariance(HostOnly, Kernel):
    """The sum of some components. Its methods take points that `stretch` has made isotropic."""

    metric: Array  # (D − 1, D − 1), the anisotropy
    components: tuple[Component, ...]

    @property
    def variance(self) -> float:
        return sum(part.variance for part in self.components)

    def stretch(self, points: Array) -> Array:
        # No matrix product: its rounding would depend on the other rows, and part equal places.
        places = sum(points[:, [axis]] * row for axis, row in enumerate(self.metric))
        return np.column_stack([places, points[:, -1]])

    def plus(self, component: Component) -> "Covariance":
        return replace(self, components=(*self.components, component))

    def changing(self) -> "Covariance":
        """With no variance in the components that last for ever."""
        parts = (replace(p, variance=p.variance * (p.duration < ALWAYS)) for p in self.components)
        return replace(self, components=tuple(parts))

    def between(self, left: Array, right: Array) -> Array:
        """(..., m, D), (..., n, D) -> (..., m, n)."""
        distances = squared_gaps(left[..., :-1], right[..., :-1])
        changing = any(part.duration < ALWAYS for part in self.components)
        lags = squared_gaps(left[..., -1:], right[..., -1:]) if changing else distances
        total = np.zeros(distances.shape)
        for part in self.components:
            total += part.variance * part.in_time(lags) * part.in_space(distances)
        return total

    def features(self, points: Array) -> Array:
        """φ (n, k), with φφᵀ close to the covariance. A row does not depend on the others."""
        count = 64 * max(_WAVES // (64 * len(self.components)), 1)
        parts = enumerate(self.components)
        return np.hstack([p.features(points[:, :-1], points[:, -1], count, i) for i, p in parts])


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
