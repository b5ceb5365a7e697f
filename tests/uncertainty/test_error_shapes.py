"""Piles, counts, mixtures and outliers: targets for which one bell curve is wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import poisson
from small_budget import shrink_efforts

from elmvar import ELMRegressor, load
from elmvar.metrics import coverage

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")


def fit(X, y, **settings):
    return ELMRegressor(random_state=0, **{"effort": "quick"} | settings).fit(X, y)


@pytest.fixture
def small_fits(monkeypatch):
    shrink_efforts(monkeypatch)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rain(rng, X):
    """Simulated. The chance follows one input, and the amount the other."""
    wet = rng.random(len(X)) < 0.1 + 0.8 * X[:, 0]
    return wet * rng.gamma(0.8, 5, len(X)) * np.exp(2 * X[:, 1])


@pytest.fixture(scope="module")
def rain_model():
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    return fit(X, rain(rng, X))


def test_the_chance_of_any_rain_follows_its_own_input(rain_model, rng):
    X = rng.random((2000, 2))
    found = rain_model.predict_distribution(X)
    assert np.mean(np.abs(found.exceedance(0) - (0.1 + 0.8 * X[:, 0]))) < 0.08
    assert found.interval(0.99)[0].min() == 0
    assert coverage(rain(rng, X), *found.interval(0.9)) > 0.9


def test_quantiles_exceedances_and_draws_agree(rain_model, rng, tmp_path):
    X, shares = 1.6 * rng.random((200, 2)) - 0.3, np.linspace(0.01, 0.99, 50)
    found = rain_model.predict_distribution(X)
    quantiles = found.quantile(shares)
    assert (np.diff(quantiles, axis=0) >= 0).all()
    for share, values in zip(shares, quantiles, strict=True):
        assert (found.exceedance(values) <= 1 - share + 1e-6).all()
        assert (found.exceedance(values - 1e-6) >= 1 - share - 1e-6).all()
    draws = rain_model.sample(X, 2000, "prediction", random_state=0)
    assert_allclose((draws > 0).mean(axis=0), found.exceedance(0), atol=0.045)
    rain_model.save(tmp_path / "m.elm")
    assert_array_equal(load(tmp_path / "m.elm").predict_distribution(X).quantile(shares), quantiles)


@pytest.mark.parametrize("kind", ["rain", "log-normal", "exponential"])
@pytest.mark.usefixtures("small_fits")
def test_sums_of_draws_scatter_as_the_totals_do(rain_model, rng, kind):
    X, model = rng.random((600, 2)), rain_model
    if kind != "rain":
        noise = rng.lognormal(0, 0.9, 600) if kind == "log-normal" else rng.exponential(1, 600)
        model = fit(X, np.exp(X[:, 0]) * noise if kind == "log-normal" else noise - 3 * X[:, 0])
    for rows in (X[:20], X):
        sums, total = model.sample(rows, 1500, "prediction", 0).sum(1), model.predict_total(rows)
        assert sums.std() == pytest.approx(total.std[0], rel=0.2)
        assert abs(sums.mean() - total.mean[0]) < total.std[0]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.usefixtures("small_fits")
def test_a_limit_that_the_targets_pile_up_on_is_respected(rng, sign):
    X = rng.random((400, 2))
    y = 7 + sign * rng.poisson(np.exp(3 * X[:, 0] - 1.5)) * rng.gamma(4, 0.25, 400)
    found = fit(X, y).predict_distribution(rng.random((1000, 2)))
    assert (sign * (np.array([found.mean, *found.interval(0.9)]) - 7)).min() == 0


def test_the_first_value_of_a_grid_is_no_limit():
    X = np.mgrid[1:6, 0:30].reshape(2, -1).T
    assert fit(X, 2.0 * X[:, 0]).predict([[0, 10], [6, 10]]) == pytest.approx([0, 12], abs=1)


@pytest.mark.parametrize("step", [1, 0.5, 10])
@pytest.mark.usefixtures("small_fits")
def test_counts_get_whole_quantiles_and_draws(rng, step):
    X = rng.random((1500, 1))
    rate = 0.5 + 6 * X[:, 0]
    model = fit(X, step * rng.poisson(rate))
    quantiles = model.predict_distribution(X).quantile([0.05, 0.5, 0.95]) / step
    assert np.mean(np.abs(quantiles - poisson.ppf([[0.05], [0.5], [0.95]], rate))) < 0.25
    assert set(np.ravel(model.sample(X[:50], 20, "prediction", 0) / step)) <= set(range(40))


@pytest.mark.usefixtures("small_fits")
def test_a_tail_that_changes_sides(rng):
    X = rng.random((3000, 2))
    side = np.where(X[:, 0] > 0.5, 1, -1)
    found = fit(X, X[:, 1] + side * (rng.exponential(1, 3000) - 1)).predict_distribution(X)
    lower, upper = found.interval(0.9)
    skew = side * (upper + lower - 2 * X[:, 1])  # 1.05 in truth, and 0 under one shape
    assert np.median(skew) == pytest.approx(1.05, abs=0.3)


@pytest.mark.calibration
def test_a_small_noisy_category_gets_its_own_width():
    def rows(rng, part):
        X = pd.DataFrame({"a": rng.random(len(part)), "b": rng.random(len(part)), "part": part})
        return X, 3 * X.a + rng.normal(size=len(part)) * np.where(part == "d", 1.5, 0.3)

    held = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        model = fit(
            *rows(rng, np.r_[["d"] * 20, rng.choice(["a", "b", "c"], 380)]), effort="normal"
        )
        X, y = rows(rng, np.array(["d"] * 500))
        held.append(coverage(y, *model.predict_distribution(X).interval(0.9)))
    assert np.mean(held) >= 0.85


def test_a_target_without_noise_is_noticed(rng):
    X, X_new = rng.random((500, 3)), rng.random((2000, 3))
    y, truth = (np.sin(5 * A[:, 0]) * A[:, 1] + np.abs(A[:, 2] - 0.5) for A in (X, X_new))
    found = fit(X, y).predict_distribution(X_new)
    assert 0.83 < coverage(truth, *found.interval(0.9, "confidence")) < 0.97


@pytest.mark.parametrize("transform", ["auto", "log", None])
@pytest.mark.usefixtures("small_fits")
def test_diverged_runs_are_named_and_give_no_absurd_number(transform):
    rng = np.random.default_rng(4)
    X = rng.random((200, 3))
    y = 0.2 + (X[:, 0] - 0.4) ** 2 + 0.02 * rng.random(200)
    y[:4] = 1e6 * (1 + rng.random(4))
    with pytest.warns(UserWarning, match="Left out 4 rows") as caught:
        model = fit(X, y, target_transform=transform)
    assert all(f"{value:.8g}" in " ".join(str(w.message) for w in caught) for value in y[:4])
    rows = np.vstack([rng.random((300, 3)), rng.normal(0, 1e4, (50, 3))])
    found = model.predict_distribution(rows)
    for values in (
        found.mean,
        model.predict(rows),
        *found.interval(),
        *found.interval(0.9, "confidence"),
    ):
        assert (np.abs(values - y.max() / 2) <= 3.5 * y.max()).all()
    assert found.mean[:300].max() <= y.max()
    assert found.std.max() < 10 * y.max()


@pytest.mark.parametrize("n", [12, 30, 60])
def test_an_outlier_is_named_and_kept_out_of_the_width(rng, n):
    X = rng.random((n, 2))
    y = 3 * X[:, 0] + np.sin(4 * X[:, 1]) + 0.3 * rng.normal(size=n)
    y[3] = 1e6
    with pytest.warns(UserWarning) as caught:
        lower, upper = fit(X, y).predict_distribution(X).interval(0.9)
    assert "is 1000000, far from" in str(caught[0].message)
    assert np.median(upper - lower) < 5


def test_one_enormous_weight_is_refused(rng):
    X = rng.random((200, 2))
    y = 3 * X[:, 0] + np.sin(4 * X[:, 1]) + 0.3 * rng.normal(size=200)
    with pytest.raises(ValueError, match="one row has"):
        ELMRegressor().fit(X, y, sample_weight=np.r_[1e12, np.ones(199)])


def test_a_small_noisy_level_among_many_gets_its_own_width(rng):
    effects = rng.normal(size=41)

    def rows(level):
        X = pd.DataFrame({"a": rng.random(len(level)), "shop": level.astype(str)})
        return X, 3 * X.a + effects[level] + rng.normal(0, np.where(level == 40, 1.5, 0.3))

    model = fit(*rows(np.r_[[40] * 30, rng.integers(40, size=1970)]))
    for level in (np.full(1000, 40), rng.integers(40, size=1000)):
        X, y = rows(level)
        assert 0.8 < coverage(y, *model.predict_distribution(X).interval(0.9)) < 0.98


@pytest.mark.usefixtures("small_fits")
def test_a_rounded_target_has_no_limit_where_only_its_inputs_end():
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.random((300, 1))
        model = fit(X, np.round(rng.normal(20 + 8 * X[:, 0], 0.3)))
        found += model.summary_["targets"][0]["chosen"]["limits"]
    assert found == [None] * 10


@pytest.mark.parametrize("values", [(1, 3, 5), (-1, 1), (0.5, 1.5, 2.5)])
@pytest.mark.usefixtures("small_fits")
def test_draws_take_only_the_values_of_a_score_that_misses_zero(rng, values):
    X = rng.random((200, 1))
    y = np.array(values)[rng.binomial(len(values) - 1, 0.1 + 0.8 * X[:, 0])]
    model = fit(X, y)
    assert set(model.sample(X, 20, "prediction", random_state=0).ravel()) == set(values)
    above = model.predict_distribution(X).exceedance(values[0])
    assert above.mean() == pytest.approx(np.mean(y > values[0]), abs=0.05)


@pytest.mark.parametrize("code", [-9999, 9999])
@pytest.mark.usefixtures("small_fits")
def test_robust_does_not_take_a_repeated_code_for_a_pile(rng, code):
    X = rng.random((200, 3))
    y = np.where(np.arange(200) < 16, code, rng.normal(10 + 3 * X[:, 0], 0.3))
    with pytest.warns(UserWarning, match="Left out 16 rows"):
        model = fit(X, y, robust=True)
    lower, upper = model.predict_distribution(X).interval(0.9)
    assert np.mean(upper - lower) == pytest.approx(2 * 1.645 * 0.3, rel=0.3)
