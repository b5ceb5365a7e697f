"""The kernel: an ELM of infinite width (Huang and others, 2012), under a metric that is learnt.

Its basis is one kernel function for each training row, so it suits up to a few thousand rows. There
are two. A Matérn kernel of the standardised inputs suits smooth functions. The product of
exponential kernels of their ranks, which is the limit of a forest of random trees, suits steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmvar.gp import likelihood
from elmvar.gp.matern import MaternKernel, RadialFamily, UnitKernel
from elmvar.gp.posterior import JITTER, InverseFactor, Posterior, krige
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import Member, Spectrum, solve
from elmvar.linalg.subsets import farthest_points
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, cast, column_dots, empty, to_host
from elmvar.settings import Settings
from elmvar.terms.random_neurons import Pilot
from elmvar.terms.term import Term, TermFit, TuningData

_MIN_ROWS = 10
_MOST_LENGTHS = 128  # beyond so many columns, the least relevant share one length scale
_NEWTON_STEPS = 6
_TAIL = 0.01  # of the targets, at each end, are pulled in: one outlier would set the length scales
_NUGGET_FACTORS = 8.0 ** np.arange(6)
_MIN_NUGGET = 1e-8
_RANK = 160  # directions that are whitened. The others are local, and get the local noise
_IDLE_DIRECTION = 1e-3  # of the nugget: the fit gives a direction with less energy no weight
_SINGLE_PRECISION = 2e-3  # of the kernel's variance: float32 resolves a row's variance above it
_MOST_ADDED, _MOST_AT_ONCE = 512, 128  # centres, over all updates and in one


@dataclass(frozen=True)
class KernelBasis(Basis):
    """h(x) = [1, k(x, xᵢ)]. With the penalty βᵀKβ, ridge is kriging with a constant drift."""

    view: Array  # (v,) the features that it reads
    lengths: Array  # (v,)
    centres: Array  # (v, m) the training rows, in length scales
    smoothness: float  # Matérn's ν, or 0 for exp(−‖x − xᵢ‖₁)
    nugget: float  # α
    weight: Array  # (m,) the centres' weights

    @property
    def n_neurons(self) -> int:
        return 1 + int(self.centres.shape[1])

    def take(self, rows: Array) -> "KernelBasis":
        return replace(self, centres=self.centres[:, rows], weight=self.weight[rows])

    def between(self, scaled: Array, out: Array | None = None) -> Array:
        """The correlations (m, n) of the centres with rows (v, n) that are in length scales."""
        return UnitKernel(self.smoothness).between(self.centres, scaled, out)

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        out = empty((self.n_neurons, inputs.shape[1]), inputs) if out is None else out
        out[0] = 1
        self.between(inputs[self.view] / self.lengths[:, None], out[1:])
        return out

    def krige(self, y: Array, correlations: Array | None = None) -> Posterior:
        covariance = self.between(self.centres) if correlations is None else correlations.copy()
        np.fill_diagonal(covariance, 1 + np.maximum(self.nugget / self.weight, JITTER))
        return krige(covariance, y, np.ones((1, len(y))))

    def leverage(self, hidden: Array) -> Array:
        """The ordinary kriging variance over the nugget α: Hᵀ (1 + m, n) -> (n,).

        That variance is 1 − kᵀC⁻¹k + (1 − 1ᵀC⁻¹k)² / 1ᵀC⁻¹1, with C = K + diag(α/w). Unlike ‖u‖²,
        it includes the part of the function that the centres do not span.
        """
        leverage: Array = self._inverse.variance(hidden[1:]) / self.nugget
        return leverage

    def squared_weights(self, hidden: Array) -> Array:
        """‖z‖² (n,), for the kriging weights z = C⁻¹k + C⁻¹1·(1 − 1ᵀC⁻¹k) / 1ᵀC⁻¹1."""
        weights = self._inverse.weights(hidden[1:])
        return column_dots(weights, weights)

    @cached_property
    def _inverse(self) -> InverseFactor:
        """Of C = K + diag(α/w). It is quick to make, and too large to save."""
        return InverseFactor(to_host(self).krige(np.zeros(len(self.weight))))


def tune(
    data: TuningData, pilot: Pilot, settings: Settings, n_distinct: float, rng: np.random.Generator
) -> list[Term]:
    budget, n = settings.budgets, len(data.rows)
    fits = _MIN_ROWS <= n == n_distinct <= budget.kernel_rows
    if not fits or settings.monotonic or not data.suits_learning(settings):
        return []
    kinds = ("smooth kernel", "step kernel")[: budget.kernels]
    return [_tuned(name, data, pilot.effects, budget.metric_rows) for name in kinds]


def _tuned(name: str, data: TuningData, effects: Array, most_rows: int) -> "KernelTerm":
    """Learn length scales and nugget by likelihood, once without each fold, and average them.

    Errors under scales that had seen the row would be too small, and favour the kernel in the
    blend.
    """
    rows, scaling, steps = data.rows, data.preprocessor.scaling, name == "step kernel"
    view = scaling.view(ranked=steps)
    order = np.argsort(np.argsort(-effects, kind="stable"), kind="stable")
    owners = np.minimum(order, _MOST_LENGTHS)[scaling.owners()[view]]
    inputs, y = data.inputs[view], rows.y.clip(*np.quantile(rows.y, [_TAIL, 1 - _TAIL]))
    splits = data.splitter.splits(rows)
    # A small part of the rows biases the errors of them all but little, so one fit then serves.
    searched = splits if len(rows) <= len(splits) * most_rows else splits[:1]
    fits: list[likelihood.Estimate[MaternKernel]] = []
    for index, (train, _) in enumerate(searched):
        picked = np.roll(np.flatnonzero(train), -index * most_rows)[:most_rows]
        choices = [0.5] if steps else [fits[0].smoothness] if fits else [1.5, 2.5, np.inf]
        family = RadialFamily(inputs[:, picked], owners)
        # Known errors are precisions, and scale the nugget. Other weights count copies of one row.
        known = None if rows.excess_variance is None else rows.weight[picked]
        limits: Any = {"max_steps": _NEWTON_STEPS, "tolerance": likelihood.COARSE}
        fits.append(likelihood.fit(family, y[picked], choices, weights=known, **limits)[0])

    def kernel(parts: Sequence[likelihood.Estimate[MaternKernel]]) -> KernelBasis:
        lengths = 1 / np.mean([1 / fit.kernel.lengths for fit in parts], axis=0)
        nugget = max(float(np.exp(np.mean([np.log(fit.nugget) for fit in parts]))), _MIN_NUGGET)
        smoothness = 0.0 if steps else fits[0].smoothness
        return KernelBasis(
            view, lengths, inputs / lengths[:, None], smoothness, nugget, rows.weight
        )

    whole = kernel(fits)
    activation = (
        "exponential" if steps else f"Matérn {whole.smoothness:g}".replace("Matérn inf", "gaussian")
    )
    description = {"name": name, "neurons": len(rows), "activation": activation}
    description["slope"] = float(np.sqrt(whole.centres.var(axis=1).sum()))
    by_fold = [kernel([fit]) for fit in fits] if len(fits) > 1 else [whole] * len(splits)
    return KernelTerm([whole], description, needs_grams=False, by_fold=by_fold)


@dataclass(frozen=True)
class KernelTerm(Term):
    by_fold: Sequence[KernelBasis] = ()  # each under a metric that has not seen that fold

    def fit(self, grams: Sequence[list[Gram]], data: TuningData) -> TermFit:
        rows, (whole,) = data.rows, self.bases
        assert isinstance(whole, KernelBasis)
        splits, correlations = data.splitter.splits(rows), whole.between(whole.centres)
        # The leverages are the whole kernel's, as at new rows. A fold's own nugget, which is their
        # unit, can differ a thousandfold.
        if data.splitter.by_row:
            solution = whole.krige(rows.y, correlations)
            errors, leverage = _without_each_row(whole, solution, rows.held)
            for kernel, (_, test) in zip(self.by_fold, splits, strict=True):
                if kernel is not whole:
                    order = np.argsort(test, kind="stable")
                    tested_last = kernel.take(order)
                    of_fold = tested_last.krige(rows.y[order])
                    errors[test] = _without_each_row(tested_last, of_fold, rows.held[test])[0]
        else:
            factor, errors = _best_damping(self.by_fold, data)
            whole = replace(whole, nugget=factor * whole.nugget)
            solution, leverage = whole.krige(rows.y, correlations), np.empty(len(rows))
            for rest, _, test, hidden in _without_each_fold([whole] * len(splits), data):
                leverage[test] = rest.leverage(hidden)
        vars(whole)["_inverse"] = InverseFactor(solution)  # or it would be factorised again
        spectrum = _leading_spectrum(whole, correlations, rows.y)
        loss, weights = float(rows.mean(errors**2)), np.r_[solution.coefficients, solution.weights]
        term = replace(self, bases=[whole])
        fitted = weights[0] + weights[None, 1:] @ correlations
        results = errors[None], leverage, loss, fitted
        return _KernelFit(term, [spectrum], whole.nugget, *results, output_weights=weights)


@dataclass(frozen=True)
class _KernelFit(TermFit):
    output_weights: Array | None = None  # of the whole kernel, not only its leading directions

    def members(self, min_penalty: float = 0) -> list[Member]:
        assert self.output_weights is not None
        member = solve(self.term.bases[0], self.spectra[0], self.alpha)
        return [replace(member, output_weights=self.output_weights[None])]

    def compact(self, member: Member) -> Member:
        if self.alpha * (1 + np.median(self.leverage)) < _SINGLE_PRECISION:
            return member
        return replace(member, whitening=member.whitening.astype(np.float32))


def _without_each_row(kernel: KernelBasis, solution: Posterior, held: Array) -> Array:
    """Errors and leverages (2, k) of the last k rows, as the weight ``held`` leaves each in turn.

    With P the hat matrix and s = held/w, they are (y − Py)ᵢ and Pᵢᵢ/wᵢ, each over 1 − sPᵢᵢ.
    """
    first = len(kernel.weight) - len(held)
    weight = kernel.weight[first:]
    noise, share = np.maximum(kernel.nugget / weight, JITTER), held / weight
    unexplained = noise * solution.precision_diagonal(first)  # 1 − diag P
    inflation = 1 / (1 - share + share * unexplained)
    leverage = (1 - unexplained).clip(0) / weight
    return np.asarray(inflation * [noise * solution.weights[first:], leverage])


def _best_damping(kernels: Sequence[KernelBasis], data: TuningData) -> tuple[float, Array]:
    """A factor on the nugget, and the held-out errors under it.

    The likelihood takes what a group's rows share for signal, so a larger nugget may do better.
    """
    best = np.inf, 1.0, np.zeros(len(data.rows))
    for factor in _NUGGET_FACTORS:
        damped = [replace(kernel, nugget=factor * kernel.nugget) for kernel in kernels]
        errors = data.rows.y.copy()
        for rest, train, test, hidden in _without_each_fold(damped, data):
            solution = rest.krige(data.rows.y[train])
            errors[test] -= np.r_[solution.coefficients, solution.weights] @ hidden
        if (loss := float(data.rows.mean(errors**2))) >= best[0]:
            break
        best = loss, factor, errors
    return best[1:]


def _without_each_fold(
    kernels: Sequence[KernelBasis], data: TuningData
) -> Iterator[tuple[KernelBasis, Array, Array, Array]]:
    """Each fold's kernel on the other rows, the two masks, and its neurons at the fold's rows."""
    for kernel, (train, test) in zip(kernels, data.splitter.splits(data.rows), strict=True):
        rest = kernel.take(train)
        yield rest, train, test, rest.hidden(data.inputs[:, test])


def _leading_spectrum(kernel: KernelBasis, correlations: Array, y: Array) -> Spectrum:
    """The ridge problem within the kernel's leading directions, by one power iteration."""
    size = len(y)
    span = np.linalg.qr(correlations @ np.linalg.qr(correlations[:, :_RANK])[0])[0]
    applied = correlations @ span
    energy, turn = np.linalg.eigh(span.T @ applied)
    kept = energy > _IDLE_DIRECTION * min(kernel.nugget, energy[-1])
    turn = turn[:, kept] / np.sqrt(energy[kept])  # so that βᵀKβ is a plain sum of squares
    joined = np.vstack([np.ones(size), (applied @ turn).T, y]) * np.sqrt(kernel.weight)
    spectrum = Gram((joined @ joined.T)[None], len(joined) - 1).centred_spectrum()
    directions = spectrum.directions
    on_centres = np.concatenate([directions[..., :1], directions[..., 1:] @ (span @ turn).T], -1)
    return replace(spectrum, directions=on_centres)


@dataclass(frozen=True)
class UpdatedKernel(KernelBasis):
    """A kernel after updates, which change only the member's whitened directions.

    Its leverage is kriging's − ‖u₀‖² + ‖u‖², with u₀ whitened as first fitted and u as now.
    """

    whitening: Array  # (2, r, N) the member's, as first fitted and now
    shrinkage: Array  # (2, r)

    def leverage(self, hidden: Array) -> Array:
        first, now = cast(self.whitening, hidden.dtype) @ hidden
        rest = super().leverage(hidden) - column_dots(first, first)
        leverage: Array = rest.clip(0, None) + column_dots(now, now)
        return leverage

    def squared_weights(self, hidden: Array) -> Array:
        squares = (cast(self.whitening, hidden.dtype) @ hidden) ** 2
        first, now = (cast(self.shrinkage, hidden.dtype)[:, None] @ squares)[:, 0]
        whole: Array = (super().squared_weights(hidden) - first).clip(0, None) + now
        return whole


def with_updated_variance(new: Member, old: Member) -> Member:
    """The updated member ``new``, with the whitening that its kernel's variance needs.

    ``old`` is the member before the update. A member that is no kernel is returned unchanged.
    """
    if not isinstance(kernel := new.layer, KernelBasis):
        return new
    first = old.layer if isinstance(old.layer, UpdatedKernel) else old
    added = kernel.n_neurons - old.layer.n_neurons
    whitening = np.array([np.pad(first.whitening[0], ((0, 0), (0, added))), new.whitening[0]])
    shrinkage = np.array([first.shrinkage[0], new.shrinkage[0]])
    plain = {field.name: getattr(kernel, field.name) for field in fields(KernelBasis)}
    updated = UpdatedKernel(**plain, whitening=whitening, shrinkage=shrinkage)
    vars(updated).update(vars(kernel) | vars(updated))  # its cached factors are still right
    return replace(new, layer=updated)


def with_more_centres(member: Member, inputs: Array, residuals: Array, weight: Array) -> Member:
    """The member after kriging its ``residuals`` at rows ``inputs`` (features + 1, n).

    Rows far from every centre become centres, and each row is then pooled with its nearest one.
    The old rows have no residual left to give, so they count only in the centres' weights.
    """
    old = member.layer
    assert isinstance(old, KernelBasis)
    points = inputs[old.view] / old.lengths[:, None]
    added = int(np.count_nonzero(~member.whitening[0].any(axis=0)))
    picks = _new_centres(old, points, min(_MOST_ADDED - added, _MOST_AT_ONCE))
    kernel = replace(old, centres=np.hstack([old.centres, points[:, picks]]))
    correlations = kernel.between(points)
    nearest, size = correlations.argmax(axis=0), len(correlations)
    # Moving a row to its centre adds the function's change over that step to the row's noise.
    weight = weight / (1 + weight * _difference_variance(kernel, correlations.max(axis=0)))
    totals = np.pad(old.weight, (0, len(picks))) + np.bincount(nearest, weight, size) + 1e-12
    kernel = replace(kernel, weight=totals)
    step = kernel.krige(np.bincount(nearest, weight * residuals, size) / totals)
    weights = np.pad(member.output_weights[0], (0, len(picks)))
    weights += np.r_[step.coefficients, step.weights]
    whitening = np.pad(member.whitening, ((0, 0), (0, 0), (0, len(picks))))
    return Member(kernel, weights[None], whitening, member.shrinkage)


def _difference_variance(kernel: KernelBasis, correlation: Array) -> Array:
    """Var(f(x) − f(x′)) = 2(1 − k(x, x′)), over the nugget."""
    return np.asarray(2 * (1 - correlation).clip(0) / kernel.nugget)


def _new_centres(kernel: KernelBasis, points: Array, most: int) -> list[int]:
    """Farthest points first, until f differs from the nearest centre by less than the noise."""

    def change_from(pick: int) -> Array:
        return _difference_variance(
            kernel, replace(kernel, centres=points[:, [pick]]).between(points)[0]
        )

    nearest = _difference_variance(kernel, kernel.between(points).max(axis=0))
    return farthest_points(nearest, change_from, most, within=0.5)
