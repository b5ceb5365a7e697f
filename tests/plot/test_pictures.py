import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

from elmvar import (
    ClassicELM,
    ELMRegressor,
    datasets,
    diagnostics,
    explain,
    metrics,
    plot,
    sensitivity,
)

DATA = datasets.experiment_a(200, random_state=0)


@pytest.fixture(scope="module")
def model():
    return ClassicELM(3, 8, random_state=0).fit(DATA.X, DATA.y)


@pytest.fixture
def ax():
    return Figure().subplots()


def every_picture(model, X, y, along=None, **common):
    prediction = model.predict_distribution(X)
    axes = Figure().subplots(2, 3).ravel()
    drawn = [
        plot.bands(model, X, y, along=along, ax=axes[0], **common),
        plot.variance_parts(model, X, along=along, ax=axes[1], **common),
        plot.basis_functions(model, X, along=along, weighted=True, ax=axes[2], **common),
        plot.slope_functions(model, X, along=along, ax=axes[3], **common),
        plot.calibration(y, prediction, ax=axes[4], **common),
        plot.observed_vs_predicted(y, prediction, ax=axes[5], **common),
    ]
    assert drawn == list(axes)
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes)
    axes[0].figure.savefig(io.BytesIO(), dpi=30)
    return drawn


def test_every_picture_follows_the_chosen_input_and_target():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"a": rng.random(80), "cost $_$": rng.random(80)})
    y = pl.DataFrame({"small": rng.normal(size=80), "large": rng.normal(1000, 1, 80)})
    model = ClassicELM(2, 30, alpha=1e-6, random_state=0).fit(X, y)
    bands, *_, scatter = every_picture(model, X, y, along="cost $_$", target="large")
    assert bands.get_ylabel() == "large"
    assert bands.lines[0].get_ydata() == pytest.approx(1000, abs=20)
    assert np.array_equal(bands.collections[-1].get_offsets().T, [X["cost $_$"], y["large"]])
    assert scatter.get_xlim()[0] > 900


def test_every_picture_takes_the_regressor_with_text_dates_and_gaps():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=120)
    X = pd.DataFrame({"day": days, "site": rng.choice(["a", "b", "b"], 120), "x": rng.random(120)})
    y = np.arange(120) / 40 + 10 * (X["site"] == "b") + rng.normal(0, 0.1, 120)
    X.loc[::9, "x"] = np.nan
    model = ELMRegressor(random_state=0).fit(X, y)
    x, mean = every_picture(model, X, y, along="day")[0].lines[0].get_data()
    assert (x[0], x[-1]) == (days[0], days[-1])
    assert mean == pytest.approx(np.linspace(10, 13, len(x)), abs=0.4)  # at the commonest site


def test_bands_are_the_models_intervals(model, ax):
    plot.bands(model, DATA.X, level=0.8, ax=ax)
    x, mean = ax.lines[0].get_data()
    found = model.predict_distribution(x[:, None])
    assert (x[0], x[-1]) == (DATA.X.min(), DATA.X.max())
    assert mean == pytest.approx(found.mean)
    for band, kind in zip(ax.collections, ("confidence", "prediction"), strict=True):
        assert band.get_label().startswith(f"80% {kind}")
        edges = np.unique(band.get_paths()[0].vertices[:, 1])
        assert edges == pytest.approx(np.unique(found.interval(0.8, kind)))


def test_variance_parts_sum_to_the_whole_and_leave_out_zeros(model, ax):
    lines = plot.variance_parts(model, DATA.X, ax=ax).lines
    assert [line.get_label().split()[0] for line in lines] == ["Noise", "Sampling", "Random"]
    std = model.predict_distribution(lines[0].get_xdata()[:, None]).std
    assert sum(line.get_ydata() for line in lines) == pytest.approx(std**2)


def test_calibration_draws_the_coverage_of_each_level(model, ax):
    y, found = DATA.redraw(1).y, model.predict_distribution(DATA.X)
    for level, covered in plot.calibration(y, found, ax=ax).lines[0].get_xydata():
        assert covered == pytest.approx(100 * metrics.coverage(y, *found.interval(level / 100)))


def test_observed_vs_predicted_marks_the_misses(model, ax):
    found = model.predict_distribution(DATA.X)
    y = found.mean.copy()
    y[:2] += 10
    inside, outside, _ = plot.observed_vs_predicted(y, found, ax=ax).collections
    assert np.array_equal(outside.get_offsets().T, [found.mean[:2], y[:2]])
    assert inside.get_label().endswith("99.0%")


def test_a_large_table_is_sampled_and_says_so(model, ax):
    data = datasets.experiment_a(6000, random_state=1)
    points = plot.bands(model, data.X, data.y, ax=ax).collections[-1]
    assert len(points.get_offsets()) == 5000 and "5,000 of 6,000" in points.get_label()


def test_weighted_basis_functions_sum_to_the_prediction(ax):
    model = ClassicELM(1, 8, random_state=0).fit(DATA.X, DATA.y)
    lines = plot.basis_functions(model, DATA.X, weighted=True, ax=ax).lines
    assert len(lines) == 8
    fitted = model.predict(lines[0].get_xdata()[:, None])
    assert sum(line.get_ydata() for line in lines) == pytest.approx(fitted, abs=1e-6)


def test_slope_functions_are_the_diagnostics(model, ax):
    plain, weighted = plot.slope_functions(model, DATA.X, function=DATA.function, ax=ax).lines
    found = diagnostics.slope_functions(model, DATA.X)
    assert np.array_equal(plain.get_ydata(), found.activations)
    assert np.array_equal(weighted.get_ydata(), found.weighted)
    assert ax.collections[0].get_label() == "Target"


def test_without_axes_a_figure_is_made(model):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = plot.bands(model, DATA.X).figure
    assert figure is plt.gcf()
    plt.close(figure)


def test_without_matplotlib_the_extra_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        plot.bands(model, DATA.X)


def test_bad_arguments_are_named(model, ax):
    found = model.predict_distribution(DATA.X)
    with pytest.raises(ValueError, match=r"y must have shape \(200,\)"):
        plot.bands(model, DATA.X, DATA.y[:5], ax=ax)
    with pytest.raises(ValueError, match="level must be between"):
        plot.bands(model, DATA.X, level=90, ax=ax)
    with pytest.raises(ValueError, match="member must be from 0 to 2"):
        plot.basis_functions(model, DATA.X, member=3, ax=ax)
    with pytest.raises(ValueError, match="NaN"):
        plot.calibration(DATA.y * np.nan, found, ax=ax)
    with pytest.raises(TypeError, match="predict_distribution"):
        plot.calibration(DATA.y, found.mean, ax=ax)
    with pytest.raises(TypeError, match="one matplotlib Axes"):
        plot.bands(model, DATA.X, ax=Figure().subplots(2))


def test_pictures_of_explanations():
    X = pd.DataFrame(np.random.default_rng(0).random((100, 3)), columns=["a", "b", "c"])
    model = ClassicELM(2, 20, random_state=0).fit(X, np.column_stack([X.a, 3 * X.c + X.b]))
    why, axes = explain(model, X[:9]), Figure().subplots(4)
    plot.importances(model, ax=axes[0])
    plot.contributions(why, target="y1", ax=axes[1])
    plot.contributions(why, row=2, target=1, max_inputs=1, ax=axes[2])
    plot.sensitivity(sensitivity(model, [(0.1, 0.9)] * 3), target=1, ax=axes[3])
    names = [[label.get_text() for label in ax.get_yticklabels()] for ax in axes]
    assert (names[0], names[1], names[3]) == (list("acb"), list("cba"), list("cba"))
    last = axes[2].patches[-1]
    assert names[2][-1] == "2 more"
    assert last.get_x() + last.get_width() == pytest.approx(why.mean[2, 1])
    with pytest.raises(ValueError, match="not among the 9"):
        plot.contributions(why, row=9)
