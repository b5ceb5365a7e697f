"""Terms of the blend, which share one ridge penalty, and terms fitted to what the blend leaves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from elmvar.data.preprocessor import Preprocessor
from elmvar.data.sample import SampledRows
from elmvar.data.scaling import Features
from elmvar.linalg.factors import Gram
from elmvar.linalg.ridge import Member, Spectrum, penalty_unit, solve
from elmvar.linalg.subsets import stacking_weights
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, HostOnly
from elmvar.runtime.resources import ordered_map
from elmvar.settings import Settings
from elmvar.uncertainty.moments import Correction as Correction
from elmvar.validation.chance import gaussian_deviance, paired_deviance, share_kept
from elmvar.validation.splitter import Splitter

# Penalties tried, as shares of the hidden layer's total variance. A Gram matrix holds no finer.
PENALTIES = np.logspace(-12, 1, 27)
_PRECISE_PENALTY = 0.9e-9  # above it, results hold six digits whatever the order of summing
_IMPRECISION_COST = 1.05  # so a lighter penalty must win by this factor
_MOST_REPLICATION = 1.5
_RELEVANCE_POWER = 0.25
MOST_FEATURES = 512  # the most relevant, which get direct terms or reach the refined neurons
_WILD_LEVERAGE = 10  # the fit is then far less sure of a row than one observation would be
_TUNED_PARAMETERS = 3  # that one choice by held-out error counts for, since its tries are noisy
_TIE = 0.01  # the most by which held-out losses may differ and count as equal
_MIN_WEIGHT = 0.03
# Shares of the held-out squared error, and of the part of it that is not noise.
_NEGLIGIBLE_LOSS, _NEGLIGIBLE_MODEL_ERROR = 0.002, 0.1


@dataclass(frozen=True)
class TuningData:
    """Sampled rows as the terms see them. ``rows.y`` is standardised."""

    rows: SampledRows
    preprocessor: Preprocessor
    splitter: Splitter
    seed: int
    workers: int = 1

    @staticmethod
    def of(
        rows: SampledRows, preprocessor: Preprocessor, splitter: Splitter, seed: int, workers: int
    ) -> "TuningData":
        standardised = rows.with_target(preprocessor.standardise(rows.y))
        return TuningData(standardised, preprocessor, splitter.on(rows), seed, workers)

    @cached_property
    def features(self) -> Features:
        return self.preprocessor.scaling.apply(self.rows.X)

    @property
    def inputs(self) -> Array:
        return self.features.inputs

    def suits_learning(self, settings: Settings) -> bool:
        """Whether to go beyond random neurons. A user who sets their size asks for those alone."""
        # Where a distinct row stands for many observations, a fold would take all of them away.
        distinct = self.rows.effective_n < _MOST_REPLICATION * len(self.rows)
        varied = np.ptp(self.rows.y) > 0 and np.ptp(self.inputs, axis=1).any()
        return bool(distinct and varied) and settings.n_members is settings.n_neurons is None

    def grams(self, bases: Sequence[Basis]) -> list[list[Gram]]:
        """Each basis's Gram matrices over these rows alone."""
        rows, inputs, splitter = self.rows, self.inputs, self.splitter
        folds = splitter.folds(rows.X, rows.groups)
        weight = None if (rows.weight == 1).all() else rows.weight

        def summarise(basis: Basis) -> list[Gram]:
            return splitter.grams(basis, inputs, rows.y[None], weight, folds)

        return list(ordered_map(summarise, bases, self.workers))


@dataclass(frozen=True)
class Term:
    """A tuned term, before the pass over all rows. It has one basis for each member."""

    bases: Sequence[Basis]
    description: dict[str, Any]  # for ``summary_``: name, neurons, activation and any slope
    learnt_parameters: int = 0  # that tuning fitted, and that the leverage may therefore miss
    optimism: float = 1.0  # a new row's squared error, over a held-out one's
    needs_grams: bool = True  # or it is fitted to the sample, which then holds all the rows
    alpha: float | None = None  # the penalty, if it is not to be chosen

    def penalties(self, spectrum: Spectrum) -> Array:
        return np.array([self.alpha]) if self.alpha else PENALTIES * penalty_unit(spectrum)

    def fit(self, grams: Sequence[list[Gram]], data: TuningData) -> "TermFit":
        """Choose the penalty by the held-out error of the members' average.

        ``grams`` may cover more rows than ``data``: the errors are those of the whole fit.
        """
        rows, count = data.rows, len(self.bases)
        spectra = list(ordered_map(spectrum_of, grams, data.workers))
        alphas = self.penalties(spectra[0])

        def held_out(m: int) -> tuple[Array, Array]:
            path = data.splitter.held_out_path
            return path(self.bases[m], grams[m], spectra[m], alphas, rows, data.inputs)

        errors, leverage = zip(*ordered_map(held_out, range(count), data.workers), strict=True)
        squares = (reduce(add, errors) / count) ** 2
        losses = rows.mean(squares)
        allowed = _allowed_penalties(squares, reduce(add, leverage) / count, rows)
        best = choose_penalty(np.where(allowed, losses, np.nan), spectra[0], alphas, rows)
        held_errors, held_leverage = (
            np.array([p[best] for p in each]) for each in (errors, leverage)
        )
        return TermFit(
            self,
            spectra,
            float(alphas[best]),
            held_errors,
            held_leverage.mean(axis=0),
            float(losses[best]),
            rows.y - held_errors / (1 + held_leverage * rows.held),
            self.optimism,
        )


@dataclass(frozen=True)
class TermFit:
    """A term under its chosen penalty, with its errors at the sampled rows."""

    term: Term
    spectra: Sequence[Spectrum]
    alpha: float
    errors: Array  # held-out residuals, (members, n)
    leverage: Array  # the members' mean held-out ‖u‖², (n,)
    loss: float  # mean squared held-out error of the members' average
    in_sample: Array  # where rows are held out singly, the predictions with them in, (members, n)
    optimism: float = 1.0
    flat: bool = False  # it follows no row, whatever its leverage allows for

    def members(self, min_penalty: float = 0) -> list[Member]:
        alpha = max(self.alpha, min_penalty * penalty_unit(self.spectra[0]))
        return [solve(*pair, alpha) for pair in zip(self.term.bases, self.spectra, strict=True)]

    def compact(self, member: Member) -> Member:
        """One of the members, in the least precision that is enough for it."""
        return member

    def tuned_leverage(self, rows: SampledRows, n_distinct: float) -> float:
        """(p/n − mean leverage)₊, where tuning learnt p parameters from n rows.

        A learnt metric can hold a linear fit by itself, and a heavy penalty then hides that cost.
        """
        learnt = self.term.learnt_parameters / (rows.weight.sum() * n_distinct / len(rows))
        return max(learnt - float(rows.mean(self.leverage)), 0.0)

    def freedom(self) -> float:
        """The effective number of neurons in use: tr P = Σ s² / (s² + α)."""
        energy = self.spectra[0].energy
        return float(np.mean(np.sum(energy / (energy + self.alpha), axis=1)))


def permutation_effects(
    predict: Callable[[Array], Array],
    inputs: Array,
    owners: Array,
    columns: Iterable[int] | None = None,
) -> Array:
    """½·mean (f(x) − f(x′))² for each of the ``columns``, where x′ takes it from another row.

    ``inputs`` (features + 1, n) are rows in random order, and ``owners`` (features,) holds each
    feature's column. The mean is also over any outputs of ``predict``. This is Jansen's (1999)
    estimate of a column's total effect: the variance of f that is left when the others are fixed.
    """
    fitted, effects = predict(inputs), []
    for column in range(owners.max() + 1) if columns is None else columns:
        shuffled, features = inputs.copy(), np.flatnonzero(owners == column)
        shuffled[features] = np.roll(inputs[features], 1, axis=1)
        effects.append(np.mean((predict(shuffled) - fitted) ** 2) / 2)
    return np.array(effects)


def relevance(effects: Array) -> Array:
    """(effect / largest effect)^¼ for each column, from 0 to 1, by which to scale its features.

    The preference is mild, because the effects have seen the rows that will be held out.
    """
    return np.asarray((effects / max(effects.max(), 1e-30)) ** _RELEVANCE_POWER)


def beats_chance(before: float, after: float, effective_n: float, choices: int = 1) -> bool:
    """Whether a mean squared error fell by more than so many ``choices`` gain on pure noise."""
    deviance = gaussian_deviance(before, after, effective_n)
    return bool(share_kept(deviance, _TUNED_PARAMETERS * choices) > 0)


def spectrum_of(parts: list[Gram]) -> Spectrum:
    return reduce(add, parts).centred_spectrum()


def _allowed_penalties(squares: Array, leverage: Array, rows: SampledRows) -> Array:
    """A mask (alphas,), from squared errors and leverages (alphas, n).

    A penalty that leaves some row a very high leverage must beat the best of the others beyond
    chance. Such a fit can win through a few noisy rows, and give absurd values near them.
    """
    tame = leverage.max(axis=1) < _WILD_LEVERAGE
    if not tame.any():
        return np.asarray(~tame)
    best = squares[np.argmin(np.where(tame, rows.mean(squares), np.inf))]
    return np.asarray(tame | (share_kept(paired_deviance(best - squares, rows), 1) > 0))


def choose_penalty(losses: Array, spectrum: Spectrum, alphas: Array, rows: SampledRows) -> int:
    """The position of the α with the least held-out loss · (1 + 2 / (n − tr P)). NaN rules one out.

    A fit that all but passes through the rows claims that there is no noise, so must win clearly.
    """
    energy = spectrum.energy.ravel()
    used = np.sum(energy / (energy + alphas[:, None]), axis=1)
    scores = losses * (1 + 2 / np.maximum(rows.weight.sum() - used, 1e-3))
    scores *= np.where(PENALTIES[: len(alphas)] < _PRECISE_PENALTY, _IMPRECISION_COST, 1)
    # Of the penalties that the rows cannot tell apart, the lightest hides the least uncertainty.
    return int(np.argmax(scores <= np.nanmin(scores) * (1 + min(2 / rows.effective_n, _TIE))))


def blend_weights(fits: Sequence[TermFit], rows: SampledRows) -> Array:
    """The c ≥ 0 with Σc = 1 that minimises the held-out error: stacking (Breiman, 1996).

    The loss is mean (Σₜcₜ√oₜ·eₜ)² / L + 2‖c‖²/n, for term t's errors eₜ and optimism oₜ, and the
    best term's loss L. The ridge keeps chance from picking one of several equal terms.
    Errors are divided by √(1 + leverage), or a few isolated rows would decide for all the others.
    """
    precision = np.exp(-np.mean([np.log1p(fit.leverage) for fit in fits], axis=0))
    errors = np.array([fit.errors.mean(axis=0) for fit in fits]) * precision**0.5
    losses = [rows.mean(of_term**2) for of_term in errors]
    errors, least = errors * np.sqrt([[fit.optimism] for fit in fits]), min(losses)
    if not least > 0:
        return np.asarray(np.eye(len(fits))[np.argmin(losses)])
    design = (errors * np.sqrt(rows.weight / (least * rows.weight.sum()))).T
    ridge = np.sqrt(2 / rows.effective_n) * np.eye(len(fits))
    factor = np.linalg.qr(np.vstack([design, ridge]), mode="r")

    def stacked(used: Array) -> tuple[float, Array]:
        weights = np.zeros(len(fits))
        weights[used] = stacking_weights(np.transpose(factor)[used])
        return float(np.sum((factor @ weights) ** 2)), weights

    # Each term costs time at every prediction, so one that adds next to nothing is left out.
    loss, weights = stacked(np.ones(len(fits), dtype=bool))
    leverage = float(weights @ [np.median(fit.leverage) for fit in fits])
    allowed = loss * (1 + min(_NEGLIGIBLE_LOSS, _NEGLIGIBLE_MODEL_ERROR * leverage))
    for index in np.argsort(weights, kind="stable")[:-1]:
        loss, fewer = stacked((weights > 0) & (np.arange(len(fits)) != index))
        if loss <= allowed or weights[index] < _MIN_WEIGHT:
            weights = fewer
    return weights


class ResidualTerm(HostOnly):
    """Its methods take coded rows (n, d), their features, and the centre so far (n,)."""

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        raise NotImplementedError

    @property
    def columns(self) -> tuple[int, ...]:
        """The coded columns that it reads, beyond the features."""
        return ()

    def describe(self, variance: float) -> dict[str, Any]:
        """For ``summary_``. ``variance`` is that of the target, on the fitted scale."""
        return {}

    def shift(self, X: Array, features: Features, centre: Array) -> Array:
        return self.correction(X, features, centre).shift

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        """(k, n), with the rows' correlations. Each column is rescaled to its row's variance."""
        raise NotImplementedError

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        """After more rows, with the whole model's errors there. Its size stays bounded."""
        return self
