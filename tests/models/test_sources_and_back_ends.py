"""Every source, reducer and backend, held to the dense oracle and to the in-memory fit."""

import os
import subprocess
import sys
import threading
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracle import CASES, Dense, problem
from sklearn.base import clone
from small_budget import shrink_efforts
from threadpoolctl import threadpool_info

from elmvar import ClassicELM, ELMRegressor, load, suggest
from elmvar.data.sources import Batch, Batches
from elmvar.estimators import regressor
from elmvar.init import Fixed
from elmvar.models.classic import model as classic
from elmvar.models.classic import variance
from elmvar.neurons.layer import Layer
from elmvar.neurons.network import Network
from elmvar.runtime import resources as memory
from elmvar.runtime.progress import reporting

pytestmark = pytest.mark.filterwarnings("ignore:(The chosen variance|X does not have valid)")
TENSORS = os.environ.get("ELMVAR_TEST_DEVICE", "torch-cpu")


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    with cluster, Client(cluster) as started:
        yield started


def in_pieces(X, y, **options):
    cuts = np.array_split(np.arange(len(y)), 5)
    return Batches(lambda: (Batch(X[rows], y[rows]) for rows in cuts), **options), None


def memory_mapped(X, y, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r"), y


def frame(X, y):
    return {**{f"x{i}": column for i, column in enumerate(X.T)}, "y": y}


def scanned(X, y, folder):
    pl.DataFrame(frame(X, y)).write_parquet(folder / "rows.parquet")
    return pl.scan_parquet(folder / "rows.parquet"), "y"


def dask_frame(X, y, folder):
    rows = dd.from_pandas(pd.DataFrame(frame(X, y)), npartitions=6)
    return rows.drop(columns="y"), rows["y"]


SOURCES = {
    "memory": lambda X, y, folder: (X, y),
    "memory map": memory_mapped,
    "batches": lambda X, y, folder: in_pieces(X, y),
    "lazy frame": scanned,
    "dask array": lambda X, y, folder: (da.from_array(X, (len(y) // 5, 2)), da.from_array(y, 33)),
    "dask frame": dask_frame,
    "dask batches": lambda X, y, folder: in_pieces(X, y, cluster_width=2),
}
RUNNERS = [
    pytest.param({}, id="serial"),
    pytest.param({"n_jobs": 2}, id="threads"),
    pytest.param({"device": TENSORS}, id="torch", marks=pytest.mark.torch),
]


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    if request.param.startswith("dask"):
        request.getfixturevalue("client")
    return lambda X, y: SOURCES[request.param](X, y, tmp_path)


@pytest.mark.parametrize("runner", RUNNERS)
def test_classic_matches_the_oracle(source, runner, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", 16)
    monkeypatch.setattr(memory, "MAX_GPU_GROWTH", 2)
    X, y, X_new, *layer = problem(0, n=100)
    dense = Dense(X, y, *layer)
    for form, jackknife in [("bias-reduced", False), ("pooled-heteroskedastic", False), CASES[-1]]:
        model = ClassicELM(init=Fixed(*layer), variance=form, jackknife=jackknife, variance_tol=0)
        found = model.set_params(**runner).fit(*source(X, y)).predict_distribution(X_new)
        assert_allclose(found.mean, dense.mean(X_new), rtol=1e-8)
        assert_allclose(found.model_variance, dense.model_variance(X_new, form, jackknife), 1e-8)


@pytest.mark.torch
@pytest.mark.parametrize(("form", "jackknife"), CASES)
def test_every_form_on_tensors_at_the_default_tolerance(form, jackknife):
    X, y, X_new, *_ = problem(1, n=1500)
    settings = {"variance": form, "jackknife": jackknife, "alpha": [0, 1e-3], "random_state": 0}
    settings["activation"] = [
        "tanh",
        "gaussian",
        "triangular",
        "hard-limit",
        "sine",
        "multiquadric",
    ]
    host, tensors = (ClassicELM(6, 30, device=d, **settings).fit(X, y) for d in ("cpu", TENSORS))
    assert_allclose(tensors.predict(X_new, True), host.predict(X_new, True), rtol=1e-3)
    assert_allclose(tensors.variance_terms(X_new), host.variance_terms(X_new), 1e-2, atol=1e-4)


@pytest.fixture(
    scope="module", params=[("refined", 900), ("kernel", 250)], ids=["refined", "kernel"]
)
def sorted_problem(request):
    """Sorted, and with a step. Kernels need a sample that holds every row."""
    term, n = request.param
    X, y, X_new, *_ = problem(2, n=n)
    order = np.argsort(X[:, 0])
    X, y = X[order], (y + 3 * (X[:, 0] * X[:, 1] > 0))[order]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regressor, "SAMPLE_ROWS", 500)
        shrink_efforts(patch)
        model = ELMRegressor(effort="quick", random_state=0).fit(X, y)
    families = model.summary_["targets"][0]["chosen"]["families"]
    assert any(term in family["name"] for family in families)
    return X, y, X_new, model.predict_distribution(X_new)


@pytest.mark.parametrize("runner", RUNNERS)
def test_regressor_matches_the_fit_in_memory(source, runner, sorted_problem, monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", 500)
    shrink_efforts(monkeypatch)
    X, y, X_new, expected = sorted_problem
    if "device" in runner:  # tensors fit with exact activations, so NumPy is made to as well
        for basis in (Layer, Network):
            monkeypatch.setattr(basis, "for_ridge", lambda self: self)
        on_host = ELMRegressor(effort="quick", random_state=0).fit(X, y)
        expected = on_host.predict_distribution(X_new)
    model = ELMRegressor(effort="quick", random_state=0, **runner).fit(*source(X, y))
    found = model.predict_distribution(X_new)
    # PyTorch orders its sums otherwise, and waves and sketches are float32, whose step is 1.2e-7.
    steps = 10 if "device" in runner else 1
    assert_allclose(found.mean, expected.mean, atol=steps * 1e-7)
    near = ~expected.extrapolating  # a far row's variance is cut to match its bounds
    assert near.sum() >= 10
    assert_allclose(found.model_variance[near], expected.model_variance[near], rtol=steps * 1e-6)
    # Bounds pass through networks that are trained in single precision.
    answers = ([p.model_variance**0.5, *p.interval(0.9)] for p in (found, expected))
    assert np.all(np.abs(np.subtract(*answers)) < steps * 1e-4 * expected.std)


@pytest.mark.torch
def test_weights_groups_and_totals_on_tensors(monkeypatch):
    monkeypatch.setattr(regressor, "SAMPLE_ROWS", 500)
    X, y, X_new, *_ = problem(3, n=700)
    extras = {"sample_weight": np.arange(700) % 3, "groups": np.arange(700) // 2}
    host, tensors = (
        ELMRegressor(4, robust=True, device=device, random_state=0).fit(X, np.exp(y), **extras)
        for device in ("cpu", TENSORS)
    )
    assert_allclose(tensors.predict(X_new), host.predict(X_new), rtol=1e-6)
    assert_allclose(tensors.predict_total(X_new).std, host.predict_total(X_new).std, rtol=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize(
    "model",
    [ClassicELM(5, 12), ClassicELM(5, 12, variance="S1"), ClassicELM(1, 12), ELMRegressor()],
    ids=repr,
)
def test_every_method_on_tensors(model, n):
    X, y, X_new, *_ = problem(12, n=n)
    host, tensors = (
        clone(model).set_params(device=device, random_state=0).fit(X, np.c_[y, np.exp(y)])
        for device in ("cpu", TENSORS)
    )
    for method in (
        lambda fitted: fitted.predict(X_new, True),
        lambda fitted: fitted.predict_covariance(X_new),
        lambda fitted: fitted.predict_total(X_new, by=np.arange(len(X_new)) % 2).std,
    ):
        assert_allclose(method(tensors), method(host), rtol=1e-3, atol=1e-4)
    assert_array_equal(suggest(tensors, X, 3), suggest(host, X, 3))
    draws = [host.set_params(device=d).sample(X_new, 5, random_state=0) for d in ("cpu", TENSORS)]
    assert_allclose(*draws, rtol=1e-5, atol=1e-4)  # the variances are summed in float32


@pytest.mark.parametrize(
    ("gigabytes", "workers", "rows"), [(0, 1, 100), (4, 1, 400), (4, 8, 100), (80, 1, 1600)]
)
def test_blocks_grow_with_the_gpus_memory(gigabytes, workers, rows, monkeypatch):
    monkeypatch.setattr(memory, "gpu_bytes", lambda device: gigabytes * 2**30)
    assert memory.rows_on("cuda", 100, workers) == rows


def test_gpu_blocks_are_tall_unless_shared_or_wide(monkeypatch):
    monkeypatch.setattr(memory, "gpu_bytes", lambda device: 8 * 2**30)
    monkeypatch.setattr(memory, "MAX_BLOCK_ROWS", 10)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    stack = variance.stack

    def heights(work):
        with (
            patch.object(variance, "stack", wraps=stack) as spy,
            patch.object(classic, "stack", spy),
        ):
            work()
        return {call.args[1].shape[1] for call in spy.call_args_list}

    X, y, *_ = problem(14, n=160)
    model, lazy = ClassicELM(2, 5, random_state=0), da.from_array(X, (80, 3))
    assert heights(lambda: model.fit(X, y)) == {80}
    assert heights(lambda: model.predict(X, True)) == {80}
    assert heights(lambda: model.predict_total(X)) == {10}
    with dask.config.set(scheduler="threads"):
        assert heights(lambda: model.fit(lazy, y)) == {20}
        assert max(heights(lambda: model.predict(lazy, True)[1].compute())) == 20


@pytest.mark.torch
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_full_gpu_is_explained_and_the_model_kept(n_jobs, monkeypatch):
    import torch

    def exhausted(*arguments, **options):
        raise torch.cuda.OutOfMemoryError

    X, y, *_ = problem(13)
    model = ClassicELM(2, 5, device=TENSORS, n_jobs=n_jobs).fit(X, y)
    before = model.predict(X)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "matmul", exhausted)
        for work in (lambda: model.fit(X, -y), lambda: model.predict(X)):
            with pytest.raises(MemoryError, match="GPU ran out of memory"):
                work()
    assert_array_equal(model.predict(X), before)


@pytest.mark.torch
def test_a_model_fitted_on_tensors_loads_without_pytorch(tmp_path):
    X, y, *_ = problem(4)
    model = ClassicELM(3, 8, device=TENSORS, random_state=0).fit(X, y)
    model.save(tmp_path / "m.elm")
    script = (
        "import sys, elmvar; found = elmvar.load('m.elm').predict([[0, 0, 0]], True); "
        "assert 'torch' not in sys.modules; print(found[1][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(printed) == pytest.approx(model.predict([[0, 0, 0]], True)[1][0])
    assert load(tmp_path / "m.elm").device == "cpu"


def test_dask_prediction_is_lazy_and_equal(client):
    X, y, *_ = problem(5)
    model = ClassicELM(3, 8, random_state=0).fit(X, np.column_stack([y, -2 * y]))
    expected, lazy = model.predict_distribution(X), da.from_array(X, (30, 3))
    found = model.predict_distribution(lazy)
    for got, wanted in [
        (model.predict(lazy), expected.mean),
        (model.predict(lazy, return_std=True)[1], expected.std),
        (found.interval(0.8, "confidence")[0], expected.interval(0.8, "confidence")[0]),
        (found.quantile([0.1, 0.7]), expected.quantile([0.1, 0.7])),
        (found.exceedance([0, 1]), expected.exceedance([0, 1])),
        (found.extrapolating, expected.extrapolating),
    ]:
        assert isinstance(got, da.Array)
        assert_allclose(got.compute(), wanted, rtol=1e-5)
    assert_allclose(found.to_frame()["y1_std"].compute(), expected.std[:, 1], rtol=1e-5)
    assert_allclose(model.predict_total(lazy).std, model.predict_total(X).std, rtol=1e-5)

    broken = model.predict(da.full((5, 3), np.nan))  # nothing has run yet
    with pytest.raises(ValueError, match="NaN"):
        broken.compute()


def test_dask_frames_with_text_named_columns_and_an_empty_partition(client, monkeypatch):
    shrink_efforts(monkeypatch)
    X, y, *_ = problem(6, n=400)
    table = pd.DataFrame(frame(X, y)).assign(kind=list("ab" * 200), w=1 + np.arange(400) % 2)
    rows = dd.from_pandas(table, npartitions=4)
    rows, table = rows.map_partitions(lambda part: part[part.index >= 100]), table[100:]
    inputs = table.drop(columns=["y", "w"])
    expected = ELMRegressor(random_state=0).fit(inputs, table["y"], table["w"]).predict(inputs)
    model = ELMRegressor(random_state=0).fit(rows, "y", sample_weight="w")
    assert_allclose(model.predict(rows[list(inputs)]).compute(), expected, atol=1e-8)


def test_a_dask_frame_with_its_other_arguments_in_memory(client):
    X, y, *_ = problem(6, n=300)
    table, target = pd.DataFrame(X, columns=list("abc")), pd.Series(y, name="depth")
    rows, groups = dd.from_pandas(table, npartitions=3), pd.Series(np.arange(300) // 2).astype(str)
    local, model = (
        ELMRegressor(2, 8, random_state=0).fit(A, target, 2, groups) for A in (table, rows)
    )
    assert model.target_names_ == ["depth"]
    assert model.score(rows, y) == pytest.approx(local.score(table, y))
    quantiles = (model.predict_distribution(A).quantile([0.1, 0.9]) for A in (rows, table))
    assert_allclose(next(quantiles).compute(), next(quantiles), rtol=1e-5)
    with pytest.raises(ValueError, match="the training columns"):
        model.predict(rows[["b", "a", "c"]])
    with pytest.raises(ValueError, match="but the columns of X are"):
        model.fit(rows, ["a", "typo"])


def test_dask_errors_name_the_partition(client):
    X, y, *_ = problem(7)
    y[45] = np.nan
    with pytest.raises(ValueError, match=r"partition 2: y has NaN.* row 5 "):
        ClassicELM(2, 5).fit(da.from_array(X, (20, 3)), y)
    with pytest.raises(ValueError, match="80 rows, but y has 79"):
        ClassicELM(2, 5).fit(da.from_array(X, (20, 3)), y[1:])


def test_stopping_a_worker_mid_fit_gives_the_same_model(client, tmp_path):
    X, y, X_new, *_ = problem(8, n=2000)
    model = ClassicELM(4, 20, random_state=0)
    expected = model.fit(X, y).predict_distribution(X_new)
    armed, stopped = tmp_path / "armed", tmp_path / "stopped"

    def stop_once(block, block_id=None):
        import os

        if block_id[0] == 5 and armed.exists() and not stopped.exists():
            stopped.touch()
            os._exit(1)
        return block

    def arm(stage, done, total):
        if stage == "Estimating variance":
            armed.touch()

    rows = da.from_array(X, (250, 3)).map_blocks(stop_once, dtype=float, meta=X[:0])
    with reporting(arm):
        found = model.fit(rows, y).predict_distribution(X_new)
    assert stopped.exists()
    client.wait_for_workers(2)  # the other tests share the cluster
    assert_allclose(found.model_variance, expected.model_variance, rtol=1e-6)


def test_the_command_line_takes_a_scheduler(client, tmp_path):
    from elmvar.cli import main as run

    X, y, *_ = problem(9, n=300)
    pl.DataFrame(frame(X, y)).write_csv(tmp_path / "rows.csv")
    common = ["fit", str(tmp_path / "rows.csv"), "--target", "y", "--classic", "--neurons", "9"]
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert run([*common, "-o", str(tmp_path / "a"), "--scheduler", client.scheduler.address]) == 0
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    assert run([*common, "-o", str(tmp_path / "b")]) == 0
    assert_allclose(
        load(tmp_path / "a").predict(X, True), load(tmp_path / "b").predict(X, True), 1e-6
    )


def test_threads_change_nothing_and_leave_no_trace():
    X, y, X_new, *_ = problem(10, n=400)
    state, limits = np.random.get_state()[1].copy(), threadpool_info()  # noqa: NPY002
    threads = threading.active_count()
    one, two = (ELMRegressor(n_jobs=n, random_state=1).fit(X, y) for n in (1, 2))
    assert_array_equal(one.predict(X_new, True), two.predict(X_new, True))
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert threadpool_info() == limits
    assert threading.active_count() <= threads


def test_data_that_changes_between_passes_is_refused():
    X, y, *_ = problem(11)
    sizes = iter([80, 80, 70])
    shrinking = Batches(lambda: (Batch(X[:n], y[:n]) for n in [next(sizes)]))
    with pytest.raises(ValueError, match="80 rows at first and has 70 now"):
        ClassicELM(2, 5).fit(shrinking)
