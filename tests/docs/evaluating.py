"""What docs/evaluating.md takes as given. All of it is simulated."""

import numpy as np
import polars as pl

from elmvar import ELMRegressor

rng = np.random.default_rng(0)
X, X_test = rng.random((2, 60, 2))
y, y_test = (rows[:, 0] + rng.normal(0, 0.1, 60) for rows in (X, X_test))
model = ELMRegressor(2, 8, random_state=0).fit(X, y)

day = np.tile(np.arange(50), 2)
sales = {"store": np.repeat(["a", "b"], 50), "date": np.datetime64("2024-01-01") + day}
pl.DataFrame(sales | {"units": 10 + day % 7 + rng.normal(0, 0.3, 100)}).write_csv("sales.csv")
