"""Splitters, which say what is held out together. Tuning, blending and calibration ask them."""
