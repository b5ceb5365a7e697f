"""Recursive least squares: a ridge member learns more rows, without those that it has seen.

In a member's whitened coordinates, the penalty and the old rows together have the matrix I. New
rows with features U and residuals r make it I + UUᵀ. With A = (I + UUᵀ)^(−1/2), the new whitening
is ATᵀ, and the output weights move by TA²Ur. That is the ridge fit to all the rows.

References
----------
Liang, Huang, Saratchandran and Sundararajan (2006), the online sequential ELM.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmvar.linalg.quadratic import RowSum
from elmvar.linalg.ridge import Member, within_signs
from elmvar.linalg.sketch import Sketch
from elmvar.neurons.layer import Rows
from elmvar.runtime.backend import Array, zeros


@dataclass(frozen=True)
class Innovation:
    """What new rows add to one cell of a member."""

    products: RowSum  # UUᵀ, which stays thin while the rows are few
    moments: Array  # Ur, (r,), or (r, t) for a member with t outputs

    def __add__(self, other: "Innovation") -> "Innovation":
        return Innovation(self.products + other.products, self.moments + other.moments)

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        if not self.products.left.size:
            return np.zeros(0), self.products.left
        values, vectors = self.products.eigenpairs()
        return values.clip(0), vectors

    def whiten(self, matrix: Array) -> Array:
        """A · ``matrix``, which takes (r, k) from the old whitened coordinates to the new."""
        values, vectors = self._eigenpairs
        return np.asarray(matrix - (vectors * (1 - (1 + values) ** -0.5)) @ (vectors.T @ matrix))

    def remaining(self) -> Array:
        """diag A²: the share of each old coordinate's posterior variance that is left, (r,)."""
        values, vectors = self._eigenpairs
        return np.asarray(1 - vectors**2 @ (values / (1 + values)))


def innovations(
    member: Member, inputs: Array, working: Callable[[Rows, Array], tuple[Array, Array]]
) -> list[Innovation]:
    """One for each cell. ``working(rows, fitted)`` gives those rows' residuals and weights."""
    outputs = member.output_weights.shape[1:-1]
    nothing = RowSum(zeros((member.rank, 0), inputs)), zeros((member.rank, *outputs), inputs)
    cells = [Innovation(*nothing)] * member.layer.n_cells
    for cell, rows, fitted, whitened in member.by_cell(inputs):
        residuals, weight = working(rows, fitted)
        moments = (residuals * weight) @ whitened.T
        cells[cell] = Innovation(
            RowSum.of(whitened * weight**0.5), moments.T if outputs else moments
        )
    return cells


def updated_member(member: Member, cells: list[Innovation]) -> Member:
    """The member after the new rows. Its shrinkage is now only the diagonal of a full matrix."""
    whitening = np.array(
        [new.whiten(old) for new, old in zip(cells, member.whitening, strict=True)]
    )
    steps = [new.whiten(new.moments).T @ now for new, now in zip(cells, whitening, strict=True)]
    updated = replace(
        member,
        output_weights=member.output_weights + steps,
        whitening=whitening.astype(member.whitening.dtype),
        shrinkage=1 - (1 - member.shrinkage) * [new.remaining().clip(0) for new in cells],
    )
    return within_signs(updated, member.layer.signs)


def carried_sketch(sketch: Sketch, cells: list[Innovation]) -> Sketch:
    """A sketch of the old rows, in the coordinates of the updated member."""
    own = [new.whiten(new.whiten(old).T) for new, old in zip(cells, sketch.own, strict=True)]
    probes = zip(cells, sketch.expanded().probes, strict=True)
    return Sketch(np.array(own), np.array([new.whiten(old.T).T for new, old in probes]))
