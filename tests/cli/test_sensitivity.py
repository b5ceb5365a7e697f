import json

import pytest


def test_ranges_and_levels_set_the_shares(run, fit_curve):
    """y is sin(a) + b."""
    fit_curve()
    flags = ("--range", "A=0.5:2.5", "--levels", "b=1")
    (target,) = json.loads(run("sensitivity", "model.elm", *flags, "--json").out)["targets"]
    a, b = target["inputs"]
    assert (target["name"], a["name"], b["name"]) == ("y", "a", "b")
    assert (a["total"], b["total"]) == pytest.approx((1, 0), abs=0.01)
    assert a["total_interval"][0] <= a["total"] <= a["total_interval"][1]


def test_other_inputs_vary_as_in_training(run, plots_model):
    result = run("sensitivity", plots_model, "--levels", "soil=clay,LOAM")
    assert result.out.splitlines()[2].split()[0] == "nitrogen"
    assert result.err.startswith("Note: Varied as in training: 'sown'")
    assert "Warning" not in result.err


def test_a_range_the_wrong_way_round(run, fit_curve):
    fit_curve()
    result = run("sensitivity", "model.elm", "--range", "a=2:1")
    assert result.status == 1
    assert "'a' must run from a low value to a high one" in result.err
