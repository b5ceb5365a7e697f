"""The estimators as citizens of scikit-learn."""

import numpy as np
import pytest
from cases import plain
from mapie.regression import SplitConformalRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from small_budget import shrink_efforts

from elmvar import ClassicELM, ELMClassifier, ELMRegressor
from elmvar.metrics import coverage

pytestmark = pytest.mark.filterwarnings("ignore:(Too few|On held-out rows)")
ESTIMATORS = [ClassicELM(), ELMRegressor(), ELMClassifier()]


@pytest.fixture(autouse=True)
def small_fits(monkeypatch):
    shrink_efforts(monkeypatch)


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_pipelines_searches_and_mapie():
    case, model = plain(np.random.default_rng(0), 500), ELMRegressor(random_state=0)
    assert cross_val_score(make_pipeline(StandardScaler(), model), case.X, case.y, cv=2).min() > 0.9
    search = GridSearchCV(model, {"n_neurons": [2, 100]}, cv=2).fit(case.X, case.y)
    assert search.best_params_ == {"n_neurons": 100}
    wrapped = SplitConformalRegressor(model, confidence_level=0.9, prefit=False)
    wrapped.fit(case.X[:250], case.y[:250]).conformalize(case.X[250:], case.y[250:])
    bounds = wrapped.predict_interval(case.X_new)[1][..., 0]
    assert 0.85 < coverage(case.y_new, *bounds.T) < 0.95
