"""A field in space, or in space and time, kriged from the training sites over a drift."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elmvar.data.places import Places
from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features
from elmvar.linalg.backend import Array
from elmvar.linalg.local_kriging import Sites, merge_repeats
from elmvar.terms.drift import Drift
from elmvar.terms.residual import Correction, ResidualTerm
from elmvar.terms.shifted_log import ShiftedLog
from elmvar.terms.volatility import Volatility
from elmvar.validation.splitter import Splitter

MOST_SITES = 400_000  # some 20 MB of model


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
            shift += self.drift.value(X, features, self.warp.apply(centre) if self.warp else centre)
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
        return self.warp.mean(centre, variance + self.nugget), self.warp.slope(centre)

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
            errors = self.warp.apply(self.warp.mean(level, 0.0) + errors) - level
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
