"""Activation functions, and how Dudek's Table 1 draws weights for each.

Each function overwrites its argument: a hidden layer is too large to copy for every step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from elmvar.runtime.backend import Array, namespace


def _sigmoid(z: Array) -> None:
    """1 / (1 + exp(−z)). An overflow gives the right limit, 0."""
    xp = namespace(z)
    xp.negative(z, out=z)
    xp.exp(z, out=z)
    z += 1
    xp.divide(1, z, out=z)  # NumPy's reciprocal is slower


def _tanh(z: Array) -> None:
    """2 · sigmoid(2z) − 1, which is faster than the library's tanh."""
    z *= 2
    _sigmoid(z)
    z *= 2
    z -= 1


def _gaussian(z: Array) -> None:
    """exp(−z²)."""
    xp = namespace(z)
    z *= z
    xp.clip(z, None, 230, out=z)  # subnormal outputs would slow every later product
    xp.negative(z, out=z)
    xp.exp(z, out=z)


def _relu(z: Array) -> None:
    """max(z, 0)."""
    namespace(z).clip(z, 0, None, out=z)


def _triangular(z: Array) -> None:
    """max(1 − |z|, 0)."""
    namespace(z).abs(z, out=z)
    z *= -1
    z += 1
    _relu(z)


def _hard_limit(z: Array) -> None:
    """1 where z ≤ 0, else 0."""
    z[...] = z <= 0


def _sine(z: Array) -> None:
    """sin(z)."""
    namespace(z).sin(z, out=z)


def _multiquadric(z: Array) -> None:
    """√(1 + z²)."""
    z *= z
    z += 1
    namespace(z).sqrt(z, out=z)


@dataclass(frozen=True)
class Activation:
    """An activation and its row of Dudek's Table 1.

    ``slopes`` is the range of the weight a: "signed" is [−A, A], "positive" is [0, A] and "unit"
    is {−1, 1}. ``biases`` is "inside" when z = 0 falls in the input interval, "near" when it may
    fall a margin outside (set by q), and "phase" for [0, 2π]. ``max_slopes`` holds the default
    A for one input, and for several.
    """

    apply: Callable[[Array], None]
    slopes: Literal["signed", "positive", "unit"]
    biases: Literal["inside", "near", "phase"]
    max_slopes: tuple[float, float]


ACTIVATIONS = {
    "sigmoid": Activation(_sigmoid, "signed", "near", (15, 7)),
    "gaussian": Activation(_gaussian, "positive", "inside", (10, 3)),
    "triangular": Activation(_triangular, "positive", "inside", (15, 2)),
    "hard-limit": Activation(_hard_limit, "unit", "inside", (1, 1)),
    "sine": Activation(_sine, "positive", "phase", (50, 5)),
    "tanh": Activation(_tanh, "signed", "near", (7, 3)),
    "relu": Activation(_relu, "signed", "inside", (1, 1)),
    "multiquadric": Activation(_multiquadric, "signed", "inside", (7, 3)),
}

LINEAR = "linear"  # no activation: ELMRegressor's intercept and direct terms
