"""Sobol indices of simulated functions whose indices are known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sensitivity import ishigami

from elmvar import ClassicELM, ELMRegressor, sensitivity


def test_ishigami_indices(model_of, monkeypatch):
    simulator = ishigami()
    model = model_of(simulator.function, 3)
    monkeypatch.setattr(
        "elmvar.explanation.sobol._draws",
        lambda _, rows, rng: (np.tile(model.predict(np.vstack(rows))[:, None, None], 200), 0),
    )
    found = sensitivity(model, [(0, 1)] * 3, random_state=0, level=0.99)
    np.testing.assert_allclose([found.first_order, found.total], simulator.indices, atol=0.01)
    lower, upper = np.stack([found.first_order_interval, found.total_interval], axis=1)
    assert np.all((lower <= simulator.indices) & (simulator.indices <= upper))
    assert np.max(upper - lower) < 0.05


def linear(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-4, 4, (n_rows, 3))
    y = 2 * X[:, 0] + X[:, 1] + rng.normal(0, 3, n_rows)
    return ClassicELM(5, 8, random_state=seed).fit(X, y)


def test_intervals_hold_the_truth_and_narrow_with_more_rows():
    held, widths, truth = [], {}, np.array([0.8, 0.2, 0])
    for n_rows, seed in [*((100, seed) for seed in range(8)), (3000, 8)]:
        found = sensitivity(linear(n_rows, seed), [(-3, 3)] * 3, random_state=seed)
        lower, upper = found.total_interval
        held.append((lower <= truth) & (truth <= upper))
        widths[n_rows] = upper[0] - lower[0]
    assert np.mean(held) >= 0.8
    assert widths[3000] < widths[100] / 2


def test_distributions_and_fixed_values():
    model, space = linear(3000, 0), [stats.norm(0, 0.5), {-1, 1}, 0]
    found = sensitivity(model, space, random_state=1)
    assert found.total == pytest.approx([0.5, 0.5, 0], abs=0.08)
    again = sensitivity(model, space, random_state=1)
    np.testing.assert_array_equal(again.total_interval, found.total_interval)
    with pytest.warns(UserWarning, match="does not vary"):
        assert not sensitivity(model, [0, 0, 0]).total.any()
    with pytest.warns(UserWarning, match="unlike the training rows"):
        assert sensitivity(model, [(0, 8), 0, 0]).extrapolating_share == pytest.approx(
            0.5, abs=0.02
        )


def test_each_target_has_its_own_indices(mixed):
    space = {"soil": ["clay", "sand"], "metres": (50, 950), "day": "2024-02-01", "idle": 0.5}
    found = sensitivity(mixed[0], space, random_state=0)
    np.testing.assert_allclose(found.first_order, np.eye(4, 2), atol=0.02)


def test_a_constant_target_among_others_is_named():
    X = np.random.default_rng(0).random((30, 1))
    model = ELMRegressor(noise="none").fit(X, pl.DataFrame({"lift": X[:, 0], "mass": 2.0}))
    with pytest.warns(UserWarning, match="prediction of 'mass' does not vary"):
        assert sensitivity(model, [(0.1, 0.9)]).total[0, 0] > 0.9
