"""`ELMRegressor`'s fit for one target: the steps in order, and the passes over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sample import Population, Sampled, fold_of, sample_rows
from elmvar.data.sources import Chunk, LocalSource, Source
from elmvar.data.survey import Survey
from elmvar.linalg.backend import Array, HostOnly, beside, cast, namespace, to_host
from elmvar.linalg.factors import Gram
from elmvar.linalg.hashing import random_signs, row_hashes
from elmvar.linalg.layer import Layer, Rows
from elmvar.linalg.memory import block_rows
from elmvar.linalg.sketch import Sketch
from elmvar.models.blend import BlendedEnsemble
from elmvar.models.blend_fit import Draft, Plan, Units, fit_draft
from elmvar.models.calibration import OUTLIER_LIMIT, HeldOut, calibrate
from elmvar.models.sizing import count_probes
from elmvar.terms.family import Family, fold_grams
from elmvar.uncertainty.shared_noise import correlated_probes

SAMPLE_ROWS = 20_000
_PASS_BYTES = 2**28


@dataclass(frozen=True)
class RegressorResult:
    ensemble: BlendedEnsemble
    families: Sequence[Family]
    held_out: HeldOut


@dataclass(frozen=True)
class _Clipper:
    """Pulls gross outliers in to a few standard deviations about a robust fit."""

    draft: Draft
    limit: float

    def clip(self, y: Array, centre: Array, variance: Array) -> Array:
        units, reach = self.draft.units, self.limit * np.sqrt(variance)
        seen = units.standardise(y)
        clipped = units.offset + units.scale * np.clip(seen, centre - reach, centre + reach)
        return np.where(np.abs(seen - centre) > reach, np.exp(clipped) if units.log else clipped, y)


def fit_regressor(source: Source, survey: Survey, plan: Plan, target: int) -> RegressorResult:
    """Tune on the survey's sample, fit on all rows, and calibrate."""
    rows, population = sample_rows(survey, target, plan.text, plan.seed)
    ranges = np.array([survey.lowest, survey.highest])[:, : survey.n_inputs]
    fitted_rows, clipper = _without_outliers(rows, ranges, plan)
    if clipper:
        plan = replace(plan, log=clipper.draft.units.log)
    groups = None if rows.groups is None else np.unique(rows.groups)

    def all_rows(units: Units, layers: Sequence[Layer]) -> list[list[Gram]]:
        state = _GramState(units, layers, _Reading(target, groups, clipper))
        height = _pass_rows(layers, 2 * max(layer.n_neurons for layer in layers))
        grams = source.reduce("Fitting", _summarise_grams, state, height)
        return [[replace(g, matrix=g.matrix / population.unit) for g in parts] for parts in grams]

    gram_pass = None if population.complete else all_rows
    draft = fit_draft(fitted_rows, ranges, plan, population.n_distinct, gram_pass)
    ensemble, held_out = calibrate(draft, rows, fitted_rows, plan)
    n_probes = count_probes(draft.families, plan.budget)
    correlation = draft.shared.correlation if ensemble.design_effect > 1 else None
    sketches = _sketch(source, ensemble, rows, population, _Probes(n_probes, correlation, target))
    members = tuple(member for family in draft.families for member in family.compact_members())
    ensemble = replace(ensemble, members=members, sketches=sketches)
    return RegressorResult(ensemble, draft.families, held_out)


def _without_outliers(rows: Sampled, ranges: Array, plan: Plan) -> tuple[Sampled, _Clipper | None]:
    """If asked, fit and clip a few times. Each round's fit is less disturbed than the last."""
    if not plan.robust:
        return rows, None
    cleaned = rows.with_target(rows.fenced(3))  # a code like 9999 would ruin the first fit
    if np.any(cleaned.y != rows.y):  # but far values that the inputs foretell are real
        pilot = fit_draft(cleaned, ranges, replace(plan, noise="constant", log=False), len(rows))
        stray = cleaned.surprises(pilot.units.offset + pilot.units.scale * pilot.centre)
        cleaned = rows.with_target(np.where(stray, cleaned.y, rows.y))
    for noise in ("constant", "constant", plan.noise):
        draft = fit_draft(cleaned, ranges, replace(plan, noise=noise), len(rows))
        errors = (draft.units.standardise(rows.y) - draft.centre) / np.sqrt(draft.variance)
        deviation = 1.4826 * np.median(np.abs(errors - np.median(errors)))
        clipper = _Clipper(draft, OUTLIER_LIMIT * float(deviation) + abs(np.median(errors)))
        cleaned = rows.with_target(clipper.clip(rows.y, draft.centre, draft.variance))
    return cleaned, replace(clipper, draft=replace(clipper.draft, families=()))


def _pass_rows(layers: Sequence[Layer], floats_per_row: int) -> int:
    """Local members need tall blocks, or each cell's share is too small for BLAS."""
    cells = max(layer.n_cells for layer in layers)
    tall = min(256 * cells, _PASS_BYTES // (8 * floats_per_row))
    return block_rows(1, max(block_rows(floats_per_row, 4096), tall))


@dataclass(frozen=True)
class _Reading(HostOnly):
    """How a pass reads a block."""

    target: int
    groups: Array | None
    clipper: _Clipper | None


@dataclass(frozen=True)
class _GramState:
    units: Units
    layers: Sequence[Layer]
    reading: _Reading


def _summarise_grams(state: _GramState, block: Chunk) -> list[list[Gram]]:
    reading, host = state.reading, to_host(block)
    if host.weight is not None:
        host = host.take(host.weight > 0)
    y = host.y[:, reading.target]
    if reading.clipper:
        centre, _, variance = reading.clipper.draft.at(host.X)
        y = reading.clipper.clip(y, centre, variance)
    inputs = beside(state.units.scaling.apply(host.X).inputs, block.X)
    y = beside(state.units.standardise(y), block.X)
    weight = None if host.weight is None else beside(host.weight, block.X)
    folds = None
    if host.groups is not None and reading.groups is not None:
        folds = beside(fold_of(host.groups, reading.groups), block.X)
    return [fold_grams(layer, inputs, y, weight, folds) for layer in state.layers]


@dataclass(frozen=True)
class _Probes:
    count: int | None  # None gives each row a probe of its own, so that nothing is approximate
    correlation: float | None  # within a group, if the groups share noise
    target: int

    def of(self, block: Chunk, ensemble: BlendedEnsemble) -> Array:
        if self.count is None:
            return np.eye(len(block), dtype=np.float32)
        if self.correlation is None or block.groups is None:
            return random_signs(row_hashes(block.X), self.count)
        # Readings at one place must differ, and copies must not, whatever the target's units.
        y = block.y[:, self.target]
        y = np.log(y.clip(1e-300)) if ensemble.outcome.log else y
        rows = np.column_stack([block.X, np.round((y - ensemble.offset) / ensemble.scale, 6)])
        return correlated_probes(rows, block.groups[:, None], self.correlation, self.count)


def _sketch(
    source: Source,
    ensemble: BlendedEnsemble,
    rows: Sampled,
    population: Population,
    probes: _Probes,
) -> tuple[Sketch, ...]:
    """The last pass. A sample that holds every distinct row stands in for the source."""
    # Copies of one observation share their noise, so their weights add before squaring.
    # Correlated probes see to that by themselves.
    plain = probes.correlation is None
    factor = (population.repetition**0.5 if plain else 1) / population.unit
    if population.complete:
        weight = np.sqrt(rows.weight * rows.held) if plain else rows.weight
        block = Chunk(rows.X, rows.y[:, None], weight, rows.groups)
        source, factor = LocalSource(lambda: iter([block]), source.workers, source.device), 1.0
        probes = replace(probes, target=0)
    layers, count = [member.layer for member in ensemble.members], probes.count or 0
    height = _pass_rows(layers, sum(layer.n_neurons for layer in layers) + count)
    if plain and population.complete and len(rows) <= min(count, height):
        probes = replace(probes, count=None)
    state = (ensemble, factor, probes)
    sketches = source.reduce("Estimating variance", _summarise_sketches, state, height)
    return tuple(sketch.compact() for sketch in sketches)


def _summarise_sketches(
    state: tuple[BlendedEnsemble, float, _Probes], block: Chunk
) -> list[Sketch]:
    ensemble, factor, probes = state
    cells: list[list[tuple[int, Rows, Array]]] = [[] for _ in ensemble.members]

    def keep(index: int, cell: int, rows: Rows, whitened: Array) -> None:
        # Sums that are later rounded to 8 bits need float64, or block sizes would show through.
        local = ensemble.members[index].layer.n_cells > 1
        kept = whitened if local else cast(whitened, namespace(whitened).float32)
        cells[index].append((cell, rows, kept))

    features, consensus = ensemble.consult(block.X, keep)
    noise = ensemble.noise_variance(features, consensus)
    noise /= ensemble.inflation * ensemble.noise.level
    noise_std = factor * beside(np.sqrt(noise), block.X)
    if block.weight is not None:
        noise_std *= block.weight
    placed = beside(probes.of(to_host(block), ensemble), block.X)
    pairs = zip(ensemble.members, cells, strict=True)
    return [Sketch.of(member, seen, noise_std, placed) for member, seen in pairs]
