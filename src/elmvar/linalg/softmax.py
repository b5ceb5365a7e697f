"""Multinomial logistic fits. Arrays of logits have the classes second to last: (..., K, n)."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import minimize

from elmvar.linalg.backend import Array, namespace
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Basis

_USUAL_CURVATURE = 0.1  # p(1 − p) in an average row; it only sets how fast the search converges
_MAX_STEP = 2.0  # in logits: the most that one row's residual asks of a Newton step
_LEAST_PENALTY = 0.1  # keeps the intercept of a class without rows finite
_EVALUATIONS = 100


def log_softmax(logits: Array) -> Array:
    xp = namespace(logits)
    shifted = logits - xp.amax(logits, -2)[..., None, :]
    logs: Array = shifted - xp.log(xp.exp(shifted).sum(-2))[..., None, :]
    return logs


def cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Each row's loss against the shares ``targets``, and its gradient in the logits."""
    logs = log_softmax(logits)
    return -(targets * logs).sum(-2), np.exp(logs) - targets


def working_residuals(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Residuals (K, n) and row weights (n,) whose ridge fit is a cautious Newton step.

    2·max p(1 − p) bounds a row's curvature in every direction (by Gershgorin's theorem), and is
    exact for two classes. With one weight for a row, the classes share one factorisation.
    """
    xp = namespace(logits)
    shares = xp.exp(log_softmax(logits))
    bound = xp.maximum(2 * shares * (1 - shares), abs(targets - shares) / _MAX_STEP)
    curvature = xp.amax(bound, 0) + 1e-12
    return (targets - shares) / curvature, curvature


def minimised(
    objective: Callable[[Array], tuple[float, Array]], start: Array, lowest: Array | None = None
) -> Array:
    """Where a smooth convex ``objective``, which also gives its gradient, is least."""

    def flat(point: Array) -> tuple[float, Array]:
        value, gradient = objective(point.reshape(start.shape))
        return value, gradient.ravel()

    bounds = None if lowest is None else [(low, None) for low in lowest]
    options = {"maxfun": _EVALUATIONS, "ftol": 1e-7}
    found = minimize(
        flat, start.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.asarray(found.x.reshape(start.shape))


def softmax_path(
    basis: Basis, inputs: Array, targets: Array, weight: Array, alphas: Array
) -> Iterator[Array]:
    """Penalised fits to ``targets`` (K, n): output weights (K, N), for one penalty after another.

    One decomposition preconditions all the classes, and each fit starts from the last.
    """
    inputs, targets, weight = (part[..., weight > 0] for part in (inputs, targets, weight))
    spectrum = Gram.of(basis, inputs, targets[:1], weight).centred_spectrum()
    directions, energy = spectrum.directions[0], spectrum.energy[0]
    scores = directions @ basis.hidden(inputs)
    coordinates = np.zeros((len(targets), len(energy)))
    for alpha in alphas:
        penalty = np.maximum(alpha * spectrum.penalised, _LEAST_PENALTY)
        unit = (_USUAL_CURVATURE * energy + penalty) ** -0.5

        def objective(
            point: Array, unit: Array = unit, penalty: Array = penalty
        ) -> tuple[float, Array]:
            own = unit * point
            losses, gradient = cross_entropy(own @ scores, targets)
            value = losses @ weight + np.sum(penalty * own**2) / 2
            return float(value), unit * ((gradient * weight) @ scores.T + penalty * own)

        coordinates = unit * minimised(objective, coordinates / unit)
        yield coordinates @ directions
