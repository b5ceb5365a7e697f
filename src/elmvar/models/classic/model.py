"""A fitted ensemble of the papers: its prediction and the variance of that prediction."""

from dataclasses import dataclass, replace
from typing import Any, Self

from elmvar.linalg.factors import Triangle
from elmvar.linalg.quadratic import QuadraticForm, TriangularForm
from elmvar.linalg.ridge import Member
from elmvar.models.classic.variance import FORMS, spans, stack, weight_variance
from elmvar.models.fitted import NumericModel
from elmvar.neurons.layer import Layer, with_ones
from elmvar.runtime.backend import Array, HostOnly, cast, column_dots, namespace, zeros
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.moments import Loadings, Moments
from elmvar.uncertainty.recalibration import NO_BIAS, Bias


@dataclass(frozen=True)
class SamplingVariance:
    """The matrices of one form, in the target's units. A block of one dimension is a diagonal."""

    form: str
    pairs: QuadraticForm | TriangularForm  # C; a semidefinite form always has eigenpairs
    diagonal: tuple[Array, ...]  # its blocks C_mm
    own: tuple[Array, ...]  # S1's blocks, for forms that use them or can go negative
    noise: float  # σ²
    tolerance: float  # relative error allowed in a standard deviation

    def scaled(self, factor: float) -> "SamplingVariance":
        return replace(
            self,
            pairs=self.pairs.scaled(factor),
            diagonal=tuple(factor * block for block in self.diagonal),
            own=tuple(factor * block for block in self.own),
            noise=factor * self.noise,
        )


@dataclass(frozen=True)
class ClassicHistory(HostOnly):
    """What an update needs of the rows that were learnt, beside the members and their variance."""

    factors: tuple[Triangle, ...]  # of each member's [H, y]
    n_rows: int
    form: str
    noise: float = 0.0  # σ² as it was fitted, before any recalibration
    residual_squares: float = 0.0  # ‖r̄‖²
    held_out_squares: float | None = None  # None when no pass computed leave-one-out residuals
    unscaled: QuadraticForm | None = None  # QᵀQ, while the rows have shown no noise to scale it by


@dataclass(frozen=True)
class ClassicEnsemble(NumericModel):
    """One target's members. ``variance`` is None when no residual degrees of freedom are left."""

    members: tuple[Member, ...]
    variance: SamplingVariance | None
    lowest: Array  # each input's training range, (d,)
    highest: Array
    outcome: Outcome
    history: ClassicHistory | None = None  # a format 1 model has none
    bias: Bias = NO_BIAS
    alpha: float = 0.0  # the ridge penalty

    @property
    def floats_per_row(self) -> int:
        return sum(member.rank for member in self.members) + 3 * self.members[0].layer.n_neurons

    def mean(self, X: Array) -> Array:
        inputs = with_ones(X)
        predictions = [member.predict(inputs) for member in self.members]
        return self.bias.corrected(namespace(X).stack(predictions).mean(0))

    def moments(self, X: Array) -> Moments:
        return self._moments(X, *self._stack(X))

    def terms(self, X: Array) -> tuple[Array, Array, Array]:
        """Equation (2)'s terms: within members, between members, and from the random weights."""
        variance, count = self._variance(), len(self.members)
        features, predictions = self._stack(X)
        moments = self._moments(X, features, predictions)
        form = FORMS[variance.form]
        blocks = variance.own if form.member_noise else variance.diagonal
        within = self._block_sum(blocks, features) / count**2
        if form.pairs == "all":
            between = moments.sampling - within
        elif form.pairs == "different":
            between = moments.sampling * (count - 1) / count
        else:
            between = self._different_sum(features) / count**2
        return within, between, moments.sampling + moments.weight - within - between

    def loadings(self, X: Array) -> Loadings:
        xp, variance, count = namespace(X), self._variance(), len(self.members)
        form = FORMS[variance.form]
        if not (form.semidefinite and isinstance(variance.pairs, QuadraticForm)):
            usable = ", ".join(repr(name) for name, other in FORMS.items() if other.semidefinite)
            raise ValueError(
                f"variance={variance.form!r} is not positive semidefinite, so it gives no "
                f"covariance between rows. Fit with one of {usable}."
            )
        features, predictions = self._stack(X)
        moments = self._moments(X, features, predictions)
        if form.pairs == "same":
            roots = [
                _root(block) @ cast(features[span], block.dtype) / count**0.5
                for block, span in zip(variance.own, spans(self.members), strict=True)
            ]
        else:
            roots = [variance.pairs.root(features) / count]
        spread = (predictions - moments.centre) / (count * max(count - 1, 1)) ** 0.5
        shared = moments.bias[None][: int(self.bias.variance > 0)] ** 0.5
        return Loadings(moments, xp.concat([*roots, spread]), shared)

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        layer = self.members[0].layer
        assert isinstance(layer, Layer)
        return {
            "members": len(self.members),
            "neurons": layer.n_neurons,
            "activation": ", ".join(name for name, _ in layer.activations),
            "alpha": self.alpha,
        }

    def try_out(self, X: Array) -> None:
        self.mean(X)
        if self.variance:
            super().try_out(X)

    def debiased(self, bias: Bias) -> Self:
        return replace(self, bias=bias.after(self.bias))

    def inflated(self, factor: float) -> Self:
        return replace(self, variance=self._variance().scaled(factor))

    def _variance(self) -> SamplingVariance:
        if self.variance is None:
            raise ValueError(
                "The members pass through every training row, so no residual is left to estimate "
                "a variance from. Lower n_neurons, or set alpha above 0."
            )
        return self.variance

    def _stack(self, X: Array) -> tuple[Array, Array]:
        features, predictions = stack(self.members, with_ones(X), self._variance().pairs.dtype)
        return features, self.bias.corrected(predictions)

    def _moments(self, X: Array, features: Array, predictions: Array) -> Moments:
        variance, count = self._variance(), len(self.members)
        form, nothing = FORMS[variance.form], zeros((len(X),), X)
        if form.pairs == "same":
            sampling = self._block_sum(variance.own, features) / count
        elif form.pairs == "different":
            sampling = self._different_sum(features) / (count * (count - 1))
        elif count == 1:
            sampling = self._block_sum(variance.diagonal, features)
        else:
            sampling = variance.pairs.evaluate(features, nothing, variance.tolerance) / count**2
        replaced = (sampling < 0) & (not form.semidefinite)
        if replaced.any():  # clipping to zero would give a confident wrong interval
            sampling[replaced] = self._block_sum(variance.own, features[:, replaced]) / count
        outside: Any = (self.lowest > X) | (self.highest < X)
        return Moments(
            centre=predictions.mean(0),
            sampling=sampling.clip(0, None),  # what is left below zero is rounding
            weight=weight_variance(predictions),
            bias=nothing + self.bias.variance,
            noise=nothing + variance.noise,
            extrapolating=outside.any(1),
            replaced=replaced,
        )

    def _different_sum(self, features: Array) -> Array:
        """The sum of u_mᵀ C_ml u_l over m ≠ l."""
        variance = self._variance()
        same = self._block_sum(variance.diagonal, features)
        if len(self.members) == 1:
            return 0 * same
        different: Array = variance.pairs.evaluate(features, same, variance.tolerance) - same
        return different

    def _block_sum(self, blocks: tuple[Array, ...], features: Array) -> Array:
        """The sum of u_mᵀ B_m u_m over the members."""
        total = zeros((features.shape[1],), blocks[0])
        for block, span in zip(blocks, spans(self.members), strict=True):
            own = cast(features[span], block.dtype)
            total += block @ own**2 if block.ndim == 1 else column_dots(own, block @ own)
        return total


def _root(block: Array) -> Array:
    """The symmetric one. Libraries differ in their eigenvectors' signs, and so would draws."""
    values, vectors = namespace(block).linalg.eigh(block)
    root: Array = (vectors * values.clip(0, None) ** 0.5) @ vectors.T
    return root
