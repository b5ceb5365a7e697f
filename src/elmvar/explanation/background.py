"""The rows that stand for the training data in an explanation."""

from typing import Any

import numpy as np

from elmvar.data.scaling import RANK_SPAN, Signal
from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import mix, row_hashes

_STAND_IN_ROWS = 128


def training_rows(model: Any) -> Array:
    """A few coded rows that are distributed as the training rows were: (m, d)."""
    return np.asarray(model._background, dtype=float) if keeps_rows(model) else _stand_in(model)


def keeps_rows(model: Any) -> bool:
    """A model from a format 1 file keeps none."""
    return model._background is not None


def _stand_in(model: Any) -> Array:
    """Independent columns, each spread over what the model recorded of its training values."""
    ensemble = model._ensembles[0]
    ordered = np.tile((np.arange(_STAND_IN_ROWS) + 0.5) / _STAND_IN_ROWS, (model.n_features_in_, 1))
    shares = np.random.default_rng(0).permuted(ordered, axis=1).T
    if model._layout.numeric_only:
        return np.asarray(ensemble.lowest + shares * (ensemble.highest - ensemble.lowest))
    scaling, rows = ensemble.scaling, np.full(shares.shape, np.nan)
    for signal in scaling.signals:
        if signal.cycle is None and np.isfinite(signal.spread):
            rows[:, signal.column] = _quantiles(signal, shares[:, signal.column])
    for category in scaling.categories:
        codes = category.levels[(shares[:, category.column] * len(category.levels)).astype(int)]
        rows[:, category.column] = np.where(codes < 0, np.nan, codes)
    rows[:, scaling.constants[:, 0].astype(int)] = scaling.constants[:, 1]
    return rows


def _quantiles(signal: Signal, shares: Array) -> Array:
    """The recorded values whose ranks are nearest to ``shares``."""
    nearest = np.abs(RANK_SPAN * (shares[:, None] - 0.5) - signal.ranks).argmin(axis=1)
    warped = signal.centre + signal.spread * signal.knots[nearest]
    return np.asarray(signal.pivot + (signal.width * np.sinh(warped) if signal.width else warped))


def shuffled(rows: Array) -> Array:
    """Coded rows in a random order that depends only on what they hold."""
    hashes = row_hashes(rows)
    order = np.argsort(hashes)
    # Copies of a row get different keys, or they would stand together.
    keys = mix(hashes[order] + np.arange(len(rows), dtype=np.uint64))
    return np.asarray(rows[order[np.argsort(keys)]])
