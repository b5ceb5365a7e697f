"""Rows that sum up other rows. Taken for a case, one total can ruin a fit or a score.

A total below the table is found by its label, a subtotal by its label and its value, and a total
under any other label by its value alone.
"""

import math
import re
from typing import cast

import polars as pl

from elmvar.data import numbers
from elmvar.io.columns.cells import NUMBER_GAPS, without_gaps
from elmvar.io.names import fold, quote
from elmvar.io.table.chunks import TableChunk

_LABEL_COLUMNS = 5  # a subtotal's label stands near the left


_TOTAL_WORDS = "totals?|totale|totaal|sum|summe|somme|suma|gesamt|ergebnis|合计|合計"
_SUBTOTAL = f"(?:sub-? ?|sous-|zwischen)(?:{_TOTAL_WORDS})"
_TOTAL = re.compile(f"(?:grand |sub|gesamt)?(?:{_TOTAL_WORDS})")
_AVERAGE = re.compile(r"average|mean|median")
# Alone, one of these may be a case: Max is a name, and SD a state.
_STATISTIC = re.compile(
    r"(min|max)(imum)?|s\.?[de]\.?m?|st(d|andard)?\.? ?(dev(iation)?|err(or)?)?\.?|var(iance)?"
    r"|avg|mode|range|count|n|cv|mittelwert|moyenne"
)
_TOLERANCE = 0.01  # relative, since the rows may be shown rounded
# A row that sums the others gets a note at the first of each pair, and stops the run at the second:
# the number of rows that are not zero, and the row's size over that of the next largest.
_FEWEST_PARTS, _BEYOND_CHANCE = 5, 20
_STANDS_OUT, _STANDS_FAR_OUT = 3, 8


def has_summary_label(row: list[str], above: list[list[str]], below: list[list[str]]) -> bool:
    """Whether a row is labelled Total or Mean; or with a statistic such as SD, among such rows.

    Short labels are no evidence for each other, since N and SE are also directions. Nor is a total
    below the row, since the last case stands just above the total.
    """
    label = _label(row)
    if not _STATISTIC.fullmatch(label):
        return bool(_TOTAL.fullmatch(label) or _AVERAGE.fullmatch(label))
    before, after = list(map(_label, above[-3:])), list(map(_label, below[:3]))
    return any(map(_TOTAL.fullmatch, before)) or any(
        _AVERAGE.fullmatch(other) or (len(other) > 2 and _STATISTIC.fullmatch(other))
        for other in before + after
    )


def _label(row: list[str]) -> str:
    return fold(next(filter(None, row), "")).partition("(")[0].rstrip(": ")


class Subtotals:
    """Finds the subtotal rows in one file's frames of text cells, given in the file's order.

    A label alone proves nothing: a gastrectomy can be subtotal, and "P total" can follow "P". So
    the first labelled rows decide for the file, by whether they sum up the rows above them.
    """

    def __init__(self) -> None:
        self.doubted: int | None = None  # in the latest frame, a labelled row that is no subtotal
        self._before: pl.DataFrame | None = None
        self._confirmed: bool | None = None

    def find(self, cells: pl.DataFrame) -> pl.Series:
        """Which rows of ``cells`` are subtotals."""
        before = cells.clear() if self._before is None else self._before
        self._before = cells if cells.height else before
        self.doubted = None
        if self._confirmed is False:
            return pl.repeat(False, cells.height, eager=True)
        labelled = _labelled(pl.concat([before.tail(1), cells])).tail(cells.height)
        if self._confirmed is None and labelled.any():
            marks = pl.concat([pl.repeat(False, before.height, eager=True), labelled])
            self._confirmed = _mostly_sum_up(pl.concat([before, cells]), marks)
            self.doubted = None if self._confirmed else labelled.arg_true()[0]
        return labelled & bool(self._confirmed)


def _labelled(cells: pl.DataFrame) -> pl.Series:
    """Rows called Subtotal, or "North Total" below a row of North."""
    labelled = pl.repeat(False, cells.height, eager=True)
    for position, column in enumerate(cells.get_columns()[:_LABEL_COLUMNS]):
        if column.str.contains(f"(?i){_TOTAL_WORDS}").any():
            text = column.str.strip_chars()
            if position == 0:
                labelled |= text.str.contains(f"(?i)^{_SUBTOTAL}:?$").fill_null(False)
            group = text.str.extract(f"(?i)^(.+) (?:{_TOTAL_WORDS})$")
            labelled |= (group == text.shift()).fill_null(False)
    return labelled


def _mostly_sum_up(cells: pl.DataFrame, labelled: pl.Series) -> bool:
    """Whether most labelled rows hold only the sums or means of the rows since the one before."""
    block = labelled.cum_sum() - labelled.cast(pl.UInt32)
    fits = pl.repeat(True, int(labelled.sum()), eager=True)
    for column in cells:
        both = numbers.read_both_ways(without_gaps(column, NUMBER_GAPS, ()))
        both = both.with_columns(labelled=labelled, block=block)
        either = _sums_up("point") | _sums_up("comma")
        blank = pl.col("point").is_null() & pl.col("comma").is_null()
        fits &= both.select(either | blank).to_series().filter(labelled)
    return 2 * fits.sum() > len(fits)


def _sums_up(decimal: str) -> pl.Expr:
    value = pl.col(decimal)
    parts = value.filter(~pl.col("labelled"))
    close = (
        (value - whole.over("block")).abs() <= _TOLERANCE * value.abs()
        for whole in (parts.sum(), parts.mean())
    )
    return pl.any_horizontal(close).fill_null(False)


class TotalCheck:
    """Finds a total by its value, whatever its label: a first or last row that sums the others."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._sum, self._n_nonzero = 0.0, 0
        self._largest: list[float] = []  # the two largest sizes
        self._ends: list[tuple[float, str]] = []  # the first and the last value, with their places

    def add(self, chunk: TableChunk, values: pl.Series) -> None:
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
