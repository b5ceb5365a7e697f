"""Fit families of like members, and judge them on rows that they did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy.optimize import nnls

from elmvar.data.sample import N_FOLDS, Sampled
from elmvar.linalg.backend import Array
from elmvar.linalg.factors import Gram
from elmvar.linalg.layer import Layer
from elmvar.linalg.ridge import Member, Spectrum, leave_one_out, penalty_path, solve
from elmvar.linalg.workers import ordered_map
from elmvar.terms.drawing import Recipe

# Penalties tried, as shares of the hidden layer's total variance. A Gram matrix holds no finer.
PENALTIES = np.logspace(-12, 1, 27)
_PRECISE_PENALTY = 0.9e-9  # above it, results hold six digits whatever the order of summing
_LEVERAGE_LIMIT = 1 - 1e-5  # beyond it, leave-one-out residuals are rounding error
_MIN_WEIGHT = 0.03  # a family that earns less is not worth its time and space


@dataclass(frozen=True)
class Family:
    """Members with one recipe and one penalty, and their errors at the sampled rows."""

    recipe: Recipe
    layers: Sequence[Layer]
    spectra: Sequence[Spectrum]
    alpha: float
    errors: Array  # held-out residuals, (members, n)
    leverage: Array  # the members' mean held-out ‖u‖², (n,)
    loss: float  # mean squared held-out error of the family's average

    def members(self, min_penalty: float = 0) -> list[Member]:
        alpha = max(self.alpha, min_penalty * penalty_unit(self.spectra[0]))
        return [solve(*pair, alpha) for pair in zip(self.layers, self.spectra, strict=True)]

    def compact_members(self) -> list[Member]:
        """For keeping: under a firm penalty, float32 is enough for the whitening."""
        if self.alpha < 1e-5 * penalty_unit(self.spectra[0]):
            return self.members()
        return [replace(m, whitening=m.whitening.astype(np.float32)) for m in self.members()]

    def tuned_leverage(self, rows: Sampled, n_distinct: float) -> float:
        """What the mean leverage lacks of a linear fit's, where a full metric was learnt.

        The metric can hold a linear fit by itself, and a heavy penalty then hides that cost.
        """
        recipe = self.recipe
        if recipe.metric is None or recipe.metric.ndim == 1:
            return 0.0
        linear = len(recipe.odds) / (rows.weight.sum() * n_distinct / len(rows))
        return max(linear - float(rows.mean(self.leverage)), 0.0)

    def freedom(self) -> float:
        """The effective number of neurons in use, per cell."""
        energy = self.spectra[0].energy
        return float(np.mean(np.sum(energy / (energy + self.alpha), axis=1)))


def penalty_unit(spectrum: Spectrum) -> float:
    return float(spectrum.energy[:, 1:].sum(axis=1).mean()) + 1e-6


def fold_grams(
    layer: Layer, inputs: Array, y: Array, weight: Array | None, folds: Array | None
) -> list[Gram]:
    """One Gram matrix, or one per fold when groups are held out."""
    if folds is None:
        return [Gram.of(layer, inputs, y[None], weight)]
    parts = (folds == fold for fold in range(N_FOLDS))
    return [
        Gram.of(layer, inputs[:, part], y[None, part], weight if weight is None else weight[part])
        for part in parts
    ]


def sample_grams(
    layers: Sequence[Layer], rows: Sampled, inputs: Array, workers: int = 1
) -> list[list[Gram]]:
    folds = None if rows.groups is None else rows.folds()
    weight = None if (rows.weight == 1).all() else rows.weight
    grams = ordered_map(lambda one: fold_grams(one, inputs, rows.y, weight, folds), layers, workers)
    return list(grams)


def judge(
    recipe: Recipe,
    layers: Sequence[Layer],
    grams: Sequence[list[Gram]],
    rows: Sampled,
    inputs: Array,
    workers: int = 1,
) -> Family:
    """Choose the penalty by the held-out error of the family's average.

    ``grams`` may cover more rows than the sample: the residuals are those of the whole fit.
    """
    spectra = list(ordered_map(lambda parts: reduce(add, parts).centred_spectrum(), grams, workers))
    alphas = PENALTIES * penalty_unit(spectra[0])

    def held_out(index: int) -> tuple[Array, Array]:
        if rows.groups is None:
            return _without_each_row(layers[index], spectra[index], alphas, rows, inputs)
        return _without_each_fold(layers[index], grams[index], alphas, rows, inputs)

    errors, leverage = zip(*ordered_map(held_out, range(len(layers)), workers), strict=True)
    losses = rows.mean((reduce(add, errors) / len(layers)) ** 2)
    best = _choose_penalty(losses, spectra[0], alphas, rows)
    return Family(
        recipe,
        layers,
        spectra,
        float(alphas[best]),
        np.array([path[best] for path in errors]),
        np.mean([path[best] for path in leverage], axis=0),
        float(losses[best]),
    )


def _choose_penalty(losses: Array, spectrum: Spectrum, alphas: Array, rows: Sampled) -> int:
    # A fit that all but passes through the rows claims that there is no noise, and one at the
    # limit of precision shows rounding error. Either must win clearly.
    energy = spectrum.energy.ravel()
    used = np.sum(energy / (energy + alphas[:, None]), axis=1)
    left = np.maximum(rows.weight.sum() - used, 1e-3)
    scores = losses * (1 + 2 / left) * np.where(PENALTIES < _PRECISE_PENALTY, 1.05, 1)
    # Of the penalties that the rows cannot tell apart, the lightest hides the least uncertainty.
    return int(np.argmax(scores <= np.nanmin(scores) * (1 + min(2 / rows.evidence, 0.01))))


def _without_each_row(
    layer: Layer, spectrum: Spectrum, alphas: Array, rows: Sampled, inputs: Array
) -> tuple[Array, Array]:
    fitted, norms = penalty_path(layer, spectrum, alphas, inputs)
    leverage = norms * rows.held
    inflation = leave_one_out(np.ones(1), leverage)
    errors = (rows.y - fitted) * inflation
    errors[:-1][leverage[:-1].max(axis=1) > _LEVERAGE_LIMIT] = np.nan
    return errors, norms * inflation


def _without_each_fold(
    layer: Layer, grams: list[Gram], alphas: Array, rows: Sampled, inputs: Array
) -> tuple[Array, Array]:
    folds = rows.folds()
    fitted, norms = np.empty((2, len(alphas), len(rows)))
    for fold in np.unique(folds):
        others = reduce(add, grams[:fold] + grams[fold + 1 :]).centred_spectrum()
        part = folds == fold
        fitted[:, part], norms[:, part] = penalty_path(layer, others, alphas, inputs[:, part])
    return rows.y - fitted, norms


def blend(families: Sequence[Family], rows: Sampled) -> Array:
    """Weights that are non-negative, sum to 1 and minimise the held-out error.

    A ridge that fades with more rows keeps chance from picking one of several equal families.
    """
    errors = np.array([family.errors.mean(axis=0) for family in families])
    least = min(family.loss for family in families)
    if not least > 0:
        return np.asarray(np.eye(len(families))[np.argmin([family.loss for family in families])])
    design = (errors * np.sqrt(rows.weight / (least * rows.weight.sum()))).T
    ridge = np.sqrt(2 / rows.evidence) * np.eye(len(families))
    # With a zero right-hand side, the scale of the solution is the only thing the last row sets.
    system = np.vstack([design, ridge, np.ones(len(families))])
    weights = nnls(system, np.append(np.zeros(len(system) - 1), 1), maxiter=100 * len(families))[0]
    weights[weights < _MIN_WEIGHT * weights.sum()] = 0
    return np.asarray(weights / weights.sum())
