"""The model of exact runs, for ``noise="none"``, and its fit."""
