"""Corrections to a fitted model, from its errors at rows that it has not learnt."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from elmvar.runtime.backend import Array, HostOnly
from elmvar.uncertainty.distribution import ErrorShape, Outcome
from elmvar.uncertainty.shape import MAD_TO_STD, MEAN_ABSOLUTE, observed_shape, student_shape
from elmvar.validation.chance import share_kept

KEPT_ERRORS = 1000  # enough to place a 90% interval's coverage within 0.01, and few enough to adapt
_QUIETEST = 0.1  # of the median variance, so that no row outweighs the rest
_HUBER_ROUNDS = 5
_FEWEST_ERRORS = 10
_PRIOR_TAIL_ROWS = 15  # a tail needs this many new rows to count as much as its earlier shape
_CHANCE = np.array([1.0, 4.0])  # squared standard errors of a level and a slope that go unheeded
_FAR_SCORE = 5.0  # one beyond it says nothing more about the scale of the rest


@dataclass(frozen=True)
class Bias(HostOnly):
    """The corrected centre is ``offset`` + ``gain`` · centre, with ``variance`` as its own."""

    offset: float
    gain: float
    variance: float

    @staticmethod
    def of(
        centre: Array, errors: Array, variance: Array, weight: Array, n: float, limit: float
    ) -> "Bias":
        """The weighted regression of ``errors`` on ``centre``, for ``n`` independent rows.

        An error beyond ``limit`` robust standard deviations pulls no harder (Huber, 1964), and no
        row moves the line by much over a standard error. `share_kept` shrinks both coefficients.
        """
        precision = weight / np.maximum(variance, _QUIETEST * np.median(variance)).clip(1e-300)
        precision /= precision.sum()
        middle = precision @ centre
        design = np.array([np.ones(len(centre)), centre - middle])
        sizes = design**2 @ precision
        sizes[sizes <= (1e-9 * middle) ** 2] = np.inf  # a constant fit has no slope to correct
        line = np.array([np.median(errors), 0.0])
        for _ in range(_HUBER_ROUNDS):
            left = errors - line @ design
            spread = max(float(MAD_TO_STD * np.median(np.abs(left))), 1e-300)
            reach = np.minimum(limit * spread, n**0.5 * np.maximum(spread, variance**0.5))
            left = left.clip(-reach, reach)
            line += design @ (precision * left) / sizes
        sampling = (design * left / sizes[:, None]) ** 2 @ precision**2 * len(centre) / n
        level, slope = line * share_kept(line**2 / sampling.clip(1e-300, None), _CHANCE)
        slope = max(slope, -0.99)  # the model keeps its sense of high and low
        return Bias(float(level - slope * middle), float(1 + slope), float(sampling[0]))

    def corrected(self, centre: Array) -> Array:
        return self.offset + self.gain * centre

    def after(self, earlier: "Bias") -> "Bias":
        return Bias(
            self.offset + self.gain * earlier.offset, self.gain * earlier.gain, self.variance
        )


NO_BIAS = Bias(0.0, 1.0, 0.0)


def score_warp(scores: Array, weight: Array, effective_n: float) -> ErrorShape:
    """The quantiles of normal scores that should have been standard, as a function of the score.

    Where a tail has few rows, the scores are taken to have the right shape and the wrong scale.
    """
    reach = _FAR_SCORE * max(MAD_TO_STD * float(np.median(np.abs(scores))), 1.0)
    observed = observed_shape(scores.clip(-reach, reach), weight, effective_n, heavy=False)
    assumed = student_shape(effective_n - 1)
    scale = np.average(np.abs(scores).clip(0, _FAR_SCORE), weights=weight) / MEAN_ABSOLUTE
    in_tail = effective_n * ndtr(-np.abs(observed.scores))
    trust = in_tail / (in_tail + _PRIOR_TAIL_ROWS)
    warped = trust * observed.errors + (1 - trust) * scale * assumed.errors
    return ErrorShape(observed.scores, np.sort(warped) + 1e-6 * observed.scores)


def warped(outcome: Outcome, warp: ErrorShape, effective_n: float) -> Outcome:
    """The outcome whose quantile at each score is the old one's at the warped score."""
    shape = ErrorShape(warp.scores, outcome.prediction_shape.error_at(warp.errors))
    confidence = student_shape(effective_n - 1)
    return replace(
        outcome, prediction_shape=shape, confidence_shape=confidence, effective_n=effective_n
    )


@dataclass(frozen=True)
class TrackRecord(HostOnly):
    """The latest rows' errors, from before they were learnt. The newest come first."""

    outcome: Outcome  # as the fit, or a recalibration, left it
    scores: Array  # each error's normal score under that outcome and the present variances
    weight: Array
    shape_gain: float = 0.0  # what the rows' own shapes have lately saved in pinball loss

    def adding(self, scores: Array, weight: Array) -> "TrackRecord":
        kept = slice(KEPT_ERRORS)
        scores, weight = np.append(scores, self.scores), np.append(weight, self.weight)
        return replace(self, scores=scores[kept], weight=weight[kept])

    def rescaled(self, factor: float) -> "TrackRecord":
        """The record once the standard deviations have grown by ``factor``."""
        shape = self.outcome.prediction_shape
        return replace(self, scores=shape.score_at(shape.error_at(self.scores) / factor))

    def pooled(self, effective_n: float) -> Outcome:
        """The outcome that these errors bear out. The fit's own errors fill the record up."""
        count = float(self.weight.sum() ** 2 / (self.weight @ self.weight))
        if count < _FEWEST_ERRORS:
            return replace(self.outcome, effective_n=effective_n)
        share = count / (count + min(self.outcome.effective_n, KEPT_ERRORS - len(self.scores)))
        warp = score_warp(self.scores, self.weight, count)
        warp = replace(warp, errors=share * warp.errors + (1 - share) * warp.scores)
        return warped(self.outcome, warp, effective_n)
