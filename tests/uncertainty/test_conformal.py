"""Split conformal intervals, on simulated rows."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmvar import ClassicELM, ELMRegressor, load
from elmvar.metrics import coverage


def rows(n, seed, wrong=False):
    """Noise grows with the first input. ``wrong`` rows are shifted, noisier and skewed."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    noise = 3 * rng.exponential(size=n) if wrong else rng.normal(size=n)
    return X, 3 * X[:, 1] + (0.1 + X[:, 0]) * noise


@pytest.fixture(scope="module")
def fitted():
    return ELMRegressor(2, 8, effort="quick", random_state=0).fit(*rows(400, 0))


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def test_of_30_rows_each_is_held_by_the_other_29_as_often_as_the_level_says(model):
    """The guarantee, exactly: 27 of the 30 ways to leave one out hold it."""
    X, y = rows(30, 1, wrong=True)
    held = []
    for row in range(30):
        model.conformalize(np.delete(X, row, axis=0), np.delete(y, row))
        found = model.predict_distribution(X[[row]])
        held.append([coverage(y[[row]], *found.interval(level)) for level in (0.5, 0.9, 0.95)])
    assert np.sum(held, axis=0).tolist() == [15, 27, 29]


def test_rows_keep_their_means_and_their_own_widths_and_every_output_follows(fitted, model):
    new = np.array([[0.05, 0.5], [0.95, 0.5]])
    before = fitted.predict_distribution(new)
    X, y = rows(300, 2)
    after = model.conformalize(X, 2 * y - 3 * X[:, 1]).predict_distribution(new)
    widths = [np.ptp(found.interval(0.9), axis=0) for found in (before, after)]
    assert_array_equal(after.mean, before.mean)
    assert widths[1][1] > 3 * widths[1][0]
    assert_allclose(widths[1] / widths[0], 2, rtol=0.2)
    assert_allclose(after.std / before.std, widths[1] / widths[0], rtol=0.1)
    assert_allclose(after.exceedance(after.interval(0.9)[1]), 0.05, atol=1 / 300)
    assert_allclose(model.predict_total(new, by=[0, 1]).std, after.std, rtol=1e-6)
    assert_allclose(model.sample(new, 2000, "prediction", 0).std(axis=0), after.std, rtol=0.15)


def test_a_model_that_keeps_no_rows_keeps_a_fifth_of_the_scores_and_the_guarantee():
    model = ELMRegressor(2, 8, effort="quick", keep_rows=False, random_state=0).fit(*rows(100, 0))
    X, y = rows(59, 1, wrong=True)
    found = model.conformalize(X, y).predict_distribution(X)
    assert model._ensembles[0].outcome.conformal.shape == (2, 11)
    held = [round(59 * coverage(y, *found.interval(level))) for level in (0.5, 0.9, 0.95)]
    assert held == [34, 54, 59]  # 30, 54 and 57 are needed


def test_too_few_rows_for_a_level_are_reported(model):
    with pytest.warns(UserWarning, match="Too few rows of 'y' for a guarantee at 90%"):
        model.conformalize(*rows(8, 3))
    found = model.conformalize(*rows(29, 3)).predict_distribution([[0.5, 0.5]])
    with pytest.warns(
        UserWarning, match="too few to guarantee level 0.99, which takes at least 99"
    ):
        assert np.ptp(found.interval(0.99)) > np.ptp(found.interval(0.95))


def test_a_code_is_left_out_and_a_gross_error_is_a_miss(model):
    X, y = rows(40, 4)
    y[:2] = -9999, 317.2
    with pytest.warns(UserWarning, match="-9999"):
        found = model.conformalize(X, y).predict_distribution(X[1:])
    assert model.summary_["targets"][0]["conformal_rows"] == 39
    assert coverage(y[1:], *found.interval(39 / 40)) == 1
    assert np.ptp(found.interval(0.9), axis=0).max() < 10


def test_the_training_rows_are_refused(model):
    with pytest.raises(ValueError, match="that the model has not learnt"):
        model.conformalize(*rows(400, 0))


@pytest.mark.parametrize("update", ["partial_fit", "recalibrate"])
def test_it_is_saved_and_an_update_ends_it(model, update, tmp_path):
    X, y = rows(50, 5)
    model.conformalize(*rows(29, 6, wrong=True)).save(tmp_path / "model.elm")
    loaded, wide = load(tmp_path / "model.elm"), model.predict_distribution(X).interval(0.9)
    assert_array_equal(loaded.predict_distribution(X).interval(0.9), wide)
    with pytest.warns(UserWarning, match="ends the conformal guarantee"):
        getattr(loaded, update)(X, y)
    assert loaded.summary_["targets"][0]["conformal_rows"] == 0
    assert np.all(np.ptp(loaded.predict_distribution(X).interval(), axis=0) < np.ptp(wide, axis=0))


@pytest.mark.parametrize("kind", ["counts", "log", "classic"])
def test_other_kinds_of_target_hold_the_rows_that_they_were_given(kind):
    (X, y), (fresh, truth) = rows(100, 7), rows(99, 8, wrong=True)
    shaped = {"counts": lambda y: y.round().clip(0), "log": np.exp, "classic": np.array}[kind]
    model = ClassicELM(3, 6) if kind == "classic" else ELMRegressor(2, 8, effort="quick")
    model.set_params(random_state=0).fit(X, shaped(y)).conformalize(fresh, shaped(truth))
    held = coverage(shaped(truth), *model.predict_distribution(fresh).interval(0.8))
    assert 80 / 99 <= held < 0.86
