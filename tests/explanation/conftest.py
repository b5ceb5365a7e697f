from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from elmvar import ClassicELM, ELMRegressor


@dataclass
class Formula:
    """In place of a fitted ensemble: a known function."""

    mean: object
    floats_per_row: int = 1

    def for_rows(self, count):
        return self


@pytest.fixture
def model_of():
    """A model that predicts exactly ``function``, and was trained on the unit cube."""

    def model_of(function, n_inputs):
        X = np.random.default_rng(0).random((200, n_inputs))
        model = ClassicELM(1, 2, random_state=0).fit(X, X[:, 0])
        model._ensembles = (Formula(function),)
        return model

    return model_of


@pytest.fixture(scope="session")
def mixed():
    """A model and its simulated rows. The two targets have different causes; ``idle`` is none."""
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            "metres": rng.uniform(0, 1000, n),
            "soil": rng.choice(["clay", "loam", "sand"], n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, n), "D"),
            "idle": np.where(rng.random(n) < 0.1, np.nan, rng.random(n)),
        }
    )
    y = pd.DataFrame({"a": 0.01 * X.metres, "b": 100.0 * (X.soil == "sand")})
    y += rng.normal(0, [0.05, 1], (n, 2))
    return ELMRegressor(effort="quick", target_transform=None, random_state=0).fit(X, y), X
