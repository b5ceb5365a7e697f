"""Sobol indices from a simulator's runs, against those that are known in closed form.

Each seed draws a Latin hypercube of runs. `elmvar.sensitivity` is set beside the same analysis of
scikit-learn's Gaussian process (Matérn 5/2, a length scale for each input), by SciPy.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc, sobol_indices, uniform
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from elmvar import ELMRegressor, sensitivity

G_DAMPING = np.array([0, 1, 4.5, 9, 99, 99])


class Simulator(NamedTuple):
    """A function on the unit cube, with its first-order and total indices, (2, d)."""

    function: Callable[[np.ndarray], np.ndarray]
    indices: np.ndarray


def ishigami(a: float = 7, b: float = 0.1) -> Simulator:
    def function(unit: np.ndarray) -> np.ndarray:
        x1, x2, x3 = np.pi * (2 * unit.T - 1)
        return np.sin(x1) * (1 + b * x3**4) + a * np.sin(x2) ** 2

    v1, v2, v13 = (1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 8 * b**2 * np.pi**8 / 225
    return Simulator(function, np.array([[v1, v2, 0], [v1 + v13, v2, v13]]) / (v1 + v2 + v13))


def g_function() -> Simulator:
    """Sobol's product, which has a kink in every input."""

    def function(unit: np.ndarray) -> np.ndarray:
        return np.prod((np.abs(4 * unit - 2) + G_DAMPING) / (1 + G_DAMPING), axis=1)

    alone = 1 / (3 * (1 + G_DAMPING) ** 2)
    whole = np.prod(1 + alone)
    return Simulator(function, np.array([alone, alone * whole / (1 + alone)]) / (whole - 1))


# The simulator, the runs, and the noise's standard deviation over the function's.
CASES = {
    "Ishigami": (ishigami(), 300, 0.0),
    "Ishigami, few runs": (ishigami(), 60, 0.0),
    "Ishigami, noisy": (ishigami(), 300, 0.3),
    "g-function": (g_function(), 300, 0.0),
}


def by_process(X: np.ndarray, y: np.ndarray, noise_variance: float, seed: int) -> np.ndarray:
    """The process is told the noise."""
    kernel = ConstantKernel() * Matern(np.full(X.shape[1], 0.3), (0.03, 100), nu=2.5)
    process = GaussianProcessRegressor(kernel, alpha=noise_variance + 1e-8, normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process.fit(X, y)
    inputs = [uniform()] * X.shape[1]
    found = sobol_indices(func=lambda x: process.predict(x.T), n=8192, dists=inputs, rng=seed)
    return np.array([found.first_order, found.total_order])


def trial(simulator: Simulator, n_runs: int, noise: float, seed: int) -> list[float]:
    """Our largest error, the process's, and our intervals' coverage and mean width."""
    rng, n_inputs = np.random.default_rng(seed), simulator.indices.shape[1]
    X = qmc.LatinHypercube(n_inputs, seed=rng).random(n_runs)
    y = simulator.function(X)
    y = y + noise * y.std() * rng.normal(size=n_runs)
    model = ELMRegressor(noise="auto" if noise else "none", random_state=seed).fit(X, y)
    found = sensitivity(model, [(0, 1)] * n_inputs, random_state=seed)
    truth = simulator.indices
    lower, upper = np.stack([found.first_order_interval, found.total_interval], axis=1)
    return [
        np.abs([found.first_order, found.total] - truth).max(),
        np.abs(by_process(X, y, noise**2 / (1 + noise**2), seed) - truth).max(),
        np.mean((lower <= truth) & (truth <= upper)),
        np.mean(upper - lower),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print("| Function | Runs | Error | Worst seed | The process's | 90% coverage | Width |")
    print("|---|---|---|---|---|---|---|")
    for name, (simulator, n_runs, noise) in CASES.items():
        ours, peer, held, width = np.transpose([trial(simulator, n_runs, noise, s) for s in seeds])
        print(
            f"| {name} | {n_runs} | {ours.mean():.3f} | {ours.max():.3f} | {peer.mean():.3f} "
            f"| {held.mean():.2f} | {width.mean():.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
