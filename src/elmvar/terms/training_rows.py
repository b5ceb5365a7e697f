"""One target's training rows: the sample, and the pass that fits bases to all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import Population, SampledRows, sample_rows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.scaling import Scaling
from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey, survey
from elmvar.data.transform import IDENTITY, TargetTransform
from elmvar.linalg.factors import Gram
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, HostOnly, beside, to_host
from elmvar.runtime.resources import block_rows
from elmvar.settings import Settings
from elmvar.terms.term import TuningData
from elmvar.validation.splitter import Splitter

_PASS_BYTES = 2**28
_CACHED_ROWS = 4096  # a member's hidden layer stays in cache at this height
_CELL_ROWS = 256  # of a chunk, or a local member's cell has too few for BLAS


class TargetEditor(Protocol):
    """Replaces targets that are not to be fitted as they stand, such as outliers.

    The chunk holds one target, and ``y`` is that target as earlier editors left it.
    """

    def edit(self, chunk: Chunk, y: Array) -> Array: ...


@dataclass(frozen=True)
class _InTurn(HostOnly):
    first: TargetEditor
    second: TargetEditor

    def edit(self, chunk: Chunk, y: Array) -> Array:
        return self.second.edit(chunk, self.first.edit(chunk, y))


@dataclass(frozen=True)
class TrainingRows:
    rows: SampledRows  # y in its own units, and edited if there is an editor
    ranges: Array  # (2, d) each column's extremes over all rows
    splitter: Splitter
    population: Population
    source: Source | None = None  # None when the sample is all there is to fit
    target: int = 0
    editor: TargetEditor | None = None
    transform: TargetTransform = IDENTITY
    hidden: tuple[int, ...] = ()  # columns of places and times, which the blend does not see

    @staticmethod
    def of(
        source: Source,
        seen: Survey,
        settings: Settings,
        target: int,
        choose_splitter: Callable[[SampledRows, Settings], Splitter],
    ) -> "TrainingRows":
        rows, population = sample_rows(seen, target, settings.text, settings.seed)
        ranges = np.array([seen.lowest, seen.highest])[:, : seen.n_inputs]
        beyond = None if population.complete else source
        splitter = choose_splitter(rows, settings)
        return TrainingRows(rows, ranges, splitter, population, beyond, target)

    def only(self, rows: SampledRows, ranges: Array | None = None) -> "TrainingRows":
        """As if there were no other rows than these, of the sample."""
        if ranges is None:
            ranges = np.array([np.fmin.reduce(rows.X), np.fmax.reduce(rows.X)])
        population = replace(self.population, complete=True, n_distinct=len(rows))
        alone = TrainingRows(rows, ranges, self.splitter.on(rows), population)
        return replace(alone, transform=self.transform, hidden=self.hidden)

    def scaling(self, settings: Settings, warp: bool = True) -> Scaling:
        """How the columns become features. With ``warp``, skewed ones are compressed."""
        X, text, dates = self.rows.X, settings.text, settings.dates
        scaling = learn_scaling(X, self.ranges, text, dates, warp, self.hidden, settings.most_kept)
        return replace(scaling, monotonic=settings.monotonic)

    def tuning_data(self, scaling: Scaling, seed: int, most: int | None = None) -> TuningData:
        """The first ``most`` sampled rows, standardised as the whole sample is."""
        units = Preprocessor.of(scaling, self.transform.of_blend(), self.rows)
        return TuningData.of(self.rows.take(slice(most)), units, self.splitter, seed, 1)

    def edited(self, rows: SampledRows, editor: TargetEditor) -> "TrainingRows":
        """With ``editor`` after any earlier one. ``rows`` is the sample as it leaves them."""
        editors = editor if self.editor is None else _InTurn(self.editor, editor)
        return replace(self, rows=rows, editor=editors)

    def up_to(self, most: int, sampled: SampledRows, preprocessor: Preprocessor) -> SampledRows:
        """A larger sample than ``sampled``, and standardised as it is, if there are more rows."""
        if self.source is None:
            return sampled
        seen = survey(self.source, sampled.X.shape[1] + 1, most, with_targets=True)
        rows, population = sample_rows(seen, self.target, (), 0)
        y, weight = rows.y, rows.weight * population.unit / self.population.unit
        if self.editor:
            chunks = rows.as_chunk().split(_CACHED_ROWS)
            y = np.concatenate([self.editor.edit(chunk, chunk.y[:, 0]) for chunk in chunks])
        return replace(rows, y=preprocessor.standardise(y), weight=weight)

    def grams(self, bases: Sequence[Basis], data: TuningData) -> list[list[Gram]]:
        """Each basis's Gram matrices over all the rows."""
        if self.source is None:
            return data.grams(bases)
        state = _GramPass(bases, data.preprocessor, self.splitter, self.target, self.editor)
        height = pass_rows(bases, 2 * max(basis.n_neurons for basis in bases))
        grams = self.source.reduce("Fitting", _summarise_grams, state, height)
        unit = self.population.unit
        return [[replace(gram, matrix=gram.matrix / unit) for gram in parts] for parts in grams]


def pass_rows(bases: Sequence[Basis], floats_per_row: int) -> int:
    cells = max(basis.n_cells for basis in bases)
    tall = min(_CELL_ROWS * cells, _PASS_BYTES // (8 * floats_per_row))
    return block_rows(1, max(block_rows(floats_per_row, _CACHED_ROWS), tall))


@dataclass(frozen=True)
class _GramPass:
    bases: Sequence[Basis]
    preprocessor: Preprocessor
    splitter: Splitter
    target: int
    editor: TargetEditor | None


def _summarise_grams(state: _GramPass, chunk: Chunk) -> list[list[Gram]]:
    host = to_host(chunk)
    if host.weight is not None:
        host = host.take(host.weight > 0)
    y = host.y[:, state.target]
    if state.editor:
        y = state.editor.edit(host.of_target(state.target), y)
    inputs = beside(state.preprocessor.scaling.apply(host.X).inputs, chunk.X)
    y = beside(state.preprocessor.standardise(y)[None], chunk.X)
    weight = None if host.weight is None else beside(host.weight, chunk.X)
    folds = state.splitter.folds(host.X, host.groups)
    return [state.splitter.grams(basis, inputs, y, weight, folds) for basis in state.bases]
