"""Users' cells come through unchanged, and nothing is lost on the way."""

import codecs
import csv
import gzip
import os
import tempfile
from datetime import date, datetime

import openpyxl
import polars as pl
import pytest

from elmvar.io import ReadOptions
from elmvar.io.table.opening import open_table
from elmvar.io.writing import Style, check_output, free_names, write_beside, write_frames

ROWS = [
    ["", "code", "long", "note", "count", "size", "version", "day"],
    ["0", "007", "12345678901234567890", "=1+1", "3", "1.5", "1.10", "2024-03-04"],
    ["1", "12", "2", ' a, "b"\nc ', "", "2", "1.2", ""],
    ["2", "13", "3", "<r>&</r>", "-4", "0.25", "1.3", "2024-03-05"],
    ["3", "14", "4", "http://example.com", "5", "3.0", "1.4", "2024-03-06"],
]


@pytest.fixture
def copy_to(tmp_path):
    with (source := tmp_path / "source.csv").open("w", newline="") as file:
        csv.writer(file).writerows(ROWS)

    def copy_to(name, source=source):
        with open_table(source, ReadOptions(), ["code"]) as table:
            pairs = (
                (chunk.cells, pl.DataFrame({"new": [0.5] * chunk.cells.height}))
                for chunk in table.chunks()
            )
            write_beside(table, pairs, tmp_path / name)
        return tmp_path / name

    return copy_to


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz"])
def test_text_is_unchanged(copy_to, name):
    with (gzip.open if name.endswith("gz") else open)(copy_to(name), "rt", newline="") as file:
        written = list(csv.reader(file, delimiter="\t" if "tsv" in name else ","))
    assert [row[:-1] for row in written] == ROWS
    assert [row[-1] for row in written] == ["new", *["0.5"] * 4]


def test_parquet_types_only_what_loses_nothing(copy_to):
    first = pl.read_parquet(copy_to("out.parquet")).row(0)
    assert first == (0, "007", ROWS[1][2], "=1+1", 3, 1.5, "1.10", date(2024, 3, 4), 0.5)


def test_long_decimals_become_numbers_only_if_no_digit_changes(copy_to, tmp_path):
    cells = ["0.30000000000000004", "-0.000000012345678901234567", "0.12345678901234567"]
    (source := tmp_path / "long.csv").write_text(f"code,tiny,over\n{','.join(cells)}\n")
    written = pl.read_parquet(copy_to("out.parquet", source)).row(0)
    assert written == (0.1 + 0.2, -1.2345678901234567e-8, cells[2], 0.5)


def test_parquet_keeps_its_own_types(copy_to, tmp_path):
    frame = pl.DataFrame({"code": ["1", "2"], "small": pl.Series([1, None], dtype=pl.Int8)})
    frame.write_parquet(source := tmp_path / "in.parquet")
    assert pl.read_parquet(copy_to("out.parquet", source)).drop("new").schema == frame.schema
    frame[["code"]].write_parquet(source)
    assert pl.read_parquet(copy_to("out.parquet", source))["code"].dtype == pl.String


def test_text_never_becomes_a_formula_or_link(copy_to):
    sheet = openpyxl.load_workbook(copy_to("out.xlsx")).active
    first = [cell.value for cell in sheet[2]]
    assert first == [0, "007", ROWS[1][2], "=1+1", 3, 1.5, "1.10", datetime(2024, 3, 4), 0.5]
    assert [cell.value for cell in sheet["D"]] == [row[3] for row in ROWS]
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["D"]} == {("s", None)}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_leaves_the_old_file_whole(tmp_path, name, failure):
    def frames():
        yield pl.DataFrame({"a": [1.0]})
        raise failure

    (path := tmp_path / name).write_text("old")
    with pytest.raises(failure):
        write_frames(frames(), path, Style())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "old")]


def test_a_cell_too_long_for_a_sheet_is_not_cut(tmp_path):
    with pytest.raises(ValueError, match="32,767 characters"):
        write_frames([pl.DataFrame({"a": ["x" * 40_000]})], tmp_path / "a.xlsx", Style())


def test_an_output_never_replaces_an_input(tmp_path):
    (source := tmp_path / "in.csv").write_text("x")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(ValueError, match="is an input"):
            check_output(tmp_path / name, [source])
    with pytest.raises(ValueError, match="part of the input folder"):
        check_output(tmp_path / "new.csv", [tmp_path])
    check_output(tmp_path / "model.elm", [tmp_path])


def test_new_columns_take_free_names():
    wanted = ["lower", "upper"]
    assert free_names(wanted, "y", ["x"], always=False) == wanted
    assert free_names(wanted, "y", ["x"], always=True) == ["y_lower", "y_upper"]
    assert free_names(wanted, "y", ["Upper"], always=False) == ["y_lower", "y_upper"]
    assert free_names(wanted, "y", ["upper", "y_lower"], always=False) == ["y_lower_2", "y_upper_2"]


ONE_ROW = pl.DataFrame({"a": [1.5]})


def test_a_read_only_file_is_kept(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    path.chmod(0o444)
    for write in (lambda: check_output(path, []), lambda: write_frames([ONE_ROW], path, Style())):
        with pytest.raises(PermissionError, match=r"out\.csv: it is read-only"):
            write()
    assert path.read_text() == "old"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_draft_is_as_private_as_the_file_that_it_replaces(tmp_path, monkeypatch, name):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    (path := tmp_path / name).touch()
    usual = path.stat().st_mode & 0o777
    path.chmod(0o640)
    write_frames([ONE_ROW], path, Style())
    assert path.stat().st_mode & 0o777 == 0o640
    write_frames([ONE_ROW], tmp_path / f"new-{name}", Style())
    assert modes == [0o600, usual]


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", ".xlsx"])
def test_long_names_and_folders_that_look_like_patterns(tmp_path, monkeypatch, suffix):
    (folder := tmp_path / "a=1" / "tmp[1]*?").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    path = folder / ("予" * 82 + suffix)
    write_frames([ONE_ROW, ONE_ROW], path, Style())
    with open_table(path, ReadOptions(), ["a"]) as table:
        assert (table.columns, table.n_rows) == (["a"], 2)
    assert list(folder.iterdir()) == [path]


RUN = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " \t=1", "-cmd|' /c calc'!A0", "＝1+1", "-1*B2"]
SHOWN = ["-3.5", "+1e-5", "-", "--", "-4,5 %", "-12 °C", "a=b", "'=1", "Zürich"]


def saved_as(path, columns):
    if path.suffix == ".parquet":
        pl.DataFrame(columns).write_parquet(path)
    else:
        write_frames([pl.DataFrame(columns)], path, Style(verbatim=list(columns)))
    return path


def cells_of(path, encoding="utf-8-sig"):
    with path.open(newline="", encoding=encoding) as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("source", ["in.xlsx", "in.parquet"])
def test_typed_text_stays_text_in_a_csv(copy_to, tmp_path, source):
    texts = [*RUN, *SHOWN]
    path = saved_as(tmp_path / source, {"code": [-1.5] * len(texts), "=note": texts})
    with pytest.warns(UserWarning, match=f"apostrophe before {len(RUN) + 1} text cells") as said:
        written = cells_of(copy_to("out.csv", path))
    assert len(said) == 1
    assert [row[1] for row in written] == ["'=note", *("'" + text for text in RUN), *SHOWN]
    assert {row[0] for row in written[1:]} == {"-1.5"}


@pytest.mark.filterwarnings("error")
def test_a_csv_goes_back_as_it_came(copy_to, tmp_path):
    path = saved_as(tmp_path / "in.csv", {"code": range(len(RUN)), "=note": RUN})
    assert [row[1] for row in cells_of(copy_to("out.csv", path))] == ["=note", *RUN]


@pytest.mark.parametrize("source", ["in.xlsx", "in.parquet", "in.csv"])
@pytest.mark.parametrize(("title", "cell"), [("town", "Zürich"), ("Höhe", "low"), ("town", "Bern")])
def test_a_mark_tells_excel_of_utf8_where_it_matters(copy_to, tmp_path, source, title, cell):
    path = saved_as(tmp_path / source, {"code": [1, 2], title: ["Basel", cell]})
    is_marked = copy_to("out.csv", path).read_bytes().startswith(codecs.BOM_UTF8)
    assert is_marked == (source != "in.csv" and cell != "Bern")


def test_headings_come_back_unchanged(copy_to, tmp_path):
    titles = ["code", "depth\n(cm)", " two  spaces ", "", "a  b", "[c]", "Zu\u0308rich"]
    with (source := tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([titles, range(7), range(7, 14)])
    assert cells_of(copy_to("out.csv", source))[0] == [*titles, "new"]
    sheet = openpyxl.load_workbook(copy_to("out.xlsx", source)).active
    assert [cell.value or "" for cell in sheet[1]] == [*titles, "new"]
    assert set(pl.read_parquet(copy_to("out.parquet", source)).columns) > set(titles) - {""}


def test_float32_cells_show_their_own_digits_in_a_sheet(tmp_path):
    path = saved_as(tmp_path / "a.xlsx", {"a": pl.Series([0.1], dtype=pl.Float32)})
    assert openpyxl.load_workbook(path).active["A2"].value == 0.1
