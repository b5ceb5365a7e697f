"""The ANOVA kernel: a product over the inputs, R = ∏ⱼ (1 − ρⱼ + ρⱼkⱼ), with each kⱼ a Matérn.

Multiplied out, it is a sum of one process for each set of inputs, whose variance falls with the
shares ρ of the inputs in the set. Small shares make the function nearly additive, and it can then
be learnt from far fewer rows than a radial kernel needs.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from elmvar.gp.likelihood import exchangeable
from elmvar.gp.matern import correlation, decay, group_spreads, squared_distances
from elmvar.runtime.backend import Array

# Normal priors: the mean, the deviation common to all inputs, and each one's own. A share says
# how much an input matters, so the lengths need differ less than a radial kernel's.
_LOG_LENGTH_PRIOR = (0.5, 1.5, 0.75)  # in standard deviations of the input
_LOGIT_SHARE_PRIOR = (-1.0, 2.0, 1.5)


def anova_kernel(
    left: Array, right: Array, smoothness: float, owners: Array, shares: Array
) -> Array:
    """Of inputs already divided by their length scales: (d, m), (d, n) -> (m, n)."""
    product = np.ones((left.shape[1], right.shape[1]))
    for group, share in enumerate(shares):
        own = owners == group
        factor = correlation(_group_distances(left[own], right[own]), smoothness)
        factor *= share
        factor += 1 - share
        product *= factor
    return product


def _group_distances(left: Array, right: Array) -> Array:
    if len(left) > 1:
        return squared_distances(left, right)
    steps: Array = left.T - right
    steps *= steps
    return steps


class AnovaCorrelations:
    """θ is each group's log length, and then the logit of each group's share."""

    def __init__(self, inputs: Array, owners: Array) -> None:
        spreads = group_spreads(inputs, owners)
        self.groups = size = len(spreads)
        parts = (inputs[owners == group] for group in range(size))
        self._squared = np.array([_group_distances(part, part) for part in parts])
        priors = _LOG_LENGTH_PRIOR, _LOGIT_SHARE_PRIOR
        self.centre = np.append(np.log(spreads) + priors[0][0], np.full(size, priors[1][0]))
        self.prior_covariance = block_diag(*(exchangeable(size, *sds) for _, *sds in priors))
        self.is_length = np.arange(2 * size) < size

    def shares(self, logs: Array) -> Array:
        return np.asarray(expit(logs[self.groups : 2 * self.groups]))

    def _scaled(self, logs: Array) -> Array:
        return np.asarray(self._squared * np.exp(-2 * logs[: self.groups, None, None]))

    def _factors(self, logs: Array, smoothness: float) -> Array:
        shares = self.shares(logs)[:, None, None]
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
        shares, factors = self.shares(logs), self._factors(logs, smoothness)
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
