"""Where the intervals hold and what makes them wide, from a sample of scored rows."""

import warnings
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr

from elmvar.linalg.backend import Array
from elmvar.prediction import Prediction
from elmvar.report.formats import short_figure

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
PARTS = ("noise", "sampling", "bias", "weight")
MOST_CATEGORIES = 8
GAP = "(gap)"

_MOST_RANGES, _ROWS_PER_RANGE = 6, 30


@dataclass(frozen=True)
class Held:
    """How many of some rows fell within their intervals."""

    label: str
    inside: int
    rows: int

    @property
    def share(self) -> float:
        return self.inside / self.rows

    def limits(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share."""
        pull = 1.96**2 / self.rows
        centre = (self.share + pull / 2) / (1 + pull)
        reach = (pull * (self.share * (1 - self.share) + pull / 4)) ** 0.5 / (1 + pull)
        return max(centre - reach, 0), min(centre + reach, 1)

    def falls_short(self, level: float, n_looks: int) -> bool:
        """By enough to matter, and by more than chance gives in any of ``n_looks`` places."""
        unlikely = bdtr(self.inside, self.rows, level) < 0.05 / n_looks
        return bool(unlikely and self.share < level - 0.07)


@dataclass(frozen=True)
class Checks:
    """One target's results on the sample."""

    observed: Array
    mean: Array
    inside: Array
    calibration: list[Held]  # at each of LEVELS
    along: dict[str, list[Held]]  # by input
    shares: dict[str, float]  # of the variance, by part, averaged over rows
    extrapolating: Held | None

    def weak_spots(self, level: float) -> list[tuple[str, Held]]:
        """The inputs' ranges in which the intervals clearly fail, worst first."""
        places = [(name, held) for name, ranges in self.along.items() for held in ranges]
        weak = [place for place in places if place[1].falls_short(level, len(places))]
        return sorted(weak, key=lambda place: place[1].limits()[1])


def of_target(values: Array, target: int) -> Array:
    return values if values.ndim == 1 else values[:, target]


def check_target(
    found: Prediction, inputs: pl.DataFrame, observed: Array, target: int, level: float
) -> Checks:
    y = observed[:, target]

    def inside_at(share: float) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about levels that the user did not ask for
            lower, upper = (of_target(bound, target) for bound in found.interval(share))
        return np.asarray((lower <= y) & (y <= upper))

    inside = inside_at(level)
    parts = np.array([of_target(getattr(found, f"{p}_variance"), target) for p in PARTS])
    shares = np.mean(parts / np.maximum(parts.sum(axis=0), np.finfo(float).tiny), axis=1)
    flagged = found.extrapolating
    return Checks(
        observed=y,
        mean=of_target(found.mean, target),
        inside=inside,
        calibration=[_held(str(share), inside_at(share)) for share in LEVELS],
        along={
            column.name: [_held(label, inside[rows]) for label, rows in _ranges(column)]
            for column in inputs
        },
        shares=dict(zip(PARTS, shares.tolist(), strict=True)),
        extrapolating=_held("extrapolating", inside[flagged]) if flagged.any() else None,
    )


def _held(label: str, inside: Array) -> Held:
    return Held(label, int(inside.sum()), len(inside))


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
        # Tied values share a rank, and so stay in one range.
        place = (column.rank("average").to_numpy() - 0.5) * n_ranges // present.sum()
        sets = [(_span(column.filter(place == i)), place == i) for i in np.unique(place[present])]
    return [(label, rows) for label, rows in (*sets, (GAP, ~present)) if rows.any()]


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
