"""A raster's cells and where they lie."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.checks import check_number
from elmvar.extras import require
from elmvar.io.names import quote
from elmvar.linalg.backend import Array

MAX_CELLS = 2_000_000_000  # beyond it, a slip in --resolution is likelier than days of work
TILE = 256  # cells a side: GDAL's own default

_TOLERANCE = 1e-3  # of a cell: programs round a grid's corner differently
_MOST_LONGITUDE, _MOST_LATITUDE = 361, 91  # a global grid's edge lies half a cell past its centres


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
    def covering(extent: tuple[float, ...], resolution: float, crs: str | None) -> "Grid":
        """Square cells from the extent's top left corner, as many as it takes to cover it."""
        west, south, east, north = (check_number("--extent", edge) for edge in extent)
        if not (west < east and south < north):
            raise ValueError("--extent is XMIN YMIN XMAX YMAX, each minimum below its maximum.")
        size = check_number("--resolution", resolution, above=0)
        system = None if crs is None else _parse_crs(crs)
        in_degrees = max(-west, east) <= _MOST_LONGITUDE and max(-south, north) <= _MOST_LATITUDE
        if system is not None and system.is_geographic and not in_degrees:
            raise ValueError(
                f"--crs {quote(crs)} is in degrees, but --extent is not longitudes and latitudes."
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

    def differences(self, other: "Grid") -> list[str]:
        """What keeps the two grids from aligning, with this one's value first."""
        found = []
        if not _same_crs(self.crs, other.crs):
            found.append(f"coordinate system {_crs_name(self.crs)} against {_crs_name(other.crs)}")
        if (self.width, self.height) != (other.width, other.height):
            found.append(
                f"size {self.width:,} × {self.height:,} cells against "
                f"{other.width:,} × {other.height:,}"
            )
        ours, theirs = np.array(self.transform[:6]), np.array(other.transform[:6])
        slack = _TOLERANCE * abs(self.transform.determinant) ** 0.5
        reach = max(self.width, self.height)  # an error in the cell size adds up along a row
        terms = {"cell size": ([0, 4], reach), "rotation": ([1, 3], reach), "corner": ([2, 5], 1)}
        for name, (pair, factor) in terms.items():
            if factor * np.abs(ours[pair] - theirs[pair]).max() > slack:
                found.append(f"{name} {_pair(ours[pair])} against {_pair(theirs[pair])}")
        return found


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
