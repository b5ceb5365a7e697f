"""How often 90% intervals of regional totals hold the truth, on simulated fields.

python benchmarks/totals.py
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from elmvar import ClassicELM, ELMRegressor

Floats: TypeAlias = NDArray[np.float64]
Field: TypeAlias = Callable[[Floats], Floats]

SIDE = 45
CELLS = (np.indices((SIDE, SIDE)).reshape(2, -1).T + 0.5) / SIDE
REGIONS = (3 * CELLS).astype(int) @ [3, 1]


def random_field(rng: np.random.Generator, rough: bool = False) -> Field:
    """A Gaussian field of unit variance: squared-exponential, or Matérn 3/2 if ``rough``."""
    waves = rng.normal(size=(2, 200)) / 0.25
    if rough:
        waves /= np.sqrt(rng.chisquare(3, 200) / 3)
    phases = rng.uniform(0, 2 * np.pi, 200)
    return lambda X: np.asarray(0.1 * np.cos(X @ waves + phases).sum(axis=1))


@dataclass(frozen=True)
class Case:
    name: str
    n_rows: int = 400
    noise_std: float = 0.3
    readings: int = 1  # at each place; they share its noise, and add a little of their own
    rough: bool = False
    log_normal: bool = False
    uneven: bool = False
    classic: bool = False

    def observe(self, field: Field, X: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The true function at ``X``, and one observation of it."""
        std = 0.1 + 0.5 * X[:, 1] if self.uneven else self.noise_std
        noise = std * rng.normal(size=len(X))
        if self.log_normal:
            truth = np.exp(0.7 * field(X))
            return truth, truth * np.exp(noise - std**2 / 2)
        return field(X), field(X) + noise


CASES = (
    Case("Smooth field"),
    Case("Smooth field, 100 rows", n_rows=100),
    Case("Rough field", rough=True),
    Case("Log-normal field", log_normal=True),
    Case("Log-normal field, log noise 1", log_normal=True, noise_std=1.0),
    Case("Uneven noise and sampling", uneven=True),
    Case("150 stations read 8 times, with `groups`", n_rows=150, readings=8),
    Case("Smooth field, `ClassicELM`", classic=True),
)


def coverages(case: Case, seed: int) -> list[float]:
    """On one field: for the true totals and for observed ones, by both methods."""
    rng = np.random.default_rng(seed)
    field, X = random_field(rng, case.rough), rng.random((case.n_rows, 2))
    if case.uneven:
        X[:, 0] **= 2
    model = (
        ClassicELM(n_neurons=50, alpha=list(np.logspace(-8, 0, 9)))
        if case.classic
        else ELMRegressor()
    )
    model.set_params(random_state=seed)
    y = case.observe(field, X, rng)[1]
    if case.readings > 1:
        station = np.arange(len(X)).repeat(case.readings)
        model.fit(X[station], y[station] + 0.1 * rng.normal(size=len(station)), groups=station)
    else:
        model.fit(X, y)
    totals, rows = model.predict_total(CELLS, by=REGIONS), model.predict_distribution(CELLS)
    truth, observed = (np.bincount(REGIONS, cells) for cells in case.observe(field, CELLS, rng))

    if case.readings > 1:
        observed += np.bincount(REGIONS, 0.1 * rng.normal(size=len(CELLS)))

    def held(values: NDArray[Any], lower: Floats, upper: Floats) -> float:
        return float(np.mean((lower <= values) & (values <= upper)))

    def added_up(variances: Floats) -> tuple[Floats, Floats]:
        reach = ndtri(0.95) * np.sqrt(np.bincount(REGIONS, variances))
        return totals.mean - reach, totals.mean + reach

    return [
        held(truth, *totals.interval(0.9, "confidence")),
        held(truth, *added_up(rows.model_variance + rows.bias_variance)),
        held(observed, *totals.interval(0.9, "prediction")),
        held(observed, *added_up(rows.std**2)),
    ]


def print_coverage(n_fields: int) -> None:
    print(
        "| Simulated case | True total: `predict_total` | Variances added up "
        "| Observed total: `predict_total` | Variances added up |\n|---|---|---|---|---|"
    )
    for case in CASES:
        shares = 100 * np.array([coverages(case, seed) for seed in range(n_fields)])
        errors = shares.std(axis=0, ddof=1) / np.sqrt(n_fields)
        cells = [f"{m:.0f}% ± {e:.0f}" for m, e in zip(shares.mean(axis=0), errors, strict=True)]
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


def print_speed() -> None:
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    model = ELMRegressor(4, 32, random_state=0).fit(
        X, CASES[0].observe(random_field(rng), X, rng)[1]
    )
    print("| Rows | Groups | Seconds | Peak memory beyond the inputs |\n|---|---|---|---|")
    for n_rows in (100_000, 1_000_000):
        rows, groups = rng.random((n_rows, 2)), rng.integers(100, size=n_rows)
        tracemalloc.start()
        start = time.perf_counter()
        model.predict_total(rows, by=groups)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {n_rows:,} | 100 | {seconds:.1f} | {peak / 1e6:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fields", type=int, default=30, help="fields per case; at least 2")
    parser.add_argument("--only", choices=("coverage", "speed"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # the noisiest fields show little, and say so
    if arguments.only != "speed":
        print_coverage(arguments.fields)
        print()
    if arguments.only != "coverage":
        print_speed()


if __name__ == "__main__":
    main()
