"""How the errors' distribution differs from row to row, beyond its width.

One set of quantiles fails where there are piles, mixtures, or a long tail in some rows only. So
tiny networks predict the quantiles of each row's normal score, and how far its chances of lying on
a bound differ from those that the centre implies. The result is smooth in the inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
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
from elmvar.validation.splitter import Splitter

# The sizes and weights here were chosen on the benchmark sets.
_MIN_ROWS = 150
_WIDTH, _ROWS_PER_STEP, _STEPS = 32, 25, (80, 400)
_MOST_FEATURES, _FEATURE_GAIN = 64, 0.5  # the model's own centre and width say more than one input
_SMOOTHING = 0.1  # of the pinball loss's corner, in normal scores
_PILE_WEIGHT = 3.0  # of a pile's log loss, beside the pinball losses
_CONVINCING, _NEGLIGIBLE = 2.0, 1.0  # gains, in standard errors
_SHARES = np.linspace(1, 0, 5)
_MAX_SCORE = 5
_LEAST_SPAN = 1.0  # of the log std: smaller differences in it are not magnified
_LEVELS = ndtr(ANCHORS)[:, None].astype(np.float32)


@dataclass(frozen=True)
class RowShape(HostOnly):
    embedding: Embedding
    networks: tuple[tuple[Array, ...], ...]  # whose outputs are averaged
    offsets: Array  # (anchors + 2,)
    gains: Array  # (anchors + 2,) how far each output is believed

    def at(self, inputs: Array) -> Array:
        """`Moments.shape`, from `shape_inputs`."""
        embedded, found = self.embedding.apply(inputs), np.empty((inputs.shape[1], len(self.gains)))
        for tile in tiles(len(found), len(self.networks) * _WIDTH, found):
            found[tile] = network.outputs(self._layers, embedded[:, tile]).mean(axis=0).T
        return np.asarray(found * self.gains + self.offsets)

    @cached_property
    def _layers(self) -> tuple[Array, ...]:
        return network.side_by_side(self.networks)


def shape_inputs(noise: NoiseModel, inputs: Array, variance: Array) -> Array:
    """The ``inputs`` that the noise model reads, under the ``variance`` that it gives.

    At training rows that must be held out: the fitted one would leak each row's own error.
    """
    log_std = np.log(variance / noise.level) / 2 - noise.limits.mean()
    span = max(float(np.ptp(noise.limits)), _LEAST_SPAN)
    return np.vstack([RANK_SPAN * log_std / span, inputs])


@dataclass(frozen=True)
class NormalScores:
    """Held-out rows under the shape that all rows share."""

    scores: Array  # (n,) each error's normal score
    on_bound: Array  # (2, n) whether the row lies on the lower bound, and on the upper
    pile_scores: Array  # (2, n) the normal quantiles of the chances of that
    y: Array
    value_at: Callable[[Array], Array]  # from normal scores (..., n) to the target's units

    @staticmethod
    def of(errors: Array, y: Array, centre: Array, std: Array, outcome: Outcome) -> "NormalScores":
        """From standardised errors, the targets in their own units, and the fitted centres."""
        scores = outcome.prediction_shape.score_at(errors).clip(-_MAX_SCORE, _MAX_SCORE)
        on_bound = np.array([y == outcome.lower, y == outcome.upper]) & outcome.has_piles[:, None]
        piles = outcome.pile_scores(centre, 1.0).clip(*PILE_SCORES)

        def value_at(score: Array) -> Array:
            return outcome.to_units(centre + std * outcome.prediction_shape.error_at(score))

        return NormalScores(
            scores.astype(np.float32), on_bound, piles.astype(np.float32), y, value_at
        )

    def best_shares(self, shifts: Array, rows: SampledRows) -> Array:
        """How much of each anchor's ``shifts`` gives the least pinball loss in the target's units.

        In a long tail, a little noise in a score is a large error in the quantile.
        """
        gaps = self.y - self.value_at(ANCHORS[:, None] + _SHARES[:, None, None] * shifts)
        return np.asarray(_SHARES[rows.mean(gaps * (_LEVELS - (gaps < 0))).argmin(axis=0)])

    def pinball(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        """Each anchor's loss and slope. A row on a bound might have been anywhere beyond it."""
        gaps = outputs + ANCHORS[:, None].astype(np.float32) - self.scores[rows][..., None, :]
        slopes = 0.5 + 0.5 * np.tanh(gaps / _SMOOTHING) - _LEVELS
        below, above = self.on_bound[:, rows][..., None, :]
        slopes *= ~((below & (gaps < 0)) | (above & (gaps > 0)))
        return slopes * gaps, slopes

    def probit(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        signs = np.moveaxis(np.where(self.on_bound[:, rows], 1, -1), 0, -2).astype(np.float32)
        margins = signs * (outputs + np.moveaxis(self.pile_scores[:, rows], 0, -2))
        logs = log_ndtr(margins)
        used = _PILE_WEIGHT * self.on_bound.any(axis=1, keepdims=True).astype(np.float32)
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
) -> tuple[RowShape, Array] | None:
    """The model, and its held-out `Moments.shape`, unless chance could explain what it gains.

    ``inputs`` are from `shape_inputs`, and ``relevance`` is each feature's, from 0 to 1.
    """
    n, nothing = len(rows), np.zeros(0, dtype=int)
    if rows.effective_n < _MIN_ROWS:
        return None

    def loss(outputs: Array, batch: Array) -> tuple[Array, Array]:
        values, slopes = held_out.losses(outputs, batch)
        return values.sum(axis=-2), slopes

    # Rounded, or the last digits of the search would set the training on another path.
    own = np.ones(len(inputs) - len(relevance) - 1)
    gains = np.append(own, _FEATURE_GAIN * np.round(relevance**0.25, 1))
    view = np.sort(
        np.argsort(-gains, kind="stable")[: min(_MOST_FEATURES, np.count_nonzero(gains))]
    )
    embedding, splits = Embedding(view, nothing, nothing.astype(float)), splitter.splits(rows)
    embedded, size = embedding.apply(inputs), len(ANCHORS) + 2
    schedule = Schedule.of(n, _WIDTH, np.clip(n / _ROWS_PER_STEP, *_STEPS))
    networks = train(embedded, gains[view], loss, size, rows.weight, splits, schedule, rng)
    outputs, every = np.zeros((size, n)), np.arange(n)
    for layers, (_, test) in zip(networks, splits, strict=True):
        outputs[:, test] = network.outputs(layers, embedded[:, test])

    before, after = (held_out.losses(o, every)[0] for o in (0 * outputs, outputs))
    believed = np.zeros(size)
    for part in (slice(len(ANCHORS)), slice(len(ANCHORS), None)):
        gained = (before - after)[part].sum(axis=0)
        mean, chance = rows.mean(gained), np.sqrt(rows.mean(gained**2) / rows.effective_n)
        believed[part] = np.interp(mean / (chance + 1e-30), (_NEGLIGIBLE, _CONVINCING), (0, 1))
    believed[: len(ANCHORS)] *= held_out.best_shares(outputs[: len(ANCHORS)], rows)
    if not believed.any():
        return None
    outputs *= believed[:, None]
    offsets = np.zeros(size)
    # Each quantile holds its share of the held-out rows.
    for index, (anchor, level) in enumerate(zip(ANCHORS, ndtr(ANCHORS), strict=True)):
        if believed[index] and not held_out.on_bound.any():
            gaps = held_out.scores - anchor - outputs[index]
            share = np.clip(level + (level - 0.5) / rows.effective_n, 0, 1)
            offsets[index] = np.quantile(gaps, share, weights=rows.weight, method="inverted_cdf")
    return RowShape(embedding, tuple(networks), offsets, believed), outputs.T + offsets
