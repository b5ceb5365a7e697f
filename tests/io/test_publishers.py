"""Simulated files in the forms that loggers and agencies use are read whole."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

ROWS = [(20.5 + i, 61.25 - i, 54.5 + i % 3) for i in range(8)]


def lines(form):
    return "".join(form.format(*row, i=i, day=i + 1) + "\n" for i, row in enumerate(ROWS))


FILES = {
    "logger": (
        '"TOA5","Mast","CR1000","1234","CR1000.Std.32","CPU:mast.CR1","5678","Hourly"\n'
        '"TIMESTAMP","RECORD","temp","rh","y"\n"TS","RN","Deg C","%","W/m^2"\n'
        '"","","Avg","Smp","Avg"\n' + lines('"2018-01-01 0{i}:00:00",{i},{},{},{}'),
        "line 4, taken for units",
    ),
    "field widths": (
        "# Provisional data\nagency\tdatetime\ttemp\trh\ty\n5s\t20d\t14n\t14n\t14n\n"
        + lines("AG\t2018-01-0{day}\t{}\t{}\t{}"),
        "line 3, taken for units",
    ),
    "a pure number's unit": ("temp,rh,y\ndegC,1,mm\n" + lines("{},{},{}"), "taken for units"),
    "a ratio's unit": ("temp,rh,y\ndegC,%,1e-3\n" + lines("{},{},{}"), "taken for units"),
    "joined, with units": (
        "Mast 3\ntemp,rh,y\nK,%,mm\n"
        + lines("{},{},{}").replace("\n23.5", "\nMast 3\ntemp,rh,y\nK,%,mm\n23.5"),
        "repeated, as in line 7",
    ),
    "remark after a late column": (
        "temp rh y sun\n" + lines("{} {} {} ---")[:-4] + "--- Provisional\n",
        "such as 'Provisional' in line 9",
    ),
    "legend below names": (
        "site,temp,rh,y\n" + lines("A,{},{},{}") + "y: power (W)\n(c) Publisher, 2024\n",
        "'y: power (W)'",
    ),
    "legend": (
        "Latitude (decimal degrees):\t45.000\n\ntime,temp,rh,y\n"
        + lines("20180101:0{i}00,{},{},{}")
        + "\ny: power (W)\ntemp: air, at 2 m, in shade, dry bulb, (C)\nrh: a, b, c, d\n\n\n"
        "Sun (c) Publisher, 2001-2024\n",
        "line 13 below the table",
    ),
    "long legend": (
        "temp,rh,y\n" + lines("{},{},{}") + "\n" + "Code,its meaning\n" * 40,
        "37 more lines",
    ),
    "credit": ("temp,rh,y\n" + lines("{},{},{}") + "Source: the agency, 2024\n", "'Source: the"),
    "legend above": ("y,power,in,watts,AC\n\ntemp,rh,y\n" + lines("{},{},{}"), "1 line above"),
    "remarks": (
        "Hilltop\n yyyy  mm  temp  rh  y\n  degC  mm  hours\n"
        + lines(" 2019  {day}  {}  {}#  {}").replace("55.5\n", "55.5*  Provisional, see 2\n"),
        "such as 'Provisional, see 2' in line 5",
    ),
    "bare legend": ("temp,rh,y\n" + lines("{},{},{}") + "Legend\nM,Missing\n\n2024\n", "'Legend'"),
    "padded note": ("temp,rh,y\n" + lines("{},{},{}") + "Values are hourly,,\n", "'Values are"),
    "interruption": (
        "temp rh y\n" + lines("{} {} {}").replace("\n23.5", "\nSite Closed\n23.5"),
        "line 5: 'Site Closed'",
    ),
    "marks": ("temp,rh,y\n" + lines("{}(p),{} *,{}"), "ignored a mark on 8 numbers"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_whole_table_is_read_with_a_note(understand, name):
    content, remark = FILES[name]
    found = understand(content)
    assert found.frame["temp", "rh", "y"].rows() == ROWS
    assert remark in found.remarks


@pytest.mark.parametrize("last", ["1.5,Smith, John,7", "1.5,Smith,7,8", "\n1.5,Smi", "oops,a,7"])
def test_a_damaged_last_row_is_no_remark(understand, last):
    with pytest.raises(ValueError, match=r"line 1[01]"):
        understand("x,name,y\n" + lines("{0},a,{2}") + last + "\n")


@pytest.mark.parametrize(
    ("cell", "remark"),
    [
        ("{0} ± 0.2", "have '± 0.2' after the number"),
        ("2018-W0{day}", "not dates or times in a known form"),
        ("1{i}-Jan", "not dates or times in a known form"),
        ("151476{i}800", "If it holds dates"),
    ],
)
def test_a_column_in_an_unknown_form_is_told(understand, cell, remark):
    assert remark in understand("time,rh,y\n" + lines(cell + ",{1},{2}")).remarks


def test_a_letter_after_some_numbers_is_named(understand):
    with pytest.raises(ValueError, match=r"line 3: '21\.5E' .* it has 'E' after the digits"):
        understand("x,rh,y\n" + lines("{},{},{}").replace("21.5", "21.5E"))


def test_pandas_index_is_left_out(understand, tmp_path):
    frame = pd.DataFrame(ROWS * 2, columns=["temp", "rh", "y"], index=[3, 1, 2, 0] * 4)
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert list(understand(path).plan.inputs) == ["temp", "rh"]
    again = pd.read_csv(io.StringIO(frame.to_csv())).to_csv(index=False)
    assert list(understand(again).plan.inputs) == ["temp", "rh"]


@pytest.mark.parametrize("code", ["-999.9", "-3.4028235e38", "9.96921e36"])
def test_codes_match_in_single_precision(understand, tmp_path, code):
    frame = pl.DataFrame({"x": [0.5, 0.7, 0.9], "y": [1, float(code), 2]}, strict=False)
    frame.cast(pl.Float32).write_parquet(path := tmp_path / "t.parquet")
    for content in (path, pl.read_parquet(path).cast(pl.Float64).write_csv()):
        assert understand(content, missing=(code,)).frame["y"].to_list() == [1, 2]


def test_a_whole_code_matches_at_the_columns_precision(understand, tmp_path):
    frame = pl.DataFrame({"x": [0.5, 0.7, 0.9], "y": [1, 1e8, 2]}, strict=False)
    for dtype, kept in ((pl.Float32, [1, 2]), (pl.Float64, [1, 1e8, 2])):
        frame.cast(dtype).write_parquet(path := tmp_path / "t.parquet")
        assert understand(path, missing=("99999999",)).frame["y"].to_list() == kept


def test_a_parquet_zone_that_is_an_offset(understand, tmp_path):
    times = pd.date_range("2024-03-01", periods=2, freq="h", tz="+05:30")
    pd.DataFrame({"t": times, "y": [1, 2]}).to_parquet(path := tmp_path / "t.parquet")
    found = understand(path)
    assert found.frame["t"].to_list() == [datetime(2024, 3, 1, 0), datetime(2024, 3, 1, 1)]
    assert found.plan.inputs["t"].zone == "+05:30"


def workbook(rows, epoch=None, old=b"", new=b""):
    """The bytes of a workbook, with ``old`` replaced in its sheet's XML."""
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for member in source.namelist():
            target.writestr(member, source.read(member).replace(old, new))
    return edited.getvalue()


def test_the_other_date_system(understand):
    rows = [["at", "run", "day", "y"]]
    rows += [
        [time(h, 15 * (h > 0)), timedelta(hours=2 * h), datetime(2024, 1, 2), h] for h in (0, 15)
    ]
    found = understand(workbook(rows, CALENDAR_MAC_1904)).frame
    assert found.rows() == [(0, 0, datetime(2024, 1, 2), 0), (15.25, 30, datetime(2024, 1, 2), 15)]


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!", b"#GETTING_DATA"])
def test_any_error_cell_is_a_gap(understand, error):
    content = workbook([["x", "y"], [0.5, 1], ["#REF!", 2]], old=b"#REF!", new=error)
    assert understand(content).frame["x"].to_list() == [0.5, None]


@pytest.mark.parametrize("hours", [(-3, 3), (120_000, 3)])
def test_negative_and_long_durations(understand, hours):
    content = workbook([["x", "y"], *([timedelta(hours=h), h] for h in hours)])
    assert understand(content).frame["x"].to_list() == list(hours)


@pytest.mark.parametrize(
    ("old", "new", "remark"),
    [
        (b"<pageM", b'<mergeCells><mergeCell ref="A2:A3"/></mergeCells><pageM', "'A2:A3'"),
        (b"<pageM", b'<mergeCells><mergeCell ref="C1:D1"/></mergeCells><pageM', None),
        (b'<row r="3"', b'<row r="3" hidden="1"', "1 hidden row"),
    ],
)
def test_merged_cells_and_hidden_rows_are_told(understand, old, new, remark):
    remarks = understand(workbook([["x", "y"], [0.5, 1], [None, 2]], old=old, new=new)).remarks
    assert remark in remarks if remark else not remarks


def test_text_with_thousands_points_in_a_workbook_is_not_guessed(understand):
    content = workbook([["x", "y"], ["987", 1], ["1.234", 2]])
    with pytest.raises(ValueError, match="--decimal"):
        understand(content)
    assert understand(content, decimal="comma").frame["x"].to_list() == [987, 1234]
    assert understand(workbook([["x", "y"], [5, 1], [1.234, 2]])).frame["x"][1] == 1.234


def test_formulas_without_values_are_told(understand):
    found = understand(workbook([["x", "y"], [0.5, 1], ["=B3/2", 2]]))
    assert "1 formula with no stored value, the first in A3" in found.remarks
    with pytest.raises(ValueError, match=r"'y' is empty.*2 formulas with no stored value"):
        understand(workbook([["x", "y"], [0.5, "=A2"], [0.7, "=A3"]]))
    with xlsxwriter.Workbook(saved := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["x", "y"], [0.5, 1], ["=B3/2", 2]]):
            sheet.write_row(number, 0, row)
    assert "formulas are read as 0" in understand(saved.getvalue()).remarks


@pytest.mark.parametrize(
    "far",
    [
        b'<row r="1048576"><c t="n" r="XFD1048576"><v>1</v></c></row>',
        b"<row><c\n r = 'xfd1048576' ><v>1</v></c></row>",
        b'<row r="1048576">' + b"<c/>" * 16383 + b"<c><v>1</v></c></row>",
    ],
    ids=["type first", "other quotes", "no reference"],
)
def test_a_far_cell_is_refused_however_it_is_written(understand, far):
    content = workbook([["x", "y"], [0.5, 1]], old=b"</sheetData>", new=far + b"</sheetData>")
    with pytest.raises(ValueError, match="reaches to XFD1048576"):
        understand(content)


def test_too_many_inputs_are_refused_before_they_are_studied(understand, monkeypatch):
    monkeypatch.setattr("elmvar.io.columns.planning.MAX_INPUTS", 2)
    assert len(understand("n,a,b,y\n" + lines("{i},{},{},{}")).plan.inputs) == 2
    monkeypatch.delattr("elmvar.io.columns.planning.gather_evidence")
    with pytest.raises(ValueError, match="3 columns to learn from, and the limit is 2"):
        understand("c,a,b,y\n,0,oak,1\n" + lines("{0},1,oak,{2}"))


def test_parts_of_a_folder_may_differ_in_zone_and_index(understand, tmp_path):
    noon = pd.Series(pd.date_range("2024-03-01 12:00", periods=3, freq="D", tz="UTC"))
    rows = pd.DataFrame({"t": noon, "wait": timedelta(hours=2), "y": [1, 2, 4]})
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_csv(tmp_path / "b.csv", index=False)
    rows.assign(t=noon.dt.tz_convert("Asia/Tokyo")).iloc[[2, 0, 1]].to_parquet(
        tmp_path / "c.parquet"
    )
    found = understand(tmp_path).frame
    assert found.select(pl.col("t").dt.hour(), "wait").unique().rows() == [(12, 2)]


@pytest.mark.parametrize(
    "last", ["", "COMMENTS 1,Simulated; not measured\nDATA PERIODS,1,1,Data\n"]
)
def test_an_energyplus_file_has_metadata_wider_than_its_rows(understand, last):
    metadata = "LOCATION,Nowhere,40.5\nGROUND TEMPERATURES,1,.5,3,4\nDESIGN CONDITIONS,1,Heating"
    rows = "".join(f"1999,1,{1 + i // 24},{1 + i % 24},?9?9E0,{i / 7:.1f}\n" for i in range(48))
    read = understand(metadata + ",1,-3.5" * 5 + "\n" + last + rows, target="column_6")
    assert read.frame.height == 48 and read.frame["column_4"][:2].to_list() == [1, 2]
