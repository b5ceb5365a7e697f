"""What a user should be told about how a column's cells were understood."""

from collections.abc import Iterator

import polars as pl

from elmvar.data.kinds import CLOCK, PERCENT
from elmvar.data.suspects import codes_by_column
from elmvar.data.times import as_days
from elmvar.io.evidence import Evidence
from elmvar.io.names import count, quote
from elmvar.io.notes import Reading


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


def remarks_on_codes(typed: pl.DataFrame) -> Iterator[str]:
    """In a later file, values such as -9999. The estimators warn of those in training rows."""
    columns = [(c.name, "number", c.to_numpy()) for c in typed.select(pl.col(pl.Float64))]
    columns += [(c.name, "date", as_days(c.to_numpy())) for c in typed.select(pl.col(pl.Datetime))]
    for code, names in codes_by_column(columns):
        yield (
            f"The value {code} in {names} lies apart from the others. If it marks a gap, add "
            f"--missing={code}."
        )


def _on_units(name: str, here: str, trained: str) -> Iterator[str]:
    """Two different units are refused, and % is settled by size. This is for one and none."""
    if bool(here) != bool(trained) and (unit := here or trained) != PERCENT:
        has, lacks = ("here", "in training") if here else ("in training", "here")
        shown = "hours, as 1:30 is 1.5," if unit == CLOCK else quote(unit)
        yield f"{name} is in {shown} {has}, and has no unit {lacks}. Nothing is converted."


def _on_zones(name: str, seen: Evidence, reading: Reading, trained: bool) -> Iterator[str]:
    """``trained`` says that the reading's zone is a fitted model's."""
    found, zone = sorted(seen.calendar.zones), reading.zone
    listed = ", ".join(found[:5]) + " and more" * (len(found) > 5)
    if found and zone is None:
        yield (
            f"The times in {name} are in the zone {listed}, but the model knows no zone, so their "
            "local clock is used. If training followed another clock, name it with --time-zone."
        )
    elif found and found != [zone]:
        yield (
            f"The times in {name} are in the zone {listed}, and are put on the clock of {zone}"
            f"{', as in training' if trained else ', which --time-zone changes'}. If each row's "
            "local clock is what matters, remove the offsets."
        )
    n_bare = seen.filled - seen.calendar.zones.total()
    if n_bare and zone and (found or trained) and not reading.written_zone:
        yield (
            f"{name} has {count(n_bare, 'time')} without a known zone, taken to be on the clock of "
            f"{zone}. If that is wrong, name the clock with --time-zone."
        )
