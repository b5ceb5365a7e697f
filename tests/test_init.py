"""The initialisers draw from exactly the stated ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

from elmvar import ClassicELM
from elmvar.init import ActivationAware, EvenlySpaced, Fixed, Normal, Uniform

LOW, HIGH = 30.0, 34.0


def drawn(init, activation="sigmoid", X=((LOW,), (31.0,), (HIGH,)), size=(40, 100)):
    """Raw weights (neurons, d) and biases, over all members."""
    model = ClassicELM(*size, activation=activation, init=init, alpha=1, random_state=0)
    members = model.fit(X, np.arange(len(X)))._ensembles[0].members
    weights = np.concatenate([member.layer.weights[0] for member in members])
    return weights[:, :-1], weights[:, -1]


def on_unit_interval(*arguments, **options):
    weights, biases = drawn(*arguments, **options)
    return weights[:, 0] * (HIGH - LOW), biases + weights[:, 0] * LOW


def assert_uniform(values, low, high):
    position = (values - low) / (high - low)
    assert -1e-9 <= position.min() < 0.005
    assert 0.995 < position.max() <= 1 + 1e-9
    assert kstest(position, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
@pytest.mark.parametrize("q", [0.5, 0.9])
def test_table_1_sigmoid(activation, q):
    a, b = on_unit_interval(ActivationAware(7, q), activation)
    assert_uniform(a, -7, 7)
    low = np.where(a >= 0, -np.log(q / (1 - q)) - a, -np.log(q / (1 - q)))
    high = np.where(a >= 0, -np.log((1 - q) / q), -np.log((1 - q) / q) - a)
    assert_uniform(b, low, high)


@pytest.mark.parametrize("activation", ["gaussian", "triangular"])
def test_table_1_bumps(activation):
    a, b = on_unit_interval(ActivationAware(10, q=0.9), activation)
    assert_uniform(a, 0, 10)
    assert_uniform(b, -a, 0)


def test_table_1_hard_limit():
    a, b = on_unit_interval(ActivationAware(10), "hard-limit")
    assert set(a) == {-1, 1}
    assert abs(a.mean()) < 0.05
    assert_uniform(b[a == 1], -1, 0)
    assert_uniform(b[a == -1], 0, 1)


def test_table_1_sine():
    a, b = on_unit_interval(ActivationAware(30), "sine")
    assert_uniform(a, 0, 30)
    assert_uniform(b, 0, 2 * np.pi)


@pytest.mark.parametrize("activation", ["relu", "multiquadric"])
def test_the_bend_is_inside_the_data(activation):
    a, b = on_unit_interval(ActivationAware(), activation)
    assert_uniform(-b / a, 0, 1)


def test_with_several_inputs_each_neuron_passes_through_a_row():
    X = np.random.default_rng(0).random((30, 4)) * [1, 100, 0.01, 0] + 5
    weights, biases = drawn(ActivationAware(6), "gaussian", X)
    assert np.abs(X @ weights.T + biases).min(axis=0).max() < 1e-9
    assert not weights[:, 3].any()
    assert_uniform((weights * np.ptp(X, axis=0))[:, :3].ravel(), -2, 2)


def test_evenly_spaced():
    a, b = on_unit_interval(EvenlySpaced(5), "gaussian", size=(1, 11))
    assert_allclose(a, 5)
    assert_allclose(-b / a, np.linspace(0, 1, 11), atol=1e-12)
    a, b = on_unit_interval(EvenlySpaced(), "hard-limit", size=(1, 6))
    assert_array_equal(a, [1, -1] * 3)
    assert_allclose(-b / a, np.linspace(0, 1, 6), atol=1e-12)


def test_blind_initialisers():
    weights, biases = drawn(Uniform((-3, 1), (0, 2)))
    assert_uniform(weights[:, 0], -3, 1)
    assert_uniform(biases, 0, 2)
    assert kstest(np.append(*drawn(Normal(2))) / 2, "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Uniform(weights=1), "must be a pair"),
        (lambda: Uniform(biases=(1, 0)), "high end of biases"),
        (lambda: Normal(0), "scale must be"),
        (lambda: ActivationAware(q=1), "at least 0.5 and below 1"),
        (lambda: ActivationAware(-1), "max_slope must be"),
        (lambda: EvenlySpaced(np.inf), "slope must be"),
        (lambda: Fixed(np.ones((2, 1, 3)), np.ones((3, 2))), "shape"),
        (lambda: Fixed([[[np.nan]]], [[0]]), "finite"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
