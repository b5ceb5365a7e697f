"""How many members each family gets, and how large they are, within a fixed model size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.drawing import LayerSpec
from elmvar.linalg.ridge import Member
from elmvar.linalg.sketch import MAX_PROBES, MIN_PROBES
from elmvar.terms.search import CELL_ROWS, LOCAL_NEURONS, Pilot, Trial

MODEL_BYTES = 44e6
_LOCAL_MEMBERS = 24
_GLOBAL_NEURONS = 2400  # over all the other members
_MAX_NEURONS = 512
_MAX_DEPTH = 7


def plan_families(
    pilot: Pilot, growth: float, n_members: int | None, n_neurons: int | None, budget: float
) -> list[tuple[LayerSpec, int]]:
    """Each chosen spec with its number of members.

    The fit has ``growth`` times as many rows as the tuning had. Sizes that the user set are kept.
    """
    weights = pilot.weights.copy()
    local = [index for index, trial in enumerate(pilot.trials) if trial.spec.depth]
    if local and growth > 1.5:  # local members gain the most from rows that tuning did not see
        weights[min(local, key=lambda index: pilot.trials[index].loss)] += 0.15 * np.log(growth)
    ranked = np.argsort(-weights, kind="stable")[: (n_members or 8) // 2]
    chosen = [index for index in ranked if weights[index] >= 0.07 * weights.sum()]
    specs = [_resized(pilot.trials[index], growth, n_neurons) for index in chosen]
    if n_members:
        counts = _share_out(weights[chosen], n_members)
    else:
        shares = weights[chosen] / weights[chosen].sum()
        counts = np.array([_default_count(*pair) for pair in zip(specs, shares, strict=True)])
    while sum(sizes := [c * model_bytes(r) for r, c in zip(specs, counts, strict=True)]) > budget:
        index = int(np.argmax(sizes))
        spec = specs[index]
        if (
            n_members is None
            and spec.depth
            and counts[index] > _LOCAL_MEMBERS * shares[index] / 2 + 2
        ):
            counts[index] -= 1
        elif spec.depth > 1:
            specs[index] = replace(spec, depth=spec.depth - 1)
        elif n_members is None and counts[index] > 2:
            counts[index] -= 1
        elif n_neurons is None and spec.n_neurons > 16:
            specs[index] = replace(spec, n_neurons=3 * spec.n_neurons // 4)
        else:
            break
    return list(zip(specs, counts.tolist(), strict=True))


def _default_count(spec: LayerSpec, share: float) -> int:
    """Local members differ most, so averaging helps them most. A large member needs little."""
    most = _LOCAL_MEMBERS if spec.depth else min(_GLOBAL_NEURONS / spec.width, 16)
    return max(round(share * most), 2)


def count_probes(members: Sequence[Member], budget: float) -> int:
    size = sum(_bytes(m.layer.n_cells, m.layer.n_neurons, 0, MAX_PROBES) for m in members)
    return MAX_PROBES if size <= budget else MIN_PROBES


def model_bytes(spec: LayerSpec) -> float:
    """About what one member takes in the saved model."""
    return _bytes(2**spec.depth, spec.width, 2 * len(spec.view) + 1, MIN_PROBES)


def _bytes(cells: int, width: int, inputs: int, n_probes: int) -> float:
    local = 8 * width + n_probes + 4 * inputs + 20
    per_neuron = local if cells > 1 else 12 * width + 4 * n_probes + 8 * inputs + 20
    return float(cells * width * per_neuron)


def _resized(trial: Trial, growth: float, n_neurons: int | None) -> LayerSpec:
    spec, n_rows = trial.spec, growth * trial.fit.errors.shape[1]
    if spec.depth:
        depth = min(spec.depth + round(np.log2(growth)), _MAX_DEPTH)
        size = np.clip(LOCAL_NEURONS * (n_rows / 2**depth / CELL_ROWS) ** 0.25, LOCAL_NEURONS, 64)
        return replace(spec, depth=depth, n_neurons=n_neurons or int(size))
    # A trial that used most of its neurons was short of them.
    used = trial.fit.freedom()
    wanted = used * growth**0.5 * (2 + 3 * used / spec.width)
    most = min(max(1.5 * n_rows, 32), max(7 * n_rows**0.5, 224), _MAX_NEURONS)
    return replace(spec, n_neurons=n_neurons or int(min(max(wanted, spec.n_neurons), most)))


def _share_out(weights: Array, total: int) -> Array:
    """Two members each, and the rest where they lower the weight variance most."""
    counts = np.full(len(weights), 2)
    for _ in range(total - counts.sum()):
        counts[np.argmax(weights**2 / (counts * (counts + 1)))] += 1
    return counts
