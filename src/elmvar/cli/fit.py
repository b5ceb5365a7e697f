"""`elmvar fit`: from a table to a model file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

import elmvar
from elmvar.cli import console
from elmvar.cli.describe import describe_fit, describe_table
from elmvar.cli.options import (
    MAIN,
    SPEED,
    USUAL_HARDWARE,
    USUAL_READING,
    DataPath,
    FileFlags,
    HardwareFlags,
)
from elmvar.cli.settings import Automatic, Classic, Size, Tuned, flags_given
from elmvar.io.names import count

if TYPE_CHECKING:
    from elmvar.io.training import TrainingRows

HELD_OUT_LEVEL = 0.9  # of the intervals in the --held-out table, as in predict
IN_MEMORY_CELLS = 5_000_000  # a larger table is streamed
SCHEDULER_SECONDS = 5.0  # to wait for its answer

_COLUMNS = Group("Columns", sort_key=2)
_MODEL = Group("Model", sort_key=3)
_CLASSIC = Group("The papers' estimator (with --classic)", sort_key=4)
Columns = Annotated[tuple[str, ...], Parameter(group=_COLUMNS, metavar="COLUMN")]
_USUAL_SIZE, _USUAL_TUNED = Size(), Tuned()
_USUAL_AUTOMATIC, _USUAL_CLASSIC = Automatic(), Classic()


def fit(
    data: DataPath,
    /,
    *,
    target: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="COLUMN")],
    output: Annotated[Path, Parameter(alias="-o", group=MAIN)],
    classify: Annotated[bool, Parameter(group=MAIN)] = False,
    held_out: Annotated[Path | None, Parameter(group=MAIN, metavar="FILE")] = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    group: Columns = (),
    weight: Columns = (),
    coordinates: Columns = (),
    time: Columns = (),
    target_std: Columns = (),
    case_sensitive: Annotated[bool, Parameter(group=_COLUMNS)] = False,
    tuned: Annotated[Tuned, Parameter(name="*", group=_MODEL)] = _USUAL_TUNED,
    size: Annotated[Size, Parameter(name="*", group=_MODEL)] = _USUAL_SIZE,
    automatic: Annotated[Automatic, Parameter(name="*", group=_MODEL)] = _USUAL_AUTOMATIC,
    classic: Annotated[bool, Parameter(group=_CLASSIC)] = False,
    papers: Annotated[Classic, Parameter(name="*", group=_CLASSIC)] = _USUAL_CLASSIC,
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
    scheduler: Annotated[str | None, Parameter(group=SPEED, metavar="ADDRESS")] = None,
) -> None:
    """Learn to predict a column from the others.

    For example:
      elmvar fit plots.csv --target yield -o plots.elm
      elmvar fit soil.xlsx --target zinc --group site -o zinc.elm
      elmvar fit soil.csv --target zinc --coordinates x,y -o zinc.elm
      elmvar fit station.csv --target flow --time date -o flow.elm
      elmvar fit plots.csv --target soil --classify -o soil.elm
      elmvar fit plots.csv --target yield --classic --neurons 50 -o classic.elm

    Parameters
    ----------
    target
        The column to predict. Repeat it for several. A cell such as <2 or >100 is a limit.
    output
        The model file to write.
    classify
        The target names classes: predict their probabilities.
    held_out
        Also write this table: training rows, each with a prediction made without it.
    ignore
        A column not to learn from. Repeat these flags, or list columns with commas.
    categorical
        A column whose numbers are class codes.
    keep
        A column to learn from, although it looks like an ID.
    group
        The column that marks related rows, such as a site. Intervals then hold for a new one.
    weight
        The column that says how many rows each row stands for.
    coordinates
        The two or three columns that place a row, such as x,y. The model is then for new places.
    time
        The column of dates or numbers that orders the rows. The model is then for later times.
    target_std
        The column of each row's known measurement error, as a standard deviation.
    case_sensitive
        Keep apart categories that differ only in letter case.
    classic
        Use the estimator of the two papers: numbers only, and nothing tuned.
    scheduler
        A Dask scheduler, such as tcp://host:8786, whose workers make the passes over the rows.
    """
    from elmvar.io.planning import plan_reading
    from elmvar.io.roles import Roles
    from elmvar.io.table import open_table
    from elmvar.io.training import TrainingRows

    roles = Roles(target, weight, group, ignore, categorical, keep, target_std, coordinates, time)
    regression_only = flags_given(automatic) + given_flags(
        target_std=target_std, time=time, held_out=held_out
    )
    if classic:
        unusable = given_flags(
            group=group, weight=weight, categorical=categorical, classify=classify
        )
        unusable += flags_given(tuned) + given_flags(coordinates=coordinates)
        refuse_flags(regression_only + unusable, "with --classic")
    else:
        refuse_flags(flags_given(papers), "without --classic")
    if classify:
        sizes = given_flags(members=size.members is not None, neurons=size.neurons is not None)
        refuse_flags(regression_only + sizes, "with --classify")
    if not coordinates:
        refuse_flags(given_flags(lonlat=tuned.lonlat), "without --coordinates")
    settings = papers.settings() if classic else tuned.settings() | automatic.settings()
    settings |= size.settings() | hardware.settings()
    _check_outputs(output, held_out, data)

    with _cluster(scheduler) as cluster_width, open_table(data, reading, roles.named()) as table:
        plan = plan_reading(table, roles, reading, case_sensitive, classify)
        rows = TrainingRows(table, plan, numbers_only=classic)
        console.say(*describe_table(table, rows))
        console.notes([*table.remarks, *plan.remarks])
        if plan.roles.coordinates:
            settings["coordinates"] = plan.roles.coordinates
        if plan.roles.time:
            settings["time"] = plan.roles.time[0]
        name = "ClassicELM" if classic else "ELMClassifier" if classify else "ELMRegressor"
        model = getattr(elmvar, name)(**settings)
        learn(model.fit, rows, cluster_width)
        # The reader has put times on one clock. Later frames in Python must be put on it too.
        zones = tuple(reading.zone for reading in plan.inputs.values())
        model._layout, model._notes = replace(model._layout, zones=zones), rows.notes().to_json()
        model.save(output)
        console.say("", *describe_fit(model.summary_), "", f"Saved {output}")
        if held_out is not None:
            _write_held_out(model, rows, held_out)


def given_flags(**given: Any) -> list[str]:
    return ["--" + name.replace("_", "-") for name, value in given.items() if value]


def refuse_flags(flags: list[str], where: str) -> None:
    if flags:
        raise ValueError(f"{' and '.join(flags)} cannot be used {where}.")


def _check_outputs(output: Path, held_out: Path | None, data: Path) -> None:
    """A slip such as ``-o new.csv`` must not turn a table into a model."""
    from elmvar.io.writing import check_output, is_table_name, output_format

    if str(output) == "-" or is_table_name(output):
        raise ValueError(f"fit writes a model, not a table. Call it {output.stem or 'model'}.elm.")
    check_output(output, [data])
    if held_out is not None:
        output_format(held_out)
        check_output(held_out, [data])
        if held_out.resolve() == output.resolve():
            raise ValueError("--held-out and --output name the same file.")


def learn(
    method: Callable[..., Any], rows: "TrainingRows", cluster_width: int | None = None
) -> None:
    """Give the rows to an estimator's ``fit`` or its like: all at once, or else in pieces."""
    from elmvar.data.batches import Batches

    if cluster_width is not None:
        # This process reads the file and sends its pieces out, so the workers need not see it.
        method(Batches(rows.batches, cluster_width=cluster_width))
    elif rows.n_rows * len(rows.plan.inputs) > IN_MEMORY_CELLS:
        method(Batches(rows.batches))
    else:
        batch = rows.all_at_once()
        extras = {"sample_weight": batch.weight, "groups": batch.groups}
        extras |= {"y_std": batch.y_std, "censored": batch.censored}
        method(batch.X, batch.y, **{name: v for name, v in extras.items() if v is not None})


def _write_held_out(model: Any, rows: "TrainingRows", path: Path) -> None:
    from elmvar.cli.request import Request
    from elmvar.io.writing import write_beside

    positions, found = model.held_out_
    added = Request(HELD_OUT_LEVEL).columns(found, model.target_names_, rows.table.columns)

    def pairs() -> Iterator[tuple[Any, Any]]:
        done = 0
        for cells in rows.cells_at(positions):
            yield cells, added.slice(done, cells.height)
            done += cells.height

    decimals = {reading.decimal for reading in rows.notes().readings.values()} - {None}
    write_beside(replace(rows.table, n_rows=len(positions)), pairs(), path, decimals == {"comma"})
    console.say(f"Wrote {count(len(positions), 'row')} with held-out predictions to {path}")


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[int | None]:
    """Connect before a large file is read, and yield how many pieces may be out at once."""
    from elmvar.runtime.extras import require

    if scheduler is None:
        yield None
        return
    try:
        client = require("distributed", "dask").Client(scheduler, timeout=SCHEDULER_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at {scheduler}. Check --scheduler.") from error
    with client:
        if not (threads := sum(client.nthreads().values())):
            raise OSError(f"The scheduler at {scheduler} has no workers. Start some first.")
        yield 2 * threads
