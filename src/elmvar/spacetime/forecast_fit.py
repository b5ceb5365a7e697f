"""Fit the forecast that ``time`` asks for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows, group_means
from elmvar.data.scaling import Features, Scaling
from elmvar.data.sources import Chunk
from elmvar.data.transform import IDENTITY, TargetTransform
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.settings import Settings
from elmvar.spacetime.drift import (
    Drift,
    DriftBasis,
    GroupRidge,
    blend_share,
    calendar_frequencies,
    spectral_frequencies,
    varies,
)
from elmvar.spacetime.field_fit import fit_field_alone
from elmvar.spacetime.forecast import COMMON_STEPS, Clock, Forecast, Stations
from elmvar.spacetime.local_level import LocalLevel
from elmvar.terms.term import Correction, TuningData
from elmvar.validation.splitter import Splitter

_MOST_PIECES = 3  # of the trend that is taken off while the drift is fitted
_CYCLES_PER_PIECE = 2  # or the trend could pass for a season
_MOST_STATIONS = 1000
_STATION_ROWS = 6  # on average, for a station's own level to be worth following
_ONE_SERIES = 0.9  # a table is told apart into series once this share of its rows differ
_LEAST_NOISE = 0.02  # as a share of the short-term variance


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

        frequencies = calendar_frequencies(column) if settings.time in settings.dates else []
        regression, residuals = fit(frequencies)
        more = spectral_frequencies(column, residuals)
        return fit(frequencies + more)[0] if more else regression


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
    common = common.thinned(COMMON_STEPS).learnt()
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
    """The series of the table, or None if it holds one.

    They are told apart by the coordinates. Without those, columns of labels are added greedily
    until few rows of one series share a time.
    """
    X = X[~np.isnan(X[:, time])]

    def distinct(columns: list[int]) -> int:
        return len(np.unique(row_hashes(X[:, columns])))

    def recurring(columns: list[int]) -> bool:
        return 1 < distinct(columns) <= len(X) / _STATION_ROWS

    columns = list(settings.coordinates)
    labels = [c for c in range(X.shape[1]) if c in settings.text or np.all(X[:, c] % 1 == 0)]
    while not settings.coordinates and distinct([time, *columns]) < _ONE_SERIES * len(X):
        options = [
            [*columns, c] for c in labels if c not in (time, *columns) and recurring([*columns, c])
        ]
        if not options:
            break
        columns = max(options, key=lambda option: (distinct([time, *option]), -distinct(option)))
    if not columns or not recurring(columns):
        return None
    keys, counts = np.unique(row_hashes(X[:, columns]).view(np.int64), return_counts=True)
    return Stations(tuple(columns), np.sort(keys[np.argsort(-counts)[:_MOST_STATIONS]]))
