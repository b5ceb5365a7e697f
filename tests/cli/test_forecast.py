"""`elmvar forecast`, on simulated sales."""

import numpy as np
import polars as pl
import pytest

from elmvar.cli import main


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """A model of three stores' months, dated at their ends, and the next three months."""
    rng, (store, month) = np.random.default_rng(0), np.indices((3, 39)).reshape(2, -1)
    folder, offer = tmp_path_factory.mktemp("sales"), rng.integers(2, size=len(store))
    table = pl.DataFrame(
        {
            "store": np.array(["north", "east", "west"])[store],
            "date": (np.datetime64("2021-02") + month).astype("M8[D]") - 1,
            "offer": offer,
            "rain": rng.random(len(store)),
            "units": rng.lognormal(3 + store + offer / 2, 0.03),
        }
    )
    table.filter(month < 36).write_csv(folder / "past.csv")
    flags = "--target units --time date --series store --horizon 3 --past-only rain"
    assert main(["fit", str(folder / "past.csv"), *flags.split(), "-o", str(folder / "m.elm")]) == 0
    return folder / "m.elm", table.filter(month >= 36).sort("store", "date")


def test_the_next_steps_are_written_and_drawn(run, sales, tmp_path):
    model, later = sales
    later.drop("units", "rain").reverse().write_csv("plan.csv")
    table = run("forecast", model, "plan.csv", "--png", "next.png").table
    assert table["store", "date", "offer"].equals(
        later["store", "date", "offer"].cast({"date": str})
    )
    np.testing.assert_allclose(table["prediction"], later["units"], 0.15)
    assert (tmp_path / "next.png").read_bytes().startswith(b"\x89PNG")


def test_a_plan_that_is_absent_short_or_repeated_is_named(run, sales):
    model, later = sales
    later.write_csv("plan.csv")
    pl.concat([later, later[:1]]).write_csv("twice.csv")
    assert "needs 'offer'" in run("forecast", model).err
    assert "such as east, 2024-04-30" in run("forecast", model, "plan.csv", "--steps", 4).err
    assert "two rows for one series and time" in run("forecast", model, "twice.csv").err
