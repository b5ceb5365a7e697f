"""Workbooks, Parquet files and folders."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pytest


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_cells_keep_their_values(understand, tmp_path):
    rows = [
        ["Field book"],
        [],
        [None, "tiny", "day", "hour", "wet", "typed", "y"],
        [None, 1.23456789012e-12, date(2024, 3, 4), time(6, 30), True, "1,5", 1.234],
        [None, "#N/A", datetime(2024, 3, 5, 12), time(18), False, "2,5", 2.345],
    ]
    assert understand(workbook(tmp_path / "a.xlsx", data=rows)).frame.rows() == [
        (1.23456789012e-12, datetime(2024, 3, 4), 6.5, True, 1.5, 1.234),
        (None, datetime(2024, 3, 5, 12), 18, False, 2.5, 2.345),
    ]


def test_durations_are_hours_and_early_dates_are_dates(understand, tmp_path):
    cases = [(0, 0, 5), (1.5, 6, 6), (24, 12, 7), (1500.25, 18, 8)]
    rows = [[None, timedelta(hours=h), time(t), date(1900, 1, d), d] for h, t, d in cases]
    path = workbook(tmp_path / "a.xlsx", data=[[], [None, "run", "start", "day", "y"], *rows])
    assert understand(path).frame.rows() == [(h, t, datetime(1900, 1, d), d) for h, t, d in cases]


def test_a_stray_word_gets_the_sheets_row_number(understand, tmp_path):
    rows = [[], [], ["x", "y"], [1.5, 1], ["oops", 2], [2.5, 3]]
    with pytest.raises(ValueError, match="row 5: 'oops'"):
        understand(workbook(tmp_path / "a.xlsx", data=rows))


def test_the_sheet_is_found_or_named(understand, tmp_path):
    first, second = ([["x", "y"], [0.5, n], [0.7, n]] for n in (1, 2))
    path = workbook(tmp_path / "a.xlsx", About=[["Read me"]], Blank=[], Spring=first, Autumn=second)
    assert "Read the sheet 'Spring'" in understand(path).remarks
    assert understand(path, sheet="autumn").frame["y"][0] == 2
    assert understand(path, sheet="4").frame["y"][0] == 2
    with pytest.raises(ValueError, match=r"no sheet 'Autum'. Did you mean 'Autumn'"):
        understand(path, sheet="Autum")
    with pytest.raises(ValueError, match="is empty"):
        understand(path, sheet="Blank")
    with pytest.raises(ValueError, match="damaged"):
        understand(path.read_bytes()[:900])


def test_a_far_cell_is_refused_but_far_formatting_is_not(understand, tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["x", "y"], [0.5, 1], [0.7, 2]])
    book = openpyxl.load_workbook(path)
    book.active["XFD100000"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    assert understand(path).frame.height == 2
    book.active["XFD100000"] = 1
    book.save(path)
    with pytest.raises(ValueError, match="reaches to XFD100000"):
        understand(path)


def test_parquet_types(understand, tmp_path):
    noon = pl.Series([datetime(2024, 1, 1, 12)] * 2).dt.replace_time_zone("Asia/Tokyo")
    frame = pl.DataFrame(
        {
            "price": [Decimal("1.50"), None],
            "ratio": [float("nan"), 2.0],
            "code": pl.Series(["1", "2"], dtype=pl.Categorical),
            "when": noon,
            "tags": [[1], [2]],
            "y": [1, 2],
        }
    )
    frame.write_parquet(path := tmp_path / "odd [1].data")
    found = understand(path)
    assert found.frame.row(0) == (1.5, None, "1", datetime(2024, 1, 1, 12), 1)
    assert list(found.plan.left_out) == ["tags"]


def test_a_folder_is_one_table(understand, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.5,1\n2.5,2\n")
    (tmp_path / "b.csv").write_text("Y;X\n3;3\n")
    pl.DataFrame({"x": [4.5], "y": [4]}).write_parquet(tmp_path / "c.parquet")
    for clutter in ("_SUCCESS", ".a.csv", "README.txt", "notes.md"):
        (tmp_path / clutter).write_text("not a table")
    assert understand(tmp_path).frame.rows() == [(1.5, 1), (2.5, 2), (3, 3), (4.5, 4)]
    (tmp_path / "b.csv").write_text("x,y\noops,3\n")
    with pytest.raises(ValueError, match=r"b.csv, line 2: 'oops'"):
        understand(tmp_path)
    (tmp_path / "b.csv").write_text("z,y\n1,3\n")
    with pytest.raises(ValueError, match="differ in their columns: 'x', 'z'"):
        understand(tmp_path)


def test_partition_folders_give_a_column(understand, tmp_path):
    for site in ("a", "b"):
        (folder := tmp_path / f"site={site}").mkdir()
        pl.DataFrame({"x": [0.5, 0.7], "y": [1, 2]}).write_parquet(folder / "part-0.parquet")
    assert understand(tmp_path).frame["site"].to_list() == ["a", "a", "b", "b"]
