"""How many members each kind of random neurons gets, and how large they are."""

from dataclasses import replace

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.drawing import LayerSpec
from elmvar.linalg.sketch import PROBES
from elmvar.settings import Settings
from elmvar.terms.search import Pilot, Trial

MODEL_BYTES = 20e6  # for the random neurons of all targets
_LEAST_SHARE = 0.07  # of the search's blend, for a kind to be fitted to all rows
_MOST_MEMBERS = 16  # beyond so many, the weight variance is a small part of the error
_LEAST_NEURONS = 16
_MOST_LINEAR = 512


def plan_terms(pilot: Pilot, n_rows: float, settings: Settings) -> list[tuple[LayerSpec, int]]:
    """Each chosen spec with its number of members, for ``n_rows``. Sizes that were set are kept."""
    n_members, n_neurons, budget = settings.n_members, settings.n_neurons, settings.budgets
    ranked = np.argsort(-pilot.weights, kind="stable")[: n_members and n_members // 2]
    chosen = [index for index in ranked if pilot.weights[index] >= _LEAST_SHARE]
    shares = pilot.weights[chosen] / pilot.weights[chosen].sum()
    planned = []
    for place, trial in enumerate(pilot.trials[index] for index in chosen):
        size = n_neurons or min(_wanted_neurons(trial, n_rows), budget.member_neurons)
        spec = replace(trial.spec, n_neurons=size, most_linear=_MOST_LINEAR)
        count = max(round(shares[place] * min(budget.neurons / spec.width, _MOST_MEMBERS)), 2)
        count = int(_share_out(shares, n_members)[place]) if n_members else count
        while count * model_bytes(spec) > settings.budget / len(chosen):
            if n_members is None and count > 2:
                count -= 1
            elif n_neurons is None and spec.n_neurons > _LEAST_NEURONS:
                spec = replace(spec, n_neurons=3 * spec.n_neurons // 4)
            else:
                break
        planned.append((spec, count))
    return planned


def model_bytes(spec: LayerSpec) -> float:
    """About what one member takes in the saved model."""
    return float(spec.width * (12 * spec.width + 4 * PROBES + 16 * len(spec.view)))


def _wanted_neurons(trial: Trial, n_rows: float) -> int:
    """A trial that used most of its neurons was short of them, and more rows can use more."""
    used, growth = trial.fit.freedom(), n_rows / trial.fit.errors.shape[1]
    wanted = used * growth**0.5 * (2 + 3 * used / trial.spec.width)
    most = min(max(1.5 * n_rows, 32), max(7 * n_rows**0.5, 224))
    return int(min(max(wanted, trial.spec.n_neurons), most))


def _share_out(weights: Array, total: int) -> Array:
    """Two members each, and the rest where they lower the weight variance most."""
    counts = np.full(len(weights), 2)
    for _ in range(total - counts.sum()):
        counts[np.argmax(weights**2 / (counts * (counts + 1)))] += 1
    return counts
