"""What an update holds back. All rows are simulated."""

import copy

import numpy as np
import pytest

from elmvar import ELMClassifier, ELMRegressor, load
from elmvar.metrics import coverage


def regressor(**settings):
    return ELMRegressor(3, 32, effort="quick", random_state=0, **settings)


@pytest.fixture(scope="module")
def sound(usual):
    return regressor().fit(*usual(300))


@pytest.fixture
def model(sound, tmp_path):
    sound.save(tmp_path / "model.elm")
    return load(tmp_path / "model.elm")


def intervals(model, X):
    return np.array(model.predict_distribution(X).interval(0.9))


@pytest.mark.parametrize("method", ["partial_fit", "recalibrate"])
@pytest.mark.parametrize("bad", [-9999, 312.7])
def test_a_bad_value_is_left_out_of_an_update(model, usual, method, bad):
    X, y = usual(100, 1)
    expected = getattr(copy.copy(model), method)(X[1:], y[1:])
    y[0] = bad
    with pytest.warns(UserWarning, match=f"Left out 1 row.*{bad}.*row 0 "):
        getattr(model, method)(X, y)
    np.testing.assert_allclose(intervals(model, X), intervals(expected, X), atol=0.03)


def test_several_absurd_rows_are_left_out_of_an_update(model, usual):
    X, y = usual(100, 1)
    y[:8] = 777 * (y[:8] + 3)
    with pytest.warns(UserWarning, match="Left out 8 rows"):
        assert model.partial_fit(X, y).summary_["rows"] == 392


@pytest.mark.parametrize("method", ["partial_fit", "recalibrate"])
def test_a_model_with_known_errors_needs_them_later(usual, tmp_path, method):
    y_std = np.tile([0.1, 0.3], 50)
    regressor().fit(*usual(100), y_std=y_std).save(tmp_path / "model.elm")
    update = getattr(load(tmp_path / "model.elm"), method)
    with pytest.raises(ValueError, match="Give y_std"):
        update(*usual(100, 1))
    assert "latest" in update(*usual(100, 1), y_std=y_std).summary_["targets"][0]


def test_a_lone_far_row_waits_for_the_next(model, usual):
    X, y = usual(2, 1)
    before = intervals(model, X)
    with pytest.warns(UserWarning, match="Left out 1 row"):
        model.partial_fit(X[:1], y[:1] + 100)
    np.testing.assert_array_equal(intervals(model, X), before)
    assert model.partial_fit(X[1:], y[1:] + 100).summary_["rows"] == 301


@pytest.mark.filterwarnings("ignore:The 90%", "ignore:Even after")
def test_a_level_that_has_shifted_is_learnt(model, usual):
    X, y = usual(60, 1)
    assert model.partial_fit(X, y + 100).summary_["rows"] == 360


def test_a_zero_does_not_stop_the_updates_of_a_log_that_the_fit_chose(usual):
    (X, y), (more_X, more_y) = usual(300), usual(50, 1)
    model = regressor().fit(X, np.exp(y))
    assert model.summary_["targets"][0]["chosen"]["target_transform"] == "log"
    with pytest.warns(UserWarning, match="is 0, though it was always positive"):
        model.partial_fit(more_X, np.append(0, np.exp(more_y[1:])))
    assert model.summary_["rows"] == 349


def test_slips_are_left_out_of_the_update_of_a_log(usual):
    (X, y), (more_X, more_y) = usual(300, noise=0.5), usual(100, 1, noise=0.5)
    model = regressor().fit(X, np.exp(y))
    with pytest.warns(UserWarning, match="Left out 5 rows"):
        model.partial_fit(more_X, np.exp(more_y) * np.where(np.arange(100) < 5, 1000, 1))


def test_a_growing_file_is_learnt_once(model, usual):
    X, y = (np.concatenate(parts) for parts in zip(usual(300), usual(80, 1), strict=True))
    expected = copy.copy(model)
    for end in (320, 340, 360, 380):
        expected.partial_fit(X[end - 20 : end], y[end - 20 : end])
        with pytest.warns(UserWarning, match=f"Passed over {end - 20} "):
            model.partial_fit(X[:end], y[:end])
    assert model.summary_["rows"] == 380
    np.testing.assert_allclose(intervals(model, X), intervals(expected, X), atol=0.03)


@pytest.mark.parametrize("rows", [slice(None), slice(1)])
def test_rows_that_were_all_learnt_leave_the_model_as_it_was(model, usual, rows):
    X, y = usual(300)
    before = intervals(model, X)
    with pytest.warns(UserWarning, match="already learnt"):
        model.partial_fit(X[rows], y[rows])
    np.testing.assert_array_equal(intervals(model, X), before)


def test_repeats_among_too_many_rows_are_refused(usual, monkeypatch):
    for module in ("regressor", "model"):
        monkeypatch.setattr(f"elmvar.estimators.{module}.SAMPLE_ROWS", 200)
    X, y = usual(1000)
    model = regressor().fit(X[:600], y[:600])
    with pytest.raises(ValueError, match="already learnt about"):
        model.partial_fit(X, y)
    assert model.partial_fit(X[600:], y[600:]).summary_["rows"] == 1000


@pytest.mark.parametrize("size", [1, 30, 500])
def test_counts_that_merely_coincide_still_count(size):
    rng = np.random.default_rng(size)
    hours = rng.integers(24, size=(500 + 4 * size, 1))
    counts = rng.poisson(3 + hours[:, 0] / 4)
    model = regressor().fit(hours[:500], counts[:500])
    for start in range(500, len(hours), size):
        model.partial_fit(hours[start : start + size], counts[start : start + size])
    assert model.summary_["rows"] == len(hours)


def test_a_growing_file_of_counts_is_learnt_once():
    rng = np.random.default_rng(0)
    hours = rng.integers(24, size=(540, 1))
    counts = rng.poisson(3 + hours[:, 0] / 4)
    model = regressor().fit(hours[:500], counts[:500])
    expected = copy.copy(model).partial_fit(hours[500:], counts[500:])
    with pytest.warns(UserWarning, match="already learnt"):
        model.partial_fit(hours, counts)
    np.testing.assert_allclose(model.predict(hours), expected.predict(hours), atol=0.01)


@pytest.mark.filterwarnings("error::UserWarning")
def test_batches_that_are_sorted_by_the_target_keep_their_coverage(usual):
    (X, y), (new_X, new_y) = usual(1200, 1, noise=1), usual(3000, 2, noise=1)
    model = ELMRegressor(effort="quick", random_state=0).fit(*usual(300, noise=1))
    for batch in np.split(np.argsort(y), 6):
        model.partial_fit(X[batch], y[batch])
    assert 0.86 < coverage(new_y, *intervals(model, new_X)) < 0.94


def test_a_classifier_does_not_start_from_one_class(usual):
    with pytest.raises(ValueError, match=r"only one class.*shuffle"):
        ELMClassifier().partial_fit(usual(50)[0], np.zeros(50, int), classes=[0, 1])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nor_does_it_go_on_from_nearly_one_class(usual):
    X, y = usual(400)
    model = ELMClassifier(effort="quick", random_state=0).fit(X[:200], np.arange(200) == 0)
    with pytest.raises(ValueError, match=r"nearly all of one class.*shuffle"):
        model.partial_fit(X[200:], y[200:] > 1.5)


EXPORTS = {
    "single precision": lambda values: values.astype("float32"),
    "two decimals": lambda values: values.round(2),
    "four figures": np.vectorize(lambda value: float(f"{value:.4g}")),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_learnt_rows_that_return_with_fewer_digits_are_passed_over(model, usual, export):
    parts = zip(usual(300), usual(40, 1), strict=True)
    X, y = (EXPORTS[export](np.concatenate(part)) for part in parts)
    for count in (300, 340):
        with pytest.warns(UserWarning, match=f"Passed over {count} "):
            assert model.partial_fit(X, y).summary_["rows"] == 340


@pytest.mark.parametrize("decimals", [1, 2])
def test_fresh_rows_with_fewer_digits_and_replicates_are_learnt(model, usual, decimals):
    (X, y), (new_X, new_y) = usual(300), usual(300, 1)
    model.partial_fit(new_X.round(decimals), new_y.round(decimals))
    again = y + np.random.default_rng(2).normal(0, 0.3, 300)
    assert model.partial_fit(X, again.round(decimals + 1)).summary_["rows"] == 900
