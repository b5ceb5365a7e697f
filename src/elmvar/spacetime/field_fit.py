"""Fit the field that ``coordinates`` asks for: its covariance, and its drift."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from elmvar.data.sample import SampledRows, group_means
from elmvar.data.transform import ShiftedLog
from elmvar.gp.covariance import (
    EVERYWHERE,
    MAX_STEPS,
    ONE_PLACE,
    Component,
    Covariance,
    CovarianceFit,
    SpaceTimeFamily,
)
from elmvar.gp.likelihood import SMOOTHNESS, fit
from elmvar.gp.local import NEARLY_ALL, Sites, merge_repeats
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.runtime.resources import block_rows
from elmvar.settings import Settings
from elmvar.spacetime.drift import (
    Drift,
    DriftBasis,
    GroupRidge,
    blend_share,
    calendar_frequencies,
    varies,
)
from elmvar.spacetime.field import MOST_SITES, VOLATILITY_PRIOR, Field, Normals, Volatility
from elmvar.spacetime.folds import CLEARLY_FARTHER, FINE_FOLDS, PlaceFolds
from elmvar.spacetime.places import Places
from elmvar.terms.term import Correction, TuningData
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.noise import TINY
from elmvar.uncertainty.shape import MEAN_ABSOLUTE
from elmvar.validation.chance import paired_deviance, share_kept
from elmvar.validation.splitter import N_FOLDS, Splitter

LIKELIHOOD_ROWS = {"quick": 400, "normal": 650, "thorough": 1200}
_SMOOTHNESS = SMOOTHNESS[:-1]  # the Gaussian limit is too smooth for real fields
# In deviance. On 50 to 200 samples, chance gives a smoother kernel or a drift up to about 9.
_CLEAR_GAIN = 10
_CLUSTER_ROWS = 36
_CLUSTERED_SHARE = 0.75  # close rows show the nugget and smoothness, and scattered ones the range
_SCALE_RATIO = 6  # between the guesses of the long and the short range
_NEIGHBOURS = (24, 48, 96)
_WORTH_DOUBLING = 0.99  # the error variance must fall to this share, since the work grows fourfold
_SPEEDS = (1 / 16, 1 / 4, 1, 4, 16)  # distances per unit of time, as multiples of the first guess
_TRIAL_ROWS = 200  # at which neighbourhoods are compared


@dataclass(frozen=True)
class Variography:
    """A part of the sampled rows that is small enough for the exact likelihood."""

    places: Places
    rows: Array  # positions in the sample
    points: Array
    weight: Array
    guess: tuple[Component, ...]
    speed: float  # the distance between neighbouring places, over the time between visits

    @staticmethod
    def of(places: Places, X: Array, weight: Array, size: int) -> "Variography":
        usable = np.flatnonzero(places.known(X))
        points = places.points(X[usable])
        where = np.unique(points[:, :-1], axis=0)
        spacing = float(np.median(KDTree(where).query(where, 2)[0][:, 1])) if len(where) > 1 else 1
        revisit = (float(np.ptp(points[:, -1])) or 1.0) * len(where) / len(points)
        speed = spacing / revisit
        picks = _clusters(points * np.append(np.ones(where.shape[1]), speed), size)
        length, repeated = (3 * spacing) ** 0.5, len(where) < len(points)
        guess = [Component(1.0, length * _SCALE_RATIO**power) for power in (-0.5, 0.5)]
        if places.date is not None:
            duration = (2 * revisit) ** 0.5 / 3
            guess = [Component(1.0, length), Component(1.0, length, duration)]
            guess += [Component(1.0, EVERYWHERE, duration)]
            guess += [Component(0.2, ONE_PLACE, duration)] * repeated
        guess += [Component(0.2, ONE_PLACE)] * repeated
        rows = usable[picks]
        return Variography(places, rows, points[picks], weight[rows], tuple(guess), speed)

    def fit(
        self,
        y: Array,
        drift: Array | None = None,
        start: CovarianceFit | None = None,
        smoothness: Sequence[float] = _SMOOTHNESS,
    ) -> CovarianceFit:
        """By restricted likelihood. ``y`` (n,) and ``drift`` (p, n) are of the whole sample.

        A kernel that is too smooth costs far more than one that is too rough (Stein, 1999,
        Interpolation of Spatial Data, chapter 3). So each smoother one must clearly win.
        """
        search = partial(
            fit,
            SpaceTimeFamily(self.points, self.guess, anisotropic=True, depth=self.places.depth),
            y[self.rows],
            weights=self.weight,
            drift=None if drift is None else drift[: len(self.rows) // 4 + 1, self.rows],
            max_steps=MAX_STEPS,
        )
        best = None
        for nu in smoothness:
            found = search([nu], start=replace(start.estimate, smoothness=nu) if start else None)[0]
            if best and not share_kept(2 * (found.log_posterior - best.log_posterior), _CLEAR_GAIN):
                break
            best = found
        assert best is not None
        return CovarianceFit.of(best)


def _clusters(points: Array, size: int) -> Array:
    """Up to ``size`` rows, of which most lie in clusters. The rows come in random order."""
    site = np.unique(row_hashes(points), return_inverse=True)[1]
    order = np.argsort(site, kind="stable")
    earlier = np.empty(len(site), dtype=int)
    earlier[order] = np.arange(len(site)) - np.searchsorted(site[order], site[order])
    rows = np.flatnonzero(earlier < max(2, size // (site.max() + 1)))  # a pair shows the nugget
    if len(rows) <= size:
        return rows
    seeds = rows[: int(_CLUSTERED_SHARE * size / _CLUSTER_ROWS)]
    close = np.unique(rows[KDTree(points[rows]).query(points[seeds], _CLUSTER_ROWS)[1]])
    return np.append(close, np.setdiff1d(rows, close)[: size - len(close)])


def field_places(X: Array, settings: Settings) -> Places:
    """The field's places. Outside a forecast, its time is the first column of dates that varies."""
    dates = [column for column in settings.dates if np.nanstd(np.append(X[:, column], np.nan)) > 0]
    dates = [column for column in dates if np.isnan(X[:, column]).mean() < 0.5]
    date = next(iter(dates), None) if settings.time is None else settings.time
    return Places.of(X, settings.coordinates, settings.lonlat, date)


def fit_field(
    data: TuningData,
    blend_held_out: Array,
    blend_at: Callable[[Array], Array],
    settings: Settings,
    training: TrainingRows,
    warp: ShiftedLog | None,
) -> tuple[Field, Correction]:
    """The field with its drift, and its held-out correction to the blend at the sampled rows.

    The covariance is learnt over a linear drift, the whole drift is fitted under that covariance,
    and the covariance is learnt again from what the drift leaves. Those residuals are then kriged.
    """
    report("Kriging", 0, None)
    warped = warp.forward if warp else np.asarray
    every = training.up_to(MOST_SITES, data.rows, data.preprocessor)
    rows, scaling = data.rows.with_target(warped(data.rows.y)), data.preprocessor.scaling
    places = field_places(rows.X, settings)
    rng = np.random.default_rng([settings.seed, 200])
    # Categories lie in patches, so a pair of them would be learnt from one or two clusters.
    basis = DriftBasis.draw(
        scaling, data.features, rows.y, rng, without=settings.coordinates, bend_flags=False
    )
    if places.date in settings.dates:
        frequencies = tuple(calendar_frequencies(rows.X[:, places.date]))
        basis = replace(basis, time=places.date, frequencies=frequencies)
    groups = basis.groups(rows.X, data.features)
    variography = Variography.of(places, rows.X, rows.weight, LIKELIHOOD_ROWS[settings.effort])
    fit = variography.fit(rows.y, np.vstack(groups[:2]))
    drift, drift_held_out = Drift(basis, np.zeros(sum(map(len, groups))), 0.0), np.zeros(len(rows))
    if len(drift.coefficients) > 1:
        blend = warped(np.array([blend_at(rows.X), blend_held_out]))
        sites = _FoldedSites.of(places, fit, variography.speed, rows, data.splitter)
        drift, drift_held_out = _fit_drift(basis, groups, blend, sites)
        fit = variography.fit(rows.y - drift.value(rows.X, data.features, blend[0]), start=fit)

    blocks = np.array_split(every.X, -(-len(every) // block_rows(settings.budgets.kernel_rows)))
    fitted = np.concatenate([drift.value(X, scaling.apply(X), warped(blend_at(X))) for X in blocks])
    residuals = every.with_target(warped(every.y) - fitted)
    field, held_out = _krige(places, fit, variography.speed, residuals, rows, data.splitter)
    centre, leverage = held_out.shift + drift_held_out, np.asarray(held_out.leverage)
    field, variance = replace(field, drift=drift, warp=warp), leverage * fit.nugget
    if warp:
        predicted = field.unwarped(centre, variance)[0]
        smearing = _smearing(warp, data.rows, predicted)
        units, centre = data.preprocessor, centre + smearing
        log_shift = float(units.scale * (warp.width - warp.least) - units.offset)
        field = replace(field, mean=field.mean + smearing, log_shift=log_shift)
    mean, slope = field.unwarped(centre, variance)
    errors = (data.rows.y - mean) / (slope * np.sqrt(1 + leverage))
    points, folds = field.points(rows.X), data.splitter.folds(rows.X, rows.groups)
    volatility, factors = Volatility.learn(field.sites.searched(points), errors, rows.weight, folds)
    field = replace(field, volatility=volatility)
    if places.date is not None and (normals := Normals.of(field.sites, field.values)):
        tested = rows.with_target(rows.y - drift_held_out)
        noise = _anomaly_noise(field, normals, residuals, tested, data.splitter)
        unit = warp.slope(np.array(warp.most / 2)) if warp else 1  # as in `Field.unwarped`
        field = replace(field, normals=replace(normals, noise=unit**2 * noise))
    return field, Correction(
        mean - blend_held_out, held_out.variance, leverage, False, factors * slope**2
    )


def _anomaly_noise(
    field: Field, normals: Normals, residuals: SampledRows, tested: SampledRows, splitter: Splitter
) -> Array:
    """Each station's (π/2)·(mean |e|/√(1 + leverage))², shrunk towards that of all the stations.

    e is the error of a ``tested`` row's anomaly, kriged from the ``residuals`` outside its fold.
    """
    places, sites, covariance = field.places, field.sites, field.sites.covariance.changing()

    def anomalies(rows: SampledRows) -> tuple[SampledRows, Array, Array]:
        rows = rows.take(places.known(rows.X))
        points = covariance.stretch(places.points(rows.X))
        found, station, values = normals.anomalies(points, rows.y)
        return rows.take(found).with_target(values), points[found], station

    (rows, points, _), (tested, _, station) = anomalies(residuals), anomalies(tested)
    layout = points, places.known(rows.X), splitter, sites.count, sites.speed
    kriging = _FoldedSites(places, covariance, field.nugget, rows, *layout).held_out(tested)
    errors = tested.y - kriging.kriged(rows.y)
    errors -= group_means(station, errors, tested.weight)  # the record shows each station's level
    sizes = np.abs(errors) / np.sqrt(1 + kriging.variance / field.nugget) / MEAN_ABSOLUTE
    totals, counts = (np.bincount(station, part, len(normals.keys)) for part in (sizes, None))
    shrunk = (totals + VOLATILITY_PRIOR * sizes.mean()) / (counts + VOLATILITY_PRIOR)
    return np.asarray(shrunk**2)


def _smearing(warp: ShiftedLog, rows: SampledRows, predicted: Array) -> float:
    """w·log(1 + b/h): the shift of z that removes the bias b of the held-out means ``predicted``.

    w is the warp's width, h the mean prediction's height above least − w, and b the mean error as
    far as it beats chance. `ShiftedLog.mean` assumes that z is normal, so a pile of zeros is sure
    to bias it, and the pile's share of b needs no evidence. After Duan (1983), JASA 78, 605-610.
    """
    errors = rows.y - predicted
    piled = rows.mean(rows.y == rows.y.min())
    kept = share_kept(np.abs(paired_deviance(errors, rows)), 1)
    bias = rows.mean(errors) * (piled + (1 - piled) * kept)
    height = rows.mean(predicted.clip(warp.least)) - warp.least + warp.width
    return warp.width * float(np.log1p(bias / height))


def fit_field_alone(
    rows: SampledRows, splitter: Splitter, settings: Settings
) -> tuple[Field, Correction]:
    """A field for targets whose drift has been taken off, which does not change with time."""
    places = Places.of(rows.X, settings.coordinates, settings.lonlat)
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
    """A field with ``every`` row as a site, and its held-out kriging of the ``sampled`` rows."""
    # A constant component lets simple kriging allow for the error of the estimated mean.
    covariance = fit.covariance.plus(Component(fit.mean_variance, EVERYWHERE))
    folded = _FoldedSites.of(places, replace(fit, covariance=covariance), speed, every, splitter)
    held_out, values = folded.held_out(sampled), every.y - fit.mean
    sites, average = folded.sites(folded.known)
    usual = np.quantile(held_out.distance[places.known(sampled.X)], NEARLY_ALL)
    # Stations that are held out by period are at no distance from themselves.
    reach = CLEARLY_FARTHER * max(float(usual), sites.spacing())
    field = Field(places, sites, average @ values[folded.known], fit.mean, fit.nugget, reach, None)
    shift = fit.mean + held_out.kriged(values)
    return field, Correction(shift, np.zeros(len(shift)), held_out.variance / fit.nugget)


def _fit_drift(
    basis: DriftBasis, groups: list[Array], blends: Array, sites: "_FoldedSites"
) -> tuple[Drift, Array]:
    """The drift by generalised least squares, and its held-out values (n,).

    With A the weights that krige each row from earlier ones, the innovations (I − A)y are nearly
    independent, so a cluster of samples counts for no more than it shows (Vecchia, 1988, JRSS B 50,
    297-312). They are regressed on (I − A)Hᵀ, where ``groups`` stack to H (p, n). ``blends`` (2, n)
    is the blend as fitted, and as held out. The drift is scaled by the share of its held-out gain
    over a constant that beats chance.
    """
    rows, (blend, blend_held_out), kriging = sites.rows, blends, sites.in_sequence()
    weight = rows.weight / (kriging.variance + sites.nugget)
    parts, y = [kriging.errors(group) for group in groups], kriging.errors(rows.y)
    ridge = GroupRidge.of(parts, y, weight, sites.splitter.folds(rows.X, rows.groups))
    ridge_errors = y - ridge.held_out(parts)
    blend_errors = kriging.errors(rows.y - blend) + blend - blend_held_out
    share = varies(blend) * blend_share(blend_errors, ridge_errors, weight, rows.effective_n)
    errors = share * blend_errors + (1 - share) * ridge_errors
    one = parts[0][0]
    plain = y - one * (weight @ (one * y)) / (weight @ one**2 + TINY)
    count = replace(rows, groups=None).effective_n  # kriging has taken out what a station shares
    gain = count * (weight @ plain**2 / (weight @ errors**2 + TINY) - 1)
    kept = float(share_kept(gain, _CLEAR_GAIN))
    scale = kept * (1 - share) / (1 - kept * share + TINY)
    drift = Drift(basis, scale * ridge.coefficients, kept * share)
    # Leaving a fold out of β changes the residuals at the neighbouring sites too, so the change is
    # taken after held-out kriging: (β₋ − β)ᵀH(I − A)ᵀ.
    functions = np.vstack(groups)
    left = sites.held_out(rows).errors(functions)
    held_out = ridge.coefficients @ (functions - left) + ridge.held_out([left])
    return drift, drift.averaged(blend_held_out, scale * held_out)


@dataclass(frozen=True)
class _HeldOutKriging:
    """Kriging of some targets, each from the rows outside its fold."""

    folds: list[tuple[Array, Array, csr_array, csr_array]]  # targets, rows, weights and averaging
    variance: Array  # (targets,) of the field about the prediction
    distance: Array  # (targets,) to the nearest site outside the fold

    def kriged(self, values: Array) -> Array:
        """(rows, ...) -> (targets, ...)."""
        kriged = np.empty((len(self.variance), *values.shape[1:]))
        for targets, rows, weights, average in self.folds:
            kriged[targets] = weights @ (average @ values[rows])
        return kriged

    def errors(self, values: Array) -> Array:
        """(..., rows) less their kriging, where the targets are the rows themselves."""
        return np.asarray(values - self.kriged(values.T).T)


@dataclass(frozen=True)
class _FoldedSites:
    """Rows as kriging sites, from which any fold can be left out."""

    places: Places
    covariance: Covariance
    nugget: float
    rows: SampledRows
    points: Array  # stretched
    known: Array  # the rows that have a place
    splitter: Splitter
    count: int  # of neighbours
    speed: float  # the distance that a unit of time counts for, in choosing them

    @staticmethod
    def of(
        places: Places, fit: CovarianceFit, speed: float, rows: SampledRows, splitter: Splitter
    ) -> "_FoldedSites":
        """With the count and the speed that give the least kriging variance at held-out rows."""
        points = fit.covariance.stretch(places.points(rows.X))
        known, count = places.known(rows.X), _NEIGHBOURS[0]
        best = _FoldedSites(
            places, fit.covariance, fit.nugget, rows, points, known, splitter, count, speed
        )
        folds = best._folds(rows)[0]
        tried = np.isin(folds, np.unique(folds)[:: FINE_FOLDS // N_FOLDS])
        targets = points[tried][:: -(-int(tried.sum()) // _TRIAL_ROWS)]
        sites = best.sites(known & ~tried)[0]

        def error(count: int, speed: float) -> float:
            kriged = replace(sites, count=count, speed=speed).at(targets)
            return fit.nugget + float(kriged.variance.mean())

        if places.date is not None:
            speed = min((speed * factor for factor in _SPEEDS), key=partial(error, count))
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

    def held_out(self, targets: SampledRows) -> _HeldOutKriging:
        """Each target's weights on the rows outside its fold."""
        near_share = self.splitter.near_share if isinstance(self.splitter, PlaceFolds) else 0
        # 1 for a target that is held out by site, and 0 by patch. They come in random order.
        scheme = np.arange(len(targets)) < near_share * len(targets)
        schemes = enumerate(zip(self._folds(targets), self._folds(self.rows), strict=True))
        splits = (
            ((scheme == index) & (folds == fold), row_folds != fold)
            for index, (folds, row_folds) in schemes
            for fold in np.unique(folds[scheme == index])
        )
        return self._kriging(self.covariance.stretch(self.places.points(targets.X)), splits)

    def in_sequence(self) -> _HeldOutKriging:
        """Each block of the rows, which come in random order, from the blocks before it.

        The first block has none, and is kriged from all the others.
        """
        rank = (np.cumsum(self.known) - 1).clip(0)
        block = rank * FINE_FOLDS // self.known.sum()
        splits = ((block == k, block < k if k else block > k) for k in np.unique(block))
        return self._kriging(self.points, splits)

    def _kriging(self, points: Array, splits: Iterable[tuple[Array, Array]]) -> _HeldOutKriging:
        """Each split marks some of the ``points``, and the rows that they are kriged from."""
        variance, distance, entries = np.empty(len(points)), np.empty(len(points)), []
        for split in splits:
            test, train = np.flatnonzero(split[0]), np.flatnonzero(self.known & split[1])
            sites, average = self.sites(train)
            kriged = sites.at(points[test])
            variance[test], distance[test] = kriged.variance, kriged.distance
            entries.append((test, train, kriged.weights, average))
        return _HeldOutKriging(entries, variance, distance)

    def _folds(self, rows: SampledRows) -> list[Array]:
        """The rows' folds under each scheme of holding out."""
        splitter = self.splitter
        if not isinstance(splitter, PlaceFolds):
            return [splitter.folds(rows.X, rows.groups)]
        schemes = [splitter.patch_folds] + ([splitter.site_folds] if splitter.near_share else [])
        return [folds(rows.X, rows.groups) for folds in schemes]
