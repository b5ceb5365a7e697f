"""How a run starts and ends."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import elmvar
from elmvar.cli import console
from elmvar.cli.app import COMMANDS


def test_version(run):
    assert run("--version").out.strip() == elmvar.__version__


@pytest.mark.parametrize("command", [c.__name__.strip("_") for c in COMMANDS])
def test_help_has_an_example(run, command):
    assert f"  elmvar {command} " in run(command, "--help").out


def test_help_imports_nothing_slow():
    program = (
        "import sys; from elmvar.cli import main; main(['fit', '--help']);"
        "sys.exit(bool({'numpy', 'polars', 'scipy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_a_cut_model_file(run, plots_model):
    Path("cut.elm").write_bytes(plots_model.read_bytes()[:-100])
    result = run("info", "cut.elm")
    assert (result.status, "cut short" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Stopped."),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "Error: No space left on device."),
        (RuntimeError("bug"), 1, "ELMVAR_DEBUG=1"),
    ],
)
def test_an_interrupted_write_leaves_the_old_file(
    run, fit_curve, monkeypatch, failure, status, message
):
    def fail(_):
        raise failure

    fit_curve()
    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    result = run("predict", "model.elm", "curve.csv", "-o", "out.csv")
    assert (result.status, message in result.err) == (status, True)
    assert Path("out.csv").read_text() == "old"
    assert sorted(map(str, Path().iterdir())) == ["curve.csv", "model.elm", "out.csv"]


def test_a_kill_leaves_no_draft(run, fit_curve, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        fit_curve()
    assert list(Path().iterdir()) == [Path("curve.csv")]


def test_progress_shows_only_on_a_terminal(fit_curve, monkeypatch):
    monkeypatch.setattr(console, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert "Checking the cells" not in fit_curve().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Checking the cells" in fit_curve().err


def test_a_warning_is_one_line_and_comes_once(run, fit_curve, monkeypatch):
    fit_curve()
    monkeypatch.setattr("elmvar.io.table.CHUNK_CELLS", 500)
    (line,) = run("predict", "model.elm", "curve.csv", "--level", 0.9999).err.splitlines()
    assert line.startswith("Warning: So few")
