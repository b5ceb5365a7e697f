"""Search a space for the runs with the most expected improvement. Points lie in the unit cube."""

import numpy as np
from scipy.spatial import KDTree

from elmvar.data.space import Levels, Range, Space
from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import row_hashes
from elmvar.progress import report
from elmvar.selection.goal import Goal
from elmvar.selection.optimising import Batch

_BEST_RUNS = 4  # a narrow peak of improvement lies beside a good run, where no even sample lands
_NEAR_POINTS = 256
_NEAR_STEPS = (0.003, 0.3)  # their distances from those runs, as shares of each range
_POLISHED_PICKS = 16  # later picks of a batch gain little from more than the sample
_STARTS = 4
_APART = 0.15  # between starts, in some input, so that they climb different peaks
_CLOSE = 0.01  # in every input
_DECIMALS = 6  # a model of exact runs takes nearer points for one
_STEPS = 3  # they reach over nine tenths of the improvement that six do
_FIRST_REACH, _LEAST_REACH = 0.1, 1e-3  # the variance is not accurate enough for less
_NUDGE = 0.05  # of the reach, for the finite differences


def search(
    goal: Goal, space: Space, sample: Array, running: Array, n: int, rng: np.random.Generator
) -> Array:
    """``n`` points (n, d), given an even ``sample`` of at least so many that may be run."""
    batch = Batch(goal, space.coded(sample), running, n)
    used = np.vstack([running, goal.exact_runs()[0]])
    unit = np.vstack([sample, _around(_unit(space, batch.known[:_BEST_RUNS]), space, rng)])
    unit = unit[fresh(space.coded(unit), used)]
    pool, picks = batch.options(space.coded(unit)), []
    for turn in range(min(n, _POLISHED_PICKS)):
        scores = batch.scores(pool)
        climbed = _climb(batch, space, _starts(unit, scores))
        climbed = climbed[fresh(space.coded(climbed), np.vstack([used, pool.rows.T]))]
        if len(climbed):
            peaks = batch.options(space.coded(climbed))
            unit, pool = np.vstack([unit, climbed]), pool + peaks
            scores = np.append(scores, batch.scores(peaks))
        if len(used) % 2 and _is_crowded(
            unit[np.argmax(scores)], runs := _unit(space, used), space
        ):
            scores = _room(unit, runs, space)
        best = np.arange(len(unit)) == np.argmax(scores)
        picks.append(unit[best])
        batch.add(pool.take(best))
        used = np.vstack([used, space.coded(unit[best])])
        unit, pool = unit[~best], pool.take(~best)
        report("Choosing", turn + 1, n)
    return np.vstack([*picks, unit[batch.choose(pool, n - len(picks))]])


def fresh(rows: Array, used: Array) -> Array:
    """Positions of the distinct ``rows`` that are not ``used``, shuffled by what they hold."""
    hashes, positions = np.unique(row_hashes(rows), return_index=True)
    return np.asarray(positions[~np.isin(hashes, row_hashes(used))])


def _is_crowded(point: Array, runs: Array, space: Space) -> bool:
    """Whether runs have gathered so closely at ``point`` that the optimum there has been found.

    Expected improvement would polish it for ever, so every other run looks for what it has missed.
    """
    n_ranges = np.sum(_is_range(space))
    by_chance = len(runs) * (2 * _CLOSE) ** n_ranges
    n_close = np.sum(np.abs(runs - point).max(axis=1) < _CLOSE)
    return bool(n_close > n_ranges + 1 + 2 * by_chance)


def _room(points: Array, runs: Array, space: Space) -> Array:
    """How far each point is from the runs, and from the border, which would otherwise win."""
    ranges = points[:, _is_range(space)]
    from_border = np.minimum(ranges, 1 - ranges).min(axis=1, initial=np.inf)
    return np.asarray(
        np.minimum(KDTree(runs).query(points)[0], 2 * points.shape[1] ** 0.5 * from_border)
    )


def _unit(space: Space, rows: Array) -> Array:
    """The points whose coded rows are nearest to ``rows``."""
    unit = np.empty(rows.shape)
    for index, (dimension, codes) in enumerate(zip(space.dimensions, rows.T, strict=True)):
        if isinstance(dimension, Range):
            unit[:, index] = (codes - dimension.low) / (dimension.high - dimension.low)
        elif isinstance(dimension, Levels):
            nearest = np.abs(codes[:, None] - dimension.codes).argmin(axis=1)
            unit[:, index] = (nearest + 0.5) / len(dimension.codes)
    return np.nan_to_num(unit, nan=0.5)


def _is_range(space: Space) -> Array:
    return np.array([isinstance(dimension, Range) for dimension in space.dimensions])


def _around(centres: Array, space: Space, rng: np.random.Generator) -> Array:
    """Points at many distances from ``centres``. About one level changes in each."""
    points = np.repeat(centres, _NEAR_POINTS // _BEST_RUNS, axis=0)
    steps = np.geomspace(*_NEAR_STEPS, len(points))[rng.permutation(len(points)), None]
    moved = np.clip(points + steps * rng.normal(size=points.shape), 0, 1).round(_DECIMALS)
    is_range = _is_range(space)
    changes = rng.random(points.shape) < 1 / (1 + np.sum(~is_range))
    return np.where(is_range, moved, np.where(changes, rng.random(points.shape), points))


def _starts(unit: Array, scores: Array) -> Array:
    starts: list[Array] = []
    while len(unit) and len(starts) < _STARTS:
        starts.append(unit[np.argmax(scores)])
        apart = np.abs(unit - starts[-1]).max(axis=1) > _APART
        unit, scores = unit[apart], scores[apart]
    return np.array(starts)


def _climb(batch: Batch, space: Space, starts: Array) -> Array:
    """Newton's steps along each range, within a trusted reach: the best points, and the next.

    All the starts and their finite differences are scored together, so a step is one prediction.
    """
    axes = np.eye(starts.shape[1])[_is_range(space)]
    nudges = np.vstack([np.zeros(starts.shape[1]), axes, 2 * axes])[:, None]
    best, best_scores = starts.copy(), np.full(len(starts), -np.inf)
    moves, reach = np.zeros(starts.shape), np.full((len(starts), 1), _FIRST_REACH)
    for _ in range(_STEPS):
        points = best + moves
        inwards = np.where(points < 0.5, _NUDGE, -_NUDGE) * reach
        rows = space.coded((points + nudges * inwards).reshape(-1, starts.shape[1]))
        scores = batch.scores(batch.options(rows)).reshape(len(nudges), -1)
        near, far = (rise @ axes for rise in np.hsplit((scores[1:] - scores[0]).T, 2))
        slopes, bends = (4 * near - far) / (2 * inwards), (2 * near - far) / inwards**2
        newton = slopes / np.maximum(bends, np.abs(slopes) / reach + np.finfo(float).tiny)
        better = scores[0] > best_scores
        best[better], best_scores[better] = points[better], scores[0, better]
        moves = np.where(better[:, None], np.clip(points + newton, 0, 1) - points, moves / 3)
        reach = np.maximum(2 * np.abs(moves).max(axis=1, keepdims=True), _LEAST_REACH)
    return np.vstack([best, best + moves]).round(_DECIMALS)
