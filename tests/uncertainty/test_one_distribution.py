"""Standard deviations, intervals, totals and draws agree, and hold. The rows are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from elmvar import ELMRegressor
from elmvar.metrics import coverage


def usual(n, seed, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    truth = 3 * X[:, 0] + np.sin(5 * X[:, 1])
    return X, truth + noise * rng.normal(size=n), truth


def quick(*sizes, **settings):
    return ELMRegressor(*sizes, effort="quick", random_state=0, **settings)


NEW, _, TRUTH = usual(400, 1)


@pytest.fixture(scope="module", params=[None, "log"])
def model(request):
    X, y, _ = usual(140, 0)
    return quick(target_transform=request.param).fit(X, np.exp(y) if request.param else y)


def test_std_far_from_the_data_is_that_of_the_interval_and_of_the_draws(model):
    far = np.array([[x, 0.5, 0.5] for x in (0.5, 5, 100, -500)])
    found = model.predict_distribution(far)
    assert_allclose(found.std, np.ptp(found.interval(0.9), axis=0) / 3.29, rtol=0.25)
    assert_allclose(found.std, model.sample(far, 3000, "prediction", 0).std(axis=0), rtol=0.1)
    assert_allclose(found.model_std**2 + found.noise_std**2, found.std**2)
    assert_allclose(found.exceedance(found.quantile(0.7)), 0.3)


@pytest.mark.filterwarnings("ignore:The value")
@pytest.mark.parametrize("value", [-9999, -70, 300])
def test_one_far_row_moves_a_total_no_further_than_its_own_bounds(model, value):
    rows = NEW.copy()
    rows[0, 0] = value
    total, rest = model.predict_total(rows), np.ravel(model.predict_total(rows[1:]).interval())
    own, (lower, upper) = (
        np.ravel(model.predict_distribution(rows[:1]).interval()),
        total.interval(),
    )
    assert lower >= rest[0] + own[0] - 1e-3 * rest[0]
    assert upper <= rest[1] + own[1] + 1e-3 * rest[1]
    assert_allclose(total.exceedance(lower), 0.95)
    assert_allclose(total.std, (upper - lower) / 3.29, rtol=0.3)


def stations(count, readings, seed):
    """Three inputs describe a station, which has a level of its own."""
    rng, station = np.random.default_rng(seed), np.arange(count).repeat(readings)
    X = np.column_stack([rng.random((count, 3))[station], rng.random(len(station))])
    y = 3 * X[:, 0] + rng.normal(size=count)[station] + 0.2 * rng.normal(size=len(station))
    return X, y, station


def test_totals_and_draws_for_new_stations_carry_the_noise_that_they_share():
    X, y, station = stations(120, 4, 0)
    model, (X, y, station) = quick(2, 8).fit(X, y, groups=station), stations(150, 30, 1)
    totals = model.predict_total(X, by=station)
    by_row = coverage(y, *model.predict_distribution(X).interval(0.9))  # which varies by the fit
    assert coverage(np.bincount(station, y), *totals.interval(0.9)) == pytest.approx(
        by_row, abs=0.05
    )
    rows = X[:600]
    inferred, apart = (model.predict_total(rows, groups=g).std for g in (None, np.arange(600)))
    assert_allclose(model.predict_total(rows, groups=station[:600]).std, inferred, rtol=0.1)
    assert apart < 0.8 * inferred
    for groups, std in ((None, inferred), (np.arange(600), apart)):
        sums = model.sample(rows, 600, "prediction", 0, groups=groups).sum(axis=1)
        assert_allclose(sums.std(), std, rtol=0.15)


def test_sums_of_draws_of_a_noisy_log_target_scatter_as_the_total_says():
    X, y, truth = usual(400, 0, noise=1.5)
    model = quick(4, 8, target_transform="log").fit(X, np.exp(y - 0.7 * truth))
    sums = model.sample(NEW, 1000, random_state=0).sum(axis=1)
    assert_allclose(sums.std(), model.predict_total(NEW).model_std, rtol=0.15)


@pytest.mark.calibration
def test_bands_widen_for_what_many_limits_leave_unknown():
    held = []
    for seed in range(10, 14):
        X, y, _ = usual(300, seed, noise=0.5)
        limit = np.quantile(y, 0.6)
        found = quick().fit(X, y.clip(limit), censored=-1 * (y < limit)).predict_distribution(NEW)
        held.append(coverage(TRUTH, *found.interval(0.9, "confidence")))
    assert np.mean(held) > 0.82


@pytest.mark.calibration
def test_rough_rows_with_known_errors_do_little_harm():
    errors, std = [], np.tile([0.3, 3], 100)
    for seed in range(10, 14):
        X, y, _ = usual(200, seed, std)
        both = ELMRegressor(random_state=0).fit(X, y, y_std=std)
        precise = ELMRegressor(random_state=0).fit(X[::2], y[::2])
        errors.append([np.std(model.predict(NEW) - TRUTH) for model in (both, precise)])
    assert np.divide(*np.mean(errors, axis=0)) < 1.1


def test_a_frame_keeps_the_index_and_a_prediction_prints_as_a_table():
    X, y, _ = usual(60, 0)
    frame = pd.DataFrame(X, [f"<{i}>" for i in range(60, 0, -1)], ["a", "b", "c"])
    found = quick(2, 4).fit(frame, y).predict_distribution(frame)
    assert_allclose(frame.join(found.to_frame())["mean"], found.mean)
    title, header, first, *rest = repr(found).splitlines()
    assert (title, len(rest)) == ("Prediction of 60 rows, with 90% intervals", 10)
    assert header.split() == ["mean", "lower", "upper", "extrapolating"]
    shown = [float(cell) for cell in first.split()[1:4]]
    assert_allclose(shown, [found.mean[0], *np.array(found.interval())[:, 0]], rtol=1e-3)
    assert "<td>&lt;60&gt;</td>" in found._repr_html_()
