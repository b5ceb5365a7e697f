"""Fit every term to all rows, and weigh the terms by their held-out errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.linalg.ridge import Member
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.terms.monotonic import fit_within_signs
from elmvar.terms.random_neurons import PARAMETERS_PER_INPUT
from elmvar.terms.term import Term, TermFit, TuningData, blend_weights
from elmvar.terms.training_rows import TrainingRows
from elmvar.uncertainty.noise import TINY, EnsembleMoments, SharedNoise

_CHOICES = 1  # parameters that the penalty and the scaling count for, beside the weights
_SMOOTH_LEVERAGE = 0.1  # below this mean, no single row shapes the fit


def fit_terms(terms: Sequence[Term], training: TrainingRows, data: TuningData) -> list[TermFit]:
    bases = [basis for term in terms if term.needs_grams for basis in term.bases]
    grams, fits = training.grams(bases, data), []
    report("Calibrating", 0, None)
    for term in terms:
        count = len(term.bases) * term.needs_grams
        fit = type(term).fit if term.bases[0].signs is None else fit_within_signs
        fits.append(fit(term, grams[:count], data))
        del grams[:count]
    return fits


@dataclass(frozen=True)
class Blend:
    """The terms that earn a weight, and what they predict for sampled rows that are held out."""

    fits: Sequence[TermFit]
    weights: Array
    leverage_weights: Array
    members: Sequence[Sequence[Member]]  # of each term
    tuned_leverage: float
    shared: SharedNoise
    predictions: Sequence[Array]  # of each term's members, held out
    held_out: EnsembleMoments
    local_weight: float = 0.0  # that a local kernel then takes from it
    local_inputs: int = 0

    @staticmethod
    def of(fits: Sequence[TermFit], data: TuningData, n_distinct: float) -> "Blend":
        """Stack the terms, and pool their leverages.

        The blend's leverage is Σₜsₜhₜ, with shares sₜ ∝ cₜ² / (1 + median hₜ) that sum to 1. Term
        t's variance enters with the square of its weight cₜ, and hₜ is that variance over the
        term's own estimate of the noise, which is about the held-out loss over 1 + hₜ.
        """
        rows, weights = data.rows, blend_weights(fits, data.rows)
        fits = [fit for fit, weight in zip(fits, weights, strict=True) if weight]
        weights, members = weights[weights > 0], [fit.members() for fit in fits]
        shares = weights**2 / [1 + np.median(fit.leverage) for fit in fits]
        shares /= shares.sum()
        tuned_leverage = float(shares @ [fit.tuned_leverage(rows, n_distinct) for fit in fits])
        errors = weights @ [fit.errors.mean(axis=0) for fit in fits]
        last = [of_term[-1] for of_term in members]
        shared = SharedNoise.of(rows, errors, last, weights, data.inputs, len(rows) / n_distinct)
        leverage = shared.design_effect * (shares @ [f.leverage for f in fits] + tuned_leverage)
        predictions = [rows.y - fit.errors for fit in fits]
        held_out = EnsembleMoments.of(predictions, leverage, weights)
        return Blend(fits, weights, shares, members, tuned_leverage, shared, predictions, held_out)

    def predict(self, inputs: Array) -> Array:
        means = [np.mean([member.predict(inputs) for member in term], 0) for term in self.members]
        return np.asarray(self.weights @ means)

    def optimism(self, rows: SampledRows) -> float:
        """A new row's squared error over a held-out one's, which scales every interval.

        It is 1 + Σₜaₜ(oₜ − 1) + (T + 1)/n, where oₜ is that ratio for term t alone, cₜ its weight
        and Lₜ its held-out loss. If oₜ > 1, tuning saw the held-out rows, and aₜ = cₜ: the optimism
        is a covariance with y, so linear in the weight (Efron, 1986). If oₜ < 1, a new row gets the
        average of more members, and aₜ = cₜ²Lₜ / ΣcL, because that lowers a variance. The last part
        counts T weights and the penalty as parameters that were fitted to n independent rows.
        A local kernel of weight w is one more term, whose metric was tuned as random neurons' is.
        """
        excess = np.array([fit.optimism - 1 for fit in self.fits])
        losses = np.array([fit.loss for fit in self.fits]) + TINY
        weights = (1 - self.local_weight) * self.weights
        shares = np.where(excess > 0, weights, weights**2 * losses / (self.weights @ losses))
        tuned = PARAMETERS_PER_INPUT * self.local_weight * self.local_inputs
        return float(1 + shares @ excess + (_CHOICES + len(self.fits) + tuned) / rows.effective_n)

    def noise_features(self, held_out: EnsembleMoments, data: TuningData) -> Array:
        """The noise model's features at the sampled rows: fitted value, leverage and spread.

        A leave-one-out prediction falls as the row's own y rises, so with the inputs beside it a
        model could recover y. Terms of low leverage therefore give their in-sample fit.
        """
        rows, fitted = data.rows, []
        for fit, held in zip(self.fits, self.predictions, strict=True):
            smooth = fit.flat or rows.mean(fit.leverage * rows.held) < _SMOOTH_LEVERAGE
            fitted.append(fit.in_sample if smooth and data.splitter.by_row else held)
        in_sample = EnsembleMoments.of(fitted, self.held_out.leverage, self.weights)
        return reduce(EnsembleMoments.corrected, held_out.corrections, in_sample).noise_features()
