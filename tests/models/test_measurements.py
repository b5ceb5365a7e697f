"""``y_std`` and ``censored``, on simulated rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmvar import ELMRegressor
from elmvar.metrics import coverage

GRID = np.linspace(0, 1, 101)[:, None]


@pytest.fixture(params=[20_000, 150], ids=["all sampled", "beyond the sample"])
def model(request, monkeypatch):
    monkeypatch.setattr("elmvar.estimators.regressor.SAMPLE_ROWS", request.param)
    return ELMRegressor(2, 16, effort="quick", random_state=0)


def test_noisy_rows_count_for_less(model):
    rng = np.random.default_rng(0)
    X, std, truth = rng.random((400, 1)), np.tile([0.05, 1.5], 200), np.sin(5 * GRID[:, 0])
    y = rng.normal(np.sin(5 * X[:, 0]), std)
    plain = np.linalg.norm(model.fit(X, y).predict(GRID) - truth)
    found = model.fit(X, y, y_std=std).predict_distribution(GRID)
    assert np.linalg.norm(found.mean - truth) < plain / 3
    assert np.median(found.noise_variance) ** 0.5 == pytest.approx(0.05, rel=0.3)
    positions, held_out = model.held_out_
    assert 0.84 < coverage(y[positions], *held_out.interval(0.9)) < 0.96


@pytest.mark.parametrize("side", [-1, 1])
def test_limits_are_used_as_limits(model, side):
    rng = np.random.default_rng(1)
    X = rng.random((500, 1))
    y, median = np.exp(-side * rng.normal(3 * X[:, 0], 0.4)), np.exp(-side * 3 * GRID[:, 0])
    limit = np.exp(-side * 1.2)  # beyond it lie four values in ten
    censored = side * (side * y > side * limit)
    found = model.fit(X, np.where(censored, limit, y), censored=censored).predict_distribution(GRID)
    near = GRID[:, 0] > (1.2 - np.log(2)) / 3
    assert_allclose(found.quantile(0.5)[near], median[near], rtol=0.25)


def test_a_slope_goes_on_far_under_the_limit():
    rng = np.random.default_rng(1)
    X = rng.uniform((5, 20), (30, 90), (240, 2))
    y = rng.normal(X @ [2, 0.2])
    model = ELMRegressor(effort="quick", random_state=0).fit(X, y.clip(30), censored=-1 * (y < 30))
    assert_allclose(model.predict([[5.5, 25], [8, 30]]), [16, 22], atol=2.5)


def test_limits_alone_are_refused():
    with pytest.raises(ValueError, match="censored"):
        ELMRegressor().fit(GRID, np.ones(101), censored=-np.ones(101))
