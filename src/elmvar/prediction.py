"""A prediction with its uncertainty."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from html import escape
from importlib.util import find_spec
from operator import or_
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

KINDS: tuple[Kind, ...] = ("prediction", "confidence")

VALUES = (
    "mean",
    "sampling_variance",
    "weight_variance",
    "model_variance",
    "bias_variance",
    "noise_variance",
    "std",
)
_SUMS = ("std", "noise_variance", "_error_variance")  # which need no second pass over the rows
_END_ROWS = 5  # that are printed from each end


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Arrays shaped like ``y``, in the target's units. Models make these; you do not.

    ``kind="prediction"`` asks about a new observation, and ``kind="confidence"`` about the true
    function behind the observations.

    Attributes
    ----------
    mean : ndarray of shape (n,) or (n, targets)
        The ensemble's prediction.
    sampling_variance : ndarray
        From noise in the training targets, and the error of kriging or of a forecast.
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
    model_std, noise_std : ndarray
        Of the true function, bias included, and of the noise. Their squares sum to that of ``std``.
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
    _targets: tuple[Predictive, ...]

    @classmethod
    def _of(
        cls,
        targets: Sequence[Predictive],
        flat: bool,
        labels: Array | None = None,
        in_parts: Callable[[], Sequence[Predictive]] | None = None,
        nested: bool = True,
    ) -> "Prediction":
        """``flat`` gives arrays of shape (n,) for the only target.

        With ``in_parts``, the ``targets`` lack the sampling variance, which is computed on demand.
        Unless that is ``nested`` within their bias, the standard deviations wait for it too.
        """
        made = object.__new__(cls)
        outside = reduce(or_, (target.moments.extrapolating for target in targets))
        mean = _joined([target.mean() for target in targets], flat)
        vars(made).update(mean=mean, extrapolating=outside, labels=labels)  # the class is frozen
        vars(made).update(_targets=tuple(targets), _in_parts=in_parts, _nested=nested)
        return made

    @cached_property
    def _split(self) -> Sequence[Predictive]:
        in_parts = vars(self)["_in_parts"]
        parts, vars(self)["_in_parts"] = in_parts() if in_parts else self._targets, None
        return parts

    @property
    def _whole(self) -> Sequence[Predictive]:
        """The targets, with all of the true function's variance."""
        return self._targets if vars(self)["_nested"] else self._split

    def __getattr__(self, name: str) -> Any:
        state = vars(self)
        if name in _SUMS and "mean" in state:
            sums = _values(self._whole, self.mean.ndim == 1)
            sums["_error_variance"] = sums["model_variance"] + sums["bias_variance"]
            state.update({key: sums[key] for key in _SUMS})
        elif name in VALUES and "mean" in state:
            parts = _values(self._split, self.mean.ndim == 1)
            state.update({key: parts[key] for key in VALUES if key not in ("mean", *_SUMS)})
        if name in state:
            return state[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        self._split  # noqa: B018  (or the model would travel with it)
        return self.__dict__

    def _indexed(self, index: Any) -> "Prediction":
        """With the row labels of a pandas input."""
        self.__dict__["_index"] = index
        return self

    @property
    def model_std(self) -> Array:
        """The standard deviation of all the error that is not noise."""
        return np.asarray(self._error_variance**0.5)

    @property
    def noise_std(self) -> Array:
        """The standard deviation of a new observation about the true function."""
        return self.noise_variance**0.5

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

    def to_frame(self, level: float = 0.9) -> Any:
        """The arrays as the columns of a frame, and the interval as ``lower`` and ``upper``.

        Parameters
        ----------
        level : float
            The share of new observations that the intervals should hold.

        Returns
        -------
        DataFrame
            Of pandas if that is installed, and otherwise of polars. It has the index of a pandas
            input. With several targets, each column's name starts with its target's.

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
        columns |= self._columns({name: getattr(self, name) for name in VALUES})
        columns["extrapolating"] = self.extrapolating
        columns |= self._columns(dict(zip(("lower", "upper"), self.interval(level), strict=True)))
        if not find_spec("pandas"):
            return nw.from_dict(columns, backend="polars").to_native()
        frame = nw.from_dict(columns, backend="pandas").to_native()
        return frame.set_axis(self.__dict__.get("_index", frame.index))

    def _columns(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Each target's column of each array, in turn."""
        if len(self._targets) == 1:
            return {name: array.ravel() for name, array in arrays.items()}
        return {
            f"{target.name}_{name}": array[:, index]
            for index, target in enumerate(self._targets)
            for name, array in arrays.items()
        }

    def _preview(self) -> tuple[str, list[list[str]]]:
        """A title, and the cells of the first and last rows under a header."""
        n, score = len(self.mean), ndtri(0.95)
        bounds = {
            "lower": self._at_score(-score, KINDS[0]),
            "upper": self._at_score(score, KINDS[0]),
        }
        columns = self._columns({"mean": self.mean, **bounds})
        names = self.__dict__.get("_index", range(n)) if self.labels is None else self.labels
        # Enough digits to tell the bounds apart, even where they are large and close together.
        sizes = np.abs(self.mean) / np.maximum(bounds["upper"] - bounds["lower"], 1e-300)
        digits = int(np.clip(3 + np.log10(1 + np.median(sizes)), 4, 10)) if n else 0
        table = [["", *columns, "extrapolating"]]
        for row in sorted({*range(n)[:_END_ROWS], *range(n)[-_END_ROWS:]}):
            if row == n - _END_ROWS > _END_ROWS:
                table.append(["..."] * len(table[0]))
            values = (f"{float(f'{column[row]:.{digits}g}'):.15g}" for column in columns.values())
            table.append([str(names[row]), *values, str(self.extrapolating[row])])
        counted = f"{n:,} {'row' if self.labels is None else 'total'}{'s' * (n != 1)}"
        return f"Prediction of {counted}, with 90% intervals", table

    def __repr__(self) -> str:
        title, table = self._preview()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join([title, *("  ".join(map(str.rjust, row, widths)) for row in table)])

    def _repr_html_(self) -> str:
        title, table = self._preview()
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(table, ["th", *["td"] * len(table)], strict=False)
        )
        return f"<table><caption>{title}</caption>{''.join(f'<tr>{r}</tr>' for r in rows)}</table>"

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
        if conformal := [t.outcome for t in self._targets if t.outcome.conformal is not None]:
            if 1 - 2 * tail > (most := min(outcome.guaranteed for outcome in conformal)) + 1e-9:
                warnings.warn(
                    f"The conformal rows are too few to guarantee {asked}, which takes at least "
                    f"{np.ceil(0.5 / tail - 1 - 1e-9):.0f}. They support levels up to {most:.4g}.",
                    stacklevel=3,
                )
            return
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
