"""From a centre and variances on the fitted scale to a distribution in the target's units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from elmvar.linalg.backend import Array, HostOnly

_MAX_EXPONENT = 150.0  # keeps a log target's values and variances finite far from the data
LOG_STDS = np.geomspace(0.05, 50, 31)  # where `Outcome.tail_shares` is tabulated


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
    effective_n: float  # the number of independent rows or groups behind the shapes
    log: bool = False
    smearing: float = 0.0  # corrects the log-normal mean for errors that are not normal
    lower: float | None = None
    upper: float | None = None
    tail_shares: Array | None = None  # log E[exp(s·error)] over a normal error's, at LOG_STDS
    lower_mass: Array | None = None  # (2, k) fitted values, and P(y = lower) at each
    upper_mass: Array | None = None  # the same for P(y = upper)
    usual_variance: float = 0.0  # of the rows that those shares were learnt from
    whole: bool = False  # the target is a count, a score or the like

    @staticmethod
    def gaussian(effective_n: float) -> "Outcome":
        return Outcome(ErrorShape.normal(), ErrorShape.normal(), effective_n)

    def true_centre(self, centre: Array, noise: Array) -> Array:
        """The true function on the fitted scale. For a log target that is log E[y]."""
        return centre + self.log_mean(noise) + self.smearing if self.log else centre

    def log_mean(self, noise: Array) -> Array:
        """log E[exp(error)] for errors of variance ``noise``: half of it, if they are normal."""
        if self.tail_shares is None:
            return noise / 2
        return np.asarray(noise / 2 * np.interp(np.sqrt(noise), LOG_STDS, self.tail_shares))

    def free_scores(self, centre: Array, noise: Array, variance: Array) -> tuple[Array, Array]:
        """A new observation whose normal score is outside these two lies on a bound.

        The training rows say little of a row whose ``variance`` is large, and mostly not ``noise``.
        """
        trust = np.minimum(2 * noise.clip(self.usual_variance) / variance.clip(1e-300), 1)
        low, high = (
            np.array(-np.inf) if mass is None else ndtri(trust * np.interp(centre, *mass))
            for mass in (self.lower_mass, self.upper_mass)
        )
        return low, np.maximum(low, -high)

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
