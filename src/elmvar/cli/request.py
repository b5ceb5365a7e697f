"""The columns that `predict` and `map` are asked for, and their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import elmvar
from elmvar.cli.options import MAIN, numbers

if TYPE_CHECKING:
    import polars as pl

    from elmvar.prediction import Prediction

Kind = Literal["prediction", "confidence"]
Quantiles = Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="SHARE")]
Thresholds = Annotated[
    tuple[str, ...], Parameter(group=MAIN, metavar="VALUE", allow_leading_hyphen=True)
]

_VARIANCE_PARTS = ("sampling_variance", "weight_variance", "bias_variance", "noise_variance")


@dataclass(frozen=True)
class Answer:
    columns: "pl.DataFrame"
    n_extrapolating: int


@dataclass(frozen=True)
class Request:
    """The columns that the user asked for."""

    level: float
    kind: Kind = "prediction"
    quantiles: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    variance_parts: bool = False
    explain: bool = False

    @staticmethod
    def of(
        level: float, kind: Kind, quantile: Quantiles, above: Thresholds, variance_parts: bool
    ) -> "Request":
        """From the flags as they were typed."""
        from elmvar.checks import check_probability

        quantiles = [check_probability("--quantile", q) for q in numbers("--quantile", quantile)]
        return Request(level, kind, tuple(quantiles), tuple(map(_threshold, above)), variance_parts)

    def describe(self) -> str:
        return f"{100 * self.level:g}% {self.kind} interval"

    def answer(self, model: Any, X: Any, taken: Sequence[str] = ()) -> Answer:
        """The new columns for the rows ``X``, under names that are not ``taken``."""
        found = model.predict_distribution(X)
        values = self._values(found) | (_contributions(model, X) if self.explain else {})
        return Answer(
            named_columns(values, model.target_names_, taken), int(found.extrapolating.sum())
        )

    def columns(self, found: "Prediction", targets: list[str], taken: list[str]) -> "pl.DataFrame":
        """The same, for a prediction that has been made, such as totals."""
        return named_columns(self._values(found), targets, taken)

    def _values(self, found: "Prediction") -> dict[str, Any]:
        lower, upper = found.interval(self.level, self.kind)
        values = {
            "prediction": found.mean,
            "lower": lower,
            "upper": upper,
            "model_std": found.model_variance**0.5,
            "noise_std": found.noise_variance**0.5,
            "extrapolating": found.extrapolating,
        }
        for q in self.quantiles:
            values[f"quantile_{q:.15g}"] = found.quantile(q, self.kind)
        for threshold in self.thresholds:
            values[f"p_above_{threshold:.15g}"] = found.exceedance(threshold, self.kind)
        if self.variance_parts:
            values |= {part: getattr(found, part) for part in _VARIANCE_PARTS}
        return values


def _contributions(model: Any, X: Any) -> dict[str, Any]:
    import numpy as np

    found = elmvar.explain(model, X)
    parts = {f"contribution_{n}": found.contributions[:, i] for i, n in enumerate(found.names)}
    return {"baseline": np.broadcast_to(found.baseline, found.mean.shape), **parts}


def named_columns(
    values: dict[str, Any], targets: list[str], taken: Sequence[str]
) -> "pl.DataFrame":
    """Each target's columns in turn. A value is (rows,), or (rows, targets)."""
    import polars as pl

    from elmvar.io.writing import free_names

    columns: dict[str, Any] = {}
    for index, target in enumerate(targets):
        names = free_names(list(values), target, [*taken, *columns], always=len(targets) > 1)
        for name, value in zip(names, values.values(), strict=True):
            columns[name] = value if len(value.shape) == 1 else value[:, index]
    return pl.DataFrame(columns)


def _threshold(text: str) -> float:
    """Not a list with commas: 1,000 or 2,5 would silently become two thresholds."""
    if "," in text:
        raise ValueError(f"--above takes one number such as 2.5, not {text!r}. Repeat it for more.")
    return numbers("--above", (text,))[0]
