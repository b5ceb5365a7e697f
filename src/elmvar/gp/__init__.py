"""Gaussian processes: kernels, posteriors, and hyperparameters by likelihood."""
