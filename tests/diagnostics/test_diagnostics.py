from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from elmvar import ClassicELM, ELMRegressor, datasets, init
from elmvar.diagnostics import flat_share, simulation_study, slope_functions
from elmvar.diagnostics.study import Scores
from elmvar.neurons.layer import Layer, Partition

LINE = np.linspace(0, 1, 101)[:, None]


def fixed(activation, weights, biases):
    return ClassicELM(activation=activation, init=init.Fixed(weights, biases))


def percent(values):
    return 100 * np.abs(values) / np.abs(values).max()


def line_data(n=30, *, random_state):
    X = random_state.uniform(-1, 1, (n, 1))
    return datasets.simulate(X, lambda X: 2 * X[:, 0], 0.25, random_state=random_state)


class ThroughOrigin(RegressorMixin, BaseEstimator):
    """Least squares that reports ``factor`` times its exact std under `line_data`'s noise."""

    def __init__(self, factor=1.0):
        self.factor = factor

    def fit(self, X, y):
        self.norm_ = np.linalg.norm(X)
        self.slope_ = X[:, 0] @ y / self.norm_**2
        return self

    def predict(self, X, return_std=False):
        mean, std = self.slope_ * X[:, 0], self.factor * 0.5 * np.abs(X[:, 0]) / self.norm_
        return (mean, std) if return_std else mean


def test_slope_functions_match_the_derivatives_of_equations_7_to_9():
    a, b = np.array([[2.0, 5.0], [3.0, 7.0]]), np.array([[0.3, 1.0], [2.0, 0.5]])
    y = np.sin(4 * LINE[:, 0])
    model = fixed("sine", a[:, None], b).fit(LINE, y)
    found = slope_functions(model, LINE, function=lambda X: X[:, 0] ** 3, n_points=4001)
    beta = np.array([np.linalg.lstsq(np.sin(LINE * a[m] + b[m]), y)[0] for m in (0, 1)]).ravel()
    slopes = a.ravel() * np.cos(found.x[:, None] * a.ravel() + b.ravel())
    assert found.target == pytest.approx(100 * found.x**2, abs=0.1)
    assert found.activations == pytest.approx(percent(np.abs(slopes).mean(1)), abs=0.1)
    assert found.weighted == pytest.approx(percent(np.abs(beta * slopes).mean(1)), abs=0.1)
    assert found.fitted == pytest.approx(percent(slopes @ beta), abs=0.1)


def test_each_hard_limit_step_counts_once():
    model = fixed("hard-limit", [[[1, -1, 1]]], [[-0.31, 0.29, -0.72]]).fit(LINE, LINE[:, 0])
    found = slope_functions(model, LINE, n_points=11)
    assert found.activations == pytest.approx([0, 0, 0, 100, 0, 0, 0, 50, 0, 0, 0])
    assert found.target is None


def test_an_input_that_no_neuron_uses_has_zero_slopes():
    X = np.random.default_rng(0).random((30, 2))
    model = fixed("sigmoid", [[[1, 2], [0, 0]]], [[0, 0]]).fit(X, X[:, 0])
    assert not slope_functions(model, X, along=1).weighted.any()


def test_other_inputs_are_held_at_their_medians_or_at_a_row():
    X = pl.DataFrame({"a": [0.0, 1, 2, 3, 4], "b": [9.0, 1, 5, 2, 100], "c": [True] + [False] * 4})
    model = ClassicELM(2, 2, random_state=0).fit(X, [1, 2, 3, 4, 5])
    seen = []

    def function(rows):
        seen.append(rows.select("b", "c").unique().rows())
        return rows["a"]

    assert slope_functions(model, X, along="a", function=function).name == "a"
    slope_functions(model, X.lazy(), along="a", function=function, at=0)
    assert (seen[0], seen[-1]) == ([(5, False)], [(9, True)])


def test_a_target_is_chosen_by_name():
    y = pl.DataFrame({"rising": LINE[:, 0] ** 2, "falling": (1 - LINE[:, 0]) ** 2})
    model = ClassicELM(2, 20, random_state=0).fit(LINE, y)
    found = slope_functions(model, LINE, target="falling")
    assert found.fitted == pytest.approx(100 * (1 - found.x), abs=1)


def test_the_regressor_is_diagnosed_on_frames_and_arrays_with_text():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.choice(["a", "b", "b"], 200), "x": rng.random(200)})
    X.index = rng.permutation(200)

    def function(rows):
        site, x = np.asarray(rows).T
        return np.where(site == "a", 1 - x, x).astype(float) ** 2

    for table in (X, X.to_numpy()):
        model = ELMRegressor(random_state=0).fit(table, function(X) + rng.normal(0, 0.003, 200))
        common = slope_functions(model, table, along=1, function=function)
        rare = slope_functions(model, table, along=1, function=function, at=X["site"].argmin())
        assert common.target == pytest.approx(percent(common.x), abs=0.2)
        assert rare.target == pytest.approx(percent(1 - rare.x), abs=0.2)
        assert np.corrcoef(common.fitted, common.target)[0, 1] > 0.9
        assert 0 <= flat_share(model, table) < 0.5
        with pytest.raises(ValueError, match="kind 'text'"):
            slope_functions(model, table, along=0)


def test_local_neurons_are_judged_in_their_own_cell_and_linear_terms_not_at_all():
    model = fixed("relu", [[[1, 1]]], [[0, 0]]).fit(LINE, LINE[:, 0])
    (ensemble,) = model._ensembles
    weights = np.array([[[5.0, 0], [1, -0.7]], [[5, 0], [1, 100]]])  # the first ReLU is flat
    layer = Layer(weights, (("linear", 1), ("relu", 1)), Partition(np.array([0]), np.array([0.55])))
    member = replace(ensemble.members[0], layer=layer, output_weights=np.ones((2, 2)))
    model._ensembles = (replace(ensemble, members=(member,)),)
    assert flat_share(model, LINE) == 0.5
    assert slope_functions(model, LINE, n_points=5).activations == pytest.approx(
        [0, 0, 0, 100, 100]
    )


def test_flat_share_counts_the_neurons_that_hardly_move():
    model = fixed("relu", [[[1, 1, 0.005, 0.5]]], [[0, -2, 0, 1]]).fit(LINE, LINE[:, 0])
    shares = [flat_share(model, LINE, tolerance=tolerance) for tolerance in (0, 0.01, 0.6)]
    assert shares == [0.25, 0.5, 0.75]


def test_three_quarters_of_the_usual_hard_limit_neurons_are_flat_as_dudek_says():
    usual = ClassicELM(20, activation="hard-limit", init=init.Uniform((-1, 1), (0, 1)))
    usual.set_params(random_state=0).fit(LINE, LINE[:, 0])
    assert flat_share(usual, LINE) == pytest.approx(0.75, abs=0.03)
    assert flat_share(usual.set_params(init=None).fit(LINE, LINE[:, 0]), LINE) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "has 3 inputs. Choose one"),
        ({"along": "widht"}, "Did you mean 'width'"),
        ({"along": 3}, "from 0 to 2"),
        ({"along": "open"}, "kind 'boolean'"),
        ({"along": "same"}, "does not vary"),
        ({"along": 0, "at": 4}, "not a row of X"),
        ({"along": 0, "n_points": 1}, "n_points"),
        ({"along": 0, "target": 1}, "target must be"),
        ({"along": 0, "function": lambda X: 1.0}, "one finite value for each"),
    ],
)
def test_bad_slope_arguments_are_named(arguments, message):
    X = pl.DataFrame({"width": [1.0, 2, 3, 4], "open": [True, False] * 2, "same": [1.0] * 4})
    model = ClassicELM(1, 2, random_state=0).fit(X, [1, 2, 3, 4])
    with pytest.raises(ValueError, match=message):
        slope_functions(model, X, **arguments)


@pytest.mark.parametrize("diagnose", [slope_functions, flat_share])
def test_the_model_must_be_a_fitted_one_of_elmvars(diagnose):
    with pytest.raises(NotFittedError):
        diagnose(ClassicELM(), LINE)
    with pytest.raises(TypeError, match="not LinearRegression"):
        diagnose(LinearRegression(), LINE)


@pytest.mark.parametrize("diagnose", [slope_functions, flat_share])
def test_a_model_of_exact_runs_has_no_neurons_to_diagnose(diagnose):
    model = ELMRegressor(noise="none", effort="quick").fit(LINE[::20], LINE[::20, 0] ** 2)
    with pytest.raises(ValueError, match="exact runs has no hidden neurons"):
        diagnose(model, LINE)


def test_scores_are_the_papers_medians():
    scores = Scores(None, np.array([1.0, 2, 4]), np.array([[1.5, 2, 1], [1, 2, 4]]))
    assert scores.true_se == 2
    assert (scores.se.tolist(), scores.e.tolist()) == ([1.5, 2], [0.5, 0])
    assert scores.re.tolist() == [0.5, 0]


def test_a_study_finds_the_known_error_of_any_estimator():
    study = simulation_study(
        ThroughOrigin(1.5), line_data, n_train=20, n_test=7, n_repeats=2, random_state=0
    )
    exact = 0.5 * np.abs(study.test.X[:, 0]) / np.linalg.norm(study.train.X)
    assert study.train.std.shape == (2, 20)
    assert study.test.true_std == pytest.approx(exact, rel=0.06)
    assert study.test.re == pytest.approx(0.5, abs=0.09)
    assert f"{study.test.true_se:.3g}" in str(study)


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.calibration
def test_the_cheap_ground_truth_agrees_with_refits(alpha):
    def generator(n=40, *, random_state):
        X = random_state.random((n, 1))
        noise = 0.02 + 0.5 * X[:, 0] ** 2
        return datasets.simulate(X, lambda X: np.sin(6 * X[:, 0]), noise, random_state=random_state)

    # So few neurons that each of equation (2)'s terms matters.
    model = ClassicELM(3, 4, alpha=alpha, variance="homoskedastic")
    cheap, refits = (
        simulation_study(
            model, generator, n_test=20, n_repeats=1, n_truth=400, ground_truth=way, random_state=0
        ).test.true_std
        for way in ("auto", "refits")
    )
    assert np.mean(cheap / refits) == pytest.approx(1, abs=0.05)
    assert cheap == pytest.approx(refits, rel=0.2)


def test_the_cheap_ground_truth_is_exact_when_no_weight_is_random():
    model = ClassicELM(4, 3, activation="gaussian", init=init.EvenlySpaced(2))
    train = simulation_study(model, line_data, n_repeats=1, n_truth=2, random_state=0).train
    x = (train.X - train.X.min()) / np.ptp(train.X)
    H = np.exp(-((2 * (x - [0, 0.5, 1])) ** 2))
    assert train.true_std**2 == pytest.approx(0.25 * np.diag(H @ np.linalg.pinv(H)))


def test_a_study_is_seeded_reports_progress_and_sees_through_a_pipeline():
    model, calls = ClassicELM(2, 3, alpha=[0, 1]), []
    size = {"n_test": 5, "n_repeats": 2, "n_truth": 3, "random_state": 1}
    plain = simulation_study(model, line_data, progress=lambda *call: calls.append(call), **size)
    piped = simulation_study(make_pipeline(FunctionTransformer(), model), line_data, **size)
    assert np.array_equal(plain.test.std, piped.test.std)
    assert np.array_equal(plain.test.true_std, piped.test.true_std)
    assert calls == [(done, 5) for done in range(1, 6)]
    assert model.random_state is None and not hasattr(model, "summary_")


def test_experiment_a_has_about_the_published_relative_error():
    model = ClassicELM(20, 6, init=init.Uniform(), variance="homoskedastic")
    study = simulation_study(
        model, datasets.experiment_a, n_test=200, n_repeats=60, n_truth=100, random_state=0
    )
    assert study.test.re.mean() == pytest.approx(0.077, abs=0.025)


def noiseless(n=5, *, random_state):
    return datasets.simulate(random_state.random((n, 1)), np.ravel, 0)


@pytest.mark.parametrize(
    ("estimator", "generator", "settings", "error", "message"),
    [
        (LinearRegression(), line_data, {}, TypeError, "gives no standard deviation"),
        (ThroughOrigin(), datasets.sinc(5), {}, TypeError, "must be a function"),
        (ThroughOrigin(), lambda random_state: (LINE, LINE), {}, TypeError, "returned a tuple"),
        (ThroughOrigin(), noiseless, {}, ValueError, "do not vary"),
        (ThroughOrigin(), line_data, {"n_truth": 1}, ValueError, "n_truth"),
        (ThroughOrigin(), line_data, {"ground_truth": "exact"}, ValueError, "ground_truth"),
    ],
)
def test_a_bad_study_is_named(estimator, generator, settings, error, message):
    with pytest.raises(error, match=message):
        simulation_study(estimator, generator, **{"n_repeats": 1, "n_truth": 2, **settings})
