"""Dask arrays and frames as partitions of rows, and passes over them on a cluster."""

import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from elmvar.checks import require
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch, Chunk, LocalSource, S, Summarise, T, merge
from elmvar.runtime.backend import HOST
from elmvar.runtime.progress import report
from elmvar.runtime.resources import one_blas_thread

# The names of Dask's tasks. A persisted frame keeps the first kind, but not the second.
_SHUFFLE = re.compile(r"(?:(?:disk|task|simple)shuffle|(?:shuffle|join)-transfer)-\w+")
_STILL_TO_SHUFFLE = re.compile(r"zpartd|split-(?:task|simple)shuffle|(?:shuffle|join)-transfer")
_FAN_IN = 4  # summaries that one task merges, and so holds in memory at once


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "to_delayed")


def parts(collection: Any) -> list[Any]:
    """The delayed partitions, each with all the columns.

    Dask's optimiser plans each collection by itself. It would join small files into other
    partitions for X than for y, and shuffle the rows once for each, into two different orders.
    """
    is_plain = not shuffles(collection)
    if not hasattr(collection, "chunks"):
        narrowed = collection.simplify() if is_plain else collection  # reads only what is used
        return list(narrowed.to_delayed(optimize_graph=False))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=is_plain).ravel())


def shuffles(value: Any) -> set[str]:
    """The shuffles that computing ``value`` takes, as a merge, a sort or ``set_index`` does.

    Dask leaves the order of the rows after a shuffle open: it can differ at each computation.
    """
    if not is_dask(value):
        return set()
    as_written = value if hasattr(value, "chunks") else value.to_delayed(optimize_graph=False)[0]
    keys = as_written.__dask_graph__()
    names = " ".join({str(key[0] if isinstance(key, tuple) else key) for key in keys})
    return set(_SHUFFLE.findall(names)) if _STILL_TO_SHUFFLE.search(names) else set()


def require_fixed_order(X: Any, **columns: Any) -> None:
    """For work that computes ``X`` and its ``columns`` apart, and pairs their rows by position."""
    for role, value in columns.items():
        if _has_rows(value) and (shuffles(X) or shuffles(value)):
            raise _unpaired(role)
        if is_dask(X) and hasattr(X, "loc") and hasattr(value, "loc") and not is_dask(value):
            compute(*(part for _, part in paired(X, {role: value})))


def _has_rows(value: Any) -> bool:
    return value is not None and not np.isscalar(value)


def _unpaired(role: str) -> ValueError:
    return ValueError(
        f"The rows of X cannot be paired with {role}: Dask merges, sorts or shuffles them, which "
        "can give another order each time. Keep both in one frame, call frame = frame.persist(), "
        "and then take both from it."
    )


def lengths(collection: Any) -> tuple[float, ...]:
    """Each partition's number of rows, NaN where only computing would tell."""
    if hasattr(collection, "chunks"):
        return tuple(collection.chunks[0])
    return (np.nan,) * len(parts(collection))  # not npartitions: a filter can skip whole files


def training_blocks(
    given: Batch, numeric_only: bool, known: Layout | None = None
) -> tuple[list[Any], Layout]:
    """Delayed blocks, and their layout, unless it is ``known``. No rows come to this process."""
    X, others = given.X, {"y": given.y, "sample_weight": given.weight, "groups": given.groups}
    others |= {"y_std": given.y_std, "censored": given.censored}  # all in the order of `Batch`
    columns = list(getattr(X, "columns", ()))
    for role, value in others.items():
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and names and all(name in columns for name in names):
            others[role], X = given.X[value], X.drop(columns=names)
        elif role == "y" and isinstance(names, list) and any(isinstance(n, str) for n in names):
            raise ValueError(f"y is {value!r}, but the columns of X are {columns[:20]}.")
        elif isinstance(value, str):
            raise ValueError(f"{role} is {value!r}, which is not a column of X.")
    batches = paired(X, others)
    for batch in batches:
        if layout := known or task(_layout, numeric_only, *batch).compute():
            return [task(_block, layout, *item) for item in enumerate(batches)], layout
    raise ValueError("There are no rows to fit.")


def paired(X: Any, columns: dict[str, Any]) -> list[tuple[Any, ...]]:
    """For each partition, its rows of ``X`` and of each column. Compute a tuple in one call."""
    for role, value in columns.items():
        if _has_rows(value) and shuffles(value) != shuffles(X):
            raise _unpaired(role)
    blocks, aligned = parts(X), {role: _aligned(role, value, X) for role, value in columns.items()}
    for role, value in columns.items():
        if hasattr(X, "loc") and hasattr(value, "loc"):
            pairs = zip(blocks, aligned[role], strict=True)
            aligned[role] = [task(_with_same_index, role, X.known_divisions, *p) for p in pairs]
    return list(zip(blocks, *aligned.values(), strict=True))


def _with_same_index(role: str, is_sorted: bool, X: Any, column: Any) -> Any:
    """The ``column``, unless its index shows other rows. Dask numbers each file's rows afresh."""
    ascend = X.index.is_monotonic_increasing and column.index.is_monotonic_increasing
    only_counts = ascend and (not is_sorted or hasattr(X.index, "step"))
    if len(X) == len(column) and not (only_counts or X.index.equals(column.index)):
        raise ValueError(
            f"X and {role} have different indexes, so their rows may be in different orders: "
            "from_pandas sorts by the index. Keep both in one Dask frame; or, to pair the rows by "
            f"position, give {role} as an array."
        )
    return column


def _aligned(role: str, value: Any, X: Any) -> list[Any]:
    """``value`` cut as X is."""
    rows = lengths(X)
    if not _has_rows(value):
        return [value] * len(rows)
    if not is_dask(value) or not np.isnan(lengths(value)).any():
        if np.isnan(rows).any():
            rows = tuple(compute(*(task(len, part) for part in parts(X))))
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


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call. Its arguments are not hashed, which for large ones is slow."""
    return require("dask", "dask").delayed(function, pure=False)(*arguments)


def compute(*tasks: Any) -> Any:
    return require("dask", "dask").compute(*tasks)


def shared(value: Any) -> Any:
    """``value`` as one node of the graph: unlike scattered data, that survives a worker's death.

    It travels as bytes, so that Dask does not search it for tasks.
    """
    packed = require("dask", "dask").delayed(pickle.dumps(value), name=f"state-{uuid4().hex}")
    return task(pickle.loads, packed)


@dataclass
class ClusterSource:
    """``waves`` yields lists of delayed blocks, or of None for empty partitions.

    A Dask collection is one wave. Rows that this process reads go out in several, so that the
    scheduler never holds them all.
    """

    waves: Callable[[], Iterator[list[Any]]]
    workers: int = 1
    device: str = HOST

    def reduce(
        self, stage: str, summarise: Summarise[S, T], state: S, rows: int, *, heavy: bool = True
    ) -> T:
        job = shared((summarise, state, rows, self.device if heavy else HOST))
        total: T | None = None
        report(stage, 0, None)
        for blocks in self.waves():
            level = [task(_summarise_partition, job, block) for block in blocks]
            while len(level) > 1:
                starts = range(0, len(level), _FAN_IN)
                level = [task(_merge_present, *level[at : at + _FAN_IN]) for at in starts]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                total = _merge_present(total, level[0].compute())
        if total is None:
            raise ValueError("There are no rows to fit.")
        return total


def _summarise_partition(job: tuple[Any, Any, int, str], block: Chunk | None) -> Any:
    if block is None:
        return None
    summarise, state, rows, device = job
    with one_blas_thread():
        return LocalSource(lambda: iter([block]), 1, device).reduce("", summarise, state, rows)


def _merge_present(*summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return reduce(merge, present) if present else None
