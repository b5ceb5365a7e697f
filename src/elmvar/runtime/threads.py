"""Threads. Each runs whole tasks on one BLAS thread, so activations run in parallel too."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from elmvar.runtime.memory import usable_bytes

T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 2**29  # about the most that one thread holds

_lock = threading.Lock()
_limits: list[Any] = []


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
    cores = min([_cores(), *(library.num_threads for library in blas)])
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
