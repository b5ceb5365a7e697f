"""Sources of blocks for whatever ``fit`` is given: in memory, lazy, streamed or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from elmvar.data import dask
from elmvar.data.columns import as_table
from elmvar.data.dask import ClusterSource, is_dask, shared
from elmvar.data.layout import Layout
from elmvar.data.sources import Batch, Batches, Chunk, LocalSource, Source

_TOLERANCE = 1e-6  # a query that adds float32 values in parallel repeats only about so closely
_PIECE_CELLS = 2**21


def unchanging(pieces: Callable[[], Iterator[Chunk]]) -> Callable[[], Iterator[Chunk]]:
    """``pieces``, with an error at the end of a pass whose Xᵀy is not that of the first pass."""
    first: list[Any] = []

    def checked() -> Iterator[Chunk]:
        products: Any = 0.0
        sizes: Any = 0.0
        for piece in pieces():
            X, y = (np.nan_to_num(np.asarray(part, dtype=float)) for part in (piece.X, piece.y))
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


def open_source(
    given: Batch, numeric_only: bool, workers: int, device: str, known: Layout | None = None
) -> tuple[Source, Layout]:
    """A source of blocks for the arguments of ``fit``. An update gives the ``known`` columns."""
    if is_dask(given.X):
        blocks, layout = dask.training_blocks(given, numeric_only, known)
        return ClusterSource(lambda: iter([blocks]), workers, device), layout
    batches = lazy_batches(given) if is_polars_lazyframe(given.X) else given.X
    if not isinstance(batches, Batches):
        layout = known or Layout.of(given, numeric_only)
        block = layout.block(given)
        return LocalSource(lambda: iter([block]), workers, device, len(block)), layout

    def filled() -> Iterator[Batch]:
        return (batch for batch in batches.open() if len(batch.X))

    if (first := next(filled(), None)) is None:
        raise ValueError("There are no rows to fit.")
    layout = known or Layout.of(first, numeric_only, sniffed=batches is given.X)

    def pieces() -> Iterator[Chunk]:
        first_row = 0
        for batch in filled():
            yield layout.block(batch, first_row)
            first_row += len(batch.X)

    def waves() -> Iterator[list[Any]]:
        blocks = pieces()
        while wave := [shared(block) for block in islice(blocks, batches.cluster_width)]:
            yield wave

    if batches.cluster_width:
        return ClusterSource(waves, workers, device), layout
    # A file's batches wait in a spool, but a query is run again for each pass.
    read = pieces if batches is given.X else unchanging(pieces)
    return LocalSource(read, workers, device), layout


def tables(X: Any) -> Iterator[Any]:
    """``X`` as tables for `Layout.inputs`: one, unless it is lazy."""
    if is_dask(X):
        pieces: Iterable[Any] = (part.compute() for part in dask.parts(X))
    else:
        pieces = _collect(X) if is_polars_lazyframe(X) else [X]
    for piece in pieces:
        if piece is X or len(piece):
            yield as_table(piece)


def _collect(frame: Any) -> Iterator[Any]:
    rows = max(_PIECE_CELLS // max(len(frame.collect_schema()), 1), 1)
    yield from (frame.collect_batches(chunk_size=rows, lazy=True))


def lazy_batches(given: Batch) -> Batches:
    """A polars lazy frame, whose other arguments are lazy frames too or name its columns."""
    import polars as pl

    inputs, frames = given.X.collect_schema().names(), [given.X]
    roles: dict[str, dict[str, str]] = {}
    for role in ("y", "weight", "groups", "y_std", "censored"):
        if (value := getattr(given, role)) is None:
            continue
        if is_polars_lazyframe(value):
            roles[role] = {f"\0{role} {name}": name for name in value.collect_schema().names()}
            frames.append(value.rename({name: alias for alias, name in roles[role].items()}))
            continue
        names = [value] if isinstance(value, str) else value
        if not (isinstance(names, list | tuple) and all(name in inputs for name in names)):
            argument = "sample_weight" if role == "weight" else role
            raise ValueError(
                f"With a lazy frame as X, {argument} must be a lazy frame too, or name columns of "
                f"X: {', '.join(inputs[:20])}."
            )
        roles[role] = {name: name for name in names}
        inputs = [name for name in inputs if name not in names]
    if len(frames) > 1:
        lengths = [frame.select(pl.len()).collect().item() for frame in frames]
        if len(set(lengths)) > 1:
            raise ValueError(f"The lazy frames have {lengths} rows. They must match.")
    joined = pl.concat(frames, how="horizontal")

    def batches() -> Iterator[Batch]:
        for piece in _collect(joined):
            parts = {role: piece[list(named)].rename(named) for role, named in roles.items()}
            flat = {role: p.to_series() if p.width == 1 else p for role, p in parts.items()}
            yield Batch(piece[inputs], flat.pop("y", None), **flat)

    return Batches(batches)
