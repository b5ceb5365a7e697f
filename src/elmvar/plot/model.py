"""A model along one input, its predictions against observations, and its hidden neurons."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.diagnostics import neurons
from elmvar.diagnostics.sweep import POINTS, Sweep, chance_coverage, decoded, position
from elmvar.explanation.black_box import coded
from elmvar.io.names import level_percent
from elmvar.metrics import coverage
from elmvar.plot import style
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_SQUARE = (5, 5)
_PERCENTS = np.array([1, *range(5, 100, 5), 99])  # the levels of the calibration curve
_MOST_BARS = 300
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

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> ax = plot.bands(model, data.X, data.y)
    """
    sweep = Sweep.of(model, X, along, at)
    prediction, name = _one_target(every_target := sweep.prediction(), target)
    outer, inner = prediction.interval(level), prediction.interval(level, kind="confidence")
    observed = None if y is None else _observed(y, every_target, target, len(sweep.coded))

    ax, x, share = style.axes(ax), sweep.x, level_percent(level)
    ax.plot(x, prediction.mean, color=style.BLUE, label="Mean")
    style.band(ax, x, *inner, style.VERMILION, f"{share} confidence: true function")
    style.band(ax, x, *outer, style.SKY, f"{share} prediction: new observation")
    ax.collections[-1].set_zorder(0)
    if observed is not None:
        rows, sampled = style.shown_rows(len(observed))
        label = "Observed" + sampled + ", other inputs not held" * (sweep.coded.shape[1] > 1)
        across, look = sweep.decoded(sweep.coded[rows, sweep.column]), style.point_style(len(rows))
        ax.scatter(across, observed[rows], color=style.GREY, zorder=0, label=label, **look)
    style.label_axes(ax, x, sweep.name, name)
    style.legend(ax, columns=2)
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

    Examples
    --------
    >>> from elmvar import ELMRegressor, plot
    >>> days = np.arange(60.0)[:, None]
    >>> model = ELMRegressor(time=0, horizon=7, random_state=0).fit(days, days[:, 0] % 7)
    >>> ax = plot.forecast(model, model.future())
    """
    prediction, name = _one_target(model.predict_distribution(X), target)
    if (panel := model._record.placement.panel) is None:
        raise ValueError("The model knows no steps of time. To forecast, fit it with time set.")
    inputs, layout = coded(model, X), model._layout
    series, times = panel.numbers(inputs), inputs[:, panel.column]
    rows = np.flatnonzero(series == series[0])[np.argsort(times[series == series[0]])]
    ensemble = model._ensembles[position("target", target, model.target_names_)]
    past, y = np.zeros((2, 0))
    if (history := getattr(ensemble, "readings", None)) is not None:
        recent = np.flatnonzero(history.series == series[0])[-3 * max(len(rows), panel.season) :]
        past, y = panel.steps.times(history.steps[recent]), history.y[recent]
    x = decoded(np.append(past, times[rows]), layout.kinds[panel.column])
    ax, (past, later) = style.axes(ax), np.split(x, [len(past)])
    ax.plot(past, y, color=style.GREY, linewidth=1, label="Observed" if len(y) else None)
    ax.plot(later, prediction.mean[rows], ".-", color=style.BLUE, label="Forecast")
    lower, upper = (bound[rows] for bound in prediction.interval(level))
    style.band(ax, later, lower, upper, style.SKY, f"{level_percent(level)} interval")
    labels = [*panel.decoded(inputs[:1], layout).values()]
    ax.set_title(style.literal(", ".join(str(labels[c][0]) for c in panel.series)), loc="left")
    style.label_axes(ax, x, layout.labels[panel.column], name)
    style.legend(ax, columns=3)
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
    model, X, along, at, target, ax
        As for `bands`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> ax = plot.variance_parts(model, data.X)
    """
    sweep = Sweep.of(model, X, along, at)
    prediction, name = _one_target(sweep.prediction(), target)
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
            ax.plot(sweep.x, shown, color=colour, linestyle=dashes, label=label)
    if ax.lines:
        ax.set_yscale("log")
        style.legend(ax, columns=2)
    style.label_axes(ax, sweep.x, sweep.name, f"Variance of {name}")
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
    target, ax
        As for `bands`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> new = datasets.experiment_a(random_state=1)
    >>> ax = plot.calibration(new.y, model.predict_distribution(new.X))
    """
    chosen, name = _one_target(prediction, target)
    observed, levels = _observed(y, prediction, target), _PERCENTS / 100
    # The curve is itself the test of levels that the training rows could not support.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "So few independent training rows")
        held = [coverage(observed, *chosen.interval(level)) for level in levels.tolist()]
    covered, low, high = 100 * np.array([held, *chance_coverage(levels, len(observed))])

    ax, ends = style.axes(ax, _SQUARE), (0, 100)
    ax.plot(_PERCENTS, covered, ".-", color=style.BLUE, label="Observed")
    ax.plot(ends, ends, "--", color=style.INK, linewidth=1, zorder=1, label="Exact")
    style.band(ax, _PERCENTS, low, high, style.GREY, f"Chance, on {len(observed):,} rows")
    for x, y, words in ((25, 75, "Too wide"), (75, 25, "Too narrow")):
        ax.text(x, y, words, color=style.GREY, horizontalalignment="center")
    ax.set(xlim=ends, ylim=ends, aspect="equal", xlabel="Level of the interval (%)")
    ax.set_ylabel(f"Share of {name} inside it (%)")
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
    y, prediction, level, target, ax
        As for `calibration` and `bands`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> new = datasets.experiment_a(random_state=1)
    >>> ax = plot.observed_vs_predicted(new.y, model.predict_distribution(new.X))
    """
    chosen, name = _one_target(prediction, target)
    observed, (lower, upper) = _observed(y, prediction, target), chosen.interval(level)
    inside = (lower <= observed) & (observed <= upper)
    rows, sampled = style.shown_rows(len(observed))

    ax, points = style.axes(ax, _SQUARE), style.point_style(len(rows))
    hits, misses = rows[inside[rows]], rows[~inside[rows]]
    label = f"Inside the {level_percent(level)} interval: {inside.mean():.1%}"
    ax.scatter(chosen.mean[hits], observed[hits], color=style.BLUE, label=label, **points)
    label = f"Outside: {1 - inside.mean():.1%}"
    points |= {"marker": "x", "linewidths": 1, "alpha": 1}
    ax.scatter(chosen.mean[misses], observed[misses], color=style.VERMILION, label=label, **points)
    if len(observed) <= _MOST_BARS:
        ax.vlines(chosen.mean, lower, upper, color=style.SKY, alpha=0.5, linewidth=1, zorder=0)
    ends = (*ax.get_xlim(), *ax.get_ylim())
    limits = (min(ends), max(ends))
    ax.plot(limits, limits, "--", color=style.INK, linewidth=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set(xlabel=f"Predicted {name}{sampled}", ylabel=f"Observed {name}")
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
    """One member's neurons along one input, as in Dudek's figures.

    Of many neurons, five are drawn darker: if ``weighted``, those that move most.

    Parameters
    ----------
    model, X, along, at, target, ax
        As for `bands`.
    weighted : bool
        Multiply each neuron by its output weight.
    member : int, optional
        The member's position. The default is the first of those with the most weight.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, plot
    >>> data = datasets.experiment_a(random_state=0)
    >>> model = ClassicELM(5, 6, random_state=0).fit(data.X, data.y)
    >>> ax = plot.basis_functions(model, data.X, weighted=True)
    """
    sweep = Sweep.of(model, X, along, at)
    curves = neurons.basis_functions(sweep, target, member, weighted)
    ax = style.axes(ax)
    lines = ax.plot(sweep.x, curves.T, color=style.BLUE, linewidth=1)
    if len(lines) > _MOST_LEGIBLE:
        for line in lines:
            line.set(color=style.SKY, alpha=(_PICKED_OUT / len(lines)) ** 0.5, zorder=1)
        movement = np.nanmax(curves, axis=1) - np.nanmin(curves, axis=1)
        spaced = np.linspace(0, len(lines) - 1, _PICKED_OUT).astype(int)
        for index in np.argsort(movement)[-_PICKED_OUT:] if weighted else spaced:
            lines[index].set(color=style.BLUE, alpha=1, zorder=2)
    ylabel = r"Weighted activation $\beta_i h_i$" if weighted else "Activation $h_i$"
    style.label_axes(ax, sweep.x, sweep.name, ylabel)
    return ax


def slope_functions(
    model: Any,
    X: Any,
    *,
    along: int | str | None = None,
    function: Callable[[Any], Any] | None = None,
    at: int | None = None,
    target: int | str = 0,
    n_points: int = POINTS,
    ax: "Axes | None" = None,
) -> "Axes":
    """The curves of `elmvar.diagnostics.slope_functions`.

    Without the true ``function``, the prediction's slope stands in for the target's.

    Parameters
    ----------
    model, X, along, function, at, target, n_points, ax
        As for `elmvar.diagnostics.slope_functions` and `bands`.

    Returns
    -------
    matplotlib Axes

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
    if slopes.target is None:
        style.band(ax, x, 0, slopes.fitted, style.GREY, "Prediction")
    else:
        style.band(ax, x, 0, slopes.target, style.GREY, "Target")
    ax.plot(x, slopes.activations, color=style.BLUE, label="Activations")
    ax.plot(x, slopes.weighted, "--", color=style.VERMILION, label="Weighted")
    style.label_axes(ax, x, slopes.name, "Slope (% of its maximum)")
    ax.set(ylim=(0, 100), yticks=range(0, 101, 20))
    style.legend(ax, columns=3)
    return ax


def _column(prediction: Prediction, target: int | str) -> int:
    if not isinstance(prediction, Prediction):
        raise TypeError("prediction must be a Prediction, from model.predict_distribution(X).")
    return position("target", target, [each.name for each in prediction._targets])


def _one_target(prediction: Prediction, target: int | str) -> tuple[Prediction, str]:
    """The chosen target's prediction, with flat arrays, and its name as a label."""
    column = _column(prediction, target)
    chosen = prediction._targets[column]
    return Prediction._of([chosen], flat=True), style.literal(chosen.name)


def _observed(y: Any, prediction: Prediction, target: int | str, n_rows: int = 0) -> Array:
    """The chosen target's column of ``y``, which has ``n_rows``, or else the prediction's."""
    shape = (n_rows or len(prediction.mean), len(prediction._targets))
    values, wanted = np.asarray(y, dtype=float), shape if shape[1] > 1 else shape[:1]
    if values.shape not in (shape, wanted):
        raise ValueError(f"y must have shape {wanted}, not {values.shape}.")
    observed = values.reshape(shape)[:, _column(prediction, target)]
    if not np.isfinite(observed).all():
        raise ValueError("y holds NaN or infinity. Leave those rows out.")
    return observed
