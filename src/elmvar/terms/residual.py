"""Terms that are added to the blend, and fitted to what it leaves of the held-out rows."""

from typing import Self

from elmvar.data.scaling import Features
from elmvar.linalg.backend import Array, HostOnly
from elmvar.uncertainty.moments import Correction as Correction


class ResidualTerm(HostOnly):
    """Its methods take coded rows (n, d), their features, and the centre so far (n,)."""

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        raise NotImplementedError

    def shift(self, X: Array, features: Features, centre: Array) -> Array:
        return self.correction(X, features, centre).shift

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        """(k, n), with the rows' correlations. Each column is rescaled to its row's variance."""
        raise NotImplementedError

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        """After more rows, with the whole model's errors there. Its size stays bounded."""
        return self
