"""`elmvar suggest`: the rows of a table of candidates that are most worth measuring next."""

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
    ModelPath,
)
from elmvar.io.names import count
from elmvar.io.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from elmvar.io.matching import MatchedTable, ModelColumns
    from elmvar.io.table import Table


def suggest(
    model: ModelPath,
    candidates: DataPath,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", group=MAIN, show_default=True)] = 8,
    pending: Annotated[Path | None, Parameter(group=MAIN, allow_leading_hyphen=True)] = None,
    output: Annotated[
        Path | None, Parameter(alias="-o", group=MAIN, allow_leading_hyphen=True)
    ] = None,
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """Choose which points to measure next.

    It writes the rows of CANDIDATES that would most reduce the uncertainty over the
    region that they span, the most useful first.

    For example:
      elmvar suggest plots.elm sites.csv -n 8 -o next.csv
      elmvar suggest plots.elm sites.csv -n 4 --pending next.csv

    Parameters
    ----------
    n
        How many rows to choose.
    pending
        A table of points that are being measured already, and are not yet in the model.
    output
        A .csv, .tsv, .csv.gz, .parquet or .xlsx file. Without it, CSV goes to standard output.
    """
    import polars as pl

    from elmvar import selection
    from elmvar.checks import check_count
    from elmvar.io.matching import open_for_model
    from elmvar.io.writing import check_output, output_format, write_beside

    selection.check_runs(check_count("-n", n))
    if str(candidates) == str(pending) == "-":
        raise ValueError("Only one of the candidates and --pending can be standard input.")
    output = None if str(output) == "-" else output
    output_format(output)
    check_output(output, [model, candidates, pending])
    fitted, columns = load_model(model, hardware)
    running = None if pending is None else _read_pending(pending, columns, reading)
    with open_for_model(candidates, columns, reading) as data:
        console.notes(data.remarks)
        table = data.table
        picks = selection.suggest(fitted, _all_inputs(data), n, running).tolist()
        console.say()  # takes the bar away before rows reach the same terminal
        chosen = [(_rows_at(table, picks), pl.DataFrame())]
        write_beside(replace(table, n_rows=n), chosen, output, data.decimal_comma)
    if output is not None:
        console.say(f"Wrote {n:,} of {count(table.n_rows, 'candidate')} to {output}, best first.")


def _read_pending(path: Path, columns: "ModelColumns", reading: ReadOptions) -> Any:
    """A table with only a header means that nothing is pending."""
    from elmvar.io.matching import MatchedTable
    from elmvar.io.table import open_table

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


def _rows_at(table: "Table", positions: list[int]) -> "pl.DataFrame":
    """The user's own cells, in the order of ``positions``."""
    import polars as pl

    found: dict[int, pl.DataFrame] = {}
    start = 0
    for chunk in table.chunks():
        stop = start + chunk.cells.height
        found |= {at: chunk.cells[[at - start]] for at in positions if start <= at < stop}
        start = stop
    return pl.concat(found[at] for at in positions)
