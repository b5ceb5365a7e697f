"""Calibrate a model on errors that neither its fit nor its tuning has seen."""

from dataclasses import replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.transform import LOG, TargetTransform
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.noise_free import true_noise_share
from elmvar.models.regressor.outliers import OUTLIER_LIMIT
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report, reporting
from elmvar.runtime.threads import ordered_map
from elmvar.settings import Settings
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut
from elmvar.uncertainty.row_shape import NormalScores, fit_row_shape
from elmvar.uncertainty.shape import (
    bound_mass,
    lattice,
    limits,
    observed_shape,
    student_shape,
    tail_shares,
)

_GROSS = 2  # times the limit at which the fit clips an error
_HANDFUL = 10  # rows, whose range says little of the target's
_FIELD_VARIANCE = 2  # times the usual variance. More than that is ignorance, not scatter
_LEAST_INFLATION = 0.01
_MAX_LOG_RATIO = 5  # or one outlier would set every mean


def calibrate(
    model: UncalibratedModel,
    rows: SampledRows,
    training: TrainingRows,
    settings: Settings,
    extent: Array,
) -> tuple[BlendedEnsemble, HeldOut]:
    """Scale the variances to the held-out errors, and take the intervals' shape from those.

    ``rows`` are the sampled rows as they were given, before any outliers were clipped, and
    ``extent`` holds the least and the greatest of all the targets.
    """
    ensemble, splitter = model.ensemble, training.splitter
    units = ensemble.preprocessor
    if splitter.refits:
        found = HeldOut.of(*refitted(rows, training, settings))
    else:
        variances = units.scale**2 * np.array([model.noise, model.variance])
        variances[1] /= model.blend.optimism(rows)
        found = HeldOut.of(
            rows, np.array([units.fitted(model.centre), *variances]), splitter.method
        )
    y, shares = found.rows.y, found.rows.weight / found.rows.weight.sum()
    residuals, std = units.transform.forward(y) - found.centre, np.sqrt(found.variance)
    errors = splitter.as_they_may_recur(found.rows, residuals, std) / std
    if settings.robust:  # outliers that the fit was told to ignore stay out of the width too
        shares = shares * (np.abs(errors) < max(_GROSS * OUTLIER_LIMIT, np.median(np.abs(errors))))
        errors, shares = errors.clip(-OUTLIER_LIMIT, OUTLIER_LIMIT), shares / shares.sum()
    inflation = variance_inflation(errors, found.variance, shares)
    errors /= inflation**0.5
    outcome = _outcome(found, errors, shares, inflation, units.transform, settings.placed)
    outcome = _with_support(outcome, found.take(shares > 0), inflation, settings.bounds, extent)
    ensemble = replace(ensemble, inflation=inflation, outcome=outcome)
    plain = splitter.by_row and not ensemble.residual_terms and rows.y_std is None
    if plain and settings.noise == "auto" and not splitter.refits:
        ensemble = _without_false_noise(ensemble, found, settings.budgets.metric_rows)

    # Neighbours in time share their errors, which a flexible shape would take for a pattern.
    if splitter.refits or settings.time is not None or settings.noise == "constant":
        return ensemble, found
    scaling, effects = ensemble.scaling, ensemble.domain.effects
    relevance, view = np.zeros(len(scaling.owners())), scaling.view(ranked=False)
    relevance[view] = effects[scaling.owners()[view]] / effects.max()
    scores, rng = (
        NormalScores.of(errors, y, found.centre, std * inflation**0.5, outcome),
        np.random.default_rng(settings.seed),
    )
    if shaped := fit_row_shape(scores, model.shape_inputs, relevance, rows, splitter, rng):
        return replace(ensemble, row_shape=shaped[0]), replace(found, shape=shaped[1])
    return ensemble, found


def _without_false_noise(ensemble: BlendedEnsemble, found: HeldOut, n_rows: int) -> BlendedEnsemble:
    """A simulator's scatter about the fit is lack of fit, which a confidence band must hold too."""
    rows, scaling, units = found.rows, ensemble.scaling, ensemble.preprocessor
    view, claimed = scaling.view(ranked=False), ensemble.inflation * found.noise
    inputs, y = scaling.apply(rows.X).inputs[view], units.standardise(rows.y)
    share = true_noise_share(inputs, scaling.owners()[view], y, claimed / units.scale**2, n_rows)
    if share == 1:
        return ensemble
    outcome = replace(ensemble.outcome, confidence_shape=ensemble.outcome.prediction_shape)
    return replace(ensemble, noise_share=share, outcome=outcome)


def _outcome(
    found: HeldOut,
    errors: Array,
    shares: Array,
    inflation: float,
    transform: TargetTransform,
    structured: bool,
) -> Outcome:
    """From standardised ``errors``, and each one's share of the weight."""
    effective_n, kept = found.rows.effective_n, shares > 0
    outcome = Outcome(
        observed_shape(errors[kept], shares[kept], effective_n, heavy=transform != LOG),
        student_shape(effective_n - 1),
        effective_n,
        transform,
        usual_variance=inflation * float(shares @ found.variance),
    )
    if not outcome.log_normal:
        return outcome
    outcome = replace(outcome, tail_shares=tail_shares(errors, shares, effective_n))
    if structured:  # one smearing for all rows would raise the means beside the known values too
        outcome = replace(outcome, field_variance=_FIELD_VARIANCE * outcome.usual_variance)
    scatter = outcome.scatter(inflation * found.noise, inflation * found.variance)
    ratios = errors * np.sqrt(inflation * found.variance) - outcome.log_mean(scatter)
    smearing = np.log(shares @ np.exp(np.minimum(ratios, _MAX_LOG_RATIO)))
    return replace(outcome, smearing=float(smearing))


def _with_support(
    outcome: Outcome,
    found: HeldOut,
    inflation: float,
    bounds: tuple[float | None, float | None],
    extent: Array,
) -> Outcome:
    """With the user's bounds or else those that the targets show, and the piles on them."""
    rows, centre = found.rows, found.centre
    if rows.censored is None:  # a pile on a detection limit is not the target's own
        step, offset = lattice(rows.y, rows.y - outcome.to_units(centre))
        outcome, std = (
            replace(outcome, step=step, offset=offset),
            np.sqrt(inflation * found.variance),
        )
        counts = rows.effective_n * rows.weight / rows.weight.sum()
        low, high = limits(
            rows.y, counts, step, lambda value: (outcome.from_units(np.array(value)) - centre) / std
        )
        low = None if low is None or extent[0] < low else low
        high = None if high is None or extent[1] > high else high
        bounds = low if bounds[0] is None else bounds[0], high if bounds[1] is None else bounds[1]
    lower, upper = (
        bound_mass(centre, rows.y == bound, rows.weight, rows.effective_n, rising)
        for bound, rising in zip(bounds, (False, True), strict=True)
    )
    outcome = replace(outcome, lower=bounds[0], upper=bounds[1], lower_mass=lower, upper_mass=upper)
    if max(len(rows), rows.effective_n) < _HANDFUL or extent[0] == extent[1]:
        return outcome
    return replace(outcome, extent=(float(extent[0]), float(extent[1])))


def variance_inflation(errors: Array, variance: Array, weight: Array) -> float:
    """The factor that makes the variances right on average, from standardised errors.

    Their mean square is the usual answer, but one error in a very quiet place can dominate it.
    So it is held to what the total squared error, or else the typical error, bears out.
    """
    total = weight @ (errors**2 * variance) / (weight @ variance)
    typical = np.pi / 2 * (weight @ np.abs(errors)) ** 2
    return max(float(min(weight @ errors**2, max(total, typical))), _LEAST_INFLATION)


def refitted(
    rows: SampledRows, training: TrainingRows, settings: Settings
) -> tuple[SampledRows, Array, str]:
    """The rows that were tested, their centre, noise and variance (3, n), and the method's name.

    The results are on the fitted scale. A row that is tested twice keeps its last.
    """
    splits, results = training.splitter.trials(rows), np.full((3, len(rows)), np.nan)

    def refit(split: tuple[Array, Array]) -> Array:
        rest, tested = training.only(training.rows.take(split[0])), rows.take(split[1])
        with reporting(None):
            other = fit_uncalibrated(rest, replace(settings, workers=1)).ensemble
        centre, noise, variance = other.standardised_moments(tested.X)
        variance += other.preprocessor.known_variance(tested)
        squared = other.scale**2
        return np.array([other.preprocessor.fitted(centre), squared * noise, squared * variance])

    for done, found in enumerate(ordered_map(refit, splits, settings.workers)):
        results[:, splits[done][1]] = found
        report("Cross-validating", done + 1, len(splits))
    tested = ~np.isnan(results[0])
    return rows.take(tested), results[:, tested], f"{len(splits)} refits{training.splitter.by}"
