"""Whether what a model takes for noise is only its lack of fit."""

import numpy as np

from elmvar.gp.likelihood import COARSE, fit
from elmvar.gp.matern import matern_families, squared_distances
from elmvar.gp.posterior import JITTER
from elmvar.runtime.backend import Array

_MOST_ROWS = 250
_MAX_ANOVA_GROUPS = 12  # beyond them, so few rows cannot resolve a function down to its noise
_LARGEST_NOISE = 0.05  # of the target's variance: no test on so few rows could rule out more
_RULED_OUT = 0.5  # the share of the claimed noise that the rows must speak against
_LOG_RATIO = 3.0  # of likelihoods, which chance passes in under 1% of such tests


def true_noise_share(inputs: Array, owners: Array, y: Array, noise: Array, n_rows: int) -> float:
    """The share of the rows' ``noise`` variances that is noise: 1, unless that is clearly wrong.

    A Gaussian process learns its nugget on ``n_rows`` of ``inputs`` (features, n), those nearest
    the noisiest one. Being neighbours, they show detail as fine as all the rows do. That nugget is
    believed if a likelihood-ratio test prefers it to half the rows' mean noise.
    """
    distances = squared_distances(inputs[:, [np.argmax(noise)]], inputs)[0]
    near = np.argsort(distances, kind="stable")[: min(n_rows, _MOST_ROWS)]
    inputs, y, claimed = inputs[:, near], y[near], float(np.mean(noise))
    if not 0 < claimed < _LARGEST_NOISE * np.var(y):
        return 1.0
    modes = [
        (family, fit(family, y, tolerance=COARSE)[0])
        for family in matern_families(inputs, owners, _MAX_ANOVA_GROUPS)
    ]
    family, free = max(modes, key=lambda mode: mode[1].log_posterior)
    learnt = free.nugget * free.variance
    if learnt >= _RULED_OUT * claimed:
        return 1.0
    little, half = (
        fit(family, y, [free.smoothness], nugget=JITTER, known_variance=variance, start=free)[0]
        for variance in np.outer([learnt, _RULED_OUT * claimed], np.ones(len(y)))
    )
    return learnt / claimed if little.log_posterior > half.log_posterior + _LOG_RATIO else 1.0
