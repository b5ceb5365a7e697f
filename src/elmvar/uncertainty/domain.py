"""Where the training rows lie, and what it costs to be elsewhere."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.data.survey import CENTRE_ROWS
from elmvar.linalg.subsets import farthest_points, nearest
from elmvar.runtime.backend import Array, HostOnly, column_dots

_LANDMARKS, _CANDIDATES = 256, 4096
# A column that seemed idle may still matter where training never went: by about as much of the
# target's variance as the fit's errors could hide, within these limits.
_IDLE_EFFECTS = (0.005, 0.02)
_MIN_RADIUS = 0.1  # in standard deviations, for data on a few repeated points
_MARGIN = 1.3  # on the radius, so that few new rows from the same source are flagged


@dataclass(frozen=True)
class ApplicabilityDomain(HostOnly):
    landmarks: Array  # (k, v) centres of a few standardised rows each, which cover the data
    radius: float  # farther than this from every landmark, a row is unlike the training rows
    effects: Array  # about how much variance each signal and category moves

    @staticmethod
    def of(
        inputs: Array, scaling: Scaling, effects: Array, error: float = 1.0
    ) -> "ApplicabilityDomain":
        """Landmarks by farthest-point traversal, so that thin parts of the data have some too.

        ``error`` is the held-out mean square, for a standardised target.
        """
        rows = inputs[scaling.view(ranked=False), :_CANDIDATES]
        norms = np.sum(rows**2, axis=0)
        picks = farthest_points(
            np.full(len(norms), np.inf),
            lambda pick: (norms + norms[pick] - 2 * rows[:, pick] @ rows).round(9),
            _LANDMARKS,
        )
        near = _nearest(rows[:, picks], rows)
        effects = effects.clip(np.clip(error, *_IDLE_EFFECTS), 1)
        domain = ApplicabilityDomain(rows[:, near].mean(axis=2).T.copy(), 0.0, effects)
        # A new row is part of no centre, so each row is measured from those that it is not part of.
        distances = domain.squared_distances(rows)
        covering = float(distances.min(axis=0).max())
        np.put_along_axis(distances, near, np.inf, axis=1)
        apart = np.nan_to_num(distances.min(axis=0), posinf=covering)
        squared = max(covering, float(np.quantile(apart, 0.5)), _MIN_RADIUS**2)
        return replace(domain, radius=_MARGIN * squared**0.5)

    def squared_distances(self, inputs: Array) -> Array:
        """From each landmark to each row, (k, n)."""
        rows = inputs[: self.landmarks.shape[1]]
        norms = column_dots(rows, rows)[None]
        return np.asarray(self._products @ np.concatenate([rows, norms, np.ones_like(norms)]))

    @cached_property
    def _products(self) -> Array:
        """One product with [x, ‖x‖², 1] gives ‖x − landmark‖²."""
        norms = np.sum(self.landmarks**2, axis=1)
        return np.column_stack([-2 * self.landmarks, np.ones_like(norms), norms])

    def outside(self, features: Features) -> Array:
        far = self.squared_distances(features.inputs).min(axis=0) > self.radius**2
        return np.asarray(far | features.unfamiliar)

    def variance(self, features: Features) -> Array:
        """Σⱼ effectⱼ·noveltyⱼ, (n,): the bias variance from values that training did not cover."""
        return np.asarray(self.effects @ features.novelty)


def centres_near(points: Array, rows: Array) -> Array:
    """The mean of the rows (v, n) nearest each point (v, k), which is no row itself: (k, v)."""
    return np.asarray(rows[:, _nearest(points, rows)].mean(axis=2).T.copy())


def _nearest(points: Array, rows: Array) -> Array:
    return nearest((np.sum(rows**2, axis=0) - 2 * points.T @ rows).round(9), CENTRE_ROWS)
