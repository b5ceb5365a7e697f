"""A field in space, or in space and time, kriged from the training sites over a drift."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.sample import group_means
from elmvar.data.scaling import Features
from elmvar.data.transform import ShiftedLog
from elmvar.gp.covariance import MAX_STEPS
from elmvar.gp.local import Sites, merge_repeats
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.spacetime.drift import Drift
from elmvar.spacetime.places import Places
from elmvar.terms.term import Correction, ResidualTerm
from elmvar.uncertainty.noise import TINY

_VOLATILITY_SITES = (16, 64)  # for rough spots, and for rough regions
VOLATILITY_PRIOR = 8.0  # the weight, in rows, of the prior that errors have the mean size
_LONG_RECORD = 24  # readings: more than the smallest neighbourhood holds
MOST_SITES = 400_000  # some 20 MB of model


@dataclass(frozen=True)
class Volatility(HostOnly):
    """A factor on the variance, for maps that are rougher in some parts than in others.

    It is ((a + Σ wⱼsⱼ)/(a + Σ wⱼ))^power, over the ``count`` nearest sites. The sⱼ are their
    ``sizes``, a is the ``prior``, and wⱼ is a site's weight times an Epanechnikov kernel.
    """

    points: Array  # (n, D), all distinct
    sizes: Array  # (n,) mean absolute standardised errors, over their mean
    weights: Array  # (n,)
    count: int
    prior: float = VOLATILITY_PRIOR
    power: float = 2.0  # less in some models of format 2

    @staticmethod
    def learn(
        points: Array, errors: Array, weight: Array, folds: Array
    ) -> tuple["Volatility", Array]:
        """From standardised held-out errors (n,). Also each row's factor, from the other folds.

        The count is the one with the better Laplace likelihood. The pattern is shrunk by the prior,
        and not tested against chance: real maps are seldom even, and a test on few samples errs.
        """
        sizes = np.abs(errors) / (np.average(np.abs(errors), weights=weight) + TINY)

        def of(rows: Array | slice, count: int) -> Volatility:
            distinct, weights, average = merge_repeats(points[rows], weight[rows])
            return Volatility(distinct, average @ sizes[rows], weights, count)

        factors = np.empty((len(_VOLATILITY_SITES), len(errors)))
        for (index, count), fold in product(enumerate(_VOLATILITY_SITES), np.unique(folds)):
            factors[index, folds == fold] = of(folds != fold, count).factor(points[folds == fold])
        # The loss is the geometric mean of the scales, at their likeliest common factor.
        scales, shares = np.sqrt(factors), weight / weight.sum()
        best = np.argmin(np.exp(np.log(scales) @ shares) * (sizes / scales @ shares))
        return of(slice(None), _VOLATILITY_SITES[best]), factors[best]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def factor(self, points: Array) -> Array:
        """The last neighbour has no weight, so this is continuous."""
        ranks = [*range(1, min(self.count, len(self.points)) + 1)]
        distances, index = self._tree.query(points, ranks)
        weights = self.weights[index] * (1 - (distances / distances[:, -1:].clip(TINY)) ** 2)
        total = np.sum(weights * self.sizes[index], axis=1)
        return np.asarray(((self.prior + total) / (self.prior + weights.sum(axis=1))) ** self.power)


@dataclass(frozen=True)
class Normals(HostOnly):
    """What its long record shows of each station: value = mean + spread · anomaly.

    In a long gap, a station's own readings are not among its nearest, so kriging alone would
    treat it as a new place. Its anomaly is kriged instead, from the other stations' anomalies.
    """

    keys: Array  # (stations,) sorted hashes of their places
    means: Array
    spreads: Array
    noise: Array  # the anomalies' held-out errors have the variance noise·(1 + leverage)

    @staticmethod
    def of(sites: Sites, values: Array) -> "Normals | None":
        """Of the stations with long records, if those hold most of the readings.

        The means come from backfitting value = station + time, so records may cover different
        periods. A spread is relative to that of all the stations at the same times.
        """
        keys, station, visits = np.unique(
            _place_keys(sites.points), return_inverse=True, return_counts=True
        )
        long = visits > _LONG_RECORD
        if long.sum() <= 2 or long[station].mean() < 0.5:
            return None
        time, ones = np.unique(sites.points[:, -1], return_inverse=True)[1], np.ones(len(values))
        means = np.bincount(station, values) / visits
        for _ in range(MAX_STEPS):
            shared = group_means(time, values - means[station], ones)
            means = np.bincount(station, values - shared) / visits
        squares = (values - means[station]) ** 2
        own, usual = (
            np.bincount(station, part) + _LONG_RECORD * squares.mean() + TINY
            for part in (squares, group_means(time, squares, ones))
        )
        return Normals(keys[long], means[long], np.sqrt(own / usual)[long], np.ones(long.sum()))

    def find(self, keys: Array) -> tuple[Array, Array]:
        """The positions of those ``keys`` that are stations, and the stations' numbers."""
        found = np.flatnonzero(np.isin(keys, self.keys))
        return found, np.searchsorted(self.keys, keys[found])

    def anomalies(self, points: Array, values: Array) -> tuple[Array, Array, Array]:
        """The positions of the points at stations, the stations' numbers, and the anomalies."""
        found, station = self.find(_place_keys(points))
        return found, station, (values[found] - self.means[station]) / self.spreads[station]


def _place_keys(points: Array) -> Array:
    return row_hashes(points[:, :-1]).view(np.int64)


@dataclass(frozen=True)
class Field(ResidualTerm):
    """Regression kriging: ŷ(x) = drift(x) + mean + Σ λⱼ·valueⱼ, with kriging weights λ.

    A field without a drift, as within a forecast, adds to the prediction that it is given.
    """

    places: Places
    sites: Sites
    values: Array  # (sites,) the target, less the drift and the mean
    mean: float
    nugget: float  # the noise variance that the sites' covariance was fitted with
    reach: float  # farther than this from every site, a row is unlike the training rows
    drift: Drift | None
    warp: ShiftedLog | None = None  # if set, all of the above is on its scale
    volatility: Volatility | None = None
    normals: Normals | None = None
    log_shift: float | None = None  # the warp is log(y + this), in the target's units

    @property
    def columns(self) -> tuple[int, ...]:
        return self.places.columns_read

    def describe(self, variance: float) -> dict[str, Any]:
        places, covariance, drift = self.places, self.sites.covariance, self.drift
        variance = self._unit(variance)
        stretches, axes = np.linalg.eigh(covariance.metric[:2, :2])
        components = [
            {
                "variance": variance * part.variance,
                "range": places.distance * part.length if part.length < np.inf else None,
                "duration": float(places.spread[-1]) * part.duration
                if part.duration < np.inf
                else None,
            }
            for part in covariance.components[:-1]  # the last is the variance of the mean
        ]
        field = {
            "sites": len(self.values),
            "neighbours": min(self.sites.count, len(self.values)),
            "distance_unit": "km" if places.lonlat else None,
            "log_shift": self.log_shift,
            "drift": not drift or bool(drift.blend_share or drift.coefficients.any()),
            "nugget": variance * self.nugget,
            "sill": variance * (self.nugget + sum(p.variance for p in covariance.components[:-1])),
            "smoothness": covariance.components[0].smoothness,
            "anisotropy": float(stretches[1] / stretches[0]),
            "azimuth": float(np.degrees(np.arctan2(*axes[:, 0])) % 180),
        }
        if places.depth:  # the distance that one unit of it counts for
            stretch = covariance.metric[-1, -1] / places.spread[-2]
            field["depth_scale"] = float(places.distance * stretch)
        return {"field": field | {"components": components}}

    def detrended(self, variance: float) -> tuple[Array, Array]:
        """The sites (n, D), isotropic and in `describe`'s units, and their values on its scale."""
        return self.sites.points * self.places.distance, self.values * self._unit(variance) ** 0.5

    def semivariance(self, distances: Array, variance: float) -> Array:
        """γ(h) = nugget + C(0) − C(h), between `detrended` sites at one time."""
        squares = (distances / self.places.distance) ** 2
        parts = (p.variance * (1 - p.in_space(squares)) for p in self.sites.covariance.components)
        return np.asarray(self._unit(variance) * (self.nugget + sum(parts)))

    def _unit(self, variance: float) -> float:
        """A variance of 1 here, on the scale that is quoted. ``variance`` is the target's."""
        return self.warp.width**-2 if self.warp else variance

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        values, variance, distance, factor, noise = self._kriged(self.points(X))
        shift = self.mean + values
        if self.drift:
            shift += self.drift.value(
                X, features, self.warp.forward(centre) if self.warp else centre
            )
            mean, slope = self.unwarped(shift, variance)
            shift, factor, noise = mean - centre, factor * slope**2, noise * slope**2
        # The kriging variance scales with the noise variance, so it is returned as leverage.
        leverage, measured = variance / self.nugget, noise if self.normals else None
        return Correction(shift, 0 * shift, leverage, distance > self.reach, factor, noise=measured)

    def _kriged(self, points: Array) -> Array:
        """(5, m): Σλ·value, its variance, the distance to a site, volatility, a station's noise."""
        results = np.zeros((5, len(points)))
        for rows, sites, values in self._networks(points):
            kriged = sites.at(points[rows])
            results[:3, rows] = kriged.weights @ values, kriged.variance, kriged.distance
        results[3] = self.volatility.factor(self.sites.searched(points)) if self.volatility else 1
        if normals := self.normals:
            rows, station = normals.find(_place_keys(points))
            results[0, rows] = normals.means[station] + normals.spreads[station] * results[0, rows]
            results[4, rows] = (normals.noise * normals.spreads**2)[station]
        return results

    def _networks(self, points: Array) -> list[tuple[Array, Sites, Array]]:
        """Which of the points are kriged from which sites and values: new places, then stations."""
        known = np.isin(_place_keys(points), self.normals.keys if self.normals else [])
        parts = [(~known, self.sites, self.values)]
        parts += [(known, *self._anomalies)] if known.any() else []
        return [part for part in parts if part[0].any()]

    @cached_property
    def _anomalies(self) -> tuple[Sites, Array]:
        assert self.normals
        rows, _, values = self.normals.anomalies(self.sites.points, self.values)
        sites = replace(self.sites, points=self.sites.points[rows], noise=self.sites.noise[rows])
        return replace(sites, covariance=sites.covariance.changing()), values

    def unwarped(self, centre: Array, variance: Array) -> tuple[Array, Array]:
        """E[y] for z ~ N(centre, variance + nugget), and dy/dz relative to that at mid-range."""
        if self.warp is None:
            return centre, np.ones(len(centre))
        slope = self.warp.slope(centre) / self.warp.slope(np.array(self.warp.most / 2))
        return self.warp.mean(centre, variance + self.nugget), slope

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        points, loadings = self.points(X), None
        for rows, sites, _ in self._networks(points):
            part = sites.loadings(points[rows], sites.at(points[rows]).weights)
            loadings = np.zeros((len(part), len(X))) if loadings is None else loadings
            loadings[:, rows] = part
        return np.asarray(loadings)

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        """The new rows join the sites. The covariance and the drift stay as they are."""
        known = self.places.known(X)
        new = self.points(X[known])
        kriged, errors = self._kriged(new)[0], errors[known]
        if self.warp and self.drift:  # the small ELM stands in for the blend, which is not given
            level = self.drift.small_elm(X, features)[known] + self.mean + kriged
            errors = self.warp.forward(self.warp.inverse(level) + errors) - level
        values = errors + kriged
        points, precision, average = merge_repeats(
            np.vstack([self.sites.points, new]),
            np.append(1 / self.sites.noise, weight[known] / self.nugget),
        )
        kept = slice(MOST_SITES)  # they are in the order of their hashes, which is random
        sites = replace(self.sites, points=points[kept], noise=1 / precision[kept])
        values = (average @ np.append(self.values, values))[kept]
        normals = self.normals and Normals.of(sites, values)
        if normals and self.normals:  # a new station gets the greatest noise of the others
            noise = np.full(len(normals.keys), self.normals.noise.max())
            rows, station = self.normals.find(normals.keys)
            noise[rows] = self.normals.noise[station]
            normals = replace(normals, noise=noise)
        return replace(self, sites=sites, values=values, normals=normals)

    def points(self, X: Array) -> Array:
        return self.sites.covariance.stretch(self.places.points(X))


@dataclass(frozen=True)
class Infill(ResidualTerm):
    """Within a forecast's record, a field in space and time answers in the forecast's place.

    Its drift has no share for the blend, so it does not depend on the terms before it.
    """

    kriging: Field
    noise: float  # its held-out errors have the variance noise·factor·(1 + leverage)

    def describe(self, variance: float) -> dict[str, Any]:
        return {"within_the_record": "kriged in space and time"}

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        inside = self._within(X)
        if not inside.any():
            return Correction(0 * centre, 0 * centre, noise=0 * centre)
        kriged = self.kriging.correction(X, features, centre)
        noise = np.asarray(self.noise * kriged.noise_factor)
        noise = noise if kriged.noise is None else np.where(kriged.noise, kriged.noise, noise)
        shift, leverage, outside = (
            inside * part for part in (kriged.shift, kriged.leverage, kriged.outside)
        )
        return Correction(shift, kriged.variance, leverage, outside, noise=inside * noise)

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        return self.kriging.loadings(X, features, centre)

    def with_rows(self, X: Array, features: Features, y: Array, weight: Array) -> Self:
        """After more rows, which may lengthen the record. ``y`` is standardised."""
        errors = y - self.kriging.shift(X, features, 0 * y)
        return replace(self, kriging=self.kriging.updated(X, features, errors, weight, weight))

    def _within(self, X: Array) -> Array:
        times, (first, last) = self.kriging.places.points(X)[:, -1], self._period
        return np.asarray((first <= times) & (times <= last) & self.kriging.places.known(X))

    @cached_property
    def _period(self) -> Array:
        return np.quantile(self.kriging.sites.points[:, -1], [0, 1])
