"""The shape of the error distribution, and the values that a target can take."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import beta, logsumexp, ndtr, ndtri, stdtrit

from elmvar.runtime.backend import Array
from elmvar.uncertainty.distribution import LOG_STDS, ErrorShape

MEAN_ABSOLUTE = (2 / np.pi) ** 0.5  # E|t| for a standard normal t
MAD_TO_STD = 1 / ndtri(0.75)  # a normal standard deviation, over the median absolute deviation
PILE_ROWS = 5  # the fewest that make a pile on a bound

_SCORES = np.linspace(-4, 4, 81)
_PRIOR_TAIL_ROWS = 2.0  # a tail needs this many rows to count as much as the assumed shape
_PRIOR_FREEDOM = 12  # real errors have heavier tails than normal ones
_PRIOR_NORMAL_ROWS = 10  # the weight of a normal tail, in a log target's mean
_SCATTER = 0.05  # of a step: smaller errors mean a formula on a grid, whose values recur by chance
# A tail that merely fades has less than this share of its neighbour's rows at its end.
_CLIFF = 1 / 3
_PILE = 2  # times the rows of the next step, or without steps, of any value in between
# Where so many rows should have crossed a value, chance gives none in under 5% of samples.
_EXPECTED_CROSSINGS = 3
_MOST_STEPS = 1000  # across the range, on a lattice that is not of whole numbers


def student_shape(freedom: float) -> ErrorShape:
    """Student's t: a normal error whose scale was estimated from few rows."""
    return ErrorShape(_SCORES, stdtrit(max(freedom, 1), ndtr(_SCORES)))


def _mean_absolute_t(freedom: float) -> float:
    """E|t| = 2√ν / ((ν − 1)·B(ν/2, ½)), for Student's t with ν degrees of freedom."""
    return float(2 * freedom**0.5 / ((freedom - 1) * beta(freedom / 2, 0.5)))


def observed_shape(
    errors: Array, weight: Array, effective_n: float, heavy: bool = True
) -> ErrorShape:
    """The weighted quantiles of ``errors`` (n,), leaning on Student's t where rows run out.

    The quantile at p is w·observed + (1 − w)·assumed, with w = m/(m + 2) for the m rows beyond it.
    The i-th of n errors stands at i/(n + 1), which makes the expected coverage equal the level.
    The assumed t has the errors' mean size. Errors that are to be exponentiated
    are not taken to be ``heavy``: they would have no variance.
    """
    order = np.argsort(errors)
    ordered, shares = errors[order], weight[order] / weight.sum()
    positions = (effective_n * (np.cumsum(shares) - shares / 2) + 0.5) / (effective_n + 1)
    probability = ndtr(_SCORES)
    freedom = max(min(effective_n - 1, _PRIOR_FREEDOM if heavy else np.inf), 1)
    scale = (
        shares @ np.abs(ordered) / (_mean_absolute_t(_PRIOR_FREEDOM) if heavy else MEAN_ABSOLUTE)
    )
    assumed = scale * student_shape(freedom).errors

    reached = np.clip(probability, positions[0], positions[-1])
    beyond = assumed - scale * stdtrit(freedom, reached)
    observed = np.interp(probability, positions, ordered) + beyond
    in_tail = effective_n * np.minimum(reached, 1 - reached)
    trust = in_tail / (in_tail + _PRIOR_TAIL_ROWS)
    blended = np.sort(trust * observed + (1 - trust) * assumed)
    return ErrorShape(_SCORES, blended + 1e-6 * _SCORES)


def tail_shares(errors: Array, weight: Array, effective_n: float) -> Array:
    """log E[exp(s·error)] as a share of a normal error's s²/2, for each s of ``LOG_STDS``.

    The log of a rainfall or a claim has its long tail on the left, which adds little to the mean.
    A share never passes 1, or one high outlier would set every mean.
    """
    shares = weight / weight.sum()
    exponents = LOG_STDS[:, None] * (errors - shares @ errors)
    observed = np.minimum(logsumexp(exponents, axis=1, b=shares) / (LOG_STDS**2 / 2), 1)
    return np.asarray(
        (effective_n * observed + _PRIOR_NORMAL_ROWS) / (effective_n + _PRIOR_NORMAL_ROWS)
    )


def bound_mass(
    centre: Array, on_bound: Array, weight: Array, effective_n: float, rising: bool
) -> Array | None:
    """Fitted values, and P(y = bound) at each by isotonic regression: (2, k).

    A shifted and scaled error would smear such rows, dry days for instance, across the bound.
    """
    shares = weight / weight.sum()
    if effective_n * (shares @ on_bound) < PILE_ROWS:
        return None
    places, position = np.unique(centre, return_inverse=True)
    sizes, hits = (effective_n * np.bincount(position, shares * part) for part in (1, on_bound))
    fit = isotonic_regression(hits / sizes, weights=sizes, increasing=rising)
    starts, stops = fit.blocks[:-1], fit.blocks[1:]
    # One more row off the bound in each run, so that a short run claims little.
    mass = np.add.reduceat(hits, starts) / (np.add.reduceat(sizes, starts) + 1)
    return np.array([places[np.column_stack([starts, stops - 1]).ravel()], mass.repeat(2)])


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
    """The least and the greatest possible value, where the targets (n,) show one.

    A limit is an end with a pile of rows on it, or else zero or the abrupt end of a count, if
    Σᵢ P(row i crosses it) is several rows and none did. ``counts`` are the rows' numbers of
    independent observations, and ``score_at`` gives the normal score that a value would have in
    each row's distribution, were there no limit.
    """
    values, position = np.unique(y, return_inverse=True)
    sizes = np.bincount(position, counts)
    ends: list[float | None] = [None, None]
    for side, (sign, end, inner) in enumerate(((1, 0, 1), (-1, -1, -2)) if len(values) > 1 else ()):
        # Two values that scatter are a yes and a no. Two that do not may be a grid's first steps.
        piled = sizes[end] >= (
            _PILE * (sizes[inner] if step else sizes[1:-1].max(initial=0)) or np.inf
        )
        # A cliff may only be where the inputs end. At a limit, errors should have crossed it.
        crossings = counts @ ndtr(sign * score_at(values[end] - sign * step / 2))
        cliff = step and sizes[end] >= _CLIFF * sizes[inner] and crossings >= _EXPECTED_CROSSINGS
        if ((piled or cliff) and sizes[end] >= PILE_ROWS) or (step and len(values) == 2):
            ends[side] = float(values[end])
    for side, sign in enumerate((1, -1)):
        unseen = counts @ ndtr(sign * score_at(0.0)) >= _EXPECTED_CROSSINGS
        if ends[side] is None and np.all(sign * y >= 0) and y.any() and unseen:
            ends[side] = 0.0
    return ends
