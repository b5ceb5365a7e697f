"""The parts of a self-contained web page: no scripts, and nothing fetched."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

import elmvar
from elmvar.io.names import count
from elmvar.report import charts
from elmvar.report.checks import Held, weak_spots
from elmvar.report.findings import Finding
from elmvar.report.formats import level_percent, percent
from elmvar.report.scores import Evaluation
from elmvar.report.svg import safe

MOST_PANELS = 24

_LONGEST_FIGURE = 7  # characters that fit in a tile at full size
_ROWS_FOR_A_WHOLE_BAR = 10


def document(model: Any, model_name: str, evaluation: Evaluation, bodies: Sequence[str]) -> str:
    """The page, from one body for each target."""
    articles = "".join(
        f"<article><h1>Predicting {safe(name)}</h1>"
        f'<p class="quiet">{_provenance(model.summary_, model_name, evaluation)}</p>'
        f"{body}</article>"
        for name, body in zip(model.target_names_, bodies, strict=True)
    )
    sampled = ""
    if evaluation.inputs.height < evaluation.n_rows:
        sampled = f" Scores use every row, and charts a random {evaluation.inputs.height:,}."
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{safe(", ".join(model.target_names_))}: model report</title>
<style>
{files("elmvar.report").joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<main>{articles}</main>
<footer class="quiet">Made by elmvar {elmvar.__version__}.{sampled}</footer>
</body>
</html>
"""


def _provenance(summary: dict[str, Any], model_name: str, evaluation: Evaluation) -> str:
    n_skipped = evaluation.n_skipped
    skipped = f", leaving out {n_skipped:,} without a target" * bool(n_skipped)
    file = PurePath(evaluation.source).name  # the page gets passed on, and folders are private
    return safe(
        f"{model_name} ({summary['estimator']}, fitted on {count(summary['rows'], 'row')}), "
        f"tested on {count(evaluation.n_rows, 'row')} of {file}{skipped}."
    )


def verdict(findings: Sequence[Finding], fit_warnings: Sequence[str]) -> str:
    first, *rest = findings
    items = [
        f'<li class="{f.status}"><b>{safe(f.headline)}</b> {safe(f.detail)}</li>' for f in rest
    ]
    items += [f'<li class="note">From the fit: {safe(warning)}</li>' for warning in fit_warnings]
    return (
        f'<section class="verdict {first.status}"><h2>{safe(first.headline)}</h2>'
        f"<p>{safe(first.detail)}</p><ul>{''.join(items)}</ul></section>"
    )


def tiles(rows: Sequence[tuple[str, str, str]]) -> str:
    """Each score's name, value and meaning."""
    # A figure that wraps within its tile reads as two figures.
    look = ' class="long"' * any(len(value) > _LONGEST_FIGURE for _, value, _ in rows)
    cells = (
        f"<div><dt>{name}</dt><dd><b{look}>{value}</b>{meaning}</dd></div>"
        for name, value, meaning in rows
    )
    return f'<dl class="scores">{"".join(cells)}</dl>'


def section(title: str, guide: str, content: str) -> str:
    return f'<section><h2>{title}</h2><p class="guide">{guide}</p>{content}</section>'


def pair(left: str, right: str) -> str:
    return f'<div class="pair">{left}{right}</div>'


def panels(svgs: dict[str, str], n_in_all: int) -> str:
    figures = "".join(
        f"<figure><figcaption>{safe(name)}</figcaption>{svg}</figure>" for name, svg in svgs.items()
    )
    return f'<div class="panels">{figures}</div>{_not_shown(n_in_all - len(svgs))}'


def _not_shown(n_inputs: int) -> str:
    return f'<p class="quiet">Not shown: {count(n_inputs, "lesser input")}.</p>' * bool(n_inputs)


def ranked(names: Sequence[str], shares: Any) -> dict[str, float]:
    """The inputs' importances by name, largest first."""
    return {names[index]: float(shares[index]) for index in np.argsort(-shares, kind="stable")}


def importance(shares: dict[str, float]) -> str:
    largest = max(shares.values())
    rows = "".join(
        f'<tr><th scope="row">{safe(name)}</th><td>{percent(share)}</td>'
        f'<td><span style="width:{100 * share / largest:.1f}%"></span></td></tr>'
        for name, share in list(shares.items())[:MOST_PANELS]
    )
    return section(
        "The importance of each input",
        "How much the predictions change when an input takes another training row's value, as a "
        "share. Inputs that repeat each other split their share.",
        f'<table class="bars">{rows}</table>{_not_shown(max(len(shares) - MOST_PANELS, 0))}',
    )


def coverage_along(
    along: dict[str, list[Held]], level: float, order: Sequence[str], what: str
) -> str:
    """A chart for each input: first those with a weak spot, and then those in ``order``."""
    weak = weak_spots(along, level)
    names = list(dict.fromkeys([*(name for name, _ in weak), *order]))
    shown = {name: along[name] for name in names[:MOST_PANELS]}
    places = [held for ranges in shown.values() for held in ranges]
    # The long bar of a handful of rows may run off the chart, but never a dot.
    ends = [h.limits()[0] if h.rows >= _ROWS_FOR_A_WHOLE_BAR else h.share for h in places]
    lowest = max(min([*ends, level - 0.1]), 0)
    svgs = {
        name: charts.coverage_chart(name, ranges, level, lowest, [h for n, h in weak if n == name])
        for name, ranges in shown.items()
    }
    return section(
        "Coverage along each input",
        f"The share of rows within their {what} should reach the {level_percent(level)} line "
        "everywhere. Bars allow for chance; orange marks a clear shortfall.",
        panels(svgs, len(names)),
    )
