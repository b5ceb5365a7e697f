"""The series of a table, and the steps in which their time runs.

A model with ``time`` keeps a `Panel` as ``_record.placement.panel``. For coded rows X, it gives
each row's series as ``numbers(X)``, its step as ``steps.numbers(X[:, column])`` and its lead as
``leads(X)``. ``season`` is the season's length in steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from elmvar.data.columns import BOOLEAN, DATE, TEXT, as_table, encode_column
from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.data.layout import Layout
from elmvar.data.opening import tables
from elmvar.data.scaling import YEAR
from elmvar.data.sources import Batches, Chunk, Source
from elmvar.data.survey import Survey
from elmvar.forecasting.recent import keys_of
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.resources import block_rows
from elmvar.settings import Settings
from elmvar.spacetime.drift import WEEK, spectral_frequencies

_MOSTLY = 0.9  # of the rows
_MONTHS = 12  # in a year
_LONGEST = 20  # series, whose spectra are searched for seasons
_SERIES_ROWS = 6  # on average, for a series to be worth following


def months(days: Array) -> Array:
    """Months since January 1970."""
    return np.floor(days).astype("M8[D]").astype("M8[M]").astype(np.int64)


def _microseconds(days: Array | float) -> Array:
    """To the nearest millisecond, which is as much as a coded date holds."""
    return np.asarray(np.round(days * MICROSECONDS_A_DAY, -3))


def first_days(months: Array) -> Array:
    return np.asarray(months.astype("M8[M]").astype("M8[D]").astype(float))


def _best_tick(times: Array, *sizes: float) -> float:
    """The size whose multiples the times keep closest to: it maximises |Σ exp(2πi·t/size)|."""
    return max(sizes, key=lambda size: abs(np.exp(2j * np.pi * times / size).sum()))


@dataclass(frozen=True)
class Steps(HostOnly):
    """Times as whole numbers of steps.

    A step is ``size`` calendar months, under any of their days, or else the nearest of even ticks.
    Ticks that a record always skips, such as weekends, are not counted.
    """

    size: float
    origin: float  # the time of a tick, or the month within a step that is written
    day: float | None  # for months: the days from the month's start to the date that is written
    cycle: int  # ticks in a week, if some are skipped, and else 1
    ticks: Array  # those of the cycle that are kept

    @staticmethod
    def of(times: Array, series: Array, dated: bool, share: float = 1.0) -> "Steps":
        """From the shortest common interval within a series. The rows are a ``share`` of all."""
        order = np.lexsort([times, series])
        gaps = np.diff(times[order])[np.diff(series[order]) == 0]
        gaps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(times))
        gaps = gaps[gaps < 1.5 * np.quantile(gaps, (1 - _MOSTLY) * share, method="lower")]
        size, every = float(np.median(gaps)), np.zeros(1, dtype=int)
        count = round(_MONTHS * size / YEAR)
        if dated and count and abs(size - count * YEAR / _MONTHS) < 2:
            month = months(times)
            if np.ptp(gaps) or np.ptp(times - first_days(month)) < 2:
                at_end = np.mean(months(times + 1) > month) > 0.5
                day = np.quantile(times - first_days(month), 0.5, method="lower")
                written = np.bincount(month % count).argmax()
                return Steps(
                    count, float(written), float(day % 1 + 30 if at_end else day), 1, every
                )
        if np.mean(np.isclose(gaps, size)) < _MOSTLY:  # as twice a month, or in rounded years
            size = _best_tick(np.unique(times), size, float(gaps.mean()))
        size = float(f"{size:.9g}")
        if dated:  # or the rounding error of a date would add up over the steps
            size = float(_microseconds(size)) / MICROSECONDS_A_DAY or size
        steps, cycle = Steps(size, float(times.max()), None, 1, every), round(WEEK / size)
        if dated and share == 1 and cycle > 1 and np.isclose(cycle * size, WEEK):
            ticks, counts = np.unique(steps.numbers(np.unique(times)) % cycle, return_counts=True)
            if len(ticks) < cycle and np.mean(counts > 2) > _MOSTLY:
                return replace(steps, cycle=cycle, ticks=ticks)
        return steps

    @property
    def length(self) -> float:
        """Of an average step, in the time's unit."""
        return self.size * (self.cycle / len(self.ticks) if self.day is None else YEAR / _MONTHS)

    def numbers(self, times: Array) -> Array:
        """Each time's step. A gap is put far after all the others."""
        far = 2.0**40
        if self.day is not None:
            return months(np.nan_to_num(times, nan=far).clip(-far, far)) // int(self.size)
        ticks = np.nan_to_num(np.round((times - self.origin) / self.size), nan=far).clip(-far, far)
        cycles, ticks = np.divmod(ticks.astype(np.int64), self.cycle)
        return np.asarray(cycles * len(self.ticks) + np.searchsorted(self.ticks, ticks))

    def times(self, numbers: Array) -> Array:
        if self.day is not None:
            month = numbers * int(self.size) + int(self.origin)
            last = first_days(month + 1) - 1 + self.day % 1
            return np.asarray(np.minimum(first_days(month) + self.day, last))
        cycles, position = np.divmod(numbers, len(self.ticks))
        return np.asarray(self.origin + self.size * (cycles * self.cycle + self.ticks[position]))

    def snapped(self, times: Array) -> Array:
        """Each time as the record writes its step."""
        return np.where(np.isnan(times), np.nan, self.times(self.numbers(times)))


@dataclass(frozen=True)
class Panel(HostOnly):
    """Series are numbered from 0, in the order of their keys."""

    column: int  # of the time
    series: tuple[int, ...]  # the columns that tell series apart
    past_only: tuple[int, ...]
    horizon: int | None
    steps: Steps
    seasons: tuple[float, ...]  # in steps, the main one first
    regular: bool  # the record's times lie on the steps
    rows: Array  # (series, d) each one's last time, and the columns that never change within one
    labels: tuple[str, ...] = ()  # the text that those rows hold as hashes

    @staticmethod
    def of(X: Array, y: Array, settings: Settings, share: float = 1.0) -> "Panel":
        """From coded rows, which are a ``share`` of all, and their targets."""
        column = settings.time
        assert column is not None
        X, y = (part[~np.isnan(X[:, column])] for part in (X, y))
        series, dated = series_columns(X, column, settings), column in settings.dates
        keys, times = row_hashes(X[:, list(series)]), X[:, column]
        _, first, number = np.unique(keys, return_index=True, return_inverse=True)
        steps, rows = Steps.of(times, number, dated, share), X[first]
        for index, values in enumerate(X.T):
            fixed = len(rows) > 1 and np.array_equal(values, rows[number, index], equal_nan=True)
            rows[:, index] = rows[:, index] if fixed or index in series else np.nan
        rows[:, column] = times[first]
        np.maximum.at(rows[:, column], number, times)
        seasons = _seasons(steps, times, number, y, dated)
        regular = bool(np.mean(np.abs(steps.snapped(times) - times) < steps.length / YEAR) > 0.5)
        panel = Panel(column, series, settings.past_only, None, steps, seasons, regular, rows)
        return panel._with_horizon(settings.horizon, X) if settings.by_series else panel

    def _with_horizon(self, horizon: int | None, X: Array) -> "Panel":
        """By default it is a season, or else 12 steps, but at most a quarter of the record."""
        length = 1 - int(self.leads(X).min())
        horizon = horizon or max(min(self.season if self.seasons else 12, length // 4), 1)
        if horizon > (most := min(2 * length // 3, length - 2)):
            raise ValueError(
                f"A horizon of {horizon:,} is longer than the record can check: the longest series "
                f"has {length:,} steps. Give more rows"
                + (f", or a horizon of at most {most:,}." if most > 0 else ".")
            )
        return replace(self, horizon=horizon)

    @staticmethod
    def read(source: Source, seen: Survey, settings: Settings) -> "Panel":
        """From all the rows if they are to be held in memory, and else from their sample."""
        rows = all_rows(source)[0] if settings.by_series else seen.as_chunk()
        share = 1.0 if settings.by_series else seen.sample.share
        panel = Panel.of(rows.X, rows.y[:, 0], settings, share)
        return panel if share == 1 else panel.after_all(source)

    @property
    def season(self) -> int:
        """The main season's length in steps, or 1 if there is none."""
        return round(self.seasons[0]) if self.seasons else 1

    @property
    def last(self) -> Array:
        """Each series' last step."""
        return self.steps.numbers(self.rows[:, self.column])

    def numbers(self, X: Array) -> Array:
        """Each row's series. A new one gets the number after the last."""
        known, keys = (row_hashes(rows[:, list(self.series)]) for rows in (self.rows, X))
        position = np.searchsorted(known, keys).clip(max=len(known) - 1)
        return np.where(known[position] == keys, position, len(known))

    def keys(self, X: Array) -> Array:
        """One number for each row's series and step, which sorts them in that order."""
        return keys_of(self.numbers(X), self.steps.numbers(X[:, self.column]))

    def blanked(self, X: Array) -> Array:
        return np.where(np.isin(np.arange(X.shape[1]), self.past_only), np.nan, X)

    def leads(self, X: Array) -> Array:
        """Each row's steps after its series' last, or for a new series, after the latest of all."""
        last = np.append(self.last, self.last.max())
        return np.asarray(self.steps.numbers(X[:, self.column]) - last[self.numbers(X)])

    @property
    def by_month(self) -> bool:
        return self.steps.day is not None and self.regular

    def edit(self, chunk: Chunk) -> Chunk:
        return replace(chunk, X=self.snapped(chunk.X))

    def snapped(self, X: Array) -> Array:
        """Coded rows, with each month under the day that the record has."""
        if not self.by_month:
            return X
        X = X.copy()
        X[:, self.column] = self.steps.snapped(X[:, self.column])
        return X

    def after(self, X: Array) -> "Panel":
        """With the series and the last times of more coded rows."""
        X = np.where(np.isnan(self.rows).all(axis=0), np.nan, X[~np.isnan(X[:, self.column])])
        rows = np.vstack([self.rows, X])
        rows = rows[np.argsort(-rows[:, self.column], kind="stable")]
        latest = np.unique(row_hashes(rows[:, list(self.series)]), return_index=True)[1]
        return replace(self, rows=rows[latest])

    def after_all(self, source: Source) -> "Panel":
        return self.after(np.vstack(scan(source, _last_rows, self)))

    def labelled(self, X: Any, layout: Layout) -> "Panel":
        """With the text of its series, from the user's own rows."""
        text = [c for c in layout.columns_of(TEXT) if not np.isnan(self.rows[:, c]).all()]
        pieces = (
            (as_table(b.X) for b in X.open() if len(b.X)) if isinstance(X, Batches) else tables(X)
        )
        labels = set(self.labels)
        for table in pieces if text else ():
            for index in text:
                column = table[layout.names[index]] if layout.names else table[:, index]
                items = column.unique().to_list() if isinstance(column, nw.Series) else {*column}
                labels |= {str(int(i) if isinstance(i, float) and i % 1 == 0 else i) for i in items}
        return replace(self, labels=tuple(sorted(labels)))

    def future(self, count: int, layout: Layout) -> Array:
        """Coded rows for each series' next steps, by label. Columns that change are gaps."""
        labels = [*self.decoded(self.rows, layout).values()]
        keys = [np.array(labels[c], str if layout.kinds[c] == TEXT else None) for c in self.series]
        order = np.lexsort([self.last, *keys[::-1]])
        rows, steps = self.rows[order].repeat(count, axis=0), self.last[order, None] + 1
        rows[:, self.column] = self.steps.times(steps + np.arange(count)).ravel()
        return rows

    def decoded(self, X: Array, layout: Layout) -> dict[str, Any]:
        """Coded rows of its series as the user's columns, with dates on the local clock."""
        codes = encode_column(np.array(self.labels, dtype=object), TEXT, "")[0]
        labels, columns = dict(zip(codes, self.labels, strict=True)), []
        for values, kind in zip(X.T, layout.kinds, strict=True):
            if kind == TEXT:
                values = [labels.get(code) for code in values]
            elif kind == DATE:
                values = _microseconds(values).astype("M8[us]")
            elif not np.any(values % 1):
                values = values.astype(bool if kind == BOOLEAN else np.int64)
            columns.append(values)
        units, time = [unit for _, unit in layout.date_parts], columns[self.column]
        for column, unit in layout.date_parts:
            columns[column] = _date_part(time, unit, units)
        return dict(zip(layout.labels, columns, strict=True))

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        return {
            "series": [labels[column] for column in self.series],
            "n_series": len(self.rows),
            "past_only": [labels[column] for column in self.past_only],
            "horizon": self.horizon,
            "step": self.steps.length,
            "season": self.season,
        }


def _date_part(times: Array, unit: str, units: list[str]) -> Array:
    year, month, day, hour, minute = (times.astype(f"M8[{code}]") for code in "YMDhm")
    parts = {
        "year": year.astype(str).astype(int),
        "quarter": (month - year).astype(int) // 3 + 1,
        "month": (month - year).astype(int) + 1,
        "day": (day - (month if "month" in units else year)).astype(int) + 1,
        "hour": (hour - day if "minute" in units else minute - day) / np.timedelta64(1, "h"),
        "minute": (minute - hour).astype(int),
    }
    return np.asarray(parts.get(unit, day.astype("M8[us]")))


def series_columns(X: Array, time: int, settings: Settings) -> tuple[int, ...]:
    """Those that the user named, or else the coordinates.

    Without either, columns of labels are added greedily until few rows of one series share a time.
    """
    if settings.series:
        return settings.series

    def distinct(columns: list[int]) -> int:
        return len(np.unique(row_hashes(X[:, columns])))

    def recurring(columns: list[int]) -> bool:
        return 1 < distinct(columns) <= len(X) / _SERIES_ROWS

    columns = list(settings.coordinates)
    labels = [c for c in range(X.shape[1]) if c in settings.text or np.all(X[:, c] % 1 == 0)]
    while not settings.coordinates and distinct([time, *columns]) < _MOSTLY * len(X):
        options = [
            [*columns, c] for c in labels if c not in (time, *columns) and recurring([*columns, c])
        ]
        if not options:
            break
        columns = max(options, key=lambda option: (distinct([time, *option]), -distinct(option)))
    return tuple(columns) if recurring(columns) else ()


def _seasons(steps: Steps, times: Array, series: Array, y: Array, dated: bool) -> tuple[float, ...]:
    """The day, week and year where the record repeats them, and then periods from the spectrum.

    Those come from the longest series, and must show in a quarter of them. Harmonics are left out.
    """
    numbers = steps.numbers(times)
    weekdays = np.unique(np.floor(steps.times(np.arange(len(steps.ticks)))) % WEEK)
    day = len(steps.ticks) / len(weekdays) if steps.cycle > 1 else 1 / steps.length
    calendar = (day, WEEK / steps.length, YEAR / steps.length) if dated else ()
    periods = [round(p, 6) for p in calendar if round(p) > 1 and round(np.ptp(numbers) / p) > 1]
    longest = np.argsort(-np.bincount(series), kind="stable")[:_LONGEST]
    found: dict[int, list[float]] = {}
    for rows in (series == number for number in longest):
        if len(np.unique(numbers[rows])) > 2:
            for group in spectral_frequencies(numbers[rows].astype(float), y[rows], harmonic=False):
                found.setdefault(round(1 / group[0]), []).append(1 / group[0])
    more: list[float] = []
    for _, votes in sorted(found.items(), reverse=True):
        period = float(np.median(votes))
        ratios = np.array(periods + more) / period
        harmonic = (np.abs(ratios / ratios.round().clip(1) - 1) < 0.05) & (ratios < WEEK - 0.5)
        more += [period] * bool(4 * len(votes) >= len(longest) and not harmonic.any())
    return tuple(periods + more[::-1])


def scan(source: Source, of_block: Callable[[Any, Chunk], Any], state: Any) -> Any:
    """The sum of a cheap function over the blocks of rows."""
    return source.reduce("Reading", of_block, state, block_rows(1), heavy=False)


def all_rows(source: Source) -> tuple[Chunk, Array]:
    """The rows that have a weight, in memory, and their positions."""
    chunks = scan(source, _as_it_is, None)
    parts = (
        None if part[0] is None else np.concatenate(part)
        for part in zip(*(vars(chunk).values() for chunk in chunks), strict=True)
    )
    whole = Chunk(*parts)  # type: ignore[arg-type]
    positions = np.flatnonzero(whole.weights)
    return whole.take(positions), positions


def _as_it_is(_: None, chunk: Chunk) -> tuple[Chunk]:
    return (chunk,)


def _last_rows(panel: Panel, chunk: Chunk) -> tuple[Array]:
    return (panel.after(chunk.X[chunk.weights > 0]).rows,)
