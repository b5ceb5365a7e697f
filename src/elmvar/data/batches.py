"""Training data that arrives in pieces, and is read again for each pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Batch:
    """Some rows, in any form that ``fit`` accepts."""

    X: Any
    y: Any
    weight: Any = None
    groups: Any = None
    y_std: Any = None
    censored: Any = None


@dataclass(frozen=True)
class Batches:
    """Given to ``fit`` in place of X. ``open`` starts again from the first row."""

    open: Callable[[], Iterator[Batch]]
    cluster_width: int = 0  # if set, so many batches at a time go to the active Dask client
