"""Pure functions of arrays: hidden layers, ridge fits, variance forms, calibration."""
