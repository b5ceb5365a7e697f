"""`ELMClassifier`'s fitted model, and its answer for some rows."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmvar.checks import check_probability
from elmvar.data.scaling import Features, Scaling
from elmvar.models.classifier.link import HeldOutScores, Link
from elmvar.models.classifier.terms import ClassTerm, consensus, shift_score
from elmvar.models.fitted import FittedModel
from elmvar.runtime.backend import Array, beside, to_host
from elmvar.terms.local_kernel import LocalKernel
from elmvar.terms.range_extension import RangeExtension
from elmvar.terms.term import ResidualTerm
from elmvar.uncertainty.domain import ApplicabilityDomain

_EXTENSION_FLOOR = 0.05


@dataclass(frozen=True)
class ClassEnsemble(FittedModel):
    classes: tuple[Any, ...]
    counts: tuple[float, ...]  # the weight of each class in the rows that were learnt
    scaling: Scaling
    terms: tuple[ClassTerm, ...]
    link: Link
    domain: ApplicabilityDomain
    held_out: HeldOutScores
    weight_unit: float  # the raw weight of one independent observation
    neighbours: ResidualTerm | None = None  # which correct the terms' consensus
    extension: RangeExtension | None = None  # corrects the probabilities at values met in updates

    @property
    def shares(self) -> Array:
        return np.divide(self.counts, sum(self.counts))

    @property
    def floats_per_row(self) -> int:
        widest = max(member.rank for term in self.terms for member in term.members)
        return widest + len(self.scaling.owners()) + 256 + len(self.link.gains) * len(self.classes)

    def scores(self, X: Array) -> tuple[Features, Array]:
        """Coded rows' features, and every term's scores (F, K, n)."""
        features = self.scaling.apply(to_host(X))
        inputs = beside(features.inputs, X)
        scores = [term.scores(inputs) for term in self.terms]
        if self.neighbours:
            shares = consensus(scores)
            scores.append(shift_score(shares, self.neighbours.shift(X, features, shares)))
        return features, np.concatenate(scores)

    def with_neighbours(self, X: Array, labels: Array) -> "ClassEnsemble":
        """With these rows among the neighbours, if it has any."""
        if not isinstance(self.neighbours, LocalKernel):
            return self
        inputs = self.scaling.apply(X).inputs
        shares = consensus([term.scores(inputs) for term in self.terms])
        indicators = np.eye(len(shares))[:, labels]
        grown = self.neighbours.grown(inputs, indicators, shares, np.ones(len(X)))
        return replace(self, neighbours=grown)

    def mean(self, X: Array) -> Array:
        """The probabilities, (n, K), which are the means of the classes' indicators."""
        return self._probabilities(to_host(X), *self.scores(X))

    def classify(self, X: Array) -> tuple[Array, Array]:
        """The probabilities, and whether each row is unlike the training rows."""
        (features, scores), X = self.scores(X), to_host(X)
        outside = self.domain.outside(features)
        if self.extension:
            outside |= self.extension.correction(X, features, outside).outside
        return self._probabilities(X, features, scores), outside

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        return {"members": sum(len(term.members) for term in self.terms)}

    def try_out(self, X: Array) -> None:
        self.link.sets(self.mean(X), 0.9)

    def _probabilities(self, X: Array, features: Features, scores: Array) -> Array:
        """The link's probabilities, faded to the overall shares at values that training lacked."""
        shares = self.link.probabilities(scores)
        if self.extension:
            # The extension is too coarse to make a class much less likely than the link had it.
            least = np.minimum(shares, _EXTENSION_FLOOR / len(self.classes))
            shares = np.maximum(shares + self.extension.shift(X, features, shares).T, least)
            shares /= shares.sum(axis=1, keepdims=True)
        novelty = (self.domain.variance(features) * features.unfamiliar)[:, None]
        return np.asarray((shares + novelty * self.shares) / (1 + novelty))


@dataclass(frozen=True)
class Classification:
    """All that a classifier says of some rows."""

    probabilities: Array  # (n, K)
    extrapolating: Array  # (n,)
    classes: Array
    link: Link

    @property
    def labels(self) -> Array:
        return np.asarray(self.classes[self.probabilities.argmax(axis=1)])

    def sets(self, level: float) -> Array:
        if (1 - check_probability("level", level)) * (self.link.effective_n + 1) < 1 - 1e-9:
            warnings.warn(
                f"So few independent rows ({self.link.effective_n:.0f}) cannot support level "
                f"{level:g}, so each set holds every class.",
                stacklevel=3,
            )
        return self.link.sets(self.probabilities, level)
