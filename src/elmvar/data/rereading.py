"""Notice rows that differ from one pass to the next, whatever their order."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from elmvar.data.sources import Chunk

_TOLERANCE = 1e-6  # a query that adds float32 values in parallel repeats only about so closely


def unchanging(pieces: Callable[[], Iterator[Chunk]]) -> Callable[[], Iterator[Chunk]]:
    """``pieces``, with an error at the end of a pass whose Xᵀy is not that of the first pass."""
    first: list[Any] = []

    def checked() -> Iterator[Chunk]:
        products: Any = 0.0
        sizes: Any = 0.0
        for piece in pieces():
            X, y = np.nan_to_num(np.asarray(piece.X, dtype=float)), np.asarray(piece.y, dtype=float)
            products, sizes = products + X.T @ y, sizes + np.abs(X).T @ np.abs(y)
            del X  # or it would stay while the piece is worked on
            yield piece
        if not first:
            first.append(products)
        elif np.any(np.abs(products - first[0]) > _TOLERANCE * sizes):
            raise ValueError(
                "The data is read several times, and its rows or their targets were not the same "
                "each time. If the query shuffles or samples them, give that step a seed."
            )

    return checked
