"""`elmvar fit`: from a table to a model file."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from elmvar.cli.settings import Automatic, Classic, Size, flags_given

if TYPE_CHECKING:
    from elmvar.io.training import TrainingRows

IN_MEMORY_CELLS = 5_000_000  # a larger table is streamed
SCHEDULER_SECONDS = 5.0  # to wait for its answer

_COLUMNS = Group("Columns", sort_key=2)
_MODEL = Group("Model", sort_key=3)
_CLASSIC = Group("The papers' estimator (with --classic)", sort_key=4)
_Columns = Annotated[tuple[str, ...], Parameter(group=_COLUMNS, metavar="COLUMN")]
_USUAL_SIZE, _USUAL_AUTOMATIC, _USUAL_CLASSIC = Size(), Automatic(), Classic()


def fit(
    data: DataPath,
    /,
    *,
    target: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="COLUMN")],
    output: Annotated[Path, Parameter(alias="-o", group=MAIN)],
    ignore: _Columns = (),
    categorical: _Columns = (),
    keep: _Columns = (),
    group: _Columns = (),
    weight: _Columns = (),
    case_sensitive: Annotated[bool, Parameter(group=_COLUMNS)] = False,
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
      elmvar fit plots.csv --target yield --classic --neurons 50 -o classic.elm

    Parameters
    ----------
    target
        The column to predict. Repeat it for several.
    output
        The model file to write.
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
    from elmvar.io.writing import check_output

    if classic:
        columns = {"--group": group, "--weight": weight, "--categorical": categorical}
        unusable = flags_given(automatic) + [flag for flag, given in columns.items() if given]
        _refuse_flags(unusable, "with")
    else:
        _refuse_flags(flags_given(papers), "without")
    settings = (papers if classic else automatic).settings() | size.settings()
    _check_model_path(output)
    check_output(output, [data])

    roles = Roles(target, weight, group, ignore, categorical, keep)
    with _cluster(scheduler) as cluster_width, open_table(data, reading, roles.named()) as table:
        plan = plan_reading(table, roles, reading, case_sensitive)
        rows = TrainingRows(table, plan, numbers_only=classic)
        console.say(*describe_table(table, rows))
        console.notes([*table.remarks, *plan.remarks])
        estimator = elmvar.ClassicELM if classic else elmvar.ELMRegressor
        model = estimator(**settings, **hardware.settings())
        _train(model, rows, cluster_width)
    model._notes = rows.notes().to_json()
    model.save(output)
    console.say("", *describe_fit(model.summary_), "", f"Saved {output}")


def _refuse_flags(flags: list[str], preposition: str) -> None:
    if flags:
        raise ValueError(f"{' and '.join(flags)} cannot be used {preposition} --classic.")


def _check_model_path(output: Path) -> None:
    """A slip such as ``-o new.csv`` must not turn a table into a model."""
    from elmvar.io.writing import is_table_name

    if str(output) == "-" or is_table_name(output):
        raise ValueError(f"fit writes a model, not a table. Call it {output.stem or 'model'}.elm.")


def _train(model: Any, rows: "TrainingRows", cluster_width: int | None) -> None:
    from elmvar.data.batches import Batches

    if cluster_width is not None:
        # This process reads the file and sends its pieces out, so the workers need not see it.
        model.fit(Batches(rows.batches, cluster_width=cluster_width))
        return
    if rows.n_rows * len(rows.plan.inputs) > IN_MEMORY_CELLS:
        model.fit(Batches(rows.batches))
        return
    batch = rows.all_at_once()
    extras = {"sample_weight": batch.weight, "groups": batch.groups}
    model.fit(batch.X, batch.y, **{name: v for name, v in extras.items() if v is not None})


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[int | None]:
    """Connect before a large file is read, and yield how many pieces may be out at once."""
    from elmvar.extras import require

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
