"""Test a fitted model on rows that it has not learnt, and correct its bias and intervals."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from elmvar.data.sample import SampledRows
from elmvar.models.classic.model import ClassicEnsemble
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.regressor.calibration import variance_inflation
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.memory import block_rows
from elmvar.uncertainty.distribution import ANCHORS, Outcome
from elmvar.uncertainty.held_out import skill
from elmvar.uncertainty.moments import Moments
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.recalibration import (
    KEPT_ERRORS,
    Bias,
    TrackRecord,
    score_warp,
    warped,
)
from elmvar.uncertainty.shape import MAD_TO_STD, bound_mass, on_steps

_SCALE_MEMORY = KEPT_ERRORS / 2  # rows: the most that the present variances count for, in an update
_SHAPE_ROWS = 100  # that judge whether the rows' own shapes still help
_LARGEST_ERROR = 1e6  # standard deviations, where a model claims to be exact and is not


@dataclass(frozen=True)
class Trial:
    """A model's predictions at sampled rows that it has not learnt."""

    rows: SampledRows
    moments: Moments
    outcome: Outcome

    @staticmethod
    def of(ensemble: Any, rows: SampledRows) -> "Trial":
        step = block_rows(2 * ensemble.floats_per_row)
        quick = getattr(ensemble, "defers_sampling", False)
        moments = ensemble.quick_moments if quick else ensemble.moments
        parts = [moments(rows.X[at : at + step]) for at in range(0, len(rows), step)]
        joined = (np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Moments))
        return Trial(rows, Moments(*joined), ensemble.outcome)

    def take(self, part: Array | slice) -> "Trial":
        moments = Moments(*(getattr(self.moments, field.name)[part] for field in fields(Moments)))
        return Trial(self.rows.take(part), moments, self.outcome)

    def without_outliers(self, limit: float, unit: float) -> "Trial":
        """As in a robust fit, errors far beyond ``limit`` units stay out of the intervals."""
        return self.take(np.abs(self.standardised()) <= 2 * limit * unit)

    @property
    def predictive(self) -> Predictive:
        return Predictive("", self.moments, self.outcome)

    @property
    def errors(self) -> Array:
        """On the fitted scale."""
        rows, (centre, _, shape) = self.rows, self.predictive.law("prediction")
        errors = self.outcome.transform.forward(rows.y) - centre
        if rows.censored is None:
            return np.asarray(errors)
        # A limit's value is drawn from what the model expects beyond it, by a hash of the row.
        side, std = rows.censored, np.sqrt(self.variance)
        share = (row_hashes(rows.X) / 2**64).clip(1e-9)
        beyond = np.log(share) + log_ndtr(-side * shape.score_at(errors / std))
        return np.where(
            side, std * shape.error_at(-side * ndtri_exp(beyond.clip(None, -1e-12))), errors
        )

    @property
    def variance(self) -> Array:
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

    def scores(self, factor: float = 1.0) -> Array:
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

    def describe(self) -> dict[str, Any]:
        """For ``summary_``."""
        rows, predictive = self.rows, self.predictive
        y = rows.y
        if rows.censored is not None or rows.y_std is not None:  # as a plain row would have been
            scale = predictive.law("prediction")[1]
            y = self.outcome.to_units(self.moments.centre + scale * self.standardised())
        errors = y - predictive.values()[0]
        lower, upper = (predictive.value_at(ndtri(np.array(q)), "prediction") for q in (0.05, 0.95))
        squared = float(rows.mean(errors**2))
        return {
            "rmse": squared**0.5,
            "r2": skill(squared, float(rows.mean((y - rows.mean(y)) ** 2))) or 0.0,
            "bias": -float(rows.mean(errors)),
            "coverage90": float(rows.mean((lower <= y) & (y <= upper))),
        }


def recalibrate(
    ensemble: Any, rows: SampledRows, limit: float, may_narrow: bool
) -> tuple[Any, Trial]:
    """Correct the bias, then the variances, then their shape. Also gives the trial before that.

    Errors beyond ``limit`` robust standard deviations do not count in the variances. Without
    ``may_narrow`` the rows may share their errors, so they can only shift the model and widen it.
    """
    before = Trial.of(ensemble, rows)
    ensemble, familiar = with_support(ensemble, rows.y), ~before.moments.extrapolating
    if familiar.mean() >= 0.5:  # the others' intervals are wide for another reason
        rows = rows.take(familiar)
    else:
        may_narrow = False
    trial, n = Trial.of(ensemble, rows), rows.effective_n
    if not isinstance(ensemble, ExactEnsemble):  # whose mean must still pass through its runs
        centre = trial.moments.centre * may_narrow  # a constant gets no slope
        ensemble = _unbiased(
            ensemble, Bias.of(centre, trial.errors, trial.variance, rows.weight, n, limit)
        )
        trial = Trial.of(ensemble, rows)
    typical = trial.typical_size()
    trial = trial.without_outliers(limit, typical)
    excess = trial.excess(min(limit, n**0.5) * typical)  # one row may at most double it
    if excess < 1 and not may_narrow:
        return ensemble, before
    ensemble, rows = _inflated(ensemble, excess), trial.rows
    trial = Trial.of(ensemble, rows)
    outcome = warped(ensemble.outcome, score_warp(trial.scores(), rows.weight, n), n)
    trial = replace(trial, outcome=_with_bound_masses(outcome, trial))
    ensemble = replace(ensemble, outcome=trial.outcome)
    if isinstance(ensemble, BlendedEnsemble):
        helps = trial.row_shape_gain() > 0
        ensemble = replace(ensemble, track=None, row_shape=ensemble.row_shape if helps else None)
    return ensemble, before


def with_support(ensemble: Any, y: Array) -> Any:
    """The model, without any limit or step that it took from its targets and that ``y`` breaks."""

    def widened(outcome: Outcome) -> Outcome:
        if outcome.lower is not None and y.min() < outcome.lower:
            outcome = replace(outcome, lower=None, lower_mass=None)
        if outcome.upper is not None and y.max() > outcome.upper:
            outcome = replace(outcome, upper=None, upper_mass=None)
        if not on_steps(y - outcome.offset, outcome.step or 1):
            outcome = replace(outcome, step=0.0, offset=0.0, whole=False)
        if outcome.extent is None:
            return outcome
        both = np.append(y, outcome.extent)
        return replace(outcome, extent=(float(both.min()), float(both.max())))

    old, ensemble = ensemble.outcome, replace(ensemble, outcome=widened(ensemble.outcome))
    if not isinstance(ensemble, BlendedEnsemble):
        return ensemble
    same = (old.lower, old.upper) == (ensemble.outcome.lower, ensemble.outcome.upper)
    track = ensemble.track and replace(ensemble.track, outcome=widened(ensemble.track.outcome))
    return replace(ensemble, track=track, row_shape=ensemble.row_shape if same else None)


def tracking(
    ensemble: BlendedEnsemble, trial: Trial, limit: float, may_narrow: bool
) -> BlendedEnsemble:
    """The variances and their shape, moved towards the trial's by its share of the evidence."""
    trial = trial.without_outliers(limit, 1.0)
    if not len(trial.rows):
        return ensemble
    known, n = ensemble.outcome.effective_n, trial.rows.effective_n
    share, excess = n / (n + min(known, _SCALE_MEMORY)), trial.excess(limit)
    if not may_narrow:  # then chance must not widen them either, or they would only ever grow
        beyond_chance = max(excess - 1 - 2 * (2 / min(n, known)) ** 0.5, 0)
        return replace(ensemble, inflation=(1 + share * beyond_chance) * ensemble.inflation)
    factor = 1 + share * (excess - 1)
    record = ensemble.track or TrackRecord(ensemble.outcome, np.zeros(0), np.zeros(0))
    scores = replace(trial, outcome=record.outcome).scores(factor)
    record = record.rescaled(factor**0.5).adding(scores, trial.rows.weight)
    if ensemble.row_shape:  # it was learnt from the first fit's errors, which the updates change
        record = replace(
            record, shape_gain=record.shape_gain / 2 ** (n / _SHAPE_ROWS) + trial.row_shape_gain()
        )
        if record.shape_gain < 0 and len(record.scores) >= _SHAPE_ROWS:
            ensemble = replace(ensemble, row_shape=None)
    inflation, outcome = factor * ensemble.inflation, record.pooled(known + n)
    return replace(ensemble, inflation=inflation, outcome=outcome, track=record)


def _unbiased(ensemble: Any, bias: Bias) -> Any:
    if isinstance(ensemble, ClassicEnsemble):
        return replace(ensemble, bias=bias.after(ensemble.bias))
    units = ensemble.preprocessor
    units = replace(units, offset=bias.corrected(units.offset), scale=bias.gain * units.scale)
    # The new level's variance is shared by every row, as is that of what tuning learnt.
    noise = ensemble.inflation * ensemble.noise.level * ensemble.scale**2
    leverage = max(ensemble.tuned_leverage, min(bias.variance / noise, 1))
    inflation = ensemble.inflation / bias.gain**2
    return replace(ensemble, preprocessor=units, tuned_leverage=leverage, inflation=inflation)


def _inflated(ensemble: Any, factor: float) -> Any:
    if not isinstance(ensemble, ClassicEnsemble):
        return replace(ensemble, inflation=factor * ensemble.inflation)
    assert ensemble.variance is not None
    return replace(ensemble, variance=ensemble.variance.scaled(factor))


def _with_bound_masses(outcome: Outcome, trial: Trial) -> Outcome:
    """The shares of rows on a bound, such as dry days, as the trial found them."""
    rows, centre = trial.rows, trial.moments.centre
    lower, upper = (
        bound_mass(centre, rows.y == bound, rows.weight, rows.effective_n, rising)
        for bound, rising in ((outcome.lower, False), (outcome.upper, True))
    )
    usual = float(rows.mean(trial.variance))
    return replace(outcome, lower_mass=lower, upper_mass=upper, usual_variance=usual)
