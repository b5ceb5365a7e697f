"""How much each input matters to a model, over some rows."""

from typing import Any

import numpy as np

from elmvar.explanation.black_box import means_at, shuffled, slices
from elmvar.runtime.backend import Array

_PAIRS = 512  # of rows for each input, which gives an effect to about a tenth of itself
_MEASURED_IN_FULL = 12  # inputs; the others of a wide table share as many pairs again
_FEWEST_PAIRS = 2


def total_effects(model: Any, rows: Array, n_pairs: int = _PAIRS) -> Array:
    """The variance that each input moves, alone or with others: (d, targets).

    It is half the mean squared change in the prediction when that input takes its value from
    another of the coded ``rows`` (n, d): Jansen's estimator of Sobol's total effect. The result
    does not depend on the order of the rows.
    """
    probes, donors = _pairs(np.asarray(rows, dtype=float), n_pairs)
    inputs = np.arange(rows.shape[1])
    if len(inputs) <= 2 * _MEASURED_IN_FULL:
        return _effects(model, probes, donors, inputs)
    # A few pairs find the inputs that matter, and only those are worth all the pairs.
    few = slice(max(_MEASURED_IN_FULL * n_pairs // len(inputs), _FEWEST_PAIRS))
    effects = _effects(model, probes[few], donors[few], inputs)
    leading = np.argsort(-importances(effects), kind="stable")[:_MEASURED_IN_FULL]
    effects[leading] = _effects(model, probes, donors, leading)
    return effects


def _effects(model: Any, probes: Array, donors: Array, inputs: Array) -> Array:
    def swapped(part: slice) -> Array:
        is_swapped = inputs[part, None, None] == np.arange(probes.shape[1])
        return np.where(is_swapped, donors, probes).reshape(-1, probes.shape[1])

    after = means_at(model, map(swapped, slices(len(inputs), probes.size)))
    changes = after.reshape(len(inputs), len(probes), -1) - means_at(model, [probes])
    return np.asarray(np.mean(changes**2, axis=1) / 2)


def importances(effects: Array) -> Array:
    """Total effects (d, targets) as shares (d,) that sum to 1, each target counting equally.

    The shares are equal where no input has any effect.
    """
    totals = effects.sum(axis=0)
    if not totals.any():
        return np.full(len(effects), 1 / len(effects))
    return np.asarray(np.mean(effects[:, totals > 0] / totals[totals > 0], axis=1))


def _pairs(rows: Array, n_pairs: int) -> tuple[Array, Array]:
    """Pairs of different rows, with each row used about equally often on either side."""
    rows, n_rows = shuffled(rows), len(rows)
    laps, first = np.divmod(np.arange(min(n_pairs, max(n_rows * (n_rows - 1), 1))), n_rows)
    return rows[first], rows[(first + laps + 1) % n_rows]
