import copy

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import elmvar
from elmvar import ELMClassifier
from elmvar.models.classifier.link import softmax_path
from elmvar.neurons.layer import Layer, with_ones

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NAMES = np.array(["clay", "loam", "sand"])


def soils(n, seed, low=-2.0, high=2.0):
    """Simulated rows, their labels, and their true probabilities."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(low, high, n), rng.uniform(-2, 2, n)])
    truth = softmax(np.column_stack([3 * np.sin(2 * X[:, 0]), 2 * X[:, 1], np.ones(n)]), axis=1)
    return X, NAMES[(truth.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)], truth


def quick(**settings):
    return ELMClassifier(effort="quick", random_state=0, **settings)


def divergence(model, X, truth):
    return np.mean(np.sum(truth * np.log(truth / model.predict_proba(X)), axis=1))


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(*soils(500, 0)[:2])


def test_the_softmax_fit_is_logistic_regression():
    X, y, _ = soils(200, 1)
    basis, targets = Layer(np.eye(3)[None, [2, 0, 1]], (("linear", 3),)), NAMES[:, None] == y
    hidden = basis.hidden(with_ones(X))
    (weights,) = softmax_path(basis, with_ones(X), targets, np.ones(200), np.array([5.0]))
    wanted = LogisticRegression(C=1 / 5, tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(softmax(weights @ hidden, axis=0).T, wanted, atol=2e-3)


def test_probabilities_and_sets_are_calibrated(fitted, tmp_path):
    X, y, truth = soils(5000, 2)
    fitted.save(tmp_path / "soils.elm")
    model = elmvar.load(tmp_path / "soils.elm")
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))
    assert model.classes_.tolist() == NAMES.tolist() and divergence(model, X, truth) < 0.04
    for level in (0.8, 0.9, 0.97):
        sets = model.predict_set(X, level)
        held = sets[y[:, None] == NAMES].mean()
        assert abs(held - level) < 3 * np.sqrt(level * (1 - level) / 500)
        assert sets[model.predict(X)[:, None] == NAMES].all()
        # The smallest sets that hold as much, from the true probabilities.
        ordered = np.sort(truth.ravel())[::-1]
        assert sets.sum() < 1.1 * np.searchsorted(ordered.cumsum(), held * len(X))
    with pytest.warns(UserWarning, match="every class"):
        assert model.predict_set(X[:5], 0.9999).all()


def test_far_from_the_data_it_claims_little(fitted):
    found = fitted._classify([[0, 1.9], [0, 500]])
    assert found.extrapolating.tolist() == [False, True]
    np.testing.assert_allclose(found.probabilities[1], fitted._ensembles[0].shares, atol=0.05)


def test_every_source_and_thread_count_gives_one_model():
    X, y, _ = soils(120, 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "soil": y})
    inputs, parts = frame[["a", "b"]], dd.from_pandas(frame, npartitions=3)
    wanted = quick(n_jobs=1).fit(inputs, frame["soil"]).predict_proba(inputs)
    for model in (
        quick(n_jobs=2).fit(inputs, frame[["soil"]]),
        quick().fit(pl.LazyFrame(frame.to_dict("list")), "soil"),
        quick().fit(parts, "soil"),
    ):
        assert model.target_names_ == ["soil"]
        np.testing.assert_allclose(model.predict_proba(inputs), wanted, atol=1e-6)
    lazy = parts[["a", "b"]]
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), wanted, atol=1e-6)
    assert (model.predict_set(lazy).compute() == model.predict_set(inputs)).all()
    assert model.score(lazy, parts["soil"]) == model.score(inputs, y)


def test_rows_beyond_the_sample_are_learnt(monkeypatch):
    (X, y, _), (X_new, _, truth) = soils(4000, 4), soils(2000, 5)
    monkeypatch.setattr("elmvar.estimators.classifier.SAMPLE_ROWS", 300)
    assert divergence(quick().fit(X, y), X_new, truth) < 0.6 * divergence(
        quick().fit(X[:300], y[:300]), X_new, truth
    )


def test_a_few_inputs_are_found_among_many():
    X = np.random.default_rng(17).normal(size=(1120, 100))
    y = X[:, 0] + X[:, 1] > 0
    assert quick().fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.9


def test_a_class_seen_once():
    X, y, _ = soils(100, 6)
    with pytest.warns(UserWarning, match="'peat'"):
        model = quick().fit(X, np.where(np.arange(100), y, "peat"))
    peat = model.predict_proba(soils(200, 7)[0])[:, 2]
    assert model.classes_[2] == "peat" and peat.min() > 0 and peat.mean() < 0.03


def test_groups_and_places_are_held_out_whole():
    rng = np.random.default_rng(8)
    site = np.arange(180) // 6
    X, y = rng.normal(size=(30, 2))[site] + rng.normal(0, 0.01, (180, 2)), site % 2 == 0
    assert quick().fit(X, y).summary_["targets"][0]["held_out"]["log_loss"] < 0.4
    for model, groups in ((quick(), site), (quick(coordinates=(0, 1)), None)):
        with pytest.warns(UserWarning, match="no better"):
            model.fit(X, y, groups=groups)
        assert model.predict_proba(rng.normal(size=(99, 2))).max(axis=1).mean() < 0.7


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.5] * 10, "continuous"),
        (["a", None] * 10, "blank in 10"),
        (["a", 1] * 10, "all text"),
        (["a"] * 20, "only one class"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(np.arange(20.0)[:, None], y)


def test_updates_improve_it_and_widen_its_range(fitted):
    model, (X, _, truth) = copy.deepcopy(fitted), soils(2000, 9)
    for seed in (10, 11, 12):
        model.partial_fit(*soils(700, seed)[:2])
    assert divergence(model, X, truth) < 0.7 * divergence(fitted, X, truth)
    X_far, _, far_truth = soils(1000, 13, 2, 5)
    model.partial_fit(*soils(1000, 14, 2, 5)[:2])
    assert divergence(model, X_far, far_truth) < 0.3 * divergence(fitted, X_far, far_truth)
    assert divergence(model, X, truth) < divergence(fitted, X, truth)
    assert model._classify(X_far).extrapolating.mean() < 0.02
    with pytest.raises(ValueError, match="cannot gain a class"):
        model.partial_fit(X[:2], ["clay", "peat"])


def test_batches_sorted_by_class_do_not_bias_the_probabilities(fitted):
    model, (X, y, _), (X_new, _, truth) = copy.deepcopy(fitted), soils(4000, 18), soils(2000, 19)
    for rows in np.array_split(np.argsort(y), 5):
        with pytest.warns(UserWarning, match="unusual shares"):
            model.partial_fit(X[rows], y[rows])
    assert divergence(model, X_new, truth) < divergence(fitted, X_new, truth)


def test_an_update_points_out_a_drift(fitted):
    X, y, _ = soils(200, 20)
    with pytest.warns(UserWarning, match="90% sets held only"):
        copy.deepcopy(fitted).partial_fit(-X, y)


def test_late_classes_and_categories(tmp_path):
    def table(zones, seed):
        rng = np.random.default_rng(seed)
        x, zone = rng.normal(size=150), rng.choice(list(zones), 150)
        return pl.DataFrame({"x": x, "zone": zone}), np.where(zone == "c", 2, x > 0)

    model = quick().partial_fit(*table("ab", 0), classes=[0, 1, 2])
    model.partial_fit(*table("abc", 1)).save(tmp_path / "model.elm")
    assert elmvar.load(tmp_path / "model.elm").score(*table("abc", 2)) > 0.95


def test_recalibration_follows_a_drift(fitted):
    def mostly_clay(n, seed):
        X, y, _ = soils(n, seed)
        return X, np.where(np.arange(n) % 3, y, "clay")

    model, (X, y) = copy.deepcopy(fitted).recalibrate(*mostly_clay(600, 15)), mostly_clay(5000, 16)
    before, after = (m.predict_set(X)[y[:, None] == NAMES].mean() for m in (fitted, model))
    assert before < 0.86 < after < 0.94
    assert abs(model.predict_proba(X)[:, 0].mean() - np.mean(y == "clay")) < 0.04
