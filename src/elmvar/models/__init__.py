"""The fitted models, and the fits that put their parts together."""
