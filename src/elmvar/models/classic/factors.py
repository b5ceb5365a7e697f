"""Each member's factor of [H, y]: from a deflated Gram matrix where that is accurate, or by QR.

A few pivot neurons explain most of a smooth hidden layer: h = Uℓ + e, where ℓ holds the pivots made
orthogonal on a sample of the rows. The Gram matrix of (ℓ, e) errs only in proportion to the small
remainder e, often so little that float32 is enough. U then takes its root back to the neurons.

The Gram matrix takes a quarter of the time or less.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import lapack, norm, solve_triangular

from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.factors import Gram, Triangle
from elmvar.linalg.ridge import Spectrum, solve
from elmvar.neurons.layer import Basis, with_ones
from elmvar.runtime.backend import Array, column_dots, namespace, zeros
from elmvar.runtime.resources import block_rows, ordered_map

_EPS = float(np.finfo(float).eps)
_CACHED_VALUES, _TILE_ROWS = 2**18, 256
# For what the sample misjudges, since a failed pass is wasted: the least, and with spare pivots.
_MARGINS = (2, 100)
# Shares of the neurons: pivots that cost little, and so many that they cost what float32 saves.
_SPARE_PIVOTS, _SINGLE_PIVOTS = 0.1, 0.2
T = TypeVar("T")

CACHED_ROWS = 4096  # a member's hidden layer stays in cache at this height
_MARGIN = 4  # between the estimates of a Gram matrix's rounding error and the tolerance
_SINGLE_NEURONS = 400  # with fewer, float32 saves little beside the cost of the activations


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


@dataclass(frozen=True)
class Accuracy:
    """What the factors will be used for, and so how much they may err."""

    alphas: tuple[float, ...]
    rcond: float
    tolerance: float

    @property
    def relative(self) -> float:
        return min(self.tolerance, 1e-3) / _MARGIN

    def absolute(self, least: float, most: float) -> float:
        """The error allowed in a matrix HᵀH with these extreme eigenvalues."""
        without_ridge = max(least, self.rcond**2 * most)
        return self.relative * min(least + a if a else without_ridge for a in self.alphas)

    def usable(self, spectrum: Spectrum, alpha: float) -> Spectrum:
        return spectrum if alpha else spectrum.truncated(self.rcond)


def factorise(
    source: Source, survey: Survey, layers: Sequence[Basis], accuracy: Accuracy
) -> tuple[list[Triangle], list[Spectrum]]:
    """The factors and their spectra."""
    # With no more rows than the sample holds, QR costs no more than planning a deflation.
    if accuracy.tolerance and survey.n_rows > survey.sample.capacity:
        for single in (True, False) if layers[0].n_neurons >= _SINGLE_NEURONS else (False,):
            if pairs := _by_deflation(source, survey, layers, accuracy, single):
                return [factor for factor, _ in pairs], [spectrum for _, spectrum in pairs]
    factors = triangles(source, layers)
    return factors, list(ordered_map(Triangle.spectrum, factors, source.workers))


def _by_deflation(
    source: Source, survey: Survey, layers: Sequence[Basis], accuracy: Accuracy, single: bool
) -> list[tuple[Triangle, Spectrum]] | None:
    """None if the sample foretells, or the pass shows, that any member would err too much."""
    inputs = with_ones(survey.sample.table)

    def planned(layer: Basis) -> Deflation | None:
        hidden = layer.hidden(inputs)
        gram = hidden @ hidden.T * (survey.n_rows / inputs.shape[1])
        least, most = np.linalg.eigvalsh(gram)[[0, -1]]
        return Deflation.of(gram, accuracy.absolute(max(least - _EPS * most, 0), most), single)

    if not (deflations := _all(ordered_map(planned, layers, source.workers))):
        return None
    height = _height(layers) * (2 if single else 1)  # the same bytes, and fewer sums to merge
    grams = source.reduce("Fitting", _summarise_grams, (layers, deflations), height)
    members = zip(layers, deflations, grams, strict=True)
    return _all(ordered_map(lambda parts: _if_accurate(*parts, accuracy), members, source.workers))


def _all(results: Iterable[T | None]) -> list[T] | None:
    """The results, or None as soon as one of them is None."""
    collected = []
    for result in results:
        if result is None:
            return None
        collected.append(result)
    return collected


def triangles(source: Source, layers: Sequence[Basis]) -> list[Triangle]:
    """One pass over the rows, by QR."""
    return source.reduce("Fitting", _summarise_triangles, layers, _height(layers))


def _height(layers: Sequence[Basis]) -> int:
    return block_rows(layers[0].n_neurons, CACHED_ROWS)


def _summarise_triangles(layers: Sequence[Basis], block: Chunk) -> list[Triangle]:
    inputs = with_ones(block.X)
    return [Triangle.of(layer, inputs, block.y.T) for layer in layers]


def _summarise_grams(state: tuple[Sequence[Basis], list[Deflation]], block: Chunk) -> list[Gram]:
    inputs = with_ones(block.X)
    return [plan.gram(layer, inputs, block.y.T) for layer, plan in zip(*state, strict=True)]


def _if_accurate(
    layer: Basis, deflation: Deflation, gram: Gram, accuracy: Accuracy
) -> tuple[Triangle, Spectrum] | None:
    """The factor, if both the solution and its residual sum stand clear of the rounding error."""
    if not (np.isfinite(gram.matrix).all() and deflation.pivot_error(gram) < accuracy.relative):
        return None
    factor = deflation.root(gram)
    alpha, matrix = min(accuracy.alphas), factor.matrix
    if _EPS * np.vdot(matrix, matrix) < accuracy.relative * alpha:  # the penalty spares an SVD
        spectrum = Gram((matrix.T @ matrix)[None], layer.n_neurons).spectrum()
    else:
        spectrum = factor.spectrum()
    least = spectrum.energy.min() if spectrum.energy.size == layer.n_neurons else 0.0
    allowed = accuracy.absolute(least, spectrum.energy.max(initial=0))
    if not deflation.matrix_error(gram, factor) < allowed:
        return None
    for target in range(spectrum.moments.shape[-1]):
        weights = solve(layer, accuracy.usable(spectrum, alpha), alpha, target).output_weights[0]
        allowed = accuracy.relative * factor.residual_sum(weights, target)
        if not deflation.residual_error(gram, factor, weights, target) < allowed:
            return None
    return factor, spectrum
