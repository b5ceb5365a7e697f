"""Rows keep their targets, however Dask or polars plans the work."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.exceptions import DataConversionWarning

from elmvar import ClassicELM, ELMClassifier
from elmvar.data.dask import require_fixed_order
from elmvar.data.opening import unchanging
from elmvar.data.sources import Chunk
from elmvar.estimators.lazy import observed_and_predicted

INPUTS = ["a", "b"]
TABLE = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=INPUTS)
TABLE = TABLE.assign(y=3 * TABLE["a"] + np.sin(4 * TABLE["b"]), key=np.arange(400) % 50)
KEYS = pd.DataFrame({"key": range(50), "other": range(50)})
SHUFFLED = {
    "merge": lambda rows: rows.merge(dd.from_pandas(KEYS, 4), on="key"),
    "sort": lambda rows: rows.set_index("key"),
}


def fit(X, y):
    return ClassicELM(2, 10, alpha=1e-3, random_state=0).fit(X, y)


def assert_fits_the_table(X, y):
    expected = fit(TABLE[INPUTS], TABLE["y"]).predict(TABLE[INPUTS])
    assert_allclose(fit(X, y).predict(TABLE[INPUTS]), expected, atol=1e-6)


@pytest.fixture(autouse=True)
def threads():
    with dask.config.set(scheduler="threads", num_workers=4):
        yield


@pytest.fixture(params=SHUFFLED)
def shuffled(request):
    return SHUFFLED[request.param](dd.from_pandas(TABLE, 4))


@pytest.fixture
def merged():
    return SHUFFLED["merge"](dd.from_pandas(TABLE, 4))


def test_columns_of_one_shuffled_frame_stay_paired(shuffled):
    assert_fits_the_table(shuffled[INPUTS], shuffled["y"] * 1)


def test_so_do_named_columns_and_those_that_are_scored(merged):
    assert_fits_the_table(merged[[*INPUTS, "y"]], "y")
    model = fit(TABLE[INPUTS], TABLE["y"])
    y, found, weight = observed_and_predicted(model, merged[INPUTS], merged["y"], merged["y"] + 5)
    assert_allclose(found[np.argsort(y)], model.predict(TABLE.sort_values("y")[INPUTS]))
    assert_allclose(weight, y + 5)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_targets_in_an_order_of_their_own_are_refused(shuffled, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        X, y = shuffled[INPUTS], shuffled["y"]
        for pair in [(X, TABLE["y"]), (X.values, y.values), (dd.from_pandas(TABLE[INPUTS], 4), y)]:
            with pytest.raises(ValueError, match=r"cannot be paired with y.*persist"):
                fit(*pair)
        with pytest.raises(ValueError, match="cannot be paired with by"):
            require_fixed_order(X, weights=2.0, by=y)


def test_the_remedy_works(shuffled):
    fixed = shuffled.persist()
    assert_fits_the_table(fixed[INPUTS], fixed["y"].compute())


def test_a_merge_on_a_cluster():
    with Client(processes=False, n_workers=1, dashboard_address=None, silence_logs=50):
        rows = SHUFFLED["merge"](dd.from_pandas(TABLE, 3))
        assert_fits_the_table(rows[INPUTS], rows["y"])


def test_predictions_in_an_open_order_come_with_a_warning(merged):
    model = fit(TABLE[INPUTS], TABLE["y"])
    for method in (model.predict, model.predict_distribution):
        with pytest.warns(UserWarning, match="persist"):
            method(merged[INPUTS])


@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_a_permuted_array_has_a_fixed_order():
    order = np.random.default_rng(0).permutation(400)
    X = da.from_array(TABLE[INPUTS].to_numpy(), (100, 2))[order]
    expected = fit(TABLE[INPUTS].to_numpy(), TABLE["y"]).predict(X.compute())
    assert_allclose(fit(X, TABLE["y"].to_numpy()[order]).predict(X), expected, atol=1e-6)


def test_small_files_that_dask_would_join_differently_for_each_column(tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path)
    rows = dd.read_parquet(tmp_path)
    for y in (rows["y"], TABLE["y"]):
        assert_fits_the_table(rows[INPUTS], y)
    model = fit(TABLE[["a"]], TABLE["y"])
    assert_allclose(model.predict(rows[["a"]]).compute(), model.predict(TABLE[["a"]]))


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_a_filter_that_skips_whole_files(tmp_path, filesystem):
    both = pd.concat([TABLE.assign(key=-1), TABLE], ignore_index=True)
    dd.from_pandas(both, 4).to_parquet(tmp_path)
    rows = dd.read_parquet(str(tmp_path), filesystem=filesystem)
    rows = rows[rows["key"] >= 0]
    assert_fits_the_table(rows[INPUTS], rows["y"])
    assert_fits_the_table(rows[INPUTS], TABLE["y"])


def test_columns_of_one_unordered_polars_query_stay_paired():
    rows = pl.LazyFrame(TABLE.to_dict("list")).group_by("a").agg(pl.all().first())
    assert_fits_the_table(rows.select(INPUTS), rows.select("y"))


def test_a_query_that_shuffles_is_refused_where_targets_have_gaps():
    rng = np.random.default_rng(0)
    y = np.where(np.eye(9, 2) == 1, np.nan, rng.random((9, 2)))
    read = unchanging(lambda: iter([Chunk(rng.permutation(np.arange(9.0))[:, None], y)]))
    list(read())
    with pytest.raises(ValueError, match="give that step a seed"):
        list(read())


def test_a_polars_query_that_shuffles_needs_a_seed():
    def shuffled(seed):
        rows = pl.LazyFrame(TABLE.to_dict("list")).sort(pl.int_range(pl.len()).shuffle(seed))
        return rows.select(INPUTS), rows.select("y")

    with pytest.raises(ValueError, match="give that step a seed"):
        fit(*shuffled(None))
    assert_fits_the_table(*shuffled(1))


def test_an_index_in_another_order_is_refused():
    table = TABLE.sample(frac=1, random_state=0)
    X = dd.from_pandas(table[INPUTS], 3)
    for work in (
        lambda: fit(X, table["y"]),
        lambda: fit(X, dd.from_pandas(table["y"], 3, sort=False)),
        lambda: fit(dd.from_pandas(TABLE[INPUTS], 3), table["y"]),
        lambda: ELMClassifier().fit(X, table["y"] > 2),
        lambda: require_fixed_order(X, weights=table["y"]),
    ):
        with pytest.raises(ValueError, match="have different indexes"):
            work()
    assert_fits_the_table(dd.from_pandas(table[INPUTS], 3, sort=False), table["y"])
    assert_fits_the_table(dd.from_pandas(TABLE[INPUTS], 3).reset_index(drop=True), TABLE["y"])


def test_a_column_of_labels_with_unknown_chunks():
    frame = dd.from_pandas(TABLE[:80].assign(label=(TABLE["a"] > 0.5) * 1), 2)
    model = ELMClassifier(effort="quick", random_state=0)
    with pytest.warns(DataConversionWarning):
        model.fit(frame[INPUTS].to_dask_array(), frame[["label"]].to_dask_array())
    assert model.predict([[0.1, 0.5], [0.9, 0.5]]).tolist() == [0, 1]


class Named:
    """A table of some other library."""

    def __init__(self, frame):
        self.columns, self._values = list(frame), frame.to_numpy()

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.mark.parametrize(
    "make", [pa.RecordBatch.from_pandas, lambda frame: frame.to_records(index=False), Named]
)
def test_named_columns_are_never_taken_by_position(make):
    model = fit(make(TABLE[INPUTS]), TABLE["y"])
    assert model.feature_names_in_.tolist() == INPUTS
    assert_allclose(model.predict(make(TABLE[INPUTS])), model.predict(TABLE[INPUTS]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(make(TABLE[INPUTS[::-1]]))
