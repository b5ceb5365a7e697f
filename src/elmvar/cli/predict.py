"""`elmvar predict`: the user's rows, with predictions and intervals beside them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
)
from elmvar.cli.request import Kind, Quantiles, Request, Thresholds
from elmvar.io.names import count
from elmvar.runtime.progress import report

if TYPE_CHECKING:
    import polars as pl

    from elmvar.cli.classes import ClassRequest
    from elmvar.io.matching import MatchedTable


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
    explain: Annotated[bool, Parameter(group=MAIN)] = False,
    total_by: Annotated[str | None, Parameter(group=MAIN, metavar="COLUMN")] = None,
    total_weight: Annotated[str | None, Parameter(group=MAIN, metavar="COLUMN")] = None,
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """Add predictions and intervals to a table.

    Every row and column is kept. The new columns are prediction, lower, upper,
    model_std, noise_std and extrapolating. For classes they are prediction, its
    probability, the set that holds the true class at --level, and each class's
    probability.

    For example:
      elmvar predict plots.elm new.csv -o predictions.xlsx
      elmvar predict plots.elm new.csv --level 0.95 --quantile 0.5 --above 7
      elmvar predict plots.elm new.csv --explain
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
    explain
        Add a baseline and each input's contribution, which add up to the prediction.
    total_by
        Write one row for each label in this column, with the sum of its rows' predictions.
    total_weight
        Multiply each row by this column, such as its area. Alone, it gives one grand total.
    """
    from elmvar.cli.classes import is_classifier, suited
    from elmvar.cli.totals import write_totals
    from elmvar.io.matching import open_for_model
    from elmvar.io.writing import check_output, output_format

    request = replace(Request.of(level, kind, quantile, above, variance_parts), explain=explain)
    by_row = total_by is None and total_weight is None
    if explain and not by_row:
        raise ValueError("--explain is for single rows. Leave out --total-by and --total-weight.")
    output = None if str(output) == "-" else output
    output_format(output)
    check_output(output, [model, data])
    fitted, columns = load_model(model, hardware)
    asked = suited(request, fitted)
    if is_classifier(fitted) and not by_row:
        raise ValueError("The model predicts classes, which have no totals.")
    with open_for_model(data, columns, reading) as table:
        console.notes(table.remarks)
        if by_row:
            _write_predictions(fitted, table, asked, output)
        else:
            write_totals(fitted, table, request, output, reading, total_by, total_weight)


def _write_predictions(
    model: Any, data: "MatchedTable", request: "Request | ClassRequest", output: Path | None
) -> None:
    from elmvar.io.writing import write_beside

    table, done, n_extrapolating = data.table, 0, 0

    def predicted() -> Iterator[tuple["pl.DataFrame", "pl.DataFrame"]]:
        nonlocal done, n_extrapolating
        for rows in data:
            answer = request.answer(model, rows.X, table.columns)
            done += rows.inputs.height
            n_extrapolating += answer.n_extrapolating
            if output is None:
                console.say()  # takes the bar away before rows reach the same terminal
            else:
                report("Predicting", done, table.n_rows)
            yield rows.chunk.cells, answer.columns

    write_beside(table, predicted(), output, data.decimal_comma)
    if output is not None:
        console.say(f"Wrote {count(done, 'row')} to {output}, with {request.describe()}s.")
    if n_extrapolating:
        console.notes(
            [f"Marked {count(n_extrapolating, 'row')} as extrapolating: unlike the training rows."]
        )
