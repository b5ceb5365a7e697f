"""Arrays and frames as one matrix of floats.

The coding needs no knowledge of other rows, so any piece of the data can be coded alone: a gap is
NaN, a date is days since 1970, a duration or time of day is hours, and text is a 48-bit hash.
"""

import datetime
import hashlib
from collections.abc import Collection, Iterable, Sequence
from numbers import Number
from typing import Any, Literal

import narwhals as nw
import numpy as np

from elmvar.data.kinds import ALL_BOOLEANS, MOST, Kind
from elmvar.data.points import has_points, with_coordinates
from elmvar.data.zones import item_on_clock, on_clock, zone_info, zones_of
from elmvar.runtime.backend import Array

NUMBER, TEXT, BOOLEAN, DATE = "number", "text", "boolean", "date"

_SNIFFED_ROWS = 1000
_FEW_LABELS = 12  # so few may well be classes, however they are spelt
DurationUnit = Literal["h", "D"]  # Python's fits in format 1 files counted days


def _as_frame(table: Any) -> Any:
    """Anything with named columns as a narwhals frame, so that their names are never lost."""
    frame = nw.from_native(table, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame | nw.Series):
        return frame
    lists = [getattr(table, name, None) for name in ("column_names", "colnames", "columns")]
    lists.append(getattr(getattr(table, "dtype", None), "names", None))
    names = next((list(names) for names in lists if isinstance(names, Iterable)), [])
    is_arrow = hasattr(table, "__arrow_c_stream__") and not hasattr(table, "dtype")
    if not (is_arrow or (names and all(isinstance(name, str) for name in names))):
        return table
    import polars as pl  # slow to import, and seldom needed

    if not is_arrow:
        values = np.asarray(table)
        columns = values.T if values.ndim == 2 else [np.asarray(table[name]) for name in names]
        table = dict(zip(names, columns, strict=True))
    return nw.from_native(pl.DataFrame(table))


def column_names(table: Any) -> tuple[str, ...] | None:
    """A frame's column names, if they are all text."""
    if type(table) is np.ndarray and table.dtype.names is None:
        return None
    frame = _as_frame(table)
    if isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns):
        return tuple(frame.columns)
    return None


def as_table(X: Any) -> Any:
    """``X`` as a frame or an array of two dimensions, with no copy of a numeric array."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X  # the checks below take longer than predicting a row
    X = with_coordinates(X) if has_points(X) else X
    if isinstance(frame := _as_frame(X), nw.DataFrame):
        if not all(frame.shape):
            raise ValueError(f"X has shape {frame.shape}. It needs at least one row and column.")
        return frame
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or NumPy would turn the numbers into text too
    from sklearn.utils.validation import check_array  # slow, and a file's reader never needs it

    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def time_zones(table: Any, index: int) -> list[str]:
    """The zones that a column's times are in, commonest first."""
    column = table[:, index]
    if isinstance(column, np.ndarray):
        return zones_of(column) if column.dtype == object else []
    if zone := getattr(column.dtype, "time_zone", None):
        return [zone]
    return [] if native_kind(column.dtype) else zones_of(column.to_list())


def native_kind(dtype: nw.dtypes.DType) -> Kind | None:
    """The kind that a frame's type settles; None for strings, objects and nested types."""
    if dtype.is_numeric() or dtype in (nw.Duration, nw.Time):
        return "number"
    if dtype in (nw.Date, nw.Datetime):
        return "date"
    if dtype in (nw.Categorical, nw.Enum):
        return "text"
    return "boolean" if dtype == nw.Boolean else None


def disguised_as_text(table: Any, index: int) -> str | None:
    """Whether a text column mostly spells "numbers" or "dates", judged by its first rows."""
    column = table[:_SNIFFED_ROWS, index]
    if isinstance(column, nw.Series) and native_kind(column.dtype):
        return None
    items = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    texts = {str(item).strip() for item in items if not _is_gap(item)}
    if sum(any(map(str.isdigit, text)) for text in texts) <= _FEW_LABELS:
        return None
    import polars as pl  # slow to import, and seldom needed

    from elmvar.data import dates, numbers

    cells = pl.Series([text.encode(errors="replace").decode() for text in texts])
    times = dates.read_both_ways(cells).select(pl.coalesce(dates.ORDERS)).to_series()
    if times.count() > MOST * len(cells):
        return "dates"
    values = numbers.read_both_ways(cells).select(pl.coalesce("point", "comma")).to_series()
    # Whole numbers are often codes.
    return "numbers" if values.count() > MOST * len(cells) and (values % 1 != 0).any() else None


def encode(
    table: Any,
    kinds: Sequence[str] | None = None,
    zones: Sequence[str | None] = (),
    duration_unit: DurationUnit = "h",
    untyped: Collection[int] = (),
) -> tuple[Array, tuple[str, ...]]:
    """The coded matrix and each column's kind, read as ``kinds`` and in ``zones`` if given.

    In the ``untyped`` columns, values of another kind are gaps and not an error.
    """
    if isinstance(table, np.ndarray):
        if table.dtype.kind in "biuf" and not {TEXT, DATE} & set(kinds or ()):
            own = BOOLEAN if table.dtype.kind == "b" else NUMBER
            return table, tuple(kinds or [own] * table.shape[1])
        columns: Any = enumerate(table.T)
    else:
        columns = ((series.name, series) for series in table.iter_columns())
    matrix, found = np.empty(table.shape, order="F"), []
    for index, (name, column) in enumerate(columns):
        expected, zone = kinds[index] if kinds else None, zones[index] if zones else None
        try:
            matrix[:, index], kind = encode_column(column, expected, name, zone, duration_unit)
        except ValueError:
            if index not in untyped:
                raise
            matrix[:, index], kind = np.nan, str(expected)
        found.append(kind)
    return matrix, tuple(found)


def encode_column(
    column: Any,
    expected: str | None,
    name: object,
    zone: str | None = None,
    duration_unit: DurationUnit = "h",
) -> tuple[Array, str]:
    """One column's codes and kind. ``column`` is a narwhals series or a flat array."""
    if isinstance(column, nw.Series):
        if expected in (None, TEXT) and column.dtype in (nw.String, nw.Categorical, nw.Enum):
            items, gaps = column.to_list(), column.is_null().to_numpy()
            # A pandas column of objects passes for text when its first hundred rows are blank.
            unsure = expected is None and column.dtype == nw.String and not gaps.all()
            if not unsure or isinstance(items[int(gaps.argmin())], str):
                return _hash_text(items, gaps), TEXT
        column = _series_values(on_clock(column, zone), exact=expected == TEXT)
    if expected == BOOLEAN and column.dtype.kind in "OU":  # as a file that was fitted spelt them
        words = (ALL_BOOLEANS.get(str(item).strip().lower(), item) for item in column.tolist())
        column = np.fromiter(words, dtype=object, count=len(column))
    try:
        values, kind = _typed(column, zone, duration_unit)
    except TypeError:
        found = {type(item).__name__ for item in column[~gap_mask(column)]}
        raise TypeError(
            f"Column {name!r} holds values of type {', '.join(sorted(found))}. Each argument must "
            "be a string, a number, a boolean or a date: convert the column, or leave it out."
        ) from None
    if expected == TEXT or (expected is None and kind == TEXT):
        return _hash_text(column.tolist(), gap_mask(column)), TEXT
    if expected in (None, kind) or {expected, kind} == {NUMBER, BOOLEAN} or gap_mask(column).all():
        return (np.full(len(column), np.nan) if values is None else values), expected or kind
    example = column[~gap_mask(column)][0] if kind != TEXT else _first_word(column)
    raise ValueError(
        f"Column {name!r} was of kind {expected!r} in training, but now holds "
        f"{str(example)!r}. Give it the same kind of values."
    )


def _series_values(series: nw.Series[Any], exact: bool) -> Array:
    dtype = series.dtype
    if (dtype.is_numeric() and not exact) or dtype.is_float():
        floats = series if dtype == nw.Float64 else series.cast(nw.Float64)
        return floats.to_numpy().astype(float)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return series.to_numpy()
    values = np.fromiter(series.to_list(), dtype=object, count=len(series))
    values[series.is_null().to_numpy()] = None
    return values


def _typed(
    column: Array, zone: str | None = None, duration_unit: DurationUnit = "h"
) -> tuple[Array | None, str]:
    """A flat array's kind, and its values as floats unless it is text."""
    if column.dtype.kind == "M":
        return as_days(column), DATE
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, duration_unit), NUMBER
    if column.dtype.kind in "biuf":
        return column.astype(float), BOOLEAN if column.dtype.kind == "b" else NUMBER
    present = ~gap_mask(column)
    items, values = column[present].astype(object), np.full(len(column), np.nan)
    if len(items) and hasattr(items[0], "start_time"):  # a pandas period
        items = np.array([getattr(item, "start_time", item) for item in items], dtype=object)
    types = set(map(type, items))
    if types and all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        clock = zone_info(zone) if zone else None
        naive = [item_on_clock(item, clock) for item in items]
        values[present] = as_days(np.array(naive, dtype="datetime64[us]"))
        return values, DATE
    if types and all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in types):
        values[present] = items.astype("timedelta64[us]") / np.timedelta64(1, duration_unit)
        return values, NUMBER
    if any(issubclass(kind, complex | list | tuple | np.ndarray) for kind in types):
        raise TypeError
    if types == {datetime.time}:
        seconds = [60 * (60 * t.hour + t.minute) + t.second + t.microsecond / 1e6 for t in items]
        values[present] = np.array(seconds) / 3600
        return values, NUMBER
    try:
        values[present] = items.astype(float)
    except ValueError:
        return None, TEXT
    return values, BOOLEAN if types and types <= {bool, np.bool_} else NUMBER


def gap_mask(column: Array) -> Array:
    if column.dtype.kind in "biufmM":
        return np.asarray(column != column)
    return np.array([_is_gap(item) for item in column.tolist()], dtype=bool)


def _is_gap(item: Any) -> bool:
    if isinstance(item, str):
        return not item.strip()
    if isinstance(item, Number | datetime.date | np.datetime64):
        return bool(item != item)
    return item is None or type(item).__name__ == "NAType"


def _first_word(column: Array) -> Any:
    return next(item for item in column if _typed(np.array([item], dtype=object))[1] == TEXT)


def _hash_text(items: list[Any], gaps: Array) -> Array:
    present = [item for item, gap in zip(items, gaps.tolist(), strict=True) if not gap]
    codes = {item: label_code(item) for item in set(present)}
    hashed = np.full(len(items), np.nan)
    hashed[~gaps] = [codes[item] for item in present]
    return hashed


def label_code(item: Any) -> float:
    if isinstance(item, float | np.floating) and float(item).is_integer():
        item = int(item)  # a gap turns a column of class codes into floats
    if not (text := str(item)).strip():
        return np.nan
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    return float(int.from_bytes(digest, "little"))


def as_days(instants: Array) -> Array:
    return np.asarray((instants - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
