"""Several targets: those with gaps learn from the others, and draws are joint. Simulated rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from elmvar import ClassicELM, ELMRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore:Too few")


def pair(n, seed, correlation=0.9):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    return X, np.column_stack([3 * X[:, 0], np.sin(4 * X[:, 1])]) + 0.5 * noise


def with_gaps(y, measured):
    y = y.copy()
    y[measured:, 0] = np.nan
    return y


def small(**settings):
    return ELMRegressor(2, 12, effort="quick", random_state=0, **settings)


def informants(model):
    return [target["chosen"].get("informed_by") for target in model.summary_["targets"]]


def judged(model, X, truth):
    found = model.predict_distribution(X)
    lower, upper = (bound[:, 0] for bound in found.interval(0.9))
    return np.abs(found.mean[:, 0] - truth).mean(), np.mean((lower <= truth) & (truth <= upper))


X, Y = pair(500, 0)
NEW, TRUTH = pair(500, 1)
ALONE = 0.5 * (2 / np.pi) ** 0.5  # the least mean absolute error without the second target


@pytest.fixture(scope="module")
def model():
    return small().fit(X, with_gaps(Y, 140))


def test_intervals_hold_where_the_other_was_measured_and_where_it_was_not(model):
    assert informants(model) == [[model.target_names_[1]], None]
    error, coverage = judged(model, X[140:], Y[140:, 0])
    assert error < 0.6 * ALONE
    assert 0.84 < coverage < 0.96
    error, coverage = judged(model, NEW, TRUTH[:, 0])
    assert error < 1.1 * ALONE
    assert 0.84 < coverage < 0.96


def test_an_informed_target_has_one_distribution(model):
    rows = np.vstack([X[200:205], NEW[:5]])
    found = model.predict_distribution(rows)
    assert_allclose(model.predict(rows), found.mean)
    assert_allclose(model.predict_total(rows, by=np.arange(10)).std, found.std, rtol=1e-5)
    matrix = model.predict_covariance(rows)[..., 0]
    assert_allclose(np.diag(matrix), found.model_variance[:, 0], rtol=1e-5)
    assert_allclose(model.sample(rows, 2000, "prediction", 0).std(axis=0), found.std, rtol=0.12)


def test_it_is_saved_whole(model, tmp_path):
    model.save(tmp_path / "pair.elm")
    rows = np.vstack([X[200:205], NEW[:5]])
    for again in (load(tmp_path / "pair.elm"), pickle.loads(pickle.dumps(model))):
        assert_allclose(
            again.sample(rows, 3, "prediction", 0), model.sample(rows, 3, "prediction", 0)
        )


@pytest.mark.parametrize("measured", [0, 40])
def test_an_update_brings_new_measurements_of_the_other_target(model, measured):
    updated = pickle.loads(pickle.dumps(model)).partial_fit(NEW, with_gaps(TRUTH, measured))
    error, coverage = judged(updated, NEW[40:], TRUTH[40:, 0])
    assert error < 0.6 * ALONE
    assert 0.84 < coverage < 0.96


def test_it_can_be_recalibrated_and_conformalized(model):
    for method in ("recalibrate", "conformalize"):
        corrected = getattr(pickle.loads(pickle.dumps(model)), method)(NEW[:200], TRUTH[:200] + 1)
        assert 0.84 < judged(corrected, NEW[200:], TRUTH[200:, 0] + 1)[1] < 0.96


def test_a_batch_without_one_target_recalibrates_the_other_and_scores_it(model):
    y = with_gaps(TRUTH + 1, 0)
    corrected = pickle.loads(pickle.dumps(model)).recalibrate(NEW, y)
    assert_allclose((corrected.predict(NEW) - model.predict(NEW)).mean(axis=0), [0, 1], atol=0.1)
    assert corrected.score(NEW, y) == pytest.approx(r2_score(y[:, 1], corrected.predict(NEW)[:, 1]))


@pytest.mark.parametrize("method", ["partial_fit", "conformalize"])
def test_rows_that_come_again_with_their_gaps_filled_count_only_for_those(model, method):
    updated = pickle.loads(pickle.dumps(model))
    with pytest.warns(UserWarning) as caught:
        getattr(updated, method)(X[140:240], Y[140:240])
    assert "Passed over 100 of the values of target 2" in str(caught[0].message)
    old, new = (one.predict_distribution(NEW).std for one in (model, updated))
    assert (old != new).any(axis=0).tolist() == [True, False]
    assert judged(updated, X[240:], Y[240:, 0])[0] < 0.6 * ALONE


def test_held_out_rows_include_those_with_a_gap(model):
    positions, found = model.held_out_
    assert positions.tolist() == list(range(500))
    assert_allclose(found.mean[140:, 0], model.predict(X[140:])[:, 0])
    assert found.model_std.min() > 0


def test_a_known_error_may_be_blank_where_its_target_is():
    y = with_gaps(Y[:60], 30)
    means = [small().fit(X[:60], y, y_std=std).predict(NEW) for std in (0.1, 0.1 + 0 * y)]
    assert_allclose(*means)


def test_an_unrelated_target_changes_nothing():
    X, y = pair(200, 0, correlation=0)
    model = small().fit(X, with_gaps(y, 80))
    assert informants(model) == [None, None]
    assert_allclose(model.predict(NEW)[:, 0], small().fit(X[:80], y[:80, 0]).predict(NEW))


def test_a_limit_of_the_other_target_is_not_taken_for_its_value():
    y, below = with_gaps(Y, 140), Y[:, 1] < 0
    y[below, 1] = 0
    model = small().fit(X, y, censored=np.column_stack([0 * below, -1 * below]))
    for rows, most in ((~below, 0.6), (below, 1.3)):
        error, coverage = judged(model, X[140:][rows[140:]], Y[140:, 0][rows[140:]])
        assert error < most * ALONE
        assert coverage > 0.8


def test_each_measurement_may_have_a_row_of_its_own():
    first, second = with_gaps(Y[:140, ::-1], 0)[:, ::-1], with_gaps(Y, 0)
    model = small().fit(np.vstack([X[:140], X]), np.vstack([first, second]))
    assert judged(model, X[140:], Y[140:, 0])[0] < 0.6 * ALONE
    assert np.corrcoef(model.sample(NEW[:1], 500, "prediction", 0)[:, 0].T)[0, 1] > 0.75


def test_a_measurement_is_forgotten_only_if_another_contradicts_it(model):
    (informant,) = model._ensembles[0].informants.each
    again = informant.knowing(X[:2], Y[:2, 1] + [0, 1])
    assert_allclose(again.measured(X[:3]), [Y[0, 1], np.nan, Y[2, 1]])


def test_coarse_runs_spare_fine_ones_which_stay_exact():
    def fine(X):
        return np.sin(9 * X[:, 0]) * np.cos(4 * X[:, 1])

    y = np.column_stack([fine(X), 0.7 * fine(X) + X[:, 0]])[:100]
    y[12:, 0], y[:12, 1] = np.nan, np.nan
    model = ELMRegressor(noise="none", effort="quick", random_state=0).fit(X[:70], y[:70])
    alone = ELMRegressor(noise="none", effort="quick", random_state=0).fit(X[:12], y[:12, 0])
    assert judged(model, NEW, fine(NEW))[0] < 0.25 * np.abs(alone.predict(NEW) - fine(NEW)).mean()
    found = model.partial_fit(X[70:100], y[70:]).predict_distribution(X[:12])
    assert_allclose([found.mean[:, 0] - y[:12, 0], found.std[:, 0]], 0, atol=1e-3)


@pytest.mark.parametrize("correlation", [0.9, -0.6])
def test_draws_carry_the_correlation_of_the_targets(correlation):
    model, (rows, truth) = small().fit(*pair(140, 2, correlation)), pair(400, 3, correlation)
    draws = model.sample(rows, 300, "prediction", random_state=0)
    errors = (draws - draws.mean(axis=0)).reshape(-1, 2)
    assert np.corrcoef(errors.T)[0, 1] == pytest.approx(correlation, abs=0.12)
    lower, upper = np.quantile(draws.sum(axis=2), [0.05, 0.95], axis=0)
    assert 0.84 < np.mean((lower <= truth.sum(axis=1)) & (truth.sum(axis=1) <= upper)) < 0.96


def test_a_target_with_no_values_is_named():
    with pytest.raises(ValueError, match="'y0' has no value"):
        small().fit(X, with_gaps(Y, 0))


def test_the_classic_model_draws_targets_jointly_too(tmp_path):
    (X, y), (new, truth) = pair(300, 0), pair(600, 1)
    model = ClassicELM(5, 10, random_state=0).fit(X[:200], y[:200])
    model.partial_fit(X[200:201], y[200:201]).partial_fit(X[201:], y[201:])
    model.save(tmp_path / "pair.elm")
    draws = load(tmp_path / "pair.elm").sample(new, 300, "prediction", random_state=0)
    for signs in ([1, 1], [1, -1]):
        lower, upper = np.quantile(draws @ signs, [0.05, 0.95], axis=0)
        assert 0.86 < np.mean((lower <= truth @ signs) & (truth @ signs <= upper)) < 0.94
