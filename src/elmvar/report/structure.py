"""How the errors lie in time and in space. An error is the prediction minus the observation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist

from elmvar.data.columns import DATE
from elmvar.report.checks import Checks, Held, equal_ranges
from elmvar.runtime.backend import Array

_MOST_PERIODS, _ROWS_PER_PERIOD = 12, 15
_SORTED = 0.98  # a file whose targets' ranks follow its order so closely was sorted by them
_MOST_SITES = 2_000  # which make two million pairs
_MOST_LAGS, _PAIRS_PER_LAG = 12, 30
_EARTH_RADIUS_KM = 6371.0


@dataclass(frozen=True)
class Period:
    """The rows of one stretch of time. These names are keys of ``evaluate --json``."""

    time: float  # the rows' average
    rows: int
    bias: float
    rmse: float
    coverage: float
    width: float

    @property
    def held(self) -> Held:
        return Held("", round(self.coverage * self.rows), self.rows)


@dataclass(frozen=True)
class Timeline:
    """When each sampled row is. Dates are in days."""

    column: str | None  # None for the order of the file's rows
    times: Array  # (n,), with NaN for a gap
    is_date: bool
    is_lead: bool  # the times count from the end of training

    @staticmethod
    def of(model: Any, coded: Array, observed: Array) -> "Timeline | None":
        """By the model's ``time``, or else its first date that varies, or else the file's order."""
        labels, kinds = model._layout.labels, model._layout.kinds
        if time := model.summary_.get("time"):
            column = labels.index(time["column"])
            lead = coded[:, column] - time["last"]
            return Timeline(labels[column], lead, kinds[column] == DATE, is_lead=True)
        for label, kind, times in zip(labels, kinds, coded.T, strict=True):
            if kind == DATE and len(np.unique(times[~np.isnan(times)])) > 1:
                return Timeline(label, times, is_date=True, is_lead=False)
        # In a file that is sorted by the target, any model's errors fall from top to bottom.
        steps = np.diff(observed)
        if max(np.sum(steps >= 0), np.sum(steps <= 0)) >= _SORTED * len(steps):
            return None
        return Timeline(None, np.arange(len(coded), dtype=float), is_date=False, is_lead=False)

    def stretches(self, count: int) -> list[Array]:
        """The rows of up to ``count`` stretches, earliest first, with about as many in each."""
        return equal_ranges(pl.Series(self.times, nan_to_null=True), count)

    def standard_error(self, checks: Checks) -> float:
        """Of the average error, where errors may last for a while. It is 0 for a single period.

        It comes from the steps between the periods' averages, which a slow drift hardly adds to.
        """
        steps = np.diff([period.bias for period in self.periods(checks)])
        return float(np.sqrt(steps @ steps / (2 * max(len(steps), 1) * (len(steps) + 1))))

    def periods(self, checks: Checks) -> list[Period]:
        count = int(np.clip(len(self.times) // _ROWS_PER_PERIOD, 1, _MOST_PERIODS))
        return [
            Period(
                time=float(self.times[rows].mean()),
                rows=int(rows.sum()),
                bias=float(checks.errors[rows].mean()),
                rmse=float(np.mean(checks.errors[rows] ** 2) ** 0.5),
                coverage=float(checks.inside[rows].mean()),
                width=float(checks.widths[rows].mean()),
            )
            for rows in self.stretches(count)
        ]


@dataclass(frozen=True)
class Lag:
    """The pairs of sites at about one distance. These names are keys of ``evaluate --json``."""

    distance: float
    pairs: int
    semivariance: float


@dataclass(frozen=True)
class Sites:
    """The places of the sampled rows, with the average error at each."""

    columns: tuple[str, ...]
    lonlat: bool
    places: Array  # (k, 2): a third coordinate is averaged over, as time is
    errors: Array  # (k,)

    @staticmethod
    def of(model: Any, coded: Array, errors: Array) -> "Sites | None":
        if not (coordinates := model.summary_.get("coordinates")):
            return None
        names = tuple(coordinates["columns"][:2])
        columns = [model._layout.labels.index(name) for name in names]
        placed = np.isfinite(coded[:, columns]).all(axis=1)
        if not placed.any():
            return None
        places, site = np.unique(coded[placed][:, columns], axis=0, return_inverse=True)
        means = np.bincount(site.ravel(), errors[placed]) / np.bincount(site.ravel())
        kept = np.random.default_rng(0).permutation(len(places))[:_MOST_SITES]
        return Sites(names, coordinates["lonlat"], places[kept], means[kept])

    def distances(self) -> Array:
        """Between each pair of sites: in kilometres on the globe, or in the coordinates' unit."""
        if not self.lonlat:
            return np.asarray(pdist(self.places))
        lon, lat = np.radians(self.places.T)
        points = np.column_stack(
            [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        )
        return np.asarray(2 * _EARTH_RADIUS_KM * np.arcsin(np.minimum(pdist(points) / 2, 1)))

    def variogram(self) -> list[Lag]:
        """Half the mean squared difference of the errors, over the nearer half of the pairs.

        Each lag holds more pairs than the last, since it is the short distances that tell.
        """
        distances, halves = self.distances(), pdist(self.errors[:, None], "sqeuclidean") / 2
        order = np.argsort(distances)[: len(distances) // 2]
        n_lags = min(int(np.sqrt(len(order) / _PAIRS_PER_LAG)), _MOST_LAGS)
        if n_lags < 2:
            return []
        ends = (len(order) * np.linspace(0, 1, n_lags + 1)[1:-1] ** 2).astype(int)
        return [
            Lag(float(distances[pairs].mean()), len(pairs), float(halves[pairs].mean()))
            for pairs in np.split(order, ends)
        ]
