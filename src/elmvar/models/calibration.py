"""Calibrate a draft on errors that neither its fit nor its tuning could flatter."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sample import Sampled
from elmvar.linalg.backend import Array
from elmvar.linalg.workers import ordered_map
from elmvar.models.blend import BlendedEnsemble
from elmvar.models.blend_fit import Draft, Plan, Units, fit_draft
from elmvar.progress import report, reporting
from elmvar.terms.neurons import TUNING_ROWS
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.shape import bound_mass, observed_shape, student_shape, tail_shares

OUTLIER_LIMIT = 4.0  # robust standard deviations


@dataclass(frozen=True)
class HeldOut:
    """Predictions for sampled rows by fits that did not see them, on the fitted scale."""

    rows: Sampled  # y in its own units
    centre: Array
    noise: Array
    variance: Array
    method: str

    @staticmethod
    def of(rows: Sampled, results: Array, method: str) -> "HeldOut":
        return HeldOut(rows, results[0], results[1], results[2], method)


def calibrate(
    draft: Draft, rows: Sampled, fitted_rows: Sampled, plan: Plan
) -> tuple[BlendedEnsemble, HeldOut]:
    """The calibrated ensemble, and the most trustworthy held-out predictions.

    ``fitted_rows`` differs from ``rows`` where outliers were clipped.
    """
    scaling, evidence = draft.units.scaling, rows.evidence
    n_inputs = float(np.sqrt(np.bincount(scaling.owners()[scaling.view(ranked=False)])).sum())
    # Tuning saw the rows that leave-one-out is judged on, so those squared errors fall short by
    # about this factor. It is a fit to simulations with 2 to 15 inputs.
    flattery = 1 + (2 + 5 * n_inputs) / evidence
    results = _on_fitted_scale(draft.units, draft.centre, draft.noise, draft.variance / flattery)
    own = HeldOut.of(rows, results, "leave-one-out" if rows.groups is None else "5-fold by group")
    enough = 100 + 12 * n_inputs
    # Where a distinct row stands for many observations, a fold would take all of them away.
    if not 3 <= evidence < min(enough, 1.5 * len(rows)):
        return _calibrated(draft, [(own, 1.0)], plan), own
    # With few rows the factor varies too much between problems. Refits measure it, noisily.
    refits, trust = _refit(draft, rows, fitted_rows, plan), 0.7 * evidence / enough
    return _calibrated(draft, [(refits, 1 - trust), (own, trust)], plan), refits


def _refit(draft: Draft, rows: Sampled, fitted_rows: Sampled, plan: Plan) -> HeldOut:
    """Five-fold cross-validation of the whole procedure, tuning included."""
    rows, fitted_rows = rows.take(slice(TUNING_ROWS)), fitted_rows.take(slice(TUNING_ROWS))
    folds, results = rows.folds(), np.empty((3, len(rows)))
    again = replace(plan, log=draft.units.log, workers=1)

    def without(fold: int) -> Array:
        rest = fitted_rows.take(folds != fold)
        ranges = np.array([np.fmin.reduce(rest.X), np.fmax.reduce(rest.X)])
        with reporting(None):
            other = fit_draft(rest, ranges, again, len(rest))
        return _on_fitted_scale(other.units, *other.at(rows.X[folds == fold]))

    used = np.unique(folds).tolist()
    for done, found in enumerate(ordered_map(without, used, plan.workers)):
        results[:, folds == used[done]] = found
        report("Cross-validating", done + 1, len(used))
    return HeldOut.of(rows, results, "5-fold refits" + " by group" * (rows.groups is not None))


def _on_fitted_scale(units: Units, centre: Array, noise: Array, variance: Array) -> Array:
    squared = units.scale**2
    return np.array([units.offset + units.scale * centre, squared * noise, squared * variance])


def _calibrated(draft: Draft, parts: list[tuple[HeldOut, float]], plan: Plan) -> BlendedEnsemble:
    """Scale the variances to the pooled errors, and take the intervals' shape from them."""
    log, evidence = draft.units.log, parts[-1][0].rows.evidence
    y, centre, noise, variance, weight = np.hstack(
        [
            [p.rows.y, p.centre, p.noise, p.variance, share * p.rows.weight / p.rows.weight.sum()]
            for p, share in parts
        ]
    )
    residuals, scale = (np.log(y) if log else y) - centre, np.sqrt(variance)
    # Outliers that the fit was told to ignore still widen the far quantiles, but not the std.
    limit = OUTLIER_LIMIT if plan.robust else np.inf
    clipped = np.clip(residuals / scale, -limit, limit)
    inflation = _inflation(clipped, variance, weight)
    (lower, upper), unit = plan.bounds, inflation**0.5
    outcome = Outcome(
        observed_shape(residuals / (scale * unit), weight, evidence, limit / unit),
        student_shape(evidence - 1),
        evidence,
        log,
        lower=lower,
        upper=upper,
        lower_mass=bound_mass(centre, y == lower, weight, evidence, rising=False),
        upper_mass=bound_mass(centre, y == upper, weight, evidence, rising=True),
        usual_variance=inflation * float(weight @ variance),
        whole=_is_count(y, np.expm1(residuals.clip(-9, 9)) * y if log else residuals),
    )
    if log:
        outcome = replace(outcome, tail_shares=tail_shares(clipped / unit, weight, evidence))
        ratios = np.minimum(clipped * scale - outcome.log_mean(inflation * noise), 5)
        outcome = replace(outcome, smearing=float(np.log(weight @ np.exp(ratios))))
    return replace(draft.ensemble, inflation=inflation, outcome=outcome)


def _is_count(y: Array, errors: Array) -> bool:
    """Whole numbers that recur and scatter. A formula's values on a grid may be whole by chance."""
    whole = np.all(y == np.round(y)) and len(np.unique(y)) <= len(y) / 2
    return bool(whole and np.mean(np.abs(errors)) > 0.05)


def _inflation(errors: Array, variance: Array, weight: Array) -> float:
    """The factor that makes the variances right on average, from standardised errors.

    Their mean square is the usual answer, but one error in a very quiet place can dominate it.
    So it is held to what the total squared error, or else the typical error, bears out.
    """
    total = weight @ (errors**2 * variance) / (weight @ variance)
    typical = np.pi / 2 * (weight @ np.abs(errors)) ** 2
    return max(float(min(weight @ errors**2, max(total, typical))), 0.01)
