"""Keep data frames for several passes, in bounded memory."""

from collections.abc import Iterator
from typing import IO

import polars as pl

MEMORY_BYTES = 64 * 1024**2

Place = tuple[int, int]  # a frame's first byte, and its length


class Spool:
    """Frames, one after another in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def keep(self, frame: pl.DataFrame) -> Place:
        content = frame.write_ipc(None, compression="lz4").getbuffer()
        try:
            return self._file.seek(0, 2), self._file.write(content)
        except OSError as error:
            raise OSError(
                f"A large table waits in the temporary folder, and writing there failed: {error}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def replay(self, places: list[Place]) -> Iterator[pl.DataFrame]:
        for start, length in places:
            self._file.seek(start)
            yield pl.read_ipc(self._file.read(length))
