"""A field in space, or in space and time, kriged from the training sites over a drift.

One covariance serves a whole map, but real fields are wild in the mountains and tame on the plain.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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
from elmvar.validation.splitter import Splitter

_COUNTS = (8, 24, 72)  # of neighbours
_PRIORS = (1.5, 4.0, 10.0, 30.0)  # rows that vouch for the usual size
# In log-likelihood. Neighbours' errors are made of each other's targets, which flatters a pattern.
_CHANCE_GAIN, _CHANCE_GAIN_PER_ROW = 4.0, 0.01
MOST_SITES = 400_000  # some 20 MB of model


@dataclass(frozen=True)
class Volatility(HostOnly):
    points: Array  # (n, D), all distinct
    sizes: Array  # (n,) mean absolute standardised errors, over their mean
    weights: Array  # (n,)
    count: int = _COUNTS[0]
    prior: float = _PRIORS[0]
    power: float = 2.0  # less for a pattern that chance might explain

    @staticmethod
    def learn(
        points: Array, errors: Array, weight: Array, folds: Array
    ) -> tuple["Volatility | None", Array]:
        """None if the errors show no pattern. Also each row's factor, from the other folds."""
        sizes, flat = np.abs(errors), np.ones(len(errors))
        sizes /= weight @ sizes / weight.sum() + 1e-300
        sums = np.empty((len(_COUNTS), 2, len(sizes)))
        for fold in np.unique(folds):
            own = folds == fold
            rest = Volatility._of(points[~own], sizes[~own], weight[~own])
            for index, count in enumerate(_COUNTS):
                sums[index][:, own] = replace(rest, count=count)._sums(points[own])
        options = [
            (count, prior, (prior + total) / (prior + mass))
            for count, (total, mass) in zip(_COUNTS, sums, strict=True)
            for prior in _PRIORS
        ]

        def loss(scale: Array) -> float:
            """Laplace's negative log-likelihood, at the best common factor."""
            return float(weight @ np.log(scale * (weight @ (sizes / scale)) + 1e-300))

        count, prior, scale = min(options, key=lambda option: loss(option[2]))
        gain, chance = loss(flat) - loss(scale), _CHANCE_GAIN + _CHANCE_GAIN_PER_ROW * weight.sum()
        if gain <= chance:
            return None, flat
        whole, power = Volatility._of(points, sizes, weight), 2 * float(1 - chance / gain)
        return replace(whole, count=count, prior=prior, power=power), scale**power

    @staticmethod
    def _of(points: Array, sizes: Array, weight: Array) -> "Volatility":
        distinct, weights, average = merge_repeats(points, weight)
        return Volatility(distinct, average @ sizes, weights)

    def factor(self, points: Array) -> Array:
        """On the variance."""
        total, mass = self._sums(points)
        return np.asarray(((self.prior + total) / (self.prior + mass)) ** self.power)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def _sums(self, points: Array) -> Array:
        """Weights fade to zero at the last neighbour, so the sums are continuous."""
        distances, index = self._tree.query(
            points, [*range(1, min(self.count, len(self.points)) + 1)]
        )
        weights = self.weights[index] * (1 - (distances / distances[:, -1:].clip(1e-300)) ** 2)
        return np.array([np.sum(weights * self.sizes[index], axis=1), weights.sum(axis=1)])


@dataclass(frozen=True)
class Field(ResidualTerm):
    """It predicts drift + mean + Σ wⱼ·valueⱼ. Without a drift of its own, the centre is one."""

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
        date = self.places.date
        return self.places.columns + (() if date is None else (date,))

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        points = self._points(X)
        found = self.sites.neighbours(points)
        shift = self.mean + found.weights @ self.values
        factor = self.volatility.factor(self.sites.searched(points)) if self.volatility else 1.0
        if self.drift:
            shift += self.drift.value(
                X, features, self.warp.forward(centre) if self.warp else centre
            )
            mean, slope = self.unwarped(shift, found.variance)
            shift, factor = mean - centre, factor * slope**2
        # As leverage, the kriging variance grows and shrinks with the noise, as in real fields.
        leverage = found.variance / self.nugget
        return Correction(shift, np.zeros(len(X)), leverage, found.distance > self.reach, factor)

    def with_volatility(
        self, rows: SampledRows, errors: Array, splitter: Splitter
    ) -> tuple[Self, Array]:
        """From the rows' standardised held-out errors. Also their held-out factors on the noise."""
        points, folds = (
            self.sites.searched(self._points(rows.X)),
            splitter.folds(rows.X, rows.groups),
        )
        volatility, factors = Volatility.learn(points, errors, rows.weight, folds)
        return replace(self, volatility=volatility), factors

    def unwarped(self, centre: Array, variance: Array) -> tuple[Array, Array]:
        """The mean on the target's own scale, and the factor that errors take on the way."""
        if self.warp is None:
            return centre, np.ones(len(centre))
        slope = self.warp.slope(centre) / self.warp.slope(np.array(self.warp.most / 2))
        return self.warp.mean(centre, variance + self.nugget), slope

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        points = self._points(X)
        return self.sites.loadings(points, self.sites.neighbours(points).weights)

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        known = self.places.known(X)
        new = self._points(X[known])
        kriged, errors = self.sites.neighbours(new).weights @ self.values, errors[known]
        if self.warp and self.drift:  # the plain drift stands in for the blend, which is not given
            plain = replace(self.drift, blend_share=0.0).value(X, features, np.zeros(len(X)))
            level = plain[known] + self.mean + kriged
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
