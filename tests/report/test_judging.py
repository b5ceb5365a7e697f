"""The report's findings, on simulated data whose faults are known."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from elmvar import ClassicELM
from elmvar.io.names import figure, percent
from elmvar.report.charts import Axis
from elmvar.report.effects import effects_by_target
from elmvar.report.findings import gravest_first, of_coverage
from elmvar.report.regressor import what_would_help
from elmvar.report.scores import Evaluation, HitRate, check_target, weak_spots


def simulate(seed, n=1200):
    """The noise is five times as large in the top sixth of ``a``; ``b`` does nothing."""
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, n))
    y = 4 * a + rng.normal(0, np.where(a > 5 / 6, 0.5, 0.1))
    return pl.DataFrame({"b": b, "a": a}), y


@pytest.fixture(scope="module")
def model():
    return ClassicELM(4, 12, random_state=0).fit(*simulate(0))


def test_the_noisy_range_is_the_one_weak_spot(model):
    inputs, y = simulate(1)
    checks = check_target(model.predict_distribution(inputs), inputs, y[:, None], 0, 0.9)
    assert weak_spots(checks.along, 0.9) == [("a", checks.along["a"][-1])]
    assert [held.rows for held in checks.along["a"]] == [200] * 6
    assert checks.shares["noise"] > 0.97
    assert sum(checks.shares.values()) == pytest.approx(1)


def evaluation_of(n_rows, training_share=0):
    return Evaluation("f", 0.9, n_rows, 0, 0, training_share, None, None)


def test_ranges_that_only_share_an_overall_failure_are_not_named(model):
    inputs, y = simulate(1)
    y = y + 10 * (inputs["a"].to_numpy() > 0.75)
    checks = check_target(model.predict_distribution(inputs), inputs, y[:, None], 0, 0.9)
    spots, _ = of_coverage(evaluation_of(len(y)), checks.inside.mean(), checks.along)
    assert "b" in dict(weak_spots(checks.along, 0.9))
    assert [place["input"] for place in spots.figures["places"]] == ["a", "a"]
    assert "held none of 200 rows." in spots.detail


def test_every_row_is_in_one_range(model):
    inputs, y = simulate(2, n=300)
    shown = pl.DataFrame(
        {
            "class": [None, *(f"c{i % 12}" for i in range(299))],
            "tied": [None] * 10 + [0.0] * 200 + list(np.arange(1.0, 91)),
            "blank": pl.Series([None] * 300, dtype=pl.Float64),
        }
    )
    along = check_target(model.predict_distribution(inputs), shown, y[:, None], 0, 0.9).along
    assert [sum(held.rows for held in ranges) for ranges in along.values()] == [300] * 3
    assert [held.label for held in along["class"][-2:]] == ["(others)", "(gap)"]
    assert (along["tied"][0].label, along["tied"][0].rows) == ("0", 200)


def test_effects_follow_the_true_function(model):
    ((b, a),) = effects_by_target(model.predict_distribution, simulate(1)[0], 0.9, 1)
    np.testing.assert_allclose(a.mean, 4 * a.values.to_numpy(), atol=0.15)
    assert np.ptp(b.mean) < 0.15


@pytest.mark.parametrize(
    ("coverage", "n_rows", "training_share", "n_weak", "words"),
    [
        (0.9, 500, 0, 0, "hold on these rows"),
        (0.84, 50, None, 0, "may hold"),
        (0.895, 10**6, 0, 0, "hold on these rows"),
        (0.84, 500, 0, 0, "too narrow"),
        (0.2, 10, 0, 0, "too narrow"),
        (0.99, 500, 0, 0, "wider than they need"),
        (0.9, 500, 0, 1, "do not hold everywhere"),
        (0.9, 10, 0, 0, "too few rows"),
        (0.9, 500, 1, 0, "not a fair test"),
    ],
)
def test_verdicts(coverage, n_rows, training_share, n_weak, words):
    along = {"a": [HitRate("high", 10, 50)] * n_weak}
    findings = of_coverage(evaluation_of(n_rows, training_share), coverage, along)
    assert words in gravest_first(findings)[0].headline


def test_advice_follows_the_variance_parts():
    advice = what_would_help({"noise": 0.06, "sampling": 0.5, "bias": 0.25, "weight": 0.19})
    assert "more data could narrow the intervals by about 50%" in advice
    assert "could narrow them by 10%" in advice
    assert "little" in what_would_help({"noise": 1, "sampling": 0, "bias": 0, "weight": 0})


def test_wilson_limits():
    expected = binomtest(42, 50).proportion_ci(method="wilson")
    assert HitRate("", 42, 50).limits() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (5, 5), (-3e-9, 1e-9), (1e9, 1e9 + 7), (0, 1e40)]
)
def test_an_axis_has_distinct_ticks_at_any_scale(low, high):
    axis = Axis.around(low, high)
    assert axis.low < low <= high < axis.high
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 6


def test_figures():
    assert [figure(v) for v in (0.0, 0.012345, 4.0, 12345.6, 2e-7)] == [
        *("0", "0.0123", "4.00", "12,346", "2e-07")
    ]
    assert [percent(v) for v in (0, 0.001, 0.9, 0.9999, 1)] == [
        *("0%", "under 1%", "90%", "99.9%", "100%")
    ]
