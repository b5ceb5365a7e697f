"""Progress reports, for whoever is listening."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rich.progress import Progress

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


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """A bar in a terminal or a notebook. A log gets one line for each stage."""
    bar, stages = ProgressLine(), [""]

    def log(stage: str, *_: object) -> None:
        if stage != stages[-1]:
            stages.append(stage)
            print(stage, file=sys.stderr)

    shown = bar.show if (wanted and sys.stderr.isatty()) or "ipykernel" in sys.modules else log
    try:
        with reporting(shown if wanted else _listener.get()):
            yield
    finally:
        bar.clear()


class ProgressLine:
    """One line on a terminal that follows the current stage, and vanishes before any message."""

    def __init__(self, patience: float = 0.0) -> None:
        self.patience = patience  # seconds: quicker work shows no bar
        self._progress: Progress | None = None
        self._stage = ""
        self._quiet_since = time.monotonic()

    def show(self, stage: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._quiet_since < self.patience:
            return
        if self._progress is None:
            self._progress, self._stage = _start_progress(), ""
        if stage != self._stage:
            self._stage = stage
            for task in self._progress.task_ids:
                self._progress.remove_task(task)
            self._progress.add_task(stage[:1].upper() + stage[1:], total=total, rows="")
        rows = f"{done:,} rows" if done else ""
        self._progress.update(self._progress.task_ids[0], completed=done, total=total, rows=rows)

    def clear(self) -> None:
        if self._progress is not None:
            self._progress.stop()
        self._progress, self._quiet_since = None, time.monotonic()


def _start_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    progress = Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.fields[rows]}"),
        TimeElapsedColumn(),
        # A notebook redraws a line as a terminal does, and then needs no widgets.
        console=Console(stderr=True, force_terminal=True, force_jupyter=False),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    progress.start()
    return progress
