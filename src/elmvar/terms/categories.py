"""Shrunken effects for a category with more levels than get an indicator.

Each level's effect is Σwr / (Σw + λ) over its rows' residuals r: the best linear unbiased predictor
of a random intercept, with λ the noise's variance over the effects'.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elmvar.data.scaling import Features, level_codes
from elmvar.linalg.backend import Array
from elmvar.linalg.hashing import random_signs, row_hashes
from elmvar.terms.residual import Correction, ResidualTerm
from elmvar.terms.term import TuningData
from elmvar.validation.splitter import N_FOLDS

_PENALTIES = np.logspace(-3, 3, 25)
_PROBES = 128
_MOST_LEVELS = 1_000_000  # an update keeps those with the most weight


@dataclass(frozen=True)
class LevelSums:
    """Σw and Σwr for each level, which merge across chunks."""

    codes: Array  # (k,) sorted
    sums: Array  # (k, folds, 2)

    @staticmethod
    def of(codes: Array, residuals: Array, weight: Array, folds: Array | None) -> "LevelSums":
        sums = np.zeros((len(codes), 1 if folds is None else N_FOLDS, 2))
        own = np.column_stack([weight, weight * residuals])
        sums[np.arange(len(codes)), 0 if folds is None else folds] = own
        return LevelSums(codes[:0], sums[:0]) + LevelSums(codes, sums)

    def __add__(self, other: "LevelSums") -> "LevelSums":
        codes, position = np.unique(np.append(self.codes, other.codes), return_inverse=True)
        sums = np.zeros((len(codes), *self.sums.shape[1:]))
        np.add.at(sums, position, np.concatenate([self.sums, other.sums]))
        return LevelSums(codes, sums)

    def at(self, codes: Array) -> Array:
        """(n, folds, 2), and zero for a level that is not here."""
        position = np.searchsorted(self.codes, codes).clip(None, len(self.codes) - 1)
        return np.asarray(self.sums[position] * (self.codes[position] == codes)[:, None, None])


@dataclass(frozen=True)
class CategoryEffects(ResidualTerm):
    column: int
    levels: LevelSums  # with one fold
    penalty: float  # λ

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        return self.of_levels(X)

    def of_levels(self, X: Array) -> Correction:
        return _shrunken(self.levels.at(level_codes(X, self.column))[:, 0], self.penalty)

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        return random_signs(row_hashes(X[:, [self.column]]), _PROBES).T

    def updated(
        self, X: Array, features: Features, errors: Array, weight: Array, noise: Array
    ) -> Self:
        residuals = errors + self.shift(X, features, errors)
        levels = self.levels + LevelSums.of(level_codes(X, self.column), residuals, weight, None)
        kept = np.sort(np.argsort(-levels.sums[:, 0, 0], kind="stable")[:_MOST_LEVELS])
        return replace(self, levels=LevelSums(levels.codes[kept], levels.sums[kept]))


def shrink(
    column: int, sums: LevelSums, residuals: Array, data: TuningData
) -> tuple[CategoryEffects, Correction]:
    """Choose λ by the likelihood of the sampled rows' ``residuals``, each held out of ``sums``."""
    rows = data.rows
    by_fold = sums.at(level_codes(rows.X, column))
    own = rows.held[:, None] * np.column_stack([np.ones(len(rows)), residuals])
    if not data.splitter.by_row:
        own = by_fold[np.arange(len(rows)), data.splitter.folds(rows.X, rows.groups)]
    others = by_fold.sum(axis=1) - own
    others[others[:, 0] < 1e-9] = 0

    def deviance(penalty: float) -> float:
        """Of each residual given the others of its level, and given none of them."""
        found = _shrunken(np.vstack([others, 0 * others]), penalty)
        squares = (np.tile(residuals, 2) - found.shift) ** 2 / (1 + found.leverage)
        noise, spread = rows.mean(np.reshape([squares, np.log1p(found.leverage)], (2, 2, -1)))
        return float(np.log(noise.mean() + 1e-30) + spread.mean())

    # Where the levels are held out whole, every penalty ties, and the heaviest claims the least.
    penalty = float(min(_PENALTIES[::-1], key=lambda value: round(deviance(value), 9)))
    whole = LevelSums(sums.codes, sums.sums.sum(axis=1, keepdims=True))
    return CategoryEffects(column, whole, penalty), _shrunken(others, penalty)


def _shrunken(sums: Array, penalty: float) -> Correction:
    leverage = 1 / (sums[:, 0] + penalty)
    return Correction(leverage * sums[:, 1], np.zeros(len(sums)), leverage)
