"""The report's charts. The template writes them as inline SVG, and CSS classes colour them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from elmvar.data.columns import DATE, NUMBER
from elmvar.diagnostics.sweep import chance_coverage, decoded
from elmvar.evaluation import regressor, scores
from elmvar.evaluation.findings import LARGE_GAP, distribution
from elmvar.evaluation.regressor import LEVELS, MOST_DOTS, Lag, SiteErrors, Timeline
from elmvar.evaluation.scores import HitRate, Reservoir, commonest, label_of
from elmvar.io.names import count, figure, level_percent, percent, short_figure
from elmvar.plot.maps import latitude_stretch
from elmvar.plot.style import SCALE_QUANTILES
from elmvar.runtime.backend import Array
from elmvar.spacetime.field import Field
from elmvar.spacetime.places import unwrapped

MOST_PANELS = 24
_LARGE, _WIDE, _SMALL = (440, 380), (440, 260), (300, 190)
_LETTER, _LINE = 7, 20  # a digit's width in a wide font, and a line's height
_MARGIN = 0.04  # of an axis's range, at each end
_MOST_TICKS = 6
_CURVE = np.linspace(0, 1, 100)  # where along its range a curve is drawn
_SHADES = 5  # as in page.css
_SERIES_SHOWN = 4
_SHARE = "share"  # a kind of axis, beside numbers and dates


def clipped(text: str, most: int = 28) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@dataclass(frozen=True)
class Axis:
    """Of numbers, shares, or dates in days; or with a place for each of some ``labels``."""

    low: float
    high: float
    title: str = ""
    kind: str = NUMBER
    labels: Sequence[str] = ()

    @staticmethod
    def around(values: Any, title: str = "", kind: str = NUMBER) -> "Axis":
        """A little wider than the values."""
        finite = np.asarray(values, dtype=float)[np.isfinite(values)]
        low, high = float(finite.min()), float(finite.max())
        size = max(abs(low), abs(high))
        margin = _MARGIN * (size if math.isclose(low, high) else high - low) or 1
        return Axis(low - margin, high + margin, clipped(title, _SMALL[0] // _LETTER), kind)

    @staticmethod
    def of_shares(lowest: float = 0, title: str = "") -> "Axis":
        return Axis.around([max(lowest, 0), 1], title, _SHARE)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round numbers, or at whole years, months, days, hours, minutes or seconds."""
        if self.labels:
            return [*enumerate(map(clipped, self.labels))]
        if self.kind == DATE:
            ends = decoded(np.array([self.low, self.high]), DATE)
            for unit in "YMDhms":
                if len(times := np.arange(*ends.astype(f"M8[{unit}]") + 1)) > 1:
                    break
            times = times[:: 1 + len(times) // _MOST_TICKS]
            texts = map(str, times.astype("M8[m]") if unit == "h" else times)
            days = (times.astype("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
            return [(day, text.replace("T", " ")) for day, text in zip(days, texts, strict=True)]
        least = (self.high - self.low) / _MOST_TICKS
        steps = np.array([1, 2, 2.5, 5, 10, 20]) * 10.0 ** math.floor(math.log10(least))
        step = steps[steps >= least][0]
        values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        label = level_percent if self.kind == _SHARE else partial(short_figure, digits=12)
        return [(value, label(value)) for value in values]

    def widened(self, span: float) -> "Axis":
        middle = (self.low + self.high) / 2
        return replace(self, low=middle - span / 2, high=middle + span / 2)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


class Chart:
    """Marks on two axes, as SVG ``elements``: each a tag, its attributes and its text."""

    def __init__(self, x: Axis, y: Axis, size: tuple[int, int] = _LARGE) -> None:
        self._x, self._y, self.size = x, y, size
        self._left = _LETTER * (1 + max(len(label) for _, label in y.ticks)) + _LINE * bool(y.title)
        self._right, self._top = size[0] - _LINE, _LETTER
        self._bottom = size[1] - _LINE * (1 + bool(x.title))
        self.elements: list[tuple[str, dict[str, object], str]] = []
        self._draw_frame()

    @staticmethod
    def to_scale(x: Axis, y: Axis, stretch: float) -> "Chart":
        """A map: one axis is widened until a unit of y is ``stretch`` times as long as one of x."""
        for _ in range(2):  # the new ticks may change the margin
            chart = Chart(x, y)
            width, height = chart._right - chart._left, (chart._bottom - chart._top) / stretch
            per_pixel = max((x.high - x.low) / width, (y.high - y.low) / height)
            x, y = x.widened(per_pixel * width), y.widened(per_pixel * height)
        return Chart(x, y)

    @staticmethod
    def of_rows(x: Axis, labels: Sequence[str], least_height: int = _SMALL[1]) -> "Chart":
        """With a row for each label, numbered from the top."""
        size = _SMALL[0], max(_LINE * (len(labels) + 2), least_height)
        return Chart(x, Axis(len(labels) - 0.5, -0.5, labels=labels), size)

    def line(self, xs: Iterable[float], ys: Iterable[float], style: str = "curve") -> None:
        self._add("polyline", style, points=self._points(xs, ys))

    def rule(self, x: float | None = None, y: float | None = None) -> None:
        """A dashed line to compare with: at that x, at that y, or else the diagonal."""
        xs = (self._x.low, self._x.high) if x is None else (x, x)
        self.line(xs, (self._y.low, self._y.high) if y is None else (y, y), "ideal")

    def band(self, xs: Any, lower: Any, upper: Any, style: str = "band") -> None:
        self._add("polygon", style, points=self._points([*xs, *xs[::-1]], [*lower, *upper[::-1]]))

    def dot(self, x: float, y: float, style: str = "mark", tip: str = "", r: float = 3.5) -> None:
        across, down = self._at(x, y)
        self._add("circle", style, tip, cx=across, cy=down, r=round(r, 1))

    def whisker(self, x: Any, y: Any, style: str, tip: str) -> None:
        """A dot on a bar. One of x and y is a number, and the other a value and the bar's ends."""
        x, y = np.broadcast_arrays(x, y)
        self.line(x[1:], y[1:], f"whisker {style}")
        self.dot(x[0], y[0], f"mark {style}", tip)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across = self._left + self._x.share(x) * (self._right - self._left)
        down = self._bottom + self._y.share(y) * (self._top - self._bottom)
        return round(float(across), 1), round(float(down), 1)

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join("{},{}".format(*self._at(x, y)) for x, y in zip(xs, ys, strict=True))

    def _add(self, tag: str, style: str | None, text: str = "", **attributes: object) -> None:
        self.elements.append((tag, {"class": style, **attributes}, text))

    def _draw_frame(self) -> None:
        x, y, text = self._x, self._y, partial(self._add, "text", None)
        needed = sum(_LETTER * (len(label) + 1) for _, label in x.ticks)
        for value, label in x.ticks[:: 1 + needed // max(self._right - self._left, 1)]:
            self.line([value, value], [y.low, y.high], "grid")
            across = min(self._at(value, y.low)[0], self.size[0] - _LETTER * len(label) / 2)
            text(label, x=across, y=self._bottom + _LINE / 2)
        for value, label in y.ticks:
            self.line([x.low, x.high], [value, value], "grid")
            self._add("text", "end", label, x=self._left - _LETTER, y=self._at(x.low, value)[1])
        text(x.title, x=(self._left + self._right) / 2, y=self.size[1] - _LINE / 2)
        text(y.title, x=-(self._top + self._bottom) / 2, y=_LETTER, transform="rotate(-90)")


def _radius(n_dots: int) -> float:
    """Crowded dots shrink, to stay apart."""
    return float(np.clip(55 / n_dots**0.5, 2, 5))


def calibration_chart(sample: Reservoir) -> Chart:
    x = Axis.of_shares(title="Share that the interval should hold")
    chart, levels = Chart(x, Axis.of_shares(title="Share that it held")), _CURVE[1:-1]
    shares = [sample.totals[f"coverage at {level}"] for level in LEVELS]
    chart.band(levels, *chance_coverage(levels, round(sample.held().independent)), "chance")
    chart.rule()
    chart.line(LEVELS, shares)
    for level, share in zip(LEVELS, shares, strict=True):
        chart.dot(level, share, tip=f"{level:.0%} held {percent(share)}")
    return chart


def reliability_chart(bins: Sequence[tuple[float, HitRate]]) -> Chart:
    lowest = min(min(stated, held.limits()[0]) for stated, held in bins)
    x = Axis.of_shares(lowest, "Probability given to the likeliest class")
    chart = Chart(x, Axis.of_shares(lowest, "Share that was right"))
    chart.rule()
    for stated, held in bins:
        chart.whisker(stated, (held.share, *held.limits()), "", str(held))
    return chart


def scatter_chart(sample: Reservoir) -> Chart:
    rows = sample.rows.bottom_k(MOST_DOTS, by="draw").sort(-pl.col("coverage"), "draw")
    observed, error, inside, limit = rows["observed", "error", "coverage", "limit"].to_numpy().T
    # A wild prediction sits on the edge, so that it does not squeeze the rest into a corner.
    mean, reach = observed + error, np.ptp(observed) / 2 or np.inf
    both = [observed, np.clip(mean, observed.min() - reach, observed.max() + reach)]
    chart = Chart(Axis.around(both, "Predicted"), Axis.around(both, "Observed"))
    chart.rule()
    for x, y, held, drawn in zip(mean, observed, inside, limit, strict=True):
        style = "point" + " miss" * (not held) + " drawn" * bool(drawn)
        chart.dot(x, y, style, r=_radius(len(rows)))
    return chart


def coverage_charts(
    along: dict[str, list[HitRate]], level: float, order: Sequence[str]
) -> dict[str, Chart]:
    """A chart for each input: first those with a weak spot, and then those in ``order``."""
    weak, charts = scores.weak_spots(along, level), {}
    names = [n for n in dict.fromkeys([*dict(weak), *order]) if n in along][:MOST_PANELS]
    # The long bar of a handful of rows may run off the chart, but never a dot.
    rates = [held for name in names for held in along[name]]
    ends = [held.limits()[0] if held.rows >= scores.FEWEST_ROWS else held.share for held in rates]
    x = Axis.of_shares(min([*ends, level - LARGE_GAP]))
    for name in names:
        charts[name] = chart = Chart.of_rows(x, [held.label for held in along[name]], 0)
        chart.rule(x=level)
        for place, held in enumerate(along[name]):
            style = "miss" * ((name, held) in weak)
            chart.whisker((held.share, *held.limits()), place, style, f"{held.label}: {held}")
    return charts


class Effect(NamedTuple):
    """The true average at k values of one input."""

    values: pl.Series
    coded: Array  # (k,)
    curves: Array  # (3, k): the mean, and the ends of its confidence band
    extrapolating: Array  # (k,)


def effect_charts(effects: list[Effect]) -> dict[str, Chart]:
    """All on one scale."""
    means, lower, upper = np.hstack([effect.curves for effect in effects])
    # A band that flares at one end is cut off, so that it does not flatten every curve.
    reach = max(np.ptp(means) / 2, np.median(upper - lower))
    scale = Axis.around(np.clip([lower, upper], means.min() - reach, means.max() + reach))
    return {effect.values.name: _effect_chart(effect, scale) for effect in effects}


def _effect_chart(effect: Effect, scale: Axis) -> Chart:
    values, xs, (mean, lower, upper), flagged = effect
    if values.dtype in (pl.String, pl.Boolean):
        chart = Chart.of_rows(scale, labels := [*map(label_of, values)])
        for place, (label, bar) in enumerate(zip(labels, effect.curves.T, strict=True)):
            chart.whisker(bar, place, "", f"{label}: {figure(bar[0])}")
        return chart
    chart = Chart(Axis.around(xs, kind=NUMBER if values.dtype.is_float() else DATE), scale, _SMALL)
    chart.band(xs, lower, upper)
    outside = flagged[1:] | flagged[:-1]
    for run in np.split(np.arange(len(outside)), np.flatnonzero(np.diff(outside)) + 1):
        part = slice(run[0], run[-1] + 2)
        chart.line(xs[part], mean[part], "curve outside" if outside[run[0]] else "curve")
    return chart


def site_maps(sites: SiteErrors) -> tuple[Chart, list[str], Chart]:
    """The observed values in shades, the legend of those, and the errors."""
    (across, up), stretch, legend = sites.places.T, 1.0, []
    if sites.lonlat:
        across, stretch = unwrapped(across), latitude_stretch(up)
    x, y = map(Axis.around, (across, up), sites.columns)
    values, errors = (Chart.to_scale(x, y, stretch) for _ in range(2))
    radius, sizes = _radius(len(up)), np.abs(sites.errors)
    for shade, rows in enumerate(scores.equal_ranges(pl.Series(sites.observed), _SHADES)):
        legend.append(scores.span(pl.Series(sites.observed[rows])))
        for i in np.flatnonzero(rows):
            values.dot(across[i], up[i], f"shade{shade}", figure(sites.observed[i]), radius)
    areas = np.minimum(sizes / (np.quantile(sizes, SCALE_QUANTILES[1]) or 1), 1)
    for i in np.argsort(-sizes):
        style, r = "point high" if sites.errors[i] > 0 else "point", 2 * radius * areas[i] ** 0.5
        errors.dot(across[i], up[i], style, figure(sites.errors[i]), max(r, 1))
    return values, legend, errors


def _variogram_chart(
    lags: list[Lag], lonlat: bool, curve: Callable[[Array], Array], style: str
) -> Chart | None:
    if not lags:
        return None
    distances = lags[-1].distance * _CURVE
    y = Axis.around([0, *(lag.semivariance for lag in lags), *curve(distances)], "Semivariance")
    chart = Chart(Axis.around(distances, "Distance" + " (km)" * lonlat), y)
    chart.line(distances, curve(distances), style)
    for lag in lags:
        chart.dot(lag.distance, lag.semivariance, tip=count(lag.pairs, "pair"))
    return chart


def error_variogram(sites: SiteErrors) -> Chart | None:
    sill = partial(np.full_like, fill_value=sites.errors.var())
    return _variogram_chart(sites.variogram(), sites.lonlat, sill, "ideal")


def fitted_variogram(ensemble: Any) -> Chart | None:
    ensemble = getattr(ensemble, "inner", ensemble)  # of a target that others inform
    terms = getattr(ensemble, "residual_terms", ())
    if (field := next((term for term in terms if isinstance(term, Field)), None)) is None:
        return None
    lags = regressor.field_variogram(field, variance := ensemble.scale**2)
    curve = partial(field.semivariance, variance=variance)
    return _variogram_chart(lags, field.places.lonlat, curve, "curve high")


def shift_chart(sample: Reservoir, index: int, background: Array) -> Chart | None:
    """An input's distribution in these rows, and in training."""
    new, old, column = sample.coded[:, index], background[:, index], sample.inputs[:, index]
    if column.dtype in (pl.String, pl.Boolean) and column.count():
        labels = commonest(column, scores.MOST_CATEGORIES)
        chart = Chart.of_rows(Axis.of_shares(), [*map(label_of, labels)])
        for place, label in enumerate(labels):
            rows = column.eq_missing(label).to_numpy()
            now, then = sample.mean(rows), float(np.mean(old == new[rows][0]))
            chart.whisker((now, then, now), place, "high", percent(now))
            chart.dot(then, place, tip=percent(then))
        return chart
    present = [values[~np.isnan(values)] for values in (new, old)]
    if not (ends := [np.quantile(values, SCALE_QUANTILES) for values in present if len(values)]):
        return None
    chart = Chart(x := Axis.around(ends), Axis.of_shares(), _SMALL)
    at = x.low + (x.high - x.low) * _CURVE
    chart.line(at, distribution(old, np.ones(len(old)), at))
    chart.line(at, distribution(new, sample["weight"], at), "curve high")
    return chart


def forecast_charts(sample: Reservoir, column: int) -> dict[str, Chart]:
    """The forecasts of a few series, by the time in that ``column``, and what was observed."""
    rows, inputs, charts = sample.rows, sample.inputs, {}
    rows = rows.with_columns(pl.col("series").cast(str).fill_null(""), time=sample.coded[:, column])
    rows = rows.filter(pl.col("time").is_not_nan()).sort("time", maintain_order=True)
    kind = NUMBER if inputs.dtypes[column].is_float() else DATE
    names = commonest(rows["series"], _SERIES_SHOWN)
    size = _WIDE if names[1:] else (2 * _WIDE[0], _WIDE[1])
    for name in names:
        some = rows.filter(series=name).tail(MOST_DOTS)
        times, y, error, *ends = some["time", "observed", "error", "lower", "upper"].to_numpy().T
        x = Axis.around(times, inputs.columns[column], kind)
        charts[name] = chart = Chart(x, Axis.around([y, *ends]), size)
        chart.band(times, *ends)
        chart.line(times, y + error)
        for time, value, held in zip(times, y, some["coverage"], strict=True):
            chart.dot(time, value, "mark seen" if held else "mark miss", r=2)
    return charts


def in_time(timeline: Timeline, sample: Reservoir, level: float) -> tuple[Chart, Chart]:
    """The errors and the coverage of each period."""
    periods = pl.DataFrame(timeline.periods(sample))
    times = periods["time"].to_numpy() / (timeline.step or 1)
    reach = periods["width"].to_numpy() / 2
    x = Axis.around(times, timeline.column or "Row of the sample", timeline.kind)
    if timeline.step:
        unit = "Days" if timeline.kind == DATE and timeline.step == 1 else "Steps"
        x = Axis.around([0, *times], f"{unit} ahead")
    styles = {"naive_rmse": "naive", "rmse": "", "bias": "high"}
    lines = {style: periods[key] for key, style in styles.items() if not periods[key].has_nulls()}
    errors = Chart(x, Axis.around([*lines.values(), reach, -reach], "Error"), _WIDE)
    errors.band(times, -reach, reach, "chance")
    errors.rule(y=0)
    for style, values in lines.items():
        errors.line(times, values, f"curve {style}")
        for time, value in zip(times, values, strict=True):
            errors.dot(time, value, f"mark {style}", figure(value))
    rates = [sample.held(rows) for rows in timeline.spells()]
    lowest = min(level - LARGE_GAP, *(held.limits()[0] for held in rates))
    coverage = Chart(x, Axis.of_shares(lowest, "Coverage"), _WIDE)
    coverage.rule(y=level)
    for time, held in zip(times, rates, strict=True):
        style = "miss" * held.falls_short(level, len(rates))
        coverage.whisker(time, (held.share, *held.limits()), style, str(held))
    return errors, coverage
