"""Rows that sum up other rows. Taken for a case, one total can ruin a fit or a score."""

import math
from typing import cast

import polars as pl

from elmvar.io.names import quote
from elmvar.io.table import Chunk

_TOLERANCE = 1e-3  # the rows may be shown rounded
# A row that sums the others gets a note, or else stops the run, beyond so many rows that are not
# zero, and at so many times the size of the next largest.
_FEWEST_PARTS, _BEYOND_CHANCE = 5, 20
_STANDS_OUT, _STANDS_FAR_OUT = 3, 8


class TotalCheck:
    """Knows a total by its value, whatever its label: a first or last row that sums the others."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._sum, self._n_nonzero = 0.0, 0
        self._largest: list[float] = []  # the two largest sizes
        self._ends: list[tuple[float, str]] = []  # the first and the last value, with their places

    def add(self, chunk: Chunk, values: pl.Series) -> None:
        rows = values.is_not_null().arg_true()
        if not len(rows):
            return
        values = values.cast(pl.Float64)
        first, last = ((values[row], chunk.place(row)) for row in (rows[0], rows[-1]))
        self._ends = [self._ends[0] if self._ends else first, last]
        self._sum += cast(float, values.sum())
        self._n_nonzero += int((values != 0).sum())
        self._largest = sorted([*self._largest, *values.drop_nulls().abs().top_k(2)])[-2:]

    def finish(self) -> list[str]:
        """Raise for a total, or return remarks where a real case may be the sum by chance."""
        remarks = []
        for value, place in self._ends if self._n_nonzero > _FEWEST_PARTS else ():
            stands_out = abs(value) > _STANDS_OUT * self._largest[0]
            if not (stands_out and math.isclose(value, self._sum - value, rel_tol=_TOLERANCE)):
                continue
            finding = f"{place}: {quote(self._column)} is the sum of all the other rows."
            if self._n_nonzero > _BEYOND_CHANCE and abs(value) > _STANDS_FAR_OUT * self._largest[0]:
                raise ValueError(
                    f"{finding} Delete this total; or, if it is a real case, move it in among the "
                    "others."
                )
            remarks.append(f"{finding} If that row is a total, delete it: it is used as a case.")
        return remarks
