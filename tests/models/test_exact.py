"""``noise="none"``, on simulated exact runs."""

import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import qmc
from simulators import ackley, branin, franke, hartmann_3, oblique_wave, piston, wave_and_kink
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import elmvar
from elmvar import ELMRegressor
from elmvar.data.transform import SignedLog
from elmvar.gp.matern import MaternKernel
from elmvar.gp.posterior import JITTER
from elmvar.models.exact import interpolant
from elmvar.models.exact.interpolant import ErrorField, Interpolant, NearestRun, whole
from elmvar.models.regressor.calibration import true_noise_share


def design(n, d, seed=0):
    return qmc.LatinHypercube(d, seed=seed).random(n)


def fit(X, y, **settings):
    return ELMRegressor(noise="none", random_state=0, **settings).fit(X, y)


def assert_passes_through(model, X, y):
    found = model.predict_distribution(X)
    assert np.all(np.abs(found.mean - y) < 1e-5 * np.std(y, axis=0))
    assert np.all(found.std < 1e-5 * np.std(y, axis=0))
    assert_allclose(model.predict(X), found.mean)


def coverage(model, X, truth):
    lower, upper = model.predict_distribution(X).interval(0.9, kind="confidence")
    return np.mean((lower <= truth) & (truth <= upper))


@pytest.fixture(scope="module")
def model():
    X = design(40, 2)
    return fit(X, franke(X))


@pytest.mark.filterwarnings("ignore:On held-out")
@pytest.mark.parametrize(
    "function",
    [branin, lambda X: 1.0 * (X[:, 0] > 0.5), lambda X: np.sin(1e4 * X[:, 0]), lambda X: X[:, 0]],
    ids=["smooth", "step", "erratic", "linear"],
)
def test_it_passes_through_the_runs_with_a_band_of_zero(function):
    X = design(40, 2)
    X = np.vstack([X, X[0] + 1e-5])
    model = fit(X, function(X))
    assert_passes_through(model, X, function(X))
    assert (model.predict_distribution(design(50, 2, 1)).std > 0).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("function", "d"), [(branin, 2), (wave_and_kink, 3), (oblique_wave, 4)])
def test_it_beats_one_process_and_its_band_is_honest(function, d):
    new, ratios, held = design(500, d, 99), [], []
    for seed in range(4):
        X = design(15 * d, d, seed)
        kernel = ConstantKernel() * Matern(np.ones(d), nu=2.5)
        peer = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, function(X))
        model = fit(X, function(X))
        ours, theirs = (np.linalg.norm(m.predict(new) - function(new)) for m in (model, peer))
        ratios.append(ours / theirs)
        held.append(coverage(model, new, function(new)))
    assert np.mean(ratios) < 0.8
    assert np.mean(held) > 0.8


def test_runs_that_crowd_round_an_optimum_do_not_narrow_the_band_elsewhere():
    new, held = design(300, 2, 99), []
    for seed in range(6):
        X = np.vstack([design(20, 2, seed), design(1, 2, seed) + 1e-3 * design(30, 2)])
        held.append(coverage(fit(X, franke(X)), new, franke(new)))
    assert np.mean(held) > 0.8


def radial_solution(X, y, nugget=JITTER):
    kernel = MaternKernel(np.zeros((0, 0)), np.full(2, 0.4), 2.5, np.arange(2), np.zeros(0))
    return Interpolant(kernel, SignedLog.of(y, 0.0), nugget).solve(X.T, y, whole(X.T))


def test_one_member_is_a_gaussian_process_and_its_loadings_hold_the_correlations():
    X, new = design(25, 2), design(60, 2, 1)
    solution = radial_solution(X, franke(X))
    # A constant of great variance stands for the unknown mean.
    literal = GaussianProcessRegressor(Matern(0.4, nu=2.5) + ConstantKernel(1e6), optimizer=None)
    mean, covariance = literal.fit(X, franke(X)).predict(new, return_cov=True)
    std, far = np.sqrt(covariance.diagonal()), NearestRun(np.zeros(60, int), np.zeros(60))
    ours = solution.predict(new.T, far, with_std=True)
    assert_allclose(ours[0], mean, atol=1e-5)
    assert_allclose(ours[1] / ours[1][0], std / std[0], rtol=1e-3)
    nearest = np.linalg.norm(X[:, None] - new, axis=2).argmin(axis=0)
    loadings = ErrorField(solution, np.ones(2)).loadings(new.T, nearest)
    assert_allclose(np.sum(loadings**2, axis=0), 1)
    assert np.abs(loadings.T @ loadings - covariance / np.outer(std, std)).mean() < 0.01


def test_totals_draws_and_covariances_agree(model):
    new = design(200, 2, 1)
    found, covariance = model.predict_distribution(new), model.predict_covariance(new)
    assert_allclose(covariance.diagonal(), found.model_variance, rtol=1e-6)
    total, draws = model.predict_total(new), model.sample(new, 2000, random_state=0)
    assert_allclose(total.model_variance, covariance.sum(), rtol=1e-6)
    assert draws.sum(axis=1).std() == pytest.approx(total.std[0], rel=0.15)
    assert abs(total.mean[0] - franke(new).sum()) < 3 * total.std[0]
    X = design(40, 2)
    assert_allclose(model.sample(X, 3, random_state=0), np.tile(franke(X), (3, 1)), atol=1e-5)


def test_it_survives_saving_and_pickling_and_stays_small(model, tmp_path):
    new = design(20, 2, 1)
    model.save(tmp_path / "model.elm")
    draws = model.sample(new, 3, random_state=0)
    assert len(pickle.dumps(model)) < 30_000
    for copy in (elmvar.load(tmp_path / "model.elm"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.sample(new, 3, random_state=0), draws, atol=1e-9)
        assert copy.summary_["targets"][0]["chosen"]["noise"] == "none"
        assert_allclose(copy._ensembles[0].coded, model._ensembles[0].coded)


def test_units_and_the_order_of_the_runs_change_nothing(model):
    X, new, units = design(40, 2)[::-1], design(50, 2, 1), np.array([1e-6, 1e6])
    other = fit(X * units, 1e9 * franke(X))
    ours, theirs = model.predict_distribution(new), other.predict_distribution(new * units)
    assert np.abs((theirs.mean / 1e9 - ours.mean) / ours.std).max() < 1e-3


def test_categories_gaps_bounds_and_several_targets():
    X = design(60, 2)
    alloy = np.array(["steel", "brass"] * 29 + ["tin", "zinc"])
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "alloy": alloy, "fixed": 1.0})
    frame[-1, "a"], frame[-1, "b"], frame[0, "b"] = X[-2, 0], X[-2, 1], None
    y = np.column_stack([np.sin(3 * X[:, 0]) + (alloy == "brass"), np.maximum(X[:, 1] - 0.5, 0)])
    model = fit(frame, y, bounds=[(None, None), (0, None)])
    assert_passes_through(model, frame, y)
    new = pl.DataFrame({"a": 0.3, "b": 0.2, "alloy": ["brass", "gold"], "fixed": 1.0})
    found = model.predict_distribution(new)
    assert found.mean[0, 0] == pytest.approx(np.sin(0.9) + 1, abs=0.01)
    assert found.extrapolating.tolist() == [False, True]
    assert found.std[1, 0] > 0.3 and found.interval()[0][:, 1].min() >= 0


def test_a_log_target_keeps_its_relative_accuracy():
    X, new = design(30, 2), design(100, 2, 1)
    model = fit(X, np.exp(20 * np.sin(X.sum(axis=1))), target_transform="log")
    assert_allclose(model.predict(new), np.exp(20 * np.sin(new.sum(axis=1))), rtol=0.05)


def test_inputs_that_span_decades_are_learnt_on_their_logarithms(model):
    X, new = design(40, 2), design(50, 2, 1)
    found = fit(np.column_stack([10 ** (6 * X[:, 0]), X[:, 1]]), franke(X))
    predicted = found.predict(np.column_stack([10 ** (6 * new[:, 0]), new[:, 1]]))
    assert np.std(predicted - franke(new)) < 1.2 * np.std(model.predict(new) - franke(new))


def test_far_from_the_runs_it_is_unsure_and_not_absurd(model):
    found = model.predict_distribution([[3.0, -2.0], [1e9, 1e9]])
    assert found.extrapolating.all() and (found.std > 0.3).all()
    assert np.abs(found.mean).max() < 10
    X = design(30, 2)
    y = np.exp(3 * np.sin(5 * X[:, 0]) * np.cos(3 * X[:, 1]))
    logged = fit(X, y, target_transform="log")
    found = logged.predict_distribution([[3, 0.5], [5000, -7000]])
    assert y.max() < found.interval(0.9)[1].min() <= found.interval(0.9)[1].max() < 20 * y.max()
    with pytest.warns(UserWarning, match="read as a gap"):
        found = logged.predict_distribution([[9999, 0.5], [np.nan, 0.5]])
    lower, upper = found.interval(0.9)
    assert found.mean[0] == pytest.approx(found.mean[1]) and found.extrapolating.all()
    assert lower[0] < np.exp(-3 * np.cos(1.5)) and np.exp(3 * np.cos(1.5)) < upper[0]


def test_many_runs_are_fitted_in_patches_that_join_smoothly(monkeypatch):
    monkeypatch.setattr(interpolant, "FACTOR_FLOATS", 10_000)
    monkeypatch.setattr(interpolant, "_SMALLEST_SPLIT", 150)
    X, new = design(500, 2), design(500, 2, 1)
    model = fit(X, franke(X), effort="quick")
    ensemble = model._ensembles[0]
    assert len(ensemble.patches) >= 4
    assert_allclose(sum(patch.gate(3 * new.T - 1.5) for patch in ensemble.patches), 1)
    assert_passes_through(model, X, franke(X))
    assert np.std(model.predict(new) - franke(new)) < 1e-3
    assert 0.8 < coverage(model, new, franke(new)) < 0.99
    total = model.predict_total(new)
    assert abs(total.mean[0] - franke(new).sum()) < 4 * total.std[0]


def test_repeats_that_agree_count_once_and_others_are_named(model):
    X = np.vstack([design(40, 2), design(40, 2)[7]])
    y = franke(X)
    assert_allclose(fit(X, y).predict(X / 2), model.predict(X / 2))
    assert_allclose(fit(X, y + 1e-12 * np.arange(41)).predict(X), y, atol=1e-6)
    y[-1] += 0.1
    with pytest.raises(ValueError, match=rf"rows 7, 40 .*x0={X[7, 0]:g}.*{y[7]:.8g}, {y[40]:.8g}"):
        fit(X, y)


@pytest.mark.filterwarnings("ignore:Too few|On held-out")
@pytest.mark.parametrize("y", [[1.0, 2.0], [1.0, 2.0, 0.0], [5.0] * 4, [0.0] * 9 + [1.0]])
def test_very_few_runs_and_flat_targets(y):
    X = design(len(y), 3)
    model = fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-6)
    std = model.predict_distribution(design(20, 3, 1)).std
    assert np.isfinite(std).all() and np.median(std) >= 0.1 * np.std(y)


def test_what_cannot_be_exact_is_refused():
    X = design(20, 2)
    with pytest.raises(ValueError, match="cannot be used with robust"):
        fit(X, X[:, 0], robust=True)
    with pytest.raises(ValueError, match="cannot be used with groups"):
        ELMRegressor(noise="none").fit(X, X[:, 0], groups=np.arange(20) % 4)
    with pytest.raises(ValueError, match="apart from 'name', whose labels are too rare"):
        fit(pl.DataFrame({"name": list("abcd"), "x": [0, 0, 1, 2]}), [1, 2, 3, 4])
    with pytest.raises(ValueError, match="at most 20,000 distinct runs"):
        fit(np.arange(20_001.0)[:, None], np.arange(20_001.0))


@pytest.mark.parametrize("noise", [0, 0.02])
def test_lack_of_fit_is_told_from_noise(noise):
    X = design(120, 3)
    y = wave_and_kink(X) + noise * np.random.default_rng(0).normal(size=120)
    share = true_noise_share(X.T, np.arange(3), y, np.full(120, 0.02**2), 250)
    assert share == 1 if noise else share < 0.1


@pytest.mark.parametrize("noisy_corner", [False, True])
def test_many_rows_are_judged_where_they_seem_noisiest(noisy_corner):
    """250 rows at random cannot resolve these ripples, and the corner's neighbours can."""
    X = design(2000, 2)
    stds = np.where(X.min(axis=1) > 0.7, 0.1, 0.02)
    y = ackley(X) + noisy_corner * (stds > 0.05) * stds * np.random.default_rng(0).normal(size=2000)
    share = true_noise_share(X.T, np.arange(2), y, stds**2, 250)
    assert share == 1 if noisy_corner else share < 0.1


@pytest.mark.parametrize(
    ("size", "jitter", "noise"), [(5, 0, "auto"), (7, 0, "none"), (5, 0.1, "none")]
)
def test_runs_on_a_grid_are_tested_between_its_nodes(size, jitter, noise, tmp_path):
    def kinked(X):
        return np.sin(6 * X[:, 0]) + np.abs(X[:, 1] - 0.45)

    X, rng = np.mgrid[:size, :size].reshape(2, -1).T / (size - 1), np.random.default_rng(0)
    X[:, 0] += jitter * rng.uniform(-1, 1, len(X))  # then only the other input is on a grid
    ELMRegressor(noise=noise, random_state=0).fit(X, kinked(X)).save(tmp_path / "grid.elm")
    model, points = elmvar.load(tmp_path / "grid.elm"), rng.random((500, 2))
    assert model.predict_distribution(X).std.max() < 1e-3
    prediction, truth = model.predict_distribution(points), kinked(points)
    lower, upper = prediction.interval(0.9)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8
    rmse = np.sqrt(np.mean((prediction.mean - truth) ** 2))
    assert rmse / 2 < model.summary_["targets"][0]["held_out"]["rmse"] < 5 * rmse


def factorial(levels, d):
    return np.array(list(itertools.product(np.linspace(0, 1, levels), repeat=d)))


def test_two_levels_say_nothing_of_the_bend_between_them():
    X, points = factorial(2, 7), design(300, 7)
    model = fit(2 * X - 1, piston(X), effort="quick")
    assert coverage(model, 2 * points - 1, piston(points)) > 0.8
    rmse = np.sqrt(np.mean((model.predict(2 * points - 1) - piston(points)) ** 2))
    assert rmse / 2 < model.summary_["targets"][0]["held_out"]["rmse"] < 5 * rmse


def test_noisy_rows_on_a_grid_are_unsure_between_its_nodes(tmp_path):
    X, points, rng = factorial(4, 3), design(300, 3), np.random.default_rng(0)
    y, truth = hartmann_3(X) + 0.04 * rng.normal(size=len(X)), hartmann_3(points)
    ELMRegressor(random_state=0).fit(X, y).save(tmp_path / "grid.elm")
    model = elmvar.load(tmp_path / "grid.elm")
    at_nodes, between = map(model.predict_distribution, (X, points))
    assert coverage(model, points, truth) > 0.8
    assert 0.02 < np.median(at_nodes.std) < np.median(between.std) / 2
    assert model.summary_["targets"][0]["held_out"]["rmse"] > np.std(between.mean - truth) / 2
    variances = model.predict_covariance(points[:9]).diagonal()
    assert_allclose(variances, between.model_variance[:9], rtol=1e-6)  # of single precision
    model.partial_fit(points[:20], truth[:20] + 0.04 * rng.normal(size=20))
    assert coverage(model, points[20:], truth[20:]) > 0.8


def test_so_are_those_with_groups_and_a_fixed_size():
    X, points, rng = factorial(4, 3), design(300, 3), np.random.default_rng(0)
    model = ELMRegressor(4, 32, effort="quick", random_state=0)
    model.fit(X, hartmann_3(X) + 0.04 * rng.normal(size=64), groups=np.arange(64) // 2)
    assert "between the grid's nodes" in model.summary_["targets"][0]["held_out"]["method"]
    assert coverage(model, points, hartmann_3(points)) > 0.8


def test_leaving_out_a_set_is_refitting_without_it(model):
    exact = model._ensembles[0]
    member, (inputs, y) = exact.members[0], (exact.runs.inputs, exact.runs.y)
    centre, _ = member.solve(inputs, y, whole(inputs)).leave_one_out([np.arange(3)])
    rest = member.solve(inputs[:, 3:], y[3:], whole(inputs[:, 3:]))
    far = NearestRun(np.zeros(3, dtype=int), np.zeros(3))
    assert_allclose(centre[:3], rest.predict(inputs[:, :3], far, with_std=False)[0], rtol=1e-4)


def test_default_settings_find_runs_to_be_exact_and_fit_them_so():
    X, points = qmc.LatinHypercube(2, seed=0).random(30), np.random.default_rng(0).random((300, 2))
    auto, told = (
        ELMRegressor(noise=noise, random_state=0).fit(X, branin(X)).predict(points) - branin(points)
        for noise in ("auto", "none")
    )
    assert np.linalg.norm(auto) < 1.5 * np.linalg.norm(told)


@pytest.mark.parametrize(
    "function",
    [lambda a, b: 2 * a, lambda a, b: a**2 + b / 100, lambda a, b: 2 * a + np.sin(b / 5)],
)
def test_a_sweep_with_a_weak_input_is_right_between_its_nodes(function):
    X = np.mgrid[1:6, 1:31].reshape(2, -1).T * 1.0
    between = np.random.default_rng(0).uniform(1, (5, 30), (200, 2))
    found = (
        ELMRegressor(effort="quick", random_state=0)
        .fit(X, function(*X.T))
        .predict_distribution(between)
    )
    truth, (lower, upper) = function(*between.T), found.interval(0.9)
    assert np.std(found.mean - truth) < 0.01 * truth.std()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8
