"""`elmvar update --conformal`."""

import polars as pl


def test_fresh_rows_give_a_guarantee_until_the_next_update(run, fit_curve, curve):
    fit_curve()
    curve[:29].with_columns(pl.col("y") + 5).write_csv("fresh.csv")
    before = run("predict", "model.elm", "fresh.csv").table
    result = run("update", "model.elm", "fresh.csv", "--conformal", "-o", "sure.elm")
    assert "Set conformal intervals from 29 rows" in result.err
    after = run("predict", "sure.elm", "fresh.csv").table
    assert after["prediction"].equals(before["prediction"])
    assert (after["y"] <= after["upper"] + 1e-4).sum() >= 27
    assert (
        "ends the conformal guarantee" in run("update", "sure.elm", "fresh.csv", "-o", "b.elm").err
    )
    both = run("update", "model.elm", "fresh.csv", "--conformal", "--intervals-only", "-o", "c.elm")
    assert both.status == 1 and "--intervals-only" in both.err
