"""`elmvar update`: a model learns more rows, or corrects its intervals on them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from elmvar.cli import console, options
from elmvar.cli.fit import learn
from elmvar.cli.info import describe_table, save_model
from elmvar.io.names import count, figure, percent

if TYPE_CHECKING:
    from elmvar.io.columns.notes import Fingerprint


_REPEATED_SHARE = 0.2  # of the rows; a few may equal earlier ones by chance


def update(
    model: options.ModelPath,
    data: options.DataPath,
    /,
    *,
    output: options.OutputPath,
    intervals_only: options.Switch = False,
    conformal: options.Switch = False,
    target: options.Target = (),
    group: options.RowGroup = (),
    weight: options.Weight = (),
    target_std: options.TargetStd = (),
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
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
    conformal
        Keep the predictions, and give their intervals split conformal prediction's guarantee.
    """
    from elmvar.data.sources import Batches
    from elmvar.io.columns.matching import open_for_update
    from elmvar.io.columns.notes import TableNotes
    from elmvar.io.columns.planning import Roles
    from elmvar.io.writing import check_model_output

    check_model_output(output, data, "update")
    fitted, columns = options.load_model(model, hardware)
    if columns.classify:
        unusable = options.given_flags(target_std=target_std, conformal=conformal)
        options.refuse_flags(unusable, "with a classifier")
    if conformal:  # whose guarantee is for single rows, as they were measured
        flags = options.given_flags(
            intervals_only=intervals_only, group=group, target_std=target_std
        )
        options.refuse_flags(flags, "with --conformal")
        columns = replace(columns, roles={"weight": columns.roles.get("weight", ())})
    learns = not (intervals_only or conformal)
    if columns.numbers_only and learns:
        flags = options.given_flags(group=group, weight=weight, target_std=target_std)
        options.refuse_flags(flags, "with ClassicELM")

    roles, before = Roles(target, weight, group, target_std=target_std), fitted.summary_
    with open_for_update(data, columns, roles, reading) as rows:
        console.say(*describe_table(rows))
        new, old = rows.notes().fingerprint, columns.fingerprint
        console.notes(rows.plan.remarks)
        if fitted._screens and fitted._record.learnt is None:  # a model of format 1 or 2
            _refuse_repeats(new, old)
        if target_std and not rows.plan.roles.target_std:  # the user said none
            fitted._record = replace(fitted._record, known_errors=False)
        if not conformal:
            learn(fitted.partial_fit if learns else fitted.recalibrate, rows)
        elif rows.censored:
            raise ValueError("--conformal needs every value in full, and not limits such as <2.")
        else:
            with console.rewording(fitted, rows.with_lines):
                fitted.conformalize(Batches(rows.batches), None)
    if old and new and learns:  # so that evaluate knows these rows too
        notes = TableNotes.from_json(fitted._notes)
        fitted._notes |= replace(notes, fingerprint=old.joined(new)).to_json()
    console.say("", *_describe(before, fitted.summary_, rows.n_rows, learns))
    save_model(fitted, output, *rows.table.files, model)


def _refuse_repeats(new: "Fingerprint | None", old: "Fingerprint | None") -> None:
    """A fingerprint tells how many of the rows were learnt, but not which."""
    share = new.share_within(old) if new and old else None
    if share is not None and share >= _REPEATED_SHARE:
        raise ValueError(
            f"The model has already learnt about {share:.0%} of these rows, which would make it "
            "too sure of itself. Give it only the new ones, or fit again on all the rows."
        )


def _describe(
    before: dict[str, Any], summary: dict[str, Any], n_given: int, learns: bool
) -> list[str]:
    lines, n_rows = [], summary["rows"] - before["rows"]
    if learns and not n_rows:
        return [f"Learnt none of the {count(n_given, 'row')}: the predictions are as they were"]
    for old, target in zip(before["targets"], summary["targets"], strict=True):
        if (latest := target.get("latest")) and latest != old.get("latest"):
            held = percent(latest["coverage90"])
            if "log_loss" in latest:
                scores = f"{percent(latest['accuracy'])} right, and the 90% sets held {held}"
            else:
                errors = f"RMSE {figure(latest['rmse'])}, bias {figure(latest['bias'])}"
                scores = f"{errors}, and the 90% intervals held {held}"
            lines.append(f"{target['name']} in these rows, before the update: {scores}")
    if not learns and (n_scored := max(t.get("conformal_rows", 0) for t in summary["targets"])):
        return [*lines, f"Set conformal intervals from {count(n_scored, 'row')}"]
    if not learns:
        return [*lines, f"Recalibrated on {count(summary['updates']['recalibrated_rows'], 'row')}"]
    of_given = f" of the {n_given:,} given" * (n_rows != n_given)
    return [*lines, f"Learnt {count(n_rows, 'more row')}{of_given}: {summary['rows']:,} in all"]
