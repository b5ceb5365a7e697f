"""One pass over a table, to count what each column's cells could be."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import cast

import polars as pl

from elmvar.data import dates, numbers
from elmvar.data.kinds import BOOLEANS, MOST, Decimal, Kind
from elmvar.data.zones import offset_name
from elmvar.io import limits
from elmvar.io.columns.cells import (
    NUMBER_GAPS,
    as_text,
    is_readable,
    labels,
    native_kind,
    native_numbers,
    numbers_without_gaps,
    split_limits,
    without_gaps,
)
from elmvar.io.table.chunks import Table
from elmvar.runtime.progress import report

# One zone for each widespread rule of summer time.
_SUMMER_TIME_ZONES = (
    *("Europe/London", "Europe/Paris", "Europe/Athens", "Asia/Jerusalem", "Africa/Cairo"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Anchorage", "America/Halifax", "America/St_Johns", "America/Santiago"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)
_FEW_YEARS = 2  # so few different numbers at the end of a date may well be years
_MONTH_END, _FULL_MONTH = 28, 20  # a day; and the days over which dates of many months spread
_UNLIKELY_YEAR = 2040  # from here on, two digits more often mean the last century
ENOUGH_DATES = 13  # more than the months of one year, which could be a run of serial numbers
_FIRST_MONTH = 190_001


@dataclass
class ShortDates:
    """Dates such as 24-01-15 or 24-Jan-15, which may have the year at either end."""

    parts: set[tuple[int, int, int]] = field(default_factory=set)  # of those that fit year first
    hyphens: bool = False
    month_in_middle: bool = False  # as it is between points, or when it has a name
    n_year_last: int = 0  # that fit in no other way
    only_year_first: bool = False
    in_order: Counter[str] = field(default_factory=Counter)  # steps forward, less steps back

    def add(self, cells: pl.Series, times: pl.DataFrame) -> None:
        """``cells`` are distinct, and in the file's order."""
        is_short = cells.str.contains(dates.SHORT)
        self.n_year_last += int(cells.str.contains("^[0-9][^0-9]").sum())
        cells, times = cells.filter(is_short), times.filter(is_short)
        if not len(cells):
            return
        year_last = times["day-first"].fill_null(times["month-first"]).is_not_null()
        year_first = times["year-first"].is_not_null()
        days = times["year-first"].drop_nulls().dt
        self.parts.update(zip(days.year() % 100, days.month(), days.day(), strict=True))
        self.hyphens |= cells.str.contains("^..-[0-9]").any()
        self.month_in_middle |= cells.str.contains(r"^..(?:\.|.?\p{L})").any()
        self.n_year_last += int((year_last & ~year_first).sum())
        self.only_year_first |= (year_first & ~year_last).any()
        for order in dates.ORDERS:
            self.in_order[order] += int(times[order].to_physical().diff().sign().sum())

    @property
    def may_be_year_first(self) -> bool:
        """One slip among many, such as 24-Feb-30, must not turn all the others round."""
        return bool(self.parts) and self.n_year_last <= (len(self.parts) > _FULL_MONTH)

    @property
    def look_year_first(self) -> bool:
        """Whether the dates give any sign that the year is first. Today's date is not used."""
        if not self.may_be_year_first or self.only_year_first:
            return self.may_be_year_first
        starts, months, ends = (set(numbers) for numbers in zip(*self.parts, strict=True))
        if len(self.parts) > _FEW_YEARS and _mark_months(starts):
            return False
        if len(self.parts) > _FEW_YEARS and _mark_months(ends) and len(months) > 1:
            return True
        steps = {order: abs(net) for order, net in self.in_order.items()}
        first, last = steps["year-first"], max(steps["day-first"], steps["month-first"])
        if max(first, last) >= len(self.parts) - 1 > max(min(first, last), _FULL_MONTH // 2):
            return first > last  # the rows are sorted in just one of the ways
        start_span, end_span = (max(numbers) - min(numbers) for numbers in (starts, ends))
        # Days range more widely than years do, and over a year they fill the month.
        huddled = len(months) == 12 and start_span < _FULL_MONTH and max(starts) > 12
        narrower = end_span >= start_span if self.hyphens else end_span > start_span
        return huddled or (narrower and (self.hyphens or len(ends) > _FEW_YEARS))


def _mark_months(days: set[int]) -> bool:
    """Whether these are all a month's first day, or its last."""
    return days == {1} or (min(days) >= _MONTH_END and max(days) > _MONTH_END + 1)


@dataclass
class NamedMonths:
    """Cells such as Jan-15, which spreadsheets show for a month, and people write for a day."""

    cells: set[tuple[str, int]] = field(default_factory=set)
    number_steps: int = 0  # how much more often the number changes between rows than the month

    def add(self, cells: pl.Series) -> None:
        month, number = cells.str.extract_groups(dates.NAMED_MONTH).struct.unnest().drop_nulls()
        self.cells.update(zip(month.str.to_lowercase(), number.cast(pl.Int64), strict=True))
        self.number_steps += int((number != number.shift()).sum())
        self.number_steps -= int((month != month.shift()).sum())

    @property
    def may_be_days(self) -> bool:
        days = (0 < n <= (29 if month.startswith("f") else 31) for month, n in self.cells)
        return bool(self.cells) and all(days)

    @property
    def look_like_days(self) -> bool:
        numbers = {number for _, number in self.cells}
        fill_month = bool(numbers) and min(numbers) < 31 - _FULL_MONTH and max(numbers) > _MONTH_END
        run_like_days = self.number_steps > 0 or fill_month
        return self.may_be_days and len(numbers) > _FEW_YEARS and run_like_days


@dataclass
class DateEvidence:
    """All that is gathered from one column's dates."""

    short: ShortDates = field(default_factory=ShortDates)
    named_months: NamedMonths = field(default_factory=NamedMonths)
    zones: Counter[str] = field(default_factory=Counter)  # cells, by their zone or offset
    fitting: tuple[str, ...] = _SUMMER_TIME_ZONES  # those that explain every offset
    late_years: bool = False  # two-digit years that were read as far in the future

    def add(self, cells: pl.Series, times: pl.DataFrame) -> None:
        """``times`` is `dates.read_both_ways` of the distinct ``cells``, with counts ``n``."""
        times = times.with_columns(local=pl.coalesce(dates.ORDERS), cell=cells)
        times = times.filter(pl.col("local").is_not_null())
        self.short.add(times["cell"], times)
        self.named_months.add(times["cell"])
        is_late = times["local"].dt.year() >= _UNLIKELY_YEAR
        self.late_years |= not times["cell"].filter(is_late).str.contains("[12][0-9]{3}").all()
        zoned = times.drop_nulls("offset")
        for offset, n in zoned.group_by("offset").agg(pl.col("n").sum()).sort("offset").iter_rows():
            self.zones[offset_name(offset)] += n
        if zoned.height:
            utc = dates.as_utc(zoned["local"], zoned["offset"]).dt
            clocks = {z: utc.convert_time_zone(z).dt.replace_time_zone(None) for z in self.fitting}
            self.fitting = tuple(z for z, at in clocks.items() if (at == zoned["local"]).all())

    @property
    def zone(self) -> str | None:
        """The clock that keeps most of the times as they are written."""
        if len(self.zones) > 1 and self.fitting and all(z[0] in "+-" for z in self.zones):
            return self.fitting[0]
        return max(self.zones, key=self.zones.__getitem__, default=None)


@dataclass
class Evidence:
    """Counts of a column's cells. Gaps are not counted."""

    native: Kind | None = None
    filled: int = 0
    booleans: int = 0
    dates: int = 0
    seasons: int = 0  # such as 2005/06
    units: Counter[str] = field(default_factory=Counter)  # numbers, by their unit
    # Cells that make sense in one way only: point, comma, day-first or month-first.
    proofs: Counter[str] = field(default_factory=Counter)
    # Cells that make sense in two ways: numbers by the mark they hold, and "date".
    doubts: Counter[str] = field(default_factory=Counter)
    marks: set[str] = field(default_factory=set)  # that may be thousands separators
    calendar: DateEvidence = field(default_factory=DateEvidence)
    digit_dates: set[float] | None = field(default_factory=set)  # some, if most are like 20240131
    not_a_date: float | None = None  # the first of the other numbers among those
    marked: Counter[str] = field(default_factory=Counter)  # numbers such as 44.6#, by an example
    limits: int = 0  # cells such as <2
    trailed: int = 0  # cells that only start as a measurement, such as 2.5 ± 0.1
    datelike: int = 0  # cells that look like a date or a time
    word: str = ""  # the first cell that is no number
    hundreds: bool = False  # three digits and no mark, as 987 is beside 1.234
    padded: bool = False  # leading zeros, as in a postcode
    magnitude: float = 0.0  # the sum of the numbers' sizes
    lowest: float = math.inf  # of the plain numbers
    highest: float = -math.inf
    fractional: bool = False
    distinct: bool = True  # whole numbers, none repeated within a chunk
    counting: bool = True  # 0 or 1, and then up by one in each row
    _last: float | None = None

    def add(self, cells: pl.Series, missing: Sequence[str]) -> None:
        self.native = native_kind(cells.dtype)
        if self.native == "number":
            self._add_plain(numbers_without_gaps(native_numbers(cells, missing), missing))
        elif self.native in ("boolean", "date"):
            self.filled += cells.count()
            if zone := getattr(cells.dtype, "time_zone", None):
                self.calendar.zones[zone] += cells.count()
        elif not self._try_plain(cells := as_text(cells), missing):
            text = without_gaps(cells, NUMBER_GAPS, missing)
            if not self._try_plain(text, missing):
                self._add_spelled(text.drop_nulls())

    def _try_plain(self, cells: pl.Series, missing: Sequence[str]) -> bool:
        decimal: Decimal = "comma" if cells.str.contains(",", literal=True).any() else "point"
        values, mark = numbers.plain_numbers(cells, decimal), numbers.MARKS[decimal]
        if values is None:
            return False
        values = numbers_without_gaps(values, missing)
        marked = cells.filter(values.is_not_null() & cells.str.contains(mark, literal=True))
        doubtful = int(marked.str.contains(numbers.EITHER_WAY).sum())
        self.doubts[mark] += doubtful
        self.proofs[decimal] += len(marked) - doubtful
        if doubtful:
            self.marks.add(mark)
        self.padded = self.padded or (not len(marked) and cells.str.contains("^0[0-9]{2}").any())
        self._watch_hundreds(cells.filter(values.is_not_null()))
        self._add_plain(values)
        return True

    def _watch_hundreds(self, cells: pl.Series) -> None:
        if not (self.hundreds or self.proofs["point"] or self.proofs["comma"]):
            self.hundreds = cells.str.contains("^[^0-9.,]*[1-9][0-9]{2}[^0-9.,]*$").any()

    def _add_plain(self, values: pl.Series) -> None:
        present = values.drop_nulls()
        self.filled += len(present)
        self.units[""] += len(present)
        self.magnitude += float(present.abs().sum())
        if len(present):
            self.lowest = min(self.lowest, cast(float, present.min()))
            self.highest = max(self.highest, cast(float, present.max()))
            self._watch_digit_dates(present)
        self._follow(values)

    def _watch_digit_dates(self, values: pl.Series) -> None:
        if self.digit_dates is None:
            return
        fits = values >= _FIRST_MONTH
        if fits.sum() >= MOST * len(values):
            fits = dates.from_digits(values.cast(pl.String)).is_not_null()
        if fits.sum() < MOST * len(values):
            self.digit_dates = None
            return
        self.digit_dates.update(values.filter(fits).unique().head(ENOUGH_DATES))
        if self.not_a_date is None:
            self.not_a_date = next(iter(values.filter(~fits)), None)

    def _follow(self, values: pl.Series) -> None:
        """Watch for the marks of an identifier."""
        if not len(values):
            return
        self.fractional = self.fractional or bool((values % 1 != 0).any())
        whole = not self.fractional and not values.null_count()
        self.distinct = self.distinct and whole and values.n_unique() == len(values)
        starts = (0, 1) if self._last is None else (self._last + 1,)
        counts_on = self.distinct and values[0] in starts and (values.diff() == 1).all()
        self.counting = self.counting and counts_on
        self._last = values[-1]

    def _add_spelled(self, text: pl.Series) -> None:
        self.filled += len(text)
        self.distinct = self.counting = False
        tally = text.to_frame("cell").group_by("cell", maintain_order=True).len("n")
        tally = tally.hstack(numbers.read_both_ways(tally["cell"]))
        is_number = pl.col("point").is_not_null() | pl.col("comma").is_not_null()
        self._add_numbers(tally.filter(is_number))
        marked = tally.filter(is_number & pl.col("cell").str.contains(numbers.MARKED))
        if marked.height:
            self.marked[next(iter(self.marked), marked["cell"][0])] += int(marked["n"].sum())
        rest = tally.filter(~is_number | pl.col("cell").str.contains(numbers.DOTTED_TIME))
        self.word = self.word or next(iter(tally.filter(~is_number)["cell"]), "")
        self.limits += _total(rest, pl.col("cell").str.contains(numbers.LIMIT))
        self.trailed += _total(rest, pl.col("cell").str.contains(numbers.TRAILED))
        self.datelike += _total(rest, pl.col("cell").str.contains(dates.LOOK))
        words = rest["cell"].str.normalize("NFKC").str.to_lowercase()
        self.booleans += int(rest["n"].filter(words.is_in(list(BOOLEANS))).sum())
        rest = rest.filter(pl.col("cell").str.contains(dates.START))
        if rest.height:
            self.seasons += int(rest["n"].filter(dates.is_season(rest["cell"])).sum())
            both = dates.read_both_ways(rest["cell"]).with_columns(n=rest["n"])
            self.dates += _total(both, pl.coalesce(dates.ORDERS).is_not_null())
            self._add_proofs(both, "day-first", "month-first")
            self.doubts["date"] += _total(both, pl.col("day-first") != pl.col("month-first"))
            self.calendar.add(rest["cell"], both)

    def _add_numbers(self, tally: pl.DataFrame) -> None:
        if not tally.height:
            return
        self.units.update(dict(tally.group_by("unit").agg(pl.col("n").sum()).iter_rows()))
        self._add_proofs(tally, "point", "comma")
        self._watch_hundreds(tally["cell"])
        point, comma, mark = pl.col("point"), pl.col("comma"), pl.col("mark")
        for sign, grouped in ((",", point), (".", comma)):
            self.doubts[sign] += _total(tally, (point != comma) & (mark == sign))
            if _total(tally, grouped.is_not_null() & (mark == sign)):
                self.marks.add(sign)
        sizes = pl.min_horizontal(point.abs(), comma.abs()) * pl.col("n")
        self.magnitude += tally.select(sizes.sum()).item()
        self.fractional |= bool(_total(tally, pl.coalesce(point, comma) % 1 != 0))

    def _add_proofs(self, both: pl.DataFrame, *ways: str) -> None:
        for way, other in (ways, ways[::-1]):
            self.proofs[way] += _total(both, pl.col(way).is_not_null() & pl.col(other).is_null())


def _total(tally: pl.DataFrame, where: pl.Expr) -> int:
    return int(tally.filter(where)["n"].sum())


def gather_evidence(
    table: Table, needed: Collection[str], missing: Sequence[str], censored: Collection[str] = ()
) -> dict[str, Evidence]:
    """For every readable column. Of those not ``needed``, the first rows show the file's style.

    In the ``censored`` columns, a cell such as <2 counts as its limit.
    """
    by_column = {column: Evidence() for column, dtype in table.schema.items() if is_readable(dtype)}
    done = 0
    for chunk in table.chunks():
        for column, evidence in by_column.items():
            if column in needed or not done:
                cells = chunk.cells[column]
                cells = split_limits(cells, missing)[0] if column in censored else cells
                evidence.add(cells, missing)
        done += chunk.cells.height
        report("Working out the columns", done, table.n_rows)
    return by_column


def count_labels(
    table: Table, columns: Sequence[str], missing: Sequence[str]
) -> dict[str, Counter[str]]:
    """How often each label of these text columns occurs. Counting stops when there are too many."""
    by_column = {column: Counter[str]() for column in columns}
    for chunk in table.chunks() if columns else ():
        for column, counts in by_column.items():
            if len(counts) <= limits.MAX_CATEGORIES:
                text = labels(chunk.cells[column], missing).drop_nulls().alias("label")
                counts.update(dict(text.value_counts(name="n").iter_rows()))
    return by_column
