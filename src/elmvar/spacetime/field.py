"""A field in space, or in space and time, kriged from the training sites over a drift."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features
from elmvar.data.transform import ShiftedLog
from elmvar.gp.local import Sites, merge_repeats
from elmvar.runtime.backend import Array, HostOnly
from elmvar.spacetime.drift import Drift
from elmvar.spacetime.places import Places
from elmvar.terms.term import Correction, ResidualTerm
from elmvar.validation.chance import gaussian_deviance, share_kept
from elmvar.validation.splitter import Splitter

_VOLATILITY_SITES = 24
_VOLATILITY_PRIOR = 4.0  # the weight, in rows, of the prior that errors have the mean size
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
    count: int = _VOLATILITY_SITES
    prior: float = _VOLATILITY_PRIOR
    power: float = 2.0  # less for a pattern that chance might explain

    @staticmethod
    def learn(
        points: Array, errors: Array, weight: Array, folds: Array
    ) -> tuple["Volatility | None", Array]:
        """From standardised held-out errors (n,), or None if their sizes show no pattern.

        Each row's scale is predicted from the other folds, and the gain in Laplace's likelihood
        sets the power. The factors (n,) from those scales are returned too.
        """
        sizes, scale = np.abs(errors), np.empty(len(errors))
        sizes /= np.average(sizes, weights=weight) + 1e-300
        for fold in np.unique(folds):
            test = folds == fold
            rest = Volatility._of(points[~test], sizes[~test], weight[~test])
            scale[test] = rest._scale(points[test])
        # The geometric mean of the scales at their likeliest common factor. Equal scales give 1.
        typical = np.exp(np.average(np.log(scale), weights=weight))
        typical *= np.average(sizes / scale, weights=weight)
        gain = gaussian_deviance(1, typical**2, weight.sum())
        if not sizes.any() or not (power := 2 * float(share_kept(gain, 1))):
            return None, np.ones(len(errors))
        return replace(Volatility._of(points, sizes, weight), power=power), scale**power

    @staticmethod
    def _of(points: Array, sizes: Array, weight: Array) -> "Volatility":
        distinct, weights, average = merge_repeats(points, weight)
        return Volatility(distinct, average @ sizes, weights)

    def factor(self, points: Array) -> Array:
        return np.asarray(self._scale(points) ** self.power)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def _scale(self, points: Array) -> Array:
        """(a + Σ wⱼsⱼ)/(a + Σ wⱼ). The last neighbour has no weight, so it is continuous."""
        ranks = [*range(1, min(self.count, len(self.points)) + 1)]
        distances, index = self._tree.query(points, ranks)
        weights = self.weights[index] * (1 - (distances / distances[:, -1:].clip(1e-300)) ** 2)
        total = np.sum(weights * self.sizes[index], axis=1)
        return np.asarray((self.prior + total) / (self.prior + weights.sum(axis=1)))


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

    @property
    def columns(self) -> tuple[int, ...]:
        return self.places.columns_read

    def describe(self, variance: float) -> dict[str, Any]:
        places, covariance = self.places, self.sites.covariance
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
            "nugget": variance * self.nugget,
            "smoothness": covariance.components[0].smoothness,
            "anisotropy": float(stretches[1] / stretches[0]),
            "azimuth": float(np.degrees(np.arctan2(*axes[:, 0])) % 180),
        }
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
        points = self._points(X)
        kriged = self.sites.at(points)
        shift = self.mean + kriged.weights @ self.values
        factor = self.volatility.factor(self.sites.searched(points)) if self.volatility else 1.0
        if self.drift:
            shift += self.drift.value(
                X, features, self.warp.forward(centre) if self.warp else centre
            )
            mean, slope = self.unwarped(shift, kriged.variance)
            shift, factor = mean - centre, factor * slope**2
        # The kriging variance scales with the noise variance, so it is returned as leverage.
        leverage = kriged.variance / self.nugget
        return Correction(shift, np.zeros(len(X)), leverage, kriged.distance > self.reach, factor)

    def with_volatility(
        self, rows: SampledRows, errors: Array, splitter: Splitter
    ) -> tuple[Self, Array]:
        """The field with `Volatility.learn`'s result for these errors, and the rows' factors."""
        points = self.sites.searched(self._points(rows.X))
        folds = splitter.folds(rows.X, rows.groups)
        volatility, factors = Volatility.learn(points, errors, rows.weight, folds)
        return replace(self, volatility=volatility), factors

    def unwarped(self, centre: Array, variance: Array) -> tuple[Array, Array]:
        """E[y] for z ~ N(centre, variance + nugget), and dy/dz relative to that at mid-range."""
        if self.warp is None:
            return centre, np.ones(len(centre))
        slope = self.warp.slope(centre) / self.warp.slope(np.array(self.warp.most / 2))
        return self.warp.mean(centre, variance + self.nugget), slope

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        points = self._points(X)
        return self.sites.loadings(points, self.sites.at(points).weights)

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        """The new rows join the sites. The covariance and the drift stay as they are."""
        known = self.places.known(X)
        new = self._points(X[known])
        kriged, errors = self.sites.at(new).weights @ self.values, errors[known]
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
        return replace(self, sites=sites, values=(average @ np.append(self.values, values))[kept])

    def _points(self, X: Array) -> Array:
        return self.sites.covariance.stretch(self.places.points(X))
