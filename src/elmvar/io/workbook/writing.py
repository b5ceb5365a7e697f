"""Write frames as one xlsx sheet, row by row. Text stays text: never a formula or a link."""

import tempfile
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import XlsxFileError

from elmvar.io.columns.cells import as_text
from elmvar.io.limits import SAFE_DIGITS
from elmvar.io.names import quote

_SHEET = xlsxwriter.worksheet.Worksheet()  # knows the limits of the format
_FIRST_DATE = datetime(1900, 3, 1)  # Excel counts a 29 February 1900, so earlier days are off
_NUMBER_FORMATS: dict[Any, str] = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss"}
_NARROWEST, _WIDEST = 19, 40  # characters in a column; a date and time takes 19
_ADVICE = "Write a .csv or .parquet file instead."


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
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() < 10**SAFE_DIGITS).all():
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
