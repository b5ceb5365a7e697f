"""The drift's ridge fit and its average with the blend, on made-up functions and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmvar.spacetime.drift import GroupRidge, blend_share

ROWS = 300
ONES, FOLDS = np.ones(ROWS), np.arange(ROWS) % 5


def test_without_noise_it_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    groups = [ONES[None], rng.normal(size=(2, ROWS)), rng.normal(size=(3, ROWS))]
    y = np.arange(6) @ np.vstack(groups) + 100 * (np.arange(ROWS) < 10)
    ridge = GroupRidge.of(groups, y, 1.0 * (np.arange(ROWS) >= 10), FOLDS)
    assert_allclose(ridge.coefficients, np.arange(6), atol=1e-4)


def test_a_fold_is_predicted_from_the_other_folds_alone():
    rng = np.random.default_rng(1)
    y, weight = rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS)
    literal = [np.average(y[fold != FOLDS], weights=weight[fold != FOLDS]) for fold in FOLDS]
    assert_allclose(GroupRidge.of([ONES[None]], y, weight, FOLDS).held_out([ONES[None]]), literal)


def test_a_group_that_explains_nothing_is_mostly_left_out():
    rng, kept = np.random.default_rng(2), 0
    for _ in range(20):
        groups = [ONES[None], rng.normal(size=(1, ROWS)), rng.normal(size=(8, ROWS))]
        ridge = GroupRidge.of(groups, rng.normal(groups[1][0]), ONES, FOLDS)
        assert ridge.coefficients[1] == pytest.approx(1, abs=0.4)
        kept += np.abs(ridge.coefficients[2:]).max() > 1e-4
    assert kept <= 6


def test_independent_fits_are_weighed_by_their_precision():
    errors = np.random.default_rng(3).normal(size=(2, 20_000)) * [[1], [2]]
    assert blend_share(*errors, np.ones(20_000), 20_000) == pytest.approx(0.8, abs=0.02)
    assert 0.5 < blend_share(*errors, np.ones(20_000), 1) < 0.65
