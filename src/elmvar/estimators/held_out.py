"""``held_out_``: what fits that did not see them predicted for the training rows."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from elmvar.data.layout import Layout
from elmvar.linalg.backend import Array
from elmvar.models.fit import RegressorResult
from elmvar.prediction import Prediction


class HeldOutRows(NamedTuple):
    positions: Array  # ascending, and counted from 0
    prediction: Prediction


def held_out_rows(results: Sequence[RegressorResult], layout: Layout) -> HeldOutRows:
    """For the rows that every target held out."""
    each = [np.asarray(result.held_out.rows.positions) for result in results]
    positions, targets = np.sort(reduce(np.intersect1d, each)), []
    for name, result, own in zip(layout.target_names, results, each, strict=True):
        order = np.argsort(own)
        rows = order[np.searchsorted(own, positions, sorter=order)]
        targets.append(result.held_out.predictive(name, result.ensemble, rows))
    return HeldOutRows(positions, Prediction._of(targets, layout.flat))
