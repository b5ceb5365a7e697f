"""Whether to believe a model: scores, findings in plain words, and the report."""
