"""How one column is read: from cells to typed values, with every failure named by its line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

import polars as pl

from elmvar.io import dates, numbers
from elmvar.io.categories import respell
from elmvar.io.gaps import GAPS, NUMBER_GAPS, numbers_without_gaps, without_gaps
from elmvar.io.names import quote
from elmvar.io.numbers import plain_numbers
from elmvar.io.options import DateOrder, Decimal
from elmvar.io.table import Chunk

Kind = Literal["number", "text", "boolean", "date"]

BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
_SHORT_BOOLEANS = {"t": True, "f": False, "y": True, "n": False, "1": True, "0": False}


@dataclass(frozen=True)
class Reading:
    """A column's type and spelling. A cell that needs a convention that is None is an error."""

    kind: Kind
    decimal: Decimal | None = None
    thousands: bool = False  # whether thousands separators were seen
    unit: str = ""
    size: float | None = None  # mean magnitude, to tell whether a later 25 means 25%
    order: DateOrder | None = None
    spellings: tuple[str, ...] | None = None  # None leaves labels as they are
    scale: float = 1.0

    def describe(self) -> str:
        details = {
            "decimal comma": self.decimal == "comma",
            "thousands separators": self.thousands,
            "25% read as 0.25": self.unit == numbers.PERCENT,
            "1:30 read as 1.5": self.unit == numbers.CLOCK,
            f"in {quote(self.unit)}": self.unit not in ("", numbers.PERCENT, numbers.CLOCK),
            str(self.order).replace("-", " "): self.order is not None,
        }
        kind = {"boolean": "yes/no"}.get(self.kind, self.kind)
        return ", ".join([kind, *(detail for detail, holds in details.items() if holds)])


def native_kind(dtype: pl.DataType) -> Kind | None:
    """The kind that a Parquet type settles; None for strings and for nested types."""
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype in (pl.Categorical, pl.Enum):
        return "text"
    return "boolean" if dtype == pl.Boolean else None


def is_readable(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Null) or native_kind(dtype) is not None


def native_numbers(cells: pl.Series) -> pl.Series:
    """Times and durations are in hours, as they are when written 1:30."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 3.6e9
    if cells.dtype == pl.Time:
        return cells.cast(pl.Int64) / 3.6e12
    return cells.cast(pl.Float64)


def as_text(cells: pl.Series) -> pl.Series:
    """Any column as the text that a CSV file would hold."""
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if is_readable(cells.dtype):
        return cells.cast(pl.String)
    return pl.Series(cells.name, [v if v is None else str(v) for v in cells.to_list()], pl.String)


@dataclass(frozen=True)
class ColumnReader:
    """Reads one column of each chunk. ``advice`` ends the message about a misfit cell."""

    column: str
    reading: Reading
    missing: Sequence[str] = ()
    advice: str = ""

    def read(self, chunk: Chunk) -> pl.Series:
        cells, kind = chunk.cells[self.column], self.reading.kind
        if kind == "number":
            values = numbers_without_gaps(self._numbers(chunk, cells), self.missing)
            self.refuse(chunk, values.is_infinite(), "is not a finite number")
            values = values * self.reading.scale
        elif kind == "date":
            values = self._dates(chunk, cells)
        elif kind == "boolean":
            values = self._booleans(chunk, cells)
        else:
            values = labels(cells, self.missing)
            if self.reading.spellings is not None:
                values = respell(values, self.reading.spellings)
        return values.alias(self.column)

    def _numbers(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        reading = self.reading
        if native_kind(cells.dtype) in ("number", "boolean"):
            return native_numbers(cells)
        cells = as_text(cells)
        if not reading.unit and (plain := plain_numbers(cells, reading.decimal)) is not None:
            return plain
        text = without_gaps(cells, NUMBER_GAPS, self.missing)
        if not reading.unit and (plain := plain_numbers(text, reading.decimal)) is not None:
            return plain

        both = numbers.read_both_ways(text)
        if reading.decimal is None:
            either = "can be read with a decimal point or a decimal comma"
            self.refuse(
                chunk,
                both["point"] != both["comma"],
                either,
                "Add --decimal point or --decimal comma.",
            )
        values = (
            both[reading.decimal] if reading.decimal else both["point"].fill_null(both["comma"])
        )
        other_way = values.is_null() & (both["point"].is_not_null() | both["comma"].is_not_null())
        self.refuse(
            chunk,
            other_way,
            f"does not use the decimal {reading.decimal} that the rest of the column does",
            "Correct it.",
        )
        bare_is_fine = (values == 0) | numbers.is_currency(reading.unit)
        same_unit = (both["unit"] == reading.unit) | ((both["unit"] == "") & bare_is_fine)
        if reading.unit:
            self.refuse(
                chunk,
                values.is_not_null() & ~same_unit,
                f"is not in {quote(reading.unit)}, as the rest of the column is",
                f"Use one unit throughout.{self.advice}",
            )
        self.refuse(chunk, text.is_not_null() & (values.is_null() | ~same_unit), "is not a number")
        return values

    def _dates(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        if native_kind(cells.dtype) == "date":
            local = cells.dt.replace_time_zone(None) if cells.dtype == pl.Datetime else cells
            return local.cast(dates.DATETIME)
        text = without_gaps(as_text(cells), NUMBER_GAPS, self.missing)
        distinct = text.drop_nulls().unique()
        both = dates.read_both_ways(distinct)
        order = self.reading.order
        if order is None:
            either = distinct.filter(both["day-first"] != both["month-first"])
            self.refuse(
                chunk,
                text.is_in(either.to_list()),
                "can be read with the day first or the month first",
                "Add --dates day-first or --dates month-first.",
            )
        times = both[order] if order else both["day-first"].fill_null(both["month-first"])
        times = times.fill_null(dates.from_numbers(distinct))
        values = text.replace_strict(distinct, times, default=None, return_dtype=dates.DATETIME)
        values = values.cast(dates.DATETIME)
        problem = f"is not a {order} date" if order else "is not a date"
        self.refuse(chunk, text.is_not_null() & values.is_null(), problem)
        return values

    def _booleans(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        text = without_gaps(as_text(cells), NUMBER_GAPS, self.missing)
        words = text.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".0")
        meanings = BOOLEANS | _SHORT_BOOLEANS
        values = words.replace_strict(meanings, default=None, return_dtype=pl.Boolean)
        self.refuse(chunk, text.is_not_null() & values.is_null(), "is neither yes nor no")
        return values

    def refuse(self, chunk: Chunk, wrong: pl.Series, problem: str, advice: str = "") -> None:
        """Raise for the first cell that is ``wrong``, if there is one."""
        if wrong.any():
            self._fail(chunk, wrong.arg_true()[0], problem, advice)

    def _fail(self, chunk: Chunk, row: int, problem: str, advice: str) -> NoReturn:
        cell = (as_text(chunk.cells[self.column][row : row + 1])[0] or "").strip()
        advice = (
            advice or f"Correct it, or add --missing {quote(cell)} if it marks a gap.{self.advice}"
        )
        subject = quote(cell) if cell else "a blank"
        raise ValueError(
            f"{chunk.place(row)}: {subject} in column {quote(self.column)} {problem}. {advice}"
        )


def labels(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """A column as category labels, with null for gaps."""
    return without_gaps(as_text(cells), GAPS, missing)
