"""Write frames as one xlsx sheet, row by row. Text stays text: never a formula or a link."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import XlsxFileError

from elmvar.io.names import quote
from elmvar.io.readings import as_text

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_ADVICE = "Write a .csv or .parquet file instead."


def check_row_count(n_rows: int) -> None:
    if n_rows > _MAX_ROWS:
        raise ValueError(f"A sheet holds {_MAX_ROWS:,} rows, and there are {n_rows:,}. {_ADVICE}")


def write_workbook(frames: Iterable[pl.DataFrame], path: Path, unnamed: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="elmvar-") as scratch, path.open("wb") as file:
        settings = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        book = xlsxwriter.Workbook(file, settings)
        sheet = book.add_worksheet()
        try:
            _fill(book, sheet, frames, unnamed)
            book.close()
        except XlsxFileError as error:
            raise OSError(str(error)) from error
        finally:
            sheet.row_data_fh.close()


def _fill(book: Any, sheet: Any, frames: Iterable[pl.DataFrame], unnamed: Sequence[str]) -> None:
    n_rows = 0
    for index, frame in enumerate(frames):
        if index == 0:
            _write_header(book, sheet, ["" if c in unnamed else c for c in frame.columns])
        check_row_count(n_rows + frame.height)
        frame = pl.DataFrame([_storable(column) for column in frame])
        writers = [_writer(book, sheet, dtype) for dtype in frame.dtypes]
        for row in frame.iter_rows():
            n_rows += 1
            for position, (write, value) in enumerate(zip(writers, row, strict=True)):
                if value is not None and value != "":
                    write(n_rows, position, value)


def _write_header(book: Any, sheet: Any, titles: list[str]) -> None:
    if len(titles) > _MAX_COLUMNS:
        raise ValueError(f"A sheet holds {_MAX_COLUMNS:,} columns. {_ADVICE}")
    bold = book.add_format({"bold": True})
    for position, title in enumerate(titles):
        sheet.set_column(position, position, min(max(len(title) + 2, 12), 40))
        _write_text(sheet, 0, position, title, bold)
    sheet.freeze_panes(1, 0)


def _storable(column: pl.Series) -> pl.Series:
    """The column in a type that a sheet holds exactly; failing that, as text."""
    if column.dtype.is_float() and not column.is_infinite().any():
        return column.fill_nan(None)
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() < 1e15).all():
        return column
    if column.dtype in (pl.Date, pl.Datetime):
        is_naive = getattr(column.dtype, "time_zone", None) is None
        if is_naive and (column.cast(pl.Datetime("us")) >= datetime(1900, 3, 1)).all():
            return column
    if column.dtype == pl.Boolean:
        return column
    text = as_text(column)
    if (text.str.len_chars() > _MAX_CHARACTERS).any():
        raise ValueError(
            f"A cell of {quote(column.name)} is longer than the {_MAX_CHARACTERS:,} characters "
            f"that a sheet allows. {_ADVICE}"
        )
    return text


def _writer(book: Any, sheet: Any, dtype: pl.DataType) -> Callable[[int, int, Any], object]:
    if dtype.is_temporal():
        look = book.add_format({"num_format": "yyyy-mm-dd" + " hh:mm:ss" * (dtype != pl.Date)})
        return lambda row, column, value: sheet.write_datetime(row, column, value, look)
    if dtype == pl.String:
        return lambda row, column, value: _write_text(sheet, row, column, value)
    write: Callable[[int, int, Any], object] = (
        sheet.write_boolean if dtype == pl.Boolean else sheet.write_number
    )
    return write


def _write_text(sheet: Any, row: int, column: int, text: str, *look: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter would take this for its own markup and copy it into the file unescaped.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], *look)
    else:
        sheet.write_string(row, column, text, *look)
