"""What a user should be told about how a column's cells were understood."""

from collections.abc import Iterator

import polars as pl

from elmvar.data.kinds import CLOCK
from elmvar.data.suspects import missing_codes
from elmvar.io.evidence import Evidence
from elmvar.io.names import count, listing, quote
from elmvar.io.notes import Reading

_MOST_CODES = 5


def remarks_on_cells(
    column: str, seen: Evidence, reading: Reading, trained_zone: bool = False
) -> Iterator[str]:
    """``trained_zone`` says that the reading has its time zone from a fitted model."""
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
    if reading.kind == "date" and seen.filled:
        if seen.calendar.late_years:
            yield f"In {name}, two-digit years up to 68 are read as 20xx. If not, write all four."
        if seen.calendar.named_months.may_be_days:
            yield f"In {name}, a cell such as Jan-15 is read as January 2015."
        yield from _on_zones(name, sorted(seen.calendar.zones), reading.zone, trained_zone)


def remarks_on_codes(typed: pl.DataFrame) -> Iterator[str]:
    """In a later file, values such as -9999. The estimators warn of those in training rows."""
    found: dict[float, list[str]] = {}
    for column in typed.select(pl.col(pl.Float64)):
        for code in missing_codes(column.to_numpy()):
            found.setdefault(code, []).append(column.name)
    for code, names in list(found.items())[:_MOST_CODES]:
        yield (
            f"The value {code:.7g} in {listing(names, 5)} lies apart from the others. If it marks "
            f"a gap, add --missing={code:.7g}."
        )


def _on_zones(name: str, found: list[str], zone: str | None, trained: bool) -> Iterator[str]:
    listed = ", ".join(found[:5]) + " and more" * (len(found) > 5)
    if not found:
        if zone and trained:
            yield f"The times in {name} have no zone, and are read in {zone}, as in training."
    elif zone is None:
        yield (
            f"The times in {name} are in the zone {listed}, but the model knows no zone, so their "
            "local clock is used. If training followed another clock, name it with --time-zone."
        )
    elif found != [zone]:
        yield (
            f"The times in {name} are in the zone {listed}, and are put on the clock of {zone}"
            f"{', as in training' * trained}. --time-zone names another; if each row's local clock "
            "is what matters, remove the offsets."
        )
