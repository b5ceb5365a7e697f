"""One target's predictive distribution at some rows.

A new observation's quantile at a normal score is found in steps, each of which keeps the order: the
row's own shape moves the score, the shape that all rows share turns it into an error, and the
result is held to the target's bounds and lattice, and to a sane distance from its training range.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtr, ndtri

from elmvar.data.transform import bounded_exp
from elmvar.runtime.backend import Array
from elmvar.uncertainty.distribution import ANCHORS, PILE_SCORES, ErrorShape, Outcome
from elmvar.uncertainty.moments import Moments

Kind: TypeAlias = Literal["prediction", "confidence"]
Knots: TypeAlias = tuple[Array, Array]

_REACH_SCORE = float(ndtri(0.95))  # quantiles further out may pass the reach, in proportion
_LEAST_SLOPE = 0.02  # of a row's map of scores, which keeps it invertible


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
        return centre, np.sqrt(variance), outcome.confidence_shape

    def value_at(self, score: Array, kind: Kind) -> Array:
        """The quantiles at normal scores, which broadcast against the rows."""
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        if kind == "confidence":
            return self._within_reach(
                outcome.to_units(centre + scale * shape.error_at(score)), score
            )
        moved = score
        for knots in self._score_maps:
            moved = _piecewise(moved, *knots)
        fitted = centre + scale * shape.error_at(moved)
        if outcome.lower_mass is not None or outcome.upper_mass is not None:
            low, high = self._free_scores
            fitted = np.where(score < low, -np.inf, np.where(score > high, np.inf, fitted))
        return outcome.on_lattice(self._within_reach(outcome.to_units(fitted), score))

    def exceedance(self, threshold: Array, kind: Kind) -> Array:
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        if kind == "prediction":
            threshold = outcome.between_values(threshold)
        gap = outcome.from_units(threshold) - centre
        with np.errstate(divide="ignore", invalid="ignore"):
            score = shape.score_at(gap / scale)
            if kind == "prediction":
                moved = score
                for before, after in reversed(self._score_maps):
                    moved = _piecewise(moved, after, before)
                score = np.where(np.isinf(gap), score, np.clip(moved, *self._free_scores))
        if outcome.extent is not None:
            middle, reach = self._reach
            away = _REACH_SCORE * (threshold - middle) / np.maximum(reach, 1e-150)
            score = np.where(away >= _REACH_SCORE, np.maximum(score, away), score)
            score = np.where(away < -_REACH_SCORE, np.minimum(score, away), score)
        return np.where(scale > 0, ndtr(-score), gap < 0)

    def mean(self) -> Array:
        moments = self.moments
        return self.outcome.mean(moments.centre, moments.noise, self._variance + moments.noise)

    def values(self) -> tuple[Array, ...]:
        """The mean, the variance parts and the std of a `Prediction`, in the target's units."""
        moments, outcome = self.moments, self.outcome
        parts = [moments.sampling, moments.weight, moments.bias, moments.noise]
        mean = self.mean()
        if outcome.log_normal:
            # The model's parts by the delta method; the rest makes up the variance of exp(error).
            spread = outcome.log_mean(4 * moments.noise) - 2 * outcome.log_mean(moments.noise)
            scatter, model = bounded_exp(spread.clip(0)), moments.sampling + moments.weight
            bias = np.maximum(scatter * (bounded_exp(model + moments.bias) - 1) - model, 0)
            parts = [mean**2 * part for part in (*parts[:2], bias, scatter - 1)]
            if outcome.extent is not None:
                parts = [np.minimum(part, self._reach[1] ** 2) for part in parts]
        sampling, weight, bias, noise = parts
        model = sampling + weight
        return mean, sampling, weight, model, bias, noise, np.sqrt(model + bias + noise)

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
        (middle, reach), beyond = self._reach, score / _REACH_SCORE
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
            piles = np.where(
                self.outcome.has_piles[:, None], piles.clip(*PILE_SCORES) + shifts, piles
            )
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
            maps.insert(
                0, (np.array([free, end])[::sign], np.array([free + sign * excess, end])[::sign])
            )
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
