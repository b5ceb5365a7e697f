"""What the next runs are for, and the space in which distances between runs are measured."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_number
from elmvar.data.columns import TEXT
from elmvar.data.space import Range, spans_decades
from elmvar.design.improvement import log_chance_between
from elmvar.design.variance_reduction import Cover
from elmvar.estimators.base import Estimator
from elmvar.explanation.importance import total_effects
from elmvar.models.exact.fit import for_optimum
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.informed import own_model
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import mix, random_signs, row_hashes
from elmvar.uncertainty.moments import Moments

GoalName: TypeAlias = Literal["explore", "minimize", "maximize", "threshold"]
GOALS = ("explore", "minimize", "maximize", "threshold")
_SIGNS = {"minimize": 1, "maximize": -1}
_PROBE_ROWS, _POOL_ROWS = 256, 4096  # the probes are spread over the pool
_CLEAR_EFFECT = 0.4  # an input with this share of the largest effect counts in full
_LEAST_RELEVANCE = 0.15  # an input that seems idle may only have been sampled too thinly
_MAX_DIMENSIONS = 64
_LABEL_DIMENSIONS, _HASH_BITS = 16, 64


@dataclass(frozen=True)
class Belief:
    """A goal's targets' true functions at some rows, on the fitted scale. Arrays are (m, n)."""

    mean: Array
    variance: Array
    noise: Array


@dataclass(frozen=True)
class Goal:
    model: Estimator
    name: GoalName  # with several aims, the first one's
    aims: tuple[int, ...]  # the targets that it is about
    signs: tuple[int, ...]  # of an optimum: each aim times its sign is a cost, to be made least
    constraints: Mapping[int, tuple[float, float]]  # in the targets' units
    level: float = np.nan  # the threshold, on the fitted scale

    @staticmethod
    def of(model: Estimator, goal: Any, threshold: Any, target: Any, constraints: Any) -> "Goal":
        if not isinstance(model, Estimator):
            kind = type(model).__name__
            raise TypeError(f"model must be an ELMRegressor or ClassicELM, not {kind}.")
        check_is_fitted(model)
        names, limits = list(model.target_names_), _read_constraints(model, constraints)
        if threshold is not None and goal != "threshold":
            raise ValueError(f"A threshold needs goal='threshold', and this is goal={goal!r}.")
        if isinstance(goal, Mapping) and goal:
            aims = tuple(_position("A goal's target", key, names) for key in goal)
            if target is not None or len(set(aims)) < len(aims):
                raise ValueError("Name each target once in the goal, and give no other target.")
            for key, name in goal.items():
                check_choice(f"The goal for {key!r}", name, _SIGNS)
            signs = tuple(_SIGNS[name] for name in goal.values())
            return Goal(model, next(iter(goal.values())), aims, signs, limits)
        check_choice("goal", goal, GOALS)
        aims = tuple(range(len(names))) if target is None else (_position("target", target, names),)
        if goal != "explore" and len(aims) > 1:  # the one without limits, if there is just one
            aims = tuple(aim for aim in aims if aim not in limits)
            if len(aims) != 1:
                raise ValueError(
                    f"goal={goal!r} is about one target, and the model has {len(names)}: "
                    f"{', '.join(map(repr, names))}. Name one as the target."
                )
        if goal != "threshold":
            return Goal(model, goal, aims, (_SIGNS[goal],) if goal in _SIGNS else (), limits)
        if threshold is None:
            raise ValueError("goal='threshold' needs a threshold: the value whose edge is sought.")
        value, outcome = check_number("threshold", threshold), model._ensembles[aims[0]].outcome
        low = -np.inf if outcome.lower is None else outcome.lower
        high = np.inf if outcome.upper is None else outcome.upper
        if not low <= value <= high or value <= outcome.transform.floor:
            raise ValueError(f"{names[aims[0]]!r} cannot cross {value:g}: it is out of bounds.")
        return Goal(
            model, goal, aims, (), limits, float(outcome.transform.forward(np.array(value)))
        )

    def focused(self) -> "Goal":
        """With a single aim's exact runs fitted on the scale that best shows its optimum."""
        model, ensembles = copy(self.model), list(self.model._ensembles)
        if len(self.signs) == 1 and isinstance(exact := ensembles[self.aims[0]], ExactEnsemble):
            ensembles[self.aims[0]] = for_optimum(exact, self.signs[0])
        model._ensembles = tuple(ensembles)
        return replace(self, model=model)

    @property
    def targets(self) -> tuple[int, ...]:
        """The aims, and then the other targets that have limits."""
        return tuple(dict.fromkeys([*self.aims, *self.constraints]))

    @property
    def limits(self) -> Array:
        """Of the `targets`, on the fitted scale, (2, m). A limit at a target's bound is none."""
        columns = []
        for target in self.targets:
            low, high = self.constraints.get(target, (-np.inf, np.inf))
            outcome = self.model._ensembles[target].outcome
            ends = outcome.from_units(np.array([low, high]))
            columns.append([-np.inf if low == outcome.lower else ends[0], ends[1]])
        return np.transpose(columns)

    def costs(self, values: Array) -> Array:
        """From the `targets`' values (m, n) to the aims' costs."""
        return np.asarray(np.array(self.signs)[:, None] * values[: len(self.signs)])

    def chance(self, rows: Array) -> Array | float:
        """That each coded row meets the constraints, relative to the likeliest row."""
        if not self.constraints:
            return 1.0
        belief = self.belief(rows)
        logs = log_chance_between(self.limits, belief.mean, least_std(belief.variance, belief.mean))
        return np.asarray(np.exp(logs - logs.max()).clip(1e-100))

    def sites(self, rows: Array) -> Array:
        """A hash of each row, or in a network of stations that are read over time, of its place."""
        placement = self.model._record.placement
        is_network = placement.coordinates and placement.periods
        return row_hashes(rows[:, list(placement.coordinates)] if is_network else rows)

    def exact_runs(self) -> tuple[Array, Array]:
        """The coded rows where all the `targets` are known exactly, and their fitted values."""
        ensembles = [own_model(self.model._ensembles[target]) for target in self.targets]
        d = self.model.n_features_in_
        exact = [ensemble for ensemble in ensembles if isinstance(ensemble, ExactEnsemble)]
        if len(exact) < len(ensembles):
            return np.zeros((0, d)), np.zeros((len(ensembles), 0))
        known = [dict(zip(row_hashes(e.coded[:, :d]), e.runs.y, strict=True)) for e in exact]
        rows = exact[0].coded[:, :d]
        values = np.array([[y.get(key, np.nan) for key in row_hashes(rows)] for y in known])
        whole = ~np.isnan(values).any(axis=0)
        return rows[whole], values[:, whole]

    def belief(self, rows: Array) -> Belief:
        """At coded rows."""
        return self.believing(self.model._moments(iter([rows]), "moments"))

    def believing(self, moments: Sequence[Moments]) -> Belief:
        """From the moments of all the model's targets."""
        parts = [(self.model._ensembles[t].outcome, moments[t]) for t in self.targets]
        return Belief(
            np.array([outcome.true_centre(part.centre, part.noise) for outcome, part in parts]),
            np.array([part.sampling + part.weight + part.bias for _, part in parts]),
            np.array([part.noise for _, part in parts]),
        )


def least_std(variance: Array, mean: Array) -> Array:
    """The square root, but no less than the rounding error of the ``mean``."""
    return np.asarray(
        np.maximum(np.sqrt(variance), np.finfo(float).eps * np.fmax(abs(mean), 1e-100))
    )


def _position(setting: str, target: Any, names: list[str]) -> int:
    by_position = isinstance(target, Integral) and not isinstance(target, bool)
    check_choice(setting, target, range(len(names)) if by_position else names)
    return int(target) if by_position else names.index(target)


def _read_constraints(model: Estimator, constraints: Any) -> dict[int, tuple[float, float]]:
    if not isinstance(constraints, Mapping | None):
        raise ValueError("constraints must be a dict by target, such as {'mass': (None, 3.0)}.")
    names, limits = list(model.target_names_), {}
    for key, pair in (constraints or {}).items():
        if key in model._layout.labels and key not in names:
            raise ValueError(f"{key!r} is an input, and no target. Narrow its range instead.")
        target = _position("A constraint's target", key, names)
        if np.shape(pair) != (2,):
            raise ValueError(f"The limits of {key!r} must be (low, high), with None for no limit.")
        low, high = (
            end if given in (None, end) else check_number(f"A limit of {key!r}", given)
            for given, end in zip(pair, (-np.inf, np.inf), strict=True)
        )
        ends = model._ensembles[target].outcome.from_units(np.array([low, high]))
        if not ends[0] < ends[1]:
            raise ValueError(f"No range of {key!r} lies between {low:g} and {high:g}.")
        limits[target] = (low, high)
    return limits


@dataclass(frozen=True)
class RegionMetric:
    """Distances between rows. Over some region, each column is about as wide as its weight."""

    kinds: tuple[str, ...]
    low: Array
    high: Array
    gaps: Array  # which columns have some
    weights: Array
    logged: Array  # which columns are measured on their logarithms

    @staticmethod
    def plain(model: Estimator, region: Array) -> "RegionMetric":
        """For the region that some coded rows span, with all inputs alike."""
        low, high = np.fmin.reduce(region), np.fmax.reduce(region)
        gaps = np.asarray(np.isnan(region).any(axis=0))
        logged = np.array(list(map(spans_decades, region[:_POOL_ROWS].T, low, high)))
        return RegionMetric(tuple(model._layout.kinds), low, high, gaps, np.ones(len(low)), logged)

    @staticmethod
    def weighted(model: Estimator, region: Array) -> "RegionMetric":
        """By how far the predictions move when an input takes another row's value."""
        plain, pool = RegionMetric.plain(model, region), region[:_POOL_ROWS]
        probes = pool[Cover.of(plain.points(pool), _PROBE_ROWS).members()]
        moves = np.sqrt(total_effects(model, probes, _PROBE_ROWS)).T
        largest = moves.max(axis=1, keepdims=True)
        relative = (moves / np.where(largest > 0, largest, 1)).max(axis=0)
        return replace(plain, weights=np.clip(relative / _CLEAR_EFFECT, _LEAST_RELEVANCE, 1))

    def points(self, rows: Array) -> Array:
        """(n, d) -> (n, k)."""
        parts = []
        for index, (column, weight) in enumerate(zip(rows.T, self.weights, strict=True)):
            if self.kinds[index] == TEXT:  # any two labels are about half a column's width apart
                signs = random_signs(row_hashes(column[:, None]), _HASH_BITS)
                signs = signs[:, :_LABEL_DIMENSIONS]
                parts.append(weight * signs / (2 * np.sqrt(2 * _LABEL_DIMENSIONS)))
                continue
            low, high = self.low[index], self.high[index]
            scaled = Range(low, high if high > low else np.inf, log=self.logged[index]).unit(column)
            parts.append(weight * np.nan_to_num(scaled, nan=0.5))
            if self.gaps[index]:
                parts.append(weight * np.isnan(scaled) / 2)
        points = np.column_stack(parts)
        if points.shape[1] <= _MAX_DIMENSIONS:
            return points
        # A random projection keeps distances, roughly.
        keys = mix(np.arange(points.shape[1], dtype=np.uint64))
        return np.asarray(points @ random_signs(keys, _MAX_DIMENSIONS))
