"""A prediction with its uncertainty."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from elmvar.checks import check_choice, check_probability
from elmvar.linalg.backend import Array
from elmvar.uncertainty.distribution import ErrorShape, Outcome, bounded_exp
from elmvar.uncertainty.moments import Moments

__all__ = ["Prediction"]

Kind: TypeAlias = Literal["prediction", "confidence"]
KINDS = ("prediction", "confidence")

_VALUES = (
    "mean",
    "sampling_variance",
    "weight_variance",
    "model_variance",
    "bias_variance",
    "noise_variance",
    "std",
)


@dataclass(frozen=True)
class _Target:
    """One target's distribution at some rows."""

    name: str
    moments: Moments
    outcome: Outcome

    def law(self, kind: Kind) -> tuple[Array, Array, ErrorShape]:
        """Centre, scale and shape, on the fitted scale."""
        moments, outcome = self.moments, self.outcome
        variance = moments.sampling + moments.weight + moments.bias
        if kind == "prediction":
            return moments.centre, np.sqrt(variance + moments.noise), outcome.prediction_shape
        centre = outcome.true_centre(moments.centre, moments.noise)
        return centre, np.sqrt(variance), outcome.confidence_shape

    def value_at(self, score: Array, kind: Kind) -> Array:
        centre, scale, shape = self.law(kind)
        fitted = centre + scale * shape.error_at(score)
        if kind == "prediction":
            low, high = self.outcome.free_scores(centre, self.moments.noise, scale**2)
            fitted = np.where(score < low, -np.inf, np.where(score > high, np.inf, fitted))
        return self.outcome.to_units(fitted)

    def exceedance(self, threshold: Array, kind: Kind) -> Array:
        outcome, (centre, scale, shape) = self.outcome, self.law(kind)
        if kind == "prediction" and outcome.whole:  # a count is above 2 when it is above 2.5
            threshold = np.floor(threshold) + 0.5
        gap = outcome.from_units(threshold) - centre
        with np.errstate(divide="ignore", invalid="ignore"):
            score = shape.score_at(gap / scale)
        if kind == "prediction":
            free = outcome.free_scores(centre, self.moments.noise, scale**2)
            score = np.where(np.isinf(gap), score, np.clip(score, *free))
        return np.where(scale > 0, ndtr(-score), gap < 0)

    def values(self) -> tuple[Array, ...]:
        """The arrays that ``_VALUES`` names, in the target's units."""
        moments, outcome = self.moments, self.outcome
        mean = outcome.to_units(outcome.true_centre(moments.centre, moments.noise))
        parts = [moments.sampling, moments.weight, moments.bias, moments.noise]
        if outcome.log:
            # The model's parts by the delta method; the rest makes up the variance of exp(error).
            spread = outcome.log_mean(4 * moments.noise) - 2 * outcome.log_mean(moments.noise)
            scatter, model = bounded_exp(spread.clip(0)), moments.sampling + moments.weight
            bias = np.maximum(scatter * (bounded_exp(model + moments.bias) - 1) - model, 0)
            parts = [mean**2 * part for part in (*parts[:2], bias, scatter - 1)]
        sampling, weight, bias, noise = parts
        model = sampling + weight
        return mean, sampling, weight, model, bias, noise, np.sqrt(model + bias + noise)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Arrays shaped like ``y``, in the target's units. Models make these; you do not.

    ``kind="prediction"`` asks about a new observation, and ``kind="confidence"`` about the true
    function behind the observations.

    Attributes
    ----------
    mean : the ensemble's prediction.
    sampling_variance : from noise in the training targets. More data shrinks it.
    weight_variance : from the random hidden layers. More members shrink it.
    model_variance : the sum of those two, which is the variance paper's quantity.
    bias_variance : allowance for smoothing bias; zero in `ClassicELM`.
    noise_variance : scatter of a new observation about the true function.
    std : of a new observation, with everything included.
    extrapolating : one flag per row, true where the row is unlike the training rows.
    labels : the groups' names, in a prediction of totals by group; otherwise None.
    """

    mean: Array
    sampling_variance: Array
    weight_variance: Array
    model_variance: Array
    bias_variance: Array
    noise_variance: Array
    std: Array
    extrapolating: Array
    labels: Array | None
    _targets: tuple[_Target, ...] = field(repr=False)

    @classmethod
    def _of(
        cls, targets: Sequence[_Target], flat: bool, labels: Array | None = None
    ) -> "Prediction":
        """``flat`` gives arrays of shape (n,) for the only target."""
        values = zip(*(target.values() for target in targets), strict=True)
        arrays = [parts[0] if flat else np.column_stack(parts) for parts in values]
        return cls(
            **dict(zip(_VALUES, arrays, strict=True)),
            extrapolating=np.any([target.moments.extrapolating for target in targets], axis=0),
            labels=labels,
            _targets=tuple(targets),
        )

    def interval(self, level: float = 0.9, kind: Kind = "prediction") -> tuple[Array, Array]:
        """Lower and upper bounds that leave out (1 − level) / 2 on each side."""
        tail = (1 - check_probability("level", level)) / 2
        self._warn_if_unsupported(tail, f"level {level:g}")
        return self._at_score(ndtri(tail), kind), self._at_score(-ndtri(tail), kind)

    def quantile(self, q: ArrayLike, kind: Kind = "prediction") -> Array:
        """The value not exceeded with probability ``q``. Several ``q`` add a first axis."""
        wanted = np.asarray(q)
        if wanted.ndim > 1 or not wanted.size:
            raise ValueError(f"q must be a number or a list of numbers, not {q!r}.")
        shares = np.array([check_probability("q", share) for share in wanted.ravel().tolist()])
        for share in shares:
            self._warn_if_unsupported(min(share, 1 - share), f"the {share:g} quantile")
        values = [self._at_score(ndtri(share), kind) for share in shares]
        return self._stacked(values) if wanted.ndim else values[0]

    def exceedance(self, threshold: ArrayLike, kind: Kind = "prediction") -> Array:
        """The probability of a value above ``threshold``, which broadcasts against ``mean``."""
        check_choice("kind", kind, KINDS)
        limits = np.asarray(threshold, dtype=float)
        if np.isnan(limits).any():
            raise ValueError("threshold must not be NaN.")
        try:
            limits = np.broadcast_to(limits, self.mean.shape)
        except ValueError:
            raise ValueError(
                f"threshold has shape {limits.shape}. Give one number, or an array that "
                f"broadcasts to {self.mean.shape}."
            ) from None
        columns = limits.reshape(len(limits), len(self._targets))
        return self._each(lambda index, target: target.exceedance(columns[:, index], kind))

    def to_frame(self) -> Any:
        """The arrays as columns: a pandas frame if pandas is installed, otherwise polars.

        With several targets, each column's name starts with its target's.
        """
        columns = {} if self.labels is None else {"label": self.labels}
        for target in self._targets:
            prefix = f"{target.name}_" if len(self._targets) > 1 else ""
            columns |= {prefix + n: v for n, v in zip(_VALUES, target.values(), strict=True)}
        columns["extrapolating"] = self.extrapolating
        if find_spec("pandas"):
            return nw.from_dict(columns, backend="pandas").to_native()
        return nw.from_dict(columns, backend="polars").to_native()

    def _stacked(self, values: list[Array]) -> Array:
        return np.stack(values)

    def _at_score(self, score: Any, kind: Kind) -> Array:
        """The quantile at a normal score."""
        check_choice("kind", kind, KINDS)
        return self._each(lambda _, target: target.value_at(np.asarray(score), kind))

    def _each(self, compute: Callable[[int, _Target], Array]) -> Array:
        columns = [compute(index, target) for index, target in enumerate(self._targets)]
        return np.column_stack(columns).reshape(self.mean.shape)

    def _warn_if_unsupported(self, tail: float, asked: str) -> None:
        evidence = min(target.outcome.evidence for target in self._targets)
        if 2 * tail * (evidence + 1) < 1 - 1e-9:
            warnings.warn(
                f"So few independent training rows ({evidence:.0f}) cannot support {asked}: that "
                f"takes at least {np.ceil(0.5 / tail - 1 - 1e-9):.0f}. The bounds rest on an "
                "assumed shape of the tails.",
                stacklevel=3,
            )
