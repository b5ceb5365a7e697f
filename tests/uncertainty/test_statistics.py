"""The statistics of errors, on made-up errors whose distribution is known. No model is fitted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

from elmvar.uncertainty.distribution import LOG_STDS
from elmvar.uncertainty.noise import Mixture, correlated_probes
from elmvar.uncertainty.shape import bound_mass, lattice, limits, observed_shape, tail_shares

SHARES = np.array([0.05, 0.5, 0.95])


def evenly(law, n):
    """A sample with no sampling error."""
    return law.ppf(np.arange(1, n + 1) / (n + 1))


@pytest.mark.parametrize("law", [stats.norm(), stats.t(3), stats.expon(-1)])
def test_the_shape_has_the_errors_quantiles(law):
    shape = observed_shape(evenly(law, 4000), np.ones(4000), 4000)
    assert_allclose(shape.error_at(stats.norm.ppf(SHARES)), law.ppf(SHARES), atol=0.02)


def test_beyond_the_rows_the_tail_is_students_with_their_mean_size():
    law = stats.t(12)
    errors = evenly(law, 200)
    scale = np.abs(errors).mean() / law.expect(abs)
    far = observed_shape(errors, np.ones(200), 200).error_at(np.array(4.0))
    assert far == pytest.approx(scale * law.ppf(stats.norm.cdf(4)), rel=0.01)


def test_intervals_from_few_errors_hold_their_level_on_average():
    held = []
    for errors in np.random.default_rng(0).normal(size=(300, 20)):
        ends = observed_shape(errors, np.ones(20), 20).error_at(stats.norm.ppf([0.05, 0.95]))
        held.append(np.diff(stats.norm.cdf(ends)))
    assert np.mean(held) == pytest.approx(0.9, abs=0.02)


def test_a_long_left_tail_adds_little_to_the_mean_of_the_exponential():
    """For the log of an exponential variable, E[exp(s·error)] is Γ(1 + s)·exp(γs)."""
    shares = tail_shares(np.log(evenly(stats.expon(), 20_000)), np.ones(20_000), 20_000)
    s = LOG_STDS[LOG_STDS < 5]  # beyond that, the largest of the errors decides
    exact = (gammaln(1 + s) + np.euler_gamma * s) / (s**2 / 2)
    assert_allclose(shares[: len(s)], np.minimum(exact, 1), atol=0.01)


def test_the_chance_of_lying_on_a_bound():
    centre = np.linspace(0, 1, 5000)
    on_bound = np.random.default_rng(0).random(5000) < centre
    places, mass = bound_mass(centre, on_bound, np.ones(5000), 5000, rising=True)
    assert_allclose(np.interp([0.2, 0.5, 0.8], places, mass), [0.2, 0.5, 0.8], atol=0.08)
    assert bound_mass(centre, centre < 0.0005, np.ones(5000), 5000, rising=False) is None


@pytest.mark.parametrize(
    ("values", "error", "expected"),
    [
        ([1, 3, 5], 1, (2, 1)),
        ([0, 0.1, 0.3], 0.1, (0.1, 0)),
        ([1, 3, 5], 0.001, (0, 0)),
        ([0, 1, np.pi], 1, (0, 0)),
    ],
)
def test_steps_need_a_grid_and_errors_that_reach_across_it(values, error, expected):
    assert lattice(np.repeat(values, 10), np.full(30, error)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "step", "std", "expected"),
    [
        (evenly(stats.norm(10), 300), 0, 1, [None, None]),
        (evenly(stats.norm(10), 300).clip(max=11), 0, 1, [None, 11]),
        (evenly(stats.expon(), 300), 0, 1, [0, None]),
        (np.repeat([21.0, 22, 23], 100), 1, 1, [21, 23]),
        (np.repeat([21.0, 22, 23], 100), 1, 0.1, [None, None]),
    ],
    ids=["a bell", "a pile", "never negative", "a score", "only the inputs end"],
)
def test_limits(y, step, std, expected):
    assert limits(y, np.ones(300), step, lambda value: (value - y) / std) == expected


def test_the_weight_variance_is_that_of_each_terms_mean():
    predictions = np.random.default_rng(0).normal(size=(7, 5))
    moments = Mixture.of([3, 4], np.array([0.25, 0.75])).moments(predictions, np.zeros(5))
    first, second = predictions[:3], predictions[3:]
    assert_allclose(moments.centre, 0.25 * first.mean(0) + 0.75 * second.mean(0))
    expected = 0.25**2 * first.var(0, ddof=1) / 3 + 0.75**2 * second.var(0, ddof=1) / 4
    assert_allclose(moments.weight_variance, expected)


def test_probes_are_correlated_within_a_group_only():
    probes = correlated_probes(np.arange(3.0)[:, None], np.array([[0.0], [0], [1]]), 0.6, 4096)
    assert_allclose(probes @ probes.T / 4096, [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]], atol=0.05)
