"""A classifier's answer for some rows: probabilities, labels and sets."""

import warnings
from dataclasses import dataclass

import numpy as np

from elmvar.checks import check_probability
from elmvar.linalg.backend import Array
from elmvar.uncertainty.probabilities import Link


@dataclass(frozen=True)
class Classification:
    """All that a classifier says of some rows."""

    probabilities: Array  # (n, K)
    extrapolating: Array  # (n,)
    classes: Array
    link: Link

    @property
    def labels(self) -> Array:
        return np.asarray(self.classes[self.probabilities.argmax(axis=1)])

    def sets(self, level: float) -> Array:
        if (1 - check_probability("level", level)) * (self.link.effective_n + 1) < 1 - 1e-9:
            warnings.warn(
                f"So few independent rows ({self.link.effective_n:.0f}) cannot support level "
                f"{level:g}, so each set holds every class.",
                stacklevel=3,
            )
        return self.link.sets(self.probabilities, level)
