"""Nearest neighbours' errors, smoothed: fine detail, where there are too many rows for a kernel.

A neighbour's weight fades to zero at the distance of the first one left out, so the result is
continuous although the neighbours change.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from elmvar.data.scaling import Features, Scaling
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import mix, random_signs
from elmvar.settings import Settings
from elmvar.terms.random_neurons import Pilot
from elmvar.terms.term import Correction, ResidualTerm, TuningData, beats_chance, relevance

_NEIGHBOURS = 12
_MOST_FEATURES = 12  # in more dimensions a tree is slow, and few neighbours are near
_MOST_ROWS = 20_000
_LEAF_POINTS = 48  # in several dimensions, a third faster than SciPy's 10
_TRIAL_ROWS = 1500  # on which it is tuned, and that an update keeps while they do not help
_TUNING_PERIOD = 400  # rows, of updates
_STRETCHES = (4.0, 16.0, 64.0)  # of one feature's gain, in one tuning
_SOFTENINGS = (0.02, 0.1, 0.5)  # of the weights' peak, in typical distances to the last neighbour
_PENALTIES = 3.0 ** np.arange(-4, 9)
_LEAST_GAIN = 0.03  # in squared error; less does not repay the time that each prediction takes
_PROBES = 64


@dataclass(frozen=True)
class NeighbourSmoother(ResidualTerm):
    """shift = Σ wᵢrᵢ / (Σ wᵢ + λ), with wᵢ = (1/(dᵢ + a) − 1/(d + a))² and d the next distance."""

    view: Array  # (v,) the features that it reads
    gains: Array  # (v,) which turn them into distances
    points: Array  # (m, v)
    residuals: Array  # (m,), or (K, m) for K classes
    softening: float  # a
    penalty: float  # λ; it is infinite while the term is dormant, and only gathers rows
    untuned: int = 0  # rows that updates have added since it was last tuned

    @staticmethod
    def dormant(
        scaling: Scaling, inputs: Array, effects: Array, ranked: bool = True
    ) -> "NeighbourSmoother":
        """Without rows, on the features that matter most."""
        view = scaling.view(ranked)
        gains = relevance(effects).round(2)[scaling.owners()[view]]
        sizes = gains * inputs[view].std(axis=1).round(2)
        kept = np.argsort(-sizes, kind="stable")[:_MOST_FEATURES]
        points, residuals = np.zeros((0, len(kept)), np.float32), np.zeros(0, np.float32)
        return NeighbourSmoother(view[kept], gains[kept], points, residuals, 0.0, np.inf)

    @cached_property
    def _tree(self) -> Any:
        return KDTree(self.points, leafsize=_LEAF_POINTS)

    def place(self, inputs: Array) -> Array:
        return np.asarray(inputs[self.view].T * self.gains)

    def nearest(self, places: Array, excluded: Array | None = None) -> tuple[Array, Array]:
        """Distances and positions (n, k + 1), without the point ``excluded`` for each place."""
        distances, positions = self._tree.query(places, _NEIGHBOURS + 1 + (excluded is not None))
        if excluded is None:
            return distances, positions
        others = np.argsort(positions == excluded[:, None], axis=1, kind="stable")[:, :-1]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(positions, others, 1)

    def weights(self, distances: Array) -> Array:
        nearness = 1 / (distances + self.softening)
        return np.asarray((nearness - nearness[:, -1:]) ** 2)

    def smooth(self, distances: Array, positions: Array) -> Correction:
        """The shift, from `nearest`, and its variance over the noise's: Σwᵢ² / (Σwᵢ + λ)²."""
        weights = self.weights(distances)
        total = weights.sum(axis=1) + self.penalty
        shift = np.sum(weights * self.residuals[..., positions], axis=-1) / total
        leverage = np.sum(weights**2, axis=1) / total**2
        return Correction(shift, np.zeros(len(total)), leverage)

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        if self.penalty == np.inf:
            return Correction(np.zeros(len(X)), np.zeros(len(X)))
        return self.smooth(*self.nearest(self.place(features.inputs)))

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        if self.penalty == np.inf:
            return np.zeros((0, len(X)))
        distances, positions = self.nearest(self.place(features.inputs))
        starts = np.arange(0, positions.size + 1, positions.shape[1])
        parts = self.weights(distances).ravel(), positions.ravel(), starts
        signs = random_signs(mix(np.arange(len(self.points), dtype=np.uint64)), _PROBES)
        return np.asarray((csr_array(parts, shape=(len(positions), len(signs))) @ signs).T)

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> "NeighbourSmoother":
        residuals = errors + self.shift(X, features, errors)
        points = np.vstack([self.points, self.place(features.inputs)], dtype=np.float32)
        residuals = np.concatenate([self.residuals, residuals], axis=-1, dtype=np.float32)
        term = replace(self, points=points, residuals=residuals, untuned=self.untuned + len(X))
        if term.untuned >= _TUNING_PERIOD:
            newest = np.arange(len(points))[-_TRIAL_ROWS:]
            trial = _HeldOutPoints(lambda t: t.nearest(t.points[newest], newest), newest, None)
            term = trial.tuned([replace(term, untuned=0)])
        kept = slice(-(_TRIAL_ROWS if term.penalty == np.inf else _MOST_ROWS), None)
        return replace(term, points=term.points[kept].copy(), residuals=residuals[..., kept].copy())

    def stretched(self, feature: int, factor: float) -> "NeighbourSmoother":
        factors = np.where(np.arange(len(self.view)) == feature, factor, 1).astype(np.float32)
        return replace(self, gains=self.gains * factors, points=self.points * factors)


@dataclass(frozen=True)
class _HeldOutPoints:
    """Some of the points, to be predicted from the others."""

    nearest: Callable[[NeighbourSmoother], tuple[Array, Array]]
    points: Array  # their positions
    weight: Array | None

    def loss(self, errors: Array) -> float:
        return float(np.average(errors**2, axis=-1, weights=self.weight).sum())

    def smoothed(self, term: NeighbourSmoother) -> tuple[float, NeighbourSmoother]:
        """The least loss under the term's metric, and the term with the a and λ that give it."""
        distances, positions = self.nearest(term)
        unit, options = float(np.median(distances[:, -1])) or 1.0, []
        actual, near = term.residuals[..., self.points], term.residuals[..., positions]
        for softening in _SOFTENINGS:
            weights = replace(term, softening=softening * unit).weights(distances)
            sums, totals = np.sum(weights * near, axis=-1), weights.sum(axis=1)
            for penalty in _PENALTIES / unit**2:
                options.append(
                    (self.loss(actual - sums / (totals + penalty)), softening * unit, penalty)
                )
        loss, softening, penalty = min(options)
        return loss, replace(term, softening=softening, penalty=float(penalty))

    def tuned(self, starts: list[NeighbourSmoother]) -> NeighbourSmoother:
        """The best start, stretched along one feature after another. It is dormant if useless.

        The fit's own effects are a poor guide: detail may lie along an input with little trend.
        Every stretch is tried, since a short one gains nothing where the detail is very fine.
        """
        loss, term = min(map(self.smoothed, starts), key=lambda pair: pair[0])
        for feature in range(len(term.view) if len(term.view) > 1 else 0):
            for tried in [self.smoothed(term.stretched(feature, by)) for by in _STRETCHES]:
                if beats_chance(loss, tried[0], min(len(term.points), _TRIAL_ROWS)):
                    loss, term = tried
        useful = loss < (1 - _LEAST_GAIN) * self.loss(term.residuals[..., self.points])
        return term if useful else replace(starts[0], penalty=np.inf)


def fit(
    data: TuningData, residuals: Array, pilot: Pilot, settings: Settings, _: object
) -> tuple[NeighbourSmoother, Correction] | None:
    if (
        len(data.rows) <= settings.budgets.kernel_rows
        or not settings.keep_rows
        or settings.placed  # kriging then does this work
        or not data.suits_learning(settings)
    ):
        return None
    return smoother(data, residuals, pilot.effects)


def smoother(
    data: TuningData, residuals: Array, effects: Array
) -> tuple[NeighbourSmoother, Correction] | None:
    """The term and its held-out correction, if it helps."""
    first, starts = np.arange(len(data.rows)) < _TRIAL_ROWS, []
    for ranked in (False, True):
        term = NeighbourSmoother.dormant(data.preprocessor.scaling, data.inputs, effects, ranked)
        points = term.place(data.inputs).astype(np.float32)
        starts.append(replace(term, points=points, residuals=residuals.astype(np.float32)))
    trial = _HeldOutPoints(lambda t: _held_out(t, data, first), first, data.rows.weight[first])
    if (term := trial.tuned(starts)).penalty == np.inf:
        return None
    return term, term.smooth(*_held_out(term, data, np.ones(len(first), dtype=bool)))


def _held_out(term: NeighbourSmoother, data: TuningData, wanted: Array) -> tuple[Array, Array]:
    """The nearest points to the ``wanted`` rows, among those that are not held out with them."""
    if data.splitter.by_row:
        return term.nearest(term.points[wanted], np.flatnonzero(wanted))
    distances = np.ones((len(wanted), _NEIGHBOURS + 1))
    positions = np.zeros(distances.shape, dtype=int)
    for train, test in data.splitter.splits(data.rows):
        if train.sum() > _NEIGHBOURS:
            asked, rest = test & wanted, replace(term, points=term.points[train])
            distances[asked], in_rest = rest.nearest(term.points[asked])
            positions[asked] = np.flatnonzero(train)[in_rest]
    return distances[wanted], positions[wanted]
