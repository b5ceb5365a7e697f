"""Replace a file in one step, so that a crash or a full disk leaves the old one whole."""

import os
import re
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_WRITABLE, _PRIVATE, _USUAL = 0o222, 0o600, 0o666  # the umask narrows the last
_NAME_CHARACTERS = 40  # of up to 4 bytes each, so that a draft's name is well under 255 bytes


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
    # Renaming over a file asks only the folder's permission, and root is never refused.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITABLE):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another name.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], sources: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield an empty draft beside ``path``; it takes that file's place when the block succeeds.

    Other users get no more access to it than they have to each of the ``sources``.
    """
    target = check_writable(path)
    draft = target.with_name(f".{target.name[:_NAME_CHARACTERS]}.{secrets.token_hex(4)}.part")
    try:
        draft.touch(_PRIVATE if target.exists() else _USUAL, exist_ok=False)
        usual = draft.stat()
        if sources:
            draft.chmod(_PRIVATE)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if sources or target.exists():
            _copy_access(target.stat() if target.exists() else usual, draft, sources)
        try:
            draft.replace(target)
        except PermissionError as error:  # Windows does not replace a file that is open
            raise PermissionError(
                f"Cannot replace {path}. If another program has it open, close it there."
            ) from error
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, new: Path, sources: Sequence[Path]) -> None:
    """The same mode under another group would let other people in."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):  # only root may give a file away
            os.chown(new, owner, group)
    mode, group = stat.S_IMODE(old.st_mode), new.stat().st_gid
    for source in sources:
        status = os.fstat(0) if str(source) == "-" else source.stat()
        allowed = status.st_mode
        if status.st_gid != group:  # so its members are "others" to the source
            allowed &= ~stat.S_IRWXG | (allowed << 3)
        mode &= allowed | stat.S_IRWXU
    new.chmod(mode)
