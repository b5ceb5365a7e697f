"""Prediction's methods, and the scores."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import problem
from scipy.stats import norm

from elmvar import ClassicELM, ELMRegressor
from elmvar.metrics import coverage, crps, interval_score
from elmvar.uncertainty.shape import observed_shape

X, Y, X_NEW, *_ = problem(0, n=200)


@pytest.fixture(scope="module")
def gaussian():
    return ClassicELM(4, 15, random_state=0).fit(X, Y).predict_distribution(X_NEW)


def test_classic_intervals_are_gaussian(gaussian):
    for kind, std in (("prediction", gaussian.std), ("confidence", gaussian.model_variance**0.5)):
        law = norm(gaussian.mean, std)
        assert_allclose(gaussian.interval(0.8, kind), law.interval(0.8))
        assert_allclose(gaussian.quantile([0.01, 0.6], kind), law.ppf([[0.01], [0.6]]))
        assert_allclose(gaussian.exceedance(0.3, kind), law.sf(0.3), atol=1e-12)
    outside = ((X.min(axis=0) > X_NEW) | (X.max(axis=0) < X_NEW)).any(axis=1)
    assert gaussian.extrapolating.tolist() == outside.tolist()
    assert not gaussian.bias_variance.any()


def test_calibrated_quantiles_and_probabilities_agree():
    found = ELMRegressor(random_state=0).fit(X, Y).predict_distribution(X_NEW)
    shares = [0.01, 0.2, 0.5, 0.97]
    for kind in ("prediction", "confidence"):
        for share, value in zip(shares, found.quantile(shares, kind), strict=True):
            assert_allclose(found.exceedance(value, kind), 1 - share)
    assert (found.exceedance(np.inf) == 0).all()


@pytest.mark.parametrize("level", [90, 0, -0.1, 1, np.nan, "0.9"])
def test_a_bad_level_names_the_range(gaussian, level):
    for ask in (gaussian.interval, gaussian.quantile):
        with pytest.raises(ValueError, match="between 0 and 1"):
            ask(level)


def test_other_bad_arguments(gaussian):
    with pytest.raises(ValueError, match="kind must be one of"):
        gaussian.interval(0.9, kind="credible")
    with pytest.raises(ValueError, match=r"broadcasts to \(30,\)"):
        gaussian.exceedance([1, 2])
    with pytest.raises(dataclasses.FrozenInstanceError):
        gaussian.mean = 0


def test_to_frame(gaussian):
    frame = gaussian.to_frame()
    assert list(frame.columns)[:-2] == [f.name for f in dataclasses.fields(gaussian)][:8]
    assert_allclose(gaussian.to_frame(0.8)[["lower", "upper"]].T, gaussian.interval(0.8))
    assert_allclose(frame["std"], gaussian.std)


def test_the_shape_follows_each_tail():
    errors = np.random.default_rng(0).exponential(size=20_000) - 1
    shape = observed_shape(errors, np.ones(20_000), 20_000)
    shares = np.array([0.02, 0.5, 0.98])
    assert_allclose(shape.error_at(norm.ppf(shares)), -np.log(1 - shares) - 1, atol=0.06)


def test_crps_matches_the_normal_formula(gaussian):
    y = np.random.default_rng(0).normal(gaussian.mean, 2 * gaussian.std)
    z = (y - gaussian.mean) / gaussian.std
    exact = gaussian.std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    assert crps(y, gaussian) == pytest.approx(exact.mean(), rel=1e-3)


def test_coverage_and_interval_score():
    y, lower, upper = [[0, 5], [-1, 1], [1, 1]], np.zeros((3, 2)), np.ones((3, 2))
    assert_allclose(coverage(y, lower, upper), [2 / 3, 2 / 3])
    assert_allclose(interval_score(y, lower, upper, 0.9), [1 + 20 / 3, 1 + 80 / 3])
    with pytest.raises(ValueError, match="lower is above upper"):
        coverage(y, upper, lower)
    with pytest.raises(ValueError, match="shape"):
        coverage([1, 2, 3], lower, upper)
