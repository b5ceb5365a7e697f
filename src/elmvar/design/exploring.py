"""Runs that most reduce the variance over a region: all of it, or the part near a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from elmvar.design.goal import Goal, RegionMetric
from elmvar.design.variance_reduction import (
    MAX_CONDITIONED,
    Cover,
    ErrorCovariance,
    VarianceReduction,
    spread,
)
from elmvar.estimators.across_rows import loadings_by_block
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.hashing import mix, row_hashes
from elmvar.runtime.progress import report
from elmvar.runtime.resources import require_memory
from elmvar.uncertainty.moments import Loadings, join_moments

CELLS = 512  # into which the region is divided
_MATRICES = 4  # about so many of places × cells are held for each target, and as many for work
_TAIL_FREEDOM = 4  # heavy tails keep a patch that the model has missed within reach
_DAYS = 8  # of a network's, over which a site's gain is averaged


@dataclass(frozen=True)
class Picks:
    chosen: Array  # positions among the candidates, or points of a space's unit cube
    rows: Array  # the same, coded
    gains: list[float]  # of the first `MAX_CONDITIONED`, each given those before it
    best: Array  # coded rows: the best so far within the constraints, or the best trade-offs

    @property
    def all_gains(self) -> Array:
        return np.append(self.gains, np.full(len(self.chosen) - len(self.gains), np.nan))


def explore(goal: Goal, rows: Array, running: Array, n: int) -> Picks:
    """``n`` of the coded ``rows``, which are distinct and in random order."""
    model, metric, by_day = goal.model, RegionMetric.weighted(goal.model, rows), _days(goal, rows)
    days, points = rows[by_day], metric.points(rows[by_day[0]])
    cover = Cover.of(points, CELLS)
    room = cover.room(points) * sum(map(goal.chance, days)) / len(days)
    if goal.name == "threshold":
        region, shares, shortlist = _near_threshold(goal, days, room, n)
    else:
        region, shares, shortlist = _over_region(cover, points, room, n)
    both, reductions = np.concatenate([region, shortlist]), []
    require_memory(
        (len(both) + len(running)) * CELLS * _MATRICES * (len(goal.aims) * len(days) + 1),
        f"Planning {n + len(running):,} runs",
        "Ask for fewer at a time.",
    )
    for day in days:
        if len(days) > 1:  # a pending station is read on every day
            clock = [column for column, *_ in model._record.placement.periods]
            running = running.copy()
            running[:, clock] = np.median(day[:, clock], axis=0)
        places = metric.points(np.vstack([day[both], running])) / cover.taper_length()
        blocks = list(zip(*loadings_by_block(model, [day[both], running]), strict=True))
        reductions += [_reduction(goal, aim, blocks[aim], places, shares) for aim in goal.aims]
    chosen, gains = _choose(reductions, places, len(region), len(running), n)
    chosen = by_day[0, shortlist[chosen]]
    return Picks(chosen, rows[chosen], gains, rows[:0])


def _days(goal: Goal, rows: Array) -> Array:
    """Positions (days, sites) of each site's rows at evenly spaced times. Mostly, it has one."""
    sites, times = goal.sites(rows), goal.model._record.placement.periods
    _, first, counts = np.unique(np.sort(sites), return_index=True, return_counts=True)
    if (n_days := min(counts.max(), _DAYS)) == 1:
        return np.arange(len(rows))[None]
    shares = (np.arange(n_days)[:, None] + 0.5) / n_days
    order: Array = np.lexsort([rows[:, times[0][0]], sites])
    return np.asarray(order[first + (shares * counts).astype(int)])


def _over_region(cover: Cover, points: Array, room: Array, n: int) -> tuple[Array, Array, Array]:
    """The rows that stand for the region, their shares of it, and the rows that may be picked.

    A row that stood for its cell would be credited with all of that cell's variance, which is
    largest on the border. So another row of the cell is the one to be picked, if it has another.
    """
    finer = cover if 2 * n <= CELLS else Cover.of(points, 2 * n)
    return cover.members(), np.bincount(cover.cells, room), finer.members(last=True)


def _near_threshold(goal: Goal, days: Array, room: Array, n: int) -> tuple[Array, Array, Array]:
    """The same for the part that may lie on the wrong side, by priority sampling.

    A row's chance of that is T(−|μ − t|/σ), for Student's distribution T and the threshold t.
    """
    belief, rows = goal.belief(np.vstack(list(days))), days[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        margin = np.abs(belief.mean[0] - goal.level) / np.sqrt(belief.variance[0])
    by_day = np.fmax(stdtr(_TAIL_FREEDOM, -margin), 1e-100).reshape(len(days), -1)
    wrong = room * by_day.mean(axis=0)
    priority = wrong / ((mix(row_hashes(rows)) >> np.uint64(11)) + 1.0) * 2**53
    order = np.argsort(-priority, kind="stable")
    least = priority[order[CELLS]] if len(rows) > CELLS else 0.0
    shares = np.maximum(wrong[order[:CELLS]], least)
    return order[:CELLS], shares / shares.sum(), order[: max(CELLS, 2 * n)]


def _reduction(
    goal: Goal, target: int, blocks: Sequence[Loadings], places: Array, shares: Array
) -> VarianceReduction:
    """The first places stand for the region, and have ``shares`` of it."""
    covariance = ErrorCovariance.of(places, stacked(blocks))
    if goal.name == "threshold":  # the edge moves by the error relative to its size
        loadings = covariance.loadings[:, : len(shares)]
        shares = shares / column_dots(loadings, loadings)
    elif goal.model._ensembles[target].outcome.log_normal:  # an error matters in proportion to y
        centre = join_moments([block.moments for block in blocks]).centre[: len(shares)]
        shares = shares * np.exp(2 * (centre - centre.max()))
    return VarianceReduction(covariance, shares)


def stacked(blocks: Sequence[Loadings]) -> Array:
    """The loadings of the model variance and the bias, for all the blocks' rows."""
    return np.block([[block.model for block in blocks], [block.bias for block in blocks]])


def _choose(
    reductions: Sequence[VarianceReduction], places: Array, n_region: int, n_pending: int, n: int
) -> tuple[Array, list[float]]:
    """``n`` of the places after the region's, and their gains, once the last are measured."""
    places, shares = places[n_region:], []

    def gains() -> Array:
        total = np.mean([reduction.gains()[n_region:] for reduction in reductions], axis=0)
        return np.asarray(np.log(np.maximum(total, 1e-300)))

    taken = list(range(len(places) - n_pending, len(places)))
    for turn in range(min(n_pending + n, MAX_CONDITIONED)):
        if turn >= n_pending:
            scores = gains()
            scores[taken] = -np.inf
            taken.append(int(np.argmax(scores)))
            shares.append(float(np.exp(scores.max())))
        for reduction in reductions:
            reduction.measure(n_region + taken[turn])
        report("Choosing", turn + 1, n_pending + n)
    return spread(places, gains(), taken, n_pending + n)[n_pending:], shares
