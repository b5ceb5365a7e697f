"""Compact dates, short years, times of day, durations and time zones."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from elmvar.io import ReadOptions
from elmvar.io.columns.matching import open_for_model


def table(cells, name="x"):
    return f"{name};y\n" + "".join(f"{cell};{i % 7}\n" for i, cell in enumerate(cells))


def spelt(times, spelling):
    return table(f"{time:{spelling}}" for time in times)


HOURS = [datetime(2018, 1, 1) + timedelta(hours=31 * i) for i in range(30)]
MONTHS = [datetime(year, month, 1) for year in range(2013, 2020) for month in range(1, 13)]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d:%H%M", "%Y%m%d %H%M", "%Y%m%d_%H%M%S"),
        *("%Y%m%dT%H%M", "%Y%m%d %H:%M", "%Y%m%d%H:%M", "%Y-%m-%d_%H:%M:%S", "%Y-%m-%d %H%M"),
        *("%Y-%m-%dT%H", "%d/%m/%Y %H.%M.%S", "%Y:%m:%d %H:%M:%S", "%d/%m/%Y %Hh%M"),
        "%m/%d/%Y %I %p",
    ],
)
def test_compact_times(understand, spelling):
    assert understand(spelt(HOURS, spelling)).frame["x"].to_list() == HOURS


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m", "%YM%m", "%b-%y", "%d/%m/%y"])
def test_compact_months(understand, spelling):
    found = understand(spelt(MONTHS, spelling), dates="day-first")
    assert found.frame["x"].to_list() == MONTHS


def test_quarters_and_days_of_the_year(understand):
    found = understand(table(["2018Q1", "2018-Q4", "Q2 2019"])).frame["x"].to_list()
    assert found == [datetime(2018, 1, 1), datetime(2018, 10, 1), datetime(2019, 4, 1)]
    assert understand(table([2018001, 2018032], "date")).frame["date"][1] == datetime(2018, 2, 1)


def test_digits_with_the_hour_24_or_an_early_year(understand):
    found = understand(table([2018123123, 2018123124, 1861030101], "date")).frame["date"].to_list()
    assert found == [datetime(2018, 12, 31, 23), datetime(2019, 1, 1), datetime(1861, 3, 1, 1)]


def test_few_digits_are_told_as_they_were_read(understand):
    assert "200302 is read as 2003-02-01" in understand(table([200101, 200302], "date")).remarks
    assert "45323 is read as 2024-02-01" in understand(table([45322, 45323], "date")).remarks


def test_a_placeholder_date_is_told_and_can_be_a_gap(understand, read_later, save):
    trained = understand(spelt(HOURS, "%F"))
    later = spelt([datetime(1900, 1, 1), *HOURS], "%d/%m/%Y %H:%M")
    with open_for_model(save(later), trained.columns(), ReadOptions()) as data:
        assert "--missing=1900-01-01" in data.remarks[0]
    assert read_later(trained, later, missing=("1900-01-01",))["x"].to_list() == [None, *HOURS]


def test_times_without_a_zone_among_those_with_one(understand):
    found = understand(table(["2018-01-01 07:00 MSK", "2018-01-01 08:00 XYT", "2018-01-01 09:00"]))
    assert "2 times without a known zone, taken to be on the clock of +03:00" in found.remarks


def test_numbers_that_are_not_all_dates_stay_numbers(understand):
    cells = [20180101, 20180102, 20180103, 20180104, 20180145]
    found = understand(table(cells))
    assert found.frame["x"].to_list() == cells
    assert "--missing=20180145" in found.remarks
    assert understand(table(cells), missing=("20180145",)).frame["x"][0] == datetime(2018, 1, 1)
    assert "If it holds dates" in understand(table([180101, 180301], "date")).remarks


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["18.00.00", "10.10.30", "0.30.00", "6.45.00"], [18, 10.175, 0.5, 6.75]),
        (["18h30", "6 PM", "1:30 a.m.", "-0:30"], [18.5, 18, 1.5, -0.5]),
        (["PT6H30M", "P1DT1800S", "-PT1H", "PT0S"], [6.5, 24.5, -1, 0]),
        (["0 days 06:30:00", "1 day, 0:30:00", "-1 days +23:00:00"], [6.5, 24.5, -1]),
    ],
)
def test_times_of_day_and_durations(understand, cells, hours):
    assert understand(table(cells)).frame["x"].to_list() == pytest.approx(hours)


@pytest.mark.parametrize(
    "times",
    [
        [month.replace(day=15) for month in MONTHS],
        [month.replace(day=15) for month in MONTHS[::5] + MONTHS[1::5] + MONTHS[2::5]],
        [month - timedelta(1) for month in MONTHS],
        [month.replace(year=month.year - 10) for month in MONTHS],
        [datetime(2029, 3, 1) + timedelta(day) for day in range(90)],
        [datetime(2001, 1, 1) + timedelta(97 * i) for i in range(90)],
    ],
)
def test_a_year_that_comes_first_is_never_taken_for_a_day(understand, times):
    for mark in "-/":
        with pytest.raises(ValueError, match="--dates year-first"):
            understand(spelt(times, f"%y{mark}%m{mark}%d"))
    assert understand(spelt(times, "%y-%m-%d"), dates="year-first").frame["x"].to_list() == times


@pytest.mark.parametrize(("first", "step"), [(2024, 1), (2001, 23), (2029, 3)])
def test_a_year_that_comes_last_needs_no_flag(understand, first, step):
    times = [datetime(first, 1, 1) + timedelta(step * i) for i in range(300)]
    assert understand(spelt(times, "%d-%m-%y")).frame["x"].to_list() == times


def test_one_later_date_with_a_short_year_is_not_guessed(understand, read_later):
    with pytest.raises(ValueError, match="--dates year-first"):
        read_later(understand(spelt(HOURS, "%F")), "x\n18-01-25\n")


def test_days_without_a_year_are_not_taken_for_years(understand):
    with pytest.raises(ValueError, match="'Jan-01' may be a day without a year"):
        understand(spelt(HOURS, "%b-%d"))
    assert "read as January 2015" in understand(spelt(MONTHS, "%b-%y")).remarks
    assert "two-digit years" in understand(table(["13/01/55", "14/01/99"])).remarks


def zoned(times, zone):
    return table(time.replace(tzinfo=UTC).astimezone(zone).isoformat() for time in times)


@pytest.mark.parametrize(
    "later", ["T12:00:00Z", " 21:00+09:00", " 17:30:00+0530", " 13:00 CET", " 07:00", "T04:00−08"]
)
def test_one_instant_is_read_on_the_training_clock(understand, read_later, later):
    trained = understand(zoned(HOURS, timezone(timedelta(hours=-5))))
    assert read_later(trained, f"x;z\n2018-01-01{later};1\n").item() == datetime(2018, 1, 1, 7)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+09:00"])
def test_a_later_files_clock_is_converted_to_the_models(understand, read_later, tmp_path, zone):
    trained = understand(zoned(HOURS, UTC))
    local = [time + timedelta(hours=9) for time in HOURS]
    pl.DataFrame({"x": local}).write_parquet(typed := tmp_path / "t.parquet")
    for later in (spelt(local, "%F %R"), spelt(local, "%Y%m%d%H"), typed, zoned(HOURS, UTC)):
        assert read_later(trained, later, time_zone=zone)["x"].to_list() == HOURS


def test_summer_time_keeps_the_local_clock(understand, read_later):
    times, zone = [month + timedelta(hours=12) for month in MONTHS], ZoneInfo("Europe/Berlin")
    trained = understand(zoned(times, zone))
    assert trained.frame["x"].dt.hour()[[0, 6]].to_list() == [13, 14]
    assert "+01:00, +02:00" in trained.remarks
    assert read_later(trained, zoned(times, UTC))["x"].equals(trained.frame["x"])
    assert understand(zoned(times, zone), time_zone="UTC").frame["x"].to_list() == times


def test_a_model_that_knows_no_zone_keeps_the_local_clock(understand, save):
    columns = understand(zoned(HOURS, UTC)).columns()
    columns.inputs["x"] = replace(columns.inputs["x"], zone=None)  # as the first release wrote it
    with open_for_model(save("x\n2018-01-01 21:00+09:00\n"), columns, ReadOptions()) as data:
        assert next(iter(data)).inputs.item() == datetime(2018, 1, 1, 21)
        assert "zone +09:00, but the model knows no zone" in data.remarks[0]


def test_later_dates_with_points_have_the_year_where_training_had(understand, read_later):
    trained = understand(spelt(HOURS, "%d.%m.%y"))
    later = read_later(trained, "x\n15.01.24\n15.01.25\n15.01.26\n")
    assert later["x"].dt.year().to_list() == [2024, 2025, 2026]


def every_third_day(spelling):
    days = [datetime(2018, 1, 1) + timedelta(3 * i) for i in range(240)]
    return days, "t,y\n" + "".join(f"{day:{spelling}},{i % 7}\n" for i, day in enumerate(days))


@pytest.mark.parametrize("spelling", ["%y-%b-%d", "%y %B %d", "%y%b%d", "%y-%b-%d %H:%M"])
def test_a_year_before_the_months_name(understand, read_later, spelling):
    days, text = every_third_day(spelling)
    with pytest.raises(ValueError, match="--dates year-first"):
        understand(text)
    trained = understand(text, dates="year-first")
    assert trained.frame["t"].to_list() == days
    assert read_later(trained, f"t,z\n{days[5]:{spelling}},1\n")["t"].to_list() == [days[5]]


def test_one_impossible_date_does_not_turn_the_others_round(understand):
    text = every_third_day("%y-%b-%d")[1] + "19-Feb-30,1\n"
    with pytest.raises(ValueError, match="--dates year-first"):
        understand(text)
    with pytest.raises(ValueError, match=r"line 242: '19-Feb-30'.*not a year-first date"):
        understand(text, dates="year-first")


def test_a_spreadsheets_day_before_the_months_name_needs_no_flag(understand, read_later):
    months = [datetime(2018 + i // 12, 1 + i % 12, 15) for i in range(48)]
    for days in (every_third_day("%F")[0], months):
        trained = understand("t,y\n" + "".join(f"{day:%d-%b-%y},1\n" for day in days))
        assert trained.frame["t"].to_list() == days
    later = read_later(trained, "t,z\n05-Jan-20,1\n05-Jan-21,1\n06-Jan-23,1\n")
    assert later["t"][0] == datetime(2020, 1, 5)


@pytest.mark.parametrize(
    "period",
    [
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}",
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M} (CET/CEST)",
        "{0:%d/%m/%Y %T} (CET) - {1:%d/%m/%Y %T} (CEST)",
        "{0:%F %H:%M} - {1:%H:%M}",
        "{0:%F %H:%M}–{1:%H:%M}",
        "{0:%FT%H:%M}/{1:%FT%H:%M}",
        "{0:%FT%T}/PT1H",
        "{0:%d %b %Y %H:%M} to {1:%d %b %Y %H:%M}",
    ],
)
def test_a_period_is_read_as_its_start(understand, period):
    starts = [datetime(2023, 1, 13, 21) + timedelta(hours=i) for i in range(6)]
    rows = "".join(f"{period.format(t, t + timedelta(hours=1))},{t.hour}\n" for t in starts)
    assert understand("t,y\n" + rows, time="t").frame["t"].to_list() == starts


def test_a_format_1_model_took_pm_for_a_unit(understand, read_later):
    trained = understand("t,y\n3 kg,1\n5 kg,2\n")
    trained.plan.inputs["t"] = replace(trained.plan.inputs["t"], unit="PM")
    assert read_later(trained, "t,z\n3 PM,1\n12 pm,1\n")["t"].to_list() == [3, 12]
    with pytest.raises(ValueError, match=r"'9 AM'.*is not in 'PM'"):
        read_later(trained, "t,z\n3 PM,1\n9 AM,1\n")
