"""A model's evaluation on a table, in the one form that the command line shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.base import is_classifier

from elmvar.io.matching import MatchedTable
from elmvar.report.class_page import render_class_page
from elmvar.report.classes import RunningClassScores, assess_classes, class_score_rows
from elmvar.report.findings import Finding
from elmvar.report.page import render_page
from elmvar.report.scores import Evaluation, RunningScores, score_table
from elmvar.report.verdict import assess, score_rows


@dataclass(frozen=True)
class TargetResult:
    name: str
    scores: dict[str, Any]  # for JSON
    rows: list[tuple[str, str, str]]  # each score's name, value and meaning
    findings: list[Finding]  # the verdict first

    @property
    def is_worse(self) -> bool:
        return bool(self.findings[0].figures.get("worse"))


@dataclass(frozen=True)
class Judgement:
    evaluation: Evaluation
    targets: list[TargetResult]
    page: Callable[[str], str]  # the report, given the model's name

    @property
    def passed(self) -> bool:
        return all(f.status != "failed" for target in self.targets for f in target.findings)


def judge(model: Any, data: MatchedTable, level: float) -> Judgement:
    return (_of_classifier if is_classifier(model) else _of_regressor)(model, data, level)


def _of_classifier(model: Any, data: MatchedTable, level: float) -> Judgement:
    totals = RunningClassScores(model, level)
    evaluation = score_table(data, level, totals.add)
    assessment = assess_classes(model, data.model.for_model(evaluation.inputs), evaluation, totals)
    scores = assessment.scores
    rows = class_score_rows(scores, level)
    target = TargetResult(scores.name, vars(scores), rows, assessment.findings)
    return Judgement(
        evaluation, [target], partial(render_class_page, model, evaluation, assessment)
    )


def _of_regressor(model: Any, data: MatchedTable, level: float) -> Judgement:
    totals = RunningScores(model, level)
    evaluation = score_table(data, level, totals.add)
    assessments = assess(model, data.model.for_model(evaluation.inputs), evaluation, totals)
    targets = [
        TargetResult(a.scores.name, vars(a.scores), score_rows(a.scores, level), a.findings)
        for a in assessments
    ]
    return Judgement(
        evaluation, targets, partial(render_page, model, data.model, evaluation, assessments)
    )
