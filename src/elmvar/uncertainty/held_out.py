"""Predictions at rows that a model had not learnt, and their scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.neurons.layer import Rows
from elmvar.runtime.backend import Array
from elmvar.uncertainty.moments import Moments
from elmvar.uncertainty.predictive import Predictive

TAILS = (0.05, 0.95)  # the ends of the 90% interval, by which held-out rows are scored
FEW_ROWS = 20  # independent ones: fewer cannot place even the ends of a 90% interval


@dataclass(frozen=True)
class HeldOut:
    """Predictions for sampled rows by fits that did not see them, on the fitted scale."""

    rows: SampledRows  # y in its own units
    centre: Array
    noise: Array
    variance: Array
    method: str
    shape: Array | None = None  # as in `Moments`

    @staticmethod
    def of(rows: SampledRows, results: Array, method: str) -> "HeldOut":
        return HeldOut(rows, results[0], results[1], results[2], method)

    def take(self, part: Array) -> "HeldOut":
        results = np.array([self.centre, self.noise, self.variance])
        return HeldOut.of(self.rows.take(part), results[:, part], self.method)

    def predictive(self, name: str, ensemble: Any, part: Rows = slice(None)) -> Predictive:
        """Under the calibrated ``ensemble``. All the model's variance counts as bias."""
        known, centre = self.rows.excess_variance, self.centre[part]
        noise = ensemble.inflation * (self.noise + (0 if known is None else known))[part]
        bias = np.maximum(ensemble.inflation * self.variance[part] - noise, 0)
        zero, never = np.zeros(len(centre)), np.zeros(len(centre), dtype=bool)
        moments = Moments(centre, zero, zero, bias, noise, never, never)
        if self.shape is not None:
            moments = replace(moments, shape=self.shape[part])
        return Predictive(name, moments, ensemble.outcome)


def skill(loss: float, reference_loss: float) -> float | None:
    """1 − loss / reference_loss, or None where the reference makes no error to improve on.

    It is 1 for a perfect model, and negative for one that is worse than the reference. R² is the
    skill of the squared error, with the rows' own average as the reference.
    """
    return float(1 - loss / reference_loss) if reference_loss > 0 else None


def interval_scores(y: Array, lower: Array, upper: Array, level: float = 0.9) -> Array:
    """Each row's width, plus 2/(1 − level) times any miss (Winkler, 1972)."""
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.asarray(upper - lower + 2 / (1 - level) * miss)
