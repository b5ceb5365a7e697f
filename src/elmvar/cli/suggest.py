"""`elmvar suggest`: the rows that are most worth measuring next, from a table or a space."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from elmvar.cli import console, options
from elmvar.cli.options import MAIN
from elmvar.io import ReadOptions
from elmvar.io.names import count, quote, require_name, short_figure

if TYPE_CHECKING:
    import polars as pl

    from elmvar.design.exploring import Picks
    from elmvar.design.goal import Goal
    from elmvar.io.columns.matching import MatchedTable, ModelColumns

Targets = Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="TARGET")]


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
    minimize: Targets = (),
    maximize: Targets = (),
    require: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="LIMIT")] = (),
    ranges: options.RangeFlag = (),
    levels: options.LevelsFlag = (),
    mask: Annotated[Path | None, Parameter(group=MAIN, metavar="FILE.gpkg")] = None,
    pending: Annotated[Path | None, Parameter(group=MAIN, allow_leading_hyphen=True)] = None,
    seed: options.Seed = 0,
    output: options.OutputTable = None,
    gain: Annotated[bool | None, Parameter(group=MAIN, negative="--no-gain")] = None,
    best: Annotated[Path | None, Parameter(group=MAIN)] = None,
    png: Annotated[Path | None, Parameter(group=MAIN)] = None,
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> None:
    """Choose which points to measure next.

    It writes rows of CANDIDATES, or new rows that it finds within --range and --levels,
    the most useful first.

    For example:
      elmvar suggest plots.elm sites.csv -n 8 -o next.csv
      elmvar suggest plots.elm sites.csv -n 4 --pending next.csv
      elmvar suggest zinc.elm --raster dist=dist.tif --mask farm.gpkg -o next.gpkg
      elmvar suggest wing.elm --goal minimize --range span=8:12 --levels alloy=A,B
      elmvar suggest wing.elm wings.csv --maximize lift --minimize drag --require "mass<=3"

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
    minimize
        A target to make low. Several aims widen the set of best trade-offs.
    maximize
        A target to make high.
    require
        A limit on a target, such as "mass<=3". Repeat it for each.
    mask
        Polygons within which a map's cells are the candidates. So are those of any --raster.
    pending
        A table of points that are being measured already, and are not yet in the model.
    seed
        Another seed searches a space from other points.
    output
        A .csv, .tsv, .csv.gz, .parquet, .xlsx or .gpkg file; or else CSV, to standard output.
    gain
        Add a column with each row's gain. A model with coordinates does so by default.
    best
        Write the best trade-offs so far to this file, instead of listing them.
    png
        Draw the best trade-offs and the chosen rows, in this .png file.
    """
    import polars as pl

    from elmvar import checks, selection
    from elmvar.data.space import Space
    from elmvar.design.goal import Goal
    from elmvar.explanation.black_box import training_rows
    from elmvar.io.columns.matching import open_for_model
    from elmvar.io.writing import Style, check_output, table_output, write_frames
    from elmvar.mapping.cells import open_candidates

    selection.check_runs(checks.check_count("-n", n))
    on_a_map = candidates is None and bool(reading.raster or mask)
    options.refuse_flags(
        options.given_flags(mask=mask and candidates), "with a table of candidates"
    )
    if not on_a_map and (candidates is None) != bool(ranges or levels):
        raise ValueError(
            "Give either a table of candidates, or --range or --levels for each input, not both."
            if candidates
            else "Give a table of candidates, or --range or --levels for each input."
        )
    if str(candidates) == str(pending) == "-":
        raise ValueError("Only one of the candidates and --pending can be standard input.")
    output = table_output(output, [model, candidates, pending, mask])
    fitted, columns = options.load_model(model, hardware)
    if options.is_classifier(fitted):
        raise ValueError("The model predicts classes, and suggest needs a numeric target.")
    names = list(columns.targets)
    name = _aims(names, minimize=minimize, maximize=maximize)
    if name:
        options.refuse_flags(
            options.given_flags(goal=goal, target=target), "with --minimize or --maximize"
        )
    name = name or goal or ("explore" if threshold is None else "threshold")
    target = target and require_name(target, names, "the model")
    aim = Goal.of(fitted, name, threshold, target, _limits(require, names))
    if not (has_rivals := bool(aim.signs) and len(aim.targets) > 1):
        flags = options.given_flags(best=best, png=png)
        options.refuse_flags(flags, "without an aim, and a second aim or a limit on another target")
    best = table_output(best, [model, candidates, pending])
    if best is not None and best == output:
        raise ValueError("--best and --output need different files.")
    if png is not None:
        options.check_suffix(png, "The picture is a PNG", "trade-offs", ".png")
        check_output(png, [model])
        checks.require("matplotlib", "plot")
    running = None if pending is None else _read_pending(pending, columns, reading)
    gain = bool(fitted._record.placement.coordinates) if gain is None else gain
    if candidates is None and not on_a_map:
        given: Any = options.read_space(columns, ranges, levels)
        space = Space.of(given, fitted._layout).following(training_rows(fitted))
        seed = checks.check_count("--seed", seed, 0)
        picks = selection.proposed_points(aim, space, n, running, seed)
        console.say()  # takes the bar away before rows reach the same terminal
        rows = _frame(space.columns(picks.chosen))
        write_frames([rows.hstack(_gains(picks, gain, rows.columns))], output, Style())
        written = count(n, "new row")
    else:
        with (
            open_for_model(candidates, columns, reading)
            if candidates
            else open_candidates(
                fitted, columns, options.read_space(columns, ranges, levels), mask, reading
            )
        ) as data:
            console.notes(data.remarks)
            given = pl.concat(rows.inputs for rows in data)
            picks = selection.suggested_rows(aim, columns.for_model(given), n, running)
            console.say()
            _write_rows(data, picks, gain, output)
        written = f"{n:,} of {count(data.table.n_rows, 'candidate')}"
    if output is not None:
        console.say(f"Wrote {written} to {output}, best first.")
    if has_rivals:
        _show_best(aim, picks, given, best, png)


def _aims(names: list[str], **flags: tuple[str, ...]) -> Any:
    pairs = [(require_name(t, names, "the model", "target"), g) for g in flags for t in flags[g]]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("A target is given twice to --minimize or --maximize.")
    return dict(pairs)


def _limits(flags: tuple[str, ...], names: list[str]) -> dict[str, tuple[float, float]]:
    limits: dict[str, tuple[float, float]] = {}
    for flag in flags:
        if not (parts := re.fullmatch(r"([^<>]+)([<>])=?([^<>,]+)", flag)):
            raise ValueError(
                f'Write --require "mass<=3" or "mass>=1", in quotes, not {quote(flag)}.'
            )
        name = require_name(parts[1].strip(), names, "the model", "target")
        (value,) = options.numbers("--require", (parts[3],))
        low, high = limits.get(name, (-math.inf, math.inf))
        limits[name] = (low, min(high, value)) if parts[2] == "<" else (max(low, value), high)
    return limits


def _show_best(
    aim: "Goal", picks: "Picks", given: Any, path: Path | None, png: Path | None
) -> None:
    """List or write the best trade-offs within the limits, and draw them."""
    from elmvar.data.space import decoded
    from elmvar.design.optimising import fresh
    from elmvar.explanation.black_box import means_at
    from elmvar.io.writing import Style, write_frames
    from elmvar.plot.trade_offs import trade_offs
    from elmvar.runtime.atomic import replacing

    model, n_best = aim.model, len(picks.best)
    values = means_at(model, [picks.best, picks.rows])[:n_best]
    targets = {model.target_names_[target]: values[:, target] for target in aim.targets}
    table = _frame(decoded(picks.best, model._layout, given) | targets)
    if path is not None:
        write_frames([table], path, Style())
    if not n_best:
        console.say("No run within these ranges is known to meet the limits, so the next seek one.")
    elif path is None:
        kind = "trade-offs" if len(aim.aims) > 1 else "within the limits"
        when = "as predicted" if len(fresh(picks.best, aim.exact_runs()[0])) else "so far"
        cells = [
            [short_figure(v, 4) if type(v) is float else str(v) for v in row]
            for row in table.rows()
        ]
        console.say(f"The best {kind}, {when}:", *console.aligned([table.columns, *cells]))
    if png is not None:
        with replacing(png) as draft:
            trade_offs(aim, picks.best, picks.rows).savefig(draft, format="png")


def _gains(picks: "Picks", wanted: bool, taken: list[str]) -> "pl.DataFrame":
    import polars as pl

    name = "gain"
    while name in taken:
        name = f"new_{name}"
    return pl.DataFrame({name: picks.all_gains} if wanted else {}, nan_to_null=True)


def _frame(columns: dict[str, Any]) -> "pl.DataFrame":
    """Dates that have no time of day are written without one."""
    import polars as pl

    frame = pl.DataFrame({n: v.tolist() if v.dtype == object else v for n, v in columns.items()})
    times = (column for column in frame if column.dtype == pl.Datetime)
    return frame.with_columns(t.dt.date() for t in times if (t.dt.truncate("1d") == t).all())


def _write_rows(data: "MatchedTable", picks: "Picks", gain: bool, output: Path | None) -> None:
    """The candidates' cells, in the order of ``picks``."""
    import numpy as np
    import polars as pl

    from elmvar.io.writing import write_beside

    positions, order = np.unique(picks.chosen, return_inverse=True)
    cells = pl.concat(data.table.rows_at(positions))[order]
    chosen = [(cells, _gains(picks, gain, cells.columns))]
    write_beside(replace(data.table, n_rows=len(cells)), chosen, output, data.decimal_comma)


def _read_pending(path: Path, columns: "ModelColumns", reading: ReadOptions) -> Any:
    """A table with only a header means that nothing is pending."""
    import polars as pl

    from elmvar.io.columns.matching import MatchedTable
    from elmvar.io.table.opening import open_table

    reading = replace(reading, sheet=None, separator=None)  # those describe the candidates' file
    with open_table(path, reading, list(columns.inputs)) as table:
        if not table.n_rows:
            return None
        data = MatchedTable(table, columns, reading)
        console.notes(f"{table.name}: {remark}" for remark in data.remarks)
        return columns.for_model(pl.concat(rows.inputs for rows in data))
