"""From a file's bytes to its text."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from chardetng_py import EncodingDetector  # type: ignore[import-untyped]

from elmvar.io.names import quote
from elmvar.io.unpacking import BLOCK_BYTES, first_bytes

# The detector takes a web domain as its prior. Without a Western one it misreads °C and €.
_WESTERN = b"fr"
# Its names are the web's, which stand for Microsoft's larger character sets.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "windows-874": "cp874"}


def detect_encoding(path: Path, given: str | None) -> str:
    """The codec that the file is written in."""
    if given is not None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=given)
        except LookupError:
            raise ValueError(
                f"--encoding {quote(given)} is not known. Try utf-8, cp1252 or cp1250."
            ) from None
        return codecs.lookup(given).name
    if (unicode_form := json.detect_encoding(first_bytes(path))) != "utf-8":
        return unicode_form  # UTF-16 and UTF-32, which the detector leaves to its caller
    detector = EncodingDetector()
    with path.open("rb") as file:
        while (block := file.read(BLOCK_BYTES)) and not detector.feed(block, last=False):
            pass  # nothing but ASCII so far
        detector.feed(block := file.read(BLOCK_BYTES), last=not block)
    guess = detector.guess(tld=_WESTERN, allow_utf8=True)
    return codecs.lookup(_CODECS.get(guess, guess)).name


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
