"""`ClassicELM`'s model, its fit, and the papers' variance estimators."""
