"""The sampled rows that a model is tuned and calibrated on, with their copies counted.

Copies of one observation, exact or to a few digits, are told from rows that only coincide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from elmvar.data.sources import Chunk
from elmvar.data.survey import Survey
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes

_FEWEST_SITES = 20  # fewer distinct rows are a few categories, and no table that was copied
_AGREEMENT = 0.98  # of the rows that repeat another's inputs, so many must repeat its target too
_BY_CHANCE = 0.7  # where two rows' targets agree more often than this, agreement shows nothing
_FEW_VALUES = 12
_DISAGREEING = 0.7  # of the sites at which independent draws would be expected to disagree
_NEARLY_ALL = 0.9  # not all: an ID may recur now and then, as when a sample is measured twice
# Distances between copies that are tried, in widths of each column's middle 80%.
_TOLERANCES = 0.01 / 3.0 ** np.arange(9)
_MOST_COPIES = 6
_SEARCHED_DIMENSIONS = 4  # of a random projection, in which a tree finds close pairs quickly


@dataclass(frozen=True)
class SampledRows:
    """Distinct rows in random order, so that any first part is a random subsample.

    Weights are scaled so that one independent observation weighs about 1.
    """

    X: Array  # coded, (n, d)
    y: Array  # (n,)
    weight: Array  # of all the row's copies
    held: Array  # the part of that weight which is left out together
    sites: Array  # a number that rows with the same inputs share
    groups: Array | None
    positions: Array | None = None  # of each row's first copy in the data
    y_std: Array | None = None  # known measurement errors, in the target's own units
    censored: Array | None = None  # −1 where the truth is below y, +1 above, 0 exact
    excess_variance: Array | None = None  # beyond a precise row's, on the fitted scale

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "SampledRows":
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: p[rows] for name, p in parts.items() if p is not None})

    def with_target(self, y: Array) -> "SampledRows":
        return replace(self, y=y)

    def as_chunk(self) -> Chunk:
        y_std, censored = (p if p is None else p[:, None] for p in (self.y_std, self.censored))
        return Chunk(self.X, self.y[:, None], self.weight, self.groups, y_std, censored)

    def mean(self, values: Array) -> Array:
        """The weighted mean along the last axis."""
        return np.asarray(values @ self.weight / self.weight.sum())

    def mean_of_replicates(self, values: Array) -> Array:
        """For each row, the weighted mean over the rows that have the same inputs."""
        return group_means(self.sites, values, self.weight)

    def fenced(self, widths: float) -> Array:
        """The targets, clipped ``widths`` spans beyond the middle 80% of those off the median."""
        spread = self.y[self.y != np.quantile(self.y, 0.5, method="lower")]
        low, high = np.quantile(spread, [0.1, 0.9], method="nearest") if len(spread) else (0, 0)
        reach = widths * (high - low) or np.inf
        middle = np.median(self.y)
        return np.asarray(self.y.clip(min(low, middle) - reach, max(high, middle) + reach))

    def surprises(self, predicted: Array) -> Array:
        """The rows whose prediction goes less than a third of the way from the median to them."""
        middle = np.median(self.y)
        return np.asarray(np.abs(self.y - predicted) > 2 / 3 * np.abs(self.y - middle))

    @cached_property
    def effective_n(self) -> float:
        """The effective number of independent rows, or of groups (Kish's formula)."""
        if self.groups is None:
            return float(self.weight.sum() ** 2 / (self.weight @ self.held))
        return float(len(np.unique(self.groups)))


@dataclass(frozen=True)
class Population:
    """How the sample relates to all the rows."""

    complete: bool  # the sample is the whole of the distinct rows
    n_distinct: float
    unit: float  # the raw weight of one independent observation
    repetition: float  # how much copies add to a variance that treats every row as independent


def sample_rows(
    survey: Survey, target: int, text: Sequence[int], seed: int, copies_within: float = np.inf
) -> tuple[SampledRows, Population]:
    """One target's view of a survey that was taken with targets, with copies merged."""
    table, sums, positions = survey.sampled_rows()
    X, y = table[:, : survey.n_inputs], table[:, survey.n_inputs + target]
    extras: dict[str, Any] = {name: survey.extra(name, table, target) for name in survey.extras}
    # Rows that differ only in an ID, or in another target, are identical to this fit.
    ids = id_columns(X, y, text)
    sites = numbered(np.delete(X, ids, axis=1))
    alike = numbered(np.column_stack([sites, y, *extras.values()]))
    if not alike.any():
        alike = np.arange(len(X))
    first = np.sort(np.unique(alike, return_index=True)[1])
    compared = np.column_stack([X, y, *extras.values()])[first]
    compared[:, ids], merged = 0, np.empty(len(first), dtype=int)
    labels = [*text, *[compared.shape[1] - 1] * ("groups" in extras)]
    merged[alike[first]] = near_copies(compared, labels, copies_within)
    alike = merged[alike]
    kept = np.sort(np.unique(alike, return_index=True)[1])
    kept = kept[np.random.default_rng(seed).permutation(len(kept))]
    weight, squares = (np.bincount(alike, column)[alike[kept]] for column in sums.T)

    held = held_out_weight(sites[kept], y[kept], weight, squares)
    unit = float(weight.sum() / np.sum(weight / held))
    rows = SampledRows(X[kept], y[kept], weight / unit, held / unit, sites[kept], None)
    rows = replace(rows, positions=positions[kept], **{n: v[kept] for n, v in extras.items()})
    repetition = float(weight @ held / squares.sum())
    n_distinct = len(rows) / survey.sample.share
    return rows, Population(survey.sample.complete, n_distinct, unit, repetition)


def group_means(labels: Array, values: Array, weight: Array) -> Array:
    """(n,): for each row, the weighted mean of the rows with its label, a whole number from 0."""
    sums, weights = (np.bincount(labels, weight * part) for part in (values, 1))
    return np.asarray(sums[labels] / weights[labels])


def nearly_all_differ(n_distinct: int, n_filled: int) -> bool:
    return n_filled > 2 and n_distinct > _NEARLY_ALL * n_filled


def id_columns(X: Array, y: Array, text: Sequence[int]) -> list[int]:
    """The columns of the coded rows (n, d) that would keep copies of one row apart.

    Labels that nearly all differ are IDs. Such numbers may be a year or a measurement too, so they
    are IDs only if the rows that agree in everything else also agree in the target.
    """
    distinct = [i for i, x in enumerate(X.T) if nearly_all_differ(len(np.unique(x)), len(x))]
    labels = [column for column in distinct if column in text]
    whole = [i for i in distinct if i in text or (np.round(X[:, i]) == X[:, i]).all()]
    # Where copies are few, measurements nearly all differ as well. So whole numbers go first.
    for columns in (whole, distinct):
        has_numbers = len(labels) < len(columns) < X.shape[1]
        if has_numbers and _are_copies(np.delete(X, columns, axis=1), y):
            return columns
    return labels


def _are_copies(X: Array, y: Array) -> bool:
    """Whether rows with the same inputs have the same target, more often than by chance."""
    sites, rows = numbered(X), numbered(np.column_stack([X, y]))
    _, first, counts = np.unique(rows, return_index=True, return_counts=True)
    commonest = np.zeros(sites.max() + 1)  # at each site, the rows with its commonest target
    np.maximum.at(commonest, sites[first], counts)
    repeats, copies = len(X) - len(commonest), commonest.sum() - len(commonest)
    chance = np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    enough = len(commonest) >= _FEWEST_SITES
    return bool(enough and copies >= _AGREEMENT * repeats > 0 and chance <= _BY_CHANCE)


def numbered(table: Array) -> Array:
    """A number for each row, which equal rows share."""
    return np.asarray(np.unique(row_hashes(table), return_inverse=True)[1])


def held_out_weight(sites: Array, y: Array, weight: Array, squares: Array) -> Array:
    """Identical rows are copies of one observation, and are left out together.

    Where the same inputs also occur with other targets (counts by hour, say), equal targets are
    mostly coincidence, and the rarest of them shows how often each observation was copied.
    """
    mixed = np.bincount(sites)[sites] > 1
    if not mixed.any():
        return weight
    _, value, occurrences = np.unique(y, return_inverse=True, return_counts=True)
    if len(occurrences) <= _FEW_VALUES:  # as with yes or no by region, even the rarest is common
        whole = np.all(weight == np.round(weight)) and weight.max() < 2**53
        copies = _shared_factor(weight[mixed].astype(np.int64)) if whole else squares / weight
        shares = np.bincount(value, weight) / weight.sum()
        draws = np.bincount(sites, weight / copies)
        # Independent draws would disagree at about so many sites. Copies never do.
        expected = np.sum(1 - np.sum(shares[:, None] ** np.maximum(draws, 1), axis=0))
        if len(np.unique(sites[mixed])) >= _DISAGREEING * expected:
            return np.minimum(weight, copies)
    rarest = np.full(sites.max() + 1, np.inf)
    np.minimum.at(rarest, sites, weight)
    return np.where(occurrences[value] > 1, np.minimum(weight, rarest[sites].clip(1)), weight)


def _shared_factor(counts: Array) -> int:
    """The largest number that divides nearly all the counts."""
    factors = np.unique([1, *np.gcd(counts[1:], counts[:-1]), np.gcd.reduce(counts)])
    return max(int(factor) for factor in factors if np.mean(counts % factor == 0) >= _NEARLY_ALL)


def near_copies(table: Array, text: Sequence[int], within: float = np.inf) -> Array:
    """A number for each of the distinct rows (n, columns), which copies with fewer digits share.

    Distances between independent rows run down to zero without a break. Those between copies lie
    below one: a tolerance τ such that nearly every row with a neighbour within 3τ has all such
    neighbours, and only a few, within τ. ``within`` is the largest τ that may be taken.
    """
    n, rng = len(table), np.random.default_rng(0)
    if n <= _MOST_COPIES:
        return np.arange(n)
    points = np.column_stack([_spread_out(x, i in text) for i, x in enumerate(table.T)])
    searched = points @ rng.normal(size=(points.shape[1], _SEARCHED_DIMENSIONS))
    nearest = KDTree(searched).query(searched, _MOST_COPIES + 1)[1].T[1:]
    distances = np.array([np.abs(points - points[other]).max(axis=1) for other in nearest])
    linked = np.zeros(distances.shape, dtype=bool)
    for tolerance in _TOLERANCES[within >= _TOLERANCES]:
        close, near = distances <= tolerance, distances <= 3 * tolerance
        apart = close.any(axis=0) & (close == near).all(axis=0) & ~near.all(axis=0)
        enough = max(_NEARLY_ALL * near.any(axis=0).sum(), _MOST_COPIES, linked.any(axis=0).sum())
        if apart.sum() >= enough:
            linked = close & apart
    pairs = np.nonzero(linked)[1], nearest[linked]
    links = coo_array((np.ones(len(pairs[0])), pairs), shape=(n, n))
    return np.asarray(connected_components(links, directed=False)[1])


def _spread_out(column: Array, is_text: bool) -> Array:
    """In widths of its middle 80%. Levels, and gaps, lie a whole width from everything else."""
    present = column[~np.isnan(column)]
    if is_text or not len(present):
        return np.asarray(numbered(column[:, None]), dtype=float)
    low, high = np.quantile(present, [0.1, 0.9])
    scaled = (column - low) / (high - low or np.ptp(present) or 1.0)
    return np.asarray(np.nan_to_num(scaled, nan=np.nanmin(scaled) - 1))
