"""ELMRegressor against the best peer on each real data set, and its time against LightGBM's.

python benchmarks/accuracy.py DATA_FOLDER [--seed 0] [--no-timing]

The folder holds NAME.csv with the target last, splits/NAME.json with each split's test rows, and
peer_scores.csv. Only the splits that every peer has are used.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from cases import Array
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from elmvar import ELMRegressor
from elmvar.metrics import coverage, interval_score

UCI = {"concrete", "energy", "kin8nm", "power", "protein", "wine_red", "yacht"}


def boosting_seconds(X: Array, y: Array, X_new: Array) -> float:
    from lightgbm import LGBMRegressor
    from mapie.regression import CrossConformalRegressor
    from sklearn.model_selection import KFold

    model = LGBMRegressor(n_jobs=1, verbose=-1)
    folds = KFold(5, shuffle=True, random_state=0)
    start = time.process_time()
    peer = CrossConformalRegressor(model, confidence_level=0.9, method="plus", cv=folds)
    peer.fit_conformalize(X, y).predict_interval(X_new)
    return time.process_time() - start


def run_split(table: Array, test_rows: list[int], seed: int, timing: bool) -> list[float]:
    """Interval score, RMSE, coverage, our CPU seconds and LightGBM's."""
    train, test = np.delete(table, test_rows, axis=0), table[test_rows]
    X, y, X_new, y_new = train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
    start = time.process_time()
    found = ELMRegressor(random_state=seed).fit(X, y).predict_distribution(X_new)
    bounds = found.interval(0.9)
    seconds = time.process_time() - start
    return [
        float(interval_score(y_new, *bounds)),
        float(np.sqrt(np.mean((found.mean - y_new) ** 2))),
        float(coverage(y_new, *bounds)),
        seconds,
        boosting_seconds(X, y, X_new) if timing else np.nan,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timing", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    peers = pl.read_csv(arguments.folder / "peer_scores.csv")
    warm_up = np.random.default_rng(0).random((200, 2)).cumsum(axis=1)
    run_split(warm_up, [0], 0, arguments.timing)

    print(
        "| Set | Rows | Interval score | Ratio to best | RMSE | Ratio to best | Coverage ", end=""
    )
    print("| CPU s | Ratio to LightGBM |\n" + "|---" * 9 + "|")
    ratios = {}
    for (name,), scores in sorted(peers.partition_by("dataset", as_dict=True).items()):
        n_splits = scores.group_by("peer").len()["len"].min()
        shared = scores.filter(pl.col("split") < n_splits)
        means = shared.group_by("peer").agg(pl.mean("winkler90", "rmse"))
        best, closest = (means.sort(by).row(0, named=True) for by in ("winkler90", "rmse"))
        table = pl.read_csv(arguments.folder / f"{name}.csv", infer_schema=False).cast(pl.Float64)
        splits = json.loads((arguments.folder / "splits" / f"{name}.json").read_text())[:n_splits]
        runs = [run_split(table.to_numpy(), s, arguments.seed, arguments.timing) for s in splits]
        score, error, covered, seconds, theirs = np.mean(runs, axis=0)
        ratio = ratios[name] = (
            score / best["winkler90"],
            error / closest["rmse"],
            covered,
            seconds / theirs,
        )
        print(
            f"| {name} | {len(table):,} | {score:.4g} | {ratio[0]:.2f} ({best['peer']}) "
            f"| {error:.4g} | {ratio[1]:.2f} ({closest['peer']}) | {covered:.3f} "
            f"| {seconds:.2f} | {ratio[3]:.1f} |",
            flush=True,
        )
    score, error, _, speed = gmean(list(ratios.values()))
    covered = np.mean([ratio[2] for ratio in ratios.values()])
    print(f"| Mean | | | {score:.3f} | | {error:.3f} | {covered:.3f} | | {speed:.2f} |")
    if arguments.timing and ratios.keys() >= UCI:
        print(f"\nTime on the seven UCI sets: {gmean([ratios[n][3] for n in UCI]):.2f} × LightGBM")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
