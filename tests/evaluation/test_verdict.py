"""`evaluate` on simulated rows with one known fault each."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from elmvar import ClassicELM, load
from elmvar.cli import main
from elmvar.evaluation.regressor import SiteErrors
from elmvar.spacetime.places import unwrapped

NOISE = 0.3


def rows(seed, n=400, low=0.0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(low, 3, (2, n))
    return pl.DataFrame({"a": a, "b": b, "y": np.sin(a) + b + rng.normal(0, NOISE, n)})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, train = tmp_path_factory.mktemp("verdict") / "model.elm", rows(0, 2000)
    ClassicELM(3, 12, random_state=0).fit(train["a", "b"], train["y"]).save(path)
    return path


@pytest.fixture
def evaluate(model, tmp_path, capsys):
    def evaluate(table, *flags, model=model):
        table.write_csv(tmp_path / "test.csv")
        status = main(["evaluate", str(model), str(tmp_path / "test.csv"), *map(str, flags)])
        out = capsys.readouterr().out
        if "--json" in flags:
            return status, {finding["check"]: finding for finding in json.loads(out)["findings"]}
        return status, out

    return evaluate


def flagged(findings):
    return {check: f["status"] for check, f in findings.items() if f["status"] != "passed"}


def test_an_honest_model_passes_every_check(evaluate):
    status, findings = evaluate(rows(1), "--json", "--check")
    assert (status, flagged(findings)) == (0, {})
    y, trained = rows(1)["y"].to_numpy(), rows(0, 2000)["y"].mean()
    constant_rmse = findings["constant"]["figures"]["constant_rmse"]
    assert constant_rmse == pytest.approx(np.mean((y - trained) ** 2) ** 0.5)


def test_worse_than_a_constant_is_said_first(evaluate, tmp_path):
    reversed_rows = rows(1).with_columns(y=4.3 - pl.col("y"))
    status, out = evaluate(reversed_rows, "--report", tmp_path / "r.html")
    assert (status, out.splitlines()[0]) == (0, "y: The model is worse than a constant prediction.")
    assert "<h2>The model is worse" in (tmp_path / "r.html").read_text("utf-8")
    assert evaluate(reversed_rows, "--check")[0] == 3


def test_a_negative_r2_never_passes(evaluate):
    corner = rows(1, low=2.5).with_columns(y=3.15 + pl.col("y") / 100)
    finding = evaluate(corner, "--json")[1]["constant"]
    assert (finding["status"], finding["figures"]["worse"]) == ("caution", False)


def test_an_old_model_is_compared_with_the_rows_own_average(evaluate, model, tmp_path):
    old = load(model)
    old._background = None
    old._record = replace(old._record, targets=())
    old.save(tmp_path / "old.elm")
    reversed_rows = rows(1).with_columns(y=-pl.col("y"))
    _, findings = evaluate(reversed_rows, "--json", model=tmp_path / "old.elm")
    assert next(iter(findings.values()))["figures"]["constant"] == pytest.approx(
        reversed_rows["y"].mean()
    )
    assert findings["constant"]["status"] == "failed"


def test_intervals_that_hold_by_being_absurd_fail(evaluate, model, tmp_path):
    wide = load(model)
    (ensemble,) = wide._ensembles
    wide._ensembles = (replace(ensemble, variance=replace(ensemble.variance, noise=100.0)),)
    wide.save(tmp_path / "wide.elm")
    _, findings = evaluate(rows(1), "--json", model=tmp_path / "wide.elm")
    assert flagged(findings) == {"constant_interval": "failed", "coverage": "caution"}


@pytest.mark.parametrize(("offset", "status"), [(0.5 * NOISE, "caution"), (2 * NOISE, "failed")])
def test_bias(evaluate, offset, status):
    _, findings = evaluate(rows(1).with_columns(pl.col("y") + offset), "--json")
    assert (findings["bias"]["status"], findings["drift"]["status"]) == (status, "passed")
    assert findings["bias"]["figures"]["bias"] == pytest.approx(-offset, abs=0.05)
    assert "too low" in findings["bias"]["detail"]


def test_spells_are_not_taken_for_bias(evaluate):
    spells = NOISE * np.repeat([2, -1, 1.5, -1.5, 2, 0, -1, 2], 50)  # their mean is NOISE / 2
    _, findings = evaluate(rows(1).with_columns(pl.col("y") + spells), "--json")
    assert findings["bias"]["status"] == "passed"


def test_drift_is_found_in_the_files_order_but_not_made_by_sorting(evaluate, tmp_path):
    drifting = rows(1).with_columns(pl.col("y") + np.linspace(-NOISE, NOISE, 400))
    _, findings = evaluate(drifting, "--json", "--report", tmp_path / "r.html")
    assert (findings["drift"]["status"], findings["bias"]["status"]) == ("caution", "passed")
    assert "Errors by row" in (tmp_path / "r.html").read_text("utf-8")
    assert "drift" not in evaluate(rows(1).sort("y"), "--json")[1]


def test_a_shift_of_the_inputs_is_noted_and_is_no_failure(evaluate):
    status, findings = evaluate(rows(1, low=1.8), "--json", "--check")
    assert (status, findings["shift"]["status"]) == (0, "note")
    assert set(findings["shift"]["figures"]["inputs"]) == {"a", "b"}


def test_the_variogram_matches_its_definition():
    rng = np.random.default_rng(0)
    places = rng.random((40, 2))
    errors = np.sin(4 * places[:, 0]) + rng.normal(0, 0.1, 40)
    pairs = sorted(
        (np.linalg.norm(places[i] - places[j]), (errors[i] - errors[j]) ** 2 / 2)
        for i in range(40)
        for j in range(i)
    )
    lags = SiteErrors(("x", "y"), False, places, errors, None).variogram()
    assert sum(lag.pairs for lag in lags) == len(pairs) // 2
    nearest = np.mean(pairs[: lags[0].pairs], axis=0)
    assert (lags[0].distance, lags[0].semivariance) == pytest.approx(nearest)


def test_sites_across_the_date_line_are_neighbours():
    places = np.array([[179.5, 0], [-179.5, 0]])
    assert SiteErrors(("lon", "lat"), True, places, None, None).distances() == pytest.approx(
        111.2, abs=0.1
    )
    assert unwrapped(places[:, 0]).tolist() == [179.5, 180.5]
    assert unwrapped(np.array([-3.0, 5])).tolist() == [-3, 5]
