"""The passes that fit the papers' ensemble: factors, the penalty, then the variance matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sources import Chunk, Source
from elmvar.data.survey import Survey
from elmvar.linalg.factors import Triangle
from elmvar.linalg.quadratic import SINGLE_PRECISION_TOLERANCE, QuadraticForm, TriangularForm
from elmvar.linalg.ridge import (
    LEVERAGE_MARGIN,
    Member,
    Spectrum,
    leave_one_out,
    penalty_path,
    solve,
)
from elmvar.models.classic.factors import CACHED_ROWS, Accuracy, factorise
from elmvar.models.classic.model import ClassicEnsemble, ClassicHistory, SamplingVariance
from elmvar.models.classic.variance import (
    FORMS,
    Form,
    VarianceSums,
    jackknifed,
    spans,
    variance_sums,
)
from elmvar.neurons.layer import Basis, Layer, with_ones
from elmvar.runtime.backend import Array, zeros
from elmvar.runtime.resources import block_rows, require_memory
from elmvar.uncertainty.distribution import Outcome

_EIGEN_ROWS = 3  # with fewer rows than this per row of C, its eigenpairs would be most of the fit


@dataclass(frozen=True)
class ClassicPlan(Accuracy):
    """`ClassicELM`'s settings, checked."""

    form: str
    jackknife: bool


@dataclass(frozen=True)
class ClassicResult:
    ensemble: ClassicEnsemble
    alpha: float


def check_memory(
    n_members: int, n_neurons: int, n_rows: int, shape: tuple[int, int], workers: int
) -> None:
    """Refuse a size that cannot fit. ``shape`` is the numbers of inputs and targets."""
    n_inputs, n_targets = shape
    rank = min(n_neurons, n_rows)
    stacked = n_members * rank
    matrix = stacked * min(stacked, 2 * n_rows)
    members = n_members * n_neurons * (2 * n_inputs + (3 + workers + 2 * n_targets) * rank)
    require_memory(
        members + (3 + 2 * workers + n_targets) * matrix,
        f"Fitting {n_members:,} members of {n_neurons:,} neurons",
        "Lower n_members or n_neurons: memory grows with the square of their product.",
    )


def fit_classic(
    source: Source, survey: Survey, layers: Sequence[Layer], plan: ClassicPlan
) -> list[ClassicResult]:
    """Fit every target on the same hidden layers."""
    triangles, spectra = factorise(source, survey, layers, plan)
    ranges = np.array([survey.lowest, survey.highest])[:, : survey.n_inputs]
    results = []
    for target in range(len(survey.target_means)):
        alpha = _choose_alpha(source, layers, spectra, plan, target)
        members = solve_members(layers, spectra, alpha, plan, target)
        factors = tuple(for_target(triangle, target) for triangle in triangles)
        ensemble = with_variance(source, members, factors, plan, survey.n_rows, ranges, target)
        results.append(ClassicResult(ensemble, alpha))
    return results


def solve_members(
    layers: Sequence[Basis],
    spectra: Sequence[Spectrum],
    alpha: float,
    plan: ClassicPlan,
    target: int,
) -> tuple[Member, ...]:
    pairs = zip(layers, spectra, strict=True)
    return tuple(
        solve(layer, plan.usable(spectrum, alpha), alpha, target) for layer, spectrum in pairs
    )


def for_target(factor: Triangle, target: int) -> Triangle:
    """The factor of H and one column of y."""
    size = factor.n_neurons
    return Triangle(factor.matrix[:, [*range(size), size + target]], size)


def _choose_alpha(
    source: Source,
    layers: Sequence[Layer],
    spectra: Sequence[Spectrum],
    plan: ClassicPlan,
    target: int,
) -> float:
    """The penalty with the least leave-one-out error of the ensemble."""
    if len(plan.alphas) == 1:
        return plan.alphas[0]
    ridge = np.array([alpha for alpha in plan.alphas if alpha])
    paths = [(ridge, list(spectra))]
    if len(ridge) < len(plan.alphas):
        paths.append((np.zeros(1), [plan.usable(spectrum, 0) for spectrum in spectra]))
    rows = block_rows(2 * layers[0].n_neurons + 4 * len(plan.alphas), CACHED_ROWS)
    errors = source.reduce("Choosing alpha", _summarise_paths, (layers, paths, target), rows)
    squares, interpolated = np.hstack(errors)
    # A fit through every row has no residuals to judge it by.
    squares[interpolated > 0] = np.inf
    return float(np.concatenate([alphas for alphas, _ in paths])[np.argmin(squares)])


def _summarise_paths(
    state: tuple[Sequence[Layer], list[tuple[Array, list[Spectrum]]], int], block: Chunk
) -> list[Array]:
    layers, paths, target = state
    inputs, sums = with_ones(block.X), []
    for alphas, spectra in paths:
        errors = zeros((len(alphas), len(block)), inputs)
        totals = zeros((2, len(alphas)), inputs)
        for layer, spectrum in zip(layers, spectra, strict=True):
            fitted, leverage = penalty_path(layer, spectrum, alphas, inputs, target)
            errors += leave_one_out(block.y[:, target] - fitted, leverage) / len(layers)
            totals[1] += (leverage > 1 - LEVERAGE_MARGIN).sum(1) * (alphas == 0)
        totals[0] = (errors**2).sum(1)
        sums.append(totals)
    return sums


def with_variance(
    source: Source,
    members: tuple[Member, ...],
    factors: tuple[Triangle, ...],
    plan: ClassicPlan,
    n: int,
    ranges: Array,
    target: int,
    earlier: Callable[[Form, float], VarianceSums] | None = None,
) -> ClassicEnsemble:
    """The ensemble of ``n`` rows, with the chosen form's matrices.

    σ² = mean residual sum of squares / (n − mean tr(2P − P²)), which without ridge is that of
    Guignard, Laib and Kanevski (2020, section 3.1). In an update the source has only the new rows,
    and ``earlier(form, σ²)`` gives the others' sums.
    """
    form, count = FORMS[plan.form], len(members)
    freedom = n - np.mean([member.degrees_of_freedom() for member in members])
    pairs = zip(factors, members, strict=True)
    residual_sum = np.mean([factor.residual_sum(m.output_weights[0], 0) for factor, m in pairs])
    measurable = bool(freedom > 1e-9 * n)
    noise = float(residual_sum / freedom) if measurable else 0.0  # section 3.1

    def summed(name: str, noise: float) -> VarianceSums:
        wanted = FORMS[name]
        single = wanted.constant_noise and plan.tolerance >= SINGLE_PRECISION_TOLERANCE
        stacked = spans(members)[-1].stop
        # Each block costs a sweep over C, so blocks must not be much smaller than C.
        rows = max(block_rows(stacked * (1 + wanted.member_noise), CACHED_ROWS), stacked // 4)
        state = (members, name, noise, single, target)
        sums = source.reduce("Estimating variance", _summarise_variance, state, rows)
        return sums if earlier is None else earlier(wanted, noise) + sums

    variance, history = None, ClassicHistory(factors, n, plan.form)
    if count == 1 and form.constant_noise:  # C = QᵀQ is known without a pass
        known = QuadraticForm(noise * members[0].shrinkage[0], np.eye(members[0].rank))
        if measurable:
            variance = SamplingVariance(plan.form, known, (known.values,), (), noise, 0.0)
        return ClassicEnsemble(
            members, variance, ranges[0], ranges[1], Outcome.gaussian(n), history
        )
    if measurable:
        sums = summed(plan.form, noise)
        variance = _variance_from(sums, members, plan, n, noise)
        squares = sums.residual_squares, sums.held_out_squares
        history = ClassicHistory(factors, n, plan.form, variance.noise, *squares)
    if not history.noise and not form.member_noise:
        unit = summed("homoskedastic", 1.0).pairs
        history = replace(history, unscaled=QuadraticForm.of(unit, plan.tolerance))
    return ClassicEnsemble(members, variance, ranges[0], ranges[1], Outcome.gaussian(n), history)


def _variance_from(
    sums: VarianceSums, members: tuple[Member, ...], plan: ClassicPlan, n: int, noise: float
) -> SamplingVariance:
    form, count, stacked = FORMS[plan.form], len(members), spans(members)[-1].stop
    shrinkages = [member.shrinkage[0] for member in members]
    matrix, s1_blocks = (
        jackknifed(sums, members, form, n) if plan.jackknife else (sums.pairs, sums.own)
    )
    pairs: QuadraticForm | TriangularForm
    if matrix.dense and not form.semidefinite and n < _EIGEN_ROWS * stacked:
        pairs = TriangularForm.of(matrix)
    else:
        pairs = QuadraticForm.of(matrix, plan.tolerance)
        if form.noise == "pooled constant":
            # S = QQᵀ/M has the same nonzero eigenvalues as C/M.
            trace = np.mean([shrinkage.sum() for shrinkage in shrinkages])
            pooled_freedom = n - 2 * trace + np.sum((pairs.values / count) ** 2)
            noise = sums.residual_squares / max(float(pooled_freedom), 1e-9 * n)
    if form.noise == "pooled":
        noise = sums.pooled_noise / n
    shrink = (n - 1) / n if plan.jackknife else 1.0
    scale = noise if form.constant_noise else shrink
    diagonal = shrinkages if form.constant_noise else map(matrix.diagonal_block, spans(members))
    return SamplingVariance(
        plan.form,
        pairs.scaled(scale),
        tuple(scale * block for block in diagonal),
        tuple(shrink * block for block in s1_blocks),
        noise,
        plan.tolerance,
    )


def _summarise_variance(
    state: tuple[tuple[Member, ...], str, float, bool, int], block: Chunk
) -> VarianceSums:
    members, form, noise, single, target = state
    inputs = with_ones(block.X)
    return variance_sums(members, FORMS[form], inputs, block.y[:, target], noise, single)
