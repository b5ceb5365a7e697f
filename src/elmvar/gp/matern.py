"""Matérn kernels of a table's inputs, radial and ANOVA, and their families for `likelihood.fit`.

Matrices have one column for each row of data. Inputs come in groups, such as the indicators of one
category, that share a length scale. ``owners`` gives each input's group.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 4.2.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from scipy.special import expit

from elmvar.gp.likelihood import Family, exchangeable
from elmvar.gp.posterior import Kernel
from elmvar.runtime.backend import Array, cast, column_dots, empty, namespace, tiles

# exp(−40) is below rounding error, and smaller numbers breed denormals, which are slow.
MAX_EXPONENT = 40.0

# Normal priors: the standard deviation common to all groups, and that of each about the others.
_RADIAL_LENGTH_SDS = (2.0, 1.25)  # of the log lengths
# With their means first. A share says how much a group matters, so the lengths need differ less.
_ANOVA_LENGTH_PRIOR = (0.5, 1.5, 0.75)  # of the log lengths, in the group's standard deviations
_ANOVA_SHARE_PRIOR = (-1.0, 2.0, 1.5)  # of the logits


def squared_distances(left: Array, right: Array) -> Array:
    """Between all pairs of columns: (d, m), (d, n) -> (m, n). Centre the inputs first."""
    xp = namespace(left)
    # Shaving off the rounding error puts equal columns at exactly zero.
    shave = 1 - 8 * xp.finfo(left.dtype).eps
    norms = [shave * column_dots(side, side)[None] for side in (left, right)]
    ones = [xp.ones_like(norm) for norm in norms]
    # One product gives ‖a‖² − 2a·b + ‖b‖².
    squared: Array = xp.concatenate([-2 * left, norms[0], ones[0]]).T @ xp.concatenate(
        [right, ones[1], norms[1]]
    )
    xp.clip(squared, 0, math.inf, out=squared)
    return squared


def correlation(squared: Array, smoothness: float) -> Array:
    """The Matérn correlation k at squared distances r², in length scales. Overwrites them.

    With s = √(2ν)·r it is e⁻ˢ, (1 + s)e⁻ˢ and (1 + s + s²/3)e⁻ˢ for ν = 1/2, 3/2 and 5/2, and
    exp(−r²/2) in the limit.
    """
    xp = namespace(squared)
    minus_s = _exponent(squared, smoothness)
    if smoothness in (0.5, math.inf):
        xp.exp(minus_s, out=minus_s)
        return minus_s
    if smoothness == 1.5:
        polynomial = 1 - minus_s
    else:
        polynomial = minus_s * (1 / 3)
        polynomial -= 1
        polynomial *= minus_s
        polynomial += 1
    xp.exp(minus_s, out=minus_s)
    minus_s *= polynomial
    return minus_s


def decay(squared: Array, smoothness: float) -> Array:
    """D = −k′(r)/r, so that ∂k/∂xⱼ = −D·(xⱼ − x′ⱼ). Overwrites ``squared``.

    For ν = 1/2 the peak has no slope, and D is taken as zero there.
    """
    xp = namespace(squared)
    minus_s = _exponent(squared, smoothness)
    slope: Array = xp.exp(minus_s)
    if smoothness == 0.5:
        slope /= xp.where(minus_s < 0, -minus_s, math.inf)
    elif smoothness == 1.5:
        slope *= 3
    elif smoothness == 2.5:
        slope *= 5 / 3 * (1 - minus_s)
    return slope


def kernel(left: Array, right: Array, smoothness: float) -> Array:
    """Correlations of inputs already divided by their length scales: (d, m), (d, n) -> (m, n)."""
    return correlation(squared_distances(left, right), smoothness)


def _exponent(squared: Array, smoothness: float) -> Array:
    xp = namespace(squared)
    if smoothness == math.inf:
        squared *= -0.5
    else:
        xp.sqrt(squared, out=squared)
        squared *= -math.sqrt(2 * smoothness)
    xp.clip(squared, -MAX_EXPONENT, 0, out=squared)
    return squared


def _group_spreads(inputs: Array, owners: Array) -> Array:
    """The root of each group's total variance, or 1 for a constant: (groups,)."""
    varies = np.bincount(owners, np.ptp(inputs, axis=1)) > 0
    return np.sqrt(np.where(varies, np.bincount(owners, inputs.var(axis=1)), 1))


def _group_distances(left: Array, right: Array) -> Array:
    if len(left) > 1:
        return squared_distances(left, right)
    steps: Array = left.T - right
    steps *= steps
    return steps


def _rotated(inputs: Array, rotation: Array) -> Array:
    if not len(rotation):
        return inputs
    return np.vstack([rotation @ inputs[: len(rotation)], inputs[len(rotation) :]])


@dataclass(frozen=True)
class UnitKernel(Kernel):
    """For points (d, n) that are in length scales already, of any precision and on any device."""

    smoothness: float  # ν, or 0 for the product of exponential kernels, exp(−‖x − x′‖₁)

    def between(self, left: Array, right: Array, out: Array | None = None) -> Array:
        """In the precision of ``out``. Distances cancel, so they keep that of the points."""
        xp, (m, n) = namespace(right), (left.shape[1], right.shape[1])
        out = empty((m, n), right) if out is None else out
        if not self.smoothness and xp is np:
            right = np.asfortranarray(right)
        for tile in tiles(m, n, right):
            if self.smoothness:
                squared = cast(squared_distances(left[:, tile], right), out.dtype)
                out[tile] = correlation(squared, self.smoothness)
                continue
            pair = left[:, tile].T, right.T
            distances = cast(
                cdist(*pair, "cityblock") if xp is np else xp.cdist(*pair, p=1), out.dtype
            )
            xp.clip(distances, 0, MAX_EXPONENT, out=distances)
            xp.exp(xp.negative(distances, out=distances), out=out[tile])
        return out


@dataclass(frozen=True)
class MaternKernel(Kernel):
    """A radial kernel k(‖(x − x′)/ℓ‖) or, with ``shares``, the ANOVA kernel ∏ⱼ (1 − ρⱼ + ρⱼkⱼ).

    Multiplied out, that product is a sum of one process for each set of groups, whose variance
    falls with their shares ρ. Small shares make the function nearly additive, and it can then be
    learnt from far fewer rows. Points are (d, n).
    """

    rotation: Array  # (k, k) turns the first k inputs; it may be empty
    lengths: Array  # ℓ, (d,)
    smoothness: float
    owners: Array  # (d,)
    shares: Array  # ρ, (groups,) or empty

    def scaled(self, inputs: Array) -> Array:
        return np.asarray(_rotated(inputs, self.rotation) / self.lengths[:, None])

    def between(self, left: Array, right: Array) -> Array:
        left, right = self.scaled(left), self.scaled(right)
        if not len(self.shares):
            return kernel(left, right, self.smoothness)
        product = np.ones((left.shape[1], right.shape[1]))
        for group, share in enumerate(self.shares):
            inside = self.owners == group
            factor = correlation(_group_distances(left[inside], right[inside]), self.smoothness)
            factor *= share
            factor += 1 - share
            product *= factor
        return product

    def slopes(self, inputs: Array, alpha: Array) -> Array:
        """For a radial kernel, the gradients of Σᵢ αᵢk(x, xᵢ) at the xᵢ themselves, (d, n)."""
        x = self.scaled(inputs)
        pull = alpha[:, None] * decay(squared_distances(x, x), self.smoothness)
        return _rotated((x @ pull - x * pull.sum(axis=0)) / self.lengths[:, None], self.rotation.T)


class RadialFamily:
    """θ is each group's log length, along the axes that ``rotation`` gives."""

    def __init__(self, inputs: Array, owners: Array, rotation: Array | None = None) -> None:
        self.rotation = np.zeros((0, 0)) if rotation is None else rotation
        inputs = _rotated(inputs, self.rotation)
        self.inputs = inputs - inputs.mean(axis=1, keepdims=True, dtype=np.float64)
        self.owners = np.unique(owners, return_inverse=True)[1]
        spreads = _group_spreads(inputs, self.owners)
        # At the prior's centre all groups count alike, and typical rows are √2 lengths apart.
        self.centre = np.log(spreads * math.sqrt(len(spreads)))
        self.prior_covariance = exchangeable(len(spreads), *_RADIAL_LENGTH_SDS)
        self.is_length = np.ones(len(spreads), dtype=bool)
        self._members = np.eye(len(spreads))[:, self.owners]

    def kernel(self, logs: Array, smoothness: float) -> MaternKernel:
        lengths = np.exp(logs[self.owners])
        return MaternKernel(self.rotation, lengths, smoothness, self.owners, np.zeros(0))

    def matrix(self, logs: Array, smoothness: float) -> Array:
        scaled = self.inputs * np.exp(-logs[self.owners])[:, None]
        return kernel(scaled, scaled, smoothness)

    def changes(
        self, logs: Array, smoothness: float, alpha: Array, precision: Array
    ) -> tuple[Array, Array]:
        """For a log length, ∂R = D ∘ (xᵢ − xₖ)². Expanding the square leaves matrix products."""
        x = self.inputs * np.exp(-logs[self.owners])[:, None]
        slope = decay(squared_distances(x, x), smoothness)
        np.fill_diagonal(slope, 0)
        moved = x**2 * (slope @ alpha) - 2 * x * ((x * alpha) @ slope) + (x**2 * alpha) @ slope
        slope *= precision
        traces = 2 * (x**2 @ slope.sum(axis=0) - np.sum(x * (x @ slope), axis=1))
        return self._members @ moved, self._members @ traces


class AnovaFamily:
    """θ is each group's log length, and then the logit of each group's share."""

    def __init__(self, inputs: Array, owners: Array) -> None:
        self.owners = owners = np.unique(owners, return_inverse=True)[1]
        spreads = _group_spreads(inputs, owners)
        self.groups = size = len(spreads)
        parts = (inputs[owners == group] for group in range(size))
        self._squared = np.array([_group_distances(part, part) for part in parts])
        priors = _ANOVA_LENGTH_PRIOR, _ANOVA_SHARE_PRIOR
        self.centre = np.append(np.log(spreads) + priors[0][0], np.full(size, priors[1][0]))
        self.prior_covariance = block_diag(*(exchangeable(size, *sds) for _, *sds in priors))
        self.is_length = np.arange(2 * size) < size

    def kernel(self, logs: Array, smoothness: float) -> MaternKernel:
        lengths, shares = np.exp(logs[self.owners]), self._shares(logs)
        return MaternKernel(np.zeros((0, 0)), lengths, smoothness, self.owners, shares)

    def _shares(self, logs: Array) -> Array:
        return np.asarray(expit(logs[self.groups : 2 * self.groups]))

    def _scaled(self, logs: Array) -> Array:
        return np.asarray(self._squared * np.exp(-2 * logs[: self.groups, None, None]))

    def _factors(self, logs: Array, smoothness: float) -> Array:
        shares = self._shares(logs)[:, None, None]
        factors = correlation(self._scaled(logs), smoothness)
        factors *= shares
        factors += 1 - shares
        return factors

    def matrix(self, logs: Array, smoothness: float) -> Array:
        return np.asarray(self._factors(logs, smoothness).prod(axis=0))

    def changes(
        self, logs: Array, smoothness: float, alpha: Array, precision: Array
    ) -> tuple[Array, Array]:
        """With fⱼ a factor: ∂R = (R/fⱼ)ρⱼDⱼr² for a length, (R/fⱼ)(1 − ρⱼ)(fⱼ − 1) for a share."""
        shares, factors = self._shares(logs), self._factors(logs, smoothness)
        others = factors.prod(axis=0) / factors
        by_length = self._scaled(logs)
        by_length *= decay(by_length.copy(), smoothness)
        factors -= 1
        moved, traces = [], []
        for change, multiple in ((by_length, shares), (factors, 1 - shares)):
            change *= others
            moved.append(multiple[:, None] * (change @ alpha))
            traces.append(multiple * (change.reshape(self.groups, -1) @ precision.ravel()))
        return np.vstack(moved), np.concatenate(traces)


def matern_families(inputs: Array, owners: Array, most: int) -> list[Family[MaternKernel]]:
    """The radial family, and the ANOVA one if there are from 2 to ``most`` groups."""
    radial = RadialFamily(inputs, owners)
    return [radial, AnovaFamily(inputs, owners)] if 1 < len(radial.centre) <= most else [radial]
