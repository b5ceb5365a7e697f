"""What a fitted ensemble says about a block of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from elmvar.runtime.backend import Array


@dataclass(frozen=True)
class Moments:
    """Arrays of shape (n,). Variances are on the fitted scale: of log y for a log target."""

    centre: Array
    sampling: Array
    weight: Array
    bias: Array
    noise: Array
    extrapolating: Array
    replaced: Array  # the chosen form went negative, and S1 stands in for it
    # (n, anchors + 2): shifts of the normal scores at `ANCHORS`, and of the two piles' chances.
    # It has no columns where all rows share one shape.
    shape: Array = field(default_factory=lambda: np.zeros((0, 0)))

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.centre):
            object.__setattr__(self, "shape", np.zeros((len(self.centre), 0)))

    def take(self, rows: slice | Array) -> "Moments":
        return Moments(*(getattr(self, part.name)[rows] for part in fields(self)))


@dataclass(frozen=True)
class Loadings:
    """Square roots of covariances between rows, on the fitted scale.

    The true function's covariance is ``model.T @ model + bias.T @ bias``. Both are (k, n), and a
    row's column does not depend on the other rows.
    """

    moments: Moments
    model: Array
    bias: Array
    # (n,) the share of the variance in ``bias`` that is kriging's, and so counts as sampling
    kriged: Array | None = None


@dataclass(frozen=True)
class Correction:
    """What a residual term says at some rows, for a standardised target: arrays (n,)."""

    shift: Array  # added to the centre
    variance: Array  # of the term's true value about that shift
    leverage: Array | float = 0.0  # more such variance, for each unit of noise
    outside: Array | bool = False  # the row is unlike those that the term learnt from
    noise_factor: Array | float = 1.0  # how much noisier than usual the term finds it there
    left: Array | float = 1.0  # the share of the members' variance that it leaves
    # Above 0 where the term answers alone, and has measured its own errors: their noise variance.
    noise: Array | None = None


def ratio(above: Array, below: Array) -> Array:
    """``above / below``, where both may be zero."""
    return np.asarray(above / np.where(below > 0, below, 1))


def join_moments(parts: Sequence[Moments]) -> Moments:
    """The blocks' rows, one after another."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape.shape[1] for part in parts)
    parts = [  # rows with no shape of their own get shifts of zero
        p if p.shape.size else replace(p, shape=np.zeros((len(p.centre), width))) for p in parts
    ]
    names = [field.name for field in fields(Moments)]
    return Moments(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
