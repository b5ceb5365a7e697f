"""Limits on targets and inputs, several aims, and ranges that are not plain, on simulated runs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from constrained import TOY_MINIMUM, toy
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from scipy.stats import loguniform, norm, qmc
from simulators import goldstein_price

from elmvar import ClassicELM, ELMRegressor, propose, sensitivity, suggest
from elmvar.design import improvement
from elmvar.models.exact.fit import for_optimum

pytestmark = pytest.mark.filterwarnings("ignore:Too few|On held-out")

SQUARE = [(0.0, 1.0)] * 2
CANDIDATES = np.random.default_rng(0).random((400, 2))
AIMS = {"cost": "minimize", "lift": "maximize"}


def design(n):
    return qmc.LatinHypercube(2, seed=0).random(n)


def exact(X, y):
    return ELMRegressor(noise="none", random_state=0).fit(X, y)


def wing(X):
    """The best trade-offs have b = 0.3."""
    a, b = X.T
    return pd.DataFrame({"cost": a + (b - 0.3) ** 2, "lift": np.sin(a) - (b - 0.3) ** 2, "mass": a})


@pytest.fixture(scope="module")
def model():
    return exact(design(14), wing(design(14)))


@pytest.mark.parametrize("m", [1, 2, 3])
def test_expected_volume_is_its_integral_over_what_no_run_dominates(m):
    rng = np.random.default_rng(m)
    runs, mean, std = rng.integers(1, 12, (m, 9)) / 10, rng.random((m, 4)), np.full((m, 4), 0.2)
    cells = np.array(list(itertools.product(np.arange(-0.975, 1, 0.05), repeat=m)))[..., None]
    cells = cells[~(runs <= cells).all(axis=1).any(axis=1)]
    expected = norm.cdf(cells, mean, std).prod(axis=1).sum(axis=0) * 0.05**m
    boxes = improvement.open_boxes(runs, np.ones(m), 99)
    logs = improvement.log_volume_improvement(boxes, mean, std)
    assert_allclose(np.exp(logs), expected, rtol=0.02, atol=1e-4)
    beaten = [((run >= runs.T).all(1) & (run > runs.T).any(1)).any() for run in runs.T]
    best = {tuple(run) for run in runs.T[~np.array(beaten)]}
    assert sorted(map(tuple, runs.T[improvement.undominated(runs)])) == sorted(best)


def test_the_chance_of_meeting_limits_keeps_its_order_far_out():
    limits, mean = np.array([[1.0], [2.0]]), np.array([[-900, -60, 0, 1.5, 4, 70, 999]])
    logs = improvement.log_chance_between(limits, mean, np.ones((1, 7)))
    assert_allclose(np.exp(logs), (norm.cdf(2 - mean) - norm.cdf(1 - mean))[0], atol=1e-12)
    assert (np.diff(logs[:4]) > 0).all() and (np.diff(logs[3:]) < 0).all()


@pytest.mark.calibration
def test_a_campaign_without_a_feasible_start_finds_the_constrained_optimum():
    X = design(20)
    X = X[(toy(X)[:, 1:] > 0).any(axis=1)][:8]
    limits = {1: (None, 0), 2: (None, 0)}
    while len(X) < 26:
        model = exact(X, toy(X))
        new = propose(model, SQUARE, 2, goal="minimize", constraints=limits, random_state=len(X))
        X = np.vstack([X, new])
    feasible = (toy(X)[:, 1:] <= 0).all(axis=1)
    assert feasible[:14].any() and toy(X)[feasible, 0].min() < TOY_MINIMUM + 0.01


def test_an_optimum_stops_at_a_limit_on_another_target_or_on_itself(model):
    aim = {"goal": "maximize", "target": "lift", "constraints": {"mass": (None, 0.5)}}
    assert_allclose(propose(model, SQUARE, random_state=0, **aim), [[0.5, 0.3]], atol=0.02)
    assert (CANDIDATES[suggest(model, CANDIDATES, 3, **aim), 0] < 0.51).all()
    aim = {"goal": {"mass": "minimize"}, "constraints": {"mass": (0.2, 0.9)}}
    assert propose(model, SQUARE, random_state=0, **aim)[0, 0] == pytest.approx(0.2, abs=0.01)


def test_an_optimum_is_followed_along_a_curved_limit():
    def cost_and_radius(X):
        return np.column_stack([-X @ [0.6, 0.8], np.sum(X**2, axis=1)])

    model = exact(design(20), cost_and_radius(design(20)))
    aim = {"goal": "minimize", "constraints": {1: (None, 0.25)}}
    for seed in range(2):
        best = propose(model, SQUARE, random_state=seed, **aim)
        assert_allclose(cost_and_radius(best), [[-0.5, 0.25]], atol=1e-3)


def test_with_no_feasible_run_it_seeks_one(model):
    limits = {"mass": (0.5, 0.55), "cost": (1.0, None)}
    runs = wing(design(14))
    assert not (runs.mass.between(0.5, 0.55) & (runs.cost >= 1)).any()
    new = wing(
        propose(model, SQUARE, goal={"lift": "maximize"}, constraints=limits, random_state=0)
    )
    assert new.mass[0] < 0.551 and new.cost[0] > 0.99


def test_several_aims_spread_along_the_trade_offs_and_avoid_pending_runs(model):
    aim = {"goal": AIMS, "constraints": {"mass": (None, 0.8)}, "random_state": 0}
    batch = propose(model, SQUARE, 4, **aim)
    later = propose(model, SQUARE, 1, pending=batch, **aim)
    both = np.vstack([batch, later])
    assert np.abs(both[:, 1] - 0.3).max() < 0.1 and both[:, 0].max() < 0.81
    assert pdist(both[:, :1]).min() > 0.04


def test_limits_and_aims_with_noise():
    X = design(80)
    y = wing(X) + 0.01 * np.random.default_rng(0).normal(size=(80, 3))
    noisy = ClassicELM(5, 12, alpha=1e-4, random_state=0).fit(X, y)
    picks = suggest(noisy, CANDIDATES, 4, goal=AIMS, constraints={"mass": (0.2, 0.6)})
    assert (np.abs(CANDIDATES[picks] - [0.4, 0.3]) < [0.22, 0.2]).all()


def test_exploring_keeps_to_the_limits_and_its_gains_are_shares(model):
    limits = {"mass": (None, 0.4)}
    picks, gains = suggest(model, CANDIDATES, 4, constraints=limits, return_gain=True)
    assert CANDIDATES[picks, 0].max() < 0.5 and gains.min() > 0 and gains[0] < gains.sum() < 1


def test_the_gain_of_a_sure_run_is_its_improvement(model):
    picks, gains = suggest(model, CANDIDATES, 1, goal={"mass": "minimize"}, return_gain=True)
    assert gains[0] == pytest.approx(design(14)[:, 0].min() - CANDIDATES[picks[0], 0], rel=0.1)


@pytest.mark.parametrize("goal", ["explore", {"lift": "maximize"}, AIMS], ids=str)
def test_where_is_obeyed_even_if_it_allows_little(model, goal):
    def corner(X):
        return X.sum(axis=1) <= 0.2

    assert corner(propose(model, SQUARE, 2, goal=goal, where=corner, random_state=0)).all()
    assert corner(CANDIDATES[suggest(model, CANDIDATES, 2, goal=goal, where=corner)]).all()


def test_an_optimum_is_found_on_the_edge_of_where(model):
    aim = {"goal": {"lift": "maximize"}, "where": lambda X: X[:, 0] <= 0.6, "random_state": 0}
    best = propose(model, SQUARE, **aim)
    assert 0.599 < best[0, 0] <= 0.6 and wing(best).lift[0] > np.sin(0.6) - 0.005


@pytest.mark.parametrize("entry", [(1e-8, 1), loguniform(1e-8, 1)], ids=["tuple", "loguniform"])
def test_a_range_of_many_decades_is_searched_on_its_logarithm(entry):
    X = design(20)
    X[:, 0] = 10 ** (-8 * X[:, 0])
    model = exact(X, (np.log10(X[:, 0]) + 6.5) ** 2 + (X[:, 1] - 0.3) ** 2)
    (best,) = propose(model, [entry, (0, 1)], goal="minimize", random_state=0)
    assert np.log10(best[0]) == pytest.approx(-6.5, abs=0.05)


def test_a_range_gives_whole_numbers_however_many_and_a_tuple_does_not():
    X = pd.DataFrame((design(12) * [1e9, 10]).round(), columns=["n", "x"])
    model = exact(X, (X.n / 1e9 - 0.4) ** 2 + (X.x / 10 - 0.45) ** 2)
    new = propose(model, {"n": range(1, 10**9, 2), "x": (0, 10)}, goal="minimize", random_state=0)
    assert new.n.dtype == int and new.n[0] % 2 == 1 and new.x[0] % 1
    assert new.n[0] == pytest.approx(4e8, rel=0.1)
    assert sorted(propose(model, {"n": 7, "x": range(9, 0, -4)}, 3).x) == [1, 5, 9]


def test_bounds_written_as_lists_are_named(model):
    for call in (propose, sensitivity):
        with pytest.raises(ValueError, match=r"A range is a tuple: \(0.0, 1.0\)"):
            call(model, [[0.0, 1.0], [0.0, 1.0]])
    with pytest.warns(UserWarning, match="A range is a tuple"):
        assert propose(model, [[0.1, 0.2], {0.0, 1.0}])[0, 0] in (0.1, 0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_that_spans_decades_is_refitted_for_its_optimum_only(sign, model):
    X = design(30)
    skewed = exact(X, sign * goldstein_price(X) - 100)._ensembles[0]
    refit, good = for_optimum(skewed, sign), CANDIDATES[goldstein_price(CANDIDATES) < 1000]
    plain, magnified = (sign * each.moments(good).centre for each in (skewed, refit))
    agreement = pd.DataFrame([goldstein_price(good), plain, magnified]).T.corr("spearman")[0]
    assert agreement[2] > agreement[1]
    assert for_optimum(model._ensembles[0], sign) is model._ensembles[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraints": {"mas": (0, 1)}}, "constraint's target must be .*Did you mean 'mass'"),
        ({"constraints": {"x0": (0, 1)}}, "is an input"),
        ({"constraints": {"mass": 3}}, r"must be \(low, high\)"),
        ({"constraints": {"mass": (None, np.nan)}}, "finite number"),
        ({"constraints": {"mass": (2, 1)}}, "No range of 'mass'"),
        ({"constraints": ["mass<3"]}, "must be a dict"),
        ({"goal": {"drag": "minimize"}}, "goal's target must be"),
        ({"goal": {"lift": "explore"}}, "goal for 'lift' must be"),
        ({"goal": AIMS, "target": "lift"}, "no other target"),
        ({"where": lambda X: X[:, 0] > 2}, "no allowed point"),
        ({"where": lambda X: X[:, 0]}, "a boolean for each"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        propose(model, SQUARE, **arguments)
