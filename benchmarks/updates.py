"""partial_fit against one fit to all the rows, and recalibrate after a simulated drift.

python benchmarks/updates.py DATA_FOLDER [stream] [drift] [--only power] [--splits 3]

The folder holds NAME.csv with the target last, and splits/NAME.json with each split's test rows.
Times are CPU seconds on one thread.
"""

import argparse
import copy
import json
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from elmvar import ClassicELM, ELMRegressor, datasets
from elmvar.metrics import coverage, interval_score

FIRST_ROWS, STEP_ROWS, RECENT_ROWS = 2000, 500, 300


def stream_once(table: pl.DataFrame, test_rows: list[int], seed: int) -> list[float]:
    X, y = table[:, :-1], table[:, -1].to_numpy().astype(float)
    order = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(y)), test_rows))

    def scores(model: ELMRegressor) -> tuple[float, float]:
        bounds = model.predict_distribution(X[test_rows]).interval(0.9)
        return float(interval_score(y[test_rows], *bounds)), float(coverage(y[test_rows], *bounds))

    start = time.process_time()
    whole = ELMRegressor(n_jobs=1, random_state=seed).fit(X[order], y[order])
    fit_seconds, steps = time.process_time() - start, []
    first, *later = np.split(order, range(FIRST_ROWS, len(order), STEP_ROWS))
    model = ELMRegressor(n_jobs=1, random_state=seed).fit(X[first], y[first])
    before = scores(model)[0]
    for rows in later:
        start = time.process_time()
        model.partial_fit(X[rows], y[rows])
        steps.append(time.process_time() - start)
    (after, held), best = scores(model), scores(whole)[0]
    return [
        before / best,
        after / best,
        held,
        np.mean(steps) / fit_seconds,
        max(steps) / fit_seconds,
    ]


def stream(folder: Path, names: list[str], n_splits: int) -> None:
    print("| Set | Interval score: first fit | Updated | Coverage | Mean step | Longest step |")
    print("|---" * 6 + "|")
    for name in names:
        table = pl.read_csv(folder / f"{name}.csv", infer_schema_length=None)
        splits = json.loads((folder / "splits" / f"{name}.json").read_text())[:n_splits]
        runs = [stream_once(table, rows, seed) for seed, rows in enumerate(splits)]
        print(f"| {name} |", " | ".join(f"{v:.3f}" for v in np.mean(runs, axis=0)), "|", flush=True)


def drift(n_runs: int = 20) -> None:
    """Friedman's function, whose level then rises by 3 noise deviations as the noise doubles."""
    print("| Model | Coverage before | After: mean | Least | Most | Runs within 0.86 to 0.94 |")
    print("|---" * 6 + "|")

    def drifted(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        data = datasets.experiment_b(n, random_state=seed)
        noise = data.y - data.truth
        return data.X, data.truth + 3 * noise.std() + 2 * noise

    old, (X_new, y_new) = datasets.experiment_b(1000, random_state=0), drifted(10_000, 1)
    for model in (ELMRegressor(random_state=0), ClassicELM(5, random_state=0)):
        model.fit(old.X, old.y)
        later = (copy.copy(model).recalibrate(*drifted(RECENT_ROWS, 2 + i)) for i in range(n_runs))
        before, *after = (
            float(coverage(y_new, *own.predict_distribution(X_new).interval(0.9)))
            for own in (model, *later)
        )
        within = sum(0.86 <= held <= 0.94 for held in after)
        print(
            f"| {type(model).__name__} | {before:.3f} | {np.mean(after):.3f} | {min(after):.3f} "
            f"| {max(after):.3f} | {within} of {n_runs} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=["stream", "drift"])
    parser.add_argument("--only", default="power", help="names of sets, with commas")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    with threadpool_limits(1):
        if "stream" in arguments.jobs:
            stream(arguments.folder, arguments.only.split(","), arguments.splits)
        if "drift" in arguments.jobs:
            drift()
