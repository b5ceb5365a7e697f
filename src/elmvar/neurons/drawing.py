"""Dudek's idea for many inputs: draw each neuron so that its active part lies on the data."""

from dataclasses import dataclass

import numpy as np

from elmvar.neurons.layer import LINEAR, Layer
from elmvar.runtime.backend import Array

_PLACING_ROWS = 1024  # on which neurons are centred: more rows than a member has neurons
# These were chosen by trial, with the benchmark sets in view.
MAX_FAN_IN = 3  # columns that a sparse neuron reads
_SLOPE_SPREAD = 0.6  # of the log-normal factor on each neuron's slope
_JITTER = 0.3  # on each bias, which parts neurons that share a discrete value
_LINEAR_VARIANCE = 0.25  # of all the direct terms together, for each neuron


@dataclass(frozen=True)
class LayerSpec:
    """How to draw one term's members.

    With a ``metric``, neurons are dense: their weights are normal, times that matrix. Without
    one they are sparse: each reads one to three columns, picked by ``odds``.
    """

    name: str
    view: Array  # (v,) the features that the members see
    owners: Array  # (v,) the column that each of those comes from
    odds: Array  # (columns,)
    metric: Array | None  # (v, v), or (v,) for a diagonal one
    activation: str
    slope: float  # typical change of a neuron's argument over one standard deviation of the data
    n_neurons: int
    most_linear: int = 96  # direct terms; the search would spend most of its time on more
    trends: Array | None = None  # (features + 1,) 1, −1 or 0: the monotonic constraints

    @property
    def n_linear(self) -> int:
        return min(len(self.view), self.most_linear)

    @property
    def width(self) -> int:
        """Neurons, with the intercept and the direct linear terms."""
        return 1 + self.n_linear + self.n_neurons


def draw(spec: LayerSpec, inputs: Array, rng: np.random.Generator) -> Layer:
    """One member's layer, placed on the rows of ``inputs`` (features + 1, n).

    A neuron is g(aᵀ(x − x₀) + ε), with x₀ a random row and ε a little noise, so its steepest or
    highest part lies on the data. ‖a‖ is log-normal about the spec's slope.
    """
    size, picked = spec.n_neurons, rng.permutation(inputs.shape[1])[:_PLACING_ROWS]
    rows = inputs[:, picked][spec.view]
    directions = _directions(spec, size, rng)
    # Slopes are relative to the data's spread along each direction.
    along = np.mean(directions**2 @ rows.var(axis=1)) if spec.metric is not None else 1.0
    spread = np.exp(_SLOPE_SPREAD * rng.normal(size=(size, 1)))
    slopes = directions * spread * spec.slope / np.sqrt(along + 1e-9)
    runs = [(spec.activation, size)]
    if spec.trends is not None:
        slopes = _monotonic(slopes, spec.trends[spec.view])
        rising = spec.activation.replace("gaussian", "tanh")
        runs = [(spec.activation, size // 2), (rising, size - size // 2)]
    anchors = rows.T[rng.integers(len(picked), size=size)]
    biases = _JITTER * rng.normal(size=size) - np.sum(slopes * anchors, axis=1)

    linear = _linear_terms(spec)
    weights = np.zeros((spec.width, len(inputs)))
    weights[0, -1] = 1
    weights[1:, spec.view] = np.concatenate([linear, slopes])
    weights[1:, -1] = np.concatenate([-linear @ rows.mean(axis=1), biases])
    signs = None if spec.trends is None else np.sign(weights @ spec.trends)
    return Layer(weights[None], ((LINEAR, 1 + len(linear)), *runs), signs=signs)


def _monotonic(slopes: Array, trends: Array) -> Array:
    """The first half of the neurons ignore the constrained features. Each of the others keeps the
    slopes that go with the constraints, or those that go against them, whichever are larger."""
    sides = np.sign(slopes @ trends)[:, None]
    sides[: len(slopes) // 2] = 0
    return np.asarray(slopes * ((trends == 0) | (sides * slopes * trends > 0)))


def _directions(spec: LayerSpec, size: int, rng: np.random.Generator) -> Array:
    normal = rng.normal(size=(size, len(spec.view)))
    if spec.metric is not None:
        return normal * spec.metric if spec.metric.ndim == 1 else normal @ spec.metric
    # The earliest exponential clocks are a weighted draw without replacement.
    clocks = rng.exponential(size=(size, len(spec.odds))) / spec.odds
    fan_in = rng.integers(min(MAX_FAN_IN, len(spec.odds)), size=(size, 1))
    picked = clocks <= np.take_along_axis(np.sort(clocks, axis=-1), fan_in, axis=-1)
    sparse = normal * picked[..., spec.owners]
    # Only one indicator of a category is on at a time, so a column counts once.
    shares = 1 / np.bincount(spec.owners)[spec.owners]
    return np.asarray(sparse / np.sqrt(sparse**2 @ shares)[..., None])


def _linear_terms(spec: LayerSpec) -> Array:
    """Direct links from the features, weighted so that the penalty favours the relevant ones."""
    relevance = spec.odds[spec.owners]
    scale = relevance * np.sqrt(_LINEAR_VARIANCE * spec.n_neurons / np.sum(spec.odds**2))
    priority = relevance / np.bincount(spec.owners)[spec.owners]
    kept = np.sort(np.argsort(-priority, kind="stable")[: spec.n_linear])
    terms = np.zeros((len(kept), len(relevance)))
    terms[np.arange(len(kept)), kept] = scale[kept]
    return terms
