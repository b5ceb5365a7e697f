"""`elmvar predict`: the user's rows, with predictions and intervals beside them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from elmvar.cli import console
from elmvar.cli.models import load_model
from elmvar.cli.options import (
    MAIN,
    USUAL_HARDWARE,
    USUAL_READING,
    DataPath,
    FileFlags,
    HardwareFlags,
    Level,
    ModelPath,
    numbers,
)
from elmvar.io.names import count
from elmvar.progress import report

if TYPE_CHECKING:
    import polars as pl

    from elmvar.io.matching import MatchedTable
    from elmvar.prediction import Prediction

Kind = Literal["prediction", "confidence"]
Quantiles = Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="SHARE")]
Thresholds = Annotated[
    tuple[str, ...], Parameter(group=MAIN, metavar="VALUE", allow_leading_hyphen=True)
]

_VARIANCE_PARTS = ("sampling_variance", "weight_variance", "bias_variance", "noise_variance")


@dataclass(frozen=True)
class Request:
    """The columns that the user asked for."""

    level: float
    kind: Kind = "prediction"
    quantiles: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    variance_parts: bool = False

    @staticmethod
    def of(
        level: float, kind: Kind, quantile: Quantiles, above: Thresholds, variance_parts: bool
    ) -> "Request":
        """From the flags as they were typed."""
        from elmvar.checks import check_probability

        quantiles = [check_probability("--quantile", q) for q in numbers("--quantile", quantile)]
        return Request(level, kind, tuple(quantiles), tuple(map(_threshold, above)), variance_parts)

    def columns(self, found: "Prediction", targets: list[str], taken: list[str]) -> "pl.DataFrame":
        """The new columns, under names that are not ``taken``."""
        import polars as pl

        from elmvar.io.writing import free_names

        values = self._values(found)
        columns: dict[str, Any] = {}
        for index, target in enumerate(targets):
            names = free_names(list(values), target, [*taken, *columns], always=len(targets) > 1)
            for name, value in zip(names, values.values(), strict=True):
                columns[name] = value if value.ndim == 1 else value[:, index]
        return pl.DataFrame(columns)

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


def predict(
    model: ModelPath,
    data: DataPath,
    /,
    *,
    output: Annotated[
        Path | None, Parameter(alias="-o", group=MAIN, allow_leading_hyphen=True)
    ] = None,
    level: Level = 0.9,
    kind: Annotated[Kind, Parameter(group=MAIN)] = "prediction",
    quantile: Quantiles = (),
    above: Thresholds = (),
    variance_parts: Annotated[bool, Parameter(group=MAIN)] = False,
    total_by: Annotated[str | None, Parameter(group=MAIN, metavar="COLUMN")] = None,
    total_weight: Annotated[str | None, Parameter(group=MAIN, metavar="COLUMN")] = None,
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """Add predictions and intervals to a table.

    Every row and column is kept. The new columns are prediction, lower, upper,
    model_std, noise_std and extrapolating.

    For example:
      elmvar predict plots.elm new.csv -o predictions.xlsx
      elmvar predict plots.elm new.csv --level 0.95 --quantile 0.5 --above 7
      elmvar predict plots.elm new.csv --total-by farm --total-weight area

    Parameters
    ----------
    output
        A .csv, .tsv, .csv.gz, .parquet or .xlsx file. Without it, CSV goes to standard output.
    kind
        prediction (the default) is about a new observation; confidence, about the true average.
    quantile
        Add this quantile, such as 0.5. Repeat it for several.
    above
        Add the probability of a value above this one. Repeat it for several.
    variance_parts
        Add the sampling, weight, bias and noise variances.
    total_by
        Write one row for each label in this column, with the sum of its rows' predictions.
    total_weight
        Multiply each row by this column, such as its area. Alone, it gives one grand total.
    """
    from elmvar.cli.totals import write_totals
    from elmvar.io.matching import open_for_model
    from elmvar.io.writing import check_output, output_format

    request = Request.of(level, kind, quantile, above, variance_parts)
    output = None if str(output) == "-" else output
    output_format(output)
    check_output(output, [model, data])
    fitted, columns = load_model(model, hardware)
    with open_for_model(data, columns, reading) as table:
        console.notes(table.remarks)
        if total_by is None and total_weight is None:
            _write_predictions(fitted, table, request, output)
        else:
            write_totals(fitted, table, request, output, reading, total_by, total_weight)


def _threshold(text: str) -> float:
    """Not a list with commas: 1,000 or 2,5 would silently become two thresholds."""
    if "," in text:
        raise ValueError(f"--above takes one number such as 2.5, not {text!r}. Repeat it for more.")
    return numbers("--above", (text,))[0]


def _write_predictions(
    model: Any, data: "MatchedTable", request: Request, output: Path | None
) -> None:
    from elmvar.io.writing import write_beside

    table, done, n_extrapolating = data.table, 0, 0

    def predicted() -> Iterator[tuple["pl.DataFrame", "pl.DataFrame"]]:
        nonlocal done, n_extrapolating
        for rows in data:
            found = model.predict_distribution(rows.X)
            done += rows.inputs.height
            n_extrapolating += int(found.extrapolating.sum())
            if output is None:
                console.say()  # takes the bar away before rows reach the same terminal
            else:
                report("Predicting", done, table.n_rows)
            yield rows.chunk.cells, request.columns(found, model.target_names_, table.columns)

    write_beside(table, predicted(), output, data.decimal_comma)
    if output is not None:
        intervals = f"{100 * request.level:g}% {request.kind} intervals"
        console.say(f"Wrote {count(done, 'row')} to {output}, with {intervals}.")
    if n_extrapolating:
        console.notes(
            [f"Marked {count(n_extrapolating, 'row')} as extrapolating: unlike the training rows."]
        )
