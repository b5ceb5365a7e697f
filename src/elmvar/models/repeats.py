"""Exact runs at the same inputs: one is kept if they agree, and they are named if they do not."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from elmvar.data.columns import NUMBER, TEXT
from elmvar.data.layout import Layout
from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array

_SAME_PLACE = 1e-6  # in standard deviations: a kernel cannot tell nearer runs apart
_SAME_VALUE = 1e-3  # of the target's standard deviation, which is how exact the model is to be
_NAMED = 5


def without_repeats(inputs: Array, rows: SampledRows, layout: Layout, target: int) -> Array:
    """The position of one of the ``rows`` at each place. ``inputs`` are theirs, standardised."""
    places = _places(inputs)
    highest, lowest = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    np.maximum.at(highest, places, rows.y)
    np.minimum.at(lowest, places, rows.y)
    spreads = highest - lowest
    if count := np.sum(spreads > _SAME_VALUE * rows.y.std()):
        worst = rows.take(places == np.argmax(spreads))
        others = f" The same happens at {count - 1:,} other inputs." * int(count > 1)
        raise ValueError(
            f"noise='none' takes exact runs, but {_named(worst, layout, target)}.{others} "
            "Correct or remove them, add the input that differs, or use noise='auto'."
        )
    kept = np.sort(np.unique(places, return_index=True)[1])
    if len(kept) < 2:
        raise ValueError("All the runs have the same inputs. noise='none' needs 2 that differ.")
    return kept


def _places(inputs: Array) -> Array:
    """A number for each run, which those at one place share."""
    distinct, position = np.unique(inputs.T, axis=0, return_inverse=True)
    pairs = KDTree(distinct).query_pairs(_SAME_PLACE, output_type="ndarray").T
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][position.ravel()])


def _named(runs: SampledRows, layout: Layout, target: int) -> str:
    found = np.sort(np.asarray(runs.positions))
    numbers = [
        f"{label}={value:g}"
        for label, kind, value in zip(layout.labels, layout.kinds, runs.X[0], strict=True)
        if kind == NUMBER
    ]
    where = f" ({_listed(numbers)})" if numbers else ""
    kinds = zip(layout.labels, layout.kinds, runs.X.T, strict=True)
    if ids := [repr(n) for n, kind, codes in kinds if kind == TEXT and len(np.unique(codes)) > 1]:
        where += f", apart from {_listed(ids)}, whose labels are too rare to learn from,"
    values = _listed([f"{value:.8g}" for value in np.unique(runs.y)])
    return (
        f"rows {_listed([str(row) for row in found])} (counted from 0) repeat the same "
        f"inputs{where} with different values of {layout.target_names[target]!r}: {values}"
    )


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + " and more" * (len(items) > _NAMED)
