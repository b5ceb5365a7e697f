"""Every so many cells of a map, kept while it is written, for a picture."""

import numpy as np

from elmvar.io.raster.grid import Grid, Window
from elmvar.runtime.backend import Array

_PIXELS = 600  # a little more than a panel of the picture is wide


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
        rows, own_rows = _within(self._rows, window.rows)
        columns, own_columns = _within(self._columns, window.columns)
        self.bands[:, rows[:, None], columns] = bands[:, own_rows[:, None], own_columns]

    def corners(self) -> tuple[Array, Array]:
        """The x and y of the corners of the kept cells, each stretched up to the next."""
        rows = np.append(self._rows, self._grid.height)
        return self._grid.locate(rows[:, None], np.append(self._columns, self._grid.width))


def _within(kept: Array, span: range) -> tuple[Array, Array]:
    """Which of ``kept`` lie in ``span``, and where in it."""
    inside = np.flatnonzero((span.start <= kept) & (kept < span.stop))
    return inside, kept[inside] - span.start
