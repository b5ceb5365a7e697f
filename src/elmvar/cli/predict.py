"""`elmvar predict`: the user's rows, with predictions and intervals beside them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmvar.cli import console, options
from elmvar.io.names import count
from elmvar.runtime.progress import report

if TYPE_CHECKING:
    import polars as pl

    from elmvar.cli.results import ClassRequest, Request
    from elmvar.io.columns.matching import MatchedTable


def predict(
    model: options.ModelPath,
    data: options.DataPath,
    /,
    *,
    output: options.OutputTable = None,
    level: options.Level = options.USUAL_LEVEL,
    kind: options.KindFlag = "prediction",
    quantile: options.Quantiles = (),
    above: options.Thresholds = (),
    variance_parts: options.Switch = False,
    explain: options.Switch = False,
    total_by: options.OneColumn = None,
    total_weight: options.OneColumn = None,
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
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
    from elmvar.cli.results import Request, request_for, write_totals
    from elmvar.io.columns.matching import open_for_model
    from elmvar.io.writing import table_output

    request = replace(Request.of(level, kind, quantile, above, variance_parts), explain=explain)
    by_row = total_by is None and total_weight is None
    if explain and not by_row:
        raise ValueError("--explain is for single rows. Leave out --total-by and --total-weight.")
    output = table_output(output, [model, data])
    fitted, columns = options.load_model(model, hardware)
    asked = request_for(request, fitted)
    if options.is_classifier(fitted) and not by_row:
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
            added, n_flagged = request.answer(model, rows.X, table.columns)
            done += rows.inputs.height
            n_extrapolating += n_flagged
            if output is None:
                console.say()  # takes the bar away before rows reach the same terminal
            else:
                report("Predicting", done, table.n_rows)
            yield rows.chunk.cells, added

    write_beside(table, predicted(), output, data.decimal_comma)
    if output is not None:
        console.say(f"Wrote {count(done, 'row')} to {output}, with {request.describe()}s.")
    if n_extrapolating:
        marked = count(n_extrapolating, "row")
        console.notes([f"Marked {marked} as extrapolating: unlike the training rows."])
