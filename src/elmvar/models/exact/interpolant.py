"""One Gaussian process through exact runs: its patches, and the correlations of its errors.

The error at a row is regressed on the errors at some fixed anchors (Nyström's method), which holds
all that is correlated over long distances. What the anchors leave is fine detail. Random waves
stand for it, with lengths near the row's distance from the nearest run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky

from elmvar.data.transform import SignedLog
from elmvar.gp.matern import MaternKernel
from elmvar.gp.posterior import Conditional, DenseSolver, solve_lower
from elmvar.runtime.backend import Array, column_dots

# One process may hold factors of this many numbers, as 4,096 runs in one piece do.
FACTOR_FLOATS = 2**24
_SMALLEST_SPLIT = 1000  # runs: smaller patches would lose too much at their edges
_OVERLAP = 0.1  # the share of a patch's runs that both its halves get
N_ANCHORS = 256
N_WAVES = 256
_STRETCH = 1.15  # the anchors' spread over the runs': errors are largest at the region's edge
_WAVE_OCTAVES = (-3, 12)  # of frequency, about one radian for each spread of the runs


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

    def leave_one_out(self, sets: Sequence[Array] = ()) -> tuple[Array, Array]:
        """The mean at each run from the others outside its set, and its std from all the others.

        Leaving out a set S gives errors (P_SS)⁻¹α_S (Dubrule, 1983).
        """
        centre, std = self.z.copy(), np.zeros(len(self.z))
        for patch, solver in zip(self.patches, self.solvers, strict=True):
            gate, (errors, variances) = patch.gate(solver.points), solver.posterior.leave_one_out()
            precision = solver.posterior.precision() if sets else errors
            for inside in (np.isin(patch.rows, rows) for rows in sets):
                if not inside.all():
                    block = precision[np.ix_(inside, inside)]
                    errors[inside] = np.linalg.solve(block, solver.posterior.weights[inside])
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


class ErrorField:
    """The correlations of one solution's errors. The same solution always gives the same ones."""

    def __init__(self, solution: Solution, lengths: Array) -> None:
        """``lengths`` (features,) are a radial kernel's, and shape the waves."""
        rng = np.random.default_rng(0)
        self._solution, self._kernel = solution, solution.interpolant.kernel
        self._anchors = [self._place(solver, rng) for solver in solution.solvers]
        self._metric = 1 / lengths / np.linalg.norm(1 / lengths)
        self._octaves = np.linspace(*_WAVE_OCTAVES, N_WAVES // 2)
        self._waves = rng.normal(size=(N_WAVES // 2, len(lengths))) * 2 ** self._octaves[:, None]

    def _place(
        self, solver: DenseSolver, rng: np.random.Generator
    ) -> tuple[Array, Conditional, Array]:
        """A patch's anchors (features, k), the process there, and its errors' Cholesky factor.

        Each group of features takes its values from a different run, a little displaced.
        """
        runs, owners = solver.points, self._kernel.owners
        donors = rng.integers(runs.shape[1], size=(owners.max() + 1, N_ANCHORS))[owners]
        points, middle = np.take_along_axis(runs, donors, axis=1), runs.mean(axis=1, keepdims=True)
        is_number = np.bincount(owners)[owners, None] == 1
        stretch = rng.uniform(1, _STRETCH, points.shape)
        points = np.where(is_number, middle + stretch * (points - middle), points)
        kriged = solver.at(points)
        covariance = kriged.covariance(kriged, self._kernel.between(points, points))
        covariance += self._solution.interpolant.nugget * np.eye(N_ANCHORS)
        return points, kriged, cholesky(covariance, lower=True)

    def loadings(self, inputs: Array, nearest: Array) -> Array:
        """(N_ANCHORS + N_WAVES, m), for rows (features, m) and their nearest runs' positions."""
        solution, broad = self._solution, np.zeros((N_ANCHORS, inputs.shape[1]))
        for index, rows, gate, kriged in solution.by_patch(inputs):
            points, anchors, factor = self._anchors[index]
            covariance = anchors.covariance(kriged, self._kernel.between(points, inputs[:, rows]))
            std = np.sqrt(kriged.variance + solution.interpolant.nugget)
            broad[:, rows] += gate * solve_lower(factor, covariance) / std
        captured = column_dots(broad, broad)
        fine = self._fine(inputs, solution.runs[:, nearest]) * np.sqrt(np.maximum(1 - captured, 0))
        return np.vstack([broad / np.sqrt(np.maximum(captured, 1)), fine])

    def _fine(self, inputs: Array, nearest: Array) -> Array:
        distance = np.linalg.norm(self._metric[:, None] * (inputs - nearest), axis=0)
        octave = -np.log2(distance.clip(2.0 ** -_WAVE_OCTAVES[1], 2.0 ** -_WAVE_OCTAVES[0]))
        strength = np.exp(-((self._octaves[:, None] - octave) ** 2) / 8)
        strength /= np.linalg.norm(strength, axis=0)
        phases = (self._waves * self._metric) @ inputs
        return np.vstack([strength * np.cos(phases), strength * np.sin(phases)])
