"""What ``coordinates`` and ``time`` change in a fit: before the blend, and after it.

The blend sees only the cycles of a time, and a place only if a station there is forecast. Neurons
that saw more would fit the local weather and carry it on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.stats import spearmanr

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.transform import ShiftedLog
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.spacetime.drift import DriftBasis
from elmvar.spacetime.field_fit import field_places, fit_field
from elmvar.spacetime.forecast_fit import PlainFit, fit_forecast
from elmvar.spacetime.variogram import LIKELIHOOD_ROWS, Variography
from elmvar.terms.blending import Blend
from elmvar.terms.term import Correction, ResidualTerm, TuningData
from elmvar.terms.training_rows import TrainingRows

_SAME_AS_TIME = 0.995  # rank correlation
_TAIL = 0.05  # on each side of the intervals that the two scales are compared by
_CLEARLY = 0.99  # a curved scale must win by this factor, since it errs by more when it errs
_MAX_LOG_RATIO = 5  # or one outlier would decide between the scales
_SKEWED = 0.3  # a field with less skewness is kriged as it is
_WARP_WIDTHS = (1.0, 0.2)  # about a square root, and nearly a log

T = TypeVar("T")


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
    if not (varied := np.ptp(options[0].inputs, axis=1).any()):  # the blend is then a constant
        settings = replace(settings, n_members=2, n_neurons=1)
    if settings.time is None:
        best = _best(
            options, lambda data: min(_kriging_loss(data, settings, own) for own in _warps(data))
        )
        return training, replace(settings, log=best.preprocessor.log)

    fits = {
        data.preprocessor.log: PlainFit.of(
            data.rows, scaling, data.features, data.splitter, settings
        )
        for data in options
    }

    def loss(data: TuningData) -> float:
        fit = fits[data.preprocessor.log]
        centre = fit.held_out + fit.trend.at(rows.X)
        return _loss(data.rows, data.preprocessor, centre, _bounds(centre, data.rows.y - centre, 1))

    units = _best(options, loss).preprocessor
    trend = fits[units.log].trend.in_units(units)
    if trend.stations and varied:
        # With their levels off, the blend learns how stations differ in seasons and effects.
        settings = replace(settings, hidden=tuple({*settings.hidden} - {*settings.coordinates}))
    detrended = rows.with_target(trend.edit(rows.as_chunk(), rows.y))
    return training.edited(detrended, trend), replace(settings, log=units.log)


def fit_structure(
    data: TuningData,
    blend: Blend,
    settings: Settings,
    training: TrainingRows,
    earlier: Sequence[ResidualTerm] = (),
) -> tuple[ResidualTerm, Correction]:
    """The term for places or times, and its held-out correction. ``data`` has the true targets.

    The residual terms that come ``earlier`` count as part of the blend.
    """

    def blend_at(X: Array) -> Array:
        features = data.preprocessor.scaling.apply(X)
        centre = blend.predict(features.inputs)
        for term in earlier:
            centre = centre + term.shift(X, features, centre)
        return centre

    if settings.time is not None:
        return fit_forecast(data, blend.held_out.centre, blend_at, settings)
    warp = _best(_warps(data), lambda own: _kriging_loss(data, settings, own))
    return fit_field(data, blend.held_out.centre, blend_at, settings, training, warp)


def _warps(data: TuningData) -> list[ShiftedLog | None]:
    """The scales that a field may be kriged on, within the fitted one."""
    y = data.rows.y
    skewed = not data.preprocessor.log and np.mean((y - y.mean()) ** 3) > _SKEWED * y.std() ** 3
    return [None, *(ShiftedLog.of(y, share) for share in _WARP_WIDTHS if skewed)]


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


def _kriging_loss(data: TuningData, settings: Settings, warp: ShiftedLog | None = None) -> float:
    """Of leave-one-out kriging with a linear drift, on a few hundred rows."""
    rows, rng = data.rows, np.random.default_rng(0)
    basis = DriftBasis.draw(data.preprocessor.scaling, data.features, rows.y, rng)
    places = field_places(rows.X, settings)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS["quick"])
    linear, y = np.vstack(basis.groups(rows.X, data.features)[:2]), rows.y
    y = warp.apply(y) if warp else y
    fit = variography.fit(y, linear, smoothness=(1.5,))
    centre, size = y[variography.rows] - fit.errors, np.sqrt(fit.error_variances)
    bounds = _bounds(centre, fit.errors, size)
    if warp:
        centre, bounds = warp.mean(centre, size**2), warp.mean(bounds, 0.0)
    return _loss(rows.take(variography.rows), data.preprocessor, centre, bounds)


def _bounds(centre: Array, errors: Array, size: Array | float) -> Array:
    return np.asarray(centre + np.quantile(errors / size, [[_TAIL], [1 - _TAIL]]) * size)


def _loss(rows: SampledRows, units: Preprocessor, centre: Array, bounds: Array) -> float:
    """The product of RMSE and interval score in the target's units, from standardised values."""
    y, mean, low, high = units.fitted(np.vstack([rows.y, centre, bounds]))
    if units.log:
        smearing = rows.mean(np.exp(np.minimum(y - mean, _MAX_LOG_RATIO)))
        y, mean, low, high = np.exp(np.minimum([y, mean, low, high], y.max() + _MAX_LOG_RATIO))
        mean *= smearing
    score = high - low + (np.maximum(low - y, 0) + np.maximum(y - high, 0)) / _TAIL
    return float(rows.mean(score) * rows.mean((y - mean) ** 2) ** 0.5)


def _best(options: Sequence[T], loss: Callable[[T], float]) -> T:
    """The first option is the plain scale, which the others must beat clearly."""
    if len(options) == 1:
        return options[0]
    losses = np.array([loss(option) for option in options])
    losses[0] *= _CLEARLY
    return options[int(np.argmin(losses))]
