"""From coded columns to the features that `ELMRegressor`'s layers take.

Neurons that see a date fit the weather of the last weeks, and would carry it on without end. So
such a date is taken for one in the record, and what dates did in the record counts as unknown.

The features are, in order: each numeric signal standardised, indicators of categories and gaps,
and each numeric signal again by rank.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from elmvar.data.suspects import had_new_codes
from elmvar.runtime.backend import Array, HostOnly

_SETTLED = 0.01  # of the record's length: by then its last days say little
INDICATOR = 1.5  # a change of category is about as large a step as one in a standardised number
RANK_SPAN = 12**0.5  # ranks spread over this width have unit variance
FLAG_MARGIN = 0.05  # so far beyond the ends, a row is still like the training rows
_DEEPEST_HOLE = 2.0  # in ranges: between the data, novelty stops growing here
_FARTHEST = 1e12  # in ranges: it keeps the squares of absurd inputs finite
# Multiples of a column's effect. Not knowing a value costs 1, and the effect is itself uncertain.
UNKNOWN_VALUE, _UNKNOWN_LEVEL = 2.0, 1.5

YEAR = 365.2425
CYCLES = {
    "year sine": lambda days: np.sin(2 * np.pi * days / YEAR),
    "year cosine": lambda days: np.cos(2 * np.pi * days / YEAR),
    "weekday": lambda days: (np.floor(days) + 3) % 7,  # 1 January 1970 was a Thursday
    "hour": lambda days: 24 * (days % 1),
}


@dataclass(frozen=True)
class TrainingPeriod(HostOnly):
    first: float
    last: float
    cycle: float  # a year, if the model has seasons, or else 0

    def within(self, days: Array) -> Array:
        """The same day of the nearest year in the record, or else the nearest day."""
        nearest = np.clip(days, self.first, self.last)
        if not self.cycle:
            return np.asarray(nearest)
        beyond = days - nearest
        return np.asarray(nearest + beyond % np.where(beyond > 0, -self.cycle, self.cycle))

    def beyond(self, days: Array) -> Array:
        """How far outside the record, in its own lengths."""
        outside = np.nan_to_num(np.abs(days - np.clip(days, self.first, self.last)))
        return np.asarray(outside / (self.last - self.first))

    def forgotten(self, days: Array) -> Array:
        """From 0 inside the record to 1 soon after it, and slowly on from there."""
        beyond = self.beyond(days)
        return np.asarray(np.log1p(beyond) - np.expm1(-beyond / _SETTLED))


@dataclass(frozen=True)
class Signal:
    """A number read from a column: the column itself, or a cycle of a date."""

    column: int
    cycle: str | None
    pivot: float
    width: float  # values are warped by asinh((x − pivot) / width); 0 leaves them straight
    centre: float
    spread: float
    knots: Array  # distinct standardised values, from the lowest to the highest
    ranks: Array  # their ranks, standardised
    gaps: bool  # training had gaps here, so they have an indicator
    holes: Array  # (k, 2) standardised stretches with no rows, each wider than the data itself
    gap_novelty: float = UNKNOWN_VALUE  # what a gap adds to the bias, in this signal's effects
    gap_noise: float = 0.0  # and what it adds to the noise of the standardised target
    # (k, 2) standardised stretches that were new to the first fit, and that updates have learnt
    later: Array = field(default_factory=lambda: np.zeros((0, 2)))
    record: TrainingPeriod | None = None  # of a date

    def standardised(self, X: Array) -> Array:
        values = self.record.within(X[:, self.column]) if self.record else X[:, self.column]
        shifted = (CYCLES[self.cycle](values) if self.cycle else values) - self.pivot
        warped = np.arcsinh(shifted / self.width) if self.width else shifted
        return np.asarray((warped - self.centre) / self.spread)

    def unknown(self, values: Array, beyond: Array) -> Array:
        """How many spans standardised ``values`` are from the data, given how far ``beyond`` it."""
        for low, high in self.holes:
            depth = np.minimum(values - low, high - values) / self.span
            beyond = beyond + np.clip(depth, 0, _DEEPEST_HOLE)
        for low, high in self.later:
            beyond = np.minimum(np.abs(beyond), np.abs(values - values.clip(low, high)) / self.span)
        return beyond

    @property
    def span(self) -> float:
        """The range that the data fill. A stray code such as −9999 does not stretch it."""
        return float(self.knots[-1] - self.knots[0] - np.diff(self.holes).sum()) or 1.0


@dataclass(frozen=True)
class Category:
    """A text column. Levels too rare for an indicator of their own share one."""

    column: int
    levels: Array  # sorted codes; a blank is −1
    rare: Array  # sorted codes of the others that training saw
    stand_in: int  # the indicator for other levels: one after the last, or else the commonest
    open_ended: bool  # so many levels were seen just once that a new one is nothing unusual
    later: Array = field(default_factory=lambda: np.zeros(0))  # codes that updates have learnt
    shrunken: bool = False  # every level has an effect of its own, with its own variance

    @property
    def size(self) -> int:
        return max(len(self.levels), self.stand_in + 1)


def level_codes(X: Array, column: int) -> Array:
    return np.asarray(np.nan_to_num(X[:, column], nan=-1))


@dataclass(frozen=True)
class Features:
    """Rows as the layers take them, with what the scaling could not represent."""

    inputs: Array  # (features + 1, n), ones last
    novelty: Array  # (signals + categories, n): multiples of each one's effect to add as variance
    gap_noise: Array  # (n,) variance from the values that are missing
    unfamiliar: Array  # (n,) a value that training did not cover


@dataclass(frozen=True)
class Scaling(HostOnly):
    signals: tuple[Signal, ...]
    categories: tuple[Category, ...]
    constants: Array  # (k, 2) the numeric columns that were dropped, and their one value or NaN
    monotonic: tuple[int, ...] = ()  # 1, −1 or 0 for each column, if any is constrained
    margin: float = FLAG_MARGIN  # in ranges; wider where there are many columns

    def trends(self) -> Array:
        """The same for each feature, and for the last row of ones."""
        signs = [self.monotonic[s.column] if self.monotonic else 0 for s in self.signals]
        return np.concatenate([signs, np.zeros(len(self._owners) - 2 * len(signs)), signs, [0]])

    def owners(self) -> Array:
        """For each feature, the position of its signal or category among them all."""
        return self._owners

    @cached_property
    def _owners(self) -> Array:
        signals = list(range(len(self.signals)))
        gaps = [index for index, signal in enumerate(self.signals) if signal.gaps]
        sizes = [category.size for category in self.categories]
        levels = np.repeat(np.arange(len(sizes)) + len(signals), sizes)
        return np.concatenate([signals, gaps, levels, signals]).astype(int)

    def view(self, ranked: bool) -> Array:
        """The features that one member sees: the signals in one form, and the indicators."""
        first = len(self.signals) * ranked
        return np.arange(first, first + len(self.owners()) - len(self.signals))

    @cached_property
    def _ranges(self) -> Array:
        """Each signal's lowest, median and highest standardised value, and its span: (4, k, 1)."""
        each = [
            (s.knots[0], np.interp(0, s.ranks, s.knots), s.knots[-1], s.span) for s in self.signals
        ]
        return np.reshape(each, (-1, 4)).T[..., None]

    def with_ranks(self, plain: Array) -> Array:
        """All the features (features + 1, n), from those of the unranked `view`."""
        pairs = zip(plain, self.signals, strict=False)
        ranked = [np.interp(values, signal.knots, signal.ranks) for values, signal in pairs]
        return np.vstack([plain, *ranked, np.ones(plain.shape[1])])

    def apply(self, X: Array) -> Features:
        """(n, d) coded rows. Values beyond the training range are clipped softly."""
        count, n, (lowest, median, highest, spans) = len(self.signals), len(X), self._ranges
        inputs = np.zeros((len(self._owners) + 1, n))
        inputs[-1] = 1
        plain, ranked = inputs[:count], inputs[-count - 1 : -1]
        values = np.reshape([signal.standardised(X) for signal in self.signals], (count, n))
        gaps = np.isnan(values)
        np.copyto(values, median, where=gaps)
        np.minimum(np.maximum(values, lowest), highest, out=plain)
        beyond = (values - plain) / spans
        for index, signal in enumerate(self.signals):
            ranked[index] = np.interp(plain[index], signal.knots, signal.ranks)
        if beyond.any():
            outside = beyond.nonzero()
            beyond[outside] = beyond[outside].clip(-_FARTHEST, _FARTHEST)
            kept = np.tanh(beyond[outside])  # so a signal saturates one range beyond its ends
            plain[outside] += spans[outside[0], 0] * kept
            ranked[outside] += RANK_SPAN * kept

        novelty, unfamiliar = np.zeros((count + len(self.categories), n)), np.zeros(n, dtype=bool)
        for column, value in self.constants:
            unfamiliar |= ~np.isclose(X[:, int(column)], value, 1e-12, 0, equal_nan=True)
        for index, signal in enumerate(self.signals):
            if len(signal.holes) or len(signal.later):
                beyond[index] = signal.unknown(values[index], beyond[index]) * ~gaps[index]
        if beyond.any():
            away = beyond.nonzero()
            novelty[away] = (RANK_SPAN * np.log1p(beyond[away] ** 2)) ** 2
            unfamiliar[away[1][np.abs(beyond[away]) > self.margin]] = True
        row, gap_noise, any_gaps = count, np.zeros(n), gaps.any()
        if any_gaps:
            unfamiliar |= had_new_codes(X)
        for index, signal in enumerate(self.signals):
            if signal.record:
                novelty[index] += UNKNOWN_VALUE * signal.record.forgotten(X[:, signal.column])
                unfamiliar |= signal.record.beyond(X[:, signal.column]) > FLAG_MARGIN
            if any_gaps:
                novelty[index, gaps[index]] = signal.gap_novelty
                gap_noise[gaps[index]] += signal.gap_noise
                if signal.gaps:
                    inputs[row] = INDICATOR * gaps[index]
                else:
                    unfamiliar |= gaps[index]
            row += signal.gaps
        for index, category in enumerate(self.categories, start=count):
            codes = level_codes(X, category.column)
            known = np.isin(codes, category.levels)
            position = np.where(known, np.searchsorted(category.levels, codes), category.stand_in)
            inputs[row + position, np.arange(n)] = INDICATOR
            known |= np.isin(codes, category.later)
            new = ~known & ~np.isin(codes, category.rare) & (not category.open_ended)
            novelty[index] = _UNKNOWN_LEVEL * (1 + new) * ~known * (not category.shrunken)
            unfamiliar |= new
            row += category.size
        return Features(inputs, novelty, gap_noise, unfamiliar)
