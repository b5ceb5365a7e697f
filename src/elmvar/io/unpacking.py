"""A plain file from a compressed one."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from elmvar.io import limits
from elmvar.io.names import listing

BLOCK_BYTES = 1024**2
# zipfile raises the last for a password, and for a method of compression that it lacks.
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


def first_bytes(path: Path, size: int = 10) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unpack(path: Path, name: str, destination: Path) -> Path:
    """The file inside a gzip, bzip2, xz or one-file zip; any other file as it is."""
    most = max(limits.FREE_UNPACKED_BYTES, limits.MAX_UNPACK_RATIO * path.stat().st_size)
    try:
        if (packed := _open_packed(path, name)) is None:
            return path
        with packed, destination.open("wb") as unpacked:
            while unpacked.write(packed.read(BLOCK_BYTES)):
                if unpacked.tell() > most:
                    raise ValueError(
                        f"{name} unpacks to more than {limits.MAX_UNPACK_RATIO} times its size. "
                        "If you trust it, unpack it yourself first."
                    )
    except DAMAGE as error:
        problem = "is damaged or cut short, or needs another program to unpack it"
        raise ValueError(f"{name} {problem}: {error}.") from error
    return destination


def _open_packed(path: Path, name: str) -> Any:
    start = first_bytes(path)
    for magic, module in ((rb"\x1f\x8b", gzip), (rb"BZh\d1AY&SY", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic, start):
            return module.open(path)
    if not start.startswith(b"PK\x03\x04"):
        return None
    with zipfile.ZipFile(path) as archive:
        files = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if "[Content_Types].xml" in files or "mimetype" in files:
            return None  # a workbook
        if len(files) != 1 or archive.getinfo(files[0]).flag_bits & 1:
            raise ValueError(f"{name} is an archive of {listing(files, 4)}. Unpack it first.")
        return archive.open(files[0])
