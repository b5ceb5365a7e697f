"""Which points to measure next."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_count
from elmvar.data.columns import TEXT
from elmvar.estimators.across_rows import known_length, loadings_by_block
from elmvar.estimators.base import Estimator, join_moments
from elmvar.explanation.importance import total_effects
from elmvar.linalg.backend import Array, column_dots
from elmvar.linalg.design import Cover, Doubt, Forecast
from elmvar.linalg.hashing import mix, random_signs, row_hashes
from elmvar.linalg.memory import require_memory
from elmvar.models.blend import BlendedEnsemble
from elmvar.progress import report
from elmvar.uncertainty.moments import Loadings

__all__ = ["suggest"]

MAX_RUNS = 2000  # suggested and pending together

_CELLS = 512  # into which the region is divided
_TAPER = 0.5  # the reach of correlations, as a share of the radius of a four-point cover
_PROBE_ROWS = 256
_CLEAR_EFFECT = 0.4  # an input with this share of the largest effect counts in full
_LEAST_RELEVANCE = 0.15  # an input that seems idle may only have been sampled too thinly
_MAX_DIMENSIONS = 64
_LABEL_DIMENSIONS = 16


def suggest(model: Estimator, candidates: Any, n: int, pending: Any = None) -> Array:
    """Positions in ``candidates`` of the ``n`` rows to measure next, the most useful first.

    Each pick is the one that would most reduce the model and bias variance over the region that
    the candidates span, given the earlier picks. A dense cluster of candidates counts only for
    the room that it takes up, and several targets count equally.

    Parameters
    ----------
    model : a fitted `ELMRegressor` or `ClassicELM`.
    candidates : rows that could be measured, with the model's columns. Those with a blank where
        training had none are passed over, with a warning, if there are enough others.
    n : how many to pick. No two picks are alike, and none is pending.
    pending : rows that are being measured already, and that the model has not seen.

    Examples
    --------
    >>> from elmvar import ELMRegressor
    >>> X = np.r_[0:2:0.05, 4:6:0.05][:, None]
    >>> model = ELMRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
    >>> suggest(model, [[1.0], [3.0], [5.0]], 1).tolist()
    [1]
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be an ELMRegressor or ClassicELM, not {type(model).__name__}.")
    check_is_fitted(model)
    n = check_count("n", n)
    rows = _coded(model, candidates, "candidates")
    idle = pending is None or known_length(pending) == 0
    if not idle and _are_positions(pending):
        raise ValueError(
            "pending takes a table of rows, not their positions. Pass those rows of the "
            "candidates, as in candidates[picks]."
        )
    running = rows[:0] if idle else _coded(model, pending, "pending")
    n_runs = check_runs(n + len(running))
    positions = _complete(model, rows, _available(rows, running, n), n)
    rows = rows[positions]
    points, running_points = np.split(_embed(model, rows, running), [len(rows)])

    # Two candidates from each cell may be picked, and one of them stands for the cell.
    cover = Cover.of(points, max(_CELLS, 2 * n))
    members = cover.members()
    shortlist = np.concatenate([members, np.setdiff1d(cover.landmarks, members)])
    places = np.vstack([points[shortlist], running_points]) / (_TAPER * cover.radius(4) or 1)
    require_memory(
        len(places) * (len(model._ensembles) * (len(members) + n_runs) + 4 * len(members)),
        f"Planning {n_runs:,} runs",
        "Ask for fewer at a time.",
    )
    blocks = loadings_by_block(model, [rows[shortlist], running])
    forecasts = [
        _forecast(own, ensemble.outcome.log, places, cover.shares(points), n_runs)
        for own, ensemble in zip(zip(*blocks, strict=True), model._ensembles, strict=True)
    ]
    picks = _choose(forecasts, range(len(shortlist), len(places)), n)
    return np.asarray(positions[shortlist[picks]])


def check_runs(n_runs: int) -> int:
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"At most {MAX_RUNS:,} runs can be planned at once, pending ones included, and this "
            f"is {n_runs:,}. Measure some, fit again, and ask for the rest."
        )
    return n_runs


def _are_positions(pending: Any) -> bool:
    """As `suggest` returns them. The usual advice, to reshape, would make inputs of them."""
    flat = isinstance(pending, list | tuple) or getattr(pending, "ndim", 0) == 1
    return flat and all(isinstance(item, int | np.integer) for item in pending)


def _coded(model: Estimator, table: Any, name: str) -> Array:
    try:
        return np.concatenate(list(model._coded(table)), dtype=float)
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None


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


def _complete(model: Estimator, rows: Array, positions: Array, n: int) -> Array:
    """Without the rows that lack an input: the model doubts them most, and learns least there."""
    ensemble = model._ensembles[0]
    if not isinstance(ensemble, BlendedEnsemble):
        return positions
    signals, categories = ensemble.scaling.signals, ensemble.scaling.categories
    filled = [signal.column for signal in signals if not signal.gaps]
    filled += [c.column for c in categories if -1 not in c.levels and -1 not in c.rare]
    lacking = np.asarray(np.isnan(rows)[:, filled].any(axis=1))
    kept = positions[~lacking[positions]]
    if not n <= len(kept) < len(positions):
        return positions
    warnings.warn(
        f"Passed over {lacking.sum():,} of the {len(rows):,} candidates, for a blank in an input "
        "that had none in training.",
        stacklevel=3,
    )
    return np.asarray(kept)


def _embed(model: Estimator, rows: Array, running: Array) -> Array:
    """Both sets of rows as points, whose distances count each input by how much it matters."""
    weights = _relevance(model, rows)
    return _points(np.vstack([rows, running]), model._layout.kinds, weights, len(rows))


def _points(rows: Array, kinds: Sequence[str], weights: Array, n_spanning: int) -> Array:
    """Each column is made about as wide as its weight, over the first ``n_spanning`` rows."""
    parts = []
    for column, kind, weight in zip(rows.T, kinds, weights, strict=True):
        if kind == TEXT:  # any two labels are about half a column's width apart
            signs = random_signs(row_hashes(column[:, None]), 64)[:, :_LABEL_DIMENSIONS]
            parts.append(weight * signs / (2 * np.sqrt(2 * _LABEL_DIMENSIONS)))
            continue
        low, high = np.fmin.reduce(column[:n_spanning]), np.fmax.reduce(column[:n_spanning])
        scaled = (column - low) / (high - low or 1)
        gaps = np.isnan(scaled)
        parts.append(weight * np.where(gaps, 0.5, scaled))
        if gaps.any():
            parts.append(weight * gaps / 2)
    points = np.column_stack(parts)
    if points.shape[1] <= _MAX_DIMENSIONS:
        return points
    # A random projection keeps distances, roughly.
    keys = mix(np.arange(points.shape[1], dtype=np.uint64))
    return np.asarray(points @ random_signs(keys, _MAX_DIMENSIONS))


def _relevance(model: Estimator, rows: Array) -> Array:
    """From how far the predictions move when an input takes another row's value: (d,), to 1."""
    pool, weights = rows[: 16 * _PROBE_ROWS], np.ones(rows.shape[1])
    cover = Cover.of(_points(pool, model._layout.kinds, weights, len(pool)), _PROBE_ROWS)
    moves = np.sqrt(total_effects(model, pool[cover.members()], _PROBE_ROWS)).T
    largest = moves.max(axis=1, keepdims=True)
    relative = (moves / np.where(largest > 0, largest, 1)).max(axis=0)
    return np.asarray(np.clip(relative / _CLEAR_EFFECT, _LEAST_RELEVANCE, 1))


def _forecast(
    blocks: Sequence[Loadings], log: bool, places: Array, shares: Array, n_runs: int
) -> Forecast:
    """For one target. The first places stand for the region's cells, which have ``shares``."""
    root = np.block([[block.model for block in blocks], [block.bias for block in blocks]])
    # A trace of doubt everywhere keeps the picks apart where the model sees none.
    trace = 1e-3 * np.sqrt(np.median(column_dots(root, root))) or 1.0
    root = np.vstack([root, np.full(len(places), trace)])
    if log:  # an error in log y matters in proportion to y
        centre = join_moments([block.moments for block in blocks]).centre[: len(shares)]
        shares = shares * np.exp(2 * (centre - centre.max()))
    return Forecast(Doubt(places, root), shares, n_runs)


def _choose(forecasts: Sequence[Forecast], running: range, n: int) -> list[int]:
    """``n`` places, one after another, once those in ``running`` are measured."""
    taken: list[int] = []
    for turn in range(len(running) + n):
        if turn < len(running):
            taken.append(running[turn])
        else:
            gains = np.sum([forecast.gains() for forecast in forecasts], axis=0)
            gains[taken] = -np.inf
            taken.append(int(np.argmax(gains)))
        for forecast in forecasts:
            forecast.measure(taken[-1])
        report("Choosing", turn + 1, len(running) + n)
    return taken[len(running) :]
