"""Fit every term to all rows, and weigh the terms by their held-out errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from elmvar.linalg.backend import Array
from elmvar.linalg.ridge import Member
from elmvar.models.training import TrainingRows
from elmvar.progress import report
from elmvar.terms.term import Term, TermFit, TuningData, blend_weights
from elmvar.uncertainty.noise import EnsembleMoments
from elmvar.uncertainty.shared_noise import SharedNoise

_SMOOTH_LEVERAGE = 0.1  # below this mean, no single row shapes the fit


def fit_terms(terms: Sequence[Term], training: TrainingRows, data: TuningData) -> list[TermFit]:
    grams = training.grams([basis for term in terms for basis in term.bases], data)
    report("Calibrating", 0, None)
    fits = []
    for term in terms:
        fits.append(term.fit(grams[: len(term.bases)], data))
        del grams[: len(term.bases)]
    return fits


@dataclass(frozen=True)
class Blend:
    """The terms that earn a weight, and what they predict for sampled rows that are held out."""

    fits: Sequence[TermFit]
    weights: Array
    members: Sequence[Sequence[Member]]  # of each term
    tuned_leverage: float
    shared: SharedNoise
    held_out: EnsembleMoments

    @staticmethod
    def of(fits: Sequence[TermFit], data: TuningData, n_distinct: float) -> "Blend":
        rows, weights = data.rows, blend_weights(fits, data.rows)
        fits = [fit for fit, weight in zip(fits, weights, strict=True) if weight]
        weights, members = weights[weights > 0], [fit.members() for fit in fits]
        tuned_leverage = float(weights @ [fit.tuned_leverage(rows, n_distinct) for fit in fits])
        errors = weights @ [fit.errors.mean(axis=0) for fit in fits]
        last = [own[-1] for own in members]
        shared = SharedNoise.of(rows, errors, last, weights, data.inputs, len(rows) / n_distinct)
        leverage = shared.design_effect * (weights @ [f.leverage for f in fits] + tuned_leverage)
        held_out = EnsembleMoments.of([rows.y - fit.errors for fit in fits], leverage, weights)
        return Blend(fits, weights, members, tuned_leverage, shared, held_out)

    def noise_features(self, held_out: EnsembleMoments, data: TuningData) -> Array:
        """Leave-one-out predictions leak y into the noise model, beside the inputs.

        So the in-sample fit stands in for them when the leverage is low.
        """
        leverage = self.held_out.leverage
        if (
            not data.splitter.by_row
            or data.rows.mean(leverage * data.rows.held) >= _SMOOTH_LEVERAGE
        ):
            return held_out.noise_features()
        fitted = [np.array([member.predict(data.inputs) for member in own]) for own in self.members]
        in_sample = EnsembleMoments.of(fitted, leverage, self.weights)
        return reduce(EnsembleMoments.corrected, held_out.corrections, in_sample).noise_features()
