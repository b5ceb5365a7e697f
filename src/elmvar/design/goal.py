"""What the next runs are for, and the space in which distances between runs are measured."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_number
from elmvar.data.columns import TEXT
from elmvar.design.variance_reduction import Cover
from elmvar.estimators.base import Estimator
from elmvar.explanation.importance import total_effects
from elmvar.models.exact.model import ExactEnsemble
from elmvar.runtime.backend import Array
from elmvar.runtime.hashing import mix, random_signs, row_hashes
from elmvar.uncertainty.moments import Moments

GoalName: TypeAlias = Literal["explore", "minimize", "maximize", "threshold"]
GOALS = ("explore", "minimize", "maximize", "threshold")
_PROBE_ROWS, _POOL_ROWS = 256, 4096  # the probes are spread over the pool
_CLEAR_EFFECT = 0.4  # an input with this share of the largest effect counts in full
_LEAST_RELEVANCE = 0.15  # an input that seems idle may only have been sampled too thinly
_MAX_DIMENSIONS = 64
_LABEL_DIMENSIONS, _HASH_BITS = 16, 64


@dataclass(frozen=True)
class Belief:
    """One target's true function at some rows, on the fitted scale. Arrays are (n,)."""

    mean: Array
    variance: Array
    noise: Array


@dataclass(frozen=True)
class Goal:
    model: Estimator
    name: GoalName
    targets: tuple[int, ...]  # just one, unless the goal is to explore
    level: float = np.nan  # the threshold, on the fitted scale

    @staticmethod
    def of(model: Estimator, name: GoalName, threshold: Any, target: Any) -> "Goal":
        if not isinstance(model, Estimator):
            kind = type(model).__name__
            raise TypeError(f"model must be an ELMRegressor or ClassicELM, not {kind}.")
        check_is_fitted(model)
        check_choice("goal", name, GOALS)
        names = list(model.target_names_)
        targets = tuple(range(len(names))) if target is None else (_position(target, names),)
        if name != "explore" and len(targets) > 1:
            raise ValueError(
                f"goal={name!r} is about one target, and the model has {len(names)}: "
                f"{', '.join(map(repr, names))}. Name one as the target."
            )
        if name != "threshold":
            if threshold is not None:
                raise ValueError(f"A threshold needs goal='threshold', and this is goal={name!r}.")
            return Goal(model, name, targets)
        if threshold is None:
            raise ValueError("goal='threshold' needs a threshold: the value whose edge is sought.")
        value, outcome = check_number("threshold", threshold), model._ensembles[targets[0]].outcome
        low = -np.inf if outcome.lower is None else outcome.lower
        high = np.inf if outcome.upper is None else outcome.upper
        if not low <= value <= high or value <= outcome.transform.floor:
            raise ValueError(f"{names[targets[0]]!r} cannot cross {value:g}: it is out of bounds.")
        return Goal(model, name, targets, float(outcome.transform.forward(np.array(value))))

    @property
    def seeks_optimum(self) -> bool:
        return self.name in ("minimize", "maximize")

    def cost(self, values: Array) -> Array:
        """What an optimum makes least."""
        return values if self.name == "minimize" else -values

    def exact_runs(self) -> tuple[Array, Array]:
        """The coded rows that the model knows exactly, if any, and their values as fitted."""
        ensemble = self.model._ensembles[self.targets[0]]
        if isinstance(ensemble, ExactEnsemble):
            return ensemble.coded[:, :-1], ensemble.runs.y
        return np.zeros((0, self.model.n_features_in_)), np.zeros(0)

    def belief(self, rows: Array) -> Belief:
        """At coded rows."""
        return self.believing(self.model._moments(iter([rows]), "moments")[self.targets[0]])

    def believing(self, moments: Moments) -> Belief:
        outcome = self.model._ensembles[self.targets[0]].outcome
        mean = outcome.true_centre(moments.centre, moments.noise)
        return Belief(mean, moments.sampling + moments.weight + moments.bias, moments.noise)


def _position(target: Any, names: list[str]) -> int:
    if isinstance(target, Integral) and not isinstance(target, bool):
        check_choice("target", target, range(len(names)))
        return int(target)
    check_choice("target", target, names)
    return names.index(target)


@dataclass(frozen=True)
class RegionMetric:
    """Distances between rows. Over some region, each column is about as wide as its weight."""

    kinds: tuple[str, ...]
    low: Array
    high: Array
    gaps: Array  # which columns have some
    weights: Array

    @staticmethod
    def plain(model: Estimator, region: Array) -> "RegionMetric":
        """For the region that some coded rows span, with all inputs alike."""
        low, high = np.fmin.reduce(region), np.fmax.reduce(region)
        gaps = np.asarray(np.isnan(region).any(axis=0))
        return RegionMetric(tuple(model._layout.kinds), low, high, gaps, np.ones(len(low)))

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
            scaled = (column - self.low[index]) / (self.high[index] - self.low[index] or 1)
            parts.append(weight * np.nan_to_num(scaled, nan=0.5))
            if self.gaps[index]:
                parts.append(weight * np.isnan(scaled) / 2)
        points = np.column_stack(parts)
        if points.shape[1] <= _MAX_DIMENSIONS:
            return points
        # A random projection keeps distances, roughly.
        keys = mix(np.arange(points.shape[1], dtype=np.uint64))
        return np.asarray(points @ random_signs(keys, _MAX_DIMENSIONS))
