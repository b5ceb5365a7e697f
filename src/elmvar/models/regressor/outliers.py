"""The ``robust`` setting: pull gross outliers in to a few standard deviations about the fit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from elmvar.data.sources import Chunk
from elmvar.data.transform import IDENTITY
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array, HostOnly
from elmvar.screening.screen import FENCE
from elmvar.settings import Settings
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.held_out import FEW_ROWS

OUTLIER_LIMIT = 4.0  # robust standard deviations


@dataclass(frozen=True)
class _Clipper(HostOnly):
    ensemble: BlendedEnsemble
    limits: Array  # below and above the centre, in standard deviations

    def edit(self, chunk: Chunk, y: Array) -> Array:
        centre, _, variance = self.ensemble.standardised_moments(chunk.X)
        return self.clip(y, centre, variance)

    def clip(self, y: Array, centre: Array, variance: Array) -> Array:
        units = self.ensemble.preprocessor
        (low, high), seen = centre + self.limits[:, None] * np.sqrt(variance), units.standardise(y)
        return np.where((seen < low) | (seen > high), units.to_units(seen.clip(low, high)), y)


def fenced_targets(training: TrainingRows, settings: Settings) -> Array:
    """The sampled targets, with far values pulled in unless the inputs foretell them."""
    rows = training.rows
    y = rows.fenced(FENCE)
    if np.all(y == rows.y):
        return y
    first = _fit(replace(training, transform=IDENTITY), y, replace(settings, noise="constant"))
    stray = rows.with_target(y).surprises(first.ensemble.preprocessor.fitted(first.centre))
    return np.where(stray, y, rows.y)


def without_outliers(training: TrainingRows, settings: Settings, y: Array) -> TrainingRows:
    """Fit and clip a few times, from the targets ``y``. Each fit is less disturbed."""
    rows = training.rows
    for noise in ("constant", "constant", settings.noise):
        model = _fit(training, y, replace(settings, noise=noise))
        units = model.ensemble.preprocessor
        errors = (units.standardise(rows.y) - model.centre) / np.sqrt(model.variance)
        clipper = _Clipper(model.ensemble, _limits(errors, rows.y))
        y = clipper.clip(rows.y, model.centre, model.variance)
    return training.edited(rows.with_target(y), clipper)


def _limits(errors: Array, y: Array) -> Array:
    """`OUTLIER_LIMIT` standard deviations from the median, each side by its own 80% quantile.

    A pile of equal targets, such as dry days, says nothing of how far the others may stray.
    """
    values, counts = np.unique(y, return_counts=True)
    off_the_pile = y != values[counts.argmax()]
    errors = errors[off_the_pile] if off_the_pile.sum() >= FEW_ROWS else errors
    low, middle, high = np.quantile(errors, [0.2, 0.5, 0.8])
    reach = np.maximum([middle - low, high - middle], (high - low) / 2) / ndtri(0.8)
    return np.asarray([min(middle, 0), max(middle, 0)] + OUTLIER_LIMIT * reach * [-1, 1])


def _fit(training: TrainingRows, y: Array, settings: Settings) -> UncalibratedModel:
    return fit_uncalibrated(training.only(training.rows.with_target(y), training.ranges), settings)
