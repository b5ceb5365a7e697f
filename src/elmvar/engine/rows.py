"""The sampled rows that `ELMRegressor` is tuned and calibrated on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmvar.core.backend import Array
from elmvar.core.hashing import row_hashes
from elmvar.engine.survey import Survey

N_FOLDS = 5


@dataclass(frozen=True)
class Sampled:
    """Distinct rows in random order, so that any first part is a random subsample.

    Weights are scaled so that one independent observation weighs about 1.
    """

    X: Array  # coded, (n, d)
    y: Array  # (n,)
    weight: Array  # of all the row's copies
    held: Array  # the part of that weight which is left out together
    groups: Array | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "Sampled":
        groups = None if self.groups is None else self.groups[rows]
        return Sampled(self.X[rows], self.y[rows], self.weight[rows], self.held[rows], groups)

    def with_target(self, y: Array) -> "Sampled":
        return replace(self, y=y)

    def mean(self, values: Array) -> Array:
        """The weighted mean along the last axis."""
        return np.asarray(values @ self.weight / self.weight.sum())

    def mean_of_replicates(self, values: Array) -> Array:
        """For each row, the weighted mean over the rows that have the same inputs."""
        site = self._sites
        return np.asarray(np.bincount(site, self.weight * values) / np.bincount(site, self.weight))[
            site
        ]

    @cached_property
    def _sites(self) -> Array:
        return _sites(self.X)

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


def sample_rows(survey: Survey, target: int, seed: int) -> tuple[Sampled, Population]:
    """One target's view of a survey that was taken with targets."""
    table, sums = survey.sampled_rows()
    order = np.random.default_rng(seed).permutation(len(table))
    table, (weight, squares) = table[order], sums[order].T
    X, last = table[:, : survey.n_inputs], survey.n_inputs + len(survey.target_means)
    held = _held_out_weight(X, weight)
    unit = float(weight.sum() / np.sum(weight / held))
    groups = table[:, last] if table.shape[1] > last else None
    rows = Sampled(X, table[:, survey.n_inputs + target], weight / unit, held / unit, groups)
    # The sample holds the smallest hashes, so its largest tells what share of the rows it is.
    share = 1.0 if survey.sample.complete else float(survey.sample.hashes[-1]) / 2**64
    repetition = float(weight @ held / squares.sum())
    return rows, Population(survey.sample.complete, len(rows) / share, unit, repetition)


def _sites(X: Array) -> Array:
    """A number for each row, shared by rows with the same inputs."""
    return np.asarray(np.unique(row_hashes(X), return_inverse=True)[1])


def _held_out_weight(X: Array, weight: Array) -> Array:
    """Identical rows are copies of one observation, and are left out together.

    Where the same inputs also occur with other targets (counts by hour, say), equal targets are
    mostly coincidence, and the rarest of them shows how often each observation was copied.
    """
    position = _sites(X)
    rarest = np.full(position.max() + 1, np.inf)
    np.minimum.at(rarest, position, weight)
    return np.asarray(np.minimum(weight, np.maximum(rarest[position], 1)))
