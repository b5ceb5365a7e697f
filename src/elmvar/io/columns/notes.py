"""What a model file keeps about its training table: each column's reading, and a fingerprint.

This is part of the saved format: later releases may add keys, but must go on reading these.
"""

import json
import math
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from elmvar.data.kinds import CLOCK, PERCENT, DateOrder, Decimal, Kind
from elmvar.io import limits
from elmvar.io.names import quote

if TYPE_CHECKING:
    import polars as pl


ROW_ROLES = {"target_std": "known error", "weight": "weight", "group": "group"}
_HASHES = 128
_HASH_BITS = 48  # JSON readers hold no more than 53
_STORED = ("decimal", "thousands", "unit", "size", "order", "spellings", "zone")


@dataclass(frozen=True)
class Fingerprint:
    """The smallest of the rows' hashes: a sample of the rows that any copy of them shares."""

    hashes: tuple[int, ...] = ()

    def adding(self, rows: "pl.DataFrame") -> "Fingerprint":
        """With these typed rows too: the inputs and then the targets, in the model's order."""
        import numpy as np  # not at the top, so that reading a model's notes stays quick

        from elmvar.runtime.hashing import row_hashes

        values = np.column_stack([_as_floats(column) for column in rows])
        hashes = row_hashes(values) >> np.uint64(64 - _HASH_BITS)
        if len(self.hashes) == _HASHES:
            hashes = hashes[hashes < self.hashes[-1]]
        return self.joined(Fingerprint(tuple(np.unique(hashes)[:_HASHES].tolist())))

    def joined(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(tuple(sorted({*self.hashes, *other.hashes})[:_HASHES]))

    def share_within(self, training: "Fingerprint") -> float | None:
        """Roughly what share of these rows are training rows; None if too few can be checked."""
        reach = training.hashes[-1] if len(training.hashes) == _HASHES else 2**_HASH_BITS
        checked = [value for value in self.hashes if value <= reach]
        if len(checked) < min(5, len(self.hashes)) or not checked:
            return None
        return len(set(checked) & set(training.hashes)) / len(checked)


def can_be_told_apart(rows: "pl.DataFrame") -> bool:
    """False where the rows are a few combinations of levels, which a new sample has as well."""
    n_distinct = rows.n_unique()
    return 2 * n_distinct >= rows.height or any(2 * c.n_unique() > n_distinct for c in rows)


def _as_floats(column: "pl.Series") -> Any:
    import polars as pl

    if column.dtype == pl.String:
        distinct = column.drop_nulls().unique()
        codes = [zlib.crc32(label.encode()) for label in distinct]
        column = column.replace_strict(distinct, codes, default=None, return_dtype=pl.Int64)
    elif column.dtype == pl.Float64:
        column = column.cast(pl.Float32)  # spreadsheets change the last digits
    return column.to_physical().cast(pl.Float64).to_numpy()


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
    """How the columns were read and used, the user's gap spellings, and the rows' fingerprint."""

    readings: dict[str, Reading] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    fingerprint: Fingerprint | None = None
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)  # columns, by `ROW_ROLES`

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": {name: _reading_to_json(r) for name, r in self.readings.items()},
            "missing": list(self.missing),
            "fingerprint": list(self.fingerprint.hashes) if self.fingerprint else [],
            "roles": {role: list(columns) for role, columns in self.roles.items()},
        }

    @staticmethod
    def from_json(notes: Any) -> "TableNotes":
        """A model fitted in Python has empty notes."""
        _check(isinstance(notes, dict))
        columns, hashes = notes.get("columns", {}), notes.get("fingerprint", [])
        _check(isinstance(columns, dict) and len(columns) <= limits.MAX_COLUMNS)
        _check(isinstance(hashes, list) and len(hashes) <= _HASHES)
        _check(all(isinstance(value, int) for value in hashes))
        _check(isinstance(roles := notes.get("roles", {}), dict))
        return TableNotes(
            readings={name: _reading_from_json(stored) for name, stored in columns.items()},
            missing=_texts(notes.get("missing", [])),
            fingerprint=Fingerprint(tuple(sorted(hashes))) if hashes else None,
            roles={role: _texts(roles[role]) for role in ROW_ROLES if role in roles},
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
