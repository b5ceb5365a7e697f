"""How the errors of an interpolant are correlated between rows, as loadings of unit length.

The error at a row is regressed on the errors at some fixed anchors (Nyström's method), which holds
all that is correlated over long distances. What the anchors leave is fine detail. Random waves
stand for it, with lengths near the row's distance from the nearest run.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky

from elmvar.gp.posterior import Kriging, solve_lower
from elmvar.models.exact.interpolant import Covariance, Solution
from elmvar.runtime.backend import Array, column_dots

N_ANCHORS = 256
N_WAVES = 256
_STRETCH = 1.15  # the anchors' spread over the runs': errors are largest at the region's edge
_WAVE_OCTAVES = (-3, 12)  # of frequency, about one radian for each spread of the runs


@dataclass(frozen=True)
class _Anchors:
    """For one patch."""

    points: Array  # (features, k)
    explained: Array
    drift: Array
    factor: Array  # of the covariance of the errors there


class ErrorField:
    """The correlations of one solution's errors. The same solution always gives the same ones."""

    def __init__(self, solution: Solution, lengths: Array) -> None:
        """``lengths`` (features,) are a radial kernel's, and shape the waves."""
        rng = np.random.default_rng(0)
        self._solution = solution
        self._anchors = [
            self._place(solution.runs[:, patch.rows], kriging, rng)
            for patch, kriging in zip(solution.patches, solution.krigings, strict=True)
        ]
        self._metric = 1 / lengths / np.linalg.norm(1 / lengths)
        self._octaves = np.linspace(*_WAVE_OCTAVES, N_WAVES // 2)
        self._waves = rng.normal(size=(N_WAVES // 2, len(lengths))) * 2 ** self._octaves[:, None]

    @property
    def _kernel(self) -> Covariance:
        return self._solution.interpolant.kernel

    def _place(self, runs: Array, kriging: Kriging, rng: np.random.Generator) -> _Anchors:
        """Each group of features takes its values from a run of its own, a little displaced."""
        owners = self._kernel.owners
        donors = rng.integers(runs.shape[1], size=(owners.max() + 1, N_ANCHORS))[owners]
        points, middle = np.take_along_axis(runs, donors, axis=1), runs.mean(axis=1, keepdims=True)
        is_number = np.bincount(owners)[owners, None] == 1
        stretch = rng.uniform(1, _STRETCH, points.shape)
        points = np.where(is_number, middle + stretch * (points - middle), points)
        cross = self._kernel.between(runs, points)
        explained, drift = kriging.error_terms(cross, np.ones((1, N_ANCHORS)))
        covariance = self._kernel.between(points, points) - explained.T @ explained
        covariance += drift.T @ drift + self._solution.interpolant.nugget * np.eye(N_ANCHORS)
        return _Anchors(points, explained, drift, cholesky(covariance, lower=True))

    def loadings(self, inputs: Array, nearest: Array) -> Array:
        """(N_ANCHORS + N_WAVES, m), for rows (features, m) and their nearest runs' positions."""
        solution, broad = self._solution, np.zeros((N_ANCHORS, inputs.shape[1]))
        for index, rows, gate, cross in solution.by_patch(inputs):
            anchors = self._anchors[index]
            explained, drift = solution.krigings[index].error_terms(cross, np.ones((1, len(rows))))
            covariance = self._kernel.between(anchors.points, inputs[:, rows])
            covariance += anchors.drift.T @ drift - anchors.explained.T @ explained
            variance = np.maximum(1 - column_dots(explained, explained) + drift[0] ** 2, 0)
            std = np.sqrt(variance + solution.interpolant.nugget)
            broad[:, rows] += gate * solve_lower(anchors.factor, covariance) / std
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
