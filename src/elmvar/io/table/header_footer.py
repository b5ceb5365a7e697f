"""Tell a table's rows from what surrounds them: titles, its header, units, totals and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from elmvar.data.numbers import MARK
from elmvar.io.columns.cells import NUMBER_GAPS
from elmvar.io.names import skeleton
from elmvar.io.table.totals import has_summary_label

FIGURE = rf"[-+−($€£¥*~\s]*[.,]?\d[\d\s.,:/'%$€£)-]*(?:[eE][-+]?\d+|T[\d:.+Z-]+)?{MARK}?"

_TYPED_ROWS = 30  # enough to tell a column of numbers from one of words
MOST_UNIT_ROWS = 6
_FIGURE = re.compile(FIGURE)
_STARTS_AS_NUMBER = re.compile(r"\W*(?:[A-Z]{3} ?\W*)?\d(?!/|0\^)")  # unlike 1/s and 10^3 m
_PURE_UNIT = re.compile(r"1([eE]-?\d+)?|0\.00+1")  # of a ratio, such as a salinity

Row = list[str]


@dataclass(frozen=True)
class Header:
    """Where a table starts among the first rows of a file."""

    position: int  # of the header, or of the first data row when there is no header
    cells: Row  # empty when there is no header
    matches: int  # how many of the expected names it holds

    @property
    def body(self) -> int:
        return self.position + bool(self.cells)


def find_header(rows: list[Row], expected: Sequence[str]) -> Header:
    """The row with most of the ``expected`` names, or else the first that is as full as the data.

    ``rows`` has at least one row, and none that is blank.
    """
    wanted = {skeleton(name) for name in expected}
    words = [{cell for cell in row if cell and not is_figure(cell)} for row in rows]
    widths = Counter(len(row) for row, own in zip(rows, words, strict=True) if len(own) < len(row))
    width = max(widths, key=widths.__getitem__, default=0)
    # A number can be a column's name, such as a wavelength, but alone it shows nothing.
    scores = [
        (len(wanted & {skeleton(cell) for cell in row if cell}), len(row) == width, len(row_words))
        if row_words
        else (0, False, 0)
        for row, row_words in zip(rows, words, strict=True)
    ]
    best = scores.index(max(scores))
    if scores[best][0]:
        return Header(best, rows[best], scores[best][0])

    filled = [sum(map(bool, row)) for row in rows]
    usual = max(Counter(filled).items(), key=lambda item: (item[1], item[0]))[0]
    full = [i for i, n in enumerate(filled) if n >= usual or (n == usual - 1 and n > 1)]
    first = next((i for i in full if not _is_metadata(rows[i : i + 2], width)), full[0])
    row, below = rows[first], rows[first + 1 :]
    numbered = row == [str(i) for i in range(len(row))] and len(row) > 2
    figures = figure_columns(below) if below else range(len(row))
    like_data = [is_figure(row[i]) or _is_gap(row[i]) for i in figures if i < len(row)]
    if like_data and all(like_data) and not numbered:
        return Header(first, [], 0)
    return Header(first, row, len(wanted & set(row)))


def _is_metadata(pair: list[Row], width: int) -> bool:
    """Whether the first of two rows is a label and figures that do not line up with the table."""
    label, *rest = pair[0]
    misfits = len(rest) > width or all(len(row) != width for row in pair)
    return misfits and label[:1].isalpha() and any(map(is_figure, rest))


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _is_gap(cell: str) -> bool:
    return cell.lower() in NUMBER_GAPS


def _is_value(cell: str) -> bool:
    return is_figure(cell) or _is_gap(cell)


def figure_columns(rows: list[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates."""
    balance: Counter[int] = Counter()
    for row in rows[:_TYPED_ROWS]:
        for i, cell in enumerate(row):
            if not _is_gap(cell):
                balance[i] += 1 if is_figure(cell) else -1
    return [i for i, lead in balance.items() if lead > 0]


def count_unit_rows(body: list[Row]) -> int:
    """How many rows stand between the header and the first row of data."""
    for n_rows, row in enumerate(body[: min(MOST_UNIT_ROWS, len(body) - 2)]):
        if not _is_units_row(row, body[n_rows + 1 :]):
            return n_rows
    return max(min(MOST_UNIT_ROWS, len(body) - 2), 0)


def _is_units_row(row: Row, below: list[Row]) -> bool:
    """Words above the columns of numbers, and nothing that the rows of data hold."""
    data = [other for other in below if any(map(is_figure, other))]
    figures = figure_columns(data)
    above = [row[i] for i in figures if i < len(row)]
    words = [cell for cell in above if not (_is_gap(cell) or _PURE_UNIT.fullmatch(cell))]
    seen_below = any(
        not _is_value(cell) and any(other[i : i + 1] == [cell] for other in data)
        for i, cell in enumerate(row)
    )
    # A word such as 14n or 2m may be a slip in a number, unless no column has a number.
    numeric = [cell for cell in words if _STARTS_AS_NUMBER.match(cell)]
    coded = all(re.fullmatch(r"\d+ ?[^\d.,]+", cell) for cell in numeric)
    all_coded = coded and len(words) == len(figures)
    if not words or seen_below or any(map(is_figure, words)) or (numeric and not all_coded):
        return False
    if len(words) > 1 or numeric:
        return len(words) > 1
    return words[0][0] in "([" or sum(not _is_gap(cell) for cell in row) == 1 < len(row)


@dataclass(frozen=True)
class RowPattern:
    """What the table's rows are like."""

    width: int
    needed: int  # cells up to the last named column
    n_unnamed: int
    figures: list[int]  # the columns of numbers or dates

    def is_footer(self, rows: list[Row], lines: list[int], below: list[Row]) -> bool:
        """Whether the last of ``rows``, which stand on ``lines``, is a total or a note."""
        *above, row = rows
        filled = [(i, cell) for i, cell in enumerate(row) if cell]
        column, label = filled[0]
        if has_summary_label(row, above, below):
            others = [other[column] for other in above if len(other) > column]
            # Where the rest of the row names things too, "total" is just one of the categories.
            figures_only = all(_is_value(cell) for _, cell in filled[1:])
            return figures_only and label not in others
        if self._is_prose(row) and self._stands_apart(rows, lines):
            return True
        if len(filled) > 1 or is_figure(label) or _is_gap(label) or self.needed == 1:
            return False
        if len(row) < self.needed:
            return " " in label or label.startswith("#") or lines[-1] > lines[-2] + 1
        lone = [sum(map(bool, other)) == 1 for other in rows]
        first_lone = len(lone) - lone[::-1].index(False) if False in lone else 0
        set_apart = first_lone > 0 and lines[first_lone] > lines[first_lone - 1] + 1
        return set_apart and self.needed - self.n_unnamed > 2

    def _is_prose(self, row: Row) -> bool:
        """A row that starts with a word, and has not the cells that a row of data has."""
        first = next(filter(None, row))
        if len(row) == 1 and self.needed > 2:
            return True
        if _is_value(first) or (_STARTS_AS_NUMBER.match(first) and " " not in first):
            return False
        cells = [row[i] for i in self.figures if i < len(row) and not _is_gap(row[i])]
        n_words = sum(not _STARTS_AS_NUMBER.match(cell) for cell in cells)
        is_ragged = len(row) < self.needed or any(row[self.width :])
        return is_ragged or (n_words > 0 and (2 * n_words > len(cells) or 0 in self.figures))

    def _stands_apart(self, rows: list[Row], lines: list[int]) -> bool:
        """Whether the prose that ends ``rows`` is set apart, or stands where a number would."""
        start = len(rows) - 1
        while start > 1 and self._is_prose(rows[start - 1]):
            start -= 1
        steps = [below - above for above, below in pairwise(lines)]
        if max(steps[start - 1 :]) > min(steps[: start - 1], default=1):
            return True
        if len(rows[start]) == 1 and " " in rows[start][0]:
            return True
        row = rows[-1]
        is_short = len(row) < self.needed and not _STARTS_AS_NUMBER.match(row[0])
        is_sentence = " " in row[0] and self.width > 2 and not any(map(is_figure, row))
        return 0 in self.figures and (is_short or is_sentence)
