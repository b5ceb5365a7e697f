"""Means and totals by polygon, whose intervals carry the correlation of the cells' errors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from elmvar.estimators.across_rows import Totals
from elmvar.io.names import count
from elmvar.mapping.cells import Map
from elmvar.mapping.polygons import Polygons
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report

_PERIODS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_TOTALS_AT_ONCE = 2048  # each keeps some thousands of loadings


def zone_means(
    model: Any,
    cells: Map,
    summed: bool,
    period: str | None,
    as_columns: Callable[[Prediction], pl.DataFrame],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Σ aᵢŷᵢ / Σ aᵢ for each zone, where aᵢ is the area of cell i that lies in it.

    If ``summed`` it is Σ aᵢŷᵢ. Either is averaged over the times of each ``period``. Both frames
    have a row for each zone and period. The first describes it, and the second has its results, in
    which a flag becomes the share of the area that is extrapolating.
    """
    zones: Any = cells.zones
    areas, shares, n_pieces = np.zeros((3, len(zones.shapes)))
    for _, zone, share, area in _pieces(cells, zones):
        for sums, values in ((areas, area), (shares, share), (n_pieces, 1)):
            np.add.at(sums, zone, values)
    if not len(filled := np.flatnonzero(areas)):
        raise ValueError(f"No cell in {zones.name} has data in every raster.")

    periods, step_periods = _periods(cells.inputs.times, period)
    n_steps = np.bincount(step_periods)
    frames, done, work = [], 0, int(n_pieces.sum() * n_steps.sum())
    for start in range(0, len(filled), size := max(_TOTALS_AT_ONCE // len(n_steps), 1)):
        batch = filled[start : start + size]
        totals = Totals(model, np.arange(len(batch) * len(n_steps)))
        divisors = np.ones(len(batch)) if summed else areas[batch]
        for inputs, zone, _, area in _pieces(cells, replace(zones, shapes=zones.shapes[batch])):
            for X, index in zip(cells.at_each_time(inputs), step_periods, strict=True):
                weights = area / divisors[zone] / n_steps[index]
                totals.add(model._coded(X), weights, zone * len(n_steps) + index)
                report("Adding up", done := done + len(zone), work)
        outside = totals.extrapolating_weight * (divisors / areas[batch]).repeat(len(n_steps))
        frame = as_columns(totals.prediction())
        flags = frame.select(pl.col(pl.Boolean)).columns
        frames.append(frame.with_columns(pl.Series(name, outside.round(6)) for name in flags))

    covered = np.round(shares / zones.shapes.area.to_numpy().clip(shares + 1e-300), 6)
    rows = pl.DataFrame({"area": areas, "covered": covered}).with_row_index("zone")
    rows = rows.join(periods, how="cross", maintain_order="left_right") if periods.width else rows
    has_result = pl.Series(areas.repeat(len(n_steps)) > 0)
    positions = (has_result.cum_sum().cast(pl.Int64) - 1).set(~has_result, None)
    return rows, pl.concat(frames).select(pl.all().gather(positions))


def remarks_on_cover(rows: pl.DataFrame) -> Iterator[str]:
    """From the first frame of `zone_means`."""
    zones = rows.unique("zone")
    if empty := int((zones["area"] == 0).sum()):
        yield f"Left {count(empty, 'zone')} blank, off the map or with no data."
    if partial := int((zones["covered"] < 0.99).sum()) - empty:
        yield (
            f"The map has data for only part of {count(partial, 'zone')}. The results are for that "
            "part, whose share is in the column 'covered'."
        )


def _pieces(cells: Map, zones: Polygons) -> Iterator[tuple[pl.DataFrame, Array, Array, Array]]:
    """Window by window, each part of a cell in a zone: its inputs, zone, share and area."""
    for window in cells.grid.windows():
        zone, cell, share = zones.cover(window)
        if len(zone) and (kept := (read := cells.cells(window, cell)).valid.ravel()[cell]).any():
            zone, cell, share = zone[kept], cell[kept], share[kept]
            area = share * cells.grid.areas(*(axis[cell] for axis in window.indices()))
            yield read.inputs[np.cumsum(read.valid)[cell] - 1], zone, share, area


def _periods(times: pl.Series | None, period: str | None) -> tuple[pl.DataFrame, Array]:
    """Each period's first day and number of steps, and each step's period."""
    if times is None or period is None:
        return pl.DataFrame(), np.zeros(1 if times is None else len(times), dtype=int)
    starts = times.dt.truncate(_PERIODS[period]).dt.date().to_numpy()
    firsts, positions, counts = np.unique(starts, return_inverse=True, return_counts=True)
    return pl.DataFrame({period: firsts, "steps": counts}), positions
