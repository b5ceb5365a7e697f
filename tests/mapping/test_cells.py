"""Rasters' values at points, polygons' cover and cells' areas, against literal versions."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from scipy.ndimage import map_coordinates

from elmvar.mapping.grid import Grid
from elmvar.mapping.polygons import Polygons
from elmvar.mapping.rasters import BandSource, open_band


def values_at(path, values, transform, crs, xy, smooth):
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, "float64"
    ) as raster:
        raster.write(values, 1)
    with open_band("a", BandSource(path), None) as band:
        return band.at(np.array(xy, dtype=float), crs, smooth)


@pytest.mark.parametrize("smooth", [False, True])
def test_values_across_tiles_equal_scipys(tmp_path, smooth):
    rng, turned = np.random.default_rng(0), Affine(8, 6, 1000, 6, -8, 9000)
    values, (rows, columns) = rng.random((300, 520)), rng.uniform(0, (300, 520), (2000, 2)).T
    xy = Grid(520, 300, turned, None).locate(rows, columns)
    read = values_at(tmp_path / "a.tif", values, turned, "EPSG:28992", xy, smooth)
    expected = map_coordinates(values, [rows - 0.5, columns - 0.5], order=smooth, mode="nearest")
    assert_allclose(read, expected, atol=2e-3 * smooth)


def test_no_data_is_not_blended_in_and_longitudes_wrap(tmp_path):
    values, xy = np.array([[1, np.nan, 5.0]]), [[-161, -159, -140.5, -100], [5, 5, 5, 5]]
    read = values_at(tmp_path / "a.tif", values, Affine(10, 0, 190, 0, -10, 10), "EPSG:4326", xy, 1)
    assert_array_equal(read, [1, np.nan, 5, np.nan])


def test_each_cells_share_of_overlapping_holed_and_tiny_polygons(tmp_path):
    ring = shapely.Point(5120, 95).buffer(62).difference(shapely.Point(5110, 90).buffer(21))
    shapes = [ring, shapely.box(5000, 50, 5130, 120), shapely.box(5001, 1, 5003, 2), None]
    gpd.GeoDataFrame(geometry=shapes, crs=28992).to_file(tmp_path / "a.gpkg")
    grid = Grid(530, 14, Affine(10, 0, 0, 0, -10, 140), "EPSG:28992")
    polygons, shares = Polygons.read(tmp_path / "a.gpkg", None).on(grid), np.zeros((4, 14, 530))
    for window in grid.windows():
        polygon, cell, share = polygons.cover(window)
        shares[polygon, *(axis[cell] for axis in window.indices())] = share
    x, y = grid.locate(*np.indices((14, 530)))
    expected = [shapely.area(shapely.box(x, y - 10, x + 10, y) & shape) for shape in shapes[:3]]
    assert_allclose(100 * shares[:3], expected, atol=1e-6)
    assert not shares[3].any()


def test_polygons_beyond_the_date_line(tmp_path):
    gpd.GeoDataFrame(geometry=[shapely.box(-179, 0, -178, 1)], crs=4326).to_file(tmp_path / "a.shp")
    grid = Grid(4, 1, Affine(1, 0, 178, 0, -1, 1), "EPSG:4326")
    polygons = Polygons.read(tmp_path / "a.shp", None).on(grid)
    assert polygons.holding_centres(next(grid.windows())).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("crs", "corner", "side", "area", "tolerance"),
    [
        ("EPSG:32632", (500_000, 5_200_000), 100, 1e4, 0),
        ("EPSG:2263", (1e6, 2e5), 100, 30.48**2, 1e-5),  # in feet
        ("EPSG:3857", (0, 8_399_738), 100, 50**2, 0.01),  # Mercator doubles lengths at 60°
        ("EPSG:4326", (179.995, 60), 0.01, 1113 * 557, 0.01),
    ],
)
def test_areas_are_square_metres_of_ground(crs, corner, side, area, tolerance):
    grid = Grid.box((*corner, *np.add(corner, side)), crs)
    assert_allclose(grid.areas(*np.zeros((2, 1))), area, rtol=tolerance)
