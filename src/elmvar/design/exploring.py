"""Runs that most reduce the variance over a region: all of it, or the part near a threshold."""

from collections.abc import Sequence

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


def explore(goal: Goal, rows: Array, running: Array, n: int) -> Array:
    """Positions of ``n`` of the coded ``rows``, which are distinct and in random order."""
    model, metric = goal.model, RegionMetric.weighted(goal.model, rows)
    points = metric.points(rows)
    cover = Cover.of(points, CELLS)
    if goal.name == "threshold":
        region, shares, shortlist = _near_threshold(goal, rows, cover.room(points), n)
    else:
        region, shares, shortlist = _over_region(cover, points, n)
    both = np.concatenate([region, shortlist])
    places = np.vstack([points[both], metric.points(running)]) / cover.taper_length()
    require_memory(
        len(places) * CELLS * (_MATRICES * len(goal.targets) + _MATRICES),
        f"Planning {n + len(running):,} runs",
        "Ask for fewer at a time.",
    )
    by_target = list(zip(*loadings_by_block(model, [rows[both], running]), strict=True))
    reductions = [_reduction(goal, t, by_target[t], places, shares) for t in goal.targets]
    return np.asarray(shortlist[_choose(reductions, places, len(region), len(running), n)])


def _over_region(cover: Cover, points: Array, n: int) -> tuple[Array, Array, Array]:
    """The rows that stand for the region, their shares of it, and the rows that may be picked.

    A row that stood for its cell would be credited with all of that cell's variance, which is
    largest on the border. So another row of the cell is the one to be picked, if it has another.
    """
    finer = cover if 2 * n <= CELLS else Cover.of(points, 2 * n)
    return cover.members(), np.bincount(cover.cells, cover.room(points)), finer.members(last=True)


def _near_threshold(goal: Goal, rows: Array, room: Array, n: int) -> tuple[Array, Array, Array]:
    """The same for the part that may lie on the wrong side, by priority sampling.

    A row's chance of that is T(−|μ − t|/σ), for Student's distribution T and the threshold t.
    """
    belief = goal.belief(rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        margin = np.abs(belief.mean - goal.level) / np.sqrt(belief.variance)
    wrong = room * np.fmax(stdtr(_TAIL_FREEDOM, -margin), 1e-100)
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
) -> Array:
    """``n`` of the places after the region's, one after another, once the last are measured."""
    places = places[n_region:]

    def gains() -> Array:
        total = np.sum([reduction.gains()[n_region:] for reduction in reductions], axis=0)
        return np.asarray(np.log(np.maximum(total, 1e-300)))

    taken = list(range(len(places) - n_pending, len(places)))
    for turn in range(min(n_pending + n, MAX_CONDITIONED)):
        if turn >= n_pending:
            scores = gains()
            scores[taken] = -np.inf
            taken.append(int(np.argmax(scores)))
        for reduction in reductions:
            reduction.measure(n_region + taken[turn])
        report("Choosing", turn + 1, n_pending + n)
    return spread(places, gains(), taken, n_pending + n)[n_pending:]
