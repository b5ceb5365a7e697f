"""Frames in raw units, and bad input."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from numpy.testing import assert_allclose
from oracle import problem

import elmvar
from elmvar import ClassicELM, ELMRegressor, init
from elmvar.data.columns import as_table
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(int(d)) for d in rng.integers(0, 900, n)]
    soil, size = rng.choice(["clay", "sand", "peat", None], n), rng.random(n)
    wet = rng.random(n) < 0.5
    weekend = np.array([day.weekday() > 4 for day in days])
    truth = 3 * size + 2 * (soil == "peat") - wet + 2 * weekend
    gappy = [None if index % 20 == 0 else value for index, value in enumerate(size)]
    columns = {"size": gappy, "soil": soil.tolist(), "wet": wet.tolist(), "day": days}
    return columns, truth, truth + rng.normal(0, 0.2, n)


@pytest.fixture(scope="module")
def model(table):
    return ELMRegressor(effort="quick", random_state=0).fit(pl.DataFrame(table[0]), table[2])


def test_text_booleans_dates_and_gaps_are_all_used(table, model):
    columns, truth, _ = table
    assert list(model.summary_["inputs"].values()) == ["number", "text", "boolean", "date"]
    assert np.median(np.abs(model.predict(pl.DataFrame(columns)) - truth)) < 0.1


@pytest.mark.filterwarnings("ignore:X does not have valid")
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).astype({"soil": "category", "day": "datetime64[ns]"}),
        lambda c: pd.DataFrame(c).fillna({"soil": " "}).astype(object),
        lambda c: pl.DataFrame(c).cast({"soil": pl.Categorical, "day": pl.Datetime}),
        lambda c: pl.LazyFrame(c),
        lambda c: np.array(list(c.values()), dtype=object).T,
        lambda c: [list(row) for row in zip(*c.values(), strict=True)],
    ],
)
def test_every_container_reads_the_same(table, model, convert):
    assert_allclose(model.predict(convert(table[0])), model.predict(pl.DataFrame(table[0])))


def test_a_new_category_or_gap_is_flagged_and_wider(model):
    day = datetime.date(2021, 3, 3)
    rows = {"size": [0.5] * 4, "soil": ["clay", None, "chalk", "clay"], "day": [day] * 3 + [None]}
    found = model.predict_distribution(
        pl.DataFrame(rows).with_columns(wet=True)["size", "soil", "wet", "day"]
    )
    assert found.extrapolating.tolist() == [False, False, True, True]
    assert (found.std[2:] > 2 * found.std[0]).all()


def test_class_codes_match_as_integers_floats_or_text():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=200)
    frame = pd.DataFrame({"code": pd.Categorical(codes)})
    fitted = ELMRegressor(effort="quick", random_state=0).fit(
        frame, (codes == 1) + rng.normal(0, 0.01, 200)
    )
    for values in ([0, 1, 2], [0.0, 1.0, 2.0], ["0", "1", "2"]):
        assert_allclose(fitted.predict(pd.DataFrame({"code": values})), [0, 1, 0], atol=0.01)


def test_columns_in_another_order_or_of_another_kind_are_refused(table, model):
    frame = pl.DataFrame(table[0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[frame.columns[::-1]])
    with pytest.raises(ValueError, match=r"'size' was of kind 'number'.*'big'"):
        model.predict(frame.with_columns(size=pl.lit("big")))


X, Y, *_ = problem(0)


def spoilt(array, value):
    copy = array.copy()
    copy[[3, 17]] = value
    return copy


@pytest.mark.parametrize("estimator", [ClassicELM, ELMRegressor])
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, spoilt(Y, np.nan), "y has NaN.* rows 3, 17"),
        (X, spoilt(Y, -np.inf), "y has .*infinity.* rows 3, 17"),
        (spoilt(X, np.inf), Y, "X has .*infinity.* rows 3, 17"),
        (spoilt(X, 1e300), Y, "beyond 1e.100 in rows 3, 17"),
        (X, Y[1:], "X has 80 rows, but y has 79"),
        (X, np.array(["a", "b"] * 40), "y must hold numbers"),
        (X, None, "requires y"),
        (X[:, 0], Y, "Expected 2D array"),
        (np.zeros((2, 10_001)), Y[:2], "the limit is 10,000"),
        (pl.LazyFrame({"a": Y}), "b", "name columns of X: a"),
    ],
)
def test_bad_data_is_named(estimator, X, y, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(X, y)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (ClassicELM(), {"X": spoilt(X, np.nan)}, "rows 3, 17.*use ELMRegressor"),
        (ClassicELM(), {"X": pd.DataFrame({"a": ["x"] * 80})}, "only numbers.*'a'"),
        (ClassicELM(n_members=0), {}, "n_members must be a whole number, at least 1"),
        (ClassicELM(n_neurons=2.5), {}, "n_neurons must be a whole number"),
        (ClassicELM(activation="sigmod"), {}, "Did you mean 'sigmoid'"),
        (ClassicELM(activation=[]), {}, "activation lists 0"),
        (ClassicELM(alpha=[1, -1]), {}, "alpha must be a finite number, at least 0"),
        (ClassicELM(alpha=[]), {}, "alpha is an empty list"),
        (ClassicELM(variance="s3"), {}, "variance must be one of"),
        (ClassicELM(2, variance="S3"), {}, "needs at least 3 members"),
        (ClassicELM(1, variance="bias-reduced"), {}, "needs at least 2 members"),
        (ClassicELM(jackknife=True), {}, "jackknife does not apply"),
        (ClassicELM(variance_tol=1), {}, "variance_tol must be"),
        (ClassicELM(rcond=-1), {}, "rcond must be"),
        (ClassicELM(init="uniform"), {}, "init must come from elmvar.init"),
        (ClassicELM(init=init.EvenlySpaced()), {}, "works with one input"),
        (ClassicELM(init=init.Fixed(np.ones((1, 2, 1)), [[0]])), {}, "for 2 inputs, but X has 3"),
        (ClassicELM(5, init=init.Fixed(np.ones((1, 3, 1)), [[0]])), {}, "n_members is 5"),
        (ClassicELM(std="model"), {}, "std must be one of"),
        (ClassicELM(n_jobs=0), {}, "n_jobs must be"),
        (ClassicELM(device="gpu"), {}, "device must be 'cpu', 'cuda'"),
        (ClassicELM(random_state=-1), {}, "random_state must be"),
        (ELMRegressor(n_members=1), {}, "at least 2"),
        (ELMRegressor(noise="varied"), {}, "Did you mean 'varying'"),
        (ELMRegressor(target_transform="log"), {}, "needs a positive target"),
        (ELMRegressor(bounds=(0, None)), {}, "outside bounds"),
        (ELMRegressor(bounds=(9, -9)), {}, "upper bound must be a finite number, above 9"),
        (ELMRegressor(bounds=0), {}, "bounds must be a pair"),
        (ELMRegressor(), {"sample_weight": spoilt(Y * 0 + 1, -1)}, "negative.* rows 3, 17"),
        (ELMRegressor(), {"sample_weight": Y * 0}, "weight is zero"),
        (ELMRegressor(), {"groups": ["a"] * 80}, "only one group"),
        (ELMRegressor(), {"groups": spoilt(Y, np.nan)}, "groups is blank in rows 3, 17"),
    ],
)
def test_bad_settings_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y, **arguments})


@pytest.mark.parametrize("model", [ClassicELM(10**5, 10**5), ELMRegressor(n_neurons=10**6)])
def test_an_impossible_size_is_refused(model):
    with pytest.raises(MemoryError, match=r"needs about .* GB .* Lower n_members or n_neurons"):
        model.fit(X, Y)


def test_a_failed_fit_leaves_the_earlier_one_whole():
    fitted = ClassicELM(2, 5).fit(X, Y)
    before = fitted.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        fitted.fit(X[:, :2], spoilt(Y, np.nan))
    assert_allclose(fitted.predict(X), before)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [ClassicELM(4, 20), ELMRegressor(2, 16)])
def test_predicting_a_million_rows_takes_little_more_than_the_results(model):
    model.fit(*problem(1, n=100)[:2])
    rows = np.random.default_rng(0).uniform(-2, 2, (1_000_000, 3))
    assert peak_bytes(lambda: model.predict_distribution(rows)) < 200e6


def test_fitting_memory_does_not_grow_with_the_rows():
    rows = np.random.default_rng(0).random((1_000_000, 3))
    small, large = (
        peak_bytes(lambda n=n: ClassicELM(3, 10).fit(rows[:n], rows[:n, 0]))
        for n in (100_000, 1_000_000)
    )
    assert large < small + 20e6


def test_a_column_that_was_blank_may_hold_anything_later(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "extra": np.nan})
    ELMRegressor(2, 8, random_state=0).fit(frame, Y).save(tmp_path / "m.elm")
    fitted = elmvar.load(tmp_path / "m.elm")
    for value in ("wet", datetime.date(2024, 1, 1), 3.5):
        assert_allclose(fitted.predict(frame.assign(extra=value)), fitted.predict(frame))


def test_one_instant_gives_one_prediction():
    times = pd.Series(pd.date_range("2024-03-01", periods=120, freq="h", tz="+05:30"))
    daily = np.sin(2 * np.pi * times.dt.hour / 24)
    fitted = ELMRegressor(2, 8, random_state=0).fit(times.astype(object).to_frame("t"), daily)
    expected, tokyo = fitted.predict(times.to_frame("t")), times.dt.tz_convert("Asia/Tokyo")
    for frame in (
        tokyo.to_frame("t"),
        tokyo.astype(object).to_frame("t"),
        pl.DataFrame({"t": tokyo}),
    ):
        assert_allclose(fitted.predict(frame), expected)
    assert_allclose(fitted.predict(times.dt.tz_localize(None).to_frame("t")), expected)
    fitted.fit(times.dt.tz_localize(None).to_frame("t"), daily)
    with pytest.warns(UserWarning, match="time zone Asia/Tokyo, and the model knows none"):
        fitted.predict(tokyo.to_frame("t"))


def test_a_code_for_gaps_is_pointed_out():
    with pytest.warns(UserWarning, match="-9999 in 'x0', 'x1', 'x2', 'y' .* has been learnt"):
        ELMRegressor(2, 8, robust=False).fit(spoilt(X, -9999), spoilt(Y, -9999))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_std": spoilt(Y * 0, -1)}, "y_std is negative.* rows 3, 17"),
        ({"y_std": [1, 2]}, r"y_std must have shape \(80,\)"),
        ({"censored": Y > 0}, "True does not say which side"),
        ({"censored": spoilt(Y * 0, 2)}, "censored has other values in rows 3, 17"),
    ],
)
def test_bad_errors_and_limits_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ELMRegressor().fit(X, Y, **arguments)


@pytest.mark.parametrize("zone", [tz.gettz("Europe/Paris"), tz.tzoffset(None, 3600), tz.tzutc()])
def test_zones_made_by_dateutil(zone):
    times = pd.Series(pd.date_range("2024-01-01", periods=3, freq="h", tz=zone))
    frame = pd.DataFrame({"t": times, "wait": (times - times[0]).astype(object)})
    layout = Layout.of(Batch(frame, [1, 2, 3]), numeric_only=False)
    for given in (frame, frame.assign(t=times.dt.tz_convert("Asia/Tokyo")), frame.astype(object)):
        coded = layout.inputs(as_table(given))
        assert_allclose([24 * (coded[:, 0] % 1), coded[:, 1]], [[0, 1, 2]] * 2, atol=1e-6)


def test_a_target_in_another_order_is_pointed_out():
    X = pd.DataFrame({"a": np.random.default_rng(0).random(30)})
    with pytest.warns(UserWarning, match="same index in different orders"):
        ELMRegressor(effort="quick").fit(X, X["a"].sort_values())


def test_a_boolean_column_takes_the_words_that_a_file_spells_it_with():
    x, flag = np.linspace(0, 1, 60), np.arange(60) % 2 == 0
    model = ELMRegressor(2, 8, effort="quick", random_state=0)
    model.fit(pl.DataFrame({"x": x, "wet": flag}), x + flag)
    words, flags = ["yes", " No", None, "TRUE"], [True, False, None, True]
    spelt, typed = (pl.DataFrame({"x": x[:4], "wet": wet}) for wet in (words, flags))
    np.testing.assert_array_equal(model.predict(spelt), model.predict(typed))
    with pytest.raises(ValueError, match="now holds 'maybe'"):
        model.predict(pl.DataFrame({"x": x[:2], "wet": ["yes", "maybe"]}))
