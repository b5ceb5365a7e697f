"""Fit the field that ``coordinates`` asks for, jointly with its drift."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features, Scaling
from elmvar.data.transform import ShiftedLog
from elmvar.gp.covariance import EVERYWHERE, Component, Covariance
from elmvar.gp.covariance_fit import CovarianceFit
from elmvar.gp.local import NEARLY_ALL, Sites, merge_repeats
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.settings import Settings
from elmvar.spacetime.drift import Drift, DriftBasis, GroupRidge, blend_share
from elmvar.spacetime.field import MOST_SITES, Field
from elmvar.spacetime.folds import PlaceFolds
from elmvar.spacetime.places import Places
from elmvar.spacetime.seasons import calendar_frequencies
from elmvar.spacetime.variogram import LIKELIHOOD_ROWS, Variography
from elmvar.terms.term import Correction, TuningData
from elmvar.terms.training_rows import TrainingRows
from elmvar.validation.chance import paired_deviance, share_kept
from elmvar.validation.splitter import Splitter

_NEIGHBOURS = (24, 48, 96)
_WORTH_DOUBLING = 0.99  # the error variance must fall to this share, since the work grows fourfold
_SPEEDS = (1 / 16, 1 / 4, 1, 4, 16)  # as multiples of the first guess
_TRIAL_ROWS = 200
_REACH_MARGIN = 1.3  # on nearly the farthest that a held-out row lay from a site
_NUGGET_LOGS = np.linspace(-1, 6, 29)  # of the factors on it that are tried, under a normal prior
_BLOCK_ROWS = 8192


def field_places(X: Array, settings: Settings) -> Places:
    """The field changes along the first column of dates that varies, unless it is forecast."""
    dates = [column for column in settings.dates if np.nanstd(np.append(X[:, column], np.nan)) > 0]
    dates = [column for column in dates if np.isnan(X[:, column]).mean() < 0.5]
    date = dates[0] if dates and settings.time is None else None
    return Places.of(X, settings.coordinates, settings.lonlat, date)


def drift_basis(
    rows: SampledRows, scaling: Scaling, features: Features, date: int | None, seed: int
) -> DriftBasis:
    basis = DriftBasis.draw(scaling, features, rows.y, np.random.default_rng([seed, 200]))
    if date is None:
        return basis
    return replace(basis, time=date, frequencies=tuple(calendar_frequencies(rows.X[:, date])))


def fit_field(
    data: TuningData,
    blend_held_out: Array,
    blend_at: Callable[[Array], Array],
    settings: Settings,
    training: TrainingRows,
    warp: ShiftedLog | None,
) -> tuple[Field, Correction]:
    """The field and its drift, and what they say of the sampled rows when those are held out."""
    report("Kriging", 0, None)
    warped = warp.forward if warp else np.asarray
    every = training.up_to(MOST_SITES, data.rows, data.preprocessor)
    rows, scaling = data.rows.with_target(warped(data.rows.y)), data.preprocessor.scaling
    places = field_places(rows.X, settings)
    basis = drift_basis(rows, scaling, data.features, places.date, settings.seed)
    groups = basis.groups(rows.X, data.features)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS[settings.effort])
    fit = variography.fit(rows.y, np.vstack(groups[:2]))
    drift, drift_held_out = Drift(basis, np.zeros(sum(map(len, groups))), 0.0), np.zeros(len(rows))
    if len(drift.coefficients) > 1:
        blend = warped(np.array([blend_at(rows.X), blend_held_out]))
        found = _Network.of(places, fit, variography.speed, rows, data.splitter).held_out(rows)
        drift, drift_held_out = _fit_drift(
            basis, groups, blend, found, fit, replace(data, rows=rows)
        )
        fit = variography.fit(rows.y - drift.value(rows.X, data.features, blend[0]), start=fit)

    blocks = np.array_split(every.X, -(-len(every) // _BLOCK_ROWS))
    fitted = np.concatenate([drift.value(X, scaling.apply(X), warped(blend_at(X))) for X in blocks])
    left = every.with_target(warped(every.y) - fitted)
    field, held_out = _krige(places, fit, variography.speed, left, rows, data.splitter)
    centre, variance = held_out.shift + drift_held_out, np.asarray(held_out.leverage) * fit.nugget
    nugget = _held_out_nugget(rows, np.abs(rows.y - centre), variance, fit.nugget)
    field = replace(field, drift=drift, warp=warp, nugget=nugget)
    if warp:
        predicted = field.unwarped(centre, variance)[0]
        smearing = _smearing(warp, data.rows, predicted)
        field, centre = replace(field, mean=field.mean + smearing), centre + smearing
    (mean, slope), leverage = field.unwarped(centre, variance), variance / nugget
    errors = (data.rows.y - mean) / (slope * np.sqrt(1 + leverage))
    field, factors = field.with_volatility(rows, errors, data.splitter)
    return field, Correction(
        mean - blend_held_out, held_out.variance, leverage, False, factors * slope**2
    )


def _smearing(warp: ShiftedLog, rows: SampledRows, predicted: Array) -> float:
    """The shift of z that frees the held-out means of any bias that chance does not explain.

    `ShiftedLog.mean` takes z for normal, which a pile of zeros with a few large values is not.
    """
    errors = rows.y - predicted
    bias = rows.mean(errors) * share_kept(np.abs(paired_deviance(errors, rows)), 1)
    height = rows.mean(predicted.clip(warp.least)) - warp.least + warp.width
    return warp.width * float(np.log1p(bias / height))


def _held_out_nugget(rows: SampledRows, size: Array, variance: Array, nugget: float) -> float:
    """The nugget that best tells near rows' errors from far ones', by Laplace's likelihood.

    The covariance was learnt on a few hundred rows, and knows nothing of the drift's errors.
    """
    scales = np.sqrt(variance + nugget * np.exp(_NUGGET_LOGS)[:, None])
    losses = rows.mean(np.log(scales)) + np.log(rows.mean(size / scales) + 1e-300)
    return nugget * float(
        np.exp(_NUGGET_LOGS[np.argmin(rows.effective_n * losses + _NUGGET_LOGS**2 / 2)])
    )


def fit_field_alone(
    rows: SampledRows, splitter: Splitter, settings: Settings
) -> tuple[Field, Correction]:
    """A field for targets whose drift has been taken off."""
    places = field_places(rows.X, settings)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS[settings.effort])
    return _krige(places, variography.fit(rows.y), variography.speed, rows, rows, splitter)


def _krige(
    places: Places,
    fit: CovarianceFit,
    speed: float,
    every: SampledRows,
    sampled: SampledRows,
    splitter: Splitter,
) -> tuple[Field, Correction]:
    covariance = fit.covariance.plus(Component(fit.mean_variance, EVERYWHERE))
    network = _Network.of(places, replace(fit, covariance=covariance), speed, every, splitter)
    found, values = network.held_out(sampled), every.y - fit.mean
    sites, average = network.sites(network.known)
    usual = np.quantile(found.distance[places.known(sampled.X)], NEARLY_ALL)
    # Stations that are held out by period are at no distance from themselves.
    reach = _REACH_MARGIN * max(float(usual), sites.spacing())
    field = Field(places, sites, average @ values[network.known], fit.mean, fit.nugget, reach, None)
    shift = fit.mean + found.kriged(values)
    return field, Correction(shift, np.zeros(len(shift)), found.variance / fit.nugget)


def _fit_drift(
    basis: DriftBasis,
    groups: list[Array],
    blends: Array,
    found: "_HeldOut",
    fit: CovarianceFit,
    data: TuningData,
) -> tuple[Drift, Array]:
    """Fit what kriging leaves of y to what it leaves of each function, as GLS would.

    ``blends`` (2, n) is the blend as fitted, and as held out.
    """
    rows, (blend, blend_held_out) = data.rows, blends

    def left(values: Array) -> Array:
        return np.asarray(values - found.kriged(values.T).T)

    weight = rows.weight / (found.variance + fit.nugget)
    parts = [left(group) for group in groups]
    ridge = GroupRidge.of(parts, left(rows.y), weight, data.splitter.folds(rows.X, rows.groups))
    plain = left(rows.y) - ridge.held_out(parts)
    share = 0.0
    if np.ptp(blend) > 1e-9:
        errors, ones = left(rows.y - blend) + blend - blend_held_out, parts[0][0]
        errors -= ones * (weight * ones @ errors) / (weight @ ones**2 + 1e-300)
        share = blend_share(errors, plain, weight, rows.effective_n)
    # A fold's coefficients would also change its neighbours' residuals, which `plain` allows for.
    fitted = ridge.coefficients @ np.vstack(groups)
    plain_held_out = fitted + ridge.held_out(parts) - ridge.coefficients @ np.vstack(parts)
    held_out = share * blend_held_out + (1 - share) * plain_held_out
    return Drift(basis, ridge.coefficients, share), held_out


@dataclass(frozen=True)
class _HeldOut:
    """Kriging of some targets, each from the rows outside its fold."""

    folds: list[tuple[Array, Array, csr_array, csr_array]]  # targets, rows, weights and averaging
    variance: Array
    distance: Array

    def kriged(self, values: Array) -> Array:
        """(rows, ...) -> (targets, ...)."""
        found = np.empty((len(self.variance), *values.shape[1:]))
        for targets, rows, weights, average in self.folds:
            found[targets] = weights @ (average @ values[rows])
        return found


@dataclass(frozen=True)
class _Network:
    """Rows as kriging sites, from which any fold can be left out."""

    places: Places
    covariance: Covariance
    nugget: float
    rows: SampledRows
    points: Array  # stretched
    known: Array  # the rows that have a place
    splitter: Splitter
    count: int
    speed: float

    @staticmethod
    def of(
        places: Places, fit: CovarianceFit, speed: float, rows: SampledRows, splitter: Splitter
    ) -> "_Network":
        """With the neighbourhood under which the covariance itself expects the least error."""
        points = fit.covariance.stretch(places.points(rows.X))
        known, count = places.known(rows.X), _NEIGHBOURS[0]
        best = _Network(
            places, fit.covariance, fit.nugget, rows, points, known, splitter, count, speed
        )
        folds = best._folds(rows)[0]
        tried = np.isin(folds, np.unique(folds)[::4])
        targets = points[tried][:: -(-int(tried.sum()) // _TRIAL_ROWS)]
        sites = best.sites(known & ~tried)[0]

        def error(count: int, speed: float) -> float:
            found = replace(sites, count=count, speed=speed).neighbours(targets)
            return fit.nugget + float(found.variance.mean())

        if places.date is not None:
            speed = min((speed * factor for factor in _SPEEDS), key=lambda own: error(count, own))
        least = error(count, speed)
        for more in _NEIGHBOURS[1:]:
            if (less := error(more, speed)) > _WORTH_DOUBLING * least:
                break
            count, least = more, less
        return replace(best, count=count, speed=speed)

    def sites(self, part: Array) -> tuple[Sites, csr_array]:
        """Those rows as distinct sites, and the matrix that averages them into the sites."""
        points, weight, average = merge_repeats(self.points[part], self.rows.weight[part])
        return Sites(self.covariance, points, self.nugget / weight, self.count, self.speed), average

    def held_out(self, targets: SampledRows) -> _HeldOut:
        """Each target's weights on the rows outside its fold."""
        points = self.covariance.stretch(self.places.points(targets.X))
        own, theirs = self._folds(targets), self._folds(self.rows)
        near_share = self.splitter.near_share if isinstance(self.splitter, PlaceFolds) else 0
        scheme = np.arange(len(targets)) < near_share * len(targets)  # they are in random order
        variance, distance, entries = np.empty(len(targets)), np.empty(len(targets)), []
        for index, folds in enumerate(own):
            for fold in np.unique(folds[scheme == index]):
                test = np.flatnonzero((scheme == index) & (folds == fold))
                train = np.flatnonzero(self.known & (theirs[index] != fold))
                sites, average = self.sites(train)
                found = sites.neighbours(points[test])
                variance[test], distance[test] = found.variance, found.distance
                entries.append((test, train, found.weights, average))
        return _HeldOut(entries, variance, distance)

    def _folds(self, rows: SampledRows) -> list[Array]:
        splitter = self.splitter
        if not isinstance(splitter, PlaceFolds):
            return [splitter.folds(rows.X, rows.groups)]
        patches = splitter.patch_folds(rows.X, rows.groups)
        return (
            [patches, splitter.site_folds(rows.X, rows.groups)]
            if splitter.near_share
            else [patches]
        )
