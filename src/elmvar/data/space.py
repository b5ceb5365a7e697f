"""A region of a model's inputs: a range, some levels or a distribution for each.

A space maps the unit cube onto the region, so that searches and integrals need know no more.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from elmvar.data.columns import BOOLEAN, DATE, NUMBER, TEXT, encode_column
from elmvar.data.kinds import MICROSECONDS_A_DAY
from elmvar.data.layout import LARGEST, Layout
from elmvar.data.suspects import listed
from elmvar.runtime.backend import Array

_DIGITS = 9  # of a range's width, so that a value reads 0.3 and not 0.30000000000000004
_TAIL = 1e-9  # keeps a distribution's quantiles finite at the cube's faces
_DECADES = 2.5  # an even spread over so many has about 5% of its values in the lower half of them


def spans_decades(values: Array, low: float, high: float) -> bool:
    """Whether the range is wide on a logarithm, and a fifth of the values are in its lower half."""
    inside = np.unique(values[(low < values) & (values <= high)])
    return bool(0 < low < high / 10**_DECADES and 5 * np.sum(inside**2 < low * high) > len(inside))


@dataclass(frozen=True)
class Range:
    """Every value from ``low`` to ``high``, which are coded: a date is days since 1970."""

    low: float
    high: float
    step: int = 0  # between whole numbers, or dates with no time of day
    log: bool = False  # the unit interval is even in the logarithm

    @property
    def size(self) -> float:
        return (self.high - self.low) / self.step + 1 if self.step else math.inf

    @property
    def codes(self) -> Array:
        return np.arange(self.low, self.high + 1, self.step)

    def coded(self, unit: Array) -> Array:
        low, top = self.low, self.high + self.step
        values = low * (top / low) ** unit if self.log else low + unit * (top - low)
        if self.step:
            return np.clip(low + (values - low) // self.step * self.step, low, self.high)
        decimals = _DIGITS - math.floor(math.log10(low if self.log else top - low))
        return np.clip(np.round(values, decimals), low, self.high)

    def unit(self, codes: Array) -> Array:
        """The inverse of `coded`."""
        values = np.append(codes + self.step / 2, [self.low, self.high + self.step])
        values = np.log(values.clip(self.low)) if self.log else values
        return np.asarray((values[:-2] - values[-2]) / (values[-1] - values[-2]))


@dataclass(frozen=True)
class Levels:
    """Some values, each with an equal stretch of the unit interval."""

    values: Array  # as the user gave them
    codes: Array

    @property
    def size(self) -> float:
        return len(self.codes)

    def unit(self, codes: Array) -> Array:
        """The middle of the nearest level's stretch."""
        given, levels = (np.nan_to_num(c, nan=LARGEST) for c in (codes, self.codes))
        return np.asarray((np.abs(given[:, None] - levels).argmin(axis=1) + 0.5) / self.size)

    def positions(self, unit: Array) -> Array:
        return np.asarray(np.clip(unit * len(self.codes), 0, len(self.codes) - 1), dtype=int)

    def coded(self, unit: Array) -> Array:
        return np.asarray(self.codes[self.positions(unit)])


@dataclass(frozen=True)
class Distribution:
    """A distribution of ``scipy.stats``, by its quantile function."""

    quantile: Any

    def coded(self, unit: Array) -> Array:
        return np.asarray(self.quantile(np.clip(unit, _TAIL, 1 - _TAIL)), dtype=float)


Dimension: TypeAlias = Range | Levels | Distribution


@dataclass(frozen=True)
class Space:
    """One dimension for each of a model's inputs, in their order."""

    dimensions: tuple[Dimension, ...]
    layout: Layout
    where: Callable[[Any], Any] | None = None  # which rows of its `table` are allowed

    @staticmethod
    def of(
        space: Any, layout: Layout, seen: Array | None = None, *, distributions: bool = False
    ) -> "Space":
        """Check a user's list or dict, also against the coded rows that were ``seen``."""
        entries = _in_order(space, layout.labels)
        dimensions = [read_dimension(e, layout, i, distributions) for i, e in enumerate(entries)]
        for index, (entry, levels) in enumerate(zip(entries, dimensions, strict=True)):
            if seen is not None and isinstance(entry, list) and isinstance(levels, Levels):
                _check_pair(levels, seen[:, index], layout, index)
        return Space(tuple(dimensions), layout)

    def following(self, seen: Array) -> "Space":
        """With a logarithm for each range over whose decades the coded rows ``seen`` are spread."""
        dimensions = (
            replace(d, log=True) if isinstance(d, Range) and spans_decades(v, d.low, d.high) else d
            for d, v in zip(self.dimensions, seen.T, strict=True)
        )
        return replace(self, dimensions=tuple(dimensions))

    def allows(self, unit: Array) -> Array:
        if self.where is None or not len(unit):
            return np.ones(len(unit), dtype=bool)
        return allowed_rows(self.where, self.table(unit), len(unit))

    def coded(self, unit: Array) -> Array:
        """Points of the unit cube (n, d) as coded rows (n, d)."""
        return np.column_stack([d.coded(u) for d, u in zip(self.dimensions, unit.T, strict=True)])

    def columns(self, unit: Array) -> dict[str, Array]:
        """The same points in the user's terms, by input."""
        parts = zip(self.layout.labels, self.dimensions, self.layout.kinds, unit.T, strict=True)
        return {label: _values(dimension, kind, u) for label, dimension, kind, u in parts}

    def table(self, unit: Array) -> Any:
        """The same points as the model takes them: a frame if it has column names, or an array."""
        columns = self.columns(unit)
        if self.layout.names is not None:
            backend: Any = "pandas" if find_spec("pandas") else "polars"
            plain = {name: v.tolist() if v.dtype == object else v for name, v in columns.items()}
            return nw.from_dict(plain, backend=backend).to_native()
        if {TEXT, DATE} & set(self.layout.kinds):
            return np.column_stack([values.astype(object) for values in columns.values()])
        return self.coded(unit)


def decoded(rows: Array, layout: Layout, labels: Any) -> dict[str, Array]:
    """Coded rows in the user's terms. ``labels`` holds, by name, the values of each text input."""
    columns = {}
    for index, (name, kind) in enumerate(zip(layout.labels, layout.kinds, strict=True)):
        codes = rows[:, index]
        if kind == TEXT:
            levels = Levels(*_coded(list(set(labels[name])), layout, index))
            codes = levels.values[levels.positions(levels.unit(codes))]
        columns[name] = _dates(codes) if kind == DATE else codes > 0 if kind == BOOLEAN else codes
    return columns


def allowed_rows(where: Any, table: Any, n_rows: int) -> Array:
    """The answer of a user's function, checked."""
    allowed = np.asarray(where(table) if callable(where) else None)
    if allowed.dtype != bool or allowed.shape != (n_rows,):
        raise ValueError("where must be a function from a table of rows to a boolean for each.")
    return allowed


def _check_pair(levels: Levels, seen: Array, layout: Layout, index: int) -> None:
    """Two levels for an input with many values may be meant as bounds, as other libraries write."""
    values = np.unique(seen[~np.isnan(seen)])
    if levels.size != 2 or layout.kinds[index] == TEXT or len(values) <= 2 * levels.size:
        return
    low, high = levels.values
    message = (
        f"The list for {layout.labels[index]!r} gives just the two levels {low} and {high}, and "
        f"the input had many values in training. A range is a tuple: ({low}, {high}). "
        f"For two levels, write a set: {{{low}, {high}}}."
    )
    if levels.codes[0] <= np.quantile(values, 0.25) <= np.quantile(values, 0.75) <= levels.codes[1]:
        raise ValueError(message)
    warnings.warn(message, stacklevel=4)


def _values(dimension: Dimension, kind: str, unit: Array) -> Array:
    if isinstance(dimension, Levels):
        return np.asarray(dimension.values[dimension.positions(unit)])
    codes = dimension.coded(unit)
    if kind == DATE:
        return _dates(codes)
    return codes.astype(int) if isinstance(dimension, Range) and dimension.step else codes


def _in_order(space: Any, labels: Sequence[str]) -> list[Any]:
    if isinstance(space, Mapping):
        for name in space:
            if name not in labels:
                near = get_close_matches(str(name), labels, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"It has {listed(list(labels))}."
                raise ValueError(f"The space names {name!r}, which the model lacks. {hint}")
        if absent := [label for label in labels if label not in space]:
            raise ValueError(
                f"The space lacks {listed(absent)}. Give each input a range, levels or one value."
            )
        return [space[label] for label in labels]
    if isinstance(space, np.ndarray) and space.shape[1:] == (2,):  # bounds, as SciPy takes them
        space = [tuple(bounds) for bounds in space]
    if not isinstance(space, list | tuple):
        raise ValueError(
            "space must be a list with a (low, high) tuple or a list of levels for each input, or "
            f"a dict of them by name, not {type(space).__name__}."
        )
    if len(space) != len(labels):
        raise ValueError(
            f"The space has {len(space)} entries, and needs one for each of the model's "
            f"{len(labels)} inputs: {listed(list(labels))}."
        )
    return list(space)


def read_dimension(
    entry: Any, layout: Layout, index: int, distributions: bool = False
) -> Dimension:
    """One entry of a user's space, for the input at ``index``."""
    label, kind = layout.labels[index], layout.kinds[index]
    if kind == NUMBER and isinstance(entry, range) and len(entry) > 1:
        return Range(min(entry[0], entry[-1]), max(entry[0], entry[-1]), step=abs(entry.step))
    if kind == NUMBER and getattr(getattr(entry, "dist", None), "name", "") == "loguniform":
        _distribution(entry.ppf, label)
        low, high = entry.support()
        return Range(float(low), float(high), log=True)
    if quantile := getattr(entry, "ppf", None) or getattr(entry, "icdf", None):
        if not distributions or kind in (TEXT, DATE):
            raise ValueError(f"{label!r} needs a range or levels here, and not a distribution.")
        return _distribution(quantile, label)
    if isinstance(entry, tuple):
        return _range(entry, layout, index)
    if isinstance(entry, set | frozenset):
        entry = sorted(entry, key=str)
    several = np.iterable(entry) and not isinstance(entry, str)
    values, codes = _coded(list(entry) if several else [entry], layout, index)
    if not len(codes):
        raise ValueError(f"The list of levels for {label!r} is empty.")
    return Levels(values, codes)


def _distribution(quantile: Any, label: str) -> Distribution:
    try:
        usable = all(np.isfinite(Distribution(quantile).coded(np.array([0, 0.5, 1]))))
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise ValueError(f"The distribution of {label!r} has missing or impossible parameters.")
    return Distribution(quantile)


def _range(entry: tuple[Any, ...], layout: Layout, index: int) -> Range | Levels:
    label, kind = layout.labels[index], layout.kinds[index]
    if kind in (TEXT, BOOLEAN):
        raise ValueError(
            f"{label!r} is of kind {kind!r}, so it has no range. Give its levels, as a list."
        )
    if len(entry) != 2:
        raise ValueError(
            f"The range of {label!r} must be (low, high), not {entry!r}. Levels go in a list."
        )
    values, codes = _coded(list(entry), layout, index)
    low, high = codes.tolist()
    if not low <= high:
        raise ValueError(
            f"The range of {label!r} must run from a low value to a high one, not from "
            f"{entry[0]} to {entry[1]}."
        )
    if low == high:
        return Levels(values[:1], codes[:1])
    return Range(low, high, step=int(kind == DATE and low % 1 == high % 1 == 0))


def _coded(items: list[Any], layout: Layout, index: int) -> tuple[Array, Array]:
    """The items as an array, and their codes."""
    label, kind = layout.labels[index], layout.kinds[index]
    if kind == DATE:
        try:
            items = [np.datetime64(item, "us") if isinstance(item, str) else item for item in items]
        except ValueError:
            raise ValueError(f"{label!r} takes dates such as 2024-01-31, not {items!r}.") from None
    values = np.fromiter(items, dtype=object, count=len(items))
    codes, _ = encode_column(values, kind, label, layout.zones[index], layout.duration_unit)
    if np.isinf(codes).any():
        raise ValueError(f"The values of {label!r} must be finite, not {items!r}.")
    return _dates(codes) if kind == DATE else values, codes


def _dates(days: Array) -> Array:
    return np.asarray(np.round(days * MICROSECONDS_A_DAY).astype("datetime64[us]"))
