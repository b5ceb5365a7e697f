"""Arguments and flags that several commands share, and how their values are read."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

import elmvar
from elmvar.io import ReadOptions
from elmvar.io.names import quote, require_name, split_assignment

if TYPE_CHECKING:
    from elmvar.io.columns.matching import ModelColumns
    from elmvar.io.columns.notes import Reading


_VALUE_EXAMPLES = {
    "number": "numbers such as 0.5",
    "date": "dates such as 2024-01-31",
    "boolean": "yes or no",
    "text": "labels",
}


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


def _is_no_flag(_: Any, path: Path) -> None:
    """A lone hyphen is standard input, and anything longer is a misspelt flag."""
    if str(path).startswith("-") and str(path) != "-" and not path.exists():
        raise ValueError("There is no such flag or file.")


# The help shows the groups in this order.
MAIN = Group.create_ordered("Options")
COLUMNS = Group.create_ordered("Columns")
MODEL = Group.create_ordered("Model")
CLASSIC = Group.create_ordered("The papers' estimator (with --classic)")
GRID = Group.create_ordered("The map's grid")
READING = Group.create_ordered("Reading the file (seldom needed)")
SPEED = Group.create_ordered("Speed")

IntervalKind = Literal["prediction", "confidence"]
KindFlag = Annotated[IntervalKind, Parameter(group=MAIN)]
Switch = Annotated[bool, Parameter(group=MAIN)]
Seed = Annotated[int, Parameter(group=MAIN)]
Columns = Annotated[tuple[str, ...], Parameter(group=COLUMNS, metavar="COLUMN")]
OneColumn = Annotated[str | None, Parameter(group=MAIN, metavar="COLUMN")]
_Values = Annotated[tuple[str, ...], Parameter(group=MAIN)]
Quantiles = Annotated[_Values, Parameter(metavar="SHARE")]
Thresholds = Annotated[_Values, Parameter(metavar="VALUE", allow_leading_hyphen=True)]
OutputPath = Annotated[Path, Parameter(alias="-o", group=MAIN, allow_leading_hyphen=True)]
OutputTable = Annotated[Path | None, Parameter(alias="-o", group=MAIN, allow_leading_hyphen=True)]

ModelPath = Annotated[Path, Parameter(help="A model file that fit wrote.")]
_DATA = """A CSV, text, Parquet or xlsx file, a folder of them, a layer of points such as a \
GeoPackage, or - for standard input."""
DataPath = Annotated[Path, Parameter(allow_leading_hyphen=True, validator=_is_no_flag, help=_DATA)]
_LEVEL = "The share that the intervals should hold."
Level = Annotated[float, Parameter(group=MAIN, validator=_is_level, show_default=True, help=_LEVEL)]
JsonFlag = Annotated[bool, Parameter(name="--json", group=MAIN, help="Print JSON.")]
FileFlags = Annotated[ReadOptions, Parameter(name="*", group=READING)]
HardwareFlags = Annotated[Hardware, Parameter(name="*", group=SPEED)]

_RANGE = """The range of an input that is a number or a date. Repeat it for each. \
Add :log for a logarithmic scale, or :int for whole numbers."""
_LEVELS = "The values that an input may take. One value holds it fixed."
RangeFlag = Annotated[_Values, Parameter(name="--range", metavar="NAME=LOW:HIGH", help=_RANGE)]
LevelsFlag = Annotated[_Values, Parameter(name="--levels", metavar="NAME=A,B", help=_LEVELS)]
Target = Annotated[Columns, Parameter(help="The target's column, if its name has changed.")]
_AS_TRAINED = " As in training, unless you name another column, or none."
RowGroup = Annotated[Columns, Parameter(help="It marks related rows." + _AS_TRAINED)]
Weight = Annotated[Columns, Parameter(help="How many rows each row stands for." + _AS_TRAINED)]
TargetStd = Annotated[Columns, Parameter(help="Each row's known standard error." + _AS_TRAINED)]
USUAL_LEVEL = 0.9
USUAL_READING, USUAL_HARDWARE = ReadOptions(), Hardware()


def split_commas(values: tuple[str, ...]) -> list[str]:
    """A flag may be repeated, or given a list with commas."""
    return [part.strip() for value in values for part in value.split(",")]


def numbers(flag: str, values: tuple[str, ...]) -> list[float]:
    """The numbers given to a flag that takes several, without repeats."""
    try:
        parsed = [float(part) for part in split_commas(values)]
    except ValueError:
        parsed = [math.nan]
    if not all(map(math.isfinite, parsed)):
        raise ValueError(f"{flag} takes numbers such as 0.5, not {' '.join(values)!r}.")
    return list(dict.fromkeys(parsed))


def given_flags(**given: Any) -> list[str]:
    return ["--" + name.replace("_", "-") for name, value in given.items() if value]


def refuse_flags(flags: list[str], where: str) -> None:
    if flags:
        raise ValueError(f"{' and '.join(flags)} cannot be used {where}.")


def check_suffix(path: Path, what: str, example: str, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{what}. Call it {path.stem or example}{suffixes[0]}.")


def check_report(path: Path | None, *inputs: Path) -> None:
    from elmvar.io.writing import check_output

    if path is not None:
        check_suffix(path, "The report is a web page", "report", ".html", ".htm")
    check_output(path, inputs)


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def load_model(path: Path, hardware: Hardware = USUAL_HARDWARE) -> tuple[Any, "ModelColumns"]:
    """The model, and what `open_for_model` needs to read a file for it."""
    from elmvar.io.columns.matching import ModelColumns

    with expecting_a_model(path):
        model = elmvar.load(path)
    return model.set_params(**hardware.settings()), ModelColumns.of(model)


@contextmanager
def expecting_a_model(path: Path) -> Iterator[None]:
    """Explain the usual slips: no such file, or the table where the model belongs."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}. elmvar fit writes one.")
    try:
        yield
    except ValueError as error:
        from elmvar.io.writing import is_table_name

        if is_table_name(path):
            raise ValueError(f"{path} is not a model. The model file comes first.") from error
        raise


def read_space(
    columns: "ModelColumns", ranges: Sequence[str], levels: Sequence[str]
) -> dict[str, Any]:
    """The flags as a ``space``, by the model's own names. Inputs not given are left out."""
    space: dict[str, Any] = {}
    names = list(columns.inputs)
    for form, flags in (("--range NAME=LOW:HIGH", ranges), ("--levels NAME=A,B", levels)):
        read = _range if form.startswith("--range") else _levels
        for flag in flags:
            if not (split := split_assignment(flag, names)):
                raise ValueError(f"Write {form}, not {quote(flag)}.")
            name, text = require_name(split[0].strip(), names, "the model"), split[1].strip()
            if name in space:
                raise ValueError(f"{quote(name)} is given twice to --range or --levels.")
            space[name] = read(text, name, columns.inputs[name])
    return space


def _range(text: str, name: str, reading: "Reading") -> Any:
    if reading.kind not in ("number", "date"):
        raise ValueError(f"{quote(name)} is not a number or a date. Give its values to --levels.")
    if reading.kind == "number" and text.endswith((":log", ":int")):
        from scipy.stats import loguniform

        low, high = _range(text[:-4], name, reading)
        if text.endswith("log"):
            return loguniform(low, high)
        return range(math.ceil(low), math.floor(high) + 1)
    for colon in re.finditer(":", text):  # a time of day has colons too
        low, high = text[: colon.start()], text[colon.end() :]
        ends = _value(low.strip(), reading), _value(high.strip(), reading)
        if None not in ends:
            return ends
    raise ValueError(
        f"--range {name}=LOW:HIGH takes two {_VALUE_EXAMPLES[reading.kind]}, not {quote(text)}."
    )


def _levels(text: str, name: str, reading: "Reading") -> list[Any]:
    parts = [part.strip() for part in next(csv.reader([text], skipinitialspace=True)) or [""]]
    values = [_value(part, reading) for part in parts]
    if None in values:
        wrong = quote(parts[values.index(None)])
        raise ValueError(f"--levels {name} takes {_VALUE_EXAMPLES[reading.kind]}, not {wrong}.")
    return list(dict.fromkeys(values))


def _value(text: str, reading: "Reading") -> Any:
    """None if the text is no value of the column's kind."""
    import polars as pl

    from elmvar.data.kinds import ALL_BOOLEANS
    from elmvar.io.columns.cells import respell

    if reading.kind == "text":
        spellings = reading.spellings
        return (text if spellings is None else respell(pl.Series([text]), spellings)[0]) or None
    if reading.kind == "boolean":
        return ALL_BOOLEANS.get(text.lower())
    try:
        if reading.kind == "date":
            return datetime.fromisoformat(text).replace(tzinfo=None)
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
