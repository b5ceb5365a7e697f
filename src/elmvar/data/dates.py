"""Dates as people write them, read with the day first, the month first and the year first."""

from datetime import datetime

import polars as pl

from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.data.zones import zone_info

DATETIME = pl.Datetime("us")
# Every date starts so, and few other texts do.
START = (
    r"^(?:\p{L}{3,10}[-/.,\s]+|Q[1-4][-/ ]){0,2}"
    r"(?:\d{4}(?:[QM]\d\d?)?|\d\d?(?:\p{L}{1,10}\d*)?|\d{8}[T_]?\d*Z?)(?:$|[-+/.,:\s年])"
)
# 24-01-15 and 24-Jan-15: either end may be the year.
SHORT = r"^([0-9]{2})([-/.][0-9]{1,2}[-/.]|[-/ ]?\p{L}{3,10}\.?[-/ ]?)([0-9]{2})(?:$|[^0-9])"
NAMED_MONTH = r"^(\p{L}{3,10})\.?-([0-9]{2})$"  # Jan-15: the number may be a year or a day
_SHORT_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Most cells that hold a date or a time look like this, whether or not they can be read.
LOOK = (
    r"(?i)^(?:19|20)\d\d[-/. _]?[wqmd]?\d\d?[-/. _t:]|^(?:19|20)\d\d-?w\d\d$|\b\d\d?:[0-5]\d\b"
    rf"|^\d+ ?[dh] ?\d+ ?[hm]|^\d\d?[-/. ]{_SHORT_MONTH}\b|^{_SHORT_MONTH}[/. ']+\d\d?$"
)
ORDERS = ("day-first", "month-first", "year-first")

_MONTH_NAMES = (
    "jan january januar janv janvier ene enero",
    "feb february februar févr février febrero",
    "mar march mär mrz märz mars marzo",
    "apr april avr avril abr abril",
    "may mai mayo",
    "jun june juni juin junio",
    "jul july juli juil juillet julio",
    "aug august août ago agosto",
    "sep sept september septembre septiembre",
    "oct october okt oktober octobre octubre",
    "nov november novembre noviembre",
    "dec december dez dezember déc décembre dic diciembre",
)
_MONTHS = {name: str(i) for i, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}

# Hours ahead of UTC. Names that stand for several zones, such as IST, are left out.
_ZONES = {
    **dict.fromkeys(("z", "ut", "utc", "gmt", "wet"), 0.0),
    **{"west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "sast": 2, "eest": 3, "jst": 9},
    **{"kst": 9, "awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12},
    **{"nzdt": 13, "edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7},
    **{"pst": -8, "akdt": -8, "akst": -9, "hst": -10, "mez": 1, "mesz": 2, "msk": 3, "hkt": 8},
}

_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_TIME = (
    r"^(?P<date>.+?)(?:(?:[t:_]|,? |, ?| at )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))? ?(?P<half>am|pm)? ?"
    r"(?P<zone>z|utc|msk|mes?z|[a-z]{1,3}t)?"
    r"(?:(?P<sign>[-+])(?P<ahead>[0-9]{1,2})(?::?(?P<ahead_minutes>[0-9]{2}))?)?)?$"
)
_WHOLE_DATE = r"(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4})"
_UNTIL = r"(?: (?:[-~]|to) | ?[–—] ?|--)"
# Spellings that are put into a usual form first, in this order.
_REWRITTEN = (
    ("−", "-"),
    # A period is its start. It ends with a date, or with a time, or is an ISO 8601 interval.
    (rf"^(.{{6,}}?)(?: \([a-z]+\))?{_UNTIL}(?:{_WHOLE_DATE}|.*[ -][12][0-9]{{3}}\b).*", "$1"),
    (rf"^(.+[0-9]:[0-9]{{2}}(?: ?[a-z]+)?){_UNTIL}[0-9]{{1,2}}:[0-9]{{2}}.*", "$1"),
    (r"^([0-9]{4}-[0-9]{2}[^/]*)/(?:[0-9]{4}-|p[0-9t]).*", "$1"),
    # 20240131T0930 and 20240131:0930, and a camera's 2024:01:31
    (r"^([12][0-9]{3}):?([0-9]{2}):?([0-9]{2})[-t:_ ]?([0-9]{2})", "$1-$2-$3 $4"),
    # 093000, 09.30.00 and 9h30 after a date, and an hour alone
    (rf"^({_WHOLE_DATE})[t_ ]([0-9]{{1,2}})[-.h]?([0-9]{{2}})[-.]?([0-9]{{2}})", "$1 $2:$3:$4"),
    (rf"^({_WHOLE_DATE})[t_ ]([0-9]{{1,2}})[.h]?([0-9]{{2}})($|[-+ a-z])", "$1 $2:$3$4"),
    (rf"^({_WHOLE_DATE})[t_ ]([0-9]{{1,2}})h?($|[+ apzu])", "$1 $2:00$3"),
    (r"^([12][0-9]{3}) ([0-9]{1,2}) ([0-9]{1,2})($| [0-9]+:)", "$1-$2-$3$4"),
    # Java and Go name the zone after its offset.
    (r"([-+][0-9]{2}:?[0-9]{2})(?:\[.+\]| [a-z]{3,4})$", "$1"),
    # The Unix date command's
    (r"^(\p{L}{3} [0-9]{1,2}) ([0-9:]{8}(?: [a-z]{3,4}| [-+][0-9]{4})?) ([0-9]{4})$", "$1 $3 $2"),
    (r"^([12][0-9]{3})m([0-9]{2})$", "$1-$2"),
    (r"^(q[1-4])[-/ ]([12][0-9]{3})$", "$2$1"),
    *((rf"^([12][0-9]{{3}})[- ]?q{q + 1}$", f"$1-{3 * q + 1:02}") for q in range(4)),
)
_DAY, _YEAR = r"(?P<day>[0-9]{1,2})", r"(?P<year>[12][0-9]{3}|[0-9]{2})"
_MONTH, _FULL_YEAR = r"(?P<month>[0-9]{1,2})", r"(?P<year>[12][0-9]{3})"
_NAME, _ORDINAL = r"(?P<month>\p{L}{3,10})\.?", r"(?:st|nd|rd|th|\.)?"
_PLAIN_ORDERS = (
    rf"{_FULL_YEAR}[-/.年] ?{_MONTH}[-/.月] ?{_DAY}日?",
    rf"{_DAY}\. ?{_MONTH}\. ?{_FULL_YEAR}",  # with points, the day always comes first
    r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.(?P<year>[0-9]{2})",
    rf"{_DAY}{_ORDINAL}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY}{_ORDINAL},?[-/ ]{_YEAR}",
    rf"{_FULL_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_FULL_YEAR}[-/](?P<month>[0-9]{{2}})(?P<day>)",
    rf"{_MONTH}[-/](?P<year>(?:19|20)[0-9]{{2}})(?P<day>)",  # 1/1000 is a dilution
    rf"{_NAME}-(?P<year>[0-9]{{2}})(?P<day>)",  # as spreadsheets show a month
    rf"{_NAME}[-/ ]{_FULL_YEAR}(?P<day>)",
)
_EITHER_ORDER = rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}"
# Spellings that are read directly when a whole column has them, for speed.
_COMMON = (
    ("[12][0-9]{3}-[0-9]{2}-[0-9]{2}", "%Y-%m-%d", "%Y-%m-%d"),
    ("[0-9]{2}/[0-9]{2}/[12][0-9]{3}", "%d/%m/%Y", "%m/%d/%Y"),
)
_ISO_WITH_OFFSET = "^[-0-9]{10}[T ][:0-9]{8}(?:Z|[-+][01][0-9]:[0-5][0-9])$"
_COMMON_TIMES = (
    ("", ""),
    (" (?:[01][0-9]|2[0-3]):[0-9]{2}", " %H:%M"),
    (" [0-9]{2}:[0-9]{2}:[0-9]{2}", " %H:%M:%S"),
    ("T[0-9]{2}:[0-9]{2}:[0-9]{2}", "T%H:%M:%S"),
)


def read_both_ways(text: pl.Series) -> pl.DataFrame:
    """Columns ``day-first``, ``month-first`` and ``year-first``: the time in that order, or null.

    The times are on the local clock, and ``offset`` is its minutes ahead of UTC, where the cell
    says. ``text`` is stripped, and its gaps are null.
    """
    if len(text) and text.str.contains(_ISO_WITH_OFFSET).all():
        hours, minutes = (text.str.slice(at, 2).cast(pl.Int64, strict=False) for at in (20, 23))
        ahead = (60 * hours + minutes).fill_null(0)
        unzoned = read_both_ways(text.str.head(19))
        return unzoned.with_columns(offset=ahead.zip_with(text.str.slice(19, 1) != "-", -ahead))
    for shape, *spellings in _COMMON:
        for time_shape, time in _COMMON_TIMES:
            if text.str.contains(f"^{shape}{time_shape}$").all():
                day_first, month_first = (
                    text.str.to_datetime(spelling + time, time_unit="us", strict=False)
                    for spelling in spellings
                )
                times = pl.DataFrame({"day-first": day_first, "month-first": month_first})
                agreed = pl.when(pl.col("day-first") == pl.col("month-first")).then("day-first")
                return times.with_columns(agreed.alias("year-first"), offset=pl.lit(None, pl.Int64))

    cell = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    cell = cell.str.replace(_WEEKDAY, "").str.replace(r"([ap])\. ?m\.", "${1}m")
    for pattern, usual in _REWRITTEN:
        cell = cell.str.replace(pattern, usual)
    parts = cell.str.extract_groups(_TIME).struct.unnest()
    date = pl.col("date")

    def fields(pattern: str) -> list[pl.Expr]:
        groups = date.str.extract_groups(f"^{pattern}$")
        return [groups.struct.field(name) for name in ("year", "month", "day")]

    plain = pl.coalesce(_midnight(*fields(pattern)) for pattern in _PLAIN_ORDERS)
    year, second, first = fields(_EITHER_ORDER)
    short = [date.str.extract(SHORT, group).str.strip_chars("-/. ") for group in (1, 2, 3)]
    days = parts.with_columns(plain=plain, since_midnight=_time_of_day())
    midnights = (
        pl.coalesce("plain", _midnight(year, second, first)),
        pl.coalesce("plain", _midnight(year, first, second)),
        pl.when(short[0].is_null()).then("plain").otherwise(_midnight(*short)),
    )
    local = (midnight + pl.col("since_midnight") for midnight in midnights)
    return days.select(**dict(zip(ORDERS, local, strict=True)), offset=_offset())


def _offset() -> pl.Expr:
    minutes = 60 * pl.col("ahead").cast(int) + pl.col("ahead_minutes").cast(int).fill_null(0)
    written = pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes)
    named = {name: int(60 * hours) for name, hours in _ZONES.items()}
    by_name = pl.col("zone").replace_strict(named, default=None, return_dtype=pl.Int64)
    offset = written.fill_null(by_name)
    return pl.when(offset.abs() < 24 * 60).then(offset)


def as_utc(local: pl.Series, offset: pl.Series) -> pl.Series:
    return (local - (offset * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")


def in_zone(local: pl.Series, zone: str) -> pl.Series:
    """Times on the clock of ``zone`` as instants; null in the hour that summer time skips."""
    if (fixed := zone_info(zone).utcoffset(None)) is not None:  # polars has no such zones
        return (local - fixed).dt.replace_time_zone("UTC")
    return local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")


def _midnight(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    # Two-digit years are 1969 to 2068, as in POSIX.
    guessed = pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    century = pl.when(year.str.len_bytes() == 4).then(pl.lit("")).otherwise(guessed)
    spelled = century + year + "-" + month.replace(_MONTHS) + "-" + day.replace("", "1")
    return spelled.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)


def _time_of_day() -> pl.Expr:
    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    half = pl.col("half")
    hour = number("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(int))
    seconds = 60 * (60 * hour + number("minute")) + number("second")
    valid = (number("hour") <= 24) & (number("minute") < 60) & (number("second") < 61)
    return pl.when(valid).then((seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us")))


def is_season(text: pl.Series) -> pl.Series:
    """Spans of two years, such as 2005/06 and 2012-13. The first could be taken for a month."""
    start, end = text.str.extract_groups(r"^([0-9]{4})[-/]([0-9]{2})$").struct.unnest()
    return ((start.cast(pl.Int64) + 1) % 100 == end.cast(pl.Int64)).fill_null(False)


def from_digits(text: pl.Series) -> pl.Series:
    """20240131, with or without hours, minutes and seconds; the month 202401; the day 2024031."""
    digits = text.str.extract(r"^((?:19|20)[0-9]{4,12}|18[0-9]{6,12})(?:\.0+)?$")
    length = digits.str.len_bytes()
    whole = digits.zip_with(length > 6, digits + "01").str.pad_end(14, "0")
    times = whole.set((length % 2 == 1).fill_null(False), None)
    ordinal = digits.set((length != 7).fill_null(False), None)
    days_on = times.str.ends_with("240000").cast(pl.Int64)  # records may count hours from 1 to 24
    times = times.str.replace("240000$", "000000")
    read = times.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    return (read + (days_on * MICROSECONDS_A_DAY).cast(pl.Duration("us"))).fill_null(
        ordinal.str.to_date("%Y%j", strict=False).cast(DATETIME)
    )


def from_number(text: pl.Series) -> pl.Series:
    """`from_digits`, or else a spreadsheet's days since 30 December 1899."""
    days = text.str.extract(r"^([1-7][0-9]{4}(?:[.,][0-9]+)?)$").str.replace(",", ".")
    elapsed = (days.cast(pl.Float64) * MICROSECONDS_A_DAY).cast(pl.Int64).cast(pl.Duration("us"))
    return from_digits(text).fill_null((elapsed + datetime(1899, 12, 30)).dt.round("1s"))
