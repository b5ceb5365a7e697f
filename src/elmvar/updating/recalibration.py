"""Test a fitted model on rows that it has not learnt, and correct its bias and intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elmvar.data.layout import Layout
from elmvar.data.sample import SampledRows
from elmvar.data.suspects import KnownValues
from elmvar.models.fitted import NumericModel
from elmvar.models.informed import own_model
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import block_rows
from elmvar.screening.screen import Screened, without_codes
from elmvar.spacetime.field import Field
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut, with_piles
from elmvar.uncertainty.moments import join_moments
from elmvar.uncertainty.recalibration import KEPT_ERRORS, Bias, TrackRecord, score_warp, warped

_SCALE_MEMORY = KEPT_ERRORS / 2  # rows: the most that the present variances count for, in an update
_SHAPE_ROWS = 100  # that judge whether the rows' own shapes still help
VOID = (
    "This update ends the conformal guarantee, and the intervals are the model's own again. To "
    "renew it, conformalize on fresh rows."
)


def tested(model: NumericModel, rows: SampledRows) -> HeldOut:
    """The model's predictions at rows that it has not learnt."""
    step = block_rows(2 * model.floats_per_row)
    parts = [model.interval_moments(rows.X[at : at + step]) for at in range(0, len(rows), step)]
    return HeldOut(rows, join_moments(parts), model.outcome)


def recalibrate(
    model: NumericModel, rows: SampledRows, limit: float, may_narrow: bool
) -> tuple[NumericModel, HeldOut]:
    """Correct the bias, then the variances, then their shape. Also gives the test before that.

    Errors beyond ``limit`` robust standard deviations do not count in the variances. Without
    ``may_narrow`` the rows may share their errors, so they can only shift the model and widen it.
    """
    before, model = tested(model, rows), model.admitting(rows.y)
    if 2 * len(familiar := before.familiar().rows) >= len(rows):
        rows = familiar
    else:
        may_narrow = False
    trial, n = tested(model, rows), rows.effective_n
    centre = trial.moments.centre * may_narrow  # a constant gets no slope
    model = model.debiased(Bias.of(centre, trial.errors, trial.variance, rows.weight, n, limit))
    trial = tested(model, rows)
    typical = trial.typical_size()
    trial = trial.without_outliers(limit, typical)
    excess = trial.excess(min(limit, n**0.5) * typical)  # one row may at most double it
    if excess < 1 and not may_narrow:
        return model, before
    model, rows = model.inflated(excess), trial.rows
    trial = tested(model, rows)
    outcome = warped(model.outcome, score_warp(trial.normal_scores(), rows.weight, n), n)
    outcome = with_piles(_with_field_tails(outcome, model), rows, trial.moments.centre)
    outcome = replace(outcome, usual_variance=float(rows.mean(trial.variance)))
    return model.recalibrated(replace(trial, outcome=outcome)), before


def tracking(
    ensemble: BlendedEnsemble, trial: HeldOut, limit: float, may_narrow: bool
) -> BlendedEnsemble:
    """Move the variances and the errors' shape towards those of the held-out ``trial``.

    The variances are multiplied by 1 + s·(excess − 1), where s = n/(n + m) is the share of the n
    new rows in the evidence, and the m earlier ones count for at most `_SCALE_MEMORY`.
    """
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
    scores = replace(trial, outcome=record.outcome).normal_scores(factor)
    record = record.rescaled(factor**0.5).adding(scores, trial.rows.weight)
    if ensemble.row_shape:  # it was learnt from the first fit's errors, which the updates change
        record = replace(
            record, shape_gain=record.shape_gain / 2 ** (n / _SHAPE_ROWS) + trial.row_shape_gain()
        )
        if record.shape_gain < 0 and len(record.scores) >= _SHAPE_ROWS:
            ensemble = replace(ensemble, row_shape=None)
    outcome = _with_field_tails(record.pooled(known + n), ensemble)
    return replace(ensemble, inflation=factor * ensemble.inflation, outcome=outcome, track=record)


def _with_field_tails(outcome: Outcome, model: NumericModel) -> Outcome:
    """A field's covariance is not learnt again, so new rows do not shorten its totals' tails."""
    if not any(isinstance(term, Field) for term in getattr(own_model(model), "residual_terms", ())):
        return outcome
    new = outcome.confidence_shape
    old = model.outcome.confidence_shape.error_at(new.scores)
    longer = np.where(np.abs(old) > np.abs(new.errors), old, new.errors)
    return replace(outcome, confidence_shape=replace(new, errors=longer))


def conformalize(
    models: Sequence[NumericModel],
    whole: Screened,
    known: KnownValues | None,
    layout: Layout,
    bounds: Sequence[tuple[float | None, float | None]],
) -> tuple[tuple[NumericModel, ...], list[dict[str, Any]], list[str]]:
    """Each target's model with the rows' scores, the new entries of its summary, and any notes."""
    conformal, entries, notes = [], list[dict[str, Any]](), list[str]()
    for index, (model, name) in enumerate(zip(models, layout.target_names, strict=True)):
        batch = whole.of_target(index)
        batch = without_codes(batch, known, layout, index) if known and batch.seen.n_rows else batch
        if not batch.seen.n_rows:
            conformal.append(model)
            entries.append({})
            notes.append(f"No guarantee is set for {name!r}: these rows have no new value of it.")
            continue
        chunk = batch.seen.as_chunk()
        if chunk.censored is not None and chunk.censored.any():
            raise ValueError(f"Conformal rows need exact values, and some of {name!r} are limits.")
        total, squares = batch.seen.sample.sums.T
        copies = total**2 / squares  # a row counts once, whatever its weight
        rows = SampledRows(chunk.X, chunk.y[:, 0], copies, copies, np.arange(len(copies)), None)
        new, before = _with_scores(model, rows, bounds[index])
        conformal.append(new)
        entries.append({"latest": before.scores(), "conformal_rows": round(copies.sum())})
        notes += batch.notes
        if (level := new.outcome.guaranteed) < 0.9:
            notes.append(
                f"Too few rows of {name!r} for a guarantee at 90%: these support {level:.1%}."
            )
    if not any(entries):
        raise ValueError("These rows have no value of a target that the model has not learnt.")
    return tuple(conformal), entries, notes


def _with_scores(
    model: NumericModel, rows: SampledRows, bounds: tuple[float | None, float | None]
) -> tuple[NumericModel, HeldOut]:
    """With each row's conformity score, and the test before that. Weights count copies.

    The score is the least s for which the model's own interval [Q(−s), Q(s)] holds the row, or
    infinite if none does. Limits that the rows break are dropped first, unless they are ``bounds``.
    """
    before, outcome = tested(model, rows), model.outcome
    model = model.admitting(rows.y if bounds == (None, None) else np.clip(rows.y, *bounds))
    model = model.with_outcome(replace(model.outcome, extent=outcome.extent, conformal=None))
    target = tested(model, rows).predictive

    def holds(score: Array) -> Array:
        lower, upper = (target.value_at(sign * score.clip(0), "prediction") for sign in (-1, 1))
        return np.asarray((lower <= rows.y) & (rows.y <= upper))

    scores = np.sort(target.least_score(holds).clip(0).repeat(rows.weight.round().astype(int)))
    if np.isinf(scores[0]):
        raise ValueError("No interval of this model can hold any of these rows. Fit it again.")
    return model.with_outcome(model.outcome.conformalized(scores)), before
