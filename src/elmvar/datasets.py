"""Simulated data whose true function and noise variance are known: the papers' experiments.

Experiments A to C are from F. Guignard, M. Laib and M. Kanevski, "Model variance for Extreme
Learning Machine", ESANN 2020. `dudek` is from G. Dudek, "Extreme Learning Machine as a function
approximator: initialization of input weights and biases".
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from elmvar.checks import check_choice, check_count
from elmvar.runtime.backend import Array

__all__ = ["Simulated", "dudek", "experiment_a", "experiment_b", "experiment_c", "simulate", "sinc"]

Seed: TypeAlias = int | np.random.Generator | None
Noise: TypeAlias = Literal["gaussian", "uniform"]

_DUDEK_NOISE = 0.2**2 / 3  # the variance of a uniform draw from [−0.2, 0.2]


@dataclass(frozen=True, eq=False)
class Simulated:
    """Simulated rows, with the truth behind them. `simulate` makes one for your own function.

    Attributes
    ----------
    X : array or frame of shape (n, d)
        The inputs.
    y : ndarray of shape (n,)
        ``truth`` plus noise.
    truth : ndarray of shape (n,)
        The true function at ``X``.
    noise_variance : ndarray of shape (n,)
        The noise's variance at ``X``.
    function : callable
        The true function, for other inputs: (k, d) -> (k,).
    """

    X: Any
    y: Array
    truth: Array
    noise_variance: Array
    function: Callable[[Any], Any]
    _noise: Noise = field(repr=False)

    def redraw(self, random_state: Seed = None) -> "Simulated":
        """The same inputs with new noise.

        Parameters
        ----------
        random_state : int or NumPy generator, optional
            Fixes the noise.

        Returns
        -------
        Simulated
            A copy with another ``y``.

        Examples
        --------
        >>> data = sinc(10, random_state=0)
        >>> data.redraw(1).X is data.X
        True
        """
        rng, n = seeded(random_state), len(self.truth)
        unit = rng.normal(size=n) if self._noise == "gaussian" else 3**0.5 * rng.uniform(-1, 1, n)
        return replace(self, y=self.truth + np.sqrt(self.noise_variance) * unit)


def simulate(
    X: Any,
    function: Callable[[Any], Any],
    noise_variance: ArrayLike,
    *,
    noise: Noise = "gaussian",
    random_state: Seed = None,
) -> Simulated:
    """Targets ``function(X)`` plus independent, centred noise.

    Parameters
    ----------
    X : array or frame of shape (n, d)
        The inputs.
    function : callable
        The true function. It gets ``X``, and returns one value for each row.
    noise_variance : float or array of shape (n,)
        The noise's variance, at all rows or at each.
    noise : {"gaussian", "uniform"}
        The noise's distribution.
    random_state : int or NumPy generator, optional
        Fixes the noise.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> X = np.arange(3.0)[:, None]
    >>> simulate(X, lambda X: X[:, 0] ** 2, 0.01, random_state=0).truth
    array([0., 1., 4.])
    """
    check_choice("noise", noise, ("gaussian", "uniform"))
    truth, n = np.asarray(function(X), dtype=float), len(X)
    if truth.shape != (n,):
        raise ValueError(f"function must return one value per row, ({n},), not {truth.shape}.")
    if not np.isfinite(truth).all():
        raise ValueError("function returned NaN or infinity. It must be finite at every row of X.")
    variance = np.asarray(noise_variance, dtype=float)
    if variance.shape not in ((), (n,)):
        raise ValueError(
            f"noise_variance must be a number or have shape ({n},), not {variance.shape}."
        )
    if not (np.isfinite(variance) & (variance >= 0)).all():
        raise ValueError("noise_variance must be finite, and zero or more.")
    return Simulated(X, truth, truth, np.full(n, variance), function, noise).redraw(random_state)


def experiment_a(n: int = 60, *, random_state: Seed = None) -> Simulated:
    """The variance paper's A: sin x on [0, 2π], with Gaussian noise of variance 0.1.

    Inputs have the density (3π − x) / 4π², so they are half as dense at the right end.

    Parameters
    ----------
    n : int
        The number of rows.
    random_state : int or NumPy generator, optional
        Fixes the inputs and the noise.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> experiment_a(random_state=0).X.shape
    (60, 1)
    """
    rng = seeded(random_state)
    shares = rng.random((check_count("n", n), 1))
    X = np.pi * (3 - np.sqrt(9 - 8 * shares))  # the inverse of the distribution function
    return simulate(X, _sine, 0.1, random_state=rng)


def experiment_b(n: int = 500, *, random_state: Seed = None) -> Simulated:
    """The variance paper's B: Friedman's function on [0, 1]⁵, with Gaussian noise of variance 0.5.

    The function is 10 sin(π x₁ x₂) + 20 (x₃ − 0.5)² + 10 x₄ + 5 x₅.

    Parameters
    ----------
    n, random_state
        As for `experiment_a`.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> experiment_b(random_state=0).X.shape
    (500, 5)
    """
    rng = seeded(random_state)
    return simulate(rng.random((check_count("n", n), 5)), _friedman, 0.5, random_state=rng)


def experiment_c(n: int = 500, *, random_state: Seed = None) -> Simulated:
    """The variance paper's C: B with the noise variance 0.5 (1 + sin(0.8π ‖x‖ − 0.6π))².

    Parameters
    ----------
    n, random_state
        As for `experiment_a`.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> experiment_c(random_state=0).X.shape
    (500, 5)
    """
    rng = seeded(random_state)
    X = rng.random((check_count("n", n), 5))
    variance = 0.5 * (1 + np.sin(np.pi * (0.8 * np.linalg.norm(X, axis=1) - 0.6))) ** 2
    return simulate(X, _friedman, variance, random_state=rng)


def dudek(n: int = 5000, *, random_state: Seed = None) -> Simulated:
    """Dudek's equation (6), sin(20 eˣ) x² on [0, 1], with noise uniform on [−0.2, 0.2].

    The targets are not rescaled. He maps them to [−1, 1] before he measures errors.

    Parameters
    ----------
    n, random_state
        As for `experiment_a`.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> dudek(random_state=0).X.shape
    (5000, 1)
    """
    rng = seeded(random_state)
    X = rng.random((check_count("n", n), 1))
    return simulate(X, _chirp, _DUDEK_NOISE, noise="uniform", random_state=rng)


def sinc(n: int = 5000, *, random_state: Seed = None) -> Simulated:
    """SinC, sin x / x on [−10, 10], with noise uniform on [−0.2, 0.2].

    Parameters
    ----------
    n, random_state
        As for `experiment_a`.

    Returns
    -------
    Simulated

    Examples
    --------
    >>> sinc(random_state=0).X.shape
    (5000, 1)
    """
    rng = seeded(random_state)
    X = rng.uniform(-10, 10, (check_count("n", n), 1))
    return simulate(X, _sinc, _DUDEK_NOISE, noise="uniform", random_state=rng)


def _sine(X: ArrayLike) -> Array:
    return np.asarray(np.sin(_columns(X, 1)[0]))


def _friedman(X: ArrayLike) -> Array:
    x1, x2, x3, x4, x5 = _columns(X, 5)
    return np.asarray(10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5)


def _chirp(X: ArrayLike) -> Array:
    (x,) = _columns(X, 1)
    return np.asarray(np.sin(20 * np.exp(x)) * x**2)


def _sinc(X: ArrayLike) -> Array:
    return np.asarray(np.sinc(_columns(X, 1)[0] / np.pi))


def _columns(X: ArrayLike, count: int) -> Array:
    table = np.asarray(X, dtype=float)
    if table.ndim != 2 or table.shape[1] != count:
        raise ValueError(f"This function takes X of shape (rows, {count}), not {table.shape}.")
    return table.T


def seeded(random_state: Seed) -> np.random.Generator:
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        random_state = check_count("random_state", random_state, at_least=0)
    return np.random.default_rng(random_state)
