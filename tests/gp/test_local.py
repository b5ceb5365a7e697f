"""Nearest-neighbour kriging and forecasts from many origins, against dense and literal versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmvar.forecasting.local_level import LevelModel, LocalLevel
from elmvar.gp.covariance import (
    EVERYWHERE,
    ONE_PLACE,
    Component,
    Covariance,
    CovarianceFit,
    SpaceTimeFamily,
)
from elmvar.gp.likelihood import fit
from elmvar.gp.local import Sites

SPACE = Covariance(np.eye(2), (Component(1.0, 0.2, smoothness=1.5),))
SPACE_TIME = Covariance(np.eye(2), (Component(0.7, 0.3, 0.2), Component(0.3, EVERYWHERE, 0.3)))


def dense(covariance, points, noise, targets):
    """The weights, and the covariance of the errors."""
    cross = covariance.between(targets, points)
    weights = cross @ np.linalg.inv(covariance.between(points, points) + np.diag(noise))
    return weights, covariance.between(targets, targets) - weights @ cross.T


@pytest.mark.parametrize("covariance", [SPACE, SPACE_TIME])
def test_with_every_site_it_is_simple_kriging(covariance):
    rng = np.random.default_rng(0)
    points, targets, noise = rng.random((40, 3)), rng.random((200, 3)), rng.uniform(0.05, 0.2, 40)
    sites = Sites(covariance, points, noise, 40, 1.0)
    found, (weights, errors) = sites.at(targets), dense(covariance, points, noise, targets)
    assert_allclose(found.weights.toarray(), weights, atol=1e-7)
    assert_allclose(found.variance, errors.diagonal(), atol=1e-7)

    loadings, halves = sites.loadings(targets, found.weights), (targets < 0.5).T
    totals = np.sum((halves @ loadings.T) ** 2, axis=1)
    assert_allclose(totals**0.5, np.diag(halves @ errors @ halves.T) ** 0.5, rtol=0.25)


def test_nothing_jumps_where_the_neighbours_change():
    rng = np.random.default_rng(1)
    points, values = rng.random((300, 3)) * [1, 1, 0], rng.normal(size=300)
    sites = Sites(SPACE, points, np.full(300, 0.5), 8, 1.0)

    def largest_step(count):
        line = np.linspace([0.1, 0.3, 0], [0.5, 0.5, 0], count)
        return np.abs(np.diff(sites.at(line).weights @ values)).max()

    assert largest_step(8000) < 0.2 * largest_step(800)


def test_the_fit_finds_the_range_the_nugget_and_the_direction():
    rng = np.random.default_rng(2)
    points = rng.random((350, 3)) * [1, 1, 0]
    truth = Covariance(np.diag([0.6, 1 / 0.6]), (Component(4.0, 0.12, smoothness=1.5),))
    matrix = truth.between(truth.stretch(points), truth.stretch(points)) + 0.2 * np.eye(350)
    y = np.linalg.cholesky(matrix) @ rng.normal(size=350)
    family = SpaceTimeFamily(points, [Component(1.0, 0.5)], anisotropic=True)
    best = CovarianceFit.of(fit(family, y, [1.5])[0])
    assert best.covariance.components[0].length == pytest.approx(0.12, rel=0.35)
    assert best.nugget == pytest.approx(0.2, rel=0.4)
    assert_allclose(best.covariance.metric, truth.metric, atol=0.25)


def test_a_forecast_from_an_origin_uses_the_earlier_readings_alone():
    rng = np.random.default_rng(3)
    parts = (Component(1.0, ONE_PLACE, 0.05), Component(2.0, ONE_PLACE, 2.0, time_smoothness=1.5))
    model = LevelModel(Covariance(np.eye(1), parts), 0.1, 1.0)
    times, values, weights = np.sort(rng.random(30)), rng.normal(size=(2, 30)), rng.random((2, 30))
    levels = LocalLevel(times, values, weights, (model,))
    for series, known in ((0, 10), (1, 30)):
        found = levels.forecast(np.array([series]), np.array([0.9]), np.array([known]))
        points = np.column_stack([np.zeros(known), times[:known]])
        noise = 0.1 / weights[series, :known]
        own, errors = dense(model.covariance, points, noise, np.array([[0, 0.9]]))
        assert_allclose(found.mean, own @ values[series, :known], atol=1e-7)
        assert_allclose(found.variance, errors[0], atol=1e-7)
    unseen = levels.forecast(np.array([2]), np.array([0.9]))
    assert_allclose([unseen.mean, unseen.variance], [[0], [3]], atol=1e-5)
