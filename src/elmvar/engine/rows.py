"""The sampled rows that `ELMRegressor` is tuned and calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmvar.core.backend import Array
from elmvar.core.hashing import row_hashes
from elmvar.engine.survey import Survey

N_FOLDS = 5
_FEW_VALUES = 10


@dataclass(frozen=True)
class Sampled:
    """Distinct rows in random order, so that any first part is a random subsample.

    Weights are scaled so that one independent observation weighs about 1.
    """

    X: Array  # coded, (n, d)
    y: Array  # (n,)
    weight: Array  # of all the row's copies
    held: Array  # the part of that weight which is left out together
    sites: Array  # a number that rows with the same inputs share
    groups: Array | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "Sampled":
        groups = None if self.groups is None else self.groups[rows]
        parts = (self.X, self.y, self.weight, self.held, self.sites)
        X, y, weight, held, sites = (part[rows] for part in parts)
        return Sampled(X, y, weight, held, sites, groups)

    def with_target(self, y: Array) -> "Sampled":
        return replace(self, y=y)

    def mean(self, values: Array) -> Array:
        """The weighted mean along the last axis."""
        return np.asarray(values @ self.weight / self.weight.sum())

    def mean_of_replicates(self, values: Array) -> Array:
        """For each row, the weighted mean over the rows that have the same inputs."""
        sums, weights = (np.bincount(self.sites, self.weight * part) for part in (values, 1))
        return np.asarray(sums[self.sites] / weights[self.sites])

    def fences(self, widths: float) -> tuple[float, float]:
        """So many times the width of the middle 80% of the targets, beyond its ends."""
        low, high = np.quantile(self.y, [0.1, 0.9], weights=self.weight, method="inverted_cdf")
        reach = widths * (high - low) or np.inf
        return low - reach, high + reach

    @cached_property
    def evidence(self) -> float:
        """The effective number of independent rows, or of groups (Kish's formula)."""
        if self.groups is None:
            return float(self.weight.sum() ** 2 / (self.weight @ self.held))
        return float(len(np.unique(self.groups)))

    def folds(self) -> Array:
        if self.groups is None:
            return np.arange(len(self)) % N_FOLDS
        return fold_of(self.groups, np.unique(self.groups))


def fold_of(groups: Array, sampled_groups: Array) -> Array:
    """The fold of each group code. The sampled groups, sorted, are dealt out evenly."""
    return np.asarray(np.searchsorted(sampled_groups, groups) % N_FOLDS)


@dataclass(frozen=True)
class Population:
    """How the sample relates to all the rows."""

    complete: bool  # the sample is the whole of the distinct rows
    n_distinct: float
    unit: float  # the raw weight of one independent observation
    repetition: float  # how much copies add to a variance that treats every row as independent


def sample_rows(
    survey: Survey, target: int, text: Sequence[int], seed: int
) -> tuple[Sampled, Population]:
    """One target's view of a survey that was taken with targets."""
    table, sums = survey.sampled_rows()
    X, y = table[:, : survey.n_inputs], table[:, survey.n_inputs + target]
    groups = table[:, survey.n_inputs + len(survey.target_means) :]
    # Rows that differ only in an ID, or in another target, are identical to this fit.
    ids = [column for column in text if len(np.unique(X[:, column])) == len(X)]
    sites = _numbered(np.delete(X, ids, axis=1))
    alike = _numbered(np.column_stack([sites, y, groups]))
    if not alike.any():
        alike = np.arange(len(X))
    kept = np.sort(np.unique(alike, return_index=True)[1])
    kept = kept[np.random.default_rng(seed).permutation(len(kept))]
    weight, squares = (np.bincount(alike, column)[alike[kept]] for column in sums.T)

    held = _held_out_weight(sites[kept], y[kept], weight, squares)
    unit = float(weight.sum() / np.sum(weight / held))
    labels = groups[kept, 0] if groups.size else None
    rows = Sampled(X[kept], y[kept], weight / unit, held / unit, sites[kept], labels)
    # The sample holds the smallest hashes, so its largest tells what share of the rows it is.
    share = 1.0 if survey.sample.complete else float(survey.sample.hashes[-1]) / 2**64
    repetition = float(weight @ held / squares.sum())
    return rows, Population(survey.sample.complete, len(rows) / share, unit, repetition)


def _numbered(table: Array) -> Array:
    """A number for each row, which equal rows share."""
    return np.asarray(np.unique(row_hashes(table), return_inverse=True)[1])


def _held_out_weight(sites: Array, y: Array, weight: Array, squares: Array) -> Array:
    """Identical rows are copies of one observation, and are left out together.

    The exception is a target of few values whose inputs recur with other targets, such as yes or
    no by region. Equal rows are then coincidences, but for a factor that all the counts share.
    """
    mixed = np.bincount(sites)[sites] > 1
    _, value, occurrences = np.unique(y, return_inverse=True, return_counts=True)
    by_chance = (occurrences[value] > 1) | (mixed & (len(occurrences) <= _FEW_VALUES))
    if not mixed.any():
        return weight
    if np.all(weight == np.round(weight)) and weight.max() < 2**53:
        copies = np.full(len(y), float(np.gcd.reduce(weight[mixed].astype(np.int64))))
    else:
        copies = squares / weight  # the weight of a typical one of the rows that were merged
    # Were repeats independent, this share of them or so would disagree. Copies never do.
    expected = 1 - np.sum((np.bincount(value, weight) / weight.sum()) ** 2)
    if weight[mixed].sum() < 0.3 * expected * weight[mixed | (weight > copies)].sum():
        by_chance &= mixed
    return np.where(by_chance, np.minimum(weight, copies), weight)
