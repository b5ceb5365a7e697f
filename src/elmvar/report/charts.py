"""The report's charts, each as inline SVG."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from elmvar.diagnostics.calibration import chance_coverage
from elmvar.io.names import count
from elmvar.report.checks import LEVELS, Checks, Held, label_of
from elmvar.report.effects import Effect
from elmvar.report.formats import figure, percent
from elmvar.report.svg import Axis, Chart, clipped

MOST_DOTS = 2_000

LARGE, SMALL = (440, 380), (300, 190)


class _Bar(NamedTuple):
    """One row of a chart of dots with error bars."""

    label: str
    value: float
    low: float
    high: float
    style: str
    tip: str


def percent_axis(low: float, title: str = "", n_ticks: int = 6) -> Axis:
    return Axis.around(low, 1, title, n_ticks, label=lambda share: f"{share:.0%}")


def calibration_chart(checks: Checks) -> str:
    chart = Chart(
        percent_axis(0, "Share that the interval should hold"),
        percent_axis(0, "Share that it held"),
        LARGE,
        "Coverage against the level of the interval",
    )
    n_rows, levels = len(checks.observed), np.linspace(0.001, 0.999, 51)
    lower, upper = chance_coverage(levels, n_rows)
    chart.band(levels.tolist(), lower.tolist(), upper.tolist(), "chance")
    chart.line([0, 1], [0, 1], "ideal")
    chart.line(LEVELS, [held.share for held in checks.calibration], "curve")
    for level, held in zip(LEVELS, checks.calibration, strict=True):
        chart.dot(level, held.share, "mark", tip=f"{level:.0%} held {percent(held.share)}")
    return chart.render()


def reliability_chart(bins: Sequence[tuple[float, Held]]) -> str:
    lowest = min(min(stated, held.limits()[0]) for stated, held in bins)
    x = percent_axis(lowest, "Probability given to the likeliest class")
    chart = Chart(x, percent_axis(lowest, "Share that was right"), LARGE, "Reliability")
    chart.line([lowest, 1], [lowest, 1], "ideal")
    for stated, held in bins:
        chart.line([stated, stated], held.limits(), "whisker")
        tip = f"{percent(held.share)} of {count(held.rows, 'row')}"
        chart.dot(stated, held.share, "mark", tip=tip)
    return chart.render()


def scatter_chart(checks: Checks) -> str:
    shown = np.random.default_rng(0).permutation(len(checks.mean))[:MOST_DOTS]
    shown = shown[np.argsort(~checks.inside[shown], kind="stable")]  # misses on top
    mean, observed = checks.mean[shown], checks.observed[shown]
    # A wild prediction sits on the edge, so that it does not squeeze the rest into a corner.
    reach = np.ptp(observed) / 2 or np.inf
    both = np.append(observed, np.clip(mean, observed.min() - reach, observed.max() + reach))
    low, high = float(both.min()), float(both.max())
    x, y = Axis.around(low, high, "Predicted", 6), Axis.around(low, high, "Observed", 6)
    chart = Chart(x, y, LARGE, "Observed against predicted values")
    chart.line([x.low, x.high], [x.low, x.high], "ideal")
    radius = 3 if len(shown) < 400 else 2
    for across, up, inside in zip(mean, observed, checks.inside[shown], strict=True):
        chart.dot(across, up, "point" if inside else "point miss", radius)
    return chart.render()


def coverage_chart(
    name: str, ranges: list[Held], level: float, lowest: float, weak: Sequence[Held]
) -> str:
    bars = [
        _Bar(
            held.label,
            held.share,
            *held.limits(),
            style="miss" * (held in weak),
            tip=f"{held.label}: {percent(held.share)} of {count(held.rows, 'row')}",
        )
        for held in ranges
    ]
    return _bars_chart(bars, percent_axis(lowest, n_ticks=4), f"Coverage along {name}", level)


def effect_chart(effect: Effect, low: float, high: float) -> str:
    """``low`` to ``high`` is the scale that all of a target's effects share."""
    values, description = effect.values, f"The effect of {effect.values.name}"
    if values.dtype in (pl.String, pl.Boolean):
        rows = zip(map(label_of, values), effect.mean, effect.lower, effect.upper, strict=True)
        bars = [_Bar(*row, style="", tip=f"{row[0]}: {figure(row[1])}") for row in rows]
        return _bars_chart(bars, Axis.around(low, high, n_ticks=4), description)
    xs = values.to_physical().cast(pl.Float64).to_list()
    x = Axis.around(xs[0], xs[-1]) if values.dtype == pl.Float64 else time_axis(xs[0], xs[-1])
    chart = Chart(x, Axis.around(low, high, n_ticks=6), SMALL, description)
    chart.band(xs, effect.lower.tolist(), effect.upper.tolist(), "band")
    outside = effect.extrapolating[1:] | effect.extrapolating[:-1]
    for run in np.split(np.arange(len(outside)), np.flatnonzero(np.diff(outside)) + 1):
        part = slice(run[0], run[-1] + 2)
        chart.line(xs[part], effect.mean[part], "curve outside" if outside[run[0]] else "curve")
    return chart.render()


def time_axis(low: float, high: float) -> Axis:
    """For microseconds since 1970."""
    spelling = "%Y-%m-%d" if high - low > 3 * 86_400e6 else "%d %b %H:%M"
    ticks = [low + share * (high - low) for share in (0.1, 0.5, 0.9)]
    times = [datetime(1970, 1, 1) + timedelta(microseconds=tick) for tick in ticks]
    return Axis(
        low, high, [(t, f"{time:{spelling}}") for t, time in zip(ticks, times, strict=True)]
    )


def _bars_chart(bars: list[_Bar], x: Axis, description: str, goal: float | None = None) -> str:
    y = Axis(len(bars) - 0.5, -0.5, [(i, clipped(bar.label, 24)) for i, bar in enumerate(bars)])
    height = 34 + 22 * len(bars)
    chart = Chart(x, y, (SMALL[0], height if goal else max(height, SMALL[1])), description)
    if goal is not None:
        chart.line([goal, goal], [y.low, y.high], "ideal")
    for i, bar in enumerate(bars):
        chart.line([bar.low, bar.high], [i, i], f"whisker {bar.style}")
        chart.dot(bar.value, i, f"mark {bar.style}", tip=bar.tip)
    return chart.render()
