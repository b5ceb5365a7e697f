"""A forecast: the drift, a level that all rows share, and each station's own level."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows, group_means
from elmvar.data.scaling import Features, Scaling
from elmvar.data.sources import Chunk
from elmvar.data.transform import IDENTITY, TargetTransform
from elmvar.forecasting.local_level import HORIZON, LevelForecast, LocalLevel
from elmvar.forecasting.panel import series_columns
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.settings import Settings
from elmvar.spacetime.drift import (
    Drift,
    DriftBasis,
    GroupRidge,
    blend_share,
    spectral_frequencies,
    varies,
)
from elmvar.spacetime.field import Field
from elmvar.spacetime.field_fit import fit_field_alone
from elmvar.spacetime.folds import PERIODS
from elmvar.terms.term import Correction, ResidualTerm, TuningData
from elmvar.validation.splitter import Splitter

_COMMON_STEPS = 500  # the most readings that the common level keeps
_STATION_STEPS = 48  # the bins of time in which a station's readings are averaged
# On the variance of a level's long-term part. A record holds only ν ≈ 3 independent swings of its
# level, and a Student's t with ν degrees of freedom has the variance ν/(ν − 2). The count was
# chosen on real and simulated series, the benchmark's among them. Saved models do not record it.
_VARIANCE_FACTOR = 3.0
_FAR = 1e3  # in training periods: where a row without a time is put
_MOST_PIECES = 3  # of the trend that is taken off while the drift is fitted
_CYCLES_PER_PIECE = 2  # or the trend could pass for a season
_MOST_STATIONS = 1000
_LEAST_NOISE = 0.02  # as a share of the short-term variance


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
        common, local = self.common.joined(later).thinned(_COMMON_STEPS), self.station_levels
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


@dataclass(frozen=True)
class Trend(HostOnly):
    """A piecewise linear function of time, on the fitted scale, plus an offset for each station.

    It is a `TargetEditor`, which subtracts it from the targets that the blend is fitted to.
    """

    clock: Clock
    heights: Array  # at evenly spaced knots
    transform: TargetTransform = IDENTITY
    stations: Stations | None = None
    offsets: Array = field(default_factory=lambda: np.zeros(1))  # the last is a new station's

    def at(self, X: Array) -> Array:
        line = self.heights @ _linear_splines(self.clock.times(X), len(self.heights))
        return np.asarray(line + self.offsets[self.stations.numbers(X) if self.stations else 0])

    def in_units(self, units: Preprocessor) -> "Trend":
        """A trend that was fitted to standardised targets, on the scale of z = forward(y)."""
        heights, offsets = units.scale * self.heights, units.scale * self.offsets
        return replace(self, heights=heights, offsets=offsets, transform=units.transform)

    def with_stations(self, stations: Stations, rows: SampledRows, residuals: Array) -> "Trend":
        numbers, offsets = stations.numbers(rows.X), np.zeros(len(stations.keys) + 1)
        offsets[numbers] = group_means(numbers, residuals, rows.weight)
        return replace(self, stations=stations, offsets=offsets)

    def edit(self, chunk: Chunk, y: Array) -> Array:
        return self.transform.shifted(y, -self.at(chunk.X))


@dataclass(frozen=True)
class TrendRegression:
    """y ≈ βᵀh(x, t) + trend(t): the drift's small ELM with its seasons, fitted with a trend."""

    drift: Drift  # βᵀh, with no share for the blend
    trend: Trend
    held_out: Array  # (n,) each row's prediction without its fold, less the whole fit's trend

    @staticmethod
    def of(
        rows: SampledRows,
        scaling: Scaling,
        features: Features,
        splitter: Splitter,
        settings: Settings,
    ) -> "TrendRegression":
        """With the calendar's cycles, and again with any that the residuals' spectrum shows."""
        assert settings.time is not None
        column = rows.X[:, settings.time]
        first, last = float(np.nanmin(column)), float(np.nanmax(column))
        clock = Clock(settings.time, first, last - first)
        folds = splitter.folds(rows.X, rows.groups)
        stations = _stations(rows.X, clock.column, settings) if settings.coordinates else None
        rng = np.random.default_rng([settings.seed, 200])
        basis = DriftBasis.draw(scaling, features, rows.y, rng, without=settings.coordinates)
        if settings.time in settings.dates:
            basis = basis.with_calendar(clock.column, column)

        def fit(frequencies: list[Array]) -> tuple[TrendRegression, Array]:
            """Also its residuals. The trend's slope and its bends have separate penalties."""
            seasonal = replace(basis, time=clock.column, frequencies=tuple(frequencies))
            cycles = clock.span * min((part.min() for part in frequencies), default=np.inf)
            knots = 1 + int(np.clip(cycles / _CYCLES_PER_PIECE, 1, _MOST_PIECES))
            splines, line = _linear_splines(clock.times(rows.X), knots), np.linspace(-1, 1, knots)
            groups = [*seasonal.groups(rows.X, features), line[None] @ splines, splines]
            ridge = GroupRidge.of(groups, rows.y, rows.weight, folds)
            coefficients, slope, bends = np.split(ridge.coefficients, [-knots - 1, -knots])
            heights = slope * line + bends
            middle = rows.mean(heights @ splines)
            coefficients[0] += middle
            drift, trend = Drift(seasonal, coefficients, 0.0), Trend(clock, heights - middle)
            held_out = ridge.held_out(groups) - trend.at(rows.X)
            residuals = rows.y - coefficients @ np.vstack(groups[:-2])
            if stations:
                trend = trend.with_stations(stations, rows, residuals - trend.at(rows.X))
            return TrendRegression(drift, trend, held_out), residuals - trend.at(rows.X)

        frequencies = list(basis.frequencies)
        regression, residuals = fit(frequencies)
        more = spectral_frequencies(column, residuals)
        return fit(frequencies + more)[0] if more else regression

    def about_the_level(self, rows: SampledRows) -> Array:
        """Held-out predictions with each period's mean error put right, as a level would put it."""
        centre = self.held_out + self.trend.at(rows.X)
        times = self.trend.clock.times(rows.X).clip(0, 1 - 1e-9)
        periods = (times * min(PERIODS, len(rows) // PERIODS)).astype(int)
        return np.asarray(centre + group_means(periods, rows.y - centre, rows.weight))


def _linear_splines(times: Array, count: int) -> Array:
    """(count, n): linear B-splines on even knots from 0 to 1. All are 0 where the time is a gap."""
    return np.asarray(1 - np.abs(times * (count - 1) - np.arange(count)[:, None])).clip(0)


def fit_forecast(
    data: TuningData, blend_held_out: Array, blend_at: Callable[[Array], Array], settings: Settings
) -> tuple[Forecast, Correction]:
    """The forecast, and its correction to the blend at each sampled row, from an earlier origin.

    The common level is fitted to what the drift leaves, the field to what that level leaves, and
    the stations' levels to the rest. The drift has no trend, so the levels carry that.
    """
    report("Forecasting", 0, None)
    rows, features, splitter = data.rows, data.features, data.splitter
    regression = TrendRegression.of(rows, data.preprocessor.scaling, features, splitter, settings)
    clock, drift, blend = regression.trend.clock, regression.drift, blend_at(rows.X)
    if varies(blend):
        detrended = rows.y - regression.trend.at(rows.X)
        errors = (detrended - blend_held_out, detrended - regression.held_out)
        drift = replace(drift, blend_share=blend_share(*errors, rows.weight, rows.effective_n))
    fitted = drift.value(rows.X, features, blend)
    # Leaving a fold out changes the drift. The levels would follow the mean change in that fold, so
    # only the rest of it adds to the held-out errors.
    change = drift.averaged(blend_held_out, regression.held_out) - fitted
    change -= group_means(splitter.folds(rows.X, rows.groups), change, rows.weight)

    times, residuals = clock.times(rows.X), rows.y - fitted
    dated, one = ~np.isnan(rows.X[:, clock.column]), np.zeros(len(rows), dtype=int)
    common = LocalLevel.binned(
        one[dated], times[dated], residuals[dated], rows.weight[dated], times[dated], 1
    )
    common = common.thinned(_COMMON_STEPS).learnt()
    term, place = Forecast(clock, drift, common, 1.0), None
    levels, stations = [common.held_out(one, times)], _stations(rows.X, clock.column, settings)
    if stations or settings.coordinates:
        residuals -= common.forecast(one, times).mean
    if settings.coordinates:
        lasting, place = fit_field_alone(rows.with_target(residuals), splitter, settings)
        residuals = residuals - lasting.correction(rows.X, features, blend).shift
        term = replace(term, field=lasting)
    if stations:
        local = stations.binned(rows.X[dated], times[dated], residuals[dated], rows.weight[dated])
        term = replace(term, stations=stations, station_levels=(local := local.learnt()))
        levels.append(local.held_out(stations.numbers(rows.X), times))

    held_out = term.combined(fitted + change - blend_held_out, levels, place)
    # The noise is the common level's nugget. With stations, it is what no level accounts for.
    short_term = float(rows.mean(np.asarray(held_out.leverage)))
    noise = sum(model.share * model.nugget for model in common.models)
    if stations:
        squares = (rows.y - blend_held_out - held_out.shift) ** 2
        noise = float(rows.mean(squares - held_out.variance)) - short_term
    noise = max(noise, _LEAST_NOISE * short_term)
    return replace(term, noise=noise), replace(held_out, leverage=held_out.leverage / noise)


def _stations(X: Array, time: int, settings: Settings) -> Stations | None:
    """The commonest series of the table, or None if it holds one."""
    X = X[~np.isnan(X[:, time])]
    if not (columns := series_columns(X, time, settings)):
        return None
    keys, counts = np.unique(row_hashes(X[:, list(columns)]).view(np.int64), return_counts=True)
    return Stations(columns, np.sort(keys[np.argsort(-counts)[:_MOST_STATIONS]]))
