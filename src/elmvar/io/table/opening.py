"""Open any file, archive, folder or pipe as a `Table`."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl

from elmvar.data.zones import zone_info
from elmvar.io import ReadOptions, limits
from elmvar.io.names import MOST_LISTED, find_name, find_names, is_stored_index, listing, printable
from elmvar.io.table.chunks import MEMORY_BYTES, Place, Spool, Table, TableChunk
from elmvar.io.table.finding import LINE, TableFinder, check_titles, check_width
from elmvar.io.text import BLOCK_SIZE, choose_encoding, choose_separator, open_text, read_records
from elmvar.io.workbook import ARCHIVE_ERRORS, read_sheet
from elmvar.mapping.layers import read_layer, split_layer
from elmvar.runtime.progress import report

CHUNK_CELLS = 1_000_000

_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".parquet", ".pq", ".xlsx"}


@contextmanager
def open_table(
    source: str | os.PathLike[str], options: ReadOptions, expected: Sequence[str] = ()
) -> Iterator[Table]:
    """Open a file, a folder of like files, or standard input as ``-``.

    ``expected`` names some of its columns, which helps to find the header and the sheet.
    """
    with (
        tempfile.TemporaryDirectory(prefix="elmvar-") as folder,
        tempfile.SpooledTemporaryFile(MEMORY_BYTES) as spool,
    ):
        opener = _Opener(Path(folder), Spool(spool), options, expected)
        table = opener.source(Path(source), printable(str(source)))
        try:
            path = split_layer(Path(source))[0]
            yield replace(table, files=[path, *(_table_files(path) if path.is_dir() else ())])
        except ValueError as error:
            if opener.cautions:
                raise ValueError(f"{error} {opener.cautions[0]}") from error
            raise


@dataclass
class _Opener:
    _scratch: Path
    _spool: Spool
    _options: ReadOptions
    _expected: Sequence[str]
    cautions: list[str] = field(default_factory=list)  # that may explain a later error
    _layer: str | None = None

    def new_path(self) -> Path:
        return self._scratch / uuid.uuid4().hex

    def source(self, path: Path, name: str) -> Table:
        if name == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise ValueError("'-' reads standard input, but nothing is piped in.")
            return self.pipe(sys.stdin.buffer, "standard input")
        path, self._layer = split_layer(path)
        if not path.exists():
            raise FileNotFoundError(f"There is no file {name}.")
        if path.is_dir():
            return self.folder(path, name)
        if path.is_file():
            return self.file(path, name)
        with path.open("rb") as pipe:
            return self.pipe(pipe, name)

    def pipe(self, stream: IO[bytes], name: str) -> Table:
        """A pipe can be read only once, so it is saved first."""
        with (path := self.new_path()).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return self.file(path, name)

    def file(self, path: Path, name: str) -> Table:
        table = self._by_content(path, name)
        title, *others = table.columns or [""]
        is_packed = not others and not table.typed and re.search("[,;|]", title)
        if is_packed and self._expected and find_name(title, self._expected) is None:
            return self._split_again(table)
        return table

    def _split_again(self, table: Table) -> Table:
        """A spreadsheet that expected another separator puts each whole line into one cell."""
        with (path := self.new_path()).open("w", encoding="utf-8", newline="") as text:
            text.write(table.columns[0] + "\n")
            for chunk in table.chunks():
                text.writelines(f"{line}\n" for line in chunk.cells.to_series())
        return replace(self._text(path, table.name, "utf-8"), verbatim=table.verbatim)

    def _by_content(self, path: Path, name: str) -> Table:
        """Files are told apart by their content, since extensions are often wrong."""
        path = _unpack(path, name, self.new_path())
        if layer := read_layer(path, name, self._layer):
            layer[0].write_parquet(path := self.new_path())
            return replace(self._parquet(path, name), geometry=layer[1])
        start = _first_bytes(path)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            records, remarks, cautions = read_sheet(path, name, self._options.sheet, self._expected)
            table = self._from_records(iter([records]), name, "row")
            self.cautions += cautions
            return replace(table, remarks=[*cautions, *remarks, *table.remarks])
        if self._options.sheet is not None:
            raise ValueError(f"--sheet is for workbooks, and {name} is not one.")
        if start.startswith(b"PAR1") and not start[4:5].isalnum() and start[4:5] not in b",;\t _|":
            return self._parquet(path, name)
        return self._text(path, name, self._options.encoding)

    def _text(self, path: Path, name: str, given: str | None) -> Table:
        encoding = choose_encoding(path, given)
        with open_text(path, name, encoding) as text:
            separator = choose_separator(text, name, self._options.separator, self._expected)
        with open_text(path, name, encoding) as text:
            table = self._from_records(read_records(text, name, separator), name, "line")
        if path.parent == self._scratch:
            path.unlink()
        if not given and not encoding.startswith("utf"):
            guess = f"It is not UTF-8; read as {encoding}. --encoding names another."
            table = replace(table, remarks=[guess, *table.remarks])
        return replace(table, separator=separator, encoding=encoding, verbatim=True)

    def _from_records(self, records: Iterator[pl.DataFrame], name: str, unit: str) -> Table:
        finder = TableFinder(records, name, unit, self._expected)
        kept: list[Place] = []
        n_rows, blank = 0, set(finder.unnamed)
        for frame in finder.frames():
            blank = {c for c in blank if not (frame[c].str.strip_chars() != "").any()}
            kept += map(self._spool.keep, frame.iter_slices(_chunk_rows(frame.width)))
            n_rows += frame.height
            report("Reading", n_rows, None)
        columns = [column for column in finder.columns if column not in blank]

        def chunks() -> Iterator[TableChunk]:
            for frame in self._spool.replay(kept):
                yield TableChunk(frame[columns], frame[LINE], f"{name}, {unit}")

        schema = pl.Schema(dict.fromkeys(columns, pl.String()))
        table = Table(name, schema, n_rows, chunks, self._spool)
        unnamed = [column for column in finder.unnamed if column not in blank]
        return replace(table, unnamed=unnamed, remarks=finder.remarks, headings=finder.headings)

    def _parquet(self, path: Path, name: str) -> Table:
        # Or polars panics at a zone such as +05:30, which pandas writes.
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
        with _parquet_errors(name):
            scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            scan = scan.with_columns(_offsets_as_text(scan.collect_schema()))
            schema = scan.collect_schema()
            n_rows = scan.select(pl.len()).collect().item()
        check_width(len(schema), name)
        check_titles(schema.names(), name)
        step = _chunk_rows(len(schema))

        def chunks() -> Iterator[TableChunk]:
            # A slice decodes the row groups it touches, so take several chunks in each.
            for start in range(0, n_rows, 8 * step):
                with _parquet_errors(name):
                    rows = scan.slice(start, 8 * step).collect()
                for offset in range(0, rows.height, step):
                    cells = rows.slice(offset, step)
                    lines = pl.int_range(cells.height, eager=True) + (start + offset + 1)
                    yield TableChunk(cells, lines, f"{name}, row")

        return Table(name, schema, n_rows, chunks, self._spool, typed=True)

    def folder(self, folder: Path, name: str) -> Table:
        """All the tables in and below ``folder``, in the order of their paths."""
        paths = _table_files(folder)
        if not paths:
            raise ValueError(f"The folder {name} holds no CSV, text, Parquet or xlsx file.")
        parts = []
        for path in paths:
            part = self.file(path, printable(str(path)))
            parts.append(_with_constants(part, _partition_values(path.relative_to(folder))))
        return _stack(parts, name)


def _table_files(folder: Path) -> list[Path]:
    """The files that make up a folder's table, without hidden files, markers and read-me files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and _TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}
        and not path.name.lower().startswith(("readme", "license"))
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    )


def _chunk_rows(n_columns: int) -> int:
    return max(1, CHUNK_CELLS // max(n_columns, 10))


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{name} is a damaged or incomplete Parquet file.") from error


def _offsets_as_text(schema: pl.Schema) -> Iterator[pl.Expr]:
    """Polars cannot work with a zone that is a bare offset, so such times are spelt out."""
    for position, dtype in enumerate(schema.dtypes()):
        if (zone := getattr(dtype, "time_zone", None) or "").startswith(("+", "-")):
            utc = pl.nth(position).to_physical().cast(pl.Datetime(dtype.time_unit))  # type: ignore[attr-defined]
            yield (utc + zone_info(zone).utcoffset(None)).dt.to_string("%F %T%.f") + zone


def _partition_values(path: Path) -> dict[str, str | None]:
    """Partitioned data sets keep a column in folder names such as ``year=2024``."""
    pairs = (unquote(part).split("=", 1) for part in path.parts[:-1] if "=" in part)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _with_constants(table: Table, constants: dict[str, str | None]) -> Table:
    added = {k: pl.lit(v, pl.String) for k, v in constants.items() if k not in table.schema}

    def chunks() -> Iterator[TableChunk]:
        return (replace(c, cells=c.cells.with_columns(**added)) for c in table.chunks())

    schema = pl.Schema({**table.schema, **dict.fromkeys(added, pl.String())})
    return replace(table, schema=schema, chunks=chunks)


def _spelt(cells: pl.Series) -> pl.Series:
    return cells.dt.to_string("iso") if cells.dtype.is_temporal() else cells.cast(pl.String)


def _stack(parts: list[Table], name: str) -> Table:
    """One table from several with the same columns, in any order and letter case."""
    first, selections = parts[0], []
    # Pandas stores an index only in those parts where it is not a plain count.
    in_all = set.intersection(*({*part.schema} for part in parts))
    shared = [c for c in first.columns if not is_stored_index(c) or c in in_all]
    for part in parts:
        matches = find_names(shared, part.columns)
        odd = [c for c, match in zip(shared, matches, strict=True) if match is None]
        odd += sorted(c for c in {*part.columns} - {*matches} if not is_stored_index(c))
        if part.geometry != first.geometry:
            raise ValueError(f"{part.name} and {first.name} differ in their coordinate system.")
        if odd:
            raise ValueError(
                f"{part.name} and {first.name} differ in their columns: {listing(odd)}. "
                "All files in a folder must be parts of one table."
            )
        selections.append(dict(zip(shared, map(str, matches), strict=True)))

    # Times of different types or zones meet as text, which keeps each one's offset.
    dtypes = {c: {p.schema[s[c]] for p, s in zip(parts, selections, strict=True)} for c in shared}
    spelt = {c for c, ts in dtypes.items() if len(ts) > 1 and any(t.is_temporal() for t in ts)}

    def aligned(cells: pl.DataFrame, selection: dict[str, str]) -> pl.DataFrame:
        columns = (cells[theirs].alias(ours) for ours, theirs in selection.items())
        return pl.DataFrame([_spelt(c) if c.name in spelt else c for c in columns])

    empties = [aligned(p.schema.to_frame(), s) for p, s in zip(parts, selections, strict=True)]
    schema = pl.concat(empties, how="vertical_relaxed").schema

    def chunks() -> Iterator[TableChunk]:
        for part, selection in zip(parts, selections, strict=True):
            for chunk in part.chunks():
                yield replace(chunk, cells=aligned(chunk.cells, selection).cast(schema))

    remarks = [f"{part.name}: {remark}" for part in parts for remark in part.remarks]
    if untold := remarks[MOST_LISTED:]:
        remarks[MOST_LISTED:] = [f"There are {len(untold):,} more such remarks."]
    n_rows = sum(part.n_rows for part in parts)
    whole = replace(first, name=name, schema=schema, n_rows=n_rows, chunks=chunks)
    typed, verbatim = any(part.typed for part in parts), all(part.verbatim for part in parts)
    return replace(whole, typed=typed, verbatim=verbatim, remarks=remarks)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def _unpack(path: Path, name: str, destination: Path) -> Path:
    """The file inside a gzip, bzip2, xz or one-file zip; any other file as it is."""
    most = max(limits.FREE_UNPACKED_BYTES, limits.MAX_UNPACK_RATIO * path.stat().st_size)
    try:
        if (packed := _open_packed(path, name)) is None:
            return path
        with packed, destination.open("wb") as unpacked:
            while unpacked.write(packed.read(BLOCK_SIZE)):
                if unpacked.tell() > most:
                    raise ValueError(
                        f"{name} unpacks to more than {limits.MAX_UNPACK_RATIO} times its size. "
                        "If you trust it, unpack it yourself first."
                    )
    except ARCHIVE_ERRORS as error:
        problem = "is damaged or cut short, or needs another program to unpack it"
        raise ValueError(f"{name} {problem}: {error}.") from error
    return destination


def _open_packed(path: Path, name: str) -> Any:
    start = _first_bytes(path)
    for magic, module in ((rb"\x1f\x8b", gzip), (rb"BZh\d1AY&SY", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic, start):
            return module.open(path)
    if not start.startswith(b"PK\x03\x04"):
        return None
    with zipfile.ZipFile(path) as archive:
        files = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if "[Content_Types].xml" in files or "mimetype" in files:
            return None  # a workbook
        if len(files) != 1 or archive.getinfo(files[0]).flag_bits & 1:
            raise ValueError(f"{name} is an archive of {listing(files)}. Unpack it first.")
        return archive.open(files[0])
