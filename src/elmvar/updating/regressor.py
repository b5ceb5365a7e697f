"""`ELMRegressor.partial_fit` for one target: test on the new rows, and then learn them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.sources import Chunk
from elmvar.data.survey import Survey
from elmvar.linalg.recursive import Innovation, carried_sketch, innovations, updated_member
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import Sketch, with_random_probes
from elmvar.models.regressor.measurements import as_expected
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.outliers import OUTLIER_LIMIT
from elmvar.models.regressor.sampling_variance import Probes, sketch_members
from elmvar.runtime.backend import Array, beside, to_host
from elmvar.runtime.resources import block_rows, ordered_map
from elmvar.settings import Settings
from elmvar.spacetime.field import Infill
from elmvar.terms.kernel import KernelBasis, with_more_centres, with_updated_variance
from elmvar.terms.local_kernel import LocalKernel, is_wanted
from elmvar.terms.range_extension import RangeExtension, with_landmarks, with_later_values
from elmvar.terms.term import ResidualTerm
from elmvar.terms.training_rows import pass_rows
from elmvar.uncertainty.held_out import FEW_ROWS, HeldOut
from elmvar.updating.batch import NewRows
from elmvar.updating.recalibration import tested, tracking

_MANY_AWAY = 0.05  # of the rows; a few lie outside the first ones by chance
_KRIGED_ROWS = 3000
_SURPRISE = 2.0  # typical errors, over those that the model expected


def update_regressor(
    ensemble: BlendedEnsemble,
    new: NewRows,
    may_narrow: bool,
    background: Array,
    spread: float,
    settings: Settings,
) -> tuple[BlendedEnsemble, HeldOut]:
    """The model after the new rows, and how it did on them before it learnt them.

    ``background`` holds a few coded rows like those that it has already learnt, and ``spread`` is
    the standard deviation of their targets.
    """
    before = tested(ensemble, new.rows)
    ensemble = ensemble.admitting(np.append(new.rows.y, new.extent))
    fair, noise = before.familiar(), before.moments.noise
    if chosen_by_target(fair, spread):  # their errors all lean one way, and test nothing
        return _with_noise_ranks(_learn(ensemble, new, noise, False), ensemble, background), before
    elsewhere = 2 * len(fair.rows) < len(new.rows)
    surprised = not elsewhere and may_narrow and fair.typical_size() > _SURPRISE
    if (elsewhere or surprised) and len(new.rows) > 1:
        # The old model's errors overstate the new one's, so half is learnt and tested on the rest.
        halfway = _learn(ensemble, new.only(slice(0, None, 2)), noise[::2])
        second = tested(halfway, new.rows.take(slice(1, None, 2)))
        fair = second.familiar()
    if may_narrow and is_wanted(settings) and not _term(ensemble, LocalKernel):
        # The bases cannot grow, so detail that only more rows reveal is left to the local kernel.
        inputs = ensemble.scaling.apply(new.rows.X).inputs
        idle = LocalKernel.empty(ensemble.scaling, inputs, ensemble.domain.effects, settings)
        ensemble = replace(ensemble, residual_terms=(*ensemble.residual_terms, idle))
    learnt = _with_noise_ranks(_learn(ensemble, new, noise), ensemble, background)
    limit = OUTLIER_LIMIT if new.robust else np.inf
    may_narrow &= not elsewhere  # or a quiet new region would narrow the old one's intervals
    return tracking(learnt, fair, limit, may_narrow) if len(fair.rows) else learnt, before


def chosen_by_target(held_out: HeldOut, spread: float) -> bool:
    """Whether the rows are a slice of a table that was sorted by its target.

    Their targets then vary little, and barely follow the predictions: the regression of y on those
    has a slope far below 1. Under a mere shift of the inputs or the level, it stays near 1.
    """
    rows = held_out.rows
    if len(rows) < FEW_ROWS or not np.std(rows.y) < spread / 2**0.5:
        return False
    y, mean = (part - rows.mean(part) for part in (rows.y, held_out.predictive.mean()))
    size = rows.mean(mean**2) + 1e-300
    slope = rows.mean(y * mean) / size
    scatter = rows.mean((y - slope * mean) ** 2) + 1e-300
    return bool(slope < 0.5 and rows.effective_n * size * (1 - slope) ** 2 / scatter > FEW_ROWS)


def _with_noise_ranks(new: BlendedEnsemble, old: BlendedEnsemble, X: Array) -> BlendedEnsemble:
    """The updated model, with the noise model's quantiles of leverage and spread moved down.

    More rows lower both. The noise model reads them by rank, and would lower the noise too.
    """
    after, before = (own.evaluate(X)[1].noise_features() for own in (new, old))
    shifts = np.median(after - before, axis=1, keepdims=True)
    shifts[0] = 0  # the fitted value keeps its meaning
    return replace(new, noise=replace(new.noise, feature_knots=new.noise.feature_knots + shifts))


def _learn(
    ensemble: BlendedEnsemble, new: NewRows, noise: Array, with_neighbours: bool = True
) -> BlendedEnsemble:
    """Fit the range extension, then the members, and then the other residual terms.

    Each learns what those before it leave. The extension comes first, so that values beyond the old
    ranges do not distort the members within them. The local kernel is blended with all the others,
    so they learn without it. ``noise`` holds the sampled rows' variances.
    """
    rows, before, noise = new.rows, ensemble, noise / ensemble.scale**2
    chunks = new.as_chunk().split(block_rows(2 * ensemble.floats_per_row))
    y, weight = np.hstack([_as_learnt(before, chunk, new.robust) for chunk in chunks])
    weight /= new.population.unit
    apart = RangeExtension | LocalKernel | Infill
    others = [term for term in ensemble.residual_terms if not isinstance(term, apart)]
    local, old = _term(before, LocalKernel), _term(before, RangeExtension) or RangeExtension.empty()
    extension = old.advanced(ensemble.scaling, rows.X, y - before.centres(rows.X), weight, noise)
    last = (extension,) if extension.member.rank else ()
    scaling = with_later_values(ensemble.scaling, extension, rows.X)
    features = scaling.apply(rows.X)
    ensemble = replace(
        ensemble,
        preprocessor=replace(ensemble.preprocessor, scaling=scaling),
        domain=with_landmarks(ensemble.domain, features.inputs),
        residual_terms=(*others, *last),
    )
    state = _Pass(ensemble, before, new.population.unit, new.robust)
    bases = [member.layer for member in ensemble.members]
    height = pass_rows(bases, 2 * max(basis.n_neurons for basis in bases))
    ensemble = _with_members(ensemble, new.source.reduce("Fitting", _summarise, state, height), new)
    away = before.domain.outside(before.scaling.apply(rows.X))
    if np.mean(away | extension.ramps.hidden(rows.X.T).any(axis=0)) > _MANY_AWAY:
        ensemble = _with_centres(ensemble, features.inputs, y - ensemble.centres(rows.X), weight)
    old_members = iter(before.members)
    ensemble = _with_each(ensemble, lambda own: with_updated_variance(own, next(old_members)))
    for index, term in enumerate(others):
        errors = y - ensemble.centres(rows.X)
        others[index] = term.updated(rows.X, features, errors, weight, noise)
        ensemble = replace(ensemble, residual_terms=(*others, *last))
    if local and with_neighbours:
        beyond = extension.shift(rows.X, features, y)
        local = local.grown(features.inputs, y - beyond, ensemble.centres(rows.X) - beyond, weight)
    if infill := _term(before, Infill):
        infill = infill.with_rows(rows.X, features, y, weight)
    return replace(ensemble, residual_terms=tuple(filter(None, (*others, local, *last, infill))))


def _term(ensemble: BlendedEnsemble, kind: type[ResidualTerm]) -> Any:
    return next((term for term in ensemble.residual_terms if isinstance(term, kind)), None)


def _with_centres(
    ensemble: BlendedEnsemble, inputs: Array, errors: Array, weight: Array
) -> BlendedEnsemble:
    """Kernels gain centres among rows at which the whole model has these ``errors``."""
    inputs, errors, weight = (part[..., :_KRIGED_ROWS] for part in (inputs, errors, weight))
    y = errors + ensemble.member_weights @ np.array([m.predict(inputs) for m in ensemble.members])

    def followed(member: Member) -> Member:
        if not isinstance(member.layer, KernelBasis):
            return member
        return with_more_centres(member, inputs, y - member.predict(inputs), weight)

    return _with_each(ensemble, followed)


def _with_each(ensemble: BlendedEnsemble, change: Callable[[Member], Member]) -> BlendedEnsemble:
    terms = (replace(term, members=tuple(map(change, term.members))) for term in ensemble.terms)
    return replace(ensemble, terms=tuple(terms))


def _as_learnt(ensemble: BlendedEnsemble, chunk: Chunk, robust: bool) -> tuple[Array, Array]:
    """Standardised targets and their weights, with limits filled in and outliers pulled in."""
    chunk = as_expected(ensemble, chunk) if len(chunk) else chunk
    y = ensemble.preprocessor.standardise(chunk.y[:, 0])
    if robust and len(chunk):
        centre, _, variance = ensemble.standardised_moments(chunk.X)
        y = y.clip(centre - OUTLIER_LIMIT * variance**0.5, centre + OUTLIER_LIMIT * variance**0.5)
    return y, chunk.weights


@dataclass(frozen=True)
class _Pass:
    ensemble: BlendedEnsemble  # with the new extension
    before: BlendedEnsemble
    unit: float
    robust: bool


def _summarise(state: _Pass, chunk: Chunk) -> list[list[Innovation]]:
    ensemble, host = state.ensemble, to_host(chunk)
    if host.weight is not None:
        host = host.take(host.weight > 0)
    y, weight = _as_learnt(to_host(state.before), host, state.robust)
    inputs = beside(ensemble.scaling.apply(host.X).inputs, chunk.X)
    if ensemble.residual_terms and len(host):
        y = y - ensemble.centre_parts(beside(host.X, chunk.X))[1]
    y, weight = beside(y, inputs), beside(weight / state.unit, inputs)
    return [
        innovations(member, inputs, lambda rows, fitted: (y[rows] - fitted, weight[rows]))
        for member in ensemble.members
    ]


def _with_members(
    ensemble: BlendedEnsemble, news: list[list[Innovation]], new: NewRows
) -> BlendedEnsemble:
    """The members after the new rows, with sketches of the old rows and the new together."""
    workers, old = new.source.workers, ensemble.members
    members = ordered_map(lambda m: updated_member(old[m], news[m]), range(len(old)), workers)
    terms = [replace(t, members=tuple(next(members) for _ in t.members)) for t in ensemble.terms]
    ensemble = replace(ensemble, terms=tuple(terms))
    earlier = with_random_probes([sketch for term in terms for sketch in term.sketches])
    # The design effect of a group of g rows is 1 + (g − 1)ρ.
    rows = new.rows
    grouped = ensemble.design_effect > 1 and rows.groups is not None
    size = len(rows) / rows.effective_n
    correlation = min((ensemble.design_effect - 1) / max(size - 1, 1), 1) if grouped else None
    probes = Probes(earlier[0].probes.shape[1], correlation, 0)
    added = sketch_members(new.source, ensemble, rows, new.population, probes)

    def merged(m: int) -> Sketch:
        return (carried_sketch(earlier[m], news[m]) + added[m].expanded()).compact()

    sketches = ordered_map(merged, range(len(old)), workers)
    terms = [replace(t, sketches=tuple(next(sketches) for _ in t.members)) for t in terms]
    return replace(ensemble, terms=tuple(terms))


def weight_unit(ensemble: BlendedEnsemble, seen: Survey, n_rows: int) -> float:
    """The raw weight of an independent row. Format 1 lacks it: an average row's then stands in."""
    if ensemble.weight_unit is not None:
        return ensemble.weight_unit
    weights, squares = seen.sample.sums.T
    if not np.array_equal(weights, squares):
        raise ValueError(
            "This model was saved in format 1, which lacks the scale of its weights. Update "
            "it without weights, or fit it again."
        )
    # The first whitened feature is the intercept's: 1 over the root of a cell's total weight.
    intercepts = ensemble.members[0].whitening[:, 0, 0].astype(float)
    return float(n_rows / np.sum(intercepts**-2))
