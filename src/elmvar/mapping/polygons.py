"""Polygons, and the cells of a grid that they cover."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elmvar.checks import require
from elmvar.data.points import convert, in_degrees, require_system
from elmvar.io.names import printable
from elmvar.io.table.chunks import Geometry
from elmvar.mapping.grid import Grid, Window, bounds_of
from elmvar.mapping.layers import read_layer, split_layer
from elmvar.runtime.backend import Array


@dataclass(frozen=True)
class Polygons:
    """A layer's rows, with their ``shapes`` in its own system, or in a grid's columns and rows."""

    name: str
    cells: pl.DataFrame
    geometry: Geometry
    shapes: Any  # a GeoSeries

    @staticmethod
    def read(source: Path, crs: str | None) -> "Polygons":
        """``crs`` serves if the file names no system."""
        (path, layer), name = split_layer(source), printable(str(source))
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {name}.")
        if (content := read_layer(path, name, layer)) is None:
            raise ValueError(f"{name} is no GeoPackage, Shapefile, GeoJSON or GeoParquet file.")
        cells, geometry = content
        geometry = replace(geometry, crs=require_system(name, geometry.crs or crs))
        texts = cells[str(geometry.column)].fill_null("POLYGON EMPTY").to_numpy()
        shapes = require("geopandas", "raster").GeoSeries.from_wkt(texts)
        if not shapes.area.any():
            raise ValueError(f"{name} holds {shapes.geom_type[0]}s, and polygons are needed.")
        return Polygons(name, cells, geometry, shapes)

    @property
    def crs(self) -> str | None:
        return self.geometry.crs

    def bounds(self, crs: str | None) -> tuple[float, ...]:
        return bounds_of(convert(self.shapes.get_coordinates().to_numpy().T, self.crs, crs))

    def on(self, grid: Grid) -> "Polygons":
        west, _, east, _ = grid.bounds(None)

        def placed(turn: float) -> Any:
            def position(points: Array) -> Array:
                xy = convert(points.T, self.crs, grid.crs) + np.c_[[turn, 0]]
                return np.nan_to_num(grid.position(xy)[::-1].T, nan=-1)

            return self.shapes.transform(position).make_valid()

        shapes = placed(0)
        if in_degrees(grid.crs) and max(-west, east) > 180:  # its longitudes count on past 180
            shapes = shapes.union(placed(np.copysign(360, west + east)))
        if shapes.cx[0 : grid.width, 0 : grid.height].empty:
            raise grid.no_overlap(self.name, self.bounds(grid.crs))
        return replace(self, shapes=shapes)

    def holding_centres(self, window: Window) -> Array:
        """Whether each cell's centre is in any polygon, row by row."""
        return _burnt([shape for _, shape in self._within(window)], window, all_touched=False)

    def cover(self, window: Window) -> tuple[Array, Array, Array]:
        """For each pair of a polygon and a cell that overlap: the two, and the cell's share."""
        shapely, pairs = require("shapely", "raster"), [np.zeros((3, 0))]
        for index, shape in self._within(window):
            left, top, right, bottom = shape.bounds
            part = Window(range(int(top), -int(-bottom // 1)), range(int(left), -int(-right // 1)))
            rows, columns = part.indices()
            shares = _burnt([shape], part, all_touched=False).astype(float)
            cut = _burnt([shape.boundary], part, all_touched=True)
            squares = shapely.box(columns[cut], rows[cut], columns[cut] + 1, rows[cut] + 1)
            shares[cut] = shapely.area(shapely.intersection(squares, shape))
            cells = (rows - window.rows.start) * window.shape[1] + columns - window.columns.start
            pairs.append(np.array([np.full(len(cells), index), cells, shares])[:, shares > 1e-9])
        polygons, cells, shares = np.hstack(pairs)
        return polygons.astype(int), cells.astype(int), shares

    def _within(self, window: Window) -> Iterator[tuple[int, Any]]:
        """Each polygon's position, and the part of it that lies in the window."""
        shapely, ((top, bottom), (left, right)) = require("shapely", "raster"), window.spans
        frame = shapely.box(left, top, right, bottom)
        for index in np.sort(self.shapes.sindex.query(frame)):
            part = self.shapes.iloc[index].intersection(frame)
            if part.area:
                yield index, part.buffer(0) if part.geom_type == "GeometryCollection" else part


def _burnt(shapes: list[Any], window: Window, all_touched: bool) -> Array:
    if not shapes:
        return np.zeros(np.prod(window.shape), dtype=bool)
    affine = require("rasterio", "raster").Affine
    corner = affine.translation(window.columns.start, window.rows.start)
    burn = require("rasterio.features", "raster").geometry_mask
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # GDAL takes cells of size 1 for a lack of georeferencing
        return np.asarray(burn(shapes, window.shape, corner, all_touched, invert=True)).ravel()
