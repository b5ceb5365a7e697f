"""Normal scores for random draws that respect the covariance between rows."""

import numpy as np
from scipy.special import ndtri

from elmvar.linalg.backend import Array, column_dots
from elmvar.linalg.hashing import mix, row_hashes
from elmvar.uncertainty.moments import ratio
from elmvar.uncertainty.predictive import Kind, Predictive

_NODES = 16


def draw_scores(
    root: Array, noise: Array, keys: Array, count: int, kind: Kind, rng: np.random.Generator
) -> Array:
    """The next ``count`` draws' standard normal scores, (count, n)."""
    normal = rng.normal(size=(count, len(root) + 1))
    errors, variance = normal[:, :-1] @ root, column_dots(root, root)
    if kind == "prediction":
        draw_keys = normal[:, -1:].copy().view(np.uint64)
        errors += np.sqrt(noise) * _keyed_normal(mix(draw_keys) ^ keys)
        variance = variance + noise
    return ratio(errors, np.sqrt(variance))


def copula_noise(target: Predictive, root: Array, shared: Array) -> Array:
    """The noise beside ``root`` with which draws share the variance ``shared``, in y's units.

    To first order a draw is its normal score times c = E[score · value], and under a skewed shape
    c² is well below the variance. The scores must then be that much more alike.
    """
    scores, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    slope = (scores * weights / weights.sum()) @ target.value_at(scores[:, None], "prediction")
    return np.asarray(column_dots(root, root) * np.maximum(ratio(slope**2, shared) - 1, 0))


def row_keys(pieces: list[Array]) -> Array:
    """A key for each row's noise, from what the row holds and how many copies came before it.

    Noise keyed to position would repeat when a table is sampled in parts with one seed.
    """
    hashes = np.concatenate([row_hashes(np.asarray(piece, dtype=float)) for piece in pieces])
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    copies = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    hashes[order] = mix(ordered + mix(copies.astype(np.uint64)))
    return hashes


def _keyed_normal(keys: Array) -> Array:
    return np.asarray(ndtri(((mix(keys) >> np.uint64(12)) + 0.5) / 2**52))
