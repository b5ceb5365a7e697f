"""Measure the default ``max_slope`` of each activation, on simulated functions of 1 to 10 inputs.

    python benchmarks/slopes.py

ReLU and hard-limit are left out: the slope only scales the first, and does not change the second.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from elmvar import ClassicELM, datasets, init

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

ACTIVATIONS = ("sigmoid", "tanh", "gaussian", "triangular", "sine", "multiquadric")
SLOPES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50)
INPUTS = (1, 2, 3, 5, 10)
ROWS = (300, 2000)
MEMBERS, NEURONS, TEST_ROWS = 4, 100, 1000
NOISE = 0.1  # its standard deviation, as a share of the function's


def functions(d: int, rng: np.random.Generator) -> Iterator[Function]:
    """Random functions on [0, 1]ᵈ whose inputs matter less and less, and the papers' two."""
    relevance = 1 / np.arange(1, d + 1)
    centre, phases = rng.uniform(0.25, 0.75, d), rng.uniform(0, 2 * np.pi, d)
    yield lambda X: np.sin(8 * X @ relevance / np.linalg.norm(relevance) + phases[0])  # a wave
    yield lambda X: np.exp(-16 * (X - centre) ** 2 @ relevance**2)  # a peak
    yield lambda X: np.abs(X - centre) @ relevance  # kinks
    if d == 1:
        yield datasets.dudek(1).function
    if d >= 5:
        yield lambda X: datasets.experiment_b(1).function(X[:, :5])


def cases(rng: np.random.Generator) -> Iterator[tuple[datasets.Simulated, Array]]:
    """Training data, and test inputs."""
    for d, n in product(INPUTS, ROWS):
        for function in functions(d, rng):
            X_test = rng.random((TEST_ROWS, d))
            noise = (NOISE * function(X_test).std()) ** 2
            yield datasets.simulate(rng.random((n, d)), function, noise, random_state=rng), X_test


def error(activation: str, slope: float, data: datasets.Simulated, X_test: Array) -> float:
    """The ensemble's RMSE against the true function."""
    # Members are fitted one by one because a single homoskedastic one needs no variance pass.
    model = ClassicELM(
        1,
        NEURONS,
        activation=activation,
        init=init.ActivationAware(slope),
        variance="homoskedastic",
    )
    members = [
        model.set_params(random_state=seed).fit(data.X, data.y).predict(X_test)
        for seed in range(MEMBERS)
    ]
    return float(np.sqrt(np.mean((np.mean(members, axis=0) - data.function(X_test)) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    seeds = parser.parse_args().seeds
    problems = [case for seed in seeds for case in cases(np.random.default_rng(seed))]
    runs = list(product(ACTIVATIONS, SLOPES, problems))
    shown = track(runs, "Fitting", console=Console(stderr=True))
    errors = np.array([error(activation, slope, *problem) for activation, slope, problem in shown])
    errors = errors.reshape(len(ACTIVATIONS), len(SLOPES), len(problems))
    losses = np.log(errors / errors.min(axis=1, keepdims=True))
    inputs = np.array([X_test.shape[1] for _, X_test in problems])

    for title, chosen in (("One input", inputs == 1), ("Several inputs", inputs > 1)):
        print(f"\n{title}: RMSE over that of the best A, geometric mean of {chosen.sum()} cases")
        print("\n| Activation |", " | ".join(f"A = {slope}" for slope in SLOPES), "|")
        print("|---" * (len(SLOPES) + 1) + "|")
        for activation, loss in zip(ACTIVATIONS, losses[..., chosen].mean(axis=2), strict=True):
            cells = [f"{ratio:.2f}" for ratio in np.exp(loss)]
            cells[loss.argmin()] = f"**{cells[loss.argmin()]}**"
            print(f"| {activation} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
