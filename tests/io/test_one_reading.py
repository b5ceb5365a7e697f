"""Python and the command line read one value in one way, whichever of them fitted the model."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import elmvar
from elmvar.cli import main

SAVED = Path(__file__).parent / "saved"  # by the first release, from WAITS
HOURS = np.arange(41) / 4
WAITS = pl.DataFrame({"wait": [timedelta(hours=hours) for hours in HOURS], "y": 2 * HOURS})


def by_command(model, data, folder):
    assert main(["predict", str(model), str(data), "-o", str(folder / "out.csv")]) == 0
    return pl.read_csv(folder / "out.csv")["prediction"].to_numpy()


@pytest.mark.parametrize("fitted", ["python", "command-line", "now"])
def test_durations(tmp_path, fitted):
    path = SAVED / f"v1-durations-{fitted}.elm"
    if fitted == "now":
        model = elmvar.ClassicELM(2, 6, random_state=0).fit(WAITS[["wait"]], WAITS["y"])
        model.save(path := tmp_path / "m.elm")
    WAITS.write_parquet(data := tmp_path / "waits.parquet")
    assert_allclose(elmvar.load(path).predict(WAITS[["wait"]]), 2 * HOURS, atol=0.2)
    assert_allclose(by_command(path, data, tmp_path), 2 * HOURS, atol=0.2)
    written = pl.read_csv(tmp_path / "out.csv")[["wait"]]
    written.write_csv(again := tmp_path / "again.csv")
    assert_allclose(by_command(path, again, tmp_path), 2 * HOURS, atol=0.2)


@pytest.mark.parametrize("fitted", ["python", "command-line"])
def test_instants(tmp_path, fitted):
    times = pl.datetime_range(
        datetime(2024, 3, 1), datetime(2024, 3, 5), "1h", time_zone="Asia/Tokyo", eager=True
    )
    rows = pl.DataFrame({"t": times, "y": (times.dt.hour() * np.pi / 12).sin()})
    path, data = tmp_path / "m.elm", tmp_path / "times.csv"
    if fitted == "python":
        elmvar.ELMRegressor(2, 8, random_state=0).fit(rows[["t"]], rows["y"]).save(path)
    else:
        rows.write_csv(data)
        assert main(f"fit {data} --target y --members 2 --neurons 8 -o {path}".split()) == 0
    expected = elmvar.load(path).predict(rows[["t"]])
    elsewhere = times.dt.convert_time_zone("America/Chicago").to_frame("t")
    elsewhere.write_csv(data)
    assert_allclose(elmvar.load(path).predict(elsewhere), expected)
    assert_allclose(by_command(path, data, tmp_path), expected)


def test_a_column_that_was_blank_in_python(tmp_path):
    rows = pl.DataFrame({"a": HOURS, "extra": np.nan})
    model = elmvar.ELMRegressor(2, 8, random_state=0).fit(rows, 2 * HOURS)
    model.save(path := tmp_path / "m.elm")
    rows.with_columns(extra=pl.lit("wet")).write_csv(data := tmp_path / "wet.csv")
    assert_allclose(by_command(path, data, tmp_path), model.predict(rows))
