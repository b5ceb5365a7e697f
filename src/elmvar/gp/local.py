"""Simple kriging from the nearest sites, in a form that stays continuous.

Plain nearest-neighbour kriging jumps wherever one neighbour gives way to another. Here a
neighbour's noise grows without limit as its distance nears that of the first site left out, so it
has lost all its weight by the time that it is replaced.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from elmvar.gp.covariance import Covariance
from elmvar.gp.posterior import JITTER, Solver
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import random_signs, row_hashes

NEARLY_ALL = 0.98  # the quantile of distances that stands for the farthest, but for strays
_FADING = 0.3  # the outer share of the neighbourhood's width in which neighbours fade
_CACHED_FLOATS = 2**16  # of covariance matrices at a time
_LOADING_ROWS = 256  # at a time, each of which needs the features of all its neighbours
_NOISE_PROBES = 128
_SPACING_SITES = 2000


@dataclass(frozen=True)
class LocalKriging:
    """How m targets are predicted from their neighbours."""

    weights: csr_array  # (m, sites)
    variance: Array  # (m,) of the field about the prediction
    distance: Array  # (m,) to the nearest site


@dataclass(frozen=True)
class Sites(HostOnly, Solver):
    """Noisy readings of a field whose mean is zero. Points are stretched."""

    covariance: Covariance
    points: Array  # (n, D), all distinct
    noise: Array  # (n,) variances
    count: int  # of neighbours
    speed: float  # the distance that a unit of time counts for, in choosing them

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.searched(self.points))

    def searched(self, points: Array) -> Array:
        """The points with their times as distances."""
        return np.column_stack([points[:, :-1], self.speed * points[:, -1]])

    def spacing(self) -> float:
        """Nearly the farthest that a site lies from its nearest neighbour."""
        distances = self._tree.query(self.searched(self.points[:_SPACING_SITES]), 2)[0][:, 1]
        return float(np.quantile(distances, NEARLY_ALL, method="higher"))

    def at(self, targets: Array, without: Array | None = None) -> LocalKriging:
        """λ = (K + N)⁻¹k and k(x, x) − λᵀk, among each target's neighbours. Targets are (m, D).

        ``without`` (m,) names one site for each target that it may not use.
        """
        count, prior = min(self.count, len(self.points)), self.covariance.variance
        found = self._tree.query(self.searched(targets), count + 1 + (without is not None))
        if without is not None:
            others = np.argsort(found[1] == without[:, None], axis=1, kind="stable")[:, :-1]
            found = [np.take_along_axis(part, others, 1) for part in found]
        distances, index = found
        inside, edge, index = distances[:, :-1], distances[:, -1:], index[:, :-1]
        noise = self.noise[index] + JITTER * prior
        if count < len(self.points):
            width = _FADING * (edge - inside[:, :1])
            noise /= ((edge - inside) / width.clip(1e-300)).clip(1e-12, 1) ** 2
        weights, variance = np.empty(index.shape), np.empty(len(targets))
        step = max(_CACHED_FLOATS // count**2, 1)
        for start in range(0, len(targets), step):
            rows = slice(start, start + step)
            near = self.points[index[rows]]
            among = self.covariance.between(near, near)
            among[:, np.arange(count), np.arange(count)] += noise[rows]
            cross = self.covariance.between(near, targets[rows, None])
            weights[rows] = np.linalg.solve(among, cross)[..., 0]
            variance[rows] = prior - np.sum(weights[rows] * cross[..., 0], axis=1)
        starts = count * np.arange(len(targets) + 1)
        shape = (len(targets), len(self.points))
        sparse = csr_array((weights.ravel(), index.ravel(), starts), shape=shape)
        return LocalKriging(sparse, variance.clip(0), distances[:, 0])

    def loadings(self, targets: Array, weights: csr_array) -> Array:
        """(k, m), whose products approximate the covariances of the errors at the targets."""
        blocks = []
        for start in range(0, len(targets), _LOADING_ROWS):
            rows = slice(start, start + _LOADING_ROWS)
            used = np.unique(weights[rows].indices)
            sites, noise, block = self.points[used], self.noise[used], weights[rows][:, used]
            blocks.append(error_loadings(self.covariance, sites, noise, block, targets[rows]))
        return np.hstack(blocks)


def error_loadings(
    covariance: Covariance, sites: Array, noise: Array, weights: Array | csr_array, targets: Array
) -> Array:
    """(k, m). The error at x is f(x) − Σ wⱼ(f(xⱼ) + εⱼ), with f and ε as random features."""
    field = covariance.features(targets) - weights @ covariance.features(sites)
    probes = (
        random_signs(row_hashes(sites), _NOISE_PROBES) * np.sqrt(noise / _NOISE_PROBES)[:, None]
    )
    return np.hstack([field, weights @ probes]).T


def merge_repeats(points: Array, weight: Array) -> tuple[Array, Array, csr_array]:
    """The distinct points, their total weights, and the matrix that averages rows into them."""
    _, first, site = np.unique(row_hashes(points), return_index=True, return_inverse=True)
    totals = np.bincount(site, weight)
    return points[first], totals, csr_array((weight / totals[site], (site, np.arange(len(site)))))
