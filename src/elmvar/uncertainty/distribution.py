"""From a centre and variances on the fitted scale to a distribution in the target's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from elmvar.data.transform import IDENTITY, LOG, TargetTransform, bounded_exp
from elmvar.runtime.backend import Array, HostOnly

_LEAST_UNROUNDED = 0.75  # of a variance: the correction fails for errors under half a step
_HANDFUL = 10  # rows, whose range says little of the target's
LOG_STDS = np.geomspace(0.05, 50, 31)  # where `Outcome.tail_shares` is tabulated
# The normal scores at which each row has a quantile of its own.
ANCHORS = ndtri([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
PILE_SCORES = (-3.0, 3.0)  # a pile's chance is held within these before a row's shape moves it
# In target ranges beyond the targets: how far the blend's centre may go, and a mean or a 90% bound.
CENTRE_REACH, _REACH = 1.5, 2.99
REACH_SCORE = float(ndtri(0.95))  # quantiles further out may pass the reach, in proportion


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

    def symmetry_shifts(self) -> Array:
        """The shifts of the scores at `ANCHORS` that centre each central interval on zero."""
        half_widths = (self.error_at(ANCHORS) - self.error_at(-ANCHORS)) / 2
        return np.asarray(self.score_at(half_widths) - ANCHORS)


def _extend(x: Array, knots: Array, values: Array) -> Array:
    right = knots[1:-1].searchsorted(x) + 1
    slope = (values[right] - values[right - 1]) / (knots[right] - knots[right - 1])
    return np.asarray(values[right] + slope * (x - knots[right]))


@dataclass(frozen=True)
class Outcome(HostOnly):
    """How one target is distributed about its fitted value."""

    prediction_shape: ErrorShape  # of a new observation
    confidence_shape: ErrorShape  # of the true function
    effective_n: float  # the number of independent rows or groups behind the shapes
    transform: TargetTransform = IDENTITY
    smearing: float = 0.0  # corrects the log-normal mean for errors that are not normal
    lower: float | None = None
    upper: float | None = None
    tail_shares: Array | None = None  # log E[exp(s·error)] over a normal error's, at LOG_STDS
    lower_mass: Array | None = None  # (2, k) fitted values, and P(y = lower) at each
    upper_mass: Array | None = None  # the same for P(y = upper)
    usual_variance: float = 0.0  # of the rows that those shares were learnt from
    whole: bool = False  # format 1's counts, which get a step of 1 in exceedances alone
    step: float = 0.0  # every value of a count or a score is a multiple of it, plus `offset`
    extent: tuple[float, float] | None = None  # the least and the greatest target
    field_variance: float = 0.0  # so much model variance is a field's, and raises a mean as noise
    offset: float = 0.0  # from 0 to the step
    correlation: float = 0.0  # between the noise of two rows in one group
    group_columns: tuple[int, ...] = ()  # the inputs that never varied within a group
    noise_error: float = 0.0  # the relative standard error of a log target's noise variance
    information: Array | None = None  # (2, k) fitted values, and the share that limits leave there
    conformal: Array | None = None  # (2, k) levels, and the normal score that guarantees each
    steady_mean: bool = False  # a log target's mean ignores the noise, so that it stays monotonic

    @staticmethod
    def gaussian(effective_n: float) -> "Outcome":
        return Outcome(ErrorShape.normal(), ErrorShape.normal(), effective_n)

    @property
    def log_normal(self) -> bool:
        """Whether means and variances follow the log-normal's formulas."""
        return self.transform == LOG

    def conformalized(self, scores: Array) -> "Outcome":
        """With n rows' ascending ``scores``. The k-th guarantees a level of k/(n + 1), if finite.

        That is split conformal prediction.
        """
        levels = np.arange(1, len(scores) + 1) / (len(scores) + 1)
        return replace(self, conformal=np.array([levels, scores])[:, np.isfinite(scores)])

    def coarsened(self, step: int) -> "Outcome":
        """With one conformal score in ``step``, among them the 90% level's and the highest.

        A level between those takes the next one up, so it is still guaranteed.
        """
        assert self.conformal is not None
        ranks = np.arange(self.conformal.shape[1])
        kept = (ranks - self._conformal_rank(REACH_SCORE)) % step == 0
        return replace(
            self, conformal=self.conformal[:, kept & (ranks >= step) | (ranks == ranks[-1])]
        )

    def conformal_score(self, score: Array) -> Array:
        """The score at which to read the model's quantiles, for a guaranteed level 2Φ(|z|) − 1.

        Beyond the highest level it grows in proportion, with no guarantee.
        """
        if self.conformal is None:
            return score
        size = self.conformal[1].take(self._conformal_rank(score), mode="clip")
        beyond = np.abs(score) / ndtri(0.5 + self.guaranteed / 2)
        return np.asarray(np.sign(score) * size * np.maximum(beyond, 1))

    def _conformal_rank(self, score: Array | float) -> Array:
        assert self.conformal is not None
        return np.asarray(self.conformal[0].searchsorted(2 * ndtr(np.abs(score)) - 1 - 1e-12))

    @property
    def guaranteed(self) -> float:
        """The highest level that the conformal rows support."""
        return 0.0 if self.conformal is None else float(self.conformal[0, -1])

    @cached_property
    def stretch(self) -> float:
        """What conformal scores multiply a 90% interval's width by, and so every error's size."""
        if self.conformal is None:
            return 1.0
        ends, shape = np.array([-REACH_SCORE, REACH_SCORE]), self.prediction_shape
        stretch = float(
            np.ptp(shape.error_at(self.conformal_score(ends))) / np.ptp(shape.error_at(ends))
        )
        # A row on a step or a pile is held at a far lower score than the one it was drawn at.
        return max(stretch, 1.0) if self.step or self.has_piles.any() else stretch

    def describe(self) -> dict[str, Any]:
        limits, step = [self.lower, self.upper], self.step or None
        return {"target_transform": self.transform.name, "limits": limits, "step": step}

    def within(self, extent: Array, n_rows: float) -> "Outcome":
        """With the targets' least and greatest value, if there are enough rows to show a range."""
        if n_rows < _HANDFUL or extent[0] == extent[1]:
            return self
        return replace(self, extent=(float(extent[0]), float(extent[1])))

    def admitting(self, y: Array) -> "Outcome":
        """Without any limit or step that ``y`` breaks, and with an extent that holds it."""
        outcome, steps = self, (y - self.offset) / (self.step or 1)
        if self.lower is not None and y.min() < self.lower:
            outcome = replace(outcome, lower=None, lower_mass=None)
        if self.upper is not None and y.max() > self.upper:
            outcome = replace(outcome, upper=None, upper_mass=None)
        if not np.allclose(steps, np.round(steps), rtol=0, atol=1e-6):
            outcome = replace(outcome, step=0.0, offset=0.0, whole=False)
        if self.extent is None:
            return outcome
        both = np.append(y, self.extent)
        return replace(outcome, extent=(float(both.min()), float(both.max())))

    def true_centre(self, centre: Array, noise: Array) -> Array:
        """The true function on the fitted scale. For a log target that is log E[y]."""
        raised = self.log_mean(noise * (not self.steady_mean)) + self.smearing
        return centre + raised if self.log_normal else centre

    def log_mean(self, noise: Array) -> Array:
        """log E[exp(error)] for errors of variance ``noise``: half of it, if they are normal."""
        if self.tail_shares is None:
            return noise / 2
        return np.asarray(noise / 2 * np.interp(np.sqrt(noise), LOG_STDS, self.tail_shares))

    def scatter(self, noise: Array, variance: Array) -> Array:
        """The variance that raises a log target's mean: the noise, and up to a field's own."""
        return np.asarray(noise + np.clip(variance - noise, 0, self.field_variance))

    def mean(self, centre: Array, noise: Array, variance: Array) -> Array:
        """In the target's units."""
        if not self.log_normal:
            return self.to_units(centre)
        mean = self.to_units(self.true_centre(centre, self.scatter(noise, variance)))
        if self.extent is None:
            return mean
        # An assumed tail must not take a mean above every value that was seen.
        mean = np.minimum(mean, np.maximum(self.extent[1], 2 * bounded_exp(centre)))
        return np.asarray(np.clip(mean, *self.reach(centre)))

    def reach(self, centre: Array) -> tuple[Array, Array]:
        """The least and the most that a mean or a 90% bound may be, in the target's units.

        Only a checked trend takes a centre beyond `CENTRE_REACH`, and the limits then follow it.
        """
        assert self.extent is not None
        (least, most), middle = self.extent, self.transform.inverse(centre)
        span = most - least
        low = np.minimum(least - _REACH * span, middle - (_REACH - CENTRE_REACH) * span)
        return low, np.maximum(most + _REACH * span, middle + (_REACH - CENTRE_REACH) * span)

    def trust(self, noise: Array, variance: Array) -> Array:
        """min(2·noise/variance, 1): how far the learnt piles and shapes apply to a row."""
        return np.asarray(
            np.minimum(2 * noise.clip(self.usual_variance) / variance.clip(1e-300), 1)
        )

    @property
    def has_piles(self) -> Array:
        return np.array([self.lower_mass is not None, self.upper_mass is not None])

    def pile_scores(self, centre: Array, trust: Array | float) -> Array:
        """The normal quantiles of the chances of lying on the lower and the upper bound, (2, n)."""
        masses = (self.lower_mass, self.upper_mass)
        chances = [0 * centre if mass is None else np.interp(centre, *mass) for mass in masses]
        return np.asarray(ndtri(trust * np.array(chances)))

    def before_rounding(self, centre: Array, variance: Array) -> Array:
        """The observed ``variance``, less what `on_lattice` adds again (Sheppard's correction)."""
        if not self.step:
            return variance
        step = self.step / self.transform.slope(centre).clip(1e-65)
        return np.asarray(np.maximum(variance - step**2 / 12, _LEAST_UNROUNDED * variance))

    def on_lattice(self, values: Array) -> Array:
        if not self.step:
            return values
        rounded = np.ceil((values - self.offset) / self.step - 0.5) / (1 / self.step) + self.offset
        rounded = np.maximum(rounded, self.offset or self.step) if self.log_normal else rounded
        return self._bounded(rounded)

    def between_values(self, threshold: Array) -> Array:
        """A count is above 2 when it is above 2.5."""
        step = self.step or float(self.whole)
        if not step:
            return threshold
        below = self.offset + step * np.floor((threshold - self.offset) / step + 1e-9)
        return np.where(self.log_normal & (below <= 0) & bool(self.step), 0, below + step / 2)

    def to_units(self, fitted: Array) -> Array:
        return self._bounded(self.transform.inverse(fitted))

    def _bounded(self, values: Array) -> Array:
        if self.lower is None and self.upper is None:
            return values
        return np.asarray(np.clip(values, self.lower, self.upper))

    def from_units(self, values: Array) -> Array:
        """The fitted value that ``values`` is exceeded beyond: infinite outside the bounds."""
        fitted = self.transform.forward(values)
        if self.lower is not None:
            fitted = np.where(values < self.lower, -np.inf, fitted)
        if self.upper is not None:
            fitted = np.where(values >= self.upper, np.inf, fitted)
        return np.asarray(fitted)
