"""A GeoTIFF's band, and its values at any points."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from elmvar.checks import require
from elmvar.data.points import convert, in_degrees, system
from elmvar.io.names import find_name, printable, quote
from elmvar.mapping.grid import TILE, TOLERANCE, Grid, Window
from elmvar.runtime.backend import Array

_CACHE_BYTES = 2**27  # GDAL would otherwise take a share of the machine's memory
_SUFFIXES = (".tif", ".tiff")
_NO_DATA_ABOVE = 3e38  # float32's limit marks no-data in many files that do not say so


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
    """One open band. A ``missing`` code may be what the file stores, or what that stands for."""

    file: str
    dataset: Any
    number: int
    grid: Grid
    missing: Sequence[float] = ()
    are_codes: Callable[[Array], Array] | None = None  # finds undeclared ones in a column (n, 1)
    codes_met: set[float] = field(default_factory=set)  # those that it has found

    def at(self, xy: Array, crs: str | None, smooth: bool) -> Array:
        """The values (n,) at points (2, n) in ``crs``: NaN off the raster, or on no data.

        Each is that of the point's own cell; or if ``smooth``, it is interpolated bilinearly
        between those of the four nearest centres that have data.
        """
        xy = convert(xy, crs, self.grid.crs)
        if in_degrees(self.grid.crs):  # a longitude may be counted from 0 or from -180
            west = self.grid.bounds(None)[0]
            xy[0] = west + (xy[0] - west) % 360
        position = self.grid.position(xy)
        nearest = self._cells(np.floor(position))
        corner = np.floor(position - 0.5 + TOLERANCE)
        offset = position - 0.5 - corner
        if not smooth or not (offset > TOLERANCE).any():
            return nearest
        total, weights = np.zeros((2, len(nearest)))
        for step in np.array(list(product((0, 1), repeat=2)))[..., None]:
            values = self._cells(corner + step)
            weight = np.prod(1 - np.abs(offset - step), axis=0).clip(0) * ~np.isnan(values)
            total, weights = total + weight * np.nan_to_num(values), weights + weight
        return np.asarray(total / np.where(np.isnan(nearest), np.nan, weights))

    def _cells(self, indices: Array) -> Array:
        """The values at rows and columns (2, n), read tile by tile to bound the memory."""
        values, size = np.full(indices.shape[1], np.nan), [[self.grid.height], [self.grid.width]]
        inside = np.flatnonzero(((indices >= 0) & (indices < size)).all(axis=0))
        tiles = [self.grid.width, 1] @ (indices[:, inside] // TILE)
        inside, counts = inside[np.argsort(tiles)], np.unique(tiles, return_counts=True)[1]
        for points in np.split(inside, np.cumsum(counts))[:-1]:
            rows, columns = indices[:, points].astype(int)
            window = Window(*(range(axis.min(), axis.max() + 1) for axis in (rows, columns)))
            values[points] = self._read(window)[rows - rows.min(), columns - columns.min()]
        return values

    def _read(self, window: Window) -> Array:
        """The cells, with the band's scale and offset applied, and NaN for no data."""
        dataset, index, missing = self.dataset, self.number - 1, self.missing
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
        values[empty | ~np.all(opaque, axis=0)] = np.nan
        if self.are_codes:  # before resampling, which would blend a code into its neighbours
            coded = self.are_codes(values.reshape(-1, 1)).reshape(values.shape)
            self.codes_met.update(np.unique(values[coded]))
            values[coded] = np.nan
        return np.asarray(values)


def _alpha_bands(dataset: Any) -> list[int]:
    return [n for n, kind in enumerate(dataset.colorinterp, 1) if kind.name == "alpha"]


def _is_code(values: Array, codes: Sequence[float], precision: Any) -> Array:
    """-999.9 in a float32 band is not the float64 -999.9."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(precision), np.array(codes, precision))


@contextmanager
def open_band(
    name: str, source: BandSource, crs: str | None, missing: Sequence[float] = ()
) -> Iterator[Band]:
    """``crs`` serves if the file names no system."""
    with require("rasterio", "raster").Env(GDAL_CACHEMAX=_CACHE_BYTES), _open(source.path) as data:
        file = printable(str(source.path))
        grid = Grid(data.width, data.height, data.transform, system(data.crs) or crs)
        yield Band(file, data, _band_number(name, file, source.number, data), grid, missing)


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


def _band_number(name: str, file: str, number: int | None, dataset: Any) -> int:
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
    return number
