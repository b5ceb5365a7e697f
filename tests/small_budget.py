"""A tiny `effort`, for tests of behaviour that does not depend on a fit's accuracy."""

from dataclasses import replace

from elmvar.settings import EFFORTS

TINY = replace(
    EFFORTS["quick"],
    search_rows=300,
    neurons=96,
    member_neurons=48,
    width=16,
    training=0.15,
    kernel_rows=400,
    metric_rows=60,
)


def shrink_efforts(monkeypatch):
    """Every level of effort can still fit each kind of term, but with few neurons and steps."""
    for effort in EFFORTS:
        monkeypatch.setitem(EFFORTS, effort, TINY)
