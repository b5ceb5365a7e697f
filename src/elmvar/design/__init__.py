"""Design of experiments: which points to measure or run next."""
