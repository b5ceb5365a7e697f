import io
import json
import os
import socket
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from elmvar import ClassicELM, ELMRegressor, init, load
from elmvar.io.table import opening
from elmvar.storage import archive


def test_classic_flags_give_the_librarys_model(fit_curve, curve):
    flags = "--activation sine,relu --max-slope 4 --alpha 0.001 --alpha 1 --variance S2"
    assert fit_curve(*flags.split(), "--jackknife", "--variance-tol", 0, "--seed", 7).status == 0
    expected = ClassicELM(
        3,
        10,
        activation=["sine", "relu"],
        init=init.ActivationAware(max_slope=4),
        alpha=[0.001, 1],
        variance="S2",
        jackknife=True,
        variance_tol=0,
        random_state=7,
    ).fit(curve["a", "b"], curve["y"])
    np.testing.assert_allclose(
        load("model.elm").predict(curve["a", "b"], return_std=True),
        expected.predict(curve["a", "b"], return_std=True),
    )


def test_default_flags_give_the_librarys_model(run, curve):
    rows = curve.with_columns(site=pl.int_range(150) // 5, n=1 + pl.int_range(150) % 3)
    rows.with_columns(pl.format("s{}", "site").alias("site")).write_csv("in.csv")
    flags = "--ignore z --group site --weight n --noise constant --target-transform none"
    size = "--members 2 --neurons 12 --lower-bound -1"
    result = run("fit", "in.csv", "--target", "y", "-o", "m.elm", *flags.split(), *size.split())
    assert result.status == 0, result.err
    expected = ELMRegressor(
        2, 12, noise="constant", target_transform=None, bounds=(-1, None), random_state=0
    ).fit(rows["a", "b"], rows["y"], rows["n"], [f"s{site}" for site in rows["site"]])
    np.testing.assert_allclose(
        load("m.elm").predict(rows["a", "b"]), expected.predict(rows["a", "b"])
    )


def test_fit_tells_what_it_understood(run, examples):
    rows = pl.read_csv(examples / "plots.csv").head(80)
    rows.with_columns(rows["yield"].scatter([3, 5], None)).write_csv("in.csv")
    result = run("fit", "in.csv", "--target", "YIELD", "--members", 2, "--neurons", 8, "-o", "m")
    told = " ".join(result.err.split())
    for words in (
        "using 78 rows; skipped 2 without a target",
        "soil input text, 4 categories",
        "sown input date",
        "irrigated input yes/no",
        "plot left out an ID",
        f"RMSE {load('m').summary_['targets'][0]['held_out']['rmse']:.2f}"[:-1],
        "90% intervals set from these errors",
        "no test: run evaluate on other rows",
    ):
        assert words in told
    assert (result.out, "\x1b" in result.err) == ("", False)


def test_every_source_gives_the_same_model(fit_curve, curve, monkeypatch):
    rows = curve.drop("z")

    def predictions(data):
        result = fit_curve(data=data)
        assert result.status == 0, result.err
        return load("model.elm").predict(rows["a", "b"], return_std=True)

    expected, saved = predictions("curve.csv"), Path("model.elm").read_bytes()
    predictions("curve.csv")
    assert Path("model.elm").read_bytes() == saved
    rows.write_excel("in.xlsx")
    rows.write_parquet("in.parquet")
    piped = rows.write_csv(separator=";").replace(".", ",").encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    for data in ("in.xlsx", "in.parquet", "-"):
        np.testing.assert_array_equal(predictions(data), expected)


@pytest.mark.parametrize("classic", [(), ("--classic",)])
def test_a_streamed_folder_gives_the_model_of_one_file(run, curve, monkeypatch, classic):
    rows = curve.drop("z").sort("a")
    rows.write_csv("whole.csv")
    Path("parts").mkdir()
    rows[:70].write_csv("parts/1.csv")
    rows[70:].write_parquet("parts/2.parquet")
    flags = ("--target", "y", "--members", 2, "--neurons", 8, *classic)
    assert run("fit", "whole.csv", "-o", "whole.elm", *flags).status == 0
    monkeypatch.setattr(import_module("elmvar.cli.fit"), "IN_MEMORY_CELLS", 0)
    monkeypatch.setattr(opening, "MEMORY_BYTES", 1)
    monkeypatch.setattr(opening, "CHUNK_CELLS", 400)
    assert run("fit", "parts", "-o", "parts.elm", *flags).status == 0
    streamed, whole = run("predict", "parts.elm", "parts"), run("predict", "whole.elm", "whole.csv")
    np.testing.assert_allclose(streamed.table["upper"], whole.table["upper"], atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--robust --group a", "--robust and --group cannot be used with --classic"),
        ("--init uniform --max-slope 3", "--max-slope does not apply to --init uniform"),
        ("--no-robust", "--no-robust cannot be used with --classic"),
        ("--init normal --q 0.9", "--q does not apply"),
        ("--alpha big", "--alpha takes numbers"),
        ("--activation sigmod", "Did you mean 'sigmoid'"),
        ("--jackknife", "does not apply to --variance pooled-heteroskedastic"),
        ("--jobs 0", "--jobs must be"),
        ("--sheet 2", "--sheet is for workbooks"),
        ("--ignore bb", "Did you mean 'b'"),
    ],
)
def test_flags_that_make_no_sense(fit_curve, flags, message):
    result = fit_curve(*flags.split())
    assert (result.status, Path("model.elm").exists()) == (1, False)
    assert message in result.err


def test_classic_flags_need_classic(run):
    result = run("fit", "any.csv", "--target", "y", "-o", "m.elm", "--alpha", 1)
    assert "--alpha cannot be used without --classic" in result.err


def test_classic_names_what_it_cannot_take(run, examples):
    command = ("fit", examples / "plots.csv", "--target", "yield", "--classic", "-o", "m.elm")
    assert "'soil', 'sown'" in run(*command).err
    assert "line 4: a blank in column 'ph' is a gap" in run(*command, "--ignore", "soil,sown").err


def test_info(run, plots_model):
    summary = load(plots_model).summary_
    assert json.loads(run("info", plots_model, "--json").out) == summary
    told = " ".join(run("info", plots_model).out.split())
    assert "fitted on 600 rows" in told
    assert ("holds training rows" in told) == bool(summary["holds_rows"])
    assert f"R² {summary['targets'][0]['held_out']['r2']:.3f}" in told


def test_info_says_that_a_model_was_updated(run, plots_model, examples):
    assert run("update", plots_model, examples / "plots-test.csv", "-o", "m.elm").status == 0
    assert "1 time; the figures above are of the first" in run("info", "m.elm").out
    run("update", plots_model, examples / "plots-test.csv", "--intervals-only", "-o", "m.elm")
    assert "Recalibrated" in run("info", "m.elm").out


def test_a_date_columns_span_is_shown(run):
    rows = [f"{day}/01/24,{day % 5}\n" for day in range(31, 1, -1)]
    Path("in.csv").write_text("when,y\n" + "".join(rows) + ",3\n")
    result = run("fit", "in.csv", "--target", "y", "-o", "m.elm", "--members", 2, "--neurons", 4)
    assert "date, day first, 2024-01-02 to 2024-01-31, 1 gap" in result.err


def test_an_absent_scheduler_is_named_before_the_file_is_read(fit_curve, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(import_module("elmvar.cli.fit"), "SCHEDULER_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    result = fit_curve("--scheduler", address)
    assert result.status == 1
    assert result.err == f"Error: No Dask scheduler answers at {address}. Check --scheduler.\n"


SMALL = ("--members", 2, "--neurons", 8, "--effort", "quick", "-o", "m.elm")


def test_no_robust_learns_a_code(run, curve):
    curve.drop("z").with_columns(curve["y"].scatter(7, -9999)).write_csv("in.csv")
    assert "has been learnt" in run("fit", "in.csv", "--target", "y", "--no-robust", *SMALL).err
    assert (load("m.elm").robust, load("m.elm").summary_["rows"]) == (False, 150)


def test_a_blank_among_several_targets_was_not_measured(run, curve):
    rows = curve.with_columns(curve["y"].scatter(range(40), None), sd=pl.lit(0.01))
    rows = rows.with_columns(rows["z"].scatter(range(35, 60), None))
    rows.with_columns(sd_y=pl.col("y") * 0 + 0.01).write_csv("in.csv")
    flags = ("--target", "y,z", "--target-std", "sd_y,sd", "--held-out", "held.csv")
    result = run("fit", "in.csv", *flags, *SMALL)
    assert result.status == 0 and "using 145 rows; skipped 5" in result.err
    expected = ELMRegressor(2, 8, effort="quick", random_state=0)
    expected.fit(rows["a", "b"], rows["y", "z"], y_std=0.01)
    np.testing.assert_allclose(
        load("m.elm").predict(rows["a", "b"]), expected.predict(rows["a", "b"]), rtol=1e-6
    )


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_a_model_has_no_more_readers_than_its_data(run, fit_curve, curve):
    def others_may(name):
        return Path(name).stat().st_mode & 0o077

    Path("model.elm").touch()
    Path("model.elm").chmod(0o666)
    Path("curve.csv").chmod(0o640)
    assert "holds no training rows" in fit_curve().err
    assert "holds no training rows" in run("info", "model.elm").out
    assert others_may("model.elm") == 0o040
    curve.with_columns(pl.col("a") + 0.01).write_csv("open.csv")
    Path("open.csv").chmod(0o644)
    assert run("update", "model.elm", "open.csv", "-o", "new.elm").status == 0
    assert others_may("new.elm") & ~0o040 == 0
    Path("parts").mkdir()
    Path("curve.csv").rename("parts/1.csv").chmod(0o600)
    assert fit_curve(data="parts").status == 0 and others_may("model.elm") == 0


def test_a_model_of_neurons_alone_keeps_no_row(run, curve):
    curve.drop("z").write_csv("curve.csv")
    small = ("--target", "y", "--members", 2, "--neurons", 8, "--effort", "quick")
    assert "holds no training rows" in run("fit", "curve.csv", *small, "-o", "m.elm").err
    stored = np.concatenate([array.ravel() for array in archive.read("m.elm")[1].values()])
    assert np.isin(curve["a", "b"].to_numpy(), stored).all(axis=1).sum() == 0


@pytest.mark.parametrize("key", ["rows", "targets", "warnings"])
def test_a_file_that_would_fail_in_an_update_does_not_load(plots_model, tmp_path, key):
    content, arrays = archive.read(plots_model)
    del content["summary"][key]
    archive.write(tmp_path / "m.elm", content, arrays)
    with pytest.raises(ValueError, match=f"altered.*{key}"):
        load(tmp_path / "m.elm")


def test_a_table_that_repeats_the_rows_has_no_more_readers(run, curve):
    curve.write_csv("curve.csv")
    Path("curve.csv").chmod(0o600)
    small = ("--target", "y", "--members", 2, "--neurons", 8, "--effort", "quick")
    run("fit", "curve.csv", *small, "-o", "m.elm", "--held-out", "held.xlsx")
    run("predict", "m.elm", "curve.csv", "-o", "out.csv")
    assert [Path(name).stat().st_mode & 0o077 for name in ("held.xlsx", "out.csv")] == [0, 0]


def test_an_output_that_excel_holds_open_is_named(run, plots_model, examples, monkeypatch):
    def refuse(draft, target):
        raise PermissionError(13, "Access is denied", str(draft))

    monkeypatch.setattr(os, "replace", refuse)
    result = run("predict", plots_model, examples / "plots-new.csv", "-o", "result.xlsx")
    assert "Cannot replace result.xlsx" in result.err and "close it" in result.err
    assert ".part" not in result.err and not list(Path().iterdir())
