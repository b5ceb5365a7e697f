"""Subtotal rows within a table, as spreadsheets add them: known by label, confirmed by value."""

import polars as pl

from elmvar.data import numbers
from elmvar.io.gaps import NUMBER_GAPS, without_gaps

_LABEL_COLUMNS = 5  # a subtotal's label stands near the left
_SUBTOTAL = r"(?i)^(?:sub-? ?total|sous-total|zwischensumme):?$"
_ENDINGS = (" Total", " total", " Ergebnis")
_TOLERANCE = 0.01  # the rows may be shown rounded


class Subtotals:
    """Finds them in one file's frames of text cells, which it is shown in order.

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
        if column.str.contains("(?i)total|summe|ergebnis").any():
            text = column.str.strip_chars()
            if position == 0:
                labelled |= text.str.contains(_SUBTOTAL).fill_null(False)
            for ending in _ENDINGS:
                labelled |= (text == text.shift() + ending).fill_null(False)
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
