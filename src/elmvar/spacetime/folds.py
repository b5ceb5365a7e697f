"""Hold out patches of ground for a map, and whole periods for a forecast.

References
----------
Linnenbrink, Milà, Ludwig and Meyer (2024), kNNDM CV: k-fold nearest-neighbour distance matching
cross-validation for map accuracy estimation, Geoscientific Model Development 17, 5897-5912.
"""

from typing import Self

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.sample import SampledRows, group_means
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.spacetime.places import Places
from elmvar.uncertainty.distribution import ErrorShape
from elmvar.uncertainty.noise import TINY
from elmvar.uncertainty.shape import student_shape
from elmvar.validation.splitter import N_FOLDS, GroupFolds, LeaveOneOut, Splitter

FINE_FOLDS = 4 * N_FOLDS  # kriging can afford more folds, which take fewer sites away
_MOST_PATCHES, _FEWEST_PATCHES = 1024, 2 * N_FOLDS
_CELLS = 2000  # random places that stand for the cells of a map
_OUTLINE_SITES = 32  # the most spread-out sites, between which those places are drawn
_NEAR_SHARES = (0.05, 0.2)  # bounds on `near_share`. The lower is enough to show the nugget
CLEARLY_FARTHER = 1.3  # samples scattered at random come within this factor of a map's distances
_PATCHES_PER_FREEDOM = 3  # a variogram's sill, range and nugget are all learnt from the patches
_LEAST_FREEDOM = 5  # with fewer patches, the priors of those three take over
PERIODS = 2 * N_FOLDS
_LOCAL = 0.5  # a squared distance within groups. Between any two rows it is 2 on average


class PlaceFolds(Splitter):
    """Each row is held out with the nearest of some centres. The rows of a group stay together.

    The patches round the centres grow until a held-out site lies about as far from the remaining
    sites as a map's cell does from all of them. For scattered samples, a patch is one site.
    """

    by = " by place"

    def __init__(self, rows: SampledRows, places: Places) -> None:
        self._places, self._groups = places, np.zeros(0)
        known = rows.take(places.known(rows.X))
        if known.groups is not None:
            self._groups, first = np.unique(known.groups, return_index=True)
            self._group_places = places.on_the_map(known.X[first])
        where = self._where(known.X, known.groups)
        # The sample is in random order, and so are its distinct sites.
        sites = where[np.sort(np.unique(where, axis=0, return_index=True)[1])]
        self._sites, spread_out = KDTree(sites), sites[_farthest_first(sites, _MOST_PATCHES)]
        distances = self._sites.query(_map_cells(spread_out, places))[0]
        centres = _patch_centres(sites, spread_out, float(np.median(distances)))
        self._centres = KDTree(centres)
        # The share of rows that are held out by site, not by patch: that of the map's cells which
        # lie as close to a site as the sites do to each other.
        self.near_share = 0.0
        if len(centres) < len(sites):
            close = np.mean(distances < np.median(self._sites.query(sites, 2)[0][:, 1]))
            self.near_share = float(np.clip(close, *_NEAR_SHARES))

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows, self._places)

    def folds(self, X: Array, groups: Array | None) -> Array:
        return self.patch_folds(X, groups) % N_FOLDS

    def patch_folds(self, X: Array, groups: Array | None) -> Array:
        """Each row's fold below `FINE_FOLDS`, by patch."""
        return np.asarray(self._centres.query(self._where(X, groups))[1] % FINE_FOLDS)

    def site_folds(self, X: Array, groups: Array | None) -> Array:
        """Folds that hold out single sites, for the cells that lie close to a sample."""
        return np.asarray(self._sites.query(self._where(X, groups))[1] % FINE_FOLDS)

    def confidence_shape(self, rows: SampledRows, errors: Array) -> ErrorShape:
        """The shape of a true value's or a total's error, over its estimated standard deviation.

        Kriging takes the covariance as known, so Student's t allows for its having been learnt from
        few patches. Samples that miss a skewed field's peaks understate both its mean and the
        mean's error. So that side gains a·z² at the normal score z, where a = Σe³ / 3(Σe²)^1.5 for
        the held-out ``errors`` e (n,). After Johnson (1978), JASA 73, 536-544.
        """
        freedom = max(self._centres.n / _PATCHES_PER_FREEDOM, _LEAST_FREEDOM)
        student = student_shape(min(freedom, rows.effective_n - 1))
        e, z = rows.weight * (errors - rows.mean(errors)), student.scores
        skew = np.sum(e**3) / (3 * np.sum(e**2) ** 1.5 + TINY)
        return ErrorShape(z, student.errors + z * np.maximum(skew * z, 0))

    def _where(self, X: Array, groups: Array | None) -> Array:
        """Each row's place on the map, or that of the first row of its group."""
        where = self._places.on_the_map(X)
        if groups is not None and len(self._groups):
            position = np.searchsorted(self._groups, groups).clip(max=len(self._groups) - 1)
            seen = self._groups[position] == groups
            where[seen] = self._group_places[position[seen]]
        return where


def _map_cells(spread_out: Array, places: Places) -> Array:
    """Random places within the outline of the sites."""
    rng = np.random.default_rng(0)
    ends = spread_out[rng.integers(min(_OUTLINE_SITES, len(spread_out)), size=(2, _CELLS))]
    return places.to_surface(ends[0] + rng.random((_CELLS, 1)) * (ends[1] - ends[0]))


def _patch_centres(sites: Array, spread_out: Array, wanted: float) -> Array:
    """The most centres whose folds leave a held-out site about ``wanted`` from any other."""
    centres, count = sites, _MOST_PATCHES
    while (count := min(len(centres) * 2 // 3, count)) >= _FEWEST_PATCHES:
        if CLEARLY_FARTHER * _held_out_distance(sites, centres) >= wanted:
            break
        centres = spread_out[:count]
    return centres


def _farthest_first(sites: Array, most: int) -> list[int]:
    def squared_distances(pick: int) -> Array:
        return np.asarray(sum((axis - axis[pick]) ** 2 for axis in sites.T))

    return farthest_points(np.full(len(sites), np.inf), squared_distances, most)


def _held_out_distance(sites: Array, centres: Array) -> float:
    """The median distance from a site to the nearest one in another fold."""
    folds = KDTree(centres).query(sites)[1] % FINE_FOLDS
    nearest = [KDTree(sites[folds != f]).query(sites[folds == f])[0] for f in np.unique(folds)]
    return float(np.median(np.concatenate(nearest)))


class PeriodFolds(Splitter):
    """Consecutive periods, with equal numbers of distinct times, take turns in the folds.

    The folds test what does not change with time, such as seasons and the inputs' effects. The
    level of each held-out row is forecast from an origin before that row.
    """

    by = " by period"

    def __init__(self, rows: SampledRows, column: int) -> None:
        self._column = column
        times = np.unique(rows.X[:, column])
        times = times[~np.isnan(times)]
        self._starts = np.unique(times[np.arange(PERIODS) * len(times) // PERIODS])[1:]

    @property
    def method(self) -> str:
        return "forecasts from rolling origins"

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows, self._column)

    def folds(self, X: Array, groups: Array | None) -> Array:
        return self._periods(X) % N_FOLDS

    def with_biases_mirrored(self, rows: SampledRows, errors: Array, std: Array) -> Array:
        """The errors e (n,), with the sign of each period's bias reversed in every second row.

        The bias b is the period's mean of e/``std``, and those rows become e − 2·b·``std``. A later
        period is as likely to run high as low, but the skew within a period will recur.
        """
        bias = group_means(self._periods(rows.X), errors / std, rows.weight)
        return np.where(np.arange(len(rows)) % 2, errors - 2 * std * bias, errors)

    def _periods(self, X: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, X[:, self._column], side="right"))


def choose_splitter(rows: SampledRows, settings: Settings) -> Splitter:
    if isinstance(settings.cv, Splitter):
        return settings.cv
    if settings.time is not None:
        return PeriodFolds(rows, settings.time)
    if settings.coordinates and _groups_are_local(rows, settings):
        return PlaceFolds(rows, Places.of(rows.X, settings.coordinates, settings.lonlat))
    return LeaveOneOut() if rows.groups is None else GroupFolds(rows)


def _groups_are_local(rows: SampledRows, settings: Settings) -> bool:
    """Whether each group keeps to one part of the map, as a station does and a survey does not."""
    if rows.groups is None:
        return True
    places = Places.of(rows.X, settings.coordinates, settings.lonlat)
    known = rows.take(places.known(rows.X))
    where = places.on_the_map(known.X)
    _, first, group = np.unique(np.asarray(known.groups), return_index=True, return_inverse=True)
    return bool(np.mean(np.sum((where - where[first][group]) ** 2, axis=1)) < _LOCAL)
