"""All that an explanation asks of a model: its predictions at coded rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.linalg.backend import Array

VALUES_AT_ONCE = 2**20  # in a piece of made-up rows, which keeps it to 8 MB


def fitted(model: Any) -> Any:
    """``model``, if it is a fitted one of elmvar's."""
    if not hasattr(model, "_map_coded"):
        raise TypeError(
            f"model must be one of elmvar's estimators, not {type(model).__name__}. For a "
            "pipeline, pass its last step and the transformed inputs."
        )
    check_is_fitted(model)
    return model


def coded(model: Any, table: Any, name: str) -> Array:
    """The rows of the argument called ``name``, which an error mentions."""
    try:
        return np.concatenate(list(model._coded(table)), dtype=float)
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None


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
