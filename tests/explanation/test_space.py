"""A space, from Python and from flags, gives rows that the model codes as the space does."""

import datetime as dt
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from elmvar import ELMRegressor
from elmvar.cli.options import read_space
from elmvar.data.space import Space
from elmvar.io.columns.notes import Reading

SPACE = {
    "x": (-1, 2),
    "soil": ["clay", "sand"],
    "wet": [False, True],
    "day": ("2024-01-01", dt.date(2024, 1, 3)),
}
UNIT = np.vstack([np.zeros(4), np.ones(4), np.random.default_rng(0).random((200, 4))])


@pytest.fixture(scope="module")
def model():
    days = pd.date_range("2024-01-01", periods=30)
    X = pd.DataFrame(
        {"x": np.arange(30.0), "soil": ["clay", "sand"] * 15, "wet": days.day > 9, "day": days}
    )
    return ELMRegressor(2, 8, random_state=0).fit(X, X.x)


def test_rows_are_coded_as_the_model_codes_them(model):
    space = Space.of(SPACE, model._layout)
    table = space.table(UNIT)
    np.testing.assert_array_equal(next(model._coded(table)), space.coded(UNIT))
    assert table.iloc[0].tolist() == [-1, "clay", False, pd.Timestamp("2024-01-01")]
    assert table.iloc[1].tolist() == [2, "sand", True, pd.Timestamp("2024-01-03")]
    assert table.day.value_counts().min() > 50  # three whole days, equally likely


def test_a_distribution_is_sampled_by_its_quantiles(model):
    space = Space.of(SPACE | {"x": stats.norm(5, 2)}, model._layout, distributions=True)
    assert space.coded(np.full((1, 4), stats.norm.cdf(1)))[0, 0] == pytest.approx(7)
    assert np.isfinite(space.coded(UNIT)).all()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (SPACE | {"x": (2, 1)}, "'x' must run from a low value"),
        (SPACE | {"x": (0, np.nan)}, "'x' must run from a low value"),
        (SPACE | {"x": (0, np.inf)}, "must be finite"),
        (SPACE | {"x": (0, 1, 2)}, "Levels go in a list"),
        (SPACE | {"x": []}, "is empty"),
        (SPACE | {"x": ["a"]}, "'x'"),
        (SPACE | {"x": stats.norm()}, "not a distribution"),
        (SPACE | {"soil": ("clay", "sand")}, "no range"),
        (SPACE | {"day": ("May", "June")}, "takes dates"),
        (SPACE | {"soyl": ["clay"]}, "Did you mean 'soil'"),
        ({"x": (0, 1)}, "lacks 'soil', 'wet', 'day'"),
        ([(0, 1)], "1 entries"),
        ("x", "space must be a list"),
    ],
)
def test_a_bad_space_is_explained(model, space, message):
    with pytest.raises(ValueError, match=message):
        Space.of(space, model._layout)


COLUMNS = SimpleNamespace(
    inputs={
        "a=b": Reading("number"),
        "soil": Reading("text", spellings=("Clay", "Sand")),
        "wet": Reading("boolean"),
        "day": Reading("date"),
    }
)


def test_flags_become_a_space():
    ranges = ["a=b=-1e3:25%", "DAY=2024-01-01 06:30:2024-01-02T12:00"]
    assert read_space(COLUMNS, ranges, ["soil=clay, Sand", "wet=yes"]) == {
        "a=b": (-1000, 0.25),
        "day": (dt.datetime(2024, 1, 1, 6, 30), dt.datetime(2024, 1, 2, 12)),
        "soil": ["Clay", "Sand"],
        "wet": [True],
    }


@pytest.mark.parametrize(
    ("ranges", "levels", "message"),
    [
        (["day"], [], "Write --range NAME=LOW:HIGH"),
        (["a=b=1"], [], "takes two numbers"),
        (["a=b=0:inf"], [], "takes two numbers"),
        (["soil=0:1"], [], "--levels"),
        (["depth=0:1"], [], "depth"),
        ([], ["wet=perhaps"], "yes or no"),
        (["a=b=0:1"], ["a=b=2"], "twice"),
    ],
)
def test_bad_flags_are_explained(ranges, levels, message):
    with pytest.raises(ValueError, match=message):
        read_space(COLUMNS, ranges, levels)
