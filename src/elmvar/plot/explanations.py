"""Which inputs matter: to the model, to its predictions, and over a region."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.stats import rankdata

from elmvar.checks import check_count
from elmvar.data.columns import TEXT
from elmvar.diagnostics.sweep import position
from elmvar.explanation.black_box import fitted
from elmvar.explanation.shapley import Explanation
from elmvar.explanation.sobol import Sensitivity
from elmvar.io.names import level_percent
from elmvar.plot import style
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_INCHES_A_ROW, _INCHES_OF_MARGIN = 0.36, 1.3
_SPREAD = 0.3  # of an input's dots or pair of bars to each side, in rows


def importances(model: Any, *, max_inputs: int = 15, ax: "Axes | None" = None) -> "Axes":
    """The model's ``feature_importances_``, largest first.

    Parameters
    ----------
    model : fitted estimator
        The model to look at.
    max_inputs : int
        How many inputs to show.
    ax : matplotlib Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_b(random_state=0)
    >>> ax = plot.importances(ClassicELM(2, 40, random_state=0).fit(data.X, data.y))
    """
    shares = 100 * fitted(model).feature_importances_
    shown = _largest(shares, max_inputs)
    ax = _rows_of(ax, [model._layout.labels[index] for index in shown])
    bars = ax.barh(range(len(shown)), shares[shown], color=style.BLUE)
    ax.bar_label(bars, fmt="%.0f%%", padding=2, fontsize="small")
    ax.set_xlabel("Importance (%)" + _of_how_many(shown, shares))
    return ax


def contributions(
    explanation: Explanation,
    row: int | None = None,
    *,
    max_inputs: int = 15,
    target: int | str = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each input's contributions to the predictions, largest first.

    Parameters
    ----------
    explanation : Explanation
        From `elmvar.explain`.
    row : int, optional
        A position among the explained rows, to draw its steps from the baseline to its prediction.
        Without it, each row is a dot for each input, coloured by that input's value.
    target : str or int
        Which of several targets or classes, by name or position.
    max_inputs, ax
        As for `importances`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, explain, plot
    >>> data = datasets.experiment_b(random_state=0)
    >>> model = ClassicELM(2, 40, random_state=0).fit(data.X, data.y)
    >>> ax = plot.contributions(explain(model, data.X[:5]), row=0)
    """
    if not isinstance(explanation, Explanation):
        raise TypeError("explanation must be an Explanation, from elmvar.explain(model, X).")
    column = position("target", target, explanation.target_names)
    values = np.atleast_3d(explanation.contributions)[..., column]
    name = style.literal(explanation.target_names[column])
    if row is None:
        return _dots(ax, explanation, values, name, max_inputs)
    if check_count("row", row, at_least=0) >= len(values):
        raise ValueError(f"row={row} is not among the {len(values):,} explained rows.")
    baseline = float(np.ravel(explanation.baseline)[column])
    return _steps(ax, explanation.names, baseline, values[row], name, max_inputs)


def sensitivity(
    indices: Sensitivity, *, max_inputs: int = 15, target: int | str = 0, ax: "Axes | None" = None
) -> "Axes":
    """First-order and total Sobol indices with their intervals, largest first.

    Parameters
    ----------
    indices : Sensitivity
        From `elmvar.sensitivity`.
    max_inputs, target, ax
        As for `contributions`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot, sensitivity
    >>> data = datasets.experiment_b(random_state=0)
    >>> model = ClassicELM(2, 40, random_state=0).fit(data.X, data.y)
    >>> ax = plot.sensitivity(sensitivity(model, [(0.05, 0.95)] * 5))
    """
    if not isinstance(indices, Sensitivity):
        raise TypeError("indices must be a Sensitivity, from elmvar.sensitivity(model, space).")
    column = position("target", target, indices.target_names)
    first = np.atleast_3d([indices.first_order, *indices.first_order_interval])[..., column]
    total = np.atleast_3d([indices.total, *indices.total_interval])[..., column]
    first, total = 100 * first, 100 * total
    shown = _largest(total[0], max_inputs)
    ax = _rows_of(ax, [indices.names[index] for index in shown])
    kinds = ((first, -1, style.SKY, "Alone (first order)"), (total, 1, style.BLUE, "In all"))
    for (index, lower, upper), side, colour, label in kinds:
        reach = np.array([index - lower, upper - index])[:, shown]
        places = np.arange(len(shown)) + side * _SPREAD / 2
        ax.barh(places, index[shown], _SPREAD, xerr=reach, color=colour, label=label)
    ax.set_xlabel(
        f"Share of the variance of {style.literal(indices.target_names[column])} (%), with "
        f"{level_percent(indices.level)} intervals" + _of_how_many(shown, total[0])
    )
    _legend_above(ax)
    return ax


def _dots(
    ax: "Axes | None", explanation: Explanation, values: Array, target: str, max_inputs: int
) -> "Axes":
    shown = _largest(np.abs(values).mean(axis=0), max_inputs)
    ax = _rows_of(ax, [explanation.names[index] for index in shown])
    rows, _ = style.shown_rows(len(values))
    ranks = rankdata(explanation._rows[rows], axis=0, nan_policy="omit") - 0.5
    ranks[:, [kind == TEXT for kind in explanation._kinds]] = np.nan
    ranks = (ranks / np.maximum(np.isfinite(ranks).sum(axis=0), 1))[:, shown]
    across = values[rows][:, shown]
    down = np.arange(len(shown)) + _SPREAD * np.sin(np.arange(len(rows)))[:, None]
    look, ranked = style.point_style(len(rows)), np.isfinite(ranks)
    ax.axvline(0, color=style.INK, linewidth=1, zorder=0)
    ax.scatter(across[~ranked], down[~ranked], color=style.GREY, **look)
    dots = ax.scatter(across[ranked], down[ranked], c=ranks[ranked], vmin=0, vmax=1, **look)
    key = ax.figure.colorbar(dots, ax=ax, aspect=30, label="Value (grey: text or gap)")
    key.set_ticks([0, 1], labels=["Low", "High"])
    ax.set_xlabel(f"Contribution to {target}" + _of_how_many(shown, values[0]))
    return ax


def _steps(
    ax: "Axes | None",
    names: Sequence[str],
    baseline: float,
    values: Array,
    target: str,
    max_inputs: int,
) -> "Axes":
    shown = _largest(np.abs(values), max_inputs)
    labels, steps = [names[index] for index in shown], values[shown]
    if n_others := len(values) - len(shown):
        labels, steps = [*labels, f"{n_others} more"], np.append(steps, values.sum() - steps.sum())
    ends = baseline + np.cumsum(steps)
    ax = _rows_of(ax, labels)
    colours = np.where(steps > 0, style.VERMILION, style.BLUE).tolist()
    ax.use_sticky_edges = False
    bars = ax.barh(range(len(steps)), steps, left=ends - steps, color=colours)
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=2, fontsize="small")
    for value, dashes, label in ((baseline, ":", "Baseline"), (ends[-1], "--", "Prediction")):
        ax.axvline(value, ls=dashes, color=style.GREY, lw=1, zorder=0, label=f"{label} {value:.4g}")
    ax.margins(x=0.15)
    ax.set_xlabel(target)
    _legend_above(ax)
    return ax


def _legend_above(ax: "Axes") -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")


def _largest(sizes: Array, most: int) -> Array:
    return np.argsort(-sizes, kind="stable")[: check_count("max_inputs", most)]


def _of_how_many(shown: Array, every: Array) -> str:
    return f"; the top {len(shown)} of {len(every):,} inputs" * (len(shown) < len(every))


def _rows_of(ax: "Axes | None", names: Sequence[str]) -> "Axes":
    """Axes with a row for each name, from the top down."""
    ax = style.axes(ax, (7, _INCHES_OF_MARGIN + _INCHES_A_ROW * max(len(names), 5)))
    ax.set_yticks(range(len(names)), [style.literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax
