"""The drift under a field or a forecast, and the seasons in it.

The small ELM has direct links and seasonal waves. It is cheap enough to be fitted jointly with the
field or the trend, whereas the blend is fitted by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.ndimage import median_filter

from elmvar.data.sample import group_means
from elmvar.data.scaling import YEAR, Features, Scaling
from elmvar.linalg.subsets import stacking_weights
from elmvar.runtime.backend import Array, HostOnly
from elmvar.uncertainty.noise import TINY
from elmvar.validation.chance import gaussian_deviance, share_kept

_MOST_INPUTS = 128
_MOST_NEURONS, _NEURONS_PER_INPUT = 96, 12
# As shares of a group's mean square. The first all but leaves the group out.
_PENALTIES = np.array([1e6, 3, 0.3, 0.03, 3e-3, 1e-4, 1e-6])
_EVEN_PRIOR = 10  # the weight, in rows, of the prior that the two fits are equally good
_CONSTANT = 1e-9  # a standardised quantity that varies by less is constant
WEEK = 7
_SLACK = 11  # days that a record may lack, and still span its years
_MOST_PERIODS, _MOST_HARMONICS = 3, 6
_MOST_STEPS = 2**15
_FEWEST_CYCLES = 3  # a peak with fewer cannot be told from a wandering level
_PADDING = 16  # of the Fourier transform, so that a period still holds far ahead
_BACKGROUND_WIDTH = 21  # frequencies
_PEAK_MARGIN = 8.0  # above log n, which is about the highest of n peaks of pure noise


@dataclass(frozen=True)
class DriftBasis(HostOnly):
    """The functions 1, x, softplus(aᵀx + b), and cos 2πνt and sin 2πνt."""

    linear: Array  # positions among the features
    neurons: Array  # (N, len(linear) + 1), biases last
    time: int | None  # the column that the waves follow
    frequencies: tuple[Array, ...]
    month_days: bool = False  # whether each day of the month has an indicator

    @staticmethod
    def draw(
        scaling: Scaling,
        features: Features,
        y: Array,
        rng: np.random.Generator,
        without: Sequence[int] = (),
        bend_flags: bool = True,
    ) -> "DriftBasis":
        """Sparse random neurons, each of which bends at a random training row, as Dudek's do.

        They read the features that vary, other than those of the columns ``without``. If there are
        too many, they read the most correlated with y. A neuron reads two on average. Without
        ``bend_flags``, features of two values, such as categories, have only a linear effect.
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
        inputs = features.inputs[linear]
        bent = np.flatnonzero([bend_flags or len(np.unique(row)) > 2 for row in inputs])
        count, size = min(_NEURONS_PER_INPUT * len(bent), _MOST_NEURONS), len(bent)
        weights, drawn = np.zeros((count, len(linear))), rng.normal(size=(count, size))
        used = rng.random((count, size)) < 1 / max(size, 1)
        used[np.arange(count), np.arange(count) % max(size, 1)] = True
        weights[:, bent] = drawn * used
        weights *= 2 / (weights @ inputs).std(axis=1, keepdims=True).clip(0.5)
        biases = -np.einsum("ij,ji->i", weights, inputs[:, rng.integers(len(y), size=count)])
        return DriftBasis(linear, np.column_stack([weights, biases]), None, ())

    def with_calendar(self, column: int, days: Array, beyond: float = 0.0) -> "DriftBasis":
        """With the cycles that those dates span and resolve, if longer than ``beyond`` days."""
        slow = tuple(part for part in calendar_frequencies(days) if part.min() * beyond < 1)
        distinct = np.unique(np.floor(days[~np.isnan(days)]))
        daily = len(distinct) > YEAR / 4 and np.median(np.diff(distinct)) == 1
        return replace(self, time=column, frequencies=slow, month_days=bool(daily))

    def groups(self, X: Array, features: Features) -> list[Array]:
        """Functions of the rows, each (p, n), in groups that share a penalty. The first is 1."""
        inputs = features.inputs[[*self.linear, -1]]
        groups = [inputs[-1:], inputs[:-1], np.logaddexp(0, self.neurons @ inputs)]
        groups += [waves(X[:, self.time], part) for part in self.frequencies]
        return groups + ([month_days(X[:, self.time])] if self.month_days else [])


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
        spread = (whole.diagonal() - whole[0] ** 2 / max(whole[0, 0], TINY))[:-1].clip(0)
        unit = (group_means(owner, spread, np.ones(len(owner))) + _CONSTANT) * (owner > 0)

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
    errors /= np.linalg.norm(errors, axis=1).min() + TINY
    return float(stacking_weights(errors, _EVEN_PRIOR / effective_n / 2)[0])


def waves(times: Array, frequencies: Array) -> Array:
    """(2f, n): cos 2πνt and sin 2πνt for f frequencies ν. They are zero where t is a gap."""
    phases = 2 * np.pi * frequencies[:, None] * times
    return np.asarray(np.nan_to_num(np.vstack([np.cos(phases), np.sin(phases)])))


def month_days(days: Array) -> Array:
    """(31, n): indicators of the day of the month. The last three are counted from its end."""
    dates = np.floor(days.clip(-1e9, 1e9)).astype("M8[D]")
    month = dates.astype("M8[M]")
    gone, left = (dates - month).astype(float), (month + 1 - dates).astype(float)
    flags = [gone == np.arange(28)[:, None], left == np.arange(1, 4)[:, None]]
    return np.vstack(flags, dtype=float)


def calendar_frequencies(days: Array) -> list[Array]:
    """Groups of frequencies, per day, that the dates both span and resolve.

    They are harmonics of the year, the week and the day. A daily harmonic k whose size follows a
    slower cycle of frequency ν also has the side bands k ± ν.
    """
    steps = np.unique(days[~np.isnan(days)])
    span, step = np.ptp(steps), np.median(np.diff(steps))
    two_weeks, every_weekday = span >= 2 * WEEK, step < WEEK // 2
    weekly, groups = np.arange(1, WEEK / 2) / WEEK, []
    if span + step >= YEAR - _SLACK and step < YEAR / 3:
        groups.append(np.array([1 / YEAR]))
        # Within a single year, the weather would pass for the finer shape of the season.
        if span + step >= 2 * YEAR - _SLACK:
            groups += [np.arange(2, 4) / YEAR, np.arange(4, 13 if step < 2 * WEEK else 7) / YEAR]
    if two_weeks and every_weekday:
        groups.append(weekly)
    if span >= 2 and np.ptp(steps % 1) > 1 / 12 and every_weekday:
        daily = np.arange(1.0, 9)
        groups += [daily[:2], daily[2:]]
        if two_weeks:
            groups.append(np.add.outer(daily[:4], np.append(-weekly[::-1], weekly)).ravel())
        if span >= YEAR - _SLACK:
            groups.append(np.add.outer(daily[:2], np.array([-1, 1]) / YEAR).ravel())
    return groups


def spectral_frequencies(times: Array, values: Array, harmonic: bool = True) -> list[Array]:
    """Groups of harmonics of the periods that stand far above the spectrum around them.

    The means of ``values`` (n,) at each time are interpolated to an even grid. After each peak, its
    harmonics are removed by least squares, and the search is repeated.
    """
    known = ~np.isnan(times)
    steps, step_of = np.unique(times[known], return_inverse=True)
    means = np.bincount(step_of, values[known]) / np.bincount(step_of)
    count = min(round(np.ptp(steps) / np.median(np.diff(steps))) + 1, _MOST_STEPS)
    grid, step = np.linspace(steps[0], steps[-1], count, retstep=True)
    groups: list[Array] = []
    for _ in range(_MOST_PERIODS):
        if (cycles := _clearest_peak(np.interp(grid, steps, means))) is None:
            break
        harmonics = cycles * np.arange(1, min(_MOST_HARMONICS, int(0.5 / cycles + 0.01)) + 1) / step
        groups += [group for group in (harmonics[:1], harmonics[1:])[: 1 + harmonic] if len(group)]
        design = waves(steps, harmonics).T
        means = means - design @ np.linalg.lstsq(design, means - means.mean(), rcond=1e-3)[0]
    return groups


def _clearest_peak(series: Array) -> float | None:
    """The frequency, in cycles per step, of the highest significant peak of the periodogram I.

    Under noise with spectrum S, each I/S is exponential with mean 1, so the largest of n is about
    log n (Fisher, 1929). S is estimated by a running median of I over log 2. A period within its
    standard error of a whole number of steps is rounded to it.
    """
    n = len(series)
    if n < 4 * _FEWEST_CYCLES:
        return None
    steps = np.arange(n)
    tapered = (series - np.polyval(np.polyfit(steps, series, 1), steps)) * np.hanning(n) ** 0.5
    power = np.abs(np.fft.rfft(tapered, _PADDING * n)) ** 2
    coarse = power[::_PADDING]
    # A spectrum is symmetric about the highest frequency, and may be steep at the lowest.
    mirrored = np.pad(coarse[1:], (0, _BACKGROUND_WIDTH), mode="reflect")
    medians = median_filter(mirrored, _BACKGROUND_WIDTH, mode="nearest")
    background = medians[:-_BACKGROUND_WIDTH] / np.log(2)
    around = np.interp(np.arange(len(power)) / _PADDING, np.arange(1, len(coarse)), background)
    peaks = (power >= np.roll(power, 1)) & (power >= np.roll(power, -1))
    peaks &= power > (np.log(n) + _PEAK_MARGIN) * around + 1e-12 * n
    peaks[: _FEWEST_CYCLES * _PADDING - _PADDING // 4] = False
    if not peaks.any():
        return None
    best = int(np.argmax(power * peaks))
    cycles = best / (_PADDING * n)
    whole = 1 / round(1 / cycles)
    error = 1 / _PADDING + 2 * np.sqrt(around[best] / power[best])  # in cycles over the record
    return whole if n * abs(whole - cycles) < error else cycles
