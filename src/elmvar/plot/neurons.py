"""The hidden neurons along one input, as Dudek draws them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from elmvar.diagnostics import neurons
from elmvar.diagnostics.sweep import Sweep
from elmvar.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 501
_MOST_LEGIBLE, _PICKED_OUT = 25, 5  # of more curves than the first, so many are drawn darker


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
    found = neurons.slope_functions(
        model, X, along=along, function=function, at=at, target=target, n_points=n_points
    )
    ax, x = style.axes(ax), found.x
    shape, label = (
        (found.fitted, "Prediction") if found.target is None else (found.target, "Target")
    )
    ax.fill_between(x, shape, color=style.GREY, alpha=0.35, linewidth=0, label=label)
    ax.plot(x, found.activations, color=style.BLUE, linewidth=1.6, label="Activations")
    ax.plot(x, found.weighted, "--", color=style.VERMILION, linewidth=1.6, label="Weighted")
    style.label_input(ax, found.name, x)
    ax.set(ylim=(0, 100), yticks=range(0, 101, 20), ylabel="Slope (% of its maximum)")
    style.legend(ax, columns=3, headroom=0.15)
    return ax
