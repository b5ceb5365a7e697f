import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.datasets import make_friedman1

from elmvar import datasets

GENERATORS = {
    datasets.experiment_a: (60, 1),
    datasets.experiment_b: (500, 5),
    datasets.experiment_c: (500, 5),
    datasets.dudek: (5000, 1),
    datasets.sinc: (5000, 1),
}
each_generator = pytest.mark.parametrize("generate", GENERATORS, ids=lambda g: g.__name__)


@each_generator
def test_default_size_is_the_papers_and_a_seed_fixes_everything(generate):
    first, again, other = (generate(random_state=seed) for seed in (1, 1, 2))
    assert first.X.shape == GENERATORS[generate]
    assert np.array_equal(first.X, again.X) and np.array_equal(first.y, again.y)
    assert not np.array_equal(first.X, other.X)
    assert np.array_equal(first.function(first.X), first.truth)


@each_generator
def test_noise_is_centred_and_has_the_stated_variance(generate):
    data = generate(50_000, random_state=0)
    scaled = (data.y - data.truth) / np.sqrt(data.noise_variance)
    assert scaled.mean() == pytest.approx(0, abs=0.02)
    assert scaled.var() == pytest.approx(1, abs=0.02)


def test_experiment_a_has_the_trapezoidal_density():
    data = datasets.experiment_a(20_000, random_state=0)
    x = data.X[:, 0]
    assert stats.kstest(x, lambda x: 3 * x / (4 * np.pi) - x**2 / (8 * np.pi**2)).statistic < 0.01
    assert np.allclose(data.truth, np.sin(x)) and set(data.noise_variance) == {0.1}


def test_experiment_b_is_friedmans_function():
    X, truth = make_friedman1(50, n_features=5, random_state=0)
    assert np.allclose(datasets.experiment_b(1).function(X), truth)


def test_experiment_c_is_noisiest_where_the_sine_peaks():
    data = datasets.experiment_c(20_000, random_state=0)
    noisiest = data.noise_variance.argmax()
    assert data.noise_variance[noisiest] == pytest.approx(2)
    assert np.linalg.norm(data.X[noisiest]) == pytest.approx(1.1 / 0.8, abs=1e-3)


def test_dudek_and_sinc_have_their_values_and_bounded_noise():
    chirp, sinc = datasets.dudek(random_state=0), datasets.sinc(random_state=0)
    assert chirp.function([[0], [1]]) == pytest.approx([0, np.sin(20 * np.e)])
    assert sinc.function([[0], [np.pi / 2]]) == pytest.approx([1, 2 / np.pi])
    assert (sinc.X.min(), sinc.X.max()) == pytest.approx((-10, 10), abs=0.05)
    for data in (chirp, sinc, chirp.redraw(1)):
        assert 0.199 < np.abs(data.y - data.truth).max() <= 0.2


def test_redraw_keeps_the_inputs_and_gives_independent_noise():
    data = datasets.experiment_c(5000, random_state=0)
    other = data.redraw(1)
    assert other.X is data.X
    assert abs(np.corrcoef(data.y - data.truth, other.y - other.truth)[0, 1]) < 0.05


def test_simulate_takes_a_frame():
    X = pl.DataFrame({"x": [1.0, 2.0], "site": ["a", "b"]})
    data = datasets.simulate(X, lambda X: X["x"] + 10 * (X["site"] == "b").cast(int), 0)
    assert data.y.tolist() == [1, 12]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.sinc(0), "n must be a whole number"),
        (lambda: datasets.sinc(random_state=-1), "random_state"),
        (lambda: datasets.sinc(5).function([1.0, 2.0]), r"shape \(rows, 1\)"),
        (lambda: datasets.simulate(np.ones((3, 1)), np.sin, 1), "one value per row"),
        (lambda: datasets.simulate(np.full((3, 1), np.nan), np.ravel, 1), "NaN"),
        (lambda: datasets.simulate(np.ones((3, 1)), np.ravel, -1), "zero or more"),
        (lambda: datasets.simulate(np.ones((3, 1)), np.ravel, [1, 2]), r"shape \(3,\)"),
        (lambda: datasets.simulate(np.ones((3, 1)), np.ravel, 1, noise="t"), "noise must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
