"""The fit for ``noise="none"``, from top to bottom."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from elmvar.data.columns import NUMBER, TEXT
from elmvar.data.layout import Layout
from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows, sample_rows
from elmvar.data.scale_choice import learn_scaling
from elmvar.data.scaling import Scaling
from elmvar.data.survey import Survey
from elmvar.data.suspects import listed
from elmvar.data.transform import TargetTransform
from elmvar.gp.likelihood import fit
from elmvar.gp.matern import RadialFamily, squared_distances
from elmvar.gp.posterior import JITTER
from elmvar.models.exact.interpolant import FACTOR_FLOATS, Interpolant, Patch, divide
from elmvar.models.exact.model import BetweenNodes, ExactEnsemble, Runs, blended, seen_by_kernels
from elmvar.models.exact.search import MAX_ANOVA_GROUPS, Candidate, blend, logarithms, search
from elmvar.models.fitted import NumericModel, TargetFit
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.hashing import row_hashes
from elmvar.runtime.progress import report
from elmvar.runtime.resources import block_rows
from elmvar.settings import Settings
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.held_out import HeldOut
from elmvar.uncertainty.shape import observed_shape

# The runs that kernels are chosen on. The cost grows as their cube, and the gain slowly.
_SEARCH_RUNS = {"quick": 150, "normal": 350, "thorough": 800}
_SEARCH_INPUTS = 8  # with more, the ANOVA kernel's search gets fewer runs
_MEMBER_FLOATS = 3 * FACTOR_FLOATS  # in all the members' factors
_LOG_WIDTH = 1e-4  # of an input's least value: asinh(x / width) is then a logarithm
_REACH_RUNS = 16  # a run's error counts as far as this many of its neighbours
_LEAST_ERROR = 1e-3  # errors smaller than this, in standard deviations, are luck
_SAME_PLACE = 1e-6  # in standard deviations: a kernel cannot tell nearer runs apart
SAME_VALUE = 1e-3  # of the target's standard deviation, which is how exact the model is to be
_MOST_NODES = 64  # with more values of an input, little can hide between them
_SKEWED = 30  # the target's range, over that of its best quarter


class RunsDisagreeError(ValueError):
    """Runs at the same inputs have different values."""


def fit_exact(survey: Survey, settings: Settings, target: int, layout: Layout) -> TargetFit:
    """Choose kernels on a few runs, solve on all, then blend and calibrate by leave-one-out."""
    _require_exact_runs(survey, settings)
    rows, _ = sample_rows(survey, target, settings.text, settings.seed, SAME_VALUE)
    rows = replace(rows, weight=np.ones(len(rows)), held=np.ones(len(rows)))
    ranges = np.array([survey.lowest, survey.highest])[:, : survey.n_inputs]
    scaling = _learn_scaling(rows, ranges, settings)
    inputs = seen_by_kernels(scaling, scaling.apply(rows.X))
    kept = without_repeats(inputs, rows, layout, target)
    runs, effort, bounds = rows.take(kept), settings.effort, settings.bounds
    fits: list[Any] = [_fit_runs(runs, scaling, settings.transforms, effort, bounds)]
    # A grid's runs can give each other away entirely, which misleads the likelihood (see `search`)
    # and cannot choose a logarithm. The errors between its nodes then decide.
    if fills_a_grid(runs.X) and fits[0].ensemble.error_at_runs() < SAME_VALUE * runs.y.std():
        fits.append(_fit_runs(runs, scaling, settings.transforms[:1], effort, bounds, SAME_VALUE))
    best: TargetFit = min(fits, key=lambda fit: sum(fit.ensemble.gap_variances))
    return best


@dataclass(frozen=True)
class _Magnified(TargetTransform):
    """z = asinh((y − best) / width): straight near the best value, and a logarithm far from it."""

    best: float
    width: float

    def forward(self, y: Array) -> Array:
        return np.asarray(np.arcsinh((y - self.best) / self.width))

    def slope(self, z: Array) -> Array:
        return np.asarray(self.width * np.cosh(z))


def for_optimum(ensemble: ExactEnsemble, sign: int) -> NumericModel:
    """The model to seek the least ``sign`` · y with: itself, or a refit that is only for that.

    A fit serves the largest errors, so where y spans decades it blurs the good values. The refit is
    on a scale that magnifies them, and is taken if it halves the held-out squared error there.
    """
    X, y, weights = ensemble.coded[:, :-1], ensemble.coded[:, -1], ensemble.runs.weights
    best = float(y[np.argmin(sign * y)])
    width = float(np.quantile(abs(y - best), 0.25, weights=weights, method="inverted_cdf"))
    if ensemble.outcome.log_normal or not 0 < width < np.ptp(y) / _SKEWED:
        return ensemble
    scale, ones = _Magnified(best, width), np.ones(len(y))
    rows = SampledRows(X, y, ones, ones, np.arange(len(y)), None)
    refit: Any = _fit_runs(rows, ensemble.scaling, [scale], "normal", (None, None)).ensemble
    centres = scale.forward(ensemble.leave_one_out()), refit.leave_one_out()
    plain, magnified = (weights @ (centre - scale.forward(y)) ** 2 for centre in centres)
    return refit if magnified < plain / 2 else ensemble


def _fit_runs(
    rows: SampledRows,
    scaling: Scaling,
    transforms: Sequence[TargetTransform],
    effort: str,
    bounds: Any,
    resolution: float = 0.0,
) -> TargetFit:
    """The same for distinct runs, in random order."""
    features, transform = scaling.apply(rows.X), transforms[0]
    inputs, y = seen_by_kernels(scaling, features), transform.forward(rows.y)
    owners, n_numbers = _owners(scaling), len(scaling.signals)
    few = np.arange(len(y))[: _search_runs(len(np.unique(owners)), effort)]
    report("Choosing kernels", 0, None)
    warps = list(logarithms(y)) if len(transforms) > 1 else []
    candidates = search(inputs[:, few], owners, n_numbers, y[few], warps, resolution)
    lengths = candidates[0].interpolant.kernel.lengths
    patches = divide(inputs, lengths)
    candidates = _shortlist(candidates, patches)
    members = [candidate.interpolant for candidate in candidates]
    means, stds = _leave_one_out(members, inputs, y, patches)
    overfit = np.array([candidate.overfit for candidate in candidates]) * len(few) / len(y)
    weights = blend(y - means, overfit)

    # Tuning saw the runs that leave-one-out is scored on, so its errors are too small. This
    # allowance was checked by coverage on the functions of benchmarks/simulators.py.
    optimism = 1 + float(weights @ overfit)
    centre, std, disagreement = blended(weights, means, stds)
    preprocessor = Preprocessor.of(scaling, transform, rows)
    std = np.sqrt(std**2 + column_dots(disagreement, disagreement) + _floor(preprocessor))
    runs, local_scale = _locate(inputs, y, np.abs(y - centre) / std)
    std *= local_scale
    scores = np.maximum(np.abs(y - centre) / std, _LEAST_ERROR)
    size, effective_n = np.average(scores**2, weights=runs.weights) ** 0.5, runs.weights.sum()
    # Errors are mirrored, so that the band is centred on a mean which passes through the runs.
    shape = observed_shape(np.append(scores, -scores) / size, np.tile(runs.weights, 2), effective_n)
    outcome = Outcome(shape, shape, len(y), transform)
    outcome = replace(outcome, lower=bounds[0], upper=bounds[1])
    outcome = outcome.within(np.array([rows.y.min(), rows.y.max()]), len(y))
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    ensemble = ExactEnsemble(
        preprocessor,
        runs,
        patches,
        tuple(members[index] for index in order),
        weights[order],
        lengths,
        inflation=float(optimism * size) ** 2,
        domain=ApplicabilityDomain.of(features.inputs, scaling, _effects(inputs, owners, lengths)),
        outcome=outcome,
        coded=np.column_stack([rows.X, rows.y]),
    )
    families = [_described(members[index]) | {"weight": float(weights[index])} for index in order]
    gaps = (_gap_variance(ensemble, values, y - centre) for values in inputs[:n_numbers])
    ensemble = replace(ensemble, gap_variances=tuple(optimism * gap for gap in gaps))
    held_out = HeldOut.of_variances(rows, centre, 0 * std, ensemble.inflation * std**2, outcome)
    return _scored_between(TargetFit(ensemble, families, held_out, "leave-one-out", True), ensemble)


def _gap_variance(ensemble: ExactEnsemble, values: Array, errors: Array) -> float:
    """What the model misses between the ``values`` (n,) of one input, where those are repeated.

    Such runs give each other away, so their leave-one-out ``errors`` say nothing of a new value.
    Each inner value's runs are therefore left out together. If what is missed is a Brownian motion
    with variance v over a gap, their errors have variance v/2. With only two values, each is
    predicted from the other, and the errors have variance v.
    """
    _, node, counts = np.unique(values.round(6), return_inverse=True, return_counts=True)
    only_bounds = np.sum(counts > 1) <= 2 < len(counts) - 1  # which a search repeats
    if only_bounds or not 1 < len(counts) <= _MOST_NODES or counts.max() == 1:
        return 0.0
    tested, factor = (range(2), 1) if len(counts) == 2 else (range(1, len(counts) - 1), 2)
    slabs = [np.flatnonzero(node == each) for each in tested]
    missed = (ensemble.runs.y - ensemble.leave_one_out(slabs))[np.concatenate(slabs)]
    return max(factor * float(np.mean(missed**2) - np.mean(errors**2)), 0.0)


def _scored_between(fit: TargetFit, runs: ExactEnsemble) -> TargetFit:
    """With the mean variance between the grid's nodes added to each squared held-out error.

    No new point lies between the values of a count, or of a switch beside finer inputs.
    """
    nodes = [np.unique(runs.coded[:, signal.column]) for signal in runs.scaling.signals]
    fewest = min(max(map(len, nodes), default=0), 3)
    is_count = [x[0] >= 0 and (x == np.round(x[0]) + np.arange(len(x))).all() for x in nodes]
    continuous = [len(x) >= fewest and not count for x, count in zip(nodes, is_count, strict=True)]
    between = float(np.dot(runs.gap_variances, continuous)) / 6  # the mean of t(1 − t)
    if not between:
        return fit
    moments, errors = fit.held_out.moments, fit.held_out.errors
    centre = moments.centre + errors - np.copysign(np.hypot(errors, between**0.5), errors)
    moments = replace(moments, centre=centre, bias=moments.bias + between)
    method = f"{fit.method}, and between the grid's nodes"
    return replace(fit, held_out=replace(fit.held_out, moments=moments), method=method)


def fills_a_grid(X: Array) -> bool:
    """Whether coded rows hold at least half the combinations of a few values of each input."""
    counts = [count for column in X.T if (count := len(np.unique(column))) > 1]
    if len(counts) < 2 or max(counts) > _MOST_NODES:
        return False
    return math.prod(counts) <= 2 * len(np.unique(row_hashes(X)))


def tested_between_nodes(fit: TargetFit, most: int) -> TargetFit:
    """A fit of noisy rows on a grid, with what exact runs of the nodes' means miss between them.

    At ``most`` so many of the nodes are used.
    """
    model, rows = fit.ensemble, fit.held_out.rows
    assert isinstance(model, BlendedEnsemble)
    inputs = seen_by_kernels(model.scaling, model.scaling.apply(rows.X))
    nodes = list(map(np.unique, inputs[: len(model.scaling.signals)]))
    if not 1 < min(map(len, nodes), default=0) <= min(_MOST_NODES, len(rows) / 2):
        return fit
    _, first, place = np.unique(_places(inputs), return_index=True, return_inverse=True)
    transform, ones = model.outcome.transform, np.ones(len(first))
    means = np.bincount(place, transform.forward(rows.y)) / np.bincount(place)
    order = np.argsort(row_hashes(rows.X[first]))[:most]
    runs = SampledRows(rows.X[first], means, ones, ones, first, None).take(order)
    exact = _fit_runs(runs, model.scaling, [TargetTransform()], "quick", (None, None)).ensemble
    assert isinstance(exact, ExactEnsemble)
    rates = np.divide(exact.gap_variances, [np.diff(x).max() for x in nodes])
    kept = tuple(x if rate else x[[0, -1]] for x, rate in zip(nodes, rates, strict=True))
    term = BetweenNodes(kept, rates / (model.inflation * model.scale**2))
    if rates.any():
        fit = replace(fit, ensemble=replace(model, residual_terms=(*model.residual_terms, term)))
    replicated = len(rows) >= 2 * len(first)  # so new rows are likely to be at the nodes too
    return fit if replicated else _scored_between(fit, exact)


def _require_exact_runs(survey: Survey, settings: Settings) -> None:
    if not survey.sample.complete:
        raise ValueError(
            f"noise='none' takes at most {survey.sample.capacity:,} distinct runs of this width, "
            "because the model keeps them all. With noise='auto' any number can be fitted."
        )
    if clash := "robust" if settings.robust else next(iter(survey.extras), None):
        raise ValueError(
            f"noise='none' passes through every run, and cannot be used with {clash}. "
            "Leave out one of the two."
        )


def _learn_scaling(rows: SampledRows, ranges: Array, settings: Settings) -> Scaling:
    """Skewed inputs are warped only if that is likelier: a search for an optimum skews them too."""
    warped = learn_scaling(rows.X, ranges, settings.text, (), True)
    # A level with a single run needs an indicator too, or that run could not be told from others.
    levels = warped.categories
    if any(len(category.rare) for category in levels):
        twice = learn_scaling(np.vstack([rows.X, rows.X]), ranges, settings.text, (), False)
        by_column = {category.column: category for category in twice.categories}
        levels = tuple(c if c.open_ended else by_column[c.column] for c in levels)
    if not any(signal.width for signal in warped.signals):
        return replace(warped, categories=levels)
    straight = learn_scaling(rows.X, ranges, settings.text, (), False)
    logged = _logged(straight, warped, rows.X, ranges)
    options = [replace(scaling, categories=levels) for scaling in (straight, warped, logged)]
    few = rows.take(slice(_SEARCH_RUNS["quick"]))

    def likelihood(scaling: Scaling) -> float:
        inputs, owners = seen_by_kernels(scaling, scaling.apply(few.X)), _owners(scaling)
        y = settings.transforms[0].forward(few.y)
        return fit(RadialFamily(inputs, owners), y, [2.5], nugget=JITTER)[0].log_posterior

    return max(options, key=likelihood)


def _logged(straight: Scaling, warped: Scaling, X: Array, ranges: Array) -> Scaling:
    """With logarithms of the skewed inputs that are positive: a design is often even in those."""
    signals = list(straight.signals)
    for index, signal in enumerate(warped.signals):
        if signal.width and (least := ranges[0, signal.column]) > 0:
            width, column = _LOG_WIDTH * least, [signal.column]
            values, ends = np.arcsinh(X[:, column] / width), np.arcsinh(ranges[:, column] / width)
            (even,) = learn_scaling(values, ends, (), (), False).signals
            centre = even.pivot + even.centre
            signals[index] = replace(
                even, column=signal.column, pivot=0.0, width=width, centre=centre
            )
    return replace(straight, signals=tuple(signals))


def _owners(scaling: Scaling) -> Array:
    return np.asarray(scaling.owners()[scaling.view(ranked=False)])


def _search_runs(n_groups: int, effort: str) -> int:
    """How many of the runs, which are in random order, the kernels are chosen on."""
    if _SEARCH_INPUTS < n_groups <= MAX_ANOVA_GROUPS:
        return int(_SEARCH_RUNS[effort] * (_SEARCH_INPUTS / n_groups) ** (1 / 4))
    return _SEARCH_RUNS[effort]


def _shortlist(candidates: list[Candidate], patches: Sequence[Patch]) -> list[Candidate]:
    """Those that earn a weight on the search's runs, as far as memory allows."""
    errors = np.array([candidate.errors for candidate in candidates])
    weights = blend(errors, np.array([candidate.overfit for candidate in candidates]))
    most = max(_MEMBER_FLOATS // sum(len(patch.rows) ** 2 for patch in patches), 1)
    best = np.argsort(-weights, kind="stable")[:most]
    return [candidates[index] for index in best if weights[index]]


def _leave_one_out(
    members: Sequence[Interpolant], inputs: Array, y: Array, patches: Sequence[Patch]
) -> Array:
    """Means and standard deviations, (2, members, n)."""
    moments = []
    for member in members:
        moments.append(member.solve(inputs, y, patches).leave_one_out())
        report("Fitting", len(moments), len(members))
    return np.swapaxes(moments, 0, 1)


def _floor(preprocessor: Preprocessor) -> float:
    """The variance of rounding error, which keeps a perfect fit from dividing by zero."""
    return float(np.finfo(float).eps * preprocessor.scale) ** 2


def _locate(inputs: Array, y: Array, errors: Array) -> tuple[Runs, Array]:
    """The runs, and the local scale at each from the others' standardised errors."""
    ranks = [2, min(_REACH_RUNS + 1, len(y))]  # the nearest run to each is itself
    gaps, reaches = KDTree(inputs.T).query(inputs.T, ranks)[0].T ** 2
    runs = Runs(inputs, y, gaps, reaches, np.maximum(errors, _LEAST_ERROR))
    scales, step = [], block_rows(len(y))
    for start in range(0, len(y), step):
        squared = squared_distances(inputs, inputs[:, start : start + step])
        np.fill_diagonal(squared[start : start + step], np.inf)
        scales.append(runs.local_scale(squared))
    return runs, np.concatenate(scales)


def _effects(inputs: Array, owners: Array, lengths: Array) -> Array:
    """Roughly the share of the variance that each input moves."""
    rates = np.bincount(owners, inputs.var(axis=1) / lengths**2)
    return np.asarray(rates / (rates.max() or 1))


def _described(member: Interpolant) -> dict[str, Any]:
    kernel = member.kernel
    form = "ANOVA" if len(kernel.shares) else "rotated" if len(kernel.rotation) else "radial"
    family = "Gaussian" if np.isinf(kernel.smoothness) else f"Matérn {2 * kernel.smoothness:.0f}/2"
    details = f" on a {'shifted ' * bool(member.warp.origin)}logarithm" * member.warp.log
    details += " with fine detail" * (member.nugget > JITTER)
    return {"name": f"{form} {family} kernel{details}"}


def without_repeats(inputs: Array, rows: SampledRows, layout: Layout, target: int) -> Array:
    """The position of one of the ``rows`` at each place. ``inputs`` are theirs, standardised."""
    places = _places(inputs)
    highest, lowest = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    np.maximum.at(highest, places, rows.y)
    np.minimum.at(lowest, places, rows.y)
    spreads = highest - lowest
    if count := np.sum(spreads > SAME_VALUE * rows.y.std()):
        worst = rows.take(places == np.argmax(spreads))
        others = f" The same happens at {count - 1:,} other inputs." * int(count > 1)
        raise RunsDisagreeError(
            f"noise='none' takes exact runs, but {_named(worst, layout, target)}.{others} "
            "Correct or remove them, add the input that differs, or use noise='auto'."
        )
    kept = np.sort(np.unique(places, return_index=True)[1])
    if len(kept) < 2:
        raise ValueError("All the runs have the same inputs. noise='none' needs 2 that differ.")
    return kept


def _places(inputs: Array) -> Array:
    """A number for each run, which those at one place share."""
    distinct, position = np.unique(inputs.T, axis=0, return_inverse=True)
    pairs = KDTree(distinct).query_pairs(_SAME_PLACE, output_type="ndarray").T
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][position.ravel()])


def _named(runs: SampledRows, layout: Layout, target: int) -> str:
    positions = np.sort(np.asarray(runs.positions))
    numbers = [
        f"{label}={value:g}"
        for label, kind, value in zip(layout.labels, layout.kinds, runs.X[0], strict=True)
        if kind == NUMBER
    ]
    where = f" ({listed(numbers, str)})" if numbers else ""
    kinds = zip(layout.labels, layout.kinds, runs.X.T, strict=True)
    if ids := [n for n, kind, codes in kinds if kind == TEXT and len(np.unique(codes)) > 1]:
        where += f", apart from {listed(ids)}, whose labels are too rare to learn from,"
    values = listed(list(np.unique(runs.y)), "{:.8g}".format)
    return (
        f"rows {listed(list(positions), str)} (counted from 0) repeat the same "
        f"inputs{where} with different values of {layout.target_names[target]!r}: {values}"
    )
