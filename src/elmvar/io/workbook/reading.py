"""Read a spreadsheet's cells as the same records that delimited text gives."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import fastexcel
import polars as pl

from elmvar.io import limits
from elmvar.io.layout import HEAD_ROWS, drop_blank, find_header, head_rows
from elmvar.io.names import find_name, listing, quote, require_name

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')


def read_sheet(
    path: Path, name: str, sheet: str | None, expected: Sequence[str]
) -> tuple[pl.DataFrame, list[str]]:
    """The records of the chosen sheet, or of the one with the ``expected`` names; and remarks."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path, name)
        book = fastexcel.read_excel(path.read_bytes())
        if sheet is not None:
            return _records(book, _sheet_name(sheet, book.sheet_names, name)), []
        chosen = _best_sheet(book, name, expected)
        others = [title for title in book.sheet_names if title != chosen]
        remark = f"Read the sheet {quote(chosen)}; --sheet chooses among {listing(others, 5)}."
        return _records(book, chosen), [remark] if others else []
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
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
    texts = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = list(map(_cell_text, texts, numbers))
    if positions := [i for i, text in enumerate(texts) if _holds_durations(book, title, i, text)]:
        spans = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="duration").to_polars()
        for i in positions:
            columns[i] = _clock_text(spans.to_series(i)).fill_null(columns[i])
    return _as_records(pl.DataFrame(columns))


def _cell_text(text: pl.Series, number: pl.Series) -> pl.Series:
    """The reader rounds numbers to nine decimals as text, and gives every date a time."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    exact = number.cast(pl.String).zip_with(rounded, text).alias(text.name)
    times_alone = exact.str.replace(r"^1899-12-3[01] (\d\d:)", "$1")
    return times_alone.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")


def _holds_durations(book: fastexcel.ExcelReader, title: str, column: int, text: pl.Series) -> bool:
    """As text, 30:00 hours is a time on 1 January 1900. Only the cell's type tells them apart."""
    rows = text.str.contains(r"^190\d-\d\d-\d\d \d\d:").arg_true()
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


def _check_size(path: Path, name: str) -> None:
    """Refuse before the reader allocates: it needs room for every cell up to the farthest."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"{name} unpacks to more than {limits.MAX_WORKBOOK_BYTES // 1024**3} GB. "
                "Save the sheet as CSV, which has no such limit."
            )
        for member in archive.namelist():
            if member.startswith("xl/worksheets/") and member.endswith(".xml"):
                letters, last_row = _extent(archive, member)
                n_columns = sum((c - 64) * 26**i for i, c in enumerate(reversed(letters)))
                if n_columns * last_row > limits.MAX_WORKBOOK_CELLS:
                    raise ValueError(
                        f"A sheet of {name} reaches to {letters.decode()}{last_row}, which spans "
                        f"more than {limits.MAX_WORKBOOK_CELLS:,} cells. Delete stray cells far "
                        "from the table, or save it as CSV."
                    )


def _extent(archive: zipfile.ZipFile, member: str) -> tuple[bytes, int]:
    """The last column and row with content. The size a sheet declares counts formatting too."""
    last_column, last_row, overlap = b"", 0, b""
    with archive.open(member) as xml:
        while block := xml.read(1024**2):
            if cells := _FILLED_CELL.findall(overlap + block):
                columns, rows = zip(*cells, strict=True)
                last_column = max(last_column, *set(columns), key=lambda c: (len(c), c))
                last_row = max(last_row, *map(int, set(rows)))
            overlap = block[-200:]
    return last_column, last_row
