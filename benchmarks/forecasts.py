"""Forecasts of real collections of series, and of two hourly records, against the best peers'.

python benchmarks/forecasts.py DATA_FOLDER [--only a,b] [--seed 0] [--alone 20] [--many 10000]

The folder holds NAME.csv.gz, tasks.json and peer_scores.csv. ``--alone`` fits so many series of
each collection one by one, and ``--many`` fits so many simulated monthly series instead.
"""

import argparse
import json
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import gmean

from elmvar import ELMRegressor
from elmvar.metrics import coverage, interval_score

# statsforecast's MSTL: its 90% interval scores over the same 28 days.
DAY_AHEAD = {"day_ahead_vic_load": 773.4, "day_ahead_beijing_pm25": 401.5}


def read(folder: Path, name: str) -> pl.DataFrame:
    return pl.read_csv(folder / f"{name}.csv.gz", try_parse_dates=True, infer_schema_length=None)


def collection(table: pl.DataFrame, season: int, horizon: int, seed: int) -> list[float]:
    """MASE, MSIS and coverage at 95%, over the last ``horizon`` rows of each series."""
    tested = pl.int_range(pl.len()).reverse().over("series") < horizon
    train, test = table.filter(~tested), table.filter(tested)
    model = ELMRegressor(time="date", series="series", horizon=horizon, random_state=seed)
    model.fit(train.drop("y"), train["y"])
    predicted, y = model.predict_distribution(test.drop("y")), test["y"].to_numpy()
    scales = train.group_by("series").agg(scale=pl.col("y").diff(season).abs().mean())
    scale = test.join(scales, "series", maintain_order="left")["scale"].to_numpy()
    lower, upper = predicted.interval(0.95)
    score = interval_score(y / scale, lower / scale, upper / scale, 0.95)
    return [np.mean(np.abs(y - predicted.mean) / scale), score, coverage(y, lower, upper)]


def day_ahead(table: pl.DataFrame, seed: int) -> list[float]:
    """The 90% interval score and coverage of 28 daily forecasts, with past weather only."""
    weather, first = [name for name in table.columns if name not in ("date", "y")], 120 * 24
    model = ELMRegressor(time="date", horizon=24, past_only=weather, random_state=seed)
    model.fit(table[:first].drop("y"), table["y"][:first])
    bounds = []
    for day in table[first:].iter_slices(24):
        bounds.append(model.predict_distribution(model.future()).interval(0.9))
        model.partial_fit(day.drop("y"), day["y"])
    y, (lower, upper) = table["y"][first:].to_numpy(), np.hstack(bounds)
    return [interval_score(y, lower, upper, 0.9), coverage(y, lower, upper)]


def simulated(count: int, months: int = 132) -> pl.DataFrame:
    """Monthly series of many sizes, each with its own growth, wandering level and season."""
    rng, steps = np.random.default_rng(0), np.arange(months)
    size, growth, swing, phase = rng.normal(size=(4, count, 1))
    level = 5 + 2 * size + rng.normal(growth / 300, 0.02, (count, months)).cumsum(axis=1)
    y = np.exp(rng.normal(level + 0.2 * swing * np.sin(steps * np.pi / 6 + 3 * phase), 0.05))
    dates = np.tile((np.datetime64("2010-01") + steps).astype("M8[D]"), count)
    return pl.DataFrame({"series": np.arange(count).repeat(months), "date": dates, "y": y.ravel()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", type=int)
    parser.add_argument("--many", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    folder, seed, start = arguments.folder, arguments.seed, time.process_time()
    if arguments.many:
        *_, held = collection(simulated(arguments.many), 12, 12, seed)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"coverage {held:.3f}, {time.process_time() - start:.0f} CPU seconds, {peak:.0f} MB")
        return
    tasks, ratios = json.loads((folder / "tasks.json").read_text()), []
    peers = pl.read_csv(folder / "peer_scores.csv").group_by("dataset")
    best = {name: scores for name, *scores in peers.agg(pl.min("mase", "msis95")).rows()}
    for name in arguments.only or [*tasks, *DAY_AHEAD]:
        table, start = read(folder, name), time.process_time()
        if name in DAY_AHEAD:
            score, held = day_ahead(table, seed)
            line = f"interval score {score:.1f} ({score / DAY_AHEAD[name]:.2f} of MSTL's)"
        elif arguments.alone:
            parts = table.partition_by("series")
            parts = parts[:: len(parts) // arguments.alone][: arguments.alone]
            mase, msis, held = np.mean([collection(p, **tasks[name], seed=seed) for p in parts], 0)
            together = collection(pl.concat(parts), **tasks[name], seed=seed)
            line = (
                f"MASE {mase:.3f}, MSIS {msis:.2f} (together {together[0]:.3f}, {together[1]:.2f})"
            )
        else:
            mase, msis, held = collection(table, **tasks[name], seed=seed)
            ratios.append(np.divide([mase, msis], best[name]))
            line = f"MASE {mase:.3f} ({ratios[-1][0]:.2f}), MSIS {msis:.2f} ({ratios[-1][1]:.2f})"
        seconds = time.process_time() - start
        print(f"{name}: {line}, coverage {held:.3f}, {seconds:.0f} CPU seconds", flush=True)
    if ratios:
        print("Over the best peers: MASE {:.3f}, MSIS {:.3f}".format(*gmean(ratios)))


if __name__ == "__main__":
    main()
