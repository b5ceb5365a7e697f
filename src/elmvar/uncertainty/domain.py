"""Where the training rows lie, and what it costs to be elsewhere."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array, HostOnly

_LANDMARKS, _CANDIDATES = 256, 4096
# A column that seemed idle may still matter where training never went: by about as much of the
# target's variance as the fit's errors could hide, within these limits.
_IDLE_EFFECTS = (0.005, 0.02)
_MIN_RADIUS = 0.1  # in standard deviations, for data on a few repeated points
_MARGIN = 1.3  # on the radius, so that few new rows from the same source are flagged


@dataclass(frozen=True)
class ApplicabilityDomain(HostOnly):
    landmarks: Array  # (k, v) standardised rows that cover the data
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
        domain = ApplicabilityDomain(
            rows[:, picks].T.copy(), 0.0, effects.clip(np.clip(error, *_IDLE_EFFECTS), 1)
        )
        # The radius covers every row, and reaches the nearest other row from 95% of the landmarks.
        distances = domain.squared_distances(rows)
        reach = float(distances[-1:, picks[:-1]].min(initial=np.inf)) if len(picks) > 1 else 0.0
        apart = np.sort(distances, axis=1)[:, min(1, rows.shape[1] - 1)]
        squared = max(reach, float(np.quantile(apart, 0.95)), _MIN_RADIUS**2)
        return replace(domain, radius=_MARGIN * squared**0.5)

    def squared_distances(self, inputs: Array) -> Array:
        """From each landmark to each row, (k, n)."""
        rows = inputs[: self.landmarks.shape[1]]
        distances = -2 * self.landmarks @ rows
        distances += np.sum(self.landmarks**2, axis=1)[:, None]
        distances += np.sum(rows**2, axis=0)
        return np.asarray(distances)

    def outside(self, features: Features) -> Array:
        far = self.squared_distances(features.inputs).min(axis=0) > self.radius**2
        return np.asarray(far | features.unfamiliar)

    def variance(self, features: Features) -> Array:
        """Σⱼ effectⱼ·noveltyⱼ, (n,): the bias variance from values that training did not cover."""
        return np.asarray(self.effects @ features.novelty)
