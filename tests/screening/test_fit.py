"""What a first fit leaves out, and what it keeps. All rows are simulated unless they are read."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from elmvar import ELMClassifier, ELMRegressor, load
from elmvar.data.sample import near_copies
from elmvar.metrics import coverage
from elmvar.screening.gross_errors import beyond_the_tail

DATA = Path(__file__).parents[3] / "shared" / "data"


def fit(X, y, settings=(), **roles):
    with warnings.catch_warnings(action="ignore"):
        return ELMRegressor(2, 24, effort="quick", random_state=0, **dict(settings)).fit(
            X, y, **roles
        )


def left_out(model):
    return model.summary_["targets"][0]["left_out"]


def said(model):
    return " ".join(model.summary_["warnings"])


def assert_sound(model, X, y, noise=0.3):
    found = model.predict_distribution(X)
    lower, upper = found.interval(0.9)
    assert np.sqrt(np.mean((found.mean - y) ** 2)) < 1.3 * noise
    assert 0.82 < coverage(y, lower, upper) < 0.97


@pytest.mark.parametrize("factor", [10, 100, 1000, -100])
def test_a_slipped_decimal_point_is_left_out_and_named(usual, factor):
    (X, y), (new_X, new_y) = usual(300), usual(1000, 1)
    y = y + 5
    y[17] *= factor
    model = fit(X, y)
    assert (left_out(model), model.summary_["rows"]) == (1, 299)
    assert "row 17 (counted from 0)" in said(model)
    assert_sound(model, new_X, new_y + 5)


def test_many_rows_in_another_unit_are_left_out(usual):
    (X, y), (new_X, new_y) = usual(300), usual(1000, 1)
    model = fit(X, (y + 5) * np.where(np.arange(300) % 15, 1, 1000))
    assert left_out(model) == 20
    assert_sound(model, new_X, new_y + 5)


@pytest.mark.parametrize(("count", "factor"), [(3, 100), (15, 1000)])
@pytest.mark.parametrize("noise", ["lognormal", "counts"])
def test_several_slips_in_a_skewed_target_are_left_out(usual, noise, count, factor):
    (X, f), rng = usual(300, noise=0), np.random.default_rng(1)
    y = rng.lognormal(f, 0.4) if noise == "lognormal" else 1.0 * rng.poisson(2 * np.exp(f))
    y[np.flatnonzero(y > np.median(y))[:count]] *= factor
    assert left_out(fit(X, y)) == count


def test_an_ordinary_value_beside_a_missing_input_stays():
    X = np.random.default_rng(0).random((200, 2))
    y = 4 * X[:, 0] + X[:, 1]
    X[[X[:, 0].argmin(), X[:, 0].argsort()[-20]], 0] = np.nan
    assert left_out(fit(X, y)) == 0


@pytest.mark.parametrize("code", [-9999, -999.9, 9999, 999, -200, 1e30])
@pytest.mark.parametrize("in_inputs", [False, True])
def test_codes_in_the_target_are_left_out(usual, code, in_inputs):
    X, y = usual(300)
    y[::20] = code
    X[::20, 1] = code if in_inputs else X[::20, 1]
    model = fit(X, y)
    assert left_out(model) == 15
    assert_sound(model, *usual(1000, 1))


def test_a_code_in_an_input_is_a_gap_in_every_later_batch(usual, tmp_path):
    X, y = usual(300)
    gappy, coded = X.copy(), X.copy()
    gappy[::20, 1], coded[::20, 1] = np.nan, -9999
    fit(coded, y).save(tmp_path / "coded.elm")
    expected = fit(gappy, y).predict(gappy)
    np.testing.assert_allclose(load(tmp_path / "coded.elm").predict(coded), expected)
    with pytest.warns(UserWarning, match="-9999 in 'x1'.*read as a gap"):
        np.testing.assert_allclose(fit(gappy, y).predict(coded), expected)


@pytest.mark.parametrize("had_gaps", [False, True])
def test_a_new_code_may_be_a_real_value_so_its_row_is_flagged_and_wide(usual, had_gaps):
    X, y = usual(300)
    X[: 20 * had_gaps, 0] = np.nan
    with pytest.warns(UserWarning, match="read as a gap"):
        found = fit(X, y).predict_distribution([[9999, 0.5, 0.5], [0.5, 0.5, 0.5]])
    coded, ordinary = np.diff(found.interval(0.9), axis=0)[0]
    assert found.extrapolating.tolist() == [True, False] and coded > 2 * ordinary


def test_ordinary_rows_of_a_wide_table_are_seldom_flagged():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 150))
    model = fit(X[:200], X[:200, :5].sum(axis=1) + rng.normal(size=200))
    X[200, 0] = 7
    flagged = model.predict_distribution(X[200:]).extrapolating
    assert flagged[0] and flagged.mean() < 0.1


def test_one_code_does_not_spoil_a_total(usual):
    (X, y), (new, _) = usual(300), usual(400, 1)
    model = fit(X, np.exp(y))
    others = model.predict_total(new[1:]).interval(0.9)[0]
    new[0, 0] = -9999
    with pytest.warns(UserWarning, match="gap"):
        assert model.predict_total(new).interval(0.9)[0] > 0.98 * others


def test_rows_beyond_the_sample_are_screened(usual, monkeypatch):
    monkeypatch.setattr("elmvar.estimators.regressor.SAMPLE_ROWS", 300)
    X, y = usual(6000)
    y[[5, 4000]], y[77] = -9999, 7000
    model = fit(X, y)
    assert left_out(model) == 3
    assert_sound(model, *usual(1000, 1))


def test_without_the_screen_every_row_is_learnt(usual):
    X, y = usual(300)
    y[::50] = -9999
    model = fit(X, y, {"robust": False})
    assert (left_out(model), model.summary_["rows"]) == (0, 300)
    assert "has been learnt" in said(model)


def test_exact_runs_lose_only_codes(usual):
    X, y = usual(40, noise=0)
    y[3], y[9] = -9999, 500
    with pytest.warns(UserWarning, match="row 3 "):
        model = ELMRegressor(noise="none", effort="quick", random_state=0).fit(X, y)
    assert left_out(model) == 1
    assert model.predict(X[[9]]) == pytest.approx(500, rel=1e-3)


REAL_EXTREMES = {
    "log-normal": lambda rng, X: np.exp(X[:, 0] + rng.normal(0, 2, len(X))),
    "Student": lambda rng, X: X[:, 0] + rng.standard_t(2, len(X)),
    "Pareto": lambda rng, X: rng.pareto(1.5, len(X)),
    "rain": lambda rng, X: rng.gamma(0.5, 8, len(X)) * (rng.random(len(X)) < 0.3),
    "rare claims": lambda rng, X: rng.lognormal(8, 0.3, len(X)) * (rng.random(len(X)) < 0.015),
    "large claims": lambda rng, X: np.where(
        np.arange(len(X)) % 60, rng.normal(100, 10, len(X)), rng.lognormal(8, 0.3, len(X))
    ),
    "a storm": lambda rng, X: (
        rng.normal(size=len(X))
        + 200 * (np.argsort(np.argsort(np.linalg.norm(X - 0.5, axis=1))) < 4)
    ),
    "a price of 999": lambda rng, X: np.where(X[:, 0] > 0.9, 999, rng.uniform(5, 50, len(X))),
}


@pytest.mark.parametrize("kind", REAL_EXTREMES)
def test_real_extremes_stay(kind):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.random((400, 2))
        assert left_out(fit(X, REAL_EXTREMES[kind](rng, X), {"noise": "constant"})) == 0


@pytest.mark.skipif(not DATA.exists(), reason="needs the data folder")
@pytest.mark.parametrize(
    ("file", "settings"),
    [("forest_fires", {}), ("maps/plume.train", {}), ("maps/plume.train", {"coordinates": (0, 1)})],
)
def test_real_fires_and_a_real_plume_stay(file, settings):
    table = pl.read_csv(DATA / f"{file}.csv", infer_schema_length=None)
    assert left_out(fit(table[:, :-1], table[:, -1], settings)) == 0


@pytest.mark.skipif(not DATA.exists(), reason="needs the data folder")
def test_the_plume_stays_in_each_fold():
    table = pl.read_csv(DATA / "maps/plume.train.csv").to_numpy()
    for fold in range(5):
        rows = table[np.arange(len(table)) % 5 != fold]
        assert left_out(fit(rows[:, :2], rows[:, 2])) == 0


def test_a_pareto_tail_seldom_has_a_gap():
    sizes = -np.sort(-np.random.default_rng(0).pareto(1.5, (3000, 200)) - 1, axis=1)
    assert np.mean([beyond_the_tail(row, 4)[0] > 0 for row in sizes]) < 0.01


def test_a_mistyped_year_is_left_out_of_a_forecast():
    days = np.datetime64("2020-01-01") + np.arange(260)
    y = 0.02 * np.arange(260) + np.random.default_rng(0).normal(0, 0.5, 260)
    typed = days[:200].copy()
    typed[150] = np.datetime64("2002-07-29")
    model = fit(pl.DataFrame({"day": typed}), y[:200], {"time": "day"})
    assert "2002-07-29" in said(model)
    assert np.sqrt(np.mean((model.predict(pl.DataFrame({"day": days[200:]})) - y[200:]) ** 2)) < 0.7


@pytest.mark.parametrize("export", [lambda X: X.astype("float32"), lambda X: X.round(3)])
def test_rows_exported_again_with_fewer_digits_are_copies(usual, export):
    X, y = usual(200, noise=1)
    model = ELMRegressor(effort="quick", random_state=0)
    model.fit(np.vstack([X, export(X)]), np.append(y, export(y)))
    assert model.summary_["targets"][0]["held_out"]["rmse"] > 0.85
    assert_sound(model, *usual(1000, 1, noise=1), noise=1)


@pytest.mark.parametrize("width", [1, 2, 6])
def test_independent_rows_are_not_copies(width):
    X = np.random.default_rng(0).lognormal(0, 2, (3000, width))
    for y in (np.sin(X[:, 0]), 1.0 * (X[:, 0] > 5)):
        assert len(np.unique(near_copies(np.column_stack([X, y]), []))) == 3000


def test_an_angle_is_refused_unless_it_is_called_a_number(usual):
    X, y = usual(200)
    direction = pl.Series("wind_direction", 20 * (y - 1.5) % 360)
    with pytest.raises(ValueError, match=r"angle.*target_transform=None"):
        fit(X, direction)
    assert fit(X, direction, {"target_transform": None}).summary_["rows"] == 200


def test_clipping_keeps_the_mean_of_rain():
    rng = np.random.default_rng(0)
    X = rng.random((600, 3))
    y = rng.gamma(0.8, 3 + 6 * X[:, 0]) * (rng.random(600) < 0.3)
    assert fit(X, y, {"robust": True}).predict(X).mean() == pytest.approx(y.mean(), rel=0.12)


def test_a_classifier_reads_codes_as_gaps(usual):
    X, y = usual(150)
    gappy, coded = X.copy(), X.copy()
    gappy[::20, 1], coded[::20, 1] = np.nan, -9999
    with pytest.warns(UserWarning, match="read as a gap"):
        model = ELMClassifier(effort="quick", random_state=0).fit(coded, y > 1.5)
    expected = ELMClassifier(effort="quick", random_state=0).fit(gappy, y > 1.5)
    np.testing.assert_allclose(model.predict_proba(coded), expected.predict_proba(gappy))
