"""Read a spreadsheet's cells as the same records that delimited text gives."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.parsers.expat import ExpatError

import fastexcel
import polars as pl

from elmvar.io.layout import HEAD_ROWS, drop_blank, head_rows
from elmvar.io.names import find_name, listing, quote, require_name
from elmvar.io.surroundings import find_header
from elmvar.io.unpacking import DAMAGE
from elmvar.io.workbook.inspection import inspect_workbook

logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on every blank column


def read_sheet(
    path: Path, name: str, sheet: str | None, expected: Sequence[str]
) -> tuple[pl.DataFrame, list[str], list[str]]:
    """The records of the chosen sheet, or of the one with the ``expected`` names.

    With them come remarks, and cautions about cells that may not hold what the user sees.
    """
    try:
        is_zip = zipfile.is_zipfile(path)
        content, cautions = inspect_workbook(path, name) if is_zip else (path.read_bytes(), {})
        book, remarks = fastexcel.read_excel(content), []
        if sheet is not None:
            chosen = _sheet_name(sheet, book.sheet_names, name)
        else:
            chosen = _best_sheet(book, name, expected)
            if others := listing((title for title in book.sheet_names if title != chosen), 5):
                remarks = [f"Read the sheet {quote(chosen)}; --sheet chooses among {others}."]
        return _records(book, chosen), remarks, cautions.get(chosen, [])
    except (*DAMAGE, fastexcel.FastExcelError, ExpatError) as error:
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
