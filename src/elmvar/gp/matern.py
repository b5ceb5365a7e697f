"""The Matérn kernel with a length scale for each input, and its fit by likelihood.

Matrices have one column for each row of data. `likelihood` states the model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.gp.likelihood import MAX_STEPS, Posterior, exchangeable
from elmvar.runtime.backend import Array, column_dots, namespace

SMOOTHNESS = (0.5, 1.5, 2.5, math.inf)
# exp(−40) is below rounding error, and smaller numbers breed denormals, which are slow.
_MAX_EXPONENT = 40.0

# The standard deviations of the normal prior on the logarithms of the length scales.
_SHARED_LENGTH_SD = 2.0  # of a factor common to them all
_OWN_LENGTH_SD = 1.25  # of each about the others


def squared_distances(left: Array, right: Array) -> Array:
    """Between all pairs of columns: (d, m), (d, n) -> (m, n). Centre the inputs first."""
    xp = namespace(left)
    # Shaving off the rounding error puts equal columns at exactly zero.
    shave = 1 - 8 * xp.finfo(left.dtype).eps
    norms = [shave * column_dots(side, side)[None] for side in (left, right)]
    ones = [xp.ones_like(own) for own in norms]
    # One product gives ‖a‖² − 2a·b + ‖b‖².
    squared: Array = xp.concatenate([-2 * left, norms[0], ones[0]]).T @ xp.concatenate(
        [right, ones[1], norms[1]]
    )
    xp.clip(squared, 0, None, out=squared)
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
    xp.clip(squared, -_MAX_EXPONENT, None, out=squared)
    return squared


def group_spreads(inputs: Array, owners: Array) -> Array:
    """The root of each group's total variance, or 1 for a constant: (groups,)."""
    varies = np.bincount(owners, np.ptp(inputs, axis=1)) > 0
    return np.sqrt(np.where(varies, np.bincount(owners, inputs.var(axis=1)), 1))


class RadialCorrelations:
    """k of the distance in length scales. ``owners`` numbers each input's group, from zero."""

    def __init__(self, inputs: Array, owners: Array) -> None:
        self.inputs = inputs - inputs.mean(axis=1, keepdims=True, dtype=np.float64)
        self.owners = owners
        spreads = group_spreads(inputs, owners)
        # At the prior's centre all groups count alike, and typical rows are √2 lengths apart.
        self.centre = np.log(spreads * math.sqrt(len(spreads)))
        self.prior_covariance = exchangeable(len(spreads), _SHARED_LENGTH_SD, _OWN_LENGTH_SD)
        self.is_length = np.ones(len(spreads), dtype=bool)
        self._members = np.eye(len(spreads))[:, owners]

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


@dataclass(frozen=True)
class MaternFit:
    """The mode of the hyperparameters' posterior."""

    lengths: Array  # (d,) in the inputs' units, and equal within a group
    smoothness: float  # ν
    nugget: float  # g, as a share of σ²
    variance: float  # σ²
    log_posterior: float  # up to a constant that depends only on the data


def fit_matern(
    inputs: Array,
    y: Array,
    *,
    owners: Array | None = None,
    smoothness: Sequence[float] = SMOOTHNESS,
    nugget: float | None = None,
    weights: Array | None = None,
    known_variance: Array | None = None,
    drift: Array | None = None,
    start: MaternFit | None = None,
    max_steps: int = MAX_STEPS,
) -> MaternFit:
    """Maximise the restricted likelihood, under weak priors, by average-information steps.

    Parameters
    ----------
    inputs : array of shape (d, n)
    y : array of shape (n,)
    owners : integers of shape (d,), optional
        Inputs with the same owner share a length scale. By default each has its own.
    smoothness : ascending values from `SMOOTHNESS`
        The search starts in the middle, and moves on for as long as the likelihood rises.
    nugget : float, optional
        Fixes g, for instance at `kriging.JITTER`. By default it is learnt.
    weights, known_variance : arrays of shape (n,), optional
        w, which must be positive, and v.
    drift : array of shape (p, n), optional
        F, which should hold a constant. By default it is only that. Its rank may be deficient.
    start : MaternFit, optional
        An earlier fit to the same inputs, perhaps on other rows.
    max_steps : int
        For each smoothness. A step costs about n³ + 10n²d operations.
    """
    labels = np.arange(len(inputs)) if owners is None else owners
    _, leaders, groups = np.unique(labels, return_index=True, return_inverse=True)
    correlations = RadialCorrelations(inputs, groups)
    posterior = Posterior(correlations, y, nugget, weights, known_variance, drift)
    first, starts = len(smoothness) // 2, posterior.cold_starts()
    if start is not None:
        logs = np.log(start.lengths[leaders])
        starts = [posterior.pack(logs, start.nugget, start.variance / posterior.unit)]
        if start.smoothness in smoothness:
            first = list(smoothness).index(start.smoothness)
    best = posterior.ladder(starts, smoothness, first, max_steps)[0]
    lengths, variance = np.exp(best.logs[groups]), best.variance * posterior.unit
    return MaternFit(lengths, best.smoothness, best.nugget, variance, best.log_posterior)
