"""Covariances, totals and draws, against dense formulas and simulation."""

import tracemalloc

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError

from elmvar import ClassicELM, ELMRegressor, init
from elmvar.runtime import resources as memory
from elmvar.terms import kernel

FIELDS = ("mean", "sampling_variance", "weight_variance", "bias_variance", "noise_variance", "std")
SINGLE_PRECISION = kernel._SINGLE_PRECISION
NEW = np.random.default_rng(1).random((150, 2))


def field(X):
    return np.sin(5 * X[:, 0]) * np.cos(3 * X[:, 1])


def simulated(seed, n=200):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    return X, field(X) + 0.3 * rng.normal(size=n)


@pytest.fixture(scope="module")
def double_precision():
    """The identities below are exact, and a kernel in float32 would blur them to 1e-4."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "_SINGLE_PRECISION", np.inf)
        yield


@pytest.fixture(scope="module")
def models(double_precision):
    X, y = simulated(0)
    return {
        "classic": ClassicELM(6, 20, alpha=1e-4, variance_tol=0, random_state=0).fit(X, y),
        "plain": ELMRegressor(random_state=0).fit(X, y),
        "log": ELMRegressor(target_transform="log", random_state=0).fit(X, np.exp(y)),
        "bounded": ELMRegressor(bounds=(0, 1), random_state=0).fit(X, y.clip(0, 1)),
    }


@pytest.fixture(params=["classic", "plain", "log"])
def model(request, models):
    return models[request.param]


@pytest.fixture
def small_blocks(monkeypatch):
    return lambda: monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", 37)


@pytest.mark.parametrize(
    "form", ["homoskedastic", "S1", "pooled-homoskedastic", "pooled-heteroskedastic"]
)
def test_covariance_is_the_papers_form_between_two_rows(form):
    X, y, X_new, weights, biases = oracle.problem(0)
    fixed = init.Fixed(weights, biases)
    model = ClassicELM(4, 12, init=fixed, alpha=0.01, variance=form, variance_tol=0).fit(X, y)
    dense = oracle.Dense(X, y, weights, biases, alpha=0.01)
    z, sigmas = dense.z(X_new), dense.sigmas(form)
    triples = [t for t in np.ndindex(4, 4, 4) if oracle.INDEX_SETS[form](*t)]
    sampling = np.mean([z[m] @ sigmas[k] @ z[j].T for m, k, j in triples], axis=0)
    expected = sampling + np.cov([own @ y for own in z], rowvar=False) / 4
    assert_allclose(model.predict_covariance(X_new), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("form", ["heteroskedastic", "bias-reduced", "S2", "S3"])
def test_forms_that_can_go_negative_are_refused(form):
    model = ClassicELM(4, 8, variance=form, random_state=0).fit(*simulated(0))
    for ask in (model.predict_covariance, model.predict_total, lambda X: model.sample(X, 2)):
        with pytest.raises(ValueError, match="not positive semidefinite"):
            ask(NEW)


def test_covariance_has_the_model_variance_on_its_diagonal(model):
    matrix = model.predict_covariance(NEW)
    assert_allclose(np.diag(matrix), model.predict_distribution(NEW).model_variance, rtol=1e-6)
    assert np.linalg.eigvalsh(matrix).min() > -1e-10 * matrix.max()
    assert_allclose(model.predict_covariance(NEW[40:60]), matrix[40:60, 40:60], atol=1e-5)


def test_covariance_matches_the_scatter_of_refits():
    X, rng = simulated(0)[0], np.random.default_rng(2)
    rows = np.array([[0.5, 0.5], [0.55, 0.5], [0.2, 0.9]])
    fits = [
        ClassicELM(3, 16, alpha=1e-4, random_state=seed).fit(X, field(X) + rng.normal(0, 0.3, 200))
        for seed in range(150)
    ]
    seen = np.cov([fit.predict(rows) for fit in fits], rowvar=False)
    stated = np.mean([fit.predict_covariance(rows) for fit in fits], axis=0)
    scale = np.sqrt(np.outer(np.diag(stated), np.diag(stated)))
    assert_allclose(seen / scale, stated / scale, atol=3 * np.sqrt(2 / 150))


def test_totals_equal_the_dense_quadratic_form(model, small_blocks):
    rng = np.random.default_rng(3)
    weights, by = rng.normal(size=len(NEW)), rng.choice(["west", "east", "north"], len(NEW))
    rows, matrix = model.predict_distribution(NEW), model.predict_covariance(NEW)
    small_blocks()
    found = model.predict_total(NEW, weights, by)
    assert found.labels.tolist() == ["east", "north", "west"]
    summing = weights * (by == found.labels[:, None])
    assert_allclose(found.mean, summing @ rows.mean, rtol=1e-5)
    assert_allclose(found.model_variance, np.diag(summing @ matrix @ summing.T), rtol=1e-4)
    assert_allclose(found.noise_variance, summing**2 @ rows.noise_variance, rtol=1e-5)
    assert found.to_frame()["label"].tolist() == ["east", "north", "west"]


def test_the_total_of_one_row_is_that_row(model):
    rows = np.vstack([NEW[:20], [[1.3, -0.2]]])
    found, own = model.predict_total(rows, by=np.arange(21)), model.predict_distribution(rows)
    for name in (*FIELDS, "extrapolating"):
        assert_allclose(getattr(found, name), getattr(own, name), rtol=1e-6, atol=1e-12)
    assert_allclose(found.interval(0.9, "confidence"), own.interval(0.9, "confidence"), rtol=1e-6)


def test_the_mean_over_100_copies_of_a_cell_has_that_cells_model_variance(model):
    cell = model.predict_distribution(NEW[:1])
    mean = model.predict_total(np.repeat(NEW[:1], 100, axis=0), weights=1 / 100)
    assert mean.labels is None
    assert_allclose(mean.mean, cell.mean, rtol=1e-6)
    assert_allclose(mean.model_variance, cell.model_variance, rtol=1e-4)
    if model._ensembles[0].outcome.log_normal:  # copies share Cox's factor, but not all of exp(σ²)
        noise = np.log1p(cell.noise_variance / cell.mean**2)
        doubt = (cell.model_variance + cell.bias_variance) * (1 + noise / 2) / np.exp(noise)
        assert_allclose(mean.model_variance + mean.bias_variance, doubt, rtol=1e-3)
    else:
        assert_allclose(mean.bias_variance, cell.bias_variance, rtol=1e-4)
    assert_allclose(mean.noise_variance, cell.noise_variance / 100, rtol=1e-4)


def test_a_cell_less_itself_leaves_only_noise(model):
    found = model.predict_total(NEW[[0, 0]], [1, -1])
    noise = model.predict_distribution(NEW[:1]).noise_variance
    assert_allclose([found.mean, found.model_variance, found.bias_variance], 0, atol=1e-9)
    assert_allclose(found.noise_variance, 2 * noise, rtol=1e-5)
    lower, upper = found.interval(0.9)
    assert_allclose(lower, -upper, atol=1e-6)


def test_totals_of_a_log_target_are_positive_and_skewed(models):
    weights = np.array([1.0, 2.0, 0.0])
    found = models["log"].predict_total([[1.2, 1.2], [0.5, 0.5], [9, 9]], weights, [0, 0, 1])
    lower, upper = found.interval(0.99)
    assert 0 < found.mean[0] - lower[0] < min(found.mean[0], upper[0] - found.mean[0])
    assert (found.mean[1], lower[1], upper[1], found.std[1]) == (0, 0, 0, 0)
    assert found.extrapolating.tolist() == [True, False]
    assert_allclose(found.exceedance([upper[0], 1]), [0.005, 0])


def test_a_noisy_log_targets_mean_is_as_certain_as_coxs_formula_says():
    X, rng, ratios = simulated(0, 600)[0], np.random.default_rng(0), []
    for seed in range(4):
        y = np.exp(X[:, 0] + 1.5 * rng.normal(size=600))
        model = ELMRegressor(4, 8, noise="constant", target_transform="log", random_state=seed)
        lower, upper = model.fit(X, y).predict_total(X).interval(0.9, "confidence")
        cox = np.sqrt((1.5**2 + 1.5**4 / 2) / 600)
        ratios.append(np.log(upper / lower) / (2 * 1.645 * cox))
    assert 0.9 < np.mean(ratios) < 1.5


def test_totals_respect_the_bounds(models):
    far = np.full((4, 2), 30.0)
    found = models["bounded"].predict_total(far, [1, 2, 3, -4], by=[0, 0, 1, 1])
    assert_array_equal(found.interval(0.99), [[0, -4], [3, 3]])


@pytest.mark.parametrize("name", ["plain", "log"])
def test_a_total_far_from_the_data_is_capped_as_its_rows_are(models, name):
    far = np.full((2, 2), 7000.0)
    rows = models[name].predict_distribution(far).interval(0.9)
    lower, upper = models[name].predict_total(far, [1, 2]).interval(0.9)
    assert_allclose(upper, 3 * rows[1][0])
    assert lower >= 3 * rows[0][0] - 1e-9


def test_a_fields_error_is_in_its_model_variance():
    model = ELMRegressor(effort="quick", coordinates=(0, 1), random_state=0).fit(*simulated(0))
    found = model.predict_distribution(NEW)
    assert np.mean(np.abs(found.mean - field(NEW)) < 1.645 * found.model_variance**0.5) > 0.8
    assert_allclose(found.model_std**2 + found.noise_std**2, found.std**2)
    assert_allclose(np.diag(model.predict_covariance(NEW)), found.model_variance, rtol=1e-5)
    assert_allclose(model.predict_total(NEW, by=np.arange(150)).std, found.std, rtol=1e-5)
    assert np.median(found.std) == pytest.approx(0.3, rel=0.15)


@pytest.mark.calibration
def test_regional_intervals_hold_and_added_variances_do_not():
    cells = (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24
    regions = (3 * cells).astype(int) @ [3, 1]
    truth, held, held_if_added = np.bincount(regions, field(cells)), [], []
    for seed in range(20):
        model = ELMRegressor(6, 32, random_state=seed).fit(*simulated(seed))
        totals, rows = model.predict_total(cells, by=regions), model.predict_distribution(cells)
        lower, upper = totals.interval(0.9, "confidence")
        held.append((lower <= truth) & (truth <= upper))
        added = np.bincount(regions, rows.model_variance + rows.bias_variance)
        held_if_added.append(np.abs(totals.mean - truth) <= 1.645 * np.sqrt(added))
    assert 0.85 <= np.mean(held) <= 0.97
    assert np.mean(held_if_added) < 0.6


def test_the_memory_of_a_total_does_not_grow_with_the_rows(monkeypatch):
    model = ClassicELM(2, 4, random_state=0).fit(*simulated(0, 100))
    monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", 4096)
    peaks = []
    for n_rows in (50_000, 1_000_000):
        X = np.random.default_rng(0).random((n_rows, 2), dtype=np.float32)
        tracemalloc.start()
        model.predict_total(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 25e6  # the inputs are checked 2 million values at a time


def test_frames_lazy_frames_threads_and_several_targets():
    X, y = simulated(0)
    frame, new = (pl.DataFrame(rows, schema=["a", "b"]) for rows in (X, NEW))
    targets = pl.DataFrame({"small": y, "large": 1000 * y})
    model = ClassicELM(4, 12, random_state=0).fit(frame, targets)
    by = pl.Series(["u", "v", "w"] * 50, dtype=pl.Categorical)
    found = model.predict_total(new, by=by)
    assert_allclose(found.std[:, 1], 1000 * found.std[:, 0], rtol=1e-4)
    lazy = model.set_params(n_jobs=2).predict_total(new.lazy(), by=pd.Series(by.to_list()))
    assert_allclose(lazy.std, found.std)
    matrices = model.predict_covariance(new)
    assert_allclose(matrices[..., 1] / 1e6, matrices[..., 0], atol=1e-5)
    assert model.sample(new, 3).shape == (3, 150, 2)
    for weights, message in ((np.ones(149), "more rows than weights"), (np.ones(151), "has 151")):
        with pytest.raises(ValueError, match=message):
            model.predict_total(new.lazy(), weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1, 2]}, "3 rows, but weights has 2"),
        ({"weights": [1, np.nan, 1]}, "weights is NaN or infinite in row 1"),
        ({"weights": np.inf}, "weights is NaN or infinite"),
        ({"weights": np.ones((3, 2))}, "one number per row"),
        ({"weights": "area"}, r"Pass weights=table\['area'\]"),
        ({"weights": np.array([1, 2, 3], "m8[D]")}, "weights must be one number"),
        ({"weights": np.ma.masked_less([1, -9999, 2], 0)}, "weights is masked in row 1"),
        ({"by": np.ma.masked_equal([1, 2, 255], 255)}, "by is masked in row 2"),
        ({"by": np.ones((3, 2))}, "Join several columns"),
        ({"by": [1, 2, 3, 4]}, "3 rows, but by has 4"),
        ({"by": "region"}, r"Pass by=table\['region'\]"),
        ({"by": ["a", np.nan, "b"]}, "by is blank in row 1"),
        ({"by": pl.Series(["a", "b", None])}, "by is blank in row 2"),
        ({"by": ["a", 1, "b"]}, "cannot be sorted"),
    ],
)
def test_bad_weights_and_labels_are_named(models, arguments, message):
    with pytest.raises(ValueError, match=message):
        models["classic"].predict_total(NEW[:3], **arguments)


def test_other_mistakes_are_refused_at_once(models):
    model, many = models["classic"], np.zeros((1_000_000, 2))
    with pytest.raises(MemoryError, match="predict_total and sample need no such matrix"):
        model.predict_covariance(many)
    with pytest.raises(MemoryError, match="Take the rows in parts"):
        model.sample(many, 1_000_000)
    with pytest.raises(ValueError, match="n_draws"):
        model.sample(NEW, 0)
    with pytest.raises(ValueError, match="kind"):
        model.sample(NEW, 1, kind="observation")
    for ask in (ELMRegressor().predict_total, ELMRegressor().predict_covariance):
        with pytest.raises(NotFittedError):
            ask(NEW)


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_each_rows_draws_follow_its_own_quantiles(model, kind):
    draws = model.sample(NEW[:4], 3000, kind, random_state=0)
    found = model.predict_distribution(NEW[:4])
    for q in (0.05, 0.5, 0.95):
        below = np.mean(draws <= found.quantile(q, kind), axis=0)
        assert_allclose(below, q, atol=4 * np.sqrt(q * (1 - q) / 3000))


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_sums_of_draws_scatter_as_the_total_says(model, kind):
    sums = model.sample(NEW, 2000, kind, random_state=0).sum(axis=1)
    total = model.predict_total(NEW)
    variance = total.std**2 - (kind == "confidence") * total.noise_variance
    assert_allclose(sums.std(), np.sqrt(variance), rtol=0.12)


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_one_seed_gives_the_same_draws_in_every_call(model, kind, small_blocks):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    whole = model.sample(NEW, 300, kind, random_state=5)
    assert not np.allclose(model.sample(NEW, 300, kind, random_state=6), whole)
    small_blocks()
    part = model.sample(NEW[:49:-1], 270, kind, random_state=5)
    assert_allclose(part, whole[:270, :49:-1], atol=1e-4)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_single_precision_moves_draws_by_under_a_thousandth_of_their_std(monkeypatch, small_blocks):
    monkeypatch.setattr(kernel, "_SINGLE_PRECISION", SINGLE_PRECISION)
    model = ELMRegressor(random_state=0).fit(*simulated(0))
    assert any(member.whitening.dtype == np.float32 for member in model._ensembles[0].members)
    whole = model.sample(NEW, 300, random_state=5)
    small_blocks()
    moved = np.sqrt(np.mean((model.sample(NEW, 300, random_state=5) - whole) ** 2, axis=0))
    assert np.all(moved < 1e-3 * whole.std(axis=0))


def test_copies_of_a_row_share_the_function_but_not_the_noise(models):
    model, copies = models["classic"], NEW[[0, 0]]
    function = model.sample(copies, 3000, random_state=0)
    assert_allclose(function[:, 0], function[:, 1])
    noise = model.sample(copies, 3000, "prediction", random_state=0) - function
    later = model.sample(NEW[1:2], 3000, "prediction", 0) - model.sample(
        NEW[1:2], 3000, "confidence", 0
    )
    noise = np.hstack([noise, later]) / model.predict_distribution(NEW[:1]).noise_variance ** 0.5
    assert_allclose(np.cov(noise.T), np.eye(3), atol=0.09)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


def test_a_constant_target_gives_finite_answers():
    model = ClassicELM(3, 5, random_state=0).fit(NEW, np.zeros(len(NEW)))
    assert_array_equal(model.sample(NEW, 2, "prediction"), 0)
    assert_array_equal(model.predict_total(NEW).interval(), 0)
