"""The fit and its variance along one input."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.diagnostics.calibration import observations, one_target
from elmvar.diagnostics.sweep import Sweep
from elmvar.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 400


def bands(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    along: int | str | None = None,
    level: float = 0.9,
    at: int | None = None,
    target: int | str = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """The prediction along one input, with its confidence and prediction bands.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        Rows that give the moving input its range, and the other inputs their values.
    y : array, optional
        Targets of the rows of ``X``, to draw as points. Their other inputs are not held, so with
        several inputs they scatter beyond the bands.
    along : str or int, optional
        The number or date that moves, by name or position. Needed if there are several inputs.
    level : float
        The share that the intervals should hold.
    at : int, optional
        Hold the other inputs at this row of ``X``, not at their medians or commonest classes.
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
    >>> ax = plot.bands(model, data.X, data.y)
    """
    sweep = Sweep.of(model, X, along, at, _POINTS)
    every_target = sweep.prediction()
    found, name = one_target(every_target, target)
    outer, inner = found.interval(level), found.interval(level, kind="confidence")
    observed = None if y is None else observations(y, every_target, target, len(sweep.coded))

    ax, x, share = style.axes(ax), sweep.x, f"{100 * level:g}%"
    ax.plot(x, found.mean, color=style.BLUE, linewidth=1.6, zorder=4, label="Mean")
    label = f"{share} confidence: true function"
    ax.fill_between(x, *inner, color=style.ORANGE, alpha=0.7, linewidth=0, zorder=3, label=label)
    label = f"{share} prediction: new observation"
    ax.fill_between(x, *outer, color=style.SKY, alpha=0.3, linewidth=0, zorder=1, label=label)
    if observed is not None:
        rows, sampled = style.shown_rows(len(observed))
        ax.scatter(
            sweep.decoded(sweep.coded[rows, sweep.column]),
            observed[rows],
            color=style.GREY,
            zorder=2,
            label="Observed" + sampled + ", other inputs not held" * (sweep.coded.shape[1] > 1),
            **style.point_style(len(rows)),
        )
    style.label_input(ax, sweep.name, x)
    ax.set_ylabel(style.literal(name))
    style.legend(ax, columns=2, headroom=0.15)
    return ax


def variance_parts(
    model: Any,
    X: Any,
    *,
    along: int | str | None = None,
    at: int | None = None,
    target: int | str = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each part of the variance along one input, on a log scale.

    A part that is zero throughout is left out.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        Rows that give the moving input its range, and the other inputs their values.
    along : str or int, optional
        The number or date that moves, by name or position. Needed if there are several inputs.
    at : int, optional
        Hold the other inputs at this row of ``X``, not at their medians or commonest classes.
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
    >>> ax = plot.variance_parts(model, data.X)
    """
    sweep = Sweep.of(model, X, along, at, _POINTS)
    found, name = one_target(sweep.prediction(), target)
    parts = (
        (found.noise_variance, "Noise", style.INK, "-"),
        (found.sampling_variance, "Sampling", style.BLUE, "--"),
        (found.weight_variance, "Random weights", style.VERMILION, "-."),
        (found.bias_variance, "Bias allowance", style.GREEN, ":"),
    )
    ax = style.axes(ax)
    for variance, label, colour, dashes in parts:
        if (variance > 0).any():
            shown = np.where(variance > 0, variance, np.nan)
            ax.plot(sweep.x, shown, color=colour, linestyle=dashes, linewidth=1.8, label=label)
    if ax.lines:
        ax.set_yscale("log")
        style.legend(ax, columns=2, headroom=0.15)
    style.label_input(ax, sweep.name, sweep.x)
    ax.set_ylabel(f"Variance of {style.literal(name)}")
    return ax
