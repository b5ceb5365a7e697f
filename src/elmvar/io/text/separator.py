"""Work out which character separates the cells of a text file."""

import io
import re
from collections.abc import Sequence
from typing import TextIO

import polars as pl

from elmvar.io import limits
from elmvar.io.layout import HEAD_ROWS, check_width, drop_blank, head_rows
from elmvar.io.names import quote
from elmvar.io.surroundings import find_header
from elmvar.io.text.records import WHITESPACE, read_records

# In order of preference: a comma may be a decimal mark, and a space part of any text.
_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)
_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "comma": ",", "semicolon": ";"}
_SAMPLE_CHARACTERS = 200_000
_CONTROLS = re.compile(r"[\x01-\x08\x0e-\x19]")
_BINARY_SHARE = 0.02  # of control characters; random bytes have 8%
_SPACE_HANDICAP = 0.3  # spaces must split this much more of the rows evenly than another does


def parse_separator(given: str) -> str:
    """The character that ``--separator`` names."""
    separator = _NAMES.get(given.lower(), given)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise ValueError(f"--separator takes one character, or tab, or space; not {quote(given)}.")
    return separator


def detect_separator(text: TextIO, name: str, expected: Sequence[str]) -> str:
    """The candidate under which the first lines look most like a table with ``expected`` names."""
    sample = _first_lines(text)
    if declared := re.match(r'\ufeff?"?sep=([^"\r\n])"?[\r\n]', sample, re.IGNORECASE):
        return declared[1]
    if re.match(r'\s*(\{\s*"|\[\s*[\[{]|<\?xml|<!doctype|<html)', sample, re.IGNORECASE):
        raise ValueError(f"{name} is JSON, XML or a web page. Give a CSV, Parquet or xlsx file.")
    if re.match("%PDF", sample) or len(_CONTROLS.findall(sample)) > 2 + _BINARY_SHARE * len(sample):
        raise ValueError(f"{name} is not a table. Give a CSV, text, Parquet or xlsx file.")
    # One that is absent still stands for the reading of the file as a single column.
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
    even = (
        sum(len(row) >= width and not any(row[width:]) for row in body) / len(body) if body else 1
    )
    handicap = _SPACE_HANDICAP if separator == WHITESPACE else 0.0
    # A comma in the header speaks for itself; a space does so only if the rows agree.
    splits = width > 1 and (separator != WHITESPACE or even > 0.5 or header.matches > 0)
    return header.matches, splits, bool(header.cells), even - handicap
