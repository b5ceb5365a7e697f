"""`elmvar suggest`: the rows that are most worth measuring next, from a table or a space."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from elmvar.cli import console, options
from elmvar.cli.options import MAIN
from elmvar.io import ReadOptions
from elmvar.io.names import count, require_name

if TYPE_CHECKING:
    import polars as pl

    from elmvar.io.columns.matching import MatchedTable, ModelColumns


def suggest(
    model: options.ModelPath,
    candidates: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", group=MAIN, show_default=True)] = 8,
    goal: Annotated[
        Literal["explore", "minimize", "maximize", "threshold"] | None, Parameter(group=MAIN)
    ] = None,
    threshold: Annotated[float | None, Parameter(group=MAIN)] = None,
    target: Annotated[str | None, Parameter(group=MAIN)] = None,
    ranges: options.RangeFlag = (),
    levels: options.LevelsFlag = (),
    pending: Annotated[Path | None, Parameter(group=MAIN, allow_leading_hyphen=True)] = None,
    seed: options.Seed = 0,
    output: options.OutputTable = None,
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """Choose which points to measure next.

    It writes rows of CANDIDATES, or new rows that it finds within --range and --levels,
    the most useful first.

    For example:
      elmvar suggest plots.elm sites.csv -n 8 -o next.csv
      elmvar suggest plots.elm sites.csv -n 4 --pending next.csv
      elmvar suggest wing.elm --goal minimize --range span=8:12 --levels alloy=A,B

    Parameters
    ----------
    candidates
        A table of the points that could be measured. Leave it out to search a space.
    n
        How many rows to choose.
    goal
        To be accurate everywhere (the default), to find the lowest or highest value, or
        to find where --threshold is crossed.
    threshold
        The value whose edge is sought. It implies --goal threshold.
    target
        Which of several targets the goal is about.
    pending
        A table of points that are being measured already, and are not yet in the model.
    seed
        Another seed searches a space from other points.
    output
        A .csv, .tsv, .csv.gz, .parquet or .xlsx file. Without it, CSV goes to standard output.
    """
    from elmvar import selection
    from elmvar.checks import check_count
    from elmvar.data.space import Space
    from elmvar.design.goal import Goal
    from elmvar.io.columns.matching import open_for_model
    from elmvar.io.writing import Style, table_output, write_frames

    selection.check_runs(check_count("-n", n))
    if (candidates is None) != bool(ranges or levels):
        raise ValueError(
            "Give either a table of candidates, or --range or --levels for each input, not both."
            if candidates
            else "Give a table of candidates, or --range or --levels for each input."
        )
    if str(candidates) == str(pending) == "-":
        raise ValueError("Only one of the candidates and --pending can be standard input.")
    output = table_output(output, [model, candidates, pending])
    fitted, columns = options.load_model(model, hardware)
    if options.is_classifier(fitted):
        raise ValueError("The model predicts classes, and suggest needs a numeric target.")
    name: Any = goal or ("explore" if threshold is None else "threshold")
    target = target and require_name(target, list(columns.targets), "the model")
    aim = Goal.of(fitted, name, threshold, target)
    running = None if pending is None else _read_pending(pending, columns, reading)
    if candidates is None:
        space = Space.of(options.read_space(columns, ranges, levels), fitted._layout)
        points = selection.proposed_points(aim, space, n, running, check_count("--seed", seed, 0))
        console.say()  # takes the bar away before rows reach the same terminal
        write_frames([_frame(space.columns(points))], output, Style())
        written = count(n, "new row")
    else:
        with open_for_model(candidates, columns, reading) as data:
            console.notes(data.remarks)
            picks = selection.suggested_rows(aim, _all_inputs(data), n, running)
            console.say()
            _write_rows(data, picks, output)
        written = f"{n:,} of {count(data.table.n_rows, 'candidate')}"
    if output is not None:
        console.say(f"Wrote {written} to {output}, best first.")


def _frame(columns: dict[str, Any]) -> "pl.DataFrame":
    """Dates that have no time of day are written without one."""
    import polars as pl

    frame = pl.DataFrame({n: v.tolist() if v.dtype == object else v for n, v in columns.items()})
    times = (column for column in frame if column.dtype == pl.Datetime)
    return frame.with_columns(t.dt.date() for t in times if (t.dt.truncate("1d") == t).all())


def _write_rows(data: "MatchedTable", picks: Any, output: Path | None) -> None:
    """The candidates' cells, in the order of ``picks``."""
    import numpy as np
    import polars as pl

    from elmvar.io.writing import write_beside

    positions, order = np.unique(picks, return_inverse=True)
    chosen = [(pl.concat(data.table.rows_at(positions))[order], pl.DataFrame())]
    write_beside(replace(data.table, n_rows=len(picks)), chosen, output, data.decimal_comma)


def _read_pending(path: Path, columns: "ModelColumns", reading: ReadOptions) -> Any:
    """A table with only a header means that nothing is pending."""
    from elmvar.io.columns.matching import MatchedTable
    from elmvar.io.table.opening import open_table

    reading = replace(reading, sheet=None, separator=None)  # those describe the candidates' file
    with open_table(path, reading, list(columns.inputs)) as table:
        if not table.n_rows:
            return None
        data = MatchedTable(table, columns, reading)
        console.notes(f"{table.name}: {remark}" for remark in data.remarks)
        return _all_inputs(data)


def _all_inputs(data: "MatchedTable") -> Any:
    import polars as pl

    return data.model.for_model(pl.concat(rows.inputs for rows in data))
