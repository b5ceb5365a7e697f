"""Ridge regression from sums over rows: factors, penalties, sketches and updates."""
