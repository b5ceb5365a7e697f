"""Charts of the errors in space and in time, each as inline SVG."""

from dataclasses import replace

import numpy as np

from elmvar.io.names import count
from elmvar.report.charts import LARGE, percent_axis, time_axis
from elmvar.report.formats import figure, percent
from elmvar.report.structure import Lag, Period, Sites, Timeline
from elmvar.report.svg import Axis, Chart, clipped
from elmvar.spacetime.places import unwrapped

_WIDE = (LARGE[0], 280)
_LARGEST_DOT = 0.98  # the quantile of the errors beyond which a dot grows no more
_FLATTEST = 0.1  # a degree of longitude near a pole, in degrees of latitude
_MICROSECONDS_A_DAY = 86_400e6
_DAYS_SHOWN_AS_HOURS = 3


def error_map(sites: Sites) -> str:
    across, up = sites.places.T
    stretch = 1.0
    if sites.lonlat:
        across, stretch = unwrapped(across), 1 / max(np.cos(np.radians(up.mean())), _FLATTEST)
    x, y = (
        Axis.around(values.min(), values.max(), clipped(name, 40))
        for values, name in zip((across, up), sites.columns, strict=True)
    )
    chart = Chart.to_scale(x, y, stretch, LARGE, "Map of the errors")
    sizes = np.abs(sites.errors)
    largest = float(np.clip(110 / len(sizes) ** 0.5, 3.5, 10))  # so that crowded dots stay apart
    radii = largest * np.sqrt(np.minimum(sizes / (np.quantile(sizes, _LARGEST_DOT) or 1), 1))
    for site in np.argsort(-sizes):
        error, radius = sites.errors[site], round(max(float(radii[site]), 0.8), 1)
        style = "point high" if error > 0 else "point"
        chart.dot(across[site], up[site], style, radius, tip=figure(error))
    return chart.render()


def variogram_chart(sites: Sites, lags: list[Lag]) -> str:
    distances, values = [lag.distance for lag in lags], [lag.semivariance for lag in lags]
    variance = float(sites.errors.var())
    x = Axis.around(0, distances[-1], "Distance" + " (km)" * sites.lonlat)
    y = Axis.around(0, max(*values, variance), "Semivariance", 6)
    chart = Chart(x, y, LARGE, "Variogram of the errors")
    chart.line([x.low, x.high], [variance, variance], "ideal")
    chart.line(distances, values, "curve")
    for lag in lags:
        chart.dot(lag.distance, lag.semivariance, "mark", tip=count(lag.pairs, "pair"))
    return chart.render()


def errors_in_time(timeline: Timeline, periods: list[Period]) -> str:
    x, times = _along(timeline, periods)
    reach = [period.width / 2 for period in periods]
    rmse, bias = [period.rmse for period in periods], [period.bias for period in periods]
    y = Axis.around(min(*bias, -max(reach)), max(*rmse, *reach), "Error", 6)
    chart = Chart(x, y, _WIDE, "Errors over time")
    chart.band(times, [-half for half in reach], reach, "chance")
    chart.line([x.low, x.high], [0, 0], "ideal")
    for values, style in ((rmse, ""), (bias, "high")):
        chart.line(times, values, f"curve {style}")
        for time, value in zip(times, values, strict=True):
            chart.dot(time, value, f"mark {style}", 3, tip=figure(value))
    return chart.render()


def coverage_in_time(timeline: Timeline, periods: list[Period], level: float) -> str:
    x, times = _along(timeline, periods)
    lowest = min(level - 0.1, *(period.held.limits()[0] for period in periods))
    chart = Chart(x, percent_axis(max(lowest, 0), "Coverage"), _WIDE, "Coverage over time")
    chart.line([x.low, x.high], [level, level], "ideal")
    for time, held in zip(times, (period.held for period in periods), strict=True):
        style = "miss" * held.falls_short(level, len(periods))
        chart.line([time, time], held.limits(), f"whisker {style}")
        tip = f"{percent(held.share)} of {count(held.rows, 'row')}"
        chart.dot(time, held.share, f"mark {style}", tip=tip)
    return chart.render()


def _along(timeline: Timeline, periods: list[Period]) -> tuple[Axis, list[float]]:
    """The horizontal axis, and the periods' places on it."""
    times = np.array([period.time for period in periods])
    name = clipped(timeline.column or "Row of the sample", 30)
    if timeline.is_lead:
        if timeline.is_date:
            name = "Hours" if np.abs(times).max() < _DAYS_SHOWN_AS_HOURS else "Days"
            times = times * (24 if name == "Hours" else 1)
        axis = Axis.around(min(times[0], 0), times[-1], f"{name} after the end of training")
        return axis, times.tolist()
    if timeline.is_date:
        times = times * _MICROSECONDS_A_DAY
        around = Axis.around(times[0], times[-1])
        return replace(time_axis(around.low, around.high), title=name), times.tolist()
    return Axis.around(times[0], times[-1], name), times.tolist()
