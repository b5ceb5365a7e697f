"""Runs with the most expected improvement on the best so far, from a table or from a space."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.spatial import KDTree
from scipy.special import erfcx, ndtr

from elmvar.data.columns import TEXT
from elmvar.data.space import Levels, Range, Space
from elmvar.design.exploring import CELLS, stacked
from elmvar.design.goal import Goal, RegionMetric
from elmvar.design.variance_reduction import MAX_CONDITIONED, Cover, ErrorCovariance, spread
from elmvar.estimators.across_rows import loadings_by_block
from elmvar.explanation.black_box import keeps_rows, training_rows
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.uncertainty.moments import join_moments

_MARGIN = 0.05  # a run so far outside the region, as a share of its width, still counts as in it
_FAR_Z = -1e3  # further down, 1 + zΦ(z)/φ(z) is lost in rounding error, and 1/z² stands for it
_TAPER_CELLS = 5  # the fewest that give a cover its taper
_PLAUSIBLE = 2.0  # standard deviations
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


def log_expected_improvement(gain: Array, std: Array) -> Array:
    """log E[max(g, 0)] = log std + log(zΦ(z) + φ(z)), for g ~ N(gain, std²) and z = gain / std.

    Jones, Schonlau and Welch (1998). As a logarithm, it has a slope even where it is tiny.
    """
    z = gain / std
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    hopeful = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
    near = np.maximum(below, _FAR_Z)
    mills = np.sqrt(np.pi / 2) * erfcx(-near / np.sqrt(2))  # Φ(z) / φ(z)
    tail = np.log1p(near * mills) - 2 * np.log(np.maximum(below / _FAR_Z, 1))
    remote = tail - below**2 / 2 - np.log(2 * np.pi) / 2
    return np.asarray(np.log(std) + np.where(z > 0, hopeful, remote))


def _resolved(variance: Array, noise: Array) -> Array:
    """v / √(v + noise), the standard deviation of the change that a run makes to the mean."""
    return np.asarray(variance / np.sqrt(np.maximum(variance + noise, 1e-300)))


@dataclass(frozen=True)
class Options:
    """Rows that could be run. The last axis of each array is theirs."""

    rows: Array  # (d, n) coded
    cost: Array  # the mean on the fitted scale, negated if the goal is a maximum
    variance: Array
    noise: Array
    loadings: Array  # (k, n), where k is 0 if no run is planned beside another

    def take(self, which: Array | slice) -> "Options":
        return Options(*(getattr(self, field.name)[..., which] for field in fields(self)))

    def __add__(self, other: "Options") -> "Options":
        if not len(self.cost) or not len(other.cost):
            return self if len(self.cost) else other
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Options(*(np.concatenate(pair, axis=-1) for pair in pairs))


_NO_OPTIONS = Options(*np.zeros((len(fields(Options)), 0)))


class Plan:
    """Runs planned so far. Each is believed to come out as predicted, which needs no values.

    That is the kriging believer of Ginsbourger, Le Riche and Carraro (2010). Here a later run's
    gain is also reduced by √(v − v′), for its variances before and after the planned runs: what
    they reveal about it, they gain too. Without that, a batch gathers round one peak.
    """

    def __init__(self, goal: Goal, region: Array, running: Array, n: int) -> None:
        """``region`` holds coded rows that span the region, in random order."""
        self._goal, self._joint = goal, n + len(running) > 1
        self._metric = RegionMetric.plain(goal.model, region)
        self._taper = Cover.of(self._metric.points(region[:CELLS]), _TAPER_CELLS).taper_length()
        self.known, self._best = self._incumbent(region)
        self.planned = self.options(running) if len(running) else _NO_OPTIONS

    def options(self, rows: Array, joint: bool | None = None) -> Options:
        goal, loadings = self._goal, np.zeros((0, len(rows)))
        if self._joint if joint is None else joint:
            blocks = [block[goal.targets[0]] for block in loadings_by_block(goal.model, [rows])]
            belief = goal.believing(join_moments([block.moments for block in blocks]))
            loadings = stacked(blocks)
        else:
            belief = goal.belief(rows)
        return Options(rows.T, goal.cost(belief.mean), belief.variance, belief.noise, loadings)

    def _incumbent(self, region: Array) -> tuple[Array, float]:
        """The training rows within the region, best first, and the cost to improve on.

        With noise, the best value seen is partly luck. So it is the predicted cost at the row
        that is surest to be good, among the training rows and some of the region's.
        """
        goal = self._goal
        known, values = goal.exact_runs()
        if (inside := _within(known, region, self._metric)).any():
            known, costs = known[inside], goal.cost(values[inside])
            return known[np.argsort(costs, kind="stable")], float(costs.min())
        known = training_rows(goal.model) if keeps_rows(goal.model) else known
        known = known[_within(known, region, self._metric)]
        options = self.options(np.vstack([known, region[:CELLS]]), joint=False)
        best = float(options.cost[np.argmin(options.cost + np.sqrt(options.variance))])
        return known[np.argsort(options.cost[: len(known)], kind="stable")], best

    def settle_for(self, options: Options) -> None:
        """If none of ``options`` could plausibly beat the best run, seek the best among them."""
        hoped = options.cost - _PLAUSIBLE * np.sqrt(options.variance)
        self._best = max(self._best, float(hoped.min()))

    def places(self, options: Options) -> Array:
        return np.asarray(self._metric.points(options.rows.T) / self._taper)

    def scores(self, options: Options) -> Array:
        """The logarithm of each one's expected improvement, once the planned runs are made."""
        variance, planned = options.variance, self.planned.take(slice(MAX_CONDITIONED))
        if len(planned.cost) and len(options.loadings):
            both = planned + options
            covariance = ErrorCovariance(self.places(both), both.loadings)
            variance = covariance.variance_given(planned.noise)
        variance = np.maximum(variance, (np.finfo(float).eps * (abs(self._best) or 1)) ** 2)
        revealed = np.sqrt(np.maximum(options.variance - variance, 0))
        gain = self.planned.cost.min(initial=self._best) - options.cost - revealed
        return log_expected_improvement(gain, _resolved(variance, options.noise))

    def add(self, option: Options) -> None:
        self.planned += option

    def choose(self, options: Options, n: int) -> Array:
        """Positions of ``n`` more runs among ``options``, which hold none that is planned."""
        before = self.planned
        taken: list[int] = []
        while len(taken) < n and len(self.planned.cost) < MAX_CONDITIONED:
            scores = self.scores(options)
            scores[taken] = -np.inf
            taken.append(int(np.argmax(scores)))
            self.add(options.take(np.array(taken[-1:])))
            report("Choosing", len(taken), n)
        if len(taken) == n:
            return np.array(taken, dtype=int)
        scores = np.append(self.scores(options), np.zeros(len(before.cost)))
        earlier = list(range(len(options.cost), len(scores)))
        places = self.places(options + before)
        return spread(places, scores, earlier + taken, len(earlier) + n)[len(earlier) :]


def optimise(goal: Goal, rows: Array, running: Array, n: int) -> Array:
    """Positions of ``n`` of the coded ``rows``, which are distinct and in random order."""
    plan = Plan(goal, rows, running, n)
    alone = plan.options(rows, joint=False)
    plan.settle_for(alone)
    order = np.argsort(-plan.scores(alone), kind="stable")
    if n + len(running) == 1:
        return order[:1]
    # The best rows may all stand together, so the best of each cell joins them.
    cells = Cover.of(plan.places(alone), CELLS).cells
    leaders = order[np.unique(cells[order], return_index=True)[1]]
    shortlist = np.union1d(order[: max(CELLS, 2 * n)], leaders)
    return np.asarray(shortlist[plan.choose(plan.options(rows[shortlist]), n)])


def _within(rows: Array, region: Array, box: RegionMetric) -> Array:
    """A good run outside the region is no reason to despair of the best one inside."""
    reach = _MARGIN * (box.high - box.low)
    inside = ~((rows < box.low - reach) | (rows > box.high + reach))
    for column in np.flatnonzero(np.array(box.kinds) == TEXT):
        inside[:, column] = np.isin(rows[:, column], region[:, column])
    return np.asarray(inside.all(axis=1))


def search(
    goal: Goal, space: Space, sample: Array, running: Array, n: int, rng: np.random.Generator
) -> Array:
    """``n`` points (n, d), given an even ``sample`` of at least so many that may be run."""
    plan = Plan(goal, space.coded(sample), running, n)
    used = np.vstack([running, goal.exact_runs()[0]])
    unit = np.vstack([sample, _around(_unit(space, plan.known[:_BEST_RUNS]), space, rng)])
    unit = unit[fresh(space.coded(unit), used)]
    pool, picks = plan.options(space.coded(unit)), []
    for turn in range(min(n, _POLISHED_PICKS)):
        scores = plan.scores(pool)
        maxima = _maximise(plan, space, _starts(unit, scores))
        maxima = maxima[fresh(space.coded(maxima), np.vstack([used, pool.rows.T]))]
        if len(maxima):
            peaks = plan.options(space.coded(maxima))
            unit, pool = np.vstack([unit, maxima]), pool + peaks
            scores = np.append(scores, plan.scores(peaks))
        if len(used) % 2 and _is_crowded(
            unit[np.argmax(scores)], runs := _unit(space, used), space
        ):
            scores = _room(unit, runs, space)
        best = np.arange(len(unit)) == np.argmax(scores)
        picks.append(unit[best])
        plan.add(pool.take(best))
        used = np.vstack([used, space.coded(unit[best])])
        unit, pool = unit[~best], pool.take(~best)
        report("Choosing", turn + 1, n)
    return np.vstack([*picks, unit[plan.choose(pool, n - len(picks))]])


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
        points = best + moves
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
    return np.vstack([best, best + moves]).round(_DECIMALS)
