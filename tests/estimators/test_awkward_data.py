"""Tables on which `ELMRegressor` could be confidently wrong."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import observe, wavy
from numpy.testing import assert_allclose
from small_budget import shrink_efforts

from elmvar import ELMRegressor
from elmvar.estimators import regressor
from elmvar.metrics import coverage

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")


def fit(X, y, *extras, **settings):
    return ELMRegressor(random_state=0, **{"effort": "quick"} | settings).fit(X, y, *extras)


def plain_fit(X, y, *extras, **settings):
    """Two small members, where the function is simple or its accuracy is not under test."""
    return fit(X, y, *extras, n_members=2, n_neurons=24, **settings)


def covered(model, X, y, kind="prediction"):
    return coverage(y, *model.predict_distribution(X).interval(0.9, kind))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_fits(monkeypatch):
    shrink_efforts(monkeypatch)


@pytest.mark.parametrize(
    ("shape", "transform"), [(0.2, "auto"), (0.5, "auto"), (0.7, "log"), (1, "log")]
)
@pytest.mark.usefixtures("small_fits")
def test_a_target_with_values_near_zero_keeps_its_mean_and_std(rng, shape, transform):
    X = rng.random((2000, 2))
    truth = np.exp(1.5 * X[:, 0])
    y = truth * rng.gamma(shape, 1 / shape, 2000)
    found = fit(X, y, target_transform=transform).predict_distribution(X)
    assert np.sqrt(np.mean((found.mean / truth - 1) ** 2)) < 0.25
    assert np.median(found.std / truth) == pytest.approx(shape**-0.5, rel=0.35)


@pytest.mark.parametrize("n_gaps", [1, 3, 10, 30, 100])
def test_gaps_widen_the_interval_however_few_training_had(rng, n_gaps):
    shares = []
    for _ in range(3):
        X = rng.random((1000, 3))
        y = observe(rng, 4 * X[:, 0] + X[:, 1], 0.1)
        X[:n_gaps, 0] = X[600:, 0] = np.nan
        shares.append(covered(plain_fit(X[:600], y[:600]), X[600:], y[600:]))
    assert np.mean(shares) > 0.85


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.usefixtures("small_fits")
def test_a_yes_or_no_target_by_group_gives_the_rates(rng, copies):
    arm = np.arange(4000) % 2
    y = 1.0 * (rng.random(4000) < 0.2 + 0.5 * arm)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = fit(np.tile(arm, copies)[:, None], np.tile(y, copies))
    found, rates = model.predict_distribution([[0], [1]]), np.bincount(arm, y) / 2000
    assert_allclose(found.mean, rates, atol=0.005)
    assert_allclose(found.model_variance**0.5, np.sqrt(rates * (1 - rates) / 2000), rtol=0.35)


@pytest.mark.calibration
def test_bands_allow_for_effects_that_the_tuning_found(rng):
    """Many levels, or many linear inputs, can hide in the learnt metric."""
    by_level, linear = [], []
    for _ in range(4):
        level, X = rng.integers(30, size=2000), rng.normal(size=(1000, 20))
        table, effect = pl.DataFrame({"level": level.astype(str)}), rng.normal(size=30)[level]
        by_level.append(covered(fit(table, observe(rng, effect, 2)), table, effect, "confidence"))
        truth = X @ rng.normal(size=20) / 3
        linear.append(covered(fit(X, observe(rng, truth, 1)), X, truth, "confidence"))
    assert min(np.mean(by_level), np.mean(linear)) > 0.85


def test_a_stray_code_does_not_pass_for_data(rng):
    X = rng.random((500, 2))
    y = observe(rng, 3 * X[:, 0] + X[:, 1], 0.1)
    X[0, 0] = -9999
    found = fit(X, y).predict_distribution([[0.5, 0.5], [-1, 0.5], [-500, 0.5], [2, 0.5]])
    assert found.extrapolating.tolist() == [False, True, True, True]
    assert found.std[0] < 0.15
    assert (found.std[1:] > 0.5 * y.std()).all()


def test_copies_are_found_under_an_id_or_beside_another_target(rng):
    X = rng.random((150, 4))
    X, y = X.repeat(3, axis=0), observe(rng, wavy(X)).repeat(3)
    alone = plain_fit(X, y).predict(X, True)
    named = pl.DataFrame(X).with_columns(id=np.arange(450).astype(str))
    assert_allclose(plain_fit(named, y).predict(named, True), alone, atol=1e-6)
    named[[0, 200], "id"] = None
    assert plain_fit(named, y)._ensembles[0].outcome.effective_n == pytest.approx(150)
    both = plain_fit(X, np.column_stack([y, observe(rng, X[:, 0])])).predict(X, True)
    assert_allclose(np.array(both)[..., 0], alone, atol=1e-6)


@pytest.mark.parametrize("code", [9999, -1e9])
@pytest.mark.usefixtures("small_fits")
def test_a_code_in_the_target_is_named_and_left_out(rng, code):
    X = rng.random((500, 2))
    y = observe(rng, wavy(X), 0.1)
    y[:3] = code
    with pytest.warns(UserWarning, match="Left out 3 rows"):
        model = fit(X, y)
    lower, upper = model.predict_distribution(X).interval(0.9)
    assert np.median(upper - lower) == pytest.approx(2 * 1.645 * 0.1, rel=0.25)
    assert np.std(model.predict(X) - wavy(X)) < 0.05


def test_another_value_in_a_dropped_column_is_flagged(rng):
    X = np.column_stack([rng.random(200), np.full(200, 7), np.full(200, np.nan)])
    rows = [[0.5, 7, np.nan], [0.5, 8, np.nan], [0.5, np.nan, np.nan], [0.5, 7, 0]]
    found = plain_fit(X, observe(rng, X[:, 0])).predict_distribution(rows)
    assert found.extrapolating.tolist() == [False, True, True, True]
    assert np.ptp(found.mean) < 1e-12


@pytest.mark.parametrize("sign", [1, -1])
def test_the_share_of_rows_on_a_bound(rng, sign):
    X = rng.random((4000, 2))
    wet = 0.1 + 0.6 * X[:, 0]
    y = sign * (rng.random(4000) < wet) * rng.lognormal(2, 0.5, 4000)
    found = plain_fit(X, y, bounds=(0, None) if sign > 0 else (None, 0)).predict_distribution(X)
    chance = found.exceedance(0) if sign > 0 else 1 - found.exceedance(-1e-9)
    assert np.mean(np.abs(chance - wet)) < 0.05
    assert (found.quantile(0.5)[wet < 0.3] == 0).all()


def test_a_count_is_above_two_when_it_is_three(rng):
    X = rng.random((3000, 1))
    y = rng.poisson(2 + 2 * X[:, 0])
    found = plain_fit(X, y).predict_distribution(X)
    assert found.exceedance(2).mean() == pytest.approx(np.mean(y > 2), abs=0.025)
    assert_allclose(found.exceedance(2), found.exceedance(2.9))


@pytest.mark.parametrize("zone", ["Europe/Paris", "-03:30"])
def test_an_instant_is_the_same_in_any_time_zone(rng, zone):
    times = pd.date_range("2020", periods=300, freq="h", tz=zone)
    model = plain_fit(pd.DataFrame({"t": times}), observe(rng, np.sin(np.arange(300) * np.pi / 12)))
    universal = {"t": times.tz_convert("UTC").to_pydatetime().tolist()}
    for frame in (pd.DataFrame(universal), pl.DataFrame(universal)):
        assert_allclose(model.predict(frame), model.predict(pd.DataFrame({"t": times})))


def test_column_kinds_that_are_easy_to_misread(rng):
    x = rng.random(300)
    table = pd.DataFrame(
        {
            "late": pd.Series([None] * 150 + x[150:].tolist(), dtype=object),
            "month": pd.period_range("2000", periods=300, freq="M"),
            "codes": [f"{code:03d}" for code in rng.integers(50, size=300)],
        }
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert list(plain_fit(table, x).summary_["inputs"].values()) == ["number", "date", "text"]
    with pytest.warns(UserWarning, match="'c' is text that looks like numbers"):
        plain_fit(table.assign(c=["n/a", *(f"{value:.3f}" for value in x[1:])]), x)
    with pytest.warns(UserWarning, match="'c' is text that looks like dates"):
        plain_fit(table.assign(c=pd.date_range("2020", periods=300).astype(str)), x)
    with pytest.raises(TypeError, match="'c' holds values of type list"):
        plain_fit(table.assign(c=[[1, 2]] * 300), x)
    with pytest.raises(ValueError, match="only when X is lazy"):
        plain_fit(table, "late")
    with pytest.raises(ValueError, match="smaller unit"):
        plain_fit(table, 1e-170 * x)


@pytest.mark.usefixtures("small_fits")
def test_held_out_predictions_do_not_betray_outliers_to_the_noise_model(rng):
    X = rng.random((2000, 1))
    y = np.exp(1.5 * X[:, 0]) * rng.gamma(0.2, 5, 2000)
    found = fit(X, y, target_transform=None).predict_distribution(X)
    assert np.mean(found.std**2) == pytest.approx(np.mean((y - found.mean) ** 2), rel=0.25)


@pytest.mark.parametrize("sample", [300, 20_000], ids=["streamed", "all in the sample"])
@pytest.mark.usefixtures("small_fits")
def test_readings_that_share_a_stations_noise_count_as_that_station(rng, sample, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", sample)
    X, station = rng.random((120, 1)), np.arange(120).repeat(10)
    y = observe(rng, observe(rng, 2 * X[:, 0], 0.3)[station], 0.03)
    total = fit(X[station], y, None, station).predict_total(X, 1 / 120)
    assert total.sampling_variance[0] ** 0.5 == pytest.approx(0.3 / 120**0.5, rel=0.25)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.usefixtures("small_fits")
def test_far_values_that_the_inputs_foretell_are_real(rng, robust):
    table = pl.DataFrame({"x": rng.random(600), "rare": np.arange(600) < 45})
    model = fit(table, observe(rng, 400.0 * table["rare"].to_numpy(), 1), robust=robust)
    assert model.predict(table[:45]).mean() == pytest.approx(400, abs=1)
    assert model.summary_["warnings"] == []


def test_rows_on_a_bound_say_nothing_of_rows_unlike_them(rng):
    X = rng.random((100, 1))
    y = np.maximum(observe(rng, 100 * (X[:, 0] - 0.4), 2), 0)
    found = fit(X, y, bounds=(0, None)).predict_distribution([[0.95], [0.1], [-5]])
    lower, upper = found.interval(0.9)
    assert lower[0] > 45
    assert upper[1] < 3 < 30 < upper[2]


def test_weighted_whole_numbers_at_distinct_places_are_copies(rng):
    X = rng.random((150, 3))
    X = np.vstack([X, X[:50]])
    model = plain_fit(X, np.round(observe(rng, wavy(X), 1)), rng.integers(5, 30, 200))
    assert model._ensembles[0].outcome.effective_n < 250


@pytest.mark.usefixtures("small_fits")
def test_missing_values_are_noise_that_rows_do_not_share(rng):
    x = rng.random(2000)
    y = observe(rng, 10 * x, 0.2)
    x[:200] = np.nan
    found = fit(x[:, None], y).predict_distribution([[np.nan], [0.5]])
    assert_allclose(found.noise_variance, [100 / 12, 0.04], rtol=0.4)
    assert found.bias_variance[0] < 0.05 * found.noise_variance[0]
