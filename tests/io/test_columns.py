"""Each column gets the right type and values, or a message that names the cell."""

from datetime import datetime

import pytest


@pytest.fixture
def column(understand):
    """Read the cells as the input ``x`` of a small table."""

    def column(*cells, separator="\t", **flags):
        rows = [("x", "y"), *((cell, i * i) for i, cell in enumerate(cells))]
        content = "".join(f'"{x}"{separator}{y}\n' for x, y in rows)
        return understand(content, keep="x", **flags).frame["x"].to_list()

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2", "2.6"], [1, 2, 2.6]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "0,250"], [1.234, 0.25]),
        (["1,234", "2,345.5"], [1234, 2345.5]),
        (["1.234", "2.345,5"], [1234, 2345.5]),
        (["1.234", "1.000.000"], [1234, 1e6]),
        (["1\u00a0234,5", "12 345 678"], [1234.5, 12345678]),
        (["1'234.5", "1,23,456.5"], [1234.5, 123456.5]),
        (["7%", "12.5 %", "0"], [0.07, 0.125, 0]),
        (["$1,200.50", "-$3", "$-4", "($5)", "6"], [1200.5, -3, -4, -5, 6]),
        (["1.200,50 €", "-3,00 €"], [1200.5, -3]),
        (["$ -", "$2.50", "$-", "-"], [0, 2.5, 0, None]),
        (["- €", "2,5 €"], [0, 2.5]),
        (["4-door", "2-door", "4-door"], ["4-door", "2-door", "4-door"]),
        (["2005/06", "2006/07", "2005/06"], ["2005/06", "2006/07", "2005/06"]),
        (["1/500", "1/1000", "1/2000", "1/1000"], ["1/500", "1/1000", "1/2000", "1/1000"]),
        (["987", "1.234", "0.5"], [987, 1.234, 0.5]),
        (["EUR 5", "EUR 7.5"], [5, 7.5]),
        (["−1.5", "(2.5)", "3.5-", "+4", "１２"], [-1.5, -2.5, -3.5, 4, 12]),
        (["1e-3", "1.5E+2", "1.5D+01"], [0.001, 150, 15]),
        (["1,5E-3", "2,5"], [0.0015, 2.5]),
        (["12 m²", "7.5m2"], [12, 7.5]),
        (["1:30", "13:45:00", "12:30 AM", "8:30 pm"], [1.5, 13.75, 0.5, 20.5]),
        (["1", "NA", "N/A", "#N/A", "?", "NULL", "", " ", "-", "NaN", "2"], [1, *[None] * 9, 2]),
        (["TRUE", "false", "Yes", " no", ""], [True, False, True, False, None]),
        (["none", "high", "NA", "none"], ["none", "high", None, "none"]),
        (["4.5@", "2.5[1]", "3§"], [4.5, 2.5, 3]),
        (["10²", "10³", "10²"], ["10²", "10³", "10²"]),
        (["1st", "3rd", "3rd", "3rd", "3rd"], ["1st", "3rd", "3rd", "3rd", "3rd"]),
        (["North", "north ", "North", "NORTH."], ["North"] * 4),
    ],
)
def test_values(column, cells, values):
    assert column(*cells) == values


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y"),
        *("%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y", "%d%b%Y"),
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y-%m-%dT%H:%M:%S+02:00"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H.%M", "%Y%m%dT%H%M%SZ"),
        *("%a %b %d %H:%M:%S CET %Y", "%d/%b/%Y:%H:%M:%S +0100", "%Y-%m-%d %H:%M GMT+1"),
    ],
)
def test_dates(column, spelling):
    times = [datetime(2024, 3, 4, 0, 5), datetime(1999, 12, 31, 12), datetime(2025, 1, 2, 23, 59)]
    if "%M" not in spelling:
        times = [time.replace(hour=0, minute=0) for time in times]
    assert column(*(f"{time:{spelling}}" for time in times), "") == [*times, None]


def test_halves_of_the_day_with_points(column):
    found = column("1/31/2024 12:05 a.m.", "2/1/2024 1:00 p. m.")
    assert found == [datetime(2024, 1, 31, 0, 5), datetime(2024, 2, 1, 13)]


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y/%m", "%m/%Y", "%b-%y", "%B %Y"])
def test_months(column, spelling):
    months = [datetime(2005, 6, 1), datetime(1999, 12, 1), datetime(2024, 1, 1)]
    assert column(*(f"{month:{spelling}}" for month in months)) == months


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d"])
@pytest.mark.parametrize("days", [(15, 16, 28), (1, 1, 1)])
def test_dates_that_seem_to_have_the_year_first_need_the_flag(column, spelling, days):
    times = [datetime(2024, month, day) for month, day in enumerate(days, 1)]
    cells = [f"{time:{spelling}}" for time in times]
    with pytest.raises(ValueError, match=r"column 'x'.*--dates year-first"):
        column(*cells)
    assert column(*cells, dates="year-first") == times
    assert [time.day for time in column(*cells, dates="day-first")] == [24] * 3


@pytest.mark.parametrize(("day", "spelling"), [(31, "%d/%m/%y"), (1, "%d.%m.%y")])
def test_one_date_a_year_is_not_taken_for_year_first(column, day, spelling):
    times = [datetime(year, 12, day) for year in range(2015, 2024)]
    assert column(*(f"{time:{spelling}}" for time in times)) == times


def test_later_files_keep_the_year_first(understand, read_later):
    trained = understand("x,y\n24-01-15,1\n24-02-20,2\n", dates="year-first")
    assert read_later(trained, "x\n25-03-04\n").item() == datetime(2025, 3, 4)
    assert read_later(trained, "x\n30/04/2025\n").item() == datetime(2025, 4, 30)


@pytest.mark.parametrize("cells", [(45322, 45323), (20240131, 20240201)])
def test_numbers_under_the_name_date_are_dates(understand, cells):
    found = understand("date,y\n{},1\n{},2\n".format(*cells))
    assert found.frame["date"].to_list() == [datetime(2024, 1, 31), datetime(2024, 2, 1)]


def test_ambiguous_cells_stop_until_a_flag_settles_them(column):
    with pytest.raises(ValueError, match=r"line 3: '1,234' in column 'x'.*--decimal point"):
        column("15", "1,234")
    assert column("15", "1,234", decimal="point") == [15, 1234]
    assert column("15", "1,234", decimal="comma") == [15, 1.234]
    with pytest.raises(ValueError, match="--decimal"):
        column("15", "1.234", separator=";")
    with pytest.raises(ValueError, match=r"line 3: '1\.234'.*--decimal"):
        column("987", "1.234")
    assert column("987", "1.234", decimal="comma") == [987, 1234]
    with pytest.raises(ValueError, match=r"'03/04/2025' in column 'x'.*--dates day-first"):
        column("03/04/2025", "05/05/2025")
    assert column("03/04/2025", "05/05/2025", dates="month-first")[0] == datetime(2025, 3, 4)


def test_other_columns_settle_an_ambiguous_one(understand):
    assert understand("x;y\n1.234;0,5\n2.000;1,5\n").frame["x"].to_list() == [1234, 2000]
    assert understand('x,y\n"1,234",0.5\n17,1.5\n').frame["x"].to_list() == [1234, 17]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "l3", "4"], "line 4: 'l3' in column 'x' is not a number.*--categorical"),
        (["oops", "2", "3", "4"], "line 2: 'oops'"),
        (["1", "2", "3o", "4"], "line 4: '3o' in column 'x' is not a number"),
        (["1.5", "<0.5", "<0.5", "<0.5", "2", "3", "4"], "line 3: '<0.5'"),
        (["1.5", "2.5", "3,5"], "line 4: '3,5' in column 'x' does not use the decimal point"),
        (["5 kg", "6 kg", "300 g"], "line 4: '300 g' in column 'x' is not in 'kg'.*--categorical"),
        (["5%", "6%", "7"], "line 4: '7' in column 'x' is not in '%'"),
        (["1.5", "2.5", "3.5²"], "line 4: .* it has '²' after the digits"),
        (["1.5", "2.5", "y", "3.5"], "line 4: .* If another table starts there"),
        (["1", "-inf"], "line 3: '-inf' in column 'x' is not a finite number"),
        (["2024-01-31", "2024-02-30"], "line 3: '2024-02-30' in column 'x' is not a date"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4: .* is not a day-first date"),
        (["1", "2", "\x1b[2Jx"], r"'\\x1b\[2Jx'"),
    ],
)
def test_stray_cells_are_reported_with_their_line(column, cells, message):
    with pytest.raises(ValueError, match=message):
        column(*cells)


def test_users_own_gap_spellings(column):
    assert column("1.5", "-999.0", "n.d.", "-999", missing=("-999", "N.D.")) == [1.5, *[None] * 3]


def test_class_codes(column):
    assert column("1", "2", "1.0", "1", categorical="x") == ["1", "2", "1", "1"]
    assert column("007", "007", "12", categorical="x") == ["007", "007", "12"]
    assert column("AA", "Aa", "aa", case_sensitive=True) == ["AA", "Aa", "aa"]


def test_a_column_of_both_words_and_numbers_is_never_silently_text(understand):
    cells = ["1", "2", "more", "more", "more"] * 3
    found = understand("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert "'x' mixes numbers and words" in found.remarks


def test_identifiers_are_left_out_and_measurements_are_not(understand):
    header = ",sample,PatientID,name,day,age,heat_index,blank,y\n"
    rows = [
        f"{i},{i + 1},{90 - 7 * i},N{i}x,{i + 1},{30 + i},{70 + 2 * i},,{i % 3}\n" for i in range(9)
    ]
    found = understand(header + "".join(rows))
    assert list(found.plan.inputs) == ["day", "age", "heat_index"]
    assert set(found.plan.left_out) == {"column_1", "sample", "PatientID", "name", "blank"}
    assert "sample" in understand(header + "".join(rows), keep="sample").plan.inputs
    assert list(understand("n,y\n1,5\n2,6\n3,9\n").plan.inputs) == ["n"]


def test_numbers_that_may_be_codes_are_used_with_a_remark(understand):
    rows = [f"0{2100 + i % 3},{1001 + i},{i % 4},{2001 + i},{20 + i},{i % 5}\n" for i in range(12)]
    found = understand("zip,part,site_id,Jahr,heat,y\n" + "".join(rows))
    remarked = [name for name in found.plan.inputs if f"'{name}' is used as" in found.remarks]
    assert remarked == ["zip", "part", "site_id"]
    assert found.frame.row(0) == (2100, 1001, 0, 2001, 20, 0)


def test_rows_without_a_target_are_skipped_and_counted(understand):
    found = understand("x,y\n1.5,1\n2.5,\n3.5,NA\n4.5,2\n")
    assert (found.frame["x"].to_list(), found.rows.n_skipped) == ([1.5, 4.5], 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": "yeild"}, "no column 'yeild'. Did you mean 'Yield'"),
        ({"target": "zzz"}, "Its columns are 'fly ash', 'site', 'w', 'Yield'"),
        ({"target": "site"}, "must be a number, but column 'site' holds text"),
        ({"target": "yield", "ignore": "YIELD"}, "both --target and --ignore"),
        ({"target": "yield", "ignore": "fly_ash,site,w"}, "no column left"),
        ({"target": "yield", "weight": "w"}, "line 3: '-1' in column 'w' is negative"),
        ({"target": "yield", "group": "site"}, "line 4: a blank in column 'site'"),
    ],
)
def test_mistakes_in_naming_columns(understand, flags, message):
    with pytest.raises(ValueError, match=message):
        understand("fly ash,site,w,Yield\n1.5,a,1,2\n2.5,a,-1,3\n3.5,,1,5\n", **flags)


def test_a_target_beyond_a_limit_is_the_limit_and_a_side(understand):
    cells = ["<2,5", "ND<10", "7,25", "> 100", "≤ 3", "", "nd (<0,5)"]
    content = "x;y\n" + "".join(f"{i},5;{cell}\n" for i, cell in enumerate(cells))
    batch = understand(content).batch
    assert batch.y.to_list() == [2.5, 10, 7.25, 100, 3, 0.5]
    assert batch.censored.to_list() == [-1, -1, 0, 1, -1, -1]
    assert understand("x,y\n1.5,1\n2.5,2\n").batch.censored is None
    dropped = understand(content, missing=("ND<10",))
    assert (dropped.rows.n_skipped, "biases the fit" in dropped.remarks) == (2, True)


@pytest.mark.parametrize(
    "rows", ["1.5,ND\n", "1.5,T\n", "1.5,2 U\n", "1.5,below detection\n", "1.5,<LOD\n", "<0.5,3\n"]
)
def test_a_detection_limit_is_never_advised_as_a_gap(understand, rows):
    with pytest.raises(ValueError, match=r"line 2: .* detection limit.*bias") as raised:
        understand(f"x,y\n{rows}2.5,4\n3.5,5\n")
    assert "--missing" not in str(raised.value)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["Oak", "oak ", "Ash", "", "Oak"], ["Oak", "Oak", "Ash", "Oak"]),
        (["yes", "no", "NA"], ["yes", "no"]),
        (["10", "2", "2.0"], [10, 2, 2]),
        (["007", "012"], ["007", "012"]),
    ],
)
def test_classes_come_as_they_are_written(understand, cells, classes):
    content = "x,y\n" + "".join(f"{i}.5,{cell}\n" for i, cell in enumerate(cells))
    assert understand(content, classify=True).frame["y"].to_list() == classes


def test_a_target_of_the_other_sort_gets_a_hint(understand):
    with pytest.raises(ValueError, match=r"holds text\. If these are classes, add --classify"):
        understand("x,y\n1.5,a\n2.5,b\n")
    with pytest.raises(ValueError, match="measurements, not classes"):
        understand("x,y\n1.5,0.5\n2.5,1\n", classify=True)
    assert "--classify gives" in understand("x,y\n1.5,yes\n2.5,no\n").remarks
