"""How the errors of an interpolant are correlated between rows, as loadings of unit length.

The error at a row is regressed on the errors at some fixed anchors (Nyström's method), which holds
all that is correlated over long distances. What the anchors leave is fine detail. Random waves
stand for it, with lengths near the row's distance from the nearest run.
"""

import numpy as np
from scipy.linalg import cholesky

from elmvar.gp.posterior import Conditional, DenseSolver, solve_lower
from elmvar.models.exact.interpolant import Solution
from elmvar.runtime.backend import Array, column_dots

N_ANCHORS = 256
N_WAVES = 256
_STRETCH = 1.15  # the anchors' spread over the runs': errors are largest at the region's edge
_WAVE_OCTAVES = (-3, 12)  # of frequency, about one radian for each spread of the runs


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
