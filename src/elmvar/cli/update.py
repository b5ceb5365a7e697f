"""`elmvar update`: a model learns more rows, or corrects its intervals on them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from elmvar.cli import console
from elmvar.cli.describe import describe_table
from elmvar.cli.fit import Columns, given_flags, learn, refuse_flags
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
from elmvar.report.formats import figure, percent

if TYPE_CHECKING:
    from elmvar.io.fingerprint import Fingerprint

_REPEATED_SHARE = 0.2  # of the rows; a few may equal earlier ones by chance


def update(
    model: ModelPath,
    data: DataPath,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", group=MAIN)],
    intervals_only: Annotated[bool, Parameter(group=MAIN)] = False,
    target: Columns = (),
    group: Columns = (),
    weight: Columns = (),
    target_std: Columns = (),
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """Teach a model more rows, without the old ones.

    For example:
      elmvar update plots.elm more.csv -o plots.elm
      elmvar update plots.elm recent.csv --intervals-only -o corrected.elm

    Parameters
    ----------
    output
        The model file to write. It may be the old one, which is replaced only on success.
    intervals_only
        Keep the fit, and correct its bias and intervals on these rows, as after a drift.
    target
        The target's column, if its name differs from that in training.
    group
        The column that marks related rows, as in fit.
    weight
        The column that says how many rows each row stands for.
    target_std
        The column of each row's known measurement error, as a standard deviation.
    """
    from elmvar.io.matching import open_for_update
    from elmvar.io.notes import TableNotes
    from elmvar.io.roles import Roles
    from elmvar.io.writing import check_output, is_table_name

    if str(output) == "-" or is_table_name(output):
        raise ValueError(
            f"update writes a model, not a table. Call it {output.stem or 'model'}.elm."
        )
    check_output(output, [data])
    fitted, columns = load_model(model, hardware)
    if columns.classify:
        refuse_flags(given_flags(target_std=target_std), "with a classifier")
    if columns.numbers_only and not intervals_only:
        refuse_flags(
            given_flags(group=group, weight=weight, target_std=target_std), "with ClassicELM"
        )

    roles = Roles(target, weight, group, target_std=target_std)
    with open_for_update(data, columns, roles, reading) as rows:
        console.say(*describe_table(rows.table, rows))
        new, old = rows.notes().fingerprint, columns.fingerprint
        console.notes([*rows.table.remarks, *rows.plan.remarks, *_repeats(new, old)])
        learn(fitted.recalibrate if intervals_only else fitted.partial_fit, rows)
    if old and new and not intervals_only:  # so that evaluate knows these rows too
        notes = TableNotes.from_json(fitted._notes)
        fitted._notes |= replace(notes, fingerprint=old.joined(new)).to_json()
    fitted.save(output)
    console.say("", *_describe(fitted.summary_, rows.n_rows, intervals_only), f"Saved {output}")


def _repeats(new: "Fingerprint | None", old: "Fingerprint | None") -> list[str]:
    share = new.share_within(old) if new and old else None
    if share is None or share < _REPEATED_SHARE:
        return []
    return [
        f"The model has already learnt about {share:.0%} of these rows. Unless they are true "
        "repeats, they make it too sure of itself: give it only new rows."
    ]


def _describe(summary: dict[str, Any], n_rows: int, intervals_only: bool) -> list[str]:
    lines = []
    for target in summary["targets"]:
        if latest := target.get("latest"):
            held = percent(latest["coverage90"])
            if "log_loss" in latest:
                scores = f"{percent(latest['accuracy'])} right, and the 90% sets held {held}"
            else:
                errors = f"RMSE {figure(latest['rmse'])}, bias {figure(latest['bias'])}"
                scores = f"{errors}, and the 90% intervals held {held}"
            lines.append(f"{target['name']} in these rows, before the update: {scores}")
    if intervals_only:
        return [*lines, f"Recalibrated on {count(n_rows, 'row')}"]
    return [*lines, f"Learnt {count(n_rows, 'more row')}: {summary['rows']:,} in all"]
