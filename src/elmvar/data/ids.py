"""Columns that only name their rows."""

from collections.abc import Sequence

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import row_hashes

_DISTINCT_SHARE = 0.9  # an ID may recur now and then, as when a sample is measured twice
_FEWEST_SITES = 20  # fewer distinct rows are a few categories, and no table that was copied
_AGREEMENT = 0.98  # of the rows that repeat another's inputs, so many must repeat its target too
_BY_CHANCE = 0.7  # where two rows' targets agree more often than this, agreement shows nothing


def nearly_all_differ(n_distinct: int, n_filled: int) -> bool:
    return n_filled > 2 and n_distinct > _DISTINCT_SHARE * n_filled


def id_columns(X: Array, y: Array, text: Sequence[int]) -> list[int]:
    """The columns of the coded rows (n, d) that would keep copies of one row apart.

    Labels that nearly all differ are IDs. Such numbers may be a year or a measurement too, so they
    are IDs only if the rows that agree in everything else also agree in the target.
    """
    distinct = [i for i, x in enumerate(X.T) if nearly_all_differ(len(np.unique(x)), len(x))]
    labels = [column for column in distinct if column in text]
    whole = [i for i in distinct if i in text or (np.round(X[:, i]) == X[:, i]).all()]
    # Where copies are few, measurements nearly all differ as well. So whole numbers go first.
    for columns in (whole, distinct):
        has_numbers = len(labels) < len(columns) < X.shape[1]
        if has_numbers and _are_copies(np.delete(X, columns, axis=1), y):
            return columns
    return labels


def _are_copies(X: Array, y: Array) -> bool:
    """Whether rows with the same inputs have the same target, more often than by chance."""
    sites = np.unique(row_hashes(X), return_inverse=True)[1]
    _, first, counts = np.unique(
        row_hashes(np.column_stack([X, y])), return_index=True, return_counts=True
    )
    commonest = np.zeros(sites.max() + 1)  # at each site, the rows with its commonest target
    np.maximum.at(commonest, sites[first], counts)
    repeats, copies = len(X) - len(commonest), commonest.sum() - len(commonest)
    chance = np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    enough = len(commonest) >= _FEWEST_SITES
    return bool(enough and copies >= _AGREEMENT * repeats > 0 and chance <= _BY_CHANCE)
