"""How a run starts and ends."""

import errno
import io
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


def test_help_and_info_import_nothing_slow(plots_model):
    released = Path(__file__).parents[1] / "compatibility/saved/v1-whole-command-line.elm"
    commands = [["--help"], ["fit", "--help"], ["info", str(plots_model)], ["info", str(released)]]
    program = (
        f"import sys; from elmvar.cli import main; assert not any(map(main, {commands}));"
        "sys.exit(bool({'numpy', 'polars', 'scipy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_info_ranks_the_inputs(run, plots_model):
    model = elmvar.load(plots_model)
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    ranking = run("info", plots_model).out.split("Importance")[1].split("\n\n")[0]
    lines = [line.split() for line in ranking.splitlines()[1:]]
    assert [line[0] for line in lines] == sorted(shares, key=shares.get, reverse=True)
    assert lines[0][1] == f"{max(shares.values()):.0%}"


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


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU])
def test_a_signal_leaves_no_draft(run, fit_curve, monkeypatch, stop):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(stop))
    before = signal.signal(stop, signal.SIG_DFL)
    with pytest.raises(SystemExit, match=str(128 + stop)):
        fit_curve()
    assert signal.signal(stop, before) == signal.SIG_DFL
    assert list(Path().iterdir()) == [Path("curve.csv")]


def test_nohup_still_outlives_its_terminal(fit_curve, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    status = fit_curve().status
    signal.signal(signal.SIGHUP, before)
    assert status == 0 and Path("model.elm").exists()


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "w", buffering=1)


def test_files_are_written_although_nobody_reads_the_messages(run, fit_curve, monkeypatch):
    def unread(command, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", closed_pipe())
            patch.setattr(sys, "stderr", closed_pipe())
            return command(*arguments).status

    assert unread(fit_curve) == 0 and Path("model.elm").exists()
    assert unread(run, "evaluate", "model.elm", "curve.csv", "--json", "--report", "r.html") == 0
    assert Path("r.html").exists()
    assert unread(run, "predict", "model.elm", "curve.csv") == 0
    assert unread(run, "predict", "model.elm", "absent.csv") == 1


def test_streams_that_were_closed_from_the_start(run, fit_curve, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        patch.setattr(sys, "stderr", None)
        statuses = fit_curve().status, run("predict", "model.elm", "curve.csv").status
    assert statuses == (0, 1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("command", [("info", "model.elm"), ("predict", "model.elm", "curve.csv")])
def test_results_that_do_not_fit_on_the_disk_are_an_error(run, fit_curve, monkeypatch, command):
    fit_curve()
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        result = run(*command)
    assert (result.status, "No space left" in result.err) == (1, True)


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])
def test_names_that_the_output_cannot_encode_are_spelt_out(run, curve, monkeypatch, errors):
    elmvar.ClassicELM(2, 4).fit(curve["a", "b"], curve["y"].alias("収量")).save("model.elm")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "cp1252", errors))
        assert run("info", "model.elm").status == 0
        assert rb"\u53ce\u91cf" in raw.getvalue()


def test_progress_shows_only_on_a_terminal(fit_curve, monkeypatch):
    monkeypatch.setattr(console._bar, "patience", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert "Checking the cells" not in fit_curve().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Checking the cells" in fit_curve().err


def test_a_warning_is_one_line_and_comes_once(run, fit_curve, monkeypatch):
    fit_curve()
    monkeypatch.setattr("elmvar.io.table.opening.CHUNK_CELLS", 500)
    (line,) = run("predict", "model.elm", "curve.csv", "--level", 0.9999).err.splitlines()
    assert line.startswith("Warning: So few")


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        ("Set time='date' or noise=\"none\".", "Set --time date or --noise none."),
        ("coordinates=('x', 'y'), lonlat=True", "--coordinates x,y, --lonlat"),
        ("time='sown on'", '--time "sown on"'),
        ("y_std is negative in column 'n_jobs'", "--target-std is negative in column 'n_jobs'"),
    ],
)
def test_messages_name_flags_and_not_settings(python, flags):
    assert console.with_flags(python) == flags
