"""A kernel member in updates: its variance, and rows that lie away from its centres."""

from dataclasses import dataclass, fields, replace

import numpy as np

from elmvar.linalg.ridge import Member
from elmvar.linalg.subsets import farthest_points
from elmvar.runtime.backend import Array, cast, column_dots
from elmvar.terms.kernel import Kernel

_MOST_ADDED, _MOST_AT_ONCE = 512, 128  # centres, over all updates and in one


@dataclass(frozen=True)
class UpdatedKernel(Kernel):
    """Updates teach a member's whitened directions. The rest keeps its variance from kriging."""

    whitening: Array  # (2, r, N) the member's, as first fitted and now
    shrinkage: Array  # (2, r)

    def leverage(self, hidden: Array) -> Array:
        first, now = cast(self.whitening, hidden.dtype) @ hidden
        rest = super().leverage(hidden) - column_dots(first, first)
        leverage: Array = rest.clip(0, None) + column_dots(now, now)
        return leverage

    def squared_weights(self, inputs: Array) -> Array:
        squares = (cast(self.whitening, inputs.dtype) @ self.hidden(inputs)) ** 2
        first, now = (cast(self.shrinkage, inputs.dtype)[:, None] @ squares)[:, 0]
        whole: Array = (super().squared_weights(inputs) - first).clip(0, None) + now
        return whole


def with_updated_variance(new: Member, old: Member) -> Member:
    """``new``, which was ``old`` before an update. If its basis is a kernel, that is told so."""
    if not isinstance(kernel := new.layer, Kernel):
        return new
    first = old.layer if isinstance(old.layer, UpdatedKernel) else old
    added = kernel.n_neurons - old.layer.n_neurons
    whitening = np.array([np.pad(first.whitening[0], ((0, 0), (0, added))), new.whitening[0]])
    shrinkage = np.array([first.shrinkage[0], new.shrinkage[0]])
    plain = {field.name: getattr(kernel, field.name) for field in fields(Kernel)}
    updated = UpdatedKernel(**plain, whitening=whitening, shrinkage=shrinkage)
    vars(updated).update(vars(kernel) | vars(updated))  # its cached factors are still right
    return replace(new, layer=updated)


def with_more_centres(member: Member, inputs: Array, residuals: Array, weight: Array) -> Member:
    """The member after kriging its ``residuals`` at rows ``inputs`` (features + 1, n).

    Rows far from every centre become centres, and each row is then pooled with its nearest one.
    The old rows have no residual left to give, so they count only in the centres' weights.
    """
    old = member.layer
    assert isinstance(old, Kernel)
    points = inputs[old.view] / old.lengths[:, None]
    added = int(np.count_nonzero(~member.whitening[0].any(axis=0)))
    picks = _lonely(old, points, min(_MOST_ADDED - added, _MOST_AT_ONCE))
    kernel = replace(old, centres=np.hstack([old.centres, points[:, picks]]))
    correlations = kernel.between(points)
    nearest, size = correlations.argmax(axis=0), len(correlations)
    # Moving a row to its centre adds the function's change over that step to the row's noise.
    weight = weight / (1 + weight * _change(kernel, correlations.max(axis=0)))
    totals = np.pad(old.weight, (0, len(picks))) + np.bincount(nearest, weight, size) + 1e-12
    kernel = replace(kernel, weight=totals)
    step = kernel.krige(np.bincount(nearest, weight * residuals, size) / totals)
    weights = np.pad(member.output_weights[0], (0, len(picks)))
    weights += np.r_[step.coefficients, step.weights]
    whitening = np.pad(member.whitening, ((0, 0), (0, 0), (0, len(picks))))
    return Member(kernel, weights[None], whitening, member.shrinkage)


def _change(kernel: Kernel, correlation: Array) -> Array:
    """The variance of the function's change between two points, for each unit of noise."""
    return np.asarray(2 * (1 - correlation).clip(0) / kernel.nugget)


def _lonely(kernel: Kernel, points: Array, most: int) -> list[int]:
    """Farthest first, until the function changes less on the way to a centre than noise does."""

    def change_from(pick: int) -> Array:
        return _change(kernel, replace(kernel, centres=points[:, [pick]]).between(points)[0])

    nearest = _change(kernel, kernel.between(points).max(axis=0))
    return farthest_points(nearest, change_from, most, within=0.5)
