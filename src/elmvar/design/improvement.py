"""Expected improvement on the best run, or on the set of best trade-offs among several costs."""

import numpy as np
from scipy.special import erfcx, log_ndtr, logsumexp, ndtr

from elmvar.runtime.backend import Array

_FAR_Z = -1e3  # further down, 1 + zΦ(z)/φ(z) is lost in rounding error, and 1/z² stands for it


def log_expected_improvement(gain: Array, std: Array) -> Array:
    """log E[max(g, 0)] = log std + log(zΦ(z) + φ(z)), for g ~ N(gain, std²) and z = gain / std.

    Jones, Schonlau and Welch (1998). As a logarithm, it has a slope even where it is tiny.
    """
    z = gain / std
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    hopeful = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
    near = np.maximum(below, _FAR_Z)
    mills = np.sqrt(np.pi / 2) * erfcx(-near / np.sqrt(2))  # Φ(z) / φ(z)
    tail = np.log1p(near * mills) - 2 * np.log(np.maximum(below / _FAR_Z, 1))
    remote = tail - below**2 / 2 - np.log(2 * np.pi) / 2
    return np.asarray(np.log(std) + np.where(z > 0, hopeful, remote))


def _log_difference(larger: Array, smaller: Array) -> Array:
    """log(eᵃ − eᵇ), which is kept finite."""
    return np.asarray(larger + np.log(np.fmax(-np.expm1(smaller - larger), np.finfo(float).tiny)))


def log_chance_between(limits: Array, mean: Array, std: Array) -> Array:
    """Σⱼ log P(lowⱼ ≤ Yⱼ ≤ highⱼ), for ``limits`` (2, m) and normal Y (m, n). Gives (n,)."""
    low, high = (limits[..., None] - mean) / std
    # Mirrored into the lower tail, where Φ keeps its digits.
    ends = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    return np.asarray(_log_difference(*ends).sum(axis=0))


def undominated(costs: Array) -> Array:
    """Positions of the columns of ``costs`` (m, n) that no other equals or beats in every cost."""
    kept, left = [], np.lexsort(costs[::-1])
    while len(left):
        kept.append(left[0])
        left = left[(costs[:, left] < costs[:, left[:1]]).any(axis=0)]
    return np.array(kept, dtype=int)


def open_boxes(costs: Array, reference: Array, most: int) -> Array:
    """Boxes (2, m, k) that fill the space below ``reference`` (m,) which ``costs`` (m, n) leave.

    A point p cuts each box that it reaches into m parts. Part j lies below p in cost j, and above
    it in the earlier costs. Only the ``most`` largest are kept, which may understate a gain.
    """
    boxes = np.array([np.full(len(reference), -np.inf), reference])[..., None]
    for point in costs[:, undominated(costs)].T:
        reached = (point[:, None] < boxes[1]).all(axis=0)
        parts, rest = [boxes[..., ~reached]], boxes[..., reached]
        for axis, value in enumerate(point):
            part = rest[..., rest[0, axis] < value]
            part[1, axis], rest[0, axis] = value, np.maximum(rest[0, axis], value)
            parts.append(part)
        boxes = np.concatenate(parts, axis=-1)
        sides = boxes[1] - np.maximum(boxes[0], (2 * costs.min(axis=1) - reference)[:, None])
        boxes = boxes[..., np.argsort(-sides.prod(axis=0), kind="stable")[:most]]
    return boxes


def log_volume_improvement(boxes: Array, mean: Array, std: Array) -> Array:
    """log E[the volume of ``boxes`` (2, m, k) that Y dominates], for normal costs Y (m, n).

    If the costs are independent, that is Σ_boxes ∏ⱼ (EIⱼ(upper) − EIⱼ(lower)), because the integral
    of P(Y ≤ t) up to u is the expected improvement on u. With one cost it is just that.
    """
    logs = np.zeros((boxes.shape[-1], mean.shape[1]))
    for sides, centre, scale in zip(boxes.swapaxes(0, 1), mean, std, strict=True):
        ends, position = np.unique(sides, return_inverse=True)
        gains = np.full((len(ends), len(centre)), -np.inf)
        gains[ends > -np.inf] = log_expected_improvement(ends[ends > -np.inf, None] - centre, scale)
        logs += _log_difference(*gains[position.reshape(sides.shape)[::-1]])
    return np.asarray(logsumexp(logs, axis=0))
