"""A model's predictions for one target: along a line through the inputs, and against y."""

import warnings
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
from elmvar.explanation.black_box import fitted
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array


@dataclass(frozen=True)
class Sweep:
    """Evenly spaced values of one input, with each other input copied from a row of X."""

    model: Estimator
    column: int
    coded: Array  # X as the model codes it, (n, d)
    held_rows: Array  # the row that gives each input its value, (d,)
    grid: Array  # (k,)

    @staticmethod
    def of(model: Any, X: Any, along: int | str | None, at: int | None, n_points: int) -> "Sweep":
        """Without ``at``, a number is held at its median, and a class at its commonest value."""
        coded = np.concatenate(list(fitted(model)._coded(X)), dtype=float)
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
        values = np.unique(coded[~np.isnan(coded[:, column]), column])
        if len(values) < 2:
            raise ValueError(
                f"Input {labels[column]!r} does not vary in X. Give rows that span its range."
            )
        if at is None:
            held = [_typical_row(*pair) for pair in zip(coded.T, kinds, strict=True)]
        elif check_count("at", at, at_least=0) < len(coded):
            held = [at] * len(kinds)
        else:
            raise ValueError(f"at={at} is not a row of X, which has {len(coded):,} rows.")
        grid = np.linspace(values[0], values[-1], check_count("n_points", n_points, at_least=2))
        return Sweep(model, column, coded, np.array(held), grid)

    @property
    def name(self) -> str:
        return self.model._layout.labels[self.column]

    @property
    def x(self) -> Array:
        return self.decoded(self.grid)

    def decoded(self, values: Array) -> Array:
        """Values of the moving input as the user gave them: dates are dates again."""
        if self.model._layout.kinds[self.column] != DATE:
            return values
        return (values * MICROSECONDS_A_DAY).round().astype("datetime64[us]")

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
        edges = np.concatenate(
            [self.grid[:1], (self.grid[1:] + self.grid[:-1]) / 2, self.grid[-1:]]
        )
        return edges[:-1], edges[1:]

    def prediction(self) -> Prediction:
        """The model's prediction at each point of the grid."""
        return self.model._prediction(self.model._moments(iter([self.rows(self.grid)]), "moments"))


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


def one_target(prediction: Prediction, target: int | str) -> tuple[Prediction, str]:
    """The chosen target's prediction, with flat arrays, and its name."""
    chosen = prediction._targets[_target_position(prediction, target)]
    return Prediction._of([chosen], flat=True), chosen.name


def observations(y: Any, prediction: Prediction, target: int | str, n_rows: int | None) -> Array:
    """The chosen target's column of ``y``, which has the prediction's rows or else ``n_rows``."""
    column = _target_position(prediction, target)
    shape = (n_rows or len(prediction.mean), len(prediction._targets))
    values = np.asarray(y, dtype=float)
    if values.shape != shape and (values.shape, shape[1]) != (shape[:1], 1):
        wanted = shape if shape[1] > 1 else shape[:1]
        raise ValueError(f"y must have shape {wanted}, not {values.shape}.")
    observed = values.reshape(shape)[:, column]
    if not np.isfinite(observed).all():
        raise ValueError("y holds NaN or infinity. Leave those rows out.")
    return observed


def coverage_curve(observed: Array, prediction: Prediction, levels: Array) -> Array:
    """The share of the observations inside the prediction interval of each level."""
    with warnings.catch_warnings():
        # The curve is itself the test of levels that the training rows could not support.
        warnings.filterwarnings("ignore", "So few independent training rows")
        bounds = (prediction.interval(level) for level in levels.tolist())
        return np.array([np.mean((low <= observed) & (observed <= high)) for low, high in bounds])


def chance_coverage(levels: Array, n_rows: int) -> tuple[Array, Array]:
    """Where exact intervals' coverage of ``n_rows`` independent rows falls 95% of the time."""
    low, high = binom.interval(0.95, n_rows, levels)
    return low / n_rows, high / n_rows


def _target_position(prediction: Prediction, target: int | str) -> int:
    if not isinstance(prediction, Prediction):
        raise TypeError("prediction must be a Prediction, from model.predict_distribution(X).")
    return position("target", target, [each.name for each in prediction._targets])
