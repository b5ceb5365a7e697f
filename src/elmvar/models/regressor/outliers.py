"""The ``robust`` setting: pull gross outliers in to a few standard deviations about the fit."""

from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sources import Chunk
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array, HostOnly
from elmvar.settings import Settings
from elmvar.terms.training_rows import TrainingRows

OUTLIER_LIMIT = 4.0  # robust standard deviations
_FENCE = 3  # widths of the targets' middle 80%, beyond which one would ruin a first fit
_MAD_TO_STD = 1.4826  # for normal errors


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
        clipped = units.fitted(np.clip(seen, centre - reach, centre + reach))
        return np.where(np.abs(seen - centre) > reach, np.exp(clipped) if units.log else clipped, y)


def without_outliers(training: TrainingRows, settings: Settings) -> tuple[TrainingRows, Settings]:
    """Fit and clip a few times. Each round's fit is less disturbed than the last."""
    rows = training.rows

    def fit(y: Array, own: Settings) -> UncalibratedModel:
        return fit_uncalibrated(training.only(rows.with_target(y), training.ranges), own)

    y = rows.fenced(_FENCE)
    if np.any(y != rows.y):  # far values that the inputs foretell are real
        first = fit(y, replace(settings, noise="constant", log=False))
        stray = rows.with_target(y).surprises(first.ensemble.preprocessor.fitted(first.centre))
        y = np.where(stray, y, rows.y)
    for noise in ("constant", "constant", settings.noise):
        model = fit(y, replace(settings, noise=noise))
        units = model.ensemble.preprocessor
        errors = (units.standardise(rows.y) - model.centre) / np.sqrt(model.variance)
        deviation = _MAD_TO_STD * float(np.median(np.abs(errors - np.median(errors))))
        clipper = _Clipper(model.ensemble, OUTLIER_LIMIT * deviation + abs(np.median(errors)))
        y = clipper.clip(rows.y, model.centre, model.variance)
    cleaned = training.edited(rows.with_target(y), clipper)
    return cleaned, replace(settings, log=units.log)
