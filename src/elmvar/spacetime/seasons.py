"""The cycles of a record: those of the calendar, and any that its spectrum shows."""

import numpy as np
from scipy.ndimage import median_filter

from elmvar.data.scaling import YEAR
from elmvar.runtime.backend import Array

_WEEK = 7
_SLACK = 11  # days that a record may lack, and still span its years
_MOST_PERIODS, _MOST_HARMONICS = 3, 6
_MOST_STEPS = 2**15
_FEWEST_CYCLES = 3  # a peak with fewer cannot be told from a wandering level
_PADDING = 16  # of the Fourier transform, so that a period still holds far ahead
_BACKGROUND_WIDTH = 21  # frequencies
_PEAK_MARGIN = 8.0  # above log n, which is about the highest of n peaks of pure noise


def waves(times: Array, frequencies: Array) -> Array:
    """(2f, n): cos 2πνt and sin 2πνt for f frequencies ν. They are zero where t is a gap."""
    phases = 2 * np.pi * frequencies[:, None] * times
    return np.asarray(np.nan_to_num(np.vstack([np.cos(phases), np.sin(phases)])))


def calendar_frequencies(days: Array) -> list[Array]:
    """Groups of frequencies, per day, that the dates both span and resolve.

    They are harmonics of the year, the week and the day. A daily harmonic k whose size follows a
    slower cycle of frequency ν also has the side bands k ± ν.
    """
    steps = np.unique(days[~np.isnan(days)])
    span, step = np.ptp(steps), np.median(np.diff(steps))
    two_weeks, every_weekday = span >= 2 * _WEEK, step < _WEEK // 2
    weekly, groups = np.arange(1, _WEEK / 2) / _WEEK, []
    if span + step >= YEAR - _SLACK and step < YEAR / 3:
        groups.append(np.array([1 / YEAR]))
        # Within a single year, the weather would pass for the finer shape of the season.
        if span + step >= 2 * YEAR - _SLACK:
            groups += [np.arange(2, 4) / YEAR, np.arange(4, 13 if step < 2 * _WEEK else 7) / YEAR]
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


def spectral_frequencies(times: Array, values: Array) -> list[Array]:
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
        groups += [group for group in (harmonics[:1], harmonics[1:]) if len(group)]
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
