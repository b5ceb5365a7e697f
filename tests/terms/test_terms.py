"""The terms beyond random neurons, each against a slow and literal version."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from cases import friedman, observe, wavy
from numpy.testing import assert_allclose, assert_array_equal

from elmvar import ELMRegressor, load
from elmvar.data.sample import SampledRows
from elmvar.estimators import regressor
from elmvar.metrics import coverage
from elmvar.terms.kernel import KernelBasis, KernelTerm, _without_each_row
from elmvar.terms.term import _allowed_penalties, permutation_effects


def fit(X, y, *extras, **settings):
    return ELMRegressor(random_state=0, **settings).fit(X, y, *extras)


def weights(model):
    return {f["name"]: f["weight"] for f in model.summary_["targets"][0]["chosen"]["families"]}


def rmse(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("smoothness", [0, 1.5])
def test_the_kernels_held_out_errors_are_those_of_refits(rng, smoothness):
    X, y, weight = rng.random((2, 30)), rng.normal(size=30), rng.uniform(0.5, 2, 30)

    def kernel(kept):
        return KernelBasis(np.arange(2), np.ones(2), X[:, kept], smoothness, 0.1, weight[kept])

    whole = kernel(np.arange(30))
    errors, leverage = _without_each_row(whole, whole.krige(y), weight)
    for row in range(30):
        rest = kernel(np.arange(30) != row)
        hidden = rest.hidden(np.append(X[:, row], 1)[:, None])
        system = np.pad(
            rest.between(rest.centres) + np.diag(0.1 / rest.weight), (1, 0), constant_values=1
        )
        system[0, 0] = 0
        z = np.linalg.solve(system, hidden[:, 0])
        assert errors[row] == pytest.approx(y[row] - z[1:] @ np.delete(y, row))
        assert leverage[row] == pytest.approx((1 - z @ hidden[:, 0]) / 0.1)
        assert rest.leverage(hidden)[0] == pytest.approx(leverage[row], rel=1e-4)


@pytest.mark.parametrize("groups", [None, np.arange(120) // 3], ids=["rows", "groups"])
def test_one_folds_tiny_nugget_stays_out_of_the_kernels_leverage(rng, groups, monkeypatch):
    found, plain_fit = [], KernelTerm.fit

    def with_and_without(term, grams, data):
        first, *rest = term.by_fold
        odd = replace(term, by_fold=[replace(first, nugget=first.nugget / 1000), *rest])
        found.extend(plain_fit(each, grams, data) for each in (odd, term))
        return found[-1]

    monkeypatch.setattr(KernelTerm, "fit", with_and_without)
    X = rng.random((120, 5))
    fit(X, observe(rng, friedman(X), 1.0), None, groups, effort="quick")
    odd, usual = found[:2]
    if groups is None:
        assert_array_equal(odd.leverage, usual.leverage)
    assert odd.leverage.mean() < 2 * usual.leverage.mean()  # a fold may move the groups' damping


@pytest.mark.calibration
def test_refined_neurons_find_a_deep_interaction(rng):
    def truth(X):
        return np.sin(3 * X[:, :4].sum(axis=1) * X[:, 4]) + np.abs(X[:, 5] - X[:, 6]) * X[:, 7]

    X, X_new = rng.random((3100, 12)), rng.random((2000, 12))
    y = observe(rng, truth(X), 0.03)
    model, random = fit(X, y), fit(X, y, n_members=6)
    assert weights(model)["refined"] > 0.5
    assert rmse(model.predict(X_new), truth(X_new)) < 0.75 * rmse(
        random.predict(X_new), truth(X_new)
    )
    found = model.predict_distribution(X_new)
    assert 0.87 < coverage(observe(rng, truth(X_new), 0.03), *found.interval(0.9)) < 0.95


def test_the_mean_and_the_bounds_have_no_seams(rng):
    X = rng.random((400, 2))
    model = fit(X, observe(rng, np.sin(25 * X[:, 0]) * np.cos(25 * X[:, 1]), 0.03 + 0.1 * X[:, 0]))
    assert "smooth kernel" in weights(model)
    found = model.predict_distribution(np.linspace([0, 0.2], [1, 0.9], 20_001))
    for values in (found.mean, *found.interval(0.9)):
        assert (np.abs(np.diff(values, 2)) < 0.05 * found.std[1:-1]).all()


@pytest.mark.parametrize("sample", [750, 20_000], ids=["streamed", "all in the sample"])
def test_every_one_of_many_levels_gets_a_shrunken_effect(rng, sample, monkeypatch, tmp_path):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", sample)
    effects = rng.normal(0, 2, 1200)

    def rows(level):
        X = rng.random((len(level), 2))
        table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "shop": level.astype(str)})
        return table, observe(rng, wavy(X) + effects[level])

    model = fit(*rows(np.arange(2100) % 300), effort="quick")
    (X, y), (X_unseen, y_unseen) = rows(rng.integers(300, size=2000)), rows(np.arange(600, 1200))
    assert rmse(model.predict(X), y) < 1.1 * 0.3 * (1 + 1 / 7) ** 0.5
    for table, target in ((X, y), (X_unseen, y_unseen)):
        assert 0.85 < coverage(target, *model.predict_distribution(table).interval(0.9)) < 0.95
    model.save(tmp_path / "m.elm")
    assert_array_equal(load(tmp_path / "m.elm").predict(X, True), model.predict(X, True))


@pytest.mark.parametrize("weekend", [0, 0.5])
def test_a_weekly_effect_appears_only_if_the_data_have_one(rng, weekend):
    days = rng.integers(200, size=600)
    table = pl.DataFrame({"day": np.datetime64("2024-01-01") + days, "x": rng.random(600)})
    y = observe(rng, days / 100 + table["x"].to_numpy() + weekend * (days % 7 > 4))
    sweep = pl.DataFrame({"day": np.datetime64("2024-01-01") + np.arange(196), "x": 0.5})
    weeks = fit(table, y).predict(sweep) - np.arange(196) / 100
    weeks = weeks.reshape(-1, 7).mean(axis=0)
    assert_allclose(weeks - weeks[0], weekend * (np.arange(7) > 4), atol=0.01 + weekend / 4)


@pytest.mark.parametrize("effort", ["quick", "normal", "thorough"])
def test_each_effort_fits_and_survives_saving(rng, effort, tmp_path):
    X, X_new = rng.random((200, 5)), rng.random((500, 5))
    model = fit(X, observe(rng, friedman(X), 1), effort=effort)
    assert rmse(model.predict(X_new), friedman(X_new)) < 0.8
    model.save(tmp_path / "m.elm")
    loaded = load(tmp_path / "m.elm")
    assert loaded.effort == effort
    assert_array_equal(loaded.predict(X_new, True), model.predict(X_new, True))
    with pytest.raises(ValueError, match="Did you mean 'quick'"):
        fit(X, X[:, 0], effort="quik")


def test_a_few_rows_get_the_answers_that_they_get_among_many(rng):
    """A term's members then run as one."""
    X = rng.random((1600, 3))
    model = ELMRegressor(effort="quick", random_state=0).fit(X, observe(rng, wavy(X), X[:, 2]))
    assert all(term._stack for term in model._ensembles[0].terms)
    many = model.predict_distribution(X[:100])
    for count in (1, 5):
        few = model.predict_distribution(X[:count])
        assert_allclose(few.mean, many.mean[:count], rtol=1e-9)
        assert_allclose(few.interval(0.9), np.array(many.interval(0.9))[:, :count], atol=1e-5)


def test_inputs_that_do_not_vary_give_the_targets_own_spread(rng):
    y = rng.normal(50, 17, 200)
    found = ELMRegressor(random_state=0).fit(np.ones((200, 2)), y).predict_distribution([[1, 1]])
    assert found.std[0] == pytest.approx(y.std(), rel=0.2)


def test_a_penalty_that_leaves_a_row_wild_must_win_by_more_than_chance():
    rows = SampledRows(np.zeros((100, 1)), np.zeros(100), *np.ones((2, 100)), np.arange(100), None)
    squares, leverage = np.ones((3, 100)), np.full((3, 100), 0.1)
    squares[0], squares[2, :3], squares[1, :3], leverage[:2, 0] = 0.5, 5, 0, 30
    squares[1, 3:6] = 4.5  # which leaves it a gain of 0.045, with a standard error of 0.11
    assert_array_equal(_allowed_penalties(squares, leverage, rows), [True, False, True])


def test_permutation_effects_are_the_columns_total_effects(rng):
    """Of f = 2a + bc with unit variances. The last column has two features, and no effect."""
    inputs, owners = rng.normal(size=(6, 20_000)), np.array([0, 1, 2, 3, 3])

    def predict(z):
        return 2 * z[0] + z[1] * z[2]

    effects = permutation_effects(predict, inputs, owners)
    assert_allclose(effects, [4, 1, 1, 0], rtol=0.06)
    assert_array_equal(permutation_effects(predict, inputs, owners, [2, 0]), effects[[2, 0]])


@pytest.mark.parametrize("noise", [1.0, 1e-5], ids=["noisy", "nearly exact"])
def test_single_precision_moves_no_answer_by_a_thousandth_of_its_std(rng, noise):
    X, X_new = rng.random((3100, 3)), rng.uniform(-0.2, 1.2, (2400, 3))
    y = np.sin(X).sum(axis=1) + noise * X[:, 2] * rng.normal(size=len(X))
    model = ELMRegressor(effort="quick", noise="varying", random_state=0).fit(X, y)
    assert all(term.single for term in model._ensembles[0].for_rows(2400).terms) == (noise == 1)

    def answers(rows):
        found = model.predict_distribution(rows)
        parts = [found.sampling_variance**0.5, found.model_std, found.std]
        return np.array([model.predict(rows), found.mean, *found.interval(0.9), *parts])

    exact = np.hstack([answers(rows) for rows in np.split(X_new, 4)])
    assert np.all(np.abs(answers(X_new) - exact) < 1e-3 * exact[-1])
    assert_allclose(model.predict_gradient(X_new)[:9], model.predict_gradient(X_new[:9]), atol=1e-5)


def test_standard_deviations_take_no_second_pass_and_agree_with_their_parts(rng, monkeypatch):
    X = rng.random((200, 2))
    model = ELMRegressor(effort="quick", random_state=0).fit(X, observe(rng, wavy(X), X[:, 0] ** 2))
    found = model.predict_distribution(rng.uniform(-3, 4, (200, 2)))
    with monkeypatch.context() as patch:
        patch.setattr(type(model._ensembles[0]), "moments", None)
        std, model_std = found.std, found.model_std
        found.interval(0.9, "confidence")
    assert_allclose(model_std**2, found.model_variance + found.bias_variance)
    assert_allclose(std**2, model_std**2 + found.noise_variance)
