"""One screen for every batch of rows: codes, gross errors, stray dates and repeated rows."""
