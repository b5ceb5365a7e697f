"""The wandering levels of one or more series, as Gaussian processes in time.

With the readings in time order, C = LLᵀ and z = L⁻¹y, the forecast at t from the first o readings
is Σ_{j<o} vⱼzⱼ, where v = L⁻¹k(t). So one factorisation gives the forecasts from every origin.
Times run from 0 to 1 over the training period.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from elmvar.gp.covariance import (
    MAX_STEPS,
    ONE_PLACE,
    Component,
    Covariance,
    CovarianceFit,
    SpaceTimeFamily,
)
from elmvar.gp.likelihood import fit
from elmvar.gp.local import error_loadings
from elmvar.gp.posterior import JITTER, Conditional, Posterior, krige
from elmvar.runtime.backend import Array, HostOnly

HORIZON = 0.3  # the longest lead that is checked
_FULL_TREND = 0.5  # a trend is followed for so long, and then by no more than a further record
_LEAST_HISTORY = 0.15
_FIRST_FORECAST = 0.25  # earlier times are predicted backwards from later ones
_LIKELIHOOD_POINTS = 500
_LEADS = 3  # tried for each reading, in weighing the models
_INDEPENDENT_FORECASTS = 4  # about as many horizons as the record holds
# So long and smooth a process is all but a parabola within the record.
_STEADY_TREND = Component(1e4, ONE_PLACE, 10.0, time_smoothness=2.5)
_GROSS_ERROR = 3  # in standard deviations of a one-step error
_RECENT_SHARE = 0.2  # of the readings that are kept, the latest ones
_LEAST_SHARE = 0.02
_UNSEEN_WEIGHT = 1e-9
_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class LevelForecast:
    mean: Array
    variance: Array
    short_term_variance: Array  # the part of it that is soon at its full size


@dataclass(frozen=True)
class LevelModel(HostOnly):
    """The first component is the short-term one, and the last is the series' constant."""

    covariance: Covariance
    nugget: float
    share: float  # in the mixture of models


@dataclass(frozen=True)
class LocalLevel(HostOnly):
    """Series are numbered from 0. The number after the last is a series with no readings."""

    times: Array  # (B,) ascending
    values: Array  # (series, B) means
    weights: Array  # (series, B) of those means, 0 where there is none
    models: tuple[LevelModel, ...] = ()

    @staticmethod
    def binned(
        series: Array, times: Array, values: Array, weight: Array, bins: Array, count: int
    ) -> "LocalLevel":
        """``count`` series, from rows and their bins' labels, which ascend with time."""
        bins = np.unique(bins, return_inverse=True)[1]
        sums = np.zeros((2, count, bins.max() + 1))
        for total, part in zip(sums, (weight, weight * values), strict=True):
            np.add.at(total, (series, bins), part)
        middles = np.bincount(bins, weight * times) / np.bincount(bins, weight)
        return LocalLevel(middles, sums[1] / sums[0].clip(1e-300), sums[0])

    def thinned(self, most: int) -> "LocalLevel":
        """The latest readings are all kept, and the rest are drawn at random, against aliasing."""
        recent = int(_RECENT_SHARE * most)
        older = len(self.times) - recent
        if len(self.times) <= most:
            return self
        drawn = np.random.default_rng(0).choice(older, most - recent, replace=False)
        return self._at(np.append(np.sort(drawn), np.arange(older, len(self.times))))

    def joined(self, later: "LocalLevel") -> "LocalLevel":
        pairs = ((self.values, later.values), (self.weights, later.weights))
        values, weights = (np.hstack(pair) for pair in pairs)
        both = LocalLevel(np.append(self.times, later.times), values, weights, self.models)
        return both._at(np.argsort(both.times, kind="stable"))

    def _at(self, index: Array) -> "LocalLevel":
        parts = self.times[index], self.values[:, index], self.weights[:, index]
        return LocalLevel(*parts, self.models)

    def learnt(self) -> "LocalLevel":
        """With models of short-term variation, then also a level, then also a trend.

        The first two are Ornstein-Uhlenbeck processes. The trend is a smooth process that outlasts
        the record. A model's share is proportional to exp(−m·loss), for the mean negative log
        density of its held-out forecasts, which count as m independent ones.
        """
        series, step = np.nonzero(self.weights)
        kept = slice(max(_LIKELIHOOD_POINTS, np.count_nonzero(self.weights[0])))
        series, step = series[kept], step[kept]
        points = np.column_stack([series, self.times[step]]).astype(float)
        y, weight = self.values[series, step], self.weights[series, step]
        unit, brief = float(weight.mean()), 2 * float(np.median(np.diff(self.times)))
        guess = [Component(1.0, ONE_PLACE, brief), Component(0.5, ONE_PLACE, max(0.3, 2 * brief))]
        offsets = (series == np.unique(series)[:, None]).astype(float)
        constant = Component(float(np.mean(self.values[self.weights > 0] ** 2)) + JITTER, ONE_PLACE)
        models = []
        for parts in (guess[:1], guess, [*guess, _STEADY_TREND]):
            family = SpaceTimeFamily(points, parts, fixed=[_STEADY_TREND])
            modes = fit(family, y, [0.5], weights=weight / unit, drift=offsets, max_steps=MAX_STEPS)
            mode = CovarianceFit.of(modes[0])
            models.append(LevelModel(mode.covariance.plus(constant), mode.nugget * unit, 1.0))

        series, y, weight = (np.tile(part, _LEADS) for part in (series, y, weight))
        times, losses = np.tile(self.times[step], _LEADS), []
        for model in models:
            predicted = replace(self, models=(model,)).held_out(series, times)
            variance = predicted.variance + model.nugget / weight
            losses.append(np.mean(np.log(variance) + (y - predicted.mean) ** 2 / variance) / 2)
        shares = softmax(-_INDEPENDENT_FORECASTS * np.array(losses))
        shares[shares < _LEAST_SHARE] = 0
        pairs = zip(models, shares / shares.sum(), strict=True)
        return replace(self, models=tuple(replace(m, share=float(s)) for m, s in pairs if s))

    def held_out(self, series: Array, times: Array) -> LevelForecast:
        """Each row from a separate origin, up to `HORIZON` before it.

        The processes run the same backwards, which serves the rows that have too little past.
        """
        early, parts = times < _FIRST_FORECAST, np.empty((3, len(times)))
        backwards = replace(self, times=1 - self.times)._at(np.arange(len(self.times))[::-1])
        leads = np.random.default_rng(0).uniform(1e-3, 1, len(times))
        for levels, rows, at in ((self, ~early, times), (backwards, early, 1 - times)):
            origins = at[rows] - leads[rows] * np.minimum(at[rows] - _LEAST_HISTORY, HORIZON)
            predicted = levels.forecast(
                series[rows], at[rows], np.searchsorted(levels.times, origins)
            )
            parts[:, rows] = predicted.mean, predicted.variance, predicted.short_term_variance
        return LevelForecast(*parts)

    def ahead(self, series: Array, times: Array) -> LevelForecast:
        """A forecast whose trend levels off far from the record. What it drops is variance."""
        predicted = self.forecast(series, times)
        near = times.clip(self.times[0] - _FULL_TREND, self.times[-1] + _FULL_TREND)
        mean, far = predicted.mean.copy(), near != times
        mean[far] = self.forecast(series[far], (near + np.tanh(times - near))[far]).mean
        return LevelForecast(
            mean, predicted.variance + (mean - predicted.mean) ** 2, predicted.short_term_variance
        )

    def forecast(self, series: Array, times: Array, known: Array | None = None) -> LevelForecast:
        """From the first ``known`` readings of each row's series, or else from all of them.

        The models' mixture has the mean μ = Σ sₖμₖ and the variance Σ sₖ(vₖ + (μₖ − μ)²).
        """
        means, variances, unconfirmed = np.empty((3, len(self.models), len(times)))
        known = np.full(len(times), len(self.times)) if known is None else known
        for index, _, rows, kriged, position in self._kriged(series, times):
            means[index, rows], variances[index, rows] = kriged.from_first(known[rows], position)
            # A gross jump in the last reading may be a spike as well as a new level.
            last = known[rows] - 1
            excess = (kriged.posterior.innovations[last] ** 2 - _GROSS_ERROR**2).clip(0)
            gain = kriged.explained[last, position] * (last >= 0)
            unconfirmed[index, rows] = excess * gain**2
        shares = self._shares
        brief = np.array([[model.covariance.components[0].variance] for model in self.models])
        mean = shares @ means
        variance = shares @ (variances + unconfirmed + (means - mean) ** 2)
        return LevelForecast(mean, variance, shares @ np.minimum(variances, brief))

    def loadings(self, series: Array, times: Array, variance_factor: float) -> Array:
        """(k, n): the errors under each model, and then the models' disagreement.

        ``variance_factor`` multiplies every variance but the short-term one.
        """
        blocks: dict[int, Array] = {}
        means = np.empty((len(self.models), len(times)))
        for index, number, rows, kriged, position in self._kriged(series, times):
            model, weights = self.models[index], kriged.weights[position]
            sites, targets = _points(number, self.times), _points(number, times[rows])
            brief, *lasting = model.covariance.components
            lasting = [replace(part, variance=variance_factor * part.variance) for part in lasting]
            covariance = replace(model.covariance, components=(brief, *lasting))
            block = error_loadings(covariance, sites, self._noise(model)[number], weights, targets)
            blocks.setdefault(index, np.empty((len(block), len(times))))[:, rows] = block
            means[index, rows] = kriged.mean[position]
        roots = np.sqrt(self._shares)
        apart = variance_factor**0.5 * roots[:, None] * (means - self._shares @ means)
        return np.vstack([*(root * blocks[index] for index, root in enumerate(roots)), apart])

    def _kriged(
        self, series: Array, times: Array
    ) -> Iterator[tuple[int, int, Array, Conditional, Array]]:
        """A model, a series, some of its rows, the level at their distinct times, and which."""
        order = np.argsort(series, kind="stable")
        present, starts = np.unique(series[order], return_index=True)
        for number, members in zip(present.tolist(), np.split(order, starts)[1:], strict=True):
            for rows in np.array_split(members, -(-len(members) // _BLOCK_ROWS)):
                distinct, position = np.unique(times[rows], return_inverse=True)
                for index, model in enumerate(self.models):
                    cross = model.covariance.between(_points(0, self.times), _points(0, distinct))
                    kriged = self._posteriors[index][number].given(cross, model.covariance.variance)
                    yield index, number, rows, kriged, position

    @cached_property
    def _posteriors(self) -> list[list[Posterior]]:
        """For each model and series."""
        points, values = _points(0, self.times), np.pad(self.values, ((0, 1), (0, 0)))
        posteriors = []
        for model in self.models:
            prior = model.covariance.between(points, points)
            readings = zip(self._noise(model), values, strict=True)
            posteriors.append([krige(prior + np.diag(noise), y) for noise, y in readings])
        return posteriors

    @property
    def _shares(self) -> Array:
        return np.array([model.share for model in self.models])

    def _noise(self, model: LevelModel) -> Array:
        weights, prior = np.pad(self.weights, ((0, 1), (0, 0))), model.covariance.variance
        noise = model.nugget / weights.clip(1e-300) + JITTER * prior
        return np.where(weights > 0, noise, prior / _UNSEEN_WEIGHT)


def _points(series: int, times: Array) -> Array:
    return np.column_stack([np.full(len(times), float(series)), times])
