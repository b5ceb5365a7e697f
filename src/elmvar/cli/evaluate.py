"""`elmvar evaluate`: scores on rows whose answer is known, and the report."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from elmvar.cli import console, options
from elmvar.cli.options import MAIN
from elmvar.io.names import count

if TYPE_CHECKING:
    from elmvar.report.judgement import Judgement


_FAILED_CHECK = 3  # 1 is an error, and 2 a mistake in the flags


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    /,
    *,
    report: Annotated[Path | None, Parameter(group=MAIN)] = None,
    as_json: options.JsonFlag = False,
    check: options.Switch = False,
    level: options.Level = options.USUAL_LEVEL,
    target: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="COLUMN")] = (),
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> int:
    """See whether to believe a model, on rows it has not seen.

    For example:
      elmvar evaluate plots.elm test.csv
      elmvar evaluate plots.elm test.csv --report report.html

    Parameters
    ----------
    report
        Also write this web page, with a verdict in plain words and charts.
    check
        Exit with status 3 if a check fails, as when a constant would do better.
    target
        The column of observed values, if its name differs from that in training.
    """
    from elmvar.io.columns.matching import open_for_model
    from elmvar.io.writing import check_output
    from elmvar.report.findings import overlap_warning
    from elmvar.report.judgement import judge
    from elmvar.runtime.atomic import replacing

    if report is not None:
        options.check_suffix(report, "The report is a web page", "report", ".html", ".htm")
    check_output(report, [model, data])
    fitted, columns = options.load_model(model, hardware)
    with open_for_model(data, columns, reading, targets=target) as table:
        console.notes(table.remarks)
        judgement = judge(fitted, table, level)
    # The page comes first, so that it is written even if the scores' reader has gone.
    if report is not None:
        page = judgement.page(model.name)
        with replacing(report) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
    if as_json:
        print(json.dumps(judgement.as_dict(), indent=2))
    else:
        console.output(*_as_text(judgement))
    if warning := overlap_warning(judgement.evaluation):
        console.say(f"Warning: {warning}")
    if report is not None:
        console.say(f"Wrote {report}")
    return _FAILED_CHECK if check and not judgement.passed else 0


def _as_text(judgement: "Judgement") -> list[str]:
    evaluation = judgement.evaluation
    skipped = f"; skipped {evaluation.n_skipped:,} without a target" * bool(evaluation.n_skipped)
    outside = f"; {evaluation.n_extrapolating:,} extrapolating" * bool(evaluation.n_extrapolating)
    worse = [target for target in judgement.targets if target.findings[0].figures.get("worse")]
    lines = [f"{target.scores.name}: {target.findings[0].headline}" for target in worse]
    lines += [f"Scored {count(evaluation.n_rows, 'row')} of {evaluation.source}{skipped}{outside}"]
    for target in judgement.targets:
        lines += [
            "",
            target.scores.name,
            *console.aligned(target.scores.rows(evaluation.level)),
            "",
        ]
        for place, finding in enumerate(target.findings):
            # Standard error carries the warning about training rows.
            detail = [f"    {finding.detail}"] * (finding.check != "training_rows")
            if place == 0 or finding.status != "passed" or finding.check == "constant":
                lines += [f"  {finding.headline}", *detail]
    return lines
