"""Know the rows that a model has learnt, when they come again."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import pdtrc

from elmvar.data.sources import Chunk
from elmvar.data.survey import Sample, whole_rows
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes

_BY_CHANCE = 0.01
_MARGIN = 3  # on the matches that chance explains, whose estimate is rough
_MARKS = 4  # for each row, and always fewer than its columns, so that they do not give it away
_FEWEST_ROUNDED = 6  # in fewer rows, a column's last digits may all be 0 by chance
_SPELT_ROWS = 200  # which show a column's digits
_FARTHEST = 1e3  # in spreads, so that a code does not drown the rest of its row


def last_digits(table: Array) -> Array:
    """The unit of each cell's last digit (n, c), by its column's decimals, figures or precision."""
    table = np.nan_to_num(table)
    orders = 10.0 ** np.floor(np.log10(np.abs(table).clip(1e-100)))
    few, units = table[:_SPELT_ROWS], np.zeros(table.shape)
    for scale in (np.ones(table.shape), orders):
        steps = 10.0 ** -np.arange(10)[:, None, None]
        counts = few / (steps * scale[:_SPELT_ROWS])
        whole = np.all(np.abs(counts - counts.round()) < 1e-5, axis=1, keepdims=True)
        units = np.maximum(units, scale * (steps * whole).max(axis=0))
    single = (np.frexp(few)[0] * 2**24 % 1 == 0).all(axis=0) | units.any(axis=0)
    return np.asarray(np.maximum(units, single * np.abs(table) * np.finfo(np.float32).eps))


def _directions(n_columns: int) -> Array:
    """Fixed, and in general position: (c, k)."""
    angles = np.outer(np.arange(1, n_columns + 1) ** 2, np.arange(1, min(_MARKS + 1, n_columns)))
    return np.asarray(np.cos(angles))


def _marks(table: Array, columns: Array) -> Array:
    """A few projections of each standardised row. Rounding changes its hash, and barely these."""
    scaled = ((table - columns[0]) / columns[1]).clip(-_FARTHEST, _FARTHEST)
    return np.asarray(np.nan_to_num(scaled, nan=-1) @ _directions(len(columns.T)), np.float32)


@dataclass(frozen=True)
class LearntRows(HostOnly):
    """The smallest hashes of the distinct rows, as the survey's sample keeps them."""

    hashes: Array  # (k,) of int64, ascending when read as unsigned
    weights: Array  # (k,) of all their copies
    complete: bool
    by_target: tuple["LearntRows", ...]  # each target's own, if the first rows had gaps
    marks: Array  # (k, m) by which a row is known with fewer digits
    columns: Array  # (3, c) the first rows' centres, spreads and units of the last digit

    @staticmethod
    def of(sample: Sample) -> "LearntRows":
        few = np.nan_to_num(sample.table[:_SPELT_ROWS])
        few = few if len(few) else np.zeros((1, len(few.T)))  # a target with no value yet
        low, high = np.quantile(few, [0.1, 0.9], axis=0)
        spreads = np.where(high > low, high - low, np.ptp(few, axis=0))
        digits = np.median(last_digits(few), axis=0)
        columns = np.array([(low + high) / 2, np.where(spreads > 0, spreads, 1), digits])
        hashes, marks = sample.hashes.view(np.int64), _marks(sample.table, columns)
        return LearntRows(hashes, sample.sums[:, 0], sample.complete, (), marks, columns)

    def after(self, batch: Sample, repeated: "RepeatedRows | None") -> "LearntRows":
        weights = batch.sums[:, 0] * (repeated.shares(batch.hashes) if repeated else 1)
        hashes = np.append(self.hashes.view(np.uint64), batch.hashes[new := weights > 0])
        hashes, first, position = np.unique(hashes, return_index=True, return_inverse=True)
        marks = np.vstack([self.marks, _marks(self._like(batch)[new], self.columns)])
        kept = slice(batch.capacity)
        return replace(
            self,
            hashes=hashes[kept].view(np.int64),
            weights=np.bincount(position, np.append(self.weights, weights[new]))[kept] * 1.0,
            complete=self.complete and batch.complete and len(hashes) <= batch.capacity,
            marks=marks[first[kept]],
        )

    def _like(self, batch: Sample) -> Array:
        """Its table, with as many columns as the first rows had: groups, say, may come and go."""
        width = len(self.columns.T)
        return np.pad(batch.table[:, :width], ((0, 0), (0, max(width - len(batch.table.T), 0))))

    def _hashes_as_learnt(self, batch: Sample) -> Array:
        """The batch's hashes, where a learnt row with other digits has the hash that it had then.

        It must lie within rounding error of that row, in the columns whose digits have changed.
        The learnt rows' distances from each other show how many new ones would do so by chance.
        """
        table, hashes, (_, spreads, digits) = self._like(batch), batch.hashes.copy(), self.columns
        if min(len(table), len(self.hashes)) < _FEWEST_ROUNDED:
            return hashes
        now = np.median(units := last_digits(table), axis=0)
        units = np.maximum(units, digits) * (np.abs(now - digits) > np.minimum(now, digits))
        if not units.any():
            return hashes
        reach = np.sqrt((units / spreads) ** 2 @ (_directions(len(now)) ** 2).sum(axis=1) / 2)
        marks = _marks(table, self.columns)
        reach += np.spacing(np.abs(marks).sum(axis=1))
        tree = KDTree(self.marks)
        distances, nearest = tree.query(marks)
        known = self.hashes.view(np.uint64)[nearest]
        close = np.flatnonzero((distances <= reach) & ~np.isin(known, hashes))
        close = close[np.argsort(distances[close])]
        close = close[np.unique(known[close], return_index=True)[1]]  # each learnt row only once
        apart = np.sort(tree.query(self.marks[: 5 * _SPELT_ROWS], [2])[0][:, 0])
        by_chance = np.searchsorted(apart, reach).sum() / len(apart)
        if len(close) >= _MARGIN * by_chance + _FEWEST_ROUNDED:
            hashes[close] = known[close]
        return hashes

    def repeated_in(self, batch: Sample) -> "RepeatedRows | None":
        """The batch's rows that were already learnt, unless so many might merely coincide."""
        known, hashes = self.hashes.view(np.uint64), self._hashes_as_learnt(batch)
        new = np.flatnonzero(np.isin(hashes, known))
        old = np.searchsorted(known, hashes[new])
        compared = hashes <= (np.uint64(2**64 - 1) if self.complete else known[-1])
        if not len(old) or self._may_coincide(old, batch.sums[new, 0], batch.sums[compared, 0]):
            return None
        if not (self.complete and batch.complete):
            raise ValueError(
                f"The model has already learnt about {len(old) / compared.sum():.0%} of these "
                "rows, and would be too sure of itself if it learnt them again. It can pass over "
                f"such rows only among {batch.capacity:,}: give it just the new ones."
            )
        shares = (1 - self.weights[old] / batch.sums[new, 0]).clip(0).round(9)
        return RepeatedRows(batch.hashes[new], shares)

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
        if len(matched) < len(counts) or np.any(their_weights < self.weights[matched] * (1 - 1e-9)):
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
