"""A prediction with its uncertainty."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from elmvar.checks import check_choice, check_probability
from elmvar.runtime.backend import Array
from elmvar.uncertainty.predictive import Kind as Kind
from elmvar.uncertainty.predictive import Predictive

__all__ = ["Prediction"]

KINDS = ("prediction", "confidence")

VALUES = (
    "mean",
    "sampling_variance",
    "weight_variance",
    "model_variance",
    "bias_variance",
    "noise_variance",
    "std",
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Arrays shaped like ``y``, in the target's units. Models make these; you do not.

    ``kind="prediction"`` asks about a new observation, and ``kind="confidence"`` about the true
    function behind the observations.

    Attributes
    ----------
    mean : ndarray of shape (n,) or (n, targets)
        The ensemble's prediction.
    sampling_variance : ndarray
        From noise in the training targets. More data shrinks it.
    weight_variance : ndarray
        From the random hidden layers. More members shrink it.
    model_variance : ndarray
        The sum of those two, which is the variance paper's quantity.
    bias_variance : ndarray
        An allowance for the rest of the error in the true function; zero in `ClassicELM`.
    noise_variance : ndarray
        The scatter of a new observation about the true function.
    std : ndarray
        Of a new observation, with everything included.
    extrapolating : ndarray of shape (n,)
        True where the row is unlike the training rows.
    labels : ndarray or None
        The groups' names, in a prediction of totals by group.

    References
    ----------
    F. Guignard, M. Laib and M. Kanevski, "Model variance for Extreme Learning Machine", ESANN 2020.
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
    _targets: tuple[Predictive, ...] = field(repr=False)

    @classmethod
    def _of(
        cls,
        targets: Sequence[Predictive],
        flat: bool,
        labels: Array | None = None,
        in_parts: Callable[[], Sequence[Predictive]] | None = None,
    ) -> "Prediction":
        """``flat`` gives arrays of shape (n,) for the only target.

        With ``in_parts``, the ``targets`` serve only for new observations, and the variance's parts
        are computed when one is first asked for.
        """
        made = object.__new__(cls)
        state = made.__dict__  # the dataclass is frozen
        if in_parts:
            state["mean"] = _joined([target.mean() for target in targets], flat)
        else:
            state.update(_values(targets, flat))
        extrapolating = np.any([target.moments.extrapolating for target in targets], axis=0)
        state.update(extrapolating=extrapolating, labels=labels, _targets=tuple(targets))
        state.update({"_in_parts": in_parts} if in_parts else {"_whole": tuple(targets)})
        return made

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        if name in (*VALUES, "_whole") and (in_parts := state.get("_in_parts")):
            whole = tuple(in_parts())
            state.update(_values(whole, self.mean.ndim == 1) | state, _whole=whole, _in_parts=None)
        if name in state:
            return state[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        self.std  # noqa: B018  (or the model would travel with it)
        return self.__dict__

    def interval(self, level: float = 0.9, kind: Kind = "prediction") -> tuple[Array, Array]:
        """Bounds that leave out (1 − level) / 2 on each side.

        Parameters
        ----------
        level : float
            The share that the intervals should hold, between 0 and 1.
        kind : {"prediction", "confidence"}
            Of a new observation, or of the true function.

        Returns
        -------
        lower, upper : ndarrays shaped like mean
            The bounds, which belong to the interval.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> found = model.predict_distribution([[1.5], [4.7]])
        >>> lower, upper = found.interval(0.9)
        >>> (lower > 0).tolist(), (upper < 0).tolist()
        ([True, False], [False, True])
        """
        tail = (1 - check_probability("level", level)) / 2
        self._warn_if_unsupported(tail, f"level {level:g}")
        return self._at_score(ndtri(tail), kind), self._at_score(-ndtri(tail), kind)

    def quantile(self, q: ArrayLike, kind: Kind = "prediction") -> Array:
        """The value not exceeded with probability ``q``. Quantiles never cross.

        Parameters
        ----------
        q : float or list of floats
            Probabilities, between 0 and 1.
        kind : {"prediction", "confidence"}
            Of a new observation, or of the true function.

        Returns
        -------
        ndarray shaped like mean
            A list of ``q`` adds a first axis.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> found = model.predict_distribution([[1.5], [4.7]])
        >>> found.quantile([0.1, 0.5, 0.9]).shape
        (3, 2)
        """
        wanted = np.asarray(q)
        if wanted.ndim > 1 or not wanted.size:
            raise ValueError(f"q must be a number or a list of numbers, not {q!r}.")
        shares = np.array([check_probability("q", share) for share in wanted.ravel().tolist()])
        for share in shares:
            self._warn_if_unsupported(min(share, 1 - share), f"the {share:g} quantile")
        values = [self._at_score(ndtri(share), kind) for share in shares]
        return self._stacked(values) if wanted.ndim else values[0]

    def exceedance(self, threshold: ArrayLike, kind: Kind = "prediction") -> Array:
        """The probability of a value above ``threshold``.

        Parameters
        ----------
        threshold : float or array
            In the target's units. It broadcasts against ``mean``.
        kind : {"prediction", "confidence"}
            Of a new observation, or of the true function.

        Returns
        -------
        ndarray shaped like mean
            Probabilities. A value equal to the threshold is not above it.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> found = model.predict_distribution([[1.5], [4.7]])
        >>> found.exceedance(0).round(1)
        array([1., 0.])
        """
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
        return self._each(lambda index, target: target.exceedance(columns[:, index], kind), kind)

    def to_frame(self) -> Any:
        """The arrays as the columns of a frame.

        Returns
        -------
        DataFrame
            Of pandas if that is installed, and otherwise of polars. With several targets, each
            column's name starts with its target's.

        Examples
        --------
        >>> from elmvar import ClassicELM, datasets
        >>> data = datasets.experiment_a(random_state=0)
        >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
        >>> found = model.predict_distribution([[1.5], [4.7]])
        >>> list(found.to_frame().columns)[:2]
        ['mean', 'sampling_variance']
        """
        columns = {} if self.labels is None else {"label": self.labels}
        for target in self._whole:
            prefix = f"{target.name}_" if len(self._targets) > 1 else ""
            columns |= {prefix + n: v for n, v in zip(VALUES, target.values(), strict=True)}
        columns["extrapolating"] = self.extrapolating
        if find_spec("pandas"):
            return nw.from_dict(columns, backend="pandas").to_native()
        return nw.from_dict(columns, backend="polars").to_native()

    def _stacked(self, values: list[Array]) -> Array:
        return np.stack(values)

    def _at_score(self, score: Any, kind: Kind) -> Array:
        """The quantile at a normal score."""
        check_choice("kind", kind, KINDS)
        return self._each(lambda _, target: target.value_at(np.asarray(score), kind), kind)

    def _each(self, compute: Callable[[int, Predictive], Array], kind: Kind) -> Array:
        targets = self._targets if kind == "prediction" else self._whole
        columns = [compute(index, target) for index, target in enumerate(targets)]
        return _joined(columns, self.mean.ndim == 1)

    def _warn_if_unsupported(self, tail: float, asked: str) -> None:
        effective_n = min(target.outcome.effective_n for target in self._targets)
        if 2 * tail * (effective_n + 1) < 1 - 1e-9:
            warnings.warn(
                f"So few independent training rows ({effective_n:.0f}) cannot support {asked}: "
                f"that takes at least {np.ceil(0.5 / tail - 1 - 1e-9):.0f}. The bounds rest on "
                "an assumed shape of the tails.",
                stacklevel=3,
            )


def _values(targets: Sequence[Predictive], flat: bool) -> dict[str, Array]:
    values = zip(*(target.values() for target in targets), strict=True)
    return {name: _joined(parts, flat) for name, parts in zip(VALUES, values, strict=True)}


def _joined(columns: Sequence[Array], flat: bool) -> Array:
    return columns[0] if flat else np.column_stack(columns)
