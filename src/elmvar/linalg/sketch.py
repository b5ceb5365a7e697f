"""The paper's sampling variance z̄ᵀΣz̄ for an ensemble whose matrix C is too large to form.

Each member's own variance u_mᵀC_mm u_m is kept exactly. How much of it survives averaging is
measured with random sign probes E: the member keeps Q_mᵀΣ^½E, so the cost is linear in MN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.linalg.ridge import Member
from elmvar.neurons.layer import Rows
from elmvar.runtime.backend import Array, cast, column_dots, namespace, zeros
from elmvar.runtime.hashing import mix, random_signs

PROBES = 512  # which put the model variance within about 2% of the dense formula
_FEWEST_PROBES = 256
_UNSEEN = 1e-3  # of an average direction's energy: a sample says nothing of a weaker one


@dataclass(frozen=True)
class Sketch:
    """One member's sums over the training rows."""

    own: Array  # C_mm, (cells, r, r)
    probes: Array  # EᵀΣ^½Q_m, (cells, probes, r)
    steps: Array | None = None  # (cells, r) the size of one step, where format 1 has 8-bit probes

    @staticmethod
    def of(
        member: Member, cells: list[tuple[int, Rows, Array]], noise_std: Array, signs: Array
    ) -> "Sketch":
        """From the whitened features of a block's cells, its Σ^½ (n,) and its probes (n, k)."""
        n_cells, rank = member.layer.n_cells, member.rank
        like, xp = cells[0][2], namespace(signs)
        own = zeros((n_cells, rank, rank), like)
        probes = zeros((n_cells, signs.shape[1], rank), like)
        for cell, rows, whitened in cells:
            scaled = whitened * cast(noise_std[rows], like.dtype)
            xp.matmul(scaled, scaled.T, out=own[cell])
            xp.matmul(cast(signs[rows], like.dtype).T, scaled.T, out=probes[cell])
        return Sketch(own, probes)

    def __add__(self, other: "Sketch") -> "Sketch":
        return Sketch(self.own + other.own, self.probes + other.probes)

    def __iadd__(self, other: "Sketch") -> "Sketch":
        self.own[...] += other.own
        self.probes[...] += other.probes
        return self

    def matched(self, gram: Array, shrinkage: Array) -> "Sketch":
        """A sample's sums as those of all the rows, whose Σ w·uuᵀ is known to be diag(shrinkage).

        ``gram`` is the sample's own Σ w·uuᵀ. Under constant noise C_mm is then exact, and a
        direction that the sample lacks gets the average noise.
        """
        unit = 1 / np.sqrt(shrinkage[0].clip(_UNSEEN))
        own, gram = (unit[:, None] * matrix[0].astype(float) * unit for matrix in (self.own, gram))
        floor = _UNSEEN * np.eye(len(unit)) / len(unit)
        values, vectors = np.linalg.eigh(gram + floor * np.trace(gram))
        turn = (vectors / np.sqrt(values)) @ vectors.T * np.sqrt(shrinkage[0])
        own = turn.T @ (own + floor * np.trace(own)) @ turn
        return Sketch(own[None], (self.probes * unit) @ turn)

    def compact(self) -> "Sketch":
        return Sketch(self.own.astype(np.float32), self.probes.astype(np.float32))

    def expanded(self) -> "Sketch":
        """With its probes as floats."""
        return self if self.steps is None else Sketch(self.own, self.probes * self.steps[:, None])


class SamplingSum:
    """Adds up members' shares of the sampling variance at n rows."""

    def __init__(self, sketches: Sequence[Sketch], weights: Sequence[float], n: int) -> None:
        self._sketches, self._weights, sketch = sketches, weights, sketches[0]
        self.responses = zeros((n, sketch.probes.shape[1]), sketch.own)
        self._exact, self._probed = zeros((n,), sketch.own), zeros((n,), sketch.own)

    def add_whitened(self, member: int, cell: int, rows: Rows, whitened: Array) -> None:
        sketch, weight = self._sketches[member], self._weights[member]
        features = cast(whitened, sketch.own.dtype)
        stepped = features if sketch.steps is None else features * sketch.steps[cell][:, None]
        response = stepped.T @ cast(sketch.probes[cell], features.dtype).T
        self._exact[rows] += weight * column_dots(features, sketch.own[cell] @ features)
        self._probed[rows] += weight * column_dots(response.T, response.T)
        response *= weight
        self.responses[rows] += response

    def variance(self) -> Array:
        """Σₘcₘuₘᵀ Cₘₘuₘ · ‖Σₘcₘpₘ‖² / Σₘcₘ‖pₘ‖², for member weights c and pₘ = EᵀΣ^½Qₘuₘ: (n,)."""
        xp = namespace(self.responses)
        surviving = column_dots(self.responses.T, self.responses.T) / self._probed.clip(1e-36, None)
        return cast(self._exact.clip(0, None) * surviving, xp.float64)

    def probed_variance(self) -> Array:
        """From the probes alone, for a Σ with correlations that the members' own sums lack."""
        return cast((self.responses**2).mean(1), namespace(self.responses).float64)


def with_random_probes(sketches: list[Sketch]) -> list[Sketch]:
    """A small fit gave each row a probe of its own. More rows can only be added to random ones."""
    sketches = [sketch.expanded() for sketch in sketches]
    first = sketches[0]
    count = first.probes.shape[1]
    # Random signs make each probe's squares sum to about the trace, and these do so together.
    if count >= _FEWEST_PROBES and np.sum(first.probes**2) > 2 * np.trace(first.own.sum(axis=0)):
        return sketches
    signs = random_signs(mix(np.arange(count, dtype=np.uint64)), _FEWEST_PROBES).T
    return [Sketch(sketch.own, signs @ sketch.probes) for sketch in sketches]
