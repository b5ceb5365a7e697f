"""Where row blocks come from, the passes over them, and tuning."""
