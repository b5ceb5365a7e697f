"""What the pictures share. Colours are Okabe and Ito's, and lines differ in dashes too."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from elmvar.checks import require
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


BLUE, SKY, ORANGE, VERMILION, GREEN = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73"
INK, GREY = "#222222", "#777777"

SCALE_QUANTILES = (0.01, 0.99)  # a few extreme values do not set an axis or a colour scale
_MOST_POINTS = 5000
_HEADROOM = 0.15


def axes(ax: "Axes | None", size: tuple[float, float] = (7, 4.2)) -> "Axes":
    """``ax``, or the axes of a new figure."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        ax = cast("Axes", pyplot.subplots(figsize=size, layout="constrained")[1])
    elif not isinstance(ax, require("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(name: str) -> str:
    """A column's name as a label: matplotlib would read text between dollar signs as a formula."""
    return name.replace("$", r"\$")


def label_axes(ax: "Axes", x: Array, name: str, ylabel: str) -> None:
    """Name both axes, and fit the horizontal one to ``x``."""
    ax.set(xlabel=literal(name), xlim=(x[0], x[-1]), ylabel=ylabel)
    if x.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def legend(ax: "Axes", columns: int = 1) -> None:
    """At the top left. For one of several columns the axis grows, so that it hides no data."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(ax.get_ylim())
    (top,) = scale.inverted().transform([high + _HEADROOM * (columns > 1) * (high - low)])
    ax.set_ylim(top=top, auto=None)
    look = {"frameon": False, "fontsize": "small", "borderaxespad": 0, "handletextpad": 0.5}
    ax.legend(loc="upper left", ncols=columns, columnspacing=1, **look)


def band(ax: "Axes", x: Array, lower: Any, upper: Any, colour: str, label: str) -> None:
    ax.fill_between(x, lower, upper, color=colour, alpha=0.35, linewidth=0, label=label)


def shown_rows(n_rows: int) -> tuple[Array, str]:
    """The rows to draw as points, and words for the legend if they are only a sample."""
    if n_rows <= _MOST_POINTS:
        return np.arange(n_rows), ""
    rows = np.random.default_rng(0).choice(n_rows, _MOST_POINTS, replace=False)
    return rows, f" ({_MOST_POINTS:,} of {n_rows:,})"


def point_style(n_rows: int) -> dict[str, Any]:
    """Markers that shrink and fade as they crowd."""
    size = float(np.clip(250 / n_rows**0.5, 4, 20))
    return {"s": size, "alpha": 0.4 + size / 50, "linewidths": 0}
