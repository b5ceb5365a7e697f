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


def label_input(ax: "Axes", name: str, x: Array) -> None:
    """Name the horizontal axis, and fit it to ``x``."""
    ax.set_xlabel(literal(name))
    ax.set_xlim(x[0], x[-1])
    if x.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def legend(ax: "Axes", columns: int = 1, headroom: float = 0) -> None:
    """A legend at the top left. The axis grows by the share ``headroom``, so no data is hidden."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(ax.get_ylim())
    top = scale.inverted().transform([high + headroom * (high - low)])[0]
    ax.set_ylim(top=top, auto=None)
    ax.legend(
        loc="upper left",
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        columnspacing=1,
        handlelength=1.8,
        handletextpad=0.5,
    )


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
