"""Tune, fit and calibrate one blend of families. The passes over all rows are the caller's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from elmvar.data.sample import Sampled
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.scaling import Scaling
from elmvar.linalg.backend import Array
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Layer
from elmvar.linalg.memory import require_memory
from elmvar.models.blend import BlendedEnsemble, Territory
from elmvar.models.noise_fit import Errors, fit_noise, with_gap_costs
from elmvar.models.sizing import model_bytes, plan_families
from elmvar.progress import report
from elmvar.terms.drawing import Recipe, draw
from elmvar.terms.family import Family, blend, judge, sample_grams
from elmvar.terms.neurons import TUNING_ROWS, Trial, Tuned, pilot, prefers_log, tune
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.noise import Consensus
from elmvar.uncertainty.shared_noise import SharedNoise

_LANDMARKS = 256
_SMOOTH_LEVERAGE = 0.1
_MIN_EFFECT = 0.02  # a column that seemed idle may still matter where training never went


@dataclass(frozen=True)
class Plan:
    """`ELMRegressor`'s settings, checked, and what it knows of the columns."""

    n_members: int | None
    n_neurons: int | None
    noise: str
    log: bool | None  # None leaves it to the data
    bounds: tuple[float | None, float | None]
    robust: bool
    text: tuple[int, ...]
    dates: tuple[int, ...]
    budget: float  # bytes for one target's model
    workers: int
    seed: int


@dataclass(frozen=True)
class Units:
    """How raw columns and the target become what the members see."""

    scaling: Scaling
    log: bool
    offset: float
    scale: float

    @staticmethod
    def of(scaling: Scaling, log: bool, rows: Sampled) -> "Units":
        y = np.log(rows.y) if log else rows.y
        offset = float(y[0] + rows.mean(y - y[0]))
        size = float(np.abs(y - offset).max())
        scale = size * float(np.sqrt(rows.mean(((y - offset) / size) ** 2))) if size else 0.0
        return Units(scaling, log, offset, scale or 1e-6 * abs(offset) or 1e-6)

    def standardise(self, y: Array) -> Array:
        return np.asarray(((np.log(y) if self.log else y) - self.offset) / self.scale)


# Gram matrices over all the rows, when those are more than the sample.
GramPass: TypeAlias = Callable[[Units, Sequence[Layer]], list[list[Gram]]]


@dataclass(frozen=True)
class Draft:
    """An ensemble before its final calibration, with its held-out results at the sampled rows."""

    ensemble: BlendedEnsemble
    units: Units
    families: Sequence[Family]
    shared: SharedNoise
    centre: Array  # standardised, as are the variances
    noise: Array
    variance: Array  # of a new observation

    def at(self, X: Array) -> tuple[Array, Array, Array]:
        """The same three at rows that the fit did not see."""
        features, consensus = self.ensemble.consult(X)
        noise = self.ensemble.noise_variance(features, consensus)
        variance = noise + self.ensemble.confidence_variance(features, consensus, noise)
        return consensus.centre, noise, variance


def fit_draft(
    rows: Sampled, ranges: Array, plan: Plan, n_distinct: float, all_rows: GramPass | None = None
) -> Draft:
    """``rows.y`` is in its own units, and ``ranges`` (2, d) holds the columns' extremes."""
    report("Tuning", 0, None)
    subsample = rows.take(slice(TUNING_ROWS))
    units, trial, tuned = _tune_in_best_units(rows, subsample, ranges, plan)
    growth = max(n_distinct / len(subsample), 1)
    planned = plan_families(tuned, growth, plan.n_members, plan.n_neurons, plan.budget)
    _check_memory(planned, rows, plan)

    rows = rows.with_target(units.standardise(rows.y))
    features = units.scaling.apply(rows.X)
    rng = np.random.default_rng([plan.seed, 100])
    drawn = [[draw(recipe, features.inputs, rng) for _ in range(n)] for recipe, n in planned]
    layers = [layer for family in drawn for layer in family]
    if all_rows:
        grams = all_rows(units, layers)
    else:
        grams = sample_grams(layers, rows, features.inputs, plan.workers)
    report("Calibrating", 0, None)
    families = []
    for (recipe, count), family in zip(planned, drawn, strict=True):
        families.append(judge(recipe, family, grams[:count], rows, features.inputs, plan.workers))
        del grams[:count]
    weights = blend(families, rows)
    families = [family for family, weight in zip(families, weights, strict=True) if weight]
    weights, sizes = weights[weights > 0], np.array([len(family.layers) for family in families])

    predictions = rows.y - np.concatenate([family.errors for family in families])
    tuned_leverage = float(weights @ [f.tuned_leverage(rows, n_distinct) for f in families])
    members = tuple(member for family in families for member in family.members())
    shared = SharedNoise.of(
        rows,
        weights @ [family.errors.mean(axis=0) for family in families],
        [members[last] for last in np.cumsum(sizes) - 1],
        weights,
        features.inputs,
        len(rows) / n_distinct,
    )
    leverage = weights @ [family.leverage for family in families] + tuned_leverage
    leverage *= shared.design_effect
    consensus = Consensus.of(predictions, leverage, sizes, weights)
    effects = np.clip(tuned.effects, _MIN_EFFECT, 1)
    size = np.abs(rows.y - consensus.centre)
    if any(signal.gaps for signal in units.scaling.signals):
        units = replace(units, scaling=with_gap_costs(units.scaling, rows, size))
        features = units.scaling.apply(rows.X)
    # Beside the inputs, a held-out prediction betrays its row's target by where it leaves the
    # fitted curve. The curve itself betrays little, unless single rows shape it.
    if rows.groups is None and rows.mean(leverage * rows.held) < _SMOOTH_LEVERAGE:
        curves = np.array([member.predict(features.inputs) for member in members])
        clues = Consensus.of(curves, leverage, sizes, weights).clues()
    else:
        clues = consensus.clues()
    errors = Errors(rows, size, consensus, clues, effects @ features.doubt + features.gap_noise)
    base = trial.sparse(ranked=True, odds=tuned.odds)
    noise_model, noise = fit_noise(errors, features.inputs, base, plan.noise, rng)
    noise += features.gap_noise
    ensemble = BlendedEnsemble(
        units.scaling,
        members,
        tuple(sizes.tolist()),
        tuple(weights.tolist()),
        units.offset,
        units.scale,
        tuned_leverage,
        shared.design_effect,
        noise_model,
        1.0,
        _territory(features.inputs[units.scaling.view(ranked=False)], effects),
        Outcome.gaussian(rows.evidence),
    )
    variance = noise + ensemble.confidence_variance(features, consensus, noise)
    return Draft(ensemble, units, families, shared, consensus.centre, noise, variance)


def _tune_in_best_units(
    rows: Sampled, subsample: Sampled, ranges: Array, plan: Plan
) -> tuple[Units, Trial, Tuned]:
    """Warp skewed columns, and take the target's log, where the held-out errors favour it."""
    scalings = [learn_scaling(rows.X, ranges, plan.text, plan.dates, warp=True)]
    if any(signal.width for signal in scalings[0].signals):
        scalings.append(learn_scaling(rows.X, ranges, plan.text, plan.dates, warp=False))

    def piloted(log: bool) -> tuple[Units, Trial, Family]:
        found = []
        for scaling in scalings:
            units = Units.of(scaling, log, rows)
            standardised = subsample.with_target(units.standardise(subsample.y))
            trial = Trial.of(standardised, scaling, plan.seed)
            found.append((units, trial, pilot(trial)))
        # Warping is the safer of the two outside the bulk of the data, so it wins a close call.
        return found[-1] if found[-1][2].loss < 0.95 * found[0][2].loss else found[0]

    options = [piloted(bool(plan.log))]
    if plan.log is None and rows.y.max() > 2 * rows.y.min():
        options.append(piloted(True))
        errors = (units.scale * first.errors.mean(axis=0) for units, _, first in options)
        if not prefers_log(subsample, *errors, slack=1.5):
            options.pop()
    tuned = [(units, trial, tune(trial, first)) for units, trial, first in options]
    errors = (units.scale * found.errors for units, _, found in tuned)
    return tuned[-1] if len(tuned) > 1 and prefers_log(subsample, *errors, slack=1.05) else tuned[0]


def _check_memory(planned: Sequence[tuple[Recipe, int]], rows: Sampled, plan: Plan) -> None:
    copies = (3 + plan.workers) * (1 if rows.groups is None else 3)
    model = sum(count * model_bytes(recipe) for recipe, count in planned) / 8
    paths = 60 * max(count for _, count in planned) + 3 * max(r.width for r, _ in planned)
    require_ensemble_memory(copies * model + paths * len(rows))


def require_ensemble_memory(floats: float) -> None:
    remedy = "Lower n_members or n_neurons, or leave them unset."
    require_memory(floats, "Fitting so large an ensemble", remedy)


def _territory(inputs: Array, effects: Array) -> Territory:
    """Landmarks by farthest-point traversal, so that thin parts of the data have some too."""
    rows = inputs[:, :4096]
    norms = np.sum(rows**2, axis=0)
    picks, reaches, nearest = [0], [0.0], np.full(rows.shape[1], np.inf)
    while len(picks) < min(_LANDMARKS, rows.shape[1]):
        nearest = np.minimum(nearest, norms + norms[picks[-1]] - 2 * rows[:, picks[-1]] @ rows)
        picks.append(int(np.argmax(nearest.round(9))))
        reaches.append(float(max(nearest[picks[-1]], 0)))
    territory = Territory(rows[:, picks].T.copy(), 0.0, effects)
    # How far a row may be from the others: most landmarks have a neighbour that near.
    apart = np.sort(territory.squared_distances(rows), axis=1)[:, min(1, rows.shape[1] - 1)]
    squared = max(reaches[-1], float(np.quantile(apart, 0.95)), 0.01)
    return replace(territory, radius=1.3 * squared**0.5)
