"""Delimited text: its encoding, its separator, and its records.

Records are frames of ``line`` (its number) and ``cells`` (a list).
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

import chardetng_py  # type: ignore[import-untyped]
import polars as pl

from elmvar.io import limits
from elmvar.io.names import quote
from elmvar.io.table.finding import HEAD_ROWS, check_width, drop_blank, head_rows
from elmvar.io.table.header_footer import find_header

# The detector gives the web's names, which stand for Windows' larger code pages.
_CODECS = {
    "Big5": "cp950",
    "Shift_JIS": "cp932",
    "EUC-KR": "cp949",
    "GBK": "gb18030",
    "windows-874": "cp874",
}
BLOCK_SIZE = 2 * 1024**2  # characters or bytes that are read at once
WHITESPACE = " "

_LINE_END = r"\r\n|\r"
# In order of preference: a comma may be a decimal mark, and a space part of any text.
_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)
_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "comma": ",", "semicolon": ";"}
_SAMPLE_CHARACTERS = 200_000
_CONTROLS = re.compile(r"[\x01-\x08\x0e-\x19]")
_BINARY_SHARE = 0.02  # of control characters; random bytes have 8%
_SPACE_HANDICAP = 0.3  # spaces must split this much more of the rows evenly than another does


def choose_encoding(path: Path, given: str | None) -> str:
    """Python's name for the ``given`` codec, or else for the one that the file shows."""
    try:
        stream = io.TextIOWrapper(io.BytesIO(), given or _detect_encoding(path))
    except LookupError:
        problem = f"--encoding {quote(given)} is not known. Try utf-8, cp1252 or cp1250."
        raise ValueError(problem) from None
    return codecs.lookup(stream.encoding).name


def _detect_encoding(path: Path) -> str:
    """From the byte order mark, or from the first block that is not ASCII."""
    with path.open("rb") as file:
        if (marked := json.detect_encoding(file.read(4))) != "utf-8":
            return marked  # the detector does not know UTF-16, which Excel writes
        file.seek(0)
        blocks = iter(lambda: file.read(BLOCK_SIZE) + file.readline(BLOCK_SIZE), b"")
        sample = next(filterfalse(bytes.isascii, blocks), b"")
    # Without a Western web domain as its prior, the detector misreads °C and €.
    guess: str = chardetng_py.detect(sample, allow_utf8=True, tld=b"fr")
    return _CODECS.get(guess, guess)


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[TextIO]:
    """The file's text, with its line ends as they are."""
    try:
        with path.open(encoding=encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {encoding} text throughout, or is not a table. Name its encoding "
            "with --encoding."
        ) from error


def read_records(text: TextIO, name: str, separator: str) -> Iterator[pl.DataFrame]:
    """The records of ``text``, a block at a time."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    first_line = 1
    while block := text.read(BLOCK_SIZE):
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


def choose_separator(text: TextIO, name: str, given: str | None, expected: Sequence[str]) -> str:
    """The ``given`` one, or that under which the first lines look most like a table."""
    if given is not None:
        if len(separator := _NAMES.get(given.lower(), given)) == 1 and separator not in '"\r\n\0':
            return separator
        raise ValueError(f"--separator takes one character, or tab, or space; not {quote(given)}.")
    sample = _first_lines(text)
    if declared := re.match(r'\ufeff?"?sep=([^"\r\n])"?[\r\n]', sample, re.IGNORECASE):
        return declared[1]
    if re.match(r'\s*(\{\s*"|\[\s*[\[{]|<\?xml|<!doctype|<html)', sample, re.IGNORECASE):
        raise ValueError(f"{name} is JSON, XML or a web page. Give a CSV, Parquet or xlsx file.")
    if re.match("%PDF", sample) or len(_CONTROLS.findall(sample)) > 2 + _BINARY_SHARE * len(sample):
        raise ValueError(f"{name} is not a table. Give a CSV, text, Parquet or xlsx file.")
    # One absent candidate is scored too: it reads the file as a single column.
    present = [c for c in _CANDIDATES if c in sample or (c == WHITESPACE and "\t" in sample)]
    absent = [c for c in _CANDIDATES[:-1] if c not in sample]
    return max(present + absent[-1:], key=lambda c: _score(sample, name, c, expected))


def _first_lines(text: TextIO) -> str:
    lines: list[str] = []
    size = 0
    while len(lines) < HEAD_ROWS and (size < _SAMPLE_CHARACTERS or len(lines) < 3):
        line = text.readline(limits.MAX_LINE_CHARACTERS // 4)
        if not line:
            break
        if line.strip():
            lines.append(line)
            size += len(line)
    sample = "".join(lines)
    # The sample may end inside a quoted cell.
    return sample + '"' if sample.count('"') % 2 and text.read(1) else sample


def _score(
    sample: str, name: str, separator: str, expected: Sequence[str]
) -> tuple[int, bool, bool, float]:
    try:
        blocks = list(read_records(io.StringIO(sample, newline=""), name, separator))
    except ValueError:
        # Judge without the quotes: reading the file will say which one is wrong.
        return _score(sample.replace('"', ""), name, separator, expected)
    records = drop_blank(pl.concat(blocks)) if blocks else pl.DataFrame()
    if not records.height:
        return 0, False, False, 0.0
    if separator != WHITESPACE:
        check_width(len(records["cells"][-1]), name)
    rows = head_rows(records.with_columns(pl.col("cells").list.head(limits.MAX_COLUMNS)))
    header = find_header(rows, expected)
    width = len(rows[header.position])
    body = rows[header.body :]
    fitting = sum(len(row) >= width and not any(row[width:]) for row in body)
    even = fitting / len(body) if body else 1
    handicap = _SPACE_HANDICAP if separator == WHITESPACE else 0.0
    # Any other separator in the header is evidence enough. A space needs the rows to agree.
    splits = width > 1 and (separator != WHITESPACE or even > 0.5 or header.matches > 0)
    return header.matches, splits, bool(header.cells), even - handicap
