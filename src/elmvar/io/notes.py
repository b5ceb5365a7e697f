"""What the command line keeps in a model file about the table that the model learned from.

This is part of the saved format: later releases may add keys, but must go on reading these.
"""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from elmvar.data.kinds import CLOCK, PERCENT, DateOrder, Decimal, Kind
from elmvar.io import fingerprint, limits
from elmvar.io.fingerprint import Fingerprint
from elmvar.io.names import quote

_STORED = ("decimal", "thousands", "unit", "size", "order", "spellings", "zone")


@dataclass(frozen=True)
class Reading:
    """A column's type and spelling. A cell that needs a convention that is None is an error."""

    kind: Kind
    decimal: Decimal | None = None
    thousands: bool = False  # whether thousands separators were seen
    unit: str = ""
    size: float | None = None  # mean magnitude, to tell whether a later 25 means 25%
    order: DateOrder | None = None
    spellings: tuple[str, ...] | None = None  # None leaves labels as they are
    zone: str | None = None  # whose clock zoned times are put on; None leaves each on its own
    written_zone: str | None = None  # whose clock times without a zone are on, if not ``zone``'s
    scale: float = 1.0
    duration_unit: Literal["h", "D"] = "h"  # the model's
    untyped: bool = False  # the column was blank in training, so its cells need not fit

    def describe(self) -> str:
        details = {
            "decimal comma": self.decimal == "comma",
            "thousands separators": self.thousands,
            "25% read as 0.25": self.unit == PERCENT,
            "1:30 read as 1.5": self.unit == CLOCK,
            f"in {quote(self.unit)}": self.unit not in ("", PERCENT, CLOCK),
            str(self.order).replace("-", " "): self.order is not None,
            f"zone {self.zone}": self.zone is not None,
        }
        kind = {"boolean": "yes/no"}.get(self.kind, self.kind)
        return ", ".join([kind, *(detail for detail, holds in details.items() if holds)])


@dataclass(frozen=True)
class TableNotes:
    """How each input and target was read, the user's gap spellings, and the rows' fingerprint."""

    readings: dict[str, Reading] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    fingerprint: Fingerprint | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": {name: _reading_to_json(r) for name, r in self.readings.items()},
            "missing": list(self.missing),
            "fingerprint": list(self.fingerprint.hashes) if self.fingerprint else [],
        }

    @staticmethod
    def from_json(notes: Any) -> "TableNotes":
        """A model fitted in Python has empty notes."""
        _check(isinstance(notes, dict))
        columns, hashes = notes.get("columns", {}), notes.get("fingerprint", [])
        _check(isinstance(columns, dict) and len(columns) <= limits.MAX_COLUMNS)
        _check(isinstance(hashes, list) and len(hashes) <= fingerprint.SIZE)
        _check(all(isinstance(value, int) for value in hashes))
        return TableNotes(
            readings={name: _reading_from_json(stored) for name, stored in columns.items()},
            missing=_texts(notes.get("missing", [])),
            fingerprint=Fingerprint(tuple(sorted(hashes))) if hashes else None,
        )


def _reading_to_json(reading: Reading) -> dict[str, Any]:
    usual = Reading(reading.kind)
    stored = {k: v for k, v in vars(reading).items() if k in _STORED and v != getattr(usual, k)}
    return {"kind": reading.kind, **json.loads(json.dumps(stored))}


def _reading_from_json(stored: Any) -> Reading:
    _check(isinstance(stored, dict) and stored.get("kind") in get_args(Kind))
    given = {key: stored[key] for key in _STORED if key in stored}
    if "spellings" in given:
        given["spellings"] = _texts(given["spellings"])
    reading = Reading(stored["kind"], **given)
    _check(reading.decimal in (None, *get_args(Decimal)))
    _check(reading.order in (None, *get_args(DateOrder)))
    _check(isinstance(reading.thousands, bool) and isinstance(reading.unit, str))
    _check(isinstance(reading.zone, str | None))
    size = reading.size
    _check(size is None or (isinstance(size, float) and 0 < size < math.inf))
    return reading


def _texts(stored: Any) -> tuple[str, ...]:
    _check(isinstance(stored, list) and len(stored) <= limits.MAX_CATEGORIES)
    _check(all(isinstance(text, str) for text in stored))
    return tuple(stored)


def _check(holds: bool) -> None:
    if not holds:
        raise ValueError("The model file's notes on its columns are damaged. Fit the model again.")
