"""How often 90% intervals hold after `conformalize` on 29 simulated rows that the model misjudges.

python benchmarks/conformal.py
"""

import numpy as np
from numpy.typing import NDArray

from elmvar import ELMRegressor
from elmvar.metrics import coverage

ROWS, TRIALS = 29, 400
CHANGES = {"shifted": (2.0, 1.0), "noisier": (0.0, 4.0), "quieter": (0.0, 0.3)}


def simulated(
    n: int, rng: np.random.Generator, shift: float = 0.0, factor: float = 1.0
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    X = rng.random((n, 3))
    noise = factor * (0.1 + 0.4 * X[:, 2]) * rng.standard_t(4, n)
    return X, 3 * X[:, 0] + np.sin(5 * X[:, 1]) + shift * X[:, 1] + noise


def main() -> None:
    rng = np.random.default_rng(0)
    for name, change in CHANGES.items():
        model = ELMRegressor(effort="quick", random_state=0).fit(*simulated(300, rng))
        X, y = simulated(2000, rng, *change)
        before, after = coverage(y, *model.predict_distribution(X).interval(0.9)), []
        for _ in range(TRIALS):
            model.conformalize(*simulated(ROWS, rng, *change))
            X, y = simulated(200, rng, *change)
            after.append(coverage(y, *model.predict_distribution(X).interval(0.9)))
        error = np.std(after) / TRIALS**0.5
        print(f"{name}: {before:.2f} before, {np.mean(after):.3f} ± {error:.3f} after")


if __name__ == "__main__":
    main()
