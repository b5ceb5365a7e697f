"""Why a model predicts what it does for a row.

A coalition is the set of inputs that take the explained row's values, while the rest keep those of
a background row. Input j's Shapley value is the average change when j joins a coalition S:

    φⱼ = Σ_S  |S|! (d − |S| − 1)! / d!  ·  (f(S ∪ {j}) − f(S))
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import comb

from elmvar.checks import check_count
from elmvar.explanation.black_box import (
    at_most_inputs,
    coded,
    fitted,
    keeps_rows,
    like_y,
    means_at,
    output_names,
    shuffled,
    slices,
    training_rows,
)
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.runtime.resources import require_memory

__all__ = ["Explanation", "explain"]

MAX_INPUTS = 1000  # the work for a row grows with the square of the inputs

_FEWEST_DONORS = 8  # background rows, so that interactions are averaged even with many inputs
_PIVOTS = 4  # rows at which a part of the background is compared with the whole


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


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each row's mean, split among the inputs. `explain` makes these.

    Several targets, or a classifier's classes, add a last axis to each array.

    Attributes
    ----------
    baseline : float
        The average prediction over the background rows.
    contributions : ndarray of shape (n, d)
        How far each input moves each row's prediction from the baseline, in the target's units.
    mean : ndarray of shape (n,)
        The prediction: ``baseline`` plus the row's contributions.
    names, target_names : tuple of str
        The inputs' names, and the targets' or the classes'.
    """

    baseline: Any
    contributions: Array
    mean: Array
    names: tuple[str, ...]
    target_names: tuple[str, ...]
    _rows: Array = field(repr=False)  # coded
    _kinds: tuple[str, ...] = field(repr=False)


def explain(
    model: Any, X: Any, background: Any = None, *, n_predictions: int = 2048
) -> Explanation:
    """Split each row's predicted mean among the inputs, by Shapley values.

    An input's contribution is how far the prediction moves, on average, when that input takes the
    row's value in place of a background row's. A category or a date counts as one input. The
    contributions describe the model, and need not be causes.

    Parameters
    ----------
    model : fitted estimator
        With at most 1,000 inputs. A classifier's probabilities are explained.
    X : array or frame of shape (n, d)
        The rows to explain. A row's result does not depend on the others.
    background : array or frame of shape (m, d), optional
        The rows to compare with. The default is a few rows like those of training, which the model
        keeps. Give one row to explain the difference from it.
    n_predictions : int
        About how many predictions to spend on each row. The values are exact with m (2ᵈ − 2) or
        more. With fewer they are sampled, and still add up exactly.

    Returns
    -------
    Explanation
        ``baseline + contributions.sum(axis=1)`` is the mean.

    References
    ----------
    E. Štrumbelj and I. Kononenko, "Explaining prediction models and individual predictions with
    feature contributions", Knowledge and Information Systems 41, 2014.

    Examples
    --------
    >>> import numpy as np
    >>> from elmvar import ELMRegressor, explain
    >>> X = np.random.default_rng(0).uniform(0, 1, (200, 2))
    >>> model = ELMRegressor(random_state=0).fit(X, 4 * X[:, 0] - 2 * X[:, 1])
    >>> explain(model, [[0.75, 0.75]], background=[[0.25, 0.25]]).contributions.round(1)
    array([[ 2., -1.]])
    """
    layout, n_inputs = fitted(model)._layout, at_most_inputs(model, MAX_INPUTS, "Explanations")
    n_predictions = check_count("n_predictions", n_predictions)
    require_memory(4 * n_predictions * n_inputs, "So many predictions", "Lower n_predictions.")
    rows = coded(model, X)
    if background is None and not keeps_rows(model):
        warnings.warn(
            "This model is from a release that kept no training rows, so the baseline rests on "
            "each column's recorded spread. Fit it again to compare with real rows.",
            stacklevel=2,
        )
    whole = training_rows(model) if background is None else coded(model, background, "background")
    whole = shuffled(whole)
    part = whole[: max(n_predictions // predictions_per_pair(n_inputs), _FEWEST_DONORS)]
    mean = means_at(model, [rows])
    contributions = _shapley_values(model, rows, mean, part, n_predictions)
    if len(part) < len(whole):
        contributions += _background_correction(model, part, whole)
    baseline = like_y(model, means_at(model, [whole]).mean(axis=0))
    parts = like_y(model, contributions), like_y(model, mean), layout.labels, output_names(model)
    return Explanation(baseline if baseline.ndim else float(baseline), *parts, rows, layout.kinds)


def _shapley_values(
    model: Any, rows: Array, means: Array, donors: Array, n_predictions: int
) -> Array:
    """Of coded rows (n, d) with ``means`` (n, targets), against ``donors``: (n, d, targets)."""
    n_inputs = rows.shape[1]
    coalitions = Coalitions.within(n_predictions, n_inputs, len(donors))
    sizes = coalitions.members.sum(axis=1)
    empty, full = coalitions.where(sizes == 0), coalitions.where(sizes == n_inputs)
    mixed = coalitions.where((sizes > 0) & (sizes < n_inputs))
    values = full.weights.sum(axis=1)[:, None] * means[:, None, :]
    values += empty.weights @ means_at(model, [donors])[empty.donors]
    if not len(mixed.donors):
        return np.asarray(values)

    def mixtures(some: Array) -> Iterator[Array]:
        for part in slices(len(mixed.donors), some.size):
            members, others = mixed.members[part, None], donors[mixed.donors[part], None]
            yield np.where(members, some, others).reshape(-1, n_inputs)

    for part in slices(len(rows), mixed.members.size):
        predicted = means_at(model, mixtures(rows[part])).reshape(len(mixed.donors), -1)
        changes = mixed.weights @ predicted
        values[part] += changes.reshape(n_inputs, -1, means.shape[1]).swapaxes(0, 1)
        report("Explaining", part.stop, len(rows))
    return np.asarray(values)


def _background_correction(model: Any, part: Array, whole: Array) -> Array:
    """What using the whole background would add to the values from a part of it: (d, targets).

    Where inputs do not interact it is the same for every row, so a few rows can measure it. It
    adds up to the difference between the two baselines.
    """
    pivots = part[:_PIVOTS]
    means = means_at(model, [pivots])
    against_part = _shapley_values(model, pivots, means, part, 1)
    allowance = np.zeros(against_part.shape[1:])
    for index, share in enumerate(np.array_split(whole, len(pivots))):  # each pivot takes a share
        for some in slices(len(share), 2 * whole.shape[1] ** 2):
            (values,) = _shapley_values(model, pivots[[index]], means[[index]], share[some], 1)
            allowance += (values - against_part[index]) * len(share[some]) / len(whole)
    return allowance
