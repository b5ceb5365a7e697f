"""`ELMClassifier`'s model, and its fit."""
