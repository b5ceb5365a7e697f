"""What users give to ``fit`` and ``predict``, checked and turned into blocks."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, get_args

import narwhals as nw
import numpy as np

from elmvar.data.columns import (
    BOOLEAN,
    DATE,
    NUMBER,
    TEXT,
    DurationUnit,
    as_days,
    as_table,
    column_names,
    disguised_as_text,
    encode,
    encode_column,
    time_zones,
)
from elmvar.data.kinds import Kind
from elmvar.data.points import XY, has_points, system
from elmvar.data.sources import Batch, Chunk
from elmvar.runtime.backend import Array

MAX_INPUTS = 10_000
LARGEST = 1e100  # squares and their sums must stay finite
DATE_PARTS = {
    "year": "yr yy yyyy",
    "quarter": "qtr q",
    "month": "mon mo",
    "day": "dd dy doy",
    "hour": "hr hh",
    "minute": "min",
}
_CHECKED_CELLS = 2**18  # at a time


@dataclass(frozen=True)
class Layout:
    """The training data's columns."""

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    zones: tuple[str | None, ...]  # each column's time zone
    target_names: tuple[str, ...]
    flat: bool  # y had one dimension
    numeric_only: bool  # ClassicELM: no text, dates or gaps
    duration_unit: DurationUnit = "h"
    untyped: tuple[int, ...] = ()  # columns whose first batch was blank, so their kind is a guess
    # Columns that make one date, each with its unit. The first is coded as the date, the rest as 0.
    date_parts: tuple[tuple[int, str], ...] = ()
    axes: tuple[int, ...] = ()  # the columns that hold the x and y of points
    crs: str | None = None  # their coordinate system

    def __post_init__(self) -> None:
        """A layout may come from a damaged file."""
        texts = (*self.labels, *self.target_names, *(zone or "" for zone in self.zones))
        if not (
            len(self.labels) == len(self.kinds) == len(self.zones)
            and all(isinstance(text, str) for text in texts)
            and {*self.kinds} <= {*get_args(Kind)}
            and isinstance(self.crs, str | None)
            and {*self.untyped, *self.axes} <= {*range(len(self.kinds))}
            and self.duration_unit in get_args(DurationUnit)
        ):
            raise ValueError("the columns' names, kinds and zones do not fit together")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{index}" for index in range(len(self.kinds)))

    @staticmethod
    def of(batch: Batch, numeric_only: bool, sniffed: bool = False) -> "Layout":
        """``sniffed`` says that a file reader has already decided which columns are text."""
        table = as_table(batch.X)
        if table.shape[1] > MAX_INPUTS:
            raise ValueError(
                f"X has {table.shape[1]:,} columns, and the limit is {MAX_INPUTS:,}. Select the "
                "useful ones, or reduce them first (with PCA, for instance)."
            )
        targets, target_names = _read_targets(batch.y)
        names, (X, kinds), flat = column_names(table), encode(table), targets.ndim == 1
        zones = [time_zones(table, i) if kind == DATE else [] for i, kind in enumerate(kinds)]
        clocks = tuple(found[0] if found else None for found in zones)
        blank = [int(i) for i in np.flatnonzero(np.isnan(X[0])) if np.isnan(X[:, i]).all()]
        layout = Layout(names, kinds, clocks, target_names, flat, numeric_only, "h", tuple(blank))
        if has_points(batch.X):
            axes = tuple(map(layout.labels.index, XY))
            layout = replace(layout, axes=axes, crs=system(batch.X.crs))
        for index, (label, kind) in enumerate(zip(layout.labels, kinds, strict=True)):
            if numeric_only and kind not in (NUMBER, BOOLEAN):
                raise ValueError(
                    f"ClassicELM takes only numbers, and column {label!r} is of kind {kind!r}. "
                    "Leave it out, or use ELMRegressor."
                )
            if kind == TEXT and not sniffed and (what := disguised_as_text(table, index)):
                warnings.warn(
                    f"Column {label!r} is text that looks like {what}, and is read as unordered "
                    f"categories. Convert it to {what}, or make it categorical if that is meant.",
                    stacklevel=5,
                )
            if len(zones[index]) > 1:
                warnings.warn(
                    f"Column {label!r} has times in the zones {', '.join(zones[index][:5])}, and "
                    "all are put on the clock of the first. Remove the zones if each row's local "
                    "clock is what matters.",
                    stacklevel=5,
                )
        if _reordered(getattr(batch.X, "index", None), getattr(batch.y, "index", None)):
            warnings.warn(
                "X and y have the same index in different orders, and rows are paired by position. "
                "If the index should pair them, give y.loc[X.index].",
                stacklevel=5,
            )
        return layout

    @property
    def column_kinds(self) -> tuple[str, ...]:
        """Of the inputs, and then the targets."""
        return self.kinds + (NUMBER,) * len(self.target_names)

    @property
    def given_kinds(self) -> tuple[str, ...]:
        """As the user's columns have them, before any parts of a date are joined."""
        numbers = [column for column, unit in self.date_parts if unit != "date"]
        return tuple(NUMBER if index in numbers else kind for index, kind in enumerate(self.kinds))

    def columns_of(self, kind: str) -> tuple[int, ...]:
        return tuple(index for index, other in enumerate(self.kinds) if other == kind)

    def inputs(self, table: Any, first_row: int = 0) -> Array:
        """The coded inputs of a table from `as_table`."""
        X, _ = encode(table, self.given_kinds, self.zones, self.duration_unit, self.untyped)
        X = _with_joined_date(X, self.date_parts, first_row) if self.date_parts else X
        for index, (kind, zone) in enumerate(zip(self.kinds, self.zones, strict=True)):
            if kind == DATE and not zone and (found := time_zones(table, index)):
                warnings.warn(
                    f"Column {self.labels[index]!r} is in the time zone {found[0]}, and the model "
                    "knows none, so the local clock is used. Convert the times if the training "
                    "data followed another clock.",
                    stacklevel=2,
                )
        other = ", or use ELMRegressor, which takes gaps" * self.numeric_only
        _require_usable("X", X, first_row, not self.numeric_only, f"Correct or remove them{other}.")
        return X

    def block(self, batch: Batch, first_row: int = 0) -> Chunk:
        """The batch, coded and checked. Messages count rows from ``first_row``."""
        table = as_table(batch.X)
        if table.shape[1] != len(self.kinds) or column_names(table) != self.names:
            raise ValueError(f"The columns of X change at row {first_row:,}. Keep them the same.")
        X = replace(self, untyped=()).inputs(table, first_row)
        return self.with_targets(X, batch, first_row)

    def with_targets(self, X: Array, batch: Batch, first_row: int, gaps: bool = False) -> Chunk:
        """Coded rows ``X``, with the rest of their batch. ``gaps`` lets any target be blank."""
        y = _read_targets(batch.y, self.duration_unit)[0]
        _require_length("y", y, len(X))
        y = y.reshape(len(y), -1)
        gaps |= y.shape[1] > 1 and not self.numeric_only  # a target that was not measured in a row
        _require_usable("y", y, first_row, gaps, "Leave those rows out.")
        weight = None if batch.weight is None else _read_weights(batch.weight, len(X), first_row)
        groups = None if batch.groups is None else _read_groups(batch.groups, len(X), first_row)
        y_std = None if batch.y_std is None else _read_errors(batch.y_std, y, first_row)
        sides = None if batch.censored is None else _read_sides(batch.censored, y, first_row)
        return Chunk(X, y, weight, groups, y_std, sides)


def _with_joined_date(X: Array, parts: tuple[tuple[int, str], ...], first_row: int) -> Array:
    X, part = X.astype(float), {unit: X[:, column].astype(float) for column, unit in parts}
    month = part.get("month", 3 * part.get("quarter", np.ones(len(X))) - 2)
    count = np.nan_to_num(12 * (part.get("year", 1970) - 1970) + month - 1).clip(-1e6, 1e6)
    first, following = (as_days((count + on).astype(int).astype("M8[M]")) for on in (0, 1))
    days, hour = first + part.get("day", 1) - 1, part.get("hour", 0)
    bad = (np.abs(month - 6.5) > 6) | (days < first) | (hour < 0) | (hour > 24)
    if (bad := bad | (days >= (following if "month" in part else first + 366))).any():
        raise ValueError(f"The parts of the time make no date in {name_rows(bad, first_row)}.")
    days = part.get("date", days) + (hour + part.get("minute", 0) / 60) / 24
    X[:, [column for column, _ in parts]] = 0
    X[:, parts[0][0]] = np.where(np.isnan(sum(part.values())), np.nan, days)
    return X


def _reordered(index: Any, other: Any) -> bool:
    """Whether two pandas indexes hold the same labels in different orders."""
    comparable = hasattr(index, "equals") and hasattr(other, "equals") and len(index) == len(other)
    return bool(comparable and not index.equals(other) and other.isin(index).all())


def _read_targets(y: Any, duration_unit: DurationUnit = "h") -> tuple[Array, tuple[str, ...]]:
    """``y`` as numbers, with one or two dimensions, and the targets' names."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    require_values("y", y)
    wrapped = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    names = column_names(y)
    if isinstance(wrapped, nw.Series):
        flat, table = True, wrapped.to_frame()
        names = (wrapped.name,) if wrapped.name and isinstance(wrapped.name, str) else None
    elif isinstance(wrapped, nw.DataFrame):
        flat, table = False, wrapped
    else:
        values = np.asanyarray(y)
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(f"y must have shape (rows,) or (rows, targets), not {values.shape}.")
        flat, table = values.ndim == 1, as_table(values.reshape(len(values), -1))
    count = table.shape[1]
    names = names or (("y",) if count == 1 else tuple(f"y{index}" for index in range(count)))
    try:
        targets, _ = encode(table, [NUMBER] * count, (), duration_unit)
    except ValueError:
        raise ValueError(
            "y must hold numbers. For classes, use ELMClassifier. For a value beyond a detection "
            "limit, such as '<2', give the limit as y and mark the row with censored=."
        ) from None
    return targets[:, 0] if flat else targets, names


def _floats(name: str, given: Any, *shapes: tuple[int, ...]) -> Array:
    """``given`` as one number, or in one of the ``shapes``."""
    require_values(name, given)
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, one for each row.") from None
    if values.shape not in ((), *shapes):
        wanted = f"{shapes[0]}" + f" or {shapes[-1]}" * (shapes[-1][1:] > (1,))
        raise ValueError(f"{name} must have shape {wanted}, not {values.shape}.")
    return values


def _not_negative(name: str, values: Array, first_row: int, meaning: str) -> Array:
    usable = ((values >= 0) & (values < LARGEST)).reshape(len(values), -1)
    if (bad := np.asarray(~usable.all(axis=1))).any():
        rows = name_rows(bad, first_row)
        raise ValueError(f"{name} is negative, NaN or infinite in {rows}. {meaning}")
    return values


def _read_weights(weight: Any, n_rows: int, first_row: int) -> Array:
    values = _floats("sample_weight", weight, (n_rows,))
    values = values if values.ndim else np.full(n_rows, values)
    return _not_negative("sample_weight", values, first_row, "Weights are frequencies: 0 or more.")


def _like_targets(name: str, given: Any, y: Array) -> Array:
    """One number, or one for each row or each value of y, as floats (n, t); 0 where y is blank."""
    values = _floats(name, given, (len(y),), (len(y), 1), y.shape)
    return np.where(np.isnan(y), 0.0, values[:, None] if values.ndim == 1 else values)


def _read_errors(y_std: Any, y: Array, first_row: int) -> Array:
    meaning = "Give each row's standard error, or 0 where none is known."
    return _not_negative("y_std", _like_targets("y_std", y_std, y), first_row, meaning)


def _read_sides(censored: Any, y: Array, first_row: int) -> Array:
    meaning = "Give -1 where the truth is below y, 1 where it is above, and 0 where y is exact."
    values = _like_targets("censored", censored, y)
    if np.asarray(censored).dtype == bool:
        raise ValueError(f"censored holds booleans, and True does not say which side. {meaning}")
    if (bad := np.asarray(~np.isin(values, (-1, 0, 1)).all(axis=1))).any():
        raise ValueError(f"censored has other values in {name_rows(bad, first_row)}. {meaning}")
    return values


def _read_groups(groups: Any, n_rows: int, first_row: int) -> Array:
    require_values("groups", groups)
    column = nw.from_native(groups, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series) and (column := np.asarray(groups)).ndim != 1:
        raise ValueError(f"groups must hold one label per row, not shape {column.shape}.")
    codes, _ = encode_column(column, TEXT, "groups")
    _require_length("groups", codes, n_rows)
    if (bad := np.isnan(codes)).any():
        raise ValueError(f"groups is blank in {name_rows(bad, first_row)}. Label every row.")
    return codes


def require_values(name: str, given: Any) -> None:
    if isinstance(given, str) or hasattr(given, "collect_batches"):
        raise ValueError(
            f"{name} may be a column's name, or lazy, only when X is lazy. Give its values, and "
            "leave that column out of X."
        )


def _require_length(name: str, values: Array, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(values):,}. They must match.")


def _require_usable(name: str, table: Array, first_row: int, gaps: bool, remedy: str) -> None:
    step = max(_CHECKED_CELLS // table.shape[1], 1)
    for start in range(0, len(table), step):
        size = np.abs(table[start : start + step], dtype=float)
        bad = size > LARGEST if gaps else ~(size <= LARGEST)
        if bad.any():
            what = "infinity" if gaps else "NaN, infinity"
            rows = name_rows(np.asarray(bad.any(axis=1)), first_row + start)
            raise ValueError(f"{name} has {what} or a value beyond {LARGEST:g} in {rows}. {remedy}")


def name_rows(bad: Array, first_row: int) -> str:
    return name_positions(np.flatnonzero(bad) + first_row)


def name_positions(rows: Array) -> str:
    listed = ", ".join(map(str, rows[:8])) + (" and more" if len(rows) > 8 else "")
    return f"row{'s' * (len(rows) > 1)} {listed} (counted from 0)"
