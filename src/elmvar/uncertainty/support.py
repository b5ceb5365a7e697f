"""The values that a target can take, as its sample shows them: limits, and a step."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from elmvar.linalg.backend import Array
from elmvar.uncertainty.shape import PILE_ROWS

_SCATTER = 0.05  # of a step: smaller errors mean a formula on a grid, whose values recur by chance
# A tail that merely fades has less than this share of its neighbour's rows at its end.
_CLIFF = 1 / 3
_PILE = 2  # times the rows of the next step, or without steps, of any value in between
_EXPECTED_NEGATIVES = 4  # if so many rows should have been negative, and none is, none can be
_EXPECTED_CROSSINGS = 2  # likewise, beside a cliff
_MOST_STEPS = 1000


def lattice(y: Array, errors: Array) -> tuple[float, float]:
    """The step and the offset of a count or a score, whose values recur and scatter. Else zeros."""
    values = np.unique(y)
    if not 1 < len(values) <= len(y) / 2:
        return 0.0, 0.0
    above, step = values - values[0], float(f"{np.diff(values).min():.9g}")
    if np.all(values == np.round(values)) and np.abs(values).max() < 2**52:
        step = float(np.gcd.reduce(above.astype(np.int64)))
    elif above[-1] > _MOST_STEPS * step or not on_steps(above, step):
        return 0.0, 0.0
    if not np.mean(np.abs(errors)) > _SCATTER * step:
        return 0.0, 0.0
    return step, 0.0 if on_steps(values, step) else float(f"{values[0] % step:.9g}")


def on_steps(values: Array, step: float) -> bool:
    return bool(np.allclose(values / step, np.round(values / step), rtol=0, atol=1e-6))


def limits(
    y: Array, counts: Array, step: float, score_at: Callable[[float], Array]
) -> list[float | None]:
    """The least and the greatest possible value, where the targets show one.

    ``counts`` are the rows' numbers of independent observations, and ``score_at`` gives the normal
    score that a value would have in each row's distribution, were there no limit.
    """
    values, position = np.unique(y, return_inverse=True)
    sizes = np.bincount(position, counts)
    found: list[float | None] = [None, None]
    for side, (sign, end, inner) in enumerate(((1, 0, 1), (-1, -1, -2)) if len(values) > 1 else ()):
        # Two values that scatter are a yes and a no. Two that do not may be a grid's first steps.
        piled = sizes[end] >= (
            _PILE * (sizes[inner] if step else sizes[1:-1].max(initial=0)) or np.inf
        )
        # A cliff may only be where the inputs end. At a limit, errors should have crossed it.
        crossings = counts @ ndtr(sign * score_at(values[end] - sign * step / 2))
        cliff = step and sizes[end] >= _CLIFF * sizes[inner] and crossings >= _EXPECTED_CROSSINGS
        if ((piled or cliff) and sizes[end] >= PILE_ROWS) or (step and len(values) == 2):
            found[side] = float(values[end])
    for side, sign in enumerate((1, -1)):
        unseen = counts @ ndtr(sign * score_at(0.0)) >= _EXPECTED_NEGATIVES
        if found[side] is None and np.all(sign * y >= 0) and y.any() and unseen:
            found[side] = 0.0
    return found
