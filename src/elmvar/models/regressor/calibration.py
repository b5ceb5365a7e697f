"""Calibrate a model on errors that neither its fit nor its tuning has seen."""

from dataclasses import replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.transform import LOG, TargetTransform
from elmvar.gp.likelihood import COARSE, fit
from elmvar.gp.matern import matern_families, squared_distances
from elmvar.gp.posterior import JITTER
from elmvar.models.regressor.measurements import information
from elmvar.models.regressor.model import BlendedEnsemble
from elmvar.models.regressor.outliers import OUTLIER_LIMIT
from elmvar.models.regressor.uncalibrated import UncalibratedModel, fit_uncalibrated
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report, reporting
from elmvar.runtime.resources import ordered_map
from elmvar.settings import Settings
from elmvar.spacetime.folds import PlaceFolds
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut, variance_inflation, with_piles
from elmvar.uncertainty.row_shape import NormalScores, fit_row_shape
from elmvar.uncertainty.shape import lattice, limits, observed_shape, student_shape, tail_shares

_GROSS = 2  # times the limit at which the fit clips an error
_FIELD_VARIANCE = 2  # times the usual variance. More than that is ignorance, not scatter
_MAX_LOG_RATIO = 5  # or one outlier would set every mean
_MOST_ROWS = 250
_MAX_ANOVA_GROUPS = 12  # beyond them, so few rows cannot resolve a function down to its noise
_SMOOTHNESS = (1.5, 2.5, np.inf), (2.5,)  # that are tried, of a radial kernel and an ANOVA one
_LARGEST_NOISE = 0.05  # of the target's variance: no test on so few rows could rule out more
_RULED_OUT = 0.5  # the share of the claimed noise that the rows must speak against
_LOG_RATIO = 3.0  # of likelihoods, which chance passes in under 1% of such tests


def calibrate(
    model: UncalibratedModel,
    rows: SampledRows,
    training: TrainingRows,
    settings: Settings,
    extent: Array,
) -> tuple[BlendedEnsemble, HeldOut, str]:
    """Scale the variances to the held-out errors, and take the intervals' shape from those.

    ``rows`` are the sampled rows as they were given, before any outliers were clipped, and
    ``extent`` holds the least and the greatest of all the targets. Also gives the held-out
    predictions under the calibrated model, and how they were held out, in words.
    """
    ensemble, splitter = model.ensemble, training.splitter
    units, method = ensemble.preprocessor, splitter.method
    optimism = 1.0 if splitter.refits else model.blend.optimism(rows)
    if splitter.refits:
        rows, (centre, noise, variance), method = refitted(rows, training, settings)
    else:
        centre, noise = units.fitted(model.centre), units.scale**2 * model.noise
        variance = units.scale**2 * model.variance / optimism
    shares, std = rows.weight / rows.weight.sum(), np.sqrt(variance)
    errors = (
        splitter.with_biases_mirrored(rows, units.transform.forward(rows.y) - centre, std) / std
    )
    if settings.robust:  # outliers that the fit was told to ignore stay out of the width too
        shares = shares * (np.abs(errors) < max(_GROSS * OUTLIER_LIMIT, np.median(np.abs(errors))))
        errors, shares = errors.clip(-OUTLIER_LIMIT, OUTLIER_LIMIT), shares / shares.sum()
    inflation, kept = variance_inflation(errors, variance, shares), shares > 0
    errors, variance = errors / inflation**0.5, inflation * variance

    outcome = _outcome(errors, inflation * noise, variance, shares, rows, settings, units.transform)
    outcome = with_support(outcome, rows.take(kept), centre[kept], variance[kept], settings, extent)
    outcome = replace(outcome, information=information(rows, centre))
    if isinstance(splitter, PlaceFolds):
        shape = splitter.confidence_shape(rows, errors * np.sqrt(variance))
        outcome = replace(outcome, confidence_shape=shape)
    if rows.groups is not None and settings.time is None:
        outcome = _with_shared_noise(outcome, rows, errors, inflation * noise / variance)
    ensemble = replace(ensemble, inflation=inflation, outcome=outcome)
    plain = splitter.by_row and not ensemble.residual_terms and rows.y_std is None
    if plain and settings.noise == "auto" and not splitter.refits:
        ensemble = _without_false_noise(ensemble, rows, inflation * noise, settings)
    factor = inflation / optimism  # as for the whole variance, or noise would seem to be all of it
    if rows.excess_variance is not None:
        rows = replace(rows, excess_variance=factor * rows.excess_variance)
    held_out = HeldOut.of_variances(rows, centre, factor * noise, variance, ensemble.outcome)

    # Neighbours share their errors, which a flexible shape would take for a pattern.
    if splitter.refits or settings.placed or settings.noise == "constant":
        return ensemble, held_out, method
    scaling, effects = ensemble.scaling, ensemble.domain.effects
    relevance, view = np.zeros(len(scaling.owners())), scaling.view(ranked=False)
    relevance[view] = effects[scaling.owners()[view]] / effects.max()
    scores = NormalScores.of(errors, rows.y, centre, outcome)
    rng = np.random.default_rng(settings.seed)
    inputs, workers = model.shape_inputs, settings.workers
    if shaped := fit_row_shape(scores, inputs, relevance, rows, splitter, rng, workers):
        ensemble = replace(ensemble, row_shape=shaped[0])
        held_out = replace(held_out, moments=replace(held_out.moments, shape=shaped[1]))
    return ensemble, held_out, method


def _without_false_noise(
    ensemble: BlendedEnsemble, rows: SampledRows, noise: Array, settings: Settings
) -> BlendedEnsemble:
    """A simulator's scatter about the fit is lack of fit, which a confidence band must hold too."""
    scaling, units = ensemble.scaling, ensemble.preprocessor
    view, n_rows = scaling.view(ranked=False), settings.budgets.metric_rows
    inputs, y = scaling.apply(rows.X).inputs[view], units.standardise(rows.y)
    share = true_noise_share(inputs, scaling.owners()[view], y, noise / units.scale**2, n_rows)
    if share == 1:
        return ensemble
    outcome = replace(ensemble.outcome, confidence_shape=ensemble.outcome.prediction_shape)
    return replace(ensemble, noise_share=share, outcome=outcome)


def _outcome(
    errors: Array,
    noise: Array,
    variance: Array,
    shares: Array,
    rows: SampledRows,
    settings: Settings,
    transform: TargetTransform,
) -> Outcome:
    """The shape of standardised ``errors`` t, each with its share of the weight.

    A log target's mean is exp(centre + log E[exp(σt)] + smearing), where the smearing (Duan, 1983)
    makes the held-out means right on average.
    """
    effective_n, kept = rows.effective_n, shares > 0
    outcome = Outcome(
        observed_shape(errors[kept], shares[kept], effective_n, heavy=transform != LOG),
        student_shape(effective_n - 1),
        effective_n,
        transform,
        usual_variance=float(shares @ variance),
    )
    if not outcome.log_normal:
        return outcome
    tails, error = tail_shares(errors, shares, effective_n), (2 / effective_n) ** 0.5
    outcome = replace(outcome, tail_shares=tails, noise_error=error)
    outcome = replace(outcome, steady_mean=bool(settings.monotonic))
    if settings.placed:  # one smearing for all rows would raise the means beside known values too
        outcome = replace(outcome, field_variance=_FIELD_VARIANCE * outcome.usual_variance)
    ratios = errors * np.sqrt(variance) - outcome.true_centre(
        0 * noise, outcome.scatter(noise, variance)
    )
    smearing = np.log(shares @ np.exp(np.minimum(ratios, _MAX_LOG_RATIO)))
    return replace(outcome, smearing=float(smearing))


def _with_shared_noise(outcome: Outcome, rows: SampledRows, errors: Array, noise: Array) -> Outcome:
    """With the correlation ρ of a group's noise, if it beats chance, and the inputs that name it.

    For standardised ``errors`` t, of whose variance the share s is ``noise``, two rows of a group
    have E[tᵢtⱼ] = 1 − s + ρs, since they share the model's error too.
    """
    assert rows.groups is not None
    _, first, group = np.unique(rows.groups, return_index=True, return_inverse=True)
    products, pairs = (
        np.bincount(group, t) ** 2 - np.bincount(group, t**2) for t in (errors, np.ones(len(rows)))
    )
    share = float(rows.mean(noise))
    excess = products / np.mean(errors**2).clip(1e-300) - (1 - share) * pairs
    if excess.sum() <= np.sqrt(len(excess)) * excess.std():  # one standard error
        return outcome
    same = (rows.X[first[group]] == rows.X) | np.isnan(rows.X)
    return replace(
        outcome,
        correlation=min(float(excess.sum() / (share * pairs.sum())), 1.0),
        group_columns=tuple(np.flatnonzero(same.all(axis=0)).tolist()),
    )


def with_support(
    outcome: Outcome,
    rows: SampledRows,
    centre: Array,
    variance: Array,
    settings: Settings,
    extent: Array,
) -> Outcome:
    """With the user's bounds or else those that the targets show, and the piles on them."""
    bounds = settings.bounds
    if rows.censored is None:  # a pile on a detection limit is not the target's own
        step, offset = lattice(rows.y, rows.y - outcome.to_units(centre))
        outcome, std = replace(outcome, step=step, offset=offset), np.sqrt(variance)
        counts = rows.effective_n * rows.weight / rows.weight.sum()
        low, high = limits(
            rows.y, counts, step, lambda value: (outcome.from_units(np.array(value)) - centre) / std
        )
        low = None if low is None or extent[0] < low else low
        high = None if high is None or extent[1] > high else high
        bounds = low if bounds[0] is None else bounds[0], high if bounds[1] is None else bounds[1]
    outcome = with_piles(replace(outcome, lower=bounds[0], upper=bounds[1]), rows, centre)
    return outcome.within(extent, max(len(rows), rows.effective_n))


def refitted(
    rows: SampledRows, training: TrainingRows, settings: Settings
) -> tuple[SampledRows, Array, str]:
    """The rows that were tested, their centre, noise and variance (3, n), and the method's name.

    The results are on the fitted scale. A row that is tested twice keeps its last.
    """
    splits, results = training.splitter.trials(rows), np.full((3, len(rows)), np.nan)

    def refit(split: tuple[Array, Array]) -> Array:
        rest, tested = training.only(training.rows.take(split[0])), rows.take(split[1])
        with reporting(None):
            other = fit_uncalibrated(rest, replace(settings, workers=1)).ensemble
        centre, noise, variance = other.standardised_moments(tested.X)
        variance += other.preprocessor.known_variance(tested)
        squared = other.scale**2
        return np.array([other.preprocessor.fitted(centre), squared * noise, squared * variance])

    for done, found in enumerate(ordered_map(refit, splits, settings.workers)):
        results[:, splits[done][1]] = found
        report("Cross-validating", done + 1, len(splits))
    tested = ~np.isnan(results[0])
    return rows.take(tested), results[:, tested], f"{len(splits)} refits{training.splitter.by}"


def true_noise_share(inputs: Array, owners: Array, y: Array, noise: Array, n_rows: int) -> float:
    """The share of the rows' ``noise`` variances that is noise: 1, unless that is clearly wrong.

    A Gaussian process learns its nugget on ``n_rows`` of ``inputs`` (features, n), those nearest
    the noisiest one. Being neighbours, they show detail as fine as all the rows do. That nugget is
    believed if a likelihood-ratio test prefers it to half the rows' mean noise.
    """
    distances = squared_distances(inputs[:, [np.argmax(noise)]], inputs)[0]
    near = np.argsort(distances, kind="stable")[: min(n_rows, _MOST_ROWS)]
    inputs, y, claimed = inputs[:, near], y[near], float(np.mean(noise))
    if not 0 < claimed < _LARGEST_NOISE * np.var(y):
        return 1.0
    modes = [
        (family, fit(family, y, smoothness, tolerance=COARSE)[0])
        for family, smoothness in zip(
            matern_families(inputs, owners, _MAX_ANOVA_GROUPS), _SMOOTHNESS, strict=False
        )
    ]
    family, free = max(modes, key=lambda mode: mode[1].log_posterior)
    learnt = free.nugget * free.variance
    if learnt >= _RULED_OUT * claimed:
        return 1.0
    little, half = (
        fit(family, y, [free.smoothness], nugget=JITTER, known_variance=variance, start=free)[0]
        for variance in np.outer([learnt, _RULED_OUT * claimed], np.ones(len(y)))
    )
    return learnt / claimed if little.log_posterior > half.log_posterior + _LOG_RATIO else 1.0
