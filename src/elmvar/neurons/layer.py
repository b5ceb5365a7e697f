"""Hidden layers, their activations, and how Dudek's Table 1 draws weights for each.

Each function overwrites its argument: a hidden layer is too large to copy for every step.

Throughout the core, matrices hold one row per feature and one column per data row: they are the
transposes of the papers' X and H. One member's or one activation's share is then contiguous.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from elmvar.runtime.backend import Array, beside, cast, namespace, tiles, to_host, zeros

Rows: TypeAlias = slice | Array


def _sigmoid(z: Array) -> None:
    """1 / (1 + exp(−z)). An overflow gives the right limit, 0."""
    xp = namespace(z)
    xp.negative(z, out=z)
    xp.exp(z, out=z)
    z += 1
    xp.divide(1, z, out=z)  # NumPy's reciprocal is slower


def _tanh(z: Array) -> None:
    """2 · sigmoid(2z) − 1, which is faster than the library's tanh."""
    z *= 2
    _sigmoid(z)
    z *= 2
    z -= 1


def _gaussian(z: Array) -> None:
    """exp(−z²)."""
    xp = namespace(z)
    z *= z
    # Subnormal outputs would slow every later product.
    xp.clip(z, 0, -math.log(xp.finfo(z.dtype).tiny) / 3, out=z)
    xp.negative(z, out=z)
    xp.exp(z, out=z)


def _relu(z: Array) -> None:
    """max(z, 0)."""
    namespace(z).clip(z, 0, None, out=z)


def _triangular(z: Array) -> None:
    """max(1 − |z|, 0)."""
    namespace(z).abs(z, out=z)
    z *= -1
    z += 1
    _relu(z)


def _hard_limit(z: Array) -> None:
    """1 where z ≤ 0, else 0."""
    z[...] = z <= 0


def _sine(z: Array) -> None:
    """sin(z)."""
    namespace(z).sin(z, out=z)


def _multiquadric(z: Array) -> None:
    """√(1 + z²)."""
    z *= z
    z += 1
    namespace(z).sqrt(z, out=z)


@dataclass(frozen=True)
class Activation:
    """An activation and its row of Dudek's Table 1.

    ``slopes`` is the range of the weight a: "signed" is [−A, A], "positive" is [0, A] and "unit"
    is {−1, 1}. ``biases`` is "inside" when z = 0 falls in the input interval, "near" when it may
    fall a margin outside (set by q), and "phase" for [0, 2π]. ``max_slopes`` holds the default
    A for one input, and for several.
    """

    apply: Callable[[Array], None]
    slopes: Literal["signed", "positive", "unit"]
    biases: Literal["inside", "near", "phase"]
    max_slopes: tuple[float, float]


ACTIVATIONS = {
    "sigmoid": Activation(_sigmoid, "signed", "near", (15, 7)),
    "gaussian": Activation(_gaussian, "positive", "inside", (10, 3)),
    "triangular": Activation(_triangular, "positive", "inside", (15, 2)),
    "hard-limit": Activation(_hard_limit, "unit", "inside", (1, 1)),
    "sine": Activation(_sine, "positive", "phase", (50, 5)),
    "tanh": Activation(_tanh, "signed", "near", (7, 3)),
    "relu": Activation(_relu, "signed", "inside", (1, 1)),
    "multiquadric": Activation(_multiquadric, "signed", "inside", (7, 3)),
}

LINEAR = "linear"  # no activation: ELMRegressor's intercept and direct terms


def with_ones(X: Array) -> Array:
    """Inputs as a layer takes them, (n, d) -> (d + 1, n). The last row of ones meets the biases."""
    inputs = zeros((X.shape[1] + 1, X.shape[0]), X)
    inputs[:-1] = X.T
    inputs[-1] = 1
    return inputs


class Basis:
    """Functions h(x) of the inputs, whose output weights are fitted by ridge.

    A subclass gives ``n_neurons`` and `hidden`. In `ELMRegressor`, neuron 0 is the constant 1.

    Members, spectra, Gram matrices and sketches all have a first axis of cells. Files of format 1
    hold local members, whose `Partition` cuts the inputs into cells with a ridge fit each. Every
    basis that is fitted now has one cell, and ignores the argument ``cell``.
    """

    # (N,) with monotonic inputs: the sign that each output weight must have, or 0 if it is free
    signs: Array | None = None

    @property
    def n_cells(self) -> int:
        return 1

    @property
    def n_neurons(self) -> int:
        raise NotImplementedError

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        """Hᵀ: (d + 1, n) -> (N, n)."""
        raise NotImplementedError

    def for_ridge(self) -> "Basis":
        """The same to seven digits, which is all that `ELMRegressor`'s lightest penalty can use."""
        return self

    def stacked(self, bases: Sequence[Any]) -> "Basis | None":
        """Bases of this one's kind and size as one, whose `hidden` is (M, N, n), if they allow."""
        return None

    def squared_weights(self, hidden: Array) -> Array | None:
        """‖z‖² (n,), for weights z on the training targets that the whitening does not give."""
        return None

    def leverage(self, hidden: Array) -> Array | None:
        """The leverage (n,) from Hᵀ (N, n), for a basis whose leverage is not just ‖u‖²."""
        return None

    def split(self, inputs: Array) -> Iterator[tuple[int, Rows]]:
        """Each cell that holds any of the rows, with those rows."""
        yield 0, slice(None)

    def output(self, output_weights: Array, inputs: Array) -> Array:
        """h(x)ᵀβ, Dudek's equation (5): (cells, N), (d + 1, n) -> (n,)."""
        fitted = zeros((inputs.shape[1],), inputs)
        for cell, rows in self.split(inputs):
            hidden = self.hidden(inputs[:, rows], cell)
            fitted[rows] = cast(output_weights[cell], hidden.dtype) @ hidden
        return fitted


@dataclass(frozen=True)
class Partition:
    """A complete binary tree that cuts the input space into cells, stored level by level."""

    features: Array  # (cells − 1,) the input that each node tests
    thresholds: Array  # (cells − 1,)

    def cells(self, inputs: Array) -> Array:
        """Each row's cell: (d + 1, n) -> (n,)."""
        columns = beside(np.arange(inputs.shape[1]), inputs)
        node: Array = 0 * columns
        for _ in range(len(self.features).bit_length()):
            node = 2 * node + 1 + (inputs[self.features[node], columns] > self.thresholds[node])
        return node - len(self.features)


@dataclass(frozen=True)
class Layer(Basis):
    """One member's random neurons."""

    weights: Array  # (cells, N, d + 1), biases last
    activations: tuple[tuple[str, int], ...]  # runs of (activation, number of neurons)
    partition: Partition | None = None
    signs: Array | None = None

    @property
    def n_cells(self) -> int:
        return int(self.weights.shape[0])

    @property
    def n_neurons(self) -> int:
        return int(self.weights.shape[-2])

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        """Hᵀ = g(W x + b), Dudek's equation (1): (d + 1, n) -> (N, n)."""
        weights = cast(self.weights[cell], inputs.dtype)
        hidden: Array = namespace(inputs).matmul(weights, inputs, out=out)
        start = 0
        with np.errstate(over="ignore"):
            for name, count in self.activations:
                run = hidden[..., start : start + count, :]
                start += count
                for tile in tiles(count, hidden.shape[-1], hidden) if name != LINEAR else ():
                    self._activate(name, run[..., tile, :])
        return hidden

    def _activate(self, name: str, z: Array) -> None:
        ACTIVATIONS[name].apply(z)

    def for_ridge(self) -> "Layer":
        return _SingleLayer(self.weights, self.activations, self.partition, self.signs)

    def stacked(self, bases: Sequence[Any]) -> "Layer | None":
        if any(basis.partition or basis.activations != self.activations for basis in bases):
            return None
        return Layer(np.stack([basis.weights for basis in bases], axis=1), self.activations)

    def slopes(self, inputs: Array, cell: int = 0) -> Array:
        """g′(W x + b) by central differences, (N, n). Times W, it is the gradient of Hᵀ."""
        step = np.zeros((1, *self.weights.shape[1:]))
        step[..., -1] = 1e-4
        above, below = (Layer(self.weights[cell] + s, self.activations) for s in (step, -step))
        return np.asarray((above.hidden(inputs) - below.hidden(inputs)) / 2e-4)

    def split(self, inputs: Array) -> Iterator[tuple[int, Rows]]:
        if self.partition is None:
            yield 0, slice(None)
            return
        cells = to_host(self.partition.cells(inputs)).astype(np.uint16)
        order = beside(np.argsort(cells, kind="stable"), inputs)
        edges = [0, *np.cumsum(np.bincount(cells)).tolist()]
        for cell, (start, stop) in enumerate(pairwise(edges)):
            if stop > start:
                yield cell, order[start:stop]


class _SingleLayer(Layer):
    """Only g is in single precision, so a row's values do not depend on its place in a block."""

    def _activate(self, name: str, z: Array) -> None:
        single = z.astype(np.float32) if namespace(z) is np else z
        super()._activate(name, single)
        z[...] = single


def summed(layers: Sequence[Layer], output_weights: Sequence[Array]) -> tuple[Layer, Array]:
    """One layer and its output weights (1, N), whose output is the sum of theirs."""
    names = [name for layer in layers for name, count in layer.activations for _ in range(count)]
    order, (kinds, counts) = np.argsort(names, kind="stable"), np.unique(names, return_counts=True)
    weights = np.concatenate([layer.weights for layer in layers], axis=1)[:, order]
    runs = tuple(zip(kinds.tolist(), counts.tolist(), strict=True))
    return Layer(weights, runs), np.concatenate(output_weights, axis=1)[:, order]
