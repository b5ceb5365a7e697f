"""The list of commands, and how a run ends: with a message and an exit status, never a trace."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

import elmvar
from elmvar.cli import console
from elmvar.cli.evaluate import evaluate
from elmvar.cli.fit import fit
from elmvar.cli.info import info
from elmvar.cli.map import map_
from elmvar.cli.predict import predict
from elmvar.cli.process import stopping_cleanly, tolerant_streams
from elmvar.cli.sensitivity import sensitivity
from elmvar.cli.suggest import suggest
from elmvar.cli.update import update

# A command is a function whose signature and docstring give its flags and its help.
COMMANDS: tuple[Callable[..., int | None], ...] = (
    fit,
    update,
    predict,
    evaluate,
    info,
    sensitivity,
    suggest,
    map_,
)

_HELP = """Predictions with error bars, from your own table.

For example:
  elmvar fit plots.csv --target yield -o plots.elm
  elmvar predict plots.elm new.csv -o predictions.csv
  elmvar evaluate plots.elm test.csv --report report.html

For a command's own flags: elmvar fit --help"""

_MISTAKE, _USAGE = 1, 2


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
        with stopping_cleanly(), console.attending():
            status = build_app()(tokens, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except CycloptsError as error:
        names = {command.__name__.rstrip("_") for command in COMMANDS}
        command = [name for name in tokens[:1] if name in names]
        console.say(
            f"Error: {_explain_usage(error)}", f"For help: {' '.join(['elmvar', *command])} --help"
        )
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


def _explain_usage(error: CycloptsError) -> str:
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        return (
            f"Did not expect {' '.join(error.unused_tokens)}. Put quotes round a name with "
            "spaces, and repeat a flag to give it several values."
        )
    return str(error)


def _explain(error: BaseException) -> str:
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
