"""Fit the effects of categories with many levels to all rows, in turn with the blend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.scaling import level_codes
from elmvar.data.sources import Chunk
from elmvar.linalg.backend import Array, HostOnly
from elmvar.linalg.memory import block_rows
from elmvar.models.blending import Blend
from elmvar.models.training import TargetEditor, TrainingRows
from elmvar.terms.categories import CategoryEffects, LevelSums, sample_sums, shrink
from elmvar.terms.residual import Correction
from elmvar.terms.term import TuningData
from elmvar.validation.splitter import Splitter

_WORTH_REFITTING = 0.7  # the share of the squared error that the effects leave, at most


def fit_category_effects(
    blend: Blend, data: TuningData, training: TrainingRows
) -> list[tuple[CategoryEffects, Correction]]:
    """Each column's effects with their held-out correction, fitted to what the earlier leave."""
    rows, residuals = data.rows, data.rows.y - blend.held_out.centre
    found: list[tuple[CategoryEffects, Correction]] = []
    for category in data.preprocessor.scaling.categories:
        if not category.shrunken:
            continue
        if training.source is None:
            sums = sample_sums(level_codes(rows.X, category.column), residuals, data)
        else:
            earlier = _Without(data.preprocessor, [term for term, _ in found], training.editor)
            state = _LevelPass(
                category.column, replace(blend, fits=()), earlier, data.splitter, training.target
            )
            height = block_rows(2 * max(own[0].layer.n_neurons for own in blend.members))
            sums = training.source.reduce("Fitting levels", _summarise, state, height, heavy=False)
            sums = replace(sums, sums=sums.sums / training.population.unit)
        found.append(shrink(category.column, sums, residuals, data))
        residuals = residuals - found[-1][1].shift
    return found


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
        return np.asarray(y * np.exp(-shift) if self.preprocessor.log else y - shift)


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
