"""Pictures of a fitted model. They need matplotlib, from the ``plot`` extra.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from elmvar.plot.explanations import contributions, importances, sensitivity
from elmvar.plot.fit import bands, variance_parts
from elmvar.plot.held_out import calibration, observed_vs_predicted
from elmvar.plot.neurons import basis_functions, slope_functions

__all__ = [
    "bands",
    "basis_functions",
    "calibration",
    "contributions",
    "importances",
    "observed_vs_predicted",
    "sensitivity",
    "slope_functions",
    "variance_parts",
]
