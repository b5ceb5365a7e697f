"""The model file: whole round trips, old files, and damaged ones."""

import hashlib
import io
import json
import pickle
import re
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import CASES, problem
from sklearn.exceptions import NotFittedError

from elmvar import ClassicELM, ELMClassifier, ELMRegressor, init, load
from elmvar.neurons.layer import Basis
from elmvar.storage import archive
from elmvar.storage.schema import RECORDS, attributes
from elmvar.terms.term import ResidualTerm

SAVED = Path(__file__).parents[1] / "compatibility" / "saved"
X, Y, X_NEW, WEIGHTS, BIASES = problem(0)


def results(model, rows):
    found = model.predict_distribution(rows)
    parts = [found.mean, found.sampling_variance, found.weight_variance, found.bias_variance]
    return np.array([*parts, found.noise_variance, *found.interval(0.9)])


@pytest.mark.parametrize(
    "path",
    sorted(set(SAVED.glob("*.elm")) - set(SAVED.glob("*-whole-*"))),
    ids=lambda path: path.stem,
)
def test_files_from_every_release_open_with_the_same_predictions(path):
    """Never rewrite these files. A new format version adds its own."""
    recorded = json.loads(path.with_suffix(".json").read_text())
    rows = pl.DataFrame(recorded["rows"]).with_columns(pl.col("^day$").str.to_date())
    model = load(path)
    assert_allclose(results(model, rows), recorded["results"], rtol=1e-4, atol=1e-9)
    assert model.predict_distribution(rows).extrapolating.tolist() == recorded["extrapolating"]


def test_each_estimator_has_a_file_of_the_current_version():
    current = SAVED.glob(f"v{archive.FORMAT_VERSION}-*.elm")
    assert {type(load(path)) for path in current} == {ClassicELM, ELMClassifier, ELMRegressor}


@pytest.mark.filterwarnings("ignore:The chosen variance")
@pytest.mark.parametrize(
    "model",
    [
        *(ClassicELM(3, 9, variance=form, jackknife=flag) for form, flag in CASES),
        ClassicELM(init=init.Fixed(WEIGHTS, BIASES), alpha=[0.1, 1], std="confidence"),
        ClassicELM(1, np.int64(9), init=init.Uniform((0, 1)), activation=("sine", "relu")),
        ELMRegressor(4, bounds=(-np.inf, 50), robust=True, random_state=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_round_trip(model, tmp_path):
    model.fit(X, Y).save(tmp_path / "a.elm")
    loaded = load(tmp_path / "a.elm")
    assert_array_equal(results(loaded, X_NEW), results(model, X_NEW))
    assert (loaded.get_params(), loaded.summary_) == (model.get_params(), model.summary_)
    loaded.save(tmp_path / "b.elm")
    assert (tmp_path / "a.elm").read_bytes() == (tmp_path / "b.elm").read_bytes()
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", RECORDS)
def test_every_field_of_a_saved_class_is_in_the_schema(kind):
    """A field that is derived from the others says so with ``init=False``, and is not saved."""
    saved = {field.name for field in fields(RECORDS[kind][0]) if field.init}
    assert set(attributes(kind).values()) == saved


def test_every_kind_of_term_has_a_record():
    terms = {*Basis.__subclasses__(), *ResidualTerm.__subclasses__()}
    own = {term for term in terms if term.__name__[0] != "_"}  # those serve only within a fit
    assert own - {record for record, _ in RECORDS.values()} == set()


def test_the_docs_give_every_record_with_its_keys():
    page = (SAVED.parents[2] / "docs" / "model-file.md").read_text("utf-8")
    rows = re.findall(r"^\| \*(.+?)\* \| (.*) \|$", page, re.MULTILINE)
    written = {kind: set(re.findall(r"`(\w+)`", keys)) for kind, keys in rows}
    assert written == {kind: set(attributes(kind)) for kind in RECORDS}


@pytest.mark.parametrize(
    ("model", "y", "unsaved"),
    [
        (ClassicELM(2, 5), Y, set()),
        (ELMClassifier(effort="quick"), np.median(Y) < Y, set()),
        (ELMRegressor(2, 8), Y, {"held_out_"}),
    ],
    ids=["classic", "classifier", "regressor"],
)
def test_every_attribute_of_an_estimator_is_saved_or_declared_unsaved(model, y, unsaved, tmp_path):
    model.fit(X, y).save(tmp_path / "m.elm")
    assert vars(model).keys() - vars(load(tmp_path / "m.elm")).keys() == unsaved


def test_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (1000, 50_000):
        ClassicELM(3, 9, random_state=0).fit(*problem(1, n=n)[:2]).save(tmp_path / "m.elm")
        sizes.append((tmp_path / "m.elm").stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]


@pytest.fixture
def saved(tmp_path):
    ClassicELM(2, 5, random_state=0).fit(X, Y).save(tmp_path / "m.elm")
    return tmp_path / "m.elm"


def test_any_truncation_or_changed_byte_is_refused(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    places = [*rng.integers(len(whole), size=400), *range(len(whole) - 200, len(whole))]
    for place in places:
        changed = bytearray(whole)
        changed[place] ^= int(rng.integers(1, 256))
        for damaged in (whole[:place], changed):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match="cut short or altered"):
                load(saved)


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Change the entries, and give the file a checksum that fits."""
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    change(entries)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as new:
        new.comment = b"0" * 64
        for name, content in entries.items():
            new.writestr(name, content)
    body = buffer.getvalue()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def in_manifest(old, new):
    return lambda entries: entries.update({"model.json": entries["model.json"].replace(old, new)})


def as_array(write):
    buffer = io.BytesIO()
    write(buffer)
    return lambda entries: entries.update({"0.npy": buffer.getvalue()})


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (in_manifest(b'"version": 3', b'"version": 99'), "version 99, from a newer elmvar"),
        (in_manifest(b'"record": "member"', b'"record": "Path"'), "KeyError"),
        (in_manifest(b'"shrinkage"', b'"other"'), "KeyError"),
        (in_manifest(b'"step": 0.0', b'"step": "x"'), "altered"),
        (in_manifest(b'"sigmoid"', b'"eval"'), "KeyError"),
        (lambda entries: entries.update({"model.json": b"[" * 10**6}), "altered"),
        (lambda entries: entries.pop("1.npy"), "KeyError"),
        (as_array(lambda file: np.save(file, np.array([{}]))), "not a plain array"),
        (as_array(lambda file: np.save(file, np.ones((1, 2, 2)))), "altered"),
        (as_array(lambda file: np.lib.format.write_array_header_1_0(file, HUGE)), "size"),
    ],
)
def test_a_file_that_was_rewritten_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        load(saved)


def test_a_compressed_file_cannot_unpack_to_more_than_its_size(saved):
    rewrite(saved, lambda entries: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(saved)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_an_interrupted_save_leaves_the_old_file(saved, failure, monkeypatch):
    def fail(*arguments, **options):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(failure):
        ClassicELM(3, 5).fit(X, Y).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_unfitted_model_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError):
        ELMRegressor().save(tmp_path / "m.elm")


def test_a_standard_stream_is_not_replaced():
    with pytest.raises(OSError, match="not a regular file"):
        ClassicELM(2, 5).fit(X, Y).save("/dev/stdout")
