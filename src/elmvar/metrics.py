"""Scores for intervals and predictive distributions.

Each returns a float for one target, and an array with one value per target for several.
The interval score and the CRPS follow T. Gneiting and A. E. Raftery, "Strictly proper scoring
rules, prediction, and estimation", Journal of the American Statistical Association 102, 2007.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from elmvar.checks import check_probability
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.uncertainty.held_out import interval_scores

__all__ = ["coverage", "crps", "interval_score"]

_SCORES = np.linspace(-5, 5, 201)  # normal scores at which the CRPS is integrated


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float | Array:
    """The share of ``y`` that lies within the bounds, ends included.

    Parameters
    ----------
    y : array of shape (n,) or (n, targets)
        The observed values.
    lower, upper : arrays shaped like y
        The bounds.

    Returns
    -------
    float or ndarray
        The share, with one value for each target if there are several.

    Examples
    --------
    >>> coverage([1, 2, 9, 3], [0, 0, 0, 0], [3, 3, 3, 3])
    0.75
    """
    observed, low, high = _with_bounds(y, lower, upper)
    return _mean((low <= observed) & (observed <= high))


def interval_score(
    y: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float = 0.9
) -> float | Array:
    """Winkler's score: the width, plus 2 / (1 − level) times any miss. Lower is better.

    Parameters
    ----------
    y, lower, upper
        As for `coverage`.
    level : float
        The share that the intervals were meant to hold.

    Returns
    -------
    float or ndarray
        The mean score, with one value for each target if there are several.

    Examples
    --------
    >>> interval_score([4], [0], [3], level=0.5)
    7.0
    """
    level = check_probability("level", level)
    observed, low, high = _with_bounds(y, lower, upper)
    return _mean(interval_scores(observed, low, high, level))


def crps(y: ArrayLike, prediction: Prediction) -> float | Array:
    """The continuous ranked probability score, in the target's units. Lower is better.

    It is twice the pinball loss, integrated over all quantiles.

    Parameters
    ----------
    y : array of shape (n,) or (n, targets)
        The observed values.
    prediction : Prediction
        From ``model.predict_distribution(X)``, for rows in memory.

    Returns
    -------
    float or ndarray
        The mean score, with one value for each target if there are several.

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets
    >>> train, test = (datasets.experiment_a(500, random_state=seed) for seed in (0, 1))
    >>> model = ClassicELM(5, 6, random_state=0).fit(train.X, train.y)
    >>> round(crps(test.y, model.predict_distribution(test.X)), 1)
    0.2
    """
    if not isinstance(prediction, Prediction):
        raise TypeError("crps needs a Prediction, from model.predict_distribution(X).")
    if not isinstance(prediction.mean, np.ndarray):
        raise TypeError("crps needs a prediction of rows in memory. Compute a sample of X first.")
    observed, _ = _aligned(y=y, prediction=prediction.mean)
    return _mean(crps_by_row(observed, lambda score: prediction._at_score(score, "prediction")))


def crps_by_row(y: Array, quantile: Callable[[Array], Array]) -> Array:
    """2·E[pinball loss], over the ``quantile`` at each normal score."""
    weights, total = np.exp(-(_SCORES**2) / 2), np.zeros_like(y)
    for score, weight in zip(_SCORES, weights / weights.sum(), strict=True):
        error = y - quantile(score)
        total += 2 * weight * error * (ndtr(score) - (error < 0))
    return total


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
