"""Learning more rows, and recalibrating, for every fitted model."""
