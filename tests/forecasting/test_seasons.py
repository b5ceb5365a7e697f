"""The cycles that a record is given, with no fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmvar.data.scaling import YEAR
from elmvar.spacetime.drift import calendar_frequencies, spectral_frequencies, waves


@pytest.mark.parametrize(
    ("days", "periods"),
    [
        (np.arange(10.0), set()),
        (np.arange(60.0), {7}),
        (np.arange(0, 5, 1 / 24), {1}),
        (np.arange(0, 400.0, 7), {YEAR}),
        (np.arange(0, 800.0, 30), {YEAR, YEAR / 2}),
        (np.arange(0, 4000, YEAR), set()),
    ],
)
def test_the_calendar_gives_the_cycles_that_the_dates_span_and_resolve(days, periods):
    given = np.concatenate([[], *calendar_frequencies(days)])
    assert {p for p in (1, 7, YEAR / 2, YEAR) if np.isclose(given * p, 1).any()} == periods


@pytest.mark.parametrize("period", [12, 9.4])
def test_the_spectrum_shows_a_period_under_a_trend(period):
    steps = np.arange(200.0)
    values = np.random.default_rng(0).normal(np.sin(2 * np.pi * steps / period) + steps / 50, 0.3)
    fundamental, _ = spectral_frequencies(steps / 2, values)
    assert_allclose(2 / fundamental, period, rtol=0.005)


def test_noise_and_random_walks_seldom_show_a_period():
    noise = np.random.default_rng(1).normal(size=(20, 300))
    series = np.vstack([noise, noise.cumsum(axis=1)])
    assert sum(bool(spectral_frequencies(np.arange(300.0), values)) for values in series) <= 2


def test_waves_are_zero_where_the_time_is_a_gap():
    at = waves(np.array([0, 1, np.nan]), np.array([0.25]))
    assert_allclose(at, [[1, 0, 0], [0, 1, 0]], atol=1e-12)
