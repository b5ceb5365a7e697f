"""Dates as people write them, read with the day first, the month first and the year first."""

import polars as pl

DATETIME = pl.Datetime("us")
_SPREADSHEET_1970 = 25_569  # its number for 1 January 1970
# Every date starts so, and few other texts do.
START = (
    r"^(?:\p{L}{3,10}[-/.,\s]+){0,2}(?:\d{4}|\d\d?(?:\p{L}{1,10}\d*)?|\d{8}T\d+Z?)"
    r"(?:$|[-/.,:\s年])"
)
SHORT = r"^([0-9]{2})[-/.]([0-9]{1,2})[-/.]([0-9]{2})(?:$|[^0-9])"  # either end may be the year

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

_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_TIME = (
    r"^(?P<date>.+?)(?:(?:t|:|,? |, ?| at )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))? ?(?P<half>am|pm)?"
    r" ?(?:z|utc|[a-z]{1,3}t)?(?:[-+][0-9]{1,2}:?(?:[0-9]{2})?)?)?$"
)
# Spellings that are put into a usual order first: 20240131T093000, and the Unix date command's.
_REORDERED = (
    (r"^([12][0-9]{3})([0-9]{2})([0-9]{2})t([0-9]{2})([0-9]{2})([0-9]{2})", "$1-$2-$3 $4:$5:$6"),
    (r"^(\p{L}{3} [0-9]{1,2}) ([0-9:]{8})(?: [a-z]{3,4}| [-+][0-9]{4})? ([0-9]{4})$", "$1 $3 $2"),
    (r"^([0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}) ([0-9]{1,2})\.([0-9]{2})$", "$1 $2:$3"),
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
_COMMON_TIMES = (
    ("", ""),
    (" (?:[01][0-9]|2[0-3]):[0-9]{2}", " %H:%M"),
    (" [0-9]{2}:[0-9]{2}:[0-9]{2}", " %H:%M:%S"),
    ("T[0-9]{2}:[0-9]{2}:[0-9]{2}", "T%H:%M:%S"),
)


def read_both_ways(text: pl.Series) -> pl.DataFrame:
    """Columns ``day-first``, ``month-first`` and ``year-first``: the time in that order, or null.

    An offset from UTC is dropped: daily cycles follow the local clock. ``text`` is stripped, and
    its gaps are null.
    """
    for shape, *spellings in _COMMON:
        for time_shape, time in _COMMON_TIMES:
            if text.str.contains(f"^{shape}{time_shape}$").all():
                day_first, month_first = (
                    text.str.to_datetime(spelling + time, time_unit="us", strict=False)
                    for spelling in spellings
                )
                times = pl.DataFrame({"day-first": day_first, "month-first": month_first})
                agreed = pl.when(pl.col("day-first") == pl.col("month-first")).then("day-first")
                return times.with_columns(agreed.alias("year-first"))

    cell = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    cell = cell.str.replace(_WEEKDAY, "").str.replace(r"([ap])\. ?m\.", "${1}m")
    for pattern, usual in _REORDERED:
        cell = cell.str.replace(pattern, usual)
    parts = cell.str.extract_groups(_TIME).struct.unnest()
    date = pl.col("date")

    def fields(pattern: str) -> list[pl.Expr]:
        groups = date.str.extract_groups(f"^{pattern}$")
        return [groups.struct.field(name) for name in ("year", "month", "day")]

    plain = pl.coalesce(_midnight(*fields(pattern)) for pattern in _PLAIN_ORDERS)
    year, second, first = fields(_EITHER_ORDER)
    short = [date.str.extract(SHORT, group) for group in (1, 2, 3)]
    days = parts.with_columns(plain=plain, since_midnight=_time_of_day())
    return days.select(
        (midnight + pl.col("since_midnight")).alias(order)
        for order, midnight in (
            ("day-first", pl.coalesce("plain", _midnight(year, second, first))),
            ("month-first", pl.coalesce("plain", _midnight(year, first, second))),
            ("year-first", pl.coalesce(_midnight(*short), "plain")),
        )
    )


def _midnight(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    # Two-digit years are 1969 to 2068, as in POSIX.
    guessed = pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    century = pl.when(year.str.len_bytes() == 4).then(pl.lit("")).otherwise(guessed)
    spelled = pl.concat_str(
        century + year, month.replace(_MONTHS), day.replace("", "1"), separator="-"
    )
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


def from_numbers(text: pl.Series) -> pl.Series:
    """Dates that lost their look: 20240131, or a spreadsheet's days since 1899-12-30."""
    compact = text.str.extract("^([12][0-9]{7})$").str.to_datetime(
        "%Y%m%d", time_unit="us", strict=False
    )
    days = text.str.extract(r"^([1-7][0-9]{4}(?:[.,][0-9]+)?)$").str.replace(",", ".")
    seconds = ((days.cast(pl.Float64) - _SPREADSHEET_1970) * 86_400).round().cast(pl.Int64)
    return compact.fill_null((seconds * 1_000_000).cast(DATETIME))
