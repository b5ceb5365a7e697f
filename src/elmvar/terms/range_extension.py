"""What an updated model learns at values that its first fit never saw.

The members' neurons were placed on the first rows, and say little beyond them. This term gains a
function for each new category, and ramps beyond the old ends of each number. Each is zero at every
row before it was added, so adding it needs none of those rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from elmvar.data.scaling import FLAG_MARGIN, Features, Scaling, Signal, level_codes
from elmvar.linalg.factors import Gram
from elmvar.linalg.recursive import innovations, updated_member
from elmvar.linalg.ridge import Member, within_signs
from elmvar.linalg.subsets import farthest_points
from elmvar.neurons.layer import Basis
from elmvar.runtime.backend import Array, column_dots
from elmvar.terms.term import Correction, ResidualTerm
from elmvar.uncertainty.domain import ApplicabilityDomain, centres_near

MAX_FUNCTIONS = 512  # which bounds the model's growth at 2 MB
# The ramps' ends, in old ranges beyond the old end: even steps at first, and then growing ones.
_KNOTS = np.concatenate([np.arange(0, 1, FLAG_MARGIN), 1.07 ** np.arange(200)])
_PRIOR_VARIANCES = np.logspace(-1.5, 3, 10)  # tried for a standardised target, over one old range
_LEAST_NOISE = 1e-4  # ramps are too coarse to follow a target more finely
_BRIDGED_GAP = 0.25  # in old ranges: a narrower gap between new values counts as covered
_MAX_STRETCHES, _MAX_LANDMARKS = 16, 512


@dataclass(frozen=True)
class Ramps(Basis):
    """Each rises from 0 at its start to 1 at its end. If those are equal, it marks that level."""

    columns: Array  # (N,)
    starts: Array
    ends: Array

    @property
    def n_neurons(self) -> int:
        return len(self.columns)

    def hidden(self, inputs: Array, cell: int = 0, out: Array | None = None) -> Array:
        """From coded rows, transposed: (d, n) -> (N, n)."""
        values, starts = inputs[self.columns], self.starts[:, None]
        lengths = self.ends[:, None] - starts
        risen = np.nan_to_num((values - starts) / np.where(lengths, lengths, 1)).clip(0, 1)
        levels = np.nan_to_num(values, nan=-1) == starts
        return np.asarray(np.positive(np.where(lengths, risen, levels), out=out))

    def __add__(self, other: "Ramps") -> "Ramps":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Ramps(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class RangeExtension(ResidualTerm):
    """A Bayesian linear fit: the rows are weighted by their precision, so ‖u‖² is a variance."""

    member: Member
    freed: Array  # (k, 3) the columns that were constant at first, with their ranges since

    @staticmethod
    def empty(*outputs: int) -> "RangeExtension":
        """For one target, or for a classifier's number of classes."""
        ramps = Ramps(np.zeros(0, int), np.zeros(0), np.zeros(0))
        member = Member(ramps, np.zeros((1, *outputs, 0)), np.zeros((1, 0, 0)), np.zeros((1, 0)))
        return RangeExtension(member, np.zeros((0, 3)))

    @property
    def ramps(self) -> Ramps:
        assert isinstance(self.member.layer, Ramps)
        return self.member.layer

    def correction(self, X: Array, features: Features, centre: Array) -> Correction:
        ((_, _, shift, whitened),) = self.member.by_cell(X.T)
        values, (lows, highs) = X[:, self.freed[:, 0].astype(int)], self.freed[:, 1:].T
        margins = FLAG_MARGIN * (highs - lows)
        outside = ~((lows - margins <= values) & (values <= highs + margins)).all(axis=1)
        return Correction(shift, column_dots(whitened, whitened), outside=outside)

    def shift(self, X: Array, features: Features, centre: Array) -> Array:
        return np.asarray(self.member.output_weights[0] @ self.ramps.hidden(X.T))

    def loadings(self, X: Array, features: Features, centre: Array) -> Array:
        return next(self.member.by_cell(X.T))[3]

    def advanced(
        self, scaling: Scaling, X: Array, errors: Array, weight: Array, noise: Array
    ) -> "RangeExtension":
        """After rows at which the whole model, this term included, has these ``errors``."""
        precision, member, left = weight / noise.clip(_LEAST_NOISE), self.member, errors
        freed = self._freed(scaling, X)
        for ramps, scales in self._needed(scaling, X, freed):
            if member.rank + ramps.n_neurons <= MAX_FUNCTIONS:
                std, fitted = _likeliest_prior(ramps, scales, X, left, precision)
                member, left = _extended(member, ramps, std), left - fitted
        if member.rank:
            added = innovations(member, X.T, lambda *_: (errors, precision))
            member = updated_member(member, added)
        if scaling.monotonic:
            ramps = replace(self, member=member).ramps
            trends = np.take(scaling.monotonic, ramps.columns)
            member = within_signs(member, trends * np.sign(ramps.ends - ramps.starts))
        return RangeExtension(member, freed)

    def _freed(self, scaling: Scaling, X: Array) -> Array:
        known = np.vstack([self.freed, scaling.constants[:, [0, 1, 1]]])
        values = X[:, known[:, 0].astype(int)]
        known[:, 1] = np.minimum(known[:, 1], np.fmin.reduce(values, initial=np.inf))
        known[:, 2] = np.maximum(known[:, 2], np.fmax.reduce(values, initial=-np.inf))
        return np.asarray(known[known[:, 2] - known[:, 1] > 1e-12 * np.abs(known[:, 1])])

    def _needed(self, scaling: Scaling, X: Array, freed: Array) -> Iterator[tuple[Ramps, Array]]:
        """For each column and side, the functions that these rows call for, and their sizes."""
        for category in scaling.categories:
            seen = np.concatenate([category.levels, category.rare, category.later])
            codes = np.setdiff1d(level_codes(X, category.column), seen)
            if len(codes) and not category.open_ended:
                yield Ramps(np.full(len(codes), category.column), codes, codes), np.ones(len(codes))
        ends = {
            s.column: _ends(s) for s in scaling.signals if not s.cycle and np.isfinite(s.spread)
        }
        reaches = [(column, low, high, high - low) for column, (low, high) in ends.items()]
        first = dict(scaling.constants.tolist()) | {c: (a, b) for c, a, b in self.freed.tolist()}
        for column, low, high in freed.tolist():
            start, stop = np.broadcast_to(first[column], 2)
            reaches.append((int(column), start, stop, high - low))
        for column, low, high, span in reaches:
            for end, step in ((low, -span), (high, span)):
                if span and (needed := self._beyond(column, X[:, column], end, step)):
                    yield needed

    def _beyond(
        self, column: int, values: Array, end: float, step: float
    ) -> tuple[Ramps, Array] | None:
        """Ramps on from the last one to the farthest value. Their sum is a Brownian path."""
        distances = (values - end) / step
        reached = np.max((self.ramps.ends[self.ramps.columns == column] - end) / step, initial=0)
        beyond = distances[distances > (reached or FLAG_MARGIN) * (1 + 1e-9)]
        if not len(beyond):
            return None
        above = np.searchsorted(_KNOTS, beyond).clip(1, len(_KNOTS) - 1)
        knots = _KNOTS[np.union1d(above - 1, above)]
        knots = np.append(reached, knots[knots > reached + 1e-6])
        edges = end + step * knots
        ramps = Ramps(np.full(len(knots) - 1, column), edges[:-1], edges[1:])
        return (ramps, np.diff(knots).clip(0, 1) ** 0.5) if ramps.n_neurons else None


def _ends(signal: Signal) -> Array:
    """The first fit's range of a column, in its own units."""
    warped = signal.centre + signal.spread * signal.knots[[0, -1]]
    return np.asarray(signal.pivot + (signal.width * np.sinh(warped) if signal.width else warped))


def _likeliest_prior(
    ramps: Ramps, scales: Array, X: Array, errors: Array, precision: Array
) -> tuple[Array, Array]:
    """The functions' prior standard deviations (N,), and their fit to the ``errors``.

    The prior variance τ maximises the marginal likelihood, whose logarithm is half of Σⱼ mⱼ² / (sⱼ²
    + 1/τ) − log(1 + τsⱼ²), for the spectrum's energies s² and moments m.
    """
    targets = np.atleast_2d(errors)
    gram, both = Gram.of(ramps, X.T, targets, precision), np.append(scales, np.ones(len(targets)))
    spectrum = replace(gram, matrix=gram.matrix * both * both[:, None]).spectrum()
    moments, damped = spectrum.moments[0].T, spectrum.energy[0] + 1 / _PRIOR_VARIANCES[:, None]
    gains = np.mean(moments**2, axis=0) / damped - np.log(damped * _PRIOR_VARIANCES[:, None])
    best = np.argmax(gains.sum(axis=1))
    weights = scales * ((moments / damped[best]) @ spectrum.directions[0])
    fitted = (weights @ ramps.hidden(X.T)).reshape(errors.shape)
    return scales * _PRIOR_VARIANCES[best] ** 0.5, fitted


def _extended(member: Member, ramps: Ramps, std: Array) -> Member:
    assert isinstance(member.layer, Ramps)
    whitening = block_diag(member.whitening[0], np.diag(std))[None]
    weights, shrinkage = (
        np.concatenate([old, np.zeros((*old.shape[:-1], len(std)))], axis=-1)
        for old in (member.output_weights, member.shrinkage)
    )
    return Member(member.layer + ramps, weights, whitening, shrinkage)


def has_new_level(scaling: Scaling, X: Array) -> Array:
    """The rows with a category that the first fit never saw. The members take it for another."""
    new = np.zeros(len(X), dtype=bool)
    for category in scaling.categories:
        if not category.open_ended:
            new |= ~np.isin(level_codes(X, category.column), [*category.levels, *category.rare])
    return new


def with_later_values(scaling: Scaling, extension: RangeExtension, X: Array) -> Scaling:
    """The same features, with the values that ``extension`` has learnt from ``X`` no longer new."""
    ramps, signals = extension.ramps, []
    for signal in scaling.signals:
        values = signal.standardised(X)
        outside = (values < signal.knots[0]) | (values > signal.knots[-1])
        for low, high in signal.holes:
            outside |= (low < values) & (values < high)
        if outside.any() and extension.member.rank < MAX_FUNCTIONS:
            ends = np.append(values[outside], signal.knots[[0, -1]])
            stretches = np.vstack([signal.later, np.column_stack([ends, ends])])
            signal = replace(signal, later=_merged(stretches, _BRIDGED_GAP * signal.span))
        signals.append(signal)
    categories = (
        replace(category, later=ramps.starts[ramps.columns == category.column])
        for category in scaling.categories
    )
    constants = scaling.constants[~np.isin(scaling.constants[:, 0], extension.freed[:, 0])]
    return replace(
        scaling, signals=tuple(signals), categories=tuple(categories), constants=constants
    )


def _merged(stretches: Array, bridged: float) -> Array:
    """Stretches (k, 2) joined across narrow gaps, and across wider ones if they are too many."""
    lows, highs = stretches[np.argsort(stretches[:, 0])].T
    highs = np.maximum.accumulate(highs)
    gaps = lows[1:] - highs[:-1]
    widest = np.sort(np.argsort(-gaps)[: _MAX_STRETCHES - 1])
    cuts = widest[gaps[widest] > bridged]
    return np.column_stack([lows[np.append(0, cuts + 1)], highs[np.append(cuts, -1)]])


def with_landmarks(domain: ApplicabilityDomain, inputs: Array) -> ApplicabilityDomain:
    """The domain, with a landmark at each row that no other one is near."""
    rows = inputs[: domain.landmarks.shape[1]]
    picks = farthest_points(
        domain.squared_distances(inputs).min(axis=0),
        lambda pick: np.sum((rows - rows[:, [pick]]) ** 2, axis=0),
        _MAX_LANDMARKS - len(domain.landmarks),
        within=domain.radius**2 / 2,
    )
    return replace(
        domain, landmarks=np.vstack([domain.landmarks, centres_near(rows[:, picks], rows)])
    )
