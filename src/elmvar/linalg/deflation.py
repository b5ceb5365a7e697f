"""A factor of [H, y] at the cost of a Gram matrix, without the square of H's condition number.

A few pivot neurons explain most of a smooth hidden layer: h = Uℓ + e, where ℓ holds the pivots made
orthogonal on a sample of the rows. The Gram matrix of (ℓ, e) errs only in proportion to the small
remainder e, often so little that float32 is enough. U then takes its root back to the neurons.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack, norm, solve_triangular

from elmvar.linalg.backend import Array, column_dots, namespace, zeros
from elmvar.linalg.factors import Gram, Triangle
from elmvar.linalg.layer import Basis

_EPS = float(np.finfo(float).eps)
_CACHED_VALUES, _TILE_ROWS = 2**18, 256
# For what the sample misjudges, since a failed pass is wasted: the least, and with spare pivots.
_MARGINS = (2, 100)
# Shares of the neurons: pivots that cost little, and so many that they cost what float32 saves.
_SPARE_PIVOTS, _SINGLE_PIVOTS = 0.1, 0.2


@dataclass(frozen=True)
class Deflation:
    """Takes h to a vector that has ℓ at the pivots, and e elsewhere."""

    pivots: Array  # (k,)
    removed: Array  # (N, k): deflated = h − removed · h[pivots]
    restored: Array  # (N, k): h = deflated + restored · ℓ
    single: bool  # products with e are in float32

    @staticmethod
    def of(gram: Array, allowed: float, single: bool) -> "Deflation | None":
        """One whose rounding error, in a matrix like HᵀH = ``gram``, is below ``allowed``."""
        size = len(gram)
        packed, order, rank, _ = lapack.dpstrf(gram, lower=True)
        factor = np.tril(packed[:, :rank])
        # After k pivots, the remainder has the Frobenius norm of (FᵀF)[k:, k:].
        largest = gram.diagonal().max() or 1.0
        products = np.triu(factor.T @ factor / largest) ** 2
        squares = np.append(2 * products.sum(axis=1) - products.diagonal(), (size * _EPS) ** 2)
        remainders = largest * np.sqrt(np.cumsum(squares[::-1])[::-1])
        errors = _rounding(single, remainders)
        needed, ample = (int(np.sum(errors * margin >= allowed)) for margin in _MARGINS)
        if needed > min(rank, _SINGLE_PIVOTS * size if single else size):
            return None
        count = max(needed, min(ample, rank, int(_SPARE_PIVOTS * size)))
        unit = factor[:, :count] / factor.diagonal()[:count]
        restored = (unit - np.eye(size, count))[np.argsort(order)]
        removed = solve_triangular(unit[:count].T, restored.T).T if count else restored
        return Deflation(order[:count].astype(np.int64) - 1, removed, restored, single)

    def gram(self, layer: Basis, inputs: Array, targets: Array) -> Gram:
        """Of the deflated neurons and the targets (t, n), at inputs (d + 1, n)."""
        if not (self.single or len(self.pivots)):
            return Gram.of(layer, inputs, targets)
        xp, size, n = namespace(inputs), layer.n_neurons, inputs.shape[1]
        dtype = xp.float32 if self.single else xp.float64
        deflated = xp.empty((size, n), dtype=dtype, device=inputs.device)
        leading = zeros((len(self.pivots), n), inputs)
        matrix = zeros((size + len(targets),) * 2, inputs)
        moments = matrix[:size, size:]
        step = _TILE_ROWS * max(_CACHED_VALUES // (_TILE_ROWS * size), 1) if xp is np else n
        with np.errstate(over="ignore", invalid="ignore"):  # the caller refuses an overflow
            for rows in (slice(start, start + step) for start in range(0, n, step)):
                hidden = layer.hidden(inputs[:, rows])
                hidden -= self.removed @ hidden[self.pivots]
                deflated[:, rows], leading[:, rows] = hidden, hidden[self.pivots]
                moments += hidden @ targets[:, rows].T
            matrix[:size, :size] = deflated @ deflated.T
        matrix[self.pivots[:, None], self.pivots] = leading @ leading.T
        matrix[size:, :size], matrix[size:, size:] = moments.T, targets @ targets.T
        return Gram(matrix[None], size)

    def root(self, gram: Gram) -> Triangle:
        """A factor of [H, y], by a pivoted Cholesky factorisation that stops at rounding error."""
        matrix = gram.matrix[0]
        sizes = np.sqrt(matrix.diagonal()) + np.finfo(float).tiny ** 0.25
        sizes[self._rest()] *= np.sqrt(_precision(self.single).eps / _EPS)
        packed, order, rank, _ = lapack.dpstrf(matrix / sizes / sizes[:, None], tol=_EPS)
        root = np.triu(packed[:rank])[:, np.argsort(order)] * sizes
        root[:, : gram.n_neurons] += root[:, self.pivots] @ self.restored.T
        return Triangle(root, gram.n_neurons)

    def matrix_error(self, gram: Gram, root: Triangle) -> float:
        """About how far rounding may have moved an eigenvalue of HᵀH that e governs."""
        rest = self._rest()
        remainder = gram.matrix[0][np.ix_(rest, rest)]
        columns = root.matrix[:, rest] - root.matrix[:, self.pivots] @ self.removed[rest].T
        missed = np.abs(column_dots(columns, columns) - remainder.diagonal()).max(initial=0)
        return float(_rounding(self.single, norm(remainder.ravel())) + missed)

    def pivot_error(self, gram: Gram) -> float:
        """The relative error along ℓ. It is large if the sample was unlike the other rows."""
        leading = gram.matrix[0][np.ix_(self.pivots, self.pivots)]
        sizes = np.sqrt(leading.diagonal())
        condition = np.linalg.cond(leading / sizes / sizes[:, None]) if len(sizes) else 1.0
        return float(_precision(self.single).eps * condition**0.5 + _EPS * condition)

    def residual_error(self, gram: Gram, root: Triangle, weights: Array, target: int) -> float:
        """About how far rounding may have moved ‖y − Hβ‖², whose terms mostly cancel."""
        matrix = gram.matrix[0]
        contrast = np.append(weights, -np.eye(len(matrix) - len(weights))[target])
        contrast[self.pivots] += weights @ self.restored
        squares = contrast**2 * matrix.diagonal()
        mixed = np.sqrt(squares[self._rest()].sum()) * np.sqrt(squares.sum())
        missed = abs(contrast @ matrix @ contrast - root.residual_sum(weights, target))
        return float(_precision(self.single).eps * mixed + _EPS * squares.sum() + missed)

    def _rest(self) -> Array:
        return np.setdiff1d(np.arange(len(self.removed)), self.pivots)


def _precision(single: bool) -> Any:
    return np.finfo(np.float32 if single else float)


def _rounding(single: bool, size: Any) -> Any:
    """The error of a Gram matrix with this Frobenius norm. The last term allows for underflow."""
    precision = _precision(single)
    return float(precision.eps) / 2 * size + float(precision.tiny) ** 0.5
