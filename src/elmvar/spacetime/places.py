"""Coordinates and dates as points, between which straight distances make sense."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.runtime.backend import Array, HostOnly
from elmvar.uncertainty.noise import TINY

_FAR = 1e6  # in spreads of the data: where a row with a gap in its place is put
_WORTH_CUTTING = 0.75  # of a map's width, so that a map of the world keeps its usual edges
_STRAY_SHARE = 0.05  # of the distinct places: any more are a second survey
_STRAY_RADII = 20  # of the other places, beyond which a sample says nothing of their map
_ORIGIN_RADII = 3  # the same for (0, 0), which is what a blank place often becomes

EARTH_RADIUS_KM = 6371.0


@dataclass(frozen=True)
class Places(HostOnly):
    """A point is (east, north, up if ``lonlat``, the third coordinate if any, time).

    Degrees become unit vectors, so that the date line and the poles are like anywhere else. The
    data's centre is at the origin, and their spread is about 1 in space and in time.
    """

    columns: tuple[int, ...]
    lonlat: bool
    date: int | None  # the column of times, if the field changes
    axes: Array  # (3, 3) east, north and up at the data's centre
    origin: Array  # (D,)
    spread: Array  # (D,)

    @staticmethod
    def of(X: Array, columns: Sequence[int], lonlat: bool, date: int | None = None) -> "Places":
        axes = _local_axes(X[:, list(columns[:2])]) if lonlat else np.eye(3)
        raw = Places(tuple(columns), lonlat, date, axes, np.zeros(1), np.ones(1))._unscaled(X)
        raw = raw[~np.isnan(raw).any(axis=1)]
        spread, flat = raw.std(axis=0), slice(2 + lonlat)
        spread[flat] = np.sqrt(np.sum(spread[flat] ** 2))
        spread[spread == 0] = 1
        return Places(tuple(columns), lonlat, date, axes, raw.mean(axis=0), spread)

    @property
    def depth(self) -> bool:
        return len(self.columns) > 2

    @property
    def distance(self) -> float:
        """A distance of 1 between points, in the coordinates' unit, or in km if ``lonlat``."""
        return float(self.spread[0]) * (EARTH_RADIUS_KM if self.lonlat else 1)

    @property
    def columns_read(self) -> tuple[int, ...]:
        return self.columns + (() if self.date is None else (self.date,))

    def known(self, X: Array) -> Array:
        """The rows with no gap in their place or time."""
        return np.asarray(~np.isnan(X[:, list(self.columns_read)]).any(axis=1))

    def points(self, X: Array) -> Array:
        """Coded rows (n, d) -> centred and scaled points (n, D)."""
        scaled = (self._unscaled(X) - self.origin) / self.spread
        return np.asarray(np.nan_to_num(scaled, nan=_FAR).clip(-_FAR, _FAR))

    def on_the_map(self, X: Array) -> Array:
        """The points without their depth and time."""
        return self.points(X)[:, : 2 + self.lonlat]

    def to_surface(self, places: Array) -> Array:
        """Places between those of `on_the_map`, moved out onto the sphere if there is one."""
        if not self.lonlat:
            return places
        origin, spread = self.origin[: len(self.axes)], self.spread[0]
        vectors = places * spread + origin
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(TINY)
        return np.asarray((vectors - origin) / spread)

    def _unscaled(self, X: Array) -> Array:
        flat = X[:, list(self.columns[:2])]
        if self.lonlat:
            vectors = _unit_vectors(flat)
            flat = np.sum(vectors[:, None, :] * self.axes, axis=2)
        time = np.zeros(len(X)) if self.date is None else X[:, self.date]
        return np.column_stack([flat, X[:, list(self.columns[2:])], time])


@dataclass(frozen=True)
class Outline:
    """A circle round all but a few of the places, far outside which a place is a mistake."""

    columns: tuple[int, ...]
    lonlat: bool
    centre: Array
    radius: float

    @staticmethod
    def of(flat: Array, columns: Sequence[int], lonlat: bool) -> "Outline | None":
        """From pairs of coordinates (n, 2), unless they are too few for any to be a stray."""
        flat = np.unique(flat[np.isfinite(flat).all(axis=1)], axis=0)
        if not (few := int(_STRAY_SHARE * len(flat))):
            return None
        points = _unit_vectors(flat) if lonlat else flat
        centre = np.median(points, axis=0)
        radius = np.sort(np.linalg.norm(points - centre, axis=1))[-1 - few]
        return Outline(tuple(columns[:2]), lonlat, centre, float(radius))

    def strays(self, X: Array) -> Array:
        """Which of the coded rows (n, d) lie far outside it."""
        flat = X[:, list(self.columns)]
        points = _unit_vectors(flat) if self.lonlat else flat
        radii = np.where(flat.any(axis=1), _STRAY_RADII, _ORIGIN_RADII)
        return np.asarray(np.linalg.norm(points - self.centre, axis=1) > radii * self.radius)


def count_places(flat: Array, lonlat: bool) -> int:
    """The number of distinct places among pairs of coordinates (n, 2)."""
    return len(np.unique(_unit_vectors(flat) + 0.0 if lonlat else flat, axis=0))


def unwrapped(longitudes: Array) -> Array:
    """Longitudes cut at their widest gap, so that sites across the date line stand together."""
    ordered = np.sort(longitudes % 360)
    west = ordered[np.argmax(np.diff(ordered, prepend=ordered[-1] - 360))]
    cut = (longitudes % 360 - west) % 360 + (west + 180) % 360 - 180
    return np.asarray(cut if np.ptp(cut) < _WORTH_CUTTING * np.ptp(longitudes) else longitudes)


def _unit_vectors(degrees: Array) -> Array:
    """(n, 3) from longitudes and latitudes. One place gives one vector, however it is written."""
    longitude, latitude = np.radians(np.round(degrees[:, 0] % 360, 10)), np.radians(degrees[:, 1])
    across = np.cos(latitude) * (np.abs(degrees[:, 1]) != 90)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )


def _local_axes(degrees: Array) -> Array:
    """(3, 3): unit vectors east, north and up, at the mean direction of the places."""
    x, y, z = np.nansum(_unit_vectors(degrees), axis=0)
    longitude, latitude = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    up = _unit_vectors(np.degrees([[longitude, latitude]]))[0]
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    return np.array([east, np.cross(up, east), up])
