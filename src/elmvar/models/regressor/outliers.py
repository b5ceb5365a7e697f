"""The ``robust`` setting: pull gross outliers in to a few standard deviations about the fit."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sources import Chunk
from elmvar.data.transform import IDENTITY
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array, HostOnly
from elmvar.settings import Settings
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.shape import MAD_TO_STD

OUTLIER_LIMIT = 4.0  # robust standard deviations
_FENCE = 3  # widths of the targets' middle 80%, beyond which one would ruin a first fit


@dataclass(frozen=True)
class _Clipper(HostOnly):
    ensemble: BlendedEnsemble
    limit: float  # in standard deviations

    def edit(self, chunk: Chunk, y: Array) -> Array:
        centre, _, variance = self.ensemble.standardised_moments(chunk.X)
        return self.clip(y, centre, variance)

    def clip(self, y: Array, centre: Array, variance: Array) -> Array:
        units, reach = self.ensemble.preprocessor, self.limit * np.sqrt(variance)
        seen = units.standardise(y)
        clipped = units.to_units(np.clip(seen, centre - reach, centre + reach))
        return np.where(np.abs(seen - centre) > reach, clipped, y)


def fenced_targets(training: TrainingRows, settings: Settings) -> Array:
    """The sampled targets, with far values pulled in unless the inputs foretell them."""
    rows = training.rows
    y = rows.fenced(_FENCE)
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
        deviation = MAD_TO_STD * float(np.median(np.abs(errors - np.median(errors))))
        clipper = _Clipper(model.ensemble, OUTLIER_LIMIT * deviation + abs(np.median(errors)))
        y = clipper.clip(rows.y, model.centre, model.variance)
    return training.edited(rows.with_target(y), clipper)


def _fit(training: TrainingRows, y: Array, settings: Settings) -> UncalibratedModel:
    return fit_uncalibrated(training.only(training.rows.with_target(y), training.ranges), settings)
