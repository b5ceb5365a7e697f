"""Predictions for Dask input: Dask arrays, computed partition by partition when asked for."""

import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, require
from elmvar.data.dask import compute, lengths, paired, parts, shared, shuffles, task
from elmvar.prediction import KINDS, VALUES, Kind, Prediction
from elmvar.runtime.backend import Array
from elmvar.uncertainty.moments import Moments


def lazy_mean(model: Any, X: Any) -> Any:
    means = partition_tasks(model, X, _mean)
    return joined(means, lengths(X), _no_rows(model).mean)


def observed_and_predicted(model: Any, X: Any, y: Any, weight: Any) -> tuple[Array, Array, Any]:
    """``y``, the predictions and the weights, in memory, and row for row in one order."""
    _check_columns(model, X)
    placed = shared(model)
    batches = paired(X, {"y": y, "sample_weight": weight})
    pieces = [(target, task(_mean, placed, rows), weights) for rows, target, weights in batches]
    observed, predicted, weights = zip(*compute(*pieces), strict=True)
    weight = np.concatenate(weights) if np.ndim(weights[0]) else None
    return np.concatenate(observed), np.concatenate(predicted), weight


class LazyPrediction(Prediction):
    """A `Prediction` whose arrays, and whose methods' results, are Dask collections."""

    _parts: list[Any]
    _lengths: tuple[float, ...]
    _template: Prediction

    def __init__(self, model: Any, X: Any) -> None:
        state = self.__dict__  # the dataclass is frozen
        state["_parts"] = partition_tasks(model, X, _distribution)
        template = _no_rows(model)
        state.update(_lengths=lengths(X), _template=template, _targets=template._targets)
        state.update({name: self._map(attrgetter(name)) for name in (*VALUES, "extrapolating")})
        state.update(labels=None, _error_variance=self._map(attrgetter("_error_variance")))

    def exceedance(self, threshold: ArrayLike, kind: Kind = "prediction") -> Any:
        if np.shape(threshold) not in ((), self.mean.shape[1:]):
            raise ValueError("With Dask input, threshold must be one number, or one per target.")
        return self._map(methodcaller("exceedance", threshold, kind))

    def _stacked(self, values: list[Any]) -> Any:
        return require("dask.array", "dask").stack(values, allow_unknown_chunksizes=True)

    def to_frame(self, level: float = 0.9) -> Any:
        frames = [task(Prediction.to_frame, part, level) for part in self._parts]
        empty = self._template.to_frame(level)
        return require("dask.dataframe", "dask").from_delayed(frames, empty)

    def _preview(self) -> tuple[str, list[list[str]]]:
        return "Prediction, computed by Dask when it is asked for", []

    def _at_score(self, score: Any, kind: Kind) -> Any:
        check_choice("kind", kind, KINDS)
        return self._map(partial(Prediction._at_score, score=score, kind=kind))

    def _map(self, answer: Callable[[Prediction], Array]) -> Any:
        pieces = [task(answer, part) for part in self._parts]
        return joined(pieces, self._lengths, answer(self._template))


def _check_columns(model: Any, X: Any) -> None:
    """Now, and not when the result is computed."""
    check_is_fitted(model)
    names, given = model._layout.names, tuple(getattr(X, "columns", ()))
    if X.ndim != 2 or X.shape[1] != model.n_features_in_ or (names and given and names != given):
        wanted = list(names) if names else f"{model.n_features_in_} in number"
        raise ValueError(f"X must have the training columns, which are {wanted}.")


def partition_tasks(model: Any, X: Any, answer: Callable[[Any, Any], Any]) -> list[Any]:
    """A delayed ``answer(model, rows)`` for each partition of ``X``."""
    _check_columns(model, X)
    if shuffles(X):
        warnings.warn(
            "Dask merges, sorts or shuffles the rows of X, which can give another order each time. "
            "To match the predictions with their rows, call frame = frame.persist() first.",
            stacklevel=4,
        )
    placed = shared(model)
    return [task(answer, placed, part) for part in parts(X)]


def joined(pieces: list[Any], rows: tuple[float, ...], empty: Array) -> Any:
    arrays = require("dask.array", "dask")
    return arrays.concatenate(
        [
            arrays.from_delayed(piece, (count, *empty.shape[1:]), meta=empty)
            for piece, count in zip(pieces, rows, strict=True)
        ]
    )


def _no_rows(model: Any) -> Prediction:
    values, flags = np.empty(0), np.empty(0, dtype=bool)
    moments = Moments(values, values, values, values, values, flags, flags)
    empty: Prediction = model._prediction([moments] * len(model.target_names_))
    return empty


def _mean(model: Any, rows: Any) -> Any:
    return model.predict(rows) if len(rows) else _no_rows(model).mean


def _distribution(model: Any, rows: Any) -> Any:
    return model.predict_distribution(rows) if len(rows) else _no_rows(model)
