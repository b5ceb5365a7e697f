"""Closed streams, narrow encodings and signals: none may lose a file, or leave a draft behind."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# A kill, a closed terminal, Ctrl-\, a batch queue's limit on time, and Ctrl-Break on Windows.
_STOPS = [
    number
    for number in signal.Signals
    if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")
]
_READER_GONE = (errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as the second


class _Heedless:
    """A text stream that drops what nobody is left to read, so that the work goes on.

    Its ``buffer`` still raises: a table for a closed pipe is not worth finishing.
    """

    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._dropping():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping():
            self._stream.flush()

    @contextmanager
    def _dropping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Or Python would fail again on what is buffered, as it exits.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._holds_results and error.errno not in _READER_GONE:
                raise  # such as a full disk


def _closed_stream() -> TextIO:
    """Python gives None for a stream that was closed from the start. Writing to this one fails."""
    return os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", errors="replace")


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Let a command print whatever its terminal can show, and whether or not anyone reads it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    out, err = (stream or _closed_stream() for stream in (sys.stdout, sys.stderr))
    results: Any = _Heedless(out, holds_results=True)
    messages: Any = _Heedless(err, holds_results=False)
    with redirect_stdout(results), redirect_stderr(messages):
        yield


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Unwind on a signal as on Ctrl-C, so that drafts and temporary files are removed."""
    is_main = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    caught = [stop for stop in _STOPS if is_main and signal.getsignal(stop) == signal.SIG_DFL]

    def handle_with(handler: Any) -> None:
        for stop in caught:
            signal.signal(stop, handler)

    def unwind(number: int, _: Any) -> None:
        handle_with(signal.SIG_IGN)  # a closed terminal sends two, and the second must not cut in
        sys.exit(128 + number)

    handle_with(unwind)
    try:
        yield
    finally:
        handle_with(signal.SIG_DFL)
