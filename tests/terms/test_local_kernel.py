"""Local kriging under a learnt metric."""

import io
from dataclasses import replace

import numpy as np
import pytest
from cases import observe
from numpy.testing import assert_allclose, assert_array_equal

from elmvar import ELMClassifier, ELMRegressor, load
from elmvar.estimators import regressor
from elmvar.gp.metric import kriging_gradients
from elmvar.metrics import coverage
from elmvar.settings import EFFORTS
from elmvar.terms.local_kernel import LocalKernel


@pytest.fixture(scope="module", autouse=True)
def small_tables_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EFFORTS, "normal", replace(EFFORTS["quick"], kernel_rows=500))
        patch.setitem(EFFORTS, "quick", EFFORTS["normal"])
        patch.setattr("elmvar.gp.metric._BATCH", 48)
        yield


def ripples(X):
    """Too fine for the neurons, and the third input is idle."""
    return np.sin(20 * X[:, 0]) * np.cos(20 * X[:, 1])


def table(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, observe(rng, ripples(X), 0.1)


def local_kernel(model):
    terms = model._ensembles[0].residual_terms
    return next((term for term in terms if isinstance(term, LocalKernel)), None)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    """Half of the rows are beyond the sample."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regressor, "SAMPLE_ROWS", 900)
        return ELMRegressor(random_state=0).fit(*table(0, 1800))


def test_the_gradients_are_those_of_the_loss():
    rng = np.random.default_rng(0)
    offsets, values, wanted = (rng.normal(size=s) for s in ((4, 6, 3), (4, 5, 2), (4, 2)))
    offsets[:, 0] = 0

    def loss(step):
        total, turned = 0, offsets @ (np.eye(3) + step[:9].reshape(3, 3))
        for points, v, target in zip(turned, values, wanted, strict=True):
            kernel = np.exp(-np.linalg.norm(points[:, None] - points, axis=2))
            among = kernel[1:, 1:] + 0.2 * np.exp(step[9]) * np.eye(5)
            errors = (0.7 + step[10]) * np.linalg.solve(among, kernel[0, 1:]) @ v - target
            total += 0.5 * np.sqrt(1 + errors @ errors / 0.5)
        return total

    slopes = [(loss(step) - loss(-step)) / 2e-6 for step in 1e-6 * np.eye(11)]
    found = np.append(*kriging_gradients(offsets, values, wanted, 0.2, 0.7, 0.5)[1:])
    assert_allclose(found, slopes, atol=1e-6)


def test_it_finds_fine_detail_from_all_the_rows_and_stays_calibrated(model):
    families = {f["name"]: f for f in model.summary_["targets"][0]["chosen"]["families"]}
    assert families["local kernel"]["weight"] > 0.5
    assert families["local kernel"]["neurons"] == 1800
    assert sum(family["weight"] for family in families.values()) == pytest.approx(1)
    X, y = table(1, 2000)
    assert rmse(model, X, y) < 0.2
    assert 0.87 < coverage(y, *model.predict_distribution(X).interval(0.9)) < 0.94


def test_a_held_out_row_is_predicted_as_if_it_were_not_there(model):
    term = local_kernel(model)
    asked = replace(term.take(slice(3)), centres=np.zeros((3, 1)))
    for row, moves in enumerate(term.held_out(asked, None)):
        rest = term.take(np.arange(1800) != row)
        kriging = rest._sites.at(term._placed(term.points[[row]]))
        assert_allclose(moves, [*(kriging.weights @ rest.values)[0], *kriging.variance])


def test_it_has_no_seams_and_survives_saving(model):
    line = np.linspace([0.3, 0.2, 0.5], [0.5, 0.4, 0.6], 2001)
    steps = np.abs(np.diff(model.predict_distribution(line).interval(0.9)[1]))
    found = model.predict_distribution(line := np.linspace(*line[steps.argmax() :][:2], 101))
    assert np.abs(np.diff(found.interval(0.9)[1])).max() < steps.max() / 20
    model.save(file := io.BytesIO())
    assert_array_equal(load(io.BytesIO(file.getvalue())).predict(line), model.predict(line))


def test_draws_of_nearby_rows_err_together(model):
    rows = np.array([[0.5, 0.5, 0.5], [0.501, 0.5, 0.5], [0.2, 0.8, 0.5]])
    loadings = model._ensembles[0].loadings(rows).bias
    correlations = np.corrcoef(loadings.T)[0]
    assert correlations[1] > 0.8 > 0.4 > abs(correlations[2])


def test_the_rows_of_a_group_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    groups = np.arange(800) // 4
    X = rng.random((200, 3))[groups] + rng.normal(0, 0.003, (800, 3))
    y = X[:, 0] + rng.normal(size=200)[groups] + rng.normal(0, 0.1, 800)
    assert not local_kernel(ELMRegressor(random_state=0).fit(X, y, groups=groups))


@pytest.mark.parametrize("settings", [{"effort": "quick"}, {"keep_rows": False}])
def test_some_settings_rule_it_out_in_updates_too(settings):
    model = ELMRegressor(random_state=0, **settings).fit(*table(0, 600))
    assert not local_kernel(model.partial_fit(*table(1, 450)))


def test_updates_give_it_to_a_model_that_began_small():
    model = ELMRegressor(random_state=0).fit(*table(0, 100))
    for seed in (1, 2):
        model.partial_fit(*table(seed, 700))
    X, y = table(4, 1000)
    assert rmse(model, X, y) < 0.3
    assert coverage(y, *model.predict_distribution(X).interval(0.9)) > 0.87


def test_it_sharpens_a_classifier():
    (X, y), (X_new, y_new) = table(0, 1500), table(1, 500)
    model = ELMClassifier(random_state=0).fit(X[:1200], y[:1200] > 0)
    assert model.partial_fit(X[1200:], y[1200:] > 0).score(X_new, y_new > 0) > 0.75
    assert len(model._ensembles[0].neighbours.points) > 1450
