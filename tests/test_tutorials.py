"""The tutorials' own code blocks, run in order, and what their text says of the results."""

import re
import runpy
import shlex
from pathlib import Path

import geopandas as gpd
import numpy as np
import polars as pl
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_array_equal

from elmvar.cli import main

DOCS = Path(__file__).parents[1] / "docs"

pytestmark = pytest.mark.tutorial


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow(page):
        names = {}
        text = (DOCS / page).read_text(encoding="utf-8")
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(compile(code, page, "exec"), names)
                continue
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program == "python":  # a script that writes the page's simulated files
                    names |= runpy.run_path(str(DOCS.parent / arguments[0]))
                    continue
                assert program == "elmvar" and main(arguments) == 0
        return names

    return follow


def test_mapping(follow):
    names = follow("tutorial-mapping.md")
    with rasterio.open("carbon.tif") as raster:
        prediction, lower, upper, _, _, extrapolating, _ = raster.read()
    corner = (names["east"] > 510_500) & (names["north"] > 5_206_500)
    assert_array_equal(np.isnan(prediction), names["lake"])
    assert np.nanmedian(np.abs(prediction - names["carbon"])) < 2
    assert extrapolating[corner].all()
    assert (upper - lower)[corner].mean() > np.nanmedian(upper - lower)

    farms = pl.read_csv("farms.csv")
    assert ((farms["prediction"] - farms["truth"]).abs() < 3 * farms["model_std"]).all()
    assert farms["model_std"][1] > farms["model_std"][0]
    assert (gpd.read_file("next.gpkg").geometry.x > 508_500).any()


def test_network(follow):
    follow("tutorial-network.md")
    assert xr.load_dataset("dust.nc")["prediction"].shape == (7, 16, 24)
    means = pl.read_csv("means.csv")
    truth = means["true_jan"].zip_with(means["month"] == "2024-01-01", means["true_feb"])
    assert len(means) == 4 and ((means["prediction"] - truth).abs() < 3 * means["model_std"]).all()
    assert gpd.read_file("sites.gpkg").geometry.nunique() == 3


def test_forecasting(follow):
    names = follow("tutorial-forecasting.md")
    both = pl.read_csv("forecast.csv", try_parse_dates=True).join(names["later"], ["store", "date"])
    assert len(both) == 120 and (both["prediction"] / both["sales"] - 1).abs().mean() < 0.06
    assert both["sales"].is_between(both["lower"], both["upper"]).mean() > 0.8
    lower, upper = names["chain"].interval(0.99)
    assert lower < both["sales"].sum() < upper


def test_surrogate(follow):
    names = follow("tutorial-surrogate.md")
    names["plt"].close("all")
    assert len(names["runs"]) == 76
    assert names["indices"].total[2] < 0.01 < names["indices"].total[[0, 1, 3]].min()
    assert (names["indices"].total > 1.3 * names["indices"].first_order)[[0, 1, 3]].all()
    assert names["best"]["amplitude"] < 1.02 * (1 + 2 / 0.15) ** 0.5
    truth = (names["simulator"](names["made"]) > 4.5).mean()
    assert names["shares"].min() < truth < names["shares"].max() < truth + 0.1
    wanted = names["wanted"]
    assert (wanted["damping"] <= 0.35 * wanted["tuning"]).all()
    assert (names["simulator"](wanted) < 6.3).all()


def test_service(follow, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    names = follow("tutorial-service.md")
    rate, model = names["rate"], names["model"]
    assert names["expected"].sum() == pytest.approx(names["claims"].sum(), rel=0.03)
    assert np.mean((names["low"] <= rate) & (rate <= names["high"])) > 0.8
    np.testing.assert_allclose(names["served"]["mean"], model.predict(names["policies"].head()))
