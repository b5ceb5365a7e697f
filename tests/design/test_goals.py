"""`suggest`'s goals, and `propose`, on simulated runs."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm, qmc
from simulators import branin, franke

from elmvar import ClassicELM, ELMRegressor, propose, suggest
from elmvar.design.improvement import log_expected_improvement
from elmvar.design.variance_reduction import MAX_CONDITIONED, ErrorCovariance

SQUARE = [(0.0, 1.0)] * 2
CANDIDATES = np.random.default_rng(0).random((2000, 2))
GOALS = [{}, {"goal": "minimize"}, {"goal": "maximize"}, {"goal": "threshold", "threshold": 0.6}]


def design(n, d=2):
    return qmc.LatinHypercube(d, seed=0).random(n)


def exact(X, y, **settings):
    return ELMRegressor(noise="none", random_state=0, **settings).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return exact(design(25), franke(design(25)))


def test_expected_improvement_is_its_integral_and_keeps_its_order_far_out():
    gains = np.array([-12.0, -3, -0.1, 0, 0.5, 9])
    expected = [quad(lambda g, m=m: g * norm.pdf(g, m, 2), 0, 40, epsabs=0)[0] for m in gains]
    assert_allclose(log_expected_improvement(gains, 2.0), np.log(expected), rtol=1e-6)
    assert (np.diff(log_expected_improvement(-np.geomspace(1, 1e12, 99), 1.0)) < 0).all()


def test_variance_given_noisy_runs_is_gaussian_conditioning():
    rng = np.random.default_rng(0)
    covariance = ErrorCovariance(rng.random((12, 2)), rng.normal(size=(8, 12)))
    prior, noise = covariance.of_rows(np.arange(12)), np.array([0.0, 1.0, 3.0])
    explained = prior[3:, :3] @ np.linalg.solve(prior[:3, :3] + np.diag(noise), prior[:3, 3:])
    assert_allclose(covariance.variance_given(noise), np.diag(prior[3:, 3:] - explained), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Too few|On held-out")
@pytest.mark.parametrize(("goal", "sign", "batch"), [("minimize", 1, 1), ("maximize", -1, 4)])
def test_a_campaign_finds_the_optimum(goal, sign, batch):
    X = design(10)
    while len(X) < 30:
        new = propose(exact(X, sign * branin(X)), SQUARE, batch, goal=goal, random_state=len(X))
        X = np.vstack([X, new])
    assert X.min() >= 0 and X.max() <= 1
    assert branin(X).min() < 0.397887 + 0.01


@pytest.mark.filterwarnings("ignore:Too few|On held-out")
def test_once_a_well_is_found_the_search_goes_on():
    def two_wells(X):
        return np.minimum((X[:, 0] - 0.2) ** 2, 200 * (X[:, 0] - 0.7) ** 2 - 0.1)

    X = np.array([[0.0], [0.15], [0.3], [0.45], [0.6], [0.8], [1.0]])
    while len(X) < 23:
        model = exact(X, two_wells(X))
        X = np.vstack([X, propose(model, [(0, 1)], 2, goal="minimize", random_state=len(X))])
    assert two_wells(X).min() < -0.05 and pdist(X).min() > 0.9e-6


def test_a_noisy_optimum_is_sought_where_the_function_is_and_not_where_the_luck_was():
    X = design(120)
    y = -np.sum((X - 0.3) ** 2, axis=1) + 0.03 * np.random.default_rng(0).normal(size=120)
    y[np.argmax(X.sum(axis=1) - 3 * np.abs(X - 0.6).sum(axis=1))] += 0.25
    model = ELMRegressor(effort="quick", noise="constant", random_state=0).fit(X, y)
    picked = CANDIDATES[suggest(model, CANDIDATES, 3, goal="maximize")]
    proposed = propose(model, SQUARE, 3, goal="maximize", random_state=0)
    assert np.linalg.norm(np.vstack([picked[0], proposed[0]]) - 0.3, axis=1).max() < 0.15


def test_runs_at_a_threshold_map_its_edge_better_than_even_ones():
    X = design(20)
    while len(X) < 36:
        model = exact(X, franke(X))
        X = np.vstack(
            [X, propose(model, SQUARE, 4, goal="threshold", threshold=0.6, random_state=0)]
        )
    assert np.median(np.abs(franke(X[20:]) - 0.6)) < 0.05
    ours, even = (
        np.mean((exact(runs, franke(runs)).predict(CANDIDATES) > 0.6) != (franke(CANDIDATES) > 0.6))
        for runs in (X, design(36))
    )
    assert ours < even / 2


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_batches_are_spread_and_keep_away_from_pending_runs(model, goal):
    picks = suggest(model, CANDIDATES, 5, **goal)
    batch = propose(model, SQUARE, 5, random_state=0, **goal)
    assert_array_equal(batch, propose(model, SQUARE, 5, random_state=0, **goal))
    assert min(pdist(batch).min(), pdist(CANDIDATES[picks]).min()) > 0.01
    later = propose(model, SQUARE, 1, pending=batch[:1], random_state=0, **goal)
    assert np.linalg.norm(later - batch[0]) > 0.01
    shuffled = CANDIDATES[::-1]
    assert_array_equal(shuffled[suggest(model, shuffled, 5, **goal)], CANDIDATES[picks])


@pytest.mark.parametrize("goal", GOALS[:2], ids=str)
def test_a_batch_too_large_to_condition_on_is_still_distinct_and_spread(model, goal):
    n = MAX_CONDITIONED + 50
    picks = suggest(model, CANDIDATES, 60, pending=CANDIDATES[: n - 60], **goal)
    assert len(set(picks)) == 60 and picks.min() >= n - 60
    if not goal:
        assert cdist(CANDIDATES[picks[10:]], CANDIDATES[: n - 60]).min() > 0.02


@pytest.mark.parametrize("noise", ["auto", "none"])
def test_exploring_does_not_pile_on_the_border(noise):
    X = design(40, 5)
    model = ELMRegressor(noise=noise, effort="quick", random_state=0).fit(
        X, np.sin(4 * X).sum(axis=1)
    )
    picked = propose(model, [(0, 1)] * 5, 40, random_state=0)
    assert np.mean(np.abs(picked - 0.5) > 0.45) < 0.16  # even points would give 0.1


def test_a_better_run_outside_the_space_does_not_distract():
    X = np.linspace(0, 10, 25)[:, None]
    model = exact(X, np.sin(2 * X[:, 0]) + X[:, 0])
    found = propose(model, [(7, 10)], goal="minimize", random_state=0)
    assert found[0, 0] == pytest.approx(8 * np.pi / 3, abs=0.02)


def test_if_no_candidate_can_beat_the_best_run_the_best_of_them_comes_first():
    X = np.vstack([design(30), [0.3, 0.3]])
    model = exact(X, np.sum((X - 0.3) ** 2, axis=1))
    picks = suggest(model, CANDIDATES, 3, goal="minimize")
    assert picks[0] == np.argmin(np.linalg.norm(CANDIDATES - 0.3, axis=1))


def test_levels_dates_fixed_values_and_several_targets():
    X = design(40)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * X[:, 1]).round(), "D")
    frame = pd.DataFrame({"x": X[:, 0], "day": days, "alloy": ["a", "b"] * 20, "hot": X[:, 0] > 2})
    cost = (X[:, 0] - 0.4) ** 2 + (100 * X[:, 1]).round() / 100 + (frame["alloy"] == "a")
    model = exact(frame, pd.DataFrame({"other": X[:, 0], "cost": cost}))
    space = {"x": (0, 1), "day": (date(2024, 1, 11), date(2024, 3, 1)), "alloy": ["a", "b"]}
    found = propose(
        model, space | {"hot": False}, 2, goal="minimize", target="cost", random_state=0
    )
    assert found.loc[0, ["day", "alloy", "hot"]].tolist() == [
        pd.Timestamp("2024-01-11"),
        "b",
        False,
    ]
    assert found.loc[0, "x"] == pytest.approx(0.4, abs=0.05)
    assert model.predict(found).shape == (2, 2)
    with pytest.raises(ValueError, match="about one target, and the model has 2"):
        suggest(model, frame, 1, goal="minimize")


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_a_small_space_is_used_up_without_repeating_a_run(goal):
    grid = np.mgrid[:5, :5].reshape(2, -1).T / 4
    model, space = exact(grid[:21], franke(grid[:21])), [list(np.arange(5) / 4)] * 2
    found = propose(model, space, 3, pending=grid[24:], **goal)
    assert_array_equal(np.unique(found, axis=0), grid[21:24])
    assert sorted(suggest(model, grid, 4, **goal)) == [21, 22, 23, 24]
    with pytest.raises(ValueError, match="Cannot propose 5 from the 4 points"):
        propose(model, space, 5, **goal)


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_a_flat_target_and_a_classic_model_still_get_distinct_runs(goal):
    flat = ClassicELM(3, 5, random_state=0).fit(design(30), np.zeros(30))
    assert pdist(propose(flat, SQUARE, 3, random_state=0, **goal)).min() > 0.01


def test_a_log_targets_threshold_is_in_its_own_units():
    X = np.linspace(0, 1, 20)[:, None]
    model = exact(X, np.exp(9 * X[:, 0] + np.sin(9 * X[:, 0])), target_transform="log")
    found = propose(model, [(0, 1)], goal="threshold", threshold=500, random_state=0)
    assert model.predict(found)[0] == pytest.approx(500, rel=0.1)
    with pytest.raises(ValueError, match="cannot cross -1"):
        propose(model, [(0, 1)], goal="threshold", threshold=-1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": "minimise"}, "goal must be .*'minimize'"),
        ({"goal": "threshold"}, "needs a threshold"),
        ({"threshold": 1}, "needs goal='threshold'"),
        ({"goal": "threshold", "threshold": np.nan}, "threshold must be"),
        ({"target": "z"}, "target must be"),
        ({"n": 2001}, "At most 2,000 runs"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        propose(model, SQUARE, **arguments)
