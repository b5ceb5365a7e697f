"""`elmvar forecast`: each series' next steps, with no file of dates."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from elmvar.checks import require
from elmvar.cli import console, options
from elmvar.io.names import count, listing

if TYPE_CHECKING:
    import polars as pl

_PANELS = 6  # series in the picture


def forecast(
    model: options.ModelPath,
    inputs: Path | None = None,
    /,
    *,
    output: options.OutputTable = None,
    steps: Annotated[int | None, Parameter(group=options.MAIN)] = None,
    png: Annotated[Path | None, Parameter(group=options.MAIN, metavar="FILE")] = None,
    level: options.Level = options.USUAL_LEVEL,
    quantile: options.Quantiles = (),
    above: options.Thresholds = (),
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """Forecast the next steps of every series.

    For example:
      elmvar forecast sales.elm -o next.csv --png next.png
      elmvar forecast sales.elm plan.csv --steps 6

    Parameters
    ----------
    inputs
        A table of the inputs that are known ahead, by series and time, if the model has any.
    output
        A .csv, .tsv, .csv.gz, .parquet or .xlsx file. Without it, CSV goes to standard output.
    steps
        How many steps for each series; by default, the model's horizon.
    png
        Also draw the first six series, in this .png file.
    quantile
        Add this quantile, such as 0.5. Repeat it for several.
    above
        Add the probability of a value above this one. Repeat it for several.
    """
    import polars as pl

    from elmvar.cli.results import Request
    from elmvar.io.writing import Style, check_output, table_output, write_frames

    request = Request.of(level, "prediction", quantile, above, False)
    output = table_output(output, [model, inputs])
    if png is not None:
        options.check_suffix(png, "The picture is a PNG", "forecast", ".png")
        check_output(png, [model, inputs])
        require("matplotlib", "plot")
    fitted, columns = options.load_model(model, hardware)
    if not hasattr(fitted, "future"):
        raise ValueError("This model does not forecast. Fit one with --time.")
    rows = pl.DataFrame(fitted._future(steps), nan_to_null=True)
    blank = [name for name in rows.columns if rows[name].null_count() == rows.height]
    idle = set.intersection(*({*t["chosen"]["unused_inputs"]} for t in fitted.summary_["targets"]))
    needed = [name for name in blank if name not in {*idle, *fitted.summary_["time"]["past_only"]}]
    if needed and inputs is None:
        raise ValueError(
            f"The model needs {listing(needed)} at the times to forecast. Give a table of that "
            "after the model, or fit again with --past-only for what is not known ahead."
        )
    if inputs is not None:
        rows = _with_inputs(rows, needed, fitted, columns, inputs, reading)
    added, flagged = request.answer(fitted, columns.for_model(rows), rows.columns)
    shown = rows.drop(name for name in blank if name not in needed)
    days = (c for c in shown if c.dtype == pl.Datetime and (c == c.dt.truncate("1d")).all())
    write_frames([shown.with_columns(c.dt.date() for c in days).hstack(added)], output, Style())
    if output is not None:
        console.say(f"Wrote {count(rows.height, 'row')} to {output}, with {request.describe()}s.")
    if flagged:
        why = "beyond the horizon, or unlike the training rows"
        console.notes([f"Marked {count(flagged, 'row')} as extrapolating: {why}."])
    if png is not None:
        _draw(fitted, columns.for_model(rows), level, png)


def _with_inputs(
    rows: "pl.DataFrame", needed: list[str], model: Any, columns: Any, path: Path, reading: Any
) -> "pl.DataFrame":
    """The future rows, with the ``needed`` columns from the file's rows of that series and step."""
    import polars as pl

    from elmvar.io.columns.matching import open_for_model

    panel, layout = model._record.placement.panel, model._layout
    placing = {panel.column, *panel.series, *(column for column, _ in layout.date_parts)}
    placing_names = [layout.labels[column] for column in sorted(placing)]
    wanted = {name: columns.inputs[name] for name in placing_names + needed}
    with open_for_model(path, replace(columns, inputs=wanted, known=None), reading) as table:
        console.notes(table.remarks)
        given = pl.concat(chunk.inputs for chunk in table)
    given = given.with_columns(**{n: None for n in rows.columns if n not in wanted})[rows.columns]
    asked, keys = (
        panel.keys(next(model._coded(columns.for_model(f)))).tolist() for f in (rows, given)
    )
    position = dict(zip(keys, range(len(keys)), strict=True))
    if absent := [index for index, key in enumerate(asked) if key not in position]:
        first = ", ".join(map(str, rows[placing_names].row(absent[0]))).replace(" 00:00:00", "")
        raise ValueError(
            f"{path} lacks {len(absent):,} of the rows to forecast, such as {first}. Add them, or "
            "ask for fewer --steps."
        )
    if len({*keys} & {*asked}) < sum(map({*asked}.__contains__, keys)):
        raise ValueError(f"{path} has two rows for one series and time. Give one plan at a time.")
    return rows.with_columns(given[name].gather([position[k] for k in asked]) for name in needed)


def _draw(model: Any, X: Any, level: float, path: Path) -> None:
    from elmvar import plot
    from elmvar.runtime.atomic import replacing

    n_series, targets = len(model._record.placement.panel.rows), model.target_names_
    steps, shown = len(X) // n_series, min(n_series, _PANELS)
    figure = require("matplotlib.figure", "plot").Figure(
        (8 * len(targets), 1 + 2 * shown), layout="constrained"
    )
    for index, row in enumerate(figure.subplots(shown, len(targets), squeeze=False)):
        for target, ax in enumerate(row):
            plot.forecast(
                model, X[index * steps : (index + 1) * steps], level=level, target=target, ax=ax
            )
    with replacing(path) as draft:
        figure.savefig(draft, format="png")
    console.say(f"Drew {shown} of {n_series:,} series in {path}")
