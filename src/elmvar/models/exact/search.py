"""Candidate processes for exact runs, each fitted by likelihood, and their weights in a blend.

No one kernel suits every simulator. So both forms are tried at several smoothnesses. The better is
tried on logarithms of the target and with a nugget, and the other on the better logarithm. The
radial one is also turned along the directions in which the function changes.
The list and its constants were chosen on the functions of benchmarks/simulators.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.data.transform import SignedLog
from elmvar.gp.anova import AnovaCorrelations
from elmvar.gp.likelihood import MAX_STEPS, Estimate, Posterior
from elmvar.gp.matern import SMOOTHNESS, RadialCorrelations, decay, squared_distances
from elmvar.gp.posterior import JITTER
from elmvar.linalg.subsets import stacking_weights
from elmvar.models.exact.interpolant import Covariance, Interpolant, rotated, whole
from elmvar.runtime.backend import Array

MAX_ANOVA_GROUPS = 32  # its cost grows with the inputs, where a radial kernel's hardly does
_RUNS_PER_TURNED_INPUT = 8  # with fewer, the gradients' directions are mostly error
_TURNS = 2
_FIRST_NUGGET = 1e-4
_TOLERANCE = 0.2  # of the log posterior: the blend is no better for finer modes
_MAX_MEMBERS = 5
_TEMPERING = 6  # so many leave-one-out errors count as one independent normal error
_LEAST_WEIGHT = 0.03  # a member with less is not worth its cost at every prediction
_NO_ROTATION = np.zeros((0, 0))


@dataclass(frozen=True)
class Candidate:
    """A process, and how well it predicts each run from the others."""

    interpolant: Interpolant
    overfit: float  # hyperparameters for each independent leave-one-out error
    held_out: Array  # (n,) leave-one-out means
    logs: Array


@dataclass(frozen=True)
class _Form:
    """A kind of kernel on some runs."""

    correlations: RadialCorrelations | AnovaCorrelations
    owners: Array
    rotation: Array
    y: Array

    def ladder(self, warp: SignedLog) -> list[Candidate]:
        """From ν = 5/2, for as long as the likelihood rises. The best comes first."""
        posterior = Posterior(self.correlations, warp.forward(self.y), JITTER, tolerance=_TOLERANCE)
        found = posterior.ladder(posterior.cold_starts(), SMOOTHNESS, 2, MAX_STEPS)
        return [self._candidate(estimate, posterior, warp) for estimate in found]

    def climb(
        self, smoothness: float, warp: SignedLog, *starts: Array, nugget: float | None = JITTER
    ) -> Candidate:
        """From the likeliest of the prior's centre and ``starts``."""
        posterior = Posterior(self.correlations, warp.forward(self.y), nugget, tolerance=_TOLERANCE)
        warm = [posterior.pack(logs, _FIRST_NUGGET, 1.0) for logs in starts]
        estimate = posterior.climb([*warm, posterior.centre], smoothness)
        return self._candidate(estimate, posterior, warp)

    def like(self, other: Candidate, warp: SignedLog, nugget: float | None = JITTER) -> Candidate:
        return self.climb(other.interpolant.kernel.smoothness, warp, other.logs, nugget=nugget)

    def _candidate(self, estimate: Estimate, posterior: Posterior, warp: SignedLog) -> Candidate:
        form, kriging, z = self.correlations, estimate.kriging, warp.forward(self.y)
        shares = form.shares(estimate.logs) if isinstance(form, AnovaCorrelations) else np.zeros(0)
        lengths = np.exp(estimate.logs[self.owners])
        kernel = Covariance(self.rotation, lengths, estimate.smoothness, self.owners, shares)
        precision = kriging.precision()
        diagonal = precision.diagonal()
        errors = posterior.unit**0.5 * kriging.weights / diagonal
        # A smooth kernel's leave-one-out errors move together, so that they count as few.
        independent = len(z) ** 2 / np.sum(precision**2 / np.outer(diagonal, diagonal))
        angles = len(self.rotation) * (len(self.rotation) - 1) // 2
        return Candidate(
            Interpolant(kernel, warp, estimate.nugget),
            float((estimate.n_effective + angles) / independent),
            warp.inverse(z - errors),
            estimate.logs[: posterior.size],
        )


def search(
    runs: Array, owners: Array, n_numbers: int, y: Array, warps: Sequence[SignedLog]
) -> list[Candidate]:
    """For ``runs`` (features, n), whose first ``n_numbers`` features are numbers.

    The first candidate is the likeliest radial one.
    """
    plain = SignedLog.of(y, float(y.mean()))
    forms = [_Form(RadialCorrelations(runs, owners), owners, _NO_ROTATION, y)]
    if 1 < owners.max() + 1 <= MAX_ANOVA_GROUPS:
        forms.append(_Form(AnovaCorrelations(runs, owners), owners, _NO_ROTATION, y))
    ladders = [form.ladder(plain) for form in forms]
    found = [candidate for ladder in ladders for candidate in ladder]
    firsts = [(form, ladder[0]) for form, ladder in zip(forms, ladders, strict=True)]
    (form, best), *others = sorted(firsts, key=lambda pair: _error(pair[1], y))
    warped = [form.like(best, warp) for warp in warps]
    found += [*warped, form.like(best, plain, nugget=None)]
    if warped:
        warp = min(warped, key=lambda candidate: _error(candidate, y)).interpolant.warp
        found += [other.like(its_best, warp) for other, its_best in others]
    if 1 < n_numbers <= len(y) / _RUNS_PER_TURNED_INPUT:
        found.append(_turned(ladders[0][0], runs, n_numbers, y))
    return found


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


def _turned(best: Candidate, runs: Array, n_numbers: int, y: Array) -> Candidate:
    """On the eigenvectors of the gradients' outer products, which find an oblique ridge or kink."""
    owners = best.interpolant.kernel.owners.copy()
    owners[n_numbers:] += n_numbers  # an indicator of gaps cannot turn with its number
    owners = np.unique(owners, return_inverse=True)[1]
    for _ in range(_TURNS):
        slopes = _slopes(best.interpolant, runs, y)[:n_numbers]
        rotation = np.linalg.eigh(slopes @ slopes.T)[1].T
        form = _Form(RadialCorrelations(rotated(runs, rotation), owners), owners, rotation, y)
        before, best = best, form.climb(best.interpolant.kernel.smoothness, best.interpolant.warp)
        if _error(best, y) > _error(before, y):
            break
    return best


def _error(candidate: Candidate, y: Array) -> float:
    return float(np.sum((y - candidate.held_out) ** 2) * (1 + candidate.overfit))


def _slopes(interpolant: Interpolant, runs: Array, y: Array) -> Array:
    """A radial interpolant's gradients at its runs, (features, n)."""
    kernel = interpolant.kernel
    (kriging,) = interpolant.solve(runs, y, whole(runs)).krigings
    x = kernel.scaled(runs)
    pull = kriging.weights[:, None] * decay(squared_distances(x, x), kernel.smoothness)
    return rotated((x @ pull - x * pull.sum(axis=0)) / kernel.lengths[:, None], kernel.rotation.T)


def blend(errors: Array, overfit: Array) -> Array:
    """The candidates' weights, from their leave-one-out errors (k, n).

    Half goes by stacking. That is greedy on few runs, so the rest goes to all the candidates that
    are nearly as good as the best. Their disagreement is also a guide to the error.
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
