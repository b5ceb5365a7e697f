"""Choose the scaling, the target's transform and the families, on a bounded sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.sample import Sampled
from elmvar.data.scaling import Scaling
from elmvar.linalg.backend import Array
from elmvar.terms.drawing import Recipe, draw
from elmvar.terms.family import Family, blend, judge, sample_grams

TUNING_ROWS = 3000
CELL_ROWS = 80  # independent rows that a local member's cell should hold
LOCAL_NEURONS = 32
_TRIAL_NEURONS = 112
_LOCAL_TRIALS = 4  # one local member is erratic; their worth shows in an average
_METRIC_ROUNDS = 6
_GRADIENT_ROWS = 768
_GRADIENT_PENALTY = 1e-6  # a looser fit has wild gradients across collinear inputs


@dataclass(frozen=True)
class Trial:
    """Standardised rows under one scaling, on which recipes are tried."""

    rows: Sampled
    scaling: Scaling
    inputs: Array
    seed: int

    @staticmethod
    def of(rows: Sampled, scaling: Scaling, seed: int) -> "Trial":
        return Trial(rows, scaling, scaling.apply(rows.X).inputs, seed)

    def run(self, recipe: Recipe, n_members: int = 1, stream: int = 0) -> Family:
        """Recipes on one ``stream`` share random draws, which steadies their comparison."""
        rng = np.random.default_rng([self.seed, stream])
        layers = [draw(recipe, self.inputs, rng) for _ in range(n_members)]
        grams = sample_grams(layers, self.rows, self.inputs)
        return judge(recipe, layers, grams, self.rows, self.inputs)

    def improves(self, family: Family, on: Family) -> bool:
        """Whether the held-out error fell by more than one further parameter gains by chance."""
        return family.loss < on.loss * (1 - min(max(3 / self.rows.evidence, 0.004), 0.06))

    def sparse(self, ranked: bool = False, odds: Array | None = None) -> Recipe:
        """The recipe that suits most tables, and that the others vary."""
        view = self.scaling.view(ranked)
        owners = self.scaling.owners()[view]
        size = int(np.clip(0.6 * len(self.rows), 32, _TRIAL_NEURONS))
        even = np.ones(owners.max() + 1)
        return Recipe(
            "sparse", view, owners, even if odds is None else odds, None, "gaussian", 1.0, size
        )

    def gradients(self, family: Family) -> Array:
        """The family's gradient in the features that it sees, (v, rows)."""
        inputs = self.inputs[:, :_GRADIENT_ROWS]
        total = np.zeros(inputs.shape)
        for member in family.members(_GRADIENT_PENALTY):
            layer = member.layer
            for cell, rows in layer.split(inputs):
                weighted = layer.weights[cell].T * member.output_weights[cell]
                total[:, rows] += weighted @ layer.slopes(inputs[:, rows], cell)
        return np.asarray(total[family.recipe.view] / len(family.layers))

    def effects(self, family: Family) -> Array:
        """About how much of the target's variance each column moves."""
        view, owners = family.recipe.view, family.recipe.owners
        squares = np.mean(self.gradients(family) ** 2, axis=1) * self.inputs[view].var(axis=1)
        return np.bincount(owners, squares)

    def shuffled_effect(self, family: Family, owner: int) -> float:
        """The same for a category, where a gradient means little: by shuffling its levels."""
        inputs = self.inputs[:, :_GRADIENT_ROWS]
        shuffled, own = inputs.copy(), np.flatnonzero(self.scaling.owners() == owner)
        shuffled[own] = np.roll(inputs[own], 1, axis=1)
        changes = [member.predict(shuffled) - member.predict(inputs) for member in family.members()]
        return float(np.mean(np.mean(changes, axis=0) ** 2) / 2)


@dataclass(frozen=True)
class Tuned:
    """The candidates, their weights in a blend, and each column's effect."""

    families: Sequence[Family]
    weights: Array
    effects: Array

    @property
    def odds(self) -> Array:
        """Those of picking each column, as the sparse family found them."""
        return next(
            family.recipe.odds for family in self.families if family.recipe.name == "sparse"
        )

    @property
    def errors(self) -> Array:
        """The blend's held-out errors."""
        return np.asarray(self.weights @ [family.errors.mean(axis=0) for family in self.families])


def pilot(trial: Trial) -> Family:
    """A quick fit, to compare scalings and transforms by."""
    return trial.run(trial.sparse(), n_members=1 + (len(trial.rows) < 1000))


def prefers_log(rows: Sampled, plain: Array, logged: Array, *, slack: float) -> bool:
    """Whether log y is clearly the likelier scale, and predicts y within ``slack`` times as well.

    ``rows.y`` is in its own units, and the held-out errors are of y and of log y.
    """
    typical = np.exp(rows.mean(np.log(rows.y)))  # the Jacobian of the transform
    clearly = 0.95 - min(rows.evidence**-0.5, 0.2)
    likelier = typical * rows.mean(np.abs(logged)) < clearly * rows.mean(np.abs(plain))
    # Values near zero give the log a long left tail, and its fit then says little of the mean.
    spread, ratios = rows.mean(logged**2), np.exp(logged - logged.max())
    if spread > max(0.5, 2 * (rows.mean(ratios**2) / rows.mean(ratios) ** 2 - 1)):
        return False
    undone = rows.y * np.expm1(-np.maximum(logged, -50))
    return bool(likelier and rows.mean(np.abs(undone)) < slack * rows.mean(np.abs(plain)))


def tune(trial: Trial, first: Family) -> Tuned:
    """Try smooth, sparse and local families, starting from the pilot ``first``."""
    smooth = _smooth(trial, first)
    sparse = _sparse(trial, first, smooth)
    odds = sparse.recipe.odds
    steps = replace(trial.sparse(True, odds), name="steps", activation="tanh", slope=4.0)
    rough = replace(smooth.recipe, name="rough", activation="relu", slope=1.0)
    families = [smooth, sparse, trial.run(steps, stream=2), trial.run(rough, stream=3)]
    if (depth := local_depth(min(trial.rows.evidence, len(trial.rows)))) > 1:
        local: dict[str, Any] = {"n_neurons": LOCAL_NEURONS, "depth": depth}
        families += [
            _local(trial, replace(steps, name="local steps", **local)),
            trial.run(replace(smooth.recipe, name="local smooth", slope=0.7, **local), 3, stream=5),
        ]
    best = min(smooth, sparse, key=lambda family: family.loss)
    effects = trial.effects(best)
    for owner in range(len(trial.scaling.signals), len(effects)):
        effects[owner] = trial.shuffled_effect(best, owner)
    return Tuned(families, blend(families, trial.rows), effects)


def local_depth(evidence: float) -> int:
    return max(round(np.log2(evidence / CELL_ROWS)), 0)


def _odds(effects: Array, power: float) -> Array:
    """Odds of picking each column. The floor leaves a weak column the chance to show its worth."""
    relative = (effects / max(effects.max(), 1e-30)) ** power
    return np.asarray(relative + 0.1 / len(effects))


def _smooth(trial: Trial, first: Family) -> Family:
    """Dense neurons under a metric learnt from the outer products of the fit's own gradients."""
    base = replace(first.recipe, name="smooth", slope=0.6)
    size = len(base.view)
    best = latest = trial.run(replace(base, metric=np.ones(size)), stream=1)
    full = trial.rows.evidence >= 15 * size
    for _ in range(_METRIC_ROUNDS * (size > 1)):
        metric = _metric(trial.gradients(latest), base.owners, full)
        odds = _odds(trial.effects(latest), 0.5)
        previous, latest = latest, trial.run(replace(base, metric=metric, odds=odds), stream=1)
        best = min(best, latest, key=lambda family: family.loss)
        if not trial.improves(latest, previous):
            break
    return _best_slope(trial, best, stream=1)


def _metric(gradients: Array, owners: Array, full: bool) -> Array:
    """A category's levels share one scale. One each would learn their effects, and hide that."""
    floor = 1e-3 * np.mean(gradients**2) + 1e-30
    sizes, squares = np.bincount(owners), np.mean(gradients**2, axis=1)
    levels = sizes[owners] > 2
    squares[levels] = (np.bincount(owners, squares) / sizes)[owners[levels]]
    if not full:
        scales = np.sqrt(squares + floor)
        return np.asarray(scales / scales.max())
    products = gradients @ gradients.T / gradients.shape[1] * np.outer(~levels, ~levels)
    np.fill_diagonal(products, squares)
    values, vectors = np.linalg.eigh(products)
    scales = np.sqrt(np.maximum(values, 0) + floor)
    return np.asarray((vectors * scales / scales.max()) @ vectors.T)


def _sparse(trial: Trial, first: Family, smooth: Family) -> Family:
    """Sparse neurons, on the columns that matter if that helps."""
    best, guide = first, min(first, smooth, key=lambda family: family.loss)
    for _ in range(3 * (len(first.recipe.odds) > 3)):
        focused = replace(first.recipe, odds=_odds(trial.effects(guide), 0.4))
        guide = trial.run(focused, len(first.layers))
        if not trial.improves(guide, best):
            break
        best = guide
    return _best_slope(trial, best, stream=0)


def _local(trial: Trial, recipe: Recipe) -> Family:
    """Cut most finely along the columns in which the fit's slope changes most."""
    best = latest = trial.run(recipe, _LOCAL_TRIALS, stream=4)
    for _ in range(3 * (len(recipe.odds) > 1 and len(trial.rows) >= 1500)):
        changes = trial.gradients(latest).var(axis=1) * trial.inputs[recipe.view].var(axis=1)
        odds = _odds(np.bincount(recipe.owners, changes), 1.0)
        latest = trial.run(replace(recipe, odds=odds), _LOCAL_TRIALS, stream=4)
        if latest.loss > 1.01 * best.loss:
            break
        best = min(best, latest, key=lambda family: family.loss)
    return best


def _best_slope(trial: Trial, best: Family, stream: int) -> Family:
    """Walk up, or else down, in factors of about two while the error clearly falls."""
    start = best
    for factor, steps in ((2.2, 5), (1 / 2.2, 2)):
        for _ in range(steps):
            recipe = replace(best.recipe, slope=best.recipe.slope * factor)
            tried = trial.run(recipe, len(best.layers), stream)
            if not trial.improves(tried, best):
                break
            best = tried
        if best is not start:
            break
    return best
