"""Read the bands of GeoTIFFs, one window at a time."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elmvar.io.names import find_name, printable, quote
from elmvar.io.raster.grid import Grid, Window
from elmvar.runtime.backend import Array
from elmvar.runtime.extras import require

_CACHE_BYTES = 2**27  # GDAL would otherwise take a share of the machine's memory
_SUFFIXES = (".tif", ".tiff")
_LARGEST = 3e38  # float32's limit marks no-data in many files that do not say so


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
        numbers[np.abs(numbers) > _LARGEST] = np.nan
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
