"""Batches of rows as users give them, blocks of coded rows, and who merges their summaries.

A pass is a pure ``summarise(state, block)`` whose results merge with ``+``. Memory, files, threads
and clusters differ only in the `Source` that runs it.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from elmvar.runtime.backend import HOST, Array, explaining_a_full_gpu, to_device, to_host
from elmvar.runtime.progress import report
from elmvar.runtime.resources import ordered_map, rows_on

S = TypeVar("S")  # the state that a pass reads
T = TypeVar("T")  # its summary of a block


@dataclass(frozen=True)
class Chunk:
    """Rows coded as floats. A gap is NaN, and text is a hash."""

    X: Array  # (n, d)
    y: Array  # (n, t)
    weight: Array | None = None  # (n,)
    groups: Array | None = None  # (n,)
    y_std: Array | None = None  # (n, t) each target's known measurement error
    censored: Array | None = None  # (n, t) −1 where the truth is below y, +1 above, 0 exact

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: slice | Array) -> "Chunk":
        """Those rows, in memory and in float64, whatever the whole is held in."""
        parts: list[Any] = [self.X, self.y, self.weight, self.groups, self.y_std, self.censored]
        taken: list[Any] = [p if p is None else np.asarray(p[rows], dtype=float) for p in parts]
        return Chunk(*taken)

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def of_target(self, target: int) -> "Chunk":
        y_std, censored = (p if p is None else p[:, [target]] for p in (self.y_std, self.censored))
        return Chunk(self.X, self.y[:, [target]], self.weight, self.groups, y_std, censored)

    def split(self, rows: int) -> Iterator["Chunk"]:
        """Nearly equal blocks of at most ``rows`` rows."""
        count = -(-len(self) // rows)
        for index in range(count):
            yield self.take(slice(index * len(self) // count, (index + 1) * len(self) // count))


Summarise = Callable[[S, Chunk], T]


def merge(left: Any, right: Any, add: Callable[[Any, Any], Any] = operator.add) -> Any:
    """``left + right``, item by item for lists."""
    if isinstance(left, list):
        return [merge(a, b, add) for a, b in zip(left, right, strict=True)]
    return add(left, right)


class Source(Protocol):
    """Training rows that can be read many times."""

    @property
    def workers(self) -> int:
        """The threads that work on this machine may use."""

    @property
    def device(self) -> str: ...

    def reduce(
        self, stage: str, summarise: Summarise[S, T], state: S, rows: int, *, heavy: bool = True
    ) -> T:
        """The merged summaries of blocks of at most ``rows`` rows.

        A ``heavy`` pass gets ``state`` and its blocks on the source's device.
        """


@dataclass(frozen=True)
class EditedSource:
    """Another source's rows, with ``edit`` applied to each block on the host."""

    source: Source
    edit: Callable[[Chunk], Chunk]

    @property
    def workers(self) -> int:
        return self.source.workers

    @property
    def device(self) -> str:
        return self.source.device

    def reduce(
        self, stage: str, summarise: Summarise[S, T], state: S, rows: int, *, heavy: bool = True
    ) -> T:
        whole = (summarise, state, self.edit, self.device if heavy else HOST)
        return cast(T, self.source.reduce(stage, _summarise_edited, whole, rows, heavy=heavy))


def _summarise_edited(whole: tuple[Any, Any, Callable[[Chunk], Chunk], str], chunk: Chunk) -> Any:
    summarise, state, edit, device = whole
    return summarise(state, to_device(edit(to_host(chunk)), device))


@dataclass
class LocalSource:
    """Rows that this process reads, in pieces of any size: one piece if they are in memory."""

    pieces: Callable[[], Iterator[Chunk]]
    workers: int = 1
    device: str = HOST
    n_rows: int | None = None

    @explaining_a_full_gpu()
    def reduce(
        self, stage: str, summarise: Summarise[S, T], state: S, rows: int, *, heavy: bool = True
    ) -> T:
        device = self.device if heavy else HOST
        placed, rows = to_device(state, device), rows_on(device, rows, self.workers)

        def work(block: Chunk) -> tuple[int, T]:
            return len(block), to_host(summarise(placed, to_device(block, device)))

        blocks = (block for piece in self.pieces() for block in piece.split(rows))
        done, total = 0, None
        for count, summary in ordered_map(work, blocks, self.workers):
            # The total is ours alone, so a large one may grow in place.
            total = summary if total is None else merge(total, summary, operator.iadd)
            del summary  # or it would stay while the next one is made
            done += count
            report(stage, done, self.n_rows)
        if self.n_rows not in (None, done):
            raise ValueError(
                f"The data had {self.n_rows:,} rows at first and has {done:,} now. It is read "
                "several times, and must not change during the fit."
            )
        if total is None:
            raise ValueError("There are no rows to fit.")
        self.n_rows = done
        return total


@dataclass(frozen=True)
class Batch:
    """Some rows, in any form that ``fit`` accepts."""

    X: Any
    y: Any
    weight: Any = None
    groups: Any = None
    y_std: Any = None
    censored: Any = None


@dataclass(frozen=True)
class Batches:
    """Given to ``fit`` in place of X. ``open`` starts again from the first row."""

    open: Callable[[], Iterator[Batch]]
    cluster_width: int = 0  # if set, so many batches at a time go to the active Dask client
