"""Columns that only name their rows."""

from collections.abc import Sequence

import numpy as np

from elmvar.linalg.backend import Array

_DISTINCT_SHARE = 0.9  # an ID may recur now and then, as when a sample is measured twice


def nearly_all_differ(n_distinct: int, n_filled: int) -> bool:
    return n_filled > 2 and n_distinct > _DISTINCT_SHARE * n_filled


def id_columns(X: Array, y: Array, text: Sequence[int]) -> list[int]:
    """The columns of the coded rows (n, d) that would keep copies of one row apart."""
    return [column for column in text if nearly_all_differ(len(np.unique(X[:, column])), len(X))]
