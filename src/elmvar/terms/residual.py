"""Terms that are added to the blend, and fitted to what it leaves of the held-out rows."""

from dataclasses import dataclass

from elmvar.data.scaling import Features
from elmvar.linalg.backend import Array, HostOnly


@dataclass(frozen=True)
class Correction:
    """What a residual term says at some rows, for a standardised target: arrays (n,)."""

    shift: Array  # added to the centre
    variance: Array  # of the term's true value about that shift


class ResidualTerm(HostOnly):
    """Its methods take coded rows (n, d), and the same rows' features."""

    def correction(self, X: Array, features: Features) -> Correction:
        raise NotImplementedError

    def shift(self, X: Array, features: Features) -> Array:
        return self.correction(X, features).shift

    def loadings(self, X: Array, features: Features) -> Array:
        """(k, n), whose squares sum to about the variance, and whose products are covariances."""
        raise NotImplementedError
