"""``cv`` and ``held_out_``."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, LeaveOneGroupOut, PredefinedSplit, TimeSeriesSplit

from elmvar import ELMRegressor

RNG = np.random.default_rng(0)
GROUPS = np.arange(120) // 10
X = np.column_stack([GROUPS + RNG.normal(0, 0.02, 120), RNG.random(120)])
Y = RNG.normal(0, 1, 12)[GROUPS] + RNG.normal(0, 0.05, 120)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def fitted(cv=None, y=Y, **arguments):
    return ELMRegressor(2, 32, effort="quick", cv=cv, random_state=0).fit(X, y, **arguments)


def test_the_predictions_belong_to_their_positions(monkeypatch):
    monkeypatch.setattr("elmvar.estimators.regressor.SAMPLE_ROWS", 80)
    monkeypatch.setattr("elmvar.data.survey.block_rows", lambda floats: 25)
    y, weight = np.column_stack([X[:, 1], X[:, 0]]), np.arange(120) % 7 > 0
    positions, found = fitted(y=y, sample_weight=weight).held_out_
    assert len(positions) == 80 and weight[positions].all() and np.all(np.diff(positions) > 0)
    assert np.all(np.abs(found.mean - y[positions]).mean(axis=0) < 0.05 * y.std(axis=0))


@pytest.mark.parametrize("cv", [KFold(2), KFold(12), LeaveOneGroupOut()], ids=str)
def test_rows_that_the_splitter_keeps_together_cannot_vouch_for_each_other(cv):
    model = fitted(cv, groups=GROUPS if isinstance(cv, LeaveOneGroupOut) else None)
    scores = model.summary_["targets"][0]["held_out"]
    assert scores["r2"] < 0.3 and type(cv).__name__ in scores["method"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((model.held_out_[1].mean - Y) ** 2)))


def test_a_splitter_that_trains_on_the_past_is_followed_to_the_letter():
    changed = Y + 5 * (np.arange(120) >= 80)
    one, other = (fitted(TimeSeriesSplit(2), y).held_out_ for y in (Y, changed))
    assert_array_equal(one.positions, np.arange(40, 120))
    assert_array_equal(one.prediction.mean, other.prediction.mean)


def test_one_split_is_enough():
    assert_array_equal(fitted(PredefinedSplit((GROUPS > 8) - 1)).held_out_[0], np.arange(90, 120))


def test_bad_splitters_are_named():
    with pytest.raises(ValueError, match="other rows to test"):
        fitted([(np.arange(100), np.arange(90, 120))])
    with pytest.raises(ValueError, match="rows in memory"):
        ELMRegressor(cv=KFold()).fit(pl.LazyFrame({"a": X[:, 0], "y": Y}), "y")
