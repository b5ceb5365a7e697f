"""Read GeoTIFFs for a fitted model, one window at a time."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elmvar.extras import require
from elmvar.io.matching import ModelColumns
from elmvar.io.names import find_name, printable, quote
from elmvar.io.raster.grid import Grid, Window
from elmvar.io.readings import ColumnReader
from elmvar.io.table import Chunk
from elmvar.linalg.backend import Array

_CACHE_BYTES = 2**27  # GDAL would otherwise take a share of the machine's memory
_LARGEST = 3e38  # float32's limit marks no-data in many files that do not say so


@dataclass(frozen=True)
class BandSource:
    """A file, and the band's number from 1 if the user chose one."""

    path: Path
    number: int | None = None

    @staticmethod
    def parse(text: str) -> "BandSource":
        """``FILE`` or ``FILE:BAND``."""
        numbered = re.fullmatch(r"(.+):(\d{1,9})", text)
        if numbered and not Path(text).exists():
            return BandSource(Path(numbered[1]).expanduser(), int(numbered[2]))
        return BandSource(Path(text).expanduser())  # the shell leaves the ~ in NAME=~/FILE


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

    def read(self, window: Window) -> Array:
        """The cells row by row, with the band's scale and offset applied, and NaN for no data."""
        dataset, index = self.dataset, self.number - 1
        try:
            stored = dataset.read(self.number, window=window.spans, masked=True)
        except OSError as error:
            raise ValueError(f"{self.file} is damaged or incomplete.") from error
        values = stored.astype(float).filled(np.nan).ravel()
        values[np.abs(values) > _LARGEST] = np.nan
        return np.asarray(values * dataset.scales[index] + dataset.offsets[index])


@dataclass(frozen=True)
class Cells:
    """The cells of one window that have every input."""

    window: Window
    valid: Array  # (rows, columns)
    X: Any  # one row for each valid cell, ready for the model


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
        filled = [kind.name != "alpha" for kind in dataset.colorinterp]
        if sum(filled) == 1:
            number = filled.index(True) + 1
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


def read_cells(
    model: ModelColumns, grid: Grid, bands: Mapping[str, Band], axes: Mapping[str, int]
) -> Iterator[Cells]:
    """Every window of the grid. ``axes`` gives 0 for the input that is x, and 1 for y."""
    for window in grid.windows():
        rows, columns = np.indices(window.shape).reshape(2, -1)
        rows, columns = rows + window.rows.start, columns + window.columns.start
        centres = grid.locate(rows + 0.5, columns + 0.5)
        typed = {}
        for name, reading in model.inputs.items():
            values = centres[axes[name]] if name in axes else bands[name].read(window)
            if reading.kind != "number":
                _require_codes(name, reading.kind, bands[name].file, values, rows, columns)
            cells = pl.Series(name, values, nan_to_null=True)
            cells = cells if reading.kind == "number" else cells.cast(pl.Int64)
            # Through the tables' own reader, so that class codes are spelt as in training.
            reader = ColumnReader(name, reading, () if name in axes else model.missing)
            typed[name] = reader.read(Chunk(cells.to_frame(), pl.Series(rows), "row"))
        inputs = pl.DataFrame(typed)
        valid = inputs.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        X = model.for_model(inputs.filter(valid))
        yield Cells(window, valid.to_numpy().reshape(window.shape), X)


def _require_codes(
    name: str, kind: str, file: str, values: Array, rows: Array, columns: Array
) -> None:
    if kind == "boolean":
        fits, need = (values == 0) | (values == 1), "is yes or no, so it needs 1 or 0"
    else:
        fits = (values == np.round(values)) & (np.abs(values) < 2**53)
        need = "is a category, so it needs whole class codes"
    if (wrong := ~fits & ~np.isnan(values)).any():
        cell = np.argmax(wrong)
        raise ValueError(
            f"{file} has {values[cell]:g} at row {rows[cell]}, column {columns[cell]} (counted "
            f"from 0), but {quote(name)} {need}. Resample such a raster by nearest neighbour."
        )
