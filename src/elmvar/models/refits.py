"""Held-out predictions by fitting anew, for a splitter that folds cannot stand for."""

from dataclasses import replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.linalg.workers import ordered_map
from elmvar.models.training import TrainingRows
from elmvar.models.uncalibrated import fit_uncalibrated
from elmvar.progress import report, reporting
from elmvar.settings import Settings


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
