"""The surrogate tutorial's own code blocks, run in order, and what its text says of the results."""

import re
import shlex
from pathlib import Path

from elmvar.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "tutorial-surrogate.md"


def test_the_campaign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M):
        if language == "python":
            exec(compile(code, PAGE.name, "exec"), found)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "elmvar" and main(arguments) == 0
    found["plt"].close("all")
    assert len(found["runs"]) == 76
    assert found["indices"].total[2] < 0.01 < found["indices"].total[[0, 1, 3]].min()
    assert (found["indices"].total > 1.3 * found["indices"].first_order)[[0, 1, 3]].all()
    assert found["best"]["amplitude"] < 1.02 * (1 + 2 / 0.15) ** 0.5
    truth = (found["simulator"](found["made"]) > 4.5).mean()
    assert found["shares"].min() < truth < found["shares"].max() < truth + 0.1
