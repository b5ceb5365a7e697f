import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from elmvar import load
from elmvar.io.table import opening


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data + " "


def test_scores_match_their_formulas_in_any_number_of_chunks(run, fit_curve, curve, monkeypatch):
    curve[:90].write_csv("train.csv")
    fit_curve("--target", "z", data="train.csv")
    test = curve[90:]
    pl.concat([test, test[:2].with_columns(y=None, z=None)], how="vertical_relaxed").write_csv(
        "test.csv"
    )
    monkeypatch.setattr(opening, "CHUNK_CELLS", 250)
    result = json.loads(run("evaluate", "model.elm", "test.csv", "--json", "--level", 0.8).out)
    assert (result["rows"], result["skipped"], result["training_data"]) == (60, 2, False)

    means, stds = load("model.elm").predict(test["a", "b"], return_std=True)
    for scores, name, mean, std in zip(result["targets"], "yz", means.T, stds.T, strict=True):
        y = test[name].to_numpy()
        error, reach = y - mean, norm.ppf(0.9) * std
        u = error / std
        assert scores.pop("name") == name
        assert scores == pytest.approx(
            {
                "rmse": np.mean(error**2) ** 0.5,
                "r2": 1 - np.mean(error**2) / y.var(),
                "coverage": np.mean(abs(error) <= reach),
                "width": np.mean(2 * reach),
                "interval_score": np.mean(2 * reach + 10 * np.maximum(abs(error) - reach, 0)),
                "crps": np.mean(std * (u * (2 * norm.cdf(u) - 1) + 2 * norm.pdf(u) - np.pi**-0.5)),
            },
            rel=1e-3,
        )


def test_training_rows_are_recognised_in_any_form(run, plots_model, examples):
    rows = pl.read_csv(examples / "plots.csv", try_parse_dates=True)
    rows.sort("ph").drop("plot").write_excel("sorted.xlsx")
    rows[100:300].write_parquet("part.parquet")
    for data in (examples / "plots.csv", "sorted.xlsx", "part.parquet"):
        assert "These are the training rows" in run("evaluate", plots_model, data).err
    assert run("evaluate", plots_model, examples / "plots-test.csv").err == ""


def test_a_file_without_the_target_is_checked_for_drift(run, plots_model, examples):
    rows = pl.read_csv(examples / "plots-test.csv").drop("yield")
    rows.write_csv("same.csv")
    rows.with_columns(pl.col("ph") + 1).write_csv("moved.csv")
    same = run("evaluate", plots_model, "same.csv", "--check")
    assert (same.status, "only its inputs are checked" in same.err) == (0, True)
    moved = run("evaluate", plots_model, "moved.csv", "--check", "--json", "--report", "r.html")
    result = json.loads(moved.out)
    assert (moved.status, result["targets"]) == (3, [])
    assert result["findings"][0]["figures"]["inputs"] == ["ph"]
    assert "Each input, now and in training" in Page("r.html").text
    assert run("evaluate", plots_model, "same.csv", "--target", "crop").status == 1


def test_known_errors_are_used_as_in_the_fit(run):
    for seed, name in enumerate(("a.csv", "b.csv")):
        rng = np.random.default_rng(seed)
        X, sd = rng.random((400, 3)), np.where(np.arange(400) % 4, 0.3, 4)
        y = 3 * X[:, 0] + np.sin(5 * X[:, 1]) + rng.normal(0, sd)
        pl.DataFrame(X).with_columns(y=y, sd=sd).write_csv(name)
    run("fit", "a.csv", "--target", "y", "--target-std", "sd", "--effort", "quick", "-o", "a.elm")
    result = run("evaluate", "a.elm", "b.csv", "--check", "--json")
    (scores,) = json.loads(result.out)["targets"]
    assert (result.status, scores["rmse"] < 0.45, 0.85 < scores["coverage"] < 0.96) == (0, 1, 1)
    assert run("evaluate", "a.elm", "b.csv", "--check", "--target-std", "none").status == 3


def test_limits_in_a_file_are_scored(run, fit_curve, curve):
    curve[:90].drop("z").write_csv("train.csv")
    fit_curve(data="train.csv")
    for limit, where, status in (("<2", pl.col("y") < 2, 0), (">20", pl.col("a") > 1.5, 3)):
        cells = pl.when(where).then(pl.lit(limit)).otherwise(pl.col("y").cast(str))
        curve[90:].with_columns(y=cells).write_csv("test.csv")
        result = run("evaluate", "model.elm", "test.csv", "--check", "--json")
        assert (result.status, json.loads(result.out)["rows"]) == (status, 60)


def test_the_report_holds_the_scores_and_a_chart_for_each_input(run, plots_model, examples):
    result = run(
        "evaluate", plots_model, examples / "plots-test.csv", "--report", "r.html", "--json"
    )
    scores, page = json.loads(result.out)["targets"][0], Page("r.html")
    assert f"Coverage {scores['coverage']:.1%}" in page.text
    assert page.tags.count("svg") == 2 + 6 + 6
    assert not {"src", "href"} & page.attributes
    assert not re.search(r"\bnan\b|url\(|@import|https?:", Path("r.html").read_text("utf-8"))


def test_users_text_is_escaped(run, curve):
    attack = "<script>alert(1)</script>\"'><img src=x>"
    kinds = pl.Series([attack, "plain"] * 75)
    rows = pl.DataFrame({"<b>a": curve["a"], attack: kinds, "<i>y": curve["y"]})
    rows.write_csv("a&b.csv")
    run("fit", "a&b.csv", "--target", "<i>y", "--members", 2, "--neurons", 8, "-o", "m.elm")
    assert run("evaluate", "m.elm", "a&b.csv", "--report", "r.html").status == 0
    page = Page("r.html")
    assert attack in page.text
    assert "Predicting <i>y" in page.text
    assert not {"script", "img"} & set(page.tags)


def test_a_report_on_one_row(run, plots_model, examples):
    pl.read_csv(examples / "plots-test.csv").head(1).write_csv("one.csv")
    result = run("evaluate", plots_model, "one.csv", "--report", "r.html", "--json")
    assert json.loads(result.out)["targets"][0]["r2"] is None
    assert "too few rows" in Page("r.html").text


def test_a_survey_with_no_test_rows_gets_a_report(run):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 1000, (2, 90))
    z = np.sin(x / 90) * np.cos(y / 110) + rng.normal(0, 0.1, 90)
    pl.DataFrame({"x": x, "y": y, "z": z}).write_csv("survey.csv")
    Path("survey.csv").chmod(0o600)
    fit = ("fit", "survey.csv", "--target", "z", "--coordinates", "x,y", "--effort", "quick")
    assert (
        run(*fit, "--members", 2, "--neurons", 8, "-o", "m.elm", "--report", "r.html").status == 0
    )
    text, printed = Page("r.html").text, load("m.elm").summary_["targets"][0]["held_out"]
    assert f"RMSE {printed['rmse']:.3f}" in text
    assert all(title in text for title in ("90 held-out rows", "Map of the", "of the field"))
    assert os.name != "posix" or Path("r.html").stat().st_mode & 0o077 == 0
    assert "with --classify" in run(*fit, "--classify", "-o", "c.elm", "--report", "r.html").err
    assert "same file" in run(*fit, "-o", "r.html", "--report", "r.html").err


def test_a_backtest_takes_the_flags_of_fit_and_evaluate(run):
    day = np.arange(60)
    units = np.where(day == 20, -9999, 10 + day % 7 + np.random.default_rng(0).normal(0, 0.2, 60))
    pl.DataFrame({"day": day, "units": units}).reverse().write_csv("sales.csv")
    command = ("backtest", "sales.csv", "--target", "units", "--time", "day", "--effort", "quick")
    small = ("--members", 2, "--neurons", 8, "--windows", 1)
    result = run(*command, *small, "--horizon", 4, "--json", "--report", "r.html")
    assert [entry["lead"] for entry in json.loads(result.out)["by_lead"]] == [1, 2, 3, 4]
    assert "line 41" in result.err
    assert "4 forecast rows of sales.csv, in 1 window" in Page("r.html").text
    assert "needs --time and --horizon" in run(*command).err
