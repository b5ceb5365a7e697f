"""Transforms of the target: a model is fitted to z = forward(y), and answers in y's own units."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from elmvar.runtime.backend import Array, HostOnly

_MAX_EXPONENT = 150.0  # keeps a log target's values and variances finite far from the data
_HEADROOM = 1.5  # an exponential is followed to about 4.5 times the highest run


def bounded_exp(exponent: Array) -> Array:
    return np.asarray(np.exp(np.minimum(exponent, _MAX_EXPONENT)))


@dataclass(frozen=True)
class TargetTransform(HostOnly):
    """The identity, z = y. A subclass gives `forward`, `inverse`, `slope` and `mean`."""

    name: ClassVar[str | None] = None  # as ``target_transform`` spells it
    floor: ClassVar[float] = -np.inf  # y must lie above it

    def forward(self, y: Array) -> Array:
        return y

    def inverse(self, z: Array) -> Array:
        return z

    def slope(self, z: Array) -> Array:
        """|dy/dz|."""
        return np.ones_like(z)

    def mean(self, z: Array, variance: Array | float) -> Array:
        """E[y], where z is normal with that mean and variance."""
        return self.inverse(z)

    def shifted(self, y: Array, step: Array) -> Array:
        """y, moved by ``step`` on the scale of z."""
        return self.inverse(self.forward(y) + step)

    def error_variance(self, y: Array, y_std: Array) -> Array:
        """The variance on the scale of z of a measurement y ± ``y_std``, by the delta method."""
        return np.asarray((y_std / self.slope(self.forward(y))) ** 2)

    def of_blend(self) -> "TargetTransform":
        """The transform that the blend and the errors' distribution are fitted under."""
        return self


@dataclass(frozen=True)
class Log(TargetTransform):
    """z = log y, which is −∞ for any y that is not positive."""

    name = "log"
    floor = 0.0

    def forward(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.maximum(y, 0)))

    def inverse(self, z: Array) -> Array:
        return bounded_exp(z)

    def slope(self, z: Array) -> Array:
        return bounded_exp(z)

    def mean(self, z: Array, variance: Array | float) -> Array:
        return bounded_exp(z + variance / 2)

    def error_variance(self, y: Array, y_std: Array) -> Array:
        """log(1 + (``y_std``/y)²), which is exact for a log-normal error."""
        return np.asarray(np.log1p((y_std / y) ** 2))


IDENTITY, LOG = TargetTransform(), Log()


@dataclass(frozen=True)
class ShiftedLog(TargetTransform):
    """z = w·log(1 + (y − least)/w), and straight below ``least``. A large w leaves y as it is.

    A skewed field that the log does not suit, such as one with zeros, is kriged on this scale.
    """

    least: float
    width: float
    most: float  # the highest z in training. Beyond it the inverse is straight too

    @staticmethod
    def of(y: Array, share: float) -> "ShiftedLog":
        """With a width that is ``share`` of the mean's height above the least value."""
        least = float(y.min())
        width = share * float(y.mean() - least)
        return ShiftedLog(least, width, width * float(np.log1p((y.max() - least) / width)))

    def forward(self, y: Array) -> Array:
        above = y - self.least
        return np.asarray(self.width * np.log1p(above.clip(0) / self.width) + np.minimum(above, 0))

    def inverse(self, z: Array) -> Array:
        inside = np.clip(z, 0, self.most)
        growth = np.exp(inside / self.width)
        return np.asarray(self.least + self.width * (growth - 1) + growth * (z - inside))

    def slope(self, z: Array) -> Array:
        return np.asarray(np.exp(np.clip(z, 0, self.most) / self.width))

    def mean(self, z: Array, variance: Array | float) -> Array:
        return self.inverse(z + variance / (2 * self.width))

    def of_blend(self) -> TargetTransform:
        return IDENTITY

    def standardised(self, offset: float, scale: float) -> "ShiftedLog":
        """The same curve, for (y − ``offset``)/``scale``."""
        return ShiftedLog((self.least - offset) / scale, self.width / scale, self.most / scale)


@dataclass(frozen=True)
class SignedLog(TargetTransform):
    """z = sign·(y − origin), or its logarithm, which draws in either tail of exact runs."""

    origin: float
    sign: float
    log: bool
    top: float  # the inverse goes on straight beyond this z, so that it cannot explode

    @staticmethod
    def of(y: Array, origin: float, sign: float = 1.0, log: bool = False) -> "SignedLog":
        highest = float(SignedLog(origin, sign, log, 0.0).forward(y).max())
        return SignedLog(origin, sign, log, highest + _HEADROOM)

    def forward(self, y: Array) -> Array:
        shifted = self.sign * (y - self.origin)
        return np.asarray(np.log(shifted) if self.log else shifted)

    def inverse(self, z: Array) -> Array:
        shifted = self.slope(z) * (1 + np.maximum(z - self.top, 0)) if self.log else z
        return np.asarray(self.origin + self.sign * shifted)

    def slope(self, z: Array) -> Array:
        return np.asarray(np.exp(np.minimum(z, self.top)) if self.log else np.ones_like(z))
