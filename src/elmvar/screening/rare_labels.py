"""Read a label that few rows have as a gap, for a model that must not name its rows."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.columns import label_code
from elmvar.data.layout import Layout
from elmvar.data.sources import Chunk
from elmvar.data.survey import CENTRE_ROWS, Survey
from elmvar.runtime.backend import Array, HostOnly


@dataclass(frozen=True)
class CommonLabels(HostOnly):
    labels: Array  # (k, 2) the column and the code of each label that enough rows have had
    columns: tuple[int, ...]  # which have had others too

    def after(self, seen: Survey, text: Sequence[int]) -> "CommonLabels":
        labels, columns = [self.labels], {*self.columns}
        for column in text:
            values = seen.sample.table[:, column]
            codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            common = (counts >= CENTRE_ROWS) | np.isin(codes, self.of_column(column))
            labels.append(np.column_stack([np.full(common.sum(), column), codes[common]]))
            if not (common.all() and seen.sample.complete):
                columns.add(column)
        return CommonLabels(np.unique(np.vstack(labels), axis=0), tuple(sorted(columns)))

    def of_column(self, column: int) -> Array:
        return np.asarray(self.labels[self.labels[:, 0] == column, 1])

    def gapped(self, X: Array) -> Array:
        X = X.copy()
        for column in self.columns:
            X[~np.isin(X[:, column], self.of_column(column)), column] = np.nan
        return X

    def only_in(self, notes: dict[str, Any], layout: Layout) -> dict[str, Any]:
        """The command line's notes on its table, without the rows' fingerprint or other labels."""
        notes = deepcopy(notes) | ({"fingerprint": []} if notes else {})
        for column, name in enumerate(layout.labels):
            if "spellings" in (reading := notes.get("columns", {}).get(name, {})):
                codes = {*self.of_column(column)}
                reading["spellings"] = [s for s in reading["spellings"] if label_code(s) in codes]
        return notes

    def __call__(self, chunk: Chunk) -> Chunk:
        return replace(chunk, X=self.gapped(chunk.X))


NO_LABELS = CommonLabels(np.zeros((0, 2)), ())
