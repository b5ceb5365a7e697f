"""Gaussian processes with a Matérn kernel: the correlation, kriging, and a fit by likelihood.

The model is y = Fᵀb + f(x) + ε. The process f has variance σ² and correlation R, and row i's noise
has variance σ²g/wᵢ + vᵢ, for a nugget g, a weight w and a known variance v. So cov(y) = σ²C, with
C = R + diag(g/w + v/σ²). Matrices have one column for each row of data.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, sections 2.7, 4.2 and 5.4.
Gilmour, Thompson and Cullis (1995), Average information REML, Biometrics 51(4).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from elmvar.linalg.backend import Array, column_dots, namespace

SMOOTHNESS = (0.5, 1.5, 2.5, math.inf)
# The smallest nugget. It keeps C positive definite in double precision for thousands of rows.
JITTER = 1e-10
# exp(−40) is below rounding error, and smaller numbers breed denormals, which are slow.
_MAX_EXPONENT = 40.0

# The priors are normal in the logarithms. These are their standard deviations.
_SHARED_LENGTH_SD = 2.0  # of a factor common to all length scales
_OWN_LENGTH_SD = 1.25  # of each length scale about the others
_NUGGET_SD = 5.0
_VARIANCE_SD = 5.0
_TYPICAL_NUGGET = 0.05

# A cold fit starts from the likeliest of these multiples of the prior's length scales.
_FIRST_LENGTHS = (1.0, 1 / 4, 1 / 16)
_MAX_STEP = 1.5  # in any logarithm: further off, the quadratic model is no guide
_HALVINGS = 4
_TOLERANCE = 0.01  # a smaller gain in log posterior is far inside the estimate's own error


def squared_distances(left: Array, right: Array) -> Array:
    """Between all pairs of columns: (d, m), (d, n) -> (m, n). Centre the inputs first."""
    xp = namespace(left)
    # Shaving off the rounding error puts equal columns at exactly zero.
    shave = 1 - 8 * xp.finfo(left.dtype).eps
    squared: Array = (-2 * left.T) @ right
    squared += shave * column_dots(left, left)[:, None]
    squared += shave * column_dots(right, right)
    xp.clip(squared, 0, None, out=squared)
    return squared


def correlation(squared: Array, smoothness: float) -> Array:
    """The Matérn correlation k at squared distances r², in length scales. Overwrites them.

    With s = √(2ν)·r it is e⁻ˢ, (1 + s)e⁻ˢ and (1 + s + s²/3)e⁻ˢ for ν = 1/2, 3/2 and 5/2, and
    exp(−r²/2) in the limit.
    """
    xp = namespace(squared)
    minus_s = _exponent(squared, smoothness)
    if smoothness in (0.5, math.inf):
        xp.exp(minus_s, out=minus_s)
        return minus_s
    polynomial = 1 - minus_s if smoothness == 1.5 else (minus_s / 3 - 1) * minus_s + 1
    xp.exp(minus_s, out=minus_s)
    minus_s *= polynomial
    return minus_s


def decay(squared: Array, smoothness: float) -> Array:
    """D = −k′(r)/r, so that ∂k/∂xⱼ = −D·(xⱼ − x′ⱼ). Overwrites ``squared``.

    For ν = 1/2 the peak has no slope, and D is taken as zero there.
    """
    xp = namespace(squared)
    minus_s = _exponent(squared, smoothness)
    slope: Array = xp.exp(minus_s)
    if smoothness == 0.5:
        slope /= xp.where(minus_s < 0, -minus_s, math.inf)
    elif smoothness == 1.5:
        slope *= 3
    elif smoothness == 2.5:
        slope *= 5 / 3 * (1 - minus_s)
    return slope


def kernel(left: Array, right: Array, smoothness: float) -> Array:
    """Correlations of inputs already divided by their length scales: (d, m), (d, n) -> (m, n)."""
    return correlation(squared_distances(left, right), smoothness)


def _exponent(squared: Array, smoothness: float) -> Array:
    xp = namespace(squared)
    if smoothness == math.inf:
        squared *= -0.5
    else:
        xp.sqrt(squared, out=squared)
        squared *= -math.sqrt(2 * smoothness)
    xp.clip(squared, -_MAX_EXPONENT, None, out=squared)
    return squared


@dataclass(frozen=True)
class Kriging:
    """Generalised least squares under C = LLᵀ. The prediction at x is f(x)ᵀb + k(x)ᵀα."""

    factor: Array  # L, (n, n)
    drift_basis: Array  # Q, (n, p), where L⁻¹Fᵀ = QU
    drift_factor: Array  # U, (p, p)
    coefficients: Array  # b, (p,)
    weights: Array  # α = Py, (n,)
    misfit: float  # yᵀPy

    def log_determinant(self) -> float:
        """log|C| + log|FC⁻¹Fᵀ|."""
        diagonals = np.concatenate([self.factor.diagonal(), self.drift_factor.diagonal()])
        return 2 * float(np.log(np.abs(diagonals)).sum())

    def precision(self) -> Array:
        """P = C⁻¹ − C⁻¹Fᵀ(FC⁻¹Fᵀ)⁻¹FC⁻¹, (n, n).

        Row i's leave-one-out error is αᵢ/Pᵢᵢ, and that error's variance is σ²/Pᵢᵢ.
        """
        lower = lapack.dpotri(self.factor, lower=True)[0]
        inverse: Array = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        drift = _solve(self.factor, self.drift_basis, transposed=True)
        inverse -= drift @ drift.T
        return inverse


def krige(covariance: Array, y: Array, drift: Array) -> Kriging:
    """Solve for C (n, n), which is overwritten, y (n,) and a drift F (p, n) of full rank."""
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    basis, drift_factor = np.linalg.qr(_solve(factor, drift.T))
    whitened = _solve(factor, y)
    along = basis.T @ whitened
    whitened -= basis @ along
    coefficients = np.linalg.solve(drift_factor, along)
    weights = _solve(factor, whitened, transposed=True)
    return Kriging(factor, basis, drift_factor, coefficients, weights, float(whitened @ whitened))


def _solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    solved: Array = solve_triangular(
        lower, right, lower=True, trans=int(transposed), check_finite=False
    )
    return solved


@dataclass(frozen=True)
class MaternFit:
    """The mode of the hyperparameters' posterior."""

    lengths: Array  # (d,) in the inputs' units, and equal within a group
    smoothness: float  # ν
    nugget: float  # g, as a share of σ²
    variance: float  # σ²
    log_posterior: float  # up to a constant that depends only on the data


def fit_matern(
    inputs: Array,
    y: Array,
    *,
    owners: Array | None = None,
    smoothness: Sequence[float] = SMOOTHNESS,
    nugget: float | None = None,
    weights: Array | None = None,
    known_variance: Array | None = None,
    drift: Array | None = None,
    start: MaternFit | None = None,
    max_steps: int = 20,
) -> MaternFit:
    """Maximise the restricted likelihood, under weak priors, by average-information steps.

    Parameters
    ----------
    inputs : array of shape (d, n)
    y : array of shape (n,)
    owners : integers of shape (d,), optional
        Inputs with the same owner share a length scale. By default each has its own.
    smoothness : ascending values from `SMOOTHNESS`
        The search starts in the middle, and moves on for as long as the likelihood rises.
    nugget : float, optional
        Fixes g, for instance at `JITTER`. By default it is learnt.
    weights, known_variance : arrays of shape (n,), optional
        w, which must be positive, and v.
    drift : array of shape (p, n), optional
        F, which should hold a constant. By default it is only that. Its rank may be deficient.
    start : MaternFit, optional
        An earlier fit to the same inputs, perhaps on other rows.
    max_steps : int
        For each smoothness. A step costs about n³ + 10n²d operations.
    """
    posterior = _Posterior(inputs, y, owners, nugget, weights, known_variance, drift)
    first = len(smoothness) // 2
    if start is not None and start.smoothness in smoothness:
        first = list(smoothness).index(start.smoothness)
    starts = posterior.cold_starts() if start is None else [posterior.pack(start)]
    points = (posterior.at(logs, smoothness[first]) for logs in starts)
    best = posterior.climb(max(points, key=lambda point: point.value), max_steps)
    for others in (smoothness[:first][::-1], smoothness[first + 1 :]):
        for other in others:
            rival = posterior.climb(posterior.at(best.logs, other), max_steps)
            if rival.value <= best.value + _TOLERANCE:
                break
            best = rival
        if best.smoothness != smoothness[first]:
            break
    return posterior.unpack(best)


@dataclass(frozen=True)
class _Point:
    logs: Array  # of each group's length scale, then of g and of σ² where they are searched for
    smoothness: float
    value: float
    variance: float
    scaled: Array
    squared: Array
    kriging: Kriging


class _Posterior:
    """The log posterior of the hyperparameters, with y in units of its standard deviation."""

    def __init__(
        self,
        inputs: Array,
        y: Array,
        owners: Array | None,
        nugget: float | None,
        weights: Array | None,
        known_variance: Array | None,
        drift: Array | None,
    ) -> None:
        d, n = inputs.shape
        self.inputs = inputs - inputs.mean(axis=1, keepdims=True, dtype=np.float64)
        self.unit = float(np.var(y)) or 1.0
        self.y = np.asarray(y, np.float64) / math.sqrt(self.unit)
        self.drift = np.ones((1, n)) if drift is None else _row_space(drift)
        self.freedom = max(n - len(self.drift), 1)
        self.noise = np.ones(n) if weights is None else 1 / weights
        self.known = None if known_variance is None else known_variance / self.unit
        self.nugget = nugget
        labels = np.arange(d) if owners is None else owners
        _, self.first, self.owners = np.unique(labels, return_index=True, return_inverse=True)
        self.groups = groups = len(self.first)
        self.members = np.eye(groups)[:, self.owners]  # (groups, d)

        # At the prior's centre all groups count alike, and typical rows are √2 lengths apart.
        spread = self.members @ self.inputs.var(axis=1)
        varies = self.members @ np.ptp(inputs, axis=1) > 0
        centre = list(np.log(np.where(varies, spread, 1) * max(varies.sum(), 1)) / 2)
        deviations = [_OWN_LENGTH_SD] * groups
        if nugget is None:
            centre.append(math.log(_TYPICAL_NUGGET))
            deviations.append(_NUGGET_SD)
        if self.known is not None:  # σ² then has no closed form
            centre.append(0.0)
            deviations.append(_VARIANCE_SD)
        self.centre = np.array(centre)
        self.is_length = np.arange(len(centre)) < groups
        shared = _SHARED_LENGTH_SD**2 * np.outer(self.is_length, self.is_length)
        self.prior_precision = np.linalg.inv(np.diag(np.square(deviations)) + shared)

    def cold_starts(self) -> list[Array]:
        return [self.centre + math.log(share) * self.is_length for share in _FIRST_LENGTHS]

    def pack(self, fit: MaternFit) -> Array:
        values = list(fit.lengths[self.first])
        if self.nugget is None:
            values.append(max(fit.nugget - JITTER, JITTER))
        if self.known is not None:
            values.append(fit.variance / self.unit)
        return np.log(np.array(values))

    def unpack(self, point: _Point) -> MaternFit:
        lengths, nugget = np.exp(point.logs[self.owners]), self._nugget(point.logs)
        return MaternFit(lengths, point.smoothness, nugget, point.variance * self.unit, point.value)

    def _nugget(self, logs: Array) -> float:
        return JITTER + math.exp(logs[self.groups]) if self.nugget is None else self.nugget

    def at(self, logs: Array, smoothness: float) -> _Point:
        """−½ (log|C| + log|FC⁻¹Fᵀ| + (n − p) log σ² + yᵀPy/σ²), plus the log prior."""
        scaled = self.inputs * np.exp(-logs[self.owners])[:, None]
        squared = squared_distances(scaled, scaled)
        np.fill_diagonal(squared, 0)
        diagonal = 1 + np.maximum(self._nugget(logs) * self.noise, JITTER)
        if self.known is not None:
            diagonal += self.known * math.exp(-logs[-1])
        covariance = correlation(squared.copy(), smoothness)
        np.fill_diagonal(covariance, diagonal)
        kriging = krige(covariance, self.y, self.drift)
        # The floor serves a target that the drift fits exactly.
        profiled = max(kriging.misfit / self.freedom, JITTER)
        variance = profiled if self.known is None else math.exp(logs[-1])
        offset = logs - self.centre
        deviance = kriging.log_determinant() + self.freedom * math.log(variance)
        deviance += kriging.misfit / variance + offset @ self.prior_precision @ offset
        return _Point(logs, smoothness, -float(deviance) / 2, variance, scaled, squared, kriging)

    def derivatives(self, point: _Point) -> tuple[Array, Array]:
        """The gradient −½ tr((P − ααᵀ/σ²) ∂ᵢC), and the information ½ (∂ᵢC α)ᵀP(∂ⱼC α)/σ².

        For a log length, ∂C = D ∘ (xᵢ − xₖ)². Expanding the square leaves only matrix products.
        """
        x, alpha = point.scaled, point.kriging.weights / math.sqrt(point.variance)
        precision = point.kriging.precision()
        slope = decay(point.squared.copy(), point.smoothness)
        moved = x**2 * (slope @ alpha) - 2 * x * ((x * alpha) @ slope) + (x**2 * alpha) @ slope
        slope *= precision
        traces = 2 * (x**2 @ slope.sum(axis=0) - np.sum(x * (x @ slope), axis=1))
        moved, traces = self.members @ moved, self.members @ traces
        if self.nugget is None:
            change = math.exp(point.logs[self.groups]) * self.noise
            moved = np.vstack([moved, change * alpha])
            traces = np.append(traces, change @ precision.diagonal())
        if self.known is not None:  # ∂(σ²C)/σ² = C − diag(v/σ²), and tr(PC) = n − p
            change = self.known / point.variance
            moved = np.vstack([moved, self.y / math.sqrt(point.variance) - change * alpha])
            traces = np.append(traces, self.freedom - change @ precision.diagonal())
        quadratic = moved @ alpha
        information = moved @ precision @ moved.T / 2
        if self.known is None:  # what the profiled σ² absorbs
            information -= np.outer(quadratic, quadratic) / (2 * self.freedom)
        gradient = (quadratic - traces) / 2 - self.prior_precision @ (point.logs - self.centre)
        return gradient, information + self.prior_precision

    def climb(self, point: _Point, max_steps: int) -> _Point:
        for _ in range(max_steps):
            gradient, information = self.derivatives(point)
            step = _bounded_step(gradient, information)
            if gradient @ step < _TOLERANCE:
                break
            for halving in range(_HALVINGS + 1):
                trial = self.at(point.logs + step / 2**halving, point.smoothness)
                if trial.value > point.value:
                    break
            else:
                break
            point, gain = trial, trial.value - point.value
            if gain < _TOLERANCE:
                break
        return point


def _bounded_step(gradient: Array, information: Array) -> Array:
    """Newton's step, damped as by Levenberg until no logarithm moves by more than `_MAX_STEP`."""
    curvature, axes = np.linalg.eigh(information)
    dampings = 4.0 ** np.arange(-5, 20)
    steps = axes @ ((axes.T @ gradient)[:, None] / (np.abs(curvature)[:, None] + dampings))
    step: Array = steps[:, np.argmax(np.abs(steps).max(axis=0, initial=0) <= _MAX_STEP)]
    return step


def _row_space(drift: Array) -> Array:
    """Orthonormal rows that span those of ``drift``. The likelihood depends only on the span."""
    norms = np.linalg.norm(drift, axis=1, keepdims=True)
    _, values, rows = np.linalg.svd(drift / np.where(norms > 0, norms, 1.0), full_matrices=False)
    return np.asarray(rows[values > JITTER * values[0]], np.float64)
