"""What a least-squares fit needs of its rows: a factor of [H, y] that merges across blocks."""

from dataclasses import dataclass

import numpy as np

from elmvar.linalg.ridge import Spectrum
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, namespace, triangular_factor, zeros

_EMPTY_CELL_WEIGHT = 1e-6  # keeps the intercept of a cell without rows finite


def _hidden_and_targets(layer: Basis, cell: int, inputs: Array, targets: Array) -> Array:
    """[H, y]ᵀ, of shape (N + t, n)."""
    shape = (layer.n_neurons + len(targets), inputs.shape[1])
    joined: Array = namespace(inputs).empty(shape, dtype=inputs.dtype, device=inputs.device)
    layer.hidden(inputs, cell, out=joined[: layer.n_neurons])
    joined[layer.n_neurons :] = targets
    return joined


@dataclass(frozen=True)
class Gram:
    """[H, y]ᵀ W [H, y] for each cell. Fast, but it squares the condition number."""

    matrix: Array  # (cells, N + t, N + t)
    n_neurons: int

    @staticmethod
    def of(layer: Basis, inputs: Array, targets: Array, weight: Array | None = None) -> "Gram":
        """From inputs (d + 1, n), targets (t, n) and row weights (n,)."""
        size = layer.n_neurons + len(targets)
        matrix = zeros((layer.n_cells, size, size), inputs)
        for cell, rows in layer.split(inputs):
            joined = _hidden_and_targets(layer, cell, inputs[:, rows], targets[:, rows])
            if weight is not None:
                joined *= weight[rows] ** 0.5
            namespace(inputs).matmul(joined, joined.T, out=matrix[cell])
        return Gram(matrix, layer.n_neurons)

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(self.matrix + other.matrix, self.n_neurons)

    def __iadd__(self, other: "Gram") -> "Gram":
        self.matrix[...] += other.matrix
        return self

    def spectrum(self) -> Spectrum:
        """HᵀWH = V diag(s²) Vᵀ, with the moments VᵀHᵀWy."""
        size = self.n_neurons
        energy, vectors = np.linalg.eigh(self.matrix[:, :size, :size])
        directions = vectors.mT
        moments = directions @ self.matrix[:, :size, size:]
        return Spectrum(directions, np.maximum(energy, 0), moments, np.ones(size))

    def centred_spectrum(self) -> Spectrum:
        """The spectrum when neuron 0 is the constant 1, and the penalty is to spare it.

        Centring the other neurons makes them orthogonal to it, so it is a direction by itself.
        """
        size = self.n_neurons
        sums = self.matrix[:, 0]
        means = sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny)
        centred = self.matrix[:, 1:, 1:] - sums[:, 1:, None] * means[:, None, :]
        rest = Gram(centred, size - 1).spectrum()
        directions = np.zeros((len(sums), size, size))
        directions[:, 0, 0] = 1
        directions[:, 1:, 1:] = rest.directions
        directions[:, 1:, :1] = -rest.directions @ means[:, : size - 1, None]
        return Spectrum(
            directions,
            energy=np.concatenate([sums[:, :1] + _EMPTY_CELL_WEIGHT, rest.energy], axis=1),
            moments=np.concatenate([sums[:, None, size:], rest.moments], axis=1),
            penalised=np.concatenate([[0], rest.penalised]),
        )


@dataclass(frozen=True)
class Triangle:
    """R with RᵀR = [H, y]ᵀ[H, y], for a member with one cell. By QR, it is always accurate."""

    matrix: Array  # (at most N + t, N + t)
    n_neurons: int

    @staticmethod
    def of(layer: Basis, inputs: Array, targets: Array) -> "Triangle":
        joined = _hidden_and_targets(layer, 0, inputs, targets)
        return Triangle(triangular_factor(joined.T), layer.n_neurons)

    def __add__(self, other: "Triangle") -> "Triangle":
        return Triangle(triangular_factor(np.vstack([self.matrix, other.matrix])), self.n_neurons)

    def spectrum(self) -> Spectrum:
        size = self.n_neurons
        left, singular, directions = np.linalg.svd(self.matrix[:, :size], full_matrices=False)
        moments = singular[:, None] * (left.T @ self.matrix[:, size:])
        penalised = np.ones(len(singular))
        return Spectrum(directions[None], singular[None] ** 2, moments[None], penalised)

    def residual_sum(self, output_weights: Array, target: int) -> float:
        """‖y − Hβ‖²."""
        fitted = self.matrix[:, : self.n_neurons] @ output_weights
        return float(np.sum((fitted - self.matrix[:, self.n_neurons + target]) ** 2))
