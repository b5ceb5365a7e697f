"""Predictions at rows that a model had not learnt, and their scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from elmvar.data.sample import SampledRows
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.uncertainty.distribution import ANCHORS, Outcome
from elmvar.uncertainty.moments import Moments
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.shape import MAD_TO_STD, bound_mass

TAILS = (0.05, 0.95)  # the ends of the 90% interval, by which held-out rows are scored
_LARGEST_ERROR = 1e6  # standard deviations, where a model claims to be exact and is not
_LEAST_INFLATION = 0.01
FEW_ROWS = 20  # independent ones: fewer cannot place even the ends of a 90% interval


@dataclass(frozen=True)
class HeldOut:
    """A model's predictions at sampled rows that it has not learnt."""

    rows: SampledRows
    moments: Moments
    outcome: Outcome

    @staticmethod
    def of_variances(
        rows: SampledRows, centre: Array, noise: Array, variance: Array, outcome: Outcome
    ) -> "HeldOut":
        """From a fit's own held-out rows, on the fitted scale. The model's variance counts as bias.

        Their limits are filled in by now, and ``variance`` includes their known errors.
        """
        zero, never = np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
        noise = noise + (0 if rows.excess_variance is None else rows.excess_variance)
        moments = Moments(centre, zero, zero, np.maximum(variance - noise, 0), noise, never, never)
        return HeldOut(replace(rows, y_std=None, censored=None), moments, outcome)

    def take(self, part: Array | slice) -> "HeldOut":
        return HeldOut(self.rows.take(part), self.moments.take(part), self.outcome)

    def familiar(self) -> "HeldOut":
        """Without the rows that are flagged, whose intervals are wide for another reason."""
        return self.take(~self.moments.extrapolating)

    def without_outliers(self, limit: float, unit: float) -> "HeldOut":
        """As in a robust fit, errors far beyond ``limit`` units stay out of the intervals."""
        return self.take(np.abs(self.standardised()) <= 2 * limit * unit)

    @property
    def predictive(self) -> Predictive:
        return Predictive("", self.moments, self.outcome)

    @property
    def errors(self) -> Array:
        """On the fitted scale. For a limit, a draw from what the model expects beyond it."""
        rows, (centre, _, shape) = self.rows, self.predictive.law("prediction")
        errors = self.outcome.transform.forward(rows.y) - centre
        if rows.censored is None:
            return np.asarray(errors)
        side, std = rows.censored, np.sqrt(self.variance)
        share = (row_hashes(rows.X) / 2**64).clip(1e-9)
        beyond = np.log(share) + log_ndtr(-side * shape.score_at(errors / std))
        return np.where(
            side, std * shape.error_at(-side * ndtri_exp(beyond.clip(None, -1e-12))), errors
        )

    @property
    def variance(self) -> Array:
        """Of each error, with what its known measurement error adds to the model's noise."""
        rows, scale = self.rows, self.predictive.law("prediction")[1]
        known = (
            0 if rows.y_std is None else self.outcome.transform.error_variance(rows.y, rows.y_std)
        )
        return np.asarray(scale**2 + np.maximum(known - self.moments.noise, 0)).clip(1e-300)

    def standardised(self, limit: float = _LARGEST_ERROR) -> Array:
        limit = min(limit, _LARGEST_ERROR)
        return np.asarray(np.clip(self.errors / np.sqrt(self.variance), -limit, limit))

    def typical_size(self) -> float:
        """The standardised errors' robust standard deviation, or 1 if that is more."""
        return max(float(MAD_TO_STD * np.median(np.abs(self.standardised()))), 1.0)

    def excess(self, limit: float) -> float:
        """The factor that the variances lack."""
        shares = self.rows.weight / self.rows.weight.sum()
        return variance_inflation(self.standardised(limit), self.variance, shares)

    def normal_scores(self, factor: float = 1.0) -> Array:
        """The errors' normal scores, were the variances ``factor`` times as large."""
        shape = self.predictive.law("prediction")[2]
        return shape.score_at(self.standardised() / factor**0.5)

    def row_shape_gain(self) -> float:
        """The pinball loss that the rows' own shapes of errors save, summed over the rows."""
        plain = replace(self.predictive, moments=replace(self.moments, shape=np.zeros((0, 0))))
        quantiles = [
            own.value_at(ANCHORS[:, None], "prediction") for own in (plain, self.predictive)
        ]
        errors = self.rows.y - np.array(quantiles)
        losses = np.sum(errors * (ndtr(ANCHORS)[:, None] - (errors < 0)), axis=1) @ self.rows.weight
        return float(losses[0] - losses[1])

    def scores(self) -> dict[str, float]:
        """RMSE, R², bias and the 90% intervals' coverage, in the target's units."""
        rows, predictive = self.rows, self.predictive
        y = rows.y
        if rows.censored is not None or rows.y_std is not None:  # as a plain row would have been
            scale = predictive.law("prediction")[1]
            y = self.outcome.to_units(self.moments.centre + scale * self.standardised())
        errors = y - predictive.mean()
        lower, upper = (predictive.value_at(ndtri(np.array(q)), "prediction") for q in TAILS)
        squared = float(rows.mean(errors**2))
        return {
            "rmse": squared**0.5,
            "r2": skill(squared, float(rows.mean((y - rows.mean(y)) ** 2)) * bool(np.ptp(y)))
            or 0.0,
            "bias": -float(rows.mean(errors)),
            "coverage90": float(rows.mean((lower <= y) & (y <= upper))),
        }


def skill(loss: float, reference_loss: float) -> float | None:
    """1 − loss / reference_loss, or None where the reference makes no error to improve on.

    It is 1 for a perfect model, and negative for one that is worse than the reference. R² is the
    skill of the squared error, with the rows' own average as the reference.
    """
    return float(1 - loss / reference_loss) if reference_loss > 0 else None


def interval_scores(y: Array, lower: Array, upper: Array, level: float = 0.9) -> Array:
    """Each row's width, plus 2/(1 − level) times any miss (Winkler, 1972)."""
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.asarray(upper - lower + 2 / (1 - level) * miss)


def variance_inflation(errors: Array, variance: Array, weight: Array) -> float:
    """The factor that makes the variances v right on average, from standardised errors t.

    It is min(Σwt², max(Σwt²v / Σwv, π/2·(Σw|t|)²)), for weights that sum to 1. The first is the
    usual answer, which one error in a very quiet place can dominate.
    """
    total = weight @ (errors**2 * variance) / (weight @ variance)
    typical = np.pi / 2 * (weight @ np.abs(errors)) ** 2
    return max(float(min(weight @ errors**2, max(total, typical))), _LEAST_INFLATION)


def with_piles(outcome: Outcome, rows: SampledRows, centre: Array) -> Outcome:
    """With the chance of lying on each bound, such as a dry day's, at each held-out centre."""
    lower, upper = (
        bound_mass(centre, rows.y == bound, rows.weight, rows.effective_n, rising)
        for bound, rising in ((outcome.lower, False), (outcome.upper, True))
    )
    return replace(outcome, lower_mass=lower, upper_mass=upper)
