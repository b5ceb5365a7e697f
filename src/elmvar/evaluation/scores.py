"""Sum each row's scores over a table of any size, and keep a sample to see where they hold."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import betainc, ndtri

from elmvar.data.survey import SAMPLE_ROWS
from elmvar.io.names import count, percent, short_figure
from elmvar.runtime.backend import Array

MOST_CATEGORIES = 8
GAP = "(gap)"
ALL = slice(None)

FEWEST_ROWS = 30  # with fewer, a 90% interval's coverage is not known to within ten points
_MOST_RANGES = 6
_FALSE_ALARMS = 0.05  # the chance that an honest model is told of any weak spot
_WEAK_BY = 0.07  # a smaller shortfall within one range is not worth a warning


def _weight_of(score: str) -> str:
    """The column that weighs it. A rough row's error counts for less, but its miss does not."""
    return "frequency" if score.startswith(("coverage", "flagged")) else "weight"


class Tally:
    """One target's scores in the rows so far: their weighted sums, and a random sample of rows."""

    def __init__(self, *groupings: tuple[str, ...]) -> None:
        """Each of the ``groupings`` names columns of the rows, for `means` by their values."""
        self._sums: dict[tuple[str, ...], list[pl.DataFrame]] = {by: [] for by in ((), *groupings)}
        self.rng, self.sample, self.n_rows = np.random.default_rng(0), pl.DataFrame(), 0

    def add(self, rows: pl.DataFrame, scores: dict[str, Array]) -> None:
        """Rows of no ``weight`` are skipped, and so is a score where it is NaN."""
        columns = {name: pl.Series(values, dtype=pl.Float64) for name, values in scores.items()}
        rows = rows.with_columns(**columns, draw=self.rng.random(rows.height))
        rows, self._names = rows.filter(pl.col("weight") > 0), list(scores)
        totals = [pl.col("weight").sum(), pl.len().alias("rows")]
        for name in scores:
            value, weight = pl.col(name).fill_nan(None), pl.col(_weight_of(name))
            present = weight.filter(value.is_not_null())
            totals += [(value * weight).sum(), present.sum().alias(f"of {name}")]
        for by, sums in self._sums.items():
            sums.append(rows.with_columns(all=0).group_by(*by, "all").agg(totals))
        rows, self.n_rows = pl.concat([self.sample, rows]), self.n_rows + rows.height
        self.sample = rows.filter(pl.col("draw").rank("ordinal") <= SAMPLE_ROWS)

    def means(self, *by: str) -> list[dict[str, Any]]:
        """Each group's keys, ``rows``, ``weight`` and mean scores; None for one that it lacks."""
        sums = pl.concat(self._sums[by]).group_by(*by, "all").sum().sort(*by, "all")
        means = [(pl.col(name) / pl.col(f"of {name}")).fill_nan(None) for name in self._names]
        return sums.select(*by, "rows", "weight", *means).to_dicts()


def independent_rows(values: Array, weight: Array, cluster: Array, rows: Array | slice) -> float:
    """How many independent rows would give the weighted mean of ``values[rows]`` its variance.

    It is (Σw)² / (Σw² + ρ·Σ wᵢwⱼ), where the last sum is over pairs i ≠ j in one ``cluster``
    (Kish, 1965). The intraclass correlation ρ is estimated from all the rows. Arrays are (n,).
    """

    def over_pairs(terms: Array, part: Array | slice) -> float:
        sums = np.bincount(cluster[part], terms[part])
        return float(sums @ sums - terms[part] @ terms[part])

    centred = values - np.average(values, weights=weight)
    most = np.average(centred**2, weights=weight) * over_pairs(weight, ALL)
    alike = np.clip(over_pairs(weight * centred, ALL) / most, 0, 1) if most > 0 else 0
    squares = np.sum(weight[rows] ** 2) + alike * over_pairs(weight, rows)
    return float(weight[rows].sum() ** 2 / squares)


def independent_share(values: Array, previous: Array, rows: Array | slice) -> float:
    """What ``values[rows]`` are each worth if they follow an AR(1) process: (1 − ρ) / (1 + ρ).

    ρ is the correlation with the ``previous`` row, where that is among the ``rows`` too.
    """
    centred, chosen = np.append(values - values.mean(), 0), np.zeros(len(values) + 1)
    chosen[:-1][rows] = 1
    alike = max(centred[:-1] @ centred[previous] / (centred @ centred or 1), 0)
    alike *= chosen[previous][rows].mean() / (np.mean(previous >= 0) or 1)
    return float(max(1 - alike, 0) / (1 + alike))


@dataclass(frozen=True)
class HitRate:
    """The share of some rows that fell within their intervals."""

    label: str
    share: float
    rows: int
    independent: float  # the rows' worth, given their weights and what they have in common

    def __str__(self) -> str:
        return f"{percent(self.share)} of {count(self.rows, 'row')}"

    def limits(self) -> tuple[float, float]:
        """Wilson's 95% score interval: (p + a/2 ± √(a·p(1 − p) + a²/4)) / (1 + a), for a = z²/n."""
        p, a = self.share, float(ndtri(0.975)) ** 2 / self.independent
        reach = (a * p * (1 - p) + a**2 / 4) ** 0.5
        return max((p + a / 2 - reach) / (1 + a), 0), min((p + a / 2 + reach) / (1 + a), 1)

    def falls_short(self, level: float, n_looks: int) -> bool:
        """Whether the share is well below ``level``: a binomial test, Bonferroni over n_looks."""
        hits = self.share * self.independent
        chance = betainc(self.independent - hits, hits + 1, 1 - level)
        return bool(self.share < level - _WEAK_BY and chance < _FALSE_ALARMS / n_looks)


@dataclass(frozen=True)
class Reservoir:
    """A tally's sampled rows, in the table's order. ``sample[name]`` is a score or a fact."""

    rows: pl.DataFrame
    totals: dict[str, Any]  # the number of all the ``rows`` that were scored, and their mean scores
    coded: Array  # (n, d) the inputs
    clusterings: list[Array]  # each numbers the rows' clusters, such as their sites or series
    previous: Array | None = None  # (n,) the row before each in its series, or −1

    def __getitem__(self, name: str) -> Array:
        return self.rows[name].to_numpy()

    @cached_property
    def inputs(self) -> pl.DataFrame:
        return self.rows["inputs"].struct.unnest()

    def mean(self, values: Array, rows: Array | slice = ALL) -> float:
        return float(np.average(values[rows], weights=self["weight"][rows]))

    def means(self, rows: Array) -> dict[str, Any]:
        """As `Tally.means` gives them, for some of these rows."""
        part, tally = self.rows.filter(rows), Tally()
        scores = part.select(pl.col(pl.Float64).exclude("frequency", "weight", "draw"))
        tally.add(part, {column.name: column.to_numpy() for column in scores})
        return tally.means()[0]

    def independent(
        self, values: Array, rows: Array | slice = ALL, weight: str = "weight"
    ) -> float:
        """By whichever clustering or autocorrelation leaves the fewest."""
        weights, alone = self[weight], np.arange(len(values))
        counts = [independent_rows(values, weights, c, rows) for c in (alone, *self.clusterings)]
        if self.previous is not None:
            counts.append(max(counts[0] * independent_share(values, self.previous, rows), 1))
        return min(counts)

    def held(self, rows: Array | slice = ALL, label: str = "", score: str = "coverage") -> HitRate:
        hits = self[score]
        share = float(np.average(hits[rows], weights=self["frequency"][rows]))
        return HitRate(label, share, len(hits[rows]), self.independent(hits, rows, "frequency"))

    def overall(self, score: str = "coverage") -> HitRate:
        """Of all the scored rows."""
        return replace(self.held(score=score), share=self.totals[score], rows=self.totals["rows"])

    @cached_property
    def along(self) -> dict[str, list[HitRate]]:
        """The coverage in each range of each input that varies."""
        inputs = (column for column in self.inputs if column.n_unique() > 1)
        return {c.name: [self.held(rows, label) for label, rows in _ranges(c)] for c in inputs}


def weak_spots(along: dict[str, list[HitRate]], level: float) -> list[tuple[str, HitRate]]:
    """The inputs' ranges in which the intervals clearly fail, worst first."""
    places = [(name, held) for name, ranges in along.items() for held in ranges]
    weak = [place for place in places if place[1].falls_short(level, len(places))]
    return sorted(weak, key=lambda place: place[1].limits()[1])


def _ranges(column: pl.Series) -> list[tuple[str, Array]]:
    """Labelled sets of rows that together make up the column."""
    present = column.is_not_null().to_numpy()
    if column.dtype in (pl.String, pl.Boolean) or column.n_unique() <= _MOST_RANGES:
        values = commonest(column, MOST_CATEGORIES)
        values = values if column.dtype == pl.String else sorted(values)
        sets = [(label_of(v), column.eq_missing(v).to_numpy()) for v in values]
        sets.append(("(others)", present & ~np.any([rows for _, rows in sets], axis=0)))
    else:
        n_ranges = int(np.clip(present.sum() // FEWEST_ROWS, 2, _MOST_RANGES))
        sets = [(span(column.filter(rows)), rows) for rows in equal_ranges(column, n_ranges)]
    return [(label, rows) for label, rows in (*sets, (GAP, ~present)) if rows.any()]


def equal_ranges(column: pl.Series, count: int) -> list[Array]:
    """The rows of up to ``count`` ranges, from low to high. Tied values stay in one range."""
    place = (column.rank("average").to_numpy() - 0.5) * count // max(column.count(), 1)
    return [place == index for index in np.unique(place[~np.isnan(place)])]


def commonest(column: pl.Series, most: int) -> list[Any]:
    tally = column.drop_nulls().alias("value").value_counts(name="n")
    return tally.sort("n", "value", descending=[True, False])["value"].head(most).to_list()


def span(values: pl.Series) -> str:
    low, high = values.min(), values.max()
    for digits in (3, 5, 8):
        if label_of(low, digits) != label_of(high, digits):
            return f"{label_of(low, digits)} to {label_of(high, digits)}"
    return label_of(low)


def label_of(value: Any, digits: int = 6) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}" + f" {value:%H:%M}".removesuffix(" 00:00") * (digits > 3)
    if isinstance(value, float):
        return short_figure(value, digits).replace(",", "")
    return GAP if value is None else str(value)
