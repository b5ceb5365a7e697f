"""Numbers as people write them, read once with a decimal point and once with a decimal comma."""

import polars as pl

from elmvar.data.kinds import CLOCK, PERCENT, Decimal

MARKS: dict[Decimal, str] = {"point": ".", "comma": ","}
EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # among plain numbers

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|[Kk]r\.?|zł|Kč)"
_UNIT = r"(?:[%‰°\p{L}]\^?[23]?[/·. ]?){1,12}"
_DIGITS = r"(?:[0-9.,][0-9.,]*?|[0-9]{1,3}(?:[ '][0-9]{3})+(?:[.,][0-9]+)?)(?:[eE][-+]?[0-9]+)?"
_PARTS = (
    rf"^(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-(]?) ?(?P<digits>{_DIGITS})"
    rf"(?P<closing>[-)]?) ?(?P<after>{_CURRENCY}|{_UNIT})??(?P<last>\)?)$"
)
# Agencies mark a value as estimated, provisional or from another instrument.
MARK = r"(?: ?[#*†‡§¶&@^~!?]{1,3}| ?\([a-zA-Z]\)| ?\[[a-zA-Z0-9]\])"
MARKED = rf"^(?:[*~≈] ?([-+−]?[.,]?[0-9].*)|(.*[0-9%]){MARK})$"
LIMIT = (
    r"^(?i:n\.?d\.?|b?dl|lo[dq]|mdl)? ?\(?(?P<side>[<>≤≥＜＞])=? ?(?P<limit>[^()]*[0-9][^()]*)\)?$"
)
TRAILED = r"^[-+−]?[0-9]*[.,][0-9]+([^0-9.,].*)$"  # a measurement, and whatever follows it
HALF_DAYS = ("am", "pm")  # units to a format 1 model, which read 3 PM as 3
DOTTED_TIME = r"^([01]?[0-9]|2[0-4])\.([0-5][0-9])\.([0-5][0-9])$"  # or else a date

_AMOUNT = r"([0-9]+(?:\.[0-9]+)?)"
# Each has the groups sign, days, hours, minutes and seconds.
_ISO_DURATION = rf"^(-?)P(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?$"
_DAYS_AND_CLOCK = r"^()(-?[0-9]+) days?,? \+?([0-9]{1,2}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$"
_CLOCK = r"^(-?)()([0-9]{1,7}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))? ?(?i:[ap]m)?$"
DURATION = f"{_ISO_DURATION}|{_DAYS_AND_CLOCK}"  # unlike a clock's, these cannot be times of day
_BARE = r"^[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?$"


def is_currency(unit: str) -> bool:
    return bool(pl.Series([unit]).str.contains(f"^{_CURRENCY}$")[0])


def plain_numbers(cells: pl.Series, decimal: Decimal | None) -> pl.Series | None:
    """The fast way: floats, if each cell is blank or written as a program writes it.

    With no ``decimal``, that means whole numbers.
    """
    if decimal != "point" and cells.str.contains(".", literal=True).any():
        return None
    if decimal == "comma":
        cells = cells.str.replace_all(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    unread = numbers.null_count() - cells.null_count()
    return numbers if unread == 0 or unread == (cells == "").sum() else None


def read_both_ways(text: pl.Series) -> pl.DataFrame:
    """Columns ``point`` and ``comma``: the value under that decimal mark, or null if none.

    Also ``unit``, which is "" for none, and ``mark``, the first point or comma in the cell.
    ``text`` is stripped, and its gaps are null.
    """
    if text.str.contains(_BARE).all() and not text.str.contains(DOTTED_TIME).any():
        parts = pl.DataFrame({"digits": text}).with_columns(unit=pl.lit(""), factor=pl.lit(1.0))
    else:
        parts = _take_apart(text)
    digits = pl.col("digits")
    point = _without_thousands(digits, ",", r"\.")
    ungrouped = _without_thousands(digits, r"\.", ",")
    comma = pl.when(~ungrouped.str.contains(r"\.")).then(ungrouped.str.replace(",", "."))
    clock = pl.col("hours") if "hours" in parts.columns else pl.lit(None, pl.Float64)
    return parts.select(
        point=_value(point).fill_null(clock),
        comma=_value(comma).fill_null(clock),
        unit=pl.when(clock.is_not_null()).then(pl.lit(CLOCK)).otherwise("unit"),
        mark=digits.str.extract("([.,])"),
    )


def _value(digits: pl.Expr) -> pl.Expr:
    # Shifting the exponent gives 7% exactly the float that 0.07 is; dividing by 100 does not.
    shift = (pl.col("unit") == PERCENT) & ~digits.str.contains("[eE]")
    shifted = pl.when(shift).then(digits + "e-2").otherwise(digits).cast(pl.Float64, strict=False)
    divisor = pl.when((pl.col("unit") == PERCENT) & ~shift).then(100).otherwise(1)
    return shifted * pl.col("factor") / divisor


def _without_thousands(digits: pl.Expr, group: str, decimal: str) -> pl.Expr:
    """Drop ``group`` marks where they stand in threes, or in twos and a three as in India."""
    threes = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    whole = f"{threes}|{lakhs}" if group == "," else threes
    grouped = digits.str.contains(rf"^[-+]?(?:{whole})(?:{decimal}[0-9]*)?$")
    return pl.when(grouped).then(digits.str.replace_all(group, "")).otherwise(digits)


def _take_apart(text: pl.Series) -> pl.DataFrame:
    """Split cells such as ``($1,234.50)`` or ``12,5 kg`` into digits, sign and unit."""
    cell = (
        pl.col("cell")
        .str.replace(r"([0-9])(\p{No})", "$1^$2")  # or 10³, and 4.5 with a footnote ², gain a digit
        .str.normalize("NFKC")
        .str.replace_many({"−": "-", "–": "-", "’": "'", "\u200b": "", "\u200e": ""})
        .str.replace(r"""^(?:="(.*)"|'(.*))$""", "${1}${2}")  # ways to keep Excel from converting
        .str.replace(MARKED, "${1}${2}")
        .str.replace(DOTTED_TIME, "$1:$2:$3")
        .str.replace(r"^([0-9]{1,2}) ?h ?([0-5][0-9])$", "$1:$2")
        .str.replace(r"^([0-9]{1,2}(?::[0-9:]{2,5})?) ?(?i:([ap])\.? ?m\.?)$", "$1 ${2}m")
        .str.replace(r"^(0?[1-9]|1[0-2]) ((?i:[ap])m)$", "$1:00 $2")
        .str.replace(r"([0-9])[dD]([-+][0-9]+)$", "${1}e${2}")  # Fortran's exponent
        .str.replace(r"^\((.*)\)$", "-${1}")
        .str.replace(rf"^(?:({_CURRENCY}) *-|- +({_CURRENCY}))$", "0 ${1}${2}")  # accountants' zero
    )
    cells = pl.DataFrame({"cell": text}).select(cell)
    # Testing a pattern is many times as fast as taking its groups, and most text fails the test.
    candidate = pl.when(pl.col("cell").str.contains(_PARTS)).then("cell")
    signs = pl.concat_str("sign", "inner", "closing", "last")
    unit = pl.coalesce("before", "after", pl.lit(""))
    well_formed = signs.is_in(["", "+", "-", "()"]) & ~unit.is_in(["st", "nd", "rd", "th"])
    well_formed &= ~pl.col("hyphenated")
    return (
        cells.select(
            candidate.str.extract_groups(_PARTS).alias("parts"),
            hyphenated=pl.col("cell").str.contains(r"[0-9]-\p{L}"),  # 4-door is not minus four
            hours=_hours(cells["cell"]),
        )
        .unnest("parts")
        .select(
            "hours",
            digits=pl.when(well_formed).then(pl.col("digits").str.replace_all("[ ']", "")),
            unit=unit,
            factor=pl.when(signs.is_in(["-", "()"])).then(-1.0).otherwise(1.0),
        )
    )


def _hours(cells: pl.Series) -> pl.Series:
    """Times of day and durations: 13:30, 1:30 PM, PT13H30M, and pandas' 0 days 13:30:00."""
    hours = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    for pattern in (_CLOCK, _ISO_DURATION, _DAYS_AND_CLOCK):
        if (fits := cells.str.contains(pattern) & cells.str.contains("[0-9]")).any():
            sign, *parts = cells.str.extract_groups(pattern).struct.unnest()
            day, hour, minute, second = (
                part.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
                for part in parts
            )
            is_pm = cells.str.extract("(?i)([ap])m$").str.to_lowercase() == "p"
            hour = (hour % 12 + 12 * is_pm.cast(pl.Float64)).fill_null(hour)
            total = 24 * day + hour + minute / 60 + second / 3600
            hours = total.zip_with(sign == "", -total).zip_with(fits.fill_null(False), hours)
    return hours
