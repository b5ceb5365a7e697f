"""``coordinates``, ``lonlat``, ``time`` and ``cv``: their checks, and their record."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_lazyframe
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from elmvar.checks import check_choice, check_count
from elmvar.data.columns import DATE, NUMBER
from elmvar.data.dask import is_dask
from elmvar.data.layout import DATE_PARTS, Layout
from elmvar.data.points import in_degrees
from elmvar.data.sources import Batch, Batches
from elmvar.data.survey import Survey
from elmvar.data.suspects import KnownValues
from elmvar.forecasting.panel import Panel, Steps
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.settings import Settings
from elmvar.spacetime.advice import east_first
from elmvar.spacetime.places import count_places, unwrapped
from elmvar.validation.splitter import GivenFolds

_FEWEST = 3  # distinct places for a field, or times for a forecast
_LATER = 0.02  # of the training period: a random split leaves a few test rows a little beyond it
_PICTURED_SITES = 2000  # more would hide the map
_DEGREES = (("longitude", 360), ("latitude", 90))


def placed(
    settings: Settings, model: Any, given: Batch, layout: Layout, known: KnownValues | None
) -> Settings:
    """The settings with the estimator's four, as positions of columns and a splitter of ours."""
    check_choice("lonlat", model.lonlat, (False, True))
    coordinates, time = _coordinates(model.coordinates, layout), None
    lonlat = bool(model.lonlat) or (settings.noise != "none" and in_degrees(layout.crs))
    if model.lonlat and not coordinates:
        raise ValueError("lonlat=True needs coordinates=('longitude', 'latitude'), by their names.")
    if model.time is not None:
        parts = layout.date_parts
        time = (
            parts[0][0]
            if parts
            else _column("time", _listed(model.time)[0], layout, (DATE, NUMBER))
        )
        if time in coordinates:
            raise ValueError(f"Column {layout.labels[time]!r} is both the time and a coordinate.")
    if settings.noise == "none":
        others = {"lonlat": model.lonlat or None, "time": time, "cv": model.cv}
        others |= {"y_std": given.y_std, "censored": given.censored}
        if name := next((name for name, value in others.items() if value is not None), None):
            raise ValueError(f"noise='none' is for exact runs, and does not go with {name}.")
    cv = None if model.cv is None else _given_folds(model, given, layout, known)
    settings = replace(settings, coordinates=coordinates, lonlat=lonlat, time=time, cv=cv)
    return _with_series(settings, model, given, layout)


def _with_series(settings: Settings, model: Any, given: Batch, layout: Layout) -> Settings:
    series, past_only = (
        tuple(
            _column(name, one, layout, layout.kinds) for one in _listed(getattr(model, name, None))
        )
        for name in ("series", "past_only")
    )
    horizon = getattr(model, "horizon", None)
    horizon = None if horizon is None else check_count("horizon", horizon)
    settings = replace(settings, series=series, horizon=horizon, past_only=past_only)
    if settings.by_series and settings.time is None:
        raise ValueError("series, horizon and past_only are for forecasts, so set time too.")
    roles = [*past_only, settings.time, *{*series, *settings.coordinates}]
    if twice := [column for column in roles if column is not None and roles.count(column) > 1]:
        raise ValueError(
            f"Column {layout.labels[twice[0]]!r} can be only one of time, series and past_only."
        )
    if settings.by_series and model.cv is not None:
        raise ValueError(
            "With series, horizon or past_only, leave out cv: backtest tests a forecast."
        )
    return settings


def _listed(given: Any) -> list[Any]:
    """A setting that names no column, one, or several."""
    return [] if given is None else [given] if np.ndim(given) == 0 else list(given)


def with_date_parts(layout: Layout, time: Any) -> Layout:
    """The layout under which the columns that ``time`` lists are read as one date.

    A part is known by its name, or else it is the next of year, month, day, hour and minute.
    """
    columns = [_column("time", name, layout, (DATE, NUMBER)) for name in _listed(time)]
    if len(columns) < 2:
        return layout
    parts, unit = {}, ""
    for column in columns:
        name = layout.labels[column].lower()
        named = (
            part for part, spellings in DATE_PARTS.items() if name in (part, *spellings.split())
        )
        following = {"": "year", "year": "month", "month": "day", "hour": "minute"}.get(
            unit, "hour"
        )
        unit = "date" if layout.kinds[column] == DATE else next(named, following)
        parts[unit] = column
    if len(parts) < len(columns) or len({"date", "year"} & {*parts}) != 1:
        raise ValueError(
            f"time lists {', '.join(layout.labels[column] for column in columns)}, which make no "
            "date. List year, month, day and hour, as far as you have them, or a date and an hour."
        )
    first, *rest = sorted(parts.items(), key=lambda part: part[0] not in ("date", "year"))
    kinds = tuple(DATE if index == first[1] else kind for index, kind in enumerate(layout.kinds))
    return replace(layout, kinds=kinds, date_parts=tuple((c, unit) for unit, c in (first, *rest)))


def with_index(X: Any, time: Any, series: Any) -> Any:
    """A pandas frame, with the levels of its index that those settings name as first columns."""
    if time is None or not is_pandas_dataframe(X):
        return X
    levels = [name or "index" for name in X.index.names]
    named = [n for n in _listed(series) + _listed(time) if n in levels and n not in X.columns]
    X = X.copy(deep=False) if named else X
    for name in reversed(named):
        X.insert(0, name, X.index.get_level_values(levels.index(name)))
    return X


def _coordinates(given: Any, layout: Layout) -> tuple[int, ...]:
    if given is None:
        return layout.axes
    if (
        isinstance(given, str | set | dict)
        or not hasattr(given, "__len__")
        or len(given) not in (2, 3)
    ):
        raise ValueError(
            f"coordinates must list two or three columns, such as ('x', 'y'), not {given!r}."
        )
    columns = tuple(_column("coordinates", name, layout, (NUMBER,)) for name in given)
    if len(set(columns)) < len(columns):
        raise ValueError(f"coordinates names one column twice: {given!r}.")
    if layout.axes not in ((), columns[:2]):
        raise ValueError(
            "X holds points, which become the coordinates 'x' and 'y'. Leave coordinates out, or "
            "give those two and a depth."
        )
    return tuple(map(layout.labels.index, east_first([layout.labels[c] for c in columns])))


def _column(setting: str, given: Any, layout: Layout, kinds: tuple[str, ...]) -> int:
    labels = layout.labels
    if isinstance(given, str) and given in labels:
        position = labels.index(given)
    elif (
        type(given) is not bool
        and isinstance(given, int | np.integer)
        and -len(labels) <= given < len(labels)
    ):
        position = int(given) % len(labels)
    else:
        known = ", ".join(labels[:20]) if layout.names else f"0 to {len(labels) - 1}"
        raise ValueError(f"{setting} has {given!r}, which is no column of X. Those are {known}.")
    if layout.kinds[position] not in kinds:
        raise ValueError(
            f"{setting} needs a column of {' or '.join(f'{kind}s' for kind in kinds)}, and "
            f"{labels[position]!r} is of kind {layout.kinds[position]!r}. Convert it first."
        )
    return position


def _given_folds(model: Any, given: Batch, layout: Layout, known: KnownValues | None) -> GivenFolds:
    """A number of folds keeps groups whole, and for classes is stratified."""
    cv, classes = model.cv, is_classifier(model)
    if is_dask(given.X) or is_polars_lazyframe(given.X) or isinstance(given.X, Batches):
        raise ValueError("cv needs the rows in memory. Collect them, or use groups instead.")
    if isinstance(cv, str):
        raise ValueError(f"cv must be a scikit-learn splitter, such as KFold(5), not {cv!r}.")
    rows = layout.block(given).take(slice(None))
    rows, splitter = (
        replace(rows, X=known.gapped(rows.X)) if known else rows,
        check_cv(cv, rows.y[:, 0], classifier=classes),
    )
    if isinstance(cv, int | np.integer) and given.groups is not None:
        splitter = (StratifiedGroupKFold if classes else GroupKFold)(int(cv))
    name = type(cv).__name__ if hasattr(cv, "split") else "cv"
    return GivenFolds(name, splitter.split(given.X, given.y, given.groups), rows)


def _check_degrees(X: Array, labels: tuple[str, ...], columns: list[int]) -> None:
    """Of coded rows, whose ``columns`` are said to hold longitude and latitude."""
    for column, (name, limit) in zip(columns, _DEGREES, strict=False):
        if len(bad := X[np.abs(X[:, column]) > limit, column]):
            raise ValueError(
                f"Column {labels[column]!r} holds {bad[0]:g}, which is no {name}. With lonlat=True "
                "the coordinates are longitude and then latitude, in degrees."
            )


def check_placed_rows(settings: Settings, seen: Survey, layout: Layout) -> None:
    X, labels = seen.sample.table[:, : seen.n_inputs], layout.labels
    if settings.coordinates:
        flat = list(settings.coordinates[:2])
        whole = X[~np.isnan(X[:, list(settings.coordinates)]).any(axis=1)]
        if (count := count_places(whole[:, flat], settings.lonlat)) < _FEWEST:
            raise ValueError(
                f"The coordinates {labels[flat[0]]!r} and {labels[flat[1]]!r} give only {count} "
                f"distinct place{'s' * (count != 1)}. A field needs at least {_FEWEST}."
            )
        if settings.lonlat:
            _check_degrees(np.array([seen.lowest, seen.highest]), labels, flat)
    if settings.time is not None:
        times = X[:, settings.time]
        if (count := len(np.unique(times[~np.isnan(times)]))) < _FEWEST:
            what = "date" if layout.kinds[settings.time] == DATE else "time"
            raise ValueError(
                f"Column {labels[settings.time]!r} holds {'a single' if count == 1 else count} "
                f"{what}{'s' * (count != 1)}. A forecast needs at least {_FEWEST} distinct "
                "times: give more, or leave the time setting out."
            )


@dataclass(frozen=True)
class Placement:
    """Where and when the training rows lie. Columns are positions; dates are days since 1970."""

    coordinates: tuple[int, ...] = ()
    lonlat: bool = False
    extent: tuple[float, ...] = ()  # west, south, east and north of the sites
    time: int | None = None  # the column along which the model forecasts
    periods: tuple[tuple[int, float, float], ...] = ()  # its first and last, or else each date's
    panel: Panel | None = None  # with a time; formats 1 and 2 lack it
    steps: Steps | None = None  # of the first of the periods, if there is no panel
    sites: Array | None = None  # (k, 2) the distinct places, or some of them, for pictures

    @staticmethod
    def of(settings: Settings, seen: Survey, panel: Panel | None = None) -> "Placement":
        varying = [
            column for column in settings.dates if seen.lowest[column] < seen.highest[column]
        ]
        columns = varying if settings.time is None else [settings.time]
        empty = tuple((column, np.inf, -np.inf) for column in columns)
        times = np.unique(seen.sample.table[:, columns[:1]]) if panel is None else np.zeros(0)
        times = times[~np.isnan(times)]
        steps = Steps.of(times, 0 * times, True, seen.sample.share) if len(times) > 1 else None
        return Placement(
            settings.coordinates, settings.lonlat, (), settings.time, empty, panel, steps
        ).after(seen)

    @property
    def columns(self) -> tuple[int, ...]:
        return self.coordinates + (() if self.time is None else (self.time,))

    def after(self, seen: Survey) -> "Placement":
        """Widened to cover the surveyed rows."""
        periods = tuple(
            (column, min(first, float(seen.lowest[column])), max(last, float(seen.highest[column])))
            for column, first, last in self.periods
        )
        if not self.coordinates:
            return replace(self, periods=periods)
        sites = seen.sample.table[:, list(self.coordinates[:2])]
        sites = np.unique(sites if self.sites is None else np.vstack([self.sites, sites]), axis=0)
        sites = sites[np.isfinite(sites).all(axis=1)]
        sites = sites[np.argsort(row_hashes(sites))[:_PICTURED_SITES]]
        return replace(self, periods=periods, extent=self._extent_with(seen), sites=sites)

    def _extent_with(self, seen: Survey) -> tuple[float, ...]:
        flat, earlier = list(self.coordinates[:2]), self.extent
        diagonal = np.linspace(earlier[:2], earlier[2:]) if earlier else np.empty((0, 2))
        places = np.vstack(
            [seen.sample.table[:, flat], seen.lowest[flat], seen.highest[flat], diagonal]
        )
        across, up = places[np.isfinite(places).all(axis=1)].T
        across = unwrapped(across) if self.lonlat else across
        return tuple(float(end) for end in (across.min(), up.min(), across.max(), up.max()))

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        if self.coordinates:
            names = [labels[column] for column in self.coordinates]
            summary["coordinates"] = {"columns": names, "lonlat": self.lonlat}
            summary["extent"] = list(self.extent)
        periods = [{"column": labels[c], "first": a, "last": b} for c, a, b in self.periods]
        if self.time is not None:
            return summary | {
                "time": periods[0] | (self.panel.describe(labels) if self.panel else {})
            }
        return summary | ({"dates": periods} if periods else {})

    def check_degrees(self, X: Array, labels: tuple[str, ...]) -> None:
        if self.lonlat:
            _check_degrees(X, labels, list(self.coordinates))

    def check_new_rows(self, X: Array, labels: tuple[str, ...]) -> None:
        """Refuse impossible degrees, and warn of dates later than the model was meant for."""
        self.check_degrees(X, labels)
        for column, first, last in self.periods if self.time is None else ():
            beyond = (X[:, column] - last) / (last - first)
            if np.any(beyond > _LATER) or np.mean(beyond > 0) > 0.5:
                warnings.warn(
                    f"Column {labels[column]!r} has dates after the training period, and this "
                    "model was not fitted to forecast: it carries no trend on, and its intervals "
                    f"there are rough. Fit it with time={labels[column]!r}.",
                    stacklevel=6,
                )
