"""How much each input matters to a model, and the slope of its mean along each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from elmvar.data.columns import NUMBER
from elmvar.explanation.black_box import ROUNDING, means_at, shuffled, slices, training_rows
from elmvar.runtime.backend import Array

_PAIRS = 512  # of rows for each input, which gives an effect to about a tenth of itself
_MEASURED_IN_FULL = 12  # inputs; the others of a wide table share as many pairs again
_FEWEST_PAIRS = 2
# The step, as a share of the input's spread. The slope's relative error is then about 1e-6 from
# curvature, and 1e-4 from rounding in a term that computes in float32.
_STEP = 1e-3
_OFFSETS = np.array([-1.5, -0.5, 0.5, 1.5])  # in steps: the ends of three spans side by side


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


def gradients(model: Any, rows: Array) -> Array:
    """The slopes at coded rows: (n, d, targets), with NaN for a gap or for what is no number.

    Each is the median of three neighbouring differences. Where the mean is smooth that is the
    central one. A jump between two cells of a format 1 model spoils just one, which the median
    drops.
    """
    n_inputs = rows.shape[1]
    numeric = np.array([kind == NUMBER for kind in model._layout.kinds])
    at, along = np.nonzero(numeric & ~np.isnan(rows))
    values = rows[at, along]
    steps = np.maximum(_STEP * _spreads(training_rows(model))[along], ROUNDING * np.abs(values))
    stops = values[:, None] + steps[:, None] * _OFFSETS

    def moved() -> Iterator[Array]:
        for part in slices(len(at), len(_OFFSETS) * n_inputs):
            copies = np.repeat(rows[at[part], None], len(_OFFSETS), axis=1)
            copies[np.arange(len(copies)), :, along[part]] = stops[part]
            yield copies.reshape(-1, n_inputs)

    slopes = np.full((*rows.shape, means_at(model, [rows[:1]]).shape[1]), np.nan)
    if len(at):
        rises = np.diff(means_at(model, moved()).reshape(*stops.shape, -1), axis=1)
        slopes[at, along] = np.median(rises / np.diff(stops)[..., None], axis=1)
    return slopes


def _spreads(rows: Array) -> Array:
    """Each column's median distance from its middle, among the values that differ from it."""
    spreads = np.ones(rows.shape[1])
    for index, column in enumerate(rows.T):
        if len(distinct := np.unique(column[~np.isnan(column)])) > 1:
            distances = np.abs(distinct - np.median(distinct))
            spreads[index] = np.median(distances[distances > 0])
    return spreads
