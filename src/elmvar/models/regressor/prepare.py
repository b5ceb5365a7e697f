"""Prepare one target's rows for the fit: choose its transform, fill in limits, weigh and clip."""

from dataclasses import replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.transform import LOG, TargetTransform
from elmvar.models.regressor.measurements import as_measured, as_roughly_measured
from elmvar.models.regressor.outliers import fenced_targets, without_outliers
from elmvar.models.regressor.pilot import first_trial
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.spacetime.fit import hidden_columns, pilot_predictions, shifted_logs
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.held_out import TAILS, interval_scores
from elmvar.validation.chance import gaussian_deviance, share_kept

_LOG_RANGE = 2  # over a narrower ratio of targets, the log is all but a straight line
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
    """The one with the least `transform_loss`. The first wins unless it loses beyond chance."""
    y, options = training.rows.y, list(settings.transforms)
    if y.max() <= _LOG_RANGE * y.min():
        options = options[:1]
    if settings.coordinates and settings.time is None and options[0] != LOG:
        options += shifted_logs(y)
    if len(options) == 1:
        return options[0]
    pilots = [_pilot(replace(training, transform=option), settings) for option in options]
    losses = [transform_loss(option, *pilot) for option, pilot in zip(options, pilots, strict=True)]
    best = int(np.argmin(losses))
    gain = gaussian_deviance(losses[0], losses[best], pilots[0][0].effective_n)
    return options[best if share_kept(gain, len(options)) else 0]


def transform_loss(
    transform: TargetTransform, rows: SampledRows, z: Array, centre: Array, spread: Array
) -> float:
    """The mean squared error times the 90% interval score, both in y's own units.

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
    return float(rows.mean(squares) * rows.mean(interval_scores(y, *values[:2])))


def _pilot(training: TrainingRows, settings: Settings) -> tuple[SampledRows, Array, Array, Array]:
    """What `transform_loss` takes, from a quick fit to some of the rows."""
    measured = replace(training, rows=as_roughly_measured(training, settings))
    if settings.placed:
        tested, centre, spread = pilot_predictions(measured, settings)
    else:
        search, first = first_trial(measured, settings)
        centre = search.data.preprocessor.fitted(search.data.rows.y - first.fit.errors.mean(axis=0))
        tested, spread = np.arange(len(centre)), np.ones(len(centre))
    z = training.transform.forward(measured.rows.y[tested])
    return training.rows.take(tested), z, centre, spread
