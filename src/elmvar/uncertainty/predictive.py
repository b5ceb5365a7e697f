"""One target's predictive distribution at some rows.

A new observation's quantile at a normal score is found in steps, each of which keeps the order: the
row's own shape moves the score, the shape that all rows share turns it into an error, and the
result is held to the target's bounds and lattice, and to a sane distance from its training range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtr

from elmvar.data.transform import bounded_exp
from elmvar.runtime.backend import Array
from elmvar.uncertainty.distribution import ANCHORS, PILE_SCORES, REACH_SCORE, ErrorShape, Outcome
from elmvar.uncertainty.moments import Moments, ratio

Kind: TypeAlias = Literal["prediction", "confidence"]
Knots: TypeAlias = tuple[Array, Array]

_LEAST_SLOPE = 0.02  # of a row's map of scores, which keeps it invertible
_SEARCHED = 32.0  # scores are sought between ± sinh of it
# Gauss–Hermite quadrature: E[f(z)] = WEIGHTS @ f(NODES), for a standard normal z.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(16) / np.array([[1], [(2 * np.pi) ** 0.5]])


@dataclass(frozen=True)
class Predictive:
    name: str
    moments: Moments
    outcome: Outcome

    def law(self, kind: Kind) -> tuple[Array, Array, ErrorShape]:
        """Centre, scale and shared shape, on the fitted scale."""
        moments, outcome, variance = self.moments, self.outcome, self._variance
        if kind == "prediction":
            variance = outcome.before_rounding(moments.centre, variance + moments.noise)
            return moments.centre, np.sqrt(variance), outcome.prediction_shape
        centre = outcome.true_centre(moments.centre, moments.noise)
        return centre, outcome.stretch * np.sqrt(variance), outcome.confidence_shape

    def value_at(self, score: Array, kind: Kind) -> Array:
        """The quantiles at normal scores, which broadcast against the rows."""
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        score = outcome.conformal_score(score) if kind == "prediction" else score
        error = shape.error_at(self._moved(score, kind))
        fitted = centre + self._scale_towards(error, centre, scale, shape, kind) * error
        if kind == "confidence":
            return self._within_reach(outcome.to_units(fitted), score)
        if outcome.lower_mass is not None or outcome.upper_mass is not None:
            low, high = self._free_scores
            fitted = np.where(score < low, -np.inf, np.where(score > high, np.inf, fitted))
        return outcome.on_lattice(self._within_reach(outcome.to_units(fitted), score))

    def exceedance(self, threshold: Array, kind: Kind) -> Array:
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        if kind == "prediction" and outcome.conformal is not None:
            return self.searched_exceedance(threshold, kind)
        if kind == "prediction":
            threshold = outcome.between_values(threshold)
        gap = outcome.from_units(threshold) - centre
        with np.errstate(divide="ignore", invalid="ignore"):
            score = shape.score_at(gap / self._scale_towards(gap, centre, scale, shape, kind))
            if kind == "prediction":
                moved = score
                for before, after in reversed(self._score_maps):
                    moved = _piecewise(moved, after, before)
                score = np.where(np.isinf(gap), score, np.clip(moved, *self._free_scores))
        if outcome.extent is not None:
            middle, reach = self._reach
            away = REACH_SCORE * (threshold - middle) / np.maximum(reach, 1e-150)
            score = np.where(away >= REACH_SCORE, np.maximum(score, away), score)
            score = np.where(away < -REACH_SCORE, np.minimum(score, away), score)
        return np.where(scale > 0, ndtr(-score), gap < 0)

    def searched_exceedance(self, threshold: Array, kind: Kind) -> Array:
        """For quantiles that have no inverse in closed form."""
        return np.asarray(ndtr(-self.least_score(lambda z: self.value_at(z, kind) > threshold)))

    def least_score(self, passes: Callable[[Array], Array]) -> Array:
        """Each row's least score that ``passes``, by bisection. All higher scores must pass too."""
        high, step = np.full(len(self.moments.centre), _SEARCHED), _SEARCHED
        never = ~passes(np.sinh(high))
        while step > 1e-10:
            high, step = np.where(passes(np.sinh(high - step)), high - step, high), step / 2
        return np.where(never, np.inf, np.sinh(high))

    def near_a_limit(self) -> Array:
        """Whether a symmetric 90% band would pass the target's cap, a bound, or a log's zero."""
        outcome, (centre, scale, _) = self.outcome, self.law("confidence")
        if outcome.extent is None:
            return np.zeros(len(centre), dtype=bool)
        (middle, reach), mean = self._reach, self.mean()
        room = np.minimum(reach - np.abs(mean - middle), mean - outcome.transform.floor)
        for bound in {outcome.lower, outcome.upper} - {None}:
            room = np.minimum(room, np.abs(mean - bound))
        return np.asarray(REACH_SCORE * scale * outcome.transform.slope(centre) > room)

    def is_capped(self, mean: Array, variance: Array) -> Array:
        middle, reach = self._reach
        return np.asarray(np.abs(mean - middle) + REACH_SCORE * np.sqrt(variance) > reach)

    def mean(self) -> Array:
        moments = self.moments
        return self.outcome.mean(moments.centre, moments.noise, self._variance + moments.noise)

    def values(self) -> tuple[Array, ...]:
        """The mean, the variance parts and the std of a `Prediction`, in the target's units."""
        moments, outcome = self.moments, self.outcome
        parts = [moments.sampling, moments.weight, moments.bias, moments.noise]
        parts, mean = [outcome.stretch**2 * part for part in parts], self.mean()
        if outcome.log_normal:
            sampling, weight, bias, noise = parts
            # The model's parts by the delta method; the rest makes up the variance of exp(error).
            spread = outcome.log_mean(4 * noise) - 2 * outcome.log_mean(noise)
            scatter, model = bounded_exp(spread.clip(0)), sampling + weight
            bias = np.maximum(scatter * (bounded_exp(model + bias) - 1) - model, 0)
            parts = [mean**2 * part for part in (*parts[:2], bias, scatter - 1)]
        sampling, weight, bias, noise = self._capped(mean, *parts)
        model = sampling + weight
        return mean, sampling, weight, model, bias, noise, np.sqrt(model + bias + noise)

    def _capped(self, mean: Array, *parts: Array) -> tuple[Array, ...]:
        """Sampling, weight, bias and noise variance, cut to the capped distribution's own.

        That is for rows far from the data. The bias is cut first and the noise last.
        """
        (sampling, weight, bias, noise), whole = parts, np.asarray(sum(parts))
        if self.outcome.extent is None or not (far := self.is_capped(mean, whole)).any():
            return parts
        values = np.array([self.value_at(node, "prediction") for node in NODES])
        most = np.where(far, WEIGHTS @ (values - WEIGHTS @ values) ** 2, np.inf)
        noise = np.minimum(noise, most)
        kept = np.minimum(ratio(most - noise, sampling + weight), 1)
        sampling, weight = kept * sampling, kept * weight
        return sampling, weight, np.clip(most - noise - sampling - weight, 0, bias), noise

    def _moved(self, score: Array, kind: Kind) -> Array:
        for knots in self._score_maps if kind == "prediction" else ():
            score = _piecewise(score, *knots)
        return score

    def _scale_towards(
        self, side: Array, centre: Array, scale: Array, shape: ErrorShape, kind: Kind
    ) -> Array:
        """The scale on the side of the centre with that sign, cut so that a 90% bound is in reach.

        Clipping alone would pile a far row's values up at its two caps.
        """
        if self.outcome.extent is None:
            return scale
        (middle, reach), sign = self._reach, np.array([[-1.0], [1.0]])
        room = sign * (self.outcome.transform.forward(middle + sign * reach) - centre)
        if not (far := (room > 0) & (REACH_SCORE * scale > room)).any():
            return scale
        error = sign * shape.error_at(self._moved(sign * REACH_SCORE, kind))
        below, above = np.where(far, np.minimum(room / error.clip(1e-9), scale), scale)
        return np.asarray(np.where(side > 0, above, below))

    @cached_property
    def _variance(self) -> Array:
        """Of the true function."""
        return np.asarray(self.moments.sampling + self.moments.weight + self.moments.bias)

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        low, high = self.outcome.reach(self.moments.centre)
        return (low + high) / 2, (high - low) / 2

    def _within_reach(self, values: Array, score: Array) -> Array:
        if self.outcome.extent is None:
            return values
        (middle, reach), beyond = self._reach, score / REACH_SCORE
        low, high = middle + reach * np.minimum(beyond, -1), middle + reach * np.maximum(beyond, 1)
        return np.asarray(np.minimum(np.maximum(values, low), high))

    @cached_property
    def _trust(self) -> Array:
        return self.outcome.trust(self.moments.noise, self.law("prediction")[1] ** 2)

    @cached_property
    def _free_scores(self) -> tuple[Array, Array]:
        """A new observation whose normal score is outside these two lies on a bound."""
        piles = self.outcome.pile_scores(self.moments.centre, self._trust)
        if self.moments.shape.size:
            shifts = self._trust * self.moments.shape[:, len(ANCHORS) :].T
            moved = piles.clip(*PILE_SCORES) + shifts
            piles = np.where(self.outcome.has_piles[:, None], moved, piles)
        return piles[0], np.maximum(piles[0], -piles[1])

    @cached_property
    def _score_maps(self) -> list[Knots]:
        """In turn, they take a normal score to the one that the shared shape is read at."""
        if not self.moments.shape.size:
            return []
        moved = ANCHORS[:, None] + self._trust * self.moments.shape[:, : len(ANCHORS)].T
        moved = (1 - _LEAST_SLOPE) * np.sort(moved, axis=0) + _LEAST_SLOPE * ANCHORS[:, None]
        maps = [(ANCHORS[:, None], moved)]
        outcome, (centre, scale, shape) = self.outcome, self.law("prediction")
        if not outcome.has_piles.any():
            return maps
        sides = zip((1, -1), (outcome.lower, outcome.upper), self._free_scores, strict=True)
        for (sign, bound, free), piled in zip(sides, outcome.has_piles, strict=True):
            if not piled or bound is None:
                continue
            # The errors may put more on a bound than its pile holds. That excess moves just inside.
            edge = np.array(bound + sign * outcome.step / 2)
            crossing = shape.score_at((outcome.transform.forward(edge) - centre) / scale)
            for before, after in reversed(maps):
                crossing = _piecewise(crossing, after, before)
            excess = np.maximum(sign * (crossing - free), 0)
            end = free + sign * (excess + np.minimum(excess, 1) + 1e-6)
            before, after = np.array([[free, end], [free + sign * excess, end]])[:, ::sign]
            maps.insert(0, (before, after))
        return maps


def _piecewise(x: Array, knots: Array, values: Array) -> Array:
    """Each row's own line through ``knots`` and ``values`` (k, n), with slope 1 beyond them."""
    total = values[0] + np.minimum(x - knots[0], 0) + np.maximum(x - knots[-1], 0)
    widths, rises = knots[1:] - knots[:-1], values[1:] - values[:-1]
    if np.ndim(x) < 2:  # all the segments at once. For many draws, that would take too much memory
        return np.asarray(total + (rises * ((x - knots[:-1]) / widths).clip(0, 1)).sum(axis=0))
    for low, width, rise in zip(knots, widths, rises, strict=False):
        total = total + rise * ((x - low) / width).clip(0, 1)
    return np.asarray(total)
