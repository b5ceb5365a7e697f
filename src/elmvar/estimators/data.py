"""What users give to ``fit`` and ``predict``, checked and turned into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from elmvar.core.backend import Array
from elmvar.engine.batches import Batch, Batches
from elmvar.engine.sources import Block, LocalSource, Source
from elmvar.estimators.columns import (
    BOOLEAN,
    NUMBER,
    TEXT,
    as_table,
    column_names,
    encode,
    encode_column,
)

MAX_INPUTS = 10_000
_LARGEST = 1e100  # squares and their sums must stay finite
_PIECE_CELLS = 2**21


@dataclass(frozen=True)
class Layout:
    """The training data's columns."""

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    target_names: tuple[str, ...]
    flat: bool  # y had one dimension
    numeric_only: bool  # ClassicELM: no text, dates or gaps

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{index}" for index in range(len(self.kinds)))

    @staticmethod
    def of(batch: Batch, numeric_only: bool) -> "Layout":
        table = as_table(batch.X)
        if table.shape[1] > MAX_INPUTS:
            raise ValueError(
                f"X has {table.shape[1]:,} columns, and the limit is {MAX_INPUTS:,}. Select the "
                "useful ones, or reduce them first (with PCA, for instance)."
            )
        targets, target_names = _read_targets(batch.y)
        kinds = encode(table)[1]
        layout = Layout(column_names(table), kinds, target_names, targets.ndim == 1, numeric_only)
        for label, kind in zip(layout.labels, kinds, strict=True):
            if numeric_only and kind not in (NUMBER, BOOLEAN):
                raise ValueError(
                    f"ClassicELM takes only numbers, and column {label!r} is of kind {kind!r}. "
                    "Leave it out, or use ELMRegressor."
                )
        return layout

    def inputs(self, table: Any, first_row: int = 0) -> Array:
        """The coded inputs of a table from `as_table`."""
        X, _ = encode(table, self.kinds)
        remedy = "Correct or remove them."
        if self.numeric_only:
            remedy = "Correct or remove them, or use ELMRegressor, which takes gaps."
        _require_usable("X", X, first_row, not self.numeric_only, remedy)
        return X

    def block(self, batch: Batch, first_row: int = 0) -> Block:
        """The batch, coded and checked. Messages count rows from ``first_row``."""
        table = as_table(batch.X)
        if table.shape[1] != len(self.kinds) or column_names(table) != self.names:
            raise ValueError(f"The columns of X change at row {first_row:,}. Keep them the same.")
        X = self.inputs(table, first_row)
        y = _read_targets(batch.y)[0]
        _require_length("y", y, len(X))
        y = y.reshape(len(y), -1)
        _require_usable("y", y, first_row, False, "Leave those rows out.")
        weight = None if batch.weight is None else _read_weights(batch.weight, len(X), first_row)
        groups = None if batch.groups is None else _read_groups(batch.groups, len(X), first_row)
        return Block(X, y, weight, groups)


def open_source(
    given: Batch, numeric_only: bool, workers: int, device: str
) -> tuple[Source, Layout]:
    """A source of blocks for the arguments of ``fit``."""
    batches = _lazy_batches(given) if is_polars_lazyframe(given.X) else given.X
    if not isinstance(batches, Batches):
        layout = Layout.of(given, numeric_only)
        block = layout.block(given)
        return LocalSource(lambda: iter([block]), workers, device, len(block)), layout

    def filled() -> Iterator[Batch]:
        return (batch for batch in batches.open() if len(batch.X))

    if (first := next(filled(), None)) is None:
        raise ValueError("There are no rows to fit.")
    layout = Layout.of(first, numeric_only)

    def pieces() -> Iterator[Block]:
        first_row = 0
        for batch in filled():
            yield layout.block(batch, first_row)
            first_row += len(batch.X)

    return LocalSource(pieces, workers, device), layout


def tables(X: Any) -> Iterator[Any]:
    """``X`` as tables for `Layout.inputs`: one, unless it is lazy."""
    for piece in _collect(X) if is_polars_lazyframe(X) else [X]:
        yield as_table(piece)


def _collect(frame: Any) -> Iterator[Any]:
    rows = max(_PIECE_CELLS // max(len(frame.collect_schema()), 1), 1)
    yield from (frame.collect_batches(chunk_size=rows, lazy=True))


def _lazy_batches(given: Batch) -> Batches:
    """A polars lazy frame, whose other arguments are lazy frames too or name its columns."""
    import polars as pl

    inputs, frames = given.X.collect_schema().names(), [given.X]
    roles: dict[str, dict[str, str]] = {}
    for role in ("y", "weight", "groups"):
        if (value := getattr(given, role)) is None:
            continue
        if is_polars_lazyframe(value):
            roles[role] = {f"\0{role} {name}": name for name in value.collect_schema().names()}
            frames.append(value.rename({name: alias for alias, name in roles[role].items()}))
            continue
        names = [value] if isinstance(value, str) else value
        if not (isinstance(names, list | tuple) and all(name in inputs for name in names)):
            argument = "sample_weight" if role == "weight" else role
            raise ValueError(
                f"With a lazy frame as X, {argument} must be a lazy frame too, or name columns of "
                f"X: {', '.join(inputs[:20])}."
            )
        roles[role] = {name: name for name in names}
        inputs = [name for name in inputs if name not in names]
    joined = pl.concat(frames, how="horizontal")

    def batches() -> Iterator[Batch]:
        for piece in _collect(joined):
            parts = {role: piece[list(named)].rename(named) for role, named in roles.items()}
            flat = {role: p.to_series() if p.width == 1 else p for role, p in parts.items()}
            yield Batch(piece[inputs], flat.pop("y", None), **flat)

    return Batches(batches)


def _read_targets(y: Any) -> tuple[Array, tuple[str, ...]]:
    """``y`` as numbers, with one or two dimensions, and the targets' names."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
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
        targets, _ = encode(table, [NUMBER] * count)
    except ValueError:
        raise ValueError("y must hold numbers: elmvar does regression, not classes.") from None
    return targets[:, 0] if flat else targets, names


def _read_weights(weight: Any, n_rows: int, first_row: int) -> Array:
    values = np.asarray(weight, dtype=float)
    if values.ndim == 0:
        values = np.full(n_rows, values)
    if values.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {values.shape}.")
    if (bad := ~((values >= 0) & (values < _LARGEST))).any():
        raise ValueError(
            f"sample_weight is negative, NaN or infinite in {_name_rows(bad, first_row)}. "
            "Weights are frequencies: zero or more."
        )
    return values


def _read_groups(groups: Any, n_rows: int, first_row: int) -> Array:
    column = nw.from_native(groups, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series) and (column := np.asarray(groups)).ndim != 1:
        raise ValueError(f"groups must hold one label per row, not shape {column.shape}.")
    codes, _ = encode_column(column, TEXT, "groups")
    _require_length("groups", codes, n_rows)
    if (bad := np.isnan(codes)).any():
        raise ValueError(f"groups is blank in {_name_rows(bad, first_row)}. Label every row.")
    return codes


def _require_length(name: str, values: Array, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(values):,}. They must match.")


def _require_usable(name: str, table: Array, first_row: int, gaps: bool, remedy: str) -> None:
    step = max(_PIECE_CELLS // table.shape[1], 1)
    for start in range(0, len(table), step):
        size = np.abs(table[start : start + step], dtype=float)
        bad = size > _LARGEST if gaps else ~(size <= _LARGEST)
        if bad.any():
            what = "infinity" if gaps else "NaN, infinity"
            rows = _name_rows(np.asarray(bad.any(axis=1)), first_row + start)
            raise ValueError(
                f"{name} has {what} or a value beyond {_LARGEST:g} in {rows}. {remedy}"
            )


def _name_rows(bad: Array, first_row: int) -> str:
    rows = np.flatnonzero(bad) + first_row
    listed = ", ".join(map(str, rows[:8])) + (" and more" if len(rows) > 8 else "")
    return f"row{'s' * (len(rows) > 1)} {listed} (counted from 0)"
