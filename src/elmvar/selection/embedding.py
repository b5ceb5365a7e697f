"""Coded rows as points, whose distances count each input by how much it matters."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.columns import TEXT
from elmvar.estimators.base import Estimator
from elmvar.explanation.importance import total_effects
from elmvar.linalg.backend import Array
from elmvar.linalg.design import Cover
from elmvar.linalg.hashing import mix, random_signs, row_hashes

_PROBE_ROWS, _POOL_ROWS = 256, 4096  # the probes are spread over the pool
_CLEAR_EFFECT = 0.4  # an input with this share of the largest effect counts in full
_LEAST_RELEVANCE = 0.15  # an input that seems idle may only have been sampled too thinly
_MAX_DIMENSIONS = 64
_LABEL_DIMENSIONS, _HASH_BITS = 16, 64


@dataclass(frozen=True)
class Embedding:
    """Each column is made about as wide as its weight, over some region."""

    kinds: tuple[str, ...]
    low: Array
    high: Array
    gaps: Array  # which columns have some
    weights: Array

    @staticmethod
    def plain(model: Estimator, region: Array) -> "Embedding":
        """For the region that some coded rows span, with all inputs alike."""
        low, high = np.fmin.reduce(region), np.fmax.reduce(region)
        gaps = np.asarray(np.isnan(region).any(axis=0))
        return Embedding(tuple(model._layout.kinds), low, high, gaps, np.ones(len(low)))

    @staticmethod
    def weighted(model: Estimator, region: Array) -> "Embedding":
        """By how far the predictions move when an input takes another row's value."""
        plain, pool = Embedding.plain(model, region), region[:_POOL_ROWS]
        probes = pool[Cover.of(plain.points(pool), _PROBE_ROWS).members()]
        moves = np.sqrt(total_effects(model, probes, _PROBE_ROWS)).T
        largest = moves.max(axis=1, keepdims=True)
        relative = (moves / np.where(largest > 0, largest, 1)).max(axis=0)
        return replace(plain, weights=np.clip(relative / _CLEAR_EFFECT, _LEAST_RELEVANCE, 1))

    def points(self, rows: Array) -> Array:
        """(n, d) -> (n, k)."""
        parts = []
        for index, (column, weight) in enumerate(zip(rows.T, self.weights, strict=True)):
            if self.kinds[index] == TEXT:  # any two labels are about half a column's width apart
                signs = random_signs(row_hashes(column[:, None]), _HASH_BITS)
                signs = signs[:, :_LABEL_DIMENSIONS]
                parts.append(weight * signs / (2 * np.sqrt(2 * _LABEL_DIMENSIONS)))
                continue
            scaled = (column - self.low[index]) / (self.high[index] - self.low[index] or 1)
            parts.append(weight * np.nan_to_num(scaled, nan=0.5))
            if self.gaps[index]:
                parts.append(weight * np.isnan(scaled) / 2)
        points = np.column_stack(parts)
        if points.shape[1] <= _MAX_DIMENSIONS:
            return points
        # A random projection keeps distances, roughly.
        keys = mix(np.arange(points.shape[1], dtype=np.uint64))
        return np.asarray(points @ random_signs(keys, _MAX_DIMENSIONS))
