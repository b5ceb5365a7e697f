"""Programs and models of every release keep working. `recording.py` made the files."""

import json

import numpy as np
import pytest
from compatibility import recording
from compatibility.recording import SAVED

from elmvar import ClassicELM, ELMRegressor, load
from elmvar.cli import main
from elmvar.storage import archive
from elmvar.storage.schema import RECORDS

pytestmark = pytest.mark.filterwarnings("ignore:The chosen variance")
MODELS = sorted(SAVED.glob("*-whole-*.elm"))
SURFACES = sorted(SAVED.glob("*-surface.json"))
NEW_DEFAULTS = {("elmvar:ELMRegressor", "robust"): "'auto'"}  # each is in the changelog


def stem(path):
    return path.stem


@pytest.mark.parametrize("path", MODELS, ids=stem)
def test_saved_models_answer_as_they_did(path, tmp_path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    load(path).save(tmp_path / "again.elm")
    for model in (load(path), load(tmp_path / "again.elm")):
        assert model.summary_ == recorded["summary"]
        for name, (value, std) in recording.answers(model, recording.new_rows(model)).items():
            wanted = np.array(recorded[name])
            if name == "stds":  # kriging's variance has moved from the bias to the sampling part
                value, wanted = ([np.hypot(s[0], s[2]), s[1], s[3]] for s in (value, wanted))
            assert np.all(np.abs(np.subtract(value, wanted)) <= 1e-3 * std), name


@pytest.mark.parametrize(
    ("version", "families"),
    [
        ("v1", {"smooth", "rough", "sparse", "steps", "local smooth", "local steps"}),
        ("v2", {"refined", "smooth kernel", "step kernel"}),
    ],
)
def test_each_formats_files_hold_the_families_that_it_brought(version, families):
    summaries = [content(path)["summary"] for path in MODELS if path.name.startswith(version)]
    chosen = [target["chosen"] for summary in summaries for target in summary["targets"]]
    assert families <= {own["name"] for choices in chosen for own in choices.get("families", ())}


def content(path):
    return archive.read(path, with_arrays=False)[0]


def kinds(value):
    if isinstance(value, dict):
        return {value.get("record")} | kinds(list(value.values()))
    return set().union(*map(kinds, value)) if isinstance(value, list) else set()


def test_the_files_between_them_use_every_record():
    """If one is missing, add a model that has it to `recording.py`."""
    assert set(RECORDS) - kinds(list(map(content, MODELS))) == set()


@pytest.mark.parametrize("path", sorted(SAVED.glob("*-command-line.elm")), ids=stem)
def test_a_saved_model_reads_files_as_it_read_its_own(path, tmp_path, capsys):
    rows, recorded = recording.table(12, 1), json.loads(path.with_suffix(".json").read_text())
    rows.write_csv(tmp_path / "new.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    assert main(["predict", str(path), str(tmp_path / "new.csv")]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    means = [float(line.split(";")[5].replace(",", ".")) for line in lines]
    assert means == pytest.approx(recorded["mean"], abs=1e-3)


@pytest.mark.parametrize("path", SURFACES, ids=stem)
def test_every_public_name_takes_the_arguments_that_it_took(path):
    today = recording.python_surface()
    for name, released in json.loads(path.read_text())["python"].items():
        assert name in today
        released = [[a, kind, NEW_DEFAULTS.get((name, a), value)] for a, kind, value in released]
        positional = [argument for argument in released if argument[1] != "KEYWORD_ONLY"]
        assert today[name][: len(positional)] == positional, name
        assert all(argument in today[name] for argument in released), name
        added = [argument for argument in today[name] if argument not in released]
        assert all(default is not None for _, _, default in added), name


@pytest.mark.parametrize("path", SURFACES, ids=stem)
def test_every_command_has_the_flags_that_it_had(path):
    today = recording.command_surface()
    for command, flags in json.loads(path.read_text())["commands"].items():
        assert set(flags) <= set(today[command])


def key_paths(value, path=()):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    if isinstance(value, dict) and path != ("inputs",):
        return {found for key, item in value.items() for found in key_paths(item, (*path, key))}
    return {path}


@pytest.mark.parametrize(
    ("model", "name"), [(ELMRegressor(), "waves"), (ClassicELM(3, 6), "heteroskedastic")]
)
def test_a_new_fit_has_the_released_summary_keys(model, name):
    released = json.loads((SAVED / f"v1-whole-{name}.json").read_text())["summary"]
    X = recording.table(200, 0)["a", "b"]
    y = recording.wave(X) + 0.1 * recording.noise(200)
    summary = model.set_params(random_state=0).fit(X, y).summary_
    # CHANGELOG.md has the step for `cells`, and for the `slope` of refined neurons.
    assert {path for path in key_paths(released) if path[-1] != "cells"} <= key_paths(summary)
    for family in summary["targets"][0]["chosen"].get("families", ()):
        dropped = {"cells", "slope"} if family["name"] == "refined" else {"cells"}
        assert released["targets"][0]["chosen"]["families"][0].keys() - dropped <= family.keys()
