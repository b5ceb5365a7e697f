"""One target's predictive distribution at some rows."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtr

from elmvar.linalg.backend import Array
from elmvar.uncertainty.distribution import ErrorShape, Outcome, bounded_exp
from elmvar.uncertainty.moments import Moments

Kind: TypeAlias = Literal["prediction", "confidence"]


@dataclass(frozen=True)
class Predictive:
    """One target's distribution at some rows."""

    name: str
    moments: Moments
    outcome: Outcome

    def law(self, kind: Kind) -> tuple[Array, Array, ErrorShape]:
        """Centre, scale and shape, on the fitted scale."""
        moments, outcome = self.moments, self.outcome
        variance = moments.sampling + moments.weight + moments.bias
        if kind == "prediction":
            return moments.centre, np.sqrt(variance + moments.noise), outcome.prediction_shape
        centre = outcome.true_centre(moments.centre, moments.noise)
        return centre, np.sqrt(variance), outcome.confidence_shape

    def value_at(self, score: Array, kind: Kind) -> Array:
        centre, scale, shape = self.law(kind)
        fitted = centre + scale * shape.error_at(score)
        if kind == "prediction":
            low, high = self.outcome.free_scores(centre, self.moments.noise, scale**2)
            fitted = np.where(score < low, -np.inf, np.where(score > high, np.inf, fitted))
        return self.outcome.to_units(fitted)

    def exceedance(self, threshold: Array, kind: Kind) -> Array:
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        if kind == "prediction" and outcome.whole:  # a count is above 2 when it is above 2.5
            threshold = np.floor(threshold) + 0.5
        gap = outcome.from_units(threshold) - centre
        with np.errstate(divide="ignore", invalid="ignore"):
            score = shape.score_at(gap / scale)
        if kind == "prediction":
            free = outcome.free_scores(centre, self.moments.noise, scale**2)
            score = np.where(np.isinf(gap), score, np.clip(score, *free))
        return np.where(scale > 0, ndtr(-score), gap < 0)

    def values(self) -> tuple[Array, ...]:
        """The mean, the variance parts and the std of a `Prediction`, in the target's units."""
        moments, outcome = self.moments, self.outcome
        mean = outcome.to_units(outcome.true_centre(moments.centre, moments.noise))
        parts = [moments.sampling, moments.weight, moments.bias, moments.noise]
        if outcome.log:
            # The model's parts by the delta method; the rest makes up the variance of exp(error).
            spread = outcome.log_mean(4 * moments.noise) - 2 * outcome.log_mean(moments.noise)
            scatter, model = bounded_exp(spread.clip(0)), moments.sampling + moments.weight
            bias = np.maximum(scatter * (bounded_exp(model + moments.bias) - 1) - model, 0)
            parts = [mean**2 * part for part in (*parts[:2], bias, scatter - 1)]
        sampling, weight, bias, noise = parts
        model = sampling + weight
        return mean, sampling, weight, model, bias, noise, np.sqrt(model + bias + noise)
