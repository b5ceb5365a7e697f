"""The sampled rows that a model is tuned and calibrated on, with their copies counted."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmvar.data.copies import held_out_weight, id_columns, near_copies, numbered
from elmvar.data.sources import Chunk
from elmvar.data.survey import Survey
from elmvar.runtime.backend import Array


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
        """The targets, held within so many widths of their middle 80%, a spike at 0 aside."""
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
