"""ELMRegressor's results: variances, calibration and its settings."""

import warnings

import numpy as np
import pytest
from cases import CONFIDENCE_CASES, PREDICTION_CASES, friedman, observe, plain, wavy
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blended_weights
from scipy.stats import poisson
from small_budget import shrink_efforts

from elmvar import ELMRegressor, datasets
from elmvar.estimators import regressor
from elmvar.metrics import coverage

few_rows = pytest.mark.filterwarnings("ignore:(Too few|On held-out rows|So few)")


def fit(X, y, *extras, **settings):
    return ELMRegressor(random_state=0, **{"effort": "quick"} | settings).fit(X, y, *extras)


def chosen(model, target=0):
    return model.summary_["targets"][target]["chosen"]


def rmse(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_fits(monkeypatch):
    shrink_efforts(monkeypatch)


@pytest.mark.parametrize(("n", "limit"), [(300, 0.002), (1200, 0.03)], ids=["exact", "probed"])
def test_variances_match_the_dense_formulas(rng, n, limit):
    X, X_new = rng.random((n, 3)), rng.random((150, 3))
    y = observe(rng, wavy(X) + (X[:, 1] > X[:, 2]), 0.05 + 0.3 * X[:, 0])
    model = fit(X, y, effort="normal")
    found, families = model.predict_distribution(X_new), blended_weights(model, X, X_new)
    z = sum(weight * members.mean(axis=0) for weight, members in families)
    sampling = z**2 @ model.predict_distribution(X).noise_variance
    weight = sum(
        c**2 * np.var(members @ y, axis=0) / max(len(members) - 1, 1) for c, members in families
    )
    assert_allclose(found.mean, z @ y, atol=1e-3)
    assert_allclose(found.weight_variance, weight, rtol=1e-2)
    assert np.median(np.abs(found.model_variance / (sampling + weight) - 1)) < limit
    assert_allclose(found.std**2, found.model_variance + found.bias_variance + found.noise_variance)
    assert_allclose(model.predict(X_new), found.mean, atol=1e-12)


def mean_coverage(make, level, kind, repeats):
    shares = []
    for seed in range(repeats):
        case = make(np.random.default_rng(seed))
        shares.append(coverage(case.y_new, *case.predict(seed).interval(level, kind)))
    return np.mean(shares)


@few_rows
@pytest.mark.parametrize("name", PREDICTION_CASES)
@pytest.mark.calibration
def test_prediction_intervals_hold_in_the_hard_cases(name):
    """A quick version of benchmarks/calibration.py."""
    repeats = 8 if name.startswith(("6 stations", "n = 15")) else 4  # few rows vary the most
    covered = mean_coverage(PREDICTION_CASES[name], 0.9, "prediction", repeats)
    assert 0.85 <= covered <= (0.95 if "third" in name else 1)


@pytest.mark.parametrize(
    "name", ["Friedman, n = 500", "Dudek's function, n = 500", "Kinked, n = 500"]
)
@pytest.mark.calibration
def test_confidence_bands_hold_the_true_function(name):
    assert 0.91 <= mean_coverage(CONFIDENCE_CASES[name], 0.95, "confidence", 5) <= 0.99


def test_dudeks_function_with_defaults():
    train, test = datasets.dudek(random_state=0), datasets.dudek(random_state=1)
    assert rmse(fit(train.X, train.y, effort="normal").predict(test.X), test.truth) < 0.02


def test_no_noise_gives_tight_intervals(rng):
    X, X_new = rng.random((400, 2)), rng.random((500, 2))
    lower, upper = fit(X, wavy(X)).predict_distribution(X_new).interval(0.9)
    assert np.median(upper - lower) < 1e-3
    assert coverage(wavy(X_new), lower, upper) > 0.85


@pytest.mark.parametrize("transform", [None, "log"])
def test_results_scale_with_the_units(rng, transform):
    case, units = plain(rng, 250), (1e-6, 1e6)
    first, *others = (
        fit(
            case.X * u, (case.y + 5) * u, target_transform=transform, effort="normal"
        ).predict_distribution(case.X_new * u)
        for u in (1, *units)
    )
    for unit, second in zip(units, others, strict=True):
        assert_allclose(second.mean, unit * first.mean, rtol=1e-5)
        assert_allclose(second.model_variance, unit**2 * first.model_variance, rtol=1e-3)
        assert_allclose(second.interval(0.9), unit * np.array(first.interval(0.9)), rtol=1e-4)


@pytest.mark.usefixtures("small_fits")
def test_row_order_and_calls_in_between_change_nothing(rng):
    case, order = plain(rng, 250), rng.permutation(250)
    model = fit(case.X, case.y)
    before = model.predict(case.X_new, return_std=True)
    model.score(case.X, case.y)
    assert_array_equal(model.predict(case.X_new, return_std=True), before)
    assert_array_equal(fit(case.X[order], case.y[order]).predict(case.X_new, True), before)


@pytest.mark.usefixtures("small_fits")
def test_more_rows_shrink_the_model_std_but_not_the_noise(rng):
    found = []
    for n in (200, 5000):
        X = rng.random((n, 2))
        found.append(fit(X, observe(rng, wavy(X))).predict_distribution(X[:200]))
    assert np.median(found[1].model_variance) < np.median(found[0].model_variance) / 8
    assert np.median(found[1].std) == pytest.approx(0.3, rel=0.05)


def test_rows_beyond_the_sample_are_fitted_too(rng, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", 400)
    X, X_new = rng.random((8000, 2)), rng.random((500, 2))
    y = observe(rng, wavy(X))
    found = fit(X, y).predict_distribution(X_new)
    assert rmse(found.mean, wavy(X_new)) < 0.03  # 400 rows alone give about 0.06
    assert 0.85 < coverage(observe(rng, wavy(X_new)), *found.interval(0.9)) < 0.95
    copied = fit(np.tile(X, (3, 1)), np.tile(y, 3)).predict_distribution(X_new)
    assert_allclose(copied.model_variance, found.model_variance, rtol=1e-5)


@pytest.mark.parametrize("sample", [200, 20_000], ids=["streamed", "all in the sample"])
@pytest.mark.usefixtures("small_fits")
def test_a_weight_is_that_many_identical_rows(rng, sample, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", sample)
    case, weight = plain(rng, 500), rng.integers(0, 4, 500)
    weighted = fit(case.X, case.y, weight)
    repeated = fit(case.X.repeat(weight, axis=0), case.y.repeat(weight))
    assert_allclose(weighted.predict(case.X_new), repeated.predict(case.X_new), atol=1e-5)
    assert_allclose(weighted.predict(case.X_new, True), repeated.predict(case.X_new, True), 1e-2)


def test_groups_are_held_out_when_streaming(rng, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", 800)
    case, groups = plain(rng, 300), np.repeat(np.arange(300), 8)
    X = case.X[groups] + rng.normal(0, 0.002, (2400, 5))
    found = fit(X, case.y[groups], None, groups).predict_distribution(case.X_new)
    assert coverage(case.y_new, *found.interval(0.9)) > 0.85


@pytest.mark.usefixtures("small_fits")
def test_a_log_normal_target_gets_skewed_positive_bounds(rng):
    X, X_new = rng.random((1500, 2)), rng.random((2000, 2))
    model = fit(X, np.exp(observe(rng, wavy(X), 0.8)))
    found = model.predict_distribution(X_new)
    (lower, upper), median = found.interval(0.9), found.quantile(0.5)
    assert chosen(model)["target_transform"] == "log"
    assert (lower > 0).all()
    assert (upper - median > 2 * (median - lower)).all()
    assert np.median(found.mean / median) == pytest.approx(np.exp(0.8**2 / 2), rel=0.07)
    assert np.median(found.mean / np.exp(wavy(X_new) + 0.32)) == pytest.approx(1, abs=0.07)
    assert np.median(found.std / found.mean) == pytest.approx(np.expm1(0.64) ** 0.5, rel=0.1)
    assert_allclose(model.predict(X_new), found.mean)
    assert_allclose(found.exceedance(found.quantile(0.8)), 0.2)
    assert (found.exceedance(0) == 1).all()


@pytest.mark.usefixtures("small_fits")
def test_additive_noise_is_not_logged_and_not_taken_to_vary(rng):
    X = rng.random((1000, 2))
    choices = chosen(fit(X, observe(rng, 4 + wavy(X))))
    assert (choices["target_transform"], choices["noise"]) == (None, "constant")
    assert sum(family["weight"] for family in choices["families"]) == pytest.approx(1)
    assert all(f["members"] >= 2 or f["name"].endswith("kernel") for f in choices["families"])


@pytest.mark.usefixtures("small_fits")
def test_skewed_noise_gives_skewed_intervals(rng):
    X = rng.random((1500, 2))
    found = fit(X, wavy(X) + rng.exponential(0.5, 1500)).predict_distribution(X)
    lower, upper = found.interval(0.9)
    assert np.median((upper - found.mean) / (found.mean - lower)) > 1.6


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.usefixtures("small_fits")
def test_counts_with_a_lower_bound(rng, discrete):
    X, X_new = (rng.random((n, 2)) for n in (2000, 2000))
    if discrete:  # then most identical rows are coincidences, not copies
        X, X_new = np.round(4 * X) / 4, np.round(4 * X_new) / 4
    y, y_new = (rng.poisson(0.2 + 6 * A[:, 0] ** 2) for A in (X, X_new))
    found = fit(X, y, bounds=(0, None)).predict_distribution(X_new)
    assert found.interval(0.98)[0].min() == 0
    assert found.interval(0.98, "confidence")[0].min() >= 0
    assert (found.exceedance(-0.1) == 1).all()
    exact = coverage(y_new, *poisson.interval(0.9, 0.2 + 6 * X_new[:, 0] ** 2))  # about 0.96
    assert coverage(y_new, *found.interval(0.9)) == pytest.approx(exact, abs=0.02)
    assert rmse(found.mean, 0.2 + 6 * X_new[:, 0] ** 2) < 0.25


@pytest.mark.parametrize("sample", [500, 20_000], ids=["streamed", "all in the sample"])
@pytest.mark.calibration
def test_robust_undoes_gross_outliers(rng, sample, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", sample)
    case = plain(rng, 1000)
    case.y[:10] += 200
    usual, robust = (fit(case.X, case.y, robust=flag) for flag in (False, True))
    truth = friedman(case.X_new)
    assert (
        rmse(robust.predict(case.X_new), truth) < 0.5 < 2 < rmse(usual.predict(case.X_new), truth)
    )
    assert coverage(case.y_new, *robust.predict_distribution(case.X_new).interval(0.9)) > 0.85


@pytest.mark.usefixtures("small_fits")
def test_noise_setting(rng):
    X = rng.random((800, 1))
    y = observe(rng, X[:, 0], 0.1 + 0.9 * X[:, 0])
    constant, varying = (
        fit(X, y, noise=noise).predict_distribution([[0.1], [0.9]]).noise_variance ** 0.5
        for noise in ("constant", "varying")
    )
    assert constant[0] == constant[1]
    assert_allclose(varying, [0.19, 0.91], rtol=0.2)


def test_sizes_that_the_user_sets_are_kept(rng):
    case = plain(rng, 400)
    choices = chosen(fit(case.X, case.y, n_members=3, n_neurons=17))
    assert [(f["members"], f["neurons"]) for f in choices["families"]] == [(3, 17)]


@pytest.mark.usefixtures("small_fits")
def test_several_targets_are_each_fitted_as_if_alone(rng):
    case = plain(rng, 250)
    targets = np.column_stack([case.y, 1e-4 * np.exp(case.y / 4)])
    both = fit(case.X, targets, bounds=[(None, None), (0, None)]).predict_distribution(case.X_new)
    for index, column in enumerate(targets.T):
        alone = fit(case.X, column, bounds=(0, None) if index else None)
        expected = alone.predict_distribution(case.X_new).interval(0.9)
        assert_allclose(np.array(both.interval(0.9))[..., index], expected, rtol=1e-6)


@pytest.mark.usefixtures("small_fits")
def test_std_setting(rng):
    case = plain(rng, 200)
    model = fit(case.X, case.y, std="confidence")
    found = model.predict_distribution(case.X_new)
    assert_allclose(model.predict(case.X_new, True)[1] ** 2, found.std**2 - found.noise_variance)


@pytest.mark.usefixtures("small_fits")
def test_extrapolation_flags_holes_and_the_outside(rng):
    X = rng.random((1500, 2))
    X = X[np.hypot(*(X - 0.5).T) > 0.3]
    model = fit(X[:-200], observe(rng, wavy(X[:-200])))
    found = model.predict_distribution([[0.5, 0.5], [1.3, 0.5], [9999, 0.5], [0.1, 0.5]])
    assert found.extrapolating.tolist() == [True, True, True, False]
    assert found.std[2] > found.std[1] > found.std[3]
    assert abs(found.mean[2]) < found.std[2]
    assert model.predict_distribution(X[-200:]).extrapolating.mean() < 0.02


@pytest.mark.usefixtures("small_fits")
def test_warnings_come_only_when_true(rng):
    case = plain(rng, 200)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fit(case.X, case.y).summary_["warnings"] == []
    with pytest.warns(UserWarning, match="no better than a constant"):
        fit(case.X, rng.normal(size=200))
    with pytest.warns(UserWarning, match=r"Too few rows \(12 independent"):
        model = fit(case.X[:12, :1], observe(rng, case.X[:12, 0], 0.01))
    assert len(model.summary_["warnings"]) == 1


@few_rows
def test_the_offsets_of_a_few_groups_do_not_hide_an_effect(rng):
    X, group = rng.normal(size=(200, 1)), np.arange(200) // 25
    y = observe(rng, X[:, 0] + 2.5 * np.array([1, -1, 2, 0, -2, 1, -1, 0])[group], 0.2)
    assert np.diff(fit(X, y, None, group).predict([[-1], [1]])) > 1


@few_rows
def test_nor_does_a_level_that_wanders(rng):
    X = np.column_stack([rng.normal(size=(400, 3))[:, :2], np.arange(400)])
    y = observe(rng, X[:, 0] + 0.6 * rng.normal(size=400).cumsum(), 0.2)
    assert np.diff(fit(X, y, time=2).predict([[-1, 0, 400], [1, 0, 400]])) > 1


@few_rows
def test_a_flat_fit_does_not_read_its_noise_from_its_own_targets(rng):
    X, noise = rng.normal(size=(1000, 4)), rng.normal(size=1000)
    for start in range(0, 160, 40):
        found = fit(X[start:][:40], noise[start:][:40]).predict_distribution(X)
        assert coverage(noise, *found.interval(0.9)) > 0.75


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_flat_fit_can_still_learn(rng):
    X, noise = rng.normal(size=(2200, 3)), rng.normal(size=2200)
    model = fit(X[:200], noise[:200])
    assert model.predict(X).std() < 0.02
    assert model.partial_fit(X[200:], X[200:, 0] + noise[200:]).score(X, X[:, 0]) > 0.75


@few_rows
def test_eight_rows_cannot_support_99_percent(rng):
    X = rng.random((8, 1))
    found = fit(X, observe(rng, X[:, 0])).predict_distribution(X)
    with pytest.warns(UserWarning, match=r"\(8\) cannot support level 0.99"):
        lower, upper = found.interval(0.99)
    assert (upper - lower > 2 * 2.58 * 0.3).all()


@few_rows
@pytest.mark.parametrize("n", [2, 3, 5, 60])
@pytest.mark.parametrize("constant", ["X", "y", "neither"])
@pytest.mark.usefixtures("small_fits")
def test_degenerate_data_gives_finite_results(rng, n, constant):
    X = np.ones((n, 2)) if constant == "X" else rng.random((n, 2))
    y = np.full(n, 7.0) if constant == "y" else rng.normal(7, 1, n)
    found = fit(X, y).predict_distribution(X)
    assert np.isfinite([found.std, *found.interval(0.5)]).all()
    assert_allclose(found.mean.mean(), y.mean(), atol=1e-6 if constant != "neither" else 0.3)
    assert (found.std < 1e-6).all() if constant == "y" else (found.std > 0.3 * y.std()).all()


@pytest.mark.usefixtures("small_fits")
def test_a_sample_gives_the_sampling_variance_of_all_the_rows(rng, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", 1000)
    X, X_new = rng.random((4000, 2)), rng.random((150, 2))
    model = fit(X, observe(rng, wavy(X), 0.1 + 0.5 * X[:, 0]), effort="quick")
    z = sum(c * members.mean(axis=0) for c, members in blended_weights(model, X, X_new))
    dense = z**2 @ model.predict_distribution(X).noise_variance
    ratios = model.predict_distribution(X_new).sampling_variance / dense
    assert np.median(np.abs(ratios - 1)) < 0.05
    assert np.all(np.abs(np.log(ratios)) < 0.3)
