"""`ELMRegressor`'s model of a noisy target, and its fit."""
