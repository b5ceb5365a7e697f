"""`ELMClassifier`'s fitted model: terms, and the link from their scores to probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.backend import Array, beside, to_host
from elmvar.terms.classes import ClassTerm
from elmvar.uncertainty.domain import ApplicabilityDomain
from elmvar.uncertainty.probabilities import HeldOutScores, Link


@dataclass(frozen=True)
class ClassEnsemble:
    classes: tuple[Any, ...]
    counts: tuple[float, ...]  # the weight of each class in the rows that were learnt
    scaling: Scaling
    terms: tuple[ClassTerm, ...]
    link: Link
    domain: ApplicabilityDomain
    held_out: HeldOutScores
    weight_unit: float  # the raw weight of one independent observation

    @property
    def shares(self) -> Array:
        return np.array(self.counts) / sum(self.counts)

    @property
    def floats_per_row(self) -> int:
        widest = max(member.rank for term in self.terms for member in term.members)
        return widest + len(self.scaling.owners()) + 256 + self.held_out.scores[..., 0].size

    def scores(self, X: Array) -> tuple[Features, Array]:
        """Coded rows' features, and every term's scores (F, K, n)."""
        features = self.scaling.apply(to_host(X))
        inputs = beside(features.inputs, X)
        return features, np.concatenate([term.scores(inputs) for term in self.terms])

    def mean(self, X: Array) -> Array:
        """The probabilities, (n, K), which are the means of the classes' indicators."""
        return self._probabilities(*self.scores(X))

    def classify(self, X: Array) -> tuple[Array, Array]:
        """The probabilities, and whether each row is unlike the training rows."""
        features, scores = self.scores(X)
        return self._probabilities(features, scores), self.domain.outside(features)

    def _probabilities(self, features: Features, scores: Array) -> Array:
        """At values that training did not cover, they fade to the classes' overall shares."""
        novelty = (self.domain.variance(features) * features.unfamiliar)[:, None]
        return np.asarray((self.link.probabilities(scores) + novelty * self.shares) / (1 + novelty))
