"""All that an explanation asks of a model: its predictions, and rows like its training rows."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.data.scaling import RANK_SPAN, Signal
from elmvar.data.survey import BACKGROUND_ROWS
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import mix, row_hashes

VALUES_AT_ONCE = 2**20  # in a piece of made-up rows, which keeps it to 8 MB
ROUNDING = 1e-12  # a smaller relative difference between two values is rounding


def fitted(model: Any) -> Any:
    """``model``, if it is a fitted one of elmvar's."""
    if not hasattr(model, "_map_coded"):
        raise TypeError(
            f"model must be one of elmvar's estimators, not {type(model).__name__}. For a "
            "pipeline, pass its last step and the transformed inputs."
        )
    check_is_fitted(model)
    return model


def at_most_inputs(model: Any, most: int, what: str) -> int:
    if (n_inputs := int(model.n_features_in_)) > most:
        raise ValueError(
            f"{what} take at most {most:,} inputs, and the model has {n_inputs:,}. "
            "Fit it to those with the largest importances."
        )
    return n_inputs


def coded(model: Any, table: Any, name: str = "") -> Array:
    """A table's rows as the model codes them: (n, d). An error mentions the argument's ``name``."""
    try:
        return np.concatenate(list(model._coded(table)), dtype=float)
    except ValueError as error:
        if not name:
            raise
        raise ValueError(f"In {name}: {error}") from None


def prediction_at(model: Any, rows: Array) -> Prediction:
    """At coded rows."""
    return cast(Prediction, model._prediction(model._moments(iter([rows]), "moments")))


def means_at(model: Any, pieces: Iterable[Array]) -> Array:
    """The predicted means at pieces of coded rows, one piece after another: (n, targets)."""
    blocks = model._map_coded(iter(pieces), lambda ensemble, rows: ensemble.mean(rows))
    return np.vstack([np.column_stack(block) for block in blocks])


def slices(length: int, values_each: int) -> list[slice]:
    """``length`` items in runs that hold about `VALUES_AT_ONCE` values, and at least one item."""
    step = max(VALUES_AT_ONCE // values_each, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def like_y(model: Any, values: Array) -> Array:
    """Without the last axis, which is the targets', if ``y`` had one dimension."""
    return values[..., 0] if model._layout.flat and values.shape[-1] == 1 else values


def output_names(model: Any) -> tuple[str, ...]:
    """What each column of `means_at` is: a target, or a classifier's class."""
    return tuple(map(str, getattr(model, "classes_", model._layout.target_names)))


def training_rows(model: Any) -> Array:
    """A few coded rows that are distributed as the training rows were: (m, d)."""
    return np.asarray(model._background, dtype=float) if keeps_rows(model) else _stand_in(model)


def keeps_rows(model: Any) -> bool:
    """A model from a format 1 file keeps none."""
    return model._background is not None


def _stand_in(model: Any) -> Array:
    """Independent columns, each spread over what the model recorded of its training values."""
    ensemble = model._ensembles[0]
    even = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS
    shares = np.random.default_rng(0).permuted(np.tile(even, (model.n_features_in_, 1)), axis=1).T
    if model._layout.numeric_only:
        return np.asarray(ensemble.lowest + shares * (ensemble.highest - ensemble.lowest))
    scaling, rows = ensemble.scaling, np.full(shares.shape, np.nan)
    for signal in scaling.signals:
        if signal.cycle is None and np.isfinite(signal.spread):
            rows[:, signal.column] = _quantiles(signal, shares[:, signal.column])
    for category in scaling.categories:
        codes = category.levels[(shares[:, category.column] * len(category.levels)).astype(int)]
        rows[:, category.column] = np.where(codes < 0, np.nan, codes)
    rows[:, scaling.constants[:, 0].astype(int)] = scaling.constants[:, 1]
    return rows


def _quantiles(signal: Signal, shares: Array) -> Array:
    """The recorded values whose ranks are nearest to ``shares``."""
    nearest = np.abs(RANK_SPAN * (shares[:, None] - 0.5) - signal.ranks).argmin(axis=1)
    warped = signal.centre + signal.spread * signal.knots[nearest]
    return np.asarray(signal.pivot + (signal.width * np.sinh(warped) if signal.width else warped))


def shuffled(rows: Array) -> Array:
    """Coded rows in a random order that depends only on what they hold."""
    hashes = row_hashes(rows)
    order = np.argsort(hashes)
    # Copies of a row get different keys, or they would stand together.
    keys = mix(hashes[order] + np.arange(len(rows), dtype=np.uint64))
    return np.asarray(rows[order[np.argsort(keys)]])
