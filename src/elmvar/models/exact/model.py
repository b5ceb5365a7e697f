"""The fitted model of a target without noise: a blend of processes that pass through its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.scaling import Features, Scaling
from elmvar.gp.matern import MAX_EXPONENT, squared_distances
from elmvar.models.exact.interpolant import (
    N_ANCHORS,
    N_WAVES,
    ErrorField,
    Interpolant,
    NearestRun,
    Patch,
    Solution,
)
from elmvar.models.fitted import NumericModel
from elmvar.runtime.backend import Array, HostOnly, column_dots, to_host
from elmvar.runtime.resources import require_memory
from elmvar.terms.term import ResidualTerm
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.moments import Correction, Loadings, Moments

_CROWDED = 0.1  # of the squared gap that a tenth of the runs exceed
_PRIOR_RUNS = 2.0  # the average error counts as much as so many runs close by


@dataclass(frozen=True)
class Runs:
    """The exact runs, and what is known near each."""

    inputs: Array  # (features, n), standardised
    y: Array  # (n,) on the fitted scale
    gaps: Array  # (n,) the squared distance to the nearest other run
    reaches: Array  # (n,) the squared distance within which its error counts
    standardised_errors: Array  # (n,) the size of its standardised leave-one-out error

    @property
    def weights(self) -> Array:
        """Runs that crowd round an optimum are easy to predict, and say little of the rest."""
        return np.asarray(np.minimum(self.gaps / (_CROWDED * np.quantile(self.gaps, 0.9)), 1))

    @cached_property
    def _usual_error(self) -> float:
        return float(np.average(self.standardised_errors, weights=self.weights))

    def neighbours(self, inputs: Array, squared: Array) -> NearestRun:
        """For rows (features, m), and their ``squared`` distances from the runs (n, m)."""
        nearest = squared.argmin(axis=0)
        steps = inputs - self.inputs[:, nearest]
        # Each bump ends halfway to the next run, so the mean stays smooth.
        bump = np.maximum(1 - 4 * column_dots(steps, steps) / self.gaps[nearest], 0) ** 2
        return NearestRun(nearest, bump)

    def local_scale(self, squared: Array) -> Array:
        """(Σ cᵢeᵢ + p·ē) / (Σ cᵢ + p), with cᵢ = exp(−2dᵢ²/reachᵢ): d² (n, m) -> (m,).

        It is the mean standardised error of the runs nearby, shrunk toward that of all, and widens
        the band at a kink. Overwrites ``squared``.
        """
        squared *= (-2 / self.reaches)[:, None]
        closeness = np.exp(squared.clip(-MAX_EXPONENT, None, out=squared), out=squared)
        total = self.standardised_errors @ closeness + _PRIOR_RUNS * self._usual_error
        return np.asarray(total / (closeness.sum(axis=0) + _PRIOR_RUNS))


def blended(weights: Array, means: Array, stds: Array) -> tuple[Array, Array, Array]:
    """From the members' (k, n): Σ wₖμₖ, Σ wₖσₖ, and √wₖ(μₖ − μ) as loadings of disagreement."""
    mean = weights @ means
    return mean, weights @ stds, np.sqrt(weights)[:, None] * (means - mean)


def seen_by_kernels(scaling: Scaling, features: Features) -> Array:
    return np.asarray(features.inputs[scaling.view(ranked=False)])


def bridge(x: Array, nodes: Array) -> Array:
    """(x − a)(b − x)/(b − a): the variance of a Brownian bridge between the ``nodes`` round x."""
    x = x.clip(nodes[0], nodes[-1])
    gap = np.searchsorted(nodes[1:-1], x)
    return np.asarray((x - nodes[gap]) * (nodes[gap + 1] - x) / np.diff(nodes)[gap])


@dataclass(frozen=True)
class BetweenNodes(ResidualTerm):
    """Gives a model of noisy rows on a grid the same variance between nodes as exact runs get."""

    nodes: tuple[Array, ...]  # each number's standardised values, or just its ends
    rates: Array  # the variance of each one's Brownian motion over a unit step

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        bridges = list(map(bridge, features.inputs, self.nodes))
        return np.asarray(np.sqrt(self.rates[:, None] * bridges))

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        loadings = self.loadings(X, features, centre)
        return Correction(np.zeros(len(X)), column_dots(loadings, loadings))


@dataclass(frozen=True)
class ExactEnsemble(NumericModel, HostOnly):
    """It keeps the runs and the hyperparameters, and solves for the rest when first asked.

    The kriging variance is reported as sampling variance, since more runs shrink it, and the
    members' disagreement as weight variance.
    """

    preprocessor: Preprocessor
    runs: Runs
    patches: tuple[Patch, ...]
    members: tuple[Interpolant, ...]  # the heaviest first
    member_weights: Array
    lengths: Array  # (features,) of the likeliest radial kernel
    inflation: float  # of the variances, from calibration
    domain: ApplicabilityDomain
    outcome: Outcome
    coded: Array  # (n, d + 1) the runs as they were given, with y last
    gap_variances: tuple[float, ...] = ()  # for each number: see `_novelty`

    @property
    def scaling(self) -> Scaling:
        return self.preprocessor.scaling

    @property
    def floats_per_row(self) -> int:
        return 3 * len(self.runs.y) + len(self.scaling.owners()) + N_ANCHORS + N_WAVES

    @cached_property
    def _solutions(self) -> tuple[Solution, ...]:
        floats = sum(len(patch.rows) ** 2 for patch in self.patches)
        require_memory(
            floats * len(self.members),
            f"Predicting from {len(self.runs.y):,} exact runs",
            "Fit on fewer runs, or with noise='auto'.",
        )
        runs = self.runs
        return tuple(member.solve(runs.inputs, runs.y, self.patches) for member in self.members)

    @cached_property
    def _error_field(self) -> ErrorField:
        return ErrorField(self._solutions[0], self.lengths)

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, which is far larger than the model."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def mean(self, X: Array) -> Array:
        inputs = seen_by_kernels(self.scaling, self.scaling.apply(to_host(X)))
        near = self.runs.neighbours(inputs, squared_distances(self.runs.inputs, inputs))
        means = [solution.predict(inputs, near, with_std=False)[0] for solution in self._solutions]
        return self.outcome.to_units(self.member_weights @ np.array(means))

    def leave_one_out(self, sets: Sequence[Array] = ()) -> Array:
        """The centre at each run, from the others outside its set."""
        means = [solution.leave_one_out(sets)[0] for solution in self._solutions]
        return np.asarray(self.member_weights @ np.array(means))

    def error_at_runs(self) -> float:
        """The root mean square of the leave-one-out errors, in the target's units."""
        errors = self.coded[:, -1] - self.outcome.transform.inverse(self.leave_one_out())
        return float(np.sqrt(np.mean(errors**2)))

    def moments(self, X: Array) -> Moments:
        return self._evaluate(self.scaling.apply(to_host(X)))[0]

    def loadings(self, X: Array) -> Loadings:
        features = self.scaling.apply(to_host(X))
        moments, near, disagreement = self._evaluate(features)
        field = self._error_field.loadings(seen_by_kernels(self.scaling, features), near.nearest)
        model = np.vstack([field * np.sqrt(moments.sampling), disagreement])
        return Loadings(moments, model, np.sqrt(self._novelty(features, near)))

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        chosen = {"noise": "none", "members": len(self.members)}
        return self.outcome.describe() | chosen | self.preprocessor.describe(labels)

    def inflated(self, factor: float) -> Self:
        gaps = tuple(factor * variance for variance in self.gap_variances)
        return replace(self, inflation=factor * self.inflation, gap_variances=gaps)

    def _novelty(self, features: Features, near: NearestRun) -> Array:
        """The variance from each input's values that the runs did not cover, (inputs, m).

        Between two values of an input on a grid, it is that of a Brownian bridge: v·t(1 − t)
        at a share t of the widest gap, and in proportion in a narrower one.
        """
        effects = self.preprocessor.scale**2 * self.domain.effects[:, None]
        variances = effects * features.novelty * (1 - near.bump)
        for index in np.flatnonzero(self.gap_variances):
            nodes = np.unique(self.runs.inputs[index])
            rate = self.gap_variances[index] / np.diff(nodes).max()
            variances[index] += rate * bridge(features.inputs[index], nodes)
        return np.asarray(variances)

    def _evaluate(self, features: Features) -> tuple[Moments, NearestRun, Array]:
        inputs = seen_by_kernels(self.scaling, features)
        squared = squared_distances(self.runs.inputs, inputs)
        near = self.runs.neighbours(inputs, squared)
        scale = self.inflation**0.5 * self.runs.local_scale(squared)
        predictions = [
            solution.predict(inputs, near, with_std=True) for solution in self._solutions
        ]
        mean, std, disagreement = blended(self.member_weights, *np.swapaxes(predictions, 0, 1))
        disagreement *= scale * (near.bump < 1)  # at a run, the members differ by rounding error
        moments = Moments(
            mean,
            sampling=(scale * std) ** 2,
            weight=column_dots(disagreement, disagreement),
            bias=self._novelty(features, near).sum(axis=0),
            noise=np.zeros_like(mean),
            extrapolating=self.domain.outside(features),
            replaced=np.zeros(len(mean), dtype=bool),
        )
        return moments, near, disagreement
