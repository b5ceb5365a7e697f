"""What docs/suggest.md takes as given: a model of simulated runs, and candidates."""

import numpy as np
import polars as pl

from elmvar import ELMRegressor

rng = np.random.default_rng(0)
table = pl.DataFrame(
    {
        "depth": rng.uniform(0, 10, 230),
        "width": rng.uniform(1, 2, 230),
        "alloy": rng.choice(["steel", "brass"], 230),
    }
)
runs, candidates, running = table[:30], table[30:], table[30:33]
targets = runs.select(sag=(pl.col("depth") / 2).sin() / pl.col("width"), mass=pl.col("width") ** 2)
model = ELMRegressor(noise="none").fit(runs, targets)
model.save("part.elm")
candidates.write_csv("sites.csv")
