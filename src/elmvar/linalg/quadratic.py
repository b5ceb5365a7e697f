"""Symmetric matrices that are sums over rows, and their quadratic forms to a tolerance."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg

from elmvar.runtime.backend import Array, beside, cast, column_dots, namespace, zeros

_THIN_SHARE = 0.7  # beyond this width, factoring from the rows' side saves nothing
_STEP = 96  # eigenvectors applied between checks of the error bound
_PANEL = 16  # BLAS is fastest on multiples of this
_BAND = 200  # rows of a triangle that one product takes
_SINGLE_PRECISION_ERROR = 1e-6  # about what float32 errs by here
SINGLE_PRECISION_TOLERANCE = 1e-4
_TYPICAL_PLACE, _SPREAD = 32, 1e4  # float32 needs λ₁ within this factor of the λ in that place


@dataclass(frozen=True)
class RowSum:
    """C = (LRᵀ + RLᵀ) / 2, where L and R have one column per data row.

    While there are few rows it keeps L and R, since C then has low rank; otherwise LRᵀ.
    """

    left: Array  # L, (size, rows), or LRᵀ once ``dense``
    right: Array | None = None  # R; None means R = L
    dense: bool = False

    @staticmethod
    def of(left: Array, right: Array | None = None) -> "RowSum":
        thin = RowSum(left, right)
        width = left.shape[1] * (1 if right is None else 2)
        return thin if RowSum.is_thin(len(left), width) else RowSum(thin._product(), dense=True)

    @staticmethod
    def is_thin(size: int, width: int) -> bool:
        return width <= _THIN_SHARE * size

    def __add__(self, other: "RowSum") -> "RowSum":
        if self.dense or other.dense:
            return RowSum(self._product() + other._product(), dense=True)
        left = np.hstack([self.left, other.left])
        if self.right is None and other.right is None:
            return RowSum.of(left)
        return RowSum.of(left, np.hstack([self._right(), other._right()]))

    def _right(self) -> Array:
        return self.left if self.right is None else self.right

    def _product(self) -> Array:
        return self.left if self.dense else self.left @ self._right().T

    def diagonal_block(self, span: slice) -> Array:
        """C[span, span]."""
        block = self.left[span, span] if self.dense else self.left[span] @ self._right()[span].T
        return np.asarray((block + block.T) / 2, dtype=float)

    def eigenpairs(self) -> tuple[Array, Array]:
        """Eigenvalues (k,) and orthonormal eigenvectors (size, k) that span C."""
        if self.dense:
            # Only Σ = I is summed in float32, so such a matrix is positive semidefinite.
            low_rank = self.left.dtype == np.float32 and _low_rank_eigenpairs(self.left)
            return low_rank or _symmetric_eigenpairs(self.left)
        rows = self.left.shape[1]
        both = self.left if self.right is None else np.hstack([self.left, self.right])
        basis, coordinates = scipy.linalg.qr(both, mode="economic", check_finite=False)
        values, vectors = _symmetric_eigenpairs(coordinates[:, :rows] @ coordinates[:, -rows:].T)
        return values, basis @ vectors


def _low_rank_eigenpairs(matrix: Array) -> tuple[Array, Array] | None:
    """Through a pivoted Cholesky factor that stops at rounding error, if that comes early."""
    floor = _SINGLE_PRECISION_ERROR * matrix.diagonal().max()
    packed, pivots, rank, _ = scipy.linalg.lapack.spstrf(matrix.T, tol=floor, lower=True)
    if not 0 < rank <= len(matrix) // 2:
        return None
    factor = np.tril(packed[:, :rank])[np.argsort(pivots)]
    values, rotation = _symmetric_eigenpairs(factor.T @ factor)
    kept = values > floor / 10  # the others are rounding error
    vectors = factor @ (rotation[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    return values[kept], vectors


def _symmetric_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    symmetric = matrix + matrix.T
    values, vectors = scipy.linalg.eigh(
        symmetric.T, driver="evd", overwrite_a=True, check_finite=False
    )
    return np.asarray(values / 2, dtype=float), vectors


@dataclass(frozen=True)
class QuadraticForm:
    """uᵀCu = Σ_j λ_j (v_jᵀu)², with the eigenpairs in order of falling |λ|."""

    values: Array  # λ, (k,)
    vectors: Array  # v, (k, size)

    @staticmethod
    def of(matrix: RowSum, tolerance: float) -> "QuadraticForm":
        values, vectors = matrix.eigenpairs()
        size = np.abs(values)
        order = np.argsort(-size)
        order = order[size[order] > np.finfo(vectors.dtype).eps * size.max(initial=0)]
        # Rounding v moves the form by about eps · √(λ₁ / typical λ), which a few rows with
        # enormous residuals can make large.
        typical = size[order[min(len(order) // 2, _TYPICAL_PLACE)]] if len(order) else 0.0
        even = size.max(initial=0) <= _SPREAD * typical
        single = even and tolerance >= SINGLE_PRECISION_TOLERANCE
        dtype = np.float32 if single else np.float64
        return QuadraticForm(values[order], np.ascontiguousarray(vectors.T[order], dtype=dtype))

    @property
    def dtype(self) -> Any:
        return self.vectors.dtype

    def scaled(self, factor: float) -> "QuadraticForm":
        return replace(self, values=factor * self.values)

    def evaluate(self, features: Array, offset: Array, tolerance: float) -> Array:
        """uᵀCu for each column u, with error at most ``tolerance`` · |uᵀCu − offset|.

        After j eigenvectors the rest is at most |λ_(j+1)| · (‖u‖² − Σ (vᵀu)²). Each row stops when
        its own bound allows, so the tolerance holds far from the training data too.
        """
        xp = namespace(features)
        total = zeros((features.shape[1],), offset)
        active = beside(np.arange(features.shape[1]), features)
        unseen = cast(column_dots(features, features), offset.dtype)
        count, first = len(self.values), self._usual_count(tolerance)
        for start, stop in pairwise([0, *range(first, count, _STEP), count]):
            squares = cast(self.vectors[start:stop] @ features, offset.dtype) ** 2
            pending = unseen > 0
            total[active] += (self.values[start:stop] @ squares) * pending
            if stop == count:
                break
            unseen -= squares.sum(0)
            allowed = tolerance * xp.abs(total[active] - offset[active])
            pending &= xp.abs(self.values[stop]) * unseen > allowed
            unseen *= pending  # a row that has stopped stays stopped, whatever its neighbours do
            if not pending.any():
                break
            if pending.sum() < 0.6 * len(active):  # copying pays only when it drops many rows
                active, unseen, features = active[pending], unseen[pending], features[:, pending]
        return total

    def _usual_count(self, tolerance: float) -> int:
        """The eigenvectors that most rows need. In a training row, (v_jᵀu)² is about λ_j / n."""
        sizes = abs(self.values) / abs(self.values[:1]).clip(1e-300, None)
        bounds = sizes * (sizes.sum() - sizes.cumsum(0) + sizes)
        needed = int((bounds >= tolerance * (sizes @ sizes)).sum()) if tolerance else len(sizes)
        return max(-(-needed // _PANEL), 1) * _PANEL

    def root(self, features: Array) -> Array:
        """Φ with ΦᵀΦ = UᵀCU, for a positive semidefinite C: (size, n) -> (k, n)."""
        loadings: Array = self.values.clip(0, None)[:, None] ** 0.5 * (self.vectors @ features)
        return loadings


@dataclass(frozen=True)
class TriangularForm:
    """uᵀCu from the lower half of C itself: slower to evaluate, but there is nothing to factor."""

    bands: tuple[Array, ...]  # runs of rows of C up to their diagonal block, doubled before it
    scale: float = 1.0

    @staticmethod
    def of(matrix: RowSum) -> "TriangularForm":
        product, bands = matrix._product(), []
        for start in range(0, len(product), _BAND):
            rows = slice(start, start + _BAND)
            band = product[rows, : rows.stop] + product[: rows.stop, rows].T
            band[:, rows] /= 2
            bands.append(band)
        return TriangularForm(tuple(bands))

    @property
    def dtype(self) -> Any:
        return self.bands[0].dtype

    def scaled(self, factor: float) -> "TriangularForm":
        return replace(self, scale=factor * self.scale)

    def evaluate(self, features: Array, offset: Array, tolerance: float) -> Array:
        """As `QuadraticForm.evaluate`, but always exact."""
        total = zeros((features.shape[1],), offset)
        for band in self.bands:
            seen = features[: band.shape[1]]
            total += column_dots(seen[-len(band) :], band @ seen)
        return self.scale * total
