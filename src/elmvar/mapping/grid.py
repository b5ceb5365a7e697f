"""A raster's cells and where they lie."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.checks import check_number, require
from elmvar.data.points import LONLAT, convert, definition, in_degrees
from elmvar.runtime.backend import Array

MAX_CELLS = 2_000_000_000  # beyond it, a slip in --resolution is likelier than days of work
MAX_CUBE_CELLS = 250_000_000  # 6 GB: a year of days on 800 × 800 cells
TILE = 256  # cells a side: GDAL's own default

_USUAL_SIDE = 200  # cells, at least, without --resolution: smooth to the eye, and made in seconds
TOLERANCE = 1e-3  # of a cell: programs round a grid's corner differently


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
    """``transform`` takes (column, row) to (x, y). It is rasterio's `Affine`."""

    width: int
    height: int
    transform: Any
    crs: str | None

    def check_size(self, n_steps: int) -> None:
        limit = MAX_CUBE_CELLS if n_steps > 1 else MAX_CELLS
        if self.n_cells * n_steps > limit:
            steps = f" at each of {n_steps:,} times" * (n_steps > 1)
            raise ValueError(
                f"The map is too large: it would have {self.width:,} × {self.height:,} cells"
                f"{steps}, and the limit is {limit:,} in all. Use larger cells, or map in parts."
            )

    @staticmethod
    def covering(
        extent: tuple[float, ...], resolution: float | None, crs: str | None, cube: bool = False
    ) -> "Grid":
        """Square cells from the extent's top left corner, as many as it takes to cover it.

        A ``cube`` has a map for each time, so by default its cells are four times as wide.
        """
        west, south, east, north = (check_number("--extent", edge) for edge in extent)
        if not (west < east and south < north):
            raise ValueError(
                "--extent is XMIN YMIN XMAX YMAX, each minimum below its maximum. Across the date "
                "line, count on past 180."
            )
        if resolution is None:
            resolution = round_size(max(east - west, north - south) / _USUAL_SIDE * 4**cube)
        size = check_number("--resolution", resolution, above=0)
        # A global grid's edge lies half a cell past its centres, so a degree more is allowed.
        on_globe = max(-west, east) - 1 <= 360 and max(-south, north) - 1 <= 90
        if in_degrees(crs) and not on_globe:
            raise ValueError(
                "The map is in degrees, but --extent is not longitudes and latitudes. --crs "
                "names another system."
            )
        width, height = (
            max(math.ceil(min(span / size, sys.maxsize) - TOLERANCE), 1)
            for span in (east - west, north - south)
        )
        transform = require("rasterio", "raster").Affine(size, 0, west, 0, -size, north)
        return Grid(width, height, transform, crs)

    @staticmethod
    def box(extent: Any, crs: str | None) -> "Grid":
        """One cell with these western, southern, eastern and northern edges."""
        west, south, east, north = extent
        affine = require("rasterio", "raster").Affine
        return Grid(1, 1, affine(east - west, 0, west, 0, south - north, north), crs)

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

    def position(self, xy: Array) -> Array:
        """The inverse of `locate`: fractional rows and columns (2, n) of points (2, n)."""
        a, b, c, d, e, f = self.transform[:6]
        return np.asarray(np.linalg.inv([[b, a], [e, d]]) @ (xy - [[c], [f]]))

    def bounds(self, crs: str | None) -> tuple[float, ...]:
        """West, south, east and north, in ``crs``."""
        x, y = self.locate(*np.meshgrid(np.linspace(0, self.height), np.linspace(0, self.width)))
        return bounds_of(convert(np.array([x.ravel(), y.ravel()]), self.crs, crs))

    def is_like(self, other: "Grid") -> bool:
        """Whether each cell's centre is at the centre of a cell of ``other`` too."""
        centres = np.array(self.locate(np.r_[0.5, 1.5, 0.5], np.r_[0.5, 0.5, 1.5]))
        offsets = other.position(convert(centres, self.crs, other.crs)) - 0.5
        return bool((np.abs(offsets - offsets.round()) < TOLERANCE).all())

    def require_overlap(self, other: "Grid", name: str, advice: str = "") -> None:
        """Either grid may be too wide for the other's system, so both systems are tried."""
        for crs in (self.crs, other.crs):
            ours, theirs = self.bounds(crs), other.bounds(crs)
            for turn in (0, 360, -360) if in_degrees(crs) else (0,):
                moved = np.add(theirs, [turn, 0, turn, 0])
                if (np.maximum(ours[:2], moved[:2]) <= np.minimum(ours[2:], moved[2:])).all():
                    return
        raise self.no_overlap(name, other.bounds(self.crs), advice)

    def no_overlap(self, name: str, bounds: Sequence[float], advice: str = "") -> ValueError:
        return ValueError(
            f"{name} does not overlap the map. In the map's coordinates it covers "
            f"{box(bounds)}, and the map {box(self.bounds(None))}.{advice}"
        )

    def areas(self, rows: Array, columns: Array) -> Array:
        """The cells' areas in m², or in the grid's own units if it is not placed on the globe.

        A projection that is true to 1% is taken at its word, so that a national grid's cell of
        100 m is one hectare. Other cells are measured on the ellipsoid.
        """
        flat = np.full(len(rows), abs(self.transform.determinant))
        if not self.crs or not (geod := definition(self.crs).get_geod()):
            return flat
        flat *= definition(self.crs).axis_info[0].unit_conversion_factor ** 2
        centre, *edges = (
            convert(np.array(self.locate(rows + down, columns + across)), self.crs, LONLAT).tolist()
            for down, across in ((0.5, 0.5), (0.5, 1), (1, 0.5))
        )
        first, second = (np.array(geod.inv(*centre, *edge)) for edge in edges)
        ground = 4 * first[2] * second[2] * np.abs(np.sin(np.radians(first[0] - second[0])))
        return np.where(np.abs(ground / flat - 1) < 0.01, flat, np.nan_to_num(ground))


def round_size(size: float) -> float:
    """The greatest of 1, 2, 5, 10 and so on that is not above ``size``."""
    power = 10.0 ** math.floor(math.log10(min(size, sys.float_info.max)))
    return max(step * power for step in (0.5, 1, 2, 5) if step * power <= size)


def bounds_of(xy: Array) -> tuple[float, ...]:
    """West, south, east and north of points (2, n), some of which may be NaN."""
    return (*np.fmin.reduce(xy, axis=1), *np.fmax.reduce(xy, axis=1))


def box(bounds: Sequence[float]) -> str:
    """West, south, east and north, as a message shows them."""
    return "x {0:.7g} to {2:.7g}, y {1:.7g} to {3:.7g}".format(*bounds)
