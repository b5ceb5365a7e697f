"""``partial_fit`` and ``recalibrate``, on the estimators of numeric targets."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import elmvar
from elmvar import ClassicELM, ELMRegressor, init
from elmvar.data.sources import Batch, Batches
from elmvar.metrics import coverage
from elmvar.runtime.progress import reporting

SAVED = Path(__file__).parents[1] / "compatibility" / "saved"
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def wavy(n, seed, low=0.0, high=3.0, noise=0.2):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(low, high, n), rng.uniform(0, 1, n)])
    truth = np.sin(2 * X[:, 0]) + X[:, 1]
    return X, truth + noise * rng.normal(size=n), truth


def classic(**settings):
    usual = {"n_members": 4, "n_neurons": 12, "variance_tol": 0, "random_state": 0}
    return ClassicELM(init=init.Uniform((-3, 3), (-3, 3)), **usual | settings)


def in_steps(model, X, y, cuts):
    for part in np.split(np.arange(len(X)), cuts):
        model.partial_fit(X[part], y[part])
    return model


def held(model, X, y):
    return coverage(y, *model.predict_distribution(X).interval(0.9))


def rmse(model, X, truth):
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2))


@pytest.fixture
def unwarned():
    warnings.simplefilter("ignore", UserWarning)


@pytest.fixture(scope="module")
def fitted():
    return ELMRegressor(random_state=0).fit(*wavy(300, 0)[:2])


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


@pytest.mark.usefixtures("unwarned")
@pytest.mark.parametrize("cuts", [[60, 61, 200], [1, 5, 12, 40]])
@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("form", ["homoskedastic", "pooled-homoskedastic", "bias-reduced"])
def test_classic_in_steps_equals_one_fit(form, alpha, cuts):
    X, y, _ = wavy(300, 1)
    y = np.column_stack([y, 5 - y**2])
    stepped = in_steps(classic(variance=form, alpha=alpha), X, y, cuts)
    whole = classic(variance=form, alpha=alpha).fit(X, y)
    found, wanted = (m.predict_distribution(X[::7]) for m in (stepped, whole))
    for part in ("mean", "sampling_variance", "weight_variance", "noise_variance"):
        np.testing.assert_allclose(getattr(found, part), getattr(wanted, part), rtol=1e-5)
    assert stepped.summary_["rows"] == 300 and not found.extrapolating.any()


@pytest.mark.parametrize("settings", [{}, {"alpha": 1.0}, {"n_members": 1}])
def test_classic_default_form_stays_near_one_fit(settings, tmp_path):
    X, y, _ = wavy(3000, 2)
    settings = settings | {"variance_tol": 1e-3}
    classic(**settings).fit(X[:1500], y[:1500]).save(tmp_path / "first.elm")
    stepped = in_steps(elmvar.load(tmp_path / "first.elm"), X[1500:], y[1500:], [500])
    found, wanted = (
        m.predict_distribution(X[:50]) for m in (stepped, classic(**settings).fit(X, y))
    )
    np.testing.assert_allclose(found.mean, wanted.mean, atol=1e-6)
    np.testing.assert_allclose(found.model_variance, wanted.model_variance, rtol=0.1)
    np.testing.assert_allclose(found.noise_variance, wanted.noise_variance, rtol=0.1)


def test_classic_refuses_what_it_cannot_keep():
    X, y, _ = wavy(100, 3)
    for form in ("heteroskedastic", "S1", "S2", "S3"):
        with pytest.raises(ValueError, match="cannot be updated"):
            classic(variance=form).partial_fit(X, y)
    with pytest.raises(ValueError, match="cannot change"):
        classic().fit(X, y).set_params(variance="homoskedastic").partial_fit(X, y)
    old = elmvar.load(SAVED / "v1-classic.elm").set_params(
        variance="homoskedastic", jackknife=False
    )
    with pytest.raises(ValueError, match="format 1"):
        old.partial_fit(X, y)


def size_without_hashes(model):
    """The screen keeps 32 bytes at most for each of the first 20,000 rows, to know them again."""
    learnt = len(pickle.dumps(model._record.learnt))
    assert learnt < 32 * model.summary_["rows"]
    return len(pickle.dumps(model)) - learnt


def test_more_rows_improve_the_fit_at_a_bounded_size(model, tmp_path):
    X, y, _ = wavy(2400, 4)
    X_new, y_new, truth = wavy(3000, 5)
    error, first = rmse(model, X_new, truth), model.predict_distribution(X_new)
    size = size_without_hashes(in_steps(model, X[:1200], y[:1200], [1, 400]))
    model.save(tmp_path / "model.elm")
    loaded = elmvar.load(tmp_path / "model.elm").partial_fit(X[1200:], y[1200:])
    found = model.partial_fit(X[1200:], y[1200:]).predict_distribution(X_new)
    np.testing.assert_allclose(loaded.predict_distribution(X_new).std, found.std)
    assert rmse(model, X_new, truth) < 0.6 * error
    assert 0.87 < held(model, X_new, y_new) < 0.93
    assert coverage(truth, *found.interval(0.9, "confidence")) > 0.8
    assert np.median(found.bias_variance) < 0.6 * np.median(first.bias_variance)
    assert 0.05 < np.median(found.sampling_variance / first.sampling_variance) < 0.3
    assert size_without_hashes(model) < 1.05 * size and model.summary_["rows"] == 2700


def test_a_wider_range_is_learnt_and_the_old_one_kept(model):
    X_old, y_old, old_truth = wavy(2000, 6)
    X_new, y_new, truth = wavy(2000, 7, 3, 9)
    error = rmse(model, X_old, old_truth)
    model.partial_fit(*wavy(400, 8, 3, 6)[:2]).partial_fit(*wavy(400, 9, 6, 9)[:2])
    assert rmse(model, X_new, truth) < 0.1 and rmse(model, X_old, old_truth) < 1.5 * error
    assert 0.86 < held(model, X_new, y_new) < 0.95 and 0.86 < held(model, X_old, y_old) < 0.95
    assert model.predict_distribution(X_new).extrapolating.mean() < 0.02
    far = model.predict_distribution([[20.0, 0.5], [-5.0, 0.5]])
    assert far.extrapolating.all() and (far.std > 1).all() and (np.abs(far.mean) < 10).all()


def test_new_categories_and_columns_that_were_constant():
    def table(levels, switch, seed):
        rng = np.random.default_rng(seed)
        x, level, on = rng.random(200), rng.choice(list(levels), 200), rng.choice(switch, 200)
        truth = x + 4 * on + np.vectorize({"a": 0, "b": 1, "c": -7, "d": 0}.get)(level)
        return (
            pl.DataFrame({"x": x, "level": level, "on": on}),
            truth + rng.normal(0, 0.2, 200),
            truth,
        )

    model = ELMRegressor(random_state=0).fit(*table("ab", [0], 0)[:2])
    model.partial_fit(*table("abc", [0], 1)[:2]).partial_fit(*table("abc", [0, 1], 2)[:2])
    X, y, truth = table("abc", [0, 1], 3)
    assert rmse(model, X, truth) < 0.12 and 0.83 < held(model, X, y) < 0.97
    assert not model.predict_distribution(X).extrapolating.any()
    for other in (table("d", [0], 4), table("a", [5], 4)):
        assert model.predict_distribution(other[0]).extrapolating.all()


def test_weights_count_as_rows_and_streams_as_tables(model):
    X, y, _ = wavy(40, 10)
    counts = np.arange(40) % 3
    weighted = copy.deepcopy(model).partial_fit(X, y, sample_weight=counts)
    X_all, y_all = X.repeat(counts, axis=0), y.repeat(counts)
    model.partial_fit(Batches(lambda: (Batch(X_all[i::2], y_all[i::2]) for i in range(2))))
    np.testing.assert_allclose(weighted.predict(X), model.predict(X), atol=1e-5)


def test_limits_and_known_errors(model):
    X, y, truth = wavy(1000, 11)
    limited = copy.deepcopy(model).partial_fit(X, y.clip(0.3), censored=-1 * (y < 0.3))
    assert rmse(limited, X, truth) < 0.07
    y_std = np.where(np.arange(1000) % 2, 5.0, 0.0)
    model.partial_fit(X, y + y_std * np.random.default_rng(0).normal(size=1000), y_std=y_std)
    assert rmse(model, X, truth) < 0.05 and 0.85 < held(model, X, y) < 0.95


@pytest.mark.parametrize("method", ["partial_fit", "recalibrate"])
def test_a_robust_model_shrugs_off_gross_errors(model, method):
    (X, y, _), (X_new, y_new, truth) = wavy(400, 19), wavy(2000, 20)
    y[:8] = 1e4
    with pytest.warns(UserWarning, match="Left out 8 rows"):
        getattr(model.set_params(robust=True), method)(X, y)
    assert rmse(model, X_new, truth) < 0.08 and 0.86 < held(model, X_new, y_new) < 0.94


def test_it_says_when_to_fit_again(model):
    X, y, _ = wavy(300, 12)
    with pytest.warns(UserWarning) as caught:
        model.partial_fit(X, y + 2 * X[:, 1] * X[:, 0])
    assert ["refit" in str(warning.message) for warning in caught] == [True, True]
    assert len(model.summary_["warnings"]) == 2


def test_one_gross_error_is_named_and_cannot_spoil_a_recalibration(model):
    (X, y, _), (X_new, y_new, truth) = wavy(300, 22), wavy(2000, 23)
    y[0] = -9999
    with pytest.warns(UserWarning) as caught:
        copy.deepcopy(model).partial_fit(X, y)
    assert "'y' is -9999" in str(caught[0].message)
    with pytest.warns(UserWarning, match="code for a missing value"):
        model.recalibrate(X, y)
    assert rmse(model, X_new, truth) < 0.08 and 0.86 < held(model, X_new, y_new) < 0.94


@pytest.mark.usefixtures("unwarned")
def test_what_an_update_learns_does_not_widen_its_intervals():
    (X, y, truth), (X_new, y_new, _) = wavy(600, 24), wavy(2000, 25)
    model = ELMRegressor(effort="quick", random_state=0).fit(X[:200], (y - truth)[:200] / 100)
    lower, upper = model.partial_fit(X[200:], y[200:]).predict_distribution(X_new).interval(0.9)
    assert coverage(y_new, lower, upper) > 0.8 and np.median(upper - lower) < 10


def test_first_rows_that_cannot_guide_the_later_ones():
    X, y, _ = wavy(100, 26)
    with pytest.warns(UserWarning, match="no better than a constant"):
        idle = ELMRegressor(effort="quick").fit(X, 0 * y)
    with pytest.raises(ValueError, match="was always 0"):
        idle.partial_fit(X, y)
    with pytest.warns(UserWarning, match="'x0' has more than doubled"):
        ClassicELM(2, 5).fit(X, y).partial_fit(X * [3, 1], y)


def test_a_failed_update_changes_nothing(model):
    def interrupt(stage, *_):
        if stage == "Estimating variance":
            raise KeyboardInterrupt

    X, y, _ = wavy(100, 13)
    for own in (model, classic().fit(X, y)):
        before, summary = own.predict(X, return_std=True), copy.deepcopy(own.summary_)
        with reporting(interrupt), pytest.raises(KeyboardInterrupt):
            own.partial_fit(X + 1, y)
        for bad, message in (
            ((X[:, :1], y), "features"),
            ((X, np.column_stack([y, y])), "2 targets"),
            ((X, y * np.nan), "NaN"),
        ):
            for method in (own.partial_fit, own.recalibrate):
                with pytest.raises(ValueError, match=message):
                    method(*bad)
        with pytest.raises(ValueError, match="at least 20"):
            own.recalibrate(X[:5], y[:5])
        np.testing.assert_array_equal(own.predict(X, return_std=True), before)
        assert own.summary_ == summary


def test_a_forecast_moves_its_origin_and_one_stretch_cannot_narrow_it(unwarned):
    rng = np.random.default_rng(21)
    X = np.column_stack([np.arange(400.0), rng.normal(size=400)])
    y = np.cumsum(rng.normal(0, 0.3, 400)) + X[:, 1] + rng.normal(0, 0.1, 400)
    model = ELMRegressor(4, 20, time=0, random_state=0).fit(X[:250], y[:250])
    far = model.predict_distribution(X[350:355]).std
    near = model.partial_fit(X[250:350], y[250:350]).predict_distribution(X[350:]).std
    assert (near[:5] < far).all() and abs(model.predict(X[350:351])[0] - y[350]) < 1
    assert model.summary_["time"]["last"] == 349
    assert (
        model.recalibrate(X[350:375], y[350:375]).predict_distribution(X[350:]).std >= near
    ).all()


def test_exact_runs_are_all_kept():
    X, _, y = wavy(40, 14)
    model = in_steps(ELMRegressor(noise="none", random_state=0), X, np.c_[y, -y], [25])
    np.testing.assert_allclose(model.predict(X), np.c_[y, -y], atol=1e-6)


@pytest.mark.parametrize(("gain", "noise"), [(1, 0.6), (1.5, 0.2), (1, 0.08)])
def test_recalibration_follows_a_drift(model, gain, noise, tmp_path):
    def drifted(n, seed):
        X, y, truth = wavy(n, seed, noise=noise)
        return X, y + 1 + (gain - 1) * truth

    X_new, y_new = drifted(4000, 15)
    for own in (model, classic().fit(*wavy(300, 0)[:2])):
        assert held(own, X_new, y_new) < 0.5
        assert own.recalibrate(*drifted(300, 16)) is own
        own.save(tmp_path / "model.elm")
        own = elmvar.load(tmp_path / "model.elm")
        mean, std = own.predict(X_new, return_std=True)
        assert 0.86 < held(own, X_new, y_new) < 0.94
        assert abs(np.mean(mean - y_new)) < 0.2 * noise
        assert 0.85 < np.std((y_new - mean) / std) < 1.15
        variance = own.predict_distribution(X_new[:9]).model_variance
        np.testing.assert_allclose(np.diag(own.predict_covariance(X_new[:9])), variance, rtol=1e-3)


@pytest.mark.usefixtures("unwarned")
@pytest.mark.parametrize("method", ["partial_fit", "recalibrate"])
def test_only_the_users_bounds_outlast_rows_that_break_them(method):
    rng, X = np.random.default_rng(17), wavy(600, 17)[0]
    counts = rng.poisson(X[:, 0])
    model = ELMRegressor(4, 20, random_state=0).fit(X[:300], counts[:300])
    assert model.predict_distribution(X).interval(0.9)[0].min() == 0
    lower = (
        getattr(model, method)(X[300:], counts[300:] - 2.5).predict_distribution(X).interval()[0]
    )
    assert lower.min() < -1 and (lower % 1).any()
    with pytest.raises(ValueError, match="outside bounds="):
        getattr(model.set_params(bounds=(0, None)), method)(X, counts - 2.5)


@pytest.mark.usefixtures("unwarned")
@pytest.mark.parametrize(
    ("name", "method"),
    [("stairs", "partial_fit"), ("stairs", "recalibrate"), ("S3", "recalibrate")],
)
def test_format_1_models_follow_new_rows(name, method, tmp_path):
    rng = np.random.default_rng(18)
    a, b = rng.random((2, 3000))
    X, y = pl.DataFrame({"a": a, "b": b}), np.floor(3 * a) + (b > 0.5) + rng.normal(0, 0.3, 3000)
    model = elmvar.load(SAVED / f"v1-whole-{name}.elm")
    assert held(model, X, y) < 0.8
    getattr(model, method)(X[:1000], y[:1000]).save(tmp_path / "model.elm")
    assert 0.86 < held(elmvar.load(tmp_path / "model.elm"), X[1000:], y[1000:]) < 0.95
