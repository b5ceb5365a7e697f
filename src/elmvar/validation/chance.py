"""The one rule by which a tuned part is kept: only as far as it beats chance on held-out rows.

A part's gain is measured as a deviance: twice its log-likelihood ratio, or the square of an
estimate over its standard error. Each parameter that was tuned on pure noise adds 1 to that.

References
----------
Efron and Morris (1973), Stein's estimation rule and its competitors, JASA 68, 117-130.
"""

import numpy as np
from numpy.typing import ArrayLike

from elmvar.data.sample import SampledRows
from elmvar.runtime.backend import Array

FIT_PARAMETERS, _CHANCE_R2 = 8, (0.002, 0.1)  # what a whole fit's choices count for, within limits


def share_kept(deviance: ArrayLike, parameters: ArrayLike) -> Array:
    """(1 − k/G)₊, the positive-part James–Stein factor, for a gain G and k tuned parameters.

    A part that can be scaled is multiplied by it. One that cannot is kept where it is above 0.
    """
    return np.asarray(1 - np.divide(parameters, np.maximum(deviance, parameters)))


def paired_deviance(gains: Array, rows: SampledRows) -> Array:
    """z·|z|, where z is the mean of each row's gain in loss over its standard error.

    ``gains`` is (..., n), and the result is (...).
    """
    mean = rows.mean(gains)
    return np.asarray(rows.effective_n * mean * np.abs(mean) / (rows.mean(gains**2) + 1e-300))


def gaussian_deviance(before: float, after: float, effective_n: float) -> float:
    """n·log(before/after), for two mean squared errors."""
    return float(effective_n * np.log((before + 1e-300) / (after + 1e-300)))


def chance_r2(effective_n: float) -> float:
    """About the most held-out R² that a whole fit's tuning gains on pure noise."""
    return float(np.clip(FIT_PARAMETERS / effective_n, *_CHANCE_R2))
