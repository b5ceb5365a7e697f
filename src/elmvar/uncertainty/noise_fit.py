"""Fit the noise model to held-out errors.

Row i's error has the variance vᵢ = aᵢσ²·exp(2ηᵢ) + bᵢ, where aᵢ and bᵢ come from the ensemble
(`Errors.parts`), σ² is the usual noise variance, and η is a sum of small ELMs.

References
----------
Harvey (1976), Estimating regression models with multiplicative heteroscedasticity,
Econometrica 44, 461-465.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import softmax

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scaling import UNKNOWN_VALUE
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import leave_one_out, penalty_unit
from elmvar.neurons.drawing import LayerSpec, draw
from elmvar.neurons.layer import LINEAR, Layer, summed
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import ordered_map
from elmvar.settings import Settings
from elmvar.uncertainty.noise import TINY, EnsembleMoments, NoiseModel, confidence_variance
from elmvar.uncertainty.shape import MEAN_ABSOLUTE
from elmvar.validation.chance import paired_deviance, share_kept
from elmvar.validation.splitter import Splitter

# Of the members' spread, which counts as error. On the benchmark sets, fitting it did worse.
_SPREAD_SHARE = 0.25
_PENALTIES = np.logspace(0.5, -5, 12)  # as shares of the hidden layer's total variance
_MIN_ROWS = 30  # with fewer, a pattern in the errors' sizes is nearly always chance
_STEADY_ROWS = 2000  # divided by the rows, is how many random draws of each ELM are averaged
_SHARPEST = 100  # the ELMs' weights tell them apart no more finely than so many rows would
_LEAST_SHARE = 0.02  # a kind of ELM with less weight is not worth its time in predictions
_MAX_EXCESS = 8  # times its expected size, beyond which an error pulls no harder
_SCORING_STEPS, _MAX_LOG_STD = 3, 12
_RANK_KNOTS = 17
# The ELMs' sizes and slopes, and the odds in `_specs`, were chosen on the benchmark sets.
_NEURONS, _CENTRE_NEURONS = 64, 12
_GENTLE, _STEEP = 1.5, 4.0
_JAGGED_ROWS = 200  # from which leverage and spread, which vary erratically, are inputs too
# For the effects of flags.
_LOG_SIZE_VARIANCE = np.pi / 2 - 1  # n·Var(log of the mean of n absolute normal errors)
_CHANCE_DEVIANCE = 8  # that a flag must pass, before allowing for the number of flags
_MOST_STEPS, _SETTLED = 24, 0.01  # a chosen flag is refitted while its deviance is above this


@dataclass(frozen=True)
class Errors:
    """Held-out errors, with what is known of their size before the noise is."""

    rows: SampledRows
    splitter: Splitter
    size: Array  # |e|
    moments: EnsembleMoments
    novelty: Array  # variance from values that the scaling could not represent

    def parts(self) -> tuple[Array, Array]:
        """(a, b), each (n,), such that an error's variance is a·noise + b.

        a is 1 plus the leverage. b is from the members' disagreement and from unfamiliar values.
        """
        rest = confidence_variance(self.moments, np.zeros(1), _SPREAD_SHARE) + self.novelty
        fixed, scaled = self.moments.residual_variance(0), self.moments.residual_variance(1)
        factor = self.moments.noise_factor * (1 + self.moments.leverage + scaled - fixed)
        return factor, rest + fixed + TINY

    def losses(self, variance: Array) -> Array:
        """log s + |e|/s, where s = √(2·variance/π): (..., n).

        This is Laplace's negative log-likelihood, which a few large errors do not dominate.
        """
        scale = MEAN_ABSOLUTE * np.sqrt(variance)
        return np.asarray(np.log(scale) + self.size / scale)

    def loss(self, variance: Array) -> Array:
        return self.rows.mean(self.losses(variance))


def with_gap_costs(preprocessor: Preprocessor, rows: SampledRows, size: Array) -> Preprocessor:
    """Measure what each column's missing values add to the held-out errors, ``size`` = |e| (n,).

    A gap adds (v₁ − v₀)₊/k to the noise, where v₁ and v₀ are the errors' variances with and without
    it, and k is the mean number of gaps in the m rows that have it. The bias that is assumed for a
    gap that training never had is divided by m. The noise model is too smooth to learn this from a
    few dozen rows.
    """
    scaling = preprocessor.scaling
    gaps = np.isnan(rows.X[:, [signal.column for signal in scaling.signals]])
    crowding, signals = gaps.sum(axis=1), list(scaling.signals)

    def variance(part: Array) -> float:
        return float(rows.take(part).mean(size[part]) / MEAN_ABSOLUTE) ** 2

    for index, gap in enumerate(gaps.T):
        if gap.any():
            excess = 0.0 if gap.all() else max(variance(gap) - variance(~gap), 0)
            measured = excess / crowding[gap].mean()
            assumed = UNKNOWN_VALUE / max(rows.take(gap).effective_n, 1)
            signals[index] = replace(signals[index], gap_novelty=assumed, gap_noise=float(measured))
    return replace(preprocessor, scaling=replace(scaling, signals=tuple(signals)))


def fit_noise(
    errors: Errors,
    features: Array,
    noise_features: Array,
    base: LayerSpec,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[NoiseModel, Array]:
    """The model, and each row's noise variance (n,) as if that row had been left out.

    η = flags' effects + κ·Σⱼ wⱼηⱼ. Each ELM's weight wⱼ is a softmax of its held-out
    log-likelihood, and κ is the `share_kept` of their gain over a constant. ``features`` is
    (d + 1, n), ``noise_features`` is (3, n), and ``base`` is a sparse spec over ``features``.
    """
    rows, mode = errors.rows, settings.noise
    level = _constant_noise(errors)
    # Among rows with the same inputs, a held-out prediction gives away the row that it left out.
    noise_features = np.array([rows.mean_of_replicates(values) for values in noise_features])
    knots = np.quantile(noise_features, np.linspace(0, 1, _RANK_KNOTS), axis=1).T
    knots += 1e-9 * np.arange(_RANK_KNOTS)  # ties would make a rank jump on rounding error
    constant = NoiseModel((), (), level, np.zeros(2), knots, _SPREAD_SHARE)
    if mode == "constant" or (mode == "auto" and len(rows) < _MIN_ROWS):
        return constant, np.full(len(rows), level)

    inputs = constant.inputs(features, noise_features)
    factor, rest = errors.parts()
    parts = [flags] if (flags := _flag_effects(inputs, errors, level * factor, rest)) else []
    noise = level * factor * np.exp(2 * sum(part.fitted for part in parts))
    draws = int(np.clip(_STEADY_ROWS // len(rows), 1, settings.budgets.noise_draws))
    specs = _specs(base, len(noise_features), rows.effective_n)
    layers = [draw(spec, inputs, rng) for spec in specs * draws]
    fit_one = partial(_fit_log_std, inputs=inputs, errors=errors, noise=noise, rest=rest)
    fits = list(ordered_map(fit_one, layers, settings.workers))
    shares = softmax(-min(rows.effective_n / 2, _SHARPEST) * np.array([fit.loss for fit in fits]))
    shares[shares <= _LEAST_SHARE / draws] = 0
    shares /= shares.sum()
    varied = np.exp(2 * shares @ [fit.held_out for fit in fits]) * noise + rest
    gains = errors.losses(noise + rest) - errors.losses(varied)
    # The second is about the first for Laplace's errors, and less if a few rows make the gain.
    deviance = min(2 * rows.effective_n * rows.mean(gains), 4 * paired_deviance(gains, rows))
    if mode == "auto":  # each kind of ELM had its penalty and its weight tuned on these rows
        shares *= share_kept(deviance, 2 * len(specs))
    parts += [fit.scaled(weight) for fit, weight in zip(fits, shares, strict=True) if weight]
    if not parts:
        return constant, np.full(len(rows), level)
    fitted, held_out = np.sum([[part.fitted, part.held_out] for part in parts], axis=0)
    layer, weights = summed([p.layer for p in parts], [p.output_weights for p in parts])
    limits = np.array([fitted.min(), fitted.max()])
    varying = replace(constant, layers=(layer,), output_weights=(weights,), limits=limits)
    return varying, level * np.exp(2 * np.clip(held_out, *varying.limits))


def _constant_noise(errors: Errors) -> float:
    """The σ² that minimises `Errors.loss` at a·σ² + b, on a coarse grid and then a fine one."""
    factor, rest = errors.parts()
    level = max(float(errors.rows.mean(errors.size) / MEAN_ABSOLUTE) ** 2, TINY) / np.median(factor)
    for span in (np.logspace(-3, 0.5, 8), np.logspace(-0.3, 0.3, 9)):
        level *= span[np.argmin(errors.loss(level * span[:, None] * factor + rest))]
    return float(level)


def _specs(base: LayerSpec, n_noise_features: int, effective_n: float) -> list[LayerSpec]:
    """ELMs on the fitted value alone, on that and the inputs, and on leverage and spread too."""

    def spec(feature_odds: list[float], with_inputs: bool, slope: float, size: int) -> LayerSpec:
        noise_features, used = np.arange(len(feature_odds)), slice(None if with_inputs else 0)
        view = np.concatenate([noise_features, base.view[used] + n_noise_features])
        owners = np.concatenate([noise_features, base.owners[used] + len(noise_features)])
        odds = np.concatenate([feature_odds, base.odds[used] / base.odds.max()])
        return LayerSpec("noise", view, owners, odds, None, "tanh", slope, size)

    specs = [spec([1.0], False, 1.0, _CENTRE_NEURONS)]
    specs += [spec([len(base.odds) / 4], True, slope, _NEURONS) for slope in (_GENTLE, _STEEP)]
    if effective_n >= _JAGGED_ROWS:
        specs.append(spec([1.5, 0.5, 1], True, _GENTLE, _NEURONS))
    return specs


@dataclass(frozen=True)
class _LogStd:
    """A fitted part of η, with its values (n,) at the sampled rows."""

    layer: Layer
    output_weights: Array
    fitted: Array
    held_out: Array
    loss: float

    def scaled(self, factor: float) -> "_LogStd":
        parts = (factor * part for part in (self.output_weights, self.fitted, self.held_out))
        weights, fitted, held_out = parts
        return _LogStd(self.layer, weights, fitted, held_out, self.loss)


def _flag_effects(inputs: Array, errors: Errors, noise: Array, rest: Array) -> _LogStd | None:
    """The part of η that is linear in the two-valued inputs, by forward selection.

    A flag's effect is the log ratio of the mean standardised |e| on its two sides. It is kept if
    its squared z-score beats chance, allowing 2·log p for the best of p flags. The ELMs cannot do
    this: a penalty that suits all inputs shrinks away the large effect of one small category.
    """
    rows, (low, high) = errors.rows, (inputs.min(axis=1), inputs.max(axis=1))
    raised = inputs == high[:, None]
    flags = np.flatnonzero((low < high) & np.all(raised | (inputs == low[:, None]), axis=1))
    sides = np.stack([raised[flags], ~raised[flags]]) * rows.weight
    totals = sides.sum(axis=-1)
    variances = _LOG_SIZE_VARIANCE * rows.weight.sum() / (rows.effective_n * totals)
    widening = 2 * variances  # of the log size, for a scale from few rows, as by Student's t
    by_chance = _CHANCE_DEVIANCE + 2 * np.log(len(flags) + 1)
    slopes, log_std = np.zeros(len(inputs)), np.zeros(len(rows))
    for _ in range(_MOST_STEPS * bool(len(flags))):
        sizes = errors.size / (MEAN_ABSOLUTE * np.sqrt(noise * np.exp(2 * log_std) + rest))
        on, off = np.log(sides @ sizes.clip(1e-3, _MAX_EXCESS) / totals) + widening
        deviance = (on - off) ** 2 / variances.sum(axis=0)
        evidence = share_kept(deviance, np.where(slopes[flags], _SETTLED, by_chance))
        best = int(np.argmax(evidence))
        if not evidence[best]:
            break
        at, step = flags[best], (on - off)[best] / (high - low)[flags[best]]
        slopes[at] += step
        slopes[-1] += off[best] - step * low[at]
        log_std = slopes @ inputs
    if not slopes.any():
        return None
    return _LogStd(Layer(slopes[None, None], ((LINEAR, 1),)), np.ones((1, 1)), log_std, log_std, 0)


def _fit_log_std(layer: Layer, inputs: Array, errors: Errors, noise: Array, rest: Array) -> _LogStd:
    """Fit η in: variance = exp(2η) · ``noise`` + ``rest``.

    Penalties are tried from the heaviest down, until the held-out loss turns up.
    """
    rows, best = errors.rows, None
    left_out = [] if errors.splitter.by_row else [test for _, test in errors.splitter.splits(rows)]
    weights = [rows.weight, *(rows.weight * ~fold for fold in left_out)]
    paths = [_scoring_path(layer, inputs, errors, weight, noise, rest) for weight in weights]
    for (output_weights, fitted, held_out), *others in zip(*paths, strict=True):
        for fold, (_, without_fold, _) in zip(left_out, others, strict=True):
            held_out[fold] = without_fold[fold]
        loss = float(errors.loss(np.exp(2 * held_out) * noise + rest))
        if best is None or loss < best.loss:
            best = _LogStd(layer, output_weights, fitted, held_out, loss)
        elif loss > best.loss + 1 / len(rows):
            break
    assert best is not None
    return best


def _scoring_path(
    layer: Layer, inputs: Array, errors: Errors, weight: Array, noise: Array, rest: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """For each penalty: the output weights, η (n,), and η with each row left out.

    Each Fisher scoring step is a ridge fit to η + (u/v)·(|e|/E|e| − 1), where u is the noise's part
    of the variance v. Under a log link the curvature barely depends on η, so one decomposition
    serves every step and every penalty.
    """
    rows, layer = errors.rows, layer.for_ridge()
    spectrum = Gram.of(layer, inputs, rows.y[None], weight).centred_spectrum()
    scores = spectrum.directions[0] @ layer.hidden(inputs)
    squares = scores**2
    fitted = np.zeros(len(rows))
    for alpha in _PENALTIES * penalty_unit(spectrum):
        inverse = 1 / (spectrum.energy[0] + alpha * spectrum.penalised)
        for _ in range(_SCORING_STEPS):
            varying = np.exp(2 * fitted) * noise
            excess = errors.size / (MEAN_ABSOLUTE * np.sqrt(varying + rest)) - 1
            working = fitted + varying / (varying + rest) * np.minimum(excess, _MAX_EXCESS)
            coordinates = inverse * (scores @ (working * weight))
            fitted = (coordinates @ scores).clip(-_MAX_LOG_STD, _MAX_LOG_STD)
        leverage = inverse @ squares * rows.held
        held_out = working - leave_one_out(working - fitted, leverage)
        yield coordinates @ spectrum.directions, fitted, held_out.clip(-_MAX_LOG_STD, _MAX_LOG_STD)
