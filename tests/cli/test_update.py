from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import elmvar
from elmvar.io.table import opening


@pytest.fixture
def plots(examples):
    return pl.read_csv(examples / "plots-test.csv")


def test_it_learns_more_rows_and_notices_a_repeat(run, plots_model, plots):
    plots[:, ::-1].write_csv("more.csv", separator=";")
    first = run("update", plots_model, "more.csv", "-o", "new.elm")
    assert first.status == 0, first.err
    rows = elmvar.load(plots_model).summary_["rows"] + len(plots)
    assert "before the update" in first.err and f"{rows} in all" in first.err
    assert "already learnt" not in first.err
    assert "already learnt" in run("update", "new.elm", "more.csv", "-o", "new.elm").err
    assert len(run("predict", "new.elm", "more.csv").table) == len(plots)


def test_intervals_only_corrects_a_drift(run, fit_curve, curve):
    fit_curve()
    curve.with_columns(pl.col("y") + 5).write_csv("recent.csv")
    before = run("predict", "model.elm", "curve.csv").table["prediction"]
    assert (
        run("update", "model.elm", "recent.csv", "--intervals-only", "-o", "model.elm").status == 0
    )
    after = run("predict", "model.elm", "curve.csv").table["prediction"]
    assert ((after - before - 5).abs() < 0.1).all()


def test_a_refusal_leaves_the_file_whole(run, fit_curve, curve, tmp_path):
    fit_curve()
    saved = (tmp_path / "model.elm").read_bytes()
    curve.drop("a").write_csv("lacking.csv")
    curve[:3].write_csv("few.csv")
    for arguments, message in (
        (("lacking.csv", "-o", "model.elm"), "lacking.csv"),
        (("few.csv", "--intervals-only", "-o", "model.elm"), "at least 20"),
        (("few.csv", "--weight", "z", "-o", "model.elm"), "with ClassicELM"),
        (("few.csv", "-o", "few.csv"), "writes a model"),
    ):
        result = run("update", "model.elm", *arguments)
        assert result.status == 1 and message in result.err
    assert (tmp_path / "model.elm").read_bytes() == saved


def test_a_classifier_learns_its_own_classes_only(run, curve):
    table = curve.select(
        "a", "b", kind=pl.when(pl.col("a") > 1).then(pl.lit("Far")).otherwise(pl.lit("Near"))
    )
    table[:100].write_csv("first.csv")
    table[100:].with_columns(pl.col("kind").str.to_lowercase()).write_csv("more.csv")
    table[100:].with_columns(kind=pl.lit("Other")).write_csv("other.csv")
    run("fit", "first.csv", "--target", "kind", "--classify", "-o", "model.elm")
    assert "150 in all" in run("update", "model.elm", "more.csv", "-o", "model.elm").err
    assert "cannot gain a class" in run("update", "model.elm", "other.csv", "-o", "model.elm").err


def usual_rows(seed, n=200):
    """Simulated: one row in four is rough, and sd says so."""
    rng = np.random.default_rng(seed)
    a, b, sd = *rng.uniform(0, 1, (2, n)), np.where(np.arange(n) % 4, 0.3, 4)
    y = 3 * a + np.sin(5 * b) + rng.normal(0, sd)
    return pl.DataFrame({"a": a, "b": b, "sd": sd, "n": 1 + np.arange(n) % 2, "y": y})


SMALL = ("--members", 2, "--neurons", 12, "--effort", "quick")


def test_columns_keep_their_roles(run):
    usual_rows(0).write_csv("a.csv")
    usual_rows(1).write_csv("b.csv")
    usual_rows(1).drop("sd").write_csv("lacking.csv")
    roles = ("--target-std", "sd", "--weight", "n")
    run("fit", "a.csv", "--target", "y", *roles, *SMALL, "-o", "a.elm")
    assert "sd known error" in " ".join(run("info", "a.elm").out.split())
    assert "Using 'sd'" in run("update", "a.elm", "b.csv", "-o", "remembered.elm").err
    run("update", "a.elm", "b.csv", *roles, "-o", "told.elm")
    assert Path("remembered.elm").read_bytes() == Path("told.elm").read_bytes()
    refused = run("update", "a.elm", "lacking.csv", "-o", "c.elm")
    assert refused.status == 1 and "lacks 'sd', the known error in training" in refused.err
    assert run("update", "a.elm", "lacking.csv", "--target-std", "none", "-o", "c.elm").status == 0


@pytest.mark.parametrize("cells", [10**6, 0])
def test_rows_that_are_left_out_are_named_by_their_lines(run, monkeypatch, cells):
    monkeypatch.setattr(import_module("elmvar.cli.fit"), "IN_MEMORY_CELLS", cells)
    monkeypatch.setattr(opening, "CHUNK_CELLS", 400)
    for seed, name in enumerate(("a.csv", "b.csv")):
        rows = usual_rows(seed, 100).select("a", "b", y=pl.col("a") + pl.col("y") / 100)
        rows = rows.with_columns(rows["y"].scatter([3, 10, 90], [None, -9999, -9999]))
        Path(name).write_text("A title\n" + rows.write_csv())
    fitted = run("fit", "a.csv", "--target", "y", *SMALL, "-o", "m.elm").err
    assert "a.csv, lines 13, 93. " in fitted and "--no-robust" in fitted
    assert "a.csv, lines 13, 93. " in run("info", "m.elm").out
    updated = run("update", "m.elm", "b.csv", "-o", "m.elm").err
    assert "b.csv, lines 13, 93. " in updated and "97 more rows of the 99 given" in updated
    assert "--missing" not in updated and "counted from 0" not in fitted + updated


def test_an_old_model_refuses_rows_that_it_has_learnt(run, plots_model, examples):
    model = elmvar.load(plots_model)
    model._record = replace(model._record, learnt=None)
    model.save("old.elm")
    saved = Path("old.elm").read_bytes()
    result = run("update", "old.elm", examples / "plots.csv", "-o", "old.elm")
    assert result.status == 1 and "already learnt about 100%" in result.err
    assert Path("old.elm").read_bytes() == saved


def test_conformal_gives_the_librarys_intervals(run):
    usual_rows(0).drop("n").write_csv("a.csv")
    fresh = usual_rows(1, 60).drop("sd", "n")
    fresh.write_csv("b.csv")
    run("fit", "a.csv", "--target", "y", "--target-std", "sd", *SMALL, "-o", "a.elm")
    assert "from 60 rows" in run("update", "a.elm", "b.csv", "--conformal", "-o", "c.elm").err
    assert "60 fresh rows" in run("info", "c.elm").out
    X = fresh["a", "b"]
    expected = elmvar.load("a.elm").conformalize(X, fresh["y"]).predict_distribution(X)
    saved = elmvar.load("c.elm").predict_distribution(X)
    np.testing.assert_allclose(saved.interval(0.9), expected.interval(0.9))
    usual_rows(2).write_csv("later.csv")
    assert "Learnt 200 more rows" in run("update", "c.elm", "later.csv", "-o", "d.elm").err
    Path("b.csv").write_text(fresh.write_csv() + "0.5,0.5,<2\n")
    assert "not limits" in run("update", "a.elm", "b.csv", "--conformal", "-o", "c.elm").err
