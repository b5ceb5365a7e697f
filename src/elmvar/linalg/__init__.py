"""Pure functions of arrays: layers, ridge fits, factors and sketches, on the CPU or a GPU."""
