"""Progress reports, for whoever is listening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Callback: TypeAlias = Callable[[str, int, int | None], None]

_listener: ContextVar[Callback | None] = ContextVar("elmvar progress", default=None)


@contextmanager
def reporting(callback: Callback | None) -> Iterator[None]:
    """Call ``callback(stage, done, total)`` as the work inside the block advances."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int, total: int | None) -> None:
    if callback := _listener.get():
        callback(stage, done, total)
