"""ELMRegressor's RMSE over TabPFN-3's published one, on the first split of TabArena's tasks.

python benchmarks/tabarena.py DATA_FOLDER/tabarena [--effort normal] [--seed 0]

The folder holds NAME.train.csv.gz and NAME.test.csv.gz with the target last, and published.csv.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import gmean

from elmvar import ELMRegressor
from elmvar.metrics import coverage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    published = pl.read_csv(arguments.folder / "published.csv")
    print("| Task | Training rows | RMSE over TabPFN-3's | Coverage | Local kernel's weight |")
    print("|---" * 5 + "|")
    ratios = []
    for name, _, theirs, _ in published.filter(method="TA-TABPFN-3 (default)").iter_rows():
        train, test = (
            pl.read_csv(arguments.folder / f"{name}.{part}.csv.gz", infer_schema_length=None)
            for part in ("train", "test")
        )
        model = ELMRegressor(effort=arguments.effort, random_state=arguments.seed, n_jobs=1)
        found = model.fit(train[:, :-1], train[:, -1]).predict_distribution(test[:, :-1])
        y, chosen = test[:, -1].to_numpy(), model.summary_["targets"][0]["chosen"]
        local = sum(f["weight"] for f in chosen["families"] if f["name"] == "local kernel")
        ratios.append(np.sqrt(np.mean((found.mean - y) ** 2)) / theirs)
        covered = coverage(y, *found.interval(0.9))
        print(f"| {name} | {len(train):,} | {ratios[-1]:.3f} | {covered:.3f} | {local:.2f} |")
    print(f"| Geometric mean | | {gmean(ratios):.3f} | | |")


if __name__ == "__main__":
    main()
