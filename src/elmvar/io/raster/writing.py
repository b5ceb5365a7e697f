"""Write a tiled, compressed GeoTIFF with named bands, and keep an overview for a picture."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from elmvar.checks import require
from elmvar.io.raster.grid import TILE, Grid, Window
from elmvar.io.raster.reading import Cells
from elmvar.runtime.atomic import replacing
from elmvar.runtime.backend import Array

_LARGEST = float(np.finfo(np.float32).max)
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_PIXELS = 600  # a little more than a panel of the picture is wide


@dataclass(frozen=True)
class MapWindow:
    """One window of the map."""

    window: Window
    names: Sequence[str]
    bands: Array  # float32 (bands, rows, columns), with NaN for no data

    @staticmethod
    def of(cells: Cells, columns: pl.DataFrame) -> "MapWindow":
        """From one row of ``columns`` for each valid cell."""
        bands = np.full((columns.width, *cells.valid.shape), np.nan, dtype=np.float32)
        bands[:, cells.valid] = np.clip(columns.to_numpy().T, -_LARGEST, _LARGEST)
        return MapWindow(cells.window, columns.columns, bands)


def write_geotiff(
    path: Path, grid: Grid, patches: Iterator[MapWindow], tags: Mapping[str, str]
) -> None:
    """Write the map atomically. Cells outside every patch have no data."""
    rasterio = require("rasterio", "raster")
    if (first := next(patches, None)) is None:
        raise ValueError("No cell has data in every raster, so the map would be empty.")
    profile = {
        "driver": "GTiff",
        "width": grid.width,
        "height": grid.height,
        "count": len(first.names),
        "crs": grid.crs,
        "transform": grid.transform,
        "dtype": "float32",
        "nodata": np.nan,
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "interleave": "band",
        "compress": "deflate",
        "predictor": 3,
        "bigtiff": "if_safer",
    }
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            with rasterio.open(draft, "w", **profile) as dataset:
                dataset.descriptions = tuple(first.names)
                dataset.update_tags(**tags)
                for patch in chain([first], patches):
                    dataset.write(patch.bands, window=patch.window.spans)
            # GDAL writes most tiles as it closes, and does not raise if the disk is full by then.
            with rasterio.open(draft, driver="GTiff") as dataset:
                for window in grid.windows():
                    dataset.read(window=window.spans)
            _replace_sidecars(path, draft)
        except rasterio.errors.RasterioIOError as error:
            raise OSError(f"Could not write all of {path}. Is the disk full?") from error
        finally:
            Path(f"{draft}.aux.xml").unlink(missing_ok=True)


def _replace_sidecars(path: Path, draft: Path) -> None:
    """An old map's statistics and overviews would be shown for the new one.

    The new one has a sidecar only if GeoTIFF cannot express its coordinate system.
    """
    for suffix in _SIDECARS:
        if Path(f"{draft}{suffix}").exists():
            Path(f"{draft}{suffix}").replace(f"{path}{suffix}")
        elif path.exists() and os.path.lexists(stale := f"{path}{suffix}"):  # it may be too long
            Path(stale).unlink()


class Overview:
    """``bands`` is (bands, rows, columns), with at most `_PIXELS` cells a side."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._rows, self._columns = (
            np.arange(0, size, -(-size // _PIXELS)) for size in (grid.height, grid.width)
        )
        self.bands = np.empty((0, len(self._rows), len(self._columns)))

    def keep(self, window: Window, bands: Array) -> None:
        if len(self.bands) != len(bands):  # the first window shows how many there are
            self.bands = np.full((len(bands), *self.bands.shape[1:]), np.nan)
        rows, window_rows = _within(self._rows, window.rows)
        columns, window_columns = _within(self._columns, window.columns)
        self.bands[:, rows[:, None], columns] = bands[:, window_rows[:, None], window_columns]

    def corners(self) -> tuple[Array, Array]:
        """The x and y of the corners of the kept cells, each stretched up to the next."""
        rows = np.append(self._rows, self._grid.height)
        return self._grid.locate(rows[:, None], np.append(self._columns, self._grid.width))


def _within(kept: Array, span: range) -> tuple[Array, Array]:
    """Which of ``kept`` lie in ``span``, and where in it."""
    inside = np.flatnonzero((span.start <= kept) & (kept < span.stop))
    return inside, kept[inside] - span.start
