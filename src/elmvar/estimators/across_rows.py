"""Covariances between rows, and the totals and random draws that respect them.

The covariance of two predictions is the variance's own quadratic form, so it has a thin square
root: a few hundred loadings for each row. Everything here is linear in those.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_count
from elmvar.data.columns import gap_mask
from elmvar.data.dask import require_fixed_order
from elmvar.data.layout import LARGEST, name_rows
from elmvar.estimators.model import Model
from elmvar.models.fitted import NumericModel
from elmvar.prediction import KINDS, Kind, Prediction
from elmvar.runtime.backend import Array, column_dots, to_host
from elmvar.runtime.hashing import mix
from elmvar.runtime.resources import require_memory
from elmvar.uncertainty.moments import Loadings, ratio
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.totals import (
    DoubtfulTotal,
    GroupSums,
    UnitLoadings,
    copula_parts,
    draw_scores,
    group_keys,
    row_keys,
)

_DRAWS_AT_ONCE = 256


def known_length(X: Any) -> int | None:
    """The number of rows, unless ``X`` is lazy and shows it only at its end."""
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else None


def loadings_by_block(model: Model, pieces: Iterable[Array]) -> Iterator[list[Loadings]]:
    """Each target's loadings on the fitted scale, for one block of coded rows after another."""
    return model._map_coded(iter(pieces), lambda ensemble, rows: ensemble.loadings(rows), wide=True)


def _keyed_blocks(
    model: Model, pieces: Iterable[Array]
) -> Iterator[tuple[slice, Sequence[Loadings], Array]]:
    """Each block's rows, its targets' loadings, and the keys (t, n) of rows that share noise."""

    def work(ensemble: NumericModel, rows: Array) -> tuple[Loadings, Array]:
        return ensemble.loadings(rows), group_keys(to_host(rows), ensemble.outcome)

    start = 0
    for block in model._map_coded(iter(pieces), work, wide=True):
        loadings, keys = zip(*block, strict=True)
        yield slice(start, start := start + len(keys[0])), loadings, np.array(keys)


def covariance(model: Model, X: Any) -> Array:
    """The model covariance, (n, n), with a last axis for the targets if ``y`` had one."""
    pieces = list(model._coded(X))
    n_rows, n_targets = sum(map(len, pieces)), len(model._ensembles)
    remedy = "predict_total and sample need no such matrix."
    require_memory(n_rows**2 * (n_targets + 1), f"The covariance of {n_rows:,} rows", remedy)
    matrices = np.empty((n_targets, n_rows, n_rows))
    targets = zip(*loadings_by_block(model, pieces), strict=True)
    for matrix, blocks, ensemble in zip(matrices, targets, model._ensembles, strict=True):
        parts = [UnitLoadings.of(one, ensemble.outcome, len(ensemble.members)) for one in blocks]
        root = np.hstack([np.vstack([rows.sampling, rows.weight, rows.kriging]) for rows in parts])
        capped = np.concatenate([rows.model_variance for rows in parts])
        root *= np.sqrt(ratio(capped, column_dots(root, root)).clip(0, 1))
        np.matmul(root.T, root, out=matrix)
    return matrices[0] if model._layout.flat else np.moveaxis(matrices, 0, -1)


def draws(
    model: Model, pieces: list[Array], n_draws: int, kind: Kind, seed: int, groups: Any = None
) -> Array:
    """Draws of shape (n_draws, n), with a last axis for the targets if ``y`` had one.

    A draw is one vector of normal numbers, which every row's loadings turn into that row's normal
    score. The row's own quantile function then gives the value: a Gaussian copula.
    """
    n_draws = check_count("n_draws", n_draws)
    check_choice("kind", kind, KINDS)
    n_rows, n_targets = sum(map(len, pieces)), len(model._ensembles)
    work = f"Taking {n_draws:,} draws at {n_rows:,} rows"
    remedy = "Take the rows in parts: calls with one random_state belong together."
    require_memory(n_draws * n_rows * n_targets, work, remedy)
    keys, groups = row_keys(pieces), _read_groups(groups)
    _require_lengths(n_rows, groups=groups)
    values, step = np.empty((n_draws, n_rows, n_targets)), max(_DRAWS_AT_ONCE // n_targets, 1)
    correlations = model._record.correlations
    correlations = np.eye(n_targets) if correlations is None else correlations
    for rows, block, shared in _keyed_blocks(model, pieces):
        each = zip(block, model._ensembles, strict=True)
        parts = [copula_parts(loadings, m.outcome, len(m.members), kind) for loadings, m in each]
        targets, roots, own, common = zip(*parts, strict=True)
        shared = shared if groups is None else groups[None, rows]
        noises = [(np.array(own), keys[None, rows]), (np.array(common), shared)]
        generators = [np.random.default_rng([seed, index]) for index in range(n_targets)]
        for out in np.split(values[:, rows], range(step, n_draws, step)):
            scores = draw_scores(roots, noises, correlations, len(out), generators)
            for index, target in enumerate(targets):
                out[..., index] = target.value_at(scores[index], kind)
    return values[..., 0] if model._layout.flat else values


class Totals:
    """Running sums for each target and group. `add` takes rows in any number of parts."""

    def __init__(self, model: Model, labels: Array | None) -> None:
        check_is_fitted(model)
        self._model, self._labels = model, labels
        self._sums: dict[tuple[int, bool], GroupSums] = {}  # by target, and by whether doubtful
        self.extrapolating_weight = np.zeros(1 if labels is None else len(labels))  # by group

    def add(
        self, pieces: Iterable[Array], weights: Array, by: Array, groups: Array | None = None
    ) -> None:
        """Coded rows, with each one's weight and position in the labels. One value serves all.

        ``groups`` are the keys of rows that share noise, where the inputs do not tell.
        """
        ensembles, rows = self._model._ensembles, slice(0)
        sizes = len(self.extrapolating_weight), len(ensembles)
        for rows, block, shared in _keyed_blocks(self._model, pieces):
            factors, totals = _part("weights", weights, rows), _part("by", by, rows)
            outside = np.any([loadings.moments.extrapolating for loadings in block], axis=0)
            np.add.at(self.extrapolating_weight, totals, factors * outside)
            for index, (loadings, model) in enumerate(zip(block, ensembles, strict=True)):
                units = UnitLoadings.of(loadings, model.outcome, len(model.members))
                keys = shared[index] if groups is None else _part("groups", groups, rows)
                for doubtful in {False, bool(units.doubtful.any())}:
                    if (index, doubtful) not in self._sums:
                        self._sums[index, doubtful] = GroupSums(units, model.outcome, *sizes)
                    counted = factors * (units.doubtful == doubtful)
                    self._sums[index, doubtful].add(units, counted, totals, keys)
        _require_lengths(rows.stop, weights=weights, by=by, groups=groups)

    def prediction(self) -> Prediction:
        targets, layout = [], self._model._layout
        for index, name in enumerate(layout.target_names):
            sure, doubtful = self._sums[index, False], self._sums.get((index, True))
            if doubtful is None:
                targets.append(Predictive(name, *sure.law()))
            else:
                parts = (Predictive(name, *sums.law()) for sums in (sure, doubtful))
                targets.append(DoubtfulTotal(name, *(sure + doubtful).law(), *parts))
        return Prediction._of(targets, layout.flat, self._labels)


def total(model: Model, X: Any, weights: Any, by: Any, groups: Any) -> Prediction:
    """The work of ``predict_total``."""
    require_fixed_order(X, weights=weights, by=by, groups=groups)
    weights, groups = _read_weights(weights), _read_groups(groups)
    labels, by = (None, np.array(0)) if by is None else _read_labels("by", by)
    totals = Totals(model, labels)
    if (n_rows := known_length(X)) is not None:
        _require_lengths(n_rows, weights=weights, by=by, groups=groups)
    totals.add(model._coded(X), weights, by, groups)
    return totals.prediction()


def _part(name: str, values: Array, rows: slice) -> Array:
    if values.ndim == 0:
        return np.full(rows.stop - rows.start, values)
    if len(values) < rows.stop:
        raise ValueError(f"X has more rows than {name}, which has {len(values):,}.")
    return values[rows]


def _require_lengths(n_rows: int, **columns: Array | None) -> None:
    for name, given in columns.items():
        if given is not None and given.ndim and (count := len(given)) != n_rows:
            raise ValueError(f"X has {n_rows:,} rows, but {name} has {count:,}. They must match.")


def _read_weights(weights: Any) -> Array:
    _require_column("weights", weights, "Give 0 to leave a row out.")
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


def _require_column(name: str, given: Any, remedy: str) -> None:
    if isinstance(given, str):
        raise ValueError(f"{name} takes a column, not its name. Pass {name}=table[{given!r}].")
    # NumPy drops a mask in silence, and a raster's no-data code would then count.
    if np.ma.isMaskedArray(given) and np.ma.is_masked(given):
        raise ValueError(f"{name} is masked in {name_rows(np.asarray(given.mask), 0)}. {remedy}")


def _read_groups(groups: Any) -> Array | None:
    """A key for each row's label, which is the same in every call."""
    if groups is None:
        return None
    labels, positions = _read_labels("groups", groups)
    return mix(np.array([crc32(str(label).encode()) for label in labels], np.uint64))[positions]


def _read_labels(name: str, by: Any) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's position among them."""
    _require_column(name, by, "Label every row.")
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
        raise ValueError(f"{name} must hold one label for each row of X, not {given}.{advice}")
    if (blank := blank | gap_mask(values)).any():
        raise ValueError(f"{name} is blank in {name_rows(blank, 0)}. Label every row.")
    try:
        return np.unique(values, return_inverse=True)
    except TypeError:
        raise ValueError(
            f"{name} mixes labels that cannot be sorted, such as text and numbers."
        ) from None
