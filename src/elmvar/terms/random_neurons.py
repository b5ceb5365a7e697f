"""Random neurons: a search among their kinds on part of the sample, and their final sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.linalg.sketch import PROBES
from elmvar.neurons.drawing import MAX_FAN_IN, LayerSpec, draw
from elmvar.neurons.layer import Layer
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import require_memory
from elmvar.settings import Settings
from elmvar.terms.term import (
    MOST_FEATURES,
    Term,
    TermFit,
    TuningData,
    beats_chance,
    blend_weights,
    permutation_effects,
    relevance,
)

# The sizes, slopes, powers and margins here were chosen with the benchmark sets in view.
_TRIAL_NEURONS, _NEURONS_PER_ROW = (32, 112), 0.6  # enough to rank the kinds, and quick to solve
_STEADY_ROWS = 1000  # with fewer, one member's error is erratic, and two are averaged
_SMOOTH_SLOPE, _STEP_SLOPE = 0.6, 4.0  # the other kinds start at 1
_SLOPE_FACTOR = 2.2
_MOST_ROUNDS = 6  # of any one kind of tuning, which goes on while it beats chance
_ROWS_PER_DIMENSION = 15  # for a full metric; with fewer it fits noise, and stays diagonal
_METRIC_FLOOR = 1e-3  # of the mean squared gradient, so that no direction is lost for good
_ODDS_FLOOR = 0.1  # shared among the columns: a weak one keeps the chance to show its worth
_GRADIENT_ROWS = 768  # which put a mean squared gradient within about 5%
_GRADIENT_PENALTY = 1e-6  # a looser fit has wild gradients across collinear inputs
# The search saw the rows that are held out, so their squared errors fall short, as if it had fitted
# so many parameters. It is a fit to simulations with 2 to 15 inputs.
PARAMETERS_PER_INPUT = 5
MODEL_BYTES = 20e6  # for the terms of all targets; whole kernels come on top
SHARING_TARGETS = 8  # beyond so many, a target's share of those bytes shrinks no further
_MOST_MEMBERS = 16  # beyond so many, the weight variance is a small part of the error
LEAST_NEURONS = 16  # to which a member may shrink to fit the bytes

# These were chosen by trial, with the benchmark sets in view.
_LEAST_SHARE = 0.07  # of the search's blend, for a kind to be fitted to all rows
# Neurons for each degree of freedom, and so many more if the trial used all that it had.
_PER_FREEDOM, _PER_FREEDOM_IF_FULL = 2, 3
# A member's width is capped by n and by √n. The second cap always allows so many.
_PER_ROW, _PER_ROOT_ROW, _ALLOWED_BY_ROOT = 1.5, 7, 224


def random_term(spec: LayerSpec, count: int, inputs: Array, rng: np.random.Generator) -> Term:
    """``count`` members, drawn to ``spec`` and placed on ``inputs``."""
    description = {"name": spec.name, "neurons": spec.n_neurons}
    description |= {"activation": spec.activation, "slope": spec.slope}
    learnt = len(spec.odds) if spec.metric is not None and spec.metric.ndim == 2 else 0
    return Term([draw(spec, inputs, rng) for _ in range(count)], description, learnt)


@dataclass(frozen=True)
class NeuronTrial:
    """A kind of random neurons, fitted to the search's rows."""

    spec: LayerSpec
    fit: TermFit

    @property
    def loss(self) -> float:
        return self.fit.loss

    @property
    def size(self) -> int:
        return len(self.fit.errors)


@dataclass(frozen=True)
class Pilot:
    """What the search found, which guides every term."""

    preprocessor: Preprocessor
    trials: Sequence[NeuronTrial]  # the best of each kind
    weights: Array  # theirs, in a blend
    effects: Array  # about how much of the target's variance each column moves
    noise_spec: LayerSpec  # sparse neurons on the columns that matter, for the noise model

    @property
    def errors(self) -> Array:
        """The blend's held-out errors."""
        return np.asarray(self.weights @ [trial.fit.errors.mean(axis=0) for trial in self.trials])


@dataclass(frozen=True)
class Search:
    data: TuningData

    def first(self) -> NeuronTrial:
        """A quick fit, to compare scalings and transforms by."""
        return self.trial(self.sparse(), n_members=1 + (len(self.data.rows) < _STEADY_ROWS))

    def run(self, first: NeuronTrial) -> Pilot:
        """Try smooth, sparse, stepped and rough neurons, starting from the trial ``first``."""
        smooth = _smooth(self, first)
        sparse = _sparse(self, first, smooth)
        odds = sparse.spec.odds
        steps = replace(self.sparse(True, odds), name="steps", activation="tanh", slope=_STEP_SLOPE)
        rough = replace(smooth.spec, name="rough", activation="relu", slope=1.0)
        trials = [smooth, sparse, self.trial(steps, stream=2), self.trial(rough, stream=3)]
        best = min(smooth, sparse, key=lambda trial: trial.loss)
        effects = self.effects(best)
        effects[len(self.data.preprocessor.scaling.signals) :] = self.category_effects(best)
        weights = blend_weights([trial.fit for trial in trials], self.data.rows)
        return Pilot(self.data.preprocessor, trials, weights, effects, self.sparse(True, odds))

    def trial(self, spec: LayerSpec, n_members: int = 1, stream: int = 0) -> NeuronTrial:
        """Trials on one ``stream`` share random draws, which steadies their comparison."""
        rng = np.random.default_rng([self.data.seed, stream])
        term = random_term(spec, n_members, self.data.inputs, rng)
        return NeuronTrial(spec, term.fit(self.data.grams(term.bases), self.data))

    def improves(self, trial: NeuronTrial, on: NeuronTrial) -> bool:
        return beats_chance(on.loss, trial.loss, self.data.rows.effective_n)

    def sparse(self, ranked: bool = False, odds: Array | None = None) -> LayerSpec:
        """The spec that suits most tables, and that the others vary."""
        view = self.data.preprocessor.scaling.view(ranked)
        owners = self.data.preprocessor.scaling.owners()[view]
        size = int(np.clip(_NEURONS_PER_ROW * len(self.data.rows), *_TRIAL_NEURONS))
        even = np.ones(owners.max() + 1)
        return LayerSpec(
            "sparse", view, owners, even if odds is None else odds, None, "gaussian", 1.0, size
        )

    def gradients(self, trial: NeuronTrial) -> Array:
        """The trial's gradient in the features that it sees, (v, rows)."""
        inputs = self.data.inputs[:, :_GRADIENT_ROWS]
        total = np.zeros(inputs.shape)
        for member in trial.fit.members(_GRADIENT_PENALTY):
            layer = member.layer
            assert isinstance(layer, Layer)
            total += (layer.weights[0].T * member.output_weights[0]) @ layer.slopes(inputs)
        return np.asarray(total[trial.spec.view] / trial.size)

    def effects(self, trial: NeuronTrial) -> Array:
        """E[(∂f/∂x)²]·Var x for each column: about how much of the target's variance it moves."""
        view, owners = trial.spec.view, trial.spec.owners
        squares = np.mean(self.gradients(trial) ** 2, axis=1) * self.data.inputs[view].var(axis=1)
        return np.bincount(owners, squares)

    def category_effects(self, trial: NeuronTrial) -> Array:
        """The same for each category, where a gradient means little: by shuffling its levels."""
        scaling, members = self.data.preprocessor.scaling, trial.fit.members()
        return permutation_effects(
            lambda inputs: np.mean([member.predict(inputs) for member in members], axis=0),
            self.data.inputs[:, :_GRADIENT_ROWS],
            scaling.owners(),
            range(len(scaling.signals), len(scaling.signals) + len(scaling.categories)),
        )


def _odds(effects: Array) -> Array:
    """Odds of picking each column, which follow the standard deviation that it causes."""
    return np.asarray(relevance(effects) ** 2 + _ODDS_FLOOR / len(effects))


def _smooth(search: Search, first: NeuronTrial) -> NeuronTrial:
    """Dense neurons under a metric learnt from the outer products of the fit's own gradients."""
    base = replace(first.spec, name="smooth", slope=_SMOOTH_SLOPE)
    size = len(base.view)
    best = latest = search.trial(replace(base, metric=np.ones(size)), stream=1)
    full = search.data.rows.effective_n >= _ROWS_PER_DIMENSION * size
    for _ in range(_MOST_ROUNDS * (size > 1)):
        metric = _metric(search.gradients(latest), base.owners, full)
        odds = _odds(search.effects(latest))
        previous, latest = latest, search.trial(replace(base, metric=metric, odds=odds), stream=1)
        best = min(best, latest, key=lambda trial: trial.loss)
        if not search.improves(latest, previous):
            break
    return _best_slope(search, best, stream=1)


def _metric(gradients: Array, owners: Array, full: bool) -> Array:
    """M^½ over its largest value, for M = E[∇f∇fᵀ]: (v, rows) -> (v, v), or its diagonal.

    The levels of a category share one scale. A scale for each would learn their effects, at a cost
    that the leverage does not show.
    """
    floor = _METRIC_FLOOR * np.mean(gradients**2) + 1e-30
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


def _sparse(search: Search, first: NeuronTrial, smooth: NeuronTrial) -> NeuronTrial:
    """Sparse neurons, on the columns that matter if that helps."""
    best, guide = first, min(first, smooth, key=lambda trial: trial.loss)
    for _ in range(_MOST_ROUNDS * (len(first.spec.odds) > MAX_FAN_IN)):
        focused = replace(first.spec, odds=_odds(search.effects(guide)))
        guide = search.trial(focused, first.size)
        if not search.improves(guide, best):
            break
        best = guide
    return _best_slope(search, best, stream=0)


def _best_slope(search: Search, best: NeuronTrial, stream: int) -> NeuronTrial:
    """Walk up, or else down, in factors of about two while the error clearly falls."""
    start = best
    for factor in (_SLOPE_FACTOR, 1 / _SLOPE_FACTOR):
        for _ in range(_MOST_ROUNDS):
            spec = replace(best.spec, slope=best.spec.slope * factor)
            tried = search.trial(spec, best.size, stream)
            if not search.improves(tried, best):
                break
            best = tried
        if best is not start:
            break
    return best


def tune(
    data: TuningData, pilot: Pilot, settings: Settings, n_distinct: float, rng: np.random.Generator
) -> list[Term]:
    planned = plan_terms(pilot, n_distinct, settings)
    if not np.ptp(data.inputs, axis=1).any():  # the fit is a constant, and the least will do
        planned = [(replace(planned[0][0], n_neurons=1), 2)]
    copies = (3 + settings.workers) * (1 if data.splitter.by_row else 3)
    model = sum(count * model_bytes(spec) for spec, count in planned) / 8
    paths = 60 * max(count for _, count in planned) + 3 * max(spec.width for spec, _ in planned)
    require_ensemble_memory(copies * model + paths * len(data.rows))
    scaling = data.preprocessor.scaling
    n_inputs = float(np.sqrt(np.bincount(scaling.owners()[scaling.view(ranked=False)])).sum())
    optimism = 1 + PARAMETERS_PER_INPUT * n_inputs / data.rows.effective_n
    trends = scaling.trends() if settings.monotonic else None
    terms = (random_term(replace(s, trends=trends), n, data.inputs, rng) for s, n in planned)
    return [replace(term, optimism=optimism) for term in terms]


def require_ensemble_memory(floats: float) -> None:
    remedy = "Lower n_members or n_neurons, or leave them unset."
    require_memory(floats, "Fitting so large an ensemble", remedy)


def plan_terms(pilot: Pilot, n_rows: float, settings: Settings) -> list[tuple[LayerSpec, int]]:
    """Each chosen spec with its number of members, for ``n_rows``. Sizes that were set are kept."""
    n_members, n_neurons, budget = settings.n_members, settings.n_neurons, settings.budgets
    ranked = np.argsort(-pilot.weights, kind="stable")[: n_members and n_members // 2]
    chosen = [index for index in ranked if pilot.weights[index] >= _LEAST_SHARE]
    shares = pilot.weights[chosen] / pilot.weights[chosen].sum()
    # On a large table, the local kernel and the refined neurons may need the other half.
    planned, shared = [], n_rows > budget.kernel_rows and n_members is n_neurons is None
    for place, trial in enumerate(pilot.trials[index] for index in chosen):
        size = n_neurons or min(_wanted_neurons(trial, n_rows), budget.member_neurons)
        spec = replace(trial.spec, n_neurons=size, most_linear=MOST_FEATURES)
        count = max(round(shares[place] * min(budget.neurons / spec.width, _MOST_MEMBERS)), 2)
        count = int(_share_out(shares, n_members)[place]) if n_members else count
        while count * model_bytes(spec) > settings.budget / len(chosen) / (1 + shared):
            if n_members is None and count > 2:
                count -= 1
            elif n_neurons is None and spec.n_neurons > LEAST_NEURONS:
                spec = replace(spec, n_neurons=3 * spec.n_neurons // 4)
            else:
                break
        planned.append((spec, count))
    return planned


def model_bytes(spec: LayerSpec) -> float:
    """About what one member takes in the saved model.

    For each neuron that is a row of the whitening (8 bytes an entry) and of the sketch's own sums
    (4), its probes (4), and its weights on the features, which come in two forms (16).
    """
    return float(spec.width * (12 * spec.width + 4 * PROBES + 16 * len(spec.view)))


def _wanted_neurons(trial: NeuronTrial, n_rows: float) -> int:
    """d·√g·(2 + 3d/N), if the trial used d = tr P of N neurons, on 1/g of the rows.

    A trial that used most of its neurons was short of them, and more rows can use more.
    """
    used, growth = trial.fit.freedom(), n_rows / trial.fit.errors.shape[1]
    wanted = used * growth**0.5 * (_PER_FREEDOM + _PER_FREEDOM_IF_FULL * used / trial.spec.width)
    most = min(_PER_ROW * n_rows, max(_PER_ROOT_ROW * n_rows**0.5, _ALLOWED_BY_ROOT))
    return int(max(min(wanted, most), trial.spec.n_neurons))


def _share_out(weights: Array, total: int) -> Array:
    """Two members each, and the rest where they lower the weight variance most."""
    counts = np.full(len(weights), 2)
    for _ in range(total - counts.sum()):
        counts[np.argmax(weights**2 / (counts * (counts + 1)))] += 1
    return counts
