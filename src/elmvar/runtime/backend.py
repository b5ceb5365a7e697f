"""The few operations that differ between NumPy arrays and PyTorch tensors.

The heavy algebra is written once, with operators and ``namespace(array)``, and runs on whichever
kind of array it is handed. Small factorisations always run on the host.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from elmvar.checks import require

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")

HOST = "cpu"
HOST_TENSORS = "torch-cpu"  # the GPU's code path without a GPU, for tests
_HOST_TYPES = (np.ndarray, np.generic)
_CACHED_VALUES = 2**16
_TRIANGLE_ROWS = 96


class HostOnly:
    """Marks a record whose arrays stay on the host when its owner moves to a device."""


def namespace(array: Array) -> Any:
    """The module, ``numpy`` or ``torch``, whose functions apply to ``array``."""
    return np if isinstance(array, _HOST_TYPES) else sys.modules["torch"]


def zeros(shape: tuple[int, ...], like: Array, dtype: Any = None) -> Array:
    """Zeros on the device of ``like``, and of its dtype unless another is given."""
    made: Array = namespace(like).zeros(shape, dtype=dtype or like.dtype, device=like.device)
    return made


def cast(array: Array, dtype: Any) -> Array:
    """``array`` with the given dtype; no copy if it has it already."""
    if array.dtype == dtype:
        return array
    converted: Array = namespace(array).asarray(array, dtype=dtype)
    return converted


def tiles(count: int, values_each: int, like: Array) -> list[slice]:
    """Runs of ``count`` items that stay in cache for several sweeps. A GPU takes them all."""
    if count * values_each <= _CACHED_VALUES or namespace(like) is not np:
        return [slice(0, count)]
    step = max(_CACHED_VALUES // values_each, 1)
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def empty(shape: tuple[int, ...], like: Array) -> Array:
    made: Array = namespace(like).empty(shape, dtype=like.dtype, device=like.device)
    return made


def column_dots(left: Array, right: Array) -> Array:
    """The dot product of each pair of columns: (k, n), (k, n) -> (n,)."""
    dots: Array = namespace(left).einsum("kn,kn->n", left, right)
    return dots


def triangular_bands(lower: Array, values: Array) -> Iterator[Array]:
    """Runs of a triangle's rows without their zeros, to multiply the first rows of ``values``."""
    for first in range(0, len(lower), _TRIANGLE_ROWS):
        last = first + _TRIANGLE_ROWS
        yield cast(lower[first:last, :last], values.dtype)


def triangular_norms(lower: Array, values: Array) -> Array:
    """‖Lv‖² for each column v, without the products with L's zeros: (r, r), (r, n) -> (n,)."""
    parts = (band @ values[: band.shape[1]] for band in triangular_bands(lower, values))
    return reduce(add, (column_dots(part, part) for part in parts))


def triangular_factor(tall: Array) -> Array:
    """R of a QR factorisation: (n, p) -> (min(n, p), p). ``tall`` may be overwritten."""
    if not isinstance(tall, np.ndarray):
        factor: Array = namespace(tall).linalg.qr(tall, mode="r")[1]
        return factor
    # Unlike geqrt, SciPy's geqrf lets other threads run.
    packed = lapack.dgeqrf(tall, lwork=64 * tall.shape[1], overwrite_a=True)[0]
    return np.asarray(np.triu(packed[: min(tall.shape)]))


def check_device(device: object) -> None:
    """Raise unless the passes can run on ``device``."""
    if device == HOST:
        return
    if not isinstance(device, str) or device.partition(":")[0] not in ("cuda", HOST_TENSORS):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    torch = require("torch", "gpu")
    index = device.partition(":")[2] or "0"
    if device != HOST_TENSORS and not (index.isdigit() and int(index) < torch.cuda.device_count()):
        raise ValueError(f"PyTorch finds no GPU for device={device!r}. Use device='cpu'.")


def gpu_bytes(device: str) -> int:
    """The size of the device's own memory: zero if it has none."""
    if not device.startswith("cuda"):
        return 0
    return int(require("torch", "gpu").cuda.get_device_properties(device).total_memory)


@contextmanager
def explaining_a_full_gpu() -> Iterator[None]:
    """Turn PyTorch's error into a ``MemoryError`` that names the remedy."""
    try:
        yield
    except RuntimeError as error:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        raise MemoryError(
            "The GPU ran out of memory. Stop other work on it, lower n_jobs (or Dask's threads), "
            "or use device='cpu'."
        ) from error


def to_device(tree: T, device: str) -> T:
    """A copy of nested dataclasses, tuples and lists with every array on ``device``."""
    if device == HOST:
        return tree
    torch = require("torch", "gpu")
    place = HOST if device == HOST_TENSORS else device
    return _map_leaves(
        tree,
        lambda leaf: (
            torch.as_tensor(leaf.copy(), device=place) if isinstance(leaf, np.ndarray) else leaf
        ),
    )


def to_host(tree: T) -> T:
    """The inverse of `to_device`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return tree
    return _map_leaves(tree, lambda leaf: leaf.cpu().numpy() if torch.is_tensor(leaf) else leaf)


def beside(array: Array, like: Array) -> Array:
    """The host ``array`` on the device of ``like``."""
    placed: Array = namespace(like).asarray(array, device=like.device)
    return placed


def _map_leaves(tree: T, change: Callable[[Any], Any]) -> T:
    mapped: Any
    if isinstance(tree, HostOnly):
        mapped = tree
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        fields = (field.name for field in dataclasses.fields(tree))
        mapped = type(tree)(**{name: _map_leaves(getattr(tree, name), change) for name in fields})
    elif isinstance(tree, tuple | list):
        mapped = type(tree)(_map_leaves(item, change) for item in tree)
    else:
        mapped = change(tree)
    result: T = mapped
    return result
