"""Which points to measure next."""

from typing import Any

import numpy as np

from elmvar.core.backend import Array
from elmvar.core.checks import check_count
from elmvar.core.design import Cover, Doubt, Forecast
from elmvar.core.hashing import mix, random_signs, row_hashes
from elmvar.engine.progress import report
from elmvar.estimators.across_rows import loadings_by_block
from elmvar.estimators.base import Estimator
from elmvar.estimators.columns import TEXT
from elmvar.prediction import _Target

__all__ = ["suggest"]

MAX_RUNS = 2000  # suggested and pending together

_CELLS = 768
_PROBE_ROWS = 256
_PROBE_CELLS = 2**24
_LEAST_RELEVANCE = 0.15
_POWER = 0.5
_TAPER = 1.0
_NOISE = 1.0
_UNITS = True
_MAX_DIMENSIONS = 64
_LABEL_DIMENSIONS = 16


def suggest(model: Estimator, candidates: Any, n: int, pending: Any = None) -> Array:
    """Positions in ``candidates`` of the ``n`` rows to measure next, the most useful first."""
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be an ELMRegressor or ClassicELM, not {type(model).__name__}.")
    n = check_count("n", n)
    rows = _coded(model, candidates)
    running = rows[:0] if _is_empty(pending) else _coded(model, pending)
    check_runs(n + len(running))
    positions = _available(rows, running, n)
    rows = np.vstack([running, rows[positions]])
    points = _embed(model, rows, len(running))

    free = points[len(running) :]
    cover = Cover.of(free, max(_CELLS, 2 * n))
    shortlist, where = np.unique([cover.members(), cover.landmarks], return_inverse=True)
    references = len(running) + where.reshape(2, -1)[0]
    kept = np.concatenate([np.arange(len(running)), len(running) + shortlist])
    length = _TAPER * cover.radius(4) or 1.0
    shares = cover.shares(free)
    forecasts = [
        Forecast(doubt, references, shares * slope[references] ** 2, n + len(running))
        for doubt, slope in _doubts(model, rows[kept], points[kept] / length)
    ]
    picks = _choose(forecasts, len(running), n)
    return np.asarray(positions[shortlist[picks - len(running)]])


def check_runs(n_runs: int) -> None:
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"At most {MAX_RUNS:,} runs can be planned at once, pending ones included, and this "
            f"is {n_runs:,}. Measure some, fit again, and ask for the rest."
        )


def _is_empty(table: Any) -> bool:
    return table is None or (hasattr(table, "__len__") and not len(table))


def _coded(model: Estimator, table: Any) -> Array:
    return np.concatenate(list(model._coded(table)), dtype=float)


def _available(rows: Array, running: Array, n: int) -> Array:
    """Positions of the distinct rows that are not pending, shuffled by what they hold."""
    hashes, positions = np.unique(row_hashes(rows), return_index=True)
    positions = positions[~np.isin(hashes, row_hashes(running))]
    if len(positions) < n:
        which = " that are not pending" * bool(len(running))
        raise ValueError(
            f"Cannot suggest {n:,} from {len(positions):,} distinct candidates{which}. "
            "Ask for fewer, or give more candidates."
        )
    return np.asarray(positions)


def _embed(model: Estimator, rows: Array, n_running: int) -> Array:
    """Coded rows as points whose distances count each column by how much it matters."""
    parts = []
    relevance = _relevance(model, rows[n_running:])
    for column, kind, weight in zip(rows.T, model._layout.kinds, relevance, strict=True):
        parts.append(weight * _coordinates(column, kind, n_running))
    points = np.hstack(parts)
    if points.shape[1] > _MAX_DIMENSIONS:  # a random projection keeps distances, roughly
        keys = mix(np.arange(points.shape[1], dtype=np.uint64))
        points = points @ random_signs(keys, _MAX_DIMENSIONS)
    return points


def _coordinates(column: Array, kind: str, n_running: int) -> Array:
    """One column as (n, ·), about 1 wide over the candidates. Labels are all as far apart."""
    if kind == TEXT:
        signs = random_signs(row_hashes(column[:, None]), 64)[:, :_LABEL_DIMENSIONS]
        return np.asarray(signs / (2 * np.sqrt(2 * _LABEL_DIMENSIONS)))
    low, high = np.fmin.reduce(column[n_running:]), np.fmax.reduce(column[n_running:])
    scaled = (column - low) / (high - low or 1)
    gaps = np.isnan(scaled)
    return np.column_stack([np.where(gaps, 0.5, scaled), *([gaps / 2] if gaps.any() else [])])


def _relevance(model: Estimator, rows: Array) -> Array:
    """How far the predictions move when each column takes another row's value, at most 1."""
    n_columns = rows.shape[1]
    size = int(np.clip(_PROBE_CELLS // n_columns**2, 2, _PROBE_ROWS))
    pool = rows[: 16 * size]
    plain = np.hstack(
        [_coordinates(c, k, 0) for c, k in zip(pool.T, model._layout.kinds, strict=True)]
    )
    probes = pool[np.sort(Cover.of(plain, size).members())]

    def swapped(column: int) -> Array:
        changed = probes.copy()
        changed[:, column] = np.roll(probes[:, column], 1)
        return changed

    def means(pieces: Any) -> Array:
        blocks = model._map_coded(pieces, lambda ensemble, block: ensemble.mean(block))
        return np.hstack([np.array(block) for block in blocks])

    before, after = means(iter([probes])), means(map(swapped, range(n_columns)))
    moves = np.abs(after.reshape(len(before), n_columns, -1) - before[:, None]).mean(axis=2)
    largest = moves.max(axis=1, keepdims=True)
    relative = (moves / np.where(largest > 0, largest, 1)).max(axis=0)
    return np.asarray(np.maximum(relative**_POWER, _LEAST_RELEVANCE))


def _doubts(model: Estimator, rows: Array, points: Array) -> list[tuple[Doubt, Array]]:
    found = []
    targets = zip(*loadings_by_block(model, [rows]), strict=True)
    for blocks, ensemble in zip(targets, model._ensembles, strict=True):
        loadings = np.block([[b.model for b in blocks], [b.bias for b in blocks]])
        noise = np.concatenate([b.moments.noise for b in blocks])
        slope = np.ones(len(rows))
        if ensemble.outcome.log and _UNITS:
            slope = np.concatenate(
                [_Target("", b.moments, ensemble.outcome).values()[0] for b in blocks]
            )
        found.append((Doubt(points, loadings, _NOISE * noise), slope))
    return found


def _choose(forecasts: list[Forecast], n_running: int, n: int) -> Array:
    """One point after another. The first ``n_running`` points are being measured already."""
    picks: list[int] = []
    for turn in range(n_running + n):
        pick = turn
        if turn >= n_running:
            gains = np.sum([forecast.gains() for forecast in forecasts], axis=0)
            gains[picks] = -np.inf
            pick = int(np.argmax(gains))
        picks.append(pick)
        for forecast in forecasts:
            forecast.measure(pick)
        report("Choosing", turn + 1, n_running + n)
    return np.array(picks[n_running:])
