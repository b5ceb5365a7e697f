"""Records that new fits no longer write, with the code that predicts from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from elmvar.data.scaling import Features
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import mix, random_signs
from elmvar.terms.term import Correction, ResidualTerm

_NEIGHBOURS, _PROBES = 12, 64


@dataclass(frozen=True)
class NeighbourSmoother(ResidualTerm):
    """Format 2's Σwᵢrᵢ / (Σwᵢ + λ), with wᵢ = (1/(dᵢ + a) − 1/(d + a))² and d the next distance."""

    view: Array  # (v,) the features that it reads
    gains: Array  # (v,) which turn them into distances
    points: Array  # (m, v)
    residuals: Array  # (m,), or (K, m) for K classes
    softening: float  # a
    penalty: float  # λ, which is infinite if the term was not in use
    untuned: int = 0

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def _weights(self, features: Features) -> csr_array:
        """wᵢ / (Σw + λ), (n, m)."""
        places = features.inputs[self.view].T * self.gains
        if self.penalty == np.inf:
            return csr_array((len(places), len(self.points)))
        distances, index = self._tree.query(places, _NEIGHBOURS + 1)
        nearness = 1 / (distances + self.softening)
        weights = (nearness - nearness[:, -1:]) ** 2
        weights /= weights.sum(axis=1, keepdims=True) + self.penalty
        parts = weights.ravel(), index.ravel(), index.shape[1] * np.arange(len(index) + 1)
        return csr_array(parts, shape=(len(index), len(self.points)))

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        weights = self._weights(features)
        return Correction((weights @ self.residuals.T).T, np.zeros(len(X)), (weights**2).sum(1))

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        if self.penalty == np.inf:
            return np.zeros((0, len(X)))
        signs = random_signs(mix(np.arange(len(self.points), dtype=np.uint64)), _PROBES)
        return np.asarray((self._weights(features) @ signs).T)
