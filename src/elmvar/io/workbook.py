"""Excel workbooks: a sheet is read as the records that delimited text gives, and written by rows.

The XML is inspected first, for what the reader would crash on or pass over silently. Written text
stays text: never a formula or a link.
"""

import gzip
import io
import logging
import lzma
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile, is_zipfile

import fastexcel
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import XlsxFileError
from xlsxwriter.utility import xl_rowcol_to_cell

from elmvar.io import limits
from elmvar.io.columns.cells import as_text
from elmvar.io.names import count, find_name, listing, quote, require_name
from elmvar.io.table.finding import HEAD_ROWS, drop_blank, head_rows
from elmvar.io.table.header_footer import find_header

# zipfile raises the last for a password, and for a method of compression that it lacks.
ARCHIVE_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, BadZipFile, RuntimeError)
_READABLE_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_TRUE = ("1", "true")
_REFERENCE = re.compile(r"([A-Za-z]*)(\d*)")


_SHEET = xlsxwriter.worksheet.Worksheet()  # knows the limits of the format
_FIRST_DATE = datetime(1900, 3, 1)  # Excel counts a 29 February 1900, so earlier days are off
_NUMBER_FORMATS: dict[Any, str] = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss"}
_NARROWEST, _WIDEST = 19, 40  # characters in a column; a date and time takes 19
_ADVICE = "Write a .csv or .parquet file instead."

logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on every blank column


def read_sheet(
    path: Path, name: str, sheet: str | None, expected: Sequence[str]
) -> tuple[pl.DataFrame, list[str], list[str]]:
    """The records of the chosen sheet, or of the one with the ``expected`` names.

    With them come remarks, and cautions about cells that may not hold what the user sees.
    """
    try:
        is_zip = is_zipfile(path)
        content, cautions = inspect_workbook(path, name) if is_zip else (path.read_bytes(), {})
        book, remarks = fastexcel.read_excel(content), []
        if sheet is not None:
            chosen = _sheet_name(sheet, book.sheet_names, name)
        else:
            chosen = _best_sheet(book, name, expected)
            if others := listing(title for title in book.sheet_names if title != chosen):
                remarks = [f"Read the sheet {quote(chosen)}; --sheet chooses among {others}."]
        return _records(book, chosen), remarks, cautions.get(chosen, [])
    except (*ARCHIVE_ERRORS, fastexcel.FastExcelError, expat.ExpatError) as error:
        raise ValueError(
            f"{name} cannot be read as a workbook: it is damaged, has a password, "
            "or is another kind of document."
        ) from error


def _sheet_name(wanted: str, titles: list[str], name: str) -> str:
    if find_name(wanted, titles) is None and wanted.isdecimal() and 0 < int(wanted) <= len(titles):
        return titles[int(wanted) - 1]
    return require_name(wanted, titles, name, "sheet")


def _best_sheet(book: fastexcel.ExcelReader, name: str, expected: Sequence[str]) -> str:
    """The first of the visible sheets whose header has most of the ``expected`` names."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    scores = {}
    for title in book.sheet_names:
        try:
            sheet = book.load_sheet(title, header_row=None, n_rows=HEAD_ROWS, dtypes="string")
        except fastexcel.FastExcelError:
            continue  # a chart
        if rows := head_rows(drop_blank(_as_records(sheet.to_polars()))):
            header = find_header(rows, expected)
            is_table = len(rows) > header.body and sum(map(bool, rows[header.position])) > 1
            scores[title] = (sheet.visible == "visible", header.matches, is_table)
    if not scores:
        raise ValueError(f"{name} is empty.")
    return max(scores, key=scores.__getitem__)


def _records(book: fastexcel.ExcelReader, title: str) -> pl.DataFrame:
    load = partial(book.load_sheet, title, header_row=None, skip_rows=0)
    texts, numbers = load(dtypes="string").to_polars(), load(dtypes="float").to_polars()
    columns = list(map(_cell_text, texts, numbers))
    if positions := [i for i, text in enumerate(texts) if _holds_durations(book, title, i, text)]:
        spans = load(dtypes="duration").to_polars()
        for i in positions:
            columns[i] = _clock_text(spans.to_series(i)).fill_null(columns[i])
    return _as_records(pl.DataFrame(columns))


def _cell_text(text: pl.Series, number: pl.Series) -> pl.Series:
    """The reader rounds numbers to nine decimals as text, and gives every date a time."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    exact = number.cast(pl.String).zip_with(rounded, text).alias(text.name)
    # A time alone falls on day 0, which in the other date system is also a real day.
    days = text.str.extract(r"^(\d{4}-\d\d-\d\d) \d\d:").drop_nulls()
    day_zero = "1904-01-01" if (days == "1904-01-01").all() else "1899-12-3[01]"
    times_alone = exact.str.replace(rf"^{day_zero} (\d\d:)", "$1")
    return times_alone.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")


def _holds_durations(book: fastexcel.ExcelReader, title: str, column: int, text: pl.Series) -> bool:
    """As text, 30:00 hours is a time on 1 January 1900. Only the cell's type tells them apart."""
    rows = text.str.contains(r"^(?:19\d\d-\d\d-\d\d|1899-\d\d-(?:[0-2]\d|30)) \d\d:").arg_true()
    if not len(rows):
        return False
    one_row = book.load_sheet(title, header_row=None, skip_rows=rows[0], n_rows=1)
    return one_row.available_columns()[column].dtype == "duration"


def _clock_text(spans: pl.Series) -> pl.Series:
    seconds = (spans.dt.total_milliseconds() / 1000).round().cast(pl.Int64)
    size = seconds.abs()
    minute, second = (part.cast(pl.String).str.zfill(2) for part in (size // 60 % 60, size % 60))
    text = (size // 3600).cast(pl.String) + ":" + minute + ":" + second
    return text.zip_with(seconds >= 0, "-" + text).alias(spans.name)


def _as_records(cells: pl.DataFrame) -> pl.DataFrame:
    if not cells.width:
        return pl.DataFrame(schema={"line": pl.Int64, "cells": pl.List(pl.String)})
    return cells.select(
        line=pl.int_range(1, pl.len() + 1, dtype=pl.Int64),
        cells=pl.concat_list(pl.all().cast(pl.String).fill_null("")),
    )


class Part:
    """What one XML part holds. Cells are placed as the reader does, with or without ``r``."""

    def __init__(self, xml: IO[bytes]) -> None:
        self.n_rows = self.n_columns = 0  # up to the farthest cell with content
        self.odd_errors: set[str] = set()
        self.n_formulas = self.n_hidden_rows = 0
        self.formulas_by_value: dict[str, list[tuple[int, int]]] = {"": [], "0": []}
        self.elements: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._row = self._column = 0
        self._type = self._tag = self._value = ""
        self._is_formula = False
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.buffer_text = self._text, True
        parser.ParseFile(xml)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._tag = tag = tag.rpartition(":")[2]
        if tag in ("c", "row"):
            letters, digits = _REFERENCE.search(attributes.get("r", "")).groups()  # type: ignore[union-attr]
            self._row = int(digits[:20] or self._row + (tag == "row"))
            self._column = _column_number(letters[:9]) or (self._column + 1) * (tag == "c")
            self._type, self._value, self._is_formula = attributes.get("t", ""), "", False
            self.n_hidden_rows += attributes.get("hidden") in _TRUE
        elif tag in ("v", "is", "f"):
            self._is_formula |= tag == "f"
            self.n_rows = max(self.n_rows, self._row)
            self.n_columns = max(self.n_columns, self._column)
        elif tag in ("sheet", "Relationship", "calcPr", "mergeCell"):
            self.elements[tag].append({k.rpartition(":")[2]: v for k, v in attributes.items()})

    def _text(self, text: str) -> None:
        if self._tag == "v":
            self._value += text.strip()

    def _end(self, tag: str) -> None:
        if not (self._is_formula or self._type == "e") or tag.rpartition(":")[2] != "c":
            return
        if self._type == "e" and self._value and self._value not in _READABLE_ERRORS:
            self.odd_errors.add(self._value)
        self.n_formulas += self._is_formula
        if self._is_formula and self._type != "str" and self._value in self.formulas_by_value:
            self.formulas_by_value[self._value].append((self._row, self._column))


@cache
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("@")
    return number


def inspect_workbook(path: Path, name: str) -> tuple[bytes, dict[str, list[str]]]:
    """The file in a form that the reader takes, and each sheet's cautions.

    The reader makes room for every cell up to the farthest, so a vast sheet is refused first.
    """
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"{name} unpacks to more than {limits.MAX_WORKBOOK_BYTES // 1024**3} GB. "
                "Save the sheet as CSV, which has no such limit."
            )
        members = {PurePosixPath(member).name.lower(): member for member in archive.namelist()}
        if not {"workbook.xml", "workbook.xml.rels"} <= members.keys():
            return path.read_bytes(), {}  # another kind of workbook

        def part(member: str) -> Part:
            with archive.open(member) as xml:
                return Part(xml)

        book = part(members["workbook.xml"]).elements
        links = part(members["workbook.xml.rels"]).elements["Relationship"]
        targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
        titles = {targets.get(s.get("id"), "").lower(): s.get("name", "") for s in book["sheet"]}
        is_stale = any(entry.get("fullCalcOnLoad") in _TRUE for entry in book["calcPr"])
        cautions, odd_errors = {}, set()
        for member in archive.namelist():
            if (title := titles.get(PurePosixPath(member).name.lower())) is not None:
                sheet = part(member)
                _check_extent(sheet, name)
                odd_errors |= sheet.odd_errors
                cautions[title] = list(_cautions(sheet, title, is_stale))
        content = _with_plain_errors(archive, odd_errors) if odd_errors else path.read_bytes()
        return content, cautions


def _check_extent(sheet: Part, name: str) -> None:
    if sheet.n_rows * sheet.n_columns > limits.MAX_WORKBOOK_CELLS:
        raise ValueError(
            f"A sheet of {name} reaches to {_cell_name(sheet.n_rows, sheet.n_columns)}, which "
            f"spans more than {limits.MAX_WORKBOOK_CELLS:,} cells. Delete stray cells far "
            "from the table, or save it as CSV."
        )


def _cautions(sheet: Part, title: str, is_stale: bool) -> Iterator[str]:
    """Where what a spreadsheet shows is not what its cells hold."""
    # Programs that write formulas do not work them out. They store nothing, or 0 for each.
    cells, read_as = sheet.formulas_by_value[""], "gaps"
    if is_stale and len(sheet.formulas_by_value["0"]) == sheet.n_formulas:
        cells, read_as = sheet.formulas_by_value["0"], "0"
    if cells:
        yield (
            f"The sheet {quote(title)} has {count(len(cells), 'formula')} with no stored value, "
            f"the first in {_cell_name(*cells[0])}. Such formulas are read as {read_as}. Open the "
            "workbook in a spreadsheet and save it, which stores their values."
        )
    spans = (merged.get("ref", "") for merged in sheet.elements["mergeCell"])
    if tall := [span for span in spans if len(set(re.findall(r"\d+", span))) > 1]:
        yield (
            f"The sheet {quote(title)} has cells that are merged across rows, as {quote(tall[-1])} "
            "is. Only the top row gets their value: if the others share it, unmerge and fill them."
        )
    if sheet.n_hidden_rows:
        yield (
            f"The sheet {quote(title)} has {count(sheet.n_hidden_rows, 'hidden row')}. Hidden rows "
            "are read too: delete any that should not be."
        )


def _cell_name(row: int, column: int) -> str:
    return str(xl_rowcol_to_cell(max(row - 1, 0), max(column - 1, 0)))


def _with_plain_errors(archive: ZipFile, errors: set[str]) -> bytes:
    """The reader gives up on a sheet with a new error such as #SPILL!, but reads #N/A as a gap."""
    pattern = re.compile(rf"(?<=v>)(?:{'|'.join(map(re.escape, errors))})(?=<)".encode())
    with ZipFile(copy := io.BytesIO(), "w") as repaired:
        for member in archive.namelist():
            repaired.writestr(member, pattern.sub(b"#N/A", archive.read(member)))
    return copy.getvalue()


def check_row_count(n_rows: int) -> None:
    if n_rows > (most := _SHEET.xls_rowmax - 1):  # below the header
        raise ValueError(f"A sheet holds {most:,} rows, and there are {n_rows:,}. {_ADVICE}")


def write_workbook(frames: Iterable[pl.DataFrame], path: Path, headings: Mapping[str, str]) -> None:
    """Not polars' ``write_excel``, which holds every cell in memory and runs ``{=...}``."""
    with tempfile.TemporaryDirectory(prefix="elmvar-") as scratch, path.open("wb") as file:
        settings = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        book = xlsxwriter.Workbook(file, settings)
        sheet, n_rows = book.add_worksheet(), 0
        sheet.add_write_handler(str, _write_text)
        try:
            for index, frame in enumerate(frames):
                if index == 0:
                    _write_header(book, sheet, frame.schema, headings)
                check_row_count(n_rows + frame.height)
                for row in pl.DataFrame([_storable(column) for column in frame]).iter_rows():
                    sheet.write_row(n_rows := n_rows + 1, 0, row)
            book.close()
        except XlsxFileError as error:
            raise OSError(str(error)) from error
        finally:
            sheet.row_data_fh.close()


def _write_header(book: Any, sheet: Any, schema: pl.Schema, headings: Mapping[str, str]) -> None:
    if len(schema) > _SHEET.xls_colmax:
        raise ValueError(f"A sheet holds {_SHEET.xls_colmax:,} columns. {_ADVICE}")
    for position, (name, dtype) in enumerate(schema.items()):
        look = book.add_format({"num_format": _NUMBER_FORMATS.get(dtype.base_type(), "General")})
        sheet.set_column(position, position, min(max(len(name) + 2, _NARROWEST), _WIDEST), look)
    titles = [headings.get(name, name) for name in schema]
    sheet.write_row(0, 0, titles, book.add_format({"bold": True}))
    sheet.freeze_panes(1, 0)


def _storable(column: pl.Series) -> pl.Series:
    """The column in a type that a sheet holds exactly; failing that, as text."""
    if column.dtype.is_float() and not column.is_infinite().any():
        short = column if column.dtype == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
        return short.fill_nan(None)  # a float32 0.1 is not to show as 0.100000001
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() < 10**limits.SAFE_DIGITS).all():
        return column
    if column.dtype in (pl.Date, pl.Datetime):
        is_naive = getattr(column.dtype, "time_zone", None) is None
        if is_naive and (column.cast(pl.Datetime("us")) >= _FIRST_DATE).all():
            return column
    if column.dtype == pl.Boolean:
        return column
    text = as_text(column)
    if (text.str.len_chars() > _SHEET.xls_strmax).any():
        raise ValueError(
            f"A cell of {quote(column.name)} is longer than the {_SHEET.xls_strmax:,} "
            f"characters that a sheet allows. {_ADVICE}"
        )
    return text


def _write_text(sheet: Any, row: int, column: int, text: str, *look: Any) -> Any:
    if text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter would take this for its own markup and copy it into the file unescaped.
        pieces = (text[:1], text[1:2], text[2:], *filter(None, look))
        return sheet.write_rich_string(row, column, *pieces)
    return sheet.write_string(row, column, text, *look) if text else 0
