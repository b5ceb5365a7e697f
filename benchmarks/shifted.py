"""ELMRegressor against the best peer on real tasks whose test rows are new places or later times.

python benchmarks/shifted.py DATA_FOLDER [--effort normal] [--seed 0] [--only a,b] [--plain]
                             [--heaton FOLDER]

The folder holds NAME.train.csv, NAME.test.csv, tasks.json and peer_scores.csv. ``--plain`` leaves
out the settings for places and times. ``--heaton`` adds the satellite task of Heaton and others
(2019), from heaton.train.csv.gz, heaton.test.csv.gz and heaton.published.csv. It is a check: tune
nothing on it.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from accuracy import FLOOR
from scipy.stats import gmean

from elmvar import ELMRegressor
from elmvar.metrics import coverage, interval_score


def best_peers(folder: Path) -> dict[str, tuple[float, float]]:
    """Each task's least interval score and RMSE.

    Intervals narrower than their own RMSE do not count: they hold only if a bias happens to recur.
    """
    peers = pl.read_csv(folder / "peer_scores.csv")
    sound = pl.col("winkler90").filter(pl.col("width90") > pl.col("rmse"))
    best = peers.group_by("dataset").agg(sound.min(), pl.col("rmse").min())
    return {name: (score, rmse) for name, score, rmse in best.rows()}


def run(folder: Path, name: str, task: dict[str, Any], arguments: argparse.Namespace) -> list[Any]:
    """Whether it is a forecast, and the interval score, RMSE, coverage and CPU seconds."""
    train, test = (
        pl.read_csv(folder / f"{name}.{part}.csv", try_parse_dates=True, infer_schema_length=None)
        for part in ("train", "test")
    )
    later = bool(task["time"]) and test[task["time"]].min() > train[task["time"]].max()
    inputs = [column for column in train.columns if column not in (task["target"], task["group"])]
    model = ELMRegressor(effort=arguments.effort, random_state=arguments.seed)
    if not arguments.plain:
        model.set_params(coordinates=task["coordinates"], lonlat=task["lonlat"])
        model.set_params(time=task["time"] if later else None)
    groups = train[task["group"]] if task["group"] and not later else None
    start = time.process_time()
    model.fit(train[inputs], train[task["target"]], groups=groups)
    predicted, y = model.predict_distribution(test[inputs]), test[task["target"]].to_numpy()
    lower, upper = predicted.interval(0.9)
    if arguments.verbose:
        print(json.dumps(model.summary_["targets"][0]))
    rmse = np.sqrt(np.mean((y - predicted.mean) ** 2))
    scores = interval_score(y, lower, upper, 0.9), rmse, coverage(y, lower, upper)
    return [later, *scores, time.process_time() - start]


def heaton(folder: Path, arguments: argparse.Namespace) -> None:
    """The competition scored 95% intervals, and took the degrees as planar coordinates."""
    train, test = (pl.read_csv(folder / f"heaton.{part}.csv.gz") for part in ("train", "test"))
    best, start = pl.read_csv(folder / "heaton.published.csv").min(), time.process_time()
    model = ELMRegressor(coordinates=(0, 1), effort=arguments.effort, random_state=arguments.seed)
    model.fit(train.drop("temp"), train["temp"])
    predicted, y = model.predict_distribution(test.drop("temp")), test["temp"].to_numpy()
    lower, upper = predicted.interval(0.95)
    print(
        f"Heaton: RMSE {np.sqrt(np.mean((y - predicted.mean) ** 2)):.3f} (best published "
        f"{best['rmse'].item()}), 95% interval score {interval_score(y, lower, upper, 0.95):.3f} "
        f"({best['interval95'].item()}), coverage {coverage(y, lower, upper):.2f}, "
        f"{time.process_time() - start:.0f} CPU seconds"
    )
    if arguments.verbose:
        print(json.dumps(model.summary_["targets"][0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--heaton", type=Path, metavar="FOLDER")
    parser.add_argument("--verbose", action="store_true", help="show what each fit chose")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks, peers = (
        json.loads((arguments.folder / "tasks.json").read_text()),
        best_peers(arguments.folder),
    )
    results: dict[str, list[list[float]]] = {"New places": [], "Later times": []}
    print("| Task | Interval score | RMSE | Coverage | CPU seconds |\n|---|---|---|---|---|")
    for name in arguments.only or tasks:
        later, score, rmse, held, seconds = run(arguments.folder, name, tasks[name], arguments)
        score, rmse = score / peers[name][0], rmse / peers[name][1]
        results["Later times" if later else "New places"].append([score, rmse, held])
        print(f"| {name} | {score:.2f} | {rmse:.2f} | {held:.2f} | {seconds:.0f} |", flush=True)
    for kind, rows in results.items():
        if rows:
            score, rmse, held = np.transpose(rows)
            means = gmean(np.maximum([score, rmse], FLOOR), axis=1)
            print(
                f"{kind}: interval score {means[0]:.3f}, RMSE {means[1]:.3f}, worst interval "
                f"score {score.max():.2f}, least coverage {held.min():.2f}"
            )
    if arguments.heaton:
        heaton(arguments.heaton, arguments)


if __name__ == "__main__":
    main()
