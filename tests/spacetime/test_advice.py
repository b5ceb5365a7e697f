"""What is held out together, and the advice where only the user knows. Rows are simulated."""

import warnings

import numpy as np
import polars as pl
import pytest

from elmvar import ELMClassifier, ELMRegressor


def summary(X, y, cv=None, **roles):
    with warnings.catch_warnings(action="ignore"):
        return ELMRegressor(effort="quick", cv=cv, random_state=0).fit(X, y, **roles).summary_


def stations(count, readings):
    rng = np.random.default_rng(0)
    station = rng.permutation(np.arange(count).repeat(readings))
    X = np.column_stack([rng.random((count, 3))[station], rng.random(len(station))])
    return X, X[:, 3] + rng.normal(size=count)[station] + rng.normal(0, 0.2, len(X)), station


def test_inputs_that_repeat_together_point_to_groups():
    X, y, station = stations(60, 4)
    assert "'x0', 'x1', 'x2' repeat together" in " ".join(summary(X, y)["warnings"])
    assert "repeat together" not in " ".join(summary(X, y, groups=station)["warnings"])


def test_a_number_of_folds_keeps_groups_whole():
    X, y, station = stations(40, 6)
    assert summary(X, y, cv=5, groups=station)["targets"][0]["held_out"]["rmse"] > 0.7


def test_a_number_of_folds_is_stratified_for_classes():
    labels = np.arange(3).repeat(40)
    X = 4 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(120, 3))
    model = ELMClassifier(effort="quick", cv=3, random_state=0).fit(X, labels)
    assert model.summary_["targets"][0]["held_out"]["accuracy"] > 0.9


def test_lags_made_by_hand_point_to_time():
    rng, hours = np.random.default_rng(0), np.arange(700)
    weather = np.convolve(rng.normal(size=700), np.ones(30), "same")
    load = 100 + 20 * np.sin(hours * np.pi / 12) + weather + rng.normal(size=700)
    (advice,) = summary(np.column_stack([load[144:-24], load[:-168]]), load[168:])["warnings"]
    assert "name it with time" in advice


@pytest.mark.parametrize("kind", ["an outlier", "counts", "sorted"])
def test_independent_rows_get_no_hint(kind):
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"age": rng.uniform(20, 70, 400), "income": rng.lognormal(10, 0.4, 400)})
    y = X["age"].to_numpy() / 10 + rng.normal(size=400)
    if kind == "counts":
        y = rng.poisson(0.01 * X["age"].to_numpy())
    elif kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    else:
        y[0] += 300
    assert not any("alike" in caution for caution in summary(X, y)["warnings"])
