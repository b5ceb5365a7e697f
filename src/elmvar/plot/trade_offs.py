"""The picture of `elmvar suggest`: the runs so far, the best of them, and the next."""

from typing import TYPE_CHECKING

from elmvar.checks import require
from elmvar.design.goal import Goal
from elmvar.design.optimising import fresh
from elmvar.explanation.black_box import means_at
from elmvar.plot import style
from elmvar.runtime.backend import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def trade_offs(goal: Goal, best: Array, picks: Array) -> "Figure":
    """The first aim against each other target of the ``goal``, at coded rows."""
    (first, *others), runs = goal.targets, goal.exact_runs()[0]
    size = (1 + 5 * len(others), 4.5)
    figure: Figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    kinds = (
        (runs, "Runs", ".", style.GREY),
        (best, "Best, as predicted" if len(fresh(best, runs)) else "Best so far", "o", style.BLUE),
        (picks, "Next, as predicted", "D", style.ORANGE),
    )
    drawn = [(means_at(goal.model, [kind[0]]), *kind[1:]) for kind in kinds if len(kind[0])]
    names = [style.literal(name) for name in goal.model.target_names_]
    for aim, sign in zip(goal.aims, goal.signs, strict=True):
        names[aim] += f" ({'lower' if sign > 0 else 'higher'} is better)"
    for ax, other in zip(figure.subplots(1, len(others), squeeze=False)[0], others, strict=True):
        for values, label, marker, colour in drawn:
            # A next run may be among the best too, which then shows through it.
            look = {"ms": 9, "fillstyle": "none"} if marker == "D" else {"ms": 5}
            ax.plot(values[:, first], values[:, other], marker, color=colour, label=label, **look)
            # Poor runs would squeeze the trade-offs into a corner, so they do not set the axes.
            ax.ignore_existing_data_limits = label == "Runs" and len(best) > 1
        for target, line in ((first, ax.axvline), (other, ax.axhline)):
            for limit in goal.constraints.get(target, ()):
                if abs(limit) < float("inf"):
                    line(limit, color=style.INK, linestyle="--", linewidth=1, label="Limit")
        style.axes(ax).set(xlabel=names[first], ylabel=names[other], xmargin=0.2, ymargin=0.2)
    keys = {str(line.get_label()): line for ax in figure.axes for line in ax.lines}
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure
