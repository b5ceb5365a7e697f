"""Totals and random draws over many rows, with no rows × rows matrix.

With loadings L (k, n) and weights w, the sum's variance is wᵀLᵀLw = ‖Lw‖². Lw is a sum over
rows, so each group needs k numbers however many rows it has.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from elmvar.data.transform import IDENTITY, LOG, bounded_exp
from elmvar.linalg.sketch import PROBES
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.hashing import mix, random_signs, row_hashes
from elmvar.runtime.resources import require_memory
from elmvar.uncertainty.distribution import REACH_SCORE, Outcome
from elmvar.uncertainty.moments import Loadings, Moments, ratio
from elmvar.uncertainty.predictive import NODES, WEIGHTS, Kind, Predictive


@dataclass(frozen=True)
class UnitLoadings:
    """Some rows of one target, in its own units. Loadings are (k, n), and the rest (n,).

    ``sampling``, ``weight`` and ``bias`` together give the true function's covariance. ``kriging``
    is the part of ``bias`` that is reported as sampling variance.
    """

    mean: Array
    sampling: Array
    weight: Array
    bias: Array
    kriging: Array
    model_variance: Array
    noise_variance: Array
    extrapolating: Array
    doubtful: Array  # so far from the data that its error is bounded only by the target's limits

    @staticmethod
    def of(loadings: Loadings, outcome: Outcome, n_members: int) -> "UnitLoadings":
        """A log target's loadings are multiplied by its mean, which is the delta method."""
        target, stretch = Predictive("", loadings.moments, outcome), outcome.stretch
        moments, model, bias = loadings.moments, stretch * loadings.model, stretch * loadings.bias
        mean, _, _, modelled, _, noise, _ = target.values()
        kriging = bias[:0] if loadings.kriged is None else bias * np.sqrt(loadings.kriged)
        if outcome.log_normal:
            model, bias, kriging = mean * model, mean * bias, mean * kriging
            relative_variance = bounded_exp(target.law("confidence")[1] ** 2) - 1
            shared = mean**2 * relative_variance * cox_factor(np.log1p(ratio(noise, mean**2)))
            # What the delta method leaves out counts as bias, correlated as the whole error is.
            whole = np.vstack([model, bias])
            rest = np.maximum(ratio(shared, column_dots(whole, whole)) - 1, 0)
            bias = np.vstack([bias, whole * np.sqrt(rest)])
        # The model's loadings end with one for each member, which carry the weight variance.
        sampling, weight = model[:-n_members], model[-n_members:]
        flags = moments.extrapolating, moments.extrapolating & target.near_a_limit()
        return UnitLoadings(mean, sampling, weight, bias, kriging, modelled, noise, *flags)


def cox_factor(noise: Array) -> Array:
    """How much estimating σ² adds to the variance of a log-normal's log mean, μ + σ²/2.

    From n rows that variance is σ²/n + σ⁴/2n (Cox's formula), against σ²/n for μ alone.
    """
    return 1 + noise / 2


class GroupSums:
    """One target's sums over the rows so far. The first axis is the group."""

    def __init__(self, like: UnitLoadings, outcome: Outcome, n_groups: int, n_targets: int) -> None:
        widths = [len(like.sampling), len(like.weight), len(like.bias), len(like.kriging)]
        widths.append(PROBES if outcome.correlation else 0)
        require_memory(
            n_targets * n_groups * sum(widths),
            f"Keeping the totals of {n_groups:,} groups",
            "Take the groups in parts.",
        )
        self.outcome, self.roots = outcome, [np.zeros((n_groups, width)) for width in widths]
        self.mean, self.noise, self.added, self.subtracted = np.zeros((4, n_groups))
        self.extrapolating = np.zeros(n_groups, dtype=bool)

    def add(self, rows: UnitLoadings, weights: Array, groups: Array, keys: Array) -> None:
        """Rows with the same key share noise: it loads on the same random signs."""
        present, local = np.unique(groups, return_inverse=True)
        summing = csr_array((weights, (local, np.arange(len(local)))))
        parts = [rows.sampling, rows.weight, rows.bias, rows.kriging]
        if shared := self.outcome.correlation:
            size = np.sqrt(shared * rows.noise_variance / PROBES)
            parts.append(size * random_signs(keys, PROBES).T)
        for root, part in zip(self.roots, parts, strict=False):
            root[present] += summing @ part.T
        self.mean[present] += summing @ rows.mean
        self.noise[present] += np.bincount(local, weights**2 * (1 - shared) * rows.noise_variance)
        self.added[present] += np.bincount(local, np.maximum(weights, 0))
        self.subtracted[present] += np.bincount(local, np.maximum(-weights, 0))
        self.extrapolating[groups[rows.extrapolating & (weights != 0)]] = True

    def __add__(self, other: "GroupSums") -> "GroupSums":
        both = copy(self)
        both.roots = [mine + theirs for mine, theirs in zip(self.roots, other.roots, strict=True)]
        for name in ("mean", "noise", "added", "subtracted", "extrapolating"):
            setattr(both, name, getattr(self, name) + getattr(other, name))
        return both

    def law(self) -> tuple[Moments, Outcome]:
        """The totals' moments and distribution."""
        sampling, weight, bias, kriging, shared = (column_dots(r.T, r.T) for r in self.roots)
        sampling, bias = sampling + np.minimum(kriging, bias), np.maximum(bias - kriging, 0)
        outcome, noise = self.outcome, self.noise + shared
        never = np.zeros_like(self.extrapolating)
        moments = Moments(self.mean, sampling, weight, bias, noise, self.extrapolating, never)
        log = outcome.log_normal and not self.subtracted.any()
        floor = outcome.transform.floor
        lower, upper = self._between(
            floor if outcome.lower is None else max(outcome.lower, floor),
            np.inf if outcome.upper is None else outcome.upper,
        )
        # Summing washes out the shape of one row's noise, and leaves its size uncertain.
        shape, extent = outcome.confidence_shape, outcome.extent and self._between(*outcome.extent)
        summed = Outcome(shape, shape, outcome.effective_n, LOG if log else IDENTITY)
        summed = replace(summed, lower=lower, upper=upper, extent=extent)
        return _log_normal(moments) if log else moments, summed

    def _between(self, low: float, high: float) -> tuple[Any, Any]:
        """Each total's least and greatest value, if every row lies between those two."""

        def times(weight: Array, bound: float) -> Array:
            return np.asarray(weight * np.where(weight > 0, bound, 0))

        return (
            times(self.added, low) - times(self.subtracted, high),
            times(self.added, high) - times(self.subtracted, low),
        )


@dataclass(frozen=True)
class DoubtfulTotal(Predictive):
    """Totals with rows far from the data, which can move them only as far as their own bounds go.

    The variance of such a row is vast, and would otherwise be spread over the whole total.
    """

    sure: Predictive  # the total of the other rows
    doubtful: Predictive

    def value_at(self, score: Array, kind: Kind) -> Array:
        ends = np.minimum(score, -REACH_SCORE), np.maximum(score, REACH_SCORE)
        sure = self.sure.value_at(score, kind)
        low, high = (sure + self.doubtful.value_at(end, kind) for end in ends)
        return np.asarray(np.clip(super().value_at(score, kind), low, high))

    def exceedance(self, threshold: Array, kind: Kind) -> Array:
        return self.searched_exceedance(threshold, kind)

    def is_capped(self, mean: Array, variance: Array) -> Array:
        return np.asarray(self.doubtful.moments.extrapolating | super().is_capped(mean, variance))


def _log_normal(moments: Moments) -> Moments:
    """The moments on the log scale that give this mean, model variance and noise.

    For one row they are that row's own.
    """
    size = np.where(moments.centre**2 > 0, moments.centre**2, 1)
    sampling, weight = moments.sampling / size, moments.weight / size
    noise = np.log1p(moments.noise / size)
    whole = np.log1p((sampling + weight + moments.bias / size) / cox_factor(noise))
    centre = np.log(moments.centre.clip(1e-300)) - noise / 2  # a total of no rows has bounds of 0
    bias = whole - sampling - weight
    return replace(moments, centre=centre, sampling=sampling, weight=weight, bias=bias, noise=noise)


def draw_scores(
    roots: Sequence[Array],
    noises: Sequence[tuple[Array, Array]],
    correlations: Array,
    count: int,
    generators: Sequence[np.random.Generator],
) -> Array:
    """The next ``count`` draws' standard normal scores, (t, count, n), for t targets.

    For a target's loadings L (k, n) and ξ ~ N(0, I), a score is Lᵀξ plus any noises, standardised.
    A noise has variances and keys, both (t, n), and is the same in rows of one key. In each row,
    each of those parts is mixed between the targets by the square root of their ``correlations``.
    """
    values, vectors = np.linalg.eigh(correlations)
    mixing = vectors * np.sqrt(values.clip(0)) @ vectors.T
    normals = [
        rng.normal(size=(count, len(L) + 1)) for L, rng in zip(roots, generators, strict=True)
    ]
    variance = np.array([column_dots(root, root) for root in roots])[:, None]
    errors = np.array([normal[:, :-1] @ root for normal, root in zip(normals, roots, strict=True)])
    errors = np.tensordot(mixing, ratio(errors, np.sqrt(variance)), 1)
    errors *= np.sqrt(ratio(variance, np.tensordot(mixing**2, variance > 0, 1)))
    draw_keys = mix(np.array([normal[:, -1:] for normal in normals]).view(np.uint64))
    for noise, keys in (pair for pair in noises if pair[0].any()):
        unit = np.tensordot(mixing, _keyed_normal(draw_keys ^ keys[:, None]), 1)
        errors, variance = errors + np.sqrt(noise[:, None]) * unit, variance + noise[:, None]
    return ratio(errors, np.sqrt(variance))


def copula_parts(
    loadings: Loadings, outcome: Outcome, n_members: int, kind: Kind
) -> tuple[Predictive, Array, Array, Array]:
    """A target's distribution, and its scores' loadings (k, n), own noise and group's noise (n,).

    To first order a draw is its normal score times c = E[score · value], and under a skewed shape
    c² is well below the variance. For draws to share what totals do, the scores must be that much
    more alike.
    """
    target, noise = Predictive("", loadings.moments, outcome), loadings.moments.noise
    parts, correlation = [loadings.model, loadings.bias], np.array(outcome.correlation)
    if outcome.noise_error:  # moves every log mean μ + σ²/2. A total's loadings, below, hold that.
        parts.append((kind == "confidence") * outcome.noise_error * noise[None] / 2)
    root = np.vstack(parts)
    if kind == "confidence":
        noise = 0 * noise
    elif outcome.extent is not None:  # which format 1 lacks
        rows = UnitLoadings.of(loadings, outcome, n_members)
        slope = (NODES * WEIGHTS) @ target.value_at(NODES[:, None], "prediction")
        shared = sum(column_dots(part, part) for part in (rows.sampling, rows.weight, rows.bias))
        matched = column_dots(root, root) * np.maximum(ratio(slope**2, np.asarray(shared)) - 1, 0)
        noise = np.where(shared > 0, matched, noise)
        correlation = np.minimum(correlation * ratio(rows.noise_variance, slope**2 - shared), 1)
    return target, root, (1 - correlation) * noise, correlation * noise


def group_keys(X: Array, outcome: Outcome) -> Array:
    """A key (n,) that coded rows (n, d) share if they agree in all that describes a group."""
    described = np.column_stack([np.zeros(len(X)), X[:, list(outcome.group_columns)]])
    return row_hashes(described) if outcome.correlation else np.zeros(len(X), dtype=np.uint64)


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
