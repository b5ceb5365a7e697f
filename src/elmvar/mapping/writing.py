"""Write a map as GeoTIFF or a cube as NetCDF, and read an overview for a picture."""

import math
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from elmvar.checks import require
from elmvar.data.points import definition
from elmvar.mapping.cells import Cells
from elmvar.mapping.grid import TILE, Grid, Window
from elmvar.mapping.rasters import BandSource, open_band
from elmvar.runtime.atomic import replacing
from elmvar.runtime.backend import Array

_LARGEST = float(np.finfo(np.float32).max)
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_PIXELS = 600  # a little more than a panel of the picture is wide

Tags = Mapping[str, str]  # what the file says of itself


@dataclass(frozen=True)
class MapWindow:
    """One window of the map."""

    window: Window
    step: int  # of a cube's times
    names: Sequence[str]
    bands: Array  # float32 (bands, rows, columns), with NaN for no data

    @staticmethod
    def of(cells: Cells, step: int, columns: pl.DataFrame) -> "MapWindow":
        """From one row of ``columns`` for each valid cell."""
        bands = np.full((columns.width, *cells.valid.shape), np.nan, dtype=np.float32)
        bands[:, cells.valid] = np.clip(columns.to_numpy().T, -_LARGEST, _LARGEST)
        return MapWindow(cells.window, step, columns.columns, bands)


def write_map(
    path: Path, grid: Grid, times: pl.Series | None, patches: Iterator[MapWindow], tags: Tags
) -> None:
    """Write it atomically, in the format that ``path`` names. Cells in no patch have no data."""
    if (first := next(patches, None)) is None:
        raise ValueError("No cell has data in every raster, so the map would be empty.")
    with replacing(path) as draft:
        try:
            if path.suffix.lower() == ".nc":
                _write_netcdf(draft, grid, times, first.names, chain([first], patches), tags)
            else:
                _write_geotiff(draft, grid, first.names, chain([first], patches), tags)
            _replace_sidecars(path, draft)
        except require("rasterio", "raster").errors.RasterioIOError as error:
            raise OSError(f"Could not write all of {path}. Is the disk full?") from error
        finally:
            Path(f"{draft}.aux.xml").unlink(missing_ok=True)


def _write_geotiff(
    path: Path, grid: Grid, names: Sequence[str], patches: Iterable[MapWindow], tags: Tags
) -> None:
    """Tiled and compressed, with named bands."""
    rasterio = require("rasterio", "raster")
    profile = {
        "driver": "GTiff",
        "width": grid.width,
        "height": grid.height,
        "count": len(names),
        "crs": grid.crs,
        "transform": grid.transform,
        "dtype": "float32",
        "nodata": np.nan,
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "interleave": "band",
        "compress": "deflate",
        "zlevel": 1,  # several times as fast as the default, and floats gain little from more
        "predictor": 3,
        "bigtiff": "if_safer",
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", **profile) as dataset:
            dataset.descriptions = tuple(names)
            dataset.update_tags(**tags)
            for patch in patches:
                dataset.write(patch.bands, window=patch.window.spans)
        # GDAL writes most tiles as it closes, and does not raise if the disk is full by then.
        with rasterio.open(path, driver="GTiff") as dataset:
            for window in grid.windows():
                dataset.read(window=window.spans)


def _write_netcdf(
    path: Path,
    grid: Grid,
    times: pl.Series | None,
    names: Sequence[str],
    patches: Iterable[MapWindow],
    tags: Tags,
) -> None:
    """One variable for each band, under the CF conventions."""
    if grid.transform.b or grid.transform.d:
        raise ValueError("NetCDF cannot hold a rotated grid. --resolution gives an upright one.")
    axes = _axes(grid, times)
    sizes = [len(values) for values, _ in axes.values()]
    if (size := 4 * len(names) * math.prod(sizes)) > (free := shutil.disk_usage(path).free):
        raise OSError(
            f"The cube may take {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free. "
            "Use larger cells or fewer dates."
        )
    storage = {"compression": "zlib", "complevel": 1, "fill_value": np.nan, "chunk_cache": 1}
    storage["chunksizes"] = [1] * (len(axes) - 2) + [min(size, TILE) for size in sizes[-2:]]
    try:
        with require("netCDF4", "raster").Dataset(path, "w") as cube:
            cube.setncatts({"Conventions": "CF-1.8", **tags})
            for name, (values, attributes) in axes.items():
                cube.createDimension(name, len(values))
                cube.createVariable(name, "f8", name).setncatts(attributes)
                cube[name][:] = values
            bands = [
                cube.createVariable(n.replace("/", "_"), "f4", [*axes], **storage) for n in names
            ]
            for band in bands if "unit" in tags else ():
                if re.search(r"(prediction|lower|upper|_std|quantile_[\d.]+)$", band.name):
                    band.units = tags["unit"]
            if grid.crs:
                corner = {"GeoTransform": " ".join(map(str, grid.transform.to_gdal()))}
                cube.createVariable("crs", "i4").setncatts(definition(grid.crs).to_cf() | corner)
                cube["crs"].assignValue(0)
                for band in bands:
                    band.grid_mapping = band.coordinates = "crs"
            for patch in patches:
                cells = (patch.step, *(slice(*span) for span in patch.window.spans))
                for band, values in zip(bands, patch.bands, strict=True):
                    band[cells[-len(axes) :]] = values
    except RuntimeError as error:
        raise OSError(f"Could not write all of the cube: {error}. Is the disk full?") from error


def _axes(grid: Grid, times: pl.Series | None) -> dict[str, tuple[Array, dict[str, str]]]:
    """The cube's dimensions, each with its values and its attributes."""
    axes = {}
    if times is not None and times.dtype == pl.Datetime:
        clock = {"units": "seconds since 1970-01-01 00:00:00", "calendar": "proleptic_gregorian"}
        axes["time"] = times.dt.epoch("s").to_numpy(), {"standard_name": "time", **clock}
    elif times is not None:
        axes["time"] = times.to_numpy(), {"long_name": times.name}
    known = {axis.get("axis"): axis for axis in definition(grid.crs).cs_to_cf()} if grid.crs else {}
    x, y = ("lon", "lat") if known.get("X", {}).get("standard_name") == "longitude" else "xy"
    zero = np.zeros(1)
    axes[y] = grid.locate(np.arange(grid.height) + 0.5, zero)[1], known.get("Y", {"axis": "Y"})
    axes[x] = grid.locate(zero, np.arange(grid.width) + 0.5)[0], known.get("X", {"axis": "X"})
    return axes


def _replace_sidecars(path: Path, draft: Path) -> None:
    """An old map's statistics and overviews would be shown for the new one.

    The new one has a sidecar only if GeoTIFF cannot express its coordinate system.
    """
    for suffix in _SIDECARS:
        if Path(f"{draft}{suffix}").exists():
            Path(f"{draft}{suffix}").replace(f"{path}{suffix}")
        elif os.path.lexists(stale := f"{path}{suffix}"):  # it may be too long
            Path(stale).unlink()


def read_overview(path: Path, grid: Grid, n_bands: int) -> tuple[Array, tuple[Array, Array]]:
    """A written map's first bands at its first time, and the x and y of their cells' corners.

    The bands are (n_bands, rows, columns), thinned to at most `_PIXELS` cells a side.
    """
    down, across = (-(-size // _PIXELS) for size in (grid.height, grid.width))
    shape = -(-grid.height // down), -(-grid.width // across)
    if path.suffix.lower() == ".nc":
        with require("netCDF4", "raster").Dataset(path.absolute()) as cube:
            cube.set_auto_mask(False)
            cells = (0, slice(0, None, down), slice(0, None, across))
            variables = [band for band in cube.variables.values() if band.ndim > 1][:n_bands]
            bands = np.array([band[cells[-band.ndim :]] for band in variables])
    else:
        with open_band("", BandSource(path, 1), None) as band:
            bands = band.dataset.read(list(range(1, n_bands + 1)), out_shape=(n_bands, *shape))
    rows, columns = (
        np.linspace(0, grid.height, shape[0] + 1),
        np.linspace(0, grid.width, shape[1] + 1),
    )
    return bands.astype(float), grid.locate(rows[:, None], columns)
