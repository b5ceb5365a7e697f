"""``held_out_``: what fits that did not see them predicted for the training rows."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from elmvar.data.layout import Layout
from elmvar.linalg.backend import Array
from elmvar.models.fit import RegressorResult
from elmvar.prediction import Prediction
from elmvar.uncertainty.moments import Moments
from elmvar.uncertainty.predictive import Predictive


class HeldOutRows(NamedTuple):
    positions: Array  # ascending, and counted from 0
    prediction: Prediction


def held_out_rows(results: Sequence[RegressorResult], layout: Layout) -> HeldOutRows:
    """For the rows that every target held out. All the model's variance counts as bias."""
    each = [np.asarray(result.held_out.rows.positions) for result in results]
    positions, targets = np.sort(reduce(np.intersect1d, each)), []
    for name, result, own in zip(layout.target_names, results, each, strict=True):
        order = np.argsort(own)
        rows = order[np.searchsorted(own, positions, sorter=order)]
        found, inflation = result.held_out, result.ensemble.inflation
        known = found.rows.excess_variance
        noise = inflation * (found.noise + (0 if known is None else known))[rows]
        bias = np.maximum(inflation * found.variance[rows] - noise, 0)
        zero, never = np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
        moments = Moments(found.centre[rows], zero, zero, bias, noise, never, never)
        targets.append(Predictive(name, moments, result.ensemble.outcome))
    return HeldOutRows(positions, Prediction._of(targets, layout.flat))
