"""One self-contained web page: no scripts, and nothing fetched."""

from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

import elmvar
from elmvar.io.matching import ModelColumns
from elmvar.io.names import count
from elmvar.prediction import Prediction
from elmvar.report import charts
from elmvar.report.checks import Checks, check_target, label_of
from elmvar.report.effects import Effect, effects_by_target, typical_row
from elmvar.report.formats import level_percent, percent
from elmvar.report.scores import Evaluation, Scores
from elmvar.report.svg import clipped, safe
from elmvar.report.verdict import findings, judge_intervals, score_rows, what_would_help

MOST_PANELS = 24

_LONGEST_FIGURE = 7
_PARTS = {
    "noise": ("Noise", "Scatter that these inputs do not explain", "Better inputs"),
    "sampling": ("Sampling", "Chance in the training rows", "More data"),
    "bias": ("Bias", "Detail that the model smooths over", "More data or neurons"),
    "weight": ("Weights", "Chance in the random hidden layers", "More members"),
}


def render_page(model: Any, columns: ModelColumns, evaluation: Evaluation, model_name: str) -> str:
    def predict(inputs: pl.DataFrame) -> Prediction:
        found: Prediction = model.predict_distribution(columns.for_model(inputs))
        return found

    inputs, level = evaluation.inputs, evaluation.level
    found = predict(inputs)
    effects = effects_by_target(predict, inputs, level, len(evaluation.scores))
    articles = []
    for target, scores in enumerate(evaluation.scores):
        checks = check_target(found, inputs, evaluation.observed, target, level)
        articles.append(
            f"<article><h1>Predicting {safe(scores.name)}</h1>"
            f'<p class="quiet">{_provenance(model.summary_, model_name, evaluation)}</p>'
            + _verdict(evaluation, scores, checks, model.summary_["warnings"])
            + _scores(scores, level)
            + _overall(checks, level)
            + _coverage(checks, level, [effect.values.name for effect in effects[target]])
            + _variance(checks)
            + _effects(effects[target], inputs, scores.name, level)
            + "</article>"
        )
    sampled = ""
    if inputs.height < evaluation.n_rows:
        sampled = f" Scores use every row, and charts a random {inputs.height:,}."
    title = ", ".join(scores.name for scores in evaluation.scores)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{safe(title)}: model report</title>
<style>
{files("elmvar.report").joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<main>{"".join(articles)}</main>
<footer class="quiet">Made by elmvar {elmvar.__version__}.{sampled}</footer>
</body>
</html>
"""


def _provenance(summary: dict[str, Any], model_name: str, evaluation: Evaluation) -> str:
    skipped = f", leaving out {evaluation.n_skipped:,} without a target" * bool(
        evaluation.n_skipped
    )
    file = PurePath(evaluation.source).name  # the page gets passed on, and folders are private
    return safe(
        f"{model_name} ({summary['estimator']}, fitted on {count(summary['rows'], 'row')}), "
        f"tested on {count(evaluation.n_rows, 'row')} of {file}{skipped}."
    )


def _verdict(evaluation: Evaluation, scores: Scores, checks: Checks, warnings: list[str]) -> str:
    verdict = judge_intervals(evaluation, scores, len(checks.weak_spots(evaluation.level)))
    sentences = [*findings(evaluation, scores, checks), *(f"From the fit: {w}" for w in warnings)]
    items = "".join(f"<li>{safe(sentence)}</li>" for sentence in sentences)
    return (
        f'<section class="verdict {verdict.tone}"><h2>{safe(verdict.headline)}</h2>'
        f"<p>{safe(verdict.reason)}</p><ul>{items}</ul></section>"
    )


def _scores(scores: Scores, level: float) -> str:
    rows = score_rows(scores, level)
    # A figure that wraps within its tile reads as two figures.
    look = ' class="long"' * any(len(value) > _LONGEST_FIGURE for _, value, _ in rows)
    tiles = (
        f"<div><dt>{name}</dt><dd><b{look}>{value}</b>{meaning}</dd></div>"
        for name, value, meaning in rows
    )
    return f'<dl class="scores">{"".join(tiles)}</dl>'


def _overall(checks: Checks, level: float) -> str:
    some = f" A random {charts.MOST_DOTS:,} are shown." * (len(checks.mean) > charts.MOST_DOTS)
    return (
        '<div class="pair">'
        + _section(
            "Calibration",
            "Honest intervals stay within the grey band, which allows for chance. "
            "Below it they are too narrow; above it, too wide.",
            charts.calibration_chart(checks),
        )
        + _section(
            "Observed against predicted",
            "Each dot is a row; a perfect prediction lies on the line. "
            f"Orange rows fell outside their {level_percent(level)} interval.{some}",
            charts.scatter_chart(checks),
        )
        + "</div>"
    )


def _coverage(checks: Checks, level: float, by_effect: list[str]) -> str:
    weak = checks.weak_spots(level)
    names = list(dict.fromkeys([*(name for name, _ in weak), *by_effect]))
    shown = {name: checks.along[name] for name in names[:MOST_PANELS]}
    places = [held for ranges in shown.values() for held in ranges]
    # The long bar of a handful of rows may run off the chart, but never a dot.
    ends = [held.limits()[0] if held.rows >= 10 else held.share for held in places]
    lowest = max(min([*ends, level - 0.1]), 0)
    panels = {
        name: charts.coverage_chart(name, ranges, level, lowest, [h for n, h in weak if n == name])
        for name, ranges in shown.items()
    }
    return _section(
        "Coverage along each input",
        f"The share of rows within their interval should be near the {level_percent(level)} line "
        "everywhere. Bars allow for chance; orange marks a clear shortfall.",
        _panels(panels, len(names)),
    )


def _variance(checks: Checks) -> str:
    bar = "".join(
        f'<span class="{part}" style="width:{100 * share:.2f}%"></span>'
        for part, share in checks.shares.items()
    )
    rows = "".join(
        f'<tr><th scope="row"><i class="{part}"></i>{name}</th>'
        f"<td>{percent(checks.shares[part])}</td><td>{source}</td><td>{remedy}</td></tr>"
        for part, (name, source, remedy) in _PARTS.items()
    )
    head = "<tr><th>Part</th><th>Share</th><th>Comes from</th><th>Shrinks with</th></tr>"
    return _section(
        "What makes the intervals wide",
        safe(what_would_help(checks.shares)),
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
    panels = {effect.values.name: charts.effect_chart(effect, low, high) for effect in shown}
    row = typical_row(inputs).row(0, named=True)
    held = "; ".join(f"{name} {clipped(label_of(row[name], 4), 40)}" for name in panels)
    return _section(
        "The effect of each input",
        f"The average {safe(target)} as one input moves and the others stay as in a typical row, "
        f"with its {level_percent(level)} confidence band; largest effect first. A dashed line is "
        "extrapolation. These are patterns in the data, and need not be causes.",
        _panels(panels, len(effects)) + f'<p class="quiet">The typical row: {safe(held)}.</p>',
    )


def _section(title: str, guide: str, content: str) -> str:
    return f'<section><h2>{title}</h2><p class="guide">{guide}</p>{content}</section>'


def _panels(panels: dict[str, str], n_in_all: int) -> str:
    figures = "".join(
        f"<figure><figcaption>{safe(name)}</figcaption>{svg}</figure>"
        for name, svg in panels.items()
    )
    rest = n_in_all - len(panels)
    more = f'<p class="quiet">Not shown: {count(rest, "input")} of less effect.</p>' * bool(rest)
    return f'<div class="panels">{figures}</div>{more}'
