"""A region of a model's inputs: a range, some levels or a distribution for each.

A space maps the unit cube onto the region, so that searches and integrals need know no more.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from elmvar.data.columns import BOOLEAN, DATE, MICROSECONDS_A_DAY, TEXT, encode_column
from elmvar.data.layout import Layout
from elmvar.runtime.backend import Array

_DIGITS = 9  # of a range's width, so that a value reads 0.3 and not 0.30000000000000004
_TAIL = 1e-9  # keeps a distribution's quantiles finite at the cube's faces


@dataclass(frozen=True)
class Range:
    """Every value from ``low`` to ``high``, which are coded: a date is days since 1970."""

    low: float
    high: float
    whole_days: bool = False  # dates with no time of day

    def coded(self, unit: Array) -> Array:
        if self.whole_days:
            return np.minimum(np.floor(self.low + unit * (self.high + 1 - self.low)), self.high)
        decimals = _DIGITS - math.floor(math.log10(self.high - self.low))
        values = np.round(self.low + unit * (self.high - self.low), decimals)
        return np.clip(values, self.low, self.high)


@dataclass(frozen=True)
class Levels:
    """Some values, each with an equal stretch of the unit interval."""

    values: Array  # as the user gave them
    codes: Array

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

    @staticmethod
    def of(space: Any, layout: Layout, *, distributions: bool = False) -> "Space":
        """Check a user's list or dict. A single value holds its input fixed."""
        entries = enumerate(_in_order(space, layout.labels))
        return Space(tuple(read_dimension(e, layout, i, distributions) for i, e in entries), layout)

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


def _values(dimension: Dimension, kind: str, unit: Array) -> Array:
    if isinstance(dimension, Levels):
        return np.asarray(dimension.values[dimension.positions(unit)])
    codes = dimension.coded(unit)
    return _dates(codes) if kind == DATE else codes


def _in_order(space: Any, labels: Sequence[str]) -> list[Any]:
    if isinstance(space, Mapping):
        for name in space:
            if name not in labels:
                near = get_close_matches(str(name), labels, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"It has {_listed(labels)}."
                raise ValueError(f"The space names {name!r}, which the model lacks. {hint}")
        if absent := [label for label in labels if label not in space]:
            raise ValueError(
                f"The space lacks {_listed(absent)}. Give each input a range, levels or one value."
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
            f"{len(labels)} inputs: {_listed(labels)}."
        )
    return list(space)


def _listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + " and more" * (len(names) > most)


def read_dimension(
    entry: Any, layout: Layout, index: int, distributions: bool = False
) -> Dimension:
    """One entry of a user's space, for the input at ``index``."""
    label, kind = layout.labels[index], layout.kinds[index]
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
    return Range(low, high, whole_days=kind == DATE and low % 1 == high % 1 == 0)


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
