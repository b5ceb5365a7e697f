"""Means and totals by polygon, whose intervals carry the correlation of the cells' errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from elmvar.estimators.across_rows import Totals
from elmvar.io.columns.column_types import remarks_on_codes
from elmvar.io.names import count
from elmvar.mapping.cells import Map
from elmvar.mapping.polygons import Polygons
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report

_PERIODS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}


@dataclass(frozen=True)
class ZoneMeans:
    rows: pl.DataFrame  # each ``zone`` and period, with the place of its ``result`` if it has one
    prediction: Prediction
    extrapolating: Array  # each result's share of such cells, by area
    remarks: list[str]


def zone_means(model: Any, cells: Map, summed: bool, period: str | None) -> ZoneMeans:
    """Σ aᵢŷᵢ / Σ aᵢ for each zone, where aᵢ is the area of cell i that lies in it.

    If ``summed`` it is Σ aᵢŷᵢ. Either is averaged over the times of each ``period``. Memory grows
    with the zones and periods, and not with the cells.
    """
    zones: Any = cells.zones
    areas, shares = np.zeros((2, len(zones.shapes)))
    n_pieces, remarks = 0, []
    for inputs, zone, share, area in _pieces(cells, zones):
        np.add.at(areas, zone, area)
        np.add.at(shares, zone, share)
        n_pieces, remarks = n_pieces + len(zone), remarks or list(remarks_on_codes(inputs))
    if not (filled := areas > 0).any():
        raise ValueError(f"No cell in {zones.name} has data in every raster.")

    periods, step_periods = _periods(cells.inputs.times, period)
    n_steps, n_periods = np.bincount(step_periods), step_periods.max() + 1
    first_result = (np.cumsum(filled) - 1) * n_periods
    outside = np.zeros(filled.sum() * n_periods)
    totals, done = Totals(model, np.arange(len(outside))), 0
    for inputs, zone, _, area in _pieces(cells, zones):
        for X, index in zip(cells.at_each_time(inputs), step_periods, strict=True):
            results, weights = first_result[zone] + index, area / n_steps[index]
            totals.add(model._coded(X), weights / (1 if summed else areas[zone]), results)
            flags = model.predict_distribution(X).extrapolating
            np.add.at(outside, results, flags * weights / areas[zone])
            report("Adding up", done := done + len(zone), n_pieces * len(step_periods))

    covered = np.round(shares / zones.shapes.area.to_numpy().clip(shares + 1e-300), 6)
    rows = pl.DataFrame({"area": areas, "covered": covered}).with_row_index("zone")
    rows = rows.join(periods, how="cross", maintain_order="left_right") if periods.width else rows
    result = pl.Series("result", np.cumsum(filled.repeat(n_periods)) - 1)
    rows = rows.with_columns(result.set(rows["area"] == 0, None))
    if empty := int((~filled).sum()):
        remarks.append(f"Left {count(empty, 'zone')} blank, off the map or with no data.")
    if partial := int((filled & (covered < 0.99)).sum()):
        remarks.append(
            f"The map has data for only part of {count(partial, 'zone')}. The results are for that "
            "part, whose share is in the column 'covered'."
        )
    return ZoneMeans(rows, totals.prediction(), outside.round(6), remarks)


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
