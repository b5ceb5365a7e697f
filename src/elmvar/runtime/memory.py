"""Block sizes, and refusal of work that cannot fit in memory."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from elmvar.runtime.backend import gpu_bytes

BLOCK_BYTES = 2**26
MAX_BLOCK_ROWS = 2**15
MIN_BLOCK_ROWS = 2**6
MAX_GPU_GROWTH = 16  # the host prepares each block, so its memory grows too
_GPU_BYTES_PER_GROWTH = 2**30  # about four times what a block of the host's height takes

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def block_rows(floats_per_row: int, at_most: int = MAX_BLOCK_ROWS) -> int:
    """Rows per block, for work that holds so many float64 values for each row."""
    fitting = max(BLOCK_BYTES // (8 * max(floats_per_row, 1)), MIN_BLOCK_ROWS)
    return min(fitting, at_most, MAX_BLOCK_ROWS)


def rows_on(device: str, rows: int, workers: int) -> int:
    """Rows per block where the host would take ``rows``. A GPU idles on such short blocks."""
    if threading.current_thread() is not threading.main_thread():
        # In someone else's pool, such as Dask's, every core may be sharing the card.
        workers = max(workers, os.cpu_count() or 1)
    room = gpu_bytes(device) // (workers * _GPU_BYTES_PER_GROWTH)
    return rows * min(max(room, 1), MAX_GPU_GROWTH)


def usable_bytes() -> int:
    """The machine's free memory, or its container's limit if that is lower."""
    limits = [int(psutil.virtual_memory().available)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(floats: float, work: str, remedy: str) -> None:
    """Raise before ``work`` starts if so many float64 values will not fit."""
    if 8 * floats > BLOCK_BYTES and 8 * floats > (usable := usable_bytes()):
        raise MemoryError(
            f"{work} needs about {8 * floats / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB "
            f"is available. {remedy}"
        )
