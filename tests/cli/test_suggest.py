"""`elmvar suggest`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import elmvar
from elmvar.io.table import opening


@pytest.fixture
def sites(fit_curve):
    fit_curve()
    a, b = np.random.default_rng(1).uniform(0, 3, (2, 200)).round(3)
    sites = pl.DataFrame({"name": [f"site {n:03}" for n in range(200)], "b": b, "a": a})
    sites.write_csv("sites.csv")
    return sites


def test_it_writes_the_librarys_picks_as_the_users_own_rows(run, sites, monkeypatch):
    monkeypatch.setattr(opening, "CHUNK_CELLS", 400)
    picks = elmvar.suggest(elmvar.load("model.elm"), sites["a", "b"], 8)
    assert run("suggest", "model.elm", "sites.csv").table.equals(sites[picks])


@pytest.mark.parametrize("name", ["next.csv", "next.xlsx", "next.parquet"])
def test_its_output_serves_as_the_pending_runs(run, sites, name):
    assert "Wrote 3 of 200" in run("suggest", "model.elm", "sites.csv", "-n", 3, "-o", name).err
    model, inputs = elmvar.load("model.elm"), sites["a", "b"]
    picks = elmvar.suggest(model, inputs, 2, inputs[elmvar.suggest(model, inputs, 3)])
    found = run("suggest", "model.elm", "sites.csv", "-n", 2, "--pending", name).table
    assert found.equals(sites[picks])


@pytest.mark.parametrize(
    ("flags", "goal"),
    [
        (("--goal", "maximize"), {"goal": "maximize"}),
        (("--threshold", -0.5), {"goal": "threshold", "threshold": -0.5}),
    ],
)
def test_goals_on_candidates_and_on_a_space(run, sites, flags, goal):
    model = elmvar.load("model.elm")
    picks = elmvar.suggest(model, sites["a", "b"], 2, **goal)
    assert run("suggest", "model.elm", "sites.csv", "-n", 2, *flags).table.equals(sites[picks])
    space = ("--range", "a=-1:3", "--levels", "b=0.5,1")
    result = run("suggest", "model.elm", "-n", 2, *flags, *space, "-o", "next.csv")
    assert "Wrote 2 new rows" in result.err
    proposed = elmvar.propose(model, {"a": (-1, 3), "b": {0.5, 1}}, 2, random_state=0, **goal)
    np.testing.assert_allclose(pl.read_csv("next.csv").to_numpy(), proposed.to_numpy())


def test_a_space_needs_every_input_and_no_candidates(run, sites):
    assert "Give a table of candidates, or --range" in run("suggest", "model.elm").err
    assert "lacks 'b'" in run("suggest", "model.elm", "--range", "a=0:1").err
    assert "not both" in run("suggest", "model.elm", "sites.csv", "--range", "a=0:1").err


def test_a_classifier_is_refused(run):
    Path("kinds.csv").write_text("a,kind\n" + "".join(f"{a},{'xy'[a > 20]}\n" for a in range(40)))
    run(
        "fit", "kinds.csv", "--target", "kind", "--classify", "--effort", "quick", "-o", "kinds.elm"
    )
    assert "The model predicts classes" in run("suggest", "kinds.elm", "--range", "a=0:9").err


def test_a_pending_table_may_be_empty(run, sites):
    Path("none.csv").write_text("a,b\n")
    found = run("suggest", "model.elm", "sites.csv", "--pending", "none.csv")
    assert found.table.equals(run("suggest", "model.elm", "sites.csv").table)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-n", 0), "-n must be a whole number, at least 1"),
        (("-n", 201), "Cannot suggest 201 from 200 distinct candidates"),
        (("-n", 10**9), "At most 2,000 runs"),
        (("-o", "sites.csv"), "is an input"),
        (("--pending", "part.csv", "-o", "part.csv"), "is an input"),
        (("--pending", "part.csv"), "part.csv lacks the column 'b'"),
        (("--pending", "absent.csv"), "There is no file absent.csv"),
    ],
)
def test_mistakes_are_named(run, sites, flags, message):
    sites["name", "a"].write_csv("part.csv")
    result = run("suggest", "model.elm", "sites.csv", *flags)
    assert result.status == 1 and message in result.err


def test_aims_limits_and_the_best_trade_offs(run):
    span, alloy = np.linspace(1, 2, 12), np.array(["A", "B"] * 6)
    runs = pl.DataFrame({"span": span, "alloy": alloy, "lift": span, "drag": span + (alloy == "B")})
    runs.write_csv("runs.csv")
    run("fit", "runs.csv", "--target", "lift", "--target", "drag", "--noise", "none", "-o", "w.elm")
    space = ("--range", "span=1:2:log", "--levels", "alloy=A,B")
    command = ("suggest", "w.elm", "-n", 2, "--maximize", "lift", *space)
    both = (*command, "--minimize", "drag", "--require", "drag<=1.8")
    result = run(*both, "--gain", "--png", "best.png")
    assert result.table["alloy"].to_list() == ["A", "A"] and result.table["span"].max() < 1.81
    assert result.table["gain"].min() > 0 and Path("best.png").read_bytes()[1:4] == b"PNG"
    assert "The best trade-offs, so far:" in result.err and "1.727  A" in result.err
    run(*both, "--best", "best.csv")
    best = pl.read_csv("best.csv").select(runs.columns)
    assert_frame_equal(best, runs.filter(pl.col("drag") <= 1.8))
    assert "No run within these ranges" in run(*command, "--require", "drag<0.5").err
    assert "no target 'mass'" in run(*command, "--require", "mass<3").err
    assert 'Write --require "mass<=3"' in run(*command, "--require", "drag").err
    assert "--png cannot be used" in run(*command, "--png", "one.png").err
    whole = run("suggest", "w.elm", "-n", 2, "--range", "span=2.5:4:int", "--levels", "alloy=A")
    assert sorted(whole.table["span"]) == [3, 4]
