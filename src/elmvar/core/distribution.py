"""From a centre and variances on the fitted scale to a distribution in the target's units."""

from dataclasses import dataclass

import numpy as np

from elmvar.core.backend import Array, HostOnly

_MAX_EXPONENT = 150.0  # keeps a log target's values and variances finite far from the data


def bounded_exp(exponent: Array) -> Array:
    return np.asarray(np.exp(np.minimum(exponent, _MAX_EXPONENT)))


@dataclass(frozen=True)
class ErrorShape:
    """The distribution of a standardised error, as an increasing function of a normal score.

    It is linear between the knots and beyond them.
    """

    scores: Array
    errors: Array

    @staticmethod
    def normal() -> "ErrorShape":
        return ErrorShape(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))

    def error_at(self, score: Array) -> Array:
        return _extend(score, self.scores, self.errors)

    def score_at(self, error: Array) -> Array:
        return _extend(error, self.errors, self.scores)


def _extend(x: Array, knots: Array, values: Array) -> Array:
    right = np.clip(np.searchsorted(knots, x), 1, len(knots) - 1)
    slope = (values[right] - values[right - 1]) / (knots[right] - knots[right - 1])
    return np.asarray(values[right] + slope * (x - knots[right]))


@dataclass(frozen=True)
class Outcome(HostOnly):
    """How one target is distributed about its fitted value."""

    prediction_shape: ErrorShape  # of a new observation
    confidence_shape: ErrorShape  # of the true function
    evidence: float  # the number of independent rows or groups behind the shapes
    log: bool = False
    smearing: float = 0.0  # corrects the log-normal mean for errors that are not normal
    lower: float | None = None
    upper: float | None = None

    @staticmethod
    def gaussian(evidence: float) -> "Outcome":
        return Outcome(ErrorShape.normal(), ErrorShape.normal(), evidence)

    def true_centre(self, centre: Array, noise: Array) -> Array:
        """The true function on the fitted scale. For a log target that is log E[y]."""
        return centre + noise / 2 + self.smearing if self.log else centre

    def to_units(self, fitted: Array) -> Array:
        values = bounded_exp(fitted) if self.log else fitted
        if self.lower is None and self.upper is None:
            return values
        return np.asarray(np.clip(values, self.lower, self.upper))

    def from_units(self, values: Array) -> Array:
        """The fitted value that ``values`` is exceeded beyond: infinite outside the bounds."""
        with np.errstate(divide="ignore"):
            fitted = np.log(np.maximum(values, 0)) if self.log else values
        if self.lower is not None:
            fitted = np.where(values < self.lower, -np.inf, fitted)
        if self.upper is not None:
            fitted = np.where(values >= self.upper, np.inf, fitted)
        return np.asarray(fitted)
