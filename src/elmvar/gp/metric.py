"""Learn the metric of local kriging, by gradient descent on its held-out errors.

The kernel is exp(−‖Aᵀ(x − x′)‖), with a nugget g. Kriging moves a row's prediction cᵢ from another
model by a·Σⱼλⱼ(yⱼ − cᵢ), so the metric is learnt for what that model gets wrong.

References
----------
Kingma and Ba (2015), Adam: a method for stochastic optimization.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy.spatial import KDTree

from elmvar.runtime.backend import Array

NEIGHBOURS = 24
ROUNDS, _STEPS, _BATCH = 6, 24, 256  # the neighbours are found again in each round
# These were chosen on the benchmark sets.
_RATE, _TURNING = 0.08, 0.2  # a step's size, and its share of that off the diagonal
_HUBER = 0.3  # of the other model's mean squared error: larger errors pull no harder


def distances(left: Array, right: Array) -> Array:
    """(..., m, d), (..., n, d) -> (..., m, n), for points near the origin."""
    squares: Array = left @ np.ascontiguousarray(-2 * right.mT)
    squares += np.vecdot(left, left)[..., None]
    squares += np.vecdot(right, right)[..., None, :]
    if left.shape == right.shape and np.array_equal(left, right):
        np.einsum("...ii->...i", squares)[:] = 0  # a root would magnify their rounding errors
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def kriging_gradients(
    offsets: Array, values: Array, wanted: Array, nugget: float, share: float, huber: float
) -> tuple[Array, Array, Array]:
    """The errors e = a·λᵀv − wanted, and the gradients of Σ h·√(1 + ‖e‖²/h), for h = ``huber``.

    ``offsets`` (m, 1 + k, d) are a target's own zeros and then its neighbours' positions from it,
    under the metric. ``values`` are (m, k, t) and ``wanted`` (m, t). The gradients are in S (d, d),
    where the metric becomes A(I + S), and in (log g, a). With C = K + gI, λ = C⁻¹k and α = C⁻¹v,
    d(λᵀv) = αᵀdk − αᵀdC·λ.
    """
    size, apart = offsets.shape[1], distances(offsets, offsets)
    kernel = np.exp(-apart)
    among = kernel[:, 1:, 1:] + nugget * np.eye(size - 1, dtype=kernel.dtype)
    solved = np.linalg.solve(among, np.concatenate([kernel[:, 1:, :1], values], axis=2))
    weights, kriged = solved[..., 0], (solved[..., :1].mT @ values)[:, 0]
    errors = share * kriged - wanted
    slopes = errors / np.sqrt(1 + np.sum(errors**2, axis=1, keepdims=True) / huber)
    alpha = share * (solved[..., 1:] @ slopes[..., None])[..., 0]
    pulls = np.insert(-weights, 0, 1, axis=1)[..., None] * np.insert(alpha, 0, 0, axis=1)[:, None]
    pulls = (pulls + pulls.mT) * kernel / np.where(apart > 0, apart, np.inf)
    moves = pulls @ offsets - pulls.sum(axis=2, keepdims=True) * offsets
    of_scalars = -nugget * np.sum(weights * alpha), np.sum(slopes * kriged)
    return errors, np.tensordot(offsets, moves, ((0, 1), (0, 1))), np.array(of_scalars)


def learn_metric(
    points: Array, y: Array, centre: Array, folds: Array, metric: Array
) -> Iterator[tuple[Array, float, float]]:
    """After each round: A, g, and the share of the squared error that its rows were left with.

    ``points`` (n, d) are in random order, and ``y`` and ``centre`` are (n, t). A round predicts the
    rows of one of the ``folds`` from the others, starting from the metric (d, d) that is given.
    """
    labels, size, steps = np.unique(folds), len(metric), count(1)
    unit = float(np.mean(np.sum((y - centre) ** 2, axis=1))) + 1e-30
    rates = _RATE * np.append(_TURNING + (1 - _TURNING) * np.eye(size), [2, _HUBER])
    scalars, (mean, squares) = np.array([-1.0, 0.5]), np.zeros((2, len(rates)))
    for turn in range(ROUNDS):
        tested = folds == labels[turn % len(labels)]
        targets, others = np.flatnonzero(tested)[: _STEPS * _BATCH // 2], np.flatnonzero(~tested)
        places = points @ metric
        apart, near = KDTree(places[others]).query(places[targets], NEIGHBOURS, eps=1)
        if not turn:  # the farthest neighbour starts at half a length
            metric = metric / (2 * np.median(apart[:, -1]) or 1)
        left, batches = np.zeros(2), np.resize(np.arange(len(targets)), (_STEPS, _BATCH))
        for batch, step in zip(batches, steps, strict=False):
            rows, own = others[near[batch]], targets[batch, None]
            offsets = (points[np.hstack([own, rows])] - points[own]) @ metric.astype(points.dtype)
            values, wanted = y[rows] - centre[own], (y[own] - centre[own])[:, 0]
            nugget, share = float(np.exp(scalars[0])), float(scalars[1])
            errors, *parts = kriging_gradients(
                offsets, values, wanted, nugget, share, _HUBER * unit
            )
            left += np.sum(errors**2), np.sum(wanted**2)
            gradient = np.append(*parts) / unit
            mean += (gradient - mean) / min(step, 5)
            squares += (gradient**2 - squares) / min(step, _STEPS)
            move = (1 - step / (ROUNDS * _STEPS)) * rates * mean / (np.sqrt(squares) + 1e-9)
            metric = metric - metric @ move[:-2].reshape(size, size)
            scalars = (scalars - move[-2:]).clip([-7, 0], [7, 1])
        yield metric, float(np.exp(scalars[0])), float(left[0] / (left[1] + 1e-30))
