"""How far a new observation strays from the ensemble, and how much of that a group shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import mul

import numpy as np
from scipy.sparse import csr_array

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import RANK_SPAN
from elmvar.linalg.ridge import Member
from elmvar.neurons.layer import Layer
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.hashing import random_signs, row_hashes
from elmvar.uncertainty.moments import Correction

TINY = 1e-24  # a variance below this, for a target of unit variance, is rounding error


@dataclass(frozen=True)
class EnsembleMoments:
    """What the members say at some rows: arrays of shape (n,), for a standardised target."""

    centre: Array
    leverage: Array  # the members' mean ‖u‖²: ridge posterior variance per unit of noise
    deviations: Array  # (M, n), whose squares sum to the members' whole spread
    weight_loadings: Array  # (M, n), whose squares sum to the weight variance
    corrections: tuple[Correction, ...] = ()  # by the residual terms, and counted in the centre

    @staticmethod
    def of(by_term: Sequence[Array], leverage: Array, weights: Array) -> "EnsembleMoments":
        """From each term's predictions (M_f, n), and its weight c_f."""
        mixture = Mixture.of([len(members) for members in by_term], weights)
        return mixture.moments(np.concatenate(by_term), leverage)

    def corrected(self, correction: Correction) -> "EnsembleMoments":
        left, earlier = correction.left, self.corrections
        if correction.noise is not None:  # where it answers alone, no other variance counts
            left = 1.0 * (correction.noise == 0)
            earlier = tuple(
                replace(c, variance=left * c.variance, leverage=left * c.leverage) for c in earlier
            )
        return EnsembleMoments(
            self.centre + correction.shift,
            self.leverage * left,
            self.deviations * left**0.5,
            self.weight_loadings * left**0.5,
            (*earlier, correction),
        )

    @property
    def measured_noise(self) -> Array | None:
        """`Correction.noise`, which at most one residual term gives."""
        return next((c.noise for c in self.corrections if c.noise is not None), None)

    @property
    def noise_factor(self) -> Array:
        return np.asarray(reduce(mul, (c.noise_factor for c in self.corrections), 1.0))

    def residual_variance(self, noise: Array | float) -> Array:
        """Σ (variance + noise·leverage) over the residual terms: their true values' variance."""
        return np.asarray(sum(c.variance + noise * c.leverage for c in self.corrections))

    @cached_property
    def spread(self) -> Array:
        return np.asarray((self.deviations**2).sum(axis=0))

    @cached_property
    def weight_variance(self) -> Array:
        """Σ_f c_f² · (sample variance within f) / M_f."""
        return np.asarray((self.weight_loadings**2).sum(axis=0))

    def noise_features(self) -> Array:
        """What the ensemble itself suggests about the size of its error, (3, n)."""
        leverage = self.leverage + sum(correction.leverage for correction in self.corrections)
        return np.array([self.centre, np.log(leverage + TINY), np.log(self.spread + TINY)])


@dataclass(frozen=True)
class Mixture:
    """How the predictions of M members in F terms give their `EnsembleMoments`."""

    shares: Array  # (M,) of the centre
    terms: Array  # (M,) the term that each member is of
    starts: Array  # (F,) each term's first member
    sizes: Array  # (F, 1)
    within: Array  # (M, 1) c_f / √(M_f (M_f − 1))

    @staticmethod
    def of(sizes: Sequence[int], weights: Array) -> "Mixture":
        counts, terms = np.array(sizes), np.repeat(np.arange(len(sizes)), sizes)
        within = weights / np.sqrt(counts * np.maximum(counts - 1, 1))
        starts = np.cumsum(counts) - counts
        return Mixture(
            (weights / counts)[terms], terms, starts, counts[:, None], within[terms, None]
        )

    def moments(self, predictions: Array, leverage: Array) -> EnsembleMoments:
        """From the members' predictions f_m (M, n): the centre is Σ s_m·f_m, for the shares s_m.

        The spread is Σ s_m·(f_m − centre)². The weight variance is σ̂²_f/M of Guignard, Laib and
        Kanevski (2020, section 3) within each term, times the square of the term's weight.
        """
        centre, means = (
            self.shares @ predictions,
            np.add.reduceat(predictions, self.starts) / self.sizes,
        )
        deviations = np.sqrt(self.shares)[:, None] * (predictions - centre)
        return EnsembleMoments(
            centre, leverage, deviations, self.within * (predictions - means[self.terms])
        )


@dataclass(frozen=True)
class NoiseModel(HostOnly):
    """Small ELMs for the log of the noise's standard deviation. With none, it is constant."""

    layers: tuple[Layer, ...]
    output_weights: tuple[Array, ...]  # each (cells, N)
    level: float  # the noise variance where the ELMs give zero
    limits: Array  # (2,) their range over the training rows
    feature_knots: Array  # (3, knots) quantiles of the noise features, which the ELMs take by rank
    spread_share: float  # of the members' spread that counts as error

    @cached_property
    def _ranks(self) -> Array:
        return np.linspace(-RANK_SPAN / 2, RANK_SPAN / 2, self.feature_knots.shape[1])

    def inputs(self, features: Array, noise_features: Array) -> Array:
        """The noise features (3, n) by rank, stacked on the members' features (d + 1, n)."""
        ranks = self._ranks
        pairs = zip(noise_features, self.feature_knots, strict=True)
        return np.concatenate([[np.interp(at, knots, ranks) for at, knots in pairs], features])

    def variance(self, inputs: Array) -> Array:
        """level·exp(2η), (n,), where η is the ELMs' mean output, held within its limits."""
        total = np.zeros(inputs.shape[1])
        for layer, weights in zip(self.layers, self.output_weights, strict=True):
            total += layer.output(weights, inputs) / len(self.layers)
        return np.asarray(self.level * np.exp(2 * total.clip(*self.limits)))


def confidence_variance(moments: EnsembleMoments, noise: Array, spread_share: float) -> Array:
    """noise·leverage + weight variance + share·spread: the true function's variance, (n,).

    The first part is the ridge posterior's. It holds the sampling variance, and the squared bias
    that the penalty is expected to cause (Wahba, 1983).
    """
    disagreement = moments.weight_variance + spread_share * moments.spread
    return np.asarray(noise * moments.leverage + disagreement)


@dataclass(frozen=True)
class SharedNoise:
    correlation: float = 0.0  # between the noise of two rows in one group
    design_effect: float = 1.0  # what that multiplies a typical prediction's variance by

    @staticmethod
    def of(
        rows: SampledRows,
        errors: Array,
        members: Sequence[Member],
        weights: Array,
        inputs: Array,
        sampled_share: float,
    ) -> "SharedNoise":
        """ρ = mean(eᵢeⱼ over pairs in a group) / mean(e²), and the design effect 1 + ρ·overlap.

        The overlap is Σ uᵢᵀuⱼ over those pairs, divided by Σ uᵢᵀuᵢ, for whitened features u. For a
        plain mean of groups of m rows it is m − 1, as in Kish (1965). ``errors`` (n,) are held out,
        and ``members`` has one member of each term, with the terms' ``weights``.
        """
        if rows.groups is None:
            return SharedNoise()
        group = np.unique(rows.groups, return_inverse=True)[1]

        def over_pairs(values: Array, part: slice | Array = slice(None)) -> tuple[float, float]:
            """The weighted sums of v_iᵀv_j over two rows of one group, and over i = j."""
            weight, size = rows.weight[part], values.shape[1]
            sums = csr_array((weight, (group[part], np.arange(size)))) @ values.T
            same = float(np.sum(values**2, axis=0) @ (weight * rows.held[part]))
            return float(np.sum(sums**2)) - same, same

        n_pairs = over_pairs(np.ones((1, len(rows))))[0]
        if n_pairs < 1e-6 or not errors.any():
            return SharedNoise()
        correlation = over_pairs(errors[None])[0] / (n_pairs * float(rows.mean(errors**2)))
        correlation = float(np.clip(correlation, 0, 1))
        # Rows of one group add to a prediction's variance as far as they bear on it alike.
        overlaps = []
        for member in members:
            sums = [over_pairs(whitened, part) for _, part, _, whitened in member.by_cell(inputs)]
            different, same = np.sum(sums, axis=0)
            overlaps.append(max(different, 0) / (same * sampled_share))
        return SharedNoise(correlation, 1 + correlation * float(weights @ overlaps))


def correlated_probes(rows: Array, groups: Array, correlation: float, count: int) -> Array:
    """Probes (n, count) of unit variance, with that correlation between the rows of a group."""
    separate, shared = (
        random_signs(row_hashes(*keys), count) for keys in ((rows, groups), (groups,))
    )
    return np.asarray((1 - correlation) ** 0.5 * separate + correlation**0.5 * shared)
