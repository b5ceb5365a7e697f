"""A target with gaps that takes other targets as inputs: as measured, or else as predicted."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from elmvar.data.sources import Chunk
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.models.exact.model import ExactEnsemble
from elmvar.models.fitted import NumericModel
from elmvar.runtime.backend import Array, HostOnly, column_dots, to_host
from elmvar.runtime.hashing import row_hashes
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut
from elmvar.uncertainty.moments import Loadings, Moments, ratio
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.recalibration import Bias


def keys_of(X: Array) -> Array:
    return row_hashes(X).view(np.int64)


@dataclass(frozen=True)
class Informant(HostOnly):
    """Another target's own model, and its measured values on the scale of that model."""

    target: int
    name: str
    model: NumericModel
    # (m,) ascending hashes of the inputs at which it was measured, and its values there
    keys: Array = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    values: Array = field(default_factory=lambda: np.zeros(0))

    def measured(self, X: Array) -> Array:
        """(n,), with NaN where it was not."""
        keys = keys_of(X)
        at = np.searchsorted(self.keys, keys)
        return np.where(
            np.append(self.keys, 0)[at] == keys, np.append(self.values, np.nan)[at], np.nan
        )

    def at(self, X: Array) -> Array:
        """(3, n): the value, the variance of its model and its noise. Both are 0 if measured."""
        known = np.zeros((3, len(X)))
        known[0] = self.measured(X)
        if (gaps := np.isnan(known[0])).any():
            m = self.model.interval_moments(X[gaps])
            known[:, gaps] = m.centre, m.sampling + m.weight + m.bias, m.noise
        return known

    def knowing(self, X: Array, values: Array, final: bool = False) -> Self:
        """With more values. Inputs with two that differ get none, unless the first is ``final``."""
        keys, values = np.append(self.keys, keys_of(X)), np.append(self.values, values)
        keys, first, which = np.unique(keys, return_index=True, return_inverse=True)
        agreed = np.bincount(which, values != values[first][which]) == 0
        kept = np.flatnonzero(agreed | final)[: None if final else SAMPLE_ROWS]
        return replace(self, keys=keys[kept], values=values[first[kept]])

    def measured_in(self, rows: Chunk, final: bool = False) -> Self:
        """With the values of its own ``rows``. A limit is no value."""
        values = self.model.outcome.transform.forward(rows.y[:, 0])
        usable = np.isfinite(values) & (rows.censored is None or rows.censored[:, 0] == 0)
        return self.knowing(rows.X[usable], values[usable], final)

    def updated(self, model: NumericModel, rows: Chunk, final: bool) -> Self:
        """With the ``model`` that has learnt ``rows``, unless a refit put it on another scale."""
        same = model.outcome.transform == self.model.outcome.transform
        new = replace(self, model=model) if same else self
        return new.measured_in(rows, final) if len(self.keys) else new

    def unmeasured(self) -> "Informant":
        return Informant(self.target, self.name, self.model)


@dataclass(frozen=True)
class Informants(HostOnly):
    """An edit of chunks, which gives each informant a column after the inputs."""

    each: tuple[Informant, ...]

    def __call__(self, chunk: Chunk) -> Chunk:
        return replace(chunk, X=self.beside(chunk.X))

    def beside(self, X: Array) -> Array:
        return np.column_stack([X, *(informant.at(X)[0] for informant in self.each)])

    def fixed_at(self, model: NumericModel) -> "Informants":
        """Exact runs keep the values that they were fitted with, so that they stay exact."""
        if not isinstance(model, ExactEnsemble):
            return self
        X, values, _ = np.split(model.coded, [-1 - len(self.each), -1], axis=1)
        return Informants(
            tuple(one.knowing(X, z, True) for one, z in zip(self.each, values.T, strict=True))
        )


@dataclass(frozen=True)
class InformedModel(NumericModel, HostOnly):
    """y = g(x, z), where ``inner`` is g, and z holds the informants' values at x.

    Where z is predicted, with standard deviations s, its errors reach y through g's slopes. They
    add aᵀRa to the variance, for aₖ = (g(zₖ + sₖ) − g(zₖ − sₖ))/2 and their ``correlations`` R.
    """

    inner: NumericModel
    informants: Informants
    correlations: Array  # (k, k) of the informants' held-out errors
    carried: float = 1.0  # the share of their noise that is not in the noise of ``inner`` already

    @property
    def outcome(self) -> Outcome:  # type: ignore[override]
        return self.inner.outcome

    @property
    def members(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.inner.members

    @property
    def floats_per_row(self) -> int:
        return self.inner.floats_per_row + sum(i.model.floats_per_row for i in self.informants.each)

    def mean(self, X: Array) -> Array:
        if self.outcome.log_normal:  # whose mean depends on its variance
            return Predictive("", self.interval_moments(X), self.outcome).mean()
        return self.inner.mean(self.informants.beside(to_host(X)))

    def moments(self, X: Array) -> Moments:
        rows, _, *variances = self.propagated(X)
        return _widened(self.inner.moments(rows), *variances)

    def interval_moments(self, X: Array) -> Moments:
        rows, _, *variances = self.propagated(X)
        return _widened(self.inner.interval_moments(rows), *variances)

    def loadings(self, X: Array) -> Loadings:
        rows, slopes, variance, noise = self.propagated(X)
        own, theirs = self.inner.loadings(rows), []
        for informant, slope in zip(self.informants.each, slopes, strict=True):
            loadings = informant.model.loadings(to_host(X))
            theirs += [slope * loadings.model, slope * loadings.bias]
        root = np.vstack(theirs)
        root *= np.sqrt(ratio(variance, column_dots(root, root)))
        moments = _widened(own.moments, variance, noise)
        return replace(own, moments=moments, model=np.vstack([root, own.model]))

    def propagated(self, X: Array) -> tuple[Array, Array, Array, Array]:
        """The rows (n, d + k), g's slopes (k, n), and what z adds to variance and noise (n,)."""
        X = to_host(X)
        values, *variances = np.swapaxes([one.at(X) for one in self.informants.each], 0, 1)
        rows, stds = np.column_stack([X, *values]), np.sqrt(variances[0] + variances[1])
        slopes = np.zeros_like(stds)
        for index, std in enumerate(stds):
            if (gaps := std > 0).any():
                step = np.outer(std[gaps], np.arange(rows.shape[1]) == X.shape[1] + index)
                low, high = (
                    self.inner.interval_moments(rows[gaps] + s).centre for s in (-step, step)
                )
                slopes[index, gaps] = (high - low) / (2 * std[gaps])
        variance, noise = (
            column_dots(a, self.correlations @ a).clip(0) for a in slopes * np.sqrt(variances)
        )
        return rows, slopes, variance, self.carried * noise

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        names = [informant.name for informant in self.informants.each]
        return self.inner.describe((*labels, *names)) | {"informed_by": names}

    def debiased(self, bias: Bias) -> Self:
        return replace(self, inner=self.inner.debiased(bias))

    def inflated(self, factor: float) -> Self:
        inner = self.inner.inflated(factor)
        return replace(self, inner=inner, correlations=factor * self.correlations)

    def admitting(self, y: Array) -> Self:
        return replace(self, inner=self.inner.admitting(y))

    def recalibrated(self, held_out: HeldOut) -> Self:
        return replace(self, inner=self.inner.recalibrated(held_out))

    def with_outcome(self, outcome: Outcome) -> Self:
        return replace(self, inner=self.inner.with_outcome(outcome))


def _widened(moments: Moments, variance: Array, noise: Array) -> Moments:
    return replace(moments, sampling=moments.sampling + variance, noise=moments.noise + noise)


def own_model(model: NumericModel) -> NumericModel:
    """The part that was fitted to the target itself."""
    return model.inner if isinstance(model, InformedModel) else model
