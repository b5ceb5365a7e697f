"""A model's evaluation on a table: as data, and as a self-contained web page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import elmvar
from elmvar.explanation.black_box import training_rows
from elmvar.explanation.importance import importances, total_effects
from elmvar.io.columns.matching import MatchedTable, ModelColumns
from elmvar.io.names import MOST_LISTED, count, level_percent, percent, printable
from elmvar.report import charts
from elmvar.report.charts import clipped
from elmvar.report.classifier import ClassAssessment, RunningClassScores, assess_classes
from elmvar.report.effects import effects_by_target, typical_row
from elmvar.report.regressor import Assessment, assess, what_would_help
from elmvar.report.scores import Evaluation, RunningScores, label_of, score_table


@dataclass(frozen=True)
class Judgement:
    """Each target's scores and findings."""

    model: Any
    columns: ModelColumns
    evaluation: Evaluation
    targets: Sequence[Assessment | ClassAssessment]

    @property
    def passed(self) -> bool:
        return all(f.status != "failed" for target in self.targets for f in target.findings)

    def as_dict(self) -> dict[str, Any]:
        """What ``evaluate --json`` prints."""
        evaluation = self.evaluation
        return {
            "rows": evaluation.n_rows,
            "skipped": evaluation.n_skipped,
            "extrapolating": evaluation.n_extrapolating,
            "level": evaluation.level,
            "training_data": evaluation.is_training_data,
            "targets": [vars(target.scores) for target in self.targets],
            "passed": self.passed,
            "findings": [
                {"target": target.scores.name, **vars(finding)}
                for target in self.targets
                for finding in target.findings
            ],
        }

    def page(self, model_name: str) -> str:
        """The report, from ``page.html``. It runs no script and fetches nothing."""
        import jinja2  # slow to import, and most evaluations write no page

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("elmvar.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: printable(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        helpers = (clipped, label_of, level_percent, percent, what_would_help)
        environment.filters |= {helper.__name__: helper for helper in helpers} | {"counted": count}
        return environment.get_template("page.html").render(
            model=self.model,
            model_name=model_name,
            evaluation=self.evaluation,
            file=PurePath(self.evaluation.source).name,  # pages are passed on: hide the folder
            articles=self._for_classes() if is_classifier(self.model) else self._for_numbers(),
            charts=charts,
            version=elmvar.__version__,
        )

    def _for_classes(self) -> list[dict[str, Any]]:
        (target,) = self.targets
        assert isinstance(target, ClassAssessment)
        sizes = np.sum(target.scores.confusion, axis=1)
        shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LISTED]).tolist()
        shares = self._ranked(self.model.feature_importances_)
        return [{"target": target, "shares": shares, "classes": shown}]

    def _for_numbers(self) -> list[dict[str, Any]]:
        model, inputs = self.model, self.evaluation.inputs
        moved, articles = total_effects(model, training_rows(model)), []
        effects = effects_by_target(
            lambda rows: model.predict_distribution(self.columns.for_model(rows)),
            inputs,
            self.evaluation.level,
            len(self.targets),
        )
        typical = typical_row(inputs).row(0, named=True)
        for index, target in enumerate(self.targets):
            shares = self._ranked(importances(moved[:, [index]]))
            curves = sorted(effects[index], key=lambda effect: -shares[effect.values.name])
            articles += [{"target": target, "shares": shares, "effects": curves, "row": typical}]
        return articles

    def _ranked(self, shares: Any) -> dict[str, float]:
        """The inputs' importances by name, largest first."""
        names = self.evaluation.inputs.columns
        return {names[index]: float(shares[index]) for index in np.argsort(-shares, kind="stable")}


def judge(model: Any, data: MatchedTable, level: float) -> Judgement:
    """Score ``model`` on a table that holds the observed targets, and run the checks."""
    totals = (RunningClassScores if is_classifier(model) else RunningScores)(model, level)
    evaluation = score_table(data, level, totals.add)
    X = data.model.for_model(evaluation.inputs)
    if isinstance(totals, RunningScores):
        return Judgement(model, data.model, evaluation, assess(model, X, evaluation, totals))
    return Judgement(model, data.model, evaluation, [assess_classes(model, X, evaluation, totals)])
