import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from elmvar.data.sample import SampledRows
from elmvar.validation.chance import gaussian_deviance, paired_deviance, share_kept


def test_the_share_is_the_positive_part_james_stein_factor():
    assert_allclose(share_kept([-5, 0, 3, 4, 30, np.inf], 3), [0, 0, 0, 0.25, 0.9, 1])


def test_a_paired_deviance_is_a_signed_squared_score_and_about_one_by_chance():
    rows = SampledRows(np.zeros((50, 1)), np.zeros(50), *np.ones((2, 50)), np.arange(50), None)
    gains = np.random.default_rng(0).normal(size=(4000, 50))
    z = gains.sum(axis=1) / np.sqrt(np.sum(gains**2, axis=1))
    deviances = paired_deviance(gains, rows)
    assert_allclose(deviances, np.sign(z) * z**2)
    assert np.abs(deviances).mean() == pytest.approx(1, abs=0.07)
    assert paired_deviance(np.zeros(50), rows) == 0


def test_a_gaussian_deviance_is_twice_the_log_likelihood_ratio():
    errors = np.random.default_rng(0).normal(size=(2, 40)) * [[2], [1]]
    squares = np.mean(errors**2, axis=1)
    before, after = norm.logpdf(errors, scale=squares[:, None] ** 0.5).sum(axis=1)
    assert gaussian_deviance(*squares, 40) == pytest.approx(2 * (after - before))
    assert gaussian_deviance(0, 0, 40) == 0
