"""Find the table among a file's records: its header, its rows, and what surrounds them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from elmvar.io import limits
from elmvar.io.gaps import NUMBER_GAPS
from elmvar.io.names import count, fold, listing, quote, skeleton, tidy
from elmvar.io.subtotals import Subtotals

HEAD_ROWS = 200  # the header is sought among so many
LINE = "\0line"  # no cell holds a NUL, so no column has this name

_FOOT_ROWS = 20  # notes below a table are seldom longer
_TYPED_ROWS = 30  # enough to tell a column of numbers from one of words
_FIGURE = re.compile(r"[-+−($€£¥\s]*[.,]?\d[\d\s.,:/'%$€£)-]*(?:[eE][-+]?\d+)?")
_STARTS_AS_NUMBER = re.compile(r"\W*(?:[A-Z]{3} ?\W*)?\d(?!/|0\^)")  # unlike 1/s and 10^3 m
_TOTAL = re.compile(r"(grand |sub)?totals?|totale|totaal|sum|summe|somme|suma|gesamt|合计|合計")
_AVERAGE = re.compile(r"average|mean|median")
# Alone, one of these may be a case: Max is a name, and SD a state.
_STATISTIC = re.compile(
    r"(min|max)(imum)?|s\.?[de]\.?m?|st(d|andard)?\.? ?(dev(iation)?|err(or)?)?\.?|var(iance)?"
    r"|avg|mode|range|count|n|cv|mittelwert|moyenne"
)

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


def head_rows(records: pl.DataFrame) -> list[Row]:
    return [[cell.strip() for cell in row] for row in records["cells"].head(HEAD_ROWS).to_list()]


def find_header(rows: list[Row], expected: Sequence[str]) -> Header:
    """The row with most of the ``expected`` names, or else the first that is as full as the data.

    ``rows`` has at least one row, and none that is blank.
    """
    wanted = {skeleton(name) for name in expected}
    words = [{cell for cell in row if cell and not _is_figure(cell)} for row in rows]
    # A number can be a column's name, such as a wavelength, but alone it shows nothing.
    scores = [
        (len(wanted & {skeleton(cell) for cell in row if cell}), len(row_words))
        if row_words
        else (0, 0)
        for row, row_words in zip(rows, words, strict=True)
    ]
    best = scores.index(max(scores))
    if scores[best][0]:
        return Header(best, rows[best], scores[best][0])

    filled = [sum(map(bool, row)) for row in rows]
    usual = max(Counter(filled).items(), key=lambda item: (item[1], item[0]))[0]
    first = next(i for i, n in enumerate(filled) if n >= usual or (n == usual - 1 and n > 1))
    row, below = rows[first], rows[first + 1 :]
    numbered = row == [str(i) for i in range(len(row))] and len(row) > 2
    figures = _figure_columns(below) if below else range(len(row))
    like_data = [_is_figure(row[i]) or _is_gap(row[i]) for i in figures if i < len(row)]
    if like_data and all(like_data) and not numbered:
        return Header(first, [], 0)
    return Header(first, row, len(wanted & set(row)))


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _is_gap(cell: str) -> bool:
    return cell.lower() in NUMBER_GAPS


def _is_value(cell: str) -> bool:
    return _is_figure(cell) or _is_gap(cell)


def _label(row: Row) -> str:
    return fold(next(filter(None, row), "")).partition("(")[0].rstrip(": ")


def _is_among_summaries(above: list[Row], below: list[Row]) -> bool:
    """Whether the rows round one show that its label, such as SD, is a statistic's.

    Codes do not vouch for each other, since N and SE are also directions. Nor does a total below:
    the last case stands above it.
    """
    before, after = [_label(row) for row in above[-3:]], [_label(row) for row in below[:3]]
    return any(map(_TOTAL.fullmatch, before)) or any(
        _AVERAGE.fullmatch(label) or (len(label) > 2 and _STATISTIC.fullmatch(label))
        for label in before + after
    )


def _figure_columns(rows: list[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates."""
    balance: Counter[int] = Counter()
    for row in rows[:_TYPED_ROWS]:
        for i, cell in enumerate(row):
            if not _is_gap(cell):
                balance[i] += 1 if _is_figure(cell) else -1
    return [i for i, lead in balance.items() if lead > 0]


def _is_units_row(row: Row, below: list[Row]) -> bool:
    """Words above every column of numbers, and nothing that the other columns hold."""
    figures = _figure_columns(below)
    above = [row[i] for i in figures if i < len(row)]
    words = [cell for cell in above if not _is_gap(cell)]
    seen_below = any(
        not _is_gap(cell) and any(other[i : i + 1] == [cell] for other in below)
        for i, cell in enumerate(row)
    )
    if not words or seen_below or any(map(_STARTS_AS_NUMBER.match, above)):
        return False
    return len(words) > 1 or words[0][0] in "([" or sum(not _is_gap(c) for c in row) == 1 < len(row)


def drop_blank(records: pl.DataFrame) -> pl.DataFrame:
    """Drop rows with nothing in them, ruled lines, and the code fences round a pasted table."""
    start = records["cells"].list.first().fill_null("").str.strip_chars()
    if not ((start == "") | start.str.contains("^(```|:?---|===)")).any():
        return records
    content = pl.col("cells").list.join("").str.strip_chars()
    return records.filter(
        (content != "") & ~content.str.contains(r"^(```\w*|[-=:+ ]*(---|===)[-=:+ ]*)$")
    )


class Layout:
    """Cuts one file's records down to its table, and remarks on what it leaves out."""

    def __init__(
        self, records: Iterator[pl.DataFrame], name: str, unit: str, expected: Sequence[str]
    ) -> None:
        self.remarks: list[str] = []
        self._name, self._unit = name, unit
        self._records = map(drop_blank, records)
        head = _take(self._records, HEAD_ROWS)
        if head is None:
            raise ValueError(f"{name} is empty.")
        check_width(head.select(pl.col("cells").list.len().max()).item(), name)
        rows = head_rows(head)
        header = find_header(rows, expected)
        body = header.body
        if header.position:
            self.remarks.append(f"Skipped {count(header.position, unit)} above the table.")
        if header.cells and len(rows) > body + 2 and _is_units_row(rows[body], rows[body + 1 :]):
            units = listing(filter(None, rows[body]), 4)
            self.remarks.append(f"Skipped {unit} {head['line'][body]}, taken for units: {units}.")
            body += 1
        self._head = head.slice(body)
        self._subtotals = Subtotals()
        self._header = _aligned(header.cells, rows[body:])
        self._name_columns(len(self._header or rows[body]))

    def _name_columns(self, width: int) -> None:
        titles = [tidy(cell) for cell in self._header] or [""] * width
        check_titles(titles, self._name)
        self.columns: list[str] = []
        for i, title in enumerate(titles):
            stand_in = f"column_{i + 1}"
            while not title and stand_in in titles:
                stand_in += "_"
            self.columns.append(title or stand_in)
        if self._header:
            self.unnamed = [c for c, title in zip(self.columns, titles, strict=True) if not title]
            self._needed = max(i for i, title in enumerate(titles) if title) + 1
        else:
            self.remarks.append(f"It has no header, so its columns are column_1 to column_{width}.")
            self.unnamed = []
            self._needed = width

    def frames(self) -> Iterator[pl.DataFrame]:
        """The table's rows, as text columns and `LINE`."""
        held = self._head
        for records in chain(self._records, [None]):
            if records is None:
                yield self._to_columns(self._drop_footer(held))
            elif held.height > _FOOT_ROWS and records.height > _FOOT_ROWS:
                yield self._to_columns(held)
                held = records
            else:
                held = pl.concat([held, records])

    def _drop_footer(self, records: pl.DataFrame) -> pl.DataFrame:
        """Drop totals and notes from below the table."""
        tail = records.tail(HEAD_ROWS)
        rows, lines = head_rows(tail), tail["line"].to_list()
        end = len(rows)
        while end > max(1, len(rows) - _FOOT_ROWS):
            if not self._is_footer(rows[:end], lines[:end], rows[end:]):
                break
            end -= 1
        for row, line in zip(rows[end:], lines[end:], strict=True):
            label = quote(next(filter(None, row)), 30)
            self.remarks.append(f"Skipped {self._unit} {line} below the table: {label}.")
        return records.head(records.height - len(rows) + end)

    def _is_footer(self, rows: list[Row], lines: list[int], below: list[Row]) -> bool:
        """Whether the last of ``rows`` is a total, or a note by itself."""
        *above, row = rows
        filled = [(i, cell) for i, cell in enumerate(row) if cell]
        column, label = filled[0]
        word = _label(row)
        is_statistic = _STATISTIC.fullmatch(word) and _is_among_summaries(above, below)
        if is_statistic or _TOTAL.fullmatch(word) or _AVERAGE.fullmatch(word):
            others = [other[column] for other in above if len(other) > column]
            # Where the rest of the row names things too, "total" is just one of the categories.
            figures_only = all(_is_value(cell) for _, cell in filled[1:])
            return figures_only and label not in others
        if len(filled) > 1 or _is_figure(label) or _is_gap(label) or self._needed == 1:
            return False
        if len(row) < self._needed:
            return " " in label or label.startswith("#") or lines[-1] > lines[-2] + 1
        lone = [sum(map(bool, other)) == 1 for other in rows]
        first_lone = len(lone) - lone[::-1].index(False) if False in lone else 0
        set_apart = first_lone > 0 and lines[first_lone] > lines[first_lone - 1] + 1
        return set_apart and self._needed - len(self.unnamed) > 2

    def _to_columns(self, records: pl.DataFrame) -> pl.DataFrame:
        width, cells = len(self.columns), pl.col("cells")
        if (records["cells"].list.len() != width).any():
            records = records.filter(self._is_whole_row(records))
        table = records.select(
            pl.col("line").alias(LINE),
            *(cells.list.get(i, null_on_oob=True).alias(c) for i, c in enumerate(self.columns)),
        )
        self._check_cell_length(table)
        return self._drop_subtotals(self._drop_repeated_headers(table))

    def _is_whole_row(self, records: pl.DataFrame) -> pl.Series:
        """False for comments; a row of data with too many or too few cells is an error."""
        cells, width = records["cells"], len(self.columns)
        beyond = cells.list.slice(width).list.join("").str.strip_chars() != ""
        ragged = beyond | (cells.list.len() < self._needed)
        comment = ragged & cells.list.first().str.contains(r"^\s*#(\s|$)")
        if (ragged & ~comment).any():
            line, row = records.filter(ragged & ~comment).row(0)
            advice = (
                "Put quotes round a cell that holds the separator."
                if len(row) > width
                else "Is the row cut short?"
            )
            raise ValueError(
                f"{self._name}, {self._unit} {line}: {count(len(row), 'cell')}, where the table "
                f"has {count(width, 'column')}. {advice}"
            )
        return ~comment

    def _check_cell_length(self, table: pl.DataFrame) -> None:
        for column in table.drop(LINE):
            if (column.str.len_bytes() > limits.MAX_CELL_CHARACTERS).any():
                for line in table[LINE].filter(column.str.len_chars() > limits.MAX_CELL_CHARACTERS):
                    raise ValueError(
                        f"{self._name}, {self._unit} {line}: a cell of {quote(column.name)} has "
                        f"more than {limits.MAX_CELL_CHARACTERS:,} characters."
                    )

    def _drop_repeated_headers(self, table: pl.DataFrame) -> pl.DataFrame:
        """Files that were joined end to end repeat their header."""
        repeats = pl.repeat(bool(self._header), table.height, eager=True)
        for column, title in zip(self.columns, self._header, strict=False):
            if title and repeats.any():
                repeats &= table[column].str.strip_chars().eq_missing(title)
        if not repeats.any():
            return table
        line = table[LINE].filter(repeats)[0]
        self.remarks.append(f"Skipped the header where it is repeated, as in {self._unit} {line}.")
        return table.filter(~repeats)

    def _drop_subtotals(self, table: pl.DataFrame) -> pl.DataFrame:
        is_subtotal = self._subtotals.find(table.drop(LINE))
        if (row := self._subtotals.doubted) is not None:
            self.remarks.append(
                f"Kept {self._unit} {table[LINE][row]} and its like: they are labelled as totals, "
                "but do not sum up the rows above them."
            )
        if not is_subtotal.any():
            return table
        lines = table[LINE].filter(is_subtotal)
        self.remarks.append(
            f"Skipped {count(len(lines), 'subtotal')}, the first in {self._unit} {lines[0]}."
        )
        return table.filter(~is_subtotal)


def check_titles(titles: Sequence[str], name: str) -> None:
    repeated = [title for title, n in Counter(titles).items() if title and n > 1]
    if repeated:
        places = [str(i + 1) for i, title in enumerate(titles) if title == repeated[0]]
        raise ValueError(
            f"{name} has the column name {quote(repeated[0])} more than once "
            f"(columns {' and '.join(places[:5])}). Give each column its own name."
        )
    # Polars takes such names for patterns, wherever they are used.
    if patterns := [title for title in titles if re.fullmatch(r"\*|\^.*\$", title)]:
        raise ValueError(f"{name}: a column cannot be called {quote(patterns[0])}. Rename it.")


def check_width(n_columns: int, name: str) -> None:
    if n_columns > limits.MAX_COLUMNS:
        raise ValueError(
            f"{name} has {n_columns:,} columns, and the limit is {limits.MAX_COLUMNS:,}. "
            "Each case must be a row."
        )


def _aligned(header: Row, body: list[Row]) -> Row:
    """The header with one cell for each column of ``body``."""
    widths = {len(row) for row in body}
    if header[:1] == ["#"] and widths == {len(header) - 1}:
        return header[1:]  # NumPy writes the header as a comment
    numbered = all(row[0] == str(i) and row[-1] for i, row in enumerate(body, 1))
    if header and widths == {len(header) + 1} and len(body) > 2 and numbered:
        return ["", *header]  # R gives its row names no heading
    if header and header[0].startswith("# ") and not header[0].startswith("# of"):
        return [header[0][2:], *header[1:]]
    return header


def _take(records: Iterator[pl.DataFrame], n_rows: int) -> pl.DataFrame | None:
    """Whole blocks from ``records`` until there are ``n_rows``, or None if there are none."""
    taken: list[pl.DataFrame] = []
    for block in records:
        if block.height:
            taken.append(block)
        if sum(frame.height for frame in taken) >= n_rows:
            break
    return pl.concat(taken) if taken else None
