"""The report's findings, on simulated data whose faults are known."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest

from elmvar import ClassicELM, evaluate
from elmvar.evaluation.charts import Axis
from elmvar.evaluation.findings import gravest_first, of_coverage
from elmvar.evaluation.page import articles, what_would_help
from elmvar.evaluation.regressor import of_intervals
from elmvar.evaluation.scores import (
    HitRate,
    Reservoir,
    independent_rows,
    independent_share,
    weak_spots,
)
from elmvar.io.names import figure, percent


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
    evaluation = evaluate(model, *simulate(1))
    (article,) = articles(model, evaluation._targets, 0.9)
    along = article["target"].sample.along
    assert weak_spots(along, 0.9) == [("a", along["a"][-1])]
    assert [held.rows for held in along["a"]] == [200] * 6
    assert article["parts"]["noise"] > 0.97
    assert sum(article["parts"].values()) == pytest.approx(1)
    a, b = article["effects"]
    np.testing.assert_allclose(a.curves[0], 4 * a.values.to_numpy(), atol=0.15)
    assert np.ptp(b.curves[0]) < 0.15


def test_ranges_that_only_share_an_overall_failure_are_not_named(model):
    inputs, y = simulate(1)
    (target,) = evaluate(model, inputs, y + 10 * (inputs["a"].to_numpy() > 0.75))._targets
    (spots,) = (finding for finding in target.findings if finding.check == "weak_spots")
    assert "b" in dict(weak_spots(target.sample.along, 0.9))
    assert [place["input"] for place in spots.figures["places"]] == ["a", "a"]
    assert "held none of 200 rows." in spots.detail


def test_every_row_is_in_one_range():
    shown = pl.DataFrame(
        {
            "class": [None, *(f"c{i % 12}" for i in range(299))],
            "tied": [None] * 10 + [0.0] * 200 + list(np.arange(1.0, 91)),
            "blank": pl.Series([None] * 300, dtype=pl.Float64),
        }
    )
    rows = shown.to_struct("inputs").to_frame().with_columns(frequency=1.0, coverage=1.0)
    along = Reservoir(rows, {}, None, []).along
    assert [sum(held.rows for held in ranges) for ranges in along.values()] == [300] * 2
    assert [held.label for held in along["class"][-2:]] == ["(others)", "(gap)"]
    assert (along["tied"][0].label, along["tied"][0].rows) == ("0", 200)


@pytest.mark.parametrize(
    ("coverage", "n_rows", "n_weak", "words"),
    [
        (0.9, 500, 0, "hold on these rows"),
        (0.84, 50, 0, "may hold"),
        (0.895, 10**6, 0, "hold on these rows"),
        (0.84, 500, 0, "too narrow"),
        (0.2, 10, 0, "too narrow"),
        (0.99, 500, 0, "wider than they need"),
        (0.9, 500, 1, "do not hold everywhere"),
        (0.9, 10, 0, "too few rows"),
    ],
)
def test_verdicts(coverage, n_rows, n_weak, words):
    along = {"a": [HitRate("high", 0.2, 50, 50)] * n_weak}
    findings = of_coverage(HitRate("", coverage, n_rows, n_rows), 0.9, along)
    assert words in gravest_first(findings)[0].headline


@pytest.mark.parametrize(
    ("score", "status", "words"),
    [(3.2, "passed", "match or beat"), (3.49, "note", "a little worse"), (4, "failed", "worse")],
)
def test_the_words_on_a_constant_interval_follow_the_figures(score, status, words):
    mean = {"usual_score": score, "constant_score": 3.3, "observed": 5}
    (finding,) = of_intervals(mean, 500)
    assert finding.status == status
    assert words in finding.headline


def test_independent_rows_match_the_covariance_matrix():
    rng = np.random.default_rng(0)
    cluster, weight = rng.integers(0, 12, 80), rng.uniform(0.5, 3, 80)
    values, rows = rng.normal(size=12)[cluster] + rng.normal(size=80), np.arange(80) < 50
    pairs = np.outer(weight, weight) * (cluster[:, None] == cluster) * ~np.eye(80, dtype=bool)
    centred = values - np.average(values, weights=weight)
    alike = centred @ pairs @ centred / pairs.sum() / np.average(centred**2, weights=weight)
    covariance = (np.diag(weight**2) + alike * pairs)[np.ix_(rows, rows)]
    assert 0.2 < alike < 0.8
    expected = weight[rows].sum() ** 2 / covariance.sum()
    assert independent_rows(values, weight, cluster, rows) == pytest.approx(expected)


def test_autocorrelated_rows_count_for_less_unless_they_lie_apart():
    values = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(2000, 100)))
    position = np.arange(values.size)
    previous = np.where(position % 100, position - 1, -1)
    share = independent_share(values.ravel(), previous, slice(None))
    assert 100 * share == pytest.approx(values.var() / values.mean(axis=1).var(), rel=0.1)
    assert independent_share(values.ravel(), previous, position % 100 == 50) == 1


def test_advice_follows_the_variance_parts():
    advice = what_would_help({"noise": 0.06, "sampling": 0.5, "bias": 0.25, "weight": 0.19})
    assert "more data could narrow the intervals by about 50%" in advice
    assert "could narrow them by 10%" in advice
    assert "little" in what_would_help({"noise": 1, "sampling": 0, "bias": 0, "weight": 0})


def test_wilson_limits():
    expected = binomtest(42, 50).proportion_ci(method="wilson")
    assert HitRate("", 42 / 50, 50, 50).limits() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (5, 5), (-3e-9, 1e-9), (1e9, 1e9 + 7), (0, 1e40)]
)
def test_an_axis_has_distinct_ticks_at_any_scale(low, high):
    axis = Axis.around([low, high])
    assert axis.low < low <= high < axis.high
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 6


@pytest.mark.parametrize(
    ("days", "first"), [(800, "1971"), (5, "1970-01-02"), (0.2, "1970-01-01 01:00")]
)
def test_dates_have_ticks_at_whole_units(days, first):
    day, label = Axis(0, days, kind="date").ticks[0]
    assert label == first
    assert day == (np.datetime64(label, "s") - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def test_figures():
    assert [figure(v) for v in (0.0, 0.012345, 4.0, 12345.6, 2e-7)] == [
        *("0", "0.0123", "4.00", "12,346", "2e-07")
    ]
    assert [percent(v) for v in (0, 0.001, 0.9, 0.9999, 1)] == [
        *("0%", "under 1%", "90%", "99.9%", "100%")
    ]
