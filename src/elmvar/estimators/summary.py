"""What ``summary_`` and ``held_out_`` say of a regressor's fit, and the warnings that it gives."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from elmvar.data.layout import Layout
from elmvar.data.survey import Survey
from elmvar.models.fitted import TargetFit
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import block_rows
from elmvar.uncertainty.held_out import FEW_ROWS, HeldOut
from elmvar.uncertainty.moments import join_moments
from elmvar.uncertainty.predictive import Predictive
from elmvar.validation.chance import chance_r2

_UNCAPPED = (0.98, 0.8)  # the share of errors that count in full, without and with ``robust``


def fit_cautions(held_out: HeldOut, name: str, robust: bool) -> list[str]:
    cautions, centre, r2 = [], held_out.moments.centre, held_out.scores()["r2"]
    rows, effective_n = held_out.rows, held_out.rows.effective_n
    if effective_n < FEW_ROWS:
        what = "rows" if rows.groups is None else "groups"
        uneven = rows.groups is None and len(rows) > 2 * effective_n
        cautions.append(
            f"Too few {what} ({effective_n:.0f} independent{', as a few weigh so much' * uneven}) "
            "to calibrate intervals well. They are made wide, and their coverage is uncertain. "
            f"Aim for {FEW_ROWS} or more."
        )
    y = held_out.outcome.transform.forward(rows.y)
    # Capped, so that a few outliers which no model could predict do not hide a real fit.
    errors = np.abs([y - centre, y - (np.median(y) if robust else rows.mean(y))])
    model, constant = rows.mean(np.minimum(errors, np.quantile(errors[1], _UNCAPPED[robust])) ** 2)
    gain = max(1 - model / constant, r2) if constant else 1.0
    by_chance = chance_r2(max(len(rows), effective_n))
    if not np.ptp(y) or gain <= by_chance:
        cautions.append(
            f"On held-out rows, the model of {name!r} is no better than a constant. The inputs "
            "may say little about it."
        )
    return cautions


class HeldOutRows(NamedTuple):
    positions: Array  # ascending, and counted from 0
    prediction: Prediction


def held_out_rows(results: Sequence[TargetFit], layout: Layout, seen: Survey) -> HeldOutRows:
    """For the ``seen`` rows in which each target was held out or else blank, and not all blank."""
    each = [np.asarray(result.held_out.rows.positions) for result in results]
    moments, tested = [result.held_out.moments for result in results], np.concatenate(each)
    if len(results) > 1:
        rows, known = seen.as_chunk(), np.asarray(seen.sample.positions)
        blanks = np.isnan(rows.y).T & np.isin(known, tested)
        for index in map(int, np.flatnonzero(blanks.any(axis=1))):
            model, X = results[index].ensemble, rows.X[blanks[index]]
            blocks = np.array_split(X, -(-len(X) // block_rows(2 * model.floats_per_row)))
            moments[index] = join_moments([moments[index], *map(model.interval_moments, blocks)])
            each[index] = np.append(each[index], known[blanks[index]])
    positions, targets = np.sort(reduce(np.intersect1d, each)), []
    for name, result, part, own in zip(layout.target_names, results, moments, each, strict=True):
        order = np.argsort(own)
        part = part.take(order[np.searchsorted(own, positions, sorter=order)])
        targets.append(Predictive(name, part, result.held_out.outcome))
    return HeldOutRows(positions, Prediction._of(targets, layout.flat))
