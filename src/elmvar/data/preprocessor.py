"""How coded columns and the target become what the terms see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Scaling
from elmvar.data.transform import TargetTransform
from elmvar.runtime.backend import Array, HostOnly

_CONSTANT_SCALE = 1e-6  # the unit of a constant target, as a share of its value


@dataclass(frozen=True)
class Preprocessor(HostOnly):
    """The terms predict the standardised target, (z − ``offset``)/``scale`` for z = forward(y)."""

    scaling: Scaling
    transform: TargetTransform
    offset: float
    scale: float

    @staticmethod
    def of(scaling: Scaling, transform: TargetTransform, rows: SampledRows) -> "Preprocessor":
        y = transform.forward(rows.y)
        offset = float(y[0] + rows.mean(y - y[0]))
        size = float(np.abs(y - offset).max())
        scale = size * float(np.sqrt(rows.mean(((y - offset) / size) ** 2))) if size else 0.0
        scale = scale or _CONSTANT_SCALE * (abs(offset) or 1)
        return Preprocessor(scaling, transform, offset, scale)

    def standardise(self, y: Array) -> Array:
        return np.asarray((self.transform.forward(y) - self.offset) / self.scale)

    def fitted(self, standardised: Array) -> Array:
        """On the fitted scale, that of z."""
        return self.offset + self.scale * standardised

    def to_units(self, standardised: Array) -> Array:
        return self.transform.inverse(self.fitted(standardised))

    def describe(self, labels: tuple[str, ...], also_used: Sequence[int] = ()) -> dict[str, Any]:
        signals, categories = self.scaling.signals, self.scaling.categories
        used = {*also_used, *(s.column for s in signals), *(c.column for c in categories)}
        return {
            "warped_inputs": [labels[signal.column] for signal in signals if signal.width],
            "unused_inputs": [label for index, label in enumerate(labels) if index not in used],
        }

    def known_variance(self, rows: SampledRows) -> Array:
        """What the rows' known measurement errors add to the noise of the standardised target."""
        excess = np.zeros(len(rows)) if rows.excess_variance is None else rows.excess_variance
        return excess / self.scale**2
