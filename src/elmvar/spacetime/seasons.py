"""The cycles of a record: those of the calendar, and any that its spectrum shows."""

import numpy as np
from scipy.ndimage import median_filter

from elmvar.data.scaling import YEAR
from elmvar.runtime.backend import Array

_SLACK = 11  # days that a record may lack, and still span its years
_MOST_PERIODS, _MOST_HARMONICS = 3, 6
_MOST_STEPS = 2**15
_FEWEST_CYCLES = 3  # a peak with fewer cannot be told from a wandering level
_PADDING = 16  # of the Fourier transform, so that a period still holds far ahead
_BACKGROUND_WIDTH = 21  # frequencies
_PEAK_MARGIN = 8.0  # above log n, which is about the highest of n peaks of pure noise


def waves(times: Array, frequencies: Array) -> Array:
    """(2f, n): a cosine and a sine for each frequency. They are zero where the time is a gap."""
    phases = 2 * np.pi * frequencies[:, None] * times
    return np.asarray(np.nan_to_num(np.vstack([np.cos(phases), np.sin(phases)])))


def calendar_frequencies(days: Array) -> list[Array]:
    """Groups of frequencies, per day, that the dates both span and resolve."""
    steps = np.unique(days[~np.isnan(days)])
    span, step = np.ptp(steps), np.median(np.diff(steps))
    groups = []
    if span + step >= YEAR - _SLACK and step < YEAR / 3:
        groups.append(np.array([1 / YEAR]))
        if (
            span + step >= 2 * YEAR - _SLACK
        ):  # in a single year, the weather would pass for the season
            groups += [np.arange(2, 4) / YEAR, np.arange(4, 13 if step < 14 else 7) / YEAR]
    if span >= 14 and step < 3:
        groups.append(np.arange(1, 4) / 7)
    if span >= 2 and np.ptp(steps % 1) > 1 / 12 and step < 3:
        groups += [np.arange(1.0, 3), np.arange(3.0, 9)]
        # A daily cycle that changes with the weekday, or with the season, has side bands.
        if span >= 14:
            groups.append(np.add.outer(np.arange(1, 5), np.r_[-3:0, 1:4] / 7).ravel())
        if span >= YEAR - _SLACK:
            groups.append(np.add.outer(np.arange(1, 3), np.array([-1, 1]) / YEAR).ravel())
    return groups


def spectral_frequencies(times: Array, values: Array) -> list[Array]:
    """Groups of harmonics of the periods that stand far above the spectrum around them."""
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
    """In cycles per step. A period within its own error of a whole number of steps is that."""
    n = len(series)
    if n < 4 * _FEWEST_CYCLES:
        return None
    steps = np.arange(n)
    tapered = (series - np.polyval(np.polyfit(steps, series, 1), steps)) * np.hanning(n) ** 0.5
    power = np.abs(np.fft.rfft(tapered, _PADDING * n)) ** 2
    coarse = power[::_PADDING]
    background = median_filter(coarse[1:], _BACKGROUND_WIDTH, mode="nearest") / np.log(2)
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
