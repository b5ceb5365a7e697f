"""From a column's cells to typed values: gaps, categories, numbers, dates and yes or no."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import narwhals as nw
import polars as pl

from elmvar.data import columns, dates, numbers
from elmvar.data.columns import DurationUnit
from elmvar.data.kinds import ALL_BOOLEANS, Kind
from elmvar.data.numbers import plain_numbers
from elmvar.data.zones import on_clock
from elmvar.io.columns.notes import Reading as Reading
from elmvar.io.names import fold, quote, tidy
from elmvar.io.table.chunks import TableChunk

GAPS = frozenset(
    {"", "na", "n/a", "#n/a", "#na", "<na>", "?", "null", "#null!", "nan", "-nan", "nat", "\\n"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!", "#field!"}
    | {"#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#n/d", "#¡valor!", "#¡div/0!"}
)
# Among categories these may be one of them: "none" is a treatment, and "-" a test result.
NUMBER_GAPS = GAPS | {"none", "missing", "n.a.", "-", "--", "---", "–", "—", "."}
_FULL_STOP = re.compile(r"(?<=\w\w)\.$")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")
_UNDETECTED = (
    rf"{numbers.LIMIT}|(?i)^(?:[<>].*|n\.?d\.?|[bm]dl|bql|blq|b?lo[dq]|tr?|trace|non-?detects?"
    r"|(?:not |un)detect.*|(?:below|above|under|over)[ -]?(?:det|lim|lo[dq]|range).*|[\d.,]+ ?u)$"
)


def without_gaps(cells: pl.Series, gaps: frozenset[str], missing: Sequence[str]) -> pl.Series:
    """Text cells stripped of spaces, with null for ``gaps`` and the user's ``missing``."""
    text = cells.str.strip_chars()
    spellings = sorted(gaps | {word.strip().lower() for word in missing})
    is_gap = text.str.to_lowercase().is_in(spellings)
    if codes := missing_codes(missing):
        is_gap |= _is_code(text.str.replace(",", ".").cast(pl.Float64, strict=False), codes)
    return text.set(is_gap.fill_null(False), None)


def numbers_without_gaps(numbers: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Floats with null for NaN and for the user's ``missing`` codes."""
    numbers = numbers.fill_nan(None)
    if codes := missing_codes(missing):
        return numbers.set(_is_code(numbers, codes).fill_null(False), None)
    return numbers


def dates_without_gaps(times: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Times with null on a ``missing`` day such as 1900-01-01, however the file spells it."""
    days = pl.Series(missing, dtype=pl.String).str.to_date("%F", strict=False).drop_nulls()
    return times.set(times.dt.date().is_in(days.implode()).fill_null(False), None)


def _is_code(numbers: pl.Series, codes: list[float]) -> pl.Series:
    """A code such as -999.9 has other last digits once it has been held in single precision."""
    single = pl.Series([code for code in codes if code % 1 or abs(code) > 2**53], dtype=pl.Float32)
    single = single.filter(single.is_finite() & (single != 0))
    return numbers.is_in(codes) | numbers.cast(pl.Float32).is_in(single.implode())


def missing_codes(missing: Sequence[str]) -> list[float]:
    """Those of the user's gap spellings that are numbers: -999 also stands for -999.0."""
    if not missing:
        return []
    spellings = pl.Series(list(missing), dtype=pl.String).str.strip_chars().str.replace(",", ".")
    return spellings.cast(pl.Float64, strict=False).drop_nulls().drop_nans().to_list()


def category_key(label: str) -> str:
    """Equal for labels that differ in case, spacing or a full stop, and for 7, 007 and 7.0."""
    folded = _FULL_STOP.sub("", fold(label))
    whole = _WHOLE_NUMBER.fullmatch(folded)
    return whole[1] if whole else folded


def category_spellings(
    counts: Counter[str], case_sensitive: bool
) -> tuple[list[list[str]], tuple[str, ...]]:
    """Each category's spellings, commonest first; and those that `respell` cannot get from keys."""
    groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, n in sorted(counts.items()):
        groups[tidy(label) if case_sensitive else category_key(label)][tidy(label)] += n
    categories = [[label for label, _ in group.most_common()] for group in groups.values()]
    keys = {usual: category_key(usual) for usual, *_ in categories}
    shared = Counter(keys.values())
    irregular = (label for label, key in keys.items() if label != key or shared[key] > 1)
    return categories, tuple(sorted(irregular))


def respell(text: pl.Series, spellings: Sequence[str]) -> pl.Series:
    """Each label as it is in ``spellings``, or else as its key."""
    exact = set(spellings)
    by_key = {category_key(label): label for label in reversed(spellings)}
    changes = {}
    for label in text.drop_nulls().unique():
        key = category_key(label)
        spelled = tidy(label) if tidy(label) in exact else by_key.get(key, key)
        if spelled != label:
            changes[label] = spelled
    return text.replace(changes) if changes else text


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

    def read(self, chunk: TableChunk) -> pl.Series:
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

    def _numbers(self, chunk: TableChunk, cells: pl.Series) -> pl.Series:
        reading = self.reading
        if native_kind(cells.dtype) in ("number", "boolean"):
            return native_numbers(cells, self.missing, reading.duration_unit)
        cells = as_text(cells)
        if not reading.unit and (plain := plain_numbers(cells, reading.decimal)) is not None:
            return plain  # finding the gaps takes longer than this
        text = without_gaps(cells, NUMBER_GAPS, self.missing)
        if not reading.unit and (plain := plain_numbers(text, reading.decimal)) is not None:
            return plain

        both = numbers.read_both_ways(text)
        if reading.unit.lower() in numbers.HALF_DAYS:
            bare = numbers.read_both_ways(text.str.replace(f"(?i) ?{reading.unit}$", ""))
            both = bare.with_columns(pl.col("unit").replace("", reading.unit))
        point, comma = both["point"], both["comma"]
        if reading.decimal is None:
            problem = "can be read with a decimal point or a decimal comma"
            self.refuse(chunk, point != comma, problem, "Add --decimal point or --decimal comma.")
        values = both[reading.decimal] if reading.decimal else point.fill_null(comma)
        other_way = values.is_null() & (point.is_not_null() | comma.is_not_null())
        problem = f"does not use the decimal {reading.decimal} that the rest of the column does"
        self.refuse(chunk, other_way, problem, "Correct it.")
        bare_is_fine = (values == 0) | numbers.is_currency(reading.unit)
        same_unit = (both["unit"] == reading.unit) | ((both["unit"] == "") & bare_is_fine)
        if reading.unit:
            problem = f"is not in {quote(reading.unit)}, as the rest of the column is"
            advice = f"Use one unit throughout, or remove what is only a flag.{self.advice}"
            self.refuse(chunk, values.is_not_null() & ~same_unit, problem, advice)
        if (unread := text.is_not_null() & (values.is_null() | ~same_unit)).any():
            self._refuse_unread(chunk, text, unread)
        if reading.duration_unit == "D":
            values = (values / 24).zip_with(text.str.contains(numbers.DURATION), values)
        return values

    def _refuse_unread(self, chunk: TableChunk, text: pl.Series, unread: pl.Series) -> None:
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
        self, chunk: TableChunk, classify: bool, censored: bool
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

    def _dates(self, chunk: TableChunk, cells: pl.Series) -> pl.Series:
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
            problem = "can be read with the day first or the month first"
            advice = "Add --dates day-first or --dates month-first."
            self.refuse(chunk, text.is_in(either.to_list()), problem, advice)
        times = both[order] if order else both["day-first"].fill_null(both["month-first"])
        if times.has_nulls():
            times = times.fill_null(dates.from_number(distinct))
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

    def _booleans(self, chunk: TableChunk, cells: pl.Series) -> pl.Series:
        text = without_gaps(as_text(cells), NUMBER_GAPS, self.missing)
        words = text.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".0")
        values = words.replace_strict(ALL_BOOLEANS, default=None, return_dtype=pl.Boolean)
        self.refuse(chunk, text.is_not_null() & values.is_null(), "is neither yes nor no")
        return values

    def refuse(self, chunk: TableChunk, wrong: pl.Series, problem: str, advice: str = "") -> None:
        """Raise for the first cell that is ``wrong``, if there is one."""
        if not wrong.any():
            return
        row = wrong.arg_true()[0]
        cell = (as_text(chunk.cells[self.column][row : row + 1])[0] or "").strip()
        if not advice and cell in chunk.cells.columns:
            advice = "If another table starts there, put it in a file of its own."
        elif not advice:
            advice = f"Correct it, or add --missing {quote(cell)} if it marks a gap.{self.advice}"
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
