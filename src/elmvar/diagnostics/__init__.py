"""The two papers' instruments, for any model: slope functions, flat neurons, simulation studies."""

from elmvar.diagnostics.neurons import SlopeFunctions, flat_share, slope_functions
from elmvar.diagnostics.study import Study, simulation_study

__all__ = ["SlopeFunctions", "Study", "flat_share", "simulation_study", "slope_functions"]
