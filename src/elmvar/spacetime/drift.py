"""The drift under a field or a forecast: the blend, averaged with one small ELM.

The small ELM has direct links and seasonal waves. It is cheap enough to be fitted jointly with the
field or the trend, whereas the blend is fitted by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from elmvar.data.scaling import Features, Scaling
from elmvar.linalg.subsets import stacking_weights
from elmvar.runtime.backend import Array, HostOnly
from elmvar.spacetime.seasons import waves
from elmvar.validation.chance import gaussian_deviance, share_kept

_MOST_INPUTS = 128
_MOST_NEURONS, _NEURONS_PER_INPUT = 96, 12
_NEURON_INPUTS = 2  # on average
# As shares of a group's mean square. The first all but leaves the group out.
_PENALTIES = np.array([1e6, 3, 0.3, 0.03, 3e-3, 1e-4, 1e-6])
_EVEN_PRIOR = 10  # the weight, in rows, of the prior that the two fits are equally good
_CONSTANT = 1e-9  # a standardised quantity that varies by less is constant


@dataclass(frozen=True)
class DriftBasis(HostOnly):
    """The functions 1, x, softplus(aᵀx + b), and cos 2πνt and sin 2πνt."""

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
        """Sparse random neurons, each of which bends at a random training row, as Dudek's do.

        They read the features that vary, other than those of the columns ``without``. If there are
        too many, they read the most correlated with y.
        """
        columns = np.array(
            [s.column for s in scaling.signals] + [c.column for c in scaling.categories]
        )
        view = scaling.view(ranked=False)
        view = view[~np.isin(columns[scaling.owners()[view]], without)]
        inputs = features.inputs[view]
        spread = inputs.std(axis=1)
        order = np.argsort(-np.abs(inputs @ (y - y.mean())) / spread.clip(_CONSTANT), kind="stable")
        linear = np.sort(view[order[spread[order] > _CONSTANT][:_MOST_INPUTS]])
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
    """m(x) = s·blend(x) + (1 − s)·βᵀh(x), with s the ``blend_share`` and h the basis."""

    basis: DriftBasis
    coefficients: Array
    blend_share: float

    def value(self, X: Array, features: Features, blend: Array) -> Array:
        return self.averaged(blend, self.small_elm(X, features))

    def small_elm(self, X: Array, features: Features) -> Array:
        return np.asarray(self.coefficients @ np.vstack(self.basis.groups(X, features)))

    def averaged(self, blend: Array, small_elm: Array) -> Array:
        return np.asarray(self.blend_share * blend + (1 - self.blend_share) * small_elm)


@dataclass(frozen=True)
class GroupRidge:
    """A ridge fit in which each group of functions has the penalty that held-out folds favour."""

    coefficients: Array  # (p,)
    by_fold: Array  # (folds, p), each without that fold
    fold_of: Array  # (n,)

    @staticmethod
    def of(groups: Sequence[Array], y: Array, weight: Array, folds: Array) -> "GroupRidge":
        """β = (HWHᵀ + Λ)⁻¹HWy, where H (p, n) stacks the groups and W holds the weights.

        Λ is diagonal, with one value for each group, and 0 for the first, which is the intercept.
        The groups enter in turn. Each takes the penalty whose held-out gain over leaving it out
        most exceeds chance, where a lighter penalty counts as more parameters.
        """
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

        @cache
        def loss(choice: tuple[int, ...]) -> float:
            contrast = np.column_stack([solve(others, np.array(choice)), -np.ones(len(grams))])
            return max(float(np.einsum("fi,fij,fj->", contrast, grams, contrast)), 0.0)

        choice, steps = np.zeros(len(groups), dtype=int), np.arange(len(_PENALTIES))
        for group in 2 * list(np.unique(owner[1:])):  # again, once all the others are in
            tried = np.tile(choice, (len(steps), 1))
            tried[:, group] = steps
            losses = [loss(tuple(option)) for option in tried]
            gains = np.array([gaussian_deviance(losses[0], after, len(y)) for after in losses])
            choice = tried[np.argmax(gains * share_kept(gains, (1 + steps) / 2))]
        return GroupRidge(solve(whole, choice), solve(others, choice), fold_of)

    def held_out(self, groups: Sequence[Array]) -> Array:
        """(n,): each row's prediction by the fit without its fold."""
        return np.asarray(np.einsum("pn,np->n", np.vstack(groups), self.by_fold[self.fold_of]))


def varies(values: Array) -> bool:
    return bool(np.ptp(values) > _CONSTANT)


def blend_share(blend: Array, small_elm: Array, weight: Array, effective_n: float) -> float:
    """The s in [0, 1] that minimises ‖s·e₁ + (1 − s)·e₂‖² + λ(s² + (1 − s)²), by stacking.

    e₁ and e₂ (n,) are the held-out errors of the blend and of the small ELM, scaled so that the
    smaller has norm 1. The penalty λ falls as 1/n, and draws s towards a half.
    """
    errors = np.array([blend, small_elm]) * np.sqrt(weight)
    errors /= np.linalg.norm(errors, axis=1).min() + 1e-150
    return float(stacking_weights(errors, _EVEN_PRIOR / effective_n / 2)[0])
