"""`elmvar.evaluate`, on simulated rows."""

import json
from html import escape

import numpy as np
import pandas as pd
import polars as pl
import pytest

from elmvar import ClassicELM, ELMRegressor, evaluate
from elmvar.evaluation import scores


def rows(seed, n=800, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, 3 * X[:, 0] + np.sin(5 * X[:, 1]) + rng.normal(0, noise, n)


@pytest.fixture(scope="module")
def model():
    return ELMRegressor(2, 30, effort="quick", random_state=0).fit(*rows(0, 1000))


def findings(evaluation):
    return {finding["check"]: finding for finding in evaluation.to_dict()["findings"]}


def figures(evaluation):
    return {k: v for k, v in evaluation.to_dict()["targets"][0].items() if k != "name"}


def test_a_weight_counts_as_so_many_rows(model):
    (X, y), weight = rows(1, 200), np.arange(200) % 4
    weighted = evaluate(model, X, y, sample_weight=weight)
    repeated = evaluate(model, X.repeat(weight, axis=0), y.repeat(weight))
    assert figures(weighted) == pytest.approx(figures(repeated))
    assert weighted.to_dict()["skipped"] == 50


def test_limits_that_the_model_gave_no_chance_are_misses(model):
    (X, y), side = rows(1), np.arange(800) % 2
    evaluation = evaluate(model, X, np.where(side, 20, y), censored=side)
    assert findings(evaluation)["coverage"]["status"] == "failed"
    assert figures(evaluation)["coverage"] == pytest.approx(0.45, abs=0.03)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_sound_model_scores_as_well_with_limits_as_without(model, side):
    X, y = rows(1, 3000)
    beyond = side * (y - 2.5) > 0
    evaluation = evaluate(model, X, np.where(beyond, 2.5, y), censored=side * beyond)
    doubts = {c for c, finding in findings(evaluation).items() if finding["status"] != "passed"}
    assert doubts == {"limits"}
    assert figures(evaluation) == pytest.approx(figures(evaluate(model, X, y)), rel=0.06)


def test_a_known_error_widens_only_its_own_row(model):
    sd = np.where(np.arange(3000) % 2, 0, 30.0)
    X, y = rows(1, 3000, np.maximum(sd, 1))
    for part in (slice(None), slice(None, None, 2)):
        scored = figures(evaluate(model, X[part], y[part], y_std=sd[part]))
        assert scored["coverage"] == pytest.approx(0.9, abs=0.03)
    assert not evaluate(model, X, y + 3, y_std=sd).passed
    assert findings(evaluate(model, X, y, y_std=sd / 3))["coverage"]["status"] == "failed"


def test_a_code_is_dropped_and_a_gross_error_is_a_miss(model):
    X, y = rows(1, 200)
    spoilt = np.concatenate([[-9999, np.nan, 500.5], y[3:]])
    with pytest.warns(UserWarning, match="Left out 1 row in which 'y' is -9999"):
        evaluation = evaluate(model, X, spoilt)
    assert evaluation.to_dict()["skipped"] == 2
    assert figures(evaluation) == pytest.approx(figures(evaluate(model, X[2:], spoilt[2:])))
    assert figures(evaluation)["rmse"] > 30


def test_each_target_is_scored_where_it_was_measured():
    (X, y), (new, z) = rows(0, 300), rows(1, 100)
    both = ClassicELM(2, 10, random_state=0).fit(X, pd.DataFrame({"a": y, "b": -y}))
    gapped = pd.DataFrame({"b": -z, "a": z}).mask(np.arange(200).reshape(2, 100).T % 199 < 40)
    result, errors = evaluate(both, new, gapped).to_dict(), both.predict(new)[:, 0] - z
    assert (result["rows"], result["skipped"]) == (100, 0)
    expected = [np.mean(errors[:99] ** 2) ** 0.5, np.mean(errors[40:] ** 2) ** 0.5]
    assert [target["rmse"] for target in result["targets"]] == pytest.approx(expected)


def test_without_targets_only_drift_fails(model):
    X = rows(1)[0]
    assert evaluate(model, X).passed
    moved = evaluate(model, X * [1, 0.5, 1])
    assert (moved.passed, findings(moved)["shift"]["figures"]["inputs"]) == (False, ["x1"])


def test_training_rows_are_known_again(model):
    assert evaluate(model, *rows(0, 1000)).to_dict()["training_data"] is True
    assert evaluate(model, *rows(1)).to_dict()["training_data"] is False


def test_rows_of_a_group_count_for_less(model):
    station = np.arange(800) // 100
    X, y = rows(1, noise=0.2)
    y += np.array([0, 0.5, -1, 2.2, 0.3, -0.4, 1, -2])[station]  # as N(0, 1) might give
    assert not evaluate(model, X, y).passed
    assert "worth about" in findings(evaluate(model, X, y, groups=station))["coverage"]["detail"]
    assert findings(evaluate(model, X, y, groups=station))["coverage"]["status"] == "caution"


def test_scores_use_every_row_and_nothing_from_the_summary(model, monkeypatch):
    X, y = rows(1)
    whole, scored = evaluate(model, X, y).to_dict(), figures(evaluate(model, X, y))
    monkeypatch.setattr(model, "summary_", {})
    assert evaluate(model, X, y).to_dict() == whole
    monkeypatch.setattr(scores, "SAMPLE_ROWS", 100)
    assert figures(evaluate(model, X, y)) == pytest.approx(scored)


def test_frames_of_every_kind_give_one_answer(tmp_path):
    (X, y), name = rows(2, 300), "<script>kind"
    frame = pl.DataFrame({"a": X[:, 0], name: np.where(X[:, 2] > 0.5, "</iframe>", "b"), "y": y})
    train, test = frame[:200], frame[200:]
    fitted = ELMRegressor(2, 8, effort="quick", random_state=0).fit(train.drop("y"), train["y"])
    plain = pd.DataFrame(test.to_dict(as_series=False), index=range(100, 0, -1))
    evaluation = evaluate(fitted, plain.drop(columns="y"), plain["y"])
    assert figures(evaluate(fitted, test.lazy(), "y")) == pytest.approx(figures(evaluation))
    assert json.loads(json.dumps(evaluation.to_dict())) == evaluation.to_dict()
    evaluation.save(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert ("&lt;/iframe&gt;" in page, "<script" in page) == (True, False)
    assert escape(page) in evaluation._repr_html_()


def test_held_out_scores_are_those_of_the_fit(model):
    evaluation = evaluate(model, *rows(0, 1000), held_out=True)
    held_out, scored = model.held_out_.prediction, figures(evaluation)
    assert next(iter(findings(evaluation))) == "held_out"  # its coverage is no verdict
    noise = evaluation._targets[0].sample.totals["noise share"]
    assert noise == pytest.approx(np.mean(held_out.noise_variance / held_out.std**2), rel=1e-3)
    printed = model.summary_["targets"][0]["held_out"]
    assert (scored["rmse"], scored["coverage"]) == pytest.approx(
        (printed["rmse"], printed["coverage90"])
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": np.zeros(5)}, "X has 10 rows, but y has 5"),
        ({"y": np.zeros((10, 2))}, "y has 2 targets"),
        ({"y": np.full(10, np.nan)}, "No row has a value"),
        ({"y": np.zeros(10), "level": 90}, "level"),
    ],
)
def test_bad_arguments_are_named(model, arguments, words):
    with pytest.raises(ValueError, match=words):
        evaluate(model, rows(1, 10)[0], **arguments)
