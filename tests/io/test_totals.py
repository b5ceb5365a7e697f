"""Totals and statistics are not cases, and cases that look like them are not lost."""

import pytest

from elmvar.io import text as records

CASES = "kind,x,y\na,1.5,2\na,2.5,3\nb,1,1\nb,2,4\n"


def rows(*labels):
    return "".join(f"{label},1.5,9\n" for label in labels)


@pytest.mark.parametrize(
    ("labels", "n_cases"),
    [
        (["Mean", "SD", "n"], 0),
        (["N", "Mean", "Std. dev."], 0),
        (["Min", "Max", "Total"], 0),
        (["Max"], 1),
        (["N", "SE"], 2),
        (["SC", "SD", "Total"], 2),
    ],
)
def test_statistics_below_the_table(understand, labels, n_cases):
    assert understand(CASES + rows(*labels)).frame["y"].to_list() == [2, 3, 1, 4, *[9] * n_cases]


@pytest.mark.parametrize(
    "content",
    [
        "kind,x,y\na,1.5,2\na,2.5,3\nSubtotal,4,5\nb,1,1\nb,2,4\nSubtotal,3,5\nTotal,7,10\n",
        "kind,x,y\na,1.5,2\na,2.5,3\na Total,,5\nb,1,1\nb,2,4\nb Total,,5\nGrand Total,,10\n",
        "kind;x;y\na;1,5;2\na;2,5;3\na Ergebnis;2;5\nb;1;1\nb;2;4\nb Ergebnis;1,5;5\n",
    ],
)
def test_subtotals_are_skipped(understand, content):
    found = understand(content)
    assert found.frame.equals(understand(CASES).frame)
    assert "Skipped 2 subtotals, the first in line 4" in found.remarks


def test_subtotals_are_found_across_blocks(understand, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 311)
    groups = (
        f"g{i},1.5,2\n" * n + f"g{i} Total,,{2 * n}\n" for i, n in enumerate([250, *[7] * 40])
    )
    assert understand("kind,x,y\n" + "".join(groups)).frame["y"].to_list() == [2] * 530


@pytest.mark.parametrize("label", ["Subtotal", "P total"])
def test_a_category_labelled_like_a_subtotal_is_kept(understand, label):
    found = understand(f"kind,x,y\nP,1.5,2\n{label},2.5,3\nP,4,5\n{label},4,1\nP,2,4\n")
    assert found.frame["y"].to_list() == [2, 3, 5, 1, 4]
    assert "Kept line 3" in found.remarks


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ([1, 2, 3, 4, 5, 6, 21], 8),
        ([21, 1, 2, 3, 4, 5, 6], 2),
        ([1, 2, 3, 4, 5, 6, 25], None),
        ([4, 1, 1, 0, 1, 0, 1, 0], None),
        ([64, 32, 16, 8, 4, 2, 1, 1], None),
    ],
)
def test_a_total_without_a_label_is_kept_with_a_remark(understand, values, line):
    found = understand("x,y\n" + "".join(f"{i}.5,{y}\n" for i, y in enumerate(values)))
    assert found.frame["y"].to_list() == values
    assert f"line {line}: 'y' is the sum" in found.remarks if line else not found.remarks


def test_a_sum_of_many_rows_stops_the_run(understand):
    with pytest.raises(ValueError, match="line 32: 'y' is the sum of all the other rows"):
        understand("x,y\n" + "".join(f"{i}.5,{i}\n" for i in range(30)) + ",435\n")
