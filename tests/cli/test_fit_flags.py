"""The flags for effort, place, time, known errors, limits and classes reach the estimator."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import elmvar

FIT = ("fit", "in.csv", "-o", "m.elm", "--effort", "quick")


@pytest.fixture
def rows(curve):
    return curve.drop("z").head(60)


@pytest.mark.parametrize(
    ("flags", "settings", "told"),
    [
        ("--noise none", {"noise": "none"}, "a input"),
        ("--coordinates A,b --lonlat", {"coordinates": ("a", "b"), "lonlat": True}, "b coordinate"),
        ("--increasing b --decreasing a", {"monotonic_cst": {"b": 1, "a": -1}}, "Monotonic"),
        ("--time a", {"time": "a"}, "a time"),
    ],
)
def test_settings(run, rows, flags, settings, told):
    rows.write_csv("in.csv")
    result = run(*FIT, "--target", "y", *flags.split())
    assert told in " ".join(result.err.split())
    saved = elmvar.load("m.elm").get_params()
    assert {name: saved[name] for name in ["effort", *settings]} == {"effort": "quick", **settings}


def test_known_errors_and_limits(run, rows):
    error, below = 0.05 + rows["a"] / 10, rows["y"] < 1
    cells = pl.when(below).then(pl.lit("<1")).otherwise(rows["y"].cast(pl.String))
    rows.with_columns(y=cells, error=error).write_csv("in.csv")
    result = run(*FIT, "--target", "y", "--target-std", "error")
    assert f"{below.sum()} below a limit" in result.err
    expected = elmvar.ELMRegressor(effort="quick", random_state=0).fit(
        rows["a", "b"], rows["y"].clip(1), y_std=error, censored=-below.cast(int)
    )
    assert_allclose(elmvar.load("m.elm").predict(rows["a", "b"]), expected.predict(rows["a", "b"]))
    assert f"They are {below.mean():.0%} of the rows" in run("evaluate", "m.elm", "in.csv").out


def test_held_out_rows_keep_their_own_cells(run, rows, monkeypatch):
    monkeypatch.setattr("elmvar.io.table.opening.CHUNK_CELLS", 250)
    rows = rows.with_columns(rows["y"].scatter([0, 30], None), name=pl.format("n{}", "a"))
    rows.write_csv("in.csv")
    assert run(*FIT, "--target", "y", "--held-out", "out.csv").status == 0
    rows, written = rows.drop_nulls(), pl.read_csv("out.csv")
    model = elmvar.ELMRegressor(effort="quick", random_state=0).fit(rows["a", "b"], rows["y"])
    assert written[rows.columns].equals(rows[model.held_out_.positions])
    assert_allclose(written["upper"], model.held_out_.prediction.interval(0.9)[1])


@pytest.mark.parametrize("classes", [("High", "low"), (10, 2)])
def test_classes(run, rows, classes):
    labels = np.where(rows["y"] > 2, *classes)
    rows.with_columns(y=labels).write_csv("in.csv")
    result = run(*FIT, "--target", "y", "--classify")
    assert "log loss" in result.err
    assert elmvar.load("m.elm").classes_.tolist() == sorted(classes)
    assert np.mean(run("predict", "m.elm", "in.csv").table["prediction"].to_numpy() == labels) > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--classic", "--effort cannot be used with --classic"),
        ("--classify --robust --time a", "--robust and --time cannot be used with --classify"),
        ("--classify --target a", "--classify takes one target"),
        ("--lonlat", "--lonlat cannot be used without --coordinates"),
        ("--coordinates a", "two or three columns"),
        ("--time a,b", "parts of the time make no date"),
        ("--target-std a,b", "one column for each target"),
        ("--target-std a --weight a", "both --weight and --target-std"),
        ("--held-out in.csv", "is an input"),
    ],
)
def test_flags_that_do_not_go_together(run, rows, flags, message):
    rows.write_csv("in.csv")
    assert message in run(*FIT, "--target", "y", *flags.split()).err


def test_a_date_may_come_in_parts(run):
    days = pl.date_range(pl.date(2023, 1, 1), pl.date(2023, 3, 31), eager=True).dt
    y = np.arange(90) / 10 + np.random.default_rng(0).normal(0, 0.1, 90)
    rows = pl.DataFrame({"Year": days.year(), "Month": days.month(), "Day": days.day(), "y": y})
    rows[:85].write_csv("in.csv")
    rows[85:].write_csv("later.csv")
    assert run(*FIT, "--target", "y", "--time", "Year,Month,Day").status == 0
    assert np.abs(run("predict", "m.elm", "later.csv").table["prediction"] - y[85:]).max() < 0.5
