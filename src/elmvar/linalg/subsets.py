"""Choose among columns or points: weights on the simplex, and farthest-point traversal."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from elmvar.runtime.backend import Array


def stacking_weights(errors: Array, ridge: float = 0.0) -> Array:
    """The w ≥ 0 with Σw = 1 that minimises ‖Eᵀw‖² + λ‖w‖²: errors E (k, n) -> (k,).

    Non-negative least squares with one more row, which asks for Σw = 1, gives a multiple of that
    w. E should be of order 1. Breiman (1996), Stacked regressions, Machine Learning 24, 49-64.
    """
    count = len(errors)
    system = np.vstack([errors.T, ridge**0.5 * np.eye(count), np.ones(count)])
    weights = nnls(system, np.append(np.zeros(len(system) - 1), 1), maxiter=100 * count)[0]
    return np.asarray(weights / weights.sum())


def farthest_points(
    nearest: Array, distances_from: Callable[[int], Array], most: int, within: float = -np.inf
) -> list[int]:
    """Up to ``most`` points, each the farthest from those before it, until all are ``within``.

    ``nearest`` (n,) holds each point's distance from any earlier picks, or else infinity, and
    ``distances_from(i)`` its distance from point i. Any increasing function of distance serves.
    Gonzalez (1985), Clustering to minimize the maximum intercluster distance.
    """
    picks: list[int] = []
    while len(picks) < min(most, len(nearest)) and nearest.max() > within:
        picks.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, distances_from(picks[-1]))
    return picks


def nearest(distances: Array, count: int) -> Array:
    """Each row's ``count`` least entries in order, ties to the first. Overwrites ``distances``."""
    picks = []
    for _ in range(min(count, distances.shape[1])):
        picks.append(distances.argmin(axis=1))
        distances[np.arange(len(distances)), picks[-1]] = np.inf
    return np.transpose(picks)
