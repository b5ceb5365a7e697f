"""The drift under a field or a forecast: the blend, averaged with a plainer fit.

The plainer fit is one small ELM with direct links and seasonal waves. It is cheap enough to be
fitted jointly with the field or the trend, where the blend is fitted by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.subsets import stacking_weights
from elmvar.runtime.backend import Array, HostOnly
from elmvar.spacetime.seasons import waves

_MOST_INPUTS = 128
_MOST_NEURONS, _NEURONS_PER_INPUT = 96, 12
_NEURON_INPUTS = 2  # on average
# As shares of a group's mean square. The first all but leaves the group out.
_PENALTIES = np.array([1e6, 3, 0.3, 0.03, 3e-3, 1e-4, 1e-6])
_FIRST_PENALTY = 3
_SWEEPS = 2
_EVEN_PRIOR = 10  # rows that vouch for an even average of the two fits


@dataclass(frozen=True)
class DriftBasis(HostOnly):
    linear: Array  # positions among the features
    neurons: Array  # (N, len(linear) + 1), biases last
    time: int | None  # the column that the waves follow
    frequencies: tuple[Array, ...]

    @staticmethod
    def draw(
        scaling: Scaling,
        features: Features,
        y: Array,
        rng: np.random.Generator,
        without: Sequence[int] = (),
    ) -> "DriftBasis":
        """On the features that vary: the most correlated with y, if there are too many.

        It does not read the columns ``without``.
        """
        columns = np.array(
            [s.column for s in scaling.signals] + [c.column for c in scaling.categories]
        )
        view = scaling.view(ranked=False)
        view = view[~np.isin(columns[scaling.owners()[view]], without)]
        inputs = features.inputs[view]
        spread = inputs.std(axis=1)
        order = np.argsort(-np.abs(inputs @ (y - y.mean())) / spread.clip(1e-9), kind="stable")
        linear = np.sort(view[order[spread[order] > 1e-9][:_MOST_INPUTS]])
        size = len(linear)
        count = min(_NEURONS_PER_INPUT * size, _MOST_NEURONS)
        weights = rng.normal(size=(count, size))
        used = rng.random((count, size)) < (_NEURON_INPUTS - 1) / max(size, 1)
        used[np.arange(count), np.arange(count) % max(size, 1)] = True
        weights *= used
        weights *= 2 / (weights @ features.inputs[linear]).std(axis=1, keepdims=True).clip(0.5)
        anchors = features.inputs[linear][:, rng.integers(len(y), size=count)]
        biases = -np.einsum("ij,ji->i", weights, anchors)
        return DriftBasis(linear, np.column_stack([weights, biases]), None, ())

    def groups(self, X: Array, features: Features) -> list[Array]:
        """Functions of the rows, each (p, n), in groups that share a penalty. The first is 1."""
        inputs = features.inputs[[*self.linear, -1]]
        groups = [inputs[-1:], inputs[:-1], np.logaddexp(0, self.neurons @ inputs)]
        return groups + [waves(X[:, self.time], part) for part in self.frequencies]


@dataclass(frozen=True)
class Drift(HostOnly):
    basis: DriftBasis
    coefficients: Array
    blend_share: float

    def value(self, X: Array, features: Features, blend: Array) -> Array:
        plain = self.coefficients @ np.vstack(self.basis.groups(X, features))
        return np.asarray(self.blend_share * blend + (1 - self.blend_share) * plain)


@dataclass(frozen=True)
class GroupRidge:
    """A ridge fit in which each group of functions has the penalty that held-out folds favour."""

    coefficients: Array  # (p,)
    by_fold: Array  # (folds, p), each without that fold
    fold_of: Array  # (n,)

    @staticmethod
    def of(groups: Sequence[Array], y: Array, weight: Array, folds: Array) -> "GroupRidge":
        """The first group is the intercept, which has no penalty."""
        fold_of = np.unique(folds, return_inverse=True)[1]
        joined = np.vstack([*groups, y]) * np.sqrt(weight / weight.sum())
        parts = (joined[:, fold_of == fold] for fold in range(fold_of.max() + 1))
        grams = np.array([part @ part.T for part in parts])
        whole = grams.sum(axis=0)
        others = whole - grams
        owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        spread = (whole.diagonal() - whole[0] ** 2 / max(whole[0, 0], 1e-300))[:-1].clip(0)
        unit = (np.bincount(owner, spread)[owner] / np.bincount(owner)[owner] + 1e-9) * (owner > 0)

        def solve(gram: Array, choice: Array) -> Array:
            ridge = np.diag(unit * _PENALTIES[choice[owner]] + 1e-12)
            return np.linalg.solve(gram[..., :-1, :-1] + ridge, gram[..., :-1, -1:])[..., 0]

        def loss(choice: Array) -> float:
            contrast = np.column_stack([solve(others, choice), -np.ones(len(grams))])
            return float(np.einsum("fi,fij,fj->", contrast, grams, contrast))

        choice = np.where(np.arange(len(groups)) == 1, _FIRST_PENALTY, 0)
        # A lighter penalty must win by more than chance would give it.
        handicap = (1 + 0.5 / len(y)) ** np.arange(len(_PENALTIES))
        for group in _SWEEPS * list(np.unique(owner[1:])):
            tried = np.tile(choice, (len(_PENALTIES), 1))
            tried[:, group] = np.arange(len(_PENALTIES))
            choice = tried[np.argmin(handicap * [loss(option) for option in tried])]
        return GroupRidge(solve(whole, choice), solve(others, choice), fold_of)

    def held_out(self, groups: Sequence[Array]) -> Array:
        """The fit without each row's fold, from the first groups only if fewer are given."""
        design = np.vstack(groups)
        return np.asarray(np.einsum("pn,np->n", design, self.by_fold[self.fold_of, : len(design)]))


def blend_share(blend: Array, plain: Array, weight: Array, independent_rows: float) -> float:
    """The blend's weight in the average, from the two fits' held-out errors."""
    errors = np.array([blend, plain]) * np.sqrt(weight)
    errors /= np.linalg.norm(errors, axis=1).min() + 1e-150
    return float(stacking_weights(errors, _EVEN_PRIOR / independent_rows / 2)[0])
