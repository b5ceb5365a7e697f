"""Candidate processes for exact runs, each fitted by likelihood, and their weights in a blend.

No one kernel suits every simulator. So both forms are tried at several smoothnesses. The better is
tried on logarithms of the target and with a nugget. The radial one is also turned along the
directions in which the function changes.
The list and its constants were chosen on the functions of benchmarks/simulators.py.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.data.transform import SignedLog
from elmvar.gp.likelihood import COARSE, SMOOTHNESS, TYPICAL_NUGGET, Estimate, Family, fit
from elmvar.gp.matern import MaternKernel, RadialFamily, matern_families
from elmvar.gp.posterior import JITTER
from elmvar.linalg.subsets import stacking_weights
from elmvar.models.exact.interpolant import Interpolant
from elmvar.runtime.backend import Array

MAX_ANOVA_GROUPS = 32  # its cost grows with the inputs, where a radial kernel's hardly does
_RUNS_PER_TURNED_INPUT = 8  # with fewer, the gradients' directions are mostly error
_TURNS = 2
_MAX_MEMBERS = 5
_TEMPERING = 6  # so many leave-one-out errors count as one independent normal error
_LEAST_WEIGHT = 0.03  # a member with less is not worth its cost at every prediction


@dataclass(frozen=True)
class Candidate:
    """A process, and how well it predicts each run from the others."""

    family: Family[MaternKernel]
    estimate: Estimate[MaternKernel]
    interpolant: Interpolant
    overfit: float  # hyperparameters for each independent leave-one-out error
    errors: Array  # (n,) leave-one-out, in the units of y

    @property
    def loss(self) -> float:
        return float(self.errors @ self.errors * (1 + self.overfit))


def _candidates(
    family: Family[MaternKernel],
    y: Array,
    resolution: float,
    warp: SignedLog,
    smoothness: Sequence[float] = SMOOTHNESS,
    start: Estimate[MaternKernel] | None = None,
    nugget: float | None = JITTER,
) -> list[Candidate]:
    """One for each smoothness that `fit` tries, the likeliest first.

    A smooth kernel's leave-one-out errors move together. With ρ their correlations, which are those
    of the precision matrix, they count as n² / Σρᵢⱼ² independent ones (Satterthwaite's rule).
    """
    z, candidates = warp.forward(y), []
    floor = np.full(len(z), resolution**2 * z.var()) if resolution else None
    limits: Any = {"nugget": nugget, "known_variance": floor, "tolerance": COARSE}
    for estimate in fit(family, z, smoothness, start=start, **limits):
        errors, variances = estimate.posterior.leave_one_out()
        independent = len(z) ** 2 / (variances @ estimate.posterior.precision() ** 2 @ variances)
        angles = math.comb(len(estimate.kernel.rotation), 2)
        overfit = float((estimate.n_effective + angles) / independent)
        member = Interpolant(estimate.kernel, warp, estimate.nugget)
        candidates.append(
            Candidate(family, estimate, member, overfit, y - warp.inverse(z - errors))
        )
    return candidates


def search(
    runs: Array,
    owners: Array,
    n_numbers: int,
    y: Array,
    warps: Sequence[SignedLog],
    resolution: float,
) -> list[Candidate]:
    """For ``runs`` (features, n), whose first ``n_numbers`` features are numbers.

    The first candidate is the likeliest radial one. The likelihood ignores detail below
    ``resolution`` standard deviations. On a grid most contrasts can be exactly 0, and it would
    otherwise shorten the length scales just to make the jitter that explains them smaller.
    """

    def refit(like: Candidate, warp: SignedLog, nugget: float | None = JITTER) -> Candidate:
        start = replace(like.estimate, nugget=TYPICAL_NUGGET)
        return _candidates(like.family, y, resolution, warp, [start.smoothness], start, nugget)[0]

    plain = SignedLog.of(y, float(y.mean()))
    by_family = [
        _candidates(f, y, resolution, plain)
        for f in matern_families(runs, owners, MAX_ANOVA_GROUPS)
    ]
    candidates = [candidate for family in by_family for candidate in family]
    best = min((family[0] for family in by_family), key=lambda first: first.loss)
    candidates += [*(refit(best, warp) for warp in warps), refit(best, plain, nugget=None)]
    if 1 < n_numbers <= len(y) / _RUNS_PER_TURNED_INPUT:
        candidates.append(_turned(candidates[0], runs, n_numbers, y, resolution))
    return candidates


def _turned(best: Candidate, runs: Array, n_numbers: int, y: Array, resolution: float) -> Candidate:
    """The radial kernel along the eigenvectors of Σ ∇f∇fᵀ, which find an oblique ridge or kink.

    Constantine, Dow and Wang (2014), Active subspace methods in theory and practice.
    """
    owners = best.estimate.kernel.owners.copy()
    owners[n_numbers:] += n_numbers  # an indicator of gaps cannot turn with its number
    for _ in range(_TURNS):
        before, estimate = best, best.estimate
        slopes = estimate.kernel.slopes(runs, estimate.posterior.weights)[:n_numbers]
        family = RadialFamily(runs, owners, np.linalg.eigh(slopes @ slopes.T)[1].T)
        (best,) = _candidates(family, y, resolution, best.interpolant.warp, [estimate.smoothness])
        if best.loss > before.loss:
            break
    return best


def logarithms(y: Array) -> Iterator[SignedLog]:
    """The plain logarithm if y has one sign, and one that draws in the longer tail."""
    if not np.ptp(y):
        return
    if y.min() > 0 or y.max() < 0:
        yield SignedLog.of(y, 0.0, float(np.sign(y[0])), log=True)
    sign = 1.0 if np.mean(((y - y.mean()) / y.std()) ** 3) >= 0 else -1.0
    heights = sign * y - np.min(sign * y)
    margin = max(np.median(heights), np.mean(heights) / len(y))
    yield SignedLog.of(y, sign * float(np.min(sign * y) - margin), sign, log=True)


def blend(errors: Array, overfit: Array) -> Array:
    """The candidates' weights, from their leave-one-out errors (k, n).

    Half goes by stacking. That is greedy on few runs, so the rest goes by a tempered likelihood,
    in proportion to ‖eₖ‖^(−n/T). Each eₖ is first multiplied by √(1 + overfit).
    """
    errors = errors * np.sqrt(1 + overfit[:, None])
    sizes = np.linalg.norm(errors, axis=1)
    if not sizes.min():
        return np.asarray(np.eye(len(errors))[np.argmin(sizes)])
    likely = (sizes / sizes.min()) ** (-errors.shape[1] / _TEMPERING)
    weights = (stacking_weights(errors / sizes.min()) + likely / likely.sum()) / 2
    weights[np.argsort(-weights, kind="stable")[_MAX_MEMBERS:]] = 0
    weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
    return np.asarray(weights / weights.sum())
