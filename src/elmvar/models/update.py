"""`ELMRegressor.partial_fit` for one target: test on the new rows, and then learn them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx

from elmvar.data.sample import Population, SampledRows
from elmvar.data.sources import Chunk, LocalSource, Source
from elmvar.linalg.backend import Array, beside, to_host
from elmvar.linalg.hashing import mix, random_signs
from elmvar.linalg.memory import block_rows
from elmvar.linalg.recursive import Innovation, carried_sketch, innovations, updated_member
from elmvar.linalg.sketch import Sketch
from elmvar.linalg.workers import ordered_map
from elmvar.models.blend import BlendedEnsemble
from elmvar.models.outliers import OUTLIER_LIMIT
from elmvar.models.recalibration import Trial, known_variance, tracking
from elmvar.models.sampling_variance import Probes, sketch_members
from elmvar.models.training import pass_rows
from elmvar.terms.frontier import Frontier, with_later_values
from elmvar.uncertainty.domain import ApplicabilityDomain

_MAX_LANDMARKS = 512
_FEWEST_PROBES = 256


@dataclass(frozen=True)
class NewRows:
    """One target's new rows: all of them in ``source``, and a sample in ``rows``."""

    source: Source
    rows: SampledRows  # weighted as the model's own rows were
    population: Population
    target: int
    robust: bool

    @staticmethod
    def of(
        source: Source,
        sampled: tuple[SampledRows, Population],
        unit: float,
        target: int,
        robust: bool,
    ) -> "NewRows":
        rows, population = sampled
        factor = population.unit / unit
        rows = replace(rows, weight=factor * rows.weight, held=factor * rows.held)
        return NewRows(source, rows, replace(population, unit=unit, complete=False), target, robust)

    def sampled(self) -> Chunk:
        rows = self.rows
        y_std, censored = (
            own if own is None else own[:, None] for own in (rows.y_std, rows.censored)
        )
        weight = rows.weight * self.population.unit
        return Chunk(rows.X, rows.y[:, None], weight, rows.groups, y_std, censored)

    def only(self, part: slice) -> "NewRows":
        """As if there were no other rows than these, of the sample."""
        fewer = replace(self, rows=self.rows.take(part), target=0)
        source = LocalSource(
            lambda: iter([fewer.sampled()]), self.source.workers, self.source.device
        )
        return replace(fewer, source=source)


def update_regressor(
    ensemble: BlendedEnsemble, new: NewRows, may_narrow: bool
) -> tuple[BlendedEnsemble, Trial]:
    """The model after the new rows, and how it did on them before it learnt them."""
    before = Trial.of(ensemble, new.rows)
    fair = before.take(~before.moments.extrapolating)
    if 2 * len(fair.rows) < len(new.rows) and len(new.rows) > 1:
        # Errors in a new region say nothing of a model that knows it. So one half tests the other.
        halfway = _learn(ensemble, new.only(slice(0, None, 2)))
        second = Trial.of(halfway, new.rows.take(slice(1, None, 2)))
        fair = second.take(~second.moments.extrapolating)
    learnt = _learn(ensemble, new)
    limit = OUTLIER_LIMIT if new.robust else np.inf
    return tracking(learnt, fair, limit, may_narrow) if len(fair.rows) else learnt, before


def _learn(ensemble: BlendedEnsemble, new: NewRows) -> BlendedEnsemble:
    """The frontier takes what it can of new values, so that they disturb the members least.

    The members come next, and the other residual terms take what is still left.
    """
    rows, before = new.rows, ensemble
    others = [term for term in ensemble.residual_terms if not isinstance(term, Frontier)]
    old = next((t for t in ensemble.residual_terms if isinstance(t, Frontier)), Frontier.empty())
    frontier = old.advanced(ensemble.scaling, rows.X, *_errors(before, before, new))
    last = (frontier,) if frontier.member.rank else ()
    scaling = with_later_values(ensemble.scaling, frontier, rows.X)
    features = scaling.apply(rows.X)
    ensemble = replace(
        ensemble,
        preprocessor=replace(ensemble.preprocessor, scaling=scaling),
        domain=_with_landmarks(ensemble.domain, features.inputs),
        residual_terms=(*others, *last),
    )
    state = _Pass(ensemble, before, new.population.unit, new.target, new.robust)
    bases = [member.layer for member in ensemble.members]
    height = pass_rows(bases, 2 * max(basis.n_neurons for basis in bases))
    ensemble = _with_members(ensemble, new.source.reduce("Fitting", _summarise, state, height), new)
    for index, term in enumerate(others):
        others[index] = term.updated(rows.X, features, *_errors(ensemble, before, new))
        ensemble = replace(ensemble, residual_terms=(*others, *last))
    return ensemble


def _errors(
    ensemble: BlendedEnsemble, before: BlendedEnsemble, new: NewRows
) -> tuple[Array, Array, Array]:
    """The standardised errors at the sampled rows, with their weights and noise variances."""
    parts = []
    for chunk in new.sampled().split(block_rows(2 * ensemble.floats_per_row)):
        y, factor = _as_learnt(before, chunk, 0, new.robust)
        centre, noise, _ = ensemble.standardised_moments(chunk.X)
        parts.append([y - centre, factor, noise])
    errors, factor, noise = np.hstack(parts)
    return errors, factor * new.rows.weight, noise


def _as_learnt(
    ensemble: BlendedEnsemble, chunk: Chunk, target: int, robust: bool
) -> tuple[Array, Array]:
    """Standardised targets, and factors on their weights, given what the model expects of them.

    A limit becomes the expected value beyond it, an outlier is pulled in, and a row weighs less
    for its known error.
    """
    units, given = ensemble.preprocessor, chunk.y[:, target]
    y, factor = units.standardise(given), np.ones(len(chunk))
    if not len(chunk) or not (robust or chunk.y_std is not None or chunk.censored is not None):
        return y, factor
    centre, noise, variance = ensemble.standardised_moments(chunk.X)
    if chunk.y_std is not None:
        known = known_variance(given, chunk.y_std[:, target], units.log) / units.scale**2
        factor, variance = noise / (noise + known), variance + known
    std = np.sqrt(variance)
    if chunk.censored is not None:
        side = chunk.censored[:, target]
        mills = (2 / np.pi) ** 0.5 / erfcx(side * (y - centre) / std / 2**0.5)
        y = np.where(side, centre + side * std * mills, y)
    reach = OUTLIER_LIMIT * std if robust else np.inf
    return y.clip(centre - reach, centre + reach), factor


@dataclass(frozen=True)
class _Pass:
    ensemble: BlendedEnsemble  # with the new frontier
    before: BlendedEnsemble
    unit: float
    target: int
    robust: bool


def _summarise(state: _Pass, chunk: Chunk) -> list[list[Innovation]]:
    ensemble, host = state.ensemble, to_host(chunk)
    if host.weight is not None:
        host = host.take(host.weight > 0)
    y, weight = _as_learnt(to_host(state.before), host, state.target, state.robust)
    weight *= (1 if host.weight is None else host.weight) / state.unit
    features = ensemble.scaling.apply(host.X)
    inputs = beside(features.inputs, chunk.X)
    if ensemble.residual_terms and len(host):
        predictions = np.array([to_host(member.predict(inputs)) for member in ensemble.members])
        centre = ensemble.member_weights @ predictions
        for term in ensemble.residual_terms:
            shift = term.shift(host.X, features, centre)
            centre, y = centre + shift, y - shift
    y, weight = beside(y, inputs), beside(weight, inputs)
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
    earlier = _with_random_probes([sketch for term in terms for sketch in term.sketches])
    # The design effect of a group of g rows is 1 + (g − 1)ρ.
    rows = new.rows
    grouped = ensemble.design_effect > 1 and rows.groups is not None
    size = len(rows) / rows.effective_n
    correlation = min((ensemble.design_effect - 1) / max(size - 1, 1), 1) if grouped else None
    probes = Probes(earlier[0].probes.shape[1], correlation, new.target)
    added = sketch_members(new.source, ensemble, rows, new.population, probes)

    def merged(m: int) -> Sketch:
        return (carried_sketch(earlier[m], news[m]) + added[m].expanded()).compact()

    sketches = ordered_map(merged, range(len(old)), workers)
    terms = [replace(t, sketches=tuple(next(sketches) for _ in t.members)) for t in terms]
    return replace(ensemble, terms=tuple(terms))


def _with_random_probes(sketches: list[Sketch]) -> list[Sketch]:
    """A small fit gave each row a probe of its own. More rows can only be added to random ones."""
    sketches = [sketch.expanded() for sketch in sketches]
    first = sketches[0]
    count = first.probes.shape[1]
    # Random signs make each probe's squares sum to about the trace, and these do so together.
    if count >= _FEWEST_PROBES and np.sum(first.probes**2) > 2 * np.trace(first.own.sum(axis=0)):
        return sketches
    signs = random_signs(mix(np.arange(count, dtype=np.uint64)), _FEWEST_PROBES).T
    return [Sketch(sketch.own, signs @ sketch.probes) for sketch in sketches]


def _with_landmarks(domain: ApplicabilityDomain, inputs: Array) -> ApplicabilityDomain:
    """The domain, with a landmark at each row that no other one is near."""
    nearest, picks = domain.squared_distances(inputs).min(axis=0), []
    rows = inputs[: domain.landmarks.shape[1]]
    while (
        len(domain.landmarks) + len(picks) < _MAX_LANDMARKS and nearest.max() > domain.radius**2 / 2
    ):
        picks.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, np.sum((rows - rows[:, picks[-1:]]) ** 2, axis=0))
    return replace(domain, landmarks=np.vstack([domain.landmarks, rows[:, picks].T]))
