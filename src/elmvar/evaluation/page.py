"""The report's page, and what it shows beyond the findings: tables, importances and effects."""

from typing import Any

import numpy as np
import polars as pl

import elmvar
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.evaluation import charts, classifier, regressor
from elmvar.evaluation.findings import Assessment
from elmvar.evaluation.scores import MOST_CATEGORIES, commonest, label_of
from elmvar.evaluation.scoring import VARIANCE_PARTS, recoded
from elmvar.explanation.black_box import prediction_at, training_rows
from elmvar.explanation.importance import importances, total_effects
from elmvar.io.names import MOST_LISTED, count, figure, level_percent, percent, printable
from elmvar.plot.style import SCALE_QUANTILES

_GRID_POINTS = 40
_OTHER_LABEL = 0.25  # as far from the middle as a number at its quartile
_WORTHWHILE = 0.05  # narrowing of the intervals


def render(model: Any, targets: list[Assessment], level: float, **words: str) -> str:
    """The ``words`` are the template's ``model_name`` and ``heading``."""
    import jinja2  # slow to import, and most evaluations write no page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("elmvar.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (charts.clipped, label_of, level_percent, percent, tabulated, what_would_help)
    environment.filters |= {helper.__name__: helper for helper in helpers} | {"counted": count}
    environment.globals |= {"charts": charts, "most_rows": SAMPLE_ROWS}
    environment.globals["version"] = elmvar.__version__
    page = environment.get_template("page.html")
    return page.render(words, model=model, level=level, articles=articles(model, targets, level))


def articles(model: Any, targets: list[Assessment], level: float) -> list[dict[str, Any]]:
    """For each target, the arguments of the template's macro for its kind."""

    def ranked(shares: Any) -> dict[str, float]:
        order = np.argsort(-shares, kind="stable")
        return {model._layout.labels[index]: float(shares[index]) for index in order}

    if (first := targets[0]).scores is None:
        return [{"target": first}]
    if isinstance(first.scores, classifier.ClassScores):
        sizes = np.sum(first.scores.confusion, axis=1)
        classes = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LISTED]).tolist()
        shares, bins = ranked(model.feature_importances_), classifier.reliability(first.sample)
        return [{"target": first, "shares": shares, "classes": classes, "bins": bins}]
    moved = total_effects(model, training_rows(model))

    def article(target: Assessment) -> dict[str, Any]:
        sample, shares = target.sample, ranked(importances(moved[:, [target.index]]))
        # Of a backtest's windows, only the last is still in this model's future.
        inputs = sample.inputs.filter(sample["window"] == sample["window"].max())
        varying = [name for name in shares if inputs[name].drop_nulls().n_unique() > 1]
        row, shown = typical_row(inputs), varying[: charts.MOST_PANELS]
        return {
            "target": target,
            "shares": shares,
            "effects": [effect(model, row, inputs[name], level, target.index) for name in shown],
            "row": row.row(0, named=True),
            "parts": {part: sample.totals[f"{part} share"] for part in VARIANCE_PARTS},
            "timeline": regressor.Timeline.of(model, sample),
            "sites": regressor.SiteErrors.of(model, sample),
        }

    return [*map(article, targets)]


def tabulated(rows: list[dict[str, Any]], key: str, most: int) -> tuple[str, list[list[str]]]:
    """A title, and the cells of ``most`` evenly spread leads, or of the series that did worst."""
    title, shown = f"By {key}", rows
    if len(rows) > most and key == "lead":
        shown = [rows[round(index)] for index in np.linspace(0, len(rows) - 1, most)]
        title += f": {most} of {len(rows):,}"
    elif len(rows) > most:
        shown = sorted(rows, key=lambda r: -r["rmse"] / (r["naive_rmse"] or r["width"] or 1))
        title += f": the worst {most} of {len(rows):,}"
    errors = {"rmse": "RMSE", "naive_rmse": "Naive", "bias": "Bias"}
    errors = {k: name for k, name in errors.items() if any(row[k] is not None for row in rows)}
    cells = [[key.capitalize(), "Rows", *errors.values(), "Coverage"]]
    for row in shown[:most]:
        name, figures = str(row[key]), ["" if row[k] is None else figure(row[k]) for k in errors]
        cells.append([charts.clipped(name), f"{row['rows']:,}", *figures, percent(row["coverage"])])
    return title, cells


def what_would_help(shares: dict[str, float], forecast: bool = False) -> str:
    """Width goes with the root of the variance, so removing a share s leaves √(1 − s) of it."""
    removed = shares["sampling"] + shares["bias"], shares["weight"]
    data, members = (1 - max(1 - share, 0) ** 0.5 for share in removed)
    if data >= _WORTHWHILE:
        more = "A shorter lead" if forecast else "Much more data"
        advice = f"{more} could narrow the intervals by about {percent(data)}."
    else:
        advice = (
            "More rows of the same kind would narrow the intervals little, unless they reveal a "
            "pattern that now passes for noise. Another input might."
        )
    if members >= _WORTHWHILE:
        return f"{advice} More members (--members) could narrow them by {percent(members)}."
    return f"{advice} More members would make little difference."


def typical_row(inputs: pl.DataFrame) -> pl.DataFrame:
    """The real row nearest the columns' medians, which together may be an impossible row."""
    distance = np.zeros(inputs.height)
    for column in inputs:
        if column.dtype in (pl.String, pl.Boolean):
            off = _OTHER_LABEL * ~column.is_in(commonest(column, 1)).fill_null(False).to_numpy()
        else:
            off = np.abs(column.rank().to_numpy() / max(column.count(), 1) - 0.5)
        distance += np.where(column.is_null().to_numpy(), 1, off) ** 2
    return inputs.slice(int(distance.argmin()), 1)


def effect(
    model: Any, row: pl.DataFrame, column: pl.Series, level: float, target: int
) -> charts.Effect:
    """As one input moves over the values in its ``column``, and the others stay as in ``row``."""
    values = _grid(column.drop_nulls())
    rows = recoded(row[[0] * len(values)].with_columns(values), model._layout)
    prediction = prediction_at(model, rows)
    curves = np.atleast_3d([prediction.mean, *prediction.interval(level, kind="confidence")])
    x = rows[:, row.get_column_index(column.name)]
    return charts.Effect(values, x, curves[..., target], prediction.extrapolating)


def _grid(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return pl.Series(column.name, commonest(column, MOST_CATEGORIES), pl.String)
    if column.n_unique() <= _GRID_POINTS:
        return column.unique().sort()
    numbers = column.to_physical().to_numpy()
    low, high = np.quantile(numbers, SCALE_QUANTILES, method="nearest")
    low, high = (low, high) if low < high else (numbers.min(), numbers.max())
    even = pl.Series(column.name, np.linspace(low, high, _GRID_POINTS))
    if column.dtype == pl.Float64:
        return even
    times = even.cast(pl.Int64).cast(column.dtype)
    whole_days = (column.dt.truncate("1d") == column).all()
    return times.dt.round("1d").unique().sort() if whole_days else times
