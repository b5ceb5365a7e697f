"""One target's predictions against what was observed."""

import warnings
from typing import Any

import numpy as np
from scipy.stats import binom

from elmvar.diagnostics.sweep import position
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array


def one_target(prediction: Prediction, target: int | str) -> tuple[Prediction, str]:
    """The chosen target's prediction, with flat arrays, and its name."""
    chosen = prediction._targets[_position(prediction, target)]
    return Prediction._of([chosen], flat=True), chosen.name


def observations(y: Any, prediction: Prediction, target: int | str, n_rows: int | None) -> Array:
    """The chosen target's column of ``y``, which has the prediction's rows or else ``n_rows``."""
    column = _position(prediction, target)
    shape = (n_rows or len(prediction.mean), len(prediction._targets))
    values = np.asarray(y, dtype=float)
    if values.shape != shape and (values.shape, shape[1]) != (shape[:1], 1):
        wanted = shape if shape[1] > 1 else shape[:1]
        raise ValueError(f"y must have shape {wanted}, not {values.shape}.")
    observed = values.reshape(shape)[:, column]
    if not np.isfinite(observed).all():
        raise ValueError("y holds NaN or infinity. Leave those rows out.")
    return observed


def coverage_curve(observed: Array, prediction: Prediction, levels: Array) -> Array:
    """The share of the observations inside the prediction interval of each level."""
    with warnings.catch_warnings():
        # The curve is itself the test of levels that the training rows could not support.
        warnings.filterwarnings("ignore", "So few independent training rows")
        bounds = (prediction.interval(level) for level in levels.tolist())
        return np.array([np.mean((low <= observed) & (observed <= high)) for low, high in bounds])


def chance_coverage(levels: Array, n_rows: int) -> tuple[Array, Array]:
    """Where exact intervals' coverage of ``n_rows`` independent rows falls 95% of the time."""
    low, high = binom.interval(0.95, n_rows, levels)
    return low / n_rows, high / n_rows


def _position(prediction: Prediction, target: int | str) -> int:
    if not isinstance(prediction, Prediction):
        raise TypeError("prediction must be a Prediction, from model.predict_distribution(X).")
    return position("target", target, [each.name for each in prediction._targets])
