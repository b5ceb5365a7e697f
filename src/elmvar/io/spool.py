"""Keep a sequence of data frames for several passes, in bounded memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

MEMORY_BYTES = 64 * 1024**2


class Spool:
    """Frames stay in memory up to `MEMORY_BYTES`, and go to files in ``scratch`` after that."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._bytes = 0.0

    def keep(self, frame: pl.DataFrame) -> "Kept":
        """Store ``frame`` and return the handle that gives it back."""
        self._bytes += frame.estimated_size() + 16 * frame.height * frame.width
        if self._bytes <= MEMORY_BYTES:
            return Kept(frame)
        try:
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
                frame.write_ipc(file.file, compression="lz4")
        except OSError as error:
            raise OSError(
                f"A large table waits in {self._scratch.parent}, and writing there failed: "
                f"{error}. Set TMPDIR to a folder with more room."
            ) from error
        return Kept(Path(file.name))


class Kept:
    """One stored frame."""

    def __init__(self, stored: pl.DataFrame | Path) -> None:
        self._stored = stored

    def read(self) -> pl.DataFrame:
        if isinstance(self._stored, Path):
            return pl.read_ipc(self._stored.read_bytes())
        return self._stored


def replay(frames: list[Kept]) -> Iterator[pl.DataFrame]:
    """The stored frames, one at a time."""
    return (frame.read() for frame in frames)
