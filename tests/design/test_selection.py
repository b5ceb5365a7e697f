"""`suggest`, and the covers and variance reductions that it rests on."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

import elmvar
from elmvar import ClassicELM, ELMRegressor
from elmvar.design.variance_reduction import Cover, ErrorCovariance, VarianceReduction
from elmvar.runtime import resources as memory

LINE = np.linspace(0, 1, 501)[:, None]
GAPS = ((0.15, 0.35), (0.6, 0.85))


def wave(X):
    return np.sin(7 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 0]


def in_gaps(x):
    return np.array([(low < x) & (x < high) for low, high in GAPS])


def with_two_gaps(estimator, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(200)
    x = x[~in_gaps(x).any(axis=0)]
    return estimator.fit(x[:, None], np.sin(12 * x) + 0.05 * rng.normal(size=len(x)))


@pytest.fixture(scope="module")
def plane():
    rng = np.random.default_rng(0)
    X = rng.random((30, 2))
    return ELMRegressor(effort="quick", random_state=0).fit(X, wave(X)), rng.random((1500, 2))


def test_variance_reduction_is_gaussian_conditioning_done_afresh():
    rng = np.random.default_rng(0)
    covariance = ErrorCovariance(rng.random((30, 2)), rng.normal(size=(8, 30)))
    weights, runs = rng.random(20), [3, 17, 28]
    reduction, prior = VarianceReduction(covariance, weights), covariance.of_rows(np.arange(30))

    def variance_left(at):
        gain = np.linalg.pinv(prior[np.ix_(at, at)]) @ prior[at]
        return weights @ np.diag(prior - prior[:, at] @ gain)[:20]

    for run in runs:
        reduction.measure(run)
    removed = np.array([variance_left(runs) - variance_left([*runs, run]) for run in range(30)])
    assert_allclose(reduction.gains(), removed / (weights @ np.diag(prior)[:20]), atol=1e-5)


def test_cover_is_farthest_point_traversal():
    points = np.random.default_rng(0).random((300, 3))
    cover = Cover.of(points, 20)
    distances = cdist(points, points[cover.landmarks])
    assert_array_equal(cover.cells, distances.argmin(axis=1))
    for count in range(1, 20):
        assert_allclose(cover.radius(count), distances[:, :count].min(axis=1).max())
    assert_array_equal(cover.cells[cover.members()], np.arange(20))


def test_a_cluster_counts_by_its_area_and_not_by_its_points():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((150, 2)), rng.uniform(0.4, 0.5, (10_000, 2))])
    cover = Cover.of(points, 500)
    assert np.mean(cover.landmarks >= 150) > 0.6
    assert cover.room(points)[150:].sum() < 0.06


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "estimator", [ELMRegressor(effort="quick"), ClassicELM(10, 25, alpha=1e-6)], ids=repr
)
def test_two_gaps_and_four_suggestions_sample_both_gaps(estimator, seed):
    model = with_two_gaps(estimator.set_params(random_state=seed), seed)
    picked = LINE[elmvar.suggest(model, LINE, 4), 0]
    assert in_gaps(picked).any(axis=1).all()


def test_pending_runs_count_as_earlier_picks():
    model = with_two_gaps(ELMRegressor(effort="quick", random_state=0))
    for filled, (low, high) in enumerate(GAPS):
        pending = np.linspace(low, high, 8)[:, None]
        (pick,) = elmvar.suggest(model, LINE, 1, pending)
        assert in_gaps(LINE[pick, 0])[1 - filled]


def test_a_batch_is_spread_out_and_starts_with_the_smaller_batch(plane):
    model, candidates = plane
    picks = elmvar.suggest(model, candidates, 10)
    assert pdist(candidates[picks]).min() > 0.05
    assert_array_equal(elmvar.suggest(model, candidates, 4, pending=np.empty((0, 2))), picks[:4])


def test_order_and_copies_of_the_candidates_change_nothing(plane):
    model, candidates = plane
    picked = candidates[elmvar.suggest(model, candidates, 6)]
    shuffled = np.random.default_rng(0).permutation(np.vstack([candidates, *[candidates[:9]] * 99]))
    assert_array_equal(shuffled[elmvar.suggest(model, shuffled, 6)], picked)


def test_picks_beat_random_ones_among_clustered_candidates():
    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        candidates = np.vstack([rng.normal(0.3, 0.03, (2000, 2)), rng.random((100, 2))])
        start, even = rng.choice(2100, 20, replace=False), rng.random((500, 2))

        def fit(rows, candidates=candidates):
            return ClassicELM(10, 40, alpha=1e-5, random_state=0).fit(
                candidates[rows], wave(candidates[rows])
            )

        batches = elmvar.suggest(fit(start), candidates, 30), rng.choice(2100, 30)
        ours, random = (fit([*start, *batch]).predict(even) - wave(even) for batch in batches)
        ratios.append(np.linalg.norm(ours) / np.linalg.norm(random))
    assert np.mean(ratios) < 0.5


def test_text_gaps_and_several_targets():
    rng = np.random.default_rng(0)
    x, soil = rng.random(200), rng.choice(["clay", "sand"], 200)
    y = np.sin(4 * x) + (soil == "clay") + 0.05 * rng.normal(size=200)
    frame = pl.DataFrame({"x": x, "soil": soil, "depth": 1.0})
    model = ELMRegressor(4, 16, random_state=0).fit(frame, np.column_stack([y, np.exp(y)]))
    soils = ["clay"] * 20 + ["sand"] * 20 + ["peat"] * 20 + [None]
    x = [*np.tile(np.linspace(0, 1, 20), 3).tolist(), None]
    candidates = pl.DataFrame({"x": x, "soil": soils, "depth": 1.0})
    with pytest.warns(UserWarning, match="Passed over 1 of the 61"):
        picks = elmvar.suggest(model, candidates, 3)
    assert "peat" in candidates["soil"][picks]
    assert sorted(elmvar.suggest(model, candidates.lazy(), 61)) == list(range(61))


def test_blank_candidates_count_only_where_training_had_blanks(plane):
    model, candidates = plane
    holed = candidates.copy()
    holed[:15, 0] = np.nan
    with pytest.warns(UserWarning, match="Passed over 15 of the 1,500 candidates"):
        picks = elmvar.suggest(model, holed, 10)
    assert_array_equal(picks, 15 + elmvar.suggest(model, candidates[15:], 10))
    used_to_blanks = ELMRegressor(4, 16, random_state=0).fit(
        holed[12:200], wave(candidates[12:200])
    )
    assert (elmvar.suggest(used_to_blanks, holed, 10) < 15).any()


def test_many_inputs():
    rng = np.random.default_rng(0)
    X = rng.random((60, 100))
    model = ClassicELM(3, 10, random_state=0).fit(X, X[:, 0])
    assert len(set(elmvar.suggest(model, rng.random((100, 100)), 5))) == 5


def test_a_model_with_no_variance_still_spreads_its_picks():
    model = ClassicELM(3, 5, random_state=0).fit(LINE, np.zeros(len(LINE)))
    assert pdist(LINE[elmvar.suggest(model, LINE, 4)]).min() > 0.1


def test_pending_rows_are_not_suggested(plane):
    model, candidates = plane
    assert elmvar.suggest(model, candidates[:4], 1, pending=candidates[[0, 1, 3]]).tolist() == [2]
    with pytest.raises(ValueError, match="2 from 1 distinct candidates that are not pending"):
        elmvar.suggest(model, candidates[:4], 2, pending=candidates[[0, 1, 3]])


def test_a_plan_too_large_for_memory_is_refused(plane, monkeypatch):
    monkeypatch.setattr(memory, "usable_bytes", lambda: 10**7)
    with pytest.raises(MemoryError, match="Planning 2,000 runs"):
        elmvar.suggest(plane[0], np.random.default_rng(0).random((5000, 2)), 2000)


def test_mistakes_are_named(plane):
    model, candidates = plane
    with pytest.raises(ValueError, match="n must be a whole number"):
        elmvar.suggest(model, candidates, 0)
    with pytest.raises(ValueError, match="At most 2,000 runs"):
        elmvar.suggest(model, candidates, 501, pending=candidates)
    with pytest.raises(ValueError, match=r"In pending: .*3 features"):
        elmvar.suggest(model, candidates, 1, pending=np.zeros((1, 3)))
    with pytest.raises(ValueError, match="not their positions"):
        elmvar.suggest(model, candidates, 1, pending=elmvar.suggest(model, candidates, 2))
    with pytest.raises(ValueError, match=r"In candidates: .*infinity"):
        elmvar.suggest(model, [[0, np.inf]], 1)
    with pytest.raises(ValueError, match="not fitted"):
        elmvar.suggest(ELMRegressor(), candidates, 1)
    with pytest.raises(TypeError, match="ELMRegressor or ClassicELM"):
        elmvar.suggest(candidates, model, 1)


@pytest.mark.parametrize("goal", ["explore", "maximize"])
def test_a_code_among_the_candidates_is_passed_over(plane, goal):
    model, candidates = plane[0], plane[1][:500].copy()
    candidates[7, 0] = -9999
    with pytest.warns(UserWarning, match="Passed over 1 of the 500|-9999"):
        picks = elmvar.suggest(model, candidates, 4, goal=goal)
    rest = np.delete(candidates, 7, axis=0)
    assert_array_equal(candidates[picks], rest[elmvar.suggest(model, rest, 4, goal=goal)])


def test_a_stray_candidate_is_passed_over_and_a_wider_region_is_not(plane):
    model, candidates = plane[0], plane[1][:500].copy()
    candidates[7, 0] = 5555
    with pytest.warns(UserWarning, match="Passed over 1 of the 500.*x0 = 5555"):
        assert 7 not in elmvar.suggest(model, candidates, 4)
    candidates[:100, 0] = np.geomspace(1, 5555, 100)
    assert (elmvar.suggest(model, candidates, 4) < 100).any()


def test_a_network_gets_sites_and_not_site_days():
    rng = np.random.default_rng(0)
    days = pl.DataFrame({"day": np.datetime64("2024-01-01") + np.arange(3)})
    stations, sites = (
        pl.DataFrame(places, ["x", "y"]).join(days, how="cross")
        for places in (rng.random((12, 2)) * [0.5, 1], rng.random((30, 2)))
    )
    y = wave(stations["x", "y"].to_numpy()) + np.tile(rng.normal(size=3), 12)
    model = ELMRegressor(2, 8, effort="quick", coordinates=("x", "y"), random_state=0)
    model.fit(stations, y + 0.1 * rng.normal(size=len(y)))
    for goal in ({}, {"goal": "maximize"}, {"goal": "threshold", "threshold": 0.5}):
        picks = elmvar.suggest(model, sites, 6, pending=sites[:1], **goal)
        assert len(set(picks // 3) - {0}) == 6
    assert sites["x"][elmvar.suggest(model, sites, 1)].item() > 0.5
    with pytest.raises(ValueError, match="31 from 30 sites"):
        elmvar.suggest(model, sites, 31)
