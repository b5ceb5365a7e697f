"""How `ClassicELM` draws its input weights and biases.

`ActivationAware` and `EvenlySpaced` follow G. Dudek, "Extreme Learning Machine as a function
approximator: initialization of input weights and biases".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from elmvar.checks import check_number
from elmvar.neurons.layer import ACTIVATIONS, Activation
from elmvar.runtime.backend import Array

__all__ = ["ActivationAware", "EvenlySpaced", "Fixed", "Normal", "Uniform"]

_Shape = tuple[int, int]  # M members of N neurons


@dataclass(frozen=True)
class _Inputs:
    """What an initialiser may know of the training inputs."""

    lowest: Array  # (d,)
    highest: Array  # (d,)
    rows: Array  # a sample, (k, d)

    @property
    def unit_slope(self) -> Array:
        """The factor that takes each range to [0, 1]; zero for a constant input."""
        width = self.highest - self.lowest
        return np.asarray(np.divide(1, width, out=np.zeros_like(width), where=width > 0))

    def from_unit_range(self, slopes: Array, biases: Array) -> Array:
        """Weights for raw inputs, from slopes (M, N, d) and biases (M, N) for inputs in [0, 1]."""
        raw = slopes * self.unit_slope
        return _join(raw, biases - raw @ self.lowest)


def _join(weights: Array, biases: Array) -> Array:
    return np.concatenate([weights, biases[..., None]], axis=-1)


class _Initialiser:
    def _draw(self, rng: Generator, shape: _Shape, activation: str, inputs: _Inputs) -> Array:
        """Weights, with the biases last: (M, N, d + 1)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Uniform(_Initialiser):
    """Uniform weights and biases on the raw inputs, blind to the data: the usual ELM.

    Parameters
    ----------
    weights, biases : (low, high)
        The ranges to draw from.

    Examples
    --------
    >>> from elmvar import ClassicELM, init
    >>> model = ClassicELM(init=init.Uniform(weights=(-1, 1), biases=(0, 1)))
    """

    weights: tuple[float, float] = (-1, 1)
    biases: tuple[float, float] = (-1, 1)

    def __post_init__(self) -> None:
        for name in ("weights", "biases"):
            limits = getattr(self, name)
            if np.shape(limits) != (2,):
                raise ValueError(f"{name} must be a pair (low, high), not {limits!r}.")
            low = check_number(f"The low end of {name}", limits[0])
            high = check_number(f"The high end of {name}", limits[1], at_least=low)
            object.__setattr__(self, name, (low, high))

    def _draw(self, rng: Generator, shape: _Shape, activation: str, inputs: _Inputs) -> Array:
        weights = rng.uniform(*self.weights, (*shape, len(inputs.lowest)))
        return _join(weights, rng.uniform(*self.biases, shape))


@dataclass(frozen=True)
class Normal(_Initialiser):
    """Centred normal weights and biases on the raw inputs.

    Parameters
    ----------
    scale : float
        Their standard deviation.

    Examples
    --------
    >>> from elmvar import ClassicELM, init
    >>> model = ClassicELM(init=init.Normal(scale=0.5))
    """

    scale: float = 1

    def __post_init__(self) -> None:
        check_number("scale", self.scale, above=0)

    def _draw(self, rng: Generator, shape: _Shape, activation: str, inputs: _Inputs) -> Array:
        return rng.normal(0, self.scale, (*shape, len(inputs.lowest) + 1))


@dataclass(frozen=True)
class ActivationAware(_Initialiser):
    """Dudek's Table 1: each neuron's active part lies where the data are.

    Each input's training range is taken as [0, 1]. With d > 1 inputs, slopes get random signs and
    are divided by d, and each neuron is centred on a random training row.

    Parameters
    ----------
    max_slope : float, optional
        Dudek's A. Steeper neurons fit finer detail. The default depends on the activation.
    q : float, from 0.5 up to but not including 1
        For sigmoid and tanh. At 0.5 the inflection lies inside the data; above that it may lie
        ln(q / (1 − q)) outside, measured in the neuron's argument.

    Examples
    --------
    >>> from elmvar import ClassicELM, init
    >>> model = ClassicELM(activation="sine", init=init.ActivationAware(max_slope=30))
    """

    max_slope: float | None = None
    q: float = 0.5

    def __post_init__(self) -> None:
        if self.max_slope is not None:
            check_number("max_slope", self.max_slope, above=0)
        check_number("q", self.q, at_least=0.5, below=1)

    def _draw(self, rng: Generator, shape: _Shape, activation: str, inputs: _Inputs) -> Array:
        rule = ACTIVATIONS[activation]
        varying = inputs.unit_slope > 0
        several = varying.sum() > 1
        slopes = np.zeros((*shape, len(varying)))
        slopes[..., varying] = self._slopes(rng, (*shape, int(varying.sum())), rule)
        margin = np.log(self.q / (1 - self.q)) if rule.biases == "near" else 0.0
        if rule.biases == "phase":
            low, high = np.zeros(shape), np.full(shape, 2 * np.pi)
        elif several:
            rows = inputs.rows[rng.integers(len(inputs.rows), size=shape)]
            low = high = -np.sum(slopes * (rows - inputs.lowest) * inputs.unit_slope, axis=-1)
        else:
            slope = slopes.sum(axis=-1)
            low, high = np.minimum(-slope, 0), np.maximum(-slope, 0)
        return inputs.from_unit_range(slopes, rng.uniform(low - margin, high + margin))

    def _slopes(self, rng: Generator, shape: tuple[int, ...], rule: Activation) -> Array:
        n_inputs = shape[-1]
        bound = self.max_slope or rule.max_slopes[n_inputs > 1]
        if n_inputs > 1:
            return rng.uniform(-bound / n_inputs, bound / n_inputs, shape)
        if rule.slopes == "unit":
            return rng.choice([-1.0, 1.0], shape)
        return rng.uniform(0 if rule.slopes == "positive" else -bound, bound, shape)


@dataclass(frozen=True)
class EvenlySpaced(_Initialiser):
    """Dudek's variant for one input: one slope, and evenly spaced positions across the data.

    Nothing is random, so all members are alike and one is enough. Hard-limit signs alternate.

    Parameters
    ----------
    slope : float, optional
        Every neuron's slope. The default is half the activation's default ``max_slope``.

    Examples
    --------
    >>> from elmvar import ClassicELM, init
    >>> model = ClassicELM(1, activation="gaussian", init=init.EvenlySpaced(slope=5))
    """

    slope: float | None = None

    def __post_init__(self) -> None:
        if self.slope is not None:
            check_number("slope", self.slope, above=0)

    def _draw(self, rng: Generator, shape: _Shape, activation: str, inputs: _Inputs) -> Array:
        if len(inputs.lowest) != 1:
            raise ValueError(
                f"EvenlySpaced works with one input, and X has {len(inputs.lowest)}. "
                "Use ActivationAware."
            )
        rule, count = ACTIVATIONS[activation], shape[1]
        slopes = np.full(count, self.slope or rule.max_slopes[0] / 2)
        if rule.slopes == "unit":
            slopes = (-1.0) ** np.arange(count)
        if rule.biases == "phase":
            biases = np.linspace(0, 2 * np.pi, count, endpoint=False)
        else:
            biases = -slopes * (np.linspace(0, 1, count) if count > 1 else 0.5)
        return np.tile(inputs.from_unit_range(slopes[:, None], biases), (shape[0], 1, 1))


@dataclass(frozen=True, eq=False, repr=False)
class Fixed:
    """Given weights and biases, whose shapes set the numbers of members and neurons.

    Parameters
    ----------
    weights : array of shape (members, inputs, neurons)
        For the raw inputs.
    biases : array of shape (members, neurons)
        One for each neuron.

    Examples
    --------
    >>> from elmvar import ClassicELM, init
    >>> model = ClassicELM(init=init.Fixed(weights=[[[1.0, -2.0]]], biases=[[0.0, 0.5]]))
    """

    weights: ArrayLike
    biases: ArrayLike

    def __post_init__(self) -> None:
        weights, biases = np.array(self.weights, dtype=float), np.array(self.biases, dtype=float)
        if weights.ndim != 3 or not weights.size or biases.shape != weights.shape[::2]:
            raise ValueError(
                "Fixed needs weights of shape (members, inputs, neurons) and biases of shape "
                f"(members, neurons), not {weights.shape} and {biases.shape}."
            )
        if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
            raise ValueError("Fixed weights and biases must be finite.")
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "biases", biases)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Fixed) and np.array_equal(self._joined(), other._joined())

    def __repr__(self) -> str:
        return f"Fixed(<weights {np.shape(self.weights)}>, <biases {np.shape(self.biases)}>)"

    def _joined(self) -> Array:
        return _join(np.asarray(self.weights).mT, np.asarray(self.biases))
