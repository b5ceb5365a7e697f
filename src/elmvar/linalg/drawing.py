"""Dudek's idea for many inputs: draw each neuron so that its active part lies on the data."""

from dataclasses import dataclass

import numpy as np

from elmvar.linalg.activations import LINEAR
from elmvar.linalg.backend import Array
from elmvar.linalg.layer import Layer, Partition

_MAX_LINEAR_TERMS = 512
_MAX_LOCAL_LINEAR_TERMS = 16  # a cell has few rows to pay for more
_SLOPE_SPREAD = 0.6  # of the log-normal factor on each neuron's slope
_MAX_FAN_IN = 3
_MIN_CELL_ROWS = 8
_SPLIT_ROWS = 48  # rows per final cell that suffice to place the splits


@dataclass(frozen=True)
class LayerSpec:
    """How to draw one family's members.

    With a ``metric``, neurons are dense: their weights are normal, times that matrix. Without
    one they are sparse: each reads one to three columns, picked by ``odds``. With a ``depth``, a
    random tree cuts the inputs into 2^depth cells, and each cell gets neurons of its own.
    """

    name: str
    view: Array  # (v,) the features that the members see
    owners: Array  # (v,) the column that each of those comes from
    odds: Array  # (columns,)
    metric: Array | None  # (v, v), or (v,) for a diagonal one
    activation: str
    slope: float  # typical change of a neuron's argument over one standard deviation of the data
    n_neurons: int
    depth: int = 0

    @property
    def n_linear(self) -> int:
        return min(len(self.view), _MAX_LOCAL_LINEAR_TERMS if self.depth else _MAX_LINEAR_TERMS)

    @property
    def width(self) -> int:
        """Neurons per cell, with the intercept and the direct linear terms."""
        return 1 + self.n_linear + self.n_neurons


def draw(spec: LayerSpec, inputs: Array, rng: np.random.Generator) -> Layer:
    """One member's layer, placed on the rows of ``inputs`` (features + 1, n)."""
    n_cells, size = 2**spec.depth, spec.n_neurons
    most = max(_SPLIT_ROWS * n_cells, 1024)
    picked = rng.permutation(inputs.shape[1])[:most]
    rows = inputs[spec.view][:, picked]
    partition, cells = _draw_partition(spec, rows, rng)
    counts, centres, variances = _cell_statistics(rows, cells, n_cells)

    directions = _directions(spec, (n_cells, size), rng)
    # Slopes are relative to the data's spread: overall along each direction, then in each cell.
    overall = rows.var(axis=1)
    along = (directions**2 @ overall).mean(axis=1) if spec.metric is not None else 1.0
    zoom = np.sqrt((overall.sum() + 1e-9) / (variances.sum(axis=1) + 0.01 * overall.sum() + 1e-9))
    steepness = spec.slope * zoom / np.sqrt(along + 1e-9)
    spread = np.exp(_SLOPE_SPREAD * rng.normal(size=(n_cells, size, 1)))
    slopes = directions * spread * steepness[:, None, None]

    starts = (np.cumsum(counts) - counts)[:, None]
    offsets = (rng.random((n_cells, size)) * counts[:, None]).astype(int)
    anchors = np.argsort(cells, kind="stable")[np.minimum(starts + offsets, len(cells) - 1)]
    jitter = 0.3 * rng.normal(size=(n_cells, size))  # parts neurons that share a discrete value
    biases = jitter - np.sum(slopes * rows.T[anchors], axis=-1)

    linear = _linear_terms(spec)[None] * zoom[:, None, None]
    terms = 1 + linear.shape[1]
    weights = np.zeros((n_cells, terms + size, len(inputs)), "f4" if spec.depth else "f8")
    weights[:, 0, -1] = 1
    weights[:, 1:, spec.view] = np.concatenate([linear, slopes], axis=1)
    weights[:, 1:, -1] = np.concatenate([-(linear @ centres[..., None])[..., 0], biases], axis=1)
    return Layer(weights, ((LINEAR, terms), (spec.activation, size)), partition)


def _directions(spec: LayerSpec, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    normal = rng.normal(size=(*shape, len(spec.view)))
    if spec.metric is not None:
        return normal * spec.metric if spec.metric.ndim == 1 else normal @ spec.metric
    # The earliest exponential clocks are a weighted draw without replacement.
    clocks = rng.exponential(size=(*shape, len(spec.odds))) / spec.odds
    fan_in = rng.integers(min(_MAX_FAN_IN, len(spec.odds)), size=(*shape, 1))
    picked = clocks <= np.take_along_axis(np.sort(clocks, axis=-1), fan_in, axis=-1)
    sparse = normal * picked[..., spec.owners]
    # Only one indicator of a category is on at a time, so a column counts once.
    shares = 1 / np.bincount(spec.owners)[spec.owners]
    return np.asarray(sparse / np.sqrt(sparse**2 @ shares)[..., None])


def _linear_terms(spec: LayerSpec) -> Array:
    """Direct links from the features, weighted so that the penalty favours the relevant ones."""
    relevance = spec.odds[spec.owners]
    scale = relevance * np.sqrt(0.25 * spec.n_neurons / np.sum(spec.odds**2))
    priority = relevance / np.bincount(spec.owners)[spec.owners]
    kept = np.sort(np.argsort(-priority, kind="stable")[: spec.n_linear])
    terms = np.zeros((len(kept), len(relevance)))
    terms[np.arange(len(kept)), kept] = scale[kept]
    return terms


def _cell_statistics(rows: Array, cells: Array, n_cells: int) -> tuple[Array, Array, Array]:
    """Each cell's count, and its features' means and variances (cells, v)."""
    counts = np.bincount(cells, minlength=n_cells)
    means, squares = (
        np.column_stack([np.bincount(cells, row, n_cells) for row in table])
        / np.maximum(counts, 1)[:, None]
        for table in (rows, rows**2)
    )
    return counts, means, np.maximum(squares - means**2, 0)


def _draw_partition(
    spec: LayerSpec, rows: Array, rng: np.random.Generator
) -> tuple[Partition | None, Array]:
    """Split each cell near a median of a random feature, level by level. Targets play no part."""
    n = rows.shape[1]
    cells, features, thresholds = np.zeros(n, dtype=int), [], []
    odds = (spec.odds / np.bincount(spec.owners))[spec.owners]
    for level in range(spec.depth):
        n_cells = 2**level
        counts, _, variances = _cell_statistics(rows, cells, n_cells)
        clocks = rng.exponential(size=variances.shape) / (odds * np.sqrt(variances) + 1e-12)
        feature = clocks.argmin(axis=1)
        values = rows[feature[cells], np.arange(n)]
        order = np.lexsort((values, cells))
        ordered, cell = values[order], cells[order]
        # Cut between two distinct values, as near as they allow to a random share of the cell.
        below = np.arange(1, n + 1) - (np.cumsum(counts) - counts)[cell]
        step = np.diff(ordered, append=ordered[-1])
        able = (step > 1e-9) & (np.minimum(below, counts[cell] - below) >= _MIN_CELL_ROWS)
        wanted = rng.uniform(0.3, 0.7, n_cells) * counts
        miss = np.where(able, np.abs(below - wanted[cell]), np.inf)
        least = np.full(n_cells, np.inf)
        np.minimum.at(least, cell, miss)
        best = able & (miss == least[cell])
        threshold = np.full(n_cells, np.inf)
        threshold[cell[best]] = (ordered + step / 2)[best]
        cells = 2 * cells + (values > threshold[cells])
        features.append(spec.view[feature])
        thresholds.append(threshold)
    if not features:
        return None, cells
    return Partition(np.concatenate(features), np.concatenate(thresholds)), cells
