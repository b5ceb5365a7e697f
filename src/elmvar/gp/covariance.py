"""Covariances in space and time: sums of products of Matérn correlations.

A point is a row of numbers, its place first and its time last. Arrays of points are (..., n, D).

References
----------
Rahimi and Recht (2007), Random features for large-scale kernel machines.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtr, fdtri

from elmvar.gp.matern import correlation
from elmvar.gp.posterior import Kernel
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import mix, random_signs, row_hashes

EVERYWHERE = ALWAYS = math.inf  # as a length, and as a duration
ONE_PLACE = 0.0  # as a length
_WAVES = 384  # in all, which puts a total's variance within about a fifth of the exact one
_LOWEST_WAVES = 0.002  # the share of the spectrum that the longest wave stands for
_HIGHEST_FREQUENCY = 1000.0  # in radians per length scale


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
