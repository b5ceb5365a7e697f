"""Shrunken effects for a category with more levels than get an indicator.

Each level's effect is Σwr / (Σw + λ) over its rows' residuals r: the best linear unbiased predictor
of a random intercept, with λ the noise's variance over the effects'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.scaling import Features, level_codes
from elmvar.data.sources import Chunk
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import random_signs, row_hashes
from elmvar.runtime.resources import block_rows
from elmvar.terms.blending import Blend
from elmvar.terms.term import Correction, ResidualTerm, TuningData
from elmvar.terms.training_rows import TargetEditor, TrainingRows
from elmvar.uncertainty.moments import ratio
from elmvar.validation.chance import paired_deviance, share_kept
from elmvar.validation.splitter import N_FOLDS, Splitter

_PENALTIES = np.logspace(-3, 3, 25)
_SIZE_PRIORS = (300.0, 100.0, 30.0, 10.0, 3.0)  # in rows
_MAX_SIZE = 8  # times the mean error, beyond which one counts no more
_CHANCE_SQUARES = 8  # in squared standard errors, before allowing for the number of levels
_PROBES = 128
_MOST_LEVELS = 1_000_000  # an update keeps those with the most weight
_WORTH_REFITTING = 0.7  # the share of the squared error that the effects leave, at most


@dataclass(frozen=True)
class LevelSums:
    """Σw and Σwr for each level, which merge across chunks."""

    codes: Array  # (k,) sorted
    sums: Array  # (k, folds, 2)

    @staticmethod
    def of(codes: Array, residuals: Array, weight: Array, folds: Array | None) -> "LevelSums":
        sums = np.zeros((len(codes), 1 if folds is None else N_FOLDS, 2))
        pairs = np.column_stack([weight, weight * residuals])
        sums[np.arange(len(codes)), 0 if folds is None else folds] = pairs
        return LevelSums(codes[:0], sums[:0]) + LevelSums(codes, sums)

    def __add__(self, other: "LevelSums") -> "LevelSums":
        codes, position = np.unique(np.append(self.codes, other.codes), return_inverse=True)
        sums = np.zeros((len(codes), *self.sums.shape[1:]))
        np.add.at(sums, position, np.concatenate([self.sums, other.sums]))
        return LevelSums(codes, sums)

    def whole(self) -> "LevelSums":
        return LevelSums(self.codes, self.sums.sum(axis=1, keepdims=True))

    def at(self, codes: Array) -> Array:
        """(n, folds, 2), and zero for a level that is not here."""
        position = np.searchsorted(self.codes, codes).clip(None, len(self.codes) - 1)
        return np.asarray(self.sums[position] * (self.codes[position] == codes)[:, None, None])


@dataclass(frozen=True)
class LevelSizes:
    """How large each level's errors are, beside the average: (Σws + κ) / (Σw + κ).

    The sizes s are absolute errors over their mean. A κ that suits all the levels would shrink away
    one noisy level. So where a level's evidence e = Σw·log²(its mean size) is above a threshold t,
    its κ is multiplied by (t/e)².
    """

    levels: LevelSums  # of the sizes s, whose mean is 1
    prior: float  # κ
    outstanding: float  # t

    def noise_factor(self, sums: Array) -> Array:
        weight, total = sums.T
        evidence = weight * np.log(np.maximum(ratio(total, weight), 1)) ** 2
        prior = self.prior / np.maximum(evidence / self.outstanding, 1) ** 2
        return np.asarray(((total + prior) / (weight + prior)) ** 2)


@dataclass(frozen=True)
class CategoryEffects(ResidualTerm):
    column: int
    levels: LevelSums  # with one fold
    penalty: float  # λ
    sizes: LevelSizes

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        return self.of_levels(X)

    def of_levels(self, X: Array) -> Correction:
        codes = level_codes(X, self.column)
        factor = self.sizes.noise_factor(self.sizes.levels.at(codes)[:, 0])
        return replace(_shrunken(self.levels.at(codes)[:, 0], self.penalty), noise_factor=factor)

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        return random_signs(row_hashes(X[:, [self.column]]), _PROBES).T

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        residuals = errors + self.shift(X, features, errors)
        levels = self.levels + LevelSums.of(level_codes(X, self.column), residuals, weight, None)
        kept = np.sort(np.argsort(-levels.sums[:, 0, 0], kind="stable")[:_MOST_LEVELS])
        return replace(self, levels=LevelSums(levels.codes[kept], levels.sums[kept]))


def shrink(
    column: int, sums: LevelSums, residuals: Array, data: TuningData
) -> tuple[CategoryEffects, Correction]:
    """Choose λ by the likelihood of the sampled rows' ``residuals``, each held out of ``sums``."""
    rows, codes = data.rows, level_codes(data.rows.X, column)
    others = _held_out_sums(sums, codes, residuals, data)

    def deviance(penalty: float) -> float:
        """Of each residual given the others of its level, and given none of them."""
        held_out = _shrunken(np.vstack([others, 0 * others]), penalty)
        squares = (np.tile(residuals, 2) - held_out.shift) ** 2 / (1 + held_out.leverage)
        noise, spread = rows.mean(np.reshape([squares, np.log1p(held_out.leverage)], (2, 2, -1)))
        return float(np.log(noise.mean() + 1e-30) + spread.mean())

    # Where the levels are held out whole, every penalty ties, and the heaviest claims the least.
    penalty = float(min(_PENALTIES[::-1], key=lambda value: round(deviance(value), 9)))
    held_out = _shrunken(others, penalty)
    errors = np.abs(residuals - held_out.shift) / np.sqrt(1 + held_out.leverage)
    sizes, factor = _level_sizes(codes, errors, data)
    term = CategoryEffects(column, sums.whole(), penalty, sizes)
    return term, replace(held_out, noise_factor=factor)


def sample_sums(codes: Array, values: Array, data: TuningData) -> LevelSums:
    rows = data.rows
    folds = None if data.splitter.by_row else data.splitter.folds(rows.X, rows.groups)
    return LevelSums.of(codes, values, rows.weight, folds)


def _held_out_sums(sums: LevelSums, codes: Array, values: Array, data: TuningData) -> Array:
    """(n, 2): each sampled row's level's sums, without what is held out with the row."""
    rows, by_fold = data.rows, sums.at(codes)
    removed = rows.held[:, None] * np.column_stack([np.ones(len(rows)), values])
    if not data.splitter.by_row:
        removed = by_fold[np.arange(len(rows)), data.splitter.folds(rows.X, rows.groups)]
    others = by_fold.sum(axis=1) - removed
    others[others[:, 0] < 1e-9] = 0
    return np.asarray(others)


def _level_sizes(codes: Array, errors: Array, data: TuningData) -> tuple[LevelSizes, Array]:
    """The levels' sizes, and the sampled rows' noise factors, from their held-out ``errors``.

    κ has the highest Laplace likelihood, if that beats the heaviest κ beyond chance.
    """
    rows, sizes = data.rows, errors + 1e-30
    sizes = np.minimum(sizes / rows.mean(sizes), _MAX_SIZE)
    sizes /= rows.mean(sizes)
    sums = sample_sums(codes, sizes, data)
    others = _held_out_sums(sums, codes, sizes, data)
    chance = (_CHANCE_SQUARES + 2 * np.log(len(sums.codes))) * max(rows.mean(sizes**2) - 1, 1e-9)
    options = [LevelSizes(sums.whole(), prior, float(chance)) for prior in _SIZE_PRIORS]
    factors = np.array([option.noise_factor(others) for option in options])
    losses = np.log(factors) / 2 + sizes / np.sqrt(factors)
    best = int(np.argmin(rows.mean(losses)))
    best = best if share_kept(paired_deviance(losses[0] - losses[best], rows), 1) else 0
    return options[best], factors[best]


def _shrunken(sums: Array, penalty: float) -> Correction:
    """From Σw and Σwr (n, 2): the effect, and 1 / (Σw + λ), its variance over the noise's."""
    leverage = 1 / (sums[:, 0] + penalty)
    return Correction(leverage * sums[:, 1], np.zeros(len(sums)), leverage)


def fit_category_effects(
    blend: Blend, data: TuningData, training: TrainingRows
) -> list[tuple[CategoryEffects, Correction]]:
    """Each column's effects with their held-out correction, fitted to what the earlier leave."""
    rows, residuals = data.rows, data.rows.y - blend.held_out.centre
    fitted: list[tuple[CategoryEffects, Correction]] = []
    for category in data.preprocessor.scaling.categories:
        if not category.shrunken:
            continue
        if training.source is None:
            sums = sample_sums(level_codes(rows.X, category.column), residuals, data)
        else:
            earlier = _Without(data.preprocessor, [term for term, _ in fitted], training.editor)
            state = _LevelPass(
                category.column, replace(blend, fits=()), earlier, data.splitter, training.target
            )
            height = block_rows(2 * max(term[0].layer.n_neurons for term in blend.members))
            sums = training.source.reduce("Fitting levels", _summarise, state, height, heavy=False)
            sums = replace(sums, sums=sums.sums / training.population.unit)
        fitted.append(shrink(category.column, sums, residuals, data))
        residuals = residuals - fitted[-1][1].shift
    return fitted


def without_large_effects(
    effects: Sequence[tuple[CategoryEffects, Correction]],
    blend: Blend,
    data: TuningData,
    training: TrainingRows,
) -> TrainingRows | None:
    """The rows less their levels' effects, if those were most of what the blend took for noise."""
    residuals = data.rows.y - blend.held_out.centre
    shift = sum(correction.shift for _, correction in effects)
    if not data.rows.mean((residuals - shift) ** 2) < _WORTH_REFITTING * data.rows.mean(
        residuals**2
    ):
        return None
    editor = _Without(data.preprocessor, [term for term, _ in effects], training.editor)
    y = replace(editor, earlier=None).edit(training.rows.as_chunk(), training.rows.y)
    return replace(training, rows=training.rows.with_target(y), editor=editor)


@dataclass(frozen=True)
class _Without(HostOnly):
    preprocessor: Preprocessor
    terms: Sequence[CategoryEffects]
    earlier: TargetEditor | None

    def edit(self, chunk: Chunk, y: Array) -> Array:
        y = self.earlier.edit(chunk, y) if self.earlier else y
        shift = self.preprocessor.scale * sum(term.of_levels(chunk.X).shift for term in self.terms)
        return self.preprocessor.transform.shifted(y, -np.asarray(shift))


@dataclass(frozen=True)
class _LevelPass:
    column: int
    blend: Blend
    editor: _Without
    splitter: Splitter
    target: int


def _summarise(state: _LevelPass, chunk: Chunk) -> LevelSums:
    chunk = chunk if chunk.weight is None else chunk.take(chunk.weight > 0)
    units, weight = state.editor.preprocessor, chunk.weight
    y = units.standardise(state.editor.edit(chunk, chunk.y[:, state.target]))
    residuals = y - state.blend.predict(units.scaling.apply(chunk.X).inputs)
    folds = None if state.splitter.by_row else state.splitter.folds(chunk.X, chunk.groups)
    codes = level_codes(chunk.X, state.column)
    return LevelSums.of(codes, residuals, np.ones(len(y)) if weight is None else weight, folds)
