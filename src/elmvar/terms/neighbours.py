"""Nearest neighbours' errors, smoothed: fine detail, where there are too many rows for a kernel.

A neighbour's weight fades to zero at the distance of the first one left out, so the result is
continuous although the neighbours change.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from elmvar.data.scaling import Features
from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import mix, random_signs
from elmvar.settings import Settings
from elmvar.terms.residual import Correction, ResidualTerm
from elmvar.terms.search import Pilot
from elmvar.terms.term import TuningData

_NEIGHBOURS = 12
_MOST_FEATURES = 12  # in more dimensions a tree is slow, and few neighbours are near
_MOST_ROWS = 20_000
_TRIAL_ROWS = 1500
_SOFTENINGS = (0.02, 0.1, 0.5)  # of the weights' peak, in typical distances to the last neighbour
_PENALTIES = 3.0 ** np.arange(-4, 9)
_LEAST_GAIN = 0.03  # in squared error; less does not repay the time that each prediction takes
_PROBES = 64


@dataclass(frozen=True)
class Neighbours(ResidualTerm):
    """shift = Σ wᵢrᵢ / (Σ wᵢ + λ), with wᵢ = (1/(dᵢ + a) − 1/(d + a))² and d the next distance."""

    view: Array  # (v,) the features that it reads
    gains: Array  # (v,) which turn them into distances
    points: Array  # (m, v)
    residuals: Array  # (m,)
    softening: float  # a
    penalty: float  # λ

    @cached_property
    def _tree(self) -> Any:
        return KDTree(self.points)

    def place(self, inputs: Array) -> Array:
        return np.asarray(inputs[self.view].T * self.gains)

    def nearest(self, places: Array, own: Array | None = None) -> tuple[Array, Array]:
        """Distances and positions (n, k + 1), without each place's ``own`` point."""
        distances, found = self._tree.query(places, _NEIGHBOURS + 1 + (own is not None))
        if own is None:
            return distances, found
        others = np.argsort(found == own[:, None], axis=1, kind="stable")[:, :-1]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(found, others, 1)

    def weights(self, distances: Array) -> Array:
        nearness = 1 / (distances + self.softening)
        return np.asarray((nearness - nearness[:, -1:]) ** 2)

    def smooth(self, distances: Array, found: Array) -> Correction:
        weights = self.weights(distances)
        total = weights.sum(axis=1) + self.penalty
        shift = np.sum(weights * self.residuals[found], axis=1) / total
        # The noise that the shift itself carries. The noise model learns what it removes.
        leverage = np.sum(weights**2, axis=1) / total**2
        return Correction(shift, np.zeros(len(shift)), leverage)

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        return self.smooth(*self.nearest(self.place(features.inputs)))

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        distances, found = self.nearest(self.place(features.inputs))
        starts = np.arange(0, found.size + 1, found.shape[1])
        parts = self.weights(distances).ravel(), found.ravel(), starts
        signs = random_signs(mix(np.arange(len(self.points), dtype=np.uint64)), _PROBES)
        return np.asarray((csr_array(parts, shape=(len(found), len(signs))) @ signs).T)

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        residuals = errors + self.shift(X, features, errors)
        points = np.vstack([self.points, self.place(features.inputs)], dtype=np.float32)
        residuals = np.concatenate([self.residuals, residuals], dtype=np.float32)
        return replace(self, points=points[-_MOST_ROWS:], residuals=residuals[-_MOST_ROWS:])


def fit(
    data: TuningData, residuals: Array, pilot: Pilot, settings: Settings, _: object
) -> tuple[Neighbours, Correction] | None:
    rows, scaling = data.rows, data.preprocessor.scaling
    placed = settings.coordinates or settings.time is not None  # kriging then does this work
    if len(rows) <= settings.budgets.kernel_rows or placed or not data.suits_learning(settings):
        return None
    first = np.arange(len(rows)) < _TRIAL_ROWS
    candidates = []
    for ranked, power in ((False, 0.5), (True, 0.15)):
        view = scaling.view(ranked)
        effects = np.round((pilot.effects / max(pilot.effects.max(), 1e-30)) ** power, 2)
        gains = effects[scaling.owners()[view]]
        kept = np.argsort(-gains * data.inputs[view].std(axis=1).round(2), kind="stable")
        view, gains = view[kept[:_MOST_FEATURES]], gains[kept[:_MOST_FEATURES]]
        points = (data.inputs[view].T * gains).astype(np.float32)
        term = Neighbours(view, gains, points, residuals.astype(np.float32), 0.0, 0.0)
        distances, found = _held_out(term, data, first)
        unit = float(np.median(distances[:, -1])) or 1.0
        for softening in _SOFTENINGS:
            term = replace(term, softening=softening * unit)
            weights, penalties = term.weights(distances), _PENALTIES / unit**2
            sums = np.sum(weights * residuals[found], axis=1)
            errors = residuals[first] - sums / (weights.sum(axis=1) + penalties[:, None])
            losses = rows.take(first).mean(errors**2)
            candidates.append((losses.min(), replace(term, penalty=penalties[losses.argmin()])))
    loss, term = min(candidates, key=lambda candidate: candidate[0])
    if not loss < (1 - _LEAST_GAIN) * rows.take(first).mean(residuals[first] ** 2):
        return None
    return term, term.smooth(*_held_out(term, data, np.ones(len(rows), dtype=bool)))


def _held_out(term: Neighbours, data: TuningData, wanted: Array) -> tuple[Array, Array]:
    """`Neighbours.nearest` for the ``wanted`` rows, among those that are not held out with them."""
    if data.splitter.by_row:
        return term.nearest(term.points[wanted], np.flatnonzero(wanted))
    distances = np.ones((len(wanted), _NEIGHBOURS + 1))
    found = np.zeros(distances.shape, dtype=int)
    for train, test in data.splitter.splits(data.rows):
        if train.sum() > _NEIGHBOURS:
            asked, rest = test & wanted, replace(term, points=term.points[train])
            distances[asked], positions = rest.nearest(term.points[asked])
            found[asked] = np.flatnonzero(train)[positions]
    return distances[wanted], found[wanted]
