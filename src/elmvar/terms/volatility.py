"""How much rougher than usual a field is nearby, from the held-out errors at the nearest sites.

One covariance serves a whole map, but real fields are wild in the mountains and tame on the plain.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from elmvar.linalg.backend import Array, HostOnly
from elmvar.linalg.local_kriging import merge_repeats

_COUNTS = (8, 24, 72)  # of neighbours
_PRIORS = (1.5, 4.0, 10.0, 30.0)  # rows that vouch for the usual size
# In log-likelihood. Neighbours' errors are made of each other's targets, which flatters a pattern.
_CHANCE_GAIN, _CHANCE_GAIN_PER_ROW = 4.0, 0.01


@dataclass(frozen=True)
class Volatility(HostOnly):
    points: Array  # (n, D), all distinct
    sizes: Array  # (n,) mean absolute standardised errors, over their mean
    weights: Array  # (n,)
    count: int = _COUNTS[0]
    prior: float = _PRIORS[0]
    power: float = 2.0  # less for a pattern that chance might explain

    @staticmethod
    def learn(
        points: Array, errors: Array, weight: Array, folds: Array
    ) -> tuple["Volatility | None", Array]:
        """None if the errors show no pattern. Also each row's factor, from the other folds."""
        sizes, flat = np.abs(errors), np.ones(len(errors))
        sizes /= weight @ sizes / weight.sum() + 1e-300
        sums = np.empty((len(_COUNTS), 2, len(sizes)))
        for fold in np.unique(folds):
            own = folds == fold
            rest = Volatility._of(points[~own], sizes[~own], weight[~own])
            for index, count in enumerate(_COUNTS):
                sums[index][:, own] = replace(rest, count=count)._sums(points[own])
        options = [
            (count, prior, (prior + total) / (prior + mass))
            for count, (total, mass) in zip(_COUNTS, sums, strict=True)
            for prior in _PRIORS
        ]

        def loss(scale: Array) -> float:
            """Laplace's negative log-likelihood, at the best common factor."""
            return float(weight @ np.log(scale * (weight @ (sizes / scale)) + 1e-300))

        count, prior, scale = min(options, key=lambda option: loss(option[2]))
        gain, chance = loss(flat) - loss(scale), _CHANCE_GAIN + _CHANCE_GAIN_PER_ROW * weight.sum()
        if gain <= chance:
            return None, flat
        whole, power = Volatility._of(points, sizes, weight), 2 * float(1 - chance / gain)
        return replace(whole, count=count, prior=prior, power=power), scale**power

    @staticmethod
    def _of(points: Array, sizes: Array, weight: Array) -> "Volatility":
        distinct, weights, average = merge_repeats(points, weight)
        return Volatility(distinct, average @ sizes, weights)

    def factor(self, points: Array) -> Array:
        """On the variance."""
        total, mass = self._sums(points)
        return np.asarray(((self.prior + total) / (self.prior + mass)) ** self.power)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def _sums(self, points: Array) -> Array:
        """Weights fade to zero at the last neighbour, so the sums are continuous."""
        distances, index = self._tree.query(
            points, [*range(1, min(self.count, len(self.points)) + 1)]
        )
        weights = self.weights[index] * (1 - (distances / distances[:, -1:].clip(1e-300)) ** 2)
        return np.array([np.sum(weights * self.sizes[index], axis=1), weights.sum(axis=1)])
