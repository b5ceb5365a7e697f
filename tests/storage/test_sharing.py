"""A model that keeps no rows; file objects, pickles and progress."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from elmvar import ELMClassifier, ELMRegressor, load
from elmvar.cli import main
from elmvar.data.columns import label_code

ROWS = 293


def people(n=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(20, 65, n), "hours": rng.uniform(10, 50, n)})
    X["postcode"] = [f"P{code}" for code in rng.zipf(1.4, n).clip(max=10_000)]
    return X, 30 + X["age"] / 5 + np.sin(X["hours"] / 6) + rng.normal(0, 0.5, n)


def arrays_in(model):
    model.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return [np.load(io.BytesIO(archive.read(name))) for name in names]


@pytest.fixture(scope="module")
def usual():
    return ELMRegressor(random_state=0, effort="quick").fit(*people())


@pytest.mark.parametrize("kind", [ELMRegressor, ELMClassifier])
def test_nothing_is_kept_for_each_row(kind):
    (X, y), (more, more_y) = people(), people(47, seed=1)
    y, more_y = (y, more_y) if kind is ELMRegressor else (y > 38, more_y > 38)
    model = kind(random_state=0, effort="quick", keep_rows=False).fit(X, y)
    counts = pd.concat([X, more])["postcode"].value_counts()
    rare = [label_code(label) for label in counts.index[counts < 5]]
    for stage in (model, pickle.loads(pickle.dumps(model)).partial_fit(more, more_y)):
        assert not stage.summary_["holds_rows"]
        for array in arrays_in(stage):
            assert not {ROWS, ROWS + 1, 47, ROWS + 47} & {*array.shape}
            assert not np.isin(array, rare).any()
            assert not (np.isin(X["age"], array) & np.isin(X["hours"], array)).any()
        for term in getattr(stage._ensembles[0], "terms", ()):
            for sketch in getattr(term, "sketches", ()):
                assert len(np.unique(sketch.probes[0], axis=0)) <= (ROWS + 47) / 5
    with pytest.raises(ValueError, match="at least 5 distinct rows"):
        model.partial_fit(more[:2], more_y[:2])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_whole_numbers_and_values_that_were_left_out_are_not_kept_either():
    rng = np.random.default_rng(0)
    pay = rng.integers(200_000, 900_000, 90)
    X = np.column_stack([pay, pay // 5 + rng.integers(9000, size=90), rng.integers(2, size=90)])
    y = np.r_[4321.5, pay[1:] / 1e5 + rng.normal(0, 0.1, 89)]
    model = ELMRegressor(random_state=0, effort="quick", keep_rows=False).fit(X[:60], y[:60])
    for stage in (model, pickle.loads(pickle.dumps(model)).partial_fit(X[60:], y[60:])):
        kept = np.concatenate([array.ravel() for array in arrays_in(stage)])
        assert np.isin(pay, kept).sum() <= 4  # the extremes, and any pivot
        assert {*stage._background[:, 2]} == {0, 1}
    assert "4321.5" in str(model.summary_["warnings"]) and b"4321.5" not in pickle.dumps(model)


def test_the_intervals_still_hold(usual):
    model = ELMRegressor(random_state=0, effort="quick", keep_rows=False).fit(*people())
    X, y = people(3000, seed=2)
    found = model.predict_distribution(X)
    low, high = found.interval(0.9)
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.95
    assert found.extrapolating.mean() < 0.1
    assert np.std(found.mean - y) < 1.1 * np.std(usual.predict(X) - y)
    assert usual.summary_["holds_rows"]


@pytest.mark.parametrize("setting", [{"noise": "none"}, {"coordinates": (0, 1)}, {"time": 0}])
def test_what_predicts_from_rows_is_refused(setting):
    with pytest.raises(ValueError, match="keep_rows=False does not go with"):
        ELMRegressor(keep_rows=False, **setting).fit(*people())


def test_the_command_keeps_no_fingerprint_and_no_rare_label(tmp_path):
    X, y = people()
    X.assign(salary=y).to_csv(table := tmp_path / "people.csv", index=False)
    words = ["fit", table, "--target", "salary", "--effort", "quick", "--no-rows"]
    main([*map(str, words), "-o", str(path := tmp_path / "people.elm")])
    with zipfile.ZipFile(path) as archive:
        notes = json.loads(archive.read("model.json"))["content"]["notes"]
    counts = X["postcode"].value_counts()
    assert notes["fingerprint"] == []
    assert {*notes["columns"]["postcode"]["spellings"]} == {*counts.index[counts >= 5]}


def test_file_objects(usual, tmp_path):
    usual.save(buffer := io.BytesIO())
    usual.save(tmp_path / "model.elm")
    assert buffer.getvalue() == (tmp_path / "model.elm").read_bytes()
    with (tmp_path / "model.elm").open("rb") as file:
        np.testing.assert_array_equal(load(file).predict(people()[0]), usual.predict(people()[0]))
    with pytest.raises(TypeError, match="binary mode"):
        usual.save(io.StringIO())
    with pytest.raises(ValueError, match="The file is not an elmvar model"):
        load(io.BytesIO(buffer.getvalue()[:-9]))


def test_a_pickle_is_about_as_small_as_the_file(usual):
    X = people()[0]
    before = usual.predict_distribution(X).std
    usual.save(buffer := io.BytesIO())
    pickled = pickle.dumps(usual)
    assert len(pickled) < 2 * len(buffer.getvalue())
    again = pickle.loads(pickled)
    np.testing.assert_array_equal(again.predict_distribution(X).std, before)
    np.testing.assert_array_equal(again.held_out_.prediction.mean, usual.held_out_.prediction.mean)


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_when_asked_for(verbose, capsys):
    ELMRegressor(2, 8, verbose=verbose).fit(*people(60))
    assert ("Tuning" in capsys.readouterr().err) == verbose
