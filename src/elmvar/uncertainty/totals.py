"""Totals and random draws over many rows, with no rows × rows matrix.

With loadings L (k, n) and weights w, the sum's variance is wᵀLᵀLw = ‖Lw‖². Lw is a sum over
rows, so each group needs k numbers however many rows it has.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from elmvar.data.transform import IDENTITY, LOG, bounded_exp
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.hashing import mix, row_hashes
from elmvar.runtime.resources import require_memory
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.moments import Loadings, Moments, ratio
from elmvar.uncertainty.predictive import Kind, Predictive

_NODES = 16


@dataclass(frozen=True)
class UnitLoadings:
    """Some rows of one target, in its own units. Loadings are (k, n), and the rest (n,).

    Each column's squares sum to the `Prediction` field of the same name, except that a log
    target's bias leaves out what is independent between rows.
    """

    mean: Array
    sampling: Array
    weight: Array
    bias: Array
    noise_variance: Array
    extrapolating: Array

    @staticmethod
    def of(loadings: Loadings, outcome: Outcome, n_members: int) -> "UnitLoadings":
        """A log target's loadings are multiplied by its mean, which is the delta method."""
        moments, model, bias = loadings.moments, loadings.model, loadings.bias
        mean, *_, noise, _ = Predictive("", moments, outcome).values()
        if outcome.log_normal:
            model, bias = mean * model, mean * bias
            relative_variance = bounded_exp(moments.sampling + moments.weight + moments.bias) - 1
            shared = mean**2 * relative_variance * cox_factor(np.log1p(ratio(noise, mean**2)))
            # What the delta method leaves out counts as bias, correlated as the whole error is.
            whole = np.vstack([model, bias])
            rest = np.maximum(ratio(shared, column_dots(whole, whole)) - 1, 0)
            bias = np.vstack([bias, whole * np.sqrt(rest)])
        # The model's loadings end with one for each member, which carry the weight variance.
        sampling, weight = model[:-n_members], model[-n_members:]
        return UnitLoadings(mean, sampling, weight, bias, noise, moments.extrapolating)


def cox_factor(noise: Array) -> Array:
    """How much estimating σ² adds to the variance of a log-normal's log mean, μ + σ²/2.

    From n rows that variance is σ²/n + σ⁴/2n (Cox's formula), against σ²/n for μ alone.
    """
    return 1 + noise / 2


class GroupSums:
    """One target's sums over the rows so far. The first axis is the group."""

    def __init__(self, like: UnitLoadings, n_groups: int, n_targets: int) -> None:
        widths = [len(like.sampling), len(like.weight), len(like.bias)]
        require_memory(
            n_targets * n_groups * sum(widths),
            f"Keeping the totals of {n_groups:,} groups",
            "Take the groups in parts.",
        )
        self.roots = [np.zeros((n_groups, width)) for width in widths]
        self.mean, self.noise, self.added, self.subtracted = np.zeros((4, n_groups))
        self.extrapolating = np.zeros(n_groups, dtype=bool)

    def add(self, rows: UnitLoadings, weights: Array, groups: Array) -> None:
        present, local = np.unique(groups, return_inverse=True)
        summing = csr_array((weights, (local, np.arange(len(local)))))
        for root, part in zip(self.roots, (rows.sampling, rows.weight, rows.bias), strict=True):
            root[present] += summing @ part.T
        self.mean[present] += summing @ rows.mean
        self.noise[present] += np.bincount(local, weights**2 * rows.noise_variance)
        self.added[present] += np.bincount(local, np.maximum(weights, 0))
        self.subtracted[present] += np.bincount(local, np.maximum(-weights, 0))
        self.extrapolating[groups[rows.extrapolating & (weights != 0)]] = True

    def law(self, outcome: Outcome) -> tuple[Moments, Outcome]:
        """The totals' moments and distribution, given how one row is distributed."""
        sampling, weight, bias = (column_dots(root.T, root.T) for root in self.roots)
        never = np.zeros_like(self.extrapolating)
        moments = Moments(self.mean, sampling, weight, bias, self.noise, self.extrapolating, never)
        log = outcome.log_normal and not self.subtracted.any()
        floor = outcome.transform.floor
        lower, upper = self._between(
            floor if outcome.lower is None else max(outcome.lower, floor),
            np.inf if outcome.upper is None else outcome.upper,
        )
        extent = outcome.extent and self._between(*outcome.extent)
        # Summing washes out the shape of one row's noise, and leaves its size uncertain.
        shape = outcome.confidence_shape
        summed = Outcome(
            shape,
            shape,
            outcome.effective_n,
            LOG if log else IDENTITY,
            lower=lower,
            upper=upper,
            extent=extent,
        )
        return _log_normal(moments) if log else moments, summed

    def _between(self, low: float, high: float) -> tuple[Any, Any]:
        """Each total's least and greatest value, if every row lies between those two."""

        def times(weight: Array, bound: float) -> Array:
            return np.asarray(weight * np.where(weight > 0, bound, 0))

        return (
            times(self.added, low) - times(self.subtracted, high),
            times(self.added, high) - times(self.subtracted, low),
        )


def _log_normal(moments: Moments) -> Moments:
    """The moments on the log scale that give this mean, model variance and noise.

    For one row they are that row's own.
    """
    size = np.where(moments.centre**2 > 0, moments.centre**2, 1)
    sampling, weight = moments.sampling / size, moments.weight / size
    noise = np.log1p(moments.noise / size)
    whole = np.log1p((sampling + weight + moments.bias / size) / cox_factor(noise))
    with np.errstate(divide="ignore"):
        centre = np.log(moments.centre) - noise / 2
    bias = whole - sampling - weight
    return replace(moments, centre=centre, sampling=sampling, weight=weight, bias=bias, noise=noise)


def draw_scores(
    root: Array, noise: Array, keys: Array, count: int, kind: Kind, rng: np.random.Generator
) -> Array:
    """The next ``count`` draws' standard normal scores, (count, n).

    For loadings L (k, n) and ξ ~ N(0, I), a score is Lᵀξ plus any noise, standardised.
    """
    normal = rng.normal(size=(count, len(root) + 1))
    errors, variance = normal[:, :-1] @ root, column_dots(root, root)
    if kind == "prediction":
        draw_keys = normal[:, -1:].copy().view(np.uint64)
        errors += np.sqrt(noise) * _keyed_normal(mix(draw_keys) ^ keys)
        variance = variance + noise
    return ratio(errors, np.sqrt(variance))


def copula_noise(target: Predictive, root: Array, shared: Array) -> Array:
    """The noise beside ``root`` with which draws share the variance ``shared``, in y's units.

    To first order a draw is its normal score times c = E[score · value], and under a skewed shape
    c² is well below the variance. The scores must then be that much more alike.
    """
    scores, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    slope = (scores * weights / weights.sum()) @ target.value_at(scores[:, None], "prediction")
    return np.asarray(column_dots(root, root) * np.maximum(ratio(slope**2, shared) - 1, 0))


def row_keys(pieces: list[Array]) -> Array:
    """A key for each row's noise, from what the row holds and how many copies came before it.

    Noise keyed to position would repeat when a table is sampled in parts with one seed.
    """
    hashes = np.concatenate([row_hashes(np.asarray(piece, dtype=float)) for piece in pieces])
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    copies = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    hashes[order] = mix(ordered + mix(copies.astype(np.uint64)))
    return hashes


def _keyed_normal(keys: Array) -> Array:
    return np.asarray(ndtri(((mix(keys) >> np.uint64(12)) + 0.5) / 2**52))
