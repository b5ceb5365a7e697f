"""Weighted sums of predictions, by group, with no rows × rows matrix.

With loadings L (k, n) and weights w, the sum's variance is wᵀLᵀLw = ‖Lw‖². Lw is a sum over
rows, so each group needs k numbers however many rows it has.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from elmvar.data.columns import _gaps
from elmvar.data.layout import _LARGEST, _name_rows
from elmvar.estimators.across_rows import (
    UnitLoadings,
    cox_factor,
    known_length,
    unit_loadings_by_block,
)
from elmvar.linalg.backend import Array, column_dots
from elmvar.linalg.memory import require_memory
from elmvar.prediction import Prediction, _Target
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.moments import Moments

if TYPE_CHECKING:
    from elmvar.estimators.base import Estimator


class Totals:
    """Running sums for each target and group. `add` takes rows in any number of parts."""

    def __init__(self, model: "Estimator", labels: Array | None) -> None:
        check_is_fitted(model)
        self._model, self._labels = model, labels
        self._sums: list[_Sums] = []

    def add(self, pieces: Iterable[Array], weights: Array, groups: Array) -> None:
        """Coded rows, with each one's weight and position in the labels. One value serves all."""
        start = 0
        for block in unit_loadings_by_block(self._model, pieces):
            size = len(block[0].mean)
            own_weights = _part("weights", weights, start, size)
            own_groups = _part("by", groups, start, size)
            n_groups = 1 if self._labels is None else len(self._labels)
            self._sums = self._sums or [_Sums(rows, n_groups, len(block)) for rows in block]
            for sums, rows in zip(self._sums, block, strict=True):
                sums.add(rows, own_weights, own_groups)
            start += size
        for name, values in (("weights", weights), ("by", groups)):
            _require_length(name, values, start)

    def prediction(self) -> Prediction:
        model = self._model
        parts = zip(model._layout.target_names, self._sums, model._ensembles, strict=True)
        targets = [_Target(name, *sums.law(ensemble.outcome)) for name, sums, ensemble in parts]
        return Prediction._of(targets, model._layout.flat, self._labels)


def total(model: "Estimator", X: Any, weights: Any, by: Any) -> Prediction:
    """The work of ``predict_total``."""
    weights = _read_weights(weights)
    labels, groups = (None, np.array(0)) if by is None else _read_labels(by)
    totals = Totals(model, labels)
    if (n_rows := known_length(X)) is not None:
        _require_length("weights", weights, n_rows)
        _require_length("by", groups, n_rows)
    totals.add(model._coded(X), weights, groups)
    return totals.prediction()


class _Sums:
    """One target's sums over the rows so far. The first axis is the group."""

    def __init__(self, like: UnitLoadings, n_groups: int, n_targets: int) -> None:
        widths = [len(like.sampling), len(like.weight), len(like.bias)]
        require_memory(
            n_targets * n_groups * sum(widths),
            f"Keeping the totals of {n_groups:,} groups",
            "Take the groups in parts.",
        )
        self.roots = [np.zeros((n_groups, width)) for width in widths]
        self.mean, self.noise, self.added, self.subtracted = np.zeros((4, n_groups))
        self.extrapolating = np.zeros(n_groups, dtype=bool)

    def add(self, rows: UnitLoadings, weights: Array, groups: Array) -> None:
        present, local = np.unique(groups, return_inverse=True)
        summing = csr_array((weights, (local, np.arange(len(local)))))
        for root, part in zip(self.roots, (rows.sampling, rows.weight, rows.bias), strict=True):
            root[present] += summing @ part.T
        self.mean[present] += summing @ rows.mean
        self.noise[present] += np.bincount(local, weights**2 * rows.noise_variance)
        self.added[present] += np.bincount(local, np.maximum(weights, 0))
        self.subtracted[present] += np.bincount(local, np.maximum(-weights, 0))
        self.extrapolating[groups[rows.extrapolating & (weights != 0)]] = True

    def law(self, outcome: Outcome) -> tuple[Moments, Outcome]:
        """The totals' moments and distribution, given how one row is distributed."""
        sampling, weight, bias = (column_dots(root.T, root.T) for root in self.roots)
        never = np.zeros_like(self.extrapolating)
        moments = Moments(self.mean, sampling, weight, bias, self.noise, self.extrapolating, never)
        log = outcome.log and not self.subtracted.any()
        lower, upper = self._bounds(outcome)
        # Summing washes out the shape of one row's noise, and leaves the doubt about its size.
        shape = outcome.confidence_shape
        summed = Outcome(shape, shape, outcome.evidence, log, lower=lower, upper=upper)
        return _log_normal(moments) if log else moments, summed

    def _bounds(self, outcome: Outcome) -> tuple[Any, Any]:
        """Each total's least and greatest possible value."""
        floor = 0.0 if outcome.log else -np.inf
        low = floor if outcome.lower is None else max(outcome.lower, floor)
        high = np.inf if outcome.upper is None else outcome.upper

        def times(weight: Array, bound: float) -> Array:
            return np.asarray(weight * np.where(weight > 0, bound, 0))

        return (
            times(self.added, low) - times(self.subtracted, high),
            times(self.added, high) - times(self.subtracted, low),
        )


def _log_normal(moments: Moments) -> Moments:
    """The moments on the log scale that give this mean, model variance and noise.

    For one row they are that row's own.
    """
    size = np.where(moments.centre**2 > 0, moments.centre**2, 1)
    sampling, weight = moments.sampling / size, moments.weight / size
    noise = np.log1p(moments.noise / size)
    whole = np.log1p((sampling + weight + moments.bias / size) / cox_factor(noise))
    with np.errstate(divide="ignore"):
        centre = np.log(moments.centre) - noise / 2
    bias = whole - sampling - weight
    return replace(moments, centre=centre, sampling=sampling, weight=weight, bias=bias, noise=noise)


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
    if (bad := ~(np.abs(values) < _LARGEST)).any():
        raise ValueError(f"weights is NaN or infinite in {_name_rows(bad, 0)}.")
    return values


def _refuse_name(name: str, given: Any) -> None:
    if isinstance(given, str):
        raise ValueError(f"{name} takes a column, not its name. Pass {name}=table[{given!r}].")


def _refuse_masked(name: str, given: Any, remedy: str) -> None:
    """NumPy drops a mask in silence, and a raster's no-data code would then count."""
    if np.ma.isMaskedArray(given) and np.ma.is_masked(given):
        raise ValueError(f"{name} is masked in {_name_rows(np.asarray(given.mask), 0)}. {remedy}")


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
    if (blank := blank | _gaps(values)).any():
        raise ValueError(f"by is blank in {_name_rows(blank, 0)}. Label every row.")
    try:
        return np.unique(values, return_inverse=True)
    except TypeError:
        raise ValueError(
            "by mixes labels that cannot be sorted, such as text and numbers."
        ) from None
