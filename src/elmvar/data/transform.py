"""A scale for kriging a skewed target that the log does not suit, such as one with zeros."""

from dataclasses import dataclass

import numpy as np

from elmvar.runtime.backend import Array, HostOnly


@dataclass(frozen=True)
class ShiftedLog(HostOnly):
    """z = w·log(1 + (y − least)/w), and straight below ``least``. A large w leaves y as it is."""

    least: float
    width: float
    most: float  # the highest z in training. Beyond it the way back is straight too

    @staticmethod
    def of(y: Array, share: float) -> "ShiftedLog":
        """With a width that is ``share`` of the mean's height above the least value."""
        least = float(y.min())
        width = share * float(y.mean() - least)
        return ShiftedLog(least, width, width * float(np.log1p((y.max() - least) / width)))

    def apply(self, y: Array) -> Array:
        above = y - self.least
        return np.asarray(self.width * np.log1p(above.clip(0) / self.width) + np.minimum(above, 0))

    def slope(self, z: Array) -> Array:
        """dy/dz, over its value halfway up."""
        return np.asarray(np.exp((np.clip(z, 0, self.most) - self.most / 2) / self.width))

    def smearing(self, y: Array, predicted: Array, weight: Array, effective_n: float) -> float:
        """The shift of z that frees held-out means of any bias that chance does not explain.

        `mean` takes z for normal, which a pile of zeros with a few large values is not.
        """
        errors, shares = y - predicted, weight / weight.sum()
        bias, chance = float(shares @ errors), float(shares @ errors**2) / effective_n
        bias *= 1 - chance / max(bias**2, chance, 1e-300)
        height = float(shares @ predicted.clip(self.least)) - self.least + self.width
        return self.width * float(np.log1p(bias / height))

    def mean(self, z: Array, variance: Array | float) -> Array:
        """The mean of y, if z is normal with that variance."""
        raised = z + variance / (2 * self.width)
        inside = np.clip(raised, 0, self.most)
        growth = np.exp(inside / self.width)
        return np.asarray(self.least + self.width * (growth - 1) + growth * (raised - inside))
