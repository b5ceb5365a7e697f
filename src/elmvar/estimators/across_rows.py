"""Covariances between rows, and random draws that respect them.

The covariance of two predictions is the variance's own quadratic form, so it has a thin square
root: a few hundred loadings for each row. Everything here is linear in those.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

from elmvar.checks import check_choice, check_count
from elmvar.data.layout import Layout
from elmvar.linalg.backend import Array, column_dots
from elmvar.linalg.memory import require_memory
from elmvar.prediction import KINDS, Kind
from elmvar.uncertainty.draws import copula_noise, draw_scores, row_keys
from elmvar.uncertainty.moments import Ensemble, Loadings
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.totals import UnitLoadings

_DRAWS_AT_ONCE = 256


T = TypeVar("T")


class Predictor(Protocol):
    """A fitted estimator, as these functions see it."""

    _layout: Layout
    _ensembles: tuple[Ensemble, ...]

    def _coded(self, X: Any) -> Iterator[Array]: ...

    def _map_coded(
        self, pieces: Iterator[Array], work: Callable[[Any, Array], T], *, wide: bool = False
    ) -> Iterator[list[T]]: ...


def known_length(X: Any) -> int | None:
    """The number of rows, unless ``X`` is lazy and shows it only at its end."""
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else None


def loadings_by_block(model: Predictor, pieces: Iterable[Array]) -> Iterator[list[Loadings]]:
    """Each target's loadings on the fitted scale, for one block of coded rows after another."""
    return model._map_coded(iter(pieces), lambda ensemble, rows: ensemble.loadings(rows), wide=True)


def unit_loadings_by_block(
    model: Predictor, pieces: Iterable[Array]
) -> Iterator[list[UnitLoadings]]:
    """The same in the targets' units."""
    for block in loadings_by_block(model, pieces):
        ensembles: tuple[Any, ...] = model._ensembles
        yield [
            UnitLoadings.of(loadings, ensemble.outcome, len(ensemble.members))
            for loadings, ensemble in zip(block, ensembles, strict=True)
        ]


def covariance(model: Predictor, X: Any) -> Array:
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


def draws(model: Predictor, pieces: list[Array], n_draws: int, kind: Kind, seed: int) -> Array:
    """Draws of shape (n_draws, n), with a last axis for the targets if ``y`` had one.

    A draw is one vector of normal numbers, which every row's loadings turn into that row's normal
    score. The row's own quantile function then gives the value: a Gaussian copula.
    """
    n_draws = check_count("n_draws", n_draws)
    check_choice("kind", kind, KINDS)
    n_rows, n_targets = sum(map(len, pieces)), len(model._ensembles)
    require_memory(
        n_draws * n_rows * n_targets,
        f"Taking {n_draws:,} draws at {n_rows:,} rows",
        "Take the rows in parts: calls with one random_state belong together.",
    )
    keys = row_keys(pieces)
    values, start = np.empty((n_draws, n_rows, n_targets)), 0
    for block in loadings_by_block(model, pieces):
        rows = slice(start, start := start + len(block[0].moments.centre))
        for index, (loadings, ensemble) in enumerate(zip(block, model._ensembles, strict=True)):
            target = Predictive("", loadings.moments, ensemble.outcome)
            root, rng = (
                np.vstack([loadings.model, loadings.bias]),
                np.random.default_rng([seed, index]),
            )
            noise = loadings.moments.noise
            if kind == "prediction" and ensemble.outcome.extent:  # format 1 keeps its draws
                units = UnitLoadings.of(loadings, ensemble.outcome, 1)
                shared = sum(column_dots(p, p) for p in (units.sampling, units.weight, units.bias))
                noise = np.where(shared > 0, copula_noise(target, root, np.asarray(shared)), noise)
            for first in range(0, n_draws, _DRAWS_AT_ONCE):
                out = values[first : first + _DRAWS_AT_ONCE, rows, index]
                scores = draw_scores(root, noise, keys[rows], len(out), kind, rng)
                out[:] = target.value_at(scores, kind)
    return values[..., 0] if model._layout.flat else values
