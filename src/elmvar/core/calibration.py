"""The shape of the error distribution, from standardised held-out errors."""

import numpy as np
from scipy.special import ndtr, stdtrit

from elmvar.core.backend import Array
from elmvar.core.distribution import ErrorShape

_SCORES = np.linspace(-4, 4, 81)
_PRIOR_TAIL_ROWS = 2.0  # a tail needs this many rows to count as much as the assumed shape
_PRIOR_FREEDOM = 12  # real errors have heavier tails than normal ones
_PRIOR_MEAN_SIZE = 0.8526  # E|t| with that many degrees of freedom


def student_shape(freedom: float) -> ErrorShape:
    """Student's t: a normal error whose scale was estimated from few rows."""
    return ErrorShape(_SCORES, stdtrit(max(freedom, 1), ndtr(_SCORES)))


def observed_shape(errors: Array, weight: Array, evidence: float) -> ErrorShape:
    """The errors' own quantiles, each tail by itself, leaning on Student's t where rows run out.

    The i-th of n errors stands at i / (n + 1), which makes expected coverage equal the level.
    """
    order = np.argsort(errors)
    ordered, shares = errors[order], weight[order] / weight.sum()
    positions = (evidence * (np.cumsum(shares) - shares / 2) + 0.5) / (evidence + 1)
    probability = ndtr(_SCORES)
    freedom = max(min(evidence - 1, _PRIOR_FREEDOM), 1)
    scale = shares @ np.abs(ordered) / _PRIOR_MEAN_SIZE
    assumed = scale * student_shape(freedom).errors

    reached = np.clip(probability, positions[0], positions[-1])
    beyond = assumed - scale * stdtrit(freedom, reached)
    observed = np.interp(probability, positions, ordered) + beyond
    in_tail = evidence * np.minimum(reached, 1 - reached)
    trust = in_tail / (in_tail + _PRIOR_TAIL_ROWS)
    blended = np.sort(trust * observed + (1 - trust) * assumed)
    return ErrorShape(_SCORES, blended + 1e-6 * _SCORES)
