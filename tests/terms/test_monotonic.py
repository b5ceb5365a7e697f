"""Monotonic inputs. The data go against the constraints in places, so that those have to bite."""

import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

from elmvar import ELMRegressor, load
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import solve
from elmvar.metrics import coverage
from elmvar.neurons.layer import Layer

SIGNS = {"a": 1, "b": -1}


def table(seed, n, reach=1.0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.random((3, n)) * [[reach], [reach], [1]]
    kind = rng.integers(3, size=n)
    z = a + np.sin(9 * a) / 3 - b * c + np.cos(7 * b) / 4 + np.sin(12 * c) + kind / 2
    z -= 3 * (a - 1).clip(0) - 3 * (b - 1).clip(0)
    y = np.exp(z + rng.normal(size=n) * (0.65 - 0.6 * a.clip(0, 1)))
    return pl.DataFrame({"a": a, "b": b, "c": c, "kind": kind.astype(str)}), y


def worst_step(model):
    """Against the constraints, relative to the mean, on lines far beyond the data too."""
    line = np.r_[-1e6, -1000, -30, np.linspace(-2, 4, 120), 30, 255, 999, 4321]  # no gaps here
    starts = table(9, 8, reach=3)[0].with_columns(c=np.array([np.nan, -1, 2, 0, 0.2, 0.5, 0.7, 1]))
    rows, worst = starts[np.arange(8).repeat(len(line))], -np.inf
    for name, sign in SIGNS.items():
        means = model.predict(rows.with_columns(**{name: np.tile(line, 8)})).reshape(8, -1)
        worst = max(worst, np.max(-sign * np.diff(means) / np.abs(means).max()))
    return worst


@pytest.fixture(scope="module")
def saved():
    model = ELMRegressor(monotonic_cst=SIGNS, effort="quick", random_state=0).fit(*table(0, 250))
    model.save(file := io.BytesIO())
    assert_array_equal(
        load(io.BytesIO(file.getvalue())).predict(X := table(1, 9)[0]), model.predict(X)
    )
    return file.getvalue()


def test_the_constrained_ridge_fit_is_that_of_bounded_least_squares():
    rng, signs = np.random.default_rng(0), np.r_[0, np.tile([1, -1, 0], 4)]
    weights = np.vstack([[0, 0, 1], rng.normal(size=(12, 3))])
    layer = Layer(weights[None], (("linear", 1), ("tanh", 12)), signs=signs)
    inputs, y = np.vstack([rng.normal(size=(2, 40)), np.ones(40)]), rng.normal(size=40)
    found = solve(layer, Gram.of(layer, inputs, y[None]).centred_spectrum(), 0.01).output_weights[0]
    design = np.vstack([layer.hidden(inputs).T, 0.1 * np.eye(13)[1:]])
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    assert_allclose(found, lsq_linear(design, np.pad(y, (0, 12)), bounds, "bvls").x, atol=1e-5)
    assert (found == 0).any()


def test_the_mean_never_goes_the_wrong_way_and_the_intervals_hold(saved):
    model, (X, y) = load(io.BytesIO(saved)), table(1, 2000)
    chosen = model.summary_["targets"][0]["chosen"]
    assert (chosen["target_transform"], chosen["noise"]) == ("log", "varying")
    assert model.monotonic_cst == chosen["monotonic"] == SIGNS
    assert worst_step(model) < 1e-6
    assert 0.86 < coverage(y, *model.predict_distribution(X).interval(0.9)) < 0.95


def test_a_sure_code_is_still_a_gap(saved):
    model, X = load(io.BytesIO(saved)), table(1, 3)[0]
    with pytest.warns(UserWarning, match="-9999"):
        found = model.predict(X.with_columns(a=-9999.0))
    assert_allclose(found, model.predict(X.with_columns(a=np.nan)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["partial_fit", "recalibrate"])
def test_nor_after_rows_that_go_against_it_beyond_the_old_range(saved, method):
    model = load(io.BytesIO(saved)).set_params(effort="normal")
    assert worst_step(getattr(model, method)(*table(2, 450, reach=2))) < 1e-6


def test_a_local_kernel_takes_the_detail_in_the_other_inputs():
    X, y = table(0, 500)
    model = ELMRegressor(monotonic_cst=[1, -1, 0, 0], random_state=0)
    model.fit(X, np.log(y) + np.sin(200 * X["c"].to_numpy()))
    assert model.summary_["targets"][0]["chosen"]["families"][-1]["name"] == "local kernel"
    assert worst_step(model) < 1e-6


def test_exact_runs_do_not_switch_to_an_interpolant():
    X = np.linspace(0, 1, 40)[:, None]
    model = ELMRegressor(monotonic_cst=[1], random_state=0).fit(X, np.tanh(20 * X[:, 0] - 10))
    assert np.diff(model.predict(np.linspace(-1, 2, 500)[:, None])).min() > -1e-6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "one value for each of the 4 inputs"),
        ({"monotonic_cst": {"z": 1}}, "'z', which is no input"),
        ({"monotonic_cst": {"a": 2}}, "takes 1, -1 or 0"),
        ({"monotonic_cst": {"kind": 1}}, "is for numbers"),
        ({"noise": "none"}, "does not go with noise='none'"),
        ({"coordinates": ("b", "c")}, "does not go with coordinates"),
        ({"time": "c"}, "does not go with time"),
    ],
)
def test_what_cannot_be_kept_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ELMRegressor(**{"monotonic_cst": SIGNS} | settings).fit(*table(0, 30))
