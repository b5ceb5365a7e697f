"""Runs that are expected to improve most on the best one so far."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import erfcx, ndtr

from elmvar.data.columns import TEXT
from elmvar.estimators.across_rows import loadings_by_block
from elmvar.estimators.base import join_moments
from elmvar.explanation.background import keeps_rows, training_rows
from elmvar.linalg.backend import Array
from elmvar.linalg.design import MAX_CONDITIONED, Cover, ErrorCovariance, spread
from elmvar.progress import report
from elmvar.selection.embedding import Embedding
from elmvar.selection.exploring import CELLS, stacked
from elmvar.selection.goal import Goal

_MARGIN = 0.05  # a run so far outside the region, as a share of its width, still counts as in it
_FAR_Z = -1e3  # further down, 1 + zΦ(z)/φ(z) is lost in rounding error, and 1/z² stands for it
_TAPER_CELLS = 5  # the fewest that give a cover its taper
_PLAUSIBLE = 2.0  # standard deviations


def log_expected_improvement(gain: Array, std: Array) -> Array:
    """log E[max(g, 0)] for g ~ N(gain, std²). As a logarithm, it has a slope even where tiny."""
    z = gain / std
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    hopeful = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
    near = np.maximum(below, _FAR_Z)
    mills = np.sqrt(np.pi / 2) * erfcx(-near / np.sqrt(2))  # Φ(z) / φ(z)
    tail = np.log1p(near * mills) - 2 * np.log(np.maximum(below / _FAR_Z, 1))
    remote = tail - below**2 / 2 - np.log(2 * np.pi) / 2
    return np.asarray(np.log(std) + np.where(z > 0, hopeful, remote))


def _resolved(variance: Array, noise: Array) -> Array:
    """The standard deviation of the change that a run makes to the mean. Noise lessens it."""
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


class Batch:
    """Runs planned so far. Each is believed to come out as predicted, which needs no values.

    A later run also has to beat the luck that it shares with the earlier ones: a standard deviation
    of what they will reveal about it. Without that, a batch huddles round one peak.
    """

    def __init__(self, goal: Goal, region: Array, running: Array, n: int) -> None:
        """``region`` holds coded rows that span the region, in random order."""
        self._goal, self._joint = goal, n + len(running) > 1
        self._embedding = Embedding.plain(goal.model, region)
        self._taper = Cover.of(self._embedding.points(region[:CELLS]), _TAPER_CELLS).taper_length()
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
        if (inside := _within(known, region, self._embedding)).any():
            known, costs = known[inside], goal.cost(values[inside])
            return known[np.argsort(costs, kind="stable")], float(costs.min())
        known = training_rows(goal.model) if keeps_rows(goal.model) else known
        known = known[_within(known, region, self._embedding)]
        found = self.options(np.vstack([known, region[:CELLS]]), joint=False)
        best = float(found.cost[np.argmin(found.cost + np.sqrt(found.variance))])
        return known[np.argsort(found.cost[: len(known)], kind="stable")], best

    def settle_for(self, options: Options) -> None:
        """If none of ``options`` could plausibly beat the best run, seek the best among them."""
        hoped = options.cost - _PLAUSIBLE * np.sqrt(options.variance)
        self._best = max(self._best, float(hoped.min()))

    def places(self, options: Options) -> Array:
        return np.asarray(self._embedding.points(options.rows.T) / self._taper)

    def scores(self, options: Options) -> Array:
        """The logarithm of each one's expected improvement, once the planned runs are made."""
        variance, planned = options.variance, self.planned.take(slice(MAX_CONDITIONED))
        if len(planned.cost) and len(options.loadings):
            both = planned + options
            covariance = ErrorCovariance(self.places(both), both.loadings)
            variance = covariance.variance_given(planned.noise)
        variance = np.maximum(variance, (np.finfo(float).eps * (abs(self._best) or 1)) ** 2)
        shared_luck = np.sqrt(np.maximum(options.variance - variance, 0))
        gain = self.planned.cost.min(initial=self._best) - options.cost - shared_luck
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
    batch = Batch(goal, rows, running, n)
    alone = batch.options(rows, joint=False)
    batch.settle_for(alone)
    order = np.argsort(-batch.scores(alone), kind="stable")
    if n + len(running) == 1:
        return order[:1]
    # The best rows may all stand together, so the best of each cell joins them.
    cells = Cover.of(batch.places(alone), CELLS).cells
    leaders = order[np.unique(cells[order], return_index=True)[1]]
    shortlist = np.union1d(order[: max(CELLS, 2 * n)], leaders)
    return np.asarray(shortlist[batch.choose(batch.options(rows[shortlist]), n)])


def _within(rows: Array, region: Array, box: Embedding) -> Array:
    """A good run outside the region is no reason to despair of the best one inside."""
    reach = _MARGIN * (box.high - box.low)
    inside = ~((rows < box.low - reach) | (rows > box.high + reach))
    for column in np.flatnonzero(np.array(box.kinds) == TEXT):
        inside[:, column] = np.isin(rows[:, column], region[:, column])
    return np.asarray(inside.all(axis=1))
