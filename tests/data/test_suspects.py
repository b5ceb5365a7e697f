"""Codes for gaps, dates as numbers, angles and IDs are noticed, and honest columns are not."""

import numpy as np
import pytest
from sklearn import datasets

from elmvar import ELMRegressor
from elmvar.data.sample import id_columns
from elmvar.data.suspects import missing_codes, placeholder_dates, wraps_round


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("low", "high", "codes", "times"),
    [
        (5, 30, [-9999], 24),
        (5, 30, [-9999], 1),
        (5, 30, [-9999, -8888], 5),
        (-5, 35, [99.9], 2),
        (0, 360, [999], 9),
        (0, 50_000, [-999], 1),
        (-6000, 6000, [-9999], 9),
        (0, 1400, [-200], 30),
        (0, 100, [-1], 30),
        (0, 1, [float(np.float32(-999.9))], 8),
        (0, 1, [-3.4028235e38], 1),
        (0, 100, [255], 9),
        (0, 30, [99_999_999], 1),
        (0, 30, [-2_147_483_648], 1),
        (0, 30, [-9999, -8888, -7777], 4),
        (900, 1100, [6553.5], 9),
    ],
)
def test_codes_are_found(rng, low, high, codes, times):
    column = np.r_[rng.uniform(low, high, 200), np.repeat(codes, times), np.nan]
    assert missing_codes(column) == codes


def test_a_negative_code_among_a_few_levels(rng):
    assert missing_codes(np.r_[rng.integers(1, 6, 200), -9.0]) == [-9]


def test_a_stand_in_for_a_date_is_found_where_it_lies_apart():
    assert placeholder_dates(np.r_[0, 19_000:19_400, np.nan]) == ["1970-01-01"]
    assert not placeholder_dates(np.arange(0.0, 4000, 365))


def test_honest_columns_have_no_codes(rng):
    columns = [
        rng.integers(0, 100, 500),
        rng.integers(-1, 40, 500),
        rng.choice([0, 1, 10, 100], 500),
        rng.choice([50, 90, 99], 500),
        np.r_[np.zeros(100), rng.uniform(900, 1100, 100)],
        rng.lognormal(0, 3, 500),
        rng.normal(size=500).clip(-1, 1),
        *datasets.load_diabetes(scaled=False).data.T,
        *datasets.load_wine().data.T,
    ]
    assert not any(missing_codes(column.astype(float)) for column in columns)


def test_numbers_that_spell_dates_are_named(rng):
    days = [int(str(np.datetime64("2018-01-01") + day).replace("-", "")) for day in range(60)]
    with pytest.warns(UserWarning, match="look like dates"):
        ELMRegressor(2, 4).fit(np.column_stack([x := rng.random(60), days]), x)


def test_angles_that_wrap(rng):
    X, noise = rng.random((300, 2)), rng.normal(size=300)
    northerly, all_round = 60 * (X[:, 0] - 0.5) + 15 * noise, 500 * X[:, 0] + 10 * noise
    assert wraps_round(X, northerly % 360, "y")
    assert wraps_round(X, all_round % 360 - 180, "y")
    assert wraps_round(X, np.radians(northerly % 360), "y")
    assert wraps_round(X, 45.0 * rng.integers(8, size=300), "WindDir")
    assert not wraps_round(X, 360 * X[:, 0], "y")
    assert not wraps_round(X, rng.uniform(0, 360, 300), "y")
    assert not wraps_round(X, 180 + northerly, "wind_direction")


def test_numbers_are_ids_only_where_they_hide_copies(rng):
    X, y = np.tile(rng.random((50, 2)), (3, 1)), np.tile(rng.random(50), 3)
    numbered = np.column_stack([rng.permutation(150), X])
    assert id_columns(numbered, y, []) == id_columns(numbered / 7, y, []) == [0]
    assert id_columns(np.column_stack([np.arange(53), X[:53]]), y[:53], []) == [0]
    assert id_columns(numbered, y + numbered[:, 0], []) == []
    assert id_columns(numbered, 1.0 * (numbered[:, 0] > 147), []) == []
    assert id_columns(numbered, y + numbered[:, 0], [0]) == [0]


@pytest.mark.parametrize("n_zones", [2, 40])
def test_a_measurement_is_no_id_where_a_discrete_target_repeats(rng, n_zones):
    x, zone = rng.normal(size=2000), rng.integers(n_zones, size=2000)
    for X in (np.column_stack([x, zone]), np.column_stack([x.argsort().argsort(), zone])):
        for y in (x > 0, rng.poisson(np.exp(x)), np.where(x > 1.7, 2, zone % 2)):
            assert id_columns(X.astype(float), y.astype(float), [1]) == []
