"""ELMRegressor against the best peer on each real data set, and its time against LightGBM's.

python benchmarks/accuracy.py DATA_FOLDER [--effort normal] [--seed 0] [--no-timing] [--only a,b]
    [--no-rows] [--output RESULT.json]

The folder holds NAME.csv with the target last, splits/NAME.json with each split's test rows, and
peer_scores.csv. Only the splits that every peer has are used.
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cases import Array
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from elmvar import ELMRegressor
from elmvar.metrics import coverage, interval_score

FLOOR = 0.75  # of each ratio in a geometric mean, so that no one set carries the rest
ONE_HOT_LEVELS = 32  # as the peers were scored: text with more levels is coded by the target's mean


def peer_means(peers: pl.DataFrame) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """Each set's name, the number of splits that every peer has, and the peers' means over them."""
    for (name,), scores in sorted(peers.partition_by("dataset", as_dict=True).items()):
        n_splits = scores.group_by("peer").len()["len"].min()
        shared = scores.filter(pl.col("split") < n_splits).group_by("peer")
        yield name, n_splits, shared.agg(pl.mean("winkler90", "rmse", "cpu_seconds"))


def as_numbers(X: pl.DataFrame, y: Array, training: Array) -> Array:
    columns = []
    for column in X:
        if column.dtype != pl.String:
            columns.append(column.to_numpy())
            continue
        codes = np.unique(column.fill_null("").to_numpy(), return_inverse=True)[1]
        if codes.max() < ONE_HOT_LEVELS:
            columns.append(np.eye(codes.max() + 1)[codes])
        else:
            sums, counts = (np.bincount(codes, training * part) for part in (y, 1))
            columns.append(((sums + y[training].mean()) / (counts + 1))[codes])
    return np.column_stack(columns)


def boosting_seconds(X: Array, y: Array, training: Array) -> float:
    from lightgbm import LGBMRegressor
    from mapie.regression import CrossConformalRegressor
    from sklearn.model_selection import KFold

    model = LGBMRegressor(n_jobs=1, verbose=-1)
    folds = KFold(5, shuffle=True, random_state=0)
    start = time.process_time()
    peer = CrossConformalRegressor(model, confidence_level=0.9, method="plus", cv=folds)
    peer.fit_conformalize(X[training], y[training]).predict_interval(X[~training])
    return time.process_time() - start


def run_split(
    table: pl.DataFrame, test_rows: list[int], settings: dict[str, Any], timing: bool
) -> list[float]:
    """Interval score, RMSE, coverage, our CPU seconds and LightGBM's."""
    X, y = table[:, :-1], table[:, -1].to_numpy().astype(float)
    training = ~np.isin(np.arange(len(y)), test_rows)
    start = time.process_time()
    model = ELMRegressor(n_jobs=1, **settings).fit(X.filter(training), y[training])
    found = model.predict_distribution(X.filter(~training))
    bounds = found.interval(0.9)
    seconds = time.process_time() - start
    return [
        float(interval_score(y[~training], *bounds)),
        float(np.sqrt(np.mean((found.mean - y[~training]) ** 2))),
        float(coverage(y[~training], *bounds)),
        seconds,
        boosting_seconds(as_numbers(X, y, training), y, training) if timing else np.nan,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timing", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--no-rows", action="store_true", help="fit with keep_rows=False")
    parser.add_argument("--only", help="names of sets, with commas")
    parser.add_argument("--output", type=Path, help="keep the means, for accuracy_picture.py")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    settings = {"random_state": arguments.seed, "keep_rows": not arguments.no_rows}
    if arguments.effort:
        settings["effort"] = arguments.effort
    peers = pl.read_csv(arguments.folder / "peer_scores.csv")
    if arguments.only:
        peers = peers.filter(pl.col("dataset").is_in(arguments.only.split(",")))
    warm_up = np.random.default_rng(0).random((200, 2)).cumsum(axis=1)
    run_split(pl.DataFrame(warm_up), [0], settings, arguments.timing)

    print("| Set | Rows | Interval score | RMSE | Coverage | CPU s | Ratio to LightGBM |")
    print("|---" * 7 + "|")
    ratios = []
    for name, n_splits, means in peer_means(peers):
        best, closest = (means.sort(by).row(0, named=True) for by in ("winkler90", "rmse"))
        table = pl.read_csv(arguments.folder / f"{name}.csv", infer_schema_length=None)
        splits = json.loads((arguments.folder / "splits" / f"{name}.json").read_text())[:n_splits]
        runs = [run_split(table, rows, settings, arguments.timing) for rows in splits]
        score, error, covered, seconds, theirs = np.mean(runs, axis=0)
        ratio = (score / best["winkler90"], error / closest["rmse"], covered, seconds / theirs)
        ratios.append(ratio)
        print(
            f"| {name} | {len(table):,} | {ratio[0]:.2f} ({best['peer']}) "
            f"| {ratio[1]:.2f} ({closest['peer']}) | {covered:.3f} "
            f"| {seconds:.2f} | {ratio[3]:.1f} |",
            flush=True,
        )
    score, error, covered, speed = np.transpose(ratios)
    print(
        f"| Mean | | {gmean(score.clip(FLOOR)):.3f} | {gmean(error.clip(FLOOR)):.3f} "
        f"| {covered.mean():.3f} | | {gmean(speed):.2f} |"
    )
    if arguments.output:
        means = {"interval_score": gmean(score.clip(FLOOR)), "time": gmean(speed)}
        arguments.output.write_text(json.dumps({"effort": arguments.effort or "normal", **means}))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
