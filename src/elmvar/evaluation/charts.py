"""The report's charts. The template writes them as inline SVG, and CSS classes colour them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.diagnostics.sweep import chance_coverage
from elmvar.evaluation.effects import Effect
from elmvar.evaluation.findings import LARGE_GAP, distribution
from elmvar.evaluation.regressor import (
    LEVELS,
    MOST_DOTS,
    Lag,
    SiteErrors,
    Timeline,
    field_variogram,
)
from elmvar.evaluation.scores import (
    FEWEST_ROWS,
    MOST_CATEGORIES,
    HitRate,
    Sample,
    commonest,
    equal_ranges,
    label_of,
    span,
    weak_spots,
)
from elmvar.io.names import count, figure, percent, short_figure
from elmvar.plot.maps import latitude_stretch
from elmvar.plot.style import SCALE_QUANTILES
from elmvar.runtime.backend import Array
from elmvar.spacetime.field import Field
from elmvar.spacetime.places import unwrapped

Tick = tuple[float, str]

_LETTER_WIDTH = 7.0  # a digit's, in a wide font
_MARGIN = 0.04  # of an axis's range, at each end
MOST_PANELS = 24
LONGEST_FIGURE = 7  # characters; a longer score is set smaller, so that it does not wrap
LARGE, SMALL = (440, 380), (300, 190)
_WIDE = (LARGE[0], 280)
_DAYS_SHOWN_AS_HOURS = 3


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]
    title: str = ""

    @staticmethod
    def around(
        low: float,
        high: float,
        title: str = "",
        n_ticks: int = 5,
        label: Callable[[float], str] = lambda value: short_figure(value, 12),
    ) -> "Axis":
        """A little wider than ``low`` to ``high``, with ticks at round numbers."""
        size = max(abs(low), abs(high))
        margin = _MARGIN * (high - low) if high - low > 1e-9 * size else 0.1 * size or 1
        low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / n_ticks))
        step = next(m * power for m in (1, 2, 2.5, 5, 10, 20) if m * power * n_ticks >= high - low)
        values = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return Axis(low, high, [(value, label(value)) for value in values], title)

    def widened(self, span: float) -> "Axis":
        middle, reach = (self.low + self.high) / 2, span / 2 / (1 + 2 * _MARGIN)
        return Axis.around(middle - reach, middle + reach, self.title)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


class Chart:
    """Marks on two axes, as SVG ``elements``: each a tag, its attributes and its text."""

    def __init__(self, x: Axis, y: Axis, size: tuple[int, int], description: str) -> None:
        self._x, self._y, self.size, self.description = x, y, size, description
        longest = max((len(label) for _, label in y.ticks), default=0)
        self._left = 10 + _LETTER_WIDTH * longest + 18 * bool(y.title)
        self._right, self._top = size[0] - 16, 8
        self._bottom = size[1] - 22 - 18 * bool(x.title)
        self.elements: list[tuple[str, dict[str, object], str]] = []
        self._draw_frame()

    @staticmethod
    def to_scale(
        x: Axis, y: Axis, stretch: float, size: tuple[int, int], description: str
    ) -> "Chart":
        """A map: one axis is widened until a unit of y is ``stretch`` times as long as one of x."""
        for _ in range(2):  # the new ticks may change the margin
            chart = Chart(x, y, size, description)
            width, height = chart._right - chart._left, (chart._bottom - chart._top) / stretch
            per_pixel = max((x.high - x.low) / width, (y.high - y.low) / height)
            x, y = x.widened(per_pixel * width), y.widened(per_pixel * height)
        return Chart(x, y, size, description)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across = self._left + self._x.share(x) * (self._right - self._left)
        down = self._bottom + self._y.share(y) * (self._top - self._bottom)
        return round(across, 1), round(down, 1)

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join("{},{}".format(*self._at(x, y)) for x, y in zip(xs, ys, strict=True))

    def line(self, xs: Iterable[float], ys: Iterable[float], style: str) -> None:
        self._add("polyline", style, points=self._points(xs, ys))

    def band(self, xs: list[float], lower: list[float], upper: list[float], style: str) -> None:
        self._add("polygon", style, points=self._points(xs + xs[::-1], lower + upper[::-1]))

    def dot(self, x: float, y: float, style: str, radius: float = 3.5, tip: str = "") -> None:
        across, down = self._at(x, y)
        self._add("circle", style, tip, cx=across, cy=down, r=radius)

    def hit_rate(self, x: float, held: HitRate, style: str = "") -> None:
        """A share as a dot, on a vertical bar that spans its confidence interval."""
        self.line([x, x], held.limits(), f"whisker {style}")
        self.dot(x, held.share, f"mark {style}", tip=str(held))

    def _add(self, tag: str, style: str | None, text: str = "", **attributes: object) -> None:
        self.elements.append((tag, {"class": style, **attributes}, text))

    def _label(self, x: float, y: float, text: str, style: str | None = None, **more: str) -> None:
        self._add("text", style, text, x=f"{x:.1f}", y=f"{y:.1f}", **more)

    def _draw_frame(self) -> None:
        x, y = self._x, self._y
        needed = sum(_LETTER_WIDTH * (len(label) + 2) for _, label in x.ticks)
        for value, label in x.ticks[:: 1 + int(needed // (self._right - self._left + 10))]:
            across, _ = self._at(value, y.low)
            self._add("path", "grid", d=f"M{across} {self._top}V{self._bottom}")
            half = _LETTER_WIDTH * len(label) / 2
            self._label(min(across, self.size[0] - half), self._bottom + 15, label)
        for value, label in y.ticks:
            _, down = self._at(x.low, value)
            self._add("path", "grid", d=f"M{self._left:.1f} {down}H{self._right}")
            self._label(self._left - 6, down + 4, label, "end")
        if x.title:
            self._label((self._left + self._right) / 2, self.size[1] - 5, x.title)
        if y.title:
            self._label(-(self._top + self._bottom) / 2, 12, y.title, transform="rotate(-90)")


class _Whisker(NamedTuple):
    """One row of a chart of dots with error bars."""

    label: str
    value: float
    low: float
    high: float
    style: str
    tip: str


def percent_axis(low: float, title: str = "", n_ticks: int = 6) -> Axis:
    return Axis.around(low, 1, title, n_ticks, label=lambda share: f"{share:.0%}")


def calibration_chart(sample: Sample) -> Chart:
    chart = Chart(
        percent_axis(0, "Share that the interval should hold"),
        percent_axis(0, "Share that it held"),
        LARGE,
        "Coverage against the level of the interval",
    )
    n_rows, levels = round(sample.held().independent), np.linspace(0.001, 0.999, 51)
    shares = [sample.held(score=f"coverage at {level}").share for level in LEVELS]
    lower, upper = chance_coverage(levels, n_rows)
    chart.band(levels.tolist(), lower.tolist(), upper.tolist(), "chance")
    chart.line([0, 1], [0, 1], "ideal")
    chart.line(LEVELS, shares, "curve")
    for level, share in zip(LEVELS, shares, strict=True):
        chart.dot(level, share, "mark", tip=f"{level:.0%} held {percent(share)}")
    return chart


def reliability_chart(bins: Sequence[tuple[float, HitRate]]) -> Chart:
    lowest = min(min(stated, held.limits()[0]) for stated, held in bins)
    x = percent_axis(lowest, "Probability given to the likeliest class")
    chart = Chart(x, percent_axis(lowest, "Share that was right"), LARGE, "Reliability")
    chart.line([lowest, 1], [lowest, 1], "ideal")
    for stated, held in bins:
        chart.hit_rate(stated, held)
    return chart


def scatter_chart(sample: Sample) -> Chart:
    shown = np.argsort(sample["draw"])[:MOST_DOTS]
    shown = shown[np.argsort(-sample["coverage"][shown], kind="stable")]  # misses on top
    observed, inside = sample["observed"][shown], sample["coverage"][shown]
    mean = observed + sample["error"][shown]
    # A wild prediction sits on the edge, so that it does not squeeze the rest into a corner.
    reach = np.ptp(observed) / 2 or np.inf
    both = np.append(observed, np.clip(mean, observed.min() - reach, observed.max() + reach))
    low, high = float(both.min()), float(both.max())
    x, y = Axis.around(low, high, "Predicted", 6), Axis.around(low, high, "Observed", 6)
    chart = Chart(x, y, LARGE, "Observed against predicted values")
    chart.line([x.low, x.high], [x.low, x.high], "ideal")
    radius = 3 if len(shown) < 400 else 2
    for across, up, held, limit in zip(mean, observed, inside, sample["limit"][shown], strict=True):
        chart.dot(across, up, "point" + " miss" * (not held) + " drawn" * bool(limit), radius)
    return chart


def _effect_chart(effect: Effect, low: float, high: float) -> Chart:
    values, description = effect.values, f"The effect of {effect.values.name}"
    if values.dtype in (pl.String, pl.Boolean):
        rows = zip(map(label_of, values), effect.mean, effect.lower, effect.upper, strict=True)
        bars = [_Whisker(*row, style="", tip=f"{row[0]}: {figure(row[1])}") for row in rows]
        return _bars_chart(bars, Axis.around(low, high, n_ticks=4), description)
    xs = values.to_physical().cast(pl.Float64).to_list()
    x = Axis.around(xs[0], xs[-1]) if values.dtype == pl.Float64 else time_axis(xs[0], xs[-1])
    chart = Chart(x, Axis.around(low, high, n_ticks=6), SMALL, description)
    chart.band(xs, effect.lower.tolist(), effect.upper.tolist(), "band")
    outside = effect.extrapolating[1:] | effect.extrapolating[:-1]
    for run in np.split(np.arange(len(outside)), np.flatnonzero(np.diff(outside)) + 1):
        part = slice(run[0], run[-1] + 2)
        chart.line(xs[part], effect.mean[part], "curve outside" if outside[run[0]] else "curve")
    return chart


def time_axis(low: float, high: float) -> Axis:
    """For microseconds since 1970."""
    spelling = (
        "%Y-%m-%d" if high - low > _DAYS_SHOWN_AS_HOURS * MICROSECONDS_A_DAY else "%d %b %H:%M"
    )
    ticks = [low + share * (high - low) for share in (0.1, 0.5, 0.9)]
    times = [datetime(1970, 1, 1) + timedelta(microseconds=tick) for tick in ticks]
    return Axis(
        low, high, [(t, f"{time:{spelling}}") for t, time in zip(ticks, times, strict=True)]
    )


def _bars_chart(
    bars: list[_Whisker], x: Axis, description: str, goal: float | None = None
) -> Chart:
    y = Axis(len(bars) - 0.5, -0.5, [(i, clipped(bar.label, 24)) for i, bar in enumerate(bars)])
    height = 34 + 22 * len(bars)
    chart = Chart(x, y, (SMALL[0], height if goal else max(height, SMALL[1])), description)
    if goal is not None:
        chart.line([goal, goal], [y.low, y.high], "ideal")
    for i, bar in enumerate(bars):
        chart.line([bar.low, bar.high], [i, i], f"whisker {bar.style}")
        chart.dot(bar.value, i, f"mark {bar.style}", tip=bar.tip)
    return chart


def coverage_charts(
    along: dict[str, list[HitRate]], level: float, order: Sequence[str]
) -> dict[str, Chart]:
    """A chart for each input: first those with a weak spot, and then those in ``order``."""
    weak = weak_spots(along, level)
    names = [n for n in dict.fromkeys([*dict(weak), *order]) if n in along][:MOST_PANELS]
    # The long bar of a handful of rows may run off the chart, but never a dot.
    ends = [h.limits()[0] if h.rows >= FEWEST_ROWS else h.share for n in names for h in along[n]]
    x = percent_axis(max(min([*ends, level - LARGE_GAP]), 0), n_ticks=4)

    def bar(name: str, held: HitRate) -> _Whisker:
        style = "miss" * ((name, held) in weak)
        return _Whisker(held.label, held.share, *held.limits(), style, f"{held.label}: {held}")

    return {
        name: _bars_chart([bar(name, h) for h in along[name]], x, f"Coverage along {name}", level)
        for name in names
    }


def effect_charts(effects: list[Effect]) -> dict[str, Chart]:
    """A chart for each of the first effects, all on one scale."""
    shown = effects[:MOST_PANELS]
    means = np.concatenate([effect.mean for effect in shown])
    bands = np.concatenate([[*effect.lower, *effect.upper] for effect in shown])
    # A band that flares at one end is cut off, so that it does not flatten every curve.
    reach = max(np.ptp(means) / 2, np.median([e.upper[0] - e.lower[0] for e in shown]))
    low, high = max(bands.min(), means.min() - reach), min(bands.max(), means.max() + reach)
    return {effect.values.name: _effect_chart(effect, low, high) for effect in shown}


def _site_map(sites: SiteErrors, description: str) -> tuple[Chart, Array, Array, float]:
    """An empty map, the sites' places on it, and the radius at which crowded dots stay apart."""
    across, up = sites.places.T
    stretch = 1.0
    if sites.lonlat:
        across, stretch = unwrapped(across), latitude_stretch(up)
    x, y = (
        Axis.around(values.min(), values.max(), clipped(name, 40))
        for values, name in zip((across, up), sites.columns, strict=True)
    )
    radius = float(np.clip(110 / len(up) ** 0.5, 3.5, 10))
    return Chart.to_scale(x, y, stretch, LARGE, description), across, up, radius


def value_map(sites: SiteErrors) -> tuple[Chart, list[str]]:
    """The observed values in fifths, and the legend of those."""
    chart, across, up, radius = _site_map(sites, "Map of the observed values")
    values, legend = sites.observed, []
    for shade, rows in enumerate(equal_ranges(pl.Series(values), 5)):
        legend.append(span(pl.Series(values[rows])))
        for x, y, value in zip(across[rows], up[rows], values[rows], strict=True):
            chart.dot(x, y, f"shade{shade}", round(radius / 2, 1), tip=figure(value))
    return chart, legend


def error_map(sites: SiteErrors) -> Chart:
    (chart, across, up, largest), sizes = (
        _site_map(sites, "Map of the errors"),
        np.abs(sites.errors),
    )
    radii = largest * np.sqrt(np.minimum(sizes / (np.quantile(sizes, SCALE_QUANTILES[1]) or 1), 1))
    for site in np.argsort(-sizes):
        error, radius = sites.errors[site], round(max(float(radii[site]), 0.8), 1)
        style = "point high" if error > 0 else "point"
        chart.dot(across[site], up[site], style, radius, tip=figure(error))
    return chart


def variogram_chart(
    lags: list[Lag], lonlat: bool, curve: Callable[[Array], Array], style: str
) -> Chart:
    distances = np.linspace(0, lags[-1].distance, 100)
    x = Axis.around(0, distances[-1], "Distance" + " (km)" * lonlat)
    y = Axis.around(
        0, max(*(lag.semivariance for lag in lags), *curve(distances)), "Semivariance", 6
    )
    chart = Chart(x, y, LARGE, "Variogram")
    chart.line(distances, curve(distances), style)
    for lag in lags:
        chart.dot(lag.distance, lag.semivariance, "mark", tip=count(lag.pairs, "pair"))
    return chart


def error_variogram(sites: SiteErrors, lags: list[Lag]) -> Chart | None:
    variance = sites.errors.var()
    return (
        variogram_chart(lags, sites.lonlat, lambda h: 0 * h + variance, "ideal") if lags else None
    )


def fitted_variogram(ensemble: Any) -> Chart | None:
    """Of a model's field, which a forecast may hold within it."""
    ensemble = getattr(ensemble, "inner", ensemble)  # of a target that others inform
    terms = (getattr(term, "field", term) for term in getattr(ensemble, "residual_terms", ()))
    field = next((term for term in terms if isinstance(term, Field)), None)
    if field is None or not (lags := field_variogram(field, variance := ensemble.scale**2)):
        return None
    curve = partial(field.semivariance, variance=variance)
    return variogram_chart(lags, field.places.lonlat, curve, "curve high")


def shift_chart(sample: Sample, index: int, background: Array) -> Chart | None:
    """An input's distribution in these rows, and in training."""
    new, old, column = sample.coded[:, index], background[:, index], sample.inputs[:, index]
    if column.dtype in (pl.String, pl.Boolean) and column.count():
        bars = []
        for label in commonest(column, MOST_CATEGORIES):
            rows = column.eq_missing(label).to_numpy()
            now, then = sample.mean(rows), float(np.mean(old == new[rows][0]))
            bars.append(_Whisker(label_of(label), now, then, now, "high", percent(now)))
        chart = _bars_chart(bars, percent_axis(0, n_ticks=4), "Shares")
        for place, bar in enumerate(bars):
            chart.dot(bar.low, place, "mark", tip=percent(bar.low))
        return chart
    present = [values[~np.isnan(values)] for values in (new, old)]
    if not len(ends := np.ravel([np.quantile(p, SCALE_QUANTILES) for p in present if len(p)])):
        return None
    x = Axis.around(ends.min(), ends.max())
    chart, at = (
        Chart(x, percent_axis(0, n_ticks=4), SMALL, "Distribution"),
        np.linspace(x.low, x.high, 100),
    )
    chart.line(at, distribution(old, np.ones(len(old)), at), "curve")
    chart.line(at, distribution(new, sample["weight"], at), "curve high")
    return chart


def in_time(timeline: Timeline, sample: Sample, level: float) -> tuple[Chart, Chart]:
    """The errors and the coverage of each period."""
    periods = timeline.periods(sample)
    x, times = _along(timeline, np.array([period["time"] for period in periods]))
    reach = [period["width"] / 2 for period in periods]
    styles = {"naive_rmse": "naive", "rmse": "", "bias": "high"}
    lines = {style: [period[key] for period in periods] for key, style in styles.items()}
    lines = {style: values for style, values in lines.items() if None not in values}
    y = Axis.around(min(*lines["high"], -max(reach)), np.max([*lines.values(), reach]), "Error", 6)
    errors = Chart(x, y, _WIDE, "Errors over time")
    errors.band(times, [-half for half in reach], reach, "chance")
    errors.line([x.low, x.high], [0, 0], "ideal")
    for style, values in lines.items():
        errors.line(times, values, f"curve {style}")
        for time, value in zip(times, values, strict=True):
            errors.dot(time, value, f"mark {style}", 3, tip=figure(value))
    rates = [sample.held(rows) for rows in timeline.spells()]
    lowest = min(level - LARGE_GAP, *(held.limits()[0] for held in rates))
    coverage = Chart(x, percent_axis(max(lowest, 0), "Coverage"), _WIDE, "Coverage over time")
    coverage.line([x.low, x.high], [level, level], "ideal")
    for time, held in zip(times, rates, strict=True):
        coverage.hit_rate(time, held, "miss" * held.falls_short(level, len(rates)))
    return errors, coverage


def _along(timeline: Timeline, times: Array) -> tuple[Axis, list[float]]:
    """The horizontal axis, and the places of those times on it."""
    name = clipped(timeline.column or "Row of the sample", 30)
    if timeline.step:
        times = times / timeline.step
        unit = "Days" if timeline.is_date and timeline.step == 1 else "Steps"
        return Axis.around(0, times[-1], f"{unit} ahead"), times.tolist()
    if timeline.is_date:
        times = times * MICROSECONDS_A_DAY
        around = Axis.around(times[0], times[-1])
        return replace(time_axis(around.low, around.high), title=name), times.tolist()
    return Axis.around(times[0], times[-1], name), times.tolist()
