"""Importances and slopes of functions for which they are known."""

import numpy as np
import pytest

from elmvar import ClassicELM, ELMRegressor, load
from elmvar.explanation.importance import total_effects

X = np.random.default_rng(1).random((300, 3))


def test_importances_are_shares_of_the_variance(model_of):
    shares = model_of(lambda X: 2 * X[:, 0] + X[:, 1], 3).feature_importances_
    assert shares == pytest.approx([0.8, 0.2, 0], abs=0.05)
    assert model_of(lambda X: 0 * X[:, 0], 4).feature_importances_.tolist() == [0.25] * 4


def test_a_wide_table_costs_few_predictions(model_of):
    predicted = []

    def function(X):
        predicted.append(len(X))
        return 2 * X[:, 150] + X[:, 7]

    assert model_of(function, 300).feature_importances_[[150, 7]] == pytest.approx(
        [0.8, 0.2], abs=0.05
    )
    assert sum(predicted) < 15_000


def test_effects_hold_for_repeated_rows_in_any_order(model_of):
    model, rows = model_of(lambda X: X[:, 0], 3), np.repeat(X[:20], 50, axis=0)
    effects = total_effects(model, rows)
    assert effects[0, 0] == pytest.approx(rows[:, 0].var(), rel=0.2)
    np.testing.assert_array_equal(total_effects(model, rows[::-1]), effects)


def test_targets_count_equally_and_a_category_as_one(mixed):
    assert mixed[0].feature_importances_ == pytest.approx([0.5, 0.5, 0, 0], abs=0.02)


def test_importances_follow_the_latest_fit_and_are_saved(tmp_path, monkeypatch):
    assert not hasattr(ELMRegressor(), "feature_importances_")
    model = ClassicELM(2, 20, random_state=0)
    assert [model.fit(X, X[:, j]).feature_importances_.argmax() for j in (0, 2)] == [0, 2]
    model.save(tmp_path / "m.elm")
    loaded = load(tmp_path / "m.elm")
    monkeypatch.setattr(loaded, "_map_coded", None)  # so that it cannot predict
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


def test_slopes_match_the_derivative(model_of):
    model = model_of(lambda X: np.sin(3 * X[:, 0]) * X[:, 1], 3)
    a, b, _ = X.T
    expected = np.column_stack([3 * np.cos(3 * a) * b, np.sin(3 * a), 0 * a])
    np.testing.assert_allclose(model.predict_gradient(X), expected, atol=1e-5)


def test_a_seam_makes_no_spike(model_of):
    model = model_of(lambda X: X[:, 0] + (X[:, 0] > 0.5), 1)
    assert model.predict_gradient(np.linspace(0.499, 0.501, 101)[:, None]) == pytest.approx(1)


def test_slopes_are_in_the_users_units_and_only_for_numbers(mixed):
    model, rows = mixed
    slopes = model.predict_gradient(rows)
    assert slopes.shape == (len(rows), 4, 2)
    assert np.median(slopes[:, 0, 0]) == pytest.approx(0.01, rel=0.05)
    assert np.isnan(slopes[:, 1:3]).all()
    np.testing.assert_array_equal(np.isnan(slopes[:, 3, 0]), rows.idle.isna())
