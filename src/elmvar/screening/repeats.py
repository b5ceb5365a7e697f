"""Know the rows that a model has learnt, when they come again."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import pdtrc

from elmvar.data.sources import Chunk
from elmvar.data.survey import Sample, whole_rows
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes

_BY_CHANCE = 0.01
_MARGIN = 3  # on the matches that chance explains, whose estimate is rough


@dataclass(frozen=True)
class LearntRows(HostOnly):
    """The smallest hashes of the distinct rows, as the survey's sample keeps them."""

    hashes: Array  # (k,) of int64, ascending when read as unsigned
    weights: Array  # (k,) of all their copies
    complete: bool
    by_target: tuple["LearntRows", ...] = ()  # each target's own, if the first rows had gaps

    @staticmethod
    def of(sample: Sample) -> "LearntRows":
        return LearntRows(sample.hashes.view(np.int64), sample.sums[:, 0], sample.complete)

    def after(self, batch: Sample, repeated: "RepeatedRows | None") -> "LearntRows":
        weights = batch.sums[:, 0] * (repeated.shares(batch.hashes) if repeated else 1)
        hashes = np.append(self.hashes.view(np.uint64), batch.hashes)
        hashes, position = np.unique(hashes, return_inverse=True)
        weights = np.asarray(np.bincount(position, np.append(self.weights, weights)), dtype=float)
        kept = slice(batch.capacity)
        complete = self.complete and batch.complete and len(hashes) <= batch.capacity
        return LearntRows(hashes[kept].view(np.int64), weights[kept], complete, self.by_target)

    def repeated_in(self, batch: Sample) -> "RepeatedRows | None":
        """The batch's rows that were already learnt, unless so many might merely coincide."""
        hashes, old, new = np.intersect1d(
            self.hashes.view(np.uint64), batch.hashes, assume_unique=True, return_indices=True
        )
        limit = np.uint64(2**64 - 1) if self.complete else self.hashes.view(np.uint64)[-1]
        compared = batch.hashes <= limit
        if not len(old) or self._may_coincide(old, batch.sums[new, 0], batch.sums[compared, 0]):
            return None
        if not (self.complete and batch.complete):
            raise ValueError(
                f"The model has already learnt about {len(old) / compared.sum():.0%} of these "
                "rows, and would be too sure of itself if it learnt them again. It can pass over "
                f"such rows only among {batch.capacity:,}: give it just the new ones."
            )
        return RepeatedRows(hashes, (1 - self.weights[old] / batch.sums[new, 0]).clip(0).round(9))

    def _may_coincide(self, matched: Array, their_weights: Array, all_weights: Array) -> bool:
        """Whether fresh rows could match so many, as counts by hour do and measurements do not.

        By Good and Turing's estimate, m fresh rows hit those that were seen once about 2m·N₂/n
        times, where N₂ of the n were seen twice. Where that is often, a batch is a repeat only if
        it holds every row as many times as it was learnt, and fresh rows would not.
        """
        counts = np.round(self.weights / self.weights.min(), 6)
        counts = counts if np.all(counts % 1 == 0) else np.ones(len(counts))
        hits, twice = np.sum(counts[matched] == 1), np.sum(counts == 2)
        if hits == len(all_weights) and not twice:
            return False
        expected = _MARGIN * len(all_weights) * (2 * twice + 1) / counts.sum()
        if hits and pdtrc(hits - 1, expected) < _BY_CHANCE:
            return False
        if len(matched) < len(counts) or np.any(their_weights < self.weights * (1 - 1e-9)):
            return True
        rates = counts * all_weights.sum() / self.weights.sum()
        return bool(pdtrc(counts - 1, rates).prod() > _BY_CHANCE**_MARGIN)


@dataclass(frozen=True)
class RepeatedRows(HostOnly):
    hashes: Array  # (k,) ascending
    new_shares: Array  # (k,) of each one's weight in the batch: its copies beyond those learnt

    def shares(self, hashes: Array) -> Array:
        position = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[position] == hashes, self.new_shares[position], 1.0)

    def __call__(self, chunk: Chunk) -> Chunk:
        return replace(chunk, weight=chunk.weights * self.shares(row_hashes(whole_rows(chunk))))


@dataclass(frozen=True)
class RepeatedValues(HostOnly):
    """Blanks one target in the rows where it is a repeat, though the other targets may be new."""

    target: int
    rows: RepeatedRows

    def __call__(self, chunk: Chunk) -> Chunk:
        y = chunk.y.copy()
        y[self.rows(chunk.of_target(self.target)).weights == 0, self.target] = np.nan
        return replace(chunk, y=y)
