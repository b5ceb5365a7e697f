"""`evaluate` and the explanations, for a classifier of simulated rows."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, log_loss

from elmvar import ELMClassifier, explain, load, sensitivity
from elmvar.cli import main
from elmvar.io.table import opening

LABELS = np.array(["<b>low", "mid", "top"])


def rows(seed, n=300):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, n))
    kind = LABELS[np.digitize(a + rng.normal(0, 0.1, n), [0.3, 0.6])]
    return pl.DataFrame({"a": a, "b": b, "kind": kind})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, train = tmp_path_factory.mktemp("classes") / "model.elm", rows(0)
    ELMClassifier(effort="quick", random_state=0).fit(train["a", "b"], train["kind"]).save(path)
    return path


@pytest.fixture
def evaluate(model, tmp_path, capsys):
    def evaluate(test, *flags):
        test.write_csv(tmp_path / "test.csv")
        status = main(["evaluate", str(model), str(tmp_path / "test.csv"), *map(str, flags)])
        return status, *capsys.readouterr()

    return evaluate


def test_scores_match_scikit_learns_in_any_number_of_chunks(evaluate, model, monkeypatch):
    monkeypatch.setattr(opening, "CHUNK_CELLS", 250)
    test, fitted = rows(1), load(model)
    status, out, _ = evaluate(test, "--json", "--check", "--level", 0.95)
    (scores,), X, y = json.loads(out)["targets"], test["a", "b"], test["kind"].to_numpy()
    sets = fitted.predict_set(X, 0.95)
    assert status == (0 if json.loads(out)["passed"] else 3)
    assert scores["log_loss"] == pytest.approx(log_loss(y, fitted.predict_proba(X)), rel=1e-4)
    assert scores["accuracy"] == pytest.approx(fitted.score(X, y))
    assert scores["coverage"] == pytest.approx(sets[y[:, None] == LABELS].mean())
    assert scores["set_size"] == pytest.approx(sets.sum(axis=1).mean())
    assert scores["confusion"] == confusion_matrix(y, fitted.predict(X)).tolist()


def test_shuffled_classes_are_worse_than_the_shares(evaluate, tmp_path):
    shuffled = rows(1).with_columns(pl.col("kind").reverse())
    status, out, _ = evaluate(shuffled, "--check", "--report", tmp_path / "r.html")
    assert (status, out.splitlines()[0]) == (
        3,
        "kind: The model is worse than a constant prediction.",
    )
    assert "The probabilities are too sure." in out
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;low" in page
    assert "<b>low" not in page


def test_classes_that_training_lacked(evaluate):
    some = rows(1).with_columns(pl.col("kind").replace("top", "new"))
    result = json.loads(evaluate(some, "--json")[1])
    (finding,) = (f for f in result["findings"] if f["check"] == "unknown_classes")
    assert finding["figures"]["rows"] == (some["kind"] == "new").sum()
    assert result["targets"][0]["accuracy"] < (some["kind"] != "new").mean()
    status, _, err = evaluate(rows(1).with_columns(kind=pl.lit("new")))
    assert status == 1
    assert "is among the model's classes" in err


def test_the_probabilities_are_explained(model):
    fitted, X = load(model), rows(1, 5)["a", "b"]
    why = explain(fitted, X)
    total = why.baseline + why.contributions.sum(axis=1)
    np.testing.assert_allclose(total, fitted.predict_proba(X), atol=1e-5)
    assert why.target_names == tuple(LABELS)
    assert fitted.feature_importances_[0] > 0.9
    np.testing.assert_allclose(fitted.predict_gradient(X).sum(axis=2), 0, atol=1e-2)
    with pytest.raises(ValueError, match="numeric target"):
        sensitivity(fitted, [(0, 1)] * 2)
