"""Dates beyond the training period, in a model that was not told to forecast.

Neurons that see a date fit the weather of the last weeks, and would carry it on without end. So
such a date is taken for one in the record, and what dates did in the record counts as unknown.
"""

from dataclasses import dataclass

import numpy as np

from elmvar.linalg.backend import Array, HostOnly

_SETTLED = 0.01  # of the record's length: by then its last days say little


@dataclass(frozen=True)
class Record(HostOnly):
    first: float
    last: float
    cycle: float  # a year, if the model has seasons, or else 0

    def within(self, days: Array) -> Array:
        """The same day of the nearest year in the record, or else the nearest day."""
        nearest = np.clip(days, self.first, self.last)
        if not self.cycle:
            return np.asarray(nearest)
        beyond = days - nearest
        return np.asarray(nearest + beyond % np.where(beyond > 0, -self.cycle, self.cycle))

    def beyond(self, days: Array) -> Array:
        """How far outside the record, in its own lengths."""
        outside = np.nan_to_num(np.abs(days - np.clip(days, self.first, self.last)))
        return np.asarray(outside / (self.last - self.first))

    def forgotten(self, days: Array) -> Array:
        """From 0 inside the record to 1 soon after it, and slowly on from there."""
        beyond = self.beyond(days)
        return np.asarray(np.log1p(beyond) - np.expm1(-beyond / _SETTLED))
