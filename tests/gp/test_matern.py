"""The Gaussian-process algebra, against scikit-learn's kernels and literal formulas."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from elmvar.gp import matern
from elmvar.gp.likelihood import SMOOTHNESS, Likelihood, fit
from elmvar.gp.matern import AnovaFamily, RadialFamily
from elmvar.gp.posterior import JITTER, DenseSolver, InverseFactor, krige


def radial(x, y, **options):
    return fit(RadialFamily(x, np.arange(len(x))), y, **options)[0]


def sample(n=60, d=3, noise=0.1):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (d, n))
    return x, np.sin(3 * x[0]) + x[1] ** 2 + noise * rng.normal(size=n)


@pytest.mark.parametrize("smoothness", SMOOTHNESS)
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
    errors, variances = whole.leave_one_out()
    np.testing.assert_allclose(whole.precision().diagonal(), 1 / variances)
    for row in range(20):
        rest = np.arange(20) != row
        part = krige(covariance[np.ix_(rest, rest)], y[rest], drift[:, rest])
        kriged = part.given(covariance[rest, row, None], covariance[row, row], drift[:, row, None])
        np.testing.assert_allclose(y[row] - kriged.mean, errors[row])
        np.testing.assert_allclose(kriged.weights @ y[rest], kriged.mean)
        np.testing.assert_allclose(kriged.variance, variances[row])


def test_ordinary_kriging_matches_the_bordered_system():
    (x, y), new = sample(20), np.random.default_rng(1).uniform(-1, 1, (3, 7))
    kernel = RadialFamily(x, np.arange(3)).kernel(np.zeros(3), 2.5)
    system = np.pad(kernel.between(x, x) + 0.1 * np.eye(20), (0, 1), constant_values=1)
    system[-1, -1], prior = 0, kernel.between(new, new)
    right = np.vstack([kernel.between(x, new), np.ones(7)])
    solved = np.linalg.solve(system, right)
    kriged = DenseSolver.of(kernel, x, y, 0.1).at(new)
    np.testing.assert_allclose(kriged.weights, solved[:-1].T)
    np.testing.assert_allclose(kriged.covariance(kriged, prior), prior - right.T @ solved)
    inverse = InverseFactor(kriged.posterior)
    np.testing.assert_allclose(inverse.weights(kriged.cross), solved[:-1])
    single = inverse.variance(kriged.cross.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, kriged.variance, atol=1e-5)


def test_anova_kernel_is_a_product_over_groups():
    x, _ = sample()
    family = AnovaFamily(x, np.array([1, 0, 0]))
    expected = (0.75 + 0.25 * Matern(nu=1.5)(x[1:].T)) * (0.5 + 0.5 * Matern(nu=1.5)(x[:1].T))
    logs = np.log([1, 1, 1 / 3, 1])
    np.testing.assert_allclose(family.matrix(logs, 1.5), expected)
    np.testing.assert_allclose(family.kernel(logs, 1.5).between(x, x), expected)


@pytest.mark.parametrize("smoothness", SMOOTHNESS)
@pytest.mark.parametrize("known", [None, np.linspace(0, 0.02, 60)])
@pytest.mark.parametrize("form", [RadialFamily, AnovaFamily])
def test_gradient_matches_differences(form, smoothness, known):
    x, y = sample()
    drift = np.vstack([np.ones(60), x[0], 2 * x[0]])
    weights = np.linspace(0.5, 2, 60)
    likelihood = Likelihood(form(x, np.array([1, 0, 0])), y, None, weights, known, drift)
    logs = likelihood.centre + 0.3
    gradient, _ = likelihood.derivatives(likelihood.at(logs, smoothness))
    differences = [
        likelihood.at(logs + step, smoothness).log_posterior
        - likelihood.at(logs - step, smoothness).log_posterior
        for step in 1e-5 * np.eye(len(logs))
    ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-5, atol=1e-5)


def test_fit_finds_the_noise_and_the_idle_input():
    best = radial(*sample(150))
    assert np.sqrt(best.nugget * best.variance) == pytest.approx(0.1, rel=0.2)
    assert best.kernel.lengths[2] > 5 * best.kernel.lengths[0]


def test_fit_tells_a_random_walk_from_a_wave():
    x = np.linspace(0, 1, 200)[None]
    walk = np.random.default_rng(0).normal(size=200).cumsum()
    assert radial(x, walk, nugget=JITTER).smoothness == 0.5
    assert radial(x, np.sin(20 * x[0]), nugget=JITTER).smoothness == np.inf


def test_fit_ignores_units_and_rounding_error():
    x, y = sample(100, 6)
    units = 10.0 ** np.arange(6)
    best, again = radial(x, y), radial(x * units[:, None] + 1, 1e6 * y + 3)
    np.testing.assert_allclose(again.kernel.lengths, best.kernel.lengths * units, rtol=1e-8)
    assert again.variance == pytest.approx(1e12 * best.variance, rel=1e-8)


@pytest.mark.parametrize("n", [1, 2, 10])
def test_fit_survives_constants(n):
    best = radial(np.ones((2, n)), np.full(n, 3.0))
    assert np.isfinite([*best.kernel.lengths, best.nugget, best.variance, best.log_posterior]).all()


def test_a_step_to_an_indefinite_matrix_is_rejected():
    class Brittle(RadialFamily):
        def matrix(self, logs, smoothness):
            return super().matrix(logs, smoothness) * (5 if logs[2] > 0.5 else 1)

    x, y = sample()
    assert radial(x, y).logs[2] > 0.5 >= fit(Brittle(x, np.arange(3)), y)[0].logs[2]
