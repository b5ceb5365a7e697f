"""A guard on accuracy, with real data that scikit-learn ships."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import KFold

from elmvar import ELMRegressor
from elmvar.metrics import coverage, interval_score


def first_column_from_the_rest(load):
    table = load().data
    return table[:, 1:], table[:, 0]


# The interval scores and RMSEs are those of commit d5007b0.
@pytest.mark.parametrize(
    ("data", "released"),
    [
        (load_diabetes(return_X_y=True), (220.8, 55.00)),
        (first_column_from_the_rest(load_wine), (2.289, 0.5386)),
        (first_column_from_the_rest(load_breast_cancer), (0.2326, 0.06044)),
    ],
    ids=["diabetes", "alcohol in wine", "radius of cell nuclei"],
)
@pytest.mark.calibration
def test_scores_are_no_worse_than_the_release(data, released):
    (X, y), found = data, np.empty((3, len(data[1])))
    for train, test in KFold(3, shuffle=True, random_state=0).split(X):
        result = ELMRegressor(random_state=0).fit(X[train], y[train]).predict_distribution(X[test])
        found[:, test] = [result.mean, *result.interval(0.9)]
    scores = [interval_score(y, *found[1:]), np.sqrt(np.mean((found[0] - y) ** 2))]
    assert np.all(np.divide(scores, released) < 1.05), scores
    assert 0.86 < coverage(y, *found[1:]) < 0.96
