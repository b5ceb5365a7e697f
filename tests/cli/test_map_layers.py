"""From layers of points and rasters to maps, cubes and means by zone. The data are simulated."""

import shutil
from contextlib import chdir
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import rasterio
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from elmvar import load, predict_grid
from elmvar.cli import main
from elmvar.mapping import writing, zones
from elmvar.plot.maps import MapPanel, map_figure

PLACE = Affine(100, 0, 150_000, 0, -100, 400_800)
ROWS, COLUMNS = np.indices((8, 12))
EAST, NORTH = 150_050.0 + 100 * COLUMNS, 400_750.0 - 100 * ROWS
HEIGHT, SOIL = 100.0 + 5 * ROWS + COLUMNS, 1 + 3 * (COLUMNS // 3 % 2)
INPUTS = ("height=height.tif", "soil=soil.tif")
RASTERS = ("--raster", INPUTS[0], "--raster", INPUTS[1])
SMALL = ("--members", "2", "--neurons", "8", "--effort", "quick")
TINY = ("--target", "zinc", "--classic", "--members", "2", "--neurons", "4", "-o", "new.elm")


def write(name, values, transform=PLACE, crs="EPSG:28992"):
    with rasterio.open(
        name, "w", "GTiff", *values.shape[::-1], 1, crs, transform, "float64"
    ) as raster:
        raster.write(values, 1)


def read(name="out.tif"):
    with rasterio.open(name) as raster:
        return raster.read()


def samples():
    rng = np.random.default_rng(0)
    at = rng.choice(96, 70, replace=False)
    zinc = np.sin(EAST / 300) + HEIGHT / 20 + SOIL + rng.normal(0, 0.1, (8, 12))
    points = gpd.points_from_xy(EAST.flat[at], NORTH.flat[at], crs=28992)
    return gpd.GeoDataFrame({"zinc": zinc.flat[at]}, geometry=points)


def cells():
    inputs = {"height": HEIGHT, "soil": SOIL.astype(str), "x": EAST, "y": NORTH}
    return pl.DataFrame({name: values.ravel() for name, values in inputs.items()})


def polygons(name, *boxes, crs=28992):
    shapes = [shapely.box(*np.add(edges, [150_000, 400_000] * 2)) for edges in boxes]
    layer = gpd.GeoDataFrame({"zone": range(len(boxes))}, geometry=shapes, crs=28992)
    layer.to_crs(crs).to_file(name)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("layers")):
        write("height.tif", HEIGHT)
        write("soil.tif", SOIL)
        samples().to_file("samples.gpkg")
        flags = ["--target", "zinc", *RASTERS, "--categorical", "soil", *SMALL]
        assert main(["fit", "samples.gpkg", *flags, "-o", "zinc.elm"]) == 0

        rng, day = np.random.default_rng(0), np.arange(120) // 12
        lon, lat = np.tile(rng.uniform((-85, 27), (-83, 29), (12, 2)), (10, 1)).T.round(2)
        network = {"lat": [f"{v}N" for v in lat], "lon": [f"{-v}w" for v in lon]}
        network |= {"date": pd.Timestamp("2005-01-21 12:00") + pd.to_timedelta(2 * day, "D")}
        network |= {"rain": lon + lat + np.sin(day) + rng.normal(0, 0.1, 120)}
        pd.DataFrame(network).to_csv("gauges.csv", index=False)
        flags = ["--target", "rain", "--coordinates", "lat,lon", "--lonlat", *SMALL]
        assert main(["fit", "gauges.csv", *flags, "-o", "rain.elm"]) == 0
    return folder


@pytest.fixture(autouse=True)
def files(made, run):
    shutil.copytree(made, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet", "csv"])
def test_points_in_any_format_and_system_are_converted_and_written_back(run, suffix):
    moved, name = samples().to_crs(4326).assign(x=7), f"in.{suffix}"
    save = {"parquet": moved.to_parquet, "csv": lambda name: moved.to_csv(name, index=False)}
    save.get(suffix, moved.to_file)(name)
    output, flags = f"out.{suffix}".replace("csv", "gpkg"), ("--crs", 4326) * (suffix == "csv")
    assert run("predict", "zinc.elm", name, *RASTERS, *flags, "-o", output).status == 0
    written = gpd.read_parquet(output) if suffix == "parquet" else gpd.read_file(output)
    rows = samples().get_coordinates().merge(cells().to_pandas(), how="left")[cells().columns]
    assert_allclose(written["prediction"], load("zinc.elm").predict(rows), atol=1e-3)
    assert written.geom_equals_exact(moved, 1e-9).all() and (written["x"] == 7).all()


def test_samples_without_a_value_are_named_and_repeated_coordinates_left_out(run):
    layer = samples()
    layer.loc[4, "geometry"] = shapely.Point(151_300, 400_400)
    layer.assign(lon=layer.to_crs(4326).geometry.x).to_file("both.gpkg", layer="soil")
    assert "it repeats the points" in run("fit", "both.gpkg", *TINY).err
    layer.to_file("both.gpkg", layer="other")
    assert "has the layers 'soil', 'other'" in run("fit", "both.gpkg", *TINY).err
    result = run("evaluate", "zinc.elm", "both.gpkg:soil", *RASTERS)
    assert result.status == 0
    assert "gap in 1 row, off height.tif or on no data: both.gpkg:soil, row 5." in result.err
    clobber = run("predict", "zinc.elm", "samples.gpkg", *RASTERS, "-o", "both.gpkg")
    assert "all would be replaced" in clobber.err


def test_attributes_called_x_and_y_are_kept_if_they_are_no_coordinates(run):
    layer = samples().rename(columns={"zinc": "y"}).assign(x=np.arange(70) % 7 / 2)
    layer.to_file("a.gpkg")
    assert run("fit", "a.gpkg", "--target", "y", *SMALL, "-o", "new.elm").status == 0
    fitted = load("new.elm")
    assert {*fitted.feature_names_in_} == {"x", "point_x", "point_y"}
    written = run("predict", "new.elm", "a.gpkg").table
    assert_allclose(written["prediction"], fitted.predict(layer.drop(columns="y")), rtol=1e-6)


def test_a_cell_that_is_no_wkt_is_named(run):
    Path("a.csv").write_text("site,wkt\na,lost\nb,POINT\xa0(-84 28)\n", encoding="utf-8")
    assert "line 2: 'lost' in column 'wkt' is no WKT" in run("predict", "rain.elm", "a.csv").err


def test_a_plain_table_takes_its_system_from_the_flag(run):
    samples().get_coordinates().assign(zinc=samples()["zinc"]).to_csv("plain.csv", index=False)
    flags = ("fit", "plain.csv", "--target", "zinc", "--coordinates", "x,y", *RASTERS[:2], *SMALL)
    assert "plain.csv has no coordinate system" in run(*flags, "-o", "new.elm").err
    fitted = run(*flags, "--crs", 28992, "-o", "new.elm")
    assert "distances h in m\n" in fitted.out + fitted.err
    assert all(text in run("info", "new.elm").out for text in ("EPSG:28992", "distances h in m\n"))
    samples().to_crs(32631).get_coordinates().to_csv("utm.csv", index=False)
    moved = run("predict", "new.elm", "utm.csv", *RASTERS[:2], "--crs", 32631).table
    same = run("predict", "new.elm", "plain.csv", *RASTERS[:2]).table
    assert_allclose(moved["prediction"], same["prediction"], atol=1e-3)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.gpkg", lambda s: s[:0], "is empty"),
        ("a.gpkg", lambda s: s.set_geometry(s.buffer(5)), "holds Polygons"),
        ("a.shp", lambda s: s.set_crs(None, allow_override=True), "no coordinate system"),
        ("a.geojson", lambda s: s.set_crs(None, allow_override=True), "no coordinate system"),
        ("a.gpkg", lambda s: s.set_crs(32631, allow_override=True), "does not overlap the points"),
    ],
)
def test_unusable_samples_are_explained(run, name, change, message):
    change(samples()).to_file(name)
    result = run("fit", name, *RASTERS, *TINY)
    assert result.status == 1 and message in result.err


def test_numbers_are_resampled_smoothly_and_classes_by_nearest_cell(run):
    """The height is a plane, so interpolation from a coarse grid in degrees gives it back."""
    degrees = Affine(0.004, 0, 5.30, 0, -0.002, 51.61)
    lon, lat = np.meshgrid(5.302 + 0.004 * np.arange(12), 51.609 - 0.002 * np.arange(16))
    at = gpd.points_from_xy(lon.ravel(), lat.ravel(), crs=4326).to_crs(28992)
    columns, rows = (at.x - 150_000) / 100, (400_800 - at.y) / 100
    write("coarse.tif", (97 + 5 * rows + columns).reshape(16, 12), degrees, "EPSG:4326")
    write("wide.tif", SOIL[:, ::3], Affine(300, *PLACE[1:6]))
    polygons("mask.geojson", (0, 0, 620, 800), crs=4326)
    flags = ("--like", "height.tif", "--mask", "mask.geojson", "-o", "out.tif")
    assert "bilinearly" in run("map", "zinc.elm", "height=coarse.tif", "soil=wide.tif", *flags).err
    expected = load("zinc.elm").predict(cells()).reshape(8, 12)
    assert_allclose(read()[0], np.where(COLUMNS < 6, expected, np.nan), atol=2e-3)


def test_a_raster_far_from_the_samples_is_refused(run):
    write("height.tif", HEIGHT, crs="EPSG:32631")
    result = run("map", "zinc.elm", INPUTS[0], "soil=1", "-o", "out.tif")
    assert "The samples' region does not overlap the map" in result.err


def test_dissimilarity_grows_away_from_the_samples(run):
    grid = ("--extent", 150_000, 400_300, 153_000, 400_400, "--resolution", 100)
    run("map", "zinc.elm", "height=125", "soil=1", *grid, "--dissimilarity", "-o", "out.tif")
    flagged, index = read()[5:, 0]
    assert (np.diff(index[15:]) > 0).all() and index[0] < 1 < index[-1]
    assert_array_equal(flagged, index > 1)


def test_a_target_that_another_informs_is_mapped(run):
    layer = samples()
    lead = (2 * layer["zinc"] + np.random.default_rng(1).normal(0, 0.1, 70)).where(layer.index < 25)
    layer.assign(lead=lead).to_file("two.gpkg")
    run("fit", "two.gpkg", "--target", "zinc", "--target", "lead", *SMALL, "-o", "two.elm")
    fitted = load("two.elm")
    assert fitted.summary_["targets"][1]["chosen"]["informed_by"] == ["zinc"]
    run("map", "two.elm", "--like", "height.tif", "--dissimilarity", "-o", "out.tif")
    bands, expected = read().reshape(13, -1), fitted.predict_distribution(cells()["x", "y"])
    assert_allclose(bands[[2, 8]].T, expected.interval()[1], rtol=1e-5)
    assert (bands[-1] > 0).all() and expected.extrapolating[bands[-1] > 1].all()


def test_a_forecast_by_series_has_a_dissimilarity(run):
    flags = ("--coordinates", "lon,lat", "--lonlat", "--time", "date", "--horizon", 1, *SMALL)
    run("fit", "gauges.csv", "--target", "rain", *flags, "-o", "next.elm")
    grid = ("--extent", -85, 27, -75, 28, "--resolution", 1, "--dissimilarity", "-o", "out.tif")
    assert run("map", "next.elm", "date=2005-02-10", *grid).status == 0
    assert read()[-1, 0, 0] < 1 < read()[-1, 0, -1]


def test_zones_equal_the_totals_of_their_cells(run, monkeypatch):
    polygons("zones.gpkg", (0, 0, 650, 800), (600, 0, 1800, 400), (5000, 0, 5100, 100))
    flags = ("map", "zinc.elm", *INPUTS, "--zones", "zones.gpkg", "-o")
    means, fitted = run(*flags, "-").table, load("zinc.elm")
    monkeypatch.setattr(zones, "_TOTALS_AT_ONCE", 1)
    assert run(*flags, "sums.gpkg", "--sum").status == 0
    sums = gpd.read_file("sums.gpkg")
    for zone, shares in enumerate([np.clip(6.5 - COLUMNS, 0, 1), (COLUMNS >= 6) & (ROWS >= 4)]):
        for table, weights in ((means, shares / shares.sum()), (sums, 1e4 * shares)):
            total = fitted.predict_total(cells(), weights.ravel())
            written = [[table[name][zone]] for name in ("prediction", "lower", "upper")]
            assert_allclose(written, [total.mean, *total.interval()], rtol=1e-5)
            flagged = fitted.predict_distribution(cells()).extrapolating
            share = np.average(flagged, weights=shares.ravel())
            assert_allclose(table["extrapolating"][zone], share, atol=1e-6)
    assert means["covered"].to_list() == [1, 0.5, 0] and means["prediction"][2] is None
    assert means["extrapolating"].dtype == pl.Float64 and sums.area[0] == 650 * 800
    assert "polygons are needed" in run(*flags[:-2], "samples.gpkg", "-o", "-").err
    polygons("zones.gpkg", (5000, 0, 5100, 100))
    assert "does not overlap the map" in run(*flags, "-").err


def test_rasters_are_candidates(run):
    polygons("mask.gpkg", (0, 0, 600, 800))
    result = run("suggest", "zinc.elm", *RASTERS, "--mask", "mask.gpkg", "-n", 3, "-o", "next.gpkg")
    assert "3 of 48 candidates" in result.err
    picks = gpd.read_file("next.gpkg")
    assert picks.crs == "EPSG:28992" and (picks["gain"] > 0).all()
    assert len(picks.get_coordinates().join(picks["height"]).merge(cells().to_pandas())) == 3


def test_a_network_gets_sites_for_its_whole_record(run):
    gpd.GeoDataFrame(geometry=[shapely.box(-84.2, 27, -84.18, 29)], crs=4326).to_file("strip.gpkg")
    result = run("suggest", "rain.elm", "--mask", "strip.gpkg", "-n", 3)
    assert "from 2005-01-21 12:00:00 to 2005-02-08 12:00:00" in result.err
    assert result.table["geometry"].n_unique() == 3
    assert "--raster NAME=FILE.tif" in run("suggest", "zinc.elm", "--mask", "strip.gpkg").err


NETWORK = ("map", "rain.elm", "date=2005-01-29..2005-02-04", "--extent", -85, 27, -83, 28.5)


def test_hemisphere_letters_and_latitude_first(run):
    assert_allclose(load("rain.elm").summary_["extent"], (-85, 27, -83, 29), atol=0.7)
    table = run("predict", "rain.elm", "gauges.csv").table
    assert table["lon"][0].endswith("w") and (table["prediction"] - table["rain"]).abs().max() < 1


def test_a_cube_has_the_records_steps_and_its_means_are_those_by_zone(run):
    assert run(*NETWORK, "--resolution", 0.5, "--unit", "mm", "-o", "cube.nc").status == 0
    cube = xr.load_dataset("cube.nc")
    assert_array_equal(cube["time"], pd.date_range("2005-01-29 12:00", periods=4, freq="2D"))
    assert cube["lower"].dims == ("time", "lat", "lon") and cube["lower"].units == "mm"
    assert_allclose(predict_grid(load("rain.elm"), cube)["upper"], cube["upper"], rtol=1e-6)
    with rasterio.open("netcdf:cube.nc:prediction") as raster:  # as QGIS reads it
        assert (raster.crs.to_epsg(), *raster.bounds) == (4326, -85, 27, -83, 28.5)
        assert_array_equal(raster.read(), cube["prediction"])

    gpd.GeoDataFrame(geometry=[shapely.box(-85, 27, -83, 28.5)], crs=4326).to_file("all.gpkg")
    flags = ("--resolution", 0.5, "--zones", "all.gpkg", "--period", "month", "-o", "-")
    means = run(*NETWORK, *flags).table
    monthly = cube["prediction"].resample(time="MS").mean()
    expected = monthly.weighted(np.cos(np.radians(cube["lat"]))).mean(["lat", "lon"])
    assert means["month", "steps"].rows() == [("2005-01-01", 2), ("2005-02-01", 2)]
    assert_allclose(means["prediction"], expected, rtol=1e-5)


def test_a_cube_that_cannot_be_written_leaves_the_old_one(run, monkeypatch):
    def interrupted(first, _):
        yield from first
        raise KeyboardInterrupt

    Path("cube.nc").write_text("old")
    before, flags = sorted(Path().iterdir()), ("-o", "cube.nc", "--resolution")
    assert "too large" in run(*NETWORK, *flags, 1e-4).err
    monkeypatch.setattr(writing, "chain", interrupted)
    assert run(*NETWORK, *flags, 1).status == 130
    full = shutil.disk_usage(".")._replace(free=9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert "GB free" in run(*NETWORK, *flags, 1).err
    assert Path("cube.nc").read_text() == "old" and sorted(Path().iterdir()) == before


def test_a_rotated_pole_is_converted_and_a_lost_maps_sidecar_removed(run):
    pole = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=62 +lon_0=-84 +R=6371229"
    write("rotated.tif", np.zeros((1, 1)), Affine(1, 0, -0.5, 0, -1, 0.5), pole)
    run("map", "rain.elm", "date=2005-01-29", "--like", "rotated.tif", "-o", "out.tif")
    cell = pd.DataFrame({"lat": [28.0], "lon": -84.0, "date": pd.Timestamp("2005-01-29")})
    assert_allclose(read()[0, 0], load("rain.elm").predict(cell), rtol=1e-5)
    Path("out.tif").unlink()
    assert Path("out.tif.aux.xml").exists()
    run("map", "zinc.elm", *INPUTS, "-o", "out.tif")
    with rasterio.open("out.tif") as raster:
        assert raster.crs.to_epsg() == 28992


def test_the_picture_has_samples_a_true_scale_bar_and_a_log_scale_for_skewed_values():
    panels = [MapPanel("a", "mg", v, 0 * v, "viridis") for v in (np.exp(HEIGHT / 8), HEIGHT)]
    y, x = np.mgrid[59.96:60.04:9j, 0:0.2:13j]
    figure = map_figure([panels], (x, y), "EPSG:4326", np.array([[0.1], [60]]), {}, [])
    left, right = (ax for ax in figure.axes if ax.get_title("left"))
    assert [ax.collections[0].colorbar.ax.get_yscale() for ax in (left, right)] == ["log", "linear"]
    assert_allclose(left.collections[1].get_offsets(), [[0.1, 60]])
    (bar,) = left.artists
    assert bar.txt_label.get_text() == "2 km"
    assert_allclose(bar.size_bar.get_children()[0].get_width(), 2 / 55.8, rtol=0.01)
