"""The tutorials' own code blocks, run in order, and what their text says of the results."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

from elmvar.cli import main

DOCS = Path(__file__).parents[1] / "docs"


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
                assert program == "elmvar" and main(arguments) == 0
        return names

    return follow


def test_mapping(follow):
    found = follow("tutorial-mapping.md")
    with rasterio.open("carbon.tif") as raster:
        prediction, lower, upper, _, _, extrapolating = raster.read()
    corner = (found["east"] > 510_500) & (found["north"] > 5_206_500)
    assert_array_equal(np.isnan(prediction), found["lake"])
    assert np.nanmedian(np.abs(prediction - found["carbon"])) < 2
    assert extrapolating[corner].all()
    assert (upper - lower)[corner].mean() > np.nanmedian(upper - lower)

    totals, land = found["totals"], found["land"]
    truth = [land["carbon"].filter(found["half"] == name).sum() for name in ("east", "west")]
    assert (np.abs(totals.mean - truth) < 3 * totals.std).all()
    assert totals.std[0] > totals.std[1]
    assert_allclose(pl.read_csv("totals.csv").sort("half")["upper"], found["upper"], rtol=1e-6)
    assert found["hectares"].min() < (land["carbon"] > 75).sum() < found["hectares"].max()
    assert (pl.read_csv("next.csv")["east"] > 508_500).any()


def test_surrogate(follow):
    found = follow("tutorial-surrogate.md")
    assert len(found["X"]) == 64
    assert found["errors"][-1] < min(0.05, found["errors"][0] / 3)
    truth = (found["simulator"](found["springs"]) > 0.4).mean()
    assert found["shares"].min() < truth < found["shares"].max()
    assert abs(np.median(found["shares"]) - truth) < 0.1
