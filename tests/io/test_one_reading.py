"""Python and the command line read one value in one way, whichever of them fitted the model."""

from datetime import timedelta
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
