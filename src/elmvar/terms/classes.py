"""The terms of a classifier. Each member has one basis and one whitening for all the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.linalg.activations import LINEAR
from elmvar.linalg.backend import Array, to_host, zeros
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Basis, Layer, Rows
from elmvar.linalg.recursive import Innovation, innovations
from elmvar.linalg.ridge import Member, Spectrum, penalty_unit, solve
from elmvar.linalg.softmax import cross_entropy, log_softmax, softmax_path, working_residuals
from elmvar.linalg.workers import ordered_map
from elmvar.terms.term import Term, TuningData, spectrum_of

_PENALTIES = np.logspace(-8, 1, 14)  # as shares of the hidden layer's total variance
_LOGISTIC_PENALTIES = np.logspace(2.5, -1.5, 9)  # on the slopes of standardised inputs
_SMALL_SHARE = 0.03  # a least-squares fit cannot tell shares below about this from zero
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
        positive = (outputs + np.hypot(outputs, 2 * _SMALL_SHARE)) / 2
        return np.array([np.log(positive + 1e-12), _SHARE_TO_LOGIT * outputs])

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
    for spectrum, own in ordered_map(fit, term.bases, data.workers):
        spectra.append(spectrum)
        errors = errors + own / len(term.bases)
    best = np.nanargmin(rows.mean(np.sum(errors**2, axis=0)))
    members = []
    for basis, spectrum in zip(term.bases, spectra, strict=True):
        alpha = _PENALTIES[best] * penalty_unit(spectrum)
        each = (solve(basis, spectrum, alpha, target) for target in range(len(errors)))
        weights = np.stack([member.output_weights for member in each], axis=1)
        members.append(replace(solve(basis, spectrum, alpha), output_weights=weights))
    return ClassTermFit.of(members, False, rows.y.T - errors[:, best], term.description)


def fit_logistic(data: TuningData) -> ClassTermFit:
    """Multinomial logistic regression on the inputs themselves."""
    rows, inputs = data.rows, data.inputs
    view = data.preprocessor.scaling.view(ranked=False)
    basis = Layer(np.eye(len(inputs))[None, [-1, *view]], ((LINEAR, 1 + len(view)),))
    hidden, targets, splits = basis.hidden(inputs), rows.y.T, data.splitter.splits(rows)
    spectrum = Gram.of(basis, inputs, targets[:1], rows.weight).centred_spectrum()
    weights = rows.weight * np.array([np.ones(len(rows)), *(fitted for fitted, _ in splits)])
    path = softmax_path(hidden, spectrum, targets, weights, _LOGISTIC_PENALTIES)
    best: tuple[float, float, Array, Array] | None = None
    for alpha, (whole, *others) in zip(_LOGISTIC_PENALTIES, path, strict=True):
        logits = whole @ hidden
        for own, (_, held) in zip(others, splits, strict=True):
            logits[:, held] = own @ hidden[:, held]
        loss = float(rows.mean(cross_entropy(logits, targets)[0]))
        if best is not None and loss > best[0]:
            break
        best = loss, alpha, whole, logits
    assert best is not None
    _, alpha, output_weights, logits = best
    description = {"name": "logistic", "neurons": len(view), "activation": LINEAR}
    member = logistic_member(basis, output_weights, alpha, data)
    return ClassTermFit.of([member], True, logits, description)


def logistic_member(basis: Basis, output_weights: Array, alpha: float, data: TuningData) -> Member:
    """A member with the given weights (K, N), and the whitening of their Laplace posterior."""
    targets = data.rows.y.T
    curvature = working_residuals(output_weights @ basis.hidden(data.inputs), targets)[1]
    gram = Gram.of(basis, data.inputs, targets[:1], data.rows.weight * curvature)
    return replace(
        solve(basis, gram.centred_spectrum(), alpha), output_weights=output_weights[None]
    )
