"""What ``coordinates`` and ``time`` change in a fit: before the blend, and after it.

The blend does not see places or times. Neurons that do would fit the local weather and carry it on.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.linalg.backend import Array
from elmvar.models.blending import Blend
from elmvar.models.forecasting import PlainFit, fit_forecast
from elmvar.models.space import field_places, fit_field
from elmvar.models.training import TrainingRows
from elmvar.settings import Settings
from elmvar.terms.drift import DriftBasis
from elmvar.terms.residual import Correction, ResidualTerm
from elmvar.terms.term import TuningData
from elmvar.terms.variogram import LIKELIHOOD_ROWS, Variography

_SAME_AS_TIME = 0.995  # rank correlation
_TAIL = 0.05  # on each side of the intervals that the two scales are compared by
_LOG_GAIN = 0.99  # the log must win by this factor, since it errs by more when it errs


def is_structured(settings: Settings) -> bool:
    return bool(settings.coordinates) or settings.time is not None


def for_the_blend(training: TrainingRows, settings: Settings) -> tuple[TrainingRows, Settings]:
    """Hide places and times, choose the target's scale, and take a trend off the target."""
    if not is_structured(settings):
        return training, settings
    rows = training.rows
    settings = replace(settings, hidden=_hidden_columns(rows, settings))
    scaling = learn_scaling(
        rows.X, training.ranges, settings.text, settings.dates, True, settings.hidden
    )
    logs = (False, True) if settings.log is None else (settings.log,)
    options = [
        TuningData.of(
            rows, Preprocessor.of(scaling, log, rows), training.splitter, settings.seed, 1
        )
        for log in logs
    ]
    if settings.time is None:
        best = _better_scale(options, lambda data: _kriging_errors(data, settings))
        return training, replace(settings, log=best.preprocessor.log)

    fits = {
        data.preprocessor.log: PlainFit.of(
            data.rows, scaling, data.features, data.splitter, settings
        )
        for data in options
    }

    def errors(data: TuningData) -> tuple[Array, Array, Array]:
        fit = fits[data.preprocessor.log]
        left = data.rows.y - fit.held_out - fit.trend.at(rows.X)
        return np.arange(len(rows)), left, np.ones(len(rows))

    units = _better_scale(options, errors).preprocessor
    trend = fits[units.log].trend
    trend = replace(trend, heights=units.scale * trend.heights, log=units.log)
    detrended = rows.with_target(trend.edit(rows.as_chunk(), rows.y))
    return training.edited(detrended, trend), replace(settings, log=units.log)


def fit_structure(
    data: TuningData, blend: Blend, settings: Settings, training: TrainingRows
) -> tuple[ResidualTerm, Correction]:
    """The term for places or times, and its held-out correction. ``data`` has the true targets."""

    def blend_at(X: Array) -> Array:
        inputs = data.preprocessor.scaling.apply(X).inputs
        terms = [np.mean([member.predict(inputs) for member in own], 0) for own in blend.members]
        return np.asarray(blend.weights @ terms)

    if settings.time is None:
        return fit_field(data, blend.held_out.centre, blend_at, settings, training)
    return fit_forecast(data, blend.held_out.centre, blend_at, settings)


def _hidden_columns(rows: SampledRows, settings: Settings) -> tuple[int, ...]:
    if settings.time is None:
        date = field_places(rows.X, settings).date
        return settings.coordinates + (() if date is None else (date,))
    times = rows.X[:, settings.time]
    numeric = sorted(set(range(rows.X.shape[1])) - {*settings.text, settings.time})
    repeats = [column for column in numeric if _repeats_time(rows.X[:, column], times)]
    return tuple({*settings.coordinates, settings.time, *repeats})


def _repeats_time(values: Array, times: Array) -> bool:
    """Such as the year or a row number. A switch between 0 and 1 marks an event, and is kept."""
    both = ~np.isnan(values + times)
    values, times = values[both], times[both]
    if len(np.unique(values)) < 2 or len(np.unique(times)) < 2 or np.isin(values, (0, 1)).all():
        return False
    steps = np.diff(values[np.lexsort([values, times])])
    return bool(steps.min() >= 0 or abs(spearmanr(values, times).statistic) > _SAME_AS_TIME)


def _kriging_errors(data: TuningData, settings: Settings) -> tuple[Array, Array, Array]:
    rows, rng = data.rows, np.random.default_rng(0)
    basis = DriftBasis.draw(data.preprocessor.scaling, data.features, rows.y, rng)
    places = field_places(rows.X, settings)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS["quick"])
    linear = np.vstack(basis.groups(rows.X, data.features)[:2])
    fit = variography.fit(rows.y, linear, smoothness=(1.5,))
    return variography.rows, fit.errors, np.sqrt(fit.error_variances)


def _better_scale(
    options: list[TuningData], held_out: Callable[[TuningData], tuple[Array, Array, Array]]
) -> TuningData:
    """By the product of RMSE and interval score, in the target's units.

    ``held_out`` gives some rows' positions, their errors, and the size that those should have.
    """
    if len(options) == 1:
        return options[0]
    losses = []
    for data in options:
        positions, errors, size = held_out(data)
        rows, units = data.rows.take(positions), data.preprocessor
        reach = np.quantile(errors / size, [[_TAIL], [1 - _TAIL]]) * size
        y, mean, low, high = units.fitted(rows.y - errors + np.vstack([errors, 0 * errors, reach]))
        if units.log:
            smearing = rows.mean(np.exp(np.minimum(y - mean, 5)))
            y, mean, low, high = np.exp(np.minimum([y, mean, low, high], y.max() + 5))
            mean *= smearing
        score = high - low + (np.maximum(low - y, 0) + np.maximum(y - high, 0)) / _TAIL
        losses.append(rows.mean(score) * rows.mean((y - mean) ** 2) ** 0.5)
    return options[int(losses[1] < _LOG_GAIN * losses[0])]
