"""Seeded property tests of the sniffer."""

import csv
import io
from datetime import UTC, datetime, timedelta, timezone

import openpyxl
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=35)

LABELS = ["sand", "clay, wet", 'the "dry" one', "a;b", "löss", "x|y"]
row = st.tuples(
    st.none() | st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    st.sampled_from(LABELS),
    st.integers(-(10**6), 10**6).map(lambda tenths: tenths / 10),
)


@seeded
@given(
    rows=st.lists(row, min_size=2, max_size=12).filter(lambda rows: rows[0][0] is not None),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ",")]),
    money=st.sampled_from(["{}", "${}", "{} €", " {} "]),
    gap=st.sampled_from(["", "NA", "#N/A", "?", "NULL"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    above=st.sampled_from([[], [["Report, 2024; draft"], []], [["By", "Ann"]]]),
    margin=st.sampled_from([[], [""]]),
)
def test_any_mix_of_styles_gives_the_same_values(
    understand, rows, separator, marks, money, gap, line_end, quoting, encoding, above, margin
):
    def spelled(number):
        return f"{number:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})

    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*above, [*margin, "price", "soil", "Y", *margin]])
    for price, soil, y in rows:
        cell = gap if price is None else money.format(spelled(price))
        writer.writerow([*margin, cell, soil, spelled(y), *margin])
    assert understand(text.getvalue().encode(encoding), keep="soil").frame.rows() == rows


TIME_FORMS = [
    *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S%z", "%Y%m%d%H%M", "%Y%m%d:%H%M", "%Y%m%dT%H%M%S%z"),
    *("%d.%m.%Y %H.%M.%S", "%d %b %Y %I:%M %p", "%Y/%m/%d %H:%M", "%a %b %d %H:%M:%S %z %Y"),
]
CLOCK_FORMS = [
    "{h}:{m:02}",
    "{h:02}:{m:02}:00",
    "PT{h}H{m}M",
    "0 days {h:02}:{m:02}:00",
    "{h}h{m:02}",
]
timed_row = st.tuples(
    st.integers(0, 50_000_000).map(lambda n: datetime(1950, 1, 1) + timedelta(minutes=n)),
    st.integers(0, 95).map(lambda quarters: quarters / 4),
    st.integers(-(10**5), 10**5).map(lambda n: n / 8 + 0.0625),
    st.integers(-999, 999).map(lambda n: n + 0.5),
)


@settings(seeded, max_examples=15)
@given(
    rows=st.lists(timed_row, min_size=4, max_size=9),
    container=st.sampled_from([",", ";", "\t", "xlsx", "parquet"]),
    time_form=st.sampled_from(TIME_FORMS),
    offset=st.sampled_from([0, -300, 345]),
    clock_form=st.sampled_from(CLOCK_FORMS),
    mark=st.sampled_from(["", "#", " *", "(e)"]),
    units=st.sampled_from(
        [[], [["UTC", "h", "deg C", "mm"]], [["TS", "-", "K", "1/s"], ["", "", "Avg", "Tot"]]]
    ),
    below=st.sampled_from(
        [[], [[], ["y: rain"], ["Agency", "2024"]], [["Mean", "", "1.5", "2.5"]]]
    ),
)
def test_any_form_of_a_timed_record_gives_the_same_values(
    understand, rows, container, time_form, offset, clock_form, mark, units, below
):
    zone, header = (
        timezone(timedelta(minutes=offset * ("%z" in time_form))),
        ["date", "wait", "level", "y"],
    )
    body = [
        [
            time.replace(tzinfo=UTC).astimezone(zone).strftime(time_form),
            clock_form.format(h=int(hours), m=int(hours % 1 * 60)),
            f"{level}{mark * (index % 3 > 0)}",
            y,
        ]
        for index, (time, hours, level, y) in enumerate(rows)
    ]
    content, lines = io.BytesIO(), [header, *units, *body, *below]
    if container == "parquet":
        pl.DataFrame(body, header, orient="row").write_parquet(content)
    elif container == "xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(content)
    else:
        csv.writer(text := io.StringIO(newline=""), delimiter=container).writerows(lines)
        content.write(text.getvalue().encode())
    assert understand(content.getvalue(), time_zone="UTC").frame.rows() == rows


PIECES = [*'xy,,;\t \n\n\r"0123.-%/:$e(#', "\0", "NA", "é", "true", "2024-01-0", "Total", "1,234"]


@settings(seeded, max_examples=70)
@given(
    start=st.sampled_from(["", "x,y\n", "x;y\n1;2\n", "x y\n"]),
    content=st.lists(st.sampled_from(PIECES), max_size=40).map("".join),
    noise=st.just(b"") | st.binary(max_size=6),
)
def test_any_bytes_are_read_or_refused_in_words(understand, start, content, noise):
    try:
        understand((start + content).encode() + noise)
    except ValueError as error:
        assert type(error) is ValueError
        assert "table-" in str(error) or "column" in str(error)
