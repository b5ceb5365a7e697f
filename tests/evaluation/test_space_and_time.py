"""The report of a map and of a forecast, on simulated rows."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from elmvar import ELMRegressor
from elmvar.cli import main


@pytest.fixture
def evaluate(tmp_path, capsys):
    def evaluate(train, test, **settings):
        model, data, page = (str(tmp_path / name) for name in ("m.elm", "test.csv", "r.html"))
        fitted = ELMRegressor(effort="quick", random_state=0, **settings)
        fitted.fit(train.drop("z"), train["z"]).save(model)
        test.write_csv(data)
        assert main(["evaluate", model, data, "--json", "--report", page]) == 0
        findings = json.loads(capsys.readouterr().out)["findings"]
        return {f["check"]: f for f in findings}, (tmp_path / "r.html").read_text("utf-8")

    return evaluate


def test_a_patch_of_errors_is_mapped(evaluate):
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform([178, 50], [182, 53], (400, 2)).T
    z = lat + rng.normal(0, 0.1, 400) + (np.arange(400) >= 100) * (lon > 181)
    rows = pl.DataFrame({"lon": (lon + 180) % 360 - 180, "lat": lat, "z": z})
    findings, page = evaluate(rows[:100], rows[100:], coordinates=("lon", "lat"), lonlat=True)
    lags = findings["neighbours"]["figures"]["variogram"]
    assert findings["neighbours"]["status"] == "note"
    assert lags[0]["distance"] < 20 < lags[-1]["distance"] < 200  # km
    assert "Map of the errors" in page
    assert "Variogram of the errors" in page


def test_new_stations_are_no_drift(evaluate):
    rng = np.random.default_rng(0)
    x, y, height = np.repeat(rng.random((3, 46)), [3] * 40 + [40] * 6, axis=1)
    z = height + np.sin(3 * x) + rng.normal(0, 0.2, 360)
    rows = pl.DataFrame({"x": x, "y": y, "height": height, "z": z})
    findings, _ = evaluate(rows[:120], rows[120:], coordinates=("x", "y"), n_members=2, n_neurons=8)
    assert findings["shift"]["status"] == "passed"
    assert findings["shift"]["figures"]["distances"].keys() == {"height"}


@pytest.mark.filterwarnings("ignore:On held-out rows")
def test_errors_that_grow_are_shown_by_lead_time(evaluate):
    days = np.arange(320)
    z = np.random.default_rng(0).normal(10, 1, 320) + 0.1 * np.maximum(days - 199, 0)
    rows = pl.DataFrame({"day": [date(2024, 1, 1) + timedelta(int(d)) for d in days], "z": z})
    findings, page = evaluate(rows[:200], rows[200:], time="day")
    periods = findings["drift"]["figures"]["by_lead_time"]
    assert [period["time"] for period in periods] == pytest.approx(np.arange(8, 120, 15))
    assert periods[0]["coverage"] > 0.5 > periods[-1]["coverage"]
    assert findings["drift"]["status"] == "failed"
    assert "Coverage by lead time" in page
