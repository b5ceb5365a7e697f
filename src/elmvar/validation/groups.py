"""Hold out whole groups, for new rows that come from new groups."""

from typing import Self

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.validation.splitter import N_FOLDS, Splitter


class GroupFolds(Splitter):
    """The sampled groups, sorted by their codes, are dealt out evenly."""

    by = " by group"

    def __init__(self, rows: SampledRows) -> None:
        assert rows.groups is not None
        self._sampled = np.unique(rows.groups)

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows)

    def folds(self, X: Array, groups: Array | None) -> Array:
        assert groups is not None
        return np.asarray(np.searchsorted(self._sampled, groups) % N_FOLDS)
