"""Bases, drawn or learnt on the sample, each with a ridge fit on all rows."""
