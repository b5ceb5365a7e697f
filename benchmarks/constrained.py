"""Compare `propose` under constraints, and for two aims, with scikit-learn's Gaussian processes.

python benchmarks/constrained.py
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Memory
from scipy.stats import gmean, norm, qmc
from simulators import Floats, branin, currin
from surrogate import maximiser, process
from threadpoolctl import threadpool_limits

import elmvar

START, SQUARE = 8, [(0.0, 1.0)] * 2
TOY_MINIMUM = 0.599788  # the least x₁ + x₂ that is feasible
LIMITS = np.array([18.0, 6.0])
LEAST_REGRET = 1e-5


def toy(X: Floats) -> Floats:
    """The cost and two constraints, which must not be positive, of Gramacy and others (2016)."""
    a, b = X.T
    wavy = 1.5 - a - 2 * b - 0.5 * np.sin(2 * np.pi * (a**2 - 2 * b))
    return np.column_stack([a + b, wavy, a**2 + b**2 - 1.5])


def rivals(X: Floats) -> Floats:
    return np.column_stack([branin(X), currin(X)])


def staircase(Y: Floats) -> tuple[Floats, Floats]:
    """The right edge and the height of each strip that the runs leave open below the limits."""
    inside = Y[(Y < LIMITS).all(axis=1)]
    first, second = inside[np.argsort(inside[:, 0])].T
    return np.append(first, LIMITS[0]), np.minimum.accumulate(np.append(LIMITS[1], second))


def hypervolume(Y: Floats) -> float:
    edges, heights = staircase(Y)
    return float(np.diff(edges) @ (LIMITS[1] - heights[1:]))


def improvement(best: Floats, mean: Floats, std: Floats) -> Floats:
    z = (best - mean) / std
    return std * (z * norm.cdf(z) + norm.pdf(z))


def toy_criterion(Y: Floats, means: Floats, stds: Floats) -> Floats:
    """Expected improvement times the chance of feasibility; only that chance, until a run is."""
    chance, feasible = norm.cdf(-means[1:] / stds[1:]).prod(axis=0), (Y[:, 1:] <= 0).all(axis=1)
    return chance * (improvement(Y[feasible, 0].min(), means[0], stds[0]) if feasible.any() else 1)


def volume_criterion(Y: Floats, means: Floats, stds: Floats) -> Floats:
    """The exact expected improvement of the hypervolume, strip by strip."""
    edges, heights = staircase(Y)
    widths = np.diff(improvement(edges[:, None], means[0], stds[0]), axis=0, prepend=0)
    return np.sum(widths * improvement(heights[:, None], means[1], stds[1]), axis=0)


def their_step(X: Floats, Y: Floats, seed: int, criterion: Callable[..., Floats]) -> Floats:
    models = [process(X, y, seed, restarts=1) for y in Y.T]

    def value(points: Floats) -> Floats:
        means, stds = np.swapaxes([m.predict(points, return_std=True) for m in models], 0, 1)
        return criterion(Y, means, stds.clip(1e-12))

    return maximiser(value, X.shape, seed)


def our_step(X: Floats, Y: Floats, seed: int, aim: dict[str, Any]) -> Floats:
    model = elmvar.ELMRegressor(noise="none", random_state=seed).fit(X, Y)
    return elmvar.propose(model, SQUARE, random_state=1000 * seed + len(X), **aim)


def campaign(function: Any, n_runs: int, seed: int, step: Any, aim: Any) -> Floats:
    X = qmc.LatinHypercube(2, seed=seed).random(START)
    while len(X) < n_runs:
        X = np.vstack([X, step(X, function(X), seed, aim)])
    return np.asarray(function(X))


def regret(seed: int, ours: bool) -> float:
    aim = {"goal": "minimize", "constraints": {1: (None, 0), 2: (None, 0)}}
    Y = campaign(toy, 28, seed, *((our_step, aim) if ours else (their_step, toy_criterion)))
    return max(Y[(Y[:, 1:] <= 0).all(axis=1), 0].min(initial=2) - TOY_MINIMUM, LEAST_REGRET)


def missing_volume(seed: int, ours: bool) -> float:
    """As a share of the hypervolume of a million random runs."""
    aim = {
        "goal": {0: "minimize", 1: "minimize"},
        "constraints": {0: (None, LIMITS[0]), 1: (None, LIMITS[1])},
    }
    Y = campaign(rivals, 32, seed, *((our_step, aim) if ours else (their_step, volume_criterion)))
    X = np.random.default_rng(0).uniform(-0.05, 1.05, (10**6, 2)).clip(0, 1)
    return 1 - hypervolume(Y) / hypervolume(rivals(X))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--cache", help="a folder that keeps the processes' scores")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    warnings.simplefilter("ignore")  # both libraries remark on the first, small fits
    print("| Simulated problem | elmvar | The processes | Seeds won |\n|---|---|---|---|")
    with threadpool_limits(1):
        for name, score in (("Toy: regret", regret), ("Two aims: volume missed", missing_volume)):
            ours = np.array([score(seed, True) for seed in seeds])
            theirs = [Memory(arguments.cache, verbose=0).cache(score)(s, False) for s in seeds]
            cells = (
                f"{gmean(ours):.2g} | {gmean(theirs):.2g} | {sum(ours <= theirs)} of {len(ours)}"
            )
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
