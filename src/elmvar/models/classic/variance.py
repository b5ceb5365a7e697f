"""The eight estimators of the sampling variance, as sums over training rows.

Each is a mean of z_mᵀ Σ_k z_l over a set of member indices. With z_m = Q_m u_m it is a quadratic
form in the stacked whitened features, whose matrix has the blocks C_ml = Q_mᵀ Σ Q_l.

Sources: Guignard, Laib and Kanevski (2020), sections 3.1 and 3.2, for "homoskedastic" and
"heteroskedastic"; Guignard, Amato and Kanevski (2021) for "bias-reduced", "S1", "S2" and "S3".
The pooled forms are elmvar's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from elmvar.linalg.quadratic import RowSum
from elmvar.linalg.ridge import LEVERAGE_MARGIN, Member, leave_one_out
from elmvar.runtime.backend import Array, cast, column_dots, namespace, tiles, zeros


@dataclass(frozen=True)
class Form:
    """Which members are paired, and whose residuals estimate Σ."""

    pairs: Literal["all", "same", "different"]
    noise: Literal["constant", "pooled constant", "pooled", "own member", "third member"]

    @property
    def constant_noise(self) -> bool:
        return self.noise in ("constant", "pooled constant")

    @property
    def member_noise(self) -> bool:
        return self.noise in ("own member", "third member")

    @property
    def semidefinite(self) -> bool:
        return self.pairs == "same" or (self.pairs == "all" and not self.member_noise)

    @property
    def min_members(self) -> int:
        return 1 + (self.pairs == "different") + (self.noise == "third member")


FORMS = {
    "homoskedastic": Form("all", "constant"),
    "heteroskedastic": Form("all", "own member"),
    "bias-reduced": Form("different", "constant"),
    "S1": Form("same", "own member"),
    "S2": Form("different", "own member"),
    "S3": Form("different", "third member"),
    "pooled-homoskedastic": Form("all", "pooled constant"),
    "pooled-heteroskedastic": Form("all", "pooled"),
}


def weight_variance(predictions: Array) -> Array:
    """σ̂²_f / M of section 3: (M, n) -> (n,). One member cannot estimate it, and gets zero."""
    count = len(predictions)
    deviations = predictions - predictions.mean(0)
    return column_dots(deviations, deviations) / (count * max(count - 1, 1))


def spans(members: Sequence[Member]) -> list[slice]:
    """Where each member's features lie in the stack."""
    edges = accumulate((member.rank for member in members), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def stack(
    members: Sequence[Member], inputs: Array, dtype: Any, leverage: Array | None = None
) -> tuple[Array, Array]:
    """The stacked u (MN, n), and each member's predictions (M, n). ‖u‖² goes into ``leverage``."""
    places, n = spans(members), inputs.shape[1]
    features = namespace(inputs).empty((places[-1].stop, n), dtype=dtype, device=inputs.device)
    predictions = zeros((len(members), n), inputs)
    for m, (member, span) in enumerate(zip(members, places, strict=True)):
        for rows in tiles(n, member.layer.n_neurons, inputs):
            ((_, _, predictions[m, rows], whitened),) = member.by_cell(inputs[:, rows])
            features[span, rows] = whitened
            if leverage is not None:
                leverage[m, rows] = column_dots(whitened, whitened)
    return features, predictions


@dataclass(frozen=True)
class VarianceSums:
    """Everything that a form needs of the training rows."""

    pairs: RowSum  # C; a constant σ² is left out
    own: tuple[Array, ...]  # S1's blocks Q_mᵀ diag(e_m²) Q_m, for forms that can go negative
    projected_errors: Array  # Qᵀe_k, (MN, M), for the jackknife
    residual_squares: float  # ‖r̄‖²
    pooled_noise: float  # the sum of r̄² / (1 − diag S)
    held_out_squares: float  # of the members' mean leave-one-out residual

    def __add__(self, other: "VarianceSums") -> "VarianceSums":
        return VarianceSums(
            self.pairs + other.pairs,
            tuple(a + b for a, b in zip(self.own, other.own, strict=True)),
            self.projected_errors + other.projected_errors,
            self.residual_squares + other.residual_squares,
            self.pooled_noise + other.pooled_noise,
            self.held_out_squares + other.held_out_squares,
        )


def variance_sums(
    members: Sequence[Member], form: Form, inputs: Array, y: Array, noise: float, single: bool
) -> VarianceSums:
    """One block's sums.

    A row with leverage 1 is fitted exactly whatever its noise, so it takes σ² (``noise``).
    ``single`` allows float32, which suits Σ = I: C is then no larger than M.
    """
    xp, leverage = namespace(inputs), zeros((len(members), len(y)), inputs)
    features, predictions = stack(members, inputs, xp.float32 if single else xp.float64, leverage)
    residuals = y - predictions
    errors = leave_one_out(residuals, leverage)
    held_out = errors.mean(0)
    errors[leverage > 1 - LEVERAGE_MARGIN] = noise**0.5
    pooled = pooled_noise(residuals.mean(0), leverage.mean(0), noise)

    places = spans(members)
    s1_blocks = []
    if form.member_noise or not form.semidefinite:
        unit = noise**0.5 or 1.0  # keeps float32 in range, whatever the units of y
        for span, member_errors in zip(places, errors, strict=True):
            scaled = features[span] * cast(member_errors / unit, features.dtype)
            s1_blocks.append(cast(scaled @ scaled.T, xp.float64) * unit**2)
    projected = features @ errors.T if form.member_noise else zeros((0,), inputs)

    if form.member_noise:
        pairs = _paired(features, places, _left_noise(form, errors**2))
    else:
        if form.noise == "pooled":
            features *= pooled**0.5
        pairs = RowSum.of(features)
    return VarianceSums(
        pairs,
        tuple(s1_blocks),
        projected,
        float((residuals.mean(0) ** 2).sum()),
        float(pooled.sum()),
        float((held_out**2).sum()),
    )


def pooled_noise(residuals: Array, leverage: Array, fallback: float) -> Array:
    """r̄² / (1 − diag S), from the ensemble's residuals and leverages."""
    noise = residuals * leave_one_out(residuals, leverage)
    noise[leverage > 1 - LEVERAGE_MARGIN] = fallback
    return noise


def _left_noise(form: Form, squares: Array) -> Array:
    """D_m such that block (m, l) is Q_mᵀ (D_m + D_l)/2 Q_l: (M, n) -> (M, n).

    Section 3.2 has D_m = Σ_m. S3 needs the mean of the other members, (Σ_all − Σ_m − Σ_l)/(M − 2).
    """
    if form.noise == "own member":
        return squares
    others: Array = (squares.sum(0) - 2 * squares) / (len(squares) - 2)
    return others


def _paired(features: Array, places: Sequence[slice], noise: Array) -> RowSum:
    """The blocks Q_mᵀ (D_m + D_l)/2 Q_l, from the stacked features and the diagonals D_m."""
    xp = namespace(features)
    weighted = xp.empty_like(features)
    if RowSum.is_thin(len(features), 2 * features.shape[1]):
        for span, diagonal in zip(places, noise, strict=True):
            xp.multiply(features[span], diagonal, out=weighted[span])
        return RowSum(weighted, features)
    # Only the blocks l ≤ m, with those below the diagonal doubled: half the work of the whole.
    lower = zeros((len(features), len(features)), features)
    for m, block in enumerate(places):
        for other, span in enumerate(places[: m + 1]):
            diagonal = noise[m] if other == m else noise[m] + noise[other]
            xp.multiply(features[span], diagonal, out=weighted[span])
        lower[block, : block.stop] = features[block] @ weighted[: block.stop].T
    return RowSum(lower, dense=True)


def jackknifed(
    sums: VarianceSums, members: Sequence[Member], form: Form, n: int
) -> tuple[RowSum, tuple[Array, ...]]:
    """C and S1's blocks with diag(e²) replaced by diag(e²) − eeᵀ/n, a change of rank M.

    The jackknife's factor (n − 1)/n is left to the caller.
    """
    projected = sums.projected_errors
    same_member = np.zeros_like(projected)
    s1_blocks = []
    for m, (span, block) in enumerate(zip(spans(members), sums.own, strict=True)):
        same_member[span, m] = projected[span, m]
        s1_blocks.append(block - np.outer(projected[span, m], projected[span, m]) / n)
    third = form.noise == "third member"
    left = (projected - 2 * same_member) / (len(members) - 2) if third else same_member
    return sums.pairs + RowSum.of(-left / n, projected), tuple(s1_blocks)
