"""Passes on a Dask cluster: partitions are summarised where they are, and merged in a tree."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from elmvar.data.sources import Chunk, LocalSource, State, Summary, merge
from elmvar.extras import require
from elmvar.linalg.backend import HOST
from elmvar.linalg.workers import one_blas_thread
from elmvar.progress import report

_FAN_IN = 4  # summaries that one task merges, and so holds in memory at once


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call. Its arguments are not hashed, which for large ones is slow."""
    return require("dask", "dask").delayed(function, pure=False)(*arguments)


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
        self,
        stage: str,
        summarise: Callable[[State, Chunk], Summary],
        state: State,
        rows: int,
        *,
        heavy: bool = True,
    ) -> Summary:
        job = shared((summarise, state, rows, self.device if heavy else HOST))
        total: Summary | None = None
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
    total = None
    for summary in summaries:
        if summary is not None:
            total = summary if total is None else merge(total, summary)
    return total
