"""Simulated rows in the files that the page reads, and a cluster of threads at its address."""

from pathlib import Path
from unittest.mock import patch

import distributed
import numpy as np
import polars as pl

rng = np.random.default_rng(0)
X = rng.random((120, 2))
y = 3 * X[:, 0] + rng.normal(0, 0.3, 120)
np.save("X.npy", X)
np.save("y.npy", y)
Path("rows").mkdir()
table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.arange(120) // 3, "depth": y})
for index, part in enumerate(table.iter_slices(30)):
    part.write_parquet(f"rows/{index}.parquet")

cleanup = globals()["cleanup"]


class LocalClient(distributed.Client):
    def __init__(self, address):
        super().__init__(processes=False, n_workers=1, dashboard_address=None)
        cleanup.enter_context(self)


cleanup.enter_context(patch.object(distributed, "Client", LocalClient))
