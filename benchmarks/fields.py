"""Space, time and measurement settings on simulated data, where the truth is known.

python benchmarks/fields.py [--only fields,series,networks,errors,limits,large] [--repeats 12]
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable

import numpy as np
import polars as pl
from cases import Array
from scipy.signal import lfilter

from elmvar import ELMRegressor, Prediction

SIDE = 48
CELLS = (np.indices((SIDE, SIDE)).reshape(2, -1).T + 0.5) / SIDE
BLOCKS = (4 * CELLS).astype(int) @ [4, 1]


def matern_field(
    rng: np.random.Generator, length: float, smoothness: float
) -> Callable[[Array], Array]:
    """A Gaussian field of unit variance, from 1,000 waves."""
    waves = rng.normal(size=(2, 1000)) / length
    waves /= np.sqrt(rng.chisquare(2 * smoothness, 1000) / (2 * smoothness))
    phases = rng.uniform(0, 2 * np.pi, 1000)

    def field(X: Array) -> Array:
        parts = np.array_split(X, len(X) // 4096 + 1)
        return (
            np.concatenate([np.cos(part @ waves + phases).sum(axis=1) for part in parts]) / 500**0.5
        )

    return field


def held(predicted: Prediction, truth: Array, kind: str = "prediction") -> float:
    lower, upper = predicted.interval(0.9, "prediction" if kind == "prediction" else "confidence")
    return float(np.mean((lower <= truth) & (truth <= upper)))


def print_row(name: str, results: list[list[float]]) -> None:
    errors = np.std(results, axis=0) / len(results) ** 0.5
    cells = [
        f"{mean:.2f} ± {error:.2f}"
        for mean, error in zip(np.mean(results, axis=0), errors, strict=True)
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def fields(repeats: int) -> None:
    print("| Field | Cells | True block totals | Observed block totals | Held-out RMSE / map's |")
    cases = {
        "Smooth": (0.2, 2.5, False, False),
        "Rough": (0.15, 0.5, False, False),
        "Clustered samples": (0.15, 1.5, True, False),
        "Log-normal": (0.15, 1.5, False, True),
    }
    for name, (length, smoothness, clustered, log) in cases.items():
        results = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            field, X = matern_field(rng, length, smoothness), rng.random((300, 2))
            if clustered:
                X = X[:30].repeat(10, axis=0) + rng.normal(0, 0.012, X.shape)
            truth = field(CELLS)
            y, observed = field(X) + rng.normal(0, 0.3, len(X)), rng.normal(truth, 0.3)
            if log:
                y, observed, truth = np.exp(y), np.exp(observed), np.exp(truth + 0.3**2 / 2)
            model = ELMRegressor(coordinates=(0, 1), random_state=seed).fit(X, y)
            predicted, totals = (
                model.predict_distribution(CELLS),
                model.predict_total(CELLS, by=BLOCKS),
            )
            rmse = np.sqrt(np.mean((predicted.mean - observed) ** 2))
            results.append(
                [
                    held(predicted, observed),
                    held(totals, np.bincount(BLOCKS, truth), "confidence"),
                    held(totals, np.bincount(BLOCKS, observed)),
                    model.summary_["targets"][0]["held_out"]["rmse"] / rmse,
                ]
            )
        print_row(name, results)


def series(repeats: int) -> None:
    print("| Series | Days | Monthly totals | Width at six months over that at one day |")
    cases = {
        "Seasons and weather": (0.0, 0.0, 1),
        "And a trend": (0.004, 0.0, 1),
        "And a wandering level": (0.0, 0.1, 1),
        "Eight stations": (0.002, 0.03, 8),
    }
    days = np.arange(1280)
    for name, (slope, wander, stations) in cases.items():
        results = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            shocks = rng.normal(size=(3, stations, len(days)))
            weather = lfilter([0.5], [1, -0.8], shocks[0, 0] + 0.5 * shocks[1])
            values = 3 * np.sin(2 * np.pi * days / 365.25) + slope * days + weather
            values += wander * shocks[2].cumsum(axis=1) + rng.normal(0, 2, (stations, 1))
            y, day = rng.normal(values, 0.3).ravel(), np.tile(days, stations)
            X = pl.DataFrame({"date": np.datetime64("2020-01-01") + day})
            if stations > 1:
                X = X.with_columns(station=np.repeat(list("ABCDEFGH"), len(days)))
            past, month = day < 1100, (day - 1100) // 30 + 6 * np.arange(stations).repeat(len(days))
            model = ELMRegressor(time="date", effort="quick", random_state=seed)
            model.fit(X.filter(past), y[past])
            predicted = model.predict_distribution(X.filter(~past))
            totals = model.predict_total(X.filter(~past), by=month[~past])
            sums = np.bincount(month[~past], y[~past])
            results.append(
                [
                    held(predicted, y[~past]),
                    held(totals, sums),
                    predicted.std[179] / predicted.std[0],
                ]
            )
        print_row(name, results)


def networks(repeats: int) -> None:
    print("| Case | Days at new stations | Their monthly totals | RMSE over the values' std |")
    station, day = np.indices((45, 60)).reshape(2, -1)
    results, known = [], station < 30
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        places = rng.random((45, 2))
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        shocks = np.linalg.cholesky(np.exp(-distances / 0.4)) @ rng.normal(size=(45, 61))
        values = 0.7 * shocks[:, :1] + lfilter([0.7], [1, -0.7], shocks[:, 1:])
        y = rng.normal(values, 0.2).ravel()
        X = pl.DataFrame(places[station], schema=["x", "y"])
        X = X.with_columns(date=np.datetime64("2020-01-01") + day)
        model = ELMRegressor(coordinates=("x", "y"), effort="quick", random_state=seed)
        model.fit(X.filter(known), y[known])
        new, y, month = X.filter(~known), y[~known], (2 * station + day // 30 - 60)[~known]
        predicted, totals = model.predict_distribution(new), model.predict_total(new, by=month)
        rmse = np.sqrt(np.mean((predicted.mean - y) ** 2))
        results.append([held(predicted, y), held(totals, np.bincount(month, y)), rmse / y.std()])
    print_row("30 stations for 60 days", results)


def known_errors(repeats: int) -> None:
    print("| Case | RMSE with y_std over that without | True function held |")
    results = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X, std = rng.random((1400, 2)), np.tile([0.05, 1.5], 200)
        truth = np.sin(5 * X[:, 0]) + X[:, 1] ** 2
        y, model = rng.normal(truth[:400], std), ELMRegressor(random_state=seed)
        plain = model.fit(X[:400], y).predict(X[400:])
        predicted = model.fit(X[:400], y, y_std=std).predict_distribution(X[400:])
        ratio = np.linalg.norm(predicted.mean - truth[400:]) / np.linalg.norm(plain - truth[400:])
        results.append([float(ratio), held(predicted, truth[400:], "confidence")])
    print_row("Half the rows are 30 times as noisy", results)


def limits(repeats: int) -> None:
    print("| Case | Median's error, from half the limit up | With limits as values | Held |")
    results = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X = rng.random((1600, 2))
        median = np.exp(3 * X[:, 0] + 0.5 * np.sin(4 * X[:, 1]))
        y = median * rng.lognormal(0, 0.4, len(X))
        limit = np.quantile(y, 0.4)
        bands = np.digitize(median[600:], limit * np.array([0.5, 0.7, 1, 2]))
        errors = []
        for censored in (None, -1 * (y[:600] < limit)):
            model = ELMRegressor(random_state=seed).fit(
                X[:600], y[:600].clip(limit), censored=censored
            )
            predicted = model.predict_distribution(X[600:])
            ratio = predicted.quantile(0.5) / median[600:]
            errors.append(max(np.abs(ratio[bands == band] - 1).mean() for band in range(1, 5)))
        results.append([*errors[::-1], held(predicted, y[600:])])
    print_row("Four values in ten are under the limit", results)


def large(repeats: int) -> None:
    rng = np.random.default_rng(0)
    field, X = matern_field(rng, 0.02, 2.5), rng.random((220_000, 2))
    y, start = rng.normal(field(X), 0.2), time.process_time()
    model = ELMRegressor(coordinates=(0, 1), random_state=0).fit(X[:200_000], y[:200_000])
    fitted = time.process_time()
    predicted = model.predict_distribution(X[200_000:])
    rmse = np.sqrt(np.mean((predicted.mean - y[200_000:]) ** 2))
    print(
        f"200,000 sites: {fitted - start:.0f} CPU seconds to fit, "
        f"{(time.process_time() - fitted) * 50:.0f} µs a row to predict, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB at most, "
        f"RMSE {rmse / 0.2:.3f} times the noise, coverage {held(predicted, y[200_000:]):.3f}"
    )


def main() -> None:
    parts = {
        "large": large,
        "fields": fields,
        "series": series,
        "networks": networks,
        "errors": known_errors,
        "limits": limits,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(parts))
    parser.add_argument("--repeats", type=int, default=12)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
