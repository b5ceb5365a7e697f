"""Memory and threads: block sizes, refusal of work that cannot fit, and a pool of workers."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from elmvar.runtime.backend import gpu_bytes

BLOCK_BYTES = 2**26
MAX_BLOCK_ROWS = 2**15
MIN_BLOCK_ROWS = 2**6
MAX_GPU_GROWTH = 16  # the host prepares each block, so its memory grows too
_GPU_BYTES_PER_GROWTH = 2**30  # about four times what a block of the host's height takes

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 2**29  # about the most that one thread holds

_lock = threading.Lock()
_limits: list[Any] = []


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
    """The machine's free memory, or the lowest limit on this process's container or job."""
    limits, groups = [int(psutil.virtual_memory().available)], [Path()]
    with suppress(OSError):  # the line for memory in cgroup v1, and the only one in v2
        groups += map(
            Path, re.findall(r":(?:[^:\n]*memory[^:\n]*)?:/(.*)", _OWN_GROUPS.read_text())
        )
    for group in {level for own in groups for level in (own, *own.parents)}:
        for path in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((_GROUPS / path).read_text()))
    return min(limits)


def require_memory(floats: float, work: str, remedy: str) -> None:
    """Raise before ``work`` starts if so many float64 values will not fit."""
    if 8 * floats > BLOCK_BYTES and 8 * floats > (usable := usable_bytes()):
        raise MemoryError(
            f"{work} needs about {8 * floats / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB "
            f"is available. {remedy}"
        )


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)

    return ThreadpoolController()


@cache
def _cores() -> int:
    """Those that the process's affinity, its container and joblib allow."""
    from joblib import cpu_count

    return int(cpu_count())


def default_workers() -> int:
    """Every core, within the limits that threadpoolctl, joblib and the free memory set."""
    if threading.current_thread() is not threading.main_thread():
        return 1  # someone else's pool is sharing out the cores
    blas = _controller().select(user_api="blas").lib_controllers
    # threadpoolctl does not list Apple's Accelerate. Other BLAS libraries read this variable.
    asked = re.findall(r"^\s*[1-9]\d*", os.environ.get("OMP_NUM_THREADS", ""))
    cores = min([_cores(), *([library.num_threads for library in blas] or map(int, asked))])
    return max(min(cores, usable_bytes() // _WORKER_BYTES), 1) if cores > 1 else 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last caller to leave lifts it."""
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limit := _limits.pop():
                limit.restore_original_limits()


def ordered_map(work: Callable[[T], R], tasks: Iterable[T], workers: int) -> Iterator[R]:
    """``map``, on threads, with few results held at once."""
    tasks = iter(tasks)
    first = list(islice(tasks, 2 * (workers > 1)))
    tasks = chain(first, tasks)
    if len(first) < 2:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[R]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
