"""Shapley values as a weighted sum of predictions at rows that mix two others.

A coalition is the set of inputs that take the explained row's values, while the rest keep those of
a background row. Input j's Shapley value is the average change when j joins a coalition S:

    φⱼ = Σ_S  |S|! (d − |S| − 1)! / d!  ·  (f(S ∪ {j}) − f(S))
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import comb

from elmvar.linalg.backend import Array


@dataclass(frozen=True)
class Coalitions:
    """The Shapley values (d,) are ``weights @ f``, with a prediction in f for each coalition."""

    members: Array  # (k, d) booleans
    donors: Array  # (k,) the background row that fills in the other inputs
    weights: Any  # (d, k), sparse

    @staticmethod
    def within(n_predictions: int, n_inputs: int, n_donors: int) -> "Coalitions":
        """Every coalition if ``n_predictions`` allow it, and otherwise those of some orderings."""
        if (2**n_inputs - 2) * n_donors <= n_predictions:
            return _every_coalition(n_inputs, n_donors)
        n_pairs = max(n_predictions // (n_donors * predictions_per_pair(n_inputs)), 1)
        return _along_orderings(n_inputs, n_donors, n_pairs)

    def where(self, chosen: Array) -> "Coalitions":
        return Coalitions(self.members[chosen], self.donors[chosen], self.weights[:, chosen])


def predictions_per_pair(n_inputs: int) -> int:
    """What an ordering and its reverse cost. The empty and the full coalition are known."""
    return max(2 * (n_inputs - 1), 1)


def _every_coalition(n_inputs: int, n_donors: int) -> Coalitions:
    members = (np.arange(2**n_inputs)[:, None] >> np.arange(n_inputs) & 1).astype(bool)
    n_others = members.sum(axis=1, keepdims=True) - members
    weights = np.where(members, 1, -1) / (n_inputs * comb(n_inputs - 1, n_others))
    return Coalitions(
        np.tile(members, (n_donors, 1)),
        np.repeat(np.arange(n_donors), len(members)),
        sparse.csc_array(np.tile(weights.T, n_donors) / n_donors),
    )


def _along_orderings(n_inputs: int, n_donors: int, n_pairs: int) -> Coalitions:
    """Inputs join one at a time, in a random order and in its reverse.

    The changes along an ordering add up to the whole difference. With the reverse they are exact
    unless three or more inputs interact, and each donor has its own orderings to average that out.
    """
    rng = np.random.default_rng(0)  # a row's explanation is the same in every call
    turns = rng.permuted(np.tile(np.arange(n_inputs), (n_donors, n_pairs, 1)), axis=2)
    turns = np.concatenate([turns, n_inputs - 1 - turns], axis=1).reshape(-1, n_inputs)
    sizes = np.arange(n_inputs + 1)
    members = (turns[:, None, :] < sizes[:, None]).reshape(-1, n_inputs)
    before = (turns + len(sizes) * np.arange(len(turns))[:, None]).ravel()
    inputs = np.tile(np.arange(n_inputs), 2 * len(turns))
    signs = np.repeat([1.0, -1.0], len(before)) / len(turns)
    return Coalitions(
        members,
        np.repeat(np.arange(n_donors), len(members) // n_donors),
        sparse.csc_array((signs, (inputs, np.concatenate([before + 1, before])))),
    )
