"""Compare elmvar with scikit-learn's Gaussian process as a surrogate of simulated exact runs.

python benchmarks/surrogate.py
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from joblib import Memory
from scipy.optimize import minimize
from scipy.stats import gmean, norm, qmc
from simulators import ROUGH, SMOOTH, STANDARD, TO_MINIMISE, UNTUNED, Floats, Simulator, hartmann_6
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import threadpool_limits

import elmvar

TEST_POINTS = 2000
BATCH, NOISY_RUNS = 4, 20  # a noisy campaign gets so many more runs
NOISE = 0.05  # of the function's standard deviation
RATIO_FLOOR = 0.5  # so that one large win cannot hide losses
REGRET_FLOOR = 0.01  # smaller regrets count as equal
GROUPS = {"These four": STANDARD, "Smooth": SMOOTH, "Rough": ROUGH, "Untuned": UNTUNED}
WITH_EDGES = [
    each
    for each in (*STANDARD, *SMOOTH, *ROUGH)
    if each.name in ("branin", "franke", "hartmann 3", "oblique kink")
]
IN_BATCHES = [each for each in TO_MINIMISE[:4] if each.n_inputs <= 3]
Step = Callable[[Floats, Floats, int], Floats]


def process(
    X: Floats, y: Floats, seed: int, restarts: int = 2, noisy: bool = False
) -> GaussianProcessRegressor:
    kernel = ConstantKernel() * Matern(np.full(X.shape[1], 0.5), (1e-2, 1e3), nu=2.5)
    kernel = kernel + WhiteKernel(0.01) if noisy else kernel
    return GaussianProcessRegressor(
        kernel, alpha=1e-8, normalize_y=True, n_restarts_optimizer=restarts, random_state=seed
    ).fit(X, y)


def process_step(X: Floats, y: Floats, seed: int, restarts: int = 1) -> Floats:
    return most_improving(process(X, y, seed, restarts), y.min(), seed)


def process_batch(X: Floats, y: Floats, seed: int, noisy: bool) -> Floats:
    """Each run is believed to come out as predicted. The best prediction is the value to beat."""
    model = process(X, y, seed, restarts=1, noisy=noisy)
    kernel, noise = model.kernel_, model.alpha
    if noisy:
        kernel, noise = kernel.k1, kernel.k2.noise_level
    believer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
    y = (y - y.mean()) / y.std()
    for _ in range(BATCH):
        new = most_improving(believer.fit(X, y), believer.predict(X).min(), seed)
        X, y = np.vstack([X, new]), np.append(y, believer.predict(new))
    return X[-BATCH:]


def most_improving(model: GaussianProcessRegressor, best: float, seed: int) -> Floats:
    def improvement(points: Floats) -> Floats:
        mean, std = model.predict(points, return_std=True)
        z = (best - mean) / std.clip(1e-12)
        return std * (z * norm.cdf(z) + norm.pdf(z))

    return maximiser(improvement, model.X_train_.shape, seed)


def maximiser(improvement: Callable[[Floats], Floats], shape: tuple[int, ...], seed: int) -> Floats:
    """From 2,000 random points, and L-BFGS from the best of them. ``shape`` is that of the runs."""
    n, d = shape
    points = np.random.default_rng([seed, n]).random((2000, d))
    values = improvement(points)

    def loss(x: Floats) -> tuple[float, Floats]:
        found = -improvement(x + np.vstack([np.zeros(d), 1e-5 * np.eye(d)])) / (values.max() or 1)
        return found[0], (found[1:] - found[0]) / 1e-5

    return minimize(loss, points[values.argmax()], jac=True, bounds=[(0, 1)] * d).x[None]


def elmvar_step(X: Floats, y: Floats, seed: int) -> Floats:
    model = elmvar.ELMRegressor(noise="none", random_state=seed).fit(X, y)
    space = [(0.0, 1.0)] * X.shape[1]
    return elmvar.propose(model, space, goal="minimize", random_state=1000 * seed + len(y))


def design(simulator: Simulator, seed: int, n_runs: int) -> tuple[Floats, Floats]:
    X = qmc.LatinHypercube(simulator.n_inputs, seed=seed).random(n_runs)
    return X, simulator.function(X)


def scores(simulator: Simulator, seed: int, ours: bool) -> tuple[float, float]:
    """RMSE, and the coverage of the 90% band, at random points."""
    X, y = design(simulator, seed, simulator.n_runs)
    points = np.random.default_rng([seed, 1]).random((TEST_POINTS, simulator.n_inputs))
    truth = simulator.function(points)
    if ours:
        model = elmvar.ELMRegressor(noise="none", random_state=seed).fit(X, y)
        found = model.predict_distribution(points)
        mean, (lower, upper) = found.mean, found.interval(0.9, kind="confidence")
    else:
        mean, std = process(X, y, seed).predict(points, return_std=True)
        lower, upper = norm.interval(0.9, mean, std.clip(1e-300))
    return np.sqrt(np.mean((mean - truth) ** 2)), np.mean((lower <= truth) & (truth <= upper))


def regret(simulator: Simulator, seed: int, ours: bool) -> float:
    """Of the best run, after a Latin hypercube of 2d + 4 runs and then one run at a time."""
    X, y = design(simulator, seed, 2 * simulator.n_inputs + 4)
    while len(y) < simulator.n_runs:
        new = (elmvar_step if ours else process_step)(X, y, seed)
        X, y = np.vstack([X, new]), np.append(y, simulator.function(new))
    return float(y.min() - simulator.minimum)


def batch_regret(simulator: Simulator, seed: int, ours: bool, noisy: bool) -> float:
    """The same in batches. With noise, the run with the best prediction is taken at the end."""
    rng, space = np.random.default_rng([seed, 3]), [(0.0, 1.0)] * simulator.n_inputs
    std = noisy * NOISE * design(simulator, 0, TEST_POINTS)[1].std()
    X, y = design(simulator, seed, 2 * simulator.n_inputs + 4)
    y = y + std * rng.normal(size=len(y))
    model = elmvar.ELMRegressor(noise="auto" if noisy else "none", random_state=seed)
    while len(y) < simulator.n_runs + noisy * NOISY_RUNS:
        if ours:
            new = elmvar.propose(
                model.fit(X, y), space, BATCH, goal="minimize", random_state=len(y)
            )
        else:
            new = process_batch(X, y, seed, noisy)
        X, y = (
            np.vstack([X, new]),
            np.append(y, simulator.function(new) + std * rng.normal(size=BATCH)),
        )
    if noisy:
        y = (model.fit(X, y) if ours else process(X, y, seed, noisy=True)).predict(X)
    return float(simulator.function(X)[y.argmin()] - simulator.minimum)


def misplaced(simulator: Simulator, seed: int, method: str) -> float:
    """The share of the space put on the wrong side of the function's lower quintile."""
    rng, space = np.random.default_rng([seed, 2]), [(0.0, 1.0)] * simulator.n_inputs
    points = rng.random((5 * TEST_POINTS, simulator.n_inputs))
    truth, n_runs = simulator.function(points), 10 * simulator.n_inputs + 10
    level = float(np.quantile(truth, 0.2))
    X, y = design(simulator, seed, n_runs if method == "even" else n_runs // 2)

    def fit() -> elmvar.ELMRegressor | GaussianProcessRegressor:
        if method == "straddle":
            return process(X, y, seed, restarts=1)
        return elmvar.ELMRegressor(noise="none", random_state=seed).fit(X, y)

    while len(y) < n_runs:
        if method == "straddle":
            pool = rng.random((TEST_POINTS, simulator.n_inputs))
            mean, std = fit().predict(pool, return_std=True)
            new = pool[[np.argmax(1.96 * std - np.abs(mean - level))]]
        else:
            new = elmvar.propose(
                fit(), space, 5, goal="threshold", threshold=level, random_state=rng
            )
        X, y = np.vstack([X, new]), np.append(y, simulator.function(new))
    return max(np.mean((fit().predict(points) > level) != (truth > level)), 1 / len(points))


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _header(*cells: str) -> None:
    _row(*cells)
    print("|---" * len(cells) + "|")


def print_accuracy(seeds: Iterable[int], cache: Memory) -> None:
    _header("Function", "Inputs", "Runs", "RMSE ÷ the process's", "Coverage", "The process's")
    for title, group in GROUPS.items():
        rows = []
        for each in group:
            ours = np.array([scores(each, seed, True) for seed in seeds])
            theirs = np.array([cache.cache(scores)(each, seed, False) for seed in seeds])
            rows.append([gmean(ours[:, 0] / theirs[:, 0]), ours[:, 1].mean(), theirs[:, 1].mean()])
            _row(each.name, each.n_inputs, each.n_runs, *(f"{value:.2f}" for value in rows[-1]))
        ratios, *coverages = np.transpose(rows)
        overall = gmean(ratios.clip(RATIO_FLOOR)), *np.mean(coverages, axis=1)
        _row(f"**{title}**", "", "", *(f"**{value:.2f}**" for value in overall))


def print_regret(seeds: Iterable[int], cache: Memory) -> None:
    _header("Function", "Inputs", "Runs", "Regret", "The process's", "Ratio")
    for each in TO_MINIMISE:
        _row(each.name, each.n_inputs, each.n_runs, *_regrets(regret, each, seeds, cache))


def print_batches(seeds: Iterable[int], cache: Memory) -> None:
    _header("Function", "Exact", "The process's", "Ratio", "Noisy", "The process's", "Ratio")
    for each in IN_BATCHES:
        exact, noisy = (_regrets(batch_regret, each, seeds, cache, n) for n in (False, True))
        _row(each.name, *exact, *noisy)


def _regrets(
    campaign: Callable[..., float],
    each: Simulator,
    seeds: Iterable[int],
    cache: Memory,
    *more: bool,
) -> tuple[str, str, str]:
    ours, theirs = (
        gmean([max(run(each, seed, ours, *more), REGRET_FLOOR) for seed in seeds])
        for run, ours in ((campaign, True), (cache.cache(campaign), False))
    )
    return f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}"


def print_edges(seeds: Iterable[int], cache: Memory) -> None:
    _header("Function", "Inputs", "On the wrong side", "With even runs", "The process's")
    for each in WITH_EDGES:
        runs = (misplaced, "ours"), (misplaced, "even"), (cache.cache(misplaced), "straddle")
        shares = [gmean([run(each, seed, method) for seed in seeds]) for run, method in runs]
        _row(each.name, each.n_inputs, *(f"{share:.2%}" for share in shares))


def print_speed(seeds: Iterable[int], _: Memory) -> None:
    _header("One step at 50 runs of 6 inputs", "CPU seconds")
    steps: dict[str, Step] = {"elmvar": elmvar_step}
    steps |= {f"The process, restarts = {k}": partial(process_step, restarts=k) for k in (0, 1, 2)}
    times = []
    for seed in seeds:
        X, y = design(Simulator(hartmann_6, 6, 50), seed, 50)
        times.append([_seconds(step, X, y, seed) for step in steps.values()])
    for name, seconds in zip(steps, np.median(times, axis=0), strict=True):
        _row(name, f"{seconds:.3f}")


def _seconds(step: Step, X: Floats, y: Floats, seed: int) -> float:
    start = time.process_time()
    step(X, y, seed)
    return time.process_time() - start


# Each with the number of seeds that the docs use.
TABLES = {
    "accuracy": (print_accuracy, 10),
    "regret": (print_regret, 8),
    "batches": (print_batches, 5),
    "edges": (print_edges, 4),
    "speed": (print_speed, 30),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--only", choices=TABLES)
    parser.add_argument("--cache", help="a folder that keeps the process's scores")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # both libraries remark on the first, small fits
    with threadpool_limits(1):
        for name in [arguments.only] if arguments.only else TABLES:
            table, n_seeds = TABLES[name]
            seeds = range(arguments.first_seed, arguments.first_seed + (arguments.seeds or n_seeds))
            table(seeds, Memory(arguments.cache, verbose=0))
            print()


if __name__ == "__main__":
    main()
