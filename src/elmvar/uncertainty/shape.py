"""The shape of the error distribution, from standardised held-out errors."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logsumexp, ndtr, stdtrit

from elmvar.linalg.backend import Array
from elmvar.uncertainty.distribution import LOG_STDS, ErrorShape

MEAN_ABSOLUTE = (2 / np.pi) ** 0.5  # E|t| for a standard normal t
PILE_ROWS = 5  # the fewest that make a pile on a bound

_SCORES = np.linspace(-4, 4, 81)
_PRIOR_TAIL_ROWS = 2.0  # a tail needs this many rows to count as much as the assumed shape
_PRIOR_FREEDOM = 12  # real errors have heavier tails than normal ones
_PRIOR_MEAN_SIZE = 0.8526  # E|t| with that many degrees of freedom
_PRIOR_NORMAL_ROWS = 10


def student_shape(freedom: float) -> ErrorShape:
    """Student's t: a normal error whose scale was estimated from few rows."""
    return ErrorShape(_SCORES, stdtrit(max(freedom, 1), ndtr(_SCORES)))


def observed_shape(
    errors: Array, weight: Array, effective_n: float, heavy: bool = True
) -> ErrorShape:
    """The errors' own quantiles, each tail by itself, leaning on Student's t where rows run out.

    The i-th of n errors stands at i / (n + 1), which makes expected coverage equal the level.
    Errors that are to be exponentiated are not taken to be ``heavy``: they would have no variance.
    """
    order = np.argsort(errors)
    ordered, shares = errors[order], weight[order] / weight.sum()
    positions = (effective_n * (np.cumsum(shares) - shares / 2) + 0.5) / (effective_n + 1)
    probability = ndtr(_SCORES)
    freedom = max(min(effective_n - 1, _PRIOR_FREEDOM if heavy else np.inf), 1)
    scale = shares @ np.abs(ordered) / (_PRIOR_MEAN_SIZE if heavy else MEAN_ABSOLUTE)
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
    """Fitted values, and the share of rows there that lie on a bound: (2, k).

    A shifted and scaled error smears such rows, dry days for instance, to both sides of the bound.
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
