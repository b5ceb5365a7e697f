"""How much each input matters to a model, over some rows."""

from typing import Any

import numpy as np

from elmvar.explanation.background import shuffled
from elmvar.explanation.black_box import means_at, slices
from elmvar.linalg.backend import Array

_PAIRS = 512  # of rows for each input, which gives an effect to about a tenth of itself
_MOST_VALUES = 2**25  # in all the rows predicted, so that a wide table gets fewer pairs
_FEWEST_PAIRS = 4  # on the widest tables, where the ranking is then only rough


def total_effects(model: Any, rows: Array, n_pairs: int = _PAIRS) -> Array:
    """The variance that each input moves, alone or with others: (d, targets).

    It is half the mean squared change in the prediction when that input takes its value from
    another of the coded ``rows`` (n, d): Jansen's estimator of Sobol's total effect. The result
    does not depend on the order of the rows.
    """
    n_inputs = rows.shape[1]
    n_pairs = int(np.clip(_MOST_VALUES // n_inputs**2, _FEWEST_PAIRS, n_pairs))
    probes, donors = _pairs(np.asarray(rows, dtype=float), n_pairs)

    def swapped(columns: slice) -> Array:
        own = np.arange(n_inputs)[columns, None, None] == np.arange(n_inputs)
        return np.where(own, donors, probes).reshape(-1, n_inputs)

    after = means_at(model, map(swapped, slices(n_inputs, probes.size)))
    changes = after.reshape(n_inputs, len(probes), -1) - means_at(model, [probes])
    return np.asarray(np.mean(changes**2, axis=1) / 2)


def importances(effects: Array) -> Array:
    """Total effects (d, targets) as shares (d,) that sum to 1, each target counting equally.

    The shares are equal where no input has any effect.
    """
    totals = effects.sum(axis=0)
    if not totals.any():
        return np.full(len(effects), 1 / len(effects))
    return np.asarray(np.mean(effects[:, totals > 0] / totals[totals > 0], axis=1))


def _pairs(rows: Array, n_pairs: int) -> tuple[Array, Array]:
    """Pairs of different rows, with each row used about equally often on either side."""
    rows, n_rows = shuffled(rows), len(rows)
    laps, first = np.divmod(np.arange(min(n_pairs, max(n_rows * (n_rows - 1), 1))), n_rows)
    return rows[first], rows[(first + laps + 1) % n_rows]
