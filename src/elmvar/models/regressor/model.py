"""`ELMRegressor`'s fitted model for one target: weighted terms, noise, and bias allowance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import mul, or_
from typing import Any, Protocol, Self

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.ridge import Member, stacked
from elmvar.linalg.sketch import SamplingSum, Sketch
from elmvar.models.fitted import NumericModel
from elmvar.neurons.layer import Rows
from elmvar.runtime.backend import (
    Array,
    beside,
    cast,
    column_dots,
    namespace,
    tiles,
    to_host,
    zeros,
)
from elmvar.runtime.hashing import mix, random_signs
from elmvar.runtime.resources import block_rows
from elmvar.terms.categories import CategoryEffects
from elmvar.terms.range_extension import RangeExtension
from elmvar.terms.term import ResidualTerm
from elmvar.uncertainty.distribution import CENTRE_REACH, Outcome
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.held_out import HeldOut
from elmvar.uncertainty.moments import Loadings, Moments, ratio
from elmvar.uncertainty.noise import EnsembleMoments, Mixture, NoiseModel, confidence_variance
from elmvar.uncertainty.recalibration import Bias, TrackRecord
from elmvar.uncertainty.row_shape import RowShape, shape_inputs

_BIAS_PROBES = 128
_NO_NOISE = 0.1  # the share of the scatter, below which it is all called lack of fit
_TILE_NEURONS = 64  # a layer so wide stays in cache, for the rows that are taken at once
_EXACT_ROWS = 2000  # up to which a batch stays in double precision
_ROUNDING = 2e-4  # of a standard deviation, for one term; an answer may move by a thousandth
_FEW_ROWS = 32  # for which the time is Python's, so a term's members run as one


class FeatureSum(Protocol):
    """Something that is summed over the members' whitened features u."""

    def add(self, member: int, cell: int, rows: Rows, whitened: Array, hidden: Array) -> None: ...


@dataclass(frozen=True)
class FittedTerm:
    weight: float  # in the blend
    members: tuple[Member, ...]
    sketches: tuple[Sketch, ...] = ()  # one per member, once the last pass has run
    leverage_weight: float = field(kw_only=True)  # its weight in the blend of leverages
    single = False  # whether it runs in single precision

    @cached_property
    def _stack(self) -> Member | None:
        return stacked(self.members)

    def evaluate(
        self, inputs: Array, first: int, with_leverage: bool, sums: Sequence[FeatureSum] = ()
    ) -> tuple[Array, Array]:
        """The members' predictions (M, n), and the term's part of the blend's leverage (n,).

        Each member's whitened features are added to ``sums``, which number them from ``first``.
        """
        count, n = len(self.members), inputs.shape[1]
        predictions, leverage = zeros((count, n), inputs), zeros((n,), inputs)
        together = n <= _FEW_ROWS and namespace(inputs) is np and not sums
        batches = [self._stack] if together and self._stack else self.members
        for index, member in enumerate(batches):
            span = slice(index, index + count // len(batches))
            for cell, rows in member.layer.split(inputs):
                hidden = member.layer.hidden(inputs[:, rows], cell)
                outputs = cast(member.output_weights[cell], hidden.dtype) @ hidden
                predictions[span, rows] = outputs.reshape(-1, hidden.shape[-1])
                whitened = None
                for total in sums:
                    whitened = member.whiten(hidden, cell) if whitened is None else whitened
                    total.add(first + index, cell, rows, whitened, hidden)
                if with_leverage:
                    leverage[rows] += member.leverage(hidden, cell, whitened)
        return predictions, self.leverage_weight / count * leverage

    def rounding_errors(self, inputs: Array) -> Array:
        """The most that single precision moves a row's share of the mean, and of √leverage."""
        exact, single = (self.evaluate(inputs.astype(kind), 0, True) for kind in ("f8", "f4"))
        moves = self.weight * (exact[0] - single[0]).mean(0), exact[1] ** 0.5 - single[1] ** 0.5
        return np.asarray(np.abs(moves).max(axis=1))


class _SingleTerm(FittedTerm):
    single = True


@dataclass(frozen=True)
class BlendedEnsemble(NumericModel):
    preprocessor: Preprocessor
    terms: tuple[FittedTerm, ...]
    tuned_leverage: float  # added at every row, for what tuning learnt in the members' stead
    design_effect: float  # multiplies the leverage; above 1 where groups of rows share noise
    noise: NoiseModel
    domain: ApplicabilityDomain
    outcome: Outcome
    inflation: float = 1.0  # of the noise and bias variances, from calibration
    residual_terms: tuple[ResidualTerm, ...] = ()
    noise_share: float = 1.0  # of the scatter about the fit; the rest is lack of fit
    row_shape: RowShape | None = None
    weight_unit: float | None = None  # the raw weight of one independent row; format 1 lacks it
    track: TrackRecord | None = None  # of the updates' errors
    # The sampling variance is held within the true function's, so `std` does not wait for it.
    nested_parts: bool = False

    @property
    def scaling(self) -> Scaling:
        return self.preprocessor.scaling

    @cached_property
    def members(self) -> tuple[Member, ...]:  # type: ignore[override]
        return tuple(member for term in self.terms for member in term.members)

    @cached_property
    def member_weights(self) -> list[float]:
        return [term.weight / len(term.members) for term in self.terms for _ in term.members]

    @cached_property
    def _mixture(self) -> Mixture:
        weights = np.array([term.weight for term in self.terms])
        return Mixture.of([len(term.members) for term in self.terms], weights)

    @cached_property
    def floats_per_row(self) -> int:
        return (
            2 * max(member.layer.n_neurons for member in self.members)
            + len(self.scaling.owners())
            + 256
        )

    def member_inputs(self, X: Array) -> Array:
        """Coded rows (n, d) as the members' bases take them."""
        return beside(self.scaling.apply(to_host(X)).inputs, X)

    def mean(self, X: Array) -> Array:
        units = self.preprocessor
        if self.outcome.log_normal:  # whose mean depends on its variance
            centre, *variances = self.standardised_moments(X)
            return self.outcome.mean(units.fitted(centre), *units.scale**2 * np.array(variances))
        return self.outcome.to_units(units.fitted(np.add(*self.centre_parts(X))))

    def centre_parts(self, X: Array) -> tuple[Array, Array]:
        """The members' blend and the residual terms' shift, for a standardised target."""
        host = to_host(X)
        features = self.scaling.apply(host)
        predictions = self._of_terms(beside(features.inputs, X), with_leverage=False)[0]
        centre, shift = self.within_reach(self._mixture.shares @ predictions), np.zeros(len(X))
        for term in self.residual_terms:
            shift += term.shift(host, features, centre + shift)
        return centre, shift

    def centres(self, X: Array) -> Array:
        """Their sum, for any number of rows on the host."""
        step = block_rows(2 * self.floats_per_row)
        blocks = (X[at : at + step] for at in range(0, len(X), step))
        return np.concatenate([np.add(*self.centre_parts(block)) for block in blocks])

    def evaluate(self, X: Array, *sums: FeatureSum) -> tuple[Features, EnsembleMoments]:
        """The members' blend and leverage h at coded rows (n, d), and the residual terms' shifts.

        h = design effect · (Σ_f l_f · mean_m ‖u_fm‖² + tuned leverage), with the terms' leverage
        weights l. Each member's whitened features u are also added to each of ``sums``.
        """
        features = self.scaling.apply(to_host(X))
        predictions, leverage = self._of_terms(beside(features.inputs, X), True, sums)
        leverage = self.design_effect * (leverage + self.tuned_leverage)
        blend = self._mixture.moments(predictions, leverage)
        blend = replace(blend, centre=self.within_reach(blend.centre))
        for residual in self.residual_terms:
            blend = blend.corrected(residual.correction(to_host(X), features, blend.centre))
        return features, blend

    def _of_terms(
        self, inputs: Array, with_leverage: bool, sums: Sequence[FeatureSum] = ()
    ) -> tuple[Array, Array]:
        """Every member's predictions (M, n) and the terms' leverage (n,), on the host."""
        n = inputs.shape[1]
        predictions, leverage = np.empty((len(self.members), n)), np.zeros(n)
        for term, first in zip(self.terms, self._mixture.starts, strict=True):
            own = cast(inputs, namespace(inputs).float32) if term.single else inputs
            for tile in [slice(None)] if sums else tiles(n, _TILE_NEURONS, inputs):
                found = term.evaluate(own[:, tile], int(first), with_leverage, sums)
                outputs, part = to_host(found)
                predictions[first : first + len(outputs), tile] = outputs
                leverage[tile] += part
        return predictions, leverage

    def for_rows(self, count: int) -> "BlendedEnsemble":
        """Rounding could make a flat response go the wrong way, so monotonic models stay exact."""
        return self if count <= _EXACT_ROWS or self.scaling.monotonic else self._in_single_precision

    @cached_property
    def _in_single_precision(self) -> "BlendedEnsemble":
        """For the terms that it barely moves at the landmarks, beside the least noise."""
        inputs = self.scaling.with_ranks(self.domain.landmarks.T)
        std = (self.inflation * self.noise.level) ** 0.5 * np.exp(self.noise.limits[0])
        terms = (
            _SingleTerm(t.weight, t.members, t.sketches, leverage_weight=t.leverage_weight)
            if np.all(to_host(t).rounding_errors(inputs) < [_ROUNDING * std, _ROUNDING])
            else t
            for t in self.terms
        )
        return replace(self, terms=tuple(terms))

    def standardised_moments(self, X: Array) -> tuple[Array, Array, Array]:
        """The centre, the noise and a new observation's variance, for a standardised target."""
        features, blend = self.evaluate(X)
        noise = self.noise_variance(features, blend)
        variance = noise + self.confidence_variance(features, blend, noise)
        return blend.centre, self.noise_share * noise, variance

    def noise_variance(self, features: Features, blend: EnsembleMoments) -> Array:
        return self._noise(features, blend)[0]

    def _noise(self, features: Features, blend: EnsembleMoments) -> tuple[Array, Array]:
        """The variance, and the inputs of the row's shape."""
        inputs = self.noise.inputs(features.inputs, blend.noise_features())
        inputs = inputs.astype(np.float32) if any(t.single for t in self.terms) else inputs
        modelled = self.noise.variance(inputs)
        variance = modelled * blend.noise_factor
        if (measured := blend.measured_noise) is not None:
            variance = np.where(measured > 0, measured, variance)
        variance = self.inflation * (variance + features.gap_noise)
        return variance, shape_inputs(self.noise, inputs, modelled) if self.row_shape else inputs

    def confidence_variance(
        self, features: Features, blend: EnsembleMoments, noise: Array
    ) -> Array:
        """The true function's variance about the centre, (n,), for a standardised target.

        It is c·(min(σ²h + disagreement, 1 + centre²) + residual terms) + novelty, where c is the
        calibration's inflation, and ``noise`` is cσ².
        """
        variance = confidence_variance(blend, noise / self.inflation, self.noise.spread_share)
        if (table := self.outcome.information) is not None:  # limits say less than values do
            variance = variance / np.interp(self.preprocessor.fitted(blend.centre), *table)
        # Between the rows, a loose fit's posterior variance can exceed the error of a constant.
        ignorance = 1 + blend.centre**2
        variance = np.minimum(variance, ignorance) + blend.residual_variance(noise / self.inflation)
        return np.asarray(self.inflation * variance + self.domain.variance(features))

    def moments(self, X: Array) -> Moments:
        sampling = _Sampling(self, X)
        features, blend = self.evaluate(X, sampling)
        return self._counting_kriging(self._moments(features, blend, sampling), blend)[0]

    @property
    def defers_sampling(self) -> bool:
        """Not in a model of format 1, which lacks a `weight_unit`: its intervals need that part."""
        return self.weight_unit is not None

    def interval_moments(self, X: Array) -> Moments:
        return self._moments(*self.evaluate(X), None) if self.defers_sampling else self.moments(X)

    def loadings(self, X: Array) -> Loadings:
        """Each row's variances are those of `moments`; the probes supply the correlations.

        The bias is correlated as its sources are: what the penalty shrank away, the members'
        disagreement, values outside the training data, and the residual terms.
        """
        sampling, shrunk, scale = _Sampling(self, X), _Shrunk(self, X), self.scale
        features, blend = self.evaluate(X, sampling, shrunk)
        moments = self._moments(features, blend, sampling)
        bias = np.vstack(
            [
                to_host(shrunk.responses).T * np.sqrt(moments.noise / self.noise_share) / scale,
                blend.deviations * np.sqrt(self.inflation * self.noise.spread_share),
                np.sqrt(self.domain.effects[:, None] * features.novelty),
                *self._residual_loadings(to_host(X), features, blend, moments.noise / scale**2),
            ]
        )
        probed = _with_variance(to_host(sampling.responses).T.astype(float), moments.sampling)
        model = np.vstack([probed, scale * blend.weight_loadings])
        counted, kriged = self._counting_kriging(moments, blend)
        bias = _with_variance(bias, moments.bias)
        return Loadings(counted, model, bias, kriged if self.residual_terms else None)

    def _counting_kriging(self, moments: Moments, blend: EnsembleMoments) -> tuple[Moments, Array]:
        """With a field's or a forecast's variance as sampling, and the share of the bias it was."""
        noise, variance = moments.noise / self.noise_share, 0 * moments.bias
        for term, correction in zip(self.residual_terms, blend.corrections, strict=True):
            if not isinstance(term, CategoryEffects | RangeExtension):  # which allow for novelty
                variance += self.scale**2 * self.inflation * correction.variance
                variance += noise * correction.leverage
        variance = np.minimum(variance, moments.bias)
        sampling, bias = moments.sampling + variance, moments.bias - variance
        return replace(moments, sampling=sampling, bias=bias), ratio(variance, moments.bias)

    @property
    def scale(self) -> float:
        return self.preprocessor.scale

    @property
    def seems_exact(self) -> bool:
        """Whether the scatter about the fit is lack of fit, with next to no noise."""
        return self.noise_share <= _NO_NOISE

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        terms = self.residual_terms
        signs = {labels[c]: sign for c, sign in enumerate(self.scaling.monotonic) if sign}
        noise = "varying" if self.noise.layers else "constant"
        return {
            **self.outcome.describe(),
            "noise": "none" if self.seems_exact else noise,
            "members": len(self.members),
            **({"monotonic": signs} if signs else {}),
            **self.preprocessor.describe(labels, [c for term in terms for c in term.columns]),
            **{key: part for t in terms for key, part in t.describe(self.scale**2).items()},
        }

    def debiased(self, bias: Bias) -> Self:
        units = self.preprocessor
        units = replace(
            units, offset=bias.offset + bias.gain * units.offset, scale=bias.gain * units.scale
        )
        # The new level's variance is shared by every row, as is that of what tuning learnt.
        noise = self.inflation * self.noise.level * self.scale**2
        leverage = max(self.tuned_leverage, min(bias.variance / noise, 1))
        inflation = self.inflation / bias.gain**2
        return replace(self, preprocessor=units, tuned_leverage=leverage, inflation=inflation)

    def inflated(self, factor: float) -> Self:
        return replace(self, inflation=factor * self.inflation)

    def admitting(self, y: Array) -> Self:
        """The rows' own shapes were learnt under the old limits, and go with them."""
        old, new = self.outcome, self.outcome.admitting(y)
        same = (old.lower, old.upper) == (new.lower, new.upper)
        track = self.track and replace(self.track, outcome=self.track.outcome.admitting(y))
        return replace(self, outcome=new, track=track, row_shape=self.row_shape if same else None)

    def recalibrated(self, held_out: HeldOut) -> Self:
        row_shape = self.row_shape if held_out.row_shape_gain() > 0 else None
        return replace(self, outcome=held_out.outcome, track=None, row_shape=row_shape)

    def _residual_loadings(
        self, X: Array, features: Features, blend: EnsembleMoments, noise: Array
    ) -> Iterator[Array]:
        centre = blend.centre - sum(correction.shift for correction in blend.corrections)
        for term, correction in zip(self.residual_terms, blend.corrections, strict=True):
            variance = self.inflation * correction.variance + noise * correction.leverage
            yield _with_variance(term.loadings(X, features, centre), variance)
            centre = centre + correction.shift

    def within_reach(self, centre: Array) -> Array:
        """The centre, clipped to `CENTRE_REACH` ranges beyond the targets: no row checks more."""
        return centre.clip(*self._reach)

    @cached_property
    def _reach(self) -> Array:
        if self.outcome.extent is None:
            return np.array([-np.inf, np.inf])
        least, most = self.outcome.extent
        ends = np.array([least, most]) + CENTRE_REACH * (most - least) * np.array([-1, 1])
        ends = ends.clip(least**2 / most) if self.outcome.log_normal else ends
        return self.preprocessor.standardise(ends)

    def _moments(
        self, features: Features, blend: EnsembleMoments, total: "_Sampling | None"
    ) -> Moments:
        noise, inputs = self._noise(features, blend)
        sampling = self.noise_share * total.of_noise(noise) if total else 0 * noise
        sampling = reduce(mul, (c.left for c in blend.corrections), sampling)
        weight = blend.weight_variance
        rest = self.confidence_variance(features, blend, noise) - weight
        rest = np.maximum(rest + (1 - self.noise_share) * noise, 0)
        sampling = np.minimum(sampling, rest) if self.nested_parts else sampling
        shape = self.row_shape.at(inputs) if self.row_shape else np.zeros((len(noise), 0))
        if (measured := blend.measured_noise) is not None:  # other rows' errors gave the skew
            even = np.append(self.outcome.prediction_shape.symmetry_shifts(), [0, 0])
            shape = np.where(measured[:, None] > 0, even, shape if self.row_shape else 0)
        return Moments(
            self.preprocessor.fitted(blend.centre),
            sampling=self.scale**2 * sampling,
            weight=self.scale**2 * weight,
            bias=self.scale**2 * np.maximum(rest - sampling, 0),
            noise=self.scale**2 * self.noise_share * noise,
            extrapolating=reduce(
                or_, (c.outside for c in blend.corrections), self.domain.outside(features)
            ),
            replaced=np.zeros(len(noise), dtype=bool),
            shape=shape,
        )


class _Sampling(SamplingSum):
    """The sampling variance z̄ᵀΣz̄ of Guignard, Laib and Kanevski (2020), section 3.

    A kernel's whitened features hold only its leading directions. The rest of its ‖z‖² falls on
    nearby rows, so it is multiplied by the local noise.
    """

    def __init__(self, ensemble: BlendedEnsemble, X: Array) -> None:
        sketches = [sketch for term in ensemble.terms for sketch in term.sketches]
        super().__init__(sketches, ensemble.member_weights, len(X))
        self._ensemble, self._local = ensemble, zeros((len(X),), X)

    def add(self, member: int, cell: int, rows: Rows, whitened: Array, hidden: Array) -> None:
        self.add_whitened(member, cell, rows, whitened)
        fitted = self._ensemble.members[member]
        if (whole := fitted.layer.squared_weights(hidden)) is not None:
            held = cast(fitted.shrinkage[cell], whole.dtype) @ whitened**2
            self._local += self._weights[member] * (whole - held).clip(0, None) ** 0.5

    def of_noise(self, noise: Array) -> Array:
        ensemble = self._ensemble
        shared = self.probed_variance() if ensemble.design_effect > 1 else self.variance()
        level = ensemble.inflation * ensemble.noise.level
        return np.asarray(level * to_host(shared) + noise * to_host(self._local) ** 2)


class _Shrunk:
    """Random probes of the ridge posterior's part that is bias: uᵀ diag(1 − shrinkage) u."""

    def __init__(self, ensemble: BlendedEnsemble, X: Array) -> None:
        self._ensemble, self.responses = ensemble, zeros((len(X), _BIAS_PROBES), X)

    def add(self, member: int, cell: int, rows: Rows, whitened: Array, hidden: Array) -> None:
        shrinkage, like = self._ensemble.members[member].shrinkage[cell], self.responses
        keys = np.arange(len(shrinkage), dtype=np.uint64) + np.uint64(member << 40 | cell << 20)
        signs = cast(beside(random_signs(mix(keys), _BIAS_PROBES), like), like.dtype)
        lost = (1 - shrinkage) * self._ensemble.member_weights[member] / _BIAS_PROBES
        self.responses[rows] += cast(whitened, like.dtype).T @ (lost[:, None] ** 0.5 * signs)


def _with_variance(loadings: Array, variance: Array) -> Array:
    """The columns rescaled so that their squares sum to ``variance``."""
    squares = column_dots(loadings, loadings)
    return np.asarray(loadings * np.sqrt(variance / np.where(squares > 0, squares, 1)))
