"""Files as people save them give the same rows as the clean file."""

import bz2
import gzip
import io
import lzma
import zipfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from elmvar.io import limits
from elmvar.io import text as records
from elmvar.io.table import opening

CLEAN = "depth,site,y\n1.5,Nörth,10\n2.5,South Bay,20\n4,Nörth,30\n8.25,South Bay,45\n"
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pl.DataFrame(
    {"depth": [1.5, 2.5, 4, 8.25], "site": ["Nörth", "South Bay"] * 2, "y": [10.0, 20, 30, 45]}
)


def zipped(*contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return buffer.getvalue()


SAME = {
    "clean": CLEAN,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in (";", "\t", "|", ", ", " , ")},
    "spaces": CLEAN.replace("South Bay", '"South Bay"').replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")},
    "no last line end": CLEAN.rstrip(),
    **{e: CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quotes and spaces": CLEAN.replace("South Bay", ' "South Bay" '),
    "quoted line break": CLEAN.replace("South Bay", '"South\r\nBay"'),
    "title": "Survey of 2024, second visit\n\n" + CLEAN,
    "export details": "Exported by,Ann\nTarget,y\nRows,4,checked\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "margins": ",,,,\n" + "".join(f",{line},\n" for line in CLEAN.splitlines()) + ",,,,\n",
    "separator after data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "blank lines": CLEAN.replace("\n", "\n \n"),
    "units row": f"{HEADER}\nm,,kg\n{BODY}",
    "grouped header": "Inputs,,Result\n" + CLEAN,
    "total and source": CLEAN + "Total,,105\n\nSource: field book\n",
    "joined files": CLEAN.replace("4,N", f"\ufeff{HEADER}\n4,N"),
    "comments": "# made by a logger\n# " + CLEAN.replace("4,N", "# restarted\n4,N"),
    "whole lines quoted": "".join(f'"{line}"\n' for line in CLEAN.splitlines()),
    "markdown": f"{HEADER}\n---,:--,---\n{BODY}".replace(",", " | "),
    "code fence": f"```csv\n{CLEAN}```\n",
    "combined": (
        "Erhebung 2024\r\n\r\n" + CLEAN.replace(",", " ; ").replace(".", ",").replace("\n", ";\r\n")
    ).encode("utf-16"),
}


@pytest.mark.parametrize("name", SAME)
def test_saved_forms_give_the_clean_rows(understand, name):
    assert_frame_equal(understand(SAME[name]).frame, EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n\r\n", "is empty"),
        ("x,y\n", "a header but no rows"),
        ("x,*,y\n1,2,3\n", "Rename it"),
        ("x,x,y\n1,2,3\n", r"'x' more than once \(columns 1 and 2\)"),
        (CLEAN.replace("4,N", "4,5,N"), "line 4: 4 cells, where the table has 3 columns"),
        (CLEAN.replace(",30", ""), "line 4: 2 cells"),
        (CLEAN + "9.5,Nö", "line 6: 2 cells"),
        (CLEAN.replace("South", '"South'), "line 3: a quote mark"),
        (CLEAN.replace(",20", ',"20'), "line 3: a quote mark"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (zipped(CLEAN).replace(b"\x14\0\0\0\0\0", b"\x14\0\0\0\x09\0"), "another program"),
        (zipped(CLEAN, CLEAN), "Unpack it first"),
        (b"PAR1\x15\x04 and then nothing", "damaged or incomplete Parquet"),
        (bytes(range(256)) * 4, "is not a table"),
        ('[{"x": 1, "y": 2}]', "is JSON"),
    ],
)
def test_broken_files_are_named(understand, content, message):
    with pytest.raises(ValueError, match=message):
        understand(content)


def test_what_is_skipped_is_told(understand):
    remarks = understand(f"Survey\n{HEADER}\nm,,kg\n{BODY}Total,,105\n").remarks
    assert "1 line above" in remarks
    assert "line 3, taken for units" in remarks
    assert "line 8 below the table: 'Total'" in remarks


def test_a_category_called_total_is_data(understand):
    found = understand("kind,x,y\ntotal,1.5,2\nfree,2.5,3\nfree,2,3\ntotal,3.5,4\n")
    assert found.frame["y"].to_list() == [2, 3, 3, 4]


def test_a_file_without_a_header_keeps_its_first_row(understand):
    found = understand("0.5 7 1\n0.7 3 2\n0.1 7 4\n", target="column_3")
    assert found.frame.row(0) == (0.5, 7, 1)


def test_numbers_can_be_column_names(understand):
    assert understand("400,410,y\n.1,.2,3\n.3,.1,4\n").frame.columns == ["400", "410", "y"]


@pytest.mark.parametrize(
    "content", ['"x" "y"\n"1" 0.5 1\n"2" 0.7 2\n"3" 0.2 4\n', "# x y\n.5 1\n.7 2\n.2 4\n"]
)
def test_headers_from_r_and_numpy(understand, content):
    assert understand(content).frame.to_dict(as_series=False) == {
        "x": [0.5, 0.7, 0.2],
        "y": [1, 2, 4],
    }


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["Северный склон", "Южная долина"]),
        ("cp932", ["北の斜面", "南の谷"]),
        ("cp950", ["恒春半島的南邊山谷", "臺北市的北部山坡"]),
    ],
)
def test_other_scripts_are_detected(understand, encoding, words):
    content = "site,y\n" + "".join(f"{word},{i}\n" for i, word in enumerate(words * 10))
    assert understand(content.encode(encoding)).frame["site"][:2].to_list() == words


@pytest.mark.parametrize("words", [("°C", "µg/m³"), ("€", "£"), ("Größe", "Süd"), ("año", "Évora")])
def test_a_guessed_western_encoding_is_told(understand, words):
    found = understand("site,y\n{},1\n{},2\n".format(*words).encode("cp1252"))
    assert tuple(found.frame["site"]) == words
    assert "read as cp1252. --encoding" in found.remarks


def test_encoding_and_separator_can_be_given(understand):
    content = "site:y\nŁódź:1\nŁódź:2\nŁódź:4\n".encode("cp1250")
    assert understand(content, encoding="cp1250", separator=":").frame["site"][0] == "Łódź"
    with pytest.raises(ValueError, match="is not utf-8 text"):
        understand(content, encoding="utf-8")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_small_blocks_on_disk_give_the_same_rows_and_lines(understand, monkeypatch, line_end):
    rows = [f'{i}.5,"a\nb",{i}' if i % 50 == 0 else f"{i}.5,c,{i}" for i in range(400)]
    content = line_end.join(["x,note,y", *rows, "Total,,5", ""])
    whole = understand(content).frame
    monkeypatch.setattr(records, "BLOCK_SIZE", 311)
    monkeypatch.setattr(opening, "CHUNK_CELLS", 900)
    monkeypatch.setattr(opening, "MEMORY_BYTES", 1)
    assert whole["y"].to_list() == list(range(400))
    assert_frame_equal(understand(content).frame, whole)
    with pytest.raises(ValueError, match="line 400: 'oops'"):
        understand(content.replace("390.5", "oops"))


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("MAX_COLUMNS", ",".join("abcdefghijkl") + "\n" + ",".join("1" * 12), "has 12 columns"),
        ("MAX_CELL_CHARACTERS", "x,y\n1,2\nabcdefghijkl,3\n", "line 3: a cell of 'x'"),
        ("MAX_CATEGORIES", "x,y\n" + "".join(f"c{i % 12},1\n" for i in range(60)), "10 categories"),
    ],
)
def test_limits_are_stated(understand, monkeypatch, limit, content, message):
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(ValueError, match=message):
        understand(content)


def test_a_compression_bomb_is_refused(understand, monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 10**6)
    with pytest.raises(ValueError, match="unpacks to more than 200 times"):
        understand(gzip.compress(b"0" * 10**7))
