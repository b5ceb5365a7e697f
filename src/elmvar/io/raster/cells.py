"""A model's inputs at every cell of a grid, one window at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from elmvar.io.gaps import missing_codes
from elmvar.io.matching import ModelColumns
from elmvar.io.names import quote
from elmvar.io.notes import Reading
from elmvar.io.raster.grid import Grid, Window
from elmvar.io.raster.reading import Band, BandSource
from elmvar.io.readings import ColumnReader
from elmvar.io.table import Chunk
from elmvar.runtime.backend import Array

_EXACT_INTEGERS = 2**53  # in a float


@dataclass(frozen=True)
class MapInputs:
    """Each input of the model is in one of the three."""

    rasters: dict[str, BandSource]
    constants: dict[str, pl.Series]  # of one typed value
    axes: dict[str, int]  # 0 for the input that is x, and 1 for y
    lonlat: bool  # the axes are longitude and latitude, whatever the grid is in


@dataclass(frozen=True)
class Cells:
    """The cells of one window that have every input."""

    window: Window
    valid: Array  # (rows, columns)
    inputs: pl.DataFrame  # one row for each valid cell
    X: Any  # ``inputs``, ready for the model


def read_cells(
    model: ModelColumns, grid: Grid, inputs: MapInputs, bands: Mapping[str, Band]
) -> Iterator[Cells]:
    """Every window of the grid. ``bands`` are the open ``inputs.rasters``."""
    codes = missing_codes(model.missing)
    for window in grid.windows():
        typed = {n: _typed(n, model.inputs[n], band, window, codes) for n, band in bands.items()}
        rows, columns = window.indices()
        valid = np.ones(len(rows), dtype=bool)
        for values in typed.values():
            valid &= values.is_not_null().to_numpy()
        centres = np.array(grid.locate(rows + 0.5, columns + 0.5))
        if inputs.lonlat and valid.any():  # the empty corners of a world map are off the globe
            centres[:, valid] = grid.in_degrees(*centres[:, valid])
            valid &= np.isfinite(centres).all(axis=0)
        typed |= {name: pl.Series(centres[axis]) for name, axis in inputs.axes.items()}
        typed |= {name: one.new_from_index(0, len(rows)) for name, one in inputs.constants.items()}
        frame = pl.DataFrame({name: typed[name] for name in model.inputs}).filter(valid)
        yield Cells(window, valid.reshape(window.shape), frame, model.for_model(frame))


def _typed(name: str, reading: Reading, band: Band, window: Window, codes: list[float]) -> Any:
    values = band.read(window, codes)
    cells = pl.Series(name, values, nan_to_null=True)
    if reading.kind == "number":
        return cells
    if reading.kind == "boolean":
        fits, need = (values == 0) | (values == 1), "is yes or no, so it needs 1 or 0"
    else:
        fits = (values == np.round(values)) & (np.abs(values) < _EXACT_INTEGERS)
        need = "is a category, so it needs whole class codes"
    rows, columns = window.indices()
    if (wrong := ~fits & ~np.isnan(values)).any():
        at = np.argmax(wrong)
        raise ValueError(
            f"{band.file} has {values[at]:g} at row {rows[at]}, column {columns[at]} (counted "
            f"from 0), but {quote(name)} {need}. Resample such a raster by nearest neighbour."
        )
    # Through the tables' own reader, so that class codes are spelt as in training.
    chunk = Chunk(cells.cast(pl.Int64).to_frame(), pl.Series(rows), "row")
    return ColumnReader(name, reading).read(chunk)
