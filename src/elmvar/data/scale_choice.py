"""Learn how to scale each column, from the sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from elmvar.data.scaling import (
    CYCLES,
    FLAG_MARGIN,
    RANK_SPAN,
    YEAR,
    Category,
    Scaling,
    Signal,
    TrainingPeriod,
    level_codes,
)
from elmvar.runtime.backend import Array

_RANK_KNOTS = 64  # quantiles, between which a rank is interpolated
# Indicators let a level interact with other inputs. The rarer levels get only a shrunken effect.
_MAX_LEVELS, _MAX_INDICATORS, _MIN_LEVELS = 32, 512, 8
_HOLE_VALUES = 20  # fewer distinct values are far apart by design, or by chance
_OPEN_ENDED = 0.2  # Good and Turing's chance of a new level, above which one is nothing unusual
# The days that dates must span for a cycle to be offered. A hidden date needs about two years:
# with one year's weather, the season would stand in for it.
_YEAR_SPAN, _HIDDEN_YEAR_SPAN, _WEEK_SPAN, _DAY_SPAN = 400, 720, 14, 2
# The search for a warp. Its widths and margins were chosen with the benchmark sets in view.
_WARP_QUANTILES, _WARP_VALUES = 512, 5  # that judge a shape; the least distinct values for one
_WARP_WIDTHS = (2, 0.5, 0.1, 0.02)  # in interquartile ranges: from a slight bend to about a log
_WARP_MISFIT, _WARP_GAIN = 0.75, 0.01  # the most misfit that it may leave, and the least gain
_NO_HOLES = np.zeros((0, 2))


def learn_scaling(
    X: Array,
    ranges: Array,
    text: Sequence[int],
    dates: Sequence[int],
    warp: bool,
    hidden: Sequence[int] = (),
    most_knots: int | None = None,
) -> Scaling:
    """``ranges`` (2, d) holds each column's extremes over all rows. Constant columns are dropped.

    With ``warp``, skewed and heavy-tailed columns are compressed smoothly. Of a ``hidden``
    column only the cycles are kept.
    """
    signals, constants, knots = [], [], min(most_knots or _RANK_KNOTS, _RANK_KNOTS)
    for column in sorted(set(range(X.shape[1])) - set(text)):
        values = X[:, column]
        cycles = _cycles(values, column in hidden) if column in dates else []
        for cycle in [None] * (column not in hidden) + cycles:
            if signal := _signal(X, column, cycle, ranges[:, column], warp, knots):
                if column in dates and not cycle and len(signal.knots) > 1:
                    (first, last), year = ranges[:, column].tolist(), YEAR * ("year sine" in cycles)
                    signal = replace(signal, record=TrainingPeriod(first, last, year))
                signals.append(signal)
            elif not cycle:
                constants.append((column, values[0]))
    most = min(_MAX_LEVELS, max(_MAX_INDICATORS // max(len(text), 1), _MIN_LEVELS))
    categories = [category for column in text if (category := _category(X, column, most))]
    if not signals and not categories:  # one that is always zero leaves just the intercept
        zero = np.zeros(1)
        signals = [Signal(0, None, 0.0, 0.0, 0.0, np.inf, zero, zero, True, _NO_HOLES)]
    parts = tuple(signals), tuple(categories), np.reshape(constants, (-1, 2))
    return Scaling(*parts, margin=_flag_margin(X, signals))


def _flag_margin(X: Array, signals: Sequence[Signal]) -> float:
    """The margin, as a share of a column's range, by which one row in twenty passes the others."""
    allowed = max(len(X) // 20, 4)  # so many may be strays
    if 2 * len(signals) <= allowed or len(X) < _HOLE_VALUES:
        return FLAG_MARGIN
    values = np.sort(np.nan_to_num([signal.standardised(X) for signal in signals]))
    steps, inner = values[:, [1, -1]] - values[:, [0, -2]], values[:, [-2]] - values[:, [1]]
    passed = np.sort(steps / np.where(inner > 0, inner, np.inf), axis=None)
    return float(np.clip(passed[-1 - allowed], FLAG_MARGIN, 1))


def _cycles(days: Array, hidden: bool) -> list[str]:
    """The cycles that the dates span more than once."""
    present = days[~np.isnan(days)]
    span = np.ptp(present) if len(present) else 0
    year = _HIDDEN_YEAR_SPAN if hidden else _YEAR_SPAN
    needed = {"year sine": year, "year cosine": year, "weekday": _WEEK_SPAN, "hour": _DAY_SPAN}
    return [cycle for cycle in CYCLES if span >= needed[cycle]]


def _signal(
    X: Array, column: int, cycle: str | None, ends: Array, warp: bool, n_knots: int
) -> Signal | None:
    values = CYCLES[cycle](X[:, column]) if cycle else X[:, column]
    present = np.sort(values[~np.isnan(values)])
    gaps = len(present) < len(values)
    if not len(present):
        return None
    # A column that varies only by rounding error would be blown up into noise.
    constant = present[-1] - present[0] <= (1e-6 if cycle else 1e-14 * abs(present[0]))
    if constant and not gaps:
        return None
    straight = cycle or constant or not warp
    pivot, width = (present[0], 0.0) if straight else _warp_about_holes(present)
    picks = _spaced(present, n_knots)
    knots = np.unique(picks if cycle else np.concatenate([picks, ends]))
    counts = np.searchsorted(present, knots) + np.searchsorted(present, knots, side="right")
    ranks = RANK_SPAN * (counts / (2 * len(present)) - 0.5)
    signal = Signal(0, None, float(pivot), float(width), 0.0, 1.0, knots, ranks, gaps, _NO_HOLES)
    warped = signal.standardised(present[:, None])
    size = 1.0 if constant else np.abs(warped).max()  # so that tiny units do not underflow
    spread = 1.0 if constant else size * (warped / size).std()
    signal = replace(signal, centre=float(warped.mean()), spread=float(spread))
    holes = _holes(signal.standardised(np.unique(np.append(present, knots))[:, None]))
    knots = signal.standardised(knots[:, None])
    return replace(signal, column=column, cycle=cycle, knots=knots, holes=holes)


def _spaced(ordered: Array, count: int) -> Array:
    """Sorted values at evenly spaced ranks, from the first to the last."""
    return np.asarray(ordered[np.linspace(0, len(ordered) - 1, count).round().astype(int)])


def _holes(distinct: Array) -> Array:
    """The steps between sorted values that are wider than all the ordinary steps together."""
    if len(distinct) < _HOLE_VALUES:
        return _NO_HOLES
    steps = np.diff(distinct)
    wide = steps > max(np.sort(steps)[:-2].sum(), 1e-9 * steps.max())
    wide &= steps[~wide].sum() > 1e-9 * steps.max()  # or the span would be lost in rounding
    return np.column_stack([distinct[:-1][wide], distinct[1:][wide]])


def _warp_about_holes(ordered: Array) -> tuple[float, float]:
    """`_warp` for the stretch of values round the median, so that a far code cannot set it."""
    holes = _holes(np.unique(ordered))
    stretch = np.searchsorted(holes[:, 0], ordered)
    core = ordered[stretch == stretch[len(ordered) // 2]]
    if not len(holes) or core[0] == core[-1]:
        return _warp(ordered)
    pivot, width = _warp(core)
    return (pivot, width) if width else (float(core[len(core) // 2]), float(core[-1] - core[0]))


def _warp(ordered: Array) -> tuple[float, float]:
    """The pivot p and width w that bring sorted values nearest to normal by asinh((x − p) / w).

    Misfit is 1 less the correlation with normal quantiles. A width of 0 leaves the values straight.
    """
    values = _spaced(ordered, min(len(ordered), _WARP_QUANTILES))
    straight = float(values[0]), 0.0
    if len(distinct := np.unique(values)) < _WARP_VALUES:
        return straight
    core = distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4]
    pivots = values[[len(values) // 100, len(values) // 2, -1 - len(values) // 100]]
    options = [(pivot, core * share) for pivot in pivots for share in _WARP_WIDTHS]
    shapes = [(values - values[0]) / core, *(np.arcsinh((values - p) / w) for p, w in options)]
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    misfit = 1 - np.corrcoef([normal, *shapes])[0, 1:]
    # Clear gains only: a small sample of an ordinary column always looks a little skewed.
    if misfit.min() > min(_WARP_MISFIT * misfit[0], misfit[0] - _WARP_GAIN - 1 / len(values)):
        return straight
    return options[int(np.argmin(misfit)) - 1]


def _category(X: Array, column: int, most: int) -> Category | None:
    codes, counts = np.unique(level_codes(X, column), return_counts=True)
    common = np.argsort(-counts, kind="stable")[:most]
    kept = np.zeros(len(codes), dtype=bool)
    kept[common[counts[common] >= 2]] = True
    if not kept.any():
        return None
    # An indicator that is never on would let a new level take any value at all.
    stand_in = common[0] if kept.all() else kept.sum()
    open_ended = np.sum(counts == 1) > _OPEN_ENDED * len(X)
    shrunken = bool(np.sum(counts >= 2) > most)
    parts = codes[kept], codes[~kept], int(stand_in), bool(open_ended)
    return Category(column, *parts, shrunken=shrunken)
