"""A classifier's report."""

from typing import Any

import numpy as np

from elmvar.report import charts, layout
from elmvar.report.checks import label_of
from elmvar.report.classes import ClassAssessment, ClassScores, class_score_rows
from elmvar.report.formats import percent
from elmvar.report.scores import Evaluation
from elmvar.report.svg import clipped, safe

_MOST_CLASSES = 12  # that fit across the page
_DARKEST = 55  # per cent of the colour, under which a count is still legible


def render_class_page(
    model: Any, evaluation: Evaluation, assessment: ClassAssessment, model_name: str
) -> str:
    shares = layout.ranked(evaluation.inputs.columns, model.feature_importances_)
    reliability = layout.section(
        "Reliability",
        "Rows are grouped by the probability of their likeliest class. Honest probabilities lie on "
        "the line; below it they are too sure. Bars allow for chance.",
        charts.reliability_chart(assessment.reliability),
    )
    body = (
        layout.verdict(assessment.findings, model.summary_["warnings"])
        + layout.tiles(class_score_rows(assessment.scores, evaluation.level))
        + layout.pair(reliability, layout.importance(shares))
        + _confusion(assessment.scores)
        + layout.coverage_along(assessment.along, evaluation.level, list(shares), "set")
    )
    return layout.document(model, model_name, evaluation, [body])


def _confusion(scores: ClassScores) -> str:
    counts = np.array(scores.confusion)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    names = {i: safe(clipped(label_of(scores.classes[i], 12), 24)) for i in shown}

    def row(observed: int) -> str:
        total = counts[observed].sum()
        cells = "".join(
            f'<td class="{"right" if predicted == observed else "wrong"}" '
            f'style="--share:{_DARKEST * counts[observed, predicted] / max(total, 1):.0f}%">'
            f"{counts[observed, predicted]:,}</td>"
            for predicted in shown
        )
        right = percent(counts[observed, observed] / total) if total else ""
        return f'<tr><th scope="row">{names[observed]}</th>{cells}<td>{right}</td></tr>'

    head = "".join(f"<th>{name}</th>" for name in ("Observed", *names.values(), "Right"))
    some = f" These are the {len(shown)} commonest of {len(counts):,} classes."
    return layout.section(
        "Confusion",
        "Each line counts the rows of one observed class, by the class that was predicted."
        + some * (len(shown) < len(counts)),
        f'<div class="scroll"><table class="confusion"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(map(row, shown))}</tbody></table></div>",
    )
