"""Forecasts beside the seasonal naive one, on simulated series."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from elmvar import ELMRegressor, backtest, evaluate, load

DAYS, HORIZON = 70, 7


@pytest.fixture(scope="module")
def shops():
    day, size = np.tile(np.arange(DAYS), 2), np.repeat([1, 100], DAYS)
    y = size * (10 + day % 7 + np.random.default_rng(0).normal(0, 0.3, 2 * DAYS))
    dates = [date(2024, 1, 1) + timedelta(int(d)) for d in day]
    rows = pl.DataFrame({"shop": np.repeat(["a", "b"], DAYS), "date": dates, "y": y})
    return rows.with_columns(day=day, naive=pl.col("y").shift(7).over("shop"))


def forecaster(**settings):
    usual = {"time": "date", "series": "shop", "horizon": HORIZON}
    return ELMRegressor(2, 8, effort="quick", random_state=0, **usual | settings)


def fit(rows):
    return forecaster().fit(rows["shop", "date"], rows["y"])


@pytest.fixture(scope="module")
def fits(shops):
    return {cut: fit(shops.filter(pl.col("day") < cut)) for cut in (56, 63)}


def test_a_backtest_matches_a_loop_of_fits(shops, fits):
    shuffled = shops.sample(fraction=1, shuffle=True, seed=0)
    evaluation = backtest(forecaster(), shuffled["shop", "date"], shuffled["y"], windows=2)
    parts = []
    for cut, model in fits.items():
        rows = shops.filter(pl.col("day").is_between(cut, cut + HORIZON - 1))
        parts += [
            rows.with_columns(
                mean=model.predict(rows["shop", "date"]), lead=pl.col("day") - cut + 1
            )
        ]
    errors = [((pl.col(name) - pl.col("y")) ** 2).mean().sqrt() for name in ("mean", "naive")]
    for key, column in (("lead", "lead"), ("series", "shop")):
        expected = pl.concat(parts).group_by(column).agg(errors).sort(column).rows()
        table = evaluation.to_dict()[f"by_{key}"]
        assert [row[key] for row in table] == [row[0] for row in expected]
        found = [(row["rmse"], row["naive_rmse"]) for row in table]
        np.testing.assert_allclose(found, [row[1:] for row in expected], rtol=1e-5)
    assert "By series" in str(evaluation)
    assert all(title in evaluation._repr_html_() for title in ("The forecasts", "By lead"))


def test_a_forecast_that_loses_to_the_last_season_fails(shops, fits, tmp_path):
    fits[56].save(tmp_path / "m.elm")
    model = load(tmp_path / "m.elm")
    week = shops.filter(pl.col("day").is_between(56, 62))
    model.partial_fit(week["shop", "date"], week["y"])
    later = shops.filter(pl.col("day") >= 63)
    mean, naive = model.predict(later["shop", "date"]), later["naive"].to_numpy()
    for share, status in ((0.6, "failed"), (0.4, "passed")):
        y = mean + share * (naive - mean)
        findings = evaluate(model, later["shop", "date"], y).to_dict()["findings"]
        (finding,) = (f for f in findings if f["check"] == "seasonal_naive")
        assert finding["status"] == status
        assert finding["figures"]["ratio"] == pytest.approx(share / (1 - share))


@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_one_spell_that_favours_a_constant_fails_no_sound_forecast():
    X = np.arange(180.0)[:, None]
    y = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=180)) + 50
    model = forecaster(time=0, series=None, horizon=30).fit(X[:150], y[:150])
    # Its last spell is moved to lie a little nearer to the training average than to the forecast.
    later = y[150:] - y[150:].mean() + y[:150].mean()
    evaluation = evaluate(model, X[150:], later + (later - model.predict(X[150:])).mean() / 2)
    (finding,) = (f for f in evaluation.to_dict()["findings"] if f["check"] == "constant")
    assert finding["figures"]["worse"] and finding["status"] == "caution"


@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_a_window_never_sees_its_past_only_inputs():
    y = np.random.default_rng(0).normal(size=80)
    estimator = forecaster(time=0, series=None, past_only=[1])
    result = backtest(estimator, np.column_stack([np.arange(80), y]), y, windows=1).to_dict()
    assert result["targets"][0]["rmse"] > 0.5 * y[-HORIZON:].std()


@pytest.mark.parametrize(
    ("settings", "windows", "words"),
    [({"horizon": None}, 2, "time and horizon"), ({}, 9, "70 steps, too few for 9 windows")],
)
def test_a_backtest_that_cannot_be_made(shops, settings, windows, words):
    with pytest.raises(ValueError, match=words):
        backtest(forecaster(**settings), shops["shop", "date"], shops["y"], windows)
