"""ELMClassifier's log loss against calibrated LightGBM and logistic regression.

python benchmarks/classes.py DATA_FOLDER [--splits 5] [--only a,b] [--effort normal]

The folder holds wine_red.csv, grid_stability.csv and power.csv, with the target last. Each set is
cut into five stratified folds, and the figures are means over the first ``--splits`` of them.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cases import Array
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from elmvar import ELMClassifier

CUTS: dict[str, Callable[[Array], Array]] = {
    "wine_red": lambda quality: np.digitize(quality, [5.5, 6.5]),
    "grid_stability": lambda root: (root > 0).astype(int),
    "power": lambda output: np.digitize(output, np.quantile(output, [0.25, 0.5, 0.75])),
}
BUNDLED = {"breast_cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}


def load(name: str, folder: Path) -> tuple[Array, Array]:
    if name in BUNDLED:
        return BUNDLED[name](return_X_y=True)
    table = pl.read_csv(folder / f"{name}.csv", infer_schema_length=None).to_numpy()
    return table[:, :-1], CUTS[name](table[:, -1])


def folds(X: Array, y: Array, count: int) -> list[tuple[Array, Array]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))[:count]


def peers() -> dict[str, list[Any]]:
    """Each peer is credited with the better of its variants, in hindsight."""
    from lightgbm import LGBMClassifier

    boosted, inner = (
        LGBMClassifier(n_jobs=1, verbose=-1),
        StratifiedKFold(5, shuffle=True, random_state=0),
    )
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    penalties = {"logisticregression__C": np.logspace(-2, 2, 5)}
    return {
        "LightGBM": [
            CalibratedClassifierCV(boosted, method=m, cv=inner) for m in ("sigmoid", "isotonic")
        ],
        "Logistic": [linear, GridSearchCV(linear, penalties, scoring="neg_log_loss", cv=inner)],
    }


def log_loss(model: Any, X: Array, y: Array, train: Array, test: Array) -> float:
    probabilities = model.fit(X[train], y[train]).predict_proba(X[test])
    return float(-np.log(probabilities[np.arange(len(test)), y[test]].clip(1e-15)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--only", default=",".join([*BUNDLED, *CUTS]))
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Set | Classes | Log loss | LightGBM | Logistic | Ratio | 90% sets hold | Their size |")
    print("|---" * 8 + "|")
    for name in arguments.only.split(","):
        X, y = load(name, arguments.folder)
        splits, runs = folds(X, y, arguments.splits), []
        for train, test in splits:
            model = ELMClassifier(effort=arguments.effort, n_jobs=1, random_state=0)
            loss, sets = log_loss(model, X, y, train, test), model.predict_set(X[test], 0.9)
            runs.append([loss, sets[np.arange(len(test)), y[test]].mean(), sets.sum(1).mean()])
        loss, held, size = np.mean(runs, axis=0)
        theirs = [
            min(np.mean([log_loss(peer, X, y, *split) for split in splits]) for peer in variants)
            for variants in peers().values()
        ]
        print(
            f"| {name} | {y.max() + 1} | {loss:.3f} | {theirs[0]:.3f} | {theirs[1]:.3f} "
            f"| {loss / min(theirs):.2f} | {held:.3f} | {size:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
