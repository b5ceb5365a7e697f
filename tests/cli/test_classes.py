"""`predict`, `map` and `info` for a model of classes, on simulated data."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import rasterio
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

from elmvar import ELMClassifier, load
from elmvar.cli.results import class_codes

SOILS = np.array(["Clay", "Loam", "Sand"])
SHARES = [f"p_{soil}" for soil in SOILS]
CELLS = pl.DataFrame({"east": np.arange(1.0, 9), "north": 0.5})  # two are on borders


@pytest.fixture(scope="module")
def soils(tmp_path_factory):
    rng = np.random.default_rng(0)
    east, north = rng.uniform(0, (9, 1), (150, 2)).T
    soil = pl.Series("soil", SOILS[np.digitize(east + rng.normal(0, 0.7, 150), [3, 6])])
    model = ELMClassifier(coordinates=("east", "north"), effort="quick", random_state=0)
    path = tmp_path_factory.mktemp("classes") / "soils.elm"
    model.fit(pl.DataFrame({"east": east, "north": north}), soil).save(path)
    return path


def test_the_columns_are_the_librarys_values(run, soils):
    CELLS.write_csv("cells.csv")
    table, model = run("predict", soils, "cells.csv", "--level", 0.95).table, load(soils)
    added = ["prediction", "probability", "set", "set_size", "extrapolating", *SHARES]
    assert table.columns == [*CELLS.columns, *added]
    assert_array_equal(table["prediction"], model.predict(CELLS))
    assert_allclose(table[SHARES], model.predict_proba(CELLS), atol=1e-6)
    assert_allclose(table["probability"], table[SHARES].max_horizontal())
    for row, expected in zip(table.to_dicts(), model.predict_set(CELLS, 0.95), strict=True):
        members = row["set"].split(" | ")
        assert members == sorted(SOILS[expected], key=lambda soil: -row[f"p_{soil}"])
        assert row["set_size"] == len(members)
    assert {1, 2} <= set(table["set_size"])


def test_contributions_add_up_to_the_predicted_class(run, soils):
    CELLS.write_csv("cells.csv")
    table = run("predict", soils, "cells.csv", "--explain").table
    parts = table["baseline", "contribution_east", "contribution_north"]
    assert_allclose(parts.sum_horizontal(), table["probability"], atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--above 1 --quantile 0.5", "leave out --quantile and --above"),
        ("--kind confidence", "leave out --kind"),
        ("--total-by east", "no totals"),
    ],
)
def test_flags_for_numbers_are_refused(run, soils, flags, message):
    result = run("predict", soils, "cells.csv", *flags.split())
    assert result.status == 1 and message in result.err


def test_a_map_of_classes(run, soils):
    grid = ("--extent", 0.5, 0, 8.5, 1, "--resolution", 1)
    result = run("map", soils, *grid, "-o", "out.tif", "--png", "out.png")
    assert "1 is Clay, 2 is Loam, 3 is Sand" in result.err
    with rasterio.open("out.tif") as raster:
        assert raster.descriptions == (
            *("prediction", "probability", "set_size", "extrapolating"),
            *SHARES,
        )
        bands, tags = raster.read()[:, 0], raster.tags()
    assert [tags[f"class_{code:g}"] for code in bands[0]] == list(load(soils).predict(CELLS))
    assert_allclose(bands[4:].T, load(soils).predict_proba(CELLS), atol=1e-6)
    assert imread("out.png").std() > 0.1


@pytest.mark.parametrize(
    ("classes", "codes"),
    [
        ([False, True], [0, 1]),
        ([11, 40], [11, 40]),
        (["10", "2"], [10, 2]),
        (["01", "1"], [1, 2]),
        ([2**24 + 1, 2**24 + 2], [1, 2]),
    ],
)
def test_classes_keep_their_own_codes_where_a_map_can_hold_them(classes, codes):
    assert list(class_codes(SimpleNamespace(classes_=np.array(classes)))) == codes


def test_info_names_the_classes(run, soils):
    told = " ".join(run("info", soils).out.split())
    assert "soil target 3 classes: 'Clay', 'Loam', 'Sand'" in told
    assert "east coordinate number" in told
