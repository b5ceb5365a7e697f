"""A table's rows as points: their coordinates in the model's system, and rasters' values there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from elmvar.data.points import (
    XY,
    convert,
    coordinates_of,
    in_degrees,
    is_coordinate,
    require_system,
    system,
    system_name,
)
from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader, as_text, missing_codes
from elmvar.io.columns.column_types import Conventions
from elmvar.io.columns.evidence import gather_evidence
from elmvar.io.columns.notes import Reading
from elmvar.io.columns.planning import Roles
from elmvar.io.names import MOST_LISTED, count, find_name, find_names, listing, quote, require_name
from elmvar.io.table.chunks import Geometry, Table, TableChunk
from elmvar.io.writing import free_names
from elmvar.mapping.grid import bounds_of, box
from elmvar.mapping.layers import shapes
from elmvar.mapping.rasters import BandSource, open_band
from elmvar.runtime.backend import Array
from elmvar.spacetime.advice import east_first, names_an_axis

_WKT_POINT = r"(?i)^\s*(?:SRID=(\d+);)?\s*(?:MULTI)?POINT\s*[ZM]*\s*\(+\s*[-+.\d]+\S*\s+[-+.\d]"
_COMPASS = r"(?i)^\s*(?:([NSEW])\s*([\d.,]+)\s*°?|([\d.,]+)\s*°?\s*([NSEW]))\s*$"


def training_points(table: Table, roles: Roles, options: ReadOptions) -> tuple[Table, Roles]:
    """The table with its coordinates and rasters as columns, and the roles that those have."""
    table.require_rows()

    def columns_in(given: Sequence[str]) -> list[str]:
        parts = (p for n in given for p in ([n] if find_name(n, table.columns) else n.split(",")))
        return list(dict.fromkeys(find_name(part, table.columns) or part for part in parts))

    names, unused = east_first(columns_in(roles.coordinates)), {}
    remarks: list[str] = []
    if (geometry := _geometry(table, options, names[:2], None)) is None:
        return table, roles
    if not (geometry.column or options.raster or options.crs or _has_compass(table, names[:2])):
        return replace(table, geometry=geometry), replace(roles, coordinates=tuple(names))
    xy = _coordinates(table, geometry)
    added = _rasters(table, xy, geometry.crs, options, remarks)
    remarks += [
        f"{quote(name)} is used as a quantity. If its values are classes, add --categorical."
        for name, values in added.items()
        if values.dtype == pl.Int64 and 2 < values.n_unique() <= MOST_LISTED
        if name not in columns_in(roles.categorical)
    ]
    keep = [name for name in added if name not in columns_in(roles.named())]
    if geometry.column and geometry.column not in columns_in(roles.ignore):
        repeats = list(_repeats(table, xy))
        others = [name for name in (*table.columns, *added) if name not in repeats]
        names = names or free_names(XY, "point", others, always=False)
        where = system_name(geometry.crs) if geometry.crs else "no known system (see --crs)"
        unused = dict.fromkeys(repeats, "it repeats the points")
        unused[geometry.column] = f"read as the coordinates, in {where}"
    if geometry.column or _has_compass(table, names[:2]):
        added |= dict(zip(names, map(_column, xy), strict=False))
    table = replace(_with_columns(table, added, geometry, remarks), unused=unused)
    return table, replace(roles, coordinates=tuple(names), keep=(*roles.keep, *keep))


def model_points(
    table: Table, options: ReadOptions, axes: Mapping[str, Reading], crs: str | None
) -> Table:
    """The same for a fitted model, whose inputs ``axes`` are in ``crs``. No column is lost."""
    if table.geometry and not (axes or options.raster):  # its shapes are only passed on
        return table
    columns = [name for name in find_names(axes, table.columns) if name]
    if (geometry := _geometry(table, options, columns, crs)) is None:
        return table
    has_units = any(reading.unit for reading in axes.values())
    moved = (
        geometry.column or geometry.crs != crs or (not has_units and _has_compass(table, columns))
    )
    if not (options.raster or (axes and moved)):
        return replace(table, geometry=geometry)
    remarks: list[str] = []
    xy = _coordinates(table, geometry)
    added = _rasters(table, xy, geometry.crs, options, remarks)
    if axes and moved:
        if geometry.crs and not crs:
            remarks.append("The model has no coordinate system, so the points are not converted.")
        names = free_names(list(axes), "model", table.columns, always=False)
        added |= dict(zip(names, map(_column, convert(xy, geometry.crs, crs)), strict=True))
        geometry = replace(geometry, axes=dict(zip(axes, names, strict=True)))
    return _with_columns(table, added, geometry, remarks)


def _geometry(
    table: Table, options: ReadOptions, columns: Sequence[str], usual: str | None
) -> Geometry | None:
    """From a layer's shapes, two ``columns`` or WKT. A plain table is in the ``usual`` system."""
    crs = system(options.crs)
    if table.geometry and table.geometry.column:
        return replace(table.geometry, crs=require_system(table.name, table.geometry.crs or crs))
    if len(columns) == 2:
        columns = [require_name(name, table.columns, table.name) for name in columns]
        return Geometry(None, crs or usual, _reader(table, columns, options))
    for cells in next(table.chunks()).cells.select(pl.col(pl.String)):
        if len(points := cells.filter(cells.str.contains(_WKT_POINT))):
            srid = points.str.extract(_WKT_POINT)[0]
            return Geometry(cells.name, crs or system(srid) or usual)
    if crs or options.raster:
        raise ValueError(
            f"--raster and --crs need the rows' places, and {table.name} has no points. Give a "
            "layer of points, or a table with the columns that fit's --coordinates names."
        )
    return None


def _reader(
    table: Table, columns: Sequence[str], options: ReadOptions
) -> Callable[[TableChunk], Array]:
    """A function from cells to coordinates (2, n), with west and south as negative."""

    def signed(chunk: TableChunk) -> TableChunk:
        text = pl.col(pl.String)
        sign = text.str.contains("(?i)[SW]").replace_strict({True: "-", False: ""})
        number = pl.when(text.str.contains(_COMPASS)).then(sign + text.str.extract(r"([\d.,]+)"))
        return replace(chunk, cells=chunk.cells[list(columns)].with_columns(number.otherwise(text)))

    @cache  # most tables' coordinates are read by the model alone, and never here
    def readers() -> list[ColumnReader]:
        schema = pl.Schema({column: table.schema[column] for column in columns})
        plain = replace(table, schema=schema, chunks=lambda: map(signed, table.chunks()))
        evidence = gather_evidence(plain, {*columns}, options.missing)
        conventions = Conventions(evidence, table.separator, options)
        return [ColumnReader(c, conventions.reading(c, "number"), options.missing) for c in columns]

    return lambda chunk: np.array([reader.read(signed(chunk)).to_numpy() for reader in readers()])


def _has_compass(table: Table, columns: Sequence[str]) -> bool:
    """Whether the coordinates are written as 84.8W and 28.0N."""
    texts = [as_text(next(table.chunks()).cells[column]) for column in columns]
    lettered = [text.filter(text.str.contains(_COMPASS)) for text in texts]
    if lettered and lettered[0].str.contains("(?i)[NS]").any():
        raise ValueError(f"{quote(columns[0])} holds latitudes. Name the longitude first.")
    return any(map(len, lettered))


def _coordinates(table: Table, geometry: Geometry) -> Array:
    xy = np.hstack([coordinates_of(shapes(c, geometry), table.name) for c in table.chunks()])
    if in_degrees(geometry.crs) and (np.abs(xy) > [[360], [90]]).any():
        raise ValueError(
            f"{table.name} is said to be in degrees, but its points are not longitudes and "
            "latitudes. Name their coordinate system with --crs."
        )
    return xy


def _repeats(table: Table, xy: Array) -> Iterator[str]:
    """The attributes that are the points' coordinates over again, in any system."""
    for cells in next(table.chunks()).cells:
        if names_an_axis(cells.name):
            values = cells.cast(pl.Float64, strict=False).to_numpy()
            if is_coordinate(values, xy[:, : len(cells)]):
                yield cells.name


def _rasters(
    table: Table, xy: Array, crs: str | None, options: ReadOptions, remarks: list[str]
) -> dict[str, pl.Series]:
    """Each raster's value in the cell of each point. ``remarks`` names those with none."""
    columns = {}
    for text in options.raster:
        name, _, file = text.partition("=")
        if not (source := BandSource.parse(file)) or not name:
            raise ValueError(f"Write --raster NAME=FILE.tif, not {quote(text)}.")
        crs = require_system(table.name, crs)
        with open_band(name, source, system(options.crs), missing_codes(options.missing)) as band:
            require_system(band.file, band.grid.crs)
            values = band.at(xy, crs, smooth=False)
        if (lost := np.isnan(values)).all():
            raise ValueError(
                f"{band.file} does not overlap the points of {table.name}, or has no data at any. "
                f"In their system, {system_name(crs)}, it covers {box(band.grid.bounds(crs))}, and "
                f"they lie in {box(bounds_of(xy))}."
            )
        if lost.any():
            lines = pl.concat(chunk.lines for chunk in table.chunks()).filter(lost)
            named = listing(lines).replace("'", "")
            remarks.append(
                f"{quote(name)} is a gap in {count(len(lines), 'row')}, off {band.file} or on no "
                f"data: {next(table.chunks()).source} {named}."
            )
        if old := find_name(name, table.columns):
            remarks.append(f"Column {quote(old)} is read again, from {band.file}.")
        whole = ((values % 1 == 0) & (np.abs(values) < 2**53) | lost).all()
        columns[old or name] = _column(values).cast(pl.Int64 if whole else pl.Float64)
    return columns


def _column(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True)


def _with_columns(
    table: Table, added: dict[str, pl.Series], geometry: Geometry, remarks: list[str]
) -> Table:
    def chunks() -> Iterator[TableChunk]:
        start = 0
        for chunk in table.chunks():
            rows = slice(start, start := start + chunk.cells.height)
            yield replace(
                chunk, cells=chunk.cells.with_columns(**{n: added[n][rows] for n in added})
            )

    schema = pl.Schema({**table.schema, **{name: added[name].dtype for name in added}})
    remarks = [*table.remarks, *remarks]
    return replace(table, schema=schema, chunks=chunks, geometry=geometry, remarks=remarks)
