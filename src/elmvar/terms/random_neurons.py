"""Random neurons: the kinds that did best in the search, drawn afresh and sized to all the rows."""

from dataclasses import replace

import numpy as np

from elmvar.linalg.sketch import PROBES
from elmvar.neurons.drawing import LayerSpec
from elmvar.runtime.backend import Array
from elmvar.runtime.memory import require_memory
from elmvar.settings import Settings
from elmvar.terms.search import NeuronTrial, Pilot, random_term
from elmvar.terms.term import MOST_FEATURES, Term, TuningData

# The search saw the rows that are held out, so their squared errors fall short, as if it had fitted
# so many parameters. It is a fit to simulations with 2 to 15 inputs.
_PARAMETERS_PER_INPUT = 5
MODEL_BYTES = 20e6  # for the random neurons of all targets; other terms come on top
SHARING_TARGETS = 8  # beyond so many, a target's share of those bytes shrinks no further
_MOST_MEMBERS = 16  # beyond so many, the weight variance is a small part of the error
LEAST_NEURONS = 16  # to which a member may shrink to fit the bytes

# These were chosen by trial, with the benchmark sets in view.
_LEAST_SHARE = 0.07  # of the search's blend, for a kind to be fitted to all rows
# Neurons for each degree of freedom, and so many more if the trial used all that it had.
_PER_FREEDOM, _PER_FREEDOM_IF_FULL = 2, 3
# A member's width is capped by n and by √n. The second cap always allows so many.
_PER_ROW, _PER_ROOT_ROW, _ALLOWED_BY_ROOT = 1.5, 7, 224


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
    optimism = 1 + _PARAMETERS_PER_INPUT * n_inputs / data.rows.effective_n
    terms = (random_term(spec, count, data.inputs, rng) for spec, count in planned)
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
    planned = []
    for place, trial in enumerate(pilot.trials[index] for index in chosen):
        size = n_neurons or min(_wanted_neurons(trial, n_rows), budget.member_neurons)
        spec = replace(trial.spec, n_neurons=size, most_linear=MOST_FEATURES)
        count = max(round(shares[place] * min(budget.neurons / spec.width, _MOST_MEMBERS)), 2)
        count = int(_share_out(shares, n_members)[place]) if n_members else count
        while count * model_bytes(spec) > settings.budget / len(chosen):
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
