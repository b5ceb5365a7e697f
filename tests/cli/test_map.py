"""`elmvar map`, on small simulated rasters."""

import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rasterio
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from elmvar import ClassicELM, ELMRegressor, load
from elmvar.cli import console, main
from elmvar.mapping import writing as raster_writing
from elmvar.mapping.grid import Grid
from elmvar.mapping.writing import MapWindow, read_overview, write_map
from elmvar.runtime.progress import reporting

BANDS = ("prediction", "lower", "upper", "model_std", "noise_std", "extrapolating")
PLACE = Affine(10, 0, 1000, 0, -10, 2080)
ROWS, COLUMNS = np.indices((8, 12))
HEIGHT = 100.0 + 5 * ROWS + COLUMNS
SOIL = 1 + (ROWS + COLUMNS) % 3
INPUTS = ("height=height.tif", "soil=soil.tif", "--x", "east", "--y", "north")
COORDINATES = ("--x", "east", "--y", "north")


def write(name, values, transform=PLACE, crs="EPSG:28992", scale=1.0, offset=0.0, **profile):
    bands = values if values.ndim == 3 else values[None]
    count, height, width = bands.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **profile
    ) as raster:
        raster.write(bands)
        raster.scales, raster.offsets = (scale,) * count, (offset,) * count


def read(name="out.tif"):
    with rasterio.open(name) as raster:
        return raster.read()


def sites():
    rng = np.random.default_rng(0)
    east, north, height = rng.uniform((1000, 2000, 100), (1120, 2080, 150), (130, 3)).T
    soil = rng.integers(1, 4, 130)
    zinc = np.sin(east / 30) + north / 50 + height / 20 + soil + rng.normal(0, 0.1, 130)
    return pl.DataFrame(
        {"east": east, "north": north, "height": height, "soil": soil, "zinc": zinc}
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    # Class codes with leading zeros, which a raster cannot store.
    sites().with_columns(pl.format("0{}", "soil").alias("soil")).write_csv(folder / "sites.csv")
    flags = ["--target", "zinc", "--categorical", "soil", "--members", "4", "--missing", "-999"]
    flags += ["--effort", "quick"]
    assert main(["fit", str(folder / "sites.csv"), *flags, "-o", str(folder / "zinc.elm")]) == 0
    return folder / "zinc.elm"


@pytest.fixture(scope="module")
def trend(tmp_path_factory):
    """Two targets from the coordinates alone."""
    path, table = tmp_path_factory.mktemp("map") / "trend.elm", sites()
    fitted = ClassicELM(2, 4, random_state=0).fit(table["east", "north"], table["zinc", "height"])
    fitted.save(path)
    return path


@pytest.fixture
def draw(run, model):
    write("height.tif", HEIGHT)
    write("soil.tif", SOIL.astype("uint8"))
    return lambda *arguments: run("map", model, *(arguments or INPUTS), "-o", "out.tif")


def test_cells_equal_what_predict_gives(run, draw, model):
    flags = ("--level", 0.8, "--kind", "confidence", "--quantile", 0.5, "--above", 50)
    assert draw(*INPUTS, *flags).status == 0
    cells = {"east": 1005 + 10 * COLUMNS, "north": 2075 - 10 * ROWS, "height": HEIGHT, "soil": SOIL}
    pl.DataFrame({name: values.ravel() for name, values in cells.items()}).write_csv("cells.csv")
    expected = run("predict", model, "cells.csv", *flags).table.drop(list(cells))
    assert expected["extrapolating"].mean() < 0.5
    with rasterio.open("out.tif") as raster:
        assert (
            raster.descriptions == tuple(expected.columns) == (*BANDS, "quantile_0.5", "p_above_50")
        )
        assert (raster.crs.to_epsg(), raster.transform) == (28992, PLACE)
        assert raster.profile["tiled"] and raster.profile["compress"] == "deflate"
        assert raster.tags()["level"] == "0.8"
        assert_allclose(raster.read().reshape(8, -1).T, expected.to_numpy(), rtol=1e-6, atol=1e-30)


def test_scale_offset_and_every_way_to_mark_no_data(draw):
    draw()
    expected = read()
    stored = (4 * (HEIGHT - 90)).astype("int16")
    stored[0, 0] = -32768
    write("height.tif", stored, scale=0.25, offset=90.0, nodata=-32768)
    soil = SOIL.astype("float32")
    soil[1, :4] = np.nan, np.inf, np.finfo("float32").min, -999
    write("soil.tif", soil)
    with rasterio.open("soil.tif", "r+") as raster:
        raster.write_mask(ROWS != 7)
    assert "Left 17 cells empty" in draw().err
    expected[:, 0, 0] = expected[:, 1, :4] = expected[:, 7] = np.nan
    assert_allclose(read(), expected, rtol=1e-6)
    with rasterio.open("out.tif") as raster:
        assert np.isnan(raster.nodata)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("nodata", [None, 100])
def test_transparent_cells_are_empty(draw, dtype, nodata):
    write("height.tif", np.stack([HEIGHT, ROWS != 3]).astype(dtype), alpha="yes", nodata=nodata)
    draw()
    assert_array_equal(np.isnan(read()[0]), (ROWS == 3) | (nodata == HEIGHT))


def test_a_mask_does_not_hide_the_no_data_value(draw):
    write("height.tif", HEIGHT, nodata=100)
    with rasterio.open("height.tif", "r+") as raster:
        raster.write_mask(ROWS != 3)
    draw()
    assert_array_equal(np.isnan(read()[0]), (ROWS == 3) | (HEIGHT == 100))


@pytest.mark.parametrize(
    ("dtype", "scale", "stored", "flags"),
    [
        ("int16", 0.01, -999, ()),  # the code that fit was given
        ("int16", 0.1, -9990, ()),
        ("int16", 0.01, -9999, ("--missing", "-99.99")),
        ("float32", 1.0, -999.9, ("--missing=-999.9",)),
        ("float32", 0.5, -999.9, ("--missing=-999.9",)),
    ],
)
def test_missing_codes_match_stored_and_scaled_values(draw, dtype, scale, stored, flags):
    write("height.tif", np.where(ROWS, HEIGHT / scale, stored).astype(dtype), scale=scale)
    assert draw(*INPUTS, *flags).status == 0
    assert_array_equal(np.isnan(read()[0]), ROWS == 0)


def test_an_undeclared_code_is_no_data_and_is_not_blended_into_its_neighbours(draw):
    finer = (*INPUTS, "--resolution", 5)
    write("height.tif", np.where(ROWS, HEIGHT, np.nan))
    draw(*finer)
    expected = read()
    write("height.tif", np.where(ROWS, HEIGHT, -9999))
    notes = draw(*finer).err
    assert "Took -9999 in height.tif for no data" in notes and "--missing" not in notes
    assert_array_equal(read(), expected)


def test_an_unusual_code_is_pointed_out(draw):
    write("height.tif", np.where(ROWS, HEIGHT, -1234))
    assert "--missing=-1234" in draw().err


def test_a_constant_is_a_raster_of_one_value(draw):
    write("height.tif", np.full(HEIGHT.shape, 120.5))
    write("soil.tif", np.full(SOIL.shape, 2))
    draw()
    expected = read()
    grid = ("--extent", 1000, 2000, 1120, 2080, "--resolution", 10)
    for arguments in [("height=height.tif", "soil=2"), ("height=120.5", "soil=02", *grid)]:
        assert "soil = 02" in draw(*arguments, *COORDINATES).err
        assert_allclose(read(), expected, rtol=1e-6)


def test_dates_words_and_yes_or_no_as_constants(run, plots_model):
    row = {"soil": "clay", "sown": "12 Oct 2024", "irrigated": "yes", "ph": "6.5"}
    grid = ("--x", "nitrogen", "--y", "rainfall", "--extent", 90, 490, 110, 510, "-o", "out.tif")
    constants = [f"{name}={value}" for name, value in row.items()]
    result = run("map", plots_model, *constants, *grid, "--resolution", 20)
    assert "soil = Clay, sown = 2024-10-12, irrigated = yes, ph = 6.5" in result.err
    pl.DataFrame(row | {"nitrogen": 100, "rainfall": 500}).write_csv("cell.csv")
    expected = run("predict", plots_model, "cell.csv").table.select(BANDS).to_numpy()
    assert_allclose(read().reshape(1, -1), expected, rtol=1e-6)
    for wrong, message in [("sown=soon", "a date such as"), ("sown=a.tif", "as in sown=2024")]:
        assert message in run("map", plots_model, wrong, *grid).err


@pytest.mark.parametrize(("side", "cells"), [(1, 200), (3.9, 390), (9999, 500), (0.04, 200)])
def test_cells_have_a_round_size_by_default(side, cells):
    assert Grid.covering((0, 0, side, side / 2), None, None).width == cells


def test_bands_are_chosen_by_number_or_by_name(draw):
    draw()
    expected = read()
    write("both.tif", np.stack([SOIL, HEIGHT]))
    assert "both.tif has 2 bands" in draw("height=both.tif", *INPUTS[1:]).err
    assert "has no band 3" in draw("height=both.tif:3", *INPUTS[1:]).err
    with rasterio.open("both.tif", "r+") as raster:
        raster.set_band_description(1, "Soil")
    assert draw("Height=both.tif:2", "soil=both.tif", *COORDINATES).status == 0
    assert_array_equal(read(), expected)


def test_coordinates_follow_a_rotated_grid(draw, model):
    turned = Affine(8, 6, 1000, 6, -8, 2080)
    write("height.tif", HEIGHT, turned)
    write("soil.tif", SOIL.astype("uint8"), turned)
    draw()
    east, north = rasterio.transform.xy(turned, 5, 7)
    cell = pl.DataFrame({"east": east, "north": north, "height": HEIGHT[5, 7], "soil": "01"})
    assert_allclose(read()[0, 5, 7], load(model).predict(cell)[0], rtol=1e-6)


def test_an_extent_of_several_windows_with_two_targets_and_a_picture(run, trend):
    grid = ("--extent", 1000, 2000, 1104, 2052.1, "--resolution", 0.2, "--crs", 28992)
    result = run("map", trend, *COORDINATES, *grid, "-o", "out.tif", "--png", "out.png")
    assert "520 × 261 cells" in result.err
    with rasterio.open("out.tif") as raster:
        assert raster.descriptions == tuple(f"{t}_{b}" for t in ("zinc", "height") for b in BANDS)
        assert raster.crs.to_epsg() == 28992
        assert_allclose(raster.bounds, (1000, 1999.9, 1104, 2052.1))
    rows, columns = np.indices((261, 520)).reshape(2, -1)
    cells = pl.DataFrame({"east": 1000.1 + 0.2 * columns, "north": 2052 - 0.2 * rows})
    assert_allclose(read()[[0, 6]].reshape(2, -1).T, load(trend).predict(cells), rtol=1e-6)
    assert imread("out.png").std() > 0.1


@pytest.mark.filterwarnings("ignore:Too few rows")
def test_empty_windows_stay_empty_and_progress_reaches_the_end(run, monkeypatch):
    X = np.random.default_rng(0).random((80, 2)) > [0.5, 0.5]
    ELMRegressor(2, 4, random_state=0).fit(X, X @ [1.0, 2.0]).save("unnamed.elm")
    values = np.full((2, 1100), 255, "uint8")
    values[:, 600:602] = 0, 1
    write("wet.tif", values, nodata=255)
    seen = []
    monkeypatch.setattr(console, "reporting", lambda _: reporting(lambda *at: seen.append(at)))
    assert run("map", "unnamed.elm", "x0=wet.tif", "x1=wet.tif", "-o", "out.tif").status == 0
    assert_allclose(read()[0], np.where(values == 255, np.nan, 3.0 * values), atol=0.05)
    assert seen == [("Mapping", done, 2200) for done in (0, 1024, 2048, 2200)]


@pytest.mark.parametrize("name", ["out.tif", "out.nc"])
def test_the_overview_takes_every_so_many_cells(run, name):
    grid, values = Grid(1300, 700, PLACE, None), np.indices((700, 1300), np.float32)
    patches = (
        MapWindow(window, 0, ["row", "column"], values[:, window.rows][:, :, window.columns])
        for window in grid.windows()
    )
    write_map(Path(name), grid, None, patches, {})
    bands, (x, y) = read_overview(Path(name), grid, 2)
    assert_allclose(bands, values[:, ::2, ::3], atol=2)
    assert (x.min(), x.max(), y.min(), y.max()) == (1000, 14000, -4920, 2080)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"crs": "EPSG:32631"}, "soil.tif does not overlap the map"),
        ({"crs": None}, "soil.tif has no coordinate system"),
        ({"values": SOIL + 0.5}, "soil.tif has 1.5, but 'soil' is a category"),
        ({"values": SOIL * np.nan}, "No cell has data"),
        ({"values": SOIL * 1j}, "complex"),
    ],
)
def test_unusable_rasters_are_explained(draw, change, message):
    write("soil.tif", **{"values": SOIL} | change)
    result = draw()
    assert result.status == 1 and message in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["height.tif", "soil.tif"]


def test_rounding_and_another_spelling_of_the_system_still_align(draw):
    esri = rasterio.CRS.from_epsg(28992).to_wkt(version="WKT1_ESRI")
    write("soil.tif", SOIL, Affine(10, 0, 1000.00001, 0, -10, 2080), esri)
    assert draw().status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (INPUTS[:2], "also needs 'east', 'north'"),
        (("hieght=height.tif", *INPUTS[1:]), "Did you mean 'height'?"),
        (("height.tif", *INPUTS[1:]), "NAME=FILE.tif, not 'height.tif'"),
        (("east=height.tif", *INPUTS), "'east' is given twice"),
        (("height=absent.tif", *INPUTS[1:]), "There is no file absent.tif"),
        (("height=height.tif", "--x", "soil"), "not a coordinate"),
        ((*INPUTS, "--sum"), "--sum cannot be used without --zones"),
        (("height=120", "soil=1", *COORDINATES), "Give --extent XMIN"),
        (("height=high", *INPUTS[1:]), "or a number such as 2.5, and 'high' is neither"),
        (("height=-999", *INPUTS[1:]), "'-999' is neither"),
        (("height=", *INPUTS[1:]), "not 'height='"),
        (("height=1", "soil=1", "east=1", "north=1", "--extent", 0, 0, 1, 1), "all the cells"),
        ((*INPUTS, "--png", "map.jpg"), "Call it map.png"),
        ((*INPUTS, "--png", "absent/map.png"), "folder does not exist"),
    ],
)
def test_mistaken_arguments_are_explained(draw, arguments, message):
    result = draw(*arguments)
    assert result.status == 1 and message in result.err
    assert not Path("out.tif").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--extent 5 0 -5 9 --resolution 1", "each minimum below its maximum"),
        ("--extent 0 0 5 nan --resolution 1", "--extent must be a finite number"),
        ("--extent 0 0 5 5 --resolution 0", "--resolution must be a finite number, above 0"),
        ("--extent 0 0 5 5 --resolution 1e-9", "the limit is 2,000,000,000"),
        ("--extent 0 0 5 5 --resolution 1 --crs Dutch", "not a coordinate system"),
        ("--extent 0 0 5 5 --resolution 1 --crs EPSG:1", "not a coordinate system"),
        ("--extent 1000 2000 1100 2100 --resolution 1 --crs EPSG:4326", "is in degrees"),
    ],
)
def test_impossible_grids_are_refused(run, trend, flags, message):
    result = run("map", trend, *COORDINATES, *flags.split(), "-o", "out.tif")
    assert result.status == 1 and message in result.err


def test_wrong_coordinates_are_pointed_out(run, trend):
    grid = ("--extent", -5, -5, 5, 5, "--resolution", 10)
    result = run("map", trend, *COORDINATES, *grid, "-o", "out.tif", "--png", "out.png")
    assert result.status == 0
    assert "nearly all of them" in result.err and "no coordinate system" in result.err


def test_files_that_are_no_whole_geotiff(draw):
    whole = Path("height.tif").read_bytes()
    for content in (b"x,y\n1,2\n", b"", whole[:300]):
        Path("height.tif").write_bytes(content)
        result = draw()
        assert result.status == 1 and "height.tif" in result.err and "damaged" in result.err


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_coordinates_need_a_georeferenced_raster(draw):
    write("height.tif", HEIGHT, None, None)
    write("soil.tif", SOIL, None, None)
    assert "not georeferenced" in draw().err


def test_an_input_is_never_replaced(run, draw, model):
    before = Path("height.tif").read_bytes()
    assert "is an input" in run("map", model, *INPUTS, "-o", "height.tif").err
    assert Path("height.tif").read_bytes() == before


def test_a_failure_keeps_the_old_map_and_a_success_drops_its_stale_sidecar(draw, monkeypatch):
    Path("out.tif").write_text("old")
    Path("out.tif.aux.xml").write_text("old statistics")

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(raster_writing, "chain", interrupted)
        assert draw().status == 130
    assert Path("out.tif").read_text() == "old" and len(list(Path().iterdir())) == 4
    assert draw().status == 0
    assert not Path("out.tif.aux.xml").exists()


def test_odd_and_long_names_and_a_private_map(run, draw, model, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    (folder := Path("a[1]#?!*")).mkdir()
    Path("height.tif").rename(folder / "zip:height.tif")
    (output := folder / ("予" * 83 + ".tif")).touch(0o640)
    result = run("map", model, f"height={folder}/zip:height.tif", *INPUTS[1:], "-o", output)
    assert result.status == 0, result.err
    assert np.isfinite(read(output)).all() and len(list(folder.iterdir())) == 2
    assert modes == [0o600]


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    """Longitude, latitude and depth, of an array and so by position."""
    X = np.random.default_rng(0).uniform((0, 45, 6), (30, 48, 11), (80, 3))
    fitted = ELMRegressor(2, 8, coordinates=(2, 1, 0), lonlat=True, random_state=0)
    path = tmp_path_factory.mktemp("map") / "globe.elm"
    fitted.fit(X, np.sin(X[:, 2]) + X[:, 1] + X[:, 0] / 10).save(path)
    return path


def test_coordinates_come_from_the_model_in_degrees(run, globe):
    def predicted(lon, lat):
        return load(globe).predict([[5, lat, lon]])

    assert "also needs 'x0'" in run("map", globe, "-o", "out.tif").err
    run("map", globe, "x0=5", "--extent", 7, 46, 8, 47, "--resolution", 1, "-o", "out.tif")
    with rasterio.open("out.tif") as raster:
        assert (raster.crs.to_epsg(), raster.tags()["constants"]) == (4326, "x0 = 5")
    assert_allclose(read()[0, 0], predicted(7.5, 46.5), rtol=1e-6)

    # UTM zone 32 has its false easting on the ninth meridian.
    cell = Affine(10, 0, 499_995, 0, -10, 5_205_169)
    write("depth.tif", np.array([[5.0]]), cell, "EPSG:32632")
    run("map", globe, "x0=depth.tif", "-o", "out.tif")
    assert_allclose(read()[0, 0], predicted(9, 47), rtol=1e-5)

    section = ("--y", "x0", "x1=47", "--extent", 8, 4, 10, 6, "--resolution", 2)
    assert "no coordinate system" in run("map", globe, *section, "-o", "out.tif").err
    assert_allclose(read()[0, 0], predicted(9, 47), rtol=1e-6)


def test_the_map_covers_the_training_sites_by_default(run, globe):
    assert run("map", globe, "x0=5", "--resolution", 0.25, "-o", "out.tif").status == 0
    with rasterio.open("out.tif") as raster:
        assert_allclose(raster.bounds, (6, 45, 11, 48), atol=0.3)
    across = ("--extent", 170, 40, 190, 50, "--resolution", 10)
    assert run("map", globe, "x0=5", *across, "-o", "out.tif").status == 0
    assert np.isfinite(read()).all()


def test_cells_off_the_globe(run, globe):
    run("map", globe, "x0=5", "--extent", 0, -90, 70, 90, "--resolution", 80, "-o", "out.tif")
    assert_array_equal(np.isnan(read()[0, :, 0]), [False, False, True])
    world = Affine(3e7, 0, -1.5e7, 0, -10, 5.5e6)
    write("depth.tif", np.array([[5, np.nan]]), world, "ESRI:54009")
    assert run("map", globe, "x0=depth.tif", "-o", "out.tif").status == 0
    write("depth.tif", np.array([[5.0, 5.0]]), world, "ESRI:54009")
    assert "Left 1 cell empty" in run("map", globe, "x0=depth.tif", "-o", "out.tif").err


def test_without_the_extra_it_says_how_to_install_it(draw, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "'raster' extra" in draw().err
