"""ELMRegressor's time over LightGBM's, and the size of its files.

python benchmarks/boosting.py [DATA_FOLDER] [--only predict,fit,cores,columns]

LightGBM is three models of 300 trees, for the mean and the two bounds. The folder holds power.csv
and concrete.csv; without it, only simulated data are used.
"""

import argparse
import io
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cases import Array, friedman, observe
from lightgbm import LGBMRegressor
from threadpoolctl import threadpool_limits

from elmvar import ELMRegressor
from elmvar.metrics import interval_score

NEW_ROWS = 50_000


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def boosters(X: Array, y: Array, **settings: Any) -> list[Any]:
    losses = [{}, *({"objective": "quantile", "alpha": share} for share in (0.05, 0.95))]
    return [
        LGBMRegressor(n_estimators=300, verbose=-1, **settings, **own).fit(X, y) for own in losses
    ]


def simulated(n: int, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    X = rng.random((n, 5))
    return X, observe(rng, friedman(X), 1)


def predicting(name: str, X: Array, y: Array) -> None:
    """On one thread. New rows are training rows, jittered by a tenth of each column's spread."""
    rng = np.random.default_rng(0)
    rows = X[rng.integers(len(X), size=NEW_ROWS)]
    rows = rows + 0.1 * X.std(axis=0) * rng.normal(size=rows.shape)
    theirs = [model.booster_ for model in boosters(X, y, n_jobs=1)]
    for effort in ("normal", "quick"):
        ours = ELMRegressor(effort=effort, n_jobs=1, random_state=0).fit(X, y)
        families = ours.summary_["targets"][0]["chosen"]["families"]
        local = any(family["name"] == "local kernel" for family in families)
        label = name + ", with the local kernel" * local + ", quick" * (effort == "quick")
        print(f"| {label} | {' | '.join(ratios(ours, theirs, rows))} |", flush=True)
        if not local:
            break


def ratios(ours: ELMRegressor, theirs: list[Any], rows: Array) -> list[str]:
    def intervals(part: Array, repeats: int) -> tuple[float, float]:
        own = seconds(lambda: ours.predict_distribution(part).interval(0.9), repeats)
        return own, seconds(lambda: [peer.predict(part, num_threads=1) for peer in theirs], repeats)

    many, one = intervals(rows, 3), intervals(rows[:1], 300)
    peer = seconds(lambda: theirs[0].predict(rows, num_threads=1))
    means = seconds(lambda: ours.predict(rows)), peer
    std = seconds(lambda: ours.predict_distribution(rows).model_std, 2)
    parts = seconds(lambda: ours.predict_distribution(rows).sampling_variance, 1)
    ours.save(file := io.BytesIO())
    cells = [f"{own / peer:.2f} ({1000 * own:,.1f} ms)" for own, peer in (many, means, one)]
    return [*cells, f"{std / many[0]:.2f}", f"{parts / many[0]:.1f}", f"{file.tell() / 1e6:.1f} MB"]


def fitting(n: int = 300_000) -> None:
    (X, y), (X_new, y_new), bounds = simulated(n, 0), simulated(n, 1), {}

    def ours() -> None:
        model = ELMRegressor(random_state=0).fit(X, y)
        bounds["elmvar"] = model.predict_distribution(X_new).interval(0.9)

    def theirs() -> None:
        bounds["LightGBM"] = np.sort([model.predict(X_new) for model in boosters(X, y)][1:], axis=0)

    own, peer = seconds(ours, 2), seconds(theirs, 2)
    scores = ", ".join(
        f"{who} {interval_score(y_new, *found):.3f}" for who, found in bounds.items()
    )
    print(f"\nFit and predict {n:,} rows on all cores: {own / peer:.2f} ({own:.1f} s).")
    print(f"Interval scores: {scores}")


def cores(n: int = 8000) -> None:
    X, y = simulated(n, 0)
    one, two = (
        seconds(lambda j=j: ELMRegressor(n_jobs=j, random_state=0).fit(X, y)) for j in (1, 2)
    )
    print(f"\nA fit of {n:,} rows, one thread over two: {one / two:.2f} ({two:.1f} s)")


def columns() -> None:
    rng, times = np.random.default_rng(0), []
    for width in (20, 200):
        X = rng.random((1000, width))
        y = observe(rng, 3 * X[:, 0] + np.sin(4 * X[:, 1]))
        times.append(seconds(lambda X=X, y=y: ELMRegressor(n_jobs=1, random_state=0).fit(X, y), 2))
    print(f"\n1,000 rows, 200 columns over 20: {times[1] / times[0]:.1f} ({times[1]:.1f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", default="predict,fit,cores,columns")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if "predict" in arguments.only:
        print("| Model | Intervals | Means | One row | std | Parts | File |\n" + "|---" * 7 + "|")
        with threadpool_limits(1):
            for name in ("power", "concrete") if arguments.folder else ():
                table = pl.read_csv(arguments.folder / f"{name}.csv", infer_schema_length=None)
                predicting(name, table[:, :-1].to_numpy(), table[:, -1].to_numpy())
            predicting("Friedman, 100,000 rows", *simulated(100_000, 0))
    if "fit" in arguments.only:
        fitting()
    if "cores" in arguments.only:
        cores()
    if "columns" in arguments.only:
        columns()


if __name__ == "__main__":
    main()
