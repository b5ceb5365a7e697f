"""The slope of a model's mean along each numeric input."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from elmvar.data.columns import NUMBER
from elmvar.explanation.black_box import ROUNDING, means_at, slices, training_rows
from elmvar.runtime.backend import Array

# The step, as a share of the input's spread. The slope's relative error is then about 1e-6 from
# curvature, and 1e-4 from rounding in a term that computes in float32.
_STEP = 1e-3
_OFFSETS = np.array([-1.5, -0.5, 0.5, 1.5])  # in steps: the ends of three spans side by side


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
