"""Hold out patches of ground, as far from the other samples as a map's cells will be.

References
----------
Linnenbrink, Milà, Ludwig and Meyer (2024), kNNDM CV: k-fold nearest-neighbour distance matching
cross-validation for map accuracy estimation, Geoscientific Model Development 17, 5897-5912.
"""

from typing import Self

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.places import Places
from elmvar.data.sample import SampledRows
from elmvar.linalg.backend import Array
from elmvar.validation.splitter import N_FOLDS, Splitter

FINE_FOLDS = 4 * N_FOLDS  # kriging can afford more folds, which take fewer sites away
_MOST_PATCHES, _FEWEST_PATCHES = 1024, 2 * N_FOLDS
_OUTLINE_SITES = 32
_CELLS = 2000  # of the imagined map
_NEAR_SHARES = (0.05, 0.2)  # the least still shows the nugget
_CLEARLY_NEARER = 1.3  # samples scattered at random come within this factor of a map's distances


class PlaceFolds(Splitter):
    """Each row goes with the nearest of some centres. The rows of a group stay together."""

    by = " by place"

    def __init__(self, rows: SampledRows, places: Places) -> None:
        self._places, self._groups = places, np.zeros(0)
        known = rows.take(places.known(rows.X))
        if known.groups is not None:
            self._groups, first = np.unique(known.groups, return_index=True)
            self._homes = places.on_the_map(known.X[first])
        where = self._where(known.X, known.groups)
        # The sample is in random order, and so are its distinct sites.
        sites = where[np.sort(np.unique(where, axis=0, return_index=True)[1])]
        self._sites, spread_out = KDTree(sites), sites[_farthest_first(sites, _MOST_PATCHES)]
        distances = self._sites.query(_map_cells(spread_out, places))[0]
        centres = _patch_centres(sites, spread_out, float(np.median(distances)))
        self._centres = KDTree(centres)
        # Of rows that are held out with their site alone: as many as a map has cells so close.
        self.near_share = 0.0
        if len(centres) < len(sites):
            close = np.mean(distances < np.median(self._sites.query(sites, 2)[0][:, 1]))
            self.near_share = float(np.clip(close, *_NEAR_SHARES))

    def on(self, rows: SampledRows) -> Self:
        return type(self)(rows, self._places)

    def folds(self, X: Array, groups: Array | None) -> Array:
        return self.patch_folds(X, groups) % N_FOLDS

    def patch_folds(self, X: Array, groups: Array | None) -> Array:
        return np.asarray(self._centres.query(self._where(X, groups))[1] % FINE_FOLDS)

    def site_folds(self, X: Array, groups: Array | None) -> Array:
        """Folds that hold out single sites, for the cells that lie close to a sample."""
        return np.asarray(self._sites.query(self._where(X, groups))[1] % FINE_FOLDS)

    def _where(self, X: Array, groups: Array | None) -> Array:
        where = self._places.on_the_map(X)
        if groups is not None and len(self._groups):
            position = np.searchsorted(self._groups, groups).clip(max=len(self._groups) - 1)
            seen = self._groups[position] == groups
            where[seen] = self._homes[position[seen]]
        return where


def _map_cells(spread_out: Array, places: Places) -> Array:
    """Random places within the outline of the sites."""
    rng = np.random.default_rng(0)
    ends = spread_out[rng.integers(min(_OUTLINE_SITES, len(spread_out)), size=(2, _CELLS))]
    return places.to_surface(ends[0] + rng.random((_CELLS, 1)) * (ends[1] - ends[0]))


def _patch_centres(sites: Array, spread_out: Array, wanted: float) -> Array:
    """The most centres whose folds leave a held-out site about ``wanted`` from any other."""
    centres, count = sites, min(len(sites) * 2 // 3, _MOST_PATCHES)
    while (
        count >= _FEWEST_PATCHES and _CLEARLY_NEARER * _held_out_distance(sites, centres) < wanted
    ):
        centres, count = spread_out[:count], count * 2 // 3
    return centres


def _farthest_first(sites: Array, most: int) -> list[int]:
    picks, nearest = [0], np.full(len(sites), np.inf)
    while len(picks) < min(most, len(sites)):
        np.minimum(nearest, sum((axis - axis[picks[-1]]) ** 2 for axis in sites.T), out=nearest)
        picks.append(int(np.argmax(nearest)))
    return picks


def _held_out_distance(sites: Array, centres: Array) -> float:
    """The median distance from a site to the nearest one in another fold."""
    folds = KDTree(centres).query(sites)[1] % FINE_FOLDS
    found = [KDTree(sites[folds != f]).query(sites[folds == f])[0] for f in np.unique(folds)]
    return float(np.median(np.concatenate(found)))
