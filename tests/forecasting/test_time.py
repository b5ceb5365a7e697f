"""``time``, and dates beyond the training period without it, on simulated series."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import elmvar
from elmvar import ELMRegressor
from elmvar.metrics import coverage

START = np.datetime64("2015-01-01")


def model(time="date", **settings):
    return ELMRegressor(2, 16, time=time, effort="quick", random_state=0, **settings)


def weather(rng, count):
    return lfilter([0.6], [1, -0.8], rng.normal(size=count))


def test_a_trend_and_a_season_are_carried_on(tmp_path):
    days = 7 * np.arange(330)
    truth = days / 100 + 3 * np.sin(2 * np.pi * days / 365.25)
    y = truth + 0.4 * weather(np.random.default_rng(0), 330)
    X = pl.DataFrame({"date": START + days}).with_columns(year=pl.col("date").dt.year())
    fitted = model().fit(X[:260], y[:260])
    predicted = fitted.predict_distribution(X[260:])
    assert np.abs(predicted.mean - truth[260:]).max() < 1
    assert coverage(y[260:], *predicted.interval(0.9)) > 0.8
    assert predicted.std[0] < predicted.std[10] < predicted.std[-1]
    assert (
        y[-1] < fitted.predict(pl.DataFrame({"date": [(START + 10**5).item()], "year": 2288})) < 100
    )
    # Weeks err together, so their total is less certain than their variances alone would say.
    total = fitted.predict_total(X[270:280])
    assert total.std[0] ** 2 > 2 * np.sum(predicted.std[10:20] ** 2)
    fitted.save(tmp_path / "series.elm")
    assert_array_equal(
        elmvar.load(tmp_path / "series.elm").predict_total(X[270:280]).std, total.std
    )


def test_the_default_terms_learn_the_inputs_effects_under_a_trend():
    rng = np.random.default_rng(8)
    days, (a, b) = np.arange(300), rng.random((2, 300))
    truth = days / 100 + 2 * np.sin(7 * a) * b
    y, X = rng.normal(truth, 0.2), pl.DataFrame({"date": START + days, "a": a, "b": b})
    fitted = ELMRegressor(time="date", effort="quick", random_state=0).fit(X[:250], y[:250])
    predicted = fitted.predict_distribution(X[250:])
    assert np.abs(predicted.mean - truth[250:]).mean() < 0.2
    assert coverage(y[250:], *predicted.interval(0.9)) > 0.8


def test_the_last_weeks_weather_is_not_carried_on():
    y = weather(np.random.default_rng(1), 200)
    y[-8:] += np.linspace(0, 3, 8)
    fitted = model(0).fit(np.arange(200.0)[:, None], y)
    soon, later, absurd = fitted.predict([[200], [260], [1e12]])
    assert soon > 1 and abs(later) < 1 and abs(absurd) < 1


def test_a_season_is_found_in_numbers_that_are_no_dates():
    steps = np.arange(144)
    truth = np.exp(0.01 * steps + 0.2 * np.sin(2 * np.pi * steps / 12) + 0.1 * (steps % 12 == 11))
    y = truth * np.random.default_rng(2).lognormal(0, 0.02, 144)
    assert_allclose(
        model(0).fit(steps[:120, None], y[:120]).predict(steps[120:, None]), truth[120:], 0.08
    )


@pytest.mark.parametrize("coordinates", [None, ("east", "north")])
def test_each_station_keeps_its_own_level(coordinates):
    rng = np.random.default_rng(3)
    station, day = np.indices((6, 60)).reshape(2, -1)
    truth = rng.normal(0, 2, 6)[station] + (station == 0) * day / 10
    columns = (
        dict(zip(coordinates, rng.random((2, 6))[:, station], strict=True))
        if coordinates
        else {"station": np.array(list("abcdef"))[station]}
    )
    X, past = pl.DataFrame({"date": START + day, **columns}), day < 55
    fitted = model(coordinates=coordinates).fit(X.filter(past), rng.normal(truth, 0.2)[past])
    assert fitted.summary_["targets"][0]["chosen"]["forecast"]["series"] == 6
    assert np.abs(fitted.predict(X.filter(~past)) - truth[~past]).max() < 0.8


@pytest.mark.calibration
def test_each_station_keeps_its_own_season():
    rng = np.random.default_rng(5)
    station, month = np.indices((8, 60)).reshape(2, -1)
    east, north = rng.random((2, 8))[:, station]
    truth = 10 * north + (2 + 10 * east) * np.sin(month * np.pi / 6)
    dates = (START.astype("M8[M]") + month).astype("M8[D]")
    X, past = pl.DataFrame({"east": east, "north": north, "date": dates}), month < 48
    fitted = ELMRegressor(time="date", coordinates=(0, 1), effort="quick", random_state=0)
    fitted.fit(X.filter(past), rng.normal(truth, 0.3)[past])
    assert np.abs(fitted.predict(X.filter(~past)) - truth[~past]).mean() < 0.3


def test_a_spike_in_the_last_reading_is_no_sure_new_level():
    y, steps = np.random.default_rng(6).normal(size=100), np.arange(120.0)[:, None]
    y[-1] = 30
    with pytest.warns(UserWarning) as caught:
        screened = model(0).fit(steps[:100], y)
    assert "'y' is 30" in str(caught[0].message)
    assert np.abs(screened.predict(steps[100:])).max() < 0.5
    with warnings.catch_warnings(action="ignore"):
        learnt = model(0, robust=False).fit(steps[:100], y)
    lower, upper = learnt.predict_distribution(steps[100:]).interval(0.9)
    assert lower.max() < -1 and upper.min() > 1


def test_a_log_forecast_starts_from_the_last_reading():
    y = np.exp(np.random.default_rng(7).normal(0, 0.1, 200).cumsum())
    fitted = model(0, target_transform="log").fit(np.arange(200.0)[:, None], y)
    assert fitted.predict([[200]])[0] == pytest.approx(y[-1], rel=0.08)


def test_without_the_setting_later_dates_are_sane_and_warned_of():
    y = np.exp(weather(np.random.default_rng(4), 500))
    X = pl.DataFrame({"date": START + np.arange(600)})
    with pytest.warns(UserWarning, match="time='date'"):
        fitted = model(None).fit(X[:500], y)
    with pytest.warns(UserWarning, match="time='date'"):
        predicted = fitted.predict_distribution(X[500:])
    assert y.min() < predicted.mean.min() and predicted.mean.max() < y.max()
    assert predicted.extrapolating[-1]


def test_a_single_date_is_named():
    with pytest.raises(ValueError, match="'date' holds a single date"):
        model().fit(pl.DataFrame({"date": START + np.zeros(9, int), "a": range(9)}), range(9))
