"""`elmvar predict --total-by` and `--total-weight`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from elmvar import load
from elmvar.io.table import opening


@pytest.fixture
def cells(fit_curve, curve):
    fit_curve()
    rng = np.random.default_rng(0)
    farm = np.tile(["west", "east", "north"], 50)
    cells = curve["a", "b"].with_columns(farm=farm, area=rng.uniform(-1, 5, 150).round(2))
    cells.write_csv("cells.csv")
    return cells


def test_totals_equal_the_librarys_across_chunks(run, cells, monkeypatch):
    monkeypatch.setattr(opening, "CHUNK_CELLS", 400)
    flags = ("--total-by", "Farm", "--total-weight", "area", "--kind", "confidence", "--above", 200)
    found = run("predict", "model.elm", "cells.csv", *flags).table
    assert found.columns[:5] == ["farm", "rows", "prediction", "lower", "upper"]
    assert found["farm", "rows"].rows() == [("west", 50), ("east", 50), ("north", 50)]
    total = load("model.elm").predict_total(cells["a", "b"], cells["area"], cells["farm"])
    expected = [total.mean, *total.interval(0.9, "confidence"), total.exceedance(200, "confidence")]
    got = found.sort("farm")["prediction", "lower", "upper", "p_above_200"].to_numpy().T
    assert_allclose(got, expected, rtol=1e-5, atol=1e-9)


def test_a_weight_alone_gives_one_total_and_may_be_an_input(run, cells):
    found = run("predict", "model.elm", "cells.csv", "--total-weight", "b").table
    assert found.columns[0] == "rows" and found["rows"].to_list() == [150]
    expected = load("model.elm").predict(cells["a", "b"]) @ cells["b"].to_numpy()
    assert_allclose(found["prediction"], expected)


def test_labels_as_people_type_them(run, cells):
    labels = ["North", "north ", "North", "", "01", "1"]
    cells[:6].with_columns(farm=pl.Series(labels)).write_csv("typed.csv")
    result = run("predict", "model.elm", "typed.csv", "--total-by", "farm")
    groups = [line.split(",")[:2] for line in result.out.splitlines()[1:]]
    assert groups == [["North", "3"], ["", "1"], ["01", "1"], ["1", "1"]]
    assert "for one group" in result.err and "blank in 1 row" in result.err


def test_decimal_commas_come_and_go(run, cells):
    cells.write_csv("comma.csv", separator=";", decimal_comma=True)
    flags = ("--total-by", "farm", "--total-weight", "area")
    plain, comma = (run("predict", "model.elm", f, *flags).out for f in ("cells.csv", "comma.csv"))
    assert comma.replace(",", ".").replace(";", ",") == plain


def test_parquet_keeps_the_labels_type_and_yes_or_no_can_weigh(run, cells):
    typed = cells.with_columns(rows=pl.int_range(150) % 2, sown=pl.int_range(150) < 2)
    typed.write_parquet("cells.parquet")
    flags = ("--total-by", "rows", "--total-weight", "sown", "-o", "out.parquet")
    assert "Wrote 2 totals" in run("predict", "model.elm", "cells.parquet", *flags).err
    found = pl.read_parquet("out.parquet")
    assert found["rows", "total_rows"].rows() == [(0, 75), (1, 75)]
    assert_allclose(found["prediction"], load("model.elm").predict(cells["a", "b"][:2]))


def test_an_unlabelled_sum_of_the_weights_is_not_added_in(run, cells):
    with Path("cells.csv").open("a") as file:
        file.write(f"0,0,,{cells['area'].sum():.2f}\n")
    result = run("predict", "model.elm", "cells.csv", "--total-weight", "area")
    assert result.status == 1 and "line 152: 'area' is the sum of all the other rows" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--total-by", "fram"), "Did you mean 'farm'?"),
        (("--total-weight", "farm"), "line 2: 'west' in column 'farm' is not a number"),
        (("--total-weight", "area"), "line 3: a blank in column 'area' is no weight"),
    ],
)
def test_mistakes_are_named(run, cells, flags, message):
    Path("bad.csv").write_text("a,b,farm,area\n1,1,west,2\n2,2,east,\n")
    result = run("predict", "model.elm", "bad.csv", *flags)
    assert result.status == 1 and message in result.err
