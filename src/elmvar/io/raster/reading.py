"""A model's inputs at every cell of a grid: from GeoTIFFs, coordinates and constants."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elmvar.checks import require
from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader, missing_codes
from elmvar.io.columns.matching import ModelColumns, open_for_model
from elmvar.io.columns.notes import Reading
from elmvar.io.limits import SAFE_DIGITS
from elmvar.io.names import find_name, listing, printable, quote, require_name, split_assignment
from elmvar.io.raster.grid import Grid, Window
from elmvar.io.table.chunks import TableChunk
from elmvar.runtime.backend import Array

_CACHE_BYTES = 2**27  # GDAL would otherwise take a share of the machine's memory
_SUFFIXES = (".tif", ".tiff")
_NO_DATA_ABOVE = 3e38  # float32's limit marks no-data in many files that do not say so
_EXAMPLES = {
    "number": "a number such as 2.5",
    "date": "a date such as 2024-03-31",
    "boolean": "yes or no",
    "text": "a category",
}


@dataclass(frozen=True)
class BandSource:
    """A file, and the band's number from 1 if the user chose one."""

    path: Path
    number: int | None = None

    @staticmethod
    def parse(text: str) -> "BandSource | None":
        """``FILE`` or ``FILE:BAND``; None if it is neither a file nor named as a raster is."""
        numbered = re.fullmatch(r"(.+):(\d{1,9})", text)
        options = [(text, None), *([(numbered[1], int(numbered[2]))] if numbered else [])]
        for name, number in options:
            with suppress(OSError, RuntimeError):  # a value need not make a legal path
                path = Path(name).expanduser()  # the shell leaves the ~ in NAME=~/FILE
                if path.suffix.lower() in _SUFFIXES or path.is_file():
                    return BandSource(path, number)
        return None


@dataclass(frozen=True)
class Band:
    """One open band."""

    file: str
    dataset: Any
    number: int

    @property
    def grid(self) -> Grid:
        dataset = self.dataset
        return Grid(dataset.width, dataset.height, dataset.transform, dataset.crs)

    def read(self, window: Window, missing: Sequence[float] = ()) -> Array:
        """The cells row by row, with the band's scale and offset applied, and NaN for no data.

        A ``missing`` code may be what the file stores, or what that stands for.
        """
        dataset, index = self.dataset, self.number - 1
        # GDAL's mask is only one of these: a mask band, else the no-data value, else an alpha
        # band, and that only if it is the last of two or four bands of whole numbers.
        alphas = [n for n in _alpha_bands(dataset) if n != self.number]
        try:
            stored = dataset.read(self.number, window=window.spans, masked=True)
            opaque = [dataset.read(n, window=window.spans) > 0 for n in alphas]
        except OSError as error:
            raise ValueError(f"{self.file} is damaged or incomplete.") from error
        numbers = stored.astype(float).filled(np.nan)
        numbers[np.abs(numbers) > _NO_DATA_ABOVE] = np.nan
        scale, offset = dataset.scales[index], dataset.offsets[index]
        values = numbers * scale + offset
        declared = [code for code in [dataset.nodatavals[index]] if code is not None]
        empty = _is_code(numbers, [*missing, *declared], np.result_type(stored.dtype, np.float32))
        if (scale, offset) != (1, 0):
            empty |= _is_code(values, missing, np.float32)  # scaling rounds the last digits
        return np.where(empty | ~np.all(opaque, axis=0), np.nan, values).ravel()


def _alpha_bands(dataset: Any) -> list[int]:
    return [n for n, kind in enumerate(dataset.colorinterp, 1) if kind.name == "alpha"]


def _is_code(values: Array, codes: Sequence[float], precision: Any) -> Array:
    """-999.9 in a float32 band is not the float64 -999.9."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(precision), np.array(codes, precision))


@contextmanager
def open_bands(sources: Mapping[str, BandSource]) -> Iterator[dict[str, Band]]:
    """Each input's band. They all lie on one grid."""
    rasterio = require("rasterio", "raster")
    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
        bands = {}
        for name, source in sources.items():
            dataset = stack.enter_context(_open(source.path))
            bands[name] = band = _choose_band(name, source, dataset)
            first = next(iter(bands.values()))
            if differences := band.grid.differences(first.grid):
                raise ValueError(
                    f"{band.file} does not align with {first.file}: {'; '.join(differences)}. "
                    "Put them on one grid first, with gdalwarp or rio warp --like."
                )
        yield bands


def _open(path: Path) -> Any:
    """Only a GeoTIFF on this machine: other formats can make GDAL fetch addresses."""
    rasterio, shown = require("rasterio", "raster"), printable(str(path))
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {shown}.")
    path.open("rb").close()  # GDAL's own message would hide a lack of permission
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            return rasterio.open(path.absolute(), driver="GTiff")
    except OSError as error:
        raise ValueError(
            f"{shown} is not a GeoTIFF, or is damaged. gdal_translate converts other rasters, "
            "and elmvar predict takes tables."
        ) from error


def _choose_band(name: str, source: BandSource, dataset: Any) -> Band:
    file, number = printable(str(source.path)), source.number
    if number is None:
        titles = [title or "" for title in dataset.descriptions]
        filled = [n for n in dataset.indexes if n not in _alpha_bands(dataset)]
        if len(filled) == 1:
            number = filled[0]
        elif title := find_name(name, titles):
            number = titles.index(title) + 1
        else:
            raise ValueError(
                f"{file} has {dataset.count} bands, and none is called {quote(name)}. Choose one "
                f"by its number, as in {printable(name)}={file}:1."
            )
    if not 1 <= number <= dataset.count:
        raise ValueError(f"{file} has no band {number}. Its bands are 1 to {dataset.count}.")
    if dataset.dtypes[number - 1].startswith("complex"):
        raise ValueError(f"{file} holds complex numbers, which a model cannot take.")
    return Band(file, dataset, number)


@dataclass(frozen=True)
class MapInputs:
    """Each input of the model is in one of the three."""

    rasters: dict[str, BandSource]
    constants: dict[str, pl.Series]  # of one typed value
    axes: dict[str, int]  # 0 for the input that is x, and 1 for y
    lonlat: bool  # the axes are longitude and latitude, whatever the grid is in


@dataclass(frozen=True)
class Cells:
    """The cells of one window that have every input."""

    window: Window
    valid: Array  # (rows, columns)
    inputs: pl.DataFrame  # one row for each valid cell
    X: Any  # ``inputs``, ready for the model


def read_cells(
    model: ModelColumns, grid: Grid, inputs: MapInputs, bands: Mapping[str, Band]
) -> Iterator[Cells]:
    """Every window of the grid. ``bands`` are the open ``inputs.rasters``."""
    codes = missing_codes(model.missing)
    for window in grid.windows():
        typed = {
            n: _typed_band(n, model.inputs[n], band, window, codes) for n, band in bands.items()
        }
        rows, columns = window.indices()
        valid = np.ones(len(rows), dtype=bool)
        for values in typed.values():
            valid &= values.is_not_null().to_numpy()
        centres = np.array(grid.locate(rows + 0.5, columns + 0.5))
        if inputs.lonlat and valid.any():  # the empty corners of a world map are off the globe
            centres[:, valid] = grid.in_degrees(*centres[:, valid])
            valid &= np.isfinite(centres).all(axis=0)
        typed |= {name: pl.Series(centres[axis]) for name, axis in inputs.axes.items()}
        typed |= {name: one.new_from_index(0, len(rows)) for name, one in inputs.constants.items()}
        frame = pl.DataFrame({name: typed[name] for name in model.inputs}).filter(valid)
        yield Cells(window, valid.reshape(window.shape), frame, model.for_model(frame))


def _typed_band(name: str, reading: Reading, band: Band, window: Window, codes: list[float]) -> Any:
    values = band.read(window, codes)
    cells = pl.Series(name, values, nan_to_null=True)
    if reading.kind == "number":
        return cells
    if reading.kind == "boolean":
        fits, need = (values == 0) | (values == 1), "is yes or no, so it needs 1 or 0"
    else:
        fits = (values == np.round(values)) & (np.abs(values) < 10**SAFE_DIGITS)
        need = "is a category, so it needs whole class codes"
    rows, columns = window.indices()
    if (wrong := ~fits & ~np.isnan(values)).any():
        at = np.argmax(wrong)
        raise ValueError(
            f"{band.file} has {values[at]:g} at row {rows[at]}, column {columns[at]} (counted "
            f"from 0), but {quote(name)} {need}. Resample such a raster by nearest neighbour."
        )
    # Through the tables' own reader, so that class codes are spelt as in training.
    chunk = TableChunk(cells.cast(pl.Int64).to_frame(), pl.Series(rows), "row")
    return ColumnReader(name, reading).read(chunk)


def assign_inputs(
    model: Any, columns: ModelColumns, given: Sequence[str], x: str | None, y: str | None
) -> MapInputs:
    """``given`` holds ``NAME=FILE.tif`` and ``NAME=VALUE``. The model's coordinates are the
    default for ``x`` and ``y``."""
    names = list(columns.inputs)
    origins: dict[str, BandSource | pl.Series | int] = {}
    named: list[tuple[str, BandSource | str | int]]
    named = [(name, axis) for axis, name in enumerate((x, y)) if name is not None]
    for text in given:
        if not (split := split_assignment(text, names)) or not split[1]:
            raise ValueError(
                f"Give each input as NAME=VALUE or NAME=FILE.tif, not {quote(text)}. "
                f"The model's inputs are {listing(names)}."
            )
        named.append((split[0], BandSource.parse(split[1]) or split[1]))
    for typed, origin in named:
        name = require_name(typed, names, "The model", "input")
        if name in origins:
            raise ValueError(f"The input {quote(name)} is given twice.")
        origins[name] = _checked(columns, name, origin)
    # A third coordinate, such as a depth, is an input like any other.
    coordinates = getattr(model, "coordinates", None)  # ClassicELM has none
    pair = [] if coordinates is None else list(coordinates)[:2]
    place = [c if isinstance(c, str) else names[c] for c in pair]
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
