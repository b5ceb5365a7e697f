"""The model file: JSON and named arrays in, the same out. docs/model-file.md gives the format."""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from elmvar.runtime.atomic import replacing
from elmvar.storage import migrations

if TYPE_CHECKING:  # `elmvar info` reads the manifest alone, and does not wait for NumPy
    from elmvar.runtime.backend import Array

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

FORMAT_VERSION = 3
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError)

_MANIFEST = "model.json"
_MAX_MANIFEST_BYTES = 2**26
_LONGEST_EMPTY_AXIS = 2**20  # an empty array takes no room, but others are sized after it
_DIGEST_LENGTH = 64
_DTYPES = frozenset({"<f8", "<f4", "<i8", "|i1", "|b1"})


class _NewerFormatError(ValueError):
    pass


def write(path: File, content: Any, arrays: Mapping[str, "Array"]) -> None:
    """Write the file in one step. The same content gives the same bytes."""
    if isinstance(path, str | os.PathLike):
        with replacing(path) as draft, draft.open("w+b") as file:
            _write(file, content, arrays)
    else:  # which may be a stream that cannot be read back
        _write(buffer := io.BytesIO(), content, arrays)
        _binary(path).write(buffer.getvalue())


def _binary(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError(f"Give a path, or a file that is open in binary mode, not {file!r}.")
    return file


def _write(file: IO[bytes], content: Any, arrays: Mapping[str, "Array"]) -> None:
    import numpy as np
    from numpy.lib import format as npy

    manifest = {"format": "elmvar", "version": FORMAT_VERSION, "content": content}
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = b"0" * _DIGEST_LENGTH
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            portable = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.file_size = portable.nbytes
            with archive.open(entry, "w") as stream:
                npy.write_array(stream, portable, version=(1, 0), allow_pickle=False)
    digest = _digest(file)
    file.write(digest)


def read(path: File, with_arrays: bool = True) -> tuple[Any, dict[str, "Array"]]:
    """The content, as of the current format, and the arrays.

    Nothing in the file is run, or makes more than its own size.
    """
    named = isinstance(path, str | os.PathLike)
    with Path(path).open("rb") if named else io.BytesIO(_binary(path).read()) as file:  # type: ignore[arg-type]
        try:
            return _read(file, with_arrays)
        except _NewerFormatError as error:
            raise ValueError(f"{_name(path)} {error}") from None
        except (*MALFORMED, zipfile.BadZipFile, EOFError, OSError) as error:
            raise damaged(path, error) from error


def damaged(path: File, cause: object) -> ValueError:
    return ValueError(
        f"{_name(path)} is not an elmvar model, or has been cut short or altered ({cause}). "
        "Copy it again, or fit the model again."
    )


def _name(path: File) -> object:
    return path if isinstance(path, str | os.PathLike) else getattr(path, "name", "The file")


def _read(file: IO[bytes], with_arrays: bool) -> tuple[Any, dict[str, "Array"]]:
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it has compressed entries")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ValueError("its entries claim more bytes than it has")
        if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
            raise ValueError(f"its {_MANIFEST} is too large")
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != "elmvar" or manifest["version"] < 1:
            raise ValueError("unknown format")
        if manifest["version"] > FORMAT_VERSION:
            raise _NewerFormatError(
                f"has format version {manifest['version']}, from a newer elmvar; this one reads "
                f"up to version {FORMAT_VERSION}. Upgrade elmvar."
            )
        if _digest(file) != file.read():
            raise ValueError("its checksum does not match")
        return migrations.migrate(manifest["content"], manifest["version"]), {
            entry.filename.removesuffix(".npy"): _read_array(archive, entry)
            for entry in entries
            if with_arrays and entry.filename != _MANIFEST
        }


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> "Array":
    from numpy.lib import format as npy

    with archive.open(entry) as stream:
        if npy.read_magic(stream) != (1, 0):
            raise ValueError(f"{entry.filename} has an unknown layout")
        shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
        if dtype.str not in _DTYPES or fortran_order:
            raise ValueError(f"{entry.filename} is not a plain array of numbers")
        if math.prod(shape) * dtype.itemsize != entry.file_size - stream.tell():
            raise ValueError(f"{entry.filename} does not have the size that it claims")
        if 0 in shape and max(shape) > _LONGEST_EMPTY_AXIS:
            raise ValueError(f"{entry.filename} is empty, and claims a vast shape")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _digest(file: IO[bytes]) -> bytes:
    """SHA-256 of all that precedes the digest's own place, where it leaves the file's position."""
    remaining = file.seek(0, io.SEEK_END) - _DIGEST_LENGTH
    file.seek(0)
    digest = hashlib.sha256()
    while remaining > 0 and (chunk := file.read(min(remaining, 2**20))):
        digest.update(chunk)
        remaining -= len(chunk)
    return digest.hexdigest().encode()
