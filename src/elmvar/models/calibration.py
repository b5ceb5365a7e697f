"""Calibrate a model on errors that neither its fit nor its tuning has seen."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.models.blend import BlendedEnsemble
from elmvar.models.outliers import OUTLIER_LIMIT
from elmvar.models.refits import refitted
from elmvar.models.training import TrainingRows
from elmvar.models.uncalibrated import UncalibratedModel
from elmvar.settings import Settings
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.shape import bound_mass, observed_shape, student_shape, tail_shares


@dataclass(frozen=True)
class HeldOut:
    """Predictions for sampled rows by fits that did not see them, on the fitted scale."""

    rows: SampledRows  # y in its own units
    centre: Array
    noise: Array
    variance: Array
    method: str

    @staticmethod
    def of(rows: SampledRows, results: Array, method: str) -> "HeldOut":
        return HeldOut(rows, results[0], results[1], results[2], method)


def calibrate(
    model: UncalibratedModel, rows: SampledRows, training: TrainingRows, settings: Settings
) -> tuple[BlendedEnsemble, HeldOut]:
    """The calibrated ensemble, and the most trustworthy held-out predictions.

    ``rows`` are the sampled rows as they were given, before any outliers were clipped.
    """
    ensemble, optimism = model.ensemble, model.blend.optimism(rows)
    results = _on_fitted_scale(ensemble, model.centre, model.noise, model.variance / optimism)
    own = HeldOut.of(rows, results, training.splitter.method)
    if training.splitter.refits:
        own = HeldOut.of(
            *refitted(rows, training, replace(settings, log=ensemble.preprocessor.log))
        )
    return _calibrated(ensemble, [(own, 1.0)], settings), own


def _on_fitted_scale(model: BlendedEnsemble, centre: Array, noise: Array, variance: Array) -> Array:
    squared = model.scale**2
    return np.array([model.preprocessor.fitted(centre), squared * noise, squared * variance])


def _calibrated(
    ensemble: BlendedEnsemble, parts: list[tuple[HeldOut, float]], settings: Settings
) -> BlendedEnsemble:
    """Scale the variances to the pooled errors, and take the intervals' shape from them."""
    log, effective_n = ensemble.preprocessor.log, parts[-1][0].rows.effective_n
    y, centre, noise, variance, weight = np.hstack(
        [
            [p.rows.y, p.centre, p.noise, p.variance, share * p.rows.weight / p.rows.weight.sum()]
            for p, share in parts
        ]
    )
    residuals, scale = (np.log(y) if log else y) - centre, np.sqrt(variance)
    # Outliers that the fit was told to ignore still widen the far quantiles, but not the std.
    limit = OUTLIER_LIMIT if settings.robust else np.inf
    clipped = np.clip(residuals / scale, -limit, limit)
    inflation = _inflation(clipped, variance, weight)
    (lower, upper), unit = settings.bounds, inflation**0.5
    outcome = Outcome(
        observed_shape(residuals / (scale * unit), weight, effective_n, limit / unit),
        student_shape(effective_n - 1),
        effective_n,
        log,
        lower=lower,
        upper=upper,
        lower_mass=bound_mass(centre, y == lower, weight, effective_n, rising=False),
        upper_mass=bound_mass(centre, y == upper, weight, effective_n, rising=True),
        usual_variance=inflation * float(weight @ variance),
        whole=_is_count(y, np.expm1(residuals.clip(-9, 9)) * y if log else residuals),
    )
    if log:
        outcome = replace(outcome, tail_shares=tail_shares(clipped / unit, weight, effective_n))
        ratios = np.minimum(clipped * scale - outcome.log_mean(inflation * noise), 5)
        outcome = replace(outcome, smearing=float(np.log(weight @ np.exp(ratios))))
    return replace(ensemble, inflation=inflation, outcome=outcome)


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
