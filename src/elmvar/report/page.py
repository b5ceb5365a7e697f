"""A regressor's report."""

from typing import Any

import numpy as np
import polars as pl

from elmvar.explanation.black_box import training_rows
from elmvar.explanation.importance import importances, total_effects
from elmvar.io.matching import ModelColumns
from elmvar.prediction import Prediction
from elmvar.report import charts, layout, structure_charts
from elmvar.report.checks import Checks, label_of
from elmvar.report.effects import Effect, effects_by_target, typical_row
from elmvar.report.formats import level_percent, percent
from elmvar.report.layout import MOST_PANELS, pair, panels, section
from elmvar.report.scores import Evaluation
from elmvar.report.svg import clipped, safe
from elmvar.report.verdict import Assessment, score_rows, what_would_help

_PARTS = {
    "noise": ("Noise", "Scatter that these inputs do not explain", "Better inputs"),
    "sampling": ("Sampling", "Chance in the training rows", "More data"),
    "bias": ("Bias", "Detail that the model smooths over", "More data or neurons"),
    "weight": ("Weights", "Chance in the random hidden layers", "More members"),
}
_FORECAST_PARTS = {"bias": ("Bias", "What may have changed since training", "Newer data")}


def render_page(
    model: Any,
    columns: ModelColumns,
    evaluation: Evaluation,
    assessments: list[Assessment],
    model_name: str,
) -> str:
    def predict(inputs: pl.DataFrame) -> Prediction:
        found: Prediction = model.predict_distribution(columns.for_model(inputs))
        return found

    inputs, level, bodies = evaluation.inputs, evaluation.level, []
    moved = total_effects(model, training_rows(model))
    effects = effects_by_target(predict, inputs, level, len(assessments))
    for target, assessment in enumerate(assessments):
        shares = layout.ranked(inputs.columns, importances(moved[:, [target]]))
        curves = sorted(effects[target], key=lambda effect: -shares[effect.values.name])
        scores, checks = assessment.scores, assessment.checks
        bodies.append(
            layout.verdict(assessment.findings, model.summary_["warnings"])
            + layout.tiles(score_rows(scores, level))
            + _overall(checks, level)
            + _in_space(assessment)
            + _in_time(assessment, level)
            + layout.coverage_along(checks.along, level, list(shares), "interval")
            + _variance(checks, forecast="time" in model.summary_)
            + layout.importance(shares)
            + _effects(curves, inputs, scores.name, level)
        )
    return layout.document(model, model_name, evaluation, bodies)


def _in_space(assessment: Assessment) -> str:
    if not (sites := assessment.sites):
        return ""
    variogram = '<p class="quiet">There are too few sites to draw it.</p>'
    if assessment.variogram:
        variogram = structure_charts.variogram_chart(sites, assessment.variogram)
    return pair(
        section(
            "Map of the errors",
            "Each dot is a site, and its area is the average error there: orange where the "
            "prediction is too high, and blue where it is too low.",
            structure_charts.error_map(sites),
        ),
        section(
            "Variogram of the errors",
            "How much the errors of two sites differ. Below the line, which is their variance, "
            "the errors are alike, and form patches on the map.",
            variogram,
        ),
    )


def _in_time(assessment: Assessment, level: float) -> str:
    """For a forecast, and for any model whose errors drift."""
    timeline = assessment.timeline
    drifts = any(f.check == "drift" and f.status != "passed" for f in assessment.findings)
    if not timeline or not (timeline.is_lead or drifts):
        return ""
    if not (periods := timeline.periods(assessment.checks)):
        return ""
    along = "by lead time" if timeline.is_lead else f"by {safe(timeline.column or 'row')}"
    return pair(
        section(
            f"Errors {along}",
            "Blue is the typical error (RMSE), and orange the average of predicted minus observed. "
            f"The band is as wide as the {level_percent(level)} intervals.",
            structure_charts.errors_in_time(timeline, periods),
        ),
        section(
            f"Coverage {along}",
            f"It should stay near the {level_percent(level)} line. Bars allow for chance among "
            "independent rows; errors that last for a while stray further.",
            structure_charts.coverage_in_time(timeline, periods, level),
        ),
    )


def _overall(checks: Checks, level: float) -> str:
    some = f" A random {charts.MOST_DOTS:,} are shown." * (len(checks.mean) > charts.MOST_DOTS)
    return pair(
        section(
            "Calibration",
            "Honest intervals stay within the grey band, which allows for chance. "
            "Below it they are too narrow; above it, too wide.",
            charts.calibration_chart(checks),
        ),
        section(
            "Observed against predicted",
            "Each dot is a row; a perfect prediction lies on the line. "
            f"Orange rows fell outside their {level_percent(level)} interval.{some}",
            charts.scatter_chart(checks),
        ),
    )


def _variance(checks: Checks, forecast: bool) -> str:
    parts = _PARTS | _FORECAST_PARTS if forecast else _PARTS
    bar = "".join(
        f'<span class="{part}" style="width:{100 * share:.2f}%"></span>'
        for part, share in checks.shares.items()
    )
    rows = "".join(
        f'<tr><th scope="row"><i class="{part}"></i>{name}</th>'
        f"<td>{percent(checks.shares[part])}</td><td>{source}</td><td>{remedy}</td></tr>"
        for part, (name, source, remedy) in parts.items()
    )
    head = "<tr><th>Part</th><th>Share</th><th>Comes from</th><th>Shrinks with</th></tr>"
    return section(
        "What makes the intervals wide",
        safe(what_would_help(checks.shares, forecast)),
        f'<div class="stack">{bar}</div><table><thead>{head}</thead><tbody>{rows}</tbody></table>',
    )


def _effects(effects: list[Effect], inputs: pl.DataFrame, target: str, level: float) -> str:
    if not effects:
        return ""
    shown = effects[:MOST_PANELS]
    means = np.concatenate([effect.mean for effect in shown])
    bands = np.concatenate([[*effect.lower, *effect.upper] for effect in shown])
    # A band that flares at one end is cut off, so that it does not flatten every curve.
    reach = max(np.ptp(means) / 2, np.median([e.upper[0] - e.lower[0] for e in shown]))
    low, high = max(bands.min(), means.min() - reach), min(bands.max(), means.max() + reach)
    svgs = {effect.values.name: charts.effect_chart(effect, low, high) for effect in shown}
    row = typical_row(inputs).row(0, named=True)
    held = "; ".join(f"{name} {clipped(label_of(row[name], 4), 40)}" for name in svgs)
    return section(
        "The effect of each input",
        f"The average {safe(target)} as one input moves and the others stay as in a typical row, "
        f"with its {level_percent(level)} confidence band; most important first. A dashed line is "
        "extrapolation. These are patterns in the data, and need not be causes.",
        panels(svgs, len(effects)) + f'<p class="quiet">The typical row: {safe(held)}.</p>',
    )
