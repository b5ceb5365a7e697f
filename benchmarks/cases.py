"""Simulated problems on which intervals are known to go wrong. The tests run some of them too."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from elmvar import ELMRegressor, Prediction, datasets

Array = NDArray[Any]
NEW_ROWS = 500


@dataclass
class Case:
    """Training rows, and new rows with the values that the intervals should hold."""

    X: Any
    y: Array
    X_new: Any
    y_new: Array
    fit_arguments: dict[str, Any] = field(default_factory=dict)

    def predict(self, seed: int) -> Prediction:
        model = ELMRegressor(random_state=seed).fit(self.X, self.y, **self.fit_arguments)
        return model.predict_distribution(self.X_new)


def friedman(X: Array) -> Array:
    return datasets.experiment_b(1).function(X[:, :5])


dudek = datasets.dudek(1).function


def kinked(X: Array) -> Array:
    return 4 * np.abs(X[:, 0] - 0.4) + 5 * np.maximum(X[:, 1] - 0.6, 0)


def wavy(X: Array) -> Array:
    return np.sin(6 * X[:, 0]) + 2 * X[:, 1] * np.cos(3 * X[:, 1])


def observe(rng: Generator, truth: Array, noise: Any = 0.3) -> Array:
    return truth + noise * rng.normal(size=len(truth))


def plain(rng: Generator, n: int, d: int = 5) -> Case:
    X, X_new = rng.random((n, d)), rng.random((NEW_ROWS, d))
    return Case(X, observe(rng, friedman(X), 1), X_new, observe(rng, friedman(X_new), 1))


def tripled(rng: Generator) -> Case:
    case = plain(rng, 200)
    return Case(np.tile(case.X, (3, 1)), np.tile(case.y, 3), case.X_new, case.y_new)


def near_duplicates(rng: Generator) -> Case:
    case, groups = plain(rng, 150), np.repeat(np.arange(150), 4)
    X, y = case.X[groups] + rng.normal(0, 0.003, (600, 5)), observe(rng, case.y[groups], 0.05)
    return Case(X, y, case.X_new, case.y_new, {"groups": groups})


def stations(rng: Generator) -> Case:
    """Six stations of twenty readings, each station with an offset of its own."""

    def readings(station: Array) -> tuple[Array, Array]:
        count = station.max() + 1
        X = np.column_stack([rng.random(len(station)), rng.random((count, 2))[station]])
        return X, observe(rng, np.sin(6 * X[:, 0]) + rng.normal(0, 1, count)[station], 0.2)

    groups = np.repeat(np.arange(6), 20)
    return Case(*readings(groups), *readings(np.arange(NEW_ROWS)), {"groups": groups})


def clustered(rng: Generator) -> Case:
    X = rng.random((6, 2))[rng.integers(6, size=300)] + rng.normal(0, 0.04, (300, 2))
    X_new = rng.random((NEW_ROWS, 2))
    return Case(X, observe(rng, wavy(X), 0.1), X_new, observe(rng, wavy(X_new), 0.1))


def categories(rng: Generator, seen_once: bool) -> Case:
    """Eight common sites and twenty seen once. New rows are at those twenty, or at new sites."""
    effects = rng.normal(0, 1, 28 + NEW_ROWS)

    def rows(site: Array) -> tuple[pl.DataFrame, Array]:
        X = rng.random((len(site), 2))
        frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": [f"s{s}" for s in site]})
        return frame, observe(rng, wavy(X) + effects[site])

    common, once = rng.integers(8, size=400), np.arange(8, 28)
    if seen_once:
        return Case(*rows(np.append(common, once)), *rows(rng.choice(once, NEW_ROWS)))
    return Case(*rows(common), *rows(28 + np.arange(NEW_ROWS)))


def far_outside(rng: Generator) -> Case:
    """A no-data code of 9999 in place of an input that spans 0 to 1."""
    case = plain(rng, 300)
    case.X_new[np.arange(NEW_ROWS), rng.integers(5, size=NEW_ROWS)] = 9999
    return case


def uneven_noise(rng: Generator, third: int) -> Case:
    """Noise that grows tenfold along one input, judged in one third of its range."""
    X, X_new = rng.random((1000, 2)), rng.random((NEW_ROWS, 2))
    X_new[:, 0] = (X_new[:, 0] + third) / 3
    y, y_new = (observe(rng, wavy(A), 0.1 + 0.9 * A[:, 0]) for A in (X, X_new))
    return Case(X, y, X_new, y_new)


def true_function(
    rng: Generator, truth: Callable[[Array], Array], n: int, d: int, noise: float
) -> Case:
    X, X_new = rng.random((n, d)), rng.random((NEW_ROWS, d))
    return Case(X, observe(rng, truth(X), noise), X_new, truth(X_new))


Maker = Callable[[Generator], Case]

PREDICTION_CASES: dict[str, Maker] = {
    "Every row three times": tripled,
    "Near-duplicate groups, `groups` given": near_duplicates,
    "6 stations of 20 readings, `groups` given": stations,
    "n = 15": lambda rng: plain(rng, 15),
    "n = 50": lambda rng: plain(rng, 50),
    "n = 133": lambda rng: plain(rng, 133),
    "n = 300, 15 inputs": lambda rng: plain(rng, 300, 15),
    "n = 50, 100 inputs": lambda rng: plain(rng, 50, 100),
    "Clustered samples, predictions everywhere": clustered,
    "Category seen once": lambda rng: categories(rng, seen_once=True),
    "Category never seen": lambda rng: categories(rng, seen_once=False),
    "Input 9999 where training spans 0 to 1": far_outside,
    "Noise grows tenfold: quiet third": lambda rng: uneven_noise(rng, 0),
    "Noise grows tenfold: noisy third": lambda rng: uneven_noise(rng, 2),
}

CONFIDENCE_CASES: dict[str, Maker] = {
    "Friedman, n = 500": lambda rng: true_function(rng, friedman, 500, 5, 0.5**0.5),
    "Friedman, n = 50": lambda rng: true_function(rng, friedman, 50, 5, 0.5**0.5),
    "Dudek's function, n = 5,000": lambda rng: true_function(rng, dudek, 5000, 1, 0.115),
    "Dudek's function, n = 500": lambda rng: true_function(rng, dudek, 500, 1, 0.115),
    "Kinked, n = 500": lambda rng: true_function(rng, kinked, 500, 2, 0.2),
    "Kinked, n = 50": lambda rng: true_function(rng, kinked, 50, 2, 0.2),
    "Smooth, n = 50": lambda rng: true_function(rng, wavy, 50, 2, 0.3),
}
