"""From training rows to a model whose variances are not yet calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from elmvar.data.sample import SampledRows, group_means
from elmvar.data.scaling import Scaling, Signal
from elmvar.linalg.ridge import penalty_unit
from elmvar.models.regressor.model import BlendedEnsemble, FittedTerm
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.settings import Settings
from elmvar.spacetime.fit import fit_field_or_forecast, without_trend
from elmvar.terms import kernel, local_kernel, random_neurons, refined
from elmvar.terms.blending import Blend, fit_terms
from elmvar.terms.categories import fit_category_effects, without_large_effects
from elmvar.terms.random_neurons import NeuronTrial, Pilot, Search
from elmvar.terms.term import ResidualTerm, TermFit, TuningData, beats_chance
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.noise import EnsembleMoments
from elmvar.uncertainty.noise_fit import Errors, fit_noise, with_gap_costs
from elmvar.uncertainty.row_shape import shape_inputs
from elmvar.validation.chance import FIT_PARAMETERS, chance_r2

# Each gives its terms, tuned on the sample: none, if it does not suit the data.
TERMS = (random_neurons.tune, refined.tune, kernel.tune)
_STRAIGHT_GAIN = 0.95  # warping is the safer outside the bulk of the data, so it wins a close call
_FLAT = 100  # a penalty, as a multiple of the neurons' variance, that leaves only the mean
# These cycles jump, so a chance effect shows as a sawtooth. They are kept only on evidence.
_SAWTOOTH_CYCLES, _CYCLE_BINS = ("weekday", "hour"), 7


@dataclass(frozen=True)
class UncalibratedModel:
    """An ensemble, with its held-out results at the sampled rows for a standardised target."""

    ensemble: BlendedEnsemble
    blend: Blend
    centre: Array
    noise: Array
    variance: Array  # of a new observation
    shape_inputs: Array


def fit_uncalibrated(training: TrainingRows, settings: Settings) -> UncalibratedModel:
    report("Tuning", 0, None)
    given, training = training, without_trend(training, settings)
    search, first = first_trial(training, settings)
    pilot = search.run(first)
    rows, rng = training.rows, np.random.default_rng([settings.seed, 100])
    data, blend = _fit_blend(training, pilot, settings, rng)
    levels = fit_category_effects(blend, data, training)
    if rest := without_large_effects(levels, blend, data, training):
        blend = _fit_blend(rest, pilot, settings, rng)[1]
        levels = fit_category_effects(blend, data, training)
    held_out = reduce(EnsembleMoments.corrected, [found[1] for found in levels], blend.held_out)
    residual_terms: list[ResidualTerm] = [found[0] for found in levels]
    if settings.placed:
        rows = given.rows
        data = replace(data, rows=rows.with_target(data.preprocessor.standardise(rows.y)))
        term, correction = fit_field_or_forecast(
            data, replace(blend, held_out=held_out), settings, given, residual_terms
        )
        held_out = held_out.corrected(correction)
        residual_terms.append(term)
    large = len(rows) > (
        local_kernel.FEWEST_ROWS if settings.monotonic else settings.budgets.kernel_rows
    )
    wanted = large and data.suits_learning(settings) and local_kernel.is_wanted(settings)
    if local := wanted and local_kernel.fit(
        data, held_out.centre, pilot.effects, settings, training
    ):
        residual_terms.append(local[0])
        held_out = held_out.corrected(local[1])
        blend = replace(blend, local_weight=local[0].usual_weight, local_inputs=len(local[0].view))

    size = np.abs(data.rows.y - held_out.centre)
    data = replace(data, preprocessor=with_gap_costs(data.preprocessor, rows, size))
    error = float(data.rows.mean(size**2))
    domain = ApplicabilityDomain.of(data.inputs, data.preprocessor.scaling, pilot.effects, error)
    measured = data.preprocessor.known_variance(rows)
    known = domain.variance(data.features) + data.features.gap_noise + measured
    errors = Errors(data.rows, data.splitter, size, held_out, known)
    noise_features = blend.noise_features(held_out, data)
    noise_model, noise = fit_noise(
        errors, data.inputs, noise_features, pilot.noise_spec, settings, rng
    )
    inputs = shape_inputs(noise_model, noise_model.inputs(data.inputs, noise_features), noise)
    noise = noise * held_out.noise_factor + data.features.gap_noise

    ensemble = BlendedEnsemble(
        data.preprocessor,
        tuple(
            FittedTerm(float(weight), tuple(members), leverage_weight=float(share))
            for weight, members, share in zip(
                blend.weights, blend.members, blend.leverage_weights, strict=True
            )
        ),
        blend.tuned_leverage,
        blend.shared.design_effect,
        noise_model,
        domain,
        Outcome.gaussian(rows.effective_n),
        residual_terms=tuple(residual_terms),
        nested_parts=True,
    )
    variance = noise + measured + ensemble.confidence_variance(data.features, held_out, noise)
    return UncalibratedModel(ensemble, blend, held_out.centre, noise, variance, inputs)


def _fit_blend(
    training: TrainingRows, pilot: Pilot, settings: Settings, rng: np.random.Generator
) -> tuple[TuningData, Blend]:
    n_distinct, seed = training.population.n_distinct, settings.seed
    data = TuningData.of(
        training.rows, pilot.preprocessor, training.splitter, seed, settings.workers
    )
    terms = [term for tune in TERMS for term in tune(data, pilot, settings, n_distinct, rng)]
    fits = fit_terms(terms, training, data)
    blend = Blend.of(fits, data, n_distinct)
    # A forecast's level wanders, and is fitted later: until then it would hide any real effect.
    if settings.time is not None or _explains(data.rows, blend.held_out.centre):
        return data, blend
    # What it found may be chance. A flat fit takes its place, with a band that allows for it.
    unit = penalty_unit(fits[0].spectra[0])
    plain = replace(terms[0], optimism=1.0, learnt_parameters=FIT_PARAMETERS)
    pair = [replace(plain, alpha=unit * share) for share in (_FLAT, 1 / FIT_PARAMETERS)]
    return data, Blend.of([_flattened(*fit_terms(pair, training, data))], data, n_distinct)


def _explains(rows: SampledRows, centre: Array) -> bool:
    """Whether held-out predictions beat chance, over all the rows or within their groups.

    The offsets of a few groups can hide an effect that each group's rows show clearly.
    """

    def gains(y: Array, errors: Array, n: float) -> bool:
        return bool(rows.mean(errors**2) < (1 - chance_r2(n)) * rows.mean(y**2))

    if (overall := gains(rows.y, rows.y - centre, rows.effective_n)) or rows.groups is None:
        return overall
    labels, group = np.unique(rows.groups, return_inverse=True)
    y, errors = (v - group_means(group, v, rows.weight) for v in (rows.y, rows.y - centre))
    return len(rows) > len(labels) and gains(y, errors, len(rows) - len(labels))


def _flattened(flat: TermFit, loose: TermFit) -> TermFit:
    """The ``flat`` fit's weights under the ``loose`` one's penalty, so that updates can move them.

    It is the loose fit to targets that follow the inputs less: m′ = m·(s² + α_loose)/(s² + α_flat).
    """
    spectra = []
    for own in flat.spectra:
        light, heavy = (own.energy + fit.alpha * own.penalised for fit in (loose, flat))
        spectra.append(replace(own, moments=own.moments * (light / heavy)[..., None]))
    return replace(flat, spectra=spectra, alpha=loose.alpha, leverage=loose.leverage, flat=True)


def first_trial(training: TrainingRows, settings: Settings) -> tuple[Search, NeuronTrial]:
    """With skewed columns warped unless that clearly loses, and without cycles that are idle."""

    def start(scaling: Scaling) -> tuple[Search, NeuronTrial]:
        search = Search(training.tuning_data(scaling, settings.seed, settings.budgets.search_rows))
        return search, search.first()

    best = start(scaling := training.scaling(settings))
    if any(signal.width for signal in scaling.signals):
        straight = start(training.scaling(settings, warp=False))
        best = straight if straight[1].loss < _STRAIGHT_GAIN * best[1].loss else best
    scaling = best[0].data.preprocessor.scaling
    idle = [
        signal
        for signal in scaling.signals
        if signal.cycle in _SAWTOOTH_CYCLES
        and len(scaling.signals) > 1
        and not _shows_cycle(signal, *start(_without(scaling, [signal])))
    ]
    return start(_without(scaling, idle)) if 0 < len(idle) < len(scaling.signals) else best


def _without(scaling: Scaling, idle: Sequence[Signal]) -> Scaling:
    kept = (signal for signal in scaling.signals if not any(signal is other for other in idle))
    return replace(scaling, signals=tuple(kept))


def _shows_cycle(signal: Signal, search: Search, trial: NeuronTrial) -> bool:
    """Whether the errors of a fit without the cycle, or their sizes, differ between its bins."""
    values, errors = signal.standardised(search.data.rows.X), trial.fit.errors.mean(axis=0)
    edges = np.linspace(signal.knots[0], signal.knots[-1], _CYCLE_BINS + 1)[1:-1]
    _, bins, counts = np.unique(edges.searchsorted(values), return_inverse=True, return_counts=True)

    def differs(v: Array) -> bool:
        within = v - (np.bincount(bins, v) / counts)[bins]
        return beats_chance(v.var(), within.var(), len(v) - len(counts), len(counts) - 1)

    return 1 < len(counts) < len(errors) / 2 and (differs(errors) or differs(np.abs(errors)))
