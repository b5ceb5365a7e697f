"""One Gaussian process through exact runs: its kernel, the warp of its target, and its patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.data.transform import SignedLog
from elmvar.gp.matern import MaternKernel
from elmvar.gp.posterior import Conditional, DenseSolver
from elmvar.runtime.backend import Array

# One process may hold factors of this many numbers, as 4,096 runs in one piece do.
FACTOR_FLOATS = 2**24
_SMALLEST_SPLIT = 1000  # runs: smaller patches would lose too much at their edges
_OVERLAP = 0.1  # the share of a patch's runs that both its halves get


@dataclass(frozen=True)
class Patch:
    """Some neighbouring runs, and a gate that fades to zero before it reaches any others."""

    rows: Array  # positions among the runs
    ramps: Array  # (k, features + 1): the gate is shut where any of these is 0 or less

    def gate(self, inputs: Array) -> Array:
        t = np.clip(self.ramps[:, :-1] @ inputs + self.ramps[:, -1:], 0, 1)
        return np.asarray(np.prod(t**2 * (3 - 2 * t), axis=0))


def whole(runs: Array) -> tuple[Patch, ...]:
    return (Patch(np.arange(runs.shape[1]), np.zeros((0, len(runs) + 1))),)


def divide(runs: Array, lengths: Array) -> tuple[Patch, ...]:
    """Overlapping patches whose gates sum to one everywhere: just one, unless the runs are many."""
    patches = list(whole(runs))
    while sum(len(patch.rows) ** 2 for patch in patches) > FACTOR_FLOATS:
        patches.sort(key=lambda patch: len(patch.rows))
        if len(patches[-1].rows) <= _SMALLEST_SPLIT:
            break
        patches += _halves(patches.pop(), runs, lengths)
    return tuple(patches)


def _halves(patch: Patch, runs: Array, lengths: Array) -> list[Patch]:
    """Across the direction in which the runs spread furthest, in length scales."""
    inside = runs[:, patch.rows]
    axes = np.linalg.eigh(np.atleast_2d(np.cov(inside / lengths[:, None])))[1]
    direction = axes[:, -1] / lengths
    along = direction @ inside
    distinct = np.unique(along)
    low = distinct[int((len(distinct) - 1) * (1 - _OVERLAP) / 2)]
    high = distinct[-1 - int((len(distinct) - 2) * (1 - _OVERLAP) / 2)]
    rising, falling = np.append(direction, -low), np.append(-direction, high)
    return [
        Patch(patch.rows[side], np.vstack([patch.ramps, ramp / (high - low)]))
        for side, ramp in ((along > low, rising), (along < high, falling))
    ]


@dataclass(frozen=True)
class Interpolant:
    """A process on the warped target. Its nugget stands for detail finer than the runs' spacing."""

    kernel: MaternKernel
    warp: SignedLog
    nugget: float

    def solve(self, runs: Array, y: Array, patches: Sequence[Patch]) -> "Solution":
        z = self.warp.forward(y)
        solvers = (
            DenseSolver.of(self.kernel, runs[:, patch.rows], z[patch.rows], self.nugget)
            for patch in patches
        )
        return Solution(self, runs, z, tuple(patches), tuple(solvers))


@dataclass(frozen=True)
class NearestRun:
    """Each row's nearest run, and a bump that falls from 1 at that run to 0 short of any other."""

    nearest: Array
    bump: Array


@dataclass(frozen=True)
class Solution:
    """An interpolant, conditioned on the runs.

    Kriging with a nugget g misses run i by gαᵢ. A bump at each run makes that up, and takes away
    the nugget's variance. So the mean passes through the runs, and the variance is zero there.
    """

    interpolant: Interpolant
    runs: Array  # (features, n)
    z: Array
    patches: tuple[Patch, ...]
    solvers: tuple[DenseSolver, ...]

    def predict(self, inputs: Array, near: NearestRun, with_std: bool) -> tuple[Array, Array]:
        """The mean and the standard deviation, or zeros in its place, in the target's units."""
        nugget = self.interpolant.nugget
        centre, std = np.zeros((2, inputs.shape[1]))
        for index, rows, gate, kriged in self.by_patch(inputs):
            posterior, missed, bump = kriged.posterior, np.zeros(len(self.z)), near.bump[rows]
            missed[self.patches[index].rows] = nugget * posterior.weights
            centre[rows] += gate * (kriged.mean + bump * missed[near.nearest[rows]])
            if with_std:
                left = kriged.variance
                # At a run, what is left is never more than the nugget.
                left += (1 - bump) * nugget - bump * np.minimum(left, nugget)
                std[rows] += gate * np.sqrt(posterior.process_variance * left.clip(0))
        warp = self.interpolant.warp
        return warp.inverse(centre), warp.slope(centre) * std

    def leave_one_out(self) -> tuple[Array, Array]:
        """The mean and the standard deviation at each run, from the others."""
        centre, std = self.z.copy(), np.zeros(len(self.z))
        for patch, solver in zip(self.patches, self.solvers, strict=True):
            gate, (errors, variances) = patch.gate(solver.points), solver.posterior.leave_one_out()
            centre[patch.rows] -= gate * errors
            std[patch.rows] += gate * np.sqrt(solver.posterior.process_variance * variances)
        warp = self.interpolant.warp
        return warp.inverse(centre), warp.slope(centre) * std

    def by_patch(self, inputs: Array) -> Iterator[tuple[int, Array, Array, Conditional]]:
        """Each patch's position, the rows that it admits, its gate there, and the process."""
        for index, patch in enumerate(self.patches):
            gate = patch.gate(inputs)
            if len(rows := np.flatnonzero(gate)):
                yield index, rows, gate[rows], self.solvers[index].at(inputs[:, rows])
