"""The first pass: column ranges, and a bounded sample of the distinct rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from scipy.stats import rankdata

from elmvar.data.sources import Chunk, Source
from elmvar.linalg.subsets import nearest
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.resources import block_rows

SAMPLE_ROWS = 20_000  # the noise and the blend learn little from more
CENTRE_ROWS = 5  # a model keeps centres of so many rows, where it needs something like a row
BACKGROUND_ROWS, _LEVELS = 128, 20
_EXTRAS = ("y_std", "censored", "groups")
_SAMPLE_CELLS = 4_000_000  # a wide table gets a shorter sample


@dataclass(frozen=True)
class Sample:
    """The distinct rows with the smallest hashes.

    They are spread over the whole of a sorted file. All copies of a row share its hash, so its
    weight here is its weight in the whole data.
    """

    hashes: Array  # (k,) ascending
    table: Array  # (k, columns)
    sums: Array  # (k, 2) the copies' total weight, and total squared weight
    capacity: int
    complete: bool  # no distinct row was left out
    positions: Array  # (k,) of each row's first copy in the data

    @staticmethod
    def of(
        hashes: Array, table: Array, sums: Array, capacity: int, complete: bool, positions: Array
    ) -> "Sample":
        distinct, first, position = np.unique(hashes, return_index=True, return_inverse=True)
        totals = np.column_stack([np.bincount(position, column) for column in sums.T])
        complete = complete and len(distinct) <= capacity
        kept, first = slice(capacity), first[:capacity]
        return Sample(
            distinct[kept], table[first], totals[kept], capacity, complete, positions[first]
        )

    @property
    def share(self) -> float:
        """Of all the distinct rows. The sample holds the smallest hashes, so its largest tells."""
        return 1.0 if self.complete else float(self.hashes[-1]) / 2**64

    def __add__(self, other: "Sample") -> "Sample":
        full = len(self.hashes) == self.capacity
        able = other.hashes <= self.hashes[-1] if full else np.ones(len(other.hashes), dtype=bool)
        return Sample.of(
            np.concatenate([self.hashes, other.hashes[able]]),
            np.concatenate([self.table, other.table[able]]),
            np.concatenate([self.sums, other.sums[able]]),
            self.capacity,
            self.complete and other.complete and bool(able.all()),
            np.concatenate([self.positions, other.positions[able]]),
        )


@dataclass(frozen=True)
class Survey:
    """Statistics of [X, y] over the rows of positive weight."""

    n_rows: int
    n_inputs: int
    lowest: Array  # (d + t,), infinite for a column of gaps
    highest: Array
    target_means: Array  # (t,) unweighted
    target_squares: Array  # (t,) about those means
    sample: Sample
    n_read: int = 0  # rows of no weight included
    extras: tuple[str, ...] = ()  # the `Chunk` fields that follow X and y in the sample's table

    def __add__(self, other: "Survey") -> "Survey":
        n_rows = self.n_rows + other.n_rows
        share, shift = other.n_rows / max(n_rows, 1), other.target_means - self.target_means
        return Survey(
            n_rows,
            self.n_inputs,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.target_means + share * shift,
            self.target_squares + other.target_squares + self.n_rows * share * shift**2,
            self.sample + replace(other.sample, positions=other.sample.positions + self.n_read),
            self.n_read + other.n_read,
            self.extras,
        )

    def extra(self, name: str, table: Array, target: int = 0) -> Array | None:
        """One target's column of a field in `extras`, from rows of the sample's table."""
        if name not in self.extras:
            return None
        start = self.n_inputs + len(self.target_means) * (1 + self.extras.index(name))
        return table[:, -1 if name == "groups" else start + target]

    def as_chunk(self) -> Chunk:
        """The sample of a survey that was taken with targets."""
        d, t, table = self.n_inputs, len(self.target_means), self.sample.table
        X, y, *parts = np.split(table, range(d, table.shape[1], t), axis=1)
        extras = dict(zip(self.extras, parts, strict=True))
        groups = extras.pop("groups")[:, 0] if "groups" in extras else None
        return Chunk(X, y, self.sample.sums[:, 0], groups, **extras)

    @property
    def ranges(self) -> Array:
        """The least and the greatest value of each input and target, (2, d + t)."""
        return np.array([self.lowest, self.highest])

    def describe(self, target: int) -> tuple[float, float, tuple[float, ...]]:
        """The mean, the std, and the 5% and 95% quantiles: a normal's, if y was not sampled."""
        mean = float(self.target_means[target])
        std = float(np.sqrt(self.target_squares[target] / self.n_rows))
        if self.sample.table.shape[1] == self.n_inputs:
            ends = mean + std * ndtri([0.05, 0.95])
        else:
            y, weights = self.sample.table[:, self.n_inputs + target], self.sample.sums[:, 0]
            ends = np.quantile(y, [0.05, 0.95], method="inverted_cdf", weights=weights)
        return mean, std, tuple(ends.tolist())

    def background(self, text: Sequence[int] = ()) -> Array:
        """A few rows that a model keeps to explain by. They are like its rows, and none of them.

        Each is the centre of a row's nearest neighbours, by rank, for rows drawn in proportion to
        their weights. Each column is then given its own distribution again.
        """
        table, sums, _ = self.sampled_rows()
        X, order = table[:, : self.n_inputs], np.random.default_rng(0).permutation(len(table))
        reach = np.cumsum(sums[order, 0])
        places = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * reach[-1]
        drawn = order[np.searchsorted(reach, places)]
        ranks = rankdata(np.nan_to_num(X, nan=np.inf), axis=0) / len(X)
        distances = cdist(ranks[drawn], ranks, "sqeuclidean")
        near = nearest(distances, CENTRE_ROWS)
        centres = np.argsort(np.argsort(ranks[near].mean(axis=1), axis=0, kind="stable"), axis=0)
        values = np.sort(X[drawn], axis=0)
        for column in sorted({*range(self.n_inputs)} - {*text}):
            present = values[~np.isnan(values[:, column]), column]
            if len(present) > 1 and len(np.unique(present)) > _LEVELS and (present % 1).any():
                values[: len(present), column] = uniform_filter1d(present, 3, mode="nearest")
        background = np.take_along_axis(values, centres, axis=0)
        background[:, list(text)] = X[near[:, -1]][:, list(text)]
        return background

    def sampled_rows(self) -> tuple[Array, Array, Array]:
        """The sample's table, sums and positions, in an order that no change of units alters."""
        order = np.lexsort(self.sample.table.T[::-1])
        return self.sample.table[order], self.sample.sums[order], self.sample.positions[order]


def survey(source: Source, n_columns: int, capacity: int, *, with_targets: bool) -> Survey:
    """Survey the rows. The sample holds X, then y and the `extras` if ``with_targets``."""
    capacity = min(capacity, max(_SAMPLE_CELLS // n_columns, 1000))
    state = (capacity, with_targets)
    return source.reduce("Reading", _summarise, state, block_rows(4 * n_columns), heavy=False)


def _summarise(state: tuple[int, bool], block: Chunk) -> Survey:
    capacity, with_targets = state
    n_read, positions = len(block), np.arange(len(block))
    if block.weight is not None:
        positions = positions[block.weight > 0]
        block = block.take(positions)
    weight, columns = block.weights, np.hstack([block.X, block.y])
    extras = tuple(name for name in _EXTRAS if getattr(block, name) is not None)
    table = whole_rows(block) if with_targets else block.X
    sums = np.column_stack([weight, weight**2])
    means = block.y.sum(axis=0) / max(len(block), 1)
    return Survey(
        len(block),
        block.X.shape[1],
        np.fmin.reduce(columns, axis=0, initial=np.inf),
        np.fmax.reduce(columns, axis=0, initial=-np.inf),
        means,
        np.sum((block.y - means) ** 2, axis=0),
        Sample.of(row_hashes(table), table, sums, capacity, True, positions),
        n_read,
        extras,
    )


def whole_rows(block: Chunk) -> Array:
    """X, y and the extras side by side, as the sample holds them and hashes them."""
    extras = (getattr(block, name) for name in _EXTRAS)
    return np.column_stack([block.X, block.y, *(part for part in extras if part is not None)])
