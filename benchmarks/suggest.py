"""Compare `suggest` with other ways to pick five rounds of ten, on simulated problems.

python benchmarks/suggest.py
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from elmvar import ELMRegressor, suggest

Floats: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.intp]

START, ROUNDS, BATCH, CANDIDATES = 20, 5, 10, 4000


@dataclass(frozen=True)
class Problem:
    """A function on the unit cube."""

    name: str
    function: Callable[[Floats], Floats]
    n_inputs: int
    noise_std: float
    clustered: bool = False

    def candidates(self, rng: np.random.Generator) -> Floats:
        """Even, or with 95% in three tight clusters."""
        X = rng.random((CANDIDATES, self.n_inputs))
        if self.clustered:
            centres = rng.uniform(0.15, 0.85, (3, self.n_inputs))
            crowded = rng.random(CANDIDATES) < 0.95
            near = rng.normal(centres[rng.integers(3, size=CANDIDATES)], 0.03)
            X[crowded] = near[crowded].clip(0, 1)
        return X


def franke(X: Floats) -> Floats:
    x, y = 9 * X[:, 0], 9 * X[:, 1]
    return np.asarray(
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def branin(X: Floats) -> Floats:
    x, y = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return np.asarray(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10)


def waves(X: Floats) -> Floats:
    return np.asarray(np.sin(7 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 0])


def friedman(X: Floats) -> Floats:
    a, b, c, d, e = X.T[:5]
    return np.asarray(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)


PROBLEMS = (
    Problem("Waves, 2 inputs, clustered candidates", waves, 2, 0.02, clustered=True),
    Problem("Franke, 2 inputs and 4 irrelevant ones", franke, 6, 0.01),
    Problem("Branin, 2 inputs, no noise", branin, 2, 0.0),
    Problem("Friedman, 5 inputs", friedman, 5, 0.2),
)


@dataclass(frozen=True)
class Campaign:
    """What is known before a round."""

    X: Floats
    y: Floats
    candidates: Floats
    seed: int

    def model(self) -> ELMRegressor:
        return ELMRegressor(random_state=self.seed).fit(self.X, self.y)


def by_suggest(known: Campaign) -> Positions:
    return np.asarray(suggest(known.model(), known.candidates, BATCH))


def at_random(known: Campaign) -> Positions:
    rng = np.random.default_rng([known.seed, len(known.X)])
    return rng.choice(len(known.candidates), BATCH, replace=False)


def top_variance(known: Campaign) -> Positions:
    found = known.model().predict_distribution(known.candidates)
    return np.argsort(-(found.model_variance + found.bias_variance))[:BATCH]


def farthest_point(known: Campaign) -> Positions:
    nearest, picks = cdist(known.candidates, known.X).min(axis=1), []
    for _ in range(BATCH):
        picks.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, cdist(known.candidates, known.candidates[picks[-1:]])[:, 0])
    return np.array(picks)


RIVALS: dict[str, Callable[[Campaign], Positions]] = {
    "÷ random": at_random,
    "÷ top variance": top_variance,
    "÷ farthest point": farthest_point,
}


def final_rmse(problem: Problem, strategy: Callable[[Campaign], Positions], seed: int) -> float:
    """For one seed, every strategy has the same candidates, start and noise."""
    rng = np.random.default_rng(seed)
    X = problem.candidates(rng)
    y = problem.function(X) + problem.noise_std * rng.normal(size=len(X))
    measured = np.arange(len(X)) < START
    for _ in range(ROUNDS):
        picks = strategy(Campaign(X[measured], y[measured], X[~measured], seed))
        measured[np.flatnonzero(~measured)[picks]] = True
    model = Campaign(X[measured], y[measured], X[~measured], seed).model()
    even = qmc.Sobol(problem.n_inputs, seed=0).random(2048)
    return float(np.sqrt(np.mean((model.predict(even) - problem.function(even)) ** 2)))


def print_accuracy(n_seeds: int) -> None:
    """Geometric means of paired ratios, with their standard errors."""
    print("| Simulated problem | RMSE with `suggest` | " + " | ".join(RIVALS) + " |")
    print("|---" * (2 + len(RIVALS)) + "|")
    overall = []
    for problem in PROBLEMS:
        ours = np.log([final_rmse(problem, by_suggest, seed) for seed in range(n_seeds)])
        gaps = [
            ours - np.log([final_rmse(problem, rival, seed) for seed in range(n_seeds)])
            for rival in RIVALS.values()
        ]
        overall.append([gap.mean() for gap in gaps])
        cells = [_ratio(gap.mean(), gap.std(ddof=1) / np.sqrt(len(gap))) for gap in gaps]
        print(f"| {problem.name} | {np.exp(ours.mean()):.3g} | {' | '.join(cells)} |", flush=True)
    cells = [f"{ratio:.2f}" for ratio in np.exp(np.mean(overall, axis=0))]
    print(f"| Geometric mean | | {' | '.join(cells)} |")


def _ratio(log: float, error: float) -> str:
    return f"{np.exp(log):.2f} ± {np.exp(log) * error:.2f}"


def print_speed() -> None:
    print("| Candidates | Inputs | Suggestions | Seconds |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    X = rng.random((200, 8))
    model = ELMRegressor(random_state=0).fit(X, friedman(X))
    for n_candidates, n in ((100_000, 10), (100_000, 100), (1_000_000, 10)):
        candidates = rng.random((n_candidates, 8))
        start = time.perf_counter()
        suggest(model, candidates, n)
        print(f"| {n_candidates:,} | 8 | {n} | {time.perf_counter() - start:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=24, help="campaigns per problem; at least 2")
    parser.add_argument("--only", choices=("accuracy", "speed"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # the first fits have few rows, and say so
    if arguments.only != "speed":
        print_accuracy(arguments.seeds)
        print()
    if arguments.only != "accuracy":
        print_speed()


if __name__ == "__main__":
    main()
