"""One pass over a table, to count what each column's cells could be."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import cast

import polars as pl

from elmvar.data import dates, numbers
from elmvar.data.kinds import MOST, Decimal, Kind
from elmvar.io import limits
from elmvar.io.date_evidence import DateEvidence
from elmvar.io.gaps import NUMBER_GAPS, numbers_without_gaps, without_gaps
from elmvar.io.readings import (
    BOOLEANS,
    as_text,
    is_readable,
    labels,
    native_kind,
    native_numbers,
    split_limits,
)
from elmvar.io.table import Table
from elmvar.runtime.progress import report

ENOUGH_DATES = 13  # more than the months of one year, which could be a run of serial numbers
_FIRST_MONTH = 190_001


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
        self.counting = (
            self.counting and self.distinct and values[0] in starts and (values.diff() == 1).all()
        )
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
    found = {column: Evidence() for column, dtype in table.schema.items() if is_readable(dtype)}
    done = 0
    for chunk in table.chunks():
        for column, evidence in found.items():
            if column in needed or not done:
                cells = chunk.cells[column]
                evidence.add(
                    split_limits(cells, missing)[0] if column in censored else cells, missing
                )
        done += chunk.cells.height
        report("Working out the columns", done, table.n_rows)
    return found


@dataclass
class Labels:
    """How often each label of a text column occurs. Counting stops when there are too many."""

    counts: Counter[str] = field(default_factory=Counter)
    n_counted: int = 0

    @property
    def overflowed(self) -> bool:
        return len(self.counts) > limits.MAX_CATEGORIES


def count_labels(table: Table, columns: Sequence[str], missing: Sequence[str]) -> dict[str, Labels]:
    found = {column: Labels() for column in columns}
    for chunk in table.chunks() if columns else ():
        for column, seen in found.items():
            if not seen.overflowed:
                text = labels(chunk.cells[column], missing).drop_nulls().alias("label")
                seen.counts.update(dict(text.value_counts(name="n").iter_rows()))
                seen.n_counted += len(text)
    return found
