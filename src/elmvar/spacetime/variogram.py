"""Which covariance a field is given, and the rows that it is learnt on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from elmvar.gp.covariance import EVERYWHERE, ONE_PLACE, Component
from elmvar.gp.covariance_fit import MAX_STEPS, CovarianceFit, SpaceTimeFamily
from elmvar.gp.likelihood import SMOOTHNESS, fit
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.spacetime.places import Places

LIKELIHOOD_ROWS = {"quick": 400, "normal": 650, "thorough": 1200}
_SMOOTHNESS = SMOOTHNESS[:-1]  # the Gaussian limit is too smooth for real fields
_CLUSTER_ROWS = 36
_CLUSTERED_SHARE = 0.75  # close rows show the nugget and smoothness, and scattered ones the range
_FEWEST_REPEATS = 3  # of one point, that the likelihood may see
_SCALE_RATIO = 6  # between the guesses of the long and the short range


@dataclass(frozen=True)
class Variography:
    """A part of the sampled rows that is small enough for the exact likelihood."""

    places: Places
    rows: Array  # positions in the sample
    points: Array
    weight: Array
    guess: tuple[Component, ...]
    speed: float  # the distance between neighbouring places, over the time between visits

    @staticmethod
    def of(places: Places, X: Array, weight: Array, size: int) -> "Variography":
        usable = np.flatnonzero(places.known(X))
        points = places.points(X[usable])
        where = np.unique(points[:, :-1], axis=0)
        spacing = float(np.median(KDTree(where).query(where, 2)[0][:, 1])) if len(where) > 1 else 1
        revisit = (float(np.ptp(points[:, -1])) or 1.0) * len(where) / len(points)
        speed = spacing / revisit
        picks = _clusters(points * np.append(np.ones(where.shape[1]), speed), size)
        length, repeated = (3 * spacing) ** 0.5, len(where) < len(points)
        guess = [
            Component(1.0, length / _SCALE_RATIO**0.5),
            Component(1, length * _SCALE_RATIO**0.5),
        ]
        if places.date is not None:
            duration = (2 * revisit) ** 0.5 / 3
            guess = [Component(1.0, length), Component(1.0, length, duration)]
            guess += [Component(1.0, EVERYWHERE, duration)]
            guess += [Component(0.2, ONE_PLACE, duration)] * repeated
        guess += [Component(0.2, ONE_PLACE)] * repeated
        rows = usable[picks]
        return Variography(places, rows, points[picks], weight[rows], tuple(guess), speed)

    def fit(
        self,
        y: Array,
        drift: Array | None = None,
        start: CovarianceFit | None = None,
        smoothness: Sequence[float] = _SMOOTHNESS,
    ) -> CovarianceFit:
        """By restricted likelihood. ``y`` (n,) and ``drift`` (p, n) are of the whole sample."""
        estimates = fit(
            SpaceTimeFamily(self.points, self.guess, anisotropic=True, depth=self.places.depth),
            y[self.rows],
            smoothness,
            weights=self.weight,
            drift=None if drift is None else drift[: len(self.rows) // 4 + 1, self.rows],
            start=start.estimate if start else None,
            max_steps=MAX_STEPS,
        )
        return CovarianceFit.of(estimates[0])


def _clusters(points: Array, size: int) -> Array:
    """Up to ``size`` rows, of which most lie in clusters. The rows come in random order."""
    site = np.unique(row_hashes(points), return_inverse=True)[1]
    order = np.argsort(site, kind="stable")
    earlier = np.empty(len(site), dtype=int)
    earlier[order] = np.arange(len(site)) - np.searchsorted(site[order], site[order])
    rows = np.flatnonzero(earlier < max(_FEWEST_REPEATS, size // (site.max() + 1)))
    if len(rows) <= size:
        return rows
    seeds = rows[: int(_CLUSTERED_SHARE * size / _CLUSTER_ROWS)]
    close = np.unique(rows[KDTree(points[rows]).query(points[seeds], _CLUSTER_ROWS)[1]])
    return np.append(close, np.setdiff1d(rows, close)[: size - len(close)])
