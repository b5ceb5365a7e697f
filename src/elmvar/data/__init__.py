"""Chunks of rows, their sources, column kinds, preprocessing and the survey."""
