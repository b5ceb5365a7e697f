"""A line through a model's inputs, along which its predictions and its neurons are followed."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from scipy.stats import binom

from elmvar.checks import check_choice, check_count
from elmvar.data.columns import DATE, NUMBER, as_table
from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.estimators.base import Estimator
from elmvar.explanation.black_box import coded, fitted, prediction_at
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array

POINTS = 501  # along the moving input


@dataclass(frozen=True)
class Sweep:
    """Evenly spaced values of one input, with each other input copied from a row of X."""

    model: Estimator
    column: int
    coded: Array  # X as the model codes it, (n, d)
    held_rows: Array  # the row that gives each input its value, (d,)
    grid: Array  # (k,)

    @staticmethod
    def of(
        model: Any, X: Any, along: int | str | None, at: int | None, n_points: int = POINTS
    ) -> "Sweep":
        """Without ``at``, a number is held at its median, and a class at its commonest value."""
        rows = coded(fitted(model), X)
        labels, kinds = model._layout.labels, model._layout.kinds
        if along is None and len(labels) > 1:
            example = next((i for i, kind in enumerate(kinds) if kind in (NUMBER, DATE)), 0)
            raise ValueError(
                f"The model has {len(labels)} inputs. Choose one by name or position, as in "
                f"along={labels[example]!r}."
            )
        column = position("along", 0 if along is None else along, labels)
        if kinds[column] not in (NUMBER, DATE):
            raise ValueError(
                f"Input {labels[column]!r} is of kind {kinds[column]!r}, so there is no line along "
                "it. Choose a number or a date."
            )
        values = np.unique(rows[~np.isnan(rows[:, column]), column])
        if len(values) < 2:
            raise ValueError(
                f"Input {labels[column]!r} does not vary in X. Give rows that span its range."
            )
        if at is None:
            held = [_typical_row(*pair) for pair in zip(rows.T, kinds, strict=True)]
        elif check_count("at", at, at_least=0) < len(rows):
            held = [at] * len(kinds)
        else:
            raise ValueError(f"at={at} is not a row of X, which has {len(rows):,} rows.")
        grid = np.linspace(values[0], values[-1], check_count("n_points", n_points, at_least=2))
        return Sweep(model, column, rows, np.array(held), grid)

    @property
    def name(self) -> str:
        return self.model._layout.labels[self.column]

    @property
    def x(self) -> Array:
        return self.decoded(self.grid)

    def decoded(self, values: Array) -> Array:
        return decoded(values, self.model._layout.kinds[self.column])

    def rows(self, values: Array) -> Array:
        """Coded rows with the moving input at ``values``: (k,) -> (k, d)."""
        held = self.coded[self.held_rows, np.arange(len(self.held_rows))]
        rows = np.tile(held, (len(values), 1))
        rows[:, self.column] = values
        return rows

    def rows_like(self, X: Any, values: Array) -> Any:
        """`rows`, not coded: an array or a frame, whichever ``X`` is."""
        table = as_table(X.collect() if is_polars_lazyframe(X) else X)
        moving = self.decoded(values)
        if isinstance(table, np.ndarray):
            if table.dtype.kind in "biuf":
                return self.rows(values)
            held = table[self.held_rows, np.arange(table.shape[1])].astype(object)
            rows = np.tile(held, (len(values), 1))
            rows[:, self.column] = moving
            return rows
        backend = nw.get_native_namespace(table)
        columns = {
            series.name: nw.maybe_reset_index(series[[int(row)] * len(values)])
            for series, row in zip(table.iter_columns(), self.held_rows, strict=True)
        }
        name = table.columns[self.column]
        columns[name] = nw.new_series(name, moving, backend=backend)
        return nw.from_dict(columns, backend=backend).to_native()

    def neighbours(self) -> tuple[Array, Array]:
        """Half a step either side of the grid, within its range.

        A difference over these spans counts each jump of a hard-limit neuron exactly once.
        """
        edges = np.r_[self.grid[0], (self.grid[1:] + self.grid[:-1]) / 2, self.grid[-1]]
        return edges[:-1], edges[1:]

    def prediction(self) -> Prediction:
        return prediction_at(self.model, self.rows(self.grid))


def decoded(values: Array, kind: str) -> Array:
    """Coded values of a number or a date as the user gave them."""
    return (values * MICROSECONDS_A_DAY).round().astype("M8[us]") if kind == DATE else values


def position(argument: str, choice: Any, names: Sequence[str]) -> int:
    """Where ``choice``, a name or a position, lies among ``names``."""
    if isinstance(choice, Integral) and not isinstance(choice, bool):
        if not 0 <= int(choice) < len(names):
            raise ValueError(f"{argument} must be from 0 to {len(names) - 1}, not {choice}.")
        return int(choice)
    check_choice(argument, choice, names)
    return names.index(choice)


def _typical_row(values: Array, kind: str) -> int:
    present = np.flatnonzero(~np.isnan(values))
    if not len(present):
        return 0
    if kind in (NUMBER, DATE):
        return int(present[np.argsort(values[present])[(len(present) - 1) // 2]])
    _, first, counts = np.unique(values[present], return_index=True, return_counts=True)
    return int(present[first[counts.argmax()]])


def chance_coverage(levels: Array, n_rows: int) -> tuple[Array, Array]:
    """Where exact intervals' coverage of ``n_rows`` independent rows falls 95% of the time."""
    low, high = binom.interval(0.95, n_rows, levels)
    return low / n_rows, high / n_rows
