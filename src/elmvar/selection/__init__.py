"""Which points to measure next: from a table of candidates, or from a space."""

from elmvar.selection.planning import propose, suggest

__all__ = ["propose", "suggest"]
