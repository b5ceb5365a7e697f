"""A table's columns: their types, their roles, and their match with a fitted model."""
