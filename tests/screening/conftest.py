import numpy as np
import pytest


@pytest.fixture(scope="session")
def usual():
    """Simulated rows: three uniform inputs, and 3·x0 + sin(5·x1) plus noise."""

    def usual(n, seed=0, noise=0.3):
        rng = np.random.default_rng(seed)
        X = rng.random((n, 3))
        return X, 3 * X[:, 0] + np.sin(5 * X[:, 1]) + rng.normal(0, noise, n)

    return usual
