"""The Gaussian-process algebra, against scikit-learn's kernels and literal formulas."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from elmvar.gp import matern
from elmvar.gp.anova import AnovaCorrelations, anova_kernel
from elmvar.gp.likelihood import Posterior
from elmvar.gp.posterior import JITTER, krige


def sample(n=60, d=3, noise=0.1):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (d, n))
    return x, np.sin(3 * x[0]) + x[1] ** 2 + noise * rng.normal(size=n)


@pytest.mark.parametrize("smoothness", matern.SMOOTHNESS)
def test_kernel_matches_scikit_learn_and_keeps_the_dtype(smoothness):
    x, _ = sample()
    expected = Matern(nu=smoothness)(x.T)
    np.testing.assert_allclose(matern.kernel(x, x, smoothness), expected, atol=1e-12)
    single = matern.kernel(x.astype(np.float32), x.astype(np.float32), smoothness)
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, expected, atol=1e-4)


def test_kriging_gives_the_errors_of_refitting_without_each_row():
    x, y = sample(20)
    drift = np.vstack([np.ones(20), x[0]])
    covariance = matern.kernel(x, x, 1.5) + 0.1 * np.eye(20)
    whole = krige(covariance.copy(), y, drift)
    errors = whole.weights / whole.precision().diagonal()
    for row in range(20):
        rest = np.arange(20) != row
        part = krige(covariance[np.ix_(rest, rest)], y[rest], drift[:, rest])
        predicted = part.coefficients @ drift[:, row] + part.weights @ covariance[row, rest]
        assert errors[row] == pytest.approx(y[row] - predicted)
        explained, extra = part.error_terms(covariance[rest, row, None], drift[:, row, None])
        variance = covariance[row, row] - np.sum(explained**2) + np.sum(extra**2)
        assert 1 / whole.precision_diagonal()[row] == pytest.approx(variance)


def test_anova_kernel_is_a_product_over_groups():
    x, _ = sample()
    owners, shares = np.array([1, 0, 0]), np.array([0.25, 0.5])
    expected = (0.75 + 0.25 * Matern(nu=1.5)(x[1:].T)) * (0.5 + 0.5 * Matern(nu=1.5)(x[:1].T))
    np.testing.assert_allclose(anova_kernel(x, x, 1.5, owners, shares), expected)
    logs = np.log([1, 1, 1 / 3, 1])
    np.testing.assert_allclose(AnovaCorrelations(x, owners).matrix(logs, 1.5), expected)


@pytest.mark.parametrize("smoothness", matern.SMOOTHNESS)
@pytest.mark.parametrize("known", [None, np.linspace(0, 0.02, 60)])
@pytest.mark.parametrize("form", [matern.RadialCorrelations, AnovaCorrelations])
def test_gradient_matches_differences(form, smoothness, known):
    x, y = sample()
    drift = np.vstack([np.ones(60), x[0], 2 * x[0]])
    weights = np.linspace(0.5, 2, 60)
    posterior = Posterior(form(x, np.array([1, 0, 0])), y, None, weights, known, drift)
    logs = posterior.centre + 0.3
    gradient, _ = posterior.derivatives(posterior.at(logs, smoothness))
    differences = [
        posterior.at(logs + step, smoothness).log_posterior
        - posterior.at(logs - step, smoothness).log_posterior
        for step in 1e-5 * np.eye(len(logs))
    ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, atol=1e-5)


def test_fit_finds_the_noise_and_the_idle_input():
    fit = matern.fit_matern(*sample(150))
    assert np.sqrt(fit.nugget * fit.variance) == pytest.approx(0.1, rel=0.2)
    assert fit.lengths[2] > 5 * fit.lengths[0]


def test_fit_tells_a_random_walk_from_a_wave():
    x = np.linspace(0, 1, 200)[None]
    walk = np.random.default_rng(0).normal(size=200).cumsum()
    assert matern.fit_matern(x, walk, nugget=JITTER).smoothness == 0.5
    assert matern.fit_matern(x, np.sin(20 * x[0]), nugget=JITTER).smoothness == np.inf


def test_fit_ignores_units_and_rounding_error():
    x, y = sample(100, 6)
    units = 10.0 ** np.arange(6)
    fit, again = matern.fit_matern(x, y), matern.fit_matern(x * units[:, None] + 1, 1e6 * y + 3)
    np.testing.assert_allclose(again.lengths, fit.lengths * units, rtol=1e-8)
    assert again.variance == pytest.approx(1e12 * fit.variance, rel=1e-8)


@pytest.mark.parametrize("n", [1, 2, 10])
def test_fit_survives_constants(n):
    fit = matern.fit_matern(np.ones((2, n)), np.full(n, 3.0))
    assert np.isfinite([*fit.lengths, fit.nugget, fit.variance, fit.log_posterior]).all()
