"""Each member's factor of [H, y]: from a deflated Gram matrix where that is accurate, or by QR.

The Gram matrix takes a quarter of the time or less.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.deflation import Deflation
from elmvar.linalg.factors import Gram, Triangle
from elmvar.linalg.layer import Basis, with_ones
from elmvar.linalg.memory import block_rows
from elmvar.linalg.ridge import Spectrum, solve
from elmvar.linalg.workers import ordered_map

T = TypeVar("T")

CACHED_ROWS = 4096  # a member's hidden layer stays in cache at this height
_EPS = float(np.finfo(float).eps)
_MARGIN = 4  # between the estimates of a Gram matrix's rounding error and the tolerance
_SINGLE_NEURONS = 400  # with fewer, float32 saves little beside the cost of the activations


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
            if found := _by_deflation(source, survey, layers, accuracy, single):
                return [factor for factor, _ in found], [spectrum for _, spectrum in found]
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
    return _all(ordered_map(lambda own: _if_accurate(*own, accuracy), members, source.workers))


def _all(results: Iterable[T | None]) -> list[T] | None:
    found = []
    for result in results:
        if result is None:
            return None
        found.append(result)
    return found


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
    return [own.gram(layer, inputs, block.y.T) for layer, own in zip(*state, strict=True)]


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
