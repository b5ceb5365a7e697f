"""The list of commands, and how a run ends: with a message and an exit status, never a trace.

A closed stream, a narrow encoding or a signal must not lose a file or leave a draft behind.
"""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

import elmvar
from elmvar.cli import console
from elmvar.cli.evaluate import backtest, evaluate
from elmvar.cli.fit import fit
from elmvar.cli.forecast import forecast
from elmvar.cli.info import info
from elmvar.cli.map import map_
from elmvar.cli.predict import predict
from elmvar.cli.sensitivity import sensitivity
from elmvar.cli.suggest import suggest
from elmvar.cli.update import update

# A command is a function whose signature and docstring give its flags and its help.
COMMANDS = (fit, update, predict, forecast, evaluate, backtest, info, sensitivity, suggest, map_)

_HELP = """Predictions with error bars, from your own table.

For example:
  elmvar fit plots.csv --target yield -o plots.elm
  elmvar predict plots.elm new.csv -o predictions.csv
  elmvar evaluate plots.elm test.csv --report report.html

For a command's own flags: elmvar fit --help"""

_MISTAKE, _USAGE = 1, 2
# A kill, a closed terminal, Ctrl-\, a batch queue's limit on time, and Ctrl-Break on Windows.
_STOPS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")
_READER_GONE = (errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as the second


def build_app() -> App:
    app = App(
        name="elmvar",
        help=_HELP,
        help_format="plaintext",
        version=elmvar.__version__,
        version_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    command: Any
    for position, command in enumerate(COMMANDS):
        app.command(command, sort_key=position)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    with tolerant_streams():
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
        with suppress(OSError):  # after a failure, which has been reported
            sys.stdout.flush()
    return status


def _run(tokens: list[str]) -> int:
    try:
        with stopping_cleanly(), console.progress_and_warnings():
            status = build_app()(tokens, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except CycloptsError as error:
        names = {command.__name__.rstrip("_") for command in COMMANDS}
        command = [name for name in tokens[:1] if name in names]
        asking = " ".join(["elmvar", *command, "--help"])
        console.say(f"Error: {_explain(error)}", f"For help: {asking}")
        return _USAGE
    except KeyboardInterrupt:
        console.say("Stopped.")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader of a table, such as `head`, has had enough
        return 0
    except SystemExit:
        raise
    except BaseException as error:  # a panic in polars is not an Exception
        if os.environ.get("ELMVAR_DEBUG"):
            raise
        console.say(f"Error: {_explain(error)}")
        return _MISTAKE
    return int(status or 0)


def _explain(error: BaseException) -> str:
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        return (
            f"Did not expect {' '.join(error.unused_tokens)}. Put quotes round a name with "
            "spaces, and repeat a flag to give it several values."
        )
    if isinstance(error, CycloptsError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError) and not str(error):
        return "There is not enough memory."
    if isinstance(error, ValueError | MemoryError | ImportError | OSError):
        return console.with_flags(str(error))
    return (
        f"Something unexpected went wrong ({type(error).__name__}: {error}). "
        "Please report it; ELMVAR_DEBUG=1 shows where."
    )


class _TolerantStream:
    """A text stream that drops what nobody is left to read, so that the work goes on.

    Its ``buffer`` still raises, so that writing a table to a closed pipe stops at once.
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
    results: Any = _TolerantStream(out, holds_results=True)
    messages: Any = _TolerantStream(err, holds_results=False)
    with redirect_stdout(results), redirect_stderr(messages):
        yield


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Unwind on a signal as on Ctrl-C, so that drafts and temporary files are removed."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = [stop for stop in signal.Signals if is_main and stop.name in _STOPS]
    # One that is ignored, as under nohup, stays so.
    caught = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]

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
