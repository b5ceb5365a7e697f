"""Which rows are held out together, with no fit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

from elmvar.data.sample import SampledRows
from elmvar.spacetime.folds import PeriodFolds, PlaceFolds
from elmvar.spacetime.places import Places
from elmvar.validation.splitter import N_FOLDS


def rows_at(X, groups=None):
    ones = np.ones(len(X))
    return SampledRows(X, 0 * ones, ones, ones, np.arange(len(X)), groups)


def place_folds(X, groups=None):
    return PlaceFolds(rows_at(X, groups), Places.of(X, (0, 1), lonlat=False))


def held_out_distance(X, folds):
    """The median distance from a row to the nearest one in another fold."""
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    return np.median(np.where(folds[:, None] == folds, np.inf, distances).min(axis=1))


def test_scattered_sites_are_held_out_singly():
    X = np.random.default_rng(0).random((200, 2))
    splitter = place_folds(X)
    assert splitter.near_share == 0
    assert_array_equal(splitter.patch_folds(X, None), splitter.site_folds(X, None))
    assert_array_equal(np.bincount(splitter.folds(X, None)), [200 // N_FOLDS] * N_FOLDS)


def test_clustered_sites_are_held_out_as_far_from_the_rest_as_a_maps_cells_lie():
    rng = np.random.default_rng(1)
    X = rng.permutation(rng.random((30, 2)).repeat(8, 0) + rng.normal(0, 0.005, (240, 2)))
    splitter, on_the_map = place_folds(X), np.median(KDTree(X).query(rng.random((999, 2)))[0])
    assert 0.5 < held_out_distance(X, splitter.patch_folds(X, None)) / on_the_map < 2
    assert held_out_distance(X, splitter.site_folds(X, None)) < on_the_map / 10
    assert splitter.near_share > 0


def test_a_group_stays_in_one_fold():
    rng = np.random.default_rng(2)
    groups = np.tile(np.arange(25), 4)
    X = rng.random((25, 2))[groups] + rng.normal(0, 0.05, (100, 2))
    assert not np.ptp(place_folds(X, groups).folds(X, groups).reshape(4, 25), axis=0).any()


def test_whole_periods_take_turns_in_the_folds():
    X = np.tile(np.arange(100.0), 2)[:, None]
    folds = PeriodFolds(rows_at(X), 0).folds(X, None)
    assert_array_equal(folds, X[:, 0] // 10 % N_FOLDS)


def test_a_run_of_forecasts_that_were_too_low_is_not_expected_again():
    rng = np.random.default_rng(3)
    rows, errors = rows_at(rng.random((2000, 1))), rng.normal(1, 1, 2000)
    expected = PeriodFolds(rows, 0).with_biases_mirrored(rows, errors, np.ones(2000))
    assert abs(expected.mean()) < 0.1
    assert np.mean(expected**2) == pytest.approx(np.mean(errors**2), rel=0.05)
