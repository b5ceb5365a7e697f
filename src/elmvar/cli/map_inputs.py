"""Where each of a model's inputs comes from on a map: a raster, a coordinate or a constant."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from elmvar.io.matching import ModelColumns, open_for_model
from elmvar.io.names import find_name, listing, printable, quote, require_name
from elmvar.io.options import ReadOptions
from elmvar.io.raster.cells import MapInputs
from elmvar.io.raster.reading import BandSource

_EXAMPLES = {
    "number": "a number such as 2.5",
    "date": "a date such as 2024-03-31",
    "boolean": "yes or no",
    "text": "a category",
}


def assign_inputs(
    model: Any, columns: ModelColumns, given: Sequence[str], x: str | None, y: str | None
) -> MapInputs:
    """``given`` holds ``NAME=FILE.tif`` and ``NAME=VALUE``. The model's coordinates are the
    default for ``x`` and ``y``."""
    names = list(columns.inputs)
    origins: dict[str, BandSource | pl.Series | int] = {}
    named = [(name, axis) for axis, name in enumerate((x, y)) if name is not None]
    for typed, origin in [*named, *(_split(text, names) for text in given)]:
        name = require_name(typed, names, "The model", "input")
        if name in origins:
            raise ValueError(f"The input {quote(name)} is given twice.")
        origins[name] = _checked(columns, name, origin)
    # A third coordinate, such as a depth, is an input like any other.
    place = [c if isinstance(c, str) else names[c] for c in _coordinates(model)[:2]]
    for axis, name in enumerate(place):
        if (x, y)[axis] is None:
            origins.setdefault(name, axis)
    if absent := [name for name in names if name not in origins]:
        advice = "" if place else ", or name coordinates with --x and --y"
        raise ValueError(
            f"The model also needs {listing(absent)}. Give NAME=FILE.tif or NAME=VALUE for "
            f"each{advice}."
        )
    axes = {name: origin for name, origin in origins.items() if isinstance(origin, int)}
    is_level = [axes.get(name) for name in place] == [0, 1]  # not a section through the depth
    return MapInputs(
        rasters={n: origin for n, origin in origins.items() if isinstance(origin, BandSource)},
        constants={n: origin for n, origin in origins.items() if isinstance(origin, pl.Series)},
        axes=axes,
        lonlat=is_level and model.lonlat,
    )


def _coordinates(model: Any) -> list[Any]:
    found = getattr(model, "coordinates", None)  # ClassicELM has none
    return [] if found is None else list(found)


def _split(text: str, names: list[str]) -> tuple[str, BandSource | str]:
    """A name may itself hold an equals sign."""
    cuts = [at for at, letter in enumerate(text) if letter == "="]
    cut = next((at for at in cuts if find_name(text[:at], names)), cuts[0] if cuts else len(text))
    if not (value := text[cut + 1 :]):
        raise ValueError(
            f"Give each input as NAME=VALUE or NAME=FILE.tif, not {quote(text)}. "
            f"The model's inputs are {listing(names)}."
        )
    return text[:cut], BandSource.parse(value) or value


def _checked(columns: ModelColumns, name: str, origin: BandSource | str | int) -> Any:
    kind = columns.inputs[name].kind
    if isinstance(origin, str):
        return _constant(columns, name, origin)
    if isinstance(origin, int) and kind != "number":
        raise ValueError(f"{quote(name)} is not a number in the model, so not a coordinate.")
    if kind == "date":
        raise ValueError(
            f"The model takes dates in {quote(name)}, which a raster cannot hold. Give one for "
            f"the whole map, as in {printable(name)}=2024-03-31."
        )
    return origin


def _constant(columns: ModelColumns, name: str, text: str) -> pl.Series:
    """One value, read just as `predict` would read it in a table."""
    reading = columns.inputs[name]
    problem = (
        f"{quote(name)} needs a GeoTIFF or {_EXAMPLES[reading.kind]}, and {quote(text)} is neither."
    )
    with tempfile.TemporaryDirectory(prefix="elmvar-") as folder:
        pl.DataFrame({name: [text]}).write_parquet(path := Path(folder, "constant.parquet"))
        alone = replace(columns, inputs={name: reading})
        try:
            with open_for_model(path, alone, ReadOptions()) as table:
                value = next(iter(table)).inputs[name]
        except ValueError as error:
            raise ValueError(problem) from error
    if value.has_nulls():
        raise ValueError(problem)
    return value
