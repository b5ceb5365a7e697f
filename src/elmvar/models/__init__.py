"""The four fitted models, each in a folder with its fit."""
