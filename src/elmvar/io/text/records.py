"""Split delimited text into records: frames of ``line`` (its number) and ``cells`` (a list)."""

import csv
import io
import re
from collections.abc import Iterator
from typing import TextIO

import polars as pl

from elmvar.io import limits

BLOCK_CHARACTERS = 2 * 1024**2
WHITESPACE = " "

_LINE_END = r"\r\n|\r"


def read_records(text: TextIO, name: str, separator: str) -> Iterator[pl.DataFrame]:
    """The records of ``text``, a block at a time."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    first_line = 1
    while block := text.read(BLOCK_CHARACTERS):
        block = _clean(block + _rest_of_line(text, name))
        if separator != WHITESPACE and '"' in block:
            records, n_lines = _split_quoted(block, text, name, separator, first_line)
        else:
            records = _split_plain(block, separator, first_line)
            n_lines = records.height
        first_line += n_lines
        yield records


def _clean(text: str) -> str:
    # Byte-order marks survive inside files that were joined; DOS ended files with Ctrl-Z.
    return text.replace("\0", "").replace("\ufeff", "").replace("\x1a", "")


def _rest_of_line(text: TextIO, name: str) -> str:
    line = text.readline(limits.MAX_LINE_CHARACTERS)
    if len(line) == limits.MAX_LINE_CHARACTERS:
        raise ValueError(
            f"{name} has a line of more than {limits.MAX_LINE_CHARACTERS:,} characters, "
            "so it is not a table."
        )
    return line


def _split_plain(block: str, separator: str, first_line: int) -> pl.DataFrame:
    """The fast way, for text in which no record can span lines."""
    whole = pl.Series("cells", [block]).str.replace_all(_LINE_END, "\n").str.strip_suffix("\n")
    lines = whole.str.split("\n")[0].alias("cells")
    if separator != WHITESPACE:
        cells = lines.str.split(separator)
    else:
        cells = lines.str.extract_all(r'"[^"]*"|[^ \t]+')
        if '"' in block:
            cells = cells.list.eval(pl.element().str.replace(r'^"(.*)"$', "$1"))
    numbers = pl.int_range(first_line, first_line + len(lines), eager=True)
    return pl.DataFrame({"line": numbers, "cells": cells})


def _split_quoted(
    block: str, rest: TextIO, name: str, separator: str, first_line: int
) -> tuple[pl.DataFrame, int]:
    """Split ``block``, reading on into ``rest`` if it ends inside a quoted cell."""
    lines = io.StringIO(block, newline="").readlines()
    n_in_block = len(lines)

    def feed() -> Iterator[str]:
        yield from lines[:n_in_block]
        while line := _rest_of_line(rest, name):
            lines.append(_clean(line))
            yield lines[-1]

    padded = re.search(rf'(?:^|{re.escape(separator)}) +"', block, re.MULTILINE) is not None
    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=padded)
    numbers, joined, done = [], [], 0
    try:
        while done < n_in_block:
            cells = next(reader)
            if reader.line_num > done + 1 or (cells and cells[-1].endswith(("\n", "\r"))):
                _check_quotes_close(lines[done : reader.line_num], separator, padded)
            numbers.append(first_line + done)
            joined.append("\0".join(cells))
            done = reader.line_num
    except csv.Error as error:
        problem = 'a quote mark (") opens a cell and does not close it'
        if "field limit" in str(error):
            problem += f", or a cell has more than {limits.MAX_CELL_CHARACTERS:,} characters"
        raise ValueError(f"{name}, line {first_line + done}: {problem}.") from error
    split = pl.Series(joined, dtype=pl.String).str.split("\0")
    return pl.DataFrame({"line": pl.Series(numbers, dtype=pl.Int64), "cells": split}), done


def _check_quotes_close(lines: list[str], separator: str, padded: bool) -> None:
    """A stray quote mark would silently swallow the rows up to the next one."""
    space_after_quote = re.compile(rf'" +(?={re.escape(separator)}|[\r\n]|$)')
    tight = [space_after_quote.sub('"', line) for line in lines]
    list(csv.reader(tight, delimiter=separator, skipinitialspace=padded, strict=True))
