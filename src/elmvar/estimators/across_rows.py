"""Covariances between rows, and random draws that respect them.

The covariance of two predictions is the variance's own quadratic form, so it has a thin square
root: a few hundred loadings for each row. Everything here is linear in those.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from elmvar.checks import check_choice, check_count
from elmvar.linalg.backend import Array, column_dots
from elmvar.linalg.hashing import mix, row_hashes
from elmvar.linalg.memory import require_memory
from elmvar.prediction import KINDS, Kind, _Target
from elmvar.uncertainty.distribution import Outcome, bounded_exp
from elmvar.uncertainty.moments import Loadings, Moments

if TYPE_CHECKING:
    from elmvar.estimators.base import Estimator

_DRAWS_AT_ONCE = 256


@dataclass(frozen=True)
class UnitLoadings:
    """Some rows of one target, in its own units. Loadings are (k, n), and the rest (n,).

    Each column's squares sum to the `Prediction` field of the same name, except that a log
    target's bias leaves out what is independent between rows.
    """

    mean: Array
    sampling: Array
    weight: Array
    bias: Array
    noise_variance: Array
    extrapolating: Array

    @staticmethod
    def of(loadings: Loadings, outcome: Outcome, n_members: int) -> "UnitLoadings":
        """A log target's loadings are multiplied by its mean, which is the delta method."""
        moments, model, bias = loadings.moments, loadings.model, loadings.bias
        mean, *_, noise, _ = _Target("", moments, outcome).values()
        if outcome.log:
            model, bias = mean * model, mean * bias
            doubt = bounded_exp(moments.sampling + moments.weight + moments.bias) - 1
            shared = mean**2 * doubt * cox_factor(np.log1p(_ratio(noise, mean**2)))
            # What the delta method leaves out counts as bias, correlated as the whole error is.
            whole = np.vstack([model, bias])
            rest = np.maximum(_ratio(shared, column_dots(whole, whole)) - 1, 0)
            bias = np.vstack([bias, whole * np.sqrt(rest)])
        # The model's loadings end with one for each member, which carry the weight variance.
        sampling, weight = model[:-n_members], model[-n_members:]
        return UnitLoadings(mean, sampling, weight, bias, noise, moments.extrapolating)


def cox_factor(noise: Array) -> Array:
    """How much estimating σ² adds to the variance of a log-normal's log mean, μ + σ²/2.

    From n rows that variance is σ²/n + σ⁴/2n (Cox's formula), against σ²/n for μ alone.
    """
    return 1 + noise / 2


def known_length(X: Any) -> int | None:
    """The number of rows, unless ``X`` is lazy and shows it only at its end."""
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else None


def loadings_by_block(model: "Estimator", pieces: Iterable[Array]) -> Iterator[list[Loadings]]:
    """Each target's loadings on the fitted scale, for one block of coded rows after another."""
    return model._map_coded(iter(pieces), lambda ensemble, rows: ensemble.loadings(rows), wide=True)


def unit_loadings_by_block(
    model: "Estimator", pieces: Iterable[Array]
) -> Iterator[list[UnitLoadings]]:
    """The same in the targets' units."""
    for block in loadings_by_block(model, pieces):
        ensembles: tuple[Any, ...] = model._ensembles
        yield [
            UnitLoadings.of(loadings, ensemble.outcome, len(ensemble.members))
            for loadings, ensemble in zip(block, ensembles, strict=True)
        ]


def covariance(model: "Estimator", X: Any) -> Array:
    """The model covariance, (n, n), with a last axis for the targets if ``y`` had one."""
    pieces = list(model._coded(X))
    n_rows, n_targets = sum(map(len, pieces)), len(model._ensembles)
    require_memory(
        n_rows**2 * (n_targets + 1),
        f"The covariance of {n_rows:,} rows",
        "predict_total and sample need no such matrix.",
    )
    matrices = np.empty((n_targets, n_rows, n_rows))
    targets = zip(*unit_loadings_by_block(model, pieces), strict=True)
    for matrix, blocks in zip(matrices, targets, strict=True):
        root = np.block([[block.sampling for block in blocks], [block.weight for block in blocks]])
        np.matmul(root.T, root, out=matrix)
    return matrices[0] if model._layout.flat else np.moveaxis(matrices, 0, -1)


def draws(model: "Estimator", X: Any, n_draws: int, kind: Kind, seed: int) -> Array:
    """Draws of shape (n_draws, n), with a last axis for the targets if ``y`` had one.

    A draw is one vector of normal numbers, which every row's loadings turn into that row's normal
    score. The row's own quantile function then gives the value: a Gaussian copula.
    """
    n_draws = check_count("n_draws", n_draws)
    check_choice("kind", kind, KINDS)
    pieces = list(model._coded(X))
    n_rows, n_targets = sum(map(len, pieces)), len(model._ensembles)
    require_memory(
        n_draws * n_rows * n_targets,
        f"Taking {n_draws:,} draws at {n_rows:,} rows",
        "Take the rows in parts: calls with one random_state belong together.",
    )
    keys = _row_keys(pieces)
    values, start = np.empty((n_draws, n_rows, n_targets)), 0
    for block in loadings_by_block(model, pieces):
        rows = slice(start, start := start + len(block[0].moments.centre))
        for index, (loadings, ensemble) in enumerate(zip(block, model._ensembles, strict=True)):
            target = _Target("", loadings.moments, ensemble.outcome)
            root, rng = (
                np.vstack([loadings.model, loadings.bias]),
                np.random.default_rng([seed, index]),
            )
            for first in range(0, n_draws, _DRAWS_AT_ONCE):
                out = values[first : first + _DRAWS_AT_ONCE, rows, index]
                scores = _scores(root, loadings.moments, keys[rows], len(out), kind, rng)
                out[:] = target.value_at(scores, kind)
    return values[..., 0] if model._layout.flat else values


def _scores(
    root: Array, moments: Moments, keys: Array, count: int, kind: Kind, rng: np.random.Generator
) -> Array:
    """The next ``count`` draws' standard normal scores, (count, n)."""
    normal = rng.normal(size=(count, len(root) + 1))
    errors, variance = normal[:, :-1] @ root, column_dots(root, root)
    if kind == "prediction":
        draw_keys = normal[:, -1:].copy().view(np.uint64)
        errors += np.sqrt(moments.noise) * _keyed_normal(mix(draw_keys) ^ keys)
        variance = variance + moments.noise
    return _ratio(errors, np.sqrt(variance))


def _row_keys(pieces: list[Array]) -> Array:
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


def _ratio(above: Array, below: Array) -> Array:
    """``above / below``, where both may be zero."""
    return np.asarray(above / np.where(below > 0, below, 1))
