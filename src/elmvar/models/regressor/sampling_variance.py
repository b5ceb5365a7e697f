"""Sums what the paper's sampling variance z̄ᵀΣz̄ needs of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sample import Population, SampledRows
from elmvar.data.sources import Chunk, LocalSource, Source
from elmvar.linalg.sketch import PROBES, Sketch
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.neurons.layer import Rows
from elmvar.runtime.backend import Array, beside, to_host
from elmvar.runtime.hashing import random_signs, row_hashes
from elmvar.terms.training_rows import pass_rows
from elmvar.uncertainty.noise import correlated_probes


@dataclass(frozen=True)
class Probes:
    count: int | None  # None gives each row a probe of its own, so that nothing is approximate
    correlation: float | None  # within a group, if the groups share noise
    target: int

    def of(self, chunk: Chunk, ensemble: BlendedEnsemble) -> Array:
        if self.count is None:
            return np.eye(len(chunk), dtype=np.float32)
        if self.correlation is None or chunk.groups is None:
            return random_signs(row_hashes(chunk.X), self.count)
        # Readings at one place must differ, and copies must not, whatever the target's units.
        y = chunk.y[:, self.target]
        y = ensemble.preprocessor.standardise(y.clip(ensemble.outcome.transform.floor + 1e-300))
        rows = np.column_stack([chunk.X, np.round(y, 6)])
        return correlated_probes(rows, chunk.groups[:, None], self.correlation, self.count)


def sketch_members(
    source: Source,
    ensemble: BlendedEnsemble,
    rows: SampledRows,
    population: Population,
    probes: Probes,
) -> list[Sketch]:
    """One sketch of C = QᵀΣQ for each member, in one pass over the rows.

    A sample that holds every distinct row stands in for the source.
    """
    # Copies of one observation share their noise, so their weights add before squaring.
    # Correlated probes see to that by themselves.
    plain = probes.correlation is None
    factor = (population.repetition**0.5 if plain else 1) / population.unit
    if population.complete:
        weight = np.sqrt(rows.weight * rows.held) if plain else rows.weight
        chunk = Chunk(rows.X, rows.y[:, None], weight, rows.groups)
        source, factor = LocalSource(lambda: iter([chunk]), source.workers, source.device), 1.0
        probes = replace(probes, target=0)
    bases, count = [member.layer for member in ensemble.members], probes.count or 0
    height = pass_rows(bases, sum(basis.n_neurons for basis in bases) + count)
    if plain and population.complete and len(rows) <= min(count, height):
        probes = replace(probes, count=None)
    state = ensemble.for_rows(len(rows)), factor, probes
    return source.reduce("Estimating variance", _summarise, state, height)


def sketch_from_sample(
    source: Source, ensemble: BlendedEnsemble, rows: SampledRows, population: Population
) -> list[Sketch]:
    """The same for independent rows, with no pass: the sample shows how the noise varies."""
    whole = replace(population, complete=True)
    sketches = sketch_members(source, ensemble, rows, whole, Probes(PROBES, None, 0))
    sample = LocalSource(lambda: iter([rows.as_chunk()]), source.workers, source.device)
    bases = [member.layer for member in ensemble.members]
    height = pass_rows(bases, 2 * max(basis.n_neurons for basis in bases))
    grams = sample.reduce("Estimating variance", _summarise_features, ensemble, height)
    parts = zip(sketches, grams, ensemble.members, strict=True)
    return [sketch.matched(gram, member.shrinkage) for sketch, gram, member in parts]


def _summarise_features(ensemble: BlendedEnsemble, chunk: Chunk) -> list[Array]:
    """Each member's Σ w·uuᵀ."""
    assert chunk.weight is not None
    inputs, sums = ensemble.member_inputs(chunk.X), []
    for member in ensemble.members:
        hidden = member.layer.for_ridge().hidden(inputs) * chunk.weight**0.5
        whitened = member.whiten(hidden)
        sums.append((whitened @ whitened.T)[None])
    return sums


class _Kept:
    """Every member's whitened features, cell by cell."""

    def __init__(self, ensemble: BlendedEnsemble) -> None:
        self.cells: list[list[tuple[int, Rows, Array]]] = [[] for _ in ensemble.members]

    def add(self, member: int, cell: int, rows: Rows, whitened: Array, hidden: Array) -> None:
        self.cells[member].append((cell, rows, whitened))


def _summarise(state: tuple[BlendedEnsemble, float, Probes], chunk: Chunk) -> list[Sketch]:
    ensemble, factor, probes = state
    kept = _Kept(ensemble)
    noise = ensemble.noise_variance(*ensemble.evaluate(chunk.X, kept))
    noise /= ensemble.inflation * ensemble.noise.level
    noise_std = factor * beside(np.sqrt(noise), chunk.X)
    if chunk.weight is not None:
        noise_std *= chunk.weight
    placed = beside(probes.of(to_host(chunk), ensemble), chunk.X)
    pairs = zip(ensemble.members, kept.cells, strict=True)
    return [Sketch.of(member, seen, noise_std, placed) for member, seen in pairs]
