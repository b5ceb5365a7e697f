"""`elmvar evaluate`: scores on rows whose answer is known, and the report."""

import json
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
    JsonFlag,
    Level,
    ModelPath,
)
from elmvar.io.names import count

if TYPE_CHECKING:
    from elmvar.report.scores import Evaluation


def evaluate(
    model: ModelPath,
    data: DataPath,
    /,
    *,
    report: Annotated[Path | None, Parameter(group=MAIN)] = None,
    as_json: JsonFlag = False,
    level: Level = 0.9,
    target: Annotated[tuple[str, ...], Parameter(group=MAIN, metavar="COLUMN")] = (),
    reading: FileFlags = USUAL_READING,
    hardware: HardwareFlags = USUAL_HARDWARE,
) -> None:
    """See whether to believe a model, on rows it has not seen.

    For example:
      elmvar evaluate plots.elm test.csv
      elmvar evaluate plots.elm test.csv --report report.html

    Parameters
    ----------
    report
        Also write this web page, with a verdict in plain words and charts.
    target
        The column of observed values, if its name differs from that in training.
    """
    from elmvar.atomic import replacing
    from elmvar.io.matching import open_for_model
    from elmvar.io.writing import check_output
    from elmvar.report.page import render_page
    from elmvar.report.scores import evaluate_table
    from elmvar.report.verdict import overlap_warning

    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page. Call it {report.stem or 'report'}.html.")
    check_output(report, [model, data])
    fitted, columns = load_model(model, hardware)
    with open_for_model(data, columns, reading, targets=target) as table:
        console.notes(table.remarks)
        evaluation = evaluate_table(fitted, table, level)
    if as_json:
        print(json.dumps(_as_json(evaluation), indent=2))
    else:
        console.output(*_as_text(evaluation))
    if warning := overlap_warning(evaluation):
        console.say(f"Warning: {warning}")
    if report is not None:
        page = render_page(fitted, columns, evaluation, model.name)
        with replacing(report) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
        console.say(f"Wrote {report}")


def _as_json(evaluation: "Evaluation") -> dict[str, Any]:
    return {
        "rows": evaluation.n_rows,
        "skipped": evaluation.n_skipped,
        "extrapolating": evaluation.n_extrapolating,
        "level": evaluation.level,
        "training_data": evaluation.is_training_data,
        "targets": [vars(scores) for scores in evaluation.scores],
    }


def _as_text(evaluation: "Evaluation") -> list[str]:
    from elmvar.report.verdict import judge_intervals, score_rows

    skipped = f"; skipped {evaluation.n_skipped:,} without a target" if evaluation.n_skipped else ""
    outside = (
        f"; {evaluation.n_extrapolating:,} extrapolating" if evaluation.n_extrapolating else ""
    )
    lines = [f"Scored {count(evaluation.n_rows, 'row')} of {evaluation.source}{skipped}{outside}"]
    for scores in evaluation.scores:
        lines += ["", scores.name, *console.aligned(score_rows(scores, evaluation.level))]
        lines += ["", "  " + judge_intervals(evaluation, scores).headline]
    return lines
