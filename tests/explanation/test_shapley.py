"""Contributions against the definition of a Shapley value, written out."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from elmvar import ELMRegressor, explain, load
from elmvar.explanation import black_box


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def literal(function, row, background):
    orders = list(permutations(range(len(row))))
    values = np.zeros(len(row))
    for order in orders:
        mixed = background.copy()
        for column in order:
            before = function(mixed).mean()
            mixed[:, column] = row[column]
            values[column] += function(mixed).mean() - before
    return values / len(orders)


def tangled(X):
    return np.sin(3 * X.prod(axis=1)) + X[:, 0] ** 2


def pairwise(X):
    return X[:, 0] * X[:, 1] - 3 * X[:, 2] * np.exp(X[:, 3]) + X[:, 4] ** 3


@pytest.mark.parametrize("n_inputs", [1, 2, 5])
def test_values_are_exact_where_the_predictions_allow(rng, model_of, n_inputs, monkeypatch):
    monkeypatch.setattr(black_box, "VALUES_AT_ONCE", 300)
    X, background = rng.random((3, n_inputs)), rng.random((7, n_inputs))
    found = explain(model_of(tangled, n_inputs), X, background)
    assert found.baseline == pytest.approx(tangled(background).mean())
    np.testing.assert_allclose(found.contributions, [literal(tangled, x, background) for x in X])


def test_sampled_orderings_are_exact_for_pairs_and_near_otherwise(rng, model_of):
    X, background = rng.random((2, 5)), rng.random((16, 5))
    for function, tolerance in ((pairwise, 1e-12), (tangled, 0.02)):
        found = explain(model_of(function, 5), X, background, n_predictions=128)
        expected = [literal(function, x, background) for x in X]
        np.testing.assert_allclose(found.contributions, expected, atol=tolerance)
        np.testing.assert_allclose(found.baseline + found.contributions.sum(axis=1), function(X))


def test_all_of_a_large_background_counts(rng, model_of):
    X, background, slopes = rng.random((2, 30)), rng.random((1500, 30)), np.arange(30.0)
    found = explain(model_of(lambda X: X**2 @ slopes, 30), X, background)
    expected = slopes * (X**2 - np.mean(background**2, axis=0))
    np.testing.assert_allclose(found.contributions, expected, atol=1e-9)


def test_a_part_of_the_background_comes_near_the_whole(rng, model_of):
    X, background = rng.random((3, 5)), rng.random((600, 5))
    found = explain(model_of(pairwise, 5), X, background)
    np.testing.assert_allclose(found.baseline + found.contributions.sum(axis=1), pairwise(X))
    expected = [literal(pairwise, x, background) for x in X]
    np.testing.assert_allclose(found.contributions, expected, atol=0.03 * np.abs(expected).max())


def test_the_users_columns_add_up_to_each_target(mixed, tmp_path):
    model, X = mixed
    found = explain(model, X[:4])
    assert (found.names, found.target_names) == (tuple(X.columns), ("a", "b"))
    total = found.baseline + found.contributions.sum(axis=1)
    np.testing.assert_allclose(total, model.predict(X[:4]), atol=1e-3)
    assert np.abs(found.contributions).mean(axis=0).argmax(axis=0).tolist() == [0, 1]
    model.save(tmp_path / "m.elm")
    alone = explain(load(tmp_path / "m.elm"), X[2:3])
    np.testing.assert_allclose(alone.contributions, found.contributions[2:3], atol=1e-3)


@pytest.mark.parametrize("name", ["command-line", "log", "S1"])
def test_a_format_1_model_is_explained_against_a_stand_in(name):
    from compatibility import recording

    model = load(Path(recording.SAVED) / f"v1-whole-{name}.elm")
    X = recording.new_rows(model)[:2]
    with pytest.warns(UserWarning, match="kept no training rows"):
        found = explain(model, X, n_predictions=200)
    np.testing.assert_allclose(found.baseline + found.contributions.sum(axis=1), model.predict(X))
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_bad_input_is_explained(mixed):
    model, X = mixed
    with pytest.raises(ValueError, match="In background"):
        explain(model, X[:1], X[["soil"]])
    with pytest.raises(TypeError, match="one of elmvar's estimators"):
        explain(X, model)
    with pytest.raises(NotFittedError):
        explain(ELMRegressor(), X)
