"""Prepare one target's rows for the fit: choose its transform, fill in limits, weigh and clip."""

from dataclasses import replace

import numpy as np
from scipy.stats import laplace

from elmvar.data.sample import SampledRows
from elmvar.data.transform import LOG, TargetTransform
from elmvar.models.regressor.measurements import as_measured, as_roughly_measured
from elmvar.models.regressor.outliers import fenced_targets, without_outliers
from elmvar.models.regressor.uncalibrated import first_trial
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.spacetime.fit import hidden_columns, pilot_predictions, shifted_logs
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.held_out import TAILS, interval_scores
from elmvar.validation.chance import paired_deviance, share_kept

_LOG_RANGE = 2  # over a narrower ratio of targets, the log is all but a straight line
_CHANCE_DEVIANCE = 2
_SHARES = (np.arange(100) + 0.5) / 100  # these quantiles stand for the errors' distribution


def prepare(training: TrainingRows, settings: Settings) -> tuple[SampledRows, TrainingRows]:
    """The sampled rows with any outliers still in them, and the rows as they are to be fitted."""
    training = replace(training, hidden=hidden_columns(training.rows, settings))
    y = fenced_targets(training, settings) if settings.robust else training.rows.y
    tamed = training.only(training.rows.with_target(y), training.ranges)
    given = replace(training, transform=choose_transform(tamed, settings))
    training = as_measured(given, settings)
    if not settings.robust:
        return training.rows, training
    y = np.where(training.rows.y == given.rows.y, y, training.rows.y)
    return training.rows, without_outliers(training, settings, y)


def choose_transform(training: TrainingRows, settings: Settings) -> TargetTransform:
    """The one whose mean squared error times its mean interval score is least.

    A few rows can decide that product. So the first transform stays unless the gain in it and in
    the log score, taken together, beats chance.
    """
    y, options = training.rows.y, list(settings.transforms)
    if y.max() <= _LOG_RANGE * y.min() and settings.time is None:  # a trend may go on farther
        options = options[:1]
    if settings.coordinates and settings.time is None and options[0] != LOG:
        options = shifted_logs(y) + options
    if len(options) == 1:
        return options[0]
    pilots = [_pilot(replace(training, transform=option), settings) for option in options]
    scores = np.array([transform_scores(t, *p) for t, p in zip(options, pilots, strict=True)])
    rows = replace(pilots[0][0], groups=None)  # what a group shares cancels in a comparison
    means = rows.mean(scores[:, :2])[..., None] + 1e-300
    best = int(np.argmin(means.prod(axis=1)))
    # Each row's share of the logarithm of the loss, to first order, and its log score.
    by_row = np.sum(np.log(means) + scores[:, :2] / means, axis=1) + scores[:, 2]
    deviance = paired_deviance(by_row[0] - by_row[best], rows)
    return options[best if share_kept(deviance, _CHANCE_DEVIANCE) else 0]


def transform_scores(
    transform: TargetTransform, rows: SampledRows, z: Array, centre: Array, spread: Array
) -> Array:
    """Each row's squared error, 90% interval score and Laplace log score, of y itself: (3, n).

    ``z`` (n,) is forward(y) with any limits filled in, ``centre`` its held-out predictions, and
    ``spread`` their relative standard deviations. The errors' own quantiles give the intervals, and
    the mean by smearing (Duan, 1983). Where there are limits, y and its predictions are both
    clipped to the row's own limit, or else to the median one.
    """
    errors = (z - centre) / spread
    quantiles = np.quantile(errors, [*TAILS, *_SHARES], weights=rows.weight, method="inverted_cdf")
    values = transform.inverse(centre + quantiles[:, None] * spread)
    y = rows.y
    for side in () if rows.censored is None else np.unique(rows.censored[rows.censored != 0]):
        limit = np.where(rows.censored == side, rows.y, np.median(rows.y[rows.censored == side]))
        y, values = (side * np.minimum(side * part, side * limit) for part in (y, values))
    squares = (y - values[2:].mean(axis=0)) ** 2
    scale = spread * rows.mean(np.abs(errors)) + 1e-300
    log_scores = np.log(2 * scale * transform.slope(z)) + np.abs(z - centre) / scale
    if rows.censored is not None:
        beyond = rows.censored * (transform.forward(rows.y) - centre) / scale
        log_scores = np.where(rows.censored, -laplace.logsf(beyond), log_scores)
    return np.array([squares, interval_scores(y, *values[:2]), log_scores])


def _pilot(training: TrainingRows, settings: Settings) -> tuple[SampledRows, Array, Array, Array]:
    """What `transform_scores` takes, from a quick fit to some of the rows."""
    measured = replace(training, rows=as_roughly_measured(training, settings))
    if settings.placed:
        tested, centre, spread = pilot_predictions(measured, settings)
    else:
        search, first = first_trial(measured, settings)
        errors = first.fit.errors.mean(axis=0)
        centre = search.data.preprocessor.fitted(search.data.rows.y - errors)
        tested, spread = np.arange(len(centre)), np.ones(len(centre))
    z = training.transform.forward(measured.rows.y[tested])
    return training.rows.take(tested), z, centre, spread
