"""What ``summary_`` and ``held_out_`` say of a regressor's fit, and the warnings that it gives."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from elmvar.data.layout import Layout
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.regressor.fit import RegressorResult
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.spacetime.summary import structure_summary
from elmvar.uncertainty.held_out import FEW_ROWS, skill

# Widths of the middle 80% of the targets. A log-normal's tail passes the first, but not the second.
_FAR_OUT, _FAR_OUT_IN_LOGS = 30, 4
_NAMED = 5
_UNCAPPED = (0.98, 0.8)  # the share of errors that count in full, without and with ``robust``
_TUNED_PARAMETERS, _CHANCE_R2 = 8, (0.002, 0.1)  # what tuning gains on pure noise
_NO_NOISE = 0.1  # the share of the scatter, below which it is all called lack of fit


def held_out_scores(result: RegressorResult) -> dict[str, Any]:
    held_out = result.held_out
    rows, found = held_out.rows, held_out.predictive("", result.ensemble)
    squared = float(rows.mean((rows.y - found.values()[0]) ** 2))
    total = float(rows.mean((rows.y - rows.mean(rows.y)) ** 2))
    lower, upper = found.value_at(ndtri(np.array([[0.05], [0.95]])), "prediction")
    return {
        "rmse": squared**0.5,
        "r2": skill(squared, total * bool(np.ptp(rows.y))) or 0.0,
        "coverage90": float(rows.mean((lower <= rows.y) & (rows.y <= upper))),
        "method": held_out.method,
    }


def choices(result: RegressorResult, layout: Layout) -> dict[str, Any]:
    ensemble = result.ensemble
    scaling, labels = ensemble.scaling, layout.labels
    used = {s.column for s in scaling.signals} | {c.column for c in scaling.categories}
    structure = structure_summary(getattr(ensemble, "residual_terms", ()), ensemble.preprocessor)
    used |= set(structure.pop("columns", ()))
    noise = "none"
    if not isinstance(ensemble, ExactEnsemble) and ensemble.noise_share > _NO_NOISE:
        noise = "varying" if ensemble.noise.layers else "constant"
    return {
        "target_transform": ensemble.outcome.transform.name,
        "noise": noise,
        "limits": [ensemble.outcome.lower, ensemble.outcome.upper],
        "step": ensemble.outcome.step or None,
        "members": len(ensemble.members),
        "warped_inputs": [labels[signal.column] for signal in scaling.signals if signal.width],
        "unused_inputs": [label for index, label in enumerate(labels) if index not in used],
        "families": result.families,
        **structure,
    }


def fit_cautions(result: RegressorResult, name: str, r2: float, robust: bool) -> list[str]:
    held_out, cautions = result.held_out, []
    rows, effective_n = held_out.rows, held_out.rows.effective_n
    if effective_n < FEW_ROWS:
        what = "rows" if rows.groups is None else "groups"
        uneven = rows.groups is None and len(rows) > 2 * effective_n
        cautions.append(
            f"Too few {what} ({effective_n:.0f} independent{', as a few weigh so much' * uneven}) "
            "to calibrate intervals well. They are made wide, and their coverage is uncertain. "
            f"Aim for {FEW_ROWS} or more."
        )
    y = result.ensemble.outcome.transform.forward(rows.y)
    fitted = rows.with_target(y)
    stray = fitted.fenced(_FAR_OUT_IN_LOGS if result.ensemble.outcome.log_normal else _FAR_OUT) != y
    if not robust and stray.any() and fitted.surprises(held_out.centre)[stray].mean() > 0.5:
        farthest = np.argsort(-np.abs(y - np.median(y))[stray], kind="stable")[:_NAMED]
        named = ", ".join(dict.fromkeys(f"{value:g}" for value in rows.y[stray][farthest]))
        cautions.append(
            f"{name!r} has values far from all the rest, such as {named}, which pull "
            "the whole fit. If they are errors or codes, remove them or use the robust setting."
        )
    # Capped, so that a few outliers which no model could predict do not hide a real fit.
    errors = np.abs([y - held_out.centre, y - (np.median(y) if robust else rows.mean(y))])
    model, constant = rows.mean(np.minimum(errors, np.quantile(errors[1], _UNCAPPED[robust])) ** 2)
    gain = max(1 - model / constant, r2) if constant else 1.0
    by_chance = np.clip(_TUNED_PARAMETERS / max(len(rows), effective_n), *_CHANCE_R2)
    if not np.ptp(y) or gain <= by_chance:
        cautions.append(
            f"On held-out rows, the model of {name!r} is no better than a constant. The inputs "
            "may say little about it."
        )
    return cautions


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
