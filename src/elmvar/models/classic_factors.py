"""Each member's factor of [H, y]: from a Gram matrix where that is accurate enough, or else by QR.

A Gram matrix takes a third of the time or less, but squares the condition number.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack

from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.backend import Array
from elmvar.linalg.factors import Gram, Triangle
from elmvar.linalg.layer import Basis, with_ones
from elmvar.linalg.memory import block_rows
from elmvar.linalg.ridge import Spectrum, solve
from elmvar.linalg.workers import ordered_map

Factor = TypeVar("Factor", Gram, Triangle)

CACHED_ROWS = 4096  # a member's hidden layer stays in cache at this height
_EPS = float(np.finfo(float).eps)
# Between the bounds on a Gram matrix's rounding error and the tolerance. Near those bounds, means
# and standard deviations were within a tenth of the tolerance of QR's.
_MARGIN = 10


def factorise(
    source: Source, survey: Survey, layers: Sequence[Basis], alpha: float, tolerance: float
) -> tuple[list[Triangle], list[Spectrum]]:
    """The factors and their spectra, for penalties from ``alpha`` up."""
    allowed, workers = min(tolerance, 1e-3) / _MARGIN, source.workers
    # With no more rows than the sample holds, QR costs no more than the tests below.
    if allowed and survey.n_rows > survey.sample.capacity:
        inputs = with_ones(survey.sample.table)
        if _gram_looks_accurate(layers[0].hidden(inputs), survey.n_rows, alpha, allowed):
            grams = summed(source, Gram, layers)
            spectra = list(ordered_map(Gram.spectrum, grams, workers))
            fits = zip(layers, grams, spectra, strict=True)
            if all(_gram_was_accurate(*fit, alpha, allowed) for fit in fits):
                return list(ordered_map(_root, grams, workers)), spectra
    factors = summed(source, Triangle, layers)
    return factors, list(ordered_map(Triangle.spectrum, factors, workers))


def summed(source: Source, kind: type[Factor], layers: Sequence[Basis]) -> list[Factor]:
    """One pass over the rows."""
    rows = block_rows(layers[0].n_neurons, CACHED_ROWS)
    return source.reduce("Fitting", _summarise, (kind, layers), rows)


def _summarise(state: tuple[type[Factor], Sequence[Basis]], block: Chunk) -> list[Factor]:
    kind, layers = state
    inputs = with_ones(block.X)
    return [kind.of(layer, inputs, block.y.T) for layer in layers]


def _root(gram: Gram) -> Triangle:
    """By a pivoted Cholesky factorisation that stops at rounding error. It is not triangular."""
    matrix = gram.matrix[0]
    sizes = np.sqrt(matrix.diagonal()) + np.finfo(float).tiny ** 0.25
    packed, pivots, rank, _ = lapack.dpstrf(matrix / sizes / sizes[:, None], tol=_EPS)
    return Triangle(np.triu(packed[:rank])[:, np.argsort(pivots)] * sizes, gram.n_neurons)


def _gram_looks_accurate(hidden: Array, n_rows: int, alpha: float, allowed: float) -> bool:
    """A forecast from the sample's Hᵀ, to save a wasted pass."""
    growth, condition = n_rows / hidden.shape[1], allowed / (2 * _EPS)
    if growth * np.vdot(hidden, hidden) <= condition * alpha:
        return True  # the penalty suffices, whatever the spectrum
    energy = growth * np.linalg.eigvalsh(hidden @ hidden.T)
    return bool(energy[-1] <= condition * (energy[0] + alpha))


def _gram_was_accurate(
    layer: Basis, gram: Gram, spectrum: Spectrum, alpha: float, allowed: float
) -> bool:
    """Whether both the solution and its residual sum stand clear of the rounding error."""
    if not _EPS * spectrum.energy.max() < allowed * (spectrum.energy.min() + alpha):
        return False
    for target in range(spectrum.moments.shape[-1]):
        weights = solve(layer, spectrum, alpha, target).output_weights[0]
        cancelled = np.abs(weights) @ np.sqrt(np.diag(gram.matrix[0])[: len(weights)])
        if _EPS * cancelled**2 > allowed * gram.residual_sum(weights, target):
            return False
    return True
