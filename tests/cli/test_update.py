import polars as pl
import pytest

import elmvar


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
