"""What a column's dates show about how they are written: their years, and their time zones."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from elmvar.data import dates
from elmvar.data.times import offset_name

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


@dataclass
class ShortDates:
    """Dates such as 24-01-15, which may have the year at either end."""

    parts: set[tuple[int, int, int]] = field(default_factory=set)
    hyphens: bool = False
    dotted: bool = False
    year_first_fails: bool = False
    only_year_first: bool = False
    in_order: Counter[str] = field(default_factory=Counter)  # steps forward, less steps back

    def add(self, cells: pl.Series, times: pl.DataFrame) -> None:
        """``cells`` are distinct, and in the file's order."""
        is_short = cells.str.contains(dates.SHORT)
        cells, times = cells.filter(is_short), times.filter(is_short)
        if not len(cells):
            return
        year_last = times["day-first"].fill_null(times["month-first"]).is_not_null()
        year_first = times["year-first"].is_not_null()
        parts = cells.str.extract_groups(dates.SHORT).struct.unnest().cast(pl.Int64)
        self.parts.update(parts.iter_rows())
        self.hyphens |= cells.str.contains("^..-").any()
        self.dotted |= cells.str.contains(r"^..\.").any()
        self.year_first_fails |= (year_last & ~year_first).any()
        self.only_year_first |= (year_first & ~year_last).any()
        for order in dates.ORDERS:
            self.in_order[order] += int(times[order].to_physical().diff().sign().sum())

    @property
    def may_be_year_first(self) -> bool:
        return bool(self.parts) and not self.year_first_fails

    @property
    def look_year_first(self) -> bool:
        """Whether anything speaks against the year coming last. Today's date has no say."""
        if not self.may_be_year_first or self.only_year_first:
            return self.may_be_year_first
        starts, months, ends = (set(numbers) for numbers in zip(*self.parts, strict=True))
        if len(self.parts) > _FEW_YEARS and _mark_months(starts):
            return False
        if len(self.parts) > _FEW_YEARS and _mark_months(ends) and len(months) > 1:
            return True
        steps = {order: abs(net) for order, net in self.in_order.items()}
        sorted_so = (
            steps["year-first"]
            >= len(self.parts) - 1
            > max(steps["day-first"], steps["month-first"], _FULL_MONTH // 2)
        )
        start_span, end_span = (max(numbers) - min(numbers) for numbers in (starts, ends))
        # Days range more widely than years do, and over a year they fill the month.
        huddled = len(months) == 12 and start_span < _FULL_MONTH and max(starts) > 12
        narrower = end_span >= start_span if self.hyphens else end_span > start_span
        return sorted_so or huddled or (narrower and (self.hyphens or len(ends) > _FEW_YEARS))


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
        return (
            self.may_be_days and len(numbers) > _FEW_YEARS and (self.number_steps > 0 or fill_month)
        )


@dataclass
class DateEvidence:
    """All that is gathered from one column's dates."""

    short: ShortDates = field(default_factory=ShortDates)
    named_months: NamedMonths = field(default_factory=NamedMonths)
    zones: Counter[str] = field(default_factory=Counter)  # cells, by their zone or offset
    fitting_zones: tuple[str, ...] = _SUMMER_TIME_ZONES  # those that explain every offset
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
            utc = dates.as_utc(zoned["local"], zoned["offset"])
            self.fitting_zones = tuple(
                zone
                for zone in self.fitting_zones
                if (
                    utc.dt.convert_time_zone(zone).dt.replace_time_zone(None) == zoned["local"]
                ).all()
            )

    @property
    def zone(self) -> str | None:
        """The clock that keeps most of the times as they are written."""
        if len(self.zones) > 1 and self.fitting_zones and all(z[0] in "+-" for z in self.zones):
            return self.fitting_zones[0]
        return max(self.zones, key=self.zones.__getitem__, default=None)
