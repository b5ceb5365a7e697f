"""``predict_total``: its arguments, and its pass over the rows."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.data.columns import gap_mask
from elmvar.data.layout import LARGEST, name_rows
from elmvar.data.partitioned import require_fixed_order
from elmvar.estimators.across_rows import (
    Predictor,
    known_length,
    unit_loadings_by_block,
)
from elmvar.linalg.backend import Array
from elmvar.prediction import Prediction
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.totals import GroupSums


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
