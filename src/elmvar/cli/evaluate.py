"""`elmvar evaluate` and `elmvar backtest`: scores on rows whose answer is known, and the report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import elmvar
from elmvar.cli import console, fit, options
from elmvar.cli.options import MAIN

if TYPE_CHECKING:
    from elmvar.evaluation.result import Evaluation


_FAILED_CHECK = 3  # 1 is an error, and 2 a mistake in the flags


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What is done with an evaluation.

    Parameters
    ----------
    report
        Also write this web page, with a verdict in plain words and charts.
    check
        Exit with status 3 if a check fails, as when a constant would do better.
    """

    report: Path | None = None
    as_json: options.JsonFlag = False
    check: bool = False
    level: options.Level = options.USUAL_LEVEL

    def give(self, evaluation: "Evaluation", data: Path) -> int:
        """The page comes first, so that it is written even if the scores' reader has gone."""
        if self.report is not None:
            evaluation._save(self.report, [data])
        scores = evaluation.to_dict()
        if self.as_json:
            print(json.dumps(scores, indent=2))
        else:
            console.output(*str(evaluation).split("\n"))
        unfair = {f["detail"] for f in scores["findings"] if f["check"] == "training_rows"}
        console.say(*(f"Warning: {detail}" for detail in unfair))
        console.say(*[f"Wrote {self.report}"] * (self.report is not None))
        return _FAILED_CHECK if self.check and not evaluation.passed else 0


VerdictFlags = Annotated[Verdict, Parameter(name="*", group=MAIN)]
_USUAL_VERDICT = Verdict()


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    /,
    *,
    verdict: VerdictFlags = _USUAL_VERDICT,
    target: options.Target = (),
    group: options.RowGroup = (),
    weight: options.Weight = (),
    target_std: options.TargetStd = (),
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> int:
    """See whether to believe a model, on rows it has not seen.

    In a file without the target, only the inputs are checked for drift.

    For example:
      elmvar evaluate plots.elm test.csv --report report.html
      elmvar evaluate plots.elm unlabelled.csv --check
    """
    from elmvar.evaluation.result import evaluate_batches
    from elmvar.io.columns.matching import open_for_model
    from elmvar.io.columns.planning import Roles

    options.check_report(verdict.report, model, data)
    fitted, columns = options.load_model(model, hardware)
    if columns.classify:
        options.refuse_flags(options.given_flags(target_std=target_std), "with a classifier")
    roles = Roles(target, weight, group, target_std=target_std)
    with open_for_model(data, columns, reading, roles) as table:
        console.notes(table.remarks)
        batches = (rows.batch for rows in table)
        evaluation = evaluate_batches(fitted, batches, verdict.level, table.table.n_rows)
    return verdict.give(evaluation._named(model.name, table.table.name), data)


def backtest(
    data: options.DataPath,
    /,
    *,
    columns: fit.ColumnFlags,
    windows: Annotated[int, Parameter(group=MAIN, show_default=True)] = 5,
    verdict: VerdictFlags = _USUAL_VERDICT,
    chosen: fit.ModelFlags = fit.USUAL_MODEL,
    reading: options.FileFlags = options.USUAL_READING,
    hardware: options.HardwareFlags = options.USUAL_HARDWARE,
) -> int:
    """Forecast the end of a record, and compare with repeating the last season.

    For example:
      elmvar backtest sales.csv --target units --time date --series store --horizon 12

    Parameters
    ----------
    windows
        How many windows of --horizon steps to forecast, each from a fit to the rows before it.
    """
    if not columns.time or columns.horizon is None:
        raise ValueError("A backtest needs --time and --horizon.")
    options.check_report(verdict.report, data)
    settings = chosen.settings() | hardware.settings()
    with fit.open_training(data, columns, reading, "ELMRegressor", settings) as (model, rows, _):
        given = vars(rows.all_at_once())
        given["sample_weight"] = given.pop("weight")
        with console.rewording(model, rows.with_lines):
            evaluation = elmvar.backtest(model, windows=windows, level=verdict.level, **given)
    return verdict.give(evaluation._named("The last window's model", rows.table.name), data)
