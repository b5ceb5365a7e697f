"""The true variance of a fit, over new noise and new random weights at fixed inputs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from elmvar.estimators.classic import ClassicELM
from elmvar.init import Fixed
from elmvar.neurons.layer import with_ones
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.memory import require_memory


class Data(Protocol):
    """What a study needs of a generator's result. `elmvar.datasets.Simulated` has it."""

    @property
    def X(self) -> Any: ...
    @property
    def y(self) -> Array: ...
    @property
    def truth(self) -> Array: ...
    @property
    def noise_variance(self) -> Array: ...
    def redraw(self, random_state: np.random.Generator, /) -> "Data": ...


class _RunningVariance:
    """Welford's sample variance of a series of arrays."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def add(self, values: Array) -> None:
        self.count += 1
        step = values - self.mean
        self.mean = self.mean + step / self.count
        self.squares = self.squares + step * (values - self.mean)

    @property
    def variance(self) -> Array:
        return np.asarray(self.squares / (self.count - 1))


def reseeded(estimator: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy with new seeds, a pipeline's steps included."""
    copy = clone(estimator)
    names = [name for name in copy.get_params() if name.rpartition("__")[2] == "random_state"]
    return copy.set_params(**{name: int(rng.integers(2**31)) for name in names})


def variance_by_refits(
    estimator: Any,
    train: Data,
    tables: Sequence[Any],
    count: int,
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> Array:
    """The paper's ground truth at the rows of ``tables``: the variance of ``count`` whole fits."""
    spread = _RunningVariance()
    for _ in range(count):
        model = reseeded(estimator, rng).fit(train.X, train.redraw(rng).y)
        spread.add(np.concatenate([np.ravel(model.predict(X)) for X in tables]))
        advance()
    return spread.variance


def has_linear_members(estimator: Any) -> bool:
    """Whether the members are independent draws, each linear in y, as equation (2) assumes."""
    return (
        type(estimator) is ClassicELM
        and np.ndim(estimator.alpha) == 0
        and not isinstance(estimator.init, Fixed)
    )


def variance_by_members(
    estimator: ClassicELM,
    train: Data,
    tables: Sequence[Any],
    count: int,
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> Array:
    """The same quantity from equation (2), with the true f and Σ, over ``count`` single members.

    A member predicts zᵀy, so no noise need be drawn. The variance of a mean of M members is
    (E[zᵀΣz] + Var[zᵀf]) / M + E[z₁ᵀΣz₂] · (M − 1)/M, and every pair of draws serves the last term.
    """
    # One homoskedastic member is fitted without a variance pass.
    single = clone(estimator).set_params(n_members=1, variance="homoskedastic", jackknife=False)
    coder = reseeded(single, rng).fit(train.X, train.truth)
    fitted_at = with_ones(np.concatenate(list(coder._coded(train.X)), dtype=float))
    pieces = [piece for X in tables for piece in coder._coded(X)]
    asked_at = with_ones(np.concatenate(pieces, dtype=float))
    shape = (asked_at.shape[1], fitted_at.shape[1])
    remedy = "Use fewer rows, or ground_truth='refits'."
    require_memory(2.0 * shape[0] * shape[1], "The ground truth", remedy)

    noise_std = np.sqrt(train.noise_variance)
    total, own, spread = np.zeros(shape), np.zeros(shape[0]), _RunningVariance()
    for _ in range(count):
        (member,) = reseeded(single, rng).fit(train.X, train.truth)._ensembles[0].members
        ((_, _, _, basis),) = member.by_cell(fitted_at)
        ((_, _, noiseless, features),) = member.by_cell(asked_at)
        basis *= noise_std
        total += features.T @ basis  # zᵀ√Σ
        own += column_dots(features, basis @ basis.T @ features)
        spread.add(noiseless)
        advance()
    between = (column_dots(total.T, total.T) - own) / (count * (count - 1))
    members = estimator.n_members
    return np.asarray((own / count + spread.variance + (members - 1) * between) / members)
