"""Whether what a model takes for noise is only its own lack of fit."""

import numpy as np

from elmvar.gp.anova import AnovaCorrelations
from elmvar.gp.likelihood import MAX_STEPS, Correlations, Estimate, Posterior
from elmvar.gp.matern import SMOOTHNESS, RadialCorrelations, squared_distances
from elmvar.gp.posterior import JITTER
from elmvar.runtime.backend import Array

_MOST_ROWS = 250
_MAX_ANOVA_GROUPS = 12  # beyond them, so few rows cannot resolve a function down to its noise
_LARGEST_NOISE = 0.05  # of the target's variance: no test on so few rows could rule out more
_RULED_OUT = 0.5  # the share of the claimed noise that the rows must speak against
_LOG_RATIO = 3.0  # of likelihoods, which chance passes in under 1% of such tests
_TOLERANCE = _LOG_RATIO / 10  # of the search for the nugget


def true_noise_share(inputs: Array, owners: Array, y: Array, noise: Array, n_rows: int) -> float:
    """The share of the rows' ``noise`` variances that is noise: 1, unless that is clearly wrong.

    A Gaussian process learns its nugget on ``n_rows`` of ``inputs`` (features, n), those nearest
    the noisiest one. Being neighbours, they show detail as fine as all the rows do. That nugget is
    believed if half the rows' mean noise is far less likely.
    """
    distances = squared_distances(inputs[:, [np.argmax(noise)]], inputs)[0]
    near = np.argsort(distances, kind="stable")[: min(n_rows, _MOST_ROWS)]
    inputs, y, claimed = inputs[:, near], y[near], float(np.mean(noise))
    if not 0 < claimed < _LARGEST_NOISE * np.var(y):
        return 1.0
    forms: list[Correlations] = [RadialCorrelations(inputs, owners)]
    if 1 < owners.max() + 1 <= _MAX_ANOVA_GROUPS:
        forms.append(AnovaCorrelations(inputs, owners))
    form, free = max(((f, _with_nugget(f, y)) for f in forms), key=lambda p: p[1].log_posterior)
    found = free.nugget * free.variance * float(np.var(y))
    if found >= _RULED_OUT * claimed:
        return 1.0
    little, half = (
        _log_posterior_given(noise, form, y, free) for noise in (found, _RULED_OUT * claimed)
    )
    return found / claimed if little > half + _LOG_RATIO else 1.0


def _with_nugget(form: Correlations, y: Array) -> Estimate:
    posterior = Posterior(form, y, nugget=None, tolerance=_TOLERANCE)
    return posterior.ladder(posterior.cold_starts(), SMOOTHNESS, 2, MAX_STEPS)[0]


def _log_posterior_given(noise: float, form: Correlations, y: Array, start: Estimate) -> float:
    """The best that the other hyperparameters can do at that noise variance."""
    posterior = Posterior(form, y, JITTER, known_variance=np.full(len(y), noise))
    logs = posterior.pack(start.logs[: posterior.size], JITTER, start.variance)
    return posterior.climb([logs], start.smoothness).log_posterior
