"""Replace a file in one step, so that a crash or a full disk leaves the old one whole."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that writing to ``path`` would replace, or an error that says why it cannot."""
    target = Path(path).resolve()  # write through a symbolic link rather than over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    # /dev/stdout can lead to a log that the shell is appending to.
    is_stream = re.match(r"/dev/(std|fd/)|/proc/\w+/fd/", Path(path).absolute().as_posix())
    if is_stream or (target.exists() and not target.is_file()):
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: you may not write in its folder.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path beside ``path``; the draft takes its place when the block succeeds."""
    target = check_writable(path)
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
