"""Predictions against observations that the model was not fitted to."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.diagnostics.calibration import chance_coverage, coverage_curve, observations, one_target
from elmvar.plot import style
from elmvar.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SQUARE = (5, 5.2)
_LEVELS = np.array([1, *range(5, 100, 5), 99]) / 100
_MOST_BARS = 300


def calibration(
    y: Any, prediction: Prediction, *, target: int | str = 0, ax: "Axes | None" = None
) -> "Axes":
    """The share of ``y`` inside each level's prediction interval. Use held-out rows.

    A curve below the diagonal means that the intervals are too narrow. The shading shows how far
    exact intervals would stray by chance, 95% of the time, on this many independent rows.

    Parameters
    ----------
    y : array of shape (n,) or (n, targets)
        The observed values.
    prediction : Prediction
        For the same rows, from ``model.predict_distribution(X)``.
    target : str or int
        Which of several targets, by name or position.
    ax : matplotlib Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> new = datasets.experiment_a(random_state=1)
    >>> ax = plot.calibration(new.y, model.predict_distribution(new.X))
    """
    observed = observations(y, prediction, target, None)
    found, name = one_target(prediction, target)
    covered = coverage_curve(observed, found, _LEVELS)
    low, high = chance_coverage(_LEVELS, len(observed))

    ax, levels = style.axes(ax, _SQUARE), 100 * _LEVELS
    ax.plot(levels, 100 * covered, "o-", color=style.BLUE, markersize=4, zorder=3, label="Observed")
    ax.plot([0, 100], [0, 100], "--", color=style.INK, linewidth=1, label="Exact")
    label = f"Chance, on {len(observed):,} rows"
    ax.fill_between(levels, 100 * low, 100 * high, color=style.GREY, alpha=0.25, lw=0, label=label)
    for place, words in (((25, 65), "Too wide"), ((75, 35), "Too narrow")):
        ax.text(*place, words, color=style.GREY, horizontalalignment="center")
    ax.set(xlim=(0, 100), ylim=(0, 100), aspect="equal", xlabel="Level of the interval (%)")
    ax.set_ylabel(f"Share of {style.literal(name)} inside it (%)")
    style.legend(ax)
    return ax


def observed_vs_predicted(
    y: Any,
    prediction: Prediction,
    *,
    level: float = 0.9,
    target: int | str = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """``y`` against the predicted mean, with the rows outside their prediction interval marked.

    Up to 300 rows, each interval is drawn as a bar.

    Parameters
    ----------
    y : array of shape (n,) or (n, targets)
        The observed values.
    prediction : Prediction
        For the same rows, from ``model.predict_distribution(X)``.
    level : float
        The share that the intervals should hold.
    target : str or int
        Which of several targets, by name or position.
    ax : matplotlib Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> new = datasets.experiment_a(random_state=1)
    >>> ax = plot.observed_vs_predicted(new.y, model.predict_distribution(new.X))
    """
    observed = observations(y, prediction, target, None)
    found, name = one_target(prediction, target)
    lower, upper = found.interval(level)
    inside = (lower <= observed) & (observed <= upper)
    rows, sampled = style.shown_rows(len(observed))

    ax, points = style.axes(ax, _SQUARE), style.point_style(len(rows))
    hits, misses = rows[inside[rows]], rows[~inside[rows]]
    label = f"Inside the {100 * level:g}% interval: {inside.mean():.1%}"
    ax.scatter(found.mean[hits], observed[hits], color=style.BLUE, zorder=2, label=label, **points)
    label = f"Outside: {1 - inside.mean():.1%}"
    points |= {"marker": "x", "linewidths": 1, "s": 1.5 * points["s"], "alpha": 0.9}
    ax.scatter(found.mean[misses], observed[misses], color=style.VERMILION, label=label, **points)
    if len(observed) <= _MOST_BARS:
        ax.vlines(found.mean, lower, upper, color=style.SKY, alpha=0.4, linewidth=1, zorder=0)
    ends = (*ax.get_xlim(), *ax.get_ylim())
    limits = (min(ends), max(ends))
    ax.plot(limits, limits, "--", color=style.INK, linewidth=1, zorder=3)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set_xlabel(f"Predicted {style.literal(name)}{sampled}")
    ax.set_ylabel(f"Observed {style.literal(name)}")
    style.legend(ax)
    return ax
