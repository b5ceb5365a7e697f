"""Columns that only name their rows."""

from collections.abc import Sequence

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import row_hashes

_DISTINCT_SHARE = 0.9  # an ID may recur now and then, as when a sample is measured twice
_AGREEMENT = 0.95  # of the rows that repeat another's inputs, so many must repeat its target too
_BY_CHANCE = 0.5  # where two rows' targets agree more often than this, agreement shows nothing


def nearly_all_differ(n_distinct: int, n_filled: int) -> bool:
    return n_filled > 2 and n_distinct > _DISTINCT_SHARE * n_filled


def id_columns(X: Array, y: Array, text: Sequence[int]) -> list[int]:
    """The columns of the coded rows (n, d) that would keep copies of one row apart.

    Labels that nearly all differ are IDs. Such whole numbers may be a year or a count too, so
    they are IDs only if the rows that agree in everything else also agree in the target.
    """
    whole = np.flatnonzero((np.round(X) == X).all(axis=0)).tolist()
    distinct = [
        column
        for column in sorted({*text, *whole})
        if nearly_all_differ(len(np.unique(X[:, column])), len(X))
    ]
    labels = [column for column in distinct if column in text]
    if distinct == labels or len(distinct) == X.shape[1]:
        return labels
    rest = np.delete(X, distinct, axis=1)
    repeats, copies = (
        len(X) - len(np.unique(row_hashes(table))) for table in (rest, np.column_stack([rest, y]))
    )
    chance = np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    return distinct if copies >= _AGREEMENT * repeats > 0 and chance <= _BY_CHANCE else labels
