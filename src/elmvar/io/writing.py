"""Write the user's rows back with new columns beside them, as CSV, Parquet or xlsx."""

import codecs
import gzip
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from elmvar.io.columns.cells import as_text
from elmvar.io.limits import SAFE_DIGITS
from elmvar.io.names import count, printable, quote
from elmvar.io.table.chunks import Geometry, Table
from elmvar.io.workbook import check_row_count, write_workbook
from elmvar.mapping.layers import DRIVERS, check_replaceable, split_layer, write_layer
from elmvar.runtime.atomic import check_writable, replacing

_FORMATS = {
    **dict.fromkeys(("", ".csv", ".txt", ".dat"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".xlsx": "xlsx",
    **dict.fromkeys(DRIVERS, "layer"),
}
# What a cell must look like for the typed value to say exactly the same.
_INTEGER = r"^(0|-?[1-9][0-9]{0,14})?$"
_DECIMAL = r"^(-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]*[1-9]))?)?$"
_DATE = r"^((19|20)[0-9]{2}-[0-9]{2}-[0-9]{2})?$"
_GZIP_LEVEL = 4  # numbers pack hardly better at higher levels, and much more slowly
_STARTS_A_FORMULA = r"^\s*[=+\-@＝＋－＠]\s*\S"
# A sign and a number, perhaps with a unit, or only dashes: there is nothing to compute or call.
_HARMLESS = r"^\s*(-+|[+\-]\p{Sc}?[\d.,: ]*\d([eE][+\-]?\d+)? ?[\p{L}\p{Sc}%°²³]*)\s*$"


def output_format(path: Path | None) -> str:
    if path is None:
        return "csv"
    packed = path.suffix.lower() == ".gz"
    kind = _FORMATS.get((path.with_suffix("") if packed else path).suffix.lower())
    if kind is None or (packed and kind not in ("csv", "tsv")):
        raise ValueError(
            f"Cannot write {quote(path.name)}. End the name in .csv, .tsv, .csv.gz, .parquet "
            "or .xlsx; or for points, in .gpkg, .shp or .geojson."
        )
    return kind


def check_output(path: Path | None, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Before any work: refuse an output that cannot be written, or would replace an input."""
    if path is None:
        return
    shown = printable(str(path))
    for source in (split_layer(Path(given))[0] for given in inputs if given is not None):
        if source.is_dir() and source.resolve() in path.resolve().parents and is_table_name(path):
            raise ValueError(f"{shown} would become part of the input folder. Put it elsewhere.")
        if path.is_file() and _is_same_file(path, source):
            raise ValueError(f"{shown} is an input, and would be replaced. Choose another name.")
    check_writable(path)
    if path.suffix.lower() == ".gpkg":
        check_replaceable(path)


def table_output(path: Path | None, inputs: Iterable[Path | None]) -> Path | None:
    """The checked name of a table to write, or None for standard output."""
    path = None if str(path) == "-" else path
    output_format(path)
    check_output(path, inputs)
    return path


def check_model_output(path: Path, data: Path, command: str) -> None:
    """A slip such as ``-o new.csv`` must not turn a table into a model."""
    if str(path) == "-" or is_table_name(path):
        name = path.stem or "model"
        raise ValueError(f"{command} writes a model, not a table. Call it {name}.elm.")
    check_output(path, [data])


def is_table_name(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return bool(suffix) and suffix in _FORMATS


def _is_same_file(path: Path, source: Path) -> bool:
    try:
        status = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
        return os.path.samestat(status, path.stat())
    except (OSError, ValueError, AttributeError):
        return False


def free_names(wanted: Sequence[str], prefix: str, taken: Iterable[str], always: bool) -> list[str]:
    """``wanted``, all with ``prefix`` if one is taken, and numbered if even that is not enough."""
    used = {name.casefold() for name in taken}
    names, attempt = [f"{prefix}_{name}" if always else name for name in wanted], 1
    while any(name.casefold() in used for name in names):
        number = f"_{attempt}" if attempt > 1 else ""
        names, attempt = [f"{prefix}_{name}{number}" for name in wanted], attempt + 1
    return names


@dataclass(frozen=True)
class Style:
    """How the source was written, so that the result opens in the same spreadsheet."""

    decimal_comma: bool = False
    byte_order_mark: bool = False  # without it, Excel takes UTF-8 for the legacy encoding
    headings: Mapping[str, str] = field(default_factory=dict)  # where not the columns' names
    verbatim: Collection[str] = ()  # the columns that came from delimited text, and go back so
    geometry: Geometry | None = None
    sources: Sequence[Path] = ()  # the result gets no more readers than these have

    @staticmethod
    def of(table: Table, decimal_comma: bool) -> "Style":
        style = Style(headings=table.headings, geometry=table.geometry, sources=table.files)
        if not table.verbatim:
            return replace(style, byte_order_mark=_beyond_ascii(table))
        style = replace(style, decimal_comma=decimal_comma, verbatim={*table.columns})
        return replace(style, byte_order_mark=table.encoding != "utf-8")

    def titles(self, names: Iterable[str]) -> list[str]:
        return [self.headings.get(name, name) for name in names]


def _beyond_ascii(table: Table) -> bool:
    worded = [c for c, dtype in table.schema.items() if not dtype.is_numeric()]
    chunks = table.chunks() if worded else ()
    texts = (as_text(chunk.cells[c]) for chunk in chunks for c in worded)
    titles = "".join([*table.columns, *table.headings.values()])
    return not titles.isascii() or any(text.str.contains("[[:^ascii:]]").any() for text in texts)


def natural_types(table: Table, decimal_comma: bool) -> dict[str, pl.DataType]:
    """The text columns that can be stored as numbers or dates with nothing changed: not 007."""
    forms = {pl.Int64(): _INTEGER, pl.Float64(): _DECIMAL, pl.Date(): _DATE}
    if decimal_comma:
        del forms[pl.Float64()]  # 1.234 is then not what it seems
    texts = [] if table.typed else [c for c, dtype in table.schema.items() if dtype == pl.String]
    fitting = {column: list(forms) for column in texts}
    for chunk in table.chunks() if fitting else ():
        for column, dtypes in fitting.items():
            dtypes[:] = [t for t in dtypes if _fits(chunk.cells[column], t, forms[t])]
    return {column: dtypes[0] for column, dtypes in fitting.items() if dtypes}


def _fits(cells: pl.Series, dtype: pl.DataType, form: str) -> bool:
    if not cells.str.contains(form).all():
        return False
    typed = _typed(cells, dtype)
    long = cells.str.len_bytes() > SAFE_DIGITS + 1
    if dtype == pl.Float64 and long.any():
        stored = typed.filter(long).cast(pl.String)
        if (_digits(stored) != _digits(cells.filter(long))).any():
            return False
    return typed.count() == (cells != "").sum()


def _digits(numbers: pl.Series) -> pl.Series:
    return numbers.str.replace_all(r"\.|e.*", "").str.strip_chars("-0")


def _typed(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Date:
        return cells.str.to_date("%Y-%m-%d", strict=False)
    return cells.cast(dtype, strict=False)


def write_beside(
    table: Table,
    rows: Iterable[tuple[pl.DataFrame, pl.DataFrame]],
    path: Path | None,
    decimal_comma: bool = False,
) -> None:
    """Write pairs of (cells of ``table``, new columns); see `write_frames`."""
    kind = output_format(path)
    if kind == "xlsx":
        check_row_count(table.n_rows)
    types = natural_types(table, decimal_comma) if kind in ("parquet", "xlsx", "layer") else {}
    frames = (
        cells.with_columns(_typed(cells[c], t) for c, t in types.items()).hstack(added)
        for cells, added in rows
    )
    write_frames(frames, path, Style.of(table, decimal_comma))


def write_frames(frames: Iterable[pl.DataFrame], path: Path | None, style: Style) -> None:
    """Write one or more like frames atomically, in the format that ``path`` names.

    Without a path, CSV goes to standard output.
    """
    kind = output_format(path)
    if path is None:
        sys.stdout.flush()
        _write_text(frames, sys.stdout.buffer, False, style)
        sys.stdout.buffer.flush()
        return
    if kind == "layer" or (kind == "parquet" and style.geometry and style.geometry.column):
        return write_layer(frames, path, style.geometry, style.sources)
    with replacing(path, style.sources) as draft:
        if kind == "parquet":
            _write_parquet((_with_headings(frame, style) for frame in frames), draft)
        elif kind == "xlsx":
            write_workbook(frames, draft, style.headings)
        else:
            with draft.open("wb") as plain, _packing(plain, path) as file:
                file.write(codecs.BOM_UTF8 if style.byte_order_mark else b"")
                _write_text(frames, file, kind == "tsv", style)


def _packing(file: IO[bytes], path: Path) -> Any:
    """With no name or time in the header, so that the same rows give the same bytes."""
    is_packed = path.suffix.lower() == ".gz"
    return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if is_packed else file


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes], tabs: bool, style: Style) -> None:
    """Text that a spreadsheet would run gets an apostrophe, unless it is ``style.verbatim``."""
    separator = "\t" if tabs else ";" if style.decimal_comma else ","
    guarded: Counter[str] = Counter()

    def cell_text(column: pl.Series) -> pl.Series:
        text = as_text(column)
        if column.dtype.is_numeric():
            return text.str.replace(".", ",", literal=True) if style.decimal_comma else text
        if column.name not in style.verbatim and not column.dtype.is_temporal():
            runs = text.str.contains(_STARTS_A_FORMULA) & ~text.str.contains(_HARMLESS)
            if n_runs := int(runs.sum()):
                guarded[column.name] += n_runs
                text = ("'" + text).zip_with(runs, text).alias(column.name)
        return text.replace("", None)  # or a blank would be written as ""

    def write(frame: pl.DataFrame) -> None:
        cells = pl.DataFrame([cell_text(column) for column in frame])
        file.write(cells.write_csv(include_header=False, separator=separator).encode())

    for index, frame in enumerate(frames):
        if index == 0:
            write(pl.DataFrame([style.titles(frame.columns)], frame.columns, orient="row"))
        write(frame)
    if guarded:
        warnings.warn(
            f"Put an apostrophe before {count(guarded.total(), 'text cell')} that a "
            f"spreadsheet would run as a formula, the first in {quote(next(iter(guarded)))}. "
            "An .xlsx or .parquet file keeps such text unchanged.",
            stacklevel=2,
        )


def _with_headings(frame: pl.DataFrame, style: Style) -> pl.DataFrame:
    """Parquet takes no blank or repeated heading, so those keep their stand-in names."""
    titles = style.titles(frame.columns)
    uses = Counter([*titles, *frame.columns])
    pairs = zip(frame, titles, strict=True)
    return pl.DataFrame([c.alias(title) if title and uses[title] == 1 else c for c, title in pairs])


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="elmvar-") as folder:
        parts = []
        for index, frame in enumerate(frames):
            parts.append(Path(folder, f"{index}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)
        with path.open("wb") as file:
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file)
