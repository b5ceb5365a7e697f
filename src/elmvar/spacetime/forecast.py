"""A forecast: the drift, a level that all rows share, and each station's own level."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from elmvar.data.scaling import Features
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.spacetime.drift import Drift
from elmvar.spacetime.field import Field
from elmvar.spacetime.local_level import HORIZON, LevelForecast, LocalLevel
from elmvar.terms.term import Correction, ResidualTerm

COMMON_STEPS = 500  # the most readings that the common level keeps
_STATION_STEPS = 48  # the bins of time in which a station's readings are averaged
# On the variance of a level's long-term part. A record holds only ν ≈ 3 independent swings of its
# level, and a Student's t with ν degrees of freedom has the variance ν/(ν − 2). The count was
# chosen on real and simulated series, the benchmark's among them. Saved models do not record it.
_VARIANCE_FACTOR = 3.0
_FAR = 1e3  # in training periods: where a row without a time is put


@dataclass(frozen=True)
class Clock(HostOnly):
    """Times as shares of the training period."""

    column: int
    first: float
    span: float

    def times(self, X: Array) -> Array:
        scaled = (X[:, self.column] - self.first) / self.span
        return np.asarray(np.nan_to_num(scaled, nan=_FAR).clip(-_FAR, _FAR))


@dataclass(frozen=True)
class Stations(HostOnly):
    """The series of a table that holds several."""

    columns: tuple[int, ...]  # that tell them apart
    keys: Array  # (series,) sorted hashes of those columns

    def numbers(self, X: Array) -> Array:
        """Each row's series. A new one gets the number after the last."""
        keys = row_hashes(X[:, list(self.columns)]).view(np.int64)
        position = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[position] == keys, position, len(self.keys))

    def binned(self, X: Array, times: Array, values: Array, weight: Array) -> LocalLevel:
        """The known series' mean values in each bin of time. Rows of a new series are dropped."""
        numbers = self.numbers(X)
        bins = np.floor(times * (_STATION_STEPS - 1e-6))
        levels = LocalLevel.binned(numbers, times, values, weight, bins, len(self.keys) + 1)
        return replace(levels, values=levels.values[:-1], weights=levels.weights[:-1])


@dataclass(frozen=True)
class Forecast(ResidualTerm):
    """ŷ(x, t) = drift(x, t) + common level(t) + field(place) + the station's level(t)."""

    clock: Clock
    drift: Drift
    common: LocalLevel
    noise: float  # about the variance of a row that no level accounts for
    field: Field | None = None  # the lasting differences between places
    stations: Stations | None = None
    station_levels: LocalLevel | None = None  # the stations' levels, about the common one

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.clock.column, *(self.field.columns if self.field else ()))

    def describe(self, variance: float) -> dict[str, Any]:
        kinds = {2: "weather", 3: "level", 4: "trend"}  # by the number of components
        shares = dict.fromkeys(kinds.values(), 0.0)
        for model in self.common.models:
            shares[kinds[len(model.covariance.components)]] += model.share
        forecast = {"series": len(self.stations.keys) if self.stations else 1, "shares": shares}
        return {"forecast": forecast} | (self.field.describe(variance) if self.field else {})

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        times = self.clock.times(X)
        forecasts = [levels.ahead(series, times) for levels, series in self._levels(X)]
        place = self.field.correction(X, features, centre) if self.field else None
        shift = self.drift.value(X, features, centre) - centre
        total = self.combined(shift, forecasts, place, _VARIANCE_FACTOR)
        first, last = self.common.times[[0, -1]]
        unchecked = (times < first - HORIZON) | (times > last + HORIZON)
        outside = unchecked | (place.outside if place else False)
        return replace(total, outside=outside)

    def combined(
        self,
        shift: Array,
        levels: list[LevelForecast],
        place: Correction | None,
        variance_factor: float = 1,
    ) -> Correction:
        """The sum of the drift's ``shift``, the levels and the field, which are independent.

        The levels' short-term variance scales with the noise variance, so it is returned as
        leverage h: Var = σ²(x)·h. Their long-term variance is multiplied by ``variance_factor``.
        """
        short_term = sum(level.short_term_variance for level in levels)
        long_term = np.asarray(sum(level.variance for level in levels) - short_term)
        variance = variance_factor * long_term
        if place and self.field:
            shift, variance = shift + place.shift, variance + place.leverage * self.field.nugget
        shift = shift + sum(level.mean for level in levels)
        factor = place.noise_factor if place else 1.0
        return Correction(shift, variance, short_term / self.noise, noise_factor=factor)

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        times = self.clock.times(X)
        parts = [
            levels.loadings(series, times, _VARIANCE_FACTOR) for levels, series in self._levels(X)
        ]
        return np.vstack(parts + ([self.field.loadings(X, features, centre)] if self.field else []))

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        """The origin moves on to the new rows. The models of the levels stay as they are."""
        dated = ~np.isnan(X[:, self.clock.column])
        if not dated.any():
            return self
        X, errors, weight = X[dated], errors[dated], weight[dated]
        times, one = self.clock.times(X), np.zeros(len(X), dtype=int)
        level = self.common.ahead(one, times).mean + errors
        later = LocalLevel.binned(one, times, level, weight, times, 1)
        common, local = self.common.joined(later).thinned(COMMON_STEPS), self.station_levels
        if local and self.stations:
            residuals = level - common.forecast(one, times).mean
            residuals += local.ahead(self.stations.numbers(X), times).mean
            later = self.stations.binned(X, times, residuals, weight)
            local = local.joined(later).thinned(2 * _STATION_STEPS)
        return replace(self, common=common, station_levels=local)

    def _levels(self, X: Array) -> list[tuple[LocalLevel, Array]]:
        """Each set of levels, with the rows' series numbers in it."""
        levels = [(self.common, np.zeros(len(X), dtype=int))]
        if self.station_levels and self.stations:
            levels.append((self.station_levels, self.stations.numbers(X)))
        return levels
