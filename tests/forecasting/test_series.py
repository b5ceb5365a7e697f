"""``series``, ``horizon`` and ``past_only``, on simulated series."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import elmvar
from elmvar import ELMRegressor
from elmvar.forecasting.panel import Panel
from elmvar.forecasting.windows import Structural, variogram
from elmvar.metrics import coverage

START, SIX_HOURS = np.datetime64("2015-01-01"), np.timedelta64(6 * 3_600_000, "ms")


def model(time="date", **settings):
    return ELMRegressor(time=time, effort="quick", random_state=0, **settings)


def months(numbers):
    return (START.astype("M8[M]") + numbers).astype("M8[D]")


def test_a_windows_forecast_is_ordinary_kriging_whatever_its_length():
    rng, leads, seasons = np.random.default_rng(7), np.array([1, 2, 9]), (4.0,)
    structural, windows = Structural(12, seasons, rng.normal(size=(1, 9))), rng.normal(size=(3, 12))
    windows[:, 0], windows[1, 7:], windows[2, 3] = 0, np.nan, np.nan
    means, variances, _ = structural.forecast(structural.filled(windows), ~np.isnan(windows), leads)
    for row, window in enumerate(windows):
        lags = np.flatnonzero(~np.isnan(window))
        gamma = variogram(np.arange(30), structural.models[0], seasons)
        system = np.pad(gamma[np.abs(lags[:, None] - lags)], (0, 1), constant_values=1)
        system[-1, -1], right = 0, np.vstack([gamma[lags[:, None] + leads], np.ones(3)])
        weights = np.linalg.solve(system, right)
        assert_allclose(means[row], window[lags] @ weights[:-1])
        if row < 2:  # a filled gap counts as a reading
            scales = variances[row] / np.sum(weights * right, axis=0)
            assert_allclose(scales, scales[0])


@pytest.fixture(scope="module")
def stores():
    """Twenty stores of many sizes, whose levels wander together, with late starts and gaps."""
    rng, (store, month) = np.random.default_rng(0), np.indices((21, 66))
    steps = rng.normal(0, 0.02, store.shape) + rng.normal(0, 0.02, 66)
    level = rng.normal(5, 2, (21, 1)) + steps.cumsum(axis=1) + 0.3 * np.sin(month * np.pi / 6)
    columns = {"store": np.char.add("s", store.astype(str)), "date": months(month)}
    columns["y"] = rng.lognormal(level, 0.02)
    kept = (month >= store) & ((rng.random(store.shape) > 0.05) | (month > 58))
    table = pl.DataFrame({name: values[kept] for name, values in columns.items()})
    new, later = pl.col("store") == "s20", pl.col("date") >= months(60)
    past = table.filter(~new, ~later)
    fitted = model(series="store", horizon=6).fit(past.drop("y"), past["y"])
    return fitted, table.filter(~new, later).sort("store", "date"), table.filter(new)


def test_series_of_many_sizes_are_forecast_with_intervals_that_hold(stores):
    fitted, later, _ = stores
    assert fitted.future().equals(later.drop("y").cast({"date": pl.Datetime}).to_pandas())
    predicted, y = fitted.predict_distribution(fitted.future()), later["y"].to_numpy()
    assert np.abs(predicted.mean / y - 1).mean() < 0.08
    assert coverage(y, *predicted.interval(0.9)) > 0.8 and not predicted.extrapolating.any()
    spread = (predicted.std / predicted.mean).reshape(20, 6).mean(axis=0)
    assert 1.3 * spread[0] < spread[-1] < 0.15
    assert "1 to 6 steps" in str(fitted.summary_["targets"][0])


def test_leads_beyond_the_horizon_are_answered_and_flagged(stores):
    predicted = stores[0].predict_distribution(stores[0].future(30))
    assert_array_equal(predicted.extrapolating, np.tile(np.arange(30) >= 6, 20))
    spread = (predicted.std / predicted.mean).reshape(20, 30).mean(axis=0)
    assert spread[5] < spread[17] < spread[29] < 1


def test_totals_keep_the_correlation_of_leads_and_of_series(stores):
    fitted, later, _ = stores
    X = later.drop("y")
    variances = fitted.predict_distribution(X).std.reshape(20, 6) ** 2
    assert (fitted.predict_total(X, by=X["store"]).std ** 2 > 2 * variances.sum(axis=1)).all()
    total = fitted.predict_total(X[5::6], weights=variances[:, 5] ** -0.5)
    assert 3 * 20 < total.std[0] ** 2 < 15 * 20  # the true correlation gives some 10 * 20


def test_a_new_series_is_forecast_once_it_has_a_past(stores, tmp_path):
    fitted, later, new = stores
    fitted.save(tmp_path / "stores.elm")
    loaded, X = elmvar.load(tmp_path / "stores.elm"), later.drop("y")
    assert loaded.future().equals(fitted.future())
    assert_array_equal(loaded.predict_total(X).std, fitted.predict_total(X).std)
    assert loaded.predict_distribution(new.drop("y")[-6:]).extrapolating.all()
    loaded.partial_fit(new.drop("y")[:-6], new["y"][:-6])
    predicted = loaded.predict_distribution(new.drop("y")[-6:])
    assert_allclose(predicted.mean, new["y"][-6:], 0.2)
    assert not predicted.extrapolating.any() and "s20" in {*loaded.future()["store"]}
    assert_allclose(loaded.predict(X), fitted.predict(X), 1e-5)


def test_a_month_is_the_same_under_any_of_its_days(stores):
    X = stores[1].drop("y")
    at_end = X.with_columns(pl.col("date").dt.month_end())
    assert_array_equal(stores[0].predict(at_end), stores[0].predict(X))


def test_series_that_move_as_one_are_no_surer_for_it():
    rng, (series, step) = np.random.default_rng(0), np.indices((20, 50)).reshape(2, -1)
    y = rng.normal(100 + rng.normal(size=50).cumsum()[step], 0.05)
    fitted = model(1, series=0, horizon=4).fit(np.column_stack([series, step]), y)
    std = fitted.predict_distribution(fitted.future(4)[:4]).std
    assert_allclose(np.log(std), np.log([1, 2, 3, 4]) / 2, atol=0.5)  # of a random walk


@pytest.fixture(scope="module")
def load():
    """Days with a weekly season, which follow the wind of the day before."""
    rng, days = np.random.default_rng(1), np.arange(190)
    wind = rng.normal(size=len(days) + 1)
    y = 100 + 10 * (days % 7 < 5) + wind[:-1] + lfilter([0.2], [1, -0.7], rng.normal(size=190))
    X = pl.DataFrame({"date": START + days, "wind": wind[1:]})
    return model(horizon=2, past_only="wind").fit(X[:150], y[:150]), X[150:], y[150:]


def test_a_past_only_input_is_read_up_to_the_origin_and_no_further(load):
    fitted, X, y = load
    assert_array_equal(fitted.predict(X[:2]), fitted.predict(fitted.future()))
    # Once they are learnt, rows are each forecast from the one before.
    errors = deepcopy(fitted).partial_fit(X, y).predict(X) - y
    assert errors.std() < 0.6  # 1 without the wind


@pytest.mark.parametrize(("place", "reading"), [(3, 1.0), (6, 0.0), (6, 55.0)])
def test_a_bad_reading_is_named_and_passed_over(load, place, reading):
    (clean, fitted), (_, X, y) = (deepcopy(load[0]) for _ in range(2)), load
    with pytest.warns(UserWarning, match=f"is {reading:g}"):
        fitted.partial_fit(X[:7], np.where(np.arange(7) == place, reading, y[:7]))
    assert fitted.future().equals(clean.partial_fit(X[:7], y[:7]).future())
    assert_allclose(fitted.predict(X[7:9]), y[7:9], atol=4)
    std, clean_std = (
        each.partial_fit(X[7:10], y[7:10]).predict_distribution(X[10:12]).std
        for each in (fitted, clean)
    )
    assert (std < 1.3 * clean_std).all()


@pytest.mark.filterwarnings("ignore:.*far from what its series")
def test_a_level_that_has_really_shifted_is_followed(load):
    fitted, X, y = deepcopy(load[0]), load[1], load[2] + 40
    for day in range(2):
        fitted.partial_fit(X[day : day + 1], y[day : day + 1])
    predicted = fitted.predict_distribution(X[2:4])
    assert_allclose(predicted.mean, y[2:4], atol=10)
    assert coverage(y[2:4], *predicted.interval(0.9)) == 1


def test_each_series_keeps_its_own_week_though_a_window_is_shorter(monkeypatch):
    monkeypatch.setattr("elmvar.forecasting.recent._WIDTH", 20)  # as 400 is to quarter-hours
    series, step = np.indices((2, 4 * 56))
    weekend = (step // 4 % 7 == 5) * (20 - 40 * series)
    y = np.random.default_rng(8).normal(100 + 5 * (step % 4) + weekend).ravel()
    X = pl.DataFrame({"s": series.ravel(), "date": (START + step.ravel() * SIX_HOURS)})
    past, day = step.ravel() < 4 * 54, step.ravel() // 4 == 54
    fitted = model(series="s", horizon=4).fit(X.filter(past), y[past])
    assert np.abs(fitted.predict(X.filter(day)) - y[day]).mean() < 6  # 20 without its week


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (pd.date_range("2015", periods=203, freq="bh"), 8),
        (pd.date_range("2015", periods=60, freq="SMS"), 24),
        ((2000 + np.arange(60) / 12).round(2), 1),
    ],
)
def test_uneven_times_are_counted_step_by_step(times, season):
    dated = isinstance(times, pd.Index)
    times = (times - pd.Timestamp(0)) / pd.Timedelta(days=1) if dated else times
    X = np.array(times)[:, None]
    unset = dict.fromkeys(("series", "coordinates", "text", "past_only", "by_series"), ())
    panel = Panel.of(X, np.zeros(len(X)), SimpleNamespace(time=0, dates=(0,) * dated, **unset))
    assert_array_equal(np.diff(panel.steps.numbers(X[:, 0])), 1)
    assert panel.season == season


@pytest.mark.parametrize("settings", [{}, {"horizon": 24}])
def test_a_season_grows_with_the_level(settings):
    t = np.arange(144)
    truth = (100 + 3 * t) * (1 + 0.25 * np.sin(t * np.pi / 6) + 0.1 * np.cos(t * np.pi / 3))
    y, X = np.random.default_rng(2).normal(truth, truth / 50), pl.DataFrame({"date": months(t)})
    predicted = model(**settings).fit(X[:120], y[:120]).predict_distribution(X[120:])
    assert np.mean((predicted.mean / y[120:] - 1) ** 2) ** 0.5 < 0.05
    assert coverage(y[120:], *predicted.interval(0.9)) > 0.75


@pytest.mark.parametrize("settings", [{}, {"horizon": 7}])
def test_the_day_of_the_month_is_learnt(settings):
    X = pl.DataFrame({"date": START + np.arange(185)})
    truth = 50 + 20 * (X["date"].dt.day() == 1).to_numpy()
    fitted = model(**settings).fit(X[:178], np.random.default_rng(3).normal(truth[:178]))
    assert_allclose(fitted.predict(X[178:]), truth[178:], atol=3)


def test_a_date_may_be_in_parts_or_an_index_of_periods():
    t = np.arange(30)
    y = np.random.default_rng(4).normal(10 + 3 * (t % 4 == 3), 0.1)
    parts = pl.DataFrame({"year": 2015 + t // 4, "quarter": 1 + t % 4})
    by_parts = model(["year", "quarter"], horizon=3).fit(parts, y)
    assert by_parts.future().to_numpy().tolist() == [[2022, 3], [2022, 4], [2023, 1]]
    index = pd.DataFrame(index=pd.period_range("2015Q1", periods=30, freq="Q", name="date"))
    by_index = model(horizon=3).fit(index, y)
    assert_allclose(by_index.predict(by_index.future()), [10, 13, 10], atol=0.4)
    assert_allclose(by_parts.predict(by_parts.future()), by_index.predict(by_index.future()))


def test_counts_that_are_mostly_zero_keep_sane_intervals():
    rng, (item, week) = np.random.default_rng(5), np.indices((20, 44)).reshape(2, -1)
    X, y, past = np.column_stack([item, week]), rng.poisson(item**2 / 100), week < 40
    predicted = model(1, series=0, horizon=4).fit(X[past], y[past]).predict_distribution(X[~past])
    lower, upper = predicted.interval(0.9)
    assert lower.min() == 0 and upper.max() < 12 and upper[:4].max() <= 1
    assert coverage(y[~past], lower, upper) > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"series": "half"}, "Two rows are for one series and time, 2015-01-01"),
        ({"series": "store", "horizon": 20}, "horizon of 20 is longer than the record can check"),
        ({"series": "store", "past_only": "store"}, "only one of time, series and past_only"),
        ({"time": None, "horizon": 2}, "set time too"),
    ],
)
def test_what_cannot_be_forecast_is_named(settings, message):
    store, month = np.indices((4, 24)).reshape(2, -1)
    X = pl.DataFrame({"store": store, "half": store // 2, "date": months(month)})
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(X, np.random.default_rng(6).normal(size=96))
