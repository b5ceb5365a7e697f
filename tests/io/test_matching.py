"""Later files are read as the training file was."""

import json
from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest

from elmvar.io import ReadOptions
from elmvar.io.columns.matching import open_for_model, open_for_update
from elmvar.io.columns.notes import Fingerprint, TableNotes
from elmvar.io.columns.planning import Roles

GERMAN = """Gewicht;Boden;Tag;Klasse;nass;y
1.234,5;Lehm;13/04/2025;01;yes;1
2,5;Sand;14/04/2025;02;no;2
-999;Lehm;15/04/2025;01;no;4
"""
HEADER = "Gewicht;Boden;Tag;Klasse;nass\n"
# As the first release wrote them. Every later release must read these.
FIRST_NOTES = """{"columns": {
 "Gewicht": {"kind": "number", "decimal": "comma", "thousands": true, "size": 620.0},
 "Boden": {"kind": "text", "spellings": ["Lehm", "Sand"]},
 "Tag": {"kind": "date", "order": "day-first"},
 "Klasse": {"kind": "text", "spellings": ["01", "02"]},
 "nass": {"kind": "boolean"},
 "y": {"kind": "number", "size": 2.3}},
 "missing": ["-999"], "fingerprint": [70925664136717, 130064477612052, 263780138014527]}"""


@pytest.fixture(scope="module")
def trained(understand):
    return understand(GERMAN, categorical="Klasse", missing=("-999",))


def test_training_settles_what_one_row_cannot(trained, read_later):
    row = read_later(trained, HEADER + "1.234;LEHM;03/04/2025;1;1\n").row(0)
    assert row == (1234, "Lehm", datetime(2025, 4, 3), "01", True)


def test_a_file_of_another_style_speaks_for_itself(trained, read_later):
    content = "NASS,extra,klasse,tag,boden,gewicht\nFALSE,z,2.0,04/30/2025,peat,1.5\n,,,,,-999\n"
    assert read_later(trained, content).rows() == [
        (1.5, "peat", datetime(2025, 4, 30), "02", False),
        (None,) * 5,
    ]


def test_thousands_that_training_never_had_are_not_assumed(understand, read_later):
    with pytest.raises(ValueError, match="--decimal"):
        read_later(understand("x,y\n1.5,1\n2.5,2\n"), "x;z\n1,234;a\n")


@pytest.mark.parametrize(
    ("training", "later", "value"),
    [("20%", "25", 0.25), ("20%", "0.25", 0.25), ("20", "25%", 25), ("0.2", "25%", 0.25)],
)
def test_a_percent_sign_on_one_side_only(understand, read_later, training, later, value):
    assert (
        read_later(understand(f"x,y\n{training},1\n{training},2\n"), f"x\n{later}\n").item()
        == value
    )


def test_another_unit_is_refused(understand, read_later):
    with pytest.raises(ValueError, match="is in 'g', but the model learned it in 'kg'"):
        read_later(understand("x,y\n1 kg,1\n3 kg,2\n"), "x\n500 g\n")


@pytest.mark.parametrize("name", ["x", "air temp"])
def test_a_single_column_with_decimal_commas(understand, read_later, name):
    later = read_later(understand(f"{name},y\n1.5,1\n3,2\n"), f"{name}\n1,5\n2,25\n")
    assert later[name].to_list() == [1.5, 2.25]


def test_a_missing_column_gets_the_nearest_name(trained, read_later):
    with pytest.raises(ValueError, match=r"lacks the column 'Gewicht'.*Did you mean 'Gewigt'"):
        read_later(trained, HEADER.replace("Gewicht", "Gewigt") + "1;Lehm;;1;no\n")


def test_one_column_cannot_stand_for_two_that_differ_in_case(understand, read_later):
    with pytest.raises(ValueError, match="lacks the column 'T'"):
        read_later(understand("t,T,y\n1.5,2,3\n2.5,1,4\n"), "t\n1\n")


def test_the_notes_keep_their_form(trained):
    assert trained.rows.notes().to_json() == json.loads(FIRST_NOTES) | {"roles": {}}
    restored = TableNotes.from_json(json.loads(FIRST_NOTES) | {"from a later release": 1})
    assert restored == trained.rows.notes()


@pytest.mark.parametrize(
    "notes",
    [
        [],
        {"columns": []},
        {"columns": {"x": {"kind": "colour"}}},
        {"columns": {"x": {"kind": "number", "decimal": 3}}},
        {"columns": {"x": {"kind": "number", "size": -1.0}}},
        {"columns": {"x": {"kind": "text", "spellings": [1]}}},
        {"missing": "NA"},
        {"fingerprint": ["a"]},
    ],
)
def test_damaged_notes_are_refused(notes):
    with pytest.raises(ValueError, match="damaged"):
        TableNotes.from_json(notes)


def test_the_fingerprint_estimates_the_overlap():
    rows = pl.DataFrame({"x": pl.int_range(4000, eager=True) / 7, "y": 1.0})
    training = Fingerprint().adding(rows[:1000]).adding(rows[1000:2000])

    def share(part):
        return Fingerprint().adding(part).share_within(training)

    assert share(rows[:2000].reverse()) == share(rows[500:900]) == 1
    assert share(rows[2000:]) == 0
    assert share(rows[1000:3000]) == pytest.approx(0.5, abs=0.15)
    assert share(rows[2000:2003]) is None


def test_a_few_combinations_of_levels_have_no_fingerprint(understand):
    levels = "".join(f"{'ab'[i % 2]},{'cde'[i % 3]},{i % 5 // 4}\n" for i in range(60))
    assert understand("x,z,y\n" + levels).columns().fingerprint is None
    copies = "".join(f"{'ab'[i % 2]},{'cde'[i % 3]},{i % 12}.5\n" for i in range(60))
    assert understand("x,z,y\n" + copies).columns().fingerprint


def test_more_training_rows_get_the_models_names_and_readings(trained, save):
    content = "Y;n;NASS;klasse;tag;boden;gewicht\n<2,5;3;no;2;03/04/2025;LEHM;1.234\n;1;no;1;;;\n"
    roles = Roles(target=(), weight=("n",))
    with open_for_update(save(content), trained.columns(), roles, ReadOptions()) as rows:
        batch = rows.all_at_once()
    assert batch.X.columns == list(trained.plan.inputs)
    assert batch.X.rows() == [(1234, "Lehm", datetime(2025, 4, 3), "02", False)]
    assert (batch.y.name, *batch.y, *batch.censored, *batch.weight) == ("y", 2.5, -1, 3)


@pytest.mark.parametrize("code", ["2147483647", "-3.4028234663852886e38", "-999.900024", "1e39"])
def test_the_flag_that_a_note_advises_removes_the_code(understand, read_later, save, code):
    trained, later = understand("x,y\n1.5,1\n2.5,2\n"), f"x,z\n1,1\n{code},1\n2,1\n"
    with open_for_model(save(later), trained.columns(), ReadOptions()) as data:
        advised = data.remarks[0].partition("--missing=")[2].removesuffix(".")
    assert read_later(trained, later, missing=(advised,))["x"].to_list() == [1, None, 2]


def test_a_code_for_gaps_in_a_later_file_is_told(understand, save):
    columns, path = understand("x,y\n1.5,1\n2.5,2\n").columns(), save("x,y\n2,1\n3,-9999\n4,2\n")
    with open_for_model(path, columns, ReadOptions(), Roles(())) as data:
        assert "-9999 in 'y'" in data.remarks[0]


@pytest.mark.parametrize(
    ("trained", "later", "remark"),
    [
        ("710", "7:10", "'x' is in hours, as 1:30 is 1.5, here, and has no unit in training"),
        ("5 kg", "5000", "'x' is in 'kg' in training, and has no unit here"),
    ],
)
def test_a_unit_on_one_side_only_is_told(understand, save, trained, later, remark):
    columns = understand(f"x,y\n{trained},1\n{trained},2\n").columns()
    with open_for_model(save(f"x,z\n{later},1\n"), columns, ReadOptions()) as data:
        assert remark in data.remarks[0]


def test_a_label_that_the_model_knows_is_no_gap(understand, save):
    columns = understand("x,y\nA,1\nA,2\n").columns()
    columns.inputs["x"] = replace(columns.inputs["x"], spellings=("#SPILL!",))  # an earlier release
    with open_for_model(save("x,z\n#SPILL!,1\n#REF!,2\n"), columns, ReadOptions()) as data:
        assert next(iter(data)).inputs["x"].to_list() == ["#SPILL!", None]
