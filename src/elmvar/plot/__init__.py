"""Pictures of a fitted model. They need matplotlib, from the ``plot`` extra.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from elmvar.plot.explanations import contributions, importances, sensitivity
from elmvar.plot.model import (
    bands,
    basis_functions,
    calibration,
    forecast,
    observed_vs_predicted,
    slope_functions,
    variance_parts,
)

__all__ = [
    "bands",
    "basis_functions",
    "calibration",
    "contributions",
    "forecast",
    "importances",
    "observed_vs_predicted",
    "sensitivity",
    "slope_functions",
    "variance_parts",
]
