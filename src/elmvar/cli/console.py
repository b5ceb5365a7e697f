"""Messages, warnings and progress. All go to standard error, which leaves the output clean."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from elmvar.io.names import aligned as aligned
from elmvar.io.names import printable
from elmvar.runtime.progress import ProgressLine, reporting

PATIENCE_SECONDS = 0.5  # quicker work shows no bar

_FLAGS = {
    "n_members": "--members",
    "n_neurons": "--neurons",
    "n_jobs": "--jobs",
    "random_state": "--seed",
    "sample_weight": "--weight",
    "y_std": "--target-std",
    **{n: "--" + n.replace("_", "-") for n in ("max_slope", "variance_tol", "target_transform")},
}
_PHRASES = {
    "keep_rows=False": "--no-rows",
    "monotonic_cst": "--increasing or --decreasing",
    "bounds=(0, None)": "--lower-bound 0",
    "bounds=": "the bounds ",
    "turn the robust setting off": "fit with --no-robust",
}
# Settings as the library's messages write them: noise='none', coordinates=('x', 'y'), lonlat=True.
_SETTING = re.compile(
    r"\b(variance|noise|device|target_transform|effort|time|coordinates|lonlat|robust|goal)"
    r"""=(True|'[^']*'|"[^"]*"|\((?:(?:'[^']*'|"[^"]*"),? ?)+\))"""
)


_bar = ProgressLine(PATIENCE_SECONDS)


def say(*lines: str) -> None:
    """Tell the user something, on standard error."""
    _bar.clear()
    for line in lines:
        print("\n".join(map(printable, line.split("\n"))), file=sys.stderr)


def output(*lines: str) -> None:
    """Print a command's result, on standard output."""
    _bar.clear()
    print("\n".join(map(printable, lines)))


def notes(remarks: Iterable[str]) -> None:
    say(*(f"Note: {remark}" for remark in remarks))


def with_flags(message: str) -> str:
    """The library's messages name Python settings; here they name the flags."""
    for phrase, flags in _PHRASES.items():
        message = message.replace(phrase, flags)
    message = _SETTING.sub(_as_flag, message)
    named = rf"(?<![\w'/-])({'|'.join(_FLAGS)})(?![\w'/]|\.\w)"
    return re.sub(named, lambda match: _FLAGS[match[1]], message)


def _as_flag(setting: re.Match[str]) -> str:
    flag = "--" + setting[1].replace("_", "-")
    words = [text[1:-1] for text in re.findall(r"""'[^']*'|"[^"]*\"""", setting[2])]
    value = ",".join(words)
    return flag if not words else f'{flag} "{value}"' if " " in value else f"{flag} {value}"


@contextmanager
def rewording(model: Any, reword: Callable[[str], str]) -> Iterator[None]:
    """Put the block's error or warnings into other words, in the model's summary too."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except ValueError as error:
            raise ValueError(reword(str(error))) from error
    reworded = {str(warning.message): reword(str(warning.message)) for warning in caught}
    if summary := getattr(model, "summary_", None):
        summary["warnings"] = [reworded.get(text, text) for text in summary["warnings"]]
    for text in reworded.values():
        warnings.warn(text, stacklevel=1)


@contextmanager
def progress_and_warnings() -> Iterator[None]:
    """Show progress on a terminal, and each kind of warning once, when the work is over."""
    _bar.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        try:
            with reporting(_bar.show if sys.stderr.isatty() else None):
                yield
        finally:
            _bar.clear()
    # Work done in chunks warns for each of them, with other counts.
    distinct = {re.sub(r"\d[\d,]* of [\d,]+", "", str(w.message)): str(w.message) for w in caught}
    say(*(f"Warning: {with_flags(message)}" for message in distinct.values()))
