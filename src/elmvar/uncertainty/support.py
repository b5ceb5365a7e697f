"""The values that a target can take, as its sample shows them: limits, and a step."""

import numpy as np
from scipy.special import ndtr

from elmvar.linalg.backend import Array
from elmvar.uncertainty.shape import PILE_ROWS

_SCATTER = 0.05  # of a step: smaller errors mean a formula on a grid, whose values recur by chance
# A tail that merely fades has less than this share of its neighbour's rows at its end.
_CLIFF = 1 / 3
_PILE = 2  # times the rows of any value in between
_EXPECTED_NEGATIVES = 4  # if so many rows should have been negative, and none is, none can be
_MOST_STEPS = 1000


def lattice_step(y: Array, errors: Array) -> float:
    """The step of a count or a score, whose values recur and scatter. Otherwise 0."""
    values = np.unique(y)
    if not 1 < len(values) <= len(y) / 2:
        return 0.0
    step = float(f"{np.diff(values).min():.9g}")
    if np.all(values == np.round(values)) and np.abs(values).max() < 2**53:
        step = float(np.gcd.reduce(values.astype(np.int64)))
    elif np.ptp(values) > _MOST_STEPS * step or not np.allclose(
        values / step, np.round(values / step), rtol=0, atol=1e-6
    ):
        return 0.0
    return step if np.mean(np.abs(errors)) > _SCATTER * step else 0.0


def limits(y: Array, counts: Array, step: float, zero_scores: Array) -> list[float | None]:
    """The least and the greatest possible value, where the targets show one.

    ``counts`` are the rows' numbers of independent observations, and ``zero_scores`` the normal
    scores that zero would have in each row's distribution, were there no limit.
    """
    values, position = np.unique(y, return_inverse=True)
    sizes = np.bincount(position, counts)
    found: list[float | None] = [None, None]
    for side, (end, inner) in enumerate(((0, 1), (-1, -2)) if len(values) > 1 else ()):
        # Two values that scatter are a yes and a no. Two that do not may be a grid's first steps.
        least = _CLIFF * sizes[inner] if step else _PILE * sizes[1:-1].max(initial=0) or np.inf
        if sizes[end] >= max(PILE_ROWS, least) or (step and len(values) == 2):
            found[side] = float(values[end])
    for side, sign in enumerate((1, -1)):
        unseen = counts @ ndtr(sign * zero_scores) >= _EXPECTED_NEGATIVES
        if found[side] is None and np.all(sign * y >= 0) and y.any() and unseen:
            found[side] = 0.0
    return found
