"""Fit the forecast that ``time`` asks for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features, Scaling
from elmvar.data.sources import Chunk
from elmvar.data.transform import IDENTITY, TargetTransform
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.settings import Settings
from elmvar.spacetime.drift import Drift, DriftBasis, GroupRidge, blend_share
from elmvar.spacetime.field_fit import fit_field_alone
from elmvar.spacetime.forecast import COMMON_STEPS, Clock, Forecast, Stations
from elmvar.spacetime.local_level import LocalLevel
from elmvar.spacetime.seasons import calendar_frequencies, spectral_frequencies
from elmvar.terms.term import Correction, TuningData
from elmvar.validation.splitter import Splitter

_FEWEST_PIECES, _MOST_PIECES = 3, 8  # of the trend that is taken off while the drift is fitted
_CYCLES_PER_PIECE = 2  # or the trend could pass for a season
_INDEPENDENT_PERIODS = 100  # errors that follow one another are worth no more rows than this
_MOST_STATIONS = 1000
_STATION_ROWS = 6  # on average, for a station's own level to be worth following
_ONE_SERIES = 0.9  # a table is told apart into series once this share of its rows differ
_BACKFITS = 4
_LEAST_NOISE = 0.02  # as a share of the fleeting variance


@dataclass(frozen=True)
class Trend(HostOnly):
    """A broken line in time, on the fitted scale. As an editor it takes itself off the targets.

    Stations that the coordinates tell apart each have it at a height of their own.
    """

    clock: Clock
    heights: Array  # at evenly spaced knots
    transform: TargetTransform = IDENTITY
    stations: Stations | None = None
    offsets: Array = field(default_factory=lambda: np.zeros(1))  # the last is a new station's

    def at(self, X: Array) -> Array:
        line = self.heights @ _tents(self.clock.times(X), len(self.heights))
        return np.asarray(line + self.offsets[self.stations.numbers(X) if self.stations else 0])

    def in_units(self, units: Preprocessor) -> "Trend":
        """From one that was fitted to standardised targets."""
        heights, offsets = units.scale * self.heights, units.scale * self.offsets
        return replace(self, heights=heights, offsets=offsets, transform=units.transform)

    def with_stations(self, stations: Stations, rows: SampledRows, left: Array) -> "Trend":
        numbers, offsets = stations.numbers(rows.X), np.zeros(len(stations.keys) + 1)
        offsets[numbers] = _means(numbers, left, rows.weight)
        return replace(self, stations=stations, offsets=offsets)

    def edit(self, chunk: Chunk, y: Array) -> Array:
        return self.transform.shifted(y, -self.at(chunk.X))


@dataclass(frozen=True)
class PlainFit:
    """The inputs' effects and the seasons, fitted jointly with a trend."""

    basis: DriftBasis
    coefficients: Array
    trend: Trend
    held_out: Array  # without the trend

    @staticmethod
    def of(
        rows: SampledRows,
        scaling: Scaling,
        features: Features,
        splitter: Splitter,
        settings: Settings,
    ) -> "PlainFit":
        assert settings.time is not None
        column = rows.X[:, settings.time]
        first, last = float(np.nanmin(column)), float(np.nanmax(column))
        clock = Clock(settings.time, first, last - first)
        folds = splitter.folds(rows.X, rows.groups)
        stations = _stations(rows.X, clock.column, settings) if settings.coordinates else None
        rng = np.random.default_rng([settings.seed, 200])
        basis = DriftBasis.draw(scaling, features, rows.y, rng, without=settings.coordinates)

        def fit(frequencies: list[Array]) -> PlainFit:
            own = replace(basis, time=clock.column, frequencies=tuple(frequencies))
            cycles = clock.span * min((part.min() for part in frequencies), default=np.inf)
            pieces = _MOST_PIECES if cycles < np.inf else _FEWEST_PIECES
            pieces = int(np.clip(cycles / _CYCLES_PER_PIECE, 1, pieces))
            groups, tents = own.groups(rows.X, features), _tents(clock.times(rows.X), pieces + 1)
            slope = np.linspace(-1, 1, pieces + 1)
            ridge = GroupRidge.of([*groups, slope[None] @ tents, tents], rows.y, rows.weight, folds)
            drift, tilt, bends = np.split(ridge.coefficients, [-pieces - 2, -pieces - 1])
            heights = tilt * slope + bends
            middle = rows.mean(heights @ tents)
            drift[0] += middle
            trend = Trend(clock, heights - middle)
            held_out = ridge.held_out([*groups, slope[None] @ tents, tents]) - trend.at(rows.X)
            if stations:
                left = rows.y - trend.at(rows.X) - drift @ np.vstack(groups)
                trend = trend.with_stations(stations, rows, left)
            return PlainFit(own, drift, trend, held_out)

        frequencies = calendar_frequencies(column) if settings.time in settings.dates else []
        found = fit(frequencies)
        left = rows.y - found.trend.at(rows.X) - found.fitted(rows.X, features)
        more = spectral_frequencies(column, left)
        return fit(frequencies + more) if more else found

    def fitted(self, X: Array, features: Features) -> Array:
        return np.asarray(self.coefficients @ np.vstack(self.basis.groups(X, features)))


def _tents(times: Array, count: int) -> Array:
    """(count, n), the basis of broken lines. A row without a time lies on none."""
    return np.asarray(1 - np.abs(times * (count - 1) - np.arange(count)[:, None])).clip(0)


def fit_forecast(
    data: TuningData,
    blend_held_out: Array,
    blend_at: Callable[[Array], Array],
    settings: Settings,
) -> tuple[Forecast, Correction]:
    """The forecast, and what it says of each sampled row from an origin before that row."""
    report("Forecasting", 0, None)
    rows, features = data.rows, data.features
    plain = PlainFit.of(rows, data.preprocessor.scaling, features, data.splitter, settings)
    clock, blend = plain.trend.clock, blend_at(rows.X)
    detrended, share = rows.y - plain.trend.at(rows.X), 0.0
    if np.ptp(blend) > 1e-9:
        errors = (detrended - blend_held_out, detrended - plain.held_out)
        share = blend_share(*errors, rows.weight, min(rows.effective_n, _INDEPENDENT_PERIODS))
    drift = Drift(plain.basis, plain.coefficients, share)
    left = rows.y - drift.value(rows.X, features, blend)
    # The levels are fitted to what the whole drift leaves. A fold's drift differs from it by a
    # slow part, which they would follow, and by a part that adds to the errors.
    change = share * (blend_held_out - blend) + (1 - share) * (
        plain.held_out - plain.fitted(rows.X, features)
    )
    times = clock.times(rows.X)
    change -= _means(data.splitter.folds(rows.X, rows.groups), change, rows.weight)

    dated, one = ~np.isnan(rows.X[:, clock.column]), np.zeros(len(rows), dtype=int)
    stations = _stations(rows.X, clock.column, settings)
    series = stations.numbers(rows.X) if stations else one
    level = left - _offsets(series, times, left, rows.weight)
    common = LocalLevel.binned(
        one[dated], times[dated], level[dated], rows.weight[dated], times[dated], 1
    )
    common = common.thinned(COMMON_STEPS).learnt()
    term, place = Forecast(clock, drift, common, 1.0), None
    found = [common.held_out(one, times)]
    if stations or settings.coordinates:
        local = left - common.forecast(one, times).mean
        if settings.coordinates:
            lasting, place = fit_field_alone(rows.with_target(local), data.splitter, settings)
            local -= lasting.correction(rows.X, features, blend).shift
            term = replace(term, field=lasting)
        if stations:
            own = stations.binned(rows.X[dated], times[dated], local[dated], rows.weight[dated])
            term = replace(term, stations=stations, own=(own := own.learnt()))
            found.append(own.held_out(series, times))

    held_out = term.combined(rows.y - left + change - blend_held_out, found, place)
    missed = rows.y - blend_held_out - held_out.shift
    if term.field:
        lasting, factors = term.field.with_volatility(rows, missed, data.splitter)
        term, held_out = replace(term, field=lasting), replace(held_out, noise_factor=factors)
    squared = rows.mean(missed**2 - held_out.variance)
    fleeting = float(rows.mean(np.asarray(held_out.leverage)))
    nugget = sum(model.share * model.nugget for model in common.models)
    noise = max(float(squared) - fleeting if len(found) > 1 else nugget, _LEAST_NOISE * fleeting)
    return replace(term, noise=noise), replace(held_out, leverage=held_out.leverage / noise)


def _means(labels: Array, values: Array, weight: Array) -> Array:
    """For each row, the mean of the rows with its label."""
    sums, weights = (np.bincount(labels, weight * part) for part in (values, 1))
    return np.asarray(sums[labels] / weights[labels])


def _offsets(series: Array, times: Array, values: Array, weight: Array) -> Array:
    """Each row's series' own mean, or stations that open or close would look like a trend."""
    step, offsets = np.unique(times, return_inverse=True)[1], np.zeros(len(values))
    count = min(step.max() + 1, len(values) // (2 * series.max() + 2) + 1)
    periods = step * count // (step.max() + 1)
    for _ in range(_BACKFITS):
        offsets = _means(series, values - _means(periods, values - offsets, weight), weight)
    return np.asarray(offsets - np.average(offsets, weights=weight))


def _stations(X: Array, time: int, settings: Settings) -> Stations | None:
    """The coordinates, or else the columns that tell apart the rows which share a time."""
    X = X[~np.isnan(X[:, time])]

    def distinct(columns: list[int]) -> int:
        return len(np.unique(row_hashes(X[:, columns])))

    def lasting(columns: list[int]) -> bool:
        return 1 < distinct(columns) <= len(X) / _STATION_ROWS

    columns = list(settings.coordinates)
    labels = [c for c in range(X.shape[1]) if c in settings.text or np.all(X[:, c] % 1 == 0)]
    while not settings.coordinates and distinct([time, *columns]) < _ONE_SERIES * len(X):
        options = [
            [*columns, c] for c in labels if c not in (time, *columns) and lasting([*columns, c])
        ]
        if not options:
            break
        columns = max(options, key=lambda option: (distinct([time, *option]), -distinct(option)))
    if not columns or not lasting(columns):
        return None
    keys, counts = np.unique(row_hashes(X[:, columns]).view(np.int64), return_counts=True)
    return Stations(tuple(columns), np.sort(keys[np.argsort(-counts)[:_MOST_STATIONS]]))
