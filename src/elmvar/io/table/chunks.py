"""A table that is read again and again in chunks, which wait in a temporary file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import polars as pl

from elmvar.runtime.backend import Array

MEMORY_BYTES = 64 * 1024**2

Place = tuple[int, int]  # a frame's first byte, and its length


class Spool:
    """Frames, one after another in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def keep(self, frame: pl.DataFrame) -> Place:
        content = frame.write_ipc(None, compression="lz4").getbuffer()
        try:
            return self._file.seek(0, 2), self._file.write(content)
        except OSError as error:
            raise OSError(
                f"A large table waits in the temporary folder, and writing there failed: {error}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def replay(self, places: list[Place]) -> Iterator[pl.DataFrame]:
        for start, length in places:
            self._file.seek(start)
            yield pl.read_ipc(self._file.read(length))


@dataclass(frozen=True)
class TableChunk:
    """Some rows as the file holds them: text, or the types that Parquet gives them."""

    cells: pl.DataFrame
    lines: pl.Series
    source: str  # such as "plots.csv, line"

    def place(self, row: int) -> str:
        """Where the user finds row number ``row`` of this chunk."""
        return f"{self.source} {self.lines[row]}"

    def filter(self, keep: pl.Series) -> "TableChunk":
        return replace(self, cells=self.cells.filter(keep), lines=self.lines.filter(keep))


@dataclass(frozen=True)
class Geometry:
    """Where a table's rows are: as a ``column`` of WKT says, or as ``read`` finds in others."""

    column: str | None
    crs: str | None
    read: Callable[[TableChunk], Array] | None = None  # gives x and y, (2, n)
    axes: Mapping[str, str] = field(default_factory=dict)  # columns in a model's system, by input


@dataclass(frozen=True)
class Table:
    """A table whose cells are not yet interpreted. It lasts as long as `open_table`'s block."""

    name: str
    schema: pl.Schema
    n_rows: int
    chunks: Callable[[], Iterator[TableChunk]]
    spool: Spool  # for whatever else must be kept between passes
    separator: str | None = None
    encoding: str | None = None
    typed: bool = False  # the file states each column's type, as Parquet does
    unnamed: Sequence[str] = ()  # columns whose heading is blank, by their stand-in names
    remarks: Sequence[str] = ()
    headings: Mapping[str, str] = field(default_factory=dict)  # as written, where names differ
    verbatim: bool = False  # every cell is as a text file held it
    geometry: Geometry | None = None
    unused: Mapping[str, str] = field(default_factory=dict)  # columns that are no input, and why
    files: Sequence[Path] = ()  # a file that repeats its rows gets no more readers than these have

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    def require_rows(self) -> None:
        if not self.n_rows:
            raise ValueError(f"{self.name} has a header but no rows.")

    def rows_at(self, positions: Array) -> Iterator[pl.DataFrame]:
        """The file's cells in these rows, chunk by chunk. ``positions`` ascend from 0."""
        return take_rows((chunk.cells for chunk in self.chunks()), positions)


def take_rows(frames: Iterable[pl.DataFrame], positions: Array) -> Iterator[pl.DataFrame]:
    """Each frame's rows among the ascending ``positions``, which count through all the frames."""
    start = 0
    for frame in frames:
        yield frame[positions[(positions >= start) & (positions < start + frame.height)] - start]
        start += frame.height
