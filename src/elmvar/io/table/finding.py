"""Find the table among a file's records: its header, its rows, and what surrounds them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from elmvar.io import limits
from elmvar.io.columns.cells import NUMBER_GAPS
from elmvar.io.names import MOST_TOLD, count, listing, quote, tidy
from elmvar.io.table.header_footer import (
    FIGURE,
    MOST_UNIT_ROWS,
    Row,
    RowPattern,
    count_unit_rows,
    figure_columns,
    find_header,
)
from elmvar.io.table.totals import Subtotals

HEAD_ROWS = 400  # the header is sought among so many
LINE = "\0line"  # no cell holds a NUL, so no column has this name

_FOOT_ROWS = 100  # a legend below a table is seldom longer
_STUDIED_CELLS = 50_000  # of a wide table, fewer rows are studied one by one


def head_rows(records: pl.DataFrame) -> list[Row]:
    cells = records["cells"].head(HEAD_ROWS)
    affordable = int((cells.list.len().cum_sum() <= _STUDIED_CELLS).sum())
    n_rows = max(affordable, MOST_UNIT_ROWS + 2)  # at least a header, its units and a row
    return [[cell.strip() for cell in row] for row in cells.head(n_rows).to_list()]


def drop_blank(records: pl.DataFrame) -> pl.DataFrame:
    """Drop rows with nothing in them, ruled lines, and the code fences round a pasted table."""
    start = records["cells"].list.first().fill_null("").str.strip_chars()
    if not ((start == "") | start.str.contains("^(```|:?---|===)")).any():
        return records
    content = pl.col("cells").list.join("").str.strip_chars()
    return records.filter(
        (content != "") & ~content.str.contains(r"^(```\w*|[-=:+ ]*(---|===)[-=:+ ]*)$")
    )


class TableFinder:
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
        for _ in range(count_unit_rows(rows[body:]) if header.cells else 0):
            units = listing(filter(None, rows[body]), MOST_TOLD)
            self.remarks.append(f"Skipped {unit} {head['line'][body]}, taken for units: {units}.")
            body += 1
        self._head = head.slice(body)
        is_worded = pl.col("cells").list.join("").str.contains(r"\p{L}")
        self._top = head.head(body if header.cells else 0).filter(is_worded)["cells"]
        self._subtotals = Subtotals()
        self._header = _aligned(header.cells, rows[body:])
        self._name_columns(len(self._header or rows[body]))
        figures = figure_columns(rows[body:])
        self._shape = RowPattern(len(self.columns), self._needed, len(self.unnamed), figures)
        # A column that starts with nothing but --- may well go on with numbers.
        last = {row[-1].lower() for row in rows[body:] if len(row) == len(self.columns)}
        self._ends_in_figure = len(self.columns) - 1 in figures or last <= NUMBER_GAPS - {""}
        self._told_remarks = False
        written = {cell.strip(): cell for cell in head["cells"][header.position]}
        titles = zip(self.columns, self._header, strict=False)
        self.headings = {c: heading for c, t in titles if (heading := written.get(t, t)) != c}

    def _name_columns(self, width: int) -> None:
        titles = [tidy(cell) for cell in self._header] or [""] * width
        check_titles(titles, self._name)
        self.columns: list[str] = []
        taken = set(titles)
        for i, title in enumerate(titles):
            stand_in = f"column_{i + 1}"
            while not title and stand_in in taken:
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
        for records in self._records:
            if held.height > _FOOT_ROWS and records.height > _FOOT_ROWS:
                yield self._to_columns(held)
                held = records
            else:
                held = pl.concat([held, records])
        yield self._to_columns(self._drop_footer(held))

    def _drop_footer(self, records: pl.DataFrame) -> pl.DataFrame:
        """Drop totals and notes from below the table."""
        n_rows = len(head_rows(records.tail(HEAD_ROWS).reverse()))
        tail = records.tail(n_rows)
        rows = [[cell.strip() for cell in row] for row in tail["cells"].to_list()]
        lines, end = tail["line"].to_list(), n_rows
        while end > max(1, n_rows - _FOOT_ROWS):
            if not self._shape.is_footer(rows[:end], lines[:end], rows[end:]):
                break
            end -= 1
        for row, line in list(zip(rows[end:], lines[end:], strict=True))[:MOST_TOLD]:
            label = quote(next(filter(None, row)))
            self.remarks.append(f"Skipped {self._unit} {line} below the table: {label}.")
        if (n_more := n_rows - end - MOST_TOLD) > 0:
            self.remarks.append(f"Skipped {count(n_more, f'more {self._unit}')} after that.")
        return records.head(records.height - n_rows + end)

    def _to_columns(self, records: pl.DataFrame) -> pl.DataFrame:
        width, cells = len(self.columns), pl.col("cells")
        records = self._drop_repeated_headers(records)
        if (records["cells"].list.len() != width).any():
            records = records.filter(self._is_whole_row(records))
        self._check_cell_length(records)
        table = records.select(
            pl.col("line").alias(LINE),
            *(cells.list.get(i, null_on_oob=True).alias(c) for i, c in enumerate(self.columns)),
        )
        return self._drop_subtotals(table)

    def _is_whole_row(self, records: pl.DataFrame) -> pl.Series:
        """False for comments; a row of data with too many or too few cells is an error."""
        cells, width = records["cells"], len(self.columns)
        beyond = cells.list.slice(width).list.join("").str.strip_chars() != ""
        if beyond.any():
            beyond &= ~self._ends_in_remark(records, beyond)
        ragged = beyond | (cells.list.len() < self._needed)
        comment = ragged & cells.list.first().str.contains(r"^\s*#(\s|$)")
        if 0 in self._shape.figures:  # words in place of a row, such as "Site closed"
            words = ragged & ~comment & cells.list.join(" ").str.contains(r"^\s*\p{L}{3}\D*$")
            words &= ~cells.list.first().str.strip_chars().str.to_lowercase().is_in(NUMBER_GAPS)
            for line, row in records.filter(words).head(MOST_TOLD).iter_rows():
                self.remarks.append(f"Skipped {self._unit} {line}: {quote(' '.join(row))}.")
            comment |= words
        if (ragged & ~comment).any():
            line, row = records.filter(ragged & ~comment).row(0)
            quoting = "Put quotes round a cell that holds the separator."
            advice = quoting if len(row) > width else "Is the row cut short?"
            raise ValueError(
                f"{self._name}, {self._unit} {line}: {count(len(row), 'cell')}, where the table "
                f"has {count(width, 'column')}. {advice}"
            )
        return ~comment

    def _ends_in_remark(self, records: pl.DataFrame, too_long: pl.Series) -> pl.Series:
        """The rows that only add words after a last number, and have no stray separator."""
        cells, width = records["cells"], len(self.columns)

        def cell(index: int) -> pl.Series:
            return cells.list.get(index, null_on_oob=True).str.strip_chars()

        remarked = too_long & cell(width).str.contains(r"^[(\[#*]? ?(?:\p{L}|$)")
        remarked &= ~cell(width).str.to_lowercase().is_in(NUMBER_GAPS)
        remarked &= self._ends_in_figure
        for index in {*self._shape.figures, width - 1}:
            is_gap = cell(index).str.to_lowercase().is_in(NUMBER_GAPS)
            remarked &= is_gap | cell(index).str.contains(f"^{FIGURE}$")
        remarked = remarked.fill_null(False)
        if remarked.any() and not self._told_remarks:
            line, row = records.filter(remarked).row(0)
            self._told_remarks = True
            self.remarks.append(
                f"Skipped remarks after the last column, such as {quote(' '.join(row[width:]))} "
                f"in {self._unit} {line}."
            )
        return remarked

    def _check_cell_length(self, records: pl.DataFrame) -> None:
        most = limits.MAX_CELL_CHARACTERS
        if not (records["cells"].explode().str.len_bytes() > most).any():
            return
        lengths = records["cells"].list.eval(pl.element().str.len_chars())
        for line, row in records.filter(lengths.list.max() > most).iter_rows():
            column = max(zip(map(len, row), self.columns, strict=False))[1]
            raise ValueError(
                f"{self._name}, {self._unit} {line}: a cell of {quote(column)} has more than "
                f"{most:,} characters."
            )

    def _drop_repeated_headers(self, records: pl.DataFrame) -> pl.DataFrame:
        """Files that were joined end to end repeat their header, with its titles and units."""
        starts, known = (c.list.first().str.strip_chars() for c in (records["cells"], self._top))
        alike = records.filter(starts.is_in(known.implode()))
        lines = alike["line"].filter(_content(alike["cells"]).is_in(_content(self._top).implode()))
        if not len(lines):
            return records
        where = f"{self._unit} {lines[0]}"
        self.remarks.append(f"Skipped the header where it is repeated, as in {where}.")
        return records.filter(~pl.col("line").is_in(lines.implode()))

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


def _content(cells: pl.Series) -> pl.Series:
    return cells.list.join(",").str.replace_all(r"\s", "").str.strip_chars_end(",")


def check_titles(titles: Sequence[str], name: str) -> None:
    repeated = [title for title, n in Counter(titles).items() if title and n > 1]
    if repeated:
        places = [str(i + 1) for i, title in enumerate(titles) if title == repeated[0]]
        raise ValueError(
            f"{name} has the column name {quote(repeated[0])} more than once "
            f"(columns {' and '.join(places[:MOST_TOLD])}). Give each column its own name."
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
