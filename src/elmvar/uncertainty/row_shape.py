"""How the errors' distribution differs from row to row, beyond its width.

One set of quantiles fails where there are piles, mixtures, or a long tail in some rows only. So
tiny networks predict the quantiles of each row's normal score, and how far its chances of lying on
a bound differ from those that the centre implies. The result is smooth in the inputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import RANK_SPAN
from elmvar.neurons import network
from elmvar.neurons.network import Embedding, Schedule, train
from elmvar.runtime.backend import Array, HostOnly, tiles
from elmvar.uncertainty.distribution import ANCHORS, PILE_SCORES, Outcome
from elmvar.uncertainty.noise import NoiseModel
from elmvar.validation.chance import paired_deviance, share_kept
from elmvar.validation.splitter import Splitter

# The sizes here were chosen on the benchmark sets.
_MIN_ROWS = 150
_WIDTH, _ROWS_PER_STEP, _STEPS = 32, 25, (80, 400)
_MOST_FEATURES = 64
_SMOOTHING = 0.1  # of the pinball loss's corner, in normal scores
_MAX_SCORE = 5
_LEAST_SPAN = 1.0  # of the log std: smaller differences in it are not magnified
_LEVELS = ndtr(ANCHORS)[:, None].astype(np.float32)


@dataclass(frozen=True)
class RowShape(HostOnly):
    embedding: Embedding
    networks: tuple[tuple[Array, ...], ...]  # whose outputs are averaged
    offsets: Array  # (anchors + 2,) zero, except in models that were saved in format 2
    gains: Array  # (anchors + 2,) the share of each output that is kept

    def at(self, inputs: Array) -> Array:
        """`Moments.shape` (n, anchors + 2), from `shape_inputs`."""
        embedded, shifts = (
            self.embedding.apply(inputs),
            np.empty((inputs.shape[1], len(self.gains))),
        )
        for tile in tiles(len(shifts), len(self.networks) * _WIDTH, shifts):
            shifts[tile] = network.outputs(self._layers, embedded[:, tile]).sum(axis=0).T
        return np.asarray(shifts / len(self.networks) * self.gains + self.offsets)

    @cached_property
    def _layers(self) -> tuple[Array, ...]:
        return network.side_by_side(self.networks)


def shape_inputs(noise: NoiseModel, inputs: Array, variance: Array) -> Array:
    """The ``inputs`` that the noise model reads, under the ``variance`` that it gives.

    At training rows that must be held out: the fitted one would leak each row's own error.
    """
    low, high = noise.limits.tolist()
    log_std, span = (np.log(variance / noise.level) - low - high) / 2, max(high - low, _LEAST_SPAN)
    return np.concatenate([RANK_SPAN / span * log_std[None], inputs], dtype=inputs.dtype)


@dataclass(frozen=True)
class NormalScores:
    """Held-out rows under the shape that all rows share."""

    scores: Array  # (n,) each error's normal score
    on_bound: Array  # (2, n) whether the row lies on the lower bound, and on the upper
    pile_scores: Array  # (2, n) the normal quantiles of the chances of that

    @staticmethod
    def of(errors: Array, y: Array, centre: Array, outcome: Outcome) -> "NormalScores":
        """From standardised errors, the targets in their original units, and the fitted centres."""
        scores = outcome.prediction_shape.score_at(errors).clip(-_MAX_SCORE, _MAX_SCORE)
        on_bound = np.array([y == outcome.lower, y == outcome.upper]) & outcome.has_piles[:, None]
        piles = outcome.pile_scores(centre, 1.0).clip(*PILE_SCORES)
        return NormalScores(scores.astype(np.float32), on_bound, piles.astype(np.float32))

    def pinball(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        """Each anchor's loss g·(1[g > 0] − τ) and its slope, smoothed at 0: (..., anchors, rows).

        g is the predicted τ-quantile less the row's score (Koenker and Bassett, 1978). A row on a
        bound might have been anywhere beyond it, so a quantile beyond it costs nothing.
        """
        gaps = outputs + ANCHORS[:, None].astype(np.float32) - self.scores[rows][..., None, :]
        slopes = 0.5 + 0.5 * np.tanh(gaps / _SMOOTHING) - _LEVELS
        below, above = self.on_bound[:, rows][..., None, :]
        slopes *= ~((below & (gaps < 0)) | (above & (gaps > 0)))
        return slopes * gaps, slopes

    def probit(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        """Each pile's loss −log Φ(±(output + pile score)) and its slope: (..., 2, rows)."""
        signs = np.moveaxis(np.where(self.on_bound[:, rows], 1, -1), 0, -2).astype(np.float32)
        margins = signs * (outputs + np.moveaxis(self.pile_scores[:, rows], 0, -2))
        logs = log_ndtr(margins)
        used = self.on_bound.any(axis=1, keepdims=True).astype(np.float32)
        return -used * logs, -used * signs * np.exp(-(margins**2) / 2 - logs) / (2 * np.pi) ** 0.5

    def losses(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        quantiles, piles = np.split(outputs, [len(ANCHORS)], axis=-2)
        nothing = np.zeros_like(piles)
        others = self.probit(piles, rows) if self.on_bound.any() else (nothing, nothing)
        values, slopes = zip(self.pinball(quantiles, rows), others, strict=True)
        return np.concatenate(values, axis=-2), np.concatenate(slopes, axis=-2, dtype=np.float32)


def fit_row_shape(
    held_out: NormalScores,
    inputs: Array,
    relevance: Array,
    rows: SampledRows,
    splitter: Splitter,
    rng: np.random.Generator,
    workers: int = 1,
) -> tuple[RowShape, Array] | None:
    """The model, and its held-out `Moments.shape`, unless chance could explain what it gains.

    One network is trained for each fold. The quantiles' shifts, and those of the piles, are each
    scaled by the `share_kept` of their held-out gain in loss. ``inputs`` are from `shape_inputs`,
    and ``relevance`` is each feature's, from 0 to 1.
    """
    n, nothing = len(rows), np.zeros(0, dtype=int)
    if rows.effective_n < _MIN_ROWS:
        return None

    def loss(outputs: Array, batch: Array) -> tuple[Array, Array]:
        values, slopes = held_out.losses(outputs, batch)
        return values.sum(axis=-2), slopes

    # Rounded, or the last digits of the search would set the training on another path.
    of_ensemble = np.ones(len(inputs) - len(relevance) - 1)
    gains = np.append(of_ensemble, np.round(relevance**0.25, 1))
    view = np.sort(
        np.argsort(-gains, kind="stable")[: min(_MOST_FEATURES, np.count_nonzero(gains))]
    )
    embedding, splits = Embedding(view, nothing, nothing.astype(float)), splitter.splits(rows)
    embedded, size = embedding.apply(inputs), len(ANCHORS) + 2
    # The scores' last digits depend on how the rows were cut into blocks.
    schedule = replace(Schedule.of(n, _WIDTH, np.clip(n / _ROWS_PER_STEP, *_STEPS)), rotates=False)
    networks = train(embedded, gains[view], loss, size, rows.weight, splits, schedule, rng, workers)
    outputs, every = np.zeros((size, n)), np.arange(n)
    for layers, (_, test) in zip(networks, splits, strict=True):
        outputs[:, test] = network.outputs(layers, embedded[:, test])

    before, after = (held_out.losses(o, every)[0] for o in (0 * outputs, outputs))
    kept = np.zeros(size)
    for part in (slice(len(ANCHORS)), slice(len(ANCHORS), None)):
        kept[part] = share_kept(paired_deviance((before - after)[part].sum(axis=0), rows), 1)
    if not kept.any():
        return None
    return RowShape(embedding, tuple(networks), np.zeros(size), kept), outputs.T * kept
