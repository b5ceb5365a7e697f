"""How one column is read: from cells to typed values, with every failure named by its line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import narwhals as nw
import polars as pl

from elmvar.data import columns, dates, numbers
from elmvar.data.kinds import Kind
from elmvar.data.numbers import plain_numbers
from elmvar.data.times import DurationUnit, on_clock
from elmvar.io.categories import respell
from elmvar.io.gaps import (
    GAPS,
    NUMBER_GAPS,
    dates_without_gaps,
    missing_codes,
    numbers_without_gaps,
    without_gaps,
)
from elmvar.io.names import quote
from elmvar.io.notes import Reading as Reading
from elmvar.io.table import Chunk

BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
_SHORT_BOOLEANS = {"t": True, "f": False, "y": True, "n": False, "1": True, "0": False}
_UNDETECTED = (
    rf"{numbers.LIMIT}|(?i)^(?:[<>].*|n\.?d\.?|[bm]dl|bql|blq|b?lo[dq]|tr?|trace|non-?detects?"
    r"|(?:not |un)detect.*|(?:below|above|under|over)[ -]?(?:det|lim|lo[dq]|range).*|[\d.,]+ ?u)$"
)


@cache
def native_kind(dtype: pl.DataType) -> Kind | None:
    return columns.native_kind(nw.from_native(pl.Series(dtype=dtype), series_only=True).dtype)


def is_readable(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Null) or native_kind(dtype) is not None


def native_numbers(
    cells: pl.Series, missing: Sequence[str], duration_unit: DurationUnit = "h"
) -> pl.Series:
    """A typed column's numbers, just as the estimators would read them."""
    if cells.dtype.is_float():  # in single precision, the code 99999999 is 1e8
        codes = pl.Series(missing_codes(missing), dtype=pl.Float64).cast(cells.dtype)
        cells = cells.cast(pl.Float64)
        cells = cells.set(cells.is_in(codes.cast(pl.Float64).implode()).fill_null(False), None)
    series = nw.from_native(cells, series_only=True)
    values, _ = columns.encode_column(series, "number", cells.name, None, duration_unit)
    return pl.Series(cells.name, values, nan_to_null=True)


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
        if self.reading.untyped and kind != "text":
            cells = cells.clear(len(cells))
        if kind == "number":
            values = numbers_without_gaps(self._numbers(chunk, cells), self.missing)
            self.refuse(chunk, values.is_infinite(), "is not a finite number")
            values = values * self.reading.scale
        elif kind == "date":
            values = dates_without_gaps(self._dates(chunk, cells), self.missing)
        elif kind == "boolean":
            values = self._booleans(chunk, cells)
        else:
            values = labels(cells, self.missing, self.reading.spellings or ())
            if self.reading.spellings is not None:
                values = respell(values, self.reading.spellings)
        return values.alias(self.column)

    def _numbers(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        reading = self.reading
        if native_kind(cells.dtype) in ("number", "boolean"):
            return native_numbers(cells, self.missing, reading.duration_unit)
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
                f"Use one unit throughout, or remove what is only a flag.{self.advice}",
            )
        if (unread := text.is_not_null() & (values.is_null() | ~same_unit)).any():
            self._refuse_unread(chunk, text, unread)
        if reading.duration_unit == "D":
            values = (values / 24).zip_with(text.str.contains(numbers.DURATION), values)
        return values

    def _refuse_unread(self, chunk: Chunk, text: pl.Series, unread: pl.Series) -> None:
        first = text.filter(unread).head(1)
        if first.str.contains(_UNDETECTED).item():
            advice = (
                "To treat such cells as gaps would bias the fit. Put a number such as half the "
                "limit; or, in the target of a fit without --classic, write the limit as in <2."
            )
            self.refuse(chunk, unread, "marks a value beyond a detection limit", advice)
        if trail := first.str.extract(numbers.TRAILED).item():
            problem = f"is not a number: it has {quote(trail.strip())} after the digits"
            self.refuse(chunk, unread, problem, f"Remove such marks from the column.{self.advice}")
        self.refuse(chunk, unread, "is not a number")

    def read_target(
        self, chunk: Chunk, classify: bool, censored: bool
    ) -> tuple[pl.Series, pl.Series]:
        """A target's values, with the limit for a cell such as <2; and -1, 0 or 1 for its side."""
        cells = chunk.cells[self.column]
        side = pl.zeros(len(cells), pl.Int8, eager=True)
        if classify:
            values = self.read(chunk)
            if self.reading.kind != "number":
                return values, side
            is_odd = (values % 1 != 0) | (values.abs() > 2**53)
            self.refuse(chunk, is_odd, "is no class code", "Give each class a whole number.")
            return values.cast(pl.Int64), side
        if censored:
            cells, side = split_limits(cells, self.missing)
        return self.read(replace(chunk, cells=cells.to_frame(self.column))).cast(pl.Float64), side

    def _dates(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        if native_kind(cells.dtype) == "date":
            values = self._on_clock(cells)
            self.refuse(chunk, cells.is_not_null() & values.is_null(), "is not a date")
            return values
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
        if times.has_nulls():
            numbered = dates.from_digits(distinct).fill_null(dates.from_serial(distinct))
            times = times.fill_null(numbered)
        if self.reading.zone:
            zoned = self._on_clock(dates.as_utc(times, both["offset"]))
            times = zoned.fill_null(self._on_clock(times))
        values = text.replace_strict(distinct, times, default=None, return_dtype=dates.DATETIME)
        values = values.cast(dates.DATETIME)
        problem = f"is not a {order} date" if order else "is not a date"
        self.refuse(chunk, text.is_not_null() & values.is_null(), problem)
        return values

    def _on_clock(self, times: pl.Series) -> pl.Series:
        if self.reading.written_zone and not getattr(times.dtype, "time_zone", None):
            times = dates.in_zone(times.cast(dates.DATETIME), self.reading.written_zone)
        local = on_clock(nw.from_native(times, series_only=True), self.reading.zone)
        return pl.Series(local.to_native()).cast(dates.DATETIME)

    def _booleans(self, chunk: Chunk, cells: pl.Series) -> pl.Series:
        text = without_gaps(as_text(cells), NUMBER_GAPS, self.missing)
        words = text.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".0")
        meanings = BOOLEANS | _SHORT_BOOLEANS
        values = words.replace_strict(meanings, default=None, return_dtype=pl.Boolean)
        self.refuse(chunk, text.is_not_null() & values.is_null(), "is neither yes nor no")
        return values

    def refuse(self, chunk: Chunk, wrong: pl.Series, problem: str, advice: str = "") -> None:
        """Raise for the first cell that is ``wrong``, if there is one."""
        if not wrong.any():
            return
        row = wrong.arg_true()[0]
        cell = (as_text(chunk.cells[self.column][row : row + 1])[0] or "").strip()
        if not advice and cell in chunk.cells.columns:
            advice = "If another table starts there, put it in a file of its own."
        advice = (
            advice or f"Correct it, or add --missing {quote(cell)} if it marks a gap.{self.advice}"
        )
        subject = quote(cell) if cell else "a blank"
        raise ValueError(
            f"{chunk.place(row)}: {subject} in column {quote(self.column)} {problem}. {advice}"
        )


def labels(cells: pl.Series, missing: Sequence[str], known: Sequence[str] = ()) -> pl.Series:
    """A column as category labels, with null for gaps. A label that a model knows is no gap."""
    return without_gaps(as_text(cells), GAPS - {label.lower() for label in known}, missing)


def split_limits(cells: pl.Series, missing: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """The cells with <2 as 2, and for each -1 if the truth is below that, 1 if above, or else 0."""
    if cells.dtype != pl.String or not cells.str.contains("[<>≤≥＜＞]").any():
        return cells, pl.zeros(len(cells), pl.Int8, eager=True)
    text = without_gaps(cells, GAPS, missing)
    sign, limit = text.str.extract_groups(numbers.LIMIT).struct.unnest()
    side = 1 - 2 * sign.str.contains("[<≤＜]").cast(pl.Int8)
    return limit.fill_null(text).alias(cells.name), side.fill_null(0)
