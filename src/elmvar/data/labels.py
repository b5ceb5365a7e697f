"""A classifier's target: labels become positions among the sorted classes, as the rows are read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from sklearn.utils.validation import column_or_1d

from elmvar.checks import require
from elmvar.data.columns import gap_mask
from elmvar.data.dask import compute, is_dask, parts, task
from elmvar.data.layout import require_values
from elmvar.data.opening import lazy_batches
from elmvar.data.sources import Batch, Batches
from elmvar.runtime.backend import Array

MAX_CLASSES = 250  # with more, the sample that calibrates would hold too few rows of each


class Labelled:
    """The arguments of a classifier's ``fit``, in memory, streamed or on a cluster."""

    def __init__(self, given: Batch) -> None:
        if is_polars_lazyframe(given.X):
            given = Batch(lazy_batches(given), None)
        elif is_dask(given.X) and isinstance(given.y, str) and given.y in given.X.columns:
            given = replace(given, X=given.X.drop(columns=given.y), y=given.X[given.y])
        if isinstance(given.X, Batches):
            first = next(given.X.open(), Batch(None, np.zeros(0))).y
        else:
            first = given.y
            if not is_dask(first):
                y = read_labels(first)
                if is_dask(given.X) and hasattr(first, "loc"):  # its index must match X's
                    y = require("pandas", "dask").Series(y, first.index)
                given = replace(given, y=y)
        names = [getattr(first, "name", None), *getattr(first, "columns", ())]
        self._given = given
        self.name: str = next((name for name in names if name and isinstance(name, str)), "y")
        if hasattr(first, "chunks"):  # a Dask array's name is that of its task
            self.name = "y"

    def classes(self) -> tuple[Any, ...]:
        X, y = self._given.X, self._given.y
        if isinstance(X, Batches):
            return sorted_classes(_distinct(batch.y) for batch in X.open())
        if is_dask(y):
            return sorted_classes(compute(*(task(_distinct, part) for part in parts(y))))
        return sorted_classes([_distinct(y)])

    def coded(self, classes: tuple[Any, ...]) -> Batch:
        """The same rows, with each label's position among ``classes`` as y."""
        given, code = self._given, partial(class_positions, classes=classes)
        if isinstance(given.X, Batches):
            return replace(given, X=replace(given.X, open=partial(_recoded, given.X, code)))
        if hasattr(given.y, "map_blocks"):
            flat = given.y[:, 0] if given.y.ndim > 1 else given.y  # ravel needs known chunks
            return replace(given, y=flat.map_blocks(code, meta=np.zeros(0)))
        if is_dask(given.y):
            return replace(given, y=given.y.map_partitions(_as_series, code, meta=("y", float)))
        has_index = hasattr(given.y, "loc")
        return replace(given, y=_as_series(given.y, code) if has_index else code(given.y))


def _recoded(batches: Batches, code: Callable[[Any], Array]) -> Iterator[Batch]:
    return (replace(batch, y=code(batch.y)) for batch in batches.open())


def _as_series(y: Any, code: Callable[[Any], Array]) -> Any:
    return require("pandas", "dask").Series(code(y), y.index, name="y")


def read_labels(y: Any) -> Array:
    """One label for each row, as a flat array."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    require_values("y", y)
    column = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(column, nw.DataFrame) and column.shape[1] == 1:
        column = column[:, 0]
    if isinstance(column, nw.Series):
        numeric = column.dtype.is_numeric()
        labels = column.to_numpy() if numeric else np.array(column.to_list(), dtype=object)
    else:
        # NumPy would turn the gaps and the numbers in a list of text into text too.
        labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold the labels of classes.")
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if (blank := int(gap_mask(labels).sum())) > 0:
        raise ValueError(f"y is NaN or blank in {blank:,} of its rows. Leave those rows out.")
    return labels


def _distinct(y: Any) -> set[Any]:
    labels = set(read_labels(y).tolist())
    return {label.item() if isinstance(label, np.generic) else label for label in labels}


def sorted_classes(groups: Iterable[set[Any]]) -> tuple[Any, ...]:
    """The distinct labels, which must be all text or all whole numbers."""
    labels: set[Any] = set()
    for group in groups:
        labels |= group
        if odd := [x for x in group if isinstance(x, float) and not x.is_integer()]:
            raise ValueError(
                f"Unknown label type: y holds continuous values such as {odd[0]:g}, not classes. "
                "Use ELMRegressor, or cut y into classes."
            )
        if len(labels) > MAX_CLASSES:
            raise ValueError(
                f"y has more than {MAX_CLASSES} classes, which is the limit. If it is a quantity, "
                "use ELMRegressor; otherwise merge the rare classes."
            )
    if not any(all(isinstance(x, kind) for x in labels) for kind in (str, int | float)):
        found = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(
            f"Unknown label type: y holds {found}. Classes must be all text, or all whole numbers "
            "or booleans."
        )
    return tuple(sorted(labels))


def class_positions(y: Any, classes: tuple[Any, ...]) -> Array:
    labels, position = read_labels(y).tolist(), {label: at for at, label in enumerate(classes)}
    if unknown := set(labels) - set(position):
        raise ValueError(
            f"y holds {min(unknown, key=str)!r}, which is not among the model's classes, "
            f"{list(classes[:20])}. A model cannot gain a class: fit again, or list every class in "
            "the first call of partial_fit."
        )
    return np.array([position[label] for label in labels], dtype=float)
