"""The seasonal naive forecast, which is the baseline that an evaluation judges a forecast by."""

from dataclasses import dataclass, field

import numpy as np

from elmvar.data.sources import Chunk, Source
from elmvar.forecasting.panel import Panel, scan
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import row_hashes


@dataclass(frozen=True)
class LastSeason(HostOnly):
    """One target's latest value in each series, at each step of the season."""

    keys: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # (k,) ascending hashes
    readings: Array = field(default_factory=lambda: np.zeros((0, 2)))  # (k, 2) step and value

    def __add__(self, other: "LastSeason") -> "LastSeason":
        keys = np.append(other.keys, self.keys)
        readings = np.vstack([other.readings, self.readings])
        order = np.argsort(-readings[:, 0], kind="stable")
        keys, latest = np.unique(keys[order], return_index=True)
        return LastSeason(keys, readings[order[latest]])

    def after(self, panel: Panel, source: Source) -> "LastSeason":
        later: LastSeason = scan(source, _of_block, panel)
        return self + later

    def forecast(self, panel: Panel, X: Array) -> Array:
        """ŷ(t) = y(t − k·season), for the least k that the record has; NaN if it has none."""
        keys, steps = _keys_and_steps(panel, X)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        step, value = self.readings[at].T
        return np.where((self.keys[at] == keys) & (step < steps), value, np.nan)


def _keys_and_steps(panel: Panel, X: Array) -> tuple[Array, Array]:
    steps = panel.steps.numbers(X[:, panel.column])
    keys = row_hashes(np.column_stack([X[:, list(panel.series)], steps % panel.season]))
    return keys.view(np.int64), steps


def _of_block(panel: Panel, block: Chunk) -> LastSeason:
    block = block.take((block.weights > 0) & ~np.isnan(block.X[:, panel.column]))
    keys, steps = _keys_and_steps(panel, block.X)
    return LastSeason() + LastSeason(keys, np.column_stack([steps, block.y[:, 0]]))
