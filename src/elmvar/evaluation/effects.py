"""Each input's effect: the prediction as that input moves and the others stay as in one row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from elmvar.evaluation.scores import MOST_CATEGORIES, commonest
from elmvar.explanation.black_box import slices
from elmvar.plot.style import SCALE_QUANTILES
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array

_GRID_POINTS = 40
_GRID_CELLS = 200_000_000  # in all the rows predicted, so that a wide table gets fewer points
_OTHER_LABEL = 0.25  # as far from the middle as a number at its quartile


@dataclass(frozen=True)
class Effect:
    """The true average along one input, with its confidence band."""

    values: pl.Series
    mean: Array
    lower: Array
    upper: Array
    extrapolating: Array


def typical_row(inputs: pl.DataFrame) -> pl.DataFrame:
    """The real row nearest the columns' medians, which together may be an impossible row."""
    distance = np.zeros(inputs.height)
    for column in inputs:
        if column.dtype in (pl.String, pl.Boolean):
            off = _OTHER_LABEL * ~column.is_in(commonest(column, 1)).fill_null(False).to_numpy()
        else:
            off = np.abs(column.rank().to_numpy() / max(column.count(), 1) - 0.5)
        distance += np.where(column.is_null().to_numpy(), 1, off) ** 2
    return inputs.slice(int(distance.argmin()), 1)


def effects_by_target(
    predict: Callable[[pl.DataFrame], Prediction],
    inputs: pl.DataFrame,
    level: float,
    n_targets: int,
) -> list[list[Effect]]:
    """For each target, the effects of the inputs that vary."""
    row = typical_row(inputs)
    n_points = int(np.clip(_GRID_CELLS // inputs.width**2, 3, _GRID_POINTS))
    grids = [grid for column in inputs if len(grid := _grid(column, n_points)) > 1]
    effects: list[list[Effect]] = [[] for _ in range(n_targets)]
    for part in slices(len(grids), n_points * inputs.width):
        some = grids[part]
        prediction = predict(_moved(row, some))
        curves = (prediction.mean, *prediction.interval(level, kind="confidence"))
        ends = np.cumsum([len(grid) for grid in some])
        for grid, end in zip(some, ends, strict=True):
            rows = slice(end - len(grid), end)
            for target, of_one in enumerate(effects):
                mean, lower, upper = (c.reshape(len(c), -1)[rows, target] for c in curves)
                of_one.append(Effect(grid, mean, lower, upper, prediction.extrapolating[rows]))
    return effects


def _moved(row: pl.DataFrame, grids: list[pl.Series]) -> pl.DataFrame:
    """Copies of ``row`` in which each grid in turn takes the place of its column."""
    copies, start = row[[0] * sum(map(len, grids))], 0
    for grid in grids:
        moved = copies[grid.name].scatter(np.arange(start, start + len(grid)), grid)
        copies, start = copies.with_columns(moved), start + len(grid)
    return copies


def _grid(column: pl.Series, n_points: int) -> pl.Series:
    present = column.drop_nulls()
    if column.dtype == pl.String:
        return pl.Series(column.name, commonest(column, MOST_CATEGORIES), pl.String)
    if present.n_unique() <= n_points:
        return present.unique().sort()
    numbers = present.to_physical().to_numpy()
    low, high = np.quantile(numbers, SCALE_QUANTILES, method="nearest")
    low, high = (low, high) if low < high else (numbers.min(), numbers.max())
    even = pl.Series(column.name, np.linspace(low, high, n_points))
    if column.dtype == pl.Float64:
        return even
    times = even.cast(pl.Int64).cast(column.dtype)
    whole_days = (present.dt.truncate("1d") == present).all()
    return times.dt.round("1d").unique().sort() if whole_days else times
