"""Covariances between rows, and the totals and random draws that respect them.

The covariance of two predictions is the variance's own quadratic form, so it has a thin square
root: a few hundred loadings for each row. Everything here is linear in those.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_count
from elmvar.data.columns import gap_mask
from elmvar.data.dask import require_fixed_order
from elmvar.data.layout import LARGEST, Layout, name_rows
from elmvar.models.fitted import NumericModel
from elmvar.prediction import KINDS, Kind, Prediction
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.resources import require_memory
from elmvar.uncertainty.moments import Loadings
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.totals import GroupSums, UnitLoadings, copula_noise, draw_scores, row_keys

_DRAWS_AT_ONCE = 256


T = TypeVar("T")


class Predictor(Protocol):
    """A fitted estimator, as these functions see it."""

    _layout: Layout
    _ensembles: tuple[NumericModel, ...]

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
        yield [
            UnitLoadings.of(loadings, ensemble.outcome, len(ensemble.members))
            for loadings, ensemble in zip(block, model._ensembles, strict=True)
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
            if kind == "prediction" and ensemble.outcome.extent:  # which format 1 lacks
                units = UnitLoadings.of(loadings, ensemble.outcome, 1)
                shared = sum(column_dots(p, p) for p in (units.sampling, units.weight, units.bias))
                noise = np.where(shared > 0, copula_noise(target, root, np.asarray(shared)), noise)
            for first in range(0, n_draws, _DRAWS_AT_ONCE):
                out = values[first : first + _DRAWS_AT_ONCE, rows, index]
                scores = draw_scores(root, noise, keys[rows], len(out), kind, rng)
                out[:] = target.value_at(scores, kind)
    return values[..., 0] if model._layout.flat else values


class Totals:
    """Running sums for each target and group. `add` takes rows in any number of parts."""

    def __init__(self, model: Predictor, labels: Array | None) -> None:
        check_is_fitted(model)
        self._model, self._labels = model, labels
        self._sums: list[GroupSums] = []

    def add(self, pieces: Iterable[Array], weights: Array, groups: Array) -> None:
        """Coded rows, with each one's weight and position in the labels. One value serves all."""
        start = 0
        for block in unit_loadings_by_block(self._model, pieces):
            size = len(block[0].mean)
            own_weights = _part("weights", weights, start, size)
            own_groups = _part("by", groups, start, size)
            n_groups = 1 if self._labels is None else len(self._labels)
            self._sums = self._sums or [GroupSums(rows, n_groups, len(block)) for rows in block]
            for sums, rows in zip(self._sums, block, strict=True):
                sums.add(rows, own_weights, own_groups)
            start += size
        for name, values in (("weights", weights), ("by", groups)):
            _require_length(name, values, start)

    def prediction(self) -> Prediction:
        model = self._model
        parts = zip(model._layout.target_names, self._sums, model._ensembles, strict=True)
        targets = [Predictive(name, *sums.law(ensemble.outcome)) for name, sums, ensemble in parts]
        return Prediction._of(targets, model._layout.flat, self._labels)


def total(model: Predictor, X: Any, weights: Any, by: Any) -> Prediction:
    """The work of ``predict_total``."""
    require_fixed_order(X, weights=weights, by=by)
    weights = _read_weights(weights)
    labels, groups = (None, np.array(0)) if by is None else _read_labels(by)
    totals = Totals(model, labels)
    if (n_rows := known_length(X)) is not None:
        _require_length("weights", weights, n_rows)
        _require_length("by", groups, n_rows)
    totals.add(model._coded(X), weights, groups)
    return totals.prediction()


def _part(name: str, values: Array, start: int, size: int) -> Array:
    if values.ndim == 0:
        return np.full(size, values)
    if len(values) < start + size:
        raise ValueError(f"X has more rows than {name}, which has {len(values):,}.")
    return values[start : start + size]


def _require_length(name: str, values: Array, n_rows: int) -> None:
    if values.ndim and len(values) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(values):,}. They must match.")


def _read_weights(weights: Any) -> Array:
    _refuse_name("weights", weights)
    _refuse_masked("weights", weights, "Give 0 to leave a row out.")
    try:
        given = np.asarray(1.0 if weights is None else weights)
        if given.dtype.kind in "cmM":  # NumPy would count a duration's ticks
            raise TypeError
        values = given.astype(float, copy=False)
    except (TypeError, ValueError):
        raise ValueError("weights must be one number, or one number for each row of X.") from None
    if values.ndim > 1:
        raise ValueError(f"weights must hold one number per row, not shape {values.shape}.")
    if (bad := ~(np.abs(values) < LARGEST)).any():
        raise ValueError(f"weights is NaN or infinite in {name_rows(bad, 0)}.")
    return values


def _refuse_name(name: str, given: Any) -> None:
    if isinstance(given, str):
        raise ValueError(f"{name} takes a column, not its name. Pass {name}=table[{given!r}].")


def _refuse_masked(name: str, given: Any, remedy: str) -> None:
    """NumPy drops a mask in silence, and a raster's no-data code would then count."""
    if np.ma.isMaskedArray(given) and np.ma.is_masked(given):
        raise ValueError(f"{name} is masked in {name_rows(np.asarray(given.mask), 0)}. {remedy}")


def _read_labels(by: Any) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's position among them."""
    _refuse_name("by", by)
    _refuse_masked("by", by, "Label every row.")
    column = nw.from_native(by, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        values, blank = column.to_numpy(), column.is_null().to_numpy()
    else:
        values, blank = np.asarray(by), np.array(False)
        if values.dtype.kind == "U" and isinstance(by, list | tuple):
            values = np.array(by, dtype=object)  # or NumPy would turn a NaN into the text "nan"
    if values.ndim != 1:
        given = repr(by) if values.ndim == 0 else f"shape {values.shape}"
        advice = " Join several columns into one label." * (values.ndim > 1)
        raise ValueError(f"by must hold one label for each row of X, not {given}.{advice}")
    if (blank := blank | gap_mask(values)).any():
        raise ValueError(f"by is blank in {name_rows(blank, 0)}. Label every row.")
    try:
        return np.unique(values, return_inverse=True)
    except TypeError:
        raise ValueError(
            "by mixes labels that cannot be sorted, such as text and numbers."
        ) from None
