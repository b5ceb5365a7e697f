"""Scores for intervals and predictive distributions.

Each returns a float for one target, and an array with one value per target for several.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from elmvar.checks import check_probability
from elmvar.linalg.backend import Array
from elmvar.prediction import Prediction

__all__ = ["coverage", "crps", "interval_score"]

_SCORES = np.linspace(-5, 5, 201)


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float | Array:
    """The share of ``y`` that lies within the bounds, ends included.

    >>> coverage([1, 2, 9, 3], [0, 0, 0, 0], [3, 3, 3, 3])
    0.75
    """
    observed, low, high = _with_bounds(y, lower, upper)
    return _mean((low <= observed) & (observed <= high))


def interval_score(
    y: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float = 0.9
) -> float | Array:
    """Winkler's score: the width, plus 2 / (1 − level) times any miss. Lower is better.

    >>> interval_score([4], [0], [3], level=0.5)
    7.0
    """
    penalty = 2 / (1 - check_probability("level", level))
    observed, low, high = _with_bounds(y, lower, upper)
    miss = np.maximum(low - observed, 0) + np.maximum(observed - high, 0)
    return _mean(high - low + penalty * miss)


def crps(y: ArrayLike, prediction: Prediction) -> float | Array:
    """The continuous ranked probability score, in the target's units. Lower is better.

    It is twice the pinball loss, integrated over all quantiles.
    """
    if not isinstance(prediction, Prediction):
        raise TypeError("crps needs a Prediction, from model.predict_distribution(X).")
    if not isinstance(prediction.mean, np.ndarray):
        raise TypeError("crps needs a prediction of rows in memory. Compute a sample of X first.")
    observed, _ = _aligned(y=y, prediction=prediction.mean)
    weights = np.exp(-(_SCORES**2) / 2)
    total = np.zeros_like(observed)
    for score, weight in zip(_SCORES, weights / weights.sum(), strict=True):
        error = observed - prediction._at_score(score, "prediction")
        total += 2 * weight * error * (ndtr(score) - (error < 0))
    return _mean(total)


def _with_bounds(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> list[Array]:
    observed, low, high = _aligned(y=y, lower=lower, upper=upper)
    if (low > high).any():
        raise ValueError("lower is above upper in some rows. Give the lower bounds first.")
    return [observed, low, high]


def _aligned(**named: ArrayLike) -> list[Array]:
    arrays = [np.atleast_1d(np.asarray(values, dtype=float)) for values in named.values()]
    for name, values in zip(named, arrays, strict=True):
        if values.shape != arrays[0].shape:
            raise ValueError(f"y has shape {arrays[0].shape}, but {name} has {values.shape}.")
        if np.isnan(values).any() or not values.size:
            raise ValueError(f"{name} is empty or holds NaN. Leave such rows out before scoring.")
    return arrays


def _mean(values: Array) -> float | Array:
    return float(values.mean()) if values.ndim == 1 else np.asarray(values.mean(axis=0))
