"""Arguments and flags that several commands share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from elmvar.io.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where the work runs.

    Parameters
    ----------
    jobs
        Threads to use; by default, one for each core.
    device
        cpu (the default), or cuda for a GPU.
    """

    jobs: int | None = None
    device: str = "cpu"

    def settings(self) -> dict[str, Any]:
        return {"n_jobs": self.jobs, "device": self.device}


def _is_level(_: Any, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError("It must be between 0 and 1: 0.9 means 90%.")


def _is_not_a_flag(_: Any, path: Path) -> None:
    """A lone hyphen is standard input, and anything longer is a misspelt flag."""
    if str(path).startswith("-") and str(path) != "-" and not path.exists():
        raise ValueError("There is no such flag or file.")


MAIN = Group("Options", sort_key=1)
SPEED = Group("Speed", sort_key=9)

ModelPath = Annotated[Path, Parameter(help="A model file that fit wrote.")]
DataPath = Annotated[
    Path,
    Parameter(
        allow_leading_hyphen=True,
        validator=_is_not_a_flag,
        help="A CSV, text, Parquet or xlsx file, a folder of them, or - for standard input.",
    ),
]
Level = Annotated[
    float,
    Parameter(
        group=MAIN,
        validator=_is_level,
        show_default=True,
        help="The share that the intervals should hold.",
    ),
]
JsonFlag = Annotated[bool, Parameter(name="--json", group=MAIN, help="Print JSON.")]
FileFlags = Annotated[
    ReadOptions,
    Parameter(name="*", group=Group("Reading the file (seldom needed)", sort_key=8)),
]
HardwareFlags = Annotated[Hardware, Parameter(name="*", group=SPEED)]

USUAL_READING, USUAL_HARDWARE = ReadOptions(), Hardware()


def split_commas(values: tuple[str, ...]) -> list[str]:
    """A flag may be repeated, or given a list with commas."""
    return [part.strip() for value in values for part in value.split(",")]


def numbers(flag: str, values: tuple[str, ...]) -> list[float]:
    """The numbers given to a flag that takes several, without repeats."""
    try:
        found = [float(part) for part in split_commas(values)]
    except ValueError:
        found = [math.nan]
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{flag} takes numbers such as 0.5, not {' '.join(values)!r}.")
    return list(dict.fromkeys(found))
