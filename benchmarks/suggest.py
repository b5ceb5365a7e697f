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
from simulators import Floats, branin, franke, friedman

from elmvar import ELMRegressor, suggest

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


def waves(X: Floats) -> Floats:
    return np.asarray(np.sin(7 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 0])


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
        return ELMRegressor(effort="quick", random_state=self.seed).fit(self.X, self.y)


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


def outcome(problem: Problem, strategy: Callable[[Campaign], Positions], seed: int) -> Floats:
    """The final RMSE, and the share of the picks' values in the outer tenth of their ranges.

    For one seed, every strategy has the same candidates, start and noise.
    """
    rng = np.random.default_rng(seed)
    X = problem.candidates(rng)
    y = problem.function(X) + problem.noise_std * rng.normal(size=len(X))
    measured = np.arange(len(X)) < START
    for _ in range(ROUNDS):
        picks = strategy(Campaign(X[measured], y[measured], X[~measured], seed))
        measured[np.flatnonzero(~measured)[picks]] = True
    model = Campaign(X[measured], y[measured], X[~measured], seed).model()
    even = qmc.Sobol(problem.n_inputs, seed=0).random(2048)
    rmse = np.sqrt(np.mean((model.predict(even) - problem.function(even)) ** 2))
    return np.array([rmse, np.mean(np.abs(X[START:][measured[START:]] - 0.5) > 0.45)])


def print_accuracy(n_seeds: int) -> None:
    """Geometric means of paired ratios, with their standard errors."""
    print(
        "| Simulated problem | RMSE with `suggest` | On the border | " + " | ".join(RIVALS) + " |"
    )
    print("|---" * (3 + len(RIVALS)) + "|")
    overall = []
    for problem in PROBLEMS:
        rmses, border = np.transpose([outcome(problem, by_suggest, s) for s in range(n_seeds)])
        ours = np.log(rmses)
        gaps = [
            ours - np.log([outcome(problem, rival, seed)[0] for seed in range(n_seeds)])
            for rival in RIVALS.values()
        ]
        overall.append([gap.mean() for gap in gaps])
        cells = [f"{border.mean():.0%}"]
        cells += [_ratio(gap.mean(), gap.std(ddof=1) / np.sqrt(len(gap))) for gap in gaps]
        print(f"| {problem.name} | {np.exp(ours.mean()):.3g} | {' | '.join(cells)} |", flush=True)
    cells = [f"{ratio:.2f}" for ratio in np.exp(np.mean(overall, axis=0))]
    print(f"| Geometric mean | | | {' | '.join(cells)} |")


def _ratio(log: float, error: float) -> str:
    return f"{np.exp(log):.2f} ± {np.exp(log) * error:.2f}"


def print_speed() -> None:
    print("| Candidates | Inputs | Suggestions | CPU seconds |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    X = rng.random((200, 8))
    model = ELMRegressor(random_state=0).fit(X, friedman(X))
    for n_candidates, n in (
        (5000, 250),
        (5000, 1000),
        (5000, 2000),
        (100_000, 10),
        (1_000_000, 10),
    ):
        candidates = rng.random((n_candidates, 8))
        start = time.process_time()
        suggest(model, candidates, n)
        print(f"| {n_candidates:,} | 8 | {n} | {time.process_time() - start:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=4, help="campaigns per problem; at least 2")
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
