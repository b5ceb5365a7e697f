"""Points and their coordinate systems. A system is text: a code such as EPSG:4326, or else WKT."""

import math
import sys
from functools import cache
from typing import Any

import numpy as np

from elmvar.checks import require
from elmvar.runtime.backend import Array

LONLAT = "EPSG:4326"
XY = ("x", "y")  # the inputs that points become


def system(given: Any) -> str | None:
    """From a code, WKT, a PROJ string, or pyproj's or rasterio's object."""
    if not given:
        return None
    pyproj = require("pyproj", "raster")
    try:
        crs = pyproj.CRS(int(given) if str(given).isdigit() else given)
    except pyproj.exceptions.CRSError:
        raise ValueError(
            f"{str(given)!r} is not a coordinate system. Give a code such as EPSG:28992."
        ) from None
    return ":".join(crs.to_authority() or [crs.to_wkt()])


def require_system(owner: str, crs: str | None) -> str:
    if not crs:
        raise ValueError(f"{owner} has no coordinate system. Name it with --crs, as in EPSG:28992.")
    return crs


@cache
def definition(crs: str) -> Any:
    return require("pyproj", "raster").CRS(crs)


def system_name(crs: str) -> str:
    return f"{definition(crs).name} ({crs})" if "[" not in crs else "a system without a code"


def unit_of(crs: str) -> str:
    return str(definition(crs).axis_info[0].unit_name).replace("metre", "m")


def in_degrees(crs: str | None) -> bool:
    """Whether it has angles on a globe, about any pole and from any meridian, in degrees."""
    if not crs or not definition(crs).is_geographic:
        return False
    return math.isclose(definition(crs).axis_info[0].unit_conversion_factor, math.radians(1))


@cache
def _transformer(source: str, target: str) -> Any:
    pyproj = require("pyproj", "raster")
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        names = f"from {system_name(source)} to {system_name(target)}"
        raise ValueError(f"Coordinates cannot be converted {names}.") from None


def convert(xy: Array, source: str | None, target: str | None) -> Array:
    """Points (2, n), east first, in another system; NaN where they are off the globe.

    If either system is unknown, they stay as they are.
    """
    if source and target and source != target:
        xy = np.array(_transformer(source, target).transform(*(axis.tolist() for axis in xy)))
    on_globe = np.isfinite(xy).all(axis=0)
    return np.where(on_globe & (np.abs(xy[1]) <= 90 if in_degrees(target) else True), xy, np.nan)


def coordinates_of(shapes: Array, owner: str) -> Array:
    """The x and y (2, n) of shapely's points, with NaN where a row has none."""
    shapely = require("shapely", "raster")
    if (odd := shapely.get_num_coordinates(shapes) > 1).any():
        raise ValueError(
            f"{owner} holds {shapes[odd][0].geom_type}s, and a sample must be one point. Take "
            "their centroids, if each stands for one place."
        )
    return np.asarray(shapely.bounds(shapes)[:, :2].T)


def is_coordinate(values: Array, xy: Array) -> bool:
    """Whether ``values`` (n,) are the x or the y of the points (2, n), in any system."""
    known = np.ma.masked_invalid(np.vstack([values, xy]))
    correlations = np.ma.corrcoef(known)[0, 1:]  # type: ignore[no-untyped-call]
    return bool((np.abs(correlations) > 0.9).filled(False).any())


def has_points(X: Any) -> bool:
    frame_type = getattr(sys.modules.get("geopandas"), "GeoDataFrame", ())
    return isinstance(X, frame_type) and X.active_geometry_name in X.columns


def with_coordinates(X: Any, names: tuple[str, ...] | None = None, crs: str | None = None) -> Any:
    """A GeoDataFrame as a plain frame, with two columns in ``crs`` in place of its points.

    A fitted model gives their ``names``.
    """
    xy = coordinates_of(X.geometry.to_numpy(), "X")
    if X.crs is None:
        raise ValueError("X has no coordinate system. Give it one, as in X.set_crs('EPSG:28992').")
    pandas = sys.modules["pandas"]
    for name in XY if names is None else ():
        if name in X and not is_coordinate(pandas.to_numeric(X[name], "coerce").astype(float), xy):
            raise ValueError(f"X's points would replace its column {name!r}. Rename that column.")
    names = XY if names is None else names
    columns = dict(zip(names, convert(xy, system(X.crs), crs), strict=False))
    return pandas.DataFrame(X.drop(columns=X.geometry.name)).assign(**columns)
