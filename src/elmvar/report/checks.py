"""Where the intervals hold and what makes them wide, from a sample of scored rows."""

import warnings
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr, kolmogi

from elmvar.data.columns import DATE
from elmvar.prediction import Prediction
from elmvar.report.formats import short_figure
from elmvar.runtime.backend import Array

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
PARTS = ("noise", "sampling", "bias", "weight")
MOST_CATEGORIES = 8
GAP = "(gap)"

_MOST_RANGES, _ROWS_PER_RANGE = 6, 30
_Z_95 = 1.96  # the normal quantile of a 95% interval
_FALSE_ALARMS = 0.05  # the chance that an honest model is told of any weak spot
_WEAK_BY = 0.07  # a smaller shortfall within one range is not worth a warning
_SHIFTED_BY = 0.25  # between two distribution functions; a normal moved by 0.64 of its spread
_SHIFT_BY_CHANCE = 0.001  # the chance that rows like the training rows are told of any shift


@dataclass(frozen=True)
class Held:
    """How many of some rows fell within their intervals."""

    label: str
    inside: int
    rows: int

    @staticmethod
    def of(label: str, inside: Array) -> "Held":
        return Held(label, int(inside.sum()), len(inside))

    @property
    def share(self) -> float:
        return self.inside / self.rows

    def limits(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share."""
        pull = _Z_95**2 / self.rows
        centre = (self.share + pull / 2) / (1 + pull)
        reach = (pull * (self.share * (1 - self.share) + pull / 4)) ** 0.5 / (1 + pull)
        return max(centre - reach, 0), min(centre + reach, 1)

    def falls_short(self, level: float, n_looks: int) -> bool:
        """By enough to matter, and by more than chance gives in any of ``n_looks`` places."""
        unlikely = bdtr(self.inside, self.rows, level) < _FALSE_ALARMS / n_looks
        return bool(unlikely and self.share < level - _WEAK_BY)


@dataclass(frozen=True)
class Checks:
    """One target's results on the sample."""

    observed: Array
    mean: Array
    inside: Array
    widths: Array
    calibration: list[Held]  # at each of LEVELS
    along: dict[str, list[Held]]  # by input
    shares: dict[str, float]  # of the variance, by part, averaged over rows
    extrapolating: Held | None

    @property
    def errors(self) -> Array:
        return self.mean - self.observed


def weak_spots(along: dict[str, list[Held]], level: float) -> list[tuple[str, Held]]:
    """The inputs' ranges in which the intervals clearly fail, worst first."""
    places = [(name, held) for name, ranges in along.items() for held in ranges]
    weak = [place for place in places if place[1].falls_short(level, len(places))]
    return sorted(weak, key=lambda place: place[1].limits()[1])


def held_along(inputs: pl.DataFrame, inside: Array) -> dict[str, list[Held]]:
    return {c.name: [Held.of(label, inside[rows]) for label, rows in _ranges(c)] for c in inputs}


def shifted_inputs(model: Any, coded: Array) -> list[str]:
    """The inputs whose values differ from those of the kept training rows, the farthest first.

    This is Kolmogorov and Smirnov's test. A label's code orders it as well as any other way. Dates
    are left out, since they are expected to move on.
    """
    if model._background is None:
        return []
    layout, gaps = model._layout, {}
    samples = [
        np.sort(np.nan_to_num(rows, nan=np.inf), axis=0) for rows in (coded, model._background)
    ]
    rows = 1 / sum(1 / len(sample) for sample in samples)
    by_chance = kolmogi(_SHIFT_BY_CHANCE / len(layout.kinds)) / rows**0.5
    for index in np.flatnonzero(np.array(layout.kinds) != DATE):
        values = np.concatenate([sample[:, index] for sample in samples])
        new, old = (np.searchsorted(s[:, index], values, "right") / len(s) for s in samples)
        gaps[layout.labels[index]] = np.abs(new - old).max()
    moved = [name for name, gap in gaps.items() if gap > max(_SHIFTED_BY, by_chance)]
    return sorted(moved, key=lambda name: -gaps[name])


def of_target(values: Array, target: int) -> Array:
    return values if values.ndim == 1 else values[:, target]


def check_target(
    found: Prediction, inputs: pl.DataFrame, observed: Array, target: int, level: float
) -> Checks:
    y = observed[:, target]

    def bounds_at(share: float) -> list[Array]:
        with warnings.catch_warnings(action="ignore"):  # about levels that were not asked for
            return [of_target(bound, target) for bound in found.interval(share)]

    def inside_at(share: float) -> Array:
        lower, upper = bounds_at(share)
        return np.asarray((lower <= y) & (y <= upper))

    inside = inside_at(level)
    parts = np.array([of_target(getattr(found, f"{p}_variance"), target) for p in PARTS])
    shares = np.mean(parts / np.maximum(parts.sum(axis=0), np.finfo(float).tiny), axis=1)
    flagged = found.extrapolating
    return Checks(
        observed=y,
        mean=of_target(found.mean, target),
        inside=inside,
        widths=np.ptp(bounds_at(level), axis=0),
        calibration=[Held.of(str(share), inside_at(share)) for share in LEVELS],
        along=held_along(inputs, inside),
        shares=dict(zip(PARTS, shares.tolist(), strict=True)),
        extrapolating=Held.of("extrapolating", inside[flagged]) if flagged.any() else None,
    )


def _ranges(column: pl.Series) -> list[tuple[str, Array]]:
    """Labelled sets of rows that together make up the column."""
    present = column.is_not_null().to_numpy()
    if column.dtype in (pl.String, pl.Boolean) or column.n_unique() <= _MOST_RANGES:
        values = commonest(column, MOST_CATEGORIES)
        values = values if column.dtype == pl.String else sorted(values)
        sets = [(label_of(v, 6), column.eq_missing(v).to_numpy()) for v in values]
        sets.append(("(others)", present & ~np.any([rows for _, rows in sets], axis=0)))
    else:
        n_ranges = int(np.clip(present.sum() // _ROWS_PER_RANGE, 2, _MOST_RANGES))
        sets = [(_span(column.filter(rows)), rows) for rows in equal_ranges(column, n_ranges)]
    return [(label, rows) for label, rows in (*sets, (GAP, ~present)) if rows.any()]


def equal_ranges(column: pl.Series, count: int) -> list[Array]:
    """The rows of up to ``count`` ranges, from low to high. Tied values stay in one range."""
    place = (column.rank("average").to_numpy() - 0.5) * count // max(column.count(), 1)
    return [place == index for index in np.unique(place[~np.isnan(place)])]


def commonest(column: pl.Series, most: int) -> list[Any]:
    tally = column.drop_nulls().alias("value").value_counts(name="n")
    return tally.sort("n", "value", descending=[True, False])["value"].head(most).to_list()


def _span(values: pl.Series) -> str:
    low, high = values.min(), values.max()
    for digits in (3, 5, 8):
        if label_of(low, digits) != label_of(high, digits):
            return f"{label_of(low, digits)} to {label_of(high, digits)}"
    return label_of(low, 6)


def label_of(value: Any, digits: int = 3) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return (
            f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if digits > 3 else f"{value:%Y-%m-%d}"
        )
    if isinstance(value, float):
        return short_figure(value, digits).replace(",", "")
    return GAP if value is None else str(value)
