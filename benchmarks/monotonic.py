"""Monotonic fits of real data, against LightGBM's defaults under the same constraints.

python benchmarks/monotonic.py DATA_FOLDER [--splits 3] [--seed 0]

The folder is that of accuracy.py. A wrong step is a test row whose prediction goes against a
constraint when that input grows by a tenth of its standard deviation.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from lightgbm import LGBMRegressor
from scipy.stats import gmean

from elmvar import ELMRegressor
from elmvar.metrics import coverage

CONSTRAINTS = {
    "concrete": {"cement": 1, "water": -1},
    "power": {"ambient_temperature": -1},
    "miami": {"LND_SQFOOT": 1, "TOT_LVG_AREA": 1},
}


def run_split(
    table: pl.DataFrame, test_rows: list[int], constraints: dict[str, int], seed: int
) -> list[float]:
    """Our RMSE, LightGBM's, our coverage and our wrong steps."""
    X, y = table[:, :-1].to_numpy().astype(float), table[:, -1].to_numpy().astype(float)
    signs = [constraints.get(name, 0) for name in table.columns[:-1]]
    assert np.count_nonzero(signs) == len(constraints)
    test = np.isin(np.arange(len(y)), test_rows)
    model = ELMRegressor(monotonic_cst=signs, random_state=seed, n_jobs=1).fit(X[~test], y[~test])
    peer = LGBMRegressor(monotone_constraints=signs, n_jobs=1, verbose=-1).fit(X[~test], y[~test])
    found, steps = model.predict_distribution(X[test]), np.diag(signs * X.std(axis=0) / 10)
    wrong = sum(np.sum(model.predict(X[test] + s) < found.mean) for s in steps if s.any())
    errors = np.array([found.mean, peer.predict(X[test])]) - y[test]
    return [*np.sqrt(np.mean(errors**2, axis=1)), coverage(y[test], *found.interval(0.9)), wrong]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Set | Splits | RMSE over LightGBM's | Coverage | Wrong steps |\n" + "|---" * 5 + "|")
    ratios = []
    for name, constraints in CONSTRAINTS.items():
        table = pl.read_csv(arguments.folder / f"{name}.csv", infer_schema_length=None)
        splits = json.loads((arguments.folder / "splits" / f"{name}.json").read_text())
        runs = [
            run_split(table, s, constraints, arguments.seed) for s in splits[: arguments.splits]
        ]
        ours, theirs, covered, wrong = np.mean(runs, axis=0)
        ratios.append(ours / theirs)
        print(
            f"| {name} | {len(runs)} | {ratios[-1]:.3f} | {covered:.3f} | {wrong:g} |", flush=True
        )
    print(f"| Geometric mean | | {gmean(ratios):.3f} | | |")


if __name__ == "__main__":
    main()
