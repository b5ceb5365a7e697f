"""Ridge and least-squares fits of one member, for any penalty, from one decomposition.

With HᵀH = V diag(s²) Vᵀ, let T = V diag(s² + α)^(−1/2). The whitened features u = Tᵀh(x) carry
everything: Q = HT, P = QQᵀ, a row's leverage is ‖u‖², and the weights on the training targets are
z = Qu.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import nnls

from elmvar.neurons.layer import Basis, Rows
from elmvar.runtime.backend import (
    Array,
    beside,
    cast,
    column_dots,
    to_host,
    triangular_norms,
    zeros,
)

# Closer than this to leverage 1, a residual is rounding error and says nothing about the noise.
LEVERAGE_MARGIN = 1e-7
_ROUNDING = 1e-9  # of the rows' weight: a hidden layer with less variance is constant


@dataclass(frozen=True)
class Spectrum:
    """Combinations of a member's neurons that are orthogonal over the training rows."""

    directions: Array  # Vᵀ, (cells, r, N)
    energy: Array  # s², (cells, r)
    moments: Array  # VᵀHᵀy, (cells, r, t)
    penalised: Array  # (r,) the share of α that each direction bears

    def truncated(self, rcond: float) -> "Spectrum":
        """Without singular values under ``rcond`` times the largest, as in the pseudo-inverse."""
        keep = self.energy[0] > rcond**2 * self.energy[0].max()
        return Spectrum(
            self.directions[:, keep],
            self.energy[:, keep],
            self.moments[:, keep],
            self.penalised[keep],
        )


@dataclass(frozen=True)
class Member:
    """One fitted ELM."""

    layer: Basis
    output_weights: Array  # β, (cells, N)
    whitening: Array  # Tᵀ, (cells, r, N)
    shrinkage: Array  # s² / (s² + α), the eigenvalues of P, (cells, r)

    @property
    def rank(self) -> int:
        return int(self.whitening.shape[1])

    def predict(self, inputs: Array) -> Array:
        return self.layer.output(self.output_weights, inputs)

    def by_cell(self, inputs: Array) -> Iterator[tuple[int, Rows, Array, Array]]:
        """For each cell: its rows, their predictions, and their whitened features (r, rows)."""
        for cell, rows in self.layer.split(inputs):
            hidden = self.layer.hidden(inputs[:, rows], cell)
            yield cell, rows, self.output_weights[cell] @ hidden, self.whiten(hidden, cell)

    def whiten(self, hidden: Array, cell: int = 0) -> Array:
        """u = Tᵀh: (N, n) -> (r, n)."""
        whitened: Array = cast(self.whitening[cell], hidden.dtype) @ hidden
        return whitened

    def narrowed(self, hidden: Array) -> Array:
        """In single precision, if the fit found that enough for its variances."""
        return cast(hidden, self.whitening.dtype) if self.whitening.itemsize == 4 else hidden

    def leverage(self, hidden: Array, cell: int = 0, whitened: Array | None = None) -> Array:
        """‖u‖², summed over the members of a stack: (N, n) -> (n,). u may be known already."""
        if (exact := self.layer.leverage(self.narrowed(hidden))) is not None:
            return exact
        if whitened is None:
            if self.whitening.shape == (1, len(hidden), len(hidden)):
                return triangular_norms(self._triangle, hidden)
            whitened = self.whiten(hidden, cell).reshape(-1, hidden.shape[-1])
        return column_dots(whitened, whitened)

    @cached_property
    def _triangle(self) -> Array:
        """The lower triangular L with LᵀL = TTᵀ."""
        upper: Any = np.linalg.qr(to_host(self.whitening)[0, :, ::-1].astype(float), mode="r")
        return beside(upper[::-1, ::-1].copy(), self.whitening)

    def degrees_of_freedom(self) -> float:
        """tr(2P − P²), which is rank(H) without ridge."""
        return float(np.sum(2 * self.shrinkage - self.shrinkage**2))


def stacked(members: Sequence[Member]) -> Member | None:
    """M members as one, whose output is (M, 1, n) and whose u is (M, r, n), if they are alike."""
    first = members[0]
    alike = len({(type(m.layer), m.whitening.shape, m.whitening.dtype) for m in members})
    if alike > 1 or not (layer := first.layer.stacked([m.layer for m in members])):
        return None
    weights = np.stack([m.output_weights for m in members])[None]
    return Member(layer, weights, np.stack([m.whitening for m in members], 1), first.shrinkage)


def penalty_unit(spectrum: Spectrum) -> float:
    """The hidden layer's total variance, without the intercept's, in an average cell.

    If the inputs do not vary, that is rounding error, which a penalty of its size would magnify.
    """
    weight, variance = spectrum.energy[:, 0].mean(), spectrum.energy[:, 1:].sum(axis=1).mean()
    return float(variance + 1e-6 if variance > _ROUNDING * weight else weight)


def solve(layer: Basis, spectrum: Spectrum, alpha: float, target: int = 0) -> Member:
    """β = (HᵀH + αI)⁻¹Hᵀy, or the best β that has the layer's signs."""
    damped = spectrum.energy + alpha * spectrum.penalised
    coordinates = spectrum.moments[..., target] / damped
    member = Member(
        layer,
        output_weights=(coordinates[:, None, :] @ spectrum.directions)[:, 0],
        whitening=spectrum.directions / np.sqrt(damped)[..., None],
        shrinkage=spectrum.energy / damped,
    )
    return within_signs(member, layer.signs)


def within_signs(member: Member, signs: Array | None) -> Member:
    """The ridge fit under sⱼβⱼ ≥ 0, from the free one, for ``signs`` s (N,) of 1, −1 or 0.

    With β = Tc, the ridge loss is ‖c − ĉ‖² plus a constant. Its least is at c = ĉ + TᵀSλ, where the
    multipliers λ ≥ 0 minimise ‖c‖², and are positive only for the weights that are held at 0.
    """
    if signs is None or (signs * member.output_weights).min(initial=0) >= 0:
        return member
    whitening, bound = member.whitening[0], np.flatnonzero(signs)
    free, pushes = np.linalg.solve(whitening.T, member.output_weights[0]), whitening * signs
    multipliers = nnls(pushes[:, bound], -free, maxiter=100 * len(bound))[0]
    weights = (free + pushes[:, bound] @ multipliers) @ whitening
    weights[bound[multipliers > 0]] = 0
    return replace(member, output_weights=np.where(signs * weights < 0, 0, weights)[None])


def penalty_path(
    layer: Basis, spectrum: Spectrum, alphas: Array, inputs: Array, target: int | slice = 0
) -> tuple[Array, Array]:
    """Predictions and ‖u‖² at ``inputs`` under every penalty: two arrays of shape (alphas, n).

    With t = Vᵀh(x), they are Σⱼ tⱼ(VᵀHᵀy)ⱼ / (sⱼ² + α) and Σⱼ tⱼ² / (sⱼ² + α). A slice of targets
    adds a first axis to the predictions.
    """
    moments = spectrum.moments.mT[:, target, None]
    fitted = zeros((*moments.shape[1:-2], len(alphas), inputs.shape[1]), inputs)
    leverage = zeros((len(alphas), inputs.shape[1]), inputs)
    for cell, rows in layer.split(inputs):
        scores = spectrum.directions[cell] @ layer.hidden(inputs[:, rows], cell)
        inverse = 1 / (spectrum.energy[cell] + alphas[:, None] * spectrum.penalised)
        fitted[..., rows] = (inverse * moments[cell]) @ scores
        scores *= scores
        leverage[:, rows] = inverse @ scores
    return fitted, leverage


def leave_one_out(residuals: Array, leverage: Array) -> Array:
    """e = r / (1 − diag P): each row's residual under the fit without that row."""
    errors: Array = residuals / (1 - leverage).clip(LEVERAGE_MARGIN, None)
    return errors
