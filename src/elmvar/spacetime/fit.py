"""What ``coordinates`` and ``time`` change in a fit: before the blend, and after it.

The blend sees only the cycles of a time, and a place only if a station there is forecast. Neurons
that saw more would fit short-range fluctuations, and extrapolate them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.transform import IDENTITY, ShiftedLog
from elmvar.forecasting.forecast import TrendRegression, fit_forecast
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.spacetime.drift import DriftBasis
from elmvar.spacetime.field import Infill
from elmvar.spacetime.field_fit import LIKELIHOOD_ROWS, Variography, field_places, fit_field
from elmvar.spacetime.folds import choose_splitter
from elmvar.terms.blending import Blend
from elmvar.terms.term import Correction, ResidualTerm, TuningData
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.shape import MEAN_ABSOLUTE

_SAME_AS_TIME = 0.995  # rank correlation
_SKEWED = 0.5  # the usual threshold of moderate skewness


def shifted_logs(y: Array) -> list[ShiftedLog]:
    """The scale on which a skewed field is kriged, unless y or log y beats it.

    The more skewed the field is, the nearer that is to a logarithm. Any skewness will do for an
    amount that more than doubles, since amounts vary most where they are high.
    """
    skewness, amount = _skewness(y), 0 <= 2 * y.min() < y.max()
    if skewness <= (0 if amount else _SKEWED):
        return []
    return [ShiftedLog.of(y, 1 / float(np.clip(skewness, _SKEWED, 1 / _SKEWED)))]


def with_floor(settings: Settings, y: Array, least: float) -> Settings:
    """With a lower bound of zero, for a skewed field whose ``least`` sample is not negative."""
    low, high = settings.bounds
    if settings.coordinates and low is None and least >= 0 and _skewness(y) > _SKEWED:
        return replace(settings, bounds=(0.0, high))
    return settings


def _skewness(y: Array) -> float:
    return float(np.mean(((y - y.mean()) / (y.std() or 1)) ** 3))


def pilot_predictions(training: TrainingRows, settings: Settings) -> tuple[Array, Array, Array]:
    """A quick field or forecast of z = forward(y), to compare transforms by.

    Gives the positions of some sampled rows, their held-out predictions of z, and the relative
    standard deviations of those. A field is kriged over a linear drift, on a few hundred rows.
    """
    rows, scaling = training.rows, training.scaling(settings)
    units = Preprocessor.of(scaling, training.transform, rows)
    rows, features = rows.with_target(units.standardise(rows.y)), scaling.apply(rows.X)
    if settings.time is not None:
        regression = TrendRegression.of(rows, scaling, features, training.splitter, settings)
        centre = regression.about_the_level(rows)
        return np.arange(len(rows)), units.fitted(centre), np.ones(len(rows))
    basis = DriftBasis.draw(scaling, features, rows.y, np.random.default_rng(0))
    places = field_places(rows.X, settings)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS["quick"])
    linear = np.vstack(basis.groups(rows.X, features)[:2])
    fit = variography.fit(rows.y, linear, smoothness=(0.5,))
    centre = rows.y[variography.rows] - fit.errors
    return variography.rows, units.fitted(centre), np.sqrt(fit.error_variances)


def without_trend(training: TrainingRows, settings: Settings) -> TrainingRows:
    """The rows as the blend of a forecast learns them: less the trend and the stations' levels."""
    if settings.time is None:
        return training
    rows, data = training.rows, training.tuning_data(training.scaling(settings), settings.seed)
    units = data.preprocessor
    regression = TrendRegression.of(
        data.rows, units.scaling, data.features, data.splitter, settings
    )
    trend = regression.trend.in_units(units)
    if trend.stations and np.ptp(data.inputs, axis=1).any():
        # With their levels off, the blend learns how stations differ in seasons and effects.
        training = replace(training, hidden=tuple({*training.hidden} - {*settings.coordinates}))
    return training.edited(rows.with_target(trend.edit(rows.as_chunk(), rows.y)), trend)


def fit_field_or_forecast(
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
    units, warp = data.preprocessor, None
    if isinstance(training.transform, ShiftedLog):
        warp = training.transform.standardised(units.offset, units.scale)
    return fit_field(data, blend.held_out.centre, blend_at, settings, training, warp)


def fit_infill(training: TrainingRows, units: Preprocessor, settings: Settings) -> list[Infill]:
    """For a forecast with coordinates, the field that answers within its record."""
    if settings.time is None or not settings.coordinates:
        return []
    splitter = choose_splitter(training.rows, replace(settings, time=None, cv=None))
    data = TuningData.of(training.rows, units, splitter, settings.seed, settings.workers)
    warps = shifted_logs(training.rows.y) if units.transform == IDENTITY else []
    warp = warps[0].standardised(units.offset, units.scale) if warps else None
    field, held_out = fit_field(
        data, np.zeros(len(data.rows)), lambda X: np.zeros(len(X)), settings, training, warp
    )
    spread = np.sqrt(held_out.noise_factor * (1 + held_out.leverage))
    size = data.rows.mean(np.abs(data.rows.y - held_out.shift) / spread) / MEAN_ABSOLUTE
    return [Infill(field, float(size) ** 2)]


def hidden_columns(rows: SampledRows, settings: Settings) -> tuple[int, ...]:
    """The columns that the blend does not see: places, times, and any that repeat the time."""
    if not settings.placed:
        return ()
    if settings.time is None:
        return field_places(rows.X, settings).columns_read
    times = rows.X[:, settings.time]
    numeric = sorted(set(range(rows.X.shape[1])) - {*settings.text, settings.time})
    repeats = [column for column in numeric if repeats_time(rows.X[:, column], times)]
    return tuple({*settings.coordinates, settings.time, *repeats})


def repeats_time(values: Array, times: Array) -> bool:
    """Whether a column is monotone in time, or nearly so, as the year or a row number is.

    A switch between 0 and 1 marks an event, and does not count.
    """
    both = ~np.isnan(values + times)
    values, times = values[both], times[both]
    if len(np.unique(values)) < 2 or len(np.unique(times)) < 2 or np.isin(values, (0, 1)).all():
        return False
    steps = np.diff(values[np.lexsort([values, times])])
    return bool(steps.min() >= 0 or abs(spearmanr(values, times).statistic) > _SAME_AS_TIME)
