"""Time, peak memory and model size as the rows grow. Each run is a process of its own.

python benchmarks/scale.py [memory] [file] [traffic] [--jobs 1]

"memory" fits and predicts arrays of up to a million rows. "file" runs `elmvar fit` on sorted
Parquet files of up to ten million. "traffic" counts the bytes that a cluster would send.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil
from speed import friedman, header, row

import elmvar
from elmvar.data.sources import LocalSource


def measured(command: list[str]) -> tuple[str, float, float]:
    """A command's output, wall seconds and peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(output)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, time.perf_counter() - start, peak / 1e6


def fit_arrays(name: str, n: int, jobs: int, folder: Path) -> None:
    model = getattr(elmvar, name)(n_jobs=jobs, random_state=0)
    (X, y), (X_new, y_new) = friedman(n, 10), friedman(n, 10, seed=1)
    before, start = psutil.Process().memory_info().rss / 1e6, time.perf_counter()
    model.fit(X, y)
    fitted = time.perf_counter()
    found = model.predict_distribution(X_new)
    times = [fitted - start, time.perf_counter() - fitted]
    model.save(folder / "model.elm")
    print(json.dumps([*times, before, elmvar.metrics.coverage(y_new, *found.interval(0.9))]))


def write_sorted(n: int, folder: Path) -> None:
    X, y = friedman(n, 10)
    order = np.argsort(X[:, 0])
    pl.DataFrame(X[order]).with_columns(y=y[order]).write_parquet(folder / "rows.parquet")


def traffic(name: str) -> None:
    """A worker gets each pass's state once, and gives one summary for each partition."""
    reduce, (X, y) = LocalSource.reduce, friedman(200_000, 10)
    sources = []

    def watched(source: Any, stage: str, work: Any, state: Any, *rest: Any, **more: Any) -> Any:
        start = time.perf_counter()
        summary = reduce(source, stage, work, state, *rest, **more)
        each_row = 1e6 * (time.perf_counter() - start) / len(y)
        sizes = (f"{len(pickle.dumps(part)) / 1e6:.2f}" for part in (state, summary))
        sources.append(source)
        if source is sources[0]:  # the others hold the sample, which stays with the client
            row(name, stage, *sizes, each_row)
        return summary

    with patch.object(LocalSource, "reduce", watched):
        getattr(elmvar, name)(random_state=0).fit(X, y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "file", "traffic"])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        name, n, place = arguments.child
        if name == "write":
            return write_sorted(int(n), Path(place))
        return fit_arrays(name, int(n), arguments.jobs, Path(place))

    with tempfile.TemporaryDirectory() as folder:
        jobs, model = ["--jobs", str(arguments.jobs)], Path(folder) / "model.elm"
        child = [sys.executable, __file__, *jobs, "--child"]
        if "memory" in arguments.parts:
            header(
                "Model",
                "Rows",
                "Fit (s)",
                "Predict (s)",
                "Peak MB",
                "Above the data",
                "File MB",
                "Coverage",
            )
            for name in ("ClassicELM", "ELMRegressor"):
                for n in (100_000, 1_000_000):
                    output, _, peak = measured([*child, name, str(n), folder])
                    fit, predict, before, covered = json.loads(output.splitlines()[-1])
                    sizes = round(peak), round(peak - before), model.stat().st_size / 1e6
                    row(name, f"{n:,}", fit, predict, *sizes, covered)
        if "traffic" in arguments.parts:
            header("Model", "Pass", "MB to each worker", "MB from each partition", "µs per row")
            for name in ("ClassicELM", "ELMRegressor"):
                traffic(name)
        if "file" in arguments.parts:
            header(
                "Rows in a sorted file", "`elmvar fit` (s)", "Peak MB", "File MB", "Held-out RMSE"
            )
            for n in (1_000_000, 10_000_000):
                measured([*child, "write", str(n), folder])
                fit_file = ["fit", f"{folder}/rows.parquet", "--target", "y", "-o", str(model)]
                _, wall, peak = measured([sys.executable, "-m", "elmvar", *fit_file, *jobs])
                error = elmvar.load(model).summary_["targets"][0]["held_out"]["rmse"]
                row(f"{n:,}", round(wall), round(peak), model.stat().st_size / 1e6, error)


if __name__ == "__main__":
    main()
