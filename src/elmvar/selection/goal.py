"""What the next runs are for."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from elmvar.checks import check_choice, check_number
from elmvar.estimators.base import Estimator
from elmvar.linalg.backend import Array
from elmvar.models.exact import ExactEnsemble
from elmvar.uncertainty.moments import Moments

GoalName: TypeAlias = Literal["explore", "minimize", "maximize", "threshold"]
GOALS = ("explore", "minimize", "maximize", "threshold")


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
        if not low <= value <= high or (outcome.log and value <= 0):
            raise ValueError(f"{names[targets[0]]!r} cannot cross {value:g}: it is out of bounds.")
        return Goal(model, name, targets, float(np.log(value)) if outcome.log else value)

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
