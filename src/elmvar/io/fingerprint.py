"""Recognise the training rows later, even after they were sorted or saved in another format."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

SIZE = 128
BITS = 48  # JSON readers hold no more than 53


@dataclass(frozen=True)
class Fingerprint:
    """The smallest of the rows' hashes: a sample of the rows that any copy of them shares."""

    hashes: tuple[int, ...] = ()

    def adding(self, rows: "pl.DataFrame") -> "Fingerprint":
        """With these typed rows too: the inputs and then the targets, in the model's order."""
        import numpy as np  # not at the top, so that reading a model's notes stays quick

        from elmvar.runtime.hashing import row_hashes

        values = np.column_stack([_as_floats(column) for column in rows])
        hashes = row_hashes(values) >> np.uint64(64 - BITS)
        if len(self.hashes) == SIZE:
            hashes = hashes[hashes < self.hashes[-1]]
        return self.joined(Fingerprint(tuple(np.unique(hashes)[:SIZE].tolist())))

    def joined(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(tuple(sorted({*self.hashes, *other.hashes})[:SIZE]))

    def share_within(self, training: "Fingerprint") -> float | None:
        """Roughly what share of these rows are training rows; None if too few can be checked."""
        reach = training.hashes[-1] if len(training.hashes) == SIZE else 2**BITS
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
