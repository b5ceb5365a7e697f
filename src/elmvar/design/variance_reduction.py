"""Choose where to measure: covers of a point cloud, and the variance that a measurement removes."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.spatial.distance import cdist

from elmvar.gp.matern import correlation
from elmvar.gp.posterior import krige
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array, column_dots, tiles

_JITTER = 1e-6  # keeps a run beside an earlier one from dividing by rounding error
# Beyond so many runs, conditioning on each costs too much, and spacing serves as well.
MAX_CONDITIONED = 256
_TAPER = 0.5  # the reach of correlations, as a share of the radius of a four-point cover
_ANCHOR = 16  # the cover of this many landmarks sets the scale of the cloud
_REGION_SHARE = 1 / 3  # of that cover's radius; no denser part of the cloud counts for more


@dataclass(frozen=True)
class Cover:
    """Cells of about equal width that hold all the points, however unevenly those lie."""

    landmarks: Array  # (k,) the position of each cell's centre
    cells: Array  # (n,) each point's cell
    radii: Array  # (k,) how far each landmark is from those before it

    @staticmethod
    def of(points: Array, size: int) -> "Cover":
        """By farthest-point traversal of ``points`` (n, d), from the one nearest their middle."""
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        columns = np.ascontiguousarray((points - middle).T)
        norms = column_dots(columns, columns)

        def squares_from(pick: int) -> Array:
            squares: Array = norms + (norms[pick] - 2 * columns[:, pick] @ columns)
            squares[pick] = -np.inf
            return squares

        first = int(np.argmin(norms))
        landmarks = np.array([first, *farthest_points(squares_from(first), squares_from, size - 1)])
        centres, cells = columns[:, landmarks], np.empty(len(points), dtype=int)
        for tile in tiles(len(points), len(landmarks), columns):
            cells[tile] = (norms[landmarks] / 2 - columns[:, tile].T @ centres).argmin(axis=1)
        cells[landmarks] = np.arange(len(landmarks))  # even among coincident points
        earlier = np.tri(len(landmarks), k=-1, dtype=bool)
        radii = cdist(centres.T, centres.T).min(axis=1, where=earlier, initial=np.inf)
        return Cover(landmarks, cells, radii)

    def radius(self, count: int) -> float:
        """How far a point can be from the first ``count`` landmarks."""
        return float(self.radii[min(count, len(self.radii) - 1)])

    def members(self, last: bool = False) -> Array:
        """Each cell's first or last point. Landmarks lean toward the edge, and these less so."""
        order = np.arange(len(self.cells))[:: -1 if last else 1]
        return np.asarray(order[np.unique(self.cells[order], return_index=True)[1]])

    def taper_length(self) -> float:
        return _TAPER * self.radius(4) or 1.0

    def room(self, points: Array) -> Array:
        """Each point's share of the region, (n,).

        Once the sparse parts of a cloud have no points left, the cover goes on dividing the dense
        ones. So cells are gathered into those of a coarser cover, where a crowded one counts as no
        more than a typical one. One that the region's border cuts short has fewer points, and
        counts for less.
        """
        n_coarse = np.sum(self.radii >= _REGION_SHARE * self.radius(_ANCHOR))
        centres = points[self.landmarks]
        coarse = cdist(centres, centres[:n_coarse]).argmin(axis=1)[self.cells]
        _, coarse, counts = np.unique(coarse, return_inverse=True, return_counts=True)
        typical = np.minimum(counts, np.median(counts)).mean()
        room = np.minimum(typical / counts[coarse], 1)
        return np.asarray(room / room.sum())


@dataclass(frozen=True)
class ErrorCovariance:
    """The covariance of one target's error at some points.

    An ensemble of a dozen members shows correlations between distant points that are only chance.
    As in an ensemble Kalman filter, they are tapered away with distance: for loadings φ,
    cov(x, x′) = Matérn(‖x − x′‖) · φ(x)ᵀφ(x′).
    """

    points: Array  # (n, d), in units of the taper's length
    loadings: Array  # (k, n)

    @staticmethod
    def of(points: Array, loadings: Array) -> "ErrorCovariance":
        """With a trace of variance everywhere, which keeps picks apart where the model has none."""
        trace = 1e-3 * np.sqrt(np.median(column_dots(loadings, loadings))) or 1.0
        return ErrorCovariance(points, np.vstack([loadings, np.full(len(points), trace)]))

    def of_rows(self, rows: Array) -> Array:
        """Between the points at ``rows`` and all the points, (rows, n)."""
        taper = correlation(cdist(self.points[rows], self.points, "sqeuclidean"), 1.5)
        return np.asarray(taper * (self.loadings[:, rows].T @ self.loadings))

    def variance_given(self, noise: Array) -> Array:
        """At the later points, once the first ones are measured with these ``noise`` variances."""
        count = len(noise)
        known, cross = np.hsplit(self.of_rows(np.arange(count)), [count])
        known = known + np.diag(np.maximum(noise + _JITTER * known.diagonal(), 1e-300))
        later = self.loadings[:, count:]
        return krige(known, np.zeros(count)).given(cross, column_dots(later, later)).variance


class VarianceReduction:
    """How much of the variance over a region each further measurement would remove.

    Measuring at x lowers the variance at r by cov(r, x)² / var x, whatever value comes out
    (Cohn, Ghahramani and Jordan, 1996). The gain is the weighted sum of that over the first points,
    which stand for the region. A run counts as exact: with few rows, the estimated noise is mostly
    lack of fit, and allowing for it would bunch the picks.
    """

    def __init__(self, covariance: ErrorCovariance, weights: Array) -> None:
        self._covariance = covariance
        self._variance = column_dots(covariance.loadings, covariance.loadings)
        self._jitter = _JITTER * self._variance
        # As shares of the variance that there is, so that targets in any units can be added.
        self._scale = np.sqrt(weights / (weights @ self._variance[: len(weights)]))
        self._cross = self._scale[:, None] * covariance.of_rows(np.arange(len(weights)))
        self._factor, self._done = np.empty((MAX_CONDITIONED, len(self._variance))), 0

    def gains(self) -> Array:
        return np.asarray(column_dots(self._cross, self._cross) / (self._variance + self._jitter))

    def measure(self, point: int) -> None:
        """Condition on a run at ``point``: one more step of a Cholesky factorisation."""
        earlier = self._factor[: self._done]
        remaining = self._covariance.of_rows(np.array([point]))[0] - earlier[:, point] @ earlier
        step = remaining / np.sqrt(self._variance[point] + self._jitter[point])
        self._cross -= np.outer(self._scale * step[: len(self._scale)], step)
        self._variance = np.maximum(self._variance - step**2, 0)
        self._factor[self._done] = step
        self._done += 1


def spread(points: Array, scores: Array, taken: list[int], n: int) -> Array:
    """``taken``, and more points up to ``n``, by log score + 4 log(distance from all earlier)."""

    def merits_beside(pick: int) -> Array:
        steps = (points - points[pick]).T
        merits: Array = scores + 2 * np.log(np.maximum(column_dots(steps, steps), 1e-300))
        merits[pick] = -np.inf
        return merits

    if len(taken) >= n:
        return np.array(taken)
    merits = reduce(np.minimum, map(merits_beside, taken))
    return np.array(taken + farthest_points(merits, merits_beside, n - len(taken)))
