"""Runs with the most expected improvement on the best so far, from a table or from a space."""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from elmvar.data.columns import TEXT
from elmvar.data.space import Range, Space
from elmvar.design.exploring import CELLS, Picks, stacked
from elmvar.design.goal import Goal, RegionMetric, least_std
from elmvar.design.improvement import (
    log_chance_between,
    log_volume_improvement,
    open_boxes,
    undominated,
)
from elmvar.design.variance_reduction import MAX_CONDITIONED, Cover, ErrorCovariance, spread
from elmvar.estimators.across_rows import loadings_by_block
from elmvar.explanation.black_box import keeps_rows, slices, training_rows
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.uncertainty.moments import join_moments

_MARGIN = 0.05  # a run so far outside the region, as a share of its width, still counts as in it
_TAPER_CELLS = 5  # the fewest that give a cover its taper
_PLAUSIBLE = 2.0  # standard deviations
_BEST_RUNS = 4  # a narrow peak of improvement lies beside a good run, where no even sample lands
_NEAR_POINTS = 256
_NEAR_STEPS = (0.003, 0.3)  # their distances from those runs, as shares of each range
_RIDGE_STEPS = (1e-4, 0.03)  # the same, from a peak that lies on a limit
_SLIDES = 10  # steps along the limits
_POLISHED_PICKS = 16  # later picks of a batch gain little from more than the sample
_STARTS = 4
_APART = 0.15  # between starts, in some input, so that they climb different peaks
_CLOSE = 0.01  # in every input
_DECIMALS = 6  # a model of exact runs takes nearer points for one
_STEPS = 3  # they reach over nine tenths of the improvement that six do
_FIRST_REACH, _LEAST_REACH = 0.1, 1e-3  # the variance is not accurate enough for less
_NUDGE = 0.05  # of the reach, for the finite differences


def _resolved(variance: Array, noise: Array) -> Array:
    """v / √(v + noise), the standard deviation of the change that a run makes to the mean."""
    return np.asarray(variance / np.sqrt(np.maximum(variance + noise, 1e-300)))


@dataclass(frozen=True)
class Options:
    """Rows that could be run. The last axis of each array is theirs."""

    rows: Array  # (d, n) coded
    mean: Array  # (m, n) of the goal's targets, on the fitted scale
    variance: Array
    noise: Array
    loadings: Array  # (m, k, n), where k is 0 if no run is planned beside another

    def __len__(self) -> int:
        return len(self.rows.T)

    def take(self, which: Array | slice) -> "Options":
        return Options(*(getattr(self, field.name)[..., which] for field in fields(self)))

    def __add__(self, other: "Options") -> "Options":
        if not len(self) or not len(other):
            return self if len(self) else other
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Options(*(np.concatenate(pair, axis=-1) for pair in pairs))


class Plan:
    """Runs planned so far. Each is believed to come out as predicted, which needs no values.

    That is the kriging believer of Ginsbourger, Le Riche and Carraro (2010). Here a later run's
    gain is also reduced by √(v − v′), for its variances before and after the planned runs: what
    they reveal about it, they gain too. Without that, a batch gathers round one peak.
    """

    def __init__(
        self, goal: Goal, region: Array, running: Array, n: int, allows: Any = None
    ) -> None:
        """``region`` holds coded rows that span the region, in random order.

        ``allows`` tells which coded rows count, if not all that lie within its bounds do.
        """
        self._goal, self._limits, self._joint = goal, goal.limits, n + len(running) > 1
        self.walls = goal.limits  # without an aim's limit on its worse side, where the boxes end
        for aim, sign in enumerate(goal.signs):
            self.walls[int(sign > 0), aim] = sign * np.inf
        self._metric = RegionMetric.plain(goal.model, region)
        self._taper = Cover.of(self._metric.points(region[:CELLS]), _TAPER_CELLS).taper_length()
        sample = self.options(region[:CELLS], joint=False)
        known = self._known(region, allows)
        # With noise, the best values seen are partly luck. Predictions stand in for them.
        is_exact = len(known) and not known.variance.any()
        best = self._surest(known if is_exact else known + sample)
        self.best = best if is_exact else self._surest(sample)  # rows that a user can run
        self._front, self._reference = goal.costs(best.mean), self._worst(known + sample)
        ranks = np.lexsort([goal.costs(known.mean)[0], ~self._feasible(known)])
        self.good_rows = (best if len(best) > 1 else known.take(ranks)).rows.T
        self.planned = self.options(running) if len(running) else sample.take(slice(0))
        self.gains: list[float] = []

    def options(self, rows: Array, joint: bool | None = None) -> Options:
        goal, loadings = self._goal, np.zeros((len(self._goal.targets), 0, len(rows)))
        if self._joint if joint is None else joint:
            blocks = list(zip(*loadings_by_block(goal.model, [rows]), strict=True))
            belief = goal.believing([join_moments([b.moments for b in each]) for each in blocks])
            roots = [stacked(blocks[target]) for target in goal.targets]
            most = max(map(len, roots))
            loadings = np.array([np.pad(root, ((0, most - len(root)), (0, 0))) for root in roots])
        else:
            belief = goal.belief(rows)
        return Options(rows.T, belief.mean, belief.variance, belief.noise, loadings)

    def _known(self, region: Array, allows: Any) -> Options:
        """The exact runs within the region, or else the rows there that stand for the data."""
        rows, values = self._goal.exact_runs()
        if not len(rows) and keeps_rows(self._goal.model):
            known = self.options(training_rows(self._goal.model), joint=False)
        else:
            known = Options(rows.T, values, 0 * values, 0 * values, values[:, None][:, :0])
        known = known.take(_within(known.rows.T, region, self._metric))
        return known if allows is None else known.take(allows(known.rows.T))

    def _feasible(self, options: Options, stds: float = 0.0) -> Array:
        """Which are predicted to meet the constraints, with a margin of so many ``stds``."""
        (low, high), margin = self._limits[..., None], stds * np.sqrt(options.variance)
        return np.asarray(((low <= options.mean - margin) & (options.mean + margin <= high)).all(0))

    def _surest(self, options: Options) -> Options:
        """The best, or the best trade-offs, if each turned out a standard deviation worse."""
        options = options.take(self._feasible(options, 1))
        costs = self._goal.costs(options.mean)
        options = options.take(undominated(costs + np.sqrt(options.variance[: len(costs)])))
        return options.take(undominated(self._goal.costs(options.mean)))

    def _worst(self, options: Options) -> Array:
        """The costs beyond which nothing gains: an aim's limit, or a little past the trade-offs.

        Until a run is feasible, the gain is then about in proportion to the chance of being so.
        """
        costs = self._goal.costs(options.mean)
        spans, feasible = np.ptp(costs, axis=1), costs[:, self._feasible(options)]
        worst = costs.max(axis=1) + spans + least_std(0 * spans, costs.max(axis=1))
        if len(ends := undominated(feasible)) > 1:
            worst = feasible[:, ends].max(axis=1) + _MARGIN * spans
        limit = self._goal.costs(self._limits.T).max(axis=1)
        return np.asarray(np.where(limit < np.inf, limit, worst))

    def settle_for(self, options: Options) -> None:
        """If none of ``options`` could plausibly beat the best run, seek the best among them."""
        options = options.take(self._feasible(options, -_PLAUSIBLE))
        if len(options) and len(self._front) == 1:
            hoped = self._goal.costs(options.mean) - _PLAUSIBLE * np.sqrt(options.variance[0])
            self._front = np.maximum(self._front, hoped.min())

    def places(self, options: Options) -> Array:
        return np.asarray(self._metric.points(options.rows.T) / self._taper)

    @cached_property
    def _boxes(self) -> Array:
        believed = self._goal.costs(self.planned.mean[:, self._feasible(self.planned)])
        return open_boxes(np.hstack([self._front, believed]), self._reference, CELLS)

    def scores(self, options: Options) -> Array:
        """log(expected improvement × the chance of meeting the limits), after the planned runs."""
        gains, std = self.log_gains(options)
        return np.asarray(gains + log_chance_between(self.walls, options.mean, std))

    def log_gains(self, options: Options) -> tuple[Array, Array]:
        """log(expected improvement) (n,) and the targets' stds (m, n), after the planned runs."""
        variance, planned = options.variance, self.planned.take(slice(MAX_CONDITIONED))
        if len(planned) and options.loadings.size:
            both = planned + options
            places, parts = self.places(both), zip(both.loadings, planned.noise, strict=True)
            variance = np.array([ErrorCovariance(places, r).variance_given(n) for r, n in parts])
        std, aims = least_std(variance, options.mean), slice(len(self._front))
        revealed = np.sqrt(np.maximum(options.variance - variance, 0))
        costs = self._goal.costs(options.mean) + revealed[aims]
        resolved = _resolved(std**2, options.noise)[aims]
        gains = [
            log_volume_improvement(self._boxes, costs[:, part], resolved[:, part])
            for part in slices(len(options), self._boxes.size)
        ]
        return np.concatenate(gains), std

    def add(self, option: Options, score: float) -> None:
        """The gain is turned into the aims' units by their slopes at the least costs."""
        goal = self._goal
        least = np.hstack([self._front, goal.costs(option.mean)]).min(axis=1) * goal.signs
        transforms = (goal.model._ensembles[aim].outcome.transform for aim in goal.aims)
        slopes = [transform.slope(z) for transform, z in zip(transforms, least, strict=True)]
        self.gains.append(float(np.exp(score) * np.prod(slopes)))
        self.planned += option
        vars(self).pop("_boxes", None)

    def choose(self, options: Options, n: int) -> Array:
        """Positions of ``n`` more runs among ``options``, which hold none that is planned."""
        before = self.planned
        taken: list[int] = []
        while len(taken) < n and len(self.planned) < MAX_CONDITIONED:
            scores = self.scores(options)
            scores[taken] = -np.inf
            taken.append(int(np.argmax(scores)))
            self.add(options.take(np.array(taken[-1:])), scores.max())
            report("Choosing", len(taken), n)
        if len(taken) == n:
            return np.array(taken, dtype=int)
        scores = np.append(self.scores(options), np.zeros(len(before)))
        earlier = list(range(len(options), len(scores)))
        places = self.places(options + before)
        return spread(places, scores, earlier + taken, len(earlier) + n)[len(earlier) :]


def optimise(goal: Goal, rows: Array, running: Array, n: int) -> Picks:
    """``n`` of the coded ``rows``, which are distinct and in random order."""
    plan = Plan(goal, rows, running, n)
    alone = plan.options(rows, joint=False)
    plan.settle_for(alone)
    order = np.argsort(-plan.scores(alone), kind="stable")
    order = order[np.sort(np.unique(goal.sites(rows)[order], return_index=True)[1])]
    shortlist = order[:1]
    if n + len(running) > 1:  # the best rows may stand together, so each cell's best joins them
        cells = Cover.of(plan.places(alone), CELLS).cells
        leaders = order[np.unique(cells[order], return_index=True)[1]]
        shortlist = np.union1d(order[: max(CELLS, 2 * n)], leaders)
    chosen = shortlist[plan.choose(plan.options(rows[shortlist]), n)]
    return Picks(chosen, rows[chosen], plan.gains, plan.best.rows.T)


def _within(rows: Array, region: Array, box: RegionMetric) -> Array:
    """A good run outside the region is no reason to despair of the best one inside."""
    reach = _MARGIN * (box.high - box.low)
    low = np.where(box.logged, box.low / 2, box.low - reach)
    inside = ~((rows < low) | (rows > box.high + reach))
    for column in np.flatnonzero(np.array(box.kinds) == TEXT):
        inside[:, column] = np.isin(rows[:, column], region[:, column])
    return np.asarray(inside.all(axis=1))


def search(
    goal: Goal, space: Space, sample: Array, running: Array, n: int, rng: np.random.Generator
) -> Picks:
    """``n`` points (n, d), given an even ``sample`` of at least so many that may be run."""
    plan = Plan(goal, space.coded(sample), running, n, lambda X: space.allows(_unit(space, X)))
    used = np.vstack([running, goal.exact_runs()[0]])
    good = plan.good_rows[:_BEST_RUNS] if len(goal.aims) == 1 else plan.good_rows
    unit = np.vstack([sample, _around(_unit(space, good), space, _NEAR_STEPS, rng)])
    unit = unit[fresh(space.coded(unit), used)]
    pool, picks = plan.options(space.coded(unit)), []
    for turn in range(min(n, _POLISHED_PICKS)):
        scores = plan.scores(pool)
        maxima = _maximise(plan, space, _starts(unit, scores))
        if np.isfinite(plan.walls).any() and _is_range(space).any():
            maxima = _along_limits(plan, space, maxima, rng)
        maxima = maxima[fresh(space.coded(maxima), np.vstack([used, pool.rows.T]))]
        if len(maxima):
            peaks = plan.options(space.coded(maxima))
            unit, pool = np.vstack([unit, maxima]), pool + peaks
            scores = np.append(scores, plan.scores(peaks))
        pick, runs = np.argmax(scores), _unit(space, used)
        if len(used) % 2 and _is_crowded(unit[pick], runs, space):
            pick = np.argmax(_room(unit, runs, space))
        best = np.arange(len(unit)) == pick
        picks.append(unit[best])
        plan.add(pool.take(best), scores[pick])
        used = np.vstack([used, space.coded(unit[best])])
        unit, pool = unit[~best], pool.take(~best)
        report("Choosing", turn + 1, n)
    points = np.vstack([*picks, unit[plan.choose(pool, n - len(picks))]])
    return Picks(points, space.coded(points), plan.gains, plan.best.rows.T)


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
    parts: Any = zip(space.dimensions, rows.T, strict=True)
    return np.asarray(np.nan_to_num(np.column_stack([d.unit(x) for d, x in parts]), nan=0.5))


def _reached(space: Space, starts: Array, ends: Array) -> Array:
    """The ``ends``, or where one is not allowed, the edge on the way there, by bisection."""
    ends = ends.round(_DECIMALS)
    if (barred := ~space.allows(ends)).any():
        inside, outside = starts[barred], ends[barred]
        for _ in range(2 * _DECIMALS):
            middle = ((inside + outside) / 2).round(_DECIMALS)
            allowed = space.allows(middle)[:, None]
            inside, outside = np.where(allowed, middle, inside), np.where(allowed, outside, middle)
        ends[barred] = inside
    return ends


def _is_range(space: Space) -> Array:
    return np.array([isinstance(dimension, Range) for dimension in space.dimensions])


def _around(
    centres: Array, space: Space, distances: tuple[float, float], rng: np.random.Generator
) -> Array:
    """Points within a range of ``distances`` from ``centres``. About one level changes in each."""
    points = centres[rng.integers(len(centres), size=_NEAR_POINTS)] if len(centres) else centres
    steps = np.geomspace(*distances, len(points))[rng.permutation(len(points)), None]
    moved = np.clip(points + steps * rng.normal(size=points.shape), 0, 1)
    is_range = _is_range(space)
    changes = rng.random(points.shape) < 1 / (1 + np.sum(~is_range))
    moved = np.where(is_range, moved, np.where(changes, rng.random(points.shape), points))
    moved = _reached(space, points.clip(0, 1), moved)
    return np.asarray(moved[space.allows(moved)])


def _starts(unit: Array, scores: Array) -> Array:
    """The best points that lie apart from each other."""

    def if_apart(pick: int) -> Array:
        return np.where(np.abs(unit - unit[pick]).max(axis=1) > _APART, scores, -np.inf)

    return unit[farthest_points(scores, if_apart, _STARTS)]


def _maximise(plan: Plan, space: Space, starts: Array) -> Array:
    """Newton's steps along each range, within a trusted reach: the best points, and the next.

    All the starts and their finite differences are scored together, so a step is one prediction.
    """
    axes = np.eye(starts.shape[1])[_is_range(space)]
    nudges = np.vstack([np.zeros(starts.shape[1]), axes, 2 * axes])[:, None]
    best, best_scores = starts.copy(), np.full(len(starts), -np.inf)
    moves, reach = np.zeros(starts.shape), np.full((len(starts), 1), _FIRST_REACH)
    for _ in range(_STEPS):
        points = _reached(space, best, best + moves)
        inwards = np.where(points < 0.5, _NUDGE, -_NUDGE) * reach
        rows = space.coded((points + nudges * inwards).reshape(-1, starts.shape[1]))
        scores = plan.scores(plan.options(rows)).reshape(len(nudges), -1)
        near, far = (rise @ axes for rise in np.hsplit((scores[1:] - scores[0]).T, 2))
        slopes, bends = (4 * near - far) / (2 * inwards), (2 * near - far) / inwards**2
        newton = slopes / np.maximum(bends, np.abs(slopes) / reach + np.finfo(float).tiny)
        better = scores[0] > best_scores
        best[better], best_scores[better] = points[better], scores[0, better]
        moves = np.where(better[:, None], np.clip(points + newton, 0, 1) - points, moves / 3)
        reach = np.maximum(2 * np.abs(moves).max(axis=1, keepdims=True), _LEAST_REACH)
    return np.vstack([best, _reached(space, best, best + moves)])


def _along_limits(plan: Plan, space: Space, points: Array, rng: np.random.Generator) -> Array:
    """The best points that lie apart, after a search from ``points`` that follows the limits.

    There a peak is a narrow oblique ridge, which steps along the axes cannot climb. So the best
    point slides along it, and a random search then finds how near to the limit it pays to go.
    """
    for turn in range(_STEPS + 1):
        points = _starts(points, plan.scores(plan.options(space.coded(points))))
        if turn == 0:
            points = np.vstack([points, _slid(plan, space, points[:1])])
        if turn < _STEPS:
            points = np.vstack([points, _around(points, space, _RIDGE_STEPS, rng)])
    return points


def _slid(plan: Plan, space: Space, start: Array) -> Array:
    """From ``start`` (1, d), the most gain that is a standard deviation inside each limit."""
    axes, finite = np.eye(start.shape[1])[_is_range(space)], np.isfinite(plan.walls)
    fixed = start * ~_is_range(space)

    @cache
    def at(*x: float) -> tuple[Array, Array]:
        """The loss and the margins, and their slopes, from one prediction."""
        steps = np.where(np.array(x) < 0.5, _LEAST_REACH, -_LEAST_REACH)
        points = fixed + np.vstack([x, x + np.diag(steps)]) @ axes
        options = plan.options(space.coded(points))
        gains, std = plan.log_gains(options)
        low, high = plan.walls[..., None]
        margins = (np.array([options.mean - low, high - options.mean]) - std)[finite]
        values = np.vstack([-gains, margins])
        return values[:, 0], (values[:, 1:] - values[:, :1]) / steps

    first = axes @ start[0]
    units = np.linalg.norm(at(*first)[1][1:], axis=1, keepdims=True).clip(1e-300)
    limits: Any = {
        "type": "ineq",
        "fun": lambda x: at(*x)[0][1:] / units[:, 0],
        "jac": lambda x: at(*x)[1][1:] / units,
    }
    found = minimize(
        lambda x: (at(*x)[0][0], at(*x)[1][0].copy()),
        first,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(first),
        constraints=limits,
        options={"maxiter": _SLIDES, "ftol": _RIDGE_STEPS[0]},
    )
    return _reached(space, start, fixed + np.nan_to_num(found.x).clip(0, 1) @ axes)
