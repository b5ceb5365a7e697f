"""``--range`` and ``--levels``: a region of a model's inputs, from the command line."""

import csv
import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from elmvar.cli.options import MAIN
from elmvar.io.names import find_name, quote, require_name

if TYPE_CHECKING:
    from elmvar.io.matching import ModelColumns
    from elmvar.io.readings import Reading

RangeFlag = Annotated[
    tuple[str, ...],
    Parameter(
        name="--range",
        group=MAIN,
        metavar="NAME=LOW:HIGH",
        help="The range of an input that is a number or a date. Repeat it for each.",
    ),
]
LevelsFlag = Annotated[
    tuple[str, ...],
    Parameter(
        name="--levels",
        group=MAIN,
        metavar="NAME=A,B",
        help="The values that an input may take. One value holds it fixed.",
    ),
]

_EXAMPLES = {
    "number": "numbers such as 0.5",
    "date": "dates such as 2024-01-31",
    "boolean": "yes or no",
    "text": "labels",
}


def read_space(
    columns: "ModelColumns", ranges: Sequence[str], levels: Sequence[str]
) -> dict[str, Any]:
    """The flags as a ``space``, by the model's own names. Inputs not given are left out."""
    space: dict[str, Any] = {}
    readers: list[tuple[str, Sequence[str], Callable[[str, str, Reading], Any]]] = [
        ("--range NAME=LOW:HIGH", ranges, _range),
        ("--levels NAME=A,B", levels, _levels),
    ]
    for form, flags, read in readers:
        for flag in flags:
            name, text = _split(flag, form, list(columns.inputs))
            if name in space:
                raise ValueError(f"{quote(name)} is given twice to --range or --levels.")
            space[name] = read(text, name, columns.inputs[name])
    return space


def _split(flag: str, form: str, names: list[str]) -> tuple[str, str]:
    """A name, or a level, may itself hold an equals sign."""
    splits = _splits(flag, "=")
    if not splits:
        raise ValueError(f"Write {form}, not {quote(flag)}.")
    name, text = next((split for split in splits if find_name(split[0], names)), splits[0])
    return require_name(name, names, "the model"), text


def _splits(text: str, mark: str) -> list[tuple[str, str]]:
    return [(text[:at].strip(), text[at + 1 :].strip()) for at, c in enumerate(text) if c == mark]


def _range(text: str, name: str, reading: "Reading") -> tuple[Any, Any]:
    if reading.kind not in ("number", "date"):
        raise ValueError(f"{quote(name)} is not a number or a date. Give its values to --levels.")
    for low, high in _splits(text, ":"):  # a time of day has colons too
        ends = _value(low, reading), _value(high, reading)
        if None not in ends:
            return ends
    raise ValueError(
        f"--range {name}=LOW:HIGH takes two {_EXAMPLES[reading.kind]}, not {quote(text)}."
    )


def _levels(text: str, name: str, reading: "Reading") -> list[Any]:
    parts = [part.strip() for part in next(csv.reader([text], skipinitialspace=True)) or [""]]
    values = [_value(part, reading) for part in parts]
    if None in values:
        wrong = parts[values.index(None)]
        raise ValueError(f"--levels {name} takes {_EXAMPLES[reading.kind]}, not {quote(wrong)}.")
    return list(dict.fromkeys(values))


def _value(text: str, reading: "Reading") -> Any:
    """None if the text is no value of the column's kind."""
    import polars as pl

    from elmvar.io.categories import respell
    from elmvar.io.readings import BOOLEANS

    if reading.kind == "text":
        spellings = reading.spellings
        return (text if spellings is None else respell(pl.Series([text]), spellings)[0]) or None
    if reading.kind == "boolean":
        return (BOOLEANS | {"1": True, "0": False}).get(text.lower())
    try:
        if reading.kind == "date":
            return datetime.fromisoformat(text).replace(tzinfo=None)
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
