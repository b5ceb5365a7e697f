"""What several targets gain from each other, and whether their intervals and joint draws hold.

python benchmarks/targets.py --meuse meuse_metals.csv
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.stats import qmc
from simulators import branin

from elmvar import ELMRegressor

Floats: TypeAlias = NDArray[np.float64]
Scores: TypeAlias = dict[str, float]


def borrowing(
    X: Floats, y: Floats, tests: dict[str, tuple[Floats, Floats]], **given: Any
) -> Scores:
    """The first target's mean absolute error over that of a fit to it alone, and 90% coverage."""
    measured, scores = ~np.isnan(y[:, 0]), {}
    alone = ELMRegressor(random_state=0, **given).fit(X[measured], y[measured, 0])
    model = ELMRegressor(random_state=0, **given).fit(X, y)
    for name, (rows, truth) in tests.items():
        found = model.predict_distribution(rows)
        lower, upper = (bound[:, 0] for bound in found.interval(0.9))
        errors = np.abs([found.mean[:, 0] - truth, alone.predict(rows) - truth]).mean(axis=1)
        scores[f"error {name}"] = errors[0] / errors[1]
        scores[f"coverage {name}"] = np.mean((lower <= truth) & (truth <= upper))
    return scores


def meuse(path: Path, rng: np.random.Generator) -> Scores:
    """Lead at a third of the sites, and zinc and copper at all but 25, which are new places."""
    table = pl.read_csv(path).select("x", "y", "lead", "zinc", "copper").to_numpy()
    table, third = rng.permutation(table), len(table) // 3
    X, y = table[:, :2], table[:, 2:].copy()
    y[third:, 0] = np.nan
    scores = borrowing(X, y, {"at the sites": (X[third:], table[third:, 2])}, coordinates=(0, 1))
    new = {"at new places": (X[-25:], table[-25:, 2])}
    return scores | borrowing(X[:-25], y[:-25], new, coordinates=(0, 1))


def coarse_runs(rng: np.random.Generator) -> Scores:
    """12 fine runs of Branin's function, and 60 of a coarse version elsewhere."""
    X = np.vstack([qmc.LatinHypercube(2, seed=rng).random(n) for n in (12, 60)])
    coarse = 0.7 * branin(X + 0.01) + 30 * X[:, 0] - 20 * X[:, 1] ** 2 + 15
    fine, new = np.arange(72) < 12, rng.random((500, 2))
    y = np.column_stack([np.where(fine, branin(X), np.nan), np.where(fine, np.nan, coarse)])
    return borrowing(X, y, {"at new inputs": (new, branin(new))}, noise="none")


def pair(n: int, correlation: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Two targets of different inputs, whose noise has that correlation."""
    X = rng.random((n, 3))
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    return X, np.column_stack([3 * X[:, 0] + np.sin(5 * X[:, 1]), 2 * X[:, 2]]) + 0.5 * noise


def gaps(correlation: float, share: float, rng: np.random.Generator) -> Scores:
    """Of 600 rows, 150 have the first target and that ``share`` has the second."""
    (X, whole), (new, truth) = pair(600, correlation, rng), pair(1000, correlation, rng)
    y, second = whole.copy(), rng.random(600) < share
    y[150:, 0], y[~second, 1], second[:150] = np.nan, np.nan, False
    tests = {"where measured": (X[second], whole[second, 0]), "at new rows": (new, truth[:, 0])}
    return borrowing(X, y, tests, effort="quick")


def sums(correlation: float, rng: np.random.Generator) -> Scores:
    """How often the middle 90% of the draws of a sum and of a difference hold it."""
    model = ELMRegressor(effort="quick", random_state=0).fit(*pair(300, correlation, rng))
    new, truth = pair(500, correlation, rng)
    draws, scores = model.sample(new, 400, "prediction", random_state=0), {}
    for name, signs in (("sum", [1, 1]), ("difference", [1, -1])):
        lower, upper = np.quantile(draws @ signs, [0.05, 0.95], axis=0)
        scores[f"{name} held"] = np.mean((lower <= truth @ signs) & (truth @ signs <= upper))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meuse", type=Path, help="a table of x, y, lead, zinc and copper")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--only", default="", help="a part of a case's name")
    given = parser.parse_args()
    cases: dict[str, Callable[[np.random.Generator], Scores]] = {
        **({"meuse": partial(meuse, given.meuse)} if given.meuse else {}),
        "coarse runs": coarse_runs,
        "gaps, correlation 0.9": partial(gaps, 0.9, 1.0),
        "gaps in both, correlation 0.9": partial(gaps, 0.9, 0.6),
        "gaps, unrelated": partial(gaps, 0.0, 1.0),
        "draws, correlation 0.9": partial(sums, 0.9),
    }
    warnings.simplefilter("ignore")
    for name, case in cases.items():
        if given.only in name:
            runs = [case(np.random.default_rng(seed)) for seed in range(given.seeds)]
            print(name)
            for score in runs[0]:
                values = [run[score] for run in runs]
                print(f"  {score}: {np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
