"""Each column's type and conventions, from the evidence of its cells; and remarks on them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import polars as pl

from elmvar.data import numbers
from elmvar.data.columns import as_days
from elmvar.data.kinds import CLOCK, MOST, PERCENT, DateOrder, Decimal, Kind
from elmvar.data.suspects import KnownValues, codes_by_column
from elmvar.data.zones import zone_info
from elmvar.io import ReadOptions
from elmvar.io.columns.evidence import Evidence
from elmvar.io.columns.notes import Reading
from elmvar.io.names import MOST_LISTED, count, quote

_FEW_STRAYS = 2  # in a tiny table, so many are still slips
_Way = TypeVar("_Way", Decimal, DateOrder)
_DECIMALS: tuple[Decimal, Decimal] = ("point", "comma")
_ORDERS: tuple[DateOrder, DateOrder] = ("day-first", "month-first")


def column_kind(seen: Evidence) -> Kind:
    """A few stray words do not make a column text: reading it will then name their lines."""
    if seen.native is not None:
        return seen.native
    if seen.filled and seen.booleans == seen.filled:
        return "boolean"
    # Times such as 10.10.30 are dates too, but not all of them are.
    are_times = seen.units[CLOCK] > seen.dates + _FEW_STRAYS
    if _nearly_all(seen.dates, seen.filled) and seen.seasons < seen.filled and not are_times:
        return "date"
    measured = seen.fractional and 2 * seen.units.total() >= seen.filled
    return "number" if measured or _nearly_all(count_numbers(seen), seen.filled) else "text"


def _nearly_all(fitting: int, filled: int) -> bool:
    strays = filled - fitting
    return fitting > 0 and (fitting >= MOST * filled or strays <= min(_FEW_STRAYS, fitting))


def count_numbers(seen: Evidence) -> int:
    """The cells that are numbers without a unit, or with the column's own."""
    unit = column_unit(seen)
    return seen.units[""] + (seen.units[unit] if unit else 0)


def column_unit(seen: Evidence) -> str:
    """The commonest unit. Letters after a few numbers are slips of the hand, not a unit."""
    units = sorted((-n, unit) for unit, n in seen.units.items() if unit and n)
    if not units:
        return ""
    unit = units[0][1]
    is_sign = unit == PERCENT or numbers.is_currency(unit)
    return unit if is_sign or seen.units[unit] > seen.units[""] else ""


class Conventions:
    """Settles the decimal mark and date order of each column of one file.

    A column's own cells come first, then the user's flags, then the file's other columns, and then
    the way that the column was read in training.
    """

    def __init__(
        self, evidence: Mapping[str, Evidence], separator: str | None, options: ReadOptions
    ) -> None:
        self._evidence, self._separator, self._options = evidence, separator, options
        if options.time_zone is not None:
            zone_info(options.time_zone)
        kinds = [(column_kind(seen), seen) for seen in evidence.values()]
        self.decimal = _shared([seen for kind, seen in kinds if kind == "number"], _DECIMALS)
        self._order = _shared([seen for kind, seen in kinds if kind == "date"], _ORDERS)

    def reading(self, column: str, kind: Kind, trained: Reading | None = None) -> Reading:
        seen = self._evidence[column]
        if kind == "date":
            given, order = self._options.time_zone, self._date_order(column, trained)
            if trained and trained.zone:  # on any other clock, an instant gets another prediction
                return Reading(kind, order=order, zone=trained.zone, written_zone=given)
            zone = given or (None if trained else seen.calendar.zone)
            return Reading(kind, order=order, zone=zone)
        if kind != "number":
            return trained or Reading(kind)
        decimal = self._decimal_mark(seen, trained)
        size = seen.magnitude / max(seen.units.total(), 1)
        reading = Reading(
            kind,
            decimal=decimal,
            thousands={"point": ",", "comma": ".", None: ""}[decimal] in seen.marks,
            unit=column_unit(seen),
            size=float(f"{size:.2g}") if 0 < size < 1e300 else None,
            duration_unit=trained.duration_unit if trained else "h",
        )
        return reading if trained is None else _in_trained_unit(reading, trained, column)

    def _date_order(self, column: str, trained: Reading | None) -> DateOrder | None:
        seen = self._evidence[column]
        given, learned = self._options.dates, trained.order if trained else None
        short = seen.calendar.short
        if len(short.parts) > short.n_year_last and given == "year-first":
            return given
        if short.may_be_year_first and learned == "year-first" and not given:
            return learned
        if short.look_year_first and not (given or learned):
            raise ValueError(
                f"The dates in column {quote(column)} may have the year first, as in 24-01-15 or "
                "24-Jan-15. Add --dates year-first, --dates day-first or --dates month-first."
            )
        if seen.calendar.named_months.look_like_days and not trained:
            raise ValueError(
                f"In column {quote(column)}, {quote(seen.word)} may be a day without a year, or a "
                "month and a year. Write the year in full, or give the column to --ignore."
            )
        if (proven := _proven(seen, _ORDERS)) or not seen.doubts["date"]:
            # Such dates prove nothing, but later files must know where the year stands.
            return proven or ("day-first" if short.month_in_middle else None)
        return next((order for order in (given, self._order, learned) if order in _ORDERS), None)

    def _decimal_mark(self, seen: Evidence, trained: Reading | None) -> Decimal | None:
        with_point, with_comma = seen.doubts["."] > 0, seen.doubts[","] > 0
        if (proven := _proven(seen, _DECIMALS)) or not (with_point or with_comma):
            return proven
        if self._options.decimal:
            return self._options.decimal
        # Outside semicolon files, a lone point is a decimal point unless another column objects.
        point_is_usual = not with_comma and self._separator != ";"
        if point_is_usual and self._separator is None and not seen.hundreds:
            return "point"  # a workbook's own numbers, whatever its text cells look like
        if self.decimal:
            return self.decimal
        if trained and trained.decimal:
            takes_thousands = with_comma if trained.decimal == "point" else with_point
            if trained.thousands or not takes_thousands:
                return trained.decimal
        return "point" if point_is_usual and not seen.hundreds else None


def _proven(seen: Evidence, ways: tuple[_Way, _Way]) -> _Way | None:
    """The way that most cells demand. Reading the column will name any that demand the other."""
    way = max(ways, key=lambda way: seen.proofs[way])
    return way if seen.proofs[way] else None


def _shared(columns: list[Evidence], ways: tuple[_Way, _Way]) -> _Way | None:
    proven = {_proven(seen, ways) for seen in columns} - {None}
    return proven.pop() if len(proven) == 1 else None


def _in_trained_unit(reading: Reading, trained: Reading, column: str) -> Reading:
    """Refuse another unit; and where just one side has %, see from the sizes what 25 means."""
    if reading.unit == CLOCK and trained.unit.lower() in numbers.HALF_DAYS:
        return replace(reading, unit=trained.unit)
    if reading.unit and trained.unit and reading.unit.casefold() != trained.unit.casefold():
        raise ValueError(
            f"Column {quote(column)} is in {quote(reading.unit)}, but the model learned it in "
            f"{quote(trained.unit)}. Convert it; or, if they are the same, remove the unit."
        )
    has_percent = reading.unit == PERCENT
    if has_percent == (trained.unit == PERCENT) or not (reading.size and trained.size):
        return reading
    gap = math.log(trained.size / reading.size)
    scales = (1.0, 100.0 if has_percent else 0.01)
    return replace(reading, scale=min(scales, key=lambda scale: abs(gap - math.log(scale))))


def remarks_on_cells(
    column: str, seen: Evidence, reading: Reading, trained: Reading | None = None
) -> Iterator[str]:
    """``trained`` is how a fitted model's training file was read."""
    name = quote(column)
    if reading.kind == "number":
        for example, n in seen.marked.items():
            yield f"In {name}, ignored a mark on {count(n, 'number')}, as in {quote(example)}."
        if reading.scale != 1:
            example = "25% as 25" if reading.scale > 1 else "25 as 25%"
            yield f"In {name}, read {example}, to match training."
        if reading.unit == CLOCK and reading.duration_unit == "D" and not seen.native:
            yield (
                f"In {name}, 6:30 is read as a time of day. If the model learned durations, "
                "write them as PT6H30M, or give a Parquet file."
            )
        elif trained and seen.filled and not seen.native:
            yield from _on_units(name, reading.unit, trained.unit)
    if reading.kind == "date" and seen.filled:
        if seen.calendar.late_years:
            yield f"In {name}, two-digit years up to 68 are read as 20xx. If not, write all four."
        if seen.calendar.named_months.may_be_days:
            yield f"In {name}, a cell such as Jan-15 is read as January 2015."
        yield from _on_zones(name, seen, reading, bool(trained and trained.zone))


def remarks_on_codes(typed: pl.DataFrame, known: KnownValues | None = None) -> Iterator[str]:
    """In a later file, values such as -9999 that a model takes as they are.

    ``typed`` has its inputs and then its targets, and it tells the codes that are ``known`` itself.
    """
    columns = []
    for index, column in enumerate(typed):
        if (is_date := column.dtype == pl.Datetime) or column.dtype == pl.Float64:
            values = as_days(column.to_numpy()) if is_date else column.to_numpy()
            if known is not None:
                values = values[~known.are_codes(values[:, None], index)[:, 0]]
            columns.append((column.name, "date" if is_date else "number", values))
    for code, names in codes_by_column(columns):
        yield (
            f"The value {code} in {names} lies apart from the others. If it marks a gap, add "
            f"--missing={code}."
        )


def _on_units(name: str, here: str, trained: str) -> Iterator[str]:
    """A remark where only one of the two files has a unit, other than %."""
    if bool(here) != bool(trained) and (unit := here or trained) != PERCENT:
        has, lacks = ("here", "in training") if here else ("in training", "here")
        shown = "hours, as 1:30 is 1.5," if unit == CLOCK else quote(unit)
        yield f"{name} is in {shown} {has}, and has no unit {lacks}. Nothing is converted."


def _on_zones(name: str, seen: Evidence, reading: Reading, trained: bool) -> Iterator[str]:
    """``trained`` says that the reading's zone is a fitted model's."""
    zones, zone = sorted(seen.calendar.zones), reading.zone
    listed = ", ".join(zones[:MOST_LISTED]) + " and more" * (len(zones) > MOST_LISTED)
    if zones and zone is None:
        yield (
            f"The times in {name} are in the zone {listed}, but the model knows no zone, so their "
            "local clock is used. If training followed another clock, name it with --time-zone."
        )
    elif zones and zones != [zone]:
        yield (
            f"The times in {name} are in the zone {listed}, and are put on the clock of {zone}"
            f"{', as in training' if trained else ', which --time-zone changes'}. If each row's "
            "local clock is what matters, remove the offsets."
        )
    n_bare = seen.filled - seen.calendar.zones.total()
    if n_bare and zone and (zones or trained) and not reading.written_zone:
        yield (
            f"{name} has {count(n_bare, 'time')} without a known zone, taken to be on the clock of "
            f"{zone}. If that is wrong, name the clock with --time-zone."
        )
