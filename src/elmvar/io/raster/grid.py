"""A raster's cells and where they lie."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.checks import check_number, require
from elmvar.io.names import quote
from elmvar.runtime.backend import Array

MAX_CELLS = 2_000_000_000  # beyond it, a slip in --resolution is likelier than days of work
TILE = 256  # cells a side: GDAL's own default
LONLAT = "EPSG:4326"

_POLE = 90
_USUAL_SIDE = 200  # cells, at least, without --resolution: smooth to the eye, and made in seconds
_TOLERANCE = 1e-3  # of a cell: programs round a grid's corner differently


@dataclass(frozen=True)
class Window:
    """A rectangle of cells, counted from 0 at the top left."""

    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def spans(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """As rasterio takes a window."""
        return (self.rows.start, self.rows.stop), (self.columns.start, self.columns.stop)

    def indices(self) -> tuple[Array, Array]:
        """The row and column of each cell, row by row."""
        rows, columns = np.indices(self.shape).reshape(2, -1)
        return rows + self.rows.start, columns + self.columns.start


@dataclass(frozen=True)
class Grid:
    """``transform`` takes (column, row) to (x, y). It and ``crs``, if any, are rasterio's."""

    width: int
    height: int
    transform: Any
    crs: Any

    def __post_init__(self) -> None:
        if self.n_cells > MAX_CELLS:
            raise ValueError(
                f"The map would have {self.width:,} × {self.height:,} cells, and the limit is "
                f"{MAX_CELLS:,} in all. Use larger cells, or map the area in parts."
            )

    @staticmethod
    def covering(extent: tuple[float, ...], resolution: float | None, crs: str | None) -> "Grid":
        """Square cells from the extent's top left corner, as many as it takes to cover it."""
        west, south, east, north = (check_number("--extent", edge) for edge in extent)
        if not (west < east and south < north):
            raise ValueError(
                "--extent is XMIN YMIN XMAX YMAX, each minimum below its maximum. Across the date "
                "line, count on past 180."
            )
        if resolution is None:
            resolution = _round_size(max(east - west, north - south) / _USUAL_SIDE)
        size = check_number("--resolution", resolution, above=0)
        system = None if crs is None else _parse_crs(crs)
        # A global grid's edge lies half a cell past its centres, so a degree more is allowed.
        in_degrees = max(-west, east) - 1 <= 4 * _POLE and max(-south, north) - 1 <= _POLE
        if system is not None and system.is_geographic and not in_degrees:
            raise ValueError(
                f"The map is in degrees ({quote(crs)}), but --extent is not longitudes and "
                "latitudes. --crs names another system."
            )
        width, height = (
            max(math.ceil(min(span / size, sys.maxsize) - _TOLERANCE), 1)
            for span in (east - west, north - south)
        )
        transform = require("rasterio", "raster").Affine(size, 0, west, 0, -size, north)
        return Grid(width, height, transform, system)

    @property
    def n_cells(self) -> int:
        return self.width * self.height

    def windows(self) -> Iterator[Window]:
        """Whole tiles of the output, so that none is compressed twice."""
        for top in range(0, self.height, TILE):
            for left in range(0, self.width, 2 * TILE):
                yield Window(range(self.height)[top:][:TILE], range(self.width)[left:][: 2 * TILE])

    def locate(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """The x and y of positions in the grid. A cell's centre is at its indices plus 0.5."""
        a, b, c, d, e, f = self.transform[:6]
        return a * columns + b * rows + c, d * columns + e * rows + f

    def in_degrees(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The longitude and latitude of points of this grid; NaN where they are off the globe."""
        if self.crs and not self.crs.is_geographic:
            x, y = _unproject(self.crs, x, y)
        on_globe = np.isfinite(x) & (np.abs(y) <= _POLE)
        return np.where(on_globe, x, np.nan), np.where(on_globe, y, np.nan)

    def differences(self, other: "Grid") -> list[str]:
        """What keeps the two grids from aligning, with this one's value first."""
        differences = []
        if not _same_crs(self.crs, other.crs):
            differences.append(
                f"coordinate system {_crs_name(self.crs)} against {_crs_name(other.crs)}"
            )
        if (self.width, self.height) != (other.width, other.height):
            differences.append(
                f"size {self.width:,} × {self.height:,} cells against "
                f"{other.width:,} × {other.height:,}"
            )
        ours, theirs = np.array(self.transform[:6]), np.array(other.transform[:6])
        slack = _TOLERANCE * abs(self.transform.determinant) ** 0.5
        reach = max(self.width, self.height)  # an error in the cell size adds up along a row
        terms = {"cell size": ([0, 4], reach), "rotation": ([1, 3], reach), "corner": ([2, 5], 1)}
        for name, (pair, factor) in terms.items():
            if factor * np.abs(ours[pair] - theirs[pair]).max() > slack:
                differences.append(f"{name} {_pair(ours[pair])} against {_pair(theirs[pair])}")
        return differences


def _round_size(size: float) -> float:
    """The greatest of 1, 2, 5, 10 and so on that is not above ``size``."""
    power = 10.0 ** math.floor(math.log10(min(size, sys.float_info.max)))
    return max(step * power for step in (0.5, 1, 2, 5) if step * power <= size)


def _unproject(crs: Any, x: Array, y: Array) -> Array:
    rasterio, warp = require("rasterio", "raster"), require("rasterio.warp", "raster")
    try:
        return np.array(warp.transform(crs, LONLAT, x, y))
    except rasterio._err.CPLE_BaseError as error:
        raise ValueError(
            f"The model takes longitude and latitude, and the map's coordinates in "
            f"{_crs_name(crs)} cannot all be converted to them: {error}"
        ) from None


def _crs_name(crs: Any) -> str:
    return "none" if not crs else quote(crs.to_string())


def _pair(values: Array) -> str:
    return f"({values[0]:.12g}, {values[1]:.12g})"


def _same_crs(first: Any, second: Any) -> bool:
    if not first or not second:
        return not first and not second
    # One system has several spellings, such as ESRI's and EPSG's.
    return bool(first == second or (first.to_epsg() or False) == (second.to_epsg() or True))


def _parse_crs(text: str) -> Any:
    rasterio = require("rasterio", "raster")
    problem = f"--crs {quote(text)} is not a coordinate system. Give a code such as EPSG:28992."
    if "://" in text or text.lstrip().startswith("/"):  # GDAL would fetch it
        raise ValueError(problem)
    try:
        with rasterio.Env():
            return rasterio.CRS.from_user_input(f"EPSG:{text}" if text.isdigit() else text)
    except ValueError:
        raise ValueError(problem) from None
