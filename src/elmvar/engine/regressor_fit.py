"""`ELMRegressor`'s fit for one target: the passes over all rows, and the final calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.core.backend import Array, HostOnly, beside, cast, namespace, to_host
from elmvar.core.blend import BlendedEnsemble
from elmvar.core.calibration import observed_shape, student_shape
from elmvar.core.distribution import Outcome
from elmvar.core.factors import Gram
from elmvar.core.hashing import random_signs, row_hashes
from elmvar.core.layer import Layer, Rows
from elmvar.core.scaling import Scaling
from elmvar.core.sketch import Sketch
from elmvar.engine.blend_fit import Draft, Plan, Units, fit_draft
from elmvar.engine.families import Family, fold_grams
from elmvar.engine.memory import block_rows
from elmvar.engine.progress import report, reporting
from elmvar.engine.rows import Population, Sampled, fold_of, sample_rows
from elmvar.engine.sizing import count_probes
from elmvar.engine.sources import Block, LocalSource, Source
from elmvar.engine.survey import Survey
from elmvar.engine.tuning import TUNING_ROWS
from elmvar.engine.workers import ordered_map

SAMPLE_ROWS = 20_000
_OUTLIER_LIMIT = 4.0  # robust standard deviations
_PASS_BYTES = 2**28


@dataclass(frozen=True)
class HeldOut:
    """Predictions for sampled rows by fits that did not see them, on the fitted scale."""

    rows: Sampled  # y in its own units
    centre: Array
    noise: Array
    variance: Array
    method: str
    flattery: float = 1.0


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
    rows, population = sample_rows(survey, target, plan.seed)
    ranges = np.array([survey.lowest, survey.highest])[:, : survey.n_inputs]
    fitted_rows, clipper = _without_outliers(rows, ranges, plan)
    if clipper:
        plan = replace(plan, log=clipper.draft.units.log)
    groups = None if rows.groups is None else np.unique(rows.groups)

    def all_rows(units: Units, layers: Sequence[Layer]) -> list[list[Gram]]:
        state = _GramState(units, layers, _Reading(target, population.unit, groups, clipper))
        height = _pass_rows(layers, 2 * max(layer.n_neurons for layer in layers))
        return source.reduce("Fitting", _summarise_grams, state, height)

    gram_pass = None if population.complete else all_rows
    draft = fit_draft(fitted_rows, ranges, plan, population.n_distinct, gram_pass)
    held_out = _held_out(draft, rows, fitted_rows, plan)
    ensemble = _calibrated(draft, held_out, plan)
    sketches = _sketch(
        source, ensemble, rows, population, count_probes(draft.families, plan.budget)
    )
    return RegressorResult(replace(ensemble, sketches=sketches), draft.families, held_out)


def _without_outliers(rows: Sampled, ranges: Array, plan: Plan) -> tuple[Sampled, _Clipper | None]:
    """If asked, fit and clip a few times. Each round's fit is less disturbed than the last."""
    cleaned, clipper = rows, None
    for noise in ("constant", "constant", plan.noise) if plan.robust else ():
        draft = fit_draft(cleaned, ranges, replace(plan, noise=noise), len(rows))
        errors = (draft.units.standardise(rows.y) - draft.centre) / np.sqrt(draft.variance)
        deviation = 1.4826 * np.median(np.abs(errors - np.median(errors)))
        clipper = _Clipper(draft, _OUTLIER_LIMIT * float(deviation) + abs(np.median(errors)))
        cleaned = rows.with_target(clipper.clip(rows.y, draft.centre, draft.variance))
    return cleaned, clipper and replace(clipper, draft=replace(clipper.draft, families=()))


def _flattery(scaling: Scaling, evidence: float) -> float | None:
    """The factor by which leave-one-out squared errors fall short, as tuning saw the same rows.

    It is a fit to simulations with 2 to 15 inputs. With few rows it varies too much between
    problems to be used, and the answer is None.
    """
    n_inputs = float(np.sqrt(np.bincount(scaling.owners()[scaling.view(ranked=False)])).sum())
    if 3 <= evidence < 100 + 12 * n_inputs:
        return None
    return 1 + (2 + 5 * n_inputs) / evidence


def _held_out(draft: Draft, rows: Sampled, fitted_rows: Sampled, plan: Plan) -> HeldOut:
    units = draft.units
    if flattery := _flattery(units.scaling, rows.evidence):
        method = "leave-one-out" if rows.groups is None else "5-fold by group"
        found = _on_fitted_scale(units, draft.centre, draft.noise, draft.variance)
        return HeldOut(rows, *found, method, flattery)

    rows, fitted_rows = rows.take(slice(TUNING_ROWS)), fitted_rows.take(slice(TUNING_ROWS))
    folds, results = rows.folds(), np.empty((3, len(rows)))
    again = replace(plan, log=units.log, workers=1)

    def refit(fold: int) -> tuple[Array, Array, Array]:
        rest = fitted_rows.take(folds != fold)
        ends = [np.fmin.reduce(rest.X), np.fmax.reduce(rest.X)]
        with reporting(None):
            other = fit_draft(rest, np.array(ends), again, len(rest))
        return _on_fitted_scale(other.units, *other.at(rows.X[folds == fold]))

    used = np.unique(folds).tolist()
    for fold, found in zip(used, ordered_map(refit, used, plan.workers), strict=True):
        results[:, folds == fold] = found
        report("Cross-validating", fold + 1, len(used))
    method = "5-fold refits" if rows.groups is None else "5-fold refits by group"
    return HeldOut(rows, results[0], results[1], results[2], method)


def _on_fitted_scale(
    units: Units, centre: Array, noise: Array, variance: Array
) -> tuple[Array, Array, Array]:
    return units.offset + units.scale * centre, units.scale**2 * noise, units.scale**2 * variance


def _calibrated(draft: Draft, held_out: HeldOut, plan: Plan) -> BlendedEnsemble:
    """Scale the variances to the held-out errors, and take the intervals' shape from them."""
    rows, log = held_out.rows, draft.units.log
    errors = ((np.log(rows.y) if log else rows.y) - held_out.centre) / np.sqrt(held_out.variance)
    # Outliers that the fit was told to ignore still widen the far quantiles, but not the std.
    limit = _OUTLIER_LIMIT if plan.robust else np.inf
    inflation = _inflation(np.clip(errors, -limit, limit), held_out.variance, rows)
    smearing = 0.0
    if log:
        ratios = np.log(rows.y) - held_out.centre - inflation * held_out.noise / 2
        reach = limit * np.sqrt(held_out.variance)
        smearing = float(np.log(rows.mean(np.exp(np.clip(ratios, -reach, np.minimum(reach, 5))))))
    outcome = Outcome(
        observed_shape(errors / np.sqrt(inflation), rows.weight, rows.evidence),
        student_shape(rows.evidence - 1),
        rows.evidence,
        log,
        smearing,
        *plan.bounds,
    )
    return replace(draft.ensemble, inflation=inflation * held_out.flattery, outcome=outcome)


def _inflation(errors: Array, variance: Array, rows: Sampled) -> float:
    """The factor that makes the variances right on average, from standardised errors.

    Their mean square is the usual answer, but one error in a very quiet place can dominate it.
    So it is held to what the total squared error, or else the typical error, bears out.
    """
    total = rows.mean(errors**2 * variance) / rows.mean(variance)
    typical = np.pi / 2 * rows.mean(np.abs(errors)) ** 2
    return max(float(min(rows.mean(errors**2), max(total, typical))), 0.01)


def _pass_rows(layers: Sequence[Layer], floats_per_row: int) -> int:
    """Local members need tall blocks, or each cell's share is too small for BLAS."""
    cells = max(layer.n_cells for layer in layers)
    tall = min(256 * cells, _PASS_BYTES // (8 * floats_per_row))
    return block_rows(1, max(block_rows(floats_per_row, 4096), tall))


@dataclass(frozen=True)
class _Reading(HostOnly):
    """How a pass reads a block."""

    target: int
    unit: float
    groups: Array | None
    clipper: _Clipper | None


@dataclass(frozen=True)
class _GramState:
    units: Units
    layers: Sequence[Layer]
    reading: _Reading


def _summarise_grams(state: _GramState, block: Block) -> list[list[Gram]]:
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
    grams = [fold_grams(layer, inputs, y, weight, folds) for layer in state.layers]
    return [[replace(g, matrix=g.matrix / reading.unit) for g in parts] for parts in grams]


def _sketch(
    source: Source, ensemble: BlendedEnsemble, rows: Sampled, population: Population, n_probes: int
) -> tuple[Sketch, ...]:
    """The last pass. A sample that holds every distinct row stands in for the source."""
    factor = population.repetition**0.5 / population.unit
    if population.complete:
        # Copies of one observation share their noise, so their weights add before squaring.
        block = Block(rows.X, rows.y[:, None], np.sqrt(rows.weight * rows.held))
        source, factor = LocalSource(lambda: iter([block]), source.workers, source.device), 1.0
    layers = [member.layer for member in ensemble.members]
    height = _pass_rows(layers, sum(layer.n_neurons for layer in layers) + n_probes)
    # With no more rows than probes, each row is a probe of its own and nothing is approximate.
    exact = population.complete and len(rows) <= min(n_probes, height)
    state = (ensemble, factor, None if exact else n_probes)
    sketches = source.reduce("Estimating variance", _summarise_sketches, state, height)
    return tuple(sketch.compact() for sketch in sketches)


def _summarise_sketches(
    state: tuple[BlendedEnsemble, float, int | None], block: Block
) -> list[Sketch]:
    ensemble, factor, n_probes = state
    cells: list[list[tuple[int, Rows, Array]]] = [[] for _ in ensemble.members]

    def keep(index: int, cell: int, rows: Rows, whitened: Array) -> None:
        # Sums that are later rounded to 8 bits need float64, or block sizes would show through.
        local = ensemble.members[index].layer.n_cells > 1
        kept = whitened if local else cast(whitened, namespace(whitened).float32)
        cells[index].append((cell, rows, kept))

    features, consensus = ensemble.consult(block.X, keep)
    noise = ensemble.noise.variance(features.inputs, consensus) / ensemble.noise.level
    noise_std = factor * beside(np.sqrt(noise), block.X)
    if block.weight is not None:
        noise_std *= block.weight
    if n_probes:
        signs = random_signs(row_hashes(to_host(block.X)), n_probes)
    else:
        signs = np.eye(len(block), dtype=np.float32)
    placed = beside(signs, block.X)
    pairs = zip(ensemble.members, cells, strict=True)
    return [Sketch.of(member, seen, noise_std, placed) for member, seen in pairs]
