"""From a file's bytes to its text: compression and character encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from elmvar.io.names import quote
from elmvar.io.unpacking import first_bytes

_BLOCK_BYTES = 1024**2
# The UTF-32 marks come first, because the little-endian one starts like UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5"]


def detect_encoding(path: Path, name: str, given: str | None) -> str:
    """The codec that the file is written in."""
    if given is not None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=given)
        except LookupError:
            raise ValueError(
                f"--encoding {quote(given)} is not known. Try utf-8, cp1252 or cp1250."
            ) from None
        return codecs.lookup(given).name
    start = first_bytes(path, 4096)
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 6 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    controls = len(re.findall(rb"[\x01-\x08\x0e-\x19]", start))
    if controls > 2 + len(start) / 50 or start.startswith((b"%PDF", b"\x89PNG", b"\xff\xd8\xff")):
        raise ValueError(f"{name} is not a table. Give a CSV, text, Parquet or xlsx file.")
    sample = _first_block_not_utf8(path)
    return "utf-8" if sample is None else _legacy_encoding(sample, name)


def _first_block_not_utf8(path: Path) -> bytes | None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while True:
            block = file.read(_BLOCK_BYTES)
            block += file.readline(_BLOCK_BYTES)
            try:
                decoder.decode(block, final=len(block) < _BLOCK_BYTES)
            except UnicodeDecodeError:
                return block
            if not block:
                return None


def _legacy_encoding(sample: bytes, name: str) -> str:
    """Windows-1252, unless the bytes show another script: detectors mistake it for its kin."""
    lines = [line for line in sample.splitlines() if not line.isascii()][:2000]
    in_utf8 = [_decodes(line, "utf-8") for line in lines]
    if sum(in_utf8) > len(lines) / 3:
        odd_line = lines[in_utf8.index(False)].decode("utf-8", "replace")
        raise ValueError(
            f"{name} mixes UTF-8 with another encoding, as in {quote(odd_line)}. "
            "Save it again as UTF-8, or give --encoding."
        )
    text = b"\n".join(lines)
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", text)]
    whole_words = sum(run for run in runs if run >= 3) > sum(runs) / 2
    if not whole_words and _decodes(text, "cp1252"):
        return "cp1252"
    import charset_normalizer

    candidates = _OTHER_SCRIPTS if whole_words else None
    best = charset_normalizer.from_bytes(text, cp_isolation=candidates).best()
    return best.encoding if best else "cp1252"


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[TextIO]:
    """The file's text, with its line ends as they are."""
    try:
        with path.open(encoding=encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {encoding} text throughout. Name its encoding with --encoding."
        ) from error
