"""ClassicELM against the dense formulas and the authors' package."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import ACTIVATIONS, CASES, INDEX_SETS, WITH_ERRORS, Dense, problem

from elmvar import ClassicELM
from elmvar.init import Fixed, Uniform
from elmvar.linalg import quadratic
from elmvar.models.classic import factors as classic_factors
from elmvar.models.classic.factors import Deflation
from elmvar.neurons.layer import Layer, with_ones
from elmvar.runtime import resources as memory

REFERENCE = Path(__file__).parents[3] / "shared" / "reference" / "variance_cases.json"
every_form = pytest.mark.parametrize(("form", "jackknife"), CASES)
pytestmark = pytest.mark.filterwarnings("ignore:The chosen variance estimate is negative")


def fitted(X, y, weights, biases, **settings):
    return ClassicELM(init=Fixed(weights, biases), **{"variance_tol": 0, **settings}).fit(X, y)


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference outputs")
def test_matches_the_authors_package():
    for case in json.loads(REFERENCE.read_text())["cases"]:
        for name, expected in case["model_variance"].items():
            form, _, jackknife = name.partition(" ")
            found = fitted(
                *(case[key] for key in ("X", "y", "weights", "biases")),
                activation=case["activation"],
                alpha=case["alpha"],
                variance=form,
                jackknife=bool(jackknife),
            ).predict_distribution(case["X_new"])
            assert_allclose(found.mean, case["mean"], rtol=1e-8)
            assert_allclose(found.model_variance, expected, rtol=1e-8)
            if form == "homoskedastic":
                assert_allclose(found.noise_variance, case["homoskedastic_noise_variance"], 1e-8)


@every_form
@pytest.mark.parametrize("alpha", [0, 0.03])
@pytest.mark.parametrize(("n", "members"), [(80, 4), (25, 9)], ids=["tall", "fewer rows than MN"])
def test_every_form_matches_the_dense_formula(form, jackknife, alpha, n, members):
    X, y, X_new, *layer = problem(1, n=n, members=members)
    dense = Dense(X, y, *layer, alpha=alpha)
    model = fitted(X, y, *layer, alpha=alpha, variance=form, jackknife=jackknife)
    found = model.predict_distribution(X_new)
    assert_allclose(found.mean, dense.mean(X_new), rtol=1e-9)
    assert_allclose(found.weight_variance, dense.weight_variance(X_new), rtol=1e-8)
    assert_allclose(found.sampling_variance, dense.sampling_variance(X_new, form, jackknife), 1e-8)
    assert_allclose(found.std**2, found.model_variance + found.noise_variance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(activation):
    X, y, X_new, *layer = problem(2)
    found = fitted(X, y, *layer, activation=activation, alpha=0.1).predict_distribution(X_new)
    dense = Dense(X, y, *layer, activation, alpha=0.1)
    assert_allclose(found.mean, dense.mean(X_new), atol=1e-10)
    expected = dense.model_variance(X_new, "pooled-heteroskedastic")
    assert_allclose(found.model_variance, expected, rtol=1e-8, atol=1e-20)


def test_a_list_of_activations_shares_the_layer():
    X, y, X_new, weights, biases = problem(3, members=1, neurons=5)

    def hidden(X):
        z = X @ weights[0] + biases[0]
        return np.hstack([np.sin(z[:, :3]), np.maximum(z[:, 3:], 0)])

    model = fitted(X, y, weights, biases, activation=["sine", "relu"])
    assert_allclose(model.predict(X_new), hidden(X_new) @ np.linalg.pinv(hidden(X)) @ y)


@every_form
def test_terms_are_those_of_equation_2(form, jackknife):
    X, y, X_new, *layer = problem(4)
    X_new, dense = X_new[:20], Dense(X, y, *layer)
    model = fitted(X, y, *layer, variance=form, jackknife=jackknife)
    terms, sigmas = model.variance_terms(X_new), dense.sigmas(form, jackknife)
    pairs = INDEX_SETS["S3" if form == "S3" else "S2"]
    assert_allclose(terms.within, dense.average(X_new, sigmas, INDEX_SETS["S1"]) / 4, rtol=1e-8)
    assert_allclose(terms.between, dense.average(X_new, sigmas, pairs) * 3 / 4, rtol=1e-8)
    assert_allclose(sum(terms), model.predict_distribution(X_new).model_variance)


@every_form
@pytest.mark.parametrize("n", [150, 1500])
def test_default_tolerance_holds_inside_and_outside_the_data(form, jackknife, n):
    X, y, X_new, *layer = problem(5, n=n, d=4, members=10, neurons=50)
    X_new = np.vstack([X_new, 100 * X_new, X[:50]])
    exact, fast = (
        fitted(
            X, y, *layer, variance=form, jackknife=jackknife, variance_tol=tolerance
        ).predict_distribution(X_new)
        for tolerance in (0, 1e-3)
    )
    assert_allclose(fast.model_variance**0.5, exact.model_variance**0.5, rtol=1e-3)
    assert_allclose(fast.mean, exact.mean, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", ["heteroskedastic", "bias-reduced", "S2", "S3"])
@pytest.mark.parametrize("tolerance", [0, 1e-3])
def test_an_unfactored_matrix_in_several_bands(form, tolerance, monkeypatch):
    monkeypatch.setattr(quadratic, "_BAND", 7)
    X, y, X_new, *layer = problem(8, n=60, members=4)
    model = fitted(X, y, *layer, variance=form, variance_tol=tolerance)
    assert len(model._ensembles[0].variance.pairs.bands) > 2
    expected = Dense(X, y, *layer).model_variance(X_new, form)
    assert_allclose(model.predict_distribution(X_new).model_variance, expected, tolerance or 1e-8)


@every_form
@pytest.mark.parametrize("rows", [1, 7, 50])
def test_any_block_size_gives_the_same_answer(form, jackknife, rows, monkeypatch):
    X, y, X_new, *layer = problem(6, n=60, members=3, neurons=5)
    monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", rows)
    found = fitted(X, y, *layer, variance=form, jackknife=jackknife).predict_distribution(X_new)
    expected = Dense(X, y, *layer).model_variance(X_new, form, jackknife)
    assert_allclose(found.model_variance, expected, rtol=1e-8)


@every_form
@pytest.mark.parametrize("unit", [1e-30, 1e-6, 1e6, 1e30])
def test_units_of_y(form, jackknife, unit):
    X, y, X_new, *layer = problem(7)
    settings = {"variance": form, "jackknife": jackknife, "variance_tol": 1e-3}
    plain = fitted(X, y, *layer, **settings).predict_distribution(X_new)
    scaled = fitted(X, unit * y, *layer, **settings).predict_distribution(X_new)
    assert_allclose(scaled.model_variance, unit**2 * plain.model_variance, rtol=1e-4)
    assert_allclose(scaled.interval(0.9), unit * np.array(plain.interval(0.9)), rtol=1e-4)


@every_form
@pytest.mark.parametrize("seed", range(3))
def test_row_order(form, jackknife, seed):
    X, y, X_new, *layer = problem(seed)
    order = np.random.default_rng(seed).permutation(len(y))
    first, second = (
        fitted(X[rows], y[rows], *layer, variance=form, jackknife=jackknife).predict(X_new, True)
        for rows in (slice(None), order)
    )
    assert_allclose(first, second, rtol=1e-8)


@pytest.mark.parametrize("form", INDEX_SETS)
@pytest.mark.parametrize("n", [200, 1200])
def test_ill_conditioned_hidden_layer(form, n):
    X, y, X_new, *layer = problem(8, n=n, d=1, members=3, neurons=100)
    dense = Dense(X, y, *layer)
    assert np.linalg.cond(dense.hidden(X)[0]) > 1e14
    model = fitted(X, y, *layer, variance=form, variance_tol=1e-3)
    found = model.predict_distribution(X_new[:20])
    assert_allclose(found.mean, dense.mean(X_new[:20]), atol=1e-6)
    assert_allclose(found.model_variance, dense.model_variance(X_new[:20], form), rtol=2e-3)


@pytest.mark.parametrize("form", INDEX_SETS)
def test_leverage_near_one(form):
    X, y, X_new, *layer = problem(9, neurons=6)
    X[0] = 3000
    dense = Dense(X, y, *layer, "multiquadric")
    assert 1 - 1e-5 < max(p[0, 0] for p in dense.P) < 1
    X[0] = 300
    dense = Dense(X, y, *layer, "multiquadric")
    assert 1 - 1e-3 < max(p[0, 0] for p in dense.P) < 1 - 1e-7
    model = fitted(X, y, *layer, activation="multiquadric", variance=form, variance_tol=1e-3)
    expected = dense.model_variance(X_new, form)
    assert_allclose(model.predict_distribution(X_new).model_variance, expected, rtol=2e-3)


@pytest.mark.parametrize("form", [*WITH_ERRORS, "pooled-heteroskedastic"])
def test_a_row_fitted_exactly_takes_the_pooled_noise(form):
    X = np.append(np.linspace(0, 1, 40), 5)[:, None]
    y = np.random.default_rng(0).normal(size=41)
    weights, biases = np.tile([[[0.0, -1.0]]], (3, 1, 1)), np.tile([-1.0, 3.0], (3, 1))
    model = fitted(X, y, weights, biases, activation="hard-limit", variance=form)
    assert_allclose(model.predict_distribution([[5]]).model_variance, y[:40].var(ddof=1))


@pytest.mark.parametrize("form", INDEX_SETS)
def test_duplicate_and_constant_columns(form):
    X, y, X_new, *_ = problem(10, d=2)
    *_, weights, biases = problem(10, d=4)
    X, X_new = (np.column_stack([A, A[:, 0], np.full(len(A), 0.7)]) for A in (X, X_new[:20]))
    found = fitted(X, y, weights, biases, variance=form).predict_distribution(X_new)
    assert_allclose(
        found.model_variance, Dense(X, y, weights, biases).model_variance(X_new, form), rtol=1e-6
    )
    drawn = ClassicELM(4, 12, variance=form, random_state=0).fit(X, y)
    assert drawn.score(X_new, np.sin(X_new[:, :2]).sum(axis=1)) > 0.8


@every_form
@pytest.mark.parametrize("seed", range(5))
def test_three_members_and_fifteen_rows_give_positive_variances(form, jackknife, seed):
    X, y, X_new, *_ = problem(seed, n=15)
    model = ClassicELM(3, 8, variance=form, jackknife=jackknife, random_state=seed).fit(X, y)
    assert (model.predict_distribution(X_new).sampling_variance > 0).all()


@pytest.mark.parametrize("form", ["bias-reduced", "S2", "S3"])
def test_a_negative_estimate_warns_and_becomes_s1(form):
    X, y, X_new, *layer = problem(0, n=20, members=3, neurons=14)
    dense = Dense(X, y, *layer)
    negative = dense.unguarded(X_new, form) < 0
    with pytest.warns(UserWarning, match=f"negative in {negative.sum()} of 30 rows"):
        found = fitted(X, y, *layer, variance=form).predict_distribution(X_new)
    assert_allclose(found.sampling_variance[negative], dense.unguarded(X_new, "S1")[negative], 1e-6)


@pytest.mark.parametrize("form", [f for f in INDEX_SETS if f not in ("bias-reduced", "S2", "S3")])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_one_member_has_no_weight_variance(form, alpha):
    X, y, X_new, *layer = problem(11, members=1)
    found = fitted(X, y, *layer, variance=form, alpha=alpha).predict_distribution(X_new)
    assert not found.weight_variance.any()
    expected = Dense(X, y, *layer, alpha=alpha).sampling_variance(X_new, form)
    assert_allclose(found.model_variance, expected, rtol=1e-8)


def test_alpha_is_chosen_by_literal_leave_one_out():
    X, y, _, *layer = problem(12, n=30, neurons=20)
    alphas = [0, 1e-6, 1e-4, 1e-2, 1, 100]

    def error(alpha):
        keep = ~np.eye(len(y), dtype=bool)
        left_out = [Dense(X[k], y[k], *layer, alpha=alpha).mean(X[~k])[0] for k in keep]
        return np.mean((y - left_out) ** 2)

    model = fitted(X, y, *layer, alpha=alphas)
    assert model.alpha_ == min(alphas, key=error)
    held_out = model.summary_["targets"][0]["held_out"]
    assert held_out["rmse"] == pytest.approx(error(model.alpha_) ** 0.5)


@pytest.mark.parametrize("form", ["bias-reduced", "S3", "pooled-heteroskedastic"])
def test_several_targets_are_each_fitted_as_if_alone(form):
    X, y, X_new, *layer = problem(13)
    targets = np.column_stack([y, 1e5 * np.random.default_rng(0).normal(size=len(y))])
    both = fitted(X, targets, *layer, variance=form, alpha=[1e-4, 10])
    assert both.alpha_.tolist() == [1e-4, 10]
    for index, column in enumerate(targets.T):
        alone = fitted(X, column, *layer, variance=form, alpha=[1e-4, 10])
        assert_allclose(np.array(both.predict(X_new, True))[..., index], alone.predict(X_new, True))
        terms = np.array(both.variance_terms(X_new))[..., index]
        assert_allclose(terms, alone.variance_terms(X_new), rtol=1e-6)


def test_no_residual_freedom_predicts_but_gives_no_variance():
    X, y, X_new, *layer = problem(14, n=10, neurons=30)
    model = fitted(X, y, *layer)
    assert_allclose(model.predict(X_new), Dense(X, y, *layer).mean(X_new), rtol=1e-8)
    with pytest.raises(ValueError, match="Lower n_neurons, or set alpha"):
        model.predict(X_new, return_std=True)


def test_a_large_offset_in_y_does_not_cancel_the_noise():
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 1)), 1e7 + rng.normal(0, 0.01, 3000)
    init = Fixed([[[0.0, 1.0]]], [[-1.0, -0.5]])
    model = ClassicELM(activation="hard-limit", init=init, variance="homoskedastic").fit(X, y)
    assert_allclose(model.predict_distribution(X[:1]).noise_variance, y.var(), rtol=1e-2)


def test_more_rows_shrink_the_model_std_but_not_the_noise():
    rng, found = np.random.default_rng(0), []
    for n in (100, 10_000):
        X = rng.uniform(-2, 2, (n, 1))
        model = ClassicELM(5, 8, init=Uniform(), random_state=0)
        found.append(model.fit(X, np.sin(X[:, 0]) + rng.normal(0, 0.3, n)).predict_distribution(X))
    assert np.median(found[1].model_variance) < np.median(found[0].model_variance) / 50
    assert np.median(found[1].std) == pytest.approx(0.3, rel=0.03)


@pytest.mark.parametrize("form", ["homoskedastic", "bias-reduced", "pooled-homoskedastic"])
def test_default_tolerance_holds_where_the_matrix_has_low_rank(form):
    X, y, X_new, *layer = problem(9, n=2000, d=2, members=20, neurons=20)
    X_new = np.vstack([X_new, 3 * X_new, 100 * X_new])
    exact, fast = (fitted(X, y, *layer, variance=form, variance_tol=tol) for tol in (0, 1e-3))
    assert len(fast._ensembles[0].variance.pairs.values) <= 200
    found, expected = (m.predict_distribution(X_new).sampling_variance for m in (fast, exact))
    assert_allclose(found**0.5, expected**0.5, rtol=1e-3)


@pytest.fixture
def passes(monkeypatch):
    """How each pass found the factors. Float32 is allowed in layers small enough for the oracle."""
    seen, gram, triangles = [], Deflation.gram, classic_factors.triangles

    def by_gram(deflation, *rows):
        seen.append("float32" if deflation.single else "float64")
        return gram(deflation, *rows)

    monkeypatch.setattr(classic_factors, "_SINGLE_NEURONS", 100)
    monkeypatch.setattr(Deflation, "gram", by_gram)
    monkeypatch.setattr(classic_factors, "triangles", lambda *a: seen.append("QR") or triangles(*a))
    return seen


@pytest.mark.parametrize(
    ("neurons", "alpha", "offset", "expected"),
    [
        (150, 1e-2, 0, ["float32"]),
        (150, 0, 0, ["float64"]),
        (60, 0, 0, ["float64"]),
        (150, 1e-2, 1e4, ["float32", "float64"]),
    ],
)
def test_deflated_factors_match_the_dense_formula(neurons, alpha, offset, expected, passes):
    X, y, X_new, *layer = problem(15, n=1100, d=2, members=1, neurons=neurons)
    y += offset
    settings = {"alpha": alpha, "variance": "homoskedastic", "variance_tol": 1e-3}
    found = fitted(X, y, *layer, **settings).predict_distribution(X_new)
    dense = Dense(X, y, *layer, alpha=alpha)
    std = dense.sampling_variance(X_new, "homoskedastic") ** 0.5
    assert passes == expected
    assert_allclose(found.model_variance**0.5, std, rtol=1e-3)
    assert_allclose((found.mean - dense.mean(X_new)) / std, 0, atol=1e-2)


def test_residuals_near_rounding_error_are_left_to_qr(passes):
    X, _, _, *layer = problem(15, n=1100, d=1, members=1, neurons=60)
    y = ACTIVATIONS["hard-limit"](X @ layer[0][0] + layer[1][0]).sum(axis=1)
    model = fitted(X, y, *layer, activation="hard-limit", variance_tol=1e-3)
    assert model.predict_distribution(X[:1]).noise_variance < 1e-22
    assert passes == ["float64", "QR"]


def test_a_deflation_notices_rows_unlike_its_sample():
    X, y, _, weights, biases = problem(16, n=300, d=2, members=1, neurons=40)
    layer = Layer(Fixed(weights, biases)._joined(), (("multiquadric", 40),))
    sample = layer.hidden(with_ones(X))
    deflation = Deflation.of(sample @ sample.T, 1e-12, single=False)
    gram, both = deflation.gram(layer, with_ones(X), y[None]), np.vstack([sample, y])
    root = deflation.root(gram)
    assert_allclose(root.matrix.T @ root.matrix, both @ both.T, rtol=1e-12, atol=1e-9)
    assert deflation.pivot_error(gram) < 1e-14 and deflation.matrix_error(gram, root) < 1e-12
    X[0] = 1e9
    gram = deflation.gram(layer, with_ones(X), y[None])
    assert deflation.pivot_error(gram) > 1e-3
    assert deflation.matrix_error(gram, deflation.root(gram)) > 1e-3
