"""GeoDataFrames and xarray Datasets, of simulated samples."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import elmvar
from elmvar import ClassicELM, ELMClassifier, ELMRegressor, predict_grid

QUICK = {"effort": "quick", "random_state": 0}
EAST, NORTH, HEIGHT = np.random.default_rng(0).uniform((15e4, 40e4, 0), (16e4, 41e4, 9), (60, 3)).T
ZINC = np.sin(EAST / 3e3) + NORTH / 5e3 + HEIGHT / 5 + np.random.default_rng(1).normal(0, 0.1, 60)
POINTS = gpd.GeoDataFrame({"height": HEIGHT}, geometry=gpd.points_from_xy(EAST, NORTH), crs=28992)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "zinc.elm"
    ELMRegressor(2, 8, **QUICK).fit(POINTS, ZINC).save(path)
    return elmvar.load(path)


def test_points_are_coordinates_and_later_ones_are_converted(model):
    assert (model.crs_, model.summary_["coordinates"]["columns"]) == ("EPSG:28992", ["x", "y"])
    expected = model.predict(pd.DataFrame({"height": HEIGHT, "x": EAST, "y": NORTH}))
    moved = POINTS.to_crs(4326).assign(y=0.0)[["y", "geometry", "height"]]
    assert_allclose(model.predict(moved), expected, atol=1e-4)
    assert elmvar.evaluate(model, moved, ZINC).to_dict()["targets"][0]["rmse"] < 0.3


def test_an_update_is_converted_too():
    same, moved = (ClassicELM(2, 6, random_state=0).fit(POINTS[:40], ZINC[:40]) for _ in range(2))
    same.partial_fit(POINTS[40:], ZINC[40:])
    moved.partial_fit(POINTS[40:].to_crs(4326), ZINC[40:])
    assert_allclose(moved.predict(POINTS), same.predict(POINTS), atol=1e-4)


def test_unusable_frames_are_explained(model):
    with pytest.raises(ValueError, match="holds Polygons"):
        ELMRegressor().fit(POINTS.set_geometry(POINTS.buffer(1)), ZINC)
    with pytest.raises(ValueError, match="no coordinate system"):
        model.predict(POINTS.set_crs(None, allow_override=True))
    with pytest.raises(ValueError, match="would replace its column 'x'"):
        ELMRegressor().fit(POINTS.assign(x=HEIGHT), ZINC)
    with pytest.raises(ValueError, match="become the coordinates"):
        ELMRegressor(coordinates=("height", "x")).fit(POINTS, ZINC)


def test_latitude_given_first_is_swapped():
    table = POINTS.to_crs(4326).get_coordinates().set_axis(["longitude", "latitude"], axis=1)
    fitted = ELMRegressor(2, 4, coordinates=("latitude", "longitude"), lonlat=True, **QUICK)
    assert_allclose(fitted.fit(table, ZINC).summary_["extent"], (*table.min(), *table.max()))


@pytest.mark.parametrize(("crs", "axes"), [(32631, ("x", "y")), (4326, ("lon", "lat"))])
def test_a_dataset_in_another_system(model, crs, axes):
    west, south, east, north = POINTS.to_crs(crs).total_bounds
    x, y = np.linspace(west, east, 3), np.linspace(south, north, 2)
    heights = np.array([[[1, 2, np.nan], [4, 5, 6]], [[7, 8, 9], [1, 1, 1.0]]])
    dataset = xr.Dataset({"height": (("case", *axes[::-1]), heights)}, {axes[0]: x, axes[1]: y})
    if crs != 4326:
        dataset.coords["spatial_ref"] = (), 0, pyproj.CRS(crs).to_cf()
    result = predict_grid(model, dataset, level=0.8)
    cells = dataset.to_dataframe(result["prediction"].dims).reset_index().dropna()
    points = gpd.points_from_xy(cells[axes[0]], cells[axes[1]], crs=crs)
    expected = model.predict_distribution(gpd.GeoDataFrame(cells[["height"]], geometry=points))
    assert_array_equal(result["upper"].isnull(), np.isnan(heights))
    assert_allclose(result["upper"].values[~np.isnan(heights)], expected.interval(0.8)[1])
    with pytest.raises(ValueError, match="lacks 'height'"):
        predict_grid(model, dataset.drop_vars("height"))


def test_classes_from_points_in_degrees_over_a_dataset():
    soil = np.where(HEIGHT > 4, "sand", "clay")
    points = POINTS.to_crs(4326).assign(height=soil)
    fitted = ELMClassifier(**QUICK).fit(points, HEIGHT > 4)
    assert fitted.summary_["coordinates"]["lonlat"]
    place = {"lon": points.geometry.x[0], "lat": points.geometry.y[0]}
    result = predict_grid(fitted, xr.Dataset({"height": ("i", ["sand", "clay", None])}, place))
    assert_array_equal(result["p_True"].round(), [1, 0, np.nan])
