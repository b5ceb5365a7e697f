"""A model's inputs at every cell of a grid: from rasters, coordinates and constants."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elmvar.data.columns import as_days
from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.data.points import convert, require_system, system
from elmvar.data.suspects import spelt
from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader, missing_codes
from elmvar.io.columns.column_types import remarks_on_codes
from elmvar.io.columns.matching import MatchedTable, ModelColumns, open_for_model
from elmvar.io.columns.notes import Reading
from elmvar.io.limits import SAFE_DIGITS
from elmvar.io.names import listing, printable, quote, require_name, split_assignment
from elmvar.io.table.chunks import Geometry, TableChunk
from elmvar.mapping.grid import MAX_CUBE_CELLS, TILE, TOLERANCE, Grid, Window
from elmvar.mapping.layers import write_layer
from elmvar.mapping.polygons import Polygons
from elmvar.mapping.rasters import Band, BandSource, open_band
from elmvar.runtime.backend import Array

_CANDIDATE_TIMES = 8  # at which each site of a network is offered; more would leave fewer sites
_EXAMPLES = {
    "number": "a number such as 2.5",
    "date": "a date such as 2024-03-31",
    "boolean": "yes or no",
    "text": "a category",
}


@dataclass(frozen=True)
class MapInputs:
    """Each input of the model is in one of the first three."""

    rasters: dict[str, BandSource]
    constants: dict[str, pl.Series]  # of one typed value, unless they are the ``times``
    axes: dict[str, int]  # 0 for the input that is x, and 1 for y
    crs: str | None  # of the axes, whatever the grid is in
    sites: Grid | None  # one cell, which is the box round the training sites
    times: pl.Series | None  # the steps of a range, under their input's name

    @property
    def n_steps(self) -> int:
        return 1 if self.times is None else len(self.times)


@dataclass(frozen=True)
class Cells:
    """The cells of one window that have every input."""

    window: Window
    valid: Array  # (rows, columns)
    inputs: pl.DataFrame  # one row for each valid cell, at the first time


@dataclass(frozen=True)
class Map:
    """A grid, with the open sources of its cells' inputs."""

    model: ModelColumns
    inputs: MapInputs
    grid: Grid
    bands: Mapping[str, Band]
    mask: Polygons | None
    zones: Polygons | None
    suspects: list[str] = field(default_factory=list)  # remarks on values that may be codes

    def cells(self, window: Window, wanted: Array | None = None) -> Cells:
        """The window's cells that have data, among the ``wanted`` positions if those are given."""
        rows, columns = window.indices()
        valid = np.isin(np.arange(len(rows)), wanted) if wanted is not None else rows >= 0
        if self.mask:
            valid &= self.mask.holding_centres(window)
        centres = np.array(self.grid.locate(rows[valid] + 0.5, columns[valid] + 0.5))
        typed = {}
        for name, band in self.bands.items():
            reading = self.model.inputs[name]
            values = band.at(centres, self.grid.crs, smooth=reading.kind == "number")
            typed[name] = typed_cells(pl.Series(name, values), reading, band.file)
        if not self.suspects:
            self.suspects.extend(remarks_on_codes(pl.DataFrame(typed)))
        placed = convert(centres, self.grid.crs, self.inputs.crs)
        for name, axis in self.inputs.axes.items():
            typed[name] = pl.Series(placed[axis], nan_to_null=True)
        for name, constant in self.inputs.constants.items():
            typed[name] = constant.new_from_index(0, centres.shape[1])
        frame = pl.DataFrame({name: typed[name] for name in self.model.inputs})
        valid[valid] = whole = frame.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        return Cells(window, valid.reshape(window.shape), frame.filter(whole))

    def at_each_time(self, inputs: pl.DataFrame) -> Iterator[Any]:
        """The rows, ready for the model, at one step after another."""
        times = self.inputs.times
        for step in range(self.inputs.n_steps):
            if times is not None:
                inputs = inputs.with_columns(times.new_from_index(step, inputs.height))
            yield self.model.for_model(inputs)

    def remarks(self) -> Iterator[str]:
        """What was done to the rasters, and what had to be assumed. Ask once the cells are read."""
        yield from self.suspects
        for name, band in self.bands.items():
            if band.codes_met:
                codes = ", ".join(map(spelt, sorted(band.codes_met)))
                yield f"Took {codes} in {band.file} for no data."
            if not self.grid.is_like(band.grid):
                is_number = self.model.inputs[name].kind == "number"
                way = "bilinearly" if is_number else "by nearest cell"
                yield f"Resampled {band.file} to the map's grid, {way}."
        if not self.grid.crs:
            yield "The map has no coordinate system, as none was given."
        elif self.inputs.sites and not self.inputs.crs:
            yield (
                "The model has no coordinate system, so its samples are taken to be in the map's. "
                "fit --crs gives it one."
            )


@contextmanager
def open_map(
    model: ModelColumns,
    inputs: MapInputs,
    like: Path | None = None,
    mask: Path | None = None,
    zones: Path | None = None,
    extent: tuple[float, ...] | None = None,
    resolution: float | None = None,
    crs: str | None = None,
) -> Iterator[Map]:
    """The grid is that of ``like`` or of the first raster, with any of the last three changed.

    Without a raster it covers the polygons, or else the training sites.
    """
    if not (inputs.rasters or inputs.axes):
        raise ValueError("Every input is a constant, so all the cells would be the same.")
    crs = system(crs)
    clip, regions = (Polygons.read(path, crs) if path else None for path in (mask, zones))
    with ExitStack() as stack:
        bands = {}
        for name, source in inputs.rasters.items():
            band = stack.enter_context(open_band(name, source, crs, missing_codes(model.missing)))
            if model.known:
                column = list(model.inputs).index(name)
                band = replace(band, are_codes=partial(model.known.are_codes, first=column))
            bands[name] = band
        files = [stack.enter_context(open_band("", BandSource(like, 1), crs))] if like else []
        files += bands.values()
        for band in files:
            if band.grid.transform.is_identity and (inputs.axes or band.grid != files[0].grid):
                raise ValueError(f"{band.file} is not georeferenced, so it gives no coordinates.")
            if inputs.crs or any(other.grid.crs for other in files):
                require_system(band.file, band.grid.crs)
        outline: Any = files[0].grid if files else clip or regions or inputs.sites
        if not (outline or extent):
            raise ValueError(
                "With no raster, the map needs a grid. Give --extent XMIN YMIN XMAX YMAX, and "
                "--resolution and --crs if you like."
            )
        crs = crs or (outline.crs if files or (not inputs.crs and outline) else inputs.crs)
        if files and (extent, resolution, crs) == (None, None, outline.crs):
            grid = outline
        else:
            grid = Grid.covering(extent or outline.bounds(crs), resolution, crs, inputs.n_steps > 1)
        grid.check_size(inputs.n_steps)
        for band in bands.values():
            grid.require_overlap(band.grid, band.file)
        if inputs.sites and not extent:
            # As far again as the sites reach, on each side, so that a map can be made in parts.
            near = np.ravel(inputs.sites.locate(np.r_[2, -1], np.r_[-1, 2]), order="F")
            advice = " To map there all the same, give --extent."
            grid.require_overlap(Grid.box(near, inputs.crs), "The samples' region", advice)
        yield Map(model, inputs, grid, bands, clip and clip.on(grid), regions and regions.on(grid))


@contextmanager
def open_candidates(
    model: Any,
    columns: ModelColumns,
    held: Mapping[str, Any],
    mask: Path | None,
    options: ReadOptions,
) -> Iterator[MatchedTable]:
    """A map's cells as a layer of points: all, or a random `TILE` × `TILE` rows of a large one.

    Inputs without a raster are ``held`` at a list of one value, or for times, a pair of ends. Those
    are by default the record's own.
    """
    placement, given = model._record.placement, [*options.raster]
    for column, *ends in placement.periods[:1] if placement.coordinates else ():
        name = model._layout.labels[column]
        is_date = columns.inputs[name].kind == "date"
        held = {name: tuple(_as_dates(np.array(ends)) if is_date else ends), **held}
    for name, values in held.items():
        if not (isinstance(values, tuple) or (isinstance(values, list) and len(values) == 1)):
            raise ValueError(f"With a map's cells as candidates, {quote(name)} takes one value.")
        given.append(f"{name}={'..'.join(map(str, values))}")
    columns = replace(columns, missing=(*columns.missing, *options.missing))
    inputs = assign_inputs(
        model, columns, given, forms="--raster NAME=FILE.tif or --levels NAME=VALUE"
    )
    if inputs.times is not None:
        spread = np.linspace(0, inputs.n_steps - 1, min(inputs.n_steps, _CANDIDATE_TIMES))
        inputs = replace(inputs, times=inputs.times[spread.round().astype(int)])
    kept, keys, rng = pl.DataFrame(), np.zeros(0), np.random.default_rng(0)
    with open_map(columns, inputs, mask=mask, crs=options.crs) as map_:
        grid = map_.grid
        require_system("The map of candidates", grid.crs)
        for cells in map(map_.cells, grid.windows()):
            x, y = grid.locate(*np.array(cells.window.indices())[:, cells.valid.ravel()] + 0.5)
            points = pl.format("POINT ({} {})", pl.Series(x), pl.Series(y))
            kept = kept.vstack(cells.inputs.with_columns(geometry=points))
            keys = np.append(keys, rng.random(len(x)))
            chosen = np.sort(np.argsort(keys)[: TILE**2 // inputs.n_steps + 1])
            kept, keys = kept[chosen], keys[chosen]
    if kept.is_empty():
        raise ValueError("No cell has data in every raster, so there are no candidates.")
    remarks = list(map_.remarks())
    if (times := inputs.times) is not None:
        if times.dtype == pl.Datetime and (times.dt.truncate("1d") == times).all():
            times = times.dt.date()
        remarks.append(
            f"The candidates are {kept.height:,} sites, each at {len(times)} times from {times[0]} "
            f"to {times[-1]}. A site is picked for that whole span."
        )
        kept = kept.drop(times.name).join(times.to_frame(), how="cross")
    with tempfile.TemporaryDirectory(prefix="elmvar-") as folder:
        path = Path(folder, "cells.parquet")
        write_layer([kept.drop(*inputs.axes)], path, Geometry("geometry", grid.crs))
        with open_for_model(path, columns, ReadOptions()) as table:
            table.remarks = remarks
            yield table


def typed_cells(cells: pl.Series, reading: Reading, source: str) -> pl.Series:
    """Through the tables' own reader, so that class codes are spelt as in training."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        if reading.kind == "number":
            return cells
        if reading.kind == "boolean":
            fits, need = (cells == 0) | (cells == 1), "is yes or no, so it needs 1 or 0"
        else:
            fits = (cells == cells.round()) & (cells.abs() < 10**SAFE_DIGITS)
            need = "is a category, so it needs whole class codes"
        if len(wrong := cells.filter(~fits)):
            raise ValueError(f"{source} has {wrong[0]:g}, but {quote(cells.name)} {need}.")
        cells = cells.cast(pl.Int64)
    chunk = TableChunk(cells.to_frame(), pl.int_range(len(cells), eager=True), f"{source}, cell")
    return ColumnReader(cells.name, reading).read(chunk)


def assign_inputs(
    model: Any,
    columns: ModelColumns,
    given: Sequence[str],
    x: str | None = None,
    y: str | None = None,
    forms: str = "NAME=FILE.tif or NAME=VALUE",
) -> MapInputs:
    """``given`` holds ``NAME=FILE.tif``, ``NAME=VALUE`` and ``NAME=FIRST..LAST``. The model's
    coordinates are the default for ``x`` and ``y``. ``forms`` is how the user gives inputs."""
    names = list(columns.inputs)
    origins: dict[str, BandSource | pl.Series | int] = {}
    named: list[tuple[str, BandSource | str | int]]
    named = [(name, axis) for axis, name in enumerate((x, y)) if name is not None]
    for text in given:
        if not (split := split_assignment(text, names)) or not split[1]:
            raise ValueError(
                f"Give each input as NAME=VALUE or NAME=FILE.tif, not {quote(text)}. "
                f"The model's inputs are {listing(names)}."
            )
        named.append((split[0], BandSource.parse(split[1]) or split[1]))
    for typed, origin in named:
        name = require_name(typed, names, "The model", "input")
        if name in origins:
            raise ValueError(f"The input {quote(name)} is given twice.")
        origins[name] = _checked(model, columns, name, origin)
    place = columns.axes  # a third coordinate, such as a depth, is an input like any other
    for axis, name in enumerate(place):
        if (x, y)[axis] is None:
            origins.setdefault(name, axis)
    if absent := [name for name in names if name not in origins]:
        advice = "fit with --ignore" if place else "name coordinates with --x and --y"
        raise ValueError(
            f"The model also needs {listing(absent)}. Give {forms} for each, or {advice}."
        )
    axes = {name: origin for name, origin in origins.items() if isinstance(origin, int)}
    is_level = [axes.get(name) for name in place] == [0, 1]  # not a section through the depth
    if (times := [o for o in origins.values() if isinstance(o, pl.Series) and o.name])[1:]:
        raise ValueError("Only one input can be given a range.")
    extent = model._record.placement.extent
    return MapInputs(
        rasters={n: origin for n, origin in origins.items() if isinstance(origin, BandSource)},
        constants={n: origin for n, origin in origins.items() if isinstance(origin, pl.Series)},
        axes=axes,
        crs=columns.crs if is_level else None,
        sites=Grid.box(extent, columns.crs) if is_level and extent else None,
        times=times[0] if times else None,
    )


def _checked(model: Any, columns: ModelColumns, name: str, origin: BandSource | str | int) -> Any:
    kind = columns.inputs[name].kind
    if isinstance(origin, str):
        first, _, last = origin.partition("..") if kind != "text" else (origin, "", "")
        ends = [_constant(columns, name, end) for end in (first, last)[: 1 + bool(last)]]
        return _steps(model, pl.concat(ends)) if last else ends[0].alias("")
    if isinstance(origin, int) and kind != "number":
        raise ValueError(f"{quote(name)} is not a number in the model, so not a coordinate.")
    if kind == "date":
        raise ValueError(
            f"The model takes dates in {quote(name)}, which a raster cannot hold. Give one for "
            f"the whole map, as in {printable(name)}=2024-03-31."
        )
    return origin


def _constant(columns: ModelColumns, name: str, text: str) -> pl.Series:
    """One value, read just as `predict` would read it in a table."""
    reading = columns.inputs[name]
    problem = (
        f"{quote(name)} needs a GeoTIFF or {_EXAMPLES[reading.kind]}, and {quote(text)} is neither."
    )
    with tempfile.TemporaryDirectory(prefix="elmvar-") as folder:
        pl.DataFrame({name: [text]}).write_parquet(path := Path(folder, "constant.parquet"))
        alone = replace(columns, inputs={name: reading}, axes=())
        try:
            with open_for_model(path, alone, ReadOptions()) as table:
                value = next(iter(table)).inputs[name]
        except ValueError as error:
            raise ValueError(problem) from error
    if value.has_nulls():
        raise ValueError(problem)
    return value


def _steps(model: Any, ends: pl.Series) -> pl.Series:
    """Every step of the record's spacing between the two ``ends``, which are included."""
    placement, is_date = model._record.placement, ends.dtype == pl.Datetime
    steps = placement.panel.steps if placement.panel else placement.steps
    if not steps or model._layout.labels[placement.periods[0][0]] != ends.name:
        raise ValueError(
            f"The model knows no steps of time in {quote(ends.name)}, so give it one value. If it "
            "is the model's date, fit the model again."
        )
    first, last = as_days(ends.to_numpy()) if is_date else ends.to_numpy()
    start, stop = steps.numbers(np.array([first, last]))
    if stop - start > MAX_CUBE_CELLS // TILE:  # too many for even one row of cells
        raise ValueError(f"That range has {stop - start + 1:,} steps. Make the map in parts.")
    times, slack = steps.times(np.arange(start - 1, stop + 2)), TOLERANCE * steps.size
    if steps.day is not None:  # any of a month's days stands for it
        times = times[1:-1]
    elif is_date and steps.size >= 1:  # and any of a day's hours
        times = times[(np.floor(first) - slack <= times) & (times < np.floor(last) + 1 - slack)]
    else:
        times = times[(first - slack <= times) & (times <= last + slack)]
    if not len(times):
        raise ValueError(f"None of the record's steps lies between {ends[0]} and {ends[1]}.")
    return pl.Series(ends.name, _as_dates(times) if is_date else times)


def _as_dates(days: Array) -> Array:
    """To the millisecond, which hides the rounding error of days since 1970."""
    return np.asarray(np.round(days * MICROSECONDS_A_DAY, -3).astype("M8[us]"))
