"""How many members each family gets, and how large they are, within a fixed model size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.sketch import MAX_PROBES, MIN_PROBES
from elmvar.terms.drawing import Recipe
from elmvar.terms.family import Family
from elmvar.terms.neurons import CELL_ROWS, LOCAL_NEURONS, Tuned

MODEL_BYTES = 44e6
_LOCAL_MEMBERS = 24
_GLOBAL_NEURONS = 2400  # over all the other members
_MAX_NEURONS = 512
_MAX_DEPTH = 7


def plan_families(
    tuned: Tuned, growth: float, n_members: int | None, n_neurons: int | None, budget: float
) -> list[tuple[Recipe, int]]:
    """Each chosen recipe with its number of members.

    The fit has ``growth`` times as many rows as the tuning had. Sizes that the user set are kept.
    """
    weights = tuned.weights.copy()
    local = [index for index, family in enumerate(tuned.families) if family.recipe.depth]
    if local and growth > 1.5:  # local members gain the most from rows that tuning did not see
        weights[min(local, key=lambda index: tuned.families[index].loss)] += 0.15 * np.log(growth)
    ranked = np.argsort(-weights, kind="stable")[: (n_members or 8) // 2]
    chosen = [index for index in ranked if weights[index] >= 0.07 * weights.sum()]
    recipes = [_resized(tuned.families[index], growth, n_neurons) for index in chosen]
    if n_members:
        counts = _share_out(weights[chosen], n_members)
    else:
        shares = weights[chosen] / weights[chosen].sum()
        counts = np.array([_default_count(*pair) for pair in zip(recipes, shares, strict=True)])
    while sum(sizes := [c * model_bytes(r) for r, c in zip(recipes, counts, strict=True)]) > budget:
        index = int(np.argmax(sizes))
        recipe = recipes[index]
        if (
            n_members is None
            and recipe.depth
            and counts[index] > _LOCAL_MEMBERS * shares[index] / 2 + 2
        ):
            counts[index] -= 1
        elif recipe.depth > 1:
            recipes[index] = replace(recipe, depth=recipe.depth - 1)
        elif n_members is None and counts[index] > 2:
            counts[index] -= 1
        elif n_neurons is None and recipe.n_neurons > 16:
            recipes[index] = replace(recipe, n_neurons=3 * recipe.n_neurons // 4)
        else:
            break
    return list(zip(recipes, counts.tolist(), strict=True))


def _default_count(recipe: Recipe, share: float) -> int:
    """Local members differ most, so averaging helps them most. A large member needs little."""
    most = _LOCAL_MEMBERS if recipe.depth else min(_GLOBAL_NEURONS / recipe.width, 16)
    return max(round(share * most), 2)


def count_probes(families: Sequence[Family], budget: float) -> int:
    size = sum(len(family.layers) * model_bytes(family.recipe, MAX_PROBES) for family in families)
    return MAX_PROBES if size <= budget else MIN_PROBES


def model_bytes(recipe: Recipe, n_probes: int = MIN_PROBES) -> float:
    """About what one member takes in the saved model."""
    width, inputs = recipe.width, 2 * len(recipe.view) + 1
    local = 8 * width + n_probes + 4 * inputs + 20
    per_neuron = local if recipe.depth else 12 * width + 4 * n_probes + 8 * inputs + 20
    return float(2**recipe.depth * width * per_neuron)


def _resized(family: Family, growth: float, n_neurons: int | None) -> Recipe:
    recipe, n_rows = family.recipe, growth * family.errors.shape[1]
    if recipe.depth:
        depth = min(recipe.depth + round(np.log2(growth)), _MAX_DEPTH)
        size = np.clip(LOCAL_NEURONS * (n_rows / 2**depth / CELL_ROWS) ** 0.25, LOCAL_NEURONS, 64)
        return replace(recipe, depth=depth, n_neurons=n_neurons or int(size))
    # A trial that used most of its neurons was short of them.
    used = family.freedom()
    wanted = used * growth**0.5 * (2 + 3 * used / recipe.width)
    most = min(max(1.5 * n_rows, 32), max(7 * n_rows**0.5, 224), _MAX_NEURONS)
    return replace(recipe, n_neurons=n_neurons or int(min(max(wanted, recipe.n_neurons), most)))


def _share_out(weights: Array, total: int) -> Array:
    """Two members each, and the rest where they lower the weight variance most."""
    counts = np.full(len(weights), 2)
    for _ in range(total - counts.sum()):
        counts[np.argmax(weights**2 / (counts * (counts + 1)))] += 1
    return counts
