"""A model along one input, its predictions against observations, and its hidden neurons."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.data.columns import DATE
from elmvar.diagnostics import neurons
from elmvar.diagnostics.sweep import (
    Sweep,
    chance_coverage,
    coverage_curve,
    observations,
    one_target,
)
from elmvar.plot import style
from elmvar.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_SQUARE = (5, 5.2)
_LEVELS = np.array([1, *range(5, 100, 5), 99]) / 100
_MOST_BARS = 300

_POINTS = 501  # along the moving input
_MOST_LEGIBLE, _PICKED_OUT = 25, 5  # beyond 25 curves, 5 are drawn darker than the rest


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
    prediction, name = one_target(every_target, target)
    outer, inner = prediction.interval(level), prediction.interval(level, kind="confidence")
    observed = None if y is None else observations(y, every_target, target, len(sweep.coded))

    ax, x, share = style.axes(ax), sweep.x, f"{100 * level:g}%"
    ax.plot(x, prediction.mean, color=style.BLUE, linewidth=1.6, zorder=4, label="Mean")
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


def forecast(
    model: Any, X: Any, *, level: float = 0.9, target: int | str = 0, ax: "Axes | None" = None
) -> "Axes":
    """One series' forecast with its interval, after its last readings if the model keeps them.

    Parameters
    ----------
    model : fitted ELMRegressor
        With ``time`` set.
    X : array or frame of shape (n, d)
        Later rows, as from `ELMRegressor.future`. Those of the first row's series are drawn.
    level, target, ax
        As for `bands`.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from elmvar import ELMRegressor, plot
    >>> days = np.arange(60.0)[:, None]
    >>> model = ELMRegressor(time=0, horizon=7, random_state=0).fit(days, days[:, 0] % 7)
    >>> ax = plot.forecast(model, model.future())
    """
    prediction, name = one_target(model.predict_distribution(X), target)
    if (panel := model._record.placement.panel) is None:
        raise ValueError("The model knows no steps of time. To forecast, fit it with time set.")
    coded, layout = np.vstack([*model._coded(X)]), model._layout
    series, times = panel.numbers(coded), coded[:, panel.column]
    rows = np.flatnonzero(series == series[0])[np.argsort(times[series == series[0]])]
    history = getattr(model._ensembles[model.target_names_.index(name)], "readings", None)
    past, y = np.zeros((2, 0))
    if history is not None:
        recent = np.flatnonzero(history.series == series[0])[-3 * max(len(rows), panel.season) :]
        past, y = panel.steps.times(history.steps[recent]), history.y[recent]
    x = np.append(past, times[rows])
    x = np.round(86_400 * x).astype("M8[s]") if layout.kinds[panel.column] == DATE else x
    ax, (past, later) = style.axes(ax), np.split(x, [len(past)])
    ax.plot(past, y, color=style.GREY, linewidth=1, label="Observed" if len(y) else None)
    ax.plot(later, prediction.mean[rows], ".-", color=style.BLUE, markersize=3, label="Forecast")
    lower, upper = (bound[rows] for bound in prediction.interval(level))
    label = f"{100 * level:g}% interval"
    ax.fill_between(later, lower, upper, color=style.SKY, alpha=0.3, linewidth=0, label=label)
    labels = [*panel.decoded(coded[:1], layout).values()]
    ax.set_title(style.literal(", ".join(str(labels[c][0]) for c in panel.series)), loc="left")
    style.label_input(ax, layout.labels[panel.column], x)
    ax.set_ylabel(style.literal(name))
    style.legend(ax, columns=3, headroom=0.15)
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
    prediction, name = one_target(sweep.prediction(), target)
    parts = (
        (prediction.noise_variance, "Noise", style.INK, "-"),
        (prediction.sampling_variance, "Sampling", style.BLUE, "--"),
        (prediction.weight_variance, "Random weights", style.VERMILION, "-."),
        (prediction.bias_variance, "Bias allowance", style.GREEN, ":"),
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
    chosen, name = one_target(prediction, target)
    covered = coverage_curve(observed, chosen, _LEVELS)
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
    chosen, name = one_target(prediction, target)
    lower, upper = chosen.interval(level)
    inside = (lower <= observed) & (observed <= upper)
    rows, sampled = style.shown_rows(len(observed))

    ax, points = style.axes(ax, _SQUARE), style.point_style(len(rows))
    hits, misses = rows[inside[rows]], rows[~inside[rows]]
    label = f"Inside the {100 * level:g}% interval: {inside.mean():.1%}"
    ax.scatter(chosen.mean[hits], observed[hits], color=style.BLUE, zorder=2, label=label, **points)
    label = f"Outside: {1 - inside.mean():.1%}"
    points |= {"marker": "x", "linewidths": 1, "s": 1.5 * points["s"], "alpha": 0.9}
    ax.scatter(chosen.mean[misses], observed[misses], color=style.VERMILION, label=label, **points)
    if len(observed) <= _MOST_BARS:
        ax.vlines(chosen.mean, lower, upper, color=style.SKY, alpha=0.4, linewidth=1, zorder=0)
    ends = (*ax.get_xlim(), *ax.get_ylim())
    limits = (min(ends), max(ends))
    ax.plot(limits, limits, "--", color=style.INK, linewidth=1, zorder=3)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set_xlabel(f"Predicted {style.literal(name)}{sampled}")
    ax.set_ylabel(f"Observed {style.literal(name)}")
    style.legend(ax)
    return ax


def basis_functions(
    model: Any,
    X: Any,
    *,
    along: int | str | None = None,
    weighted: bool = False,
    member: int | None = None,
    at: int | None = None,
    target: int | str = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """One member's neurons along one input.

    Of many neurons, five are drawn darker: if ``weighted``, those that move most.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        Rows that give the moving input its range, and the other inputs their values.
    along : str or int, optional
        The number or date that moves, by name or position. Needed if there are several inputs.
    weighted : bool
        Multiply each neuron by its output weight.
    member : int, optional
        The member's position. The default is the first of those with the most weight.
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

    References
    ----------
    G. Dudek, "Extreme Learning Machine as a function approximator: initialization of input weights
    and biases".

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> ax = plot.basis_functions(model, data.X, weighted=True)
    """
    sweep = Sweep.of(model, X, along, at, _POINTS)
    curves = neurons.basis_functions(sweep, target, member, weighted)
    ax = style.axes(ax)
    lines = ax.plot(sweep.x, curves.T, color=style.BLUE, linewidth=0.9)
    if len(lines) > _MOST_LEGIBLE:
        for line in lines:
            line.set(color=style.SKY, alpha=2.5 / len(lines) ** 0.5)
        movement = np.nanmax(curves, axis=1) - np.nanmin(curves, axis=1)
        spaced = np.linspace(0, len(lines) - 1, _PICKED_OUT).astype(int)
        for index in np.argsort(movement)[-_PICKED_OUT:] if weighted else spaced:
            lines[index].set(color=style.BLUE, alpha=1, linewidth=1.2, zorder=3)
    style.label_input(ax, sweep.name, sweep.x)
    ax.set_ylabel(r"Weighted activation $\beta_i h_i$" if weighted else "Activation $h_i$")
    return ax


def slope_functions(
    model: Any,
    X: Any,
    *,
    along: int | str | None = None,
    function: Callable[[Any], Any] | None = None,
    at: int | None = None,
    target: int | str = 0,
    n_points: int = _POINTS,
    ax: "Axes | None" = None,
) -> "Axes":
    """The curves of `elmvar.diagnostics.slope_functions`.

    Without the true ``function``, the prediction's slope stands in for the target's.

    Parameters
    ----------
    model : fitted ELMRegressor or ClassicELM
        The model to look at.
    X : array or frame of shape (n, d)
        Rows that give the moving input its range, and the other inputs their values.
    along : str or int, optional
        The number or date that moves, by name or position. Needed if there are several inputs.
    function : callable, optional
        The true function. It gets rows of the same type as ``X``, and returns one value for each.
    at : int, optional
        Hold the other inputs at this row of ``X``, not at their medians or commonest classes.
    target : str or int
        Which of several targets, by name or position.
    n_points : int
        The number of evenly spaced values.
    ax : matplotlib Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    References
    ----------
    G. Dudek, "Extreme Learning Machine as a function approximator: initialization of input weights
    and biases".

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> ax = plot.slope_functions(model, data.X, function=data.function)
    """
    slopes = neurons.slope_functions(
        model, X, along=along, function=function, at=at, target=target, n_points=n_points
    )
    ax, x = style.axes(ax), slopes.x
    shape, label = (
        (slopes.fitted, "Prediction") if slopes.target is None else (slopes.target, "Target")
    )
    ax.fill_between(x, shape, color=style.GREY, alpha=0.35, linewidth=0, label=label)
    ax.plot(x, slopes.activations, color=style.BLUE, linewidth=1.6, label="Activations")
    ax.plot(x, slopes.weighted, "--", color=style.VERMILION, linewidth=1.6, label="Weighted")
    style.label_input(ax, slopes.name, x)
    ax.set(ylim=(0, 100), yticks=range(0, 101, 20), ylabel="Slope (% of its maximum)")
    style.legend(ax, columns=3, headroom=0.15)
    return ax
