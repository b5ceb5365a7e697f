"""The terms of a classifier. Each member has one basis and one whitening for all the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from elmvar.gp.posterior import solve_lower
from elmvar.linalg.factors import Gram
from elmvar.linalg.recursive import Innovation, innovations
from elmvar.linalg.ridge import Member, Spectrum, penalty_unit, solve
from elmvar.models.classifier.link import (
    cross_entropy,
    log_softmax,
    softmax_path,
    working_residuals,
)
from elmvar.neurons.layer import LINEAR, Basis, Layer, Rows
from elmvar.runtime.backend import Array, to_host, zeros
from elmvar.runtime.resources import ordered_map
from elmvar.settings import Budget
from elmvar.terms.kernel import KernelBasis
from elmvar.terms.random_neurons import Search, random_term
from elmvar.terms.refined import refine
from elmvar.terms.term import Term, TuningData, permutation_effects, spectrum_of

_PENALTIES = np.logspace(-8, 1, 14)  # as shares of the hidden layer's total variance
_LOGISTIC_PENALTIES = np.logspace(2.5, -1.5, 9)  # on the slopes of standardised inputs
_SMALL_SHARE = 0.03  # a least-squares fit cannot tell shares below about this from zero
# Chosen on the benchmark sets, in mean distances between rows.
_SMOOTH_LENGTH, _STEP_LENGTH = 1.0, 0.125
_NETWORK_PENALTY = 1.0  # of the posterior by which an update moves a network's output weights
_KERNEL_RANK = 256  # directions along which an update can move a kernel's fit
_JITTER = 1e-6
_SHUFFLED_ROWS = 256
_SHARE_TO_LOGIT = 4  # the slope of the logit at a half


@dataclass(frozen=True)
class ClassTerm:
    """Members with output weights (cells, K, N)."""

    members: tuple[Member, ...]
    logistic: bool  # the outputs are logits; otherwise they fit the classes' indicators

    def scores(self, inputs: Array) -> Array:
        """(d + 1, n) -> (F, K, n)."""
        total = zeros((self.members[0].output_weights.shape[1], inputs.shape[1]), inputs)
        for member in self.members:
            for cell, rows in member.layer.split(inputs):
                hidden = member.layer.hidden(inputs[:, rows], cell)
                total[:, rows] += member.output_weights[cell] @ hidden
        return self.scores_of(to_host(total) / len(self.members))

    def scores_of(self, outputs: Array) -> Array:
        """What the members' mean outputs (K, n) suggest as logits, (F, K, n).

        Fitted indicators estimate the probabilities, so their logs suit classes that overlap.
        Where the classes lie apart they measure a margin, and are logits but for their scale.
        """
        if self.logistic:
            return log_softmax(outputs)[None]
        return np.array([_soft_log(outputs), _SHARE_TO_LOGIT * outputs])

    def innovations(self, inputs: Array, targets: Array, weight: Array) -> list[list[Innovation]]:
        """What rows with the indicators ``targets`` (K, n) add to each member."""

        def working(rows: Rows, fitted: Array) -> tuple[Array, Array]:
            if not self.logistic:
                return targets[:, rows] - fitted, weight[rows]
            residuals, curvature = working_residuals(fitted, targets[:, rows])
            return residuals, curvature * weight[rows]

        return [innovations(member, inputs, working) for member in self.members]


@dataclass(frozen=True)
class ClassTermFit:
    term: ClassTerm
    held_out: Array  # scores at the sampled rows, (F, K, n)
    description: dict[str, Any]  # for ``summary_``

    @staticmethod
    def of(
        members: Sequence[Member], logistic: bool, outputs: Array, description: dict[str, Any]
    ) -> "ClassTermFit":
        """From the held-out ``outputs`` (K, n)."""
        compact = (replace(m, whitening=m.whitening.astype(np.float32)) for m in members)
        term = ClassTerm(tuple(compact), logistic)
        return ClassTermFit(term, term.scores_of(outputs), description | {"members": len(members)})


def consensus(scores: Sequence[Array]) -> Array:
    """The plain average of some terms' probabilities, (K, n), from each one's scores."""
    return np.asarray(np.mean([np.exp(log_softmax(term[0])) for term in scores], axis=0))


def shift_score(shares: Array, shift: Array) -> Array:
    """What adding ``shift`` to the probabilities ``shares`` does to their logs, (1, K, n)."""
    return np.asarray(_soft_log(shares + shift) - _soft_log(shares))[None]


def _soft_log(shares: Array) -> Array:
    """log((s + √(s² + 4ε²))/2): near log s for shares s well above ε, and finite below 0."""
    return np.asarray(np.log((shares + np.hypot(shares, 2 * _SMALL_SHARE)) / 2 + 1e-12))


def fit_indicators(term: Term, data: TuningData) -> ClassTermFit:
    """Ridge fits of the classes' indicators, ``data.rows.y`` (n, K), on a term's bases."""
    rows, inputs, splitter = data.rows, data.inputs, data.splitter
    folds = splitter.folds(rows.X, rows.groups)

    def fit(basis: Basis) -> tuple[Spectrum, Array]:
        grams = splitter.grams(basis, inputs, rows.y.T, rows.weight, folds)
        spectrum = spectrum_of(grams)
        alphas = _PENALTIES * penalty_unit(spectrum)
        return spectrum, splitter.held_out_path(basis, grams, spectrum, alphas, rows, inputs)[0]

    spectra, errors = [], np.zeros(1)
    for spectrum, member_errors in ordered_map(fit, term.bases, data.workers):
        spectra.append(spectrum)
        errors = errors + member_errors / len(term.bases)
    losses = rows.mean(np.sum(errors**2, axis=0))
    best = np.nanargmin(losses)
    members = []
    for basis, spectrum in zip(term.bases, spectra, strict=True):
        alpha = _PENALTIES[best] * penalty_unit(spectrum)
        each = (solve(basis, spectrum, alpha, target) for target in range(len(errors)))
        weights = np.stack([member.output_weights for member in each], axis=1)
        members.append(replace(solve(basis, spectrum, alpha), output_weights=weights))
    return ClassTermFit.of(members, False, rows.y.T - errors[:, best], term.description)


def fit_logistic(data: TuningData, screened: bool) -> ClassTermFit:
    """Multinomial logistic regression on the inputs themselves.

    If ``screened``, each fit scales the inputs by how well they part the classes in its own rows.
    """
    rows, inputs, targets = data.rows, data.inputs, data.rows.y.T
    view, splits = data.preprocessor.scaling.view(ranked=False), data.splitter.splits(rows)

    def linear(weight: Array) -> Layer:
        scales = _separation(inputs[view], targets, weight) if screened else np.ones(len(view))
        picked = np.eye(len(inputs))[[-1, *view]] * np.append(1, scales)[:, None]
        picked = picked[picked.any(axis=1)]
        return Layer(picked[None], ((LINEAR, len(picked)),))

    weights = rows.weight * np.array([np.ones(len(rows)), *(fitted for fitted, _ in splits)])
    bases = list(map(linear, weights))
    paths = [
        softmax_path(basis, inputs, targets, weight, _LOGISTIC_PENALTIES)
        for basis, weight in zip(bases, weights, strict=True)
    ]
    best: tuple[float, float, Array, Array] | None = None
    for alpha, whole, *others in zip(_LOGISTIC_PENALTIES, *paths, strict=True):
        logits = whole @ bases[0].hidden(inputs)
        for of_fold, basis, (_, held) in zip(others, bases[1:], splits, strict=True):
            logits[:, held] = of_fold @ basis.hidden(inputs[:, held])
        loss = float(rows.mean(cross_entropy(logits, targets)[0]))
        if best is not None and loss > best[0]:
            break
        best = loss, alpha, whole, logits
    assert best is not None
    _, alpha, output_weights, logits = best
    name, size = "screened " * screened + "logistic", bases[0].n_neurons - 1
    member = logistic_member(bases[0], output_weights, alpha, data)
    return ClassTermFit.of(
        [member], True, logits, {"name": name, "neurons": size, "activation": LINEAR}
    )


def _separation(inputs: Array, targets: Array, weight: Array) -> Array:
    """√(χ² − c)₊ for each of p inputs (p, n), scaled to at most 1.

    χ² is the between-class sum of squares over the input's variance. c is the value that one in p
    idle inputs would pass, or half the largest χ² if that is less.
    """
    centred = inputs - np.average(inputs, axis=1, weights=weight)[:, None]
    between = ((centred * weight) @ targets.T) ** 2 @ (1 / (targets @ weight + 1))
    statistic = weight.sum() * between / (centred**2 @ weight + 1e-9)  # χ², by chance
    chance = chdtri(len(targets) - 1, 1 / len(inputs))
    excess = np.sqrt((statistic - min(chance, 0.5 * statistic.max())).clip(0))
    return np.asarray(np.round(excess / max(excess.max(), 1e-9), 3))


def logistic_member(basis: Basis, output_weights: Array, alpha: float, data: TuningData) -> Member:
    """A member with the given weights (K, N), and the whitening of their Laplace posterior."""
    targets = data.rows.y.T
    curvature = working_residuals(output_weights @ basis.hidden(data.inputs), targets)[1]
    gram = Gram.of(basis, data.inputs, targets[:1], data.rows.weight * curvature)
    return replace(
        solve(basis, gram.centred_spectrum(), alpha), output_weights=output_weights[None]
    )


def fit_refined(
    data: TuningData, effects: Array, budget: Budget, rng: np.random.Generator
) -> ClassTermFit:
    """Networks trained on the softmax's likelihood. Each gives the held-out logits of its fold."""
    targets = data.rows.y.astype(np.float32)

    def loss(logits: Array, rows: Array) -> tuple[Array, Array]:
        return cross_entropy(logits, targets[rows].mT)

    networks, weights, folds = refine(data, effects, loss, targets.shape[1], budget, rng)
    members, logits = [], np.zeros(targets.T.shape)
    for network, outer, fold in zip(networks, weights, folds, strict=True):
        members.append(logistic_member(network, outer.astype(float), _NETWORK_PENALTY, data))
        logits[:, fold] += outer @ network.hidden(data.inputs[:, fold])
    description = {"name": "refined", "neurons": networks[0].n_neurons - 1, "activation": "silu"}
    return ClassTermFit.of(members, True, logits / np.sum(folds, axis=0).clip(1), description)


def fit_random(
    data: TuningData, effects: Array, budget: Budget, rng: np.random.Generator
) -> ClassTermFit:
    """Random neurons that each read a few columns, more often those with large ``effects``."""
    size = min(len(data.rows) // 2, budget.member_neurons)
    spec = replace(Search(data).sparse(odds=_relevance(effects) ** 2), n_neurons=size)
    count = max(budget.neurons // budget.member_neurons, 2)
    return fit_indicators(random_term(spec, count, data.inputs, rng), data)


def fit_kernel(data: TuningData, effects: Array, budget: Budget, steps: bool) -> ClassTermFit:
    """Kernel ridge on the indicators, within the span of a bounded number of centres (Nyström).

    The step kernel takes the inputs by rank. Length scales follow the columns' ``effects``.
    """
    scaling, n = data.preprocessor.scaling, len(data.rows)
    size = min(n, int(((budget.kernel_rows / 2) ** 3 / n) ** 0.5))  # the work is n · size²
    view = scaling.view(ranked=steps)
    gains = _relevance(effects)[scaling.owners()[view]]
    points = data.inputs[view, :size] * gains[:, None]
    apart = np.linalg.norm(points - np.roll(points, 1, axis=1), 1 if steps else 2, axis=0)
    length = (float(apart.mean()) or 1.0) * (_STEP_LENGTH if steps else _SMOOTH_LENGTH)
    smoothness = 0.0 if steps else 1.5
    kernel = KernelBasis(view, length / gains, points / length, smoothness, 1.0, np.ones(size))
    factor = np.linalg.cholesky(kernel.between(kernel.centres) + _JITTER * np.eye(size))
    projection = block_diag(1, solve_lower(factor, np.eye(size)))
    name, activation = ("step", "exponential") if steps else ("smooth", f"Matérn {smoothness:g}")
    description = {"name": f"{name} kernel", "neurons": size, "activation": activation}
    fit = fit_indicators(Term([_Projected(kernel, projection)], description), data)
    # Updates move the fit along its leading directions only, which keeps the model small.
    (member,) = fit.term.members
    kept = np.argsort(-member.shrinkage[0], kind="stable")[:_KERNEL_RANK]
    whitening = (member.whitening[:, kept] @ projection).astype(np.float32)
    member = Member(
        kernel, member.output_weights @ projection, whitening, member.shrinkage[:, kept]
    )
    return replace(fit, term=ClassTerm((member,), False))


@dataclass(frozen=True)
class _Projected(Basis):
    """[1, L⁻¹k(x)], where LLᵀ = K. A plain ridge penalty on these is the kernel's own, βᵀKβ."""

    kernel: KernelBasis
    projection: Array

    @property
    def n_neurons(self) -> int:
        return self.kernel.n_neurons

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        return np.asarray(np.matmul(self.projection, self.kernel.hidden(inputs), out=out))


def _relevance(effects: Array) -> Array:
    """(effect / largest)^¼ + 0.1. It is mild, as the effects have seen the held-out rows."""
    return np.asarray(np.round((effects / max(effects.max(), 1e-30)) ** 0.25, 1) + 0.1)


def column_effects(terms: Sequence[ClassTerm], data: TuningData) -> Array:
    """About what share of the probabilities' variance each column moves, when it is shuffled."""
    inputs, owners = data.inputs[:, :_SHUFFLED_ROWS], data.preprocessor.scaling.owners()

    def probabilities(points: Array) -> Array:
        return consensus([term.scores(points) for term in terms])

    total = max(probabilities(inputs).var(axis=1).mean(), 1e-30)
    return np.asarray(permutation_effects(probabilities, inputs, owners) / total)
