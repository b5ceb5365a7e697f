import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose

from elmvar import ClassicELM, ELMRegressor, load

NEW = ["prediction", "lower", "upper", "model_std", "noise_std", "extrapolating"]


def test_the_columns_are_the_librarys_values(run, plots_model, examples):
    flags = "--level 0.8 --quantile 0.25,0.5 --above 6.5 --above -1 --variance-parts"
    written = run("predict", plots_model, examples / "plots-test.csv", *flags.split()).table
    rows = pl.read_csv(examples / "plots-test.csv", try_parse_dates=True)
    inputs = rows.drop("plot", "yield").with_columns(pl.col("irrigated") == "yes")
    found = load(plots_model).predict_distribution(inputs)
    stds = found.model_std, found.noise_std
    parts = [f"{part}_variance" for part in ("sampling", "weight", "bias", "noise")]
    expected = {
        **dict(
            zip(NEW, (found.mean, *found.interval(0.8), *stds, found.extrapolating), strict=True)
        ),
        "quantile_0.25": found.quantile(0.25),
        "quantile_0.5": found.quantile(0.5),
        "p_above_6.5": found.exceedance(6.5),
        "p_above_-1": found.exceedance(-1),
        **{part: getattr(found, part) for part in parts},
    }
    assert written.columns == [*rows.columns, *expected]
    for name, values in expected.items():
        assert_allclose(written[name].cast(float), values, rtol=1e-6, err_msg=name)
    narrow = run("predict", plots_model, examples / "plots-test.csv", "--kind", "confidence").table
    assert_allclose(narrow["lower"], found.interval(0.9, "confidence")[0], rtol=1e-6)


def test_another_style_of_file_gets_the_same_numbers_in_its_own_style(run, plots_model):
    header = "plot,soil,sown,irrigated,nitrogen,rainfall,ph\n"
    Path("clean.csv").write_text(header + "007,Loam,2024-10-14,yes,90,540,6.1\n")
    messy = (
        "PH;Rainfall;Nitrogen;Irrigated;Sown;Soil;Plöt\r\n6,1;540; 90;TRUE;14.10.2024;LOAM;007\r\n"
    )
    Path("messy.csv").write_bytes(messy.encode("cp1252"))
    clean = run("predict", plots_model, "clean.csv").table
    assert run("predict", plots_model, "messy.csv", "-o", "out.csv").status == 0
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    titles, cells = csv.reader(io.StringIO(Path("out.csv").read_text("utf-8-sig")), delimiter=";")
    assert [";".join(titles[:7]), ";".join(cells[:7])] == messy.splitlines()
    assert cells[7] == str(clean["prediction"][0]).replace(".", ",")


def test_a_new_category_is_marked_and_told(run, plots_model, examples):
    rows = pl.read_csv(examples / "plots-new.csv")
    rows.with_columns(rows["soil"].scatter(1, "Peat")).write_csv("new.csv")
    result = run("predict", plots_model, "new.csv")
    assert result.table["extrapolating"].arg_true().to_list() == [1]
    assert "Marked 1 row as extrapolating" in result.err


def test_a_users_column_is_never_overwritten(run, fit_curve):
    fit_curve()
    run("predict", "model.elm", "curve.csv", "-o", "once.csv")
    twice = run("predict", "model.elm", "once.csv").table
    assert twice.columns == ["a", "b", "y", *NEW, *(f"y_{name}" for name in NEW)]


def test_several_targets(run, fit_curve, curve):
    curve.write_csv("both.csv")
    assert fit_curve("--target", "z", data="both.csv").status == 0
    written = run("predict", "model.elm", "both.csv").table
    assert written.columns[4:] == [f"{target}_{name}" for target in "yz" for name in NEW]
    expected = load("model.elm").predict(curve["a", "b"])
    assert_allclose(written["y_prediction", "z_prediction"], expected)


def test_every_output_format_holds_the_same_values(run, fit_curve):
    fit_curve()
    expected = run("predict", "model.elm", "curve.csv").table
    for name in ("out.parquet", "out.xlsx"):
        assert run("predict", "model.elm", "curve.csv", "-o", name).status == 0
    assert pl.read_parquet("out.parquet").equals(expected)
    titles, *rows = openpyxl.load_workbook("out.xlsx").active.values
    assert list(titles) == expected.columns
    assert_allclose(np.array(rows, dtype=float), expected.cast(pl.Float64))


def test_a_model_fitted_on_an_array_goes_by_position(run, curve):
    X = curve["a", "b"].to_numpy()
    model = ClassicELM(3, 10, random_state=0).fit(X, curve["y"].to_numpy())
    model.save("array.elm")
    curve["a", "b"].write_csv("named.csv")
    curve["a", "b"].write_csv("bare.csv", include_header=False)
    for name in ("named.csv", "bare.csv"):
        assert_allclose(run("predict", "array.elm", name).table["prediction"], model.predict(X))
    curve.write_csv("wide.csv")
    assert "fitted on 2 unnamed columns" in run("predict", "array.elm", "wide.csv").err
    curve["a", "y", "b"].rename({"y": "seen"}).write_csv("scored.csv")
    assert run("evaluate", "array.elm", "scored.csv", "--target", "seen").status == 0


def test_a_model_fitted_on_a_frame_in_python(run, examples):
    rows = pl.read_csv(examples / "plots-test.csv", try_parse_dates=True)
    inputs = rows.drop("plot", "yield")
    model = ELMRegressor(2, 8, random_state=0).fit(inputs, rows["yield"])
    model.save("frame.elm")
    written = run("predict", "frame.elm", examples / "plots-test.csv").table
    assert_allclose(written["prediction"], model.predict(inputs), rtol=1e-6)


def test_a_bad_cell_stops_the_run_before_any_output(run, fit_curve):
    fit_curve()
    Path("bad.csv").write_text(Path("curve.csv").read_text() + "1.5,oops,2\n")
    result = run("predict", "model.elm", "bad.csv")
    assert (result.status, result.out) == (1, "")
    assert "bad.csv, line 152: 'oops' in column 'b'" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict model.elm curve.csv -o curve.csv", "is an input"),
        ("predict model.elm curve.csv -o model.elm", "End the name in"),
        ("predict model.elm curve.csv -o no/out.csv", "folder does not exist"),
        ("predict model.elm curve.csv --quantile 50", "--quantile must be between 0 and 1"),
        ("predict model.elm curve.csv --above 1,000", "--above takes one number"),
        ("predict model.elm curve.csv --level 90", "0.9 means 90%"),
        ("predict model.elm absent.csv", "There is no file absent.csv"),
        ("predict curve.csv model.elm", "The model file comes first"),
        ("predict absent.elm curve.csv", "There is no model file"),
        ("fit curve.csv --target y -o curve.csv", "Call it curve.elm"),
        ("fit curve.csv --target a b -o m.elm", "repeat a flag"),
        ("evaluate model.elm curve.csv --report curve.csv", "Call it curve.html"),
        ("evaluate model.elm curve.csv --jsno", "--json"),
        ("predcit", "predict"),
    ],
)
def test_mistakes_get_a_short_message_and_change_nothing(run, fit_curve, arguments, message):
    fit_curve()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*arguments.split())
    assert result.status in (1, 2)
    assert message in result.err
    assert result.err.startswith("Error: ")
    assert len(result.err.splitlines()) <= 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_contributions_add_up_to_each_prediction(run, plots_model, examples):
    table = run("predict", plots_model, examples / "plots-new.csv", "--explain").table
    names = [f"contribution_{name}" for name in load(plots_model).feature_names_in_]
    assert table.columns[-len(names) - 1 :] == ["baseline", *names]
    assert_allclose(table["baseline", *names].sum_horizontal(), table["prediction"], rtol=1e-5)
    refused = run("predict", plots_model, "new.csv", "--explain", "--total-by", "soil")
    assert "--explain is for single rows" in refused.err


def test_each_target_has_its_own_contributions(run, curve):
    ClassicELM(2, 6, random_state=0).fit(curve["a", "b"], curve["y", "z"]).save("two.elm")
    curve.head(3).write_csv("new.csv")
    table = run("predict", "two.elm", "new.csv", "--explain").table
    for y in "yz":
        parts = table[f"{y}_baseline", f"{y}_contribution_a", f"{y}_contribution_b"]
        assert_allclose(parts.sum_horizontal(), table[f"{y}_prediction"], rtol=1e-5)
