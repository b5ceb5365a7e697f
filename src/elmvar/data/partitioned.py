"""Dask arrays and frames as delayed partitions of rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from elmvar.data.batches import Batch
from elmvar.data.cluster import shared, task
from elmvar.data.layout import Layout
from elmvar.data.sources import Chunk
from elmvar.extras import require


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "to_delayed")


def parts(collection: Any) -> list[Any]:
    """The delayed partitions, each with all the columns."""
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed())
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed().ravel())


def lengths(collection: Any) -> tuple[float, ...]:
    """Each partition's number of rows, NaN where only computing would tell."""
    if hasattr(collection, "chunks"):
        return tuple(collection.chunks[0])
    return (np.nan,) * int(collection.npartitions)


def training_blocks(given: Batch, numeric_only: bool) -> tuple[list[Any], Layout]:
    """Delayed blocks, and their layout. No rows come to this process."""
    X, others = given.X, {"y": given.y, "sample_weight": given.weight, "groups": given.groups}
    columns = list(getattr(X, "columns", ()))
    for role, value in others.items():
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and names and all(name in columns for name in names):
            others[role], X = given.X[value], X.drop(columns=names)
        elif role == "y" and isinstance(names, list) and any(isinstance(n, str) for n in names):
            raise ValueError(f"y is {value!r}, but the columns of X are {columns[:20]}.")
        elif isinstance(value, str):
            raise ValueError(f"{role} is {value!r}, which is not a column of X.")
    aligned = [_aligned(role, value, X) for role, value in others.items()]
    batches = list(zip(parts(X), *aligned, strict=True))
    for batch in batches:
        if layout := task(_layout, numeric_only, *batch).compute():
            return [task(_block, layout, *item) for item in enumerate(batches)], layout
    raise ValueError("There are no rows to fit.")


def _aligned(role: str, value: Any, X: Any) -> list[Any]:
    """``value`` cut as X is."""
    rows = lengths(X)
    if value is None or np.isscalar(value):
        return [value] * len(rows)
    if not is_dask(value) or not np.isnan(lengths(value)).any():
        if np.isnan(rows).any():
            rows = tuple(require("dask", "dask").compute(*(task(len, part) for part in parts(X))))
        if sum(rows) != len(value):
            raise ValueError(f"X has {sum(rows):,} rows, but {role} has {len(value):,}.")
        if is_dask(value):
            return parts(value.rechunk({0: rows}))
        edges, cut = np.cumsum([0, *rows]).tolist(), getattr(value, "iloc", value)
        return [shared(cut[start:stop]) for start, stop in pairwise(edges)]
    if len(lengths(value)) != len(rows):
        raise ValueError(
            f"X has {len(rows)} partitions, but {role} has {len(lengths(value))}. Take both from "
            "one frame, or partition them alike."
        )
    return parts(value)


def _layout(numeric_only: bool, *batch: Any) -> Layout | None:
    return Layout.of(Batch(*batch), numeric_only) if len(batch[0]) else None


def _block(layout: Layout, index: int, batch: tuple[Any, ...]) -> Chunk | None:
    try:
        return layout.block(Batch(*batch)) if len(batch[0]) else None
    except ValueError as error:
        raise ValueError(f"In partition {index}: {error}") from None
