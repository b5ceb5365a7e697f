"""Tell a gross error from a real extreme.

An error is gross if it lies beyond a gap that the tail of the others cannot explain, and the rows
around it do not bear it out. Where that is in doubt, the row is kept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elmvar.data.sample import SampledRows
from elmvar.data.sources import Chunk
from elmvar.gp.matern import squared_distances
from elmvar.runtime.backend import Array, HostOnly

_LEAST_GAP = 5.0  # as a ratio of errors. Past the largest of 300 normal ones, that is 15 deviations
_FALSE_ALARMS = 0.002  # for each gap. In all, under 1% of samples with a Pareto tail lose a row
_TAIL_ROWS = 10  # the fewest that show how heavy a tail is
_MOST_ERRORS, _MOST_SHARE = 3, 0.02  # more rows than either are a population, and no accident
_BY_CHANCE = 0.05  # that a row would lie as near to another extreme one
_CLOSE_ROWS = 3
_NEARLY_ALL = 0.75
_SHIFTS = 10.0 ** np.arange(-6, 7)  # of a decimal point


@dataclass(frozen=True)
class GrossErrors(HostOnly):
    """Rows whose error passes ``limit``, unless their target is one of those that are ``real``."""

    errors: Callable[[Chunk], Array]
    limit: float
    real: Array

    def __call__(self, chunk: Chunk) -> Array:
        exact = True if chunk.censored is None else chunk.censored[:, 0] == 0
        beyond = np.abs(self.errors(chunk)) > self.limit
        return np.asarray(beyond & exact & ~np.isin(chunk.y[:, 0], self.real))

    @staticmethod
    def among(
        rows: SampledRows,
        points: Array,
        errors_of: Callable[[Chunk], Array],
        usual: Array,
        sampled_share: float = 1.0,
    ) -> "GrossErrors":
        """From sampled rows, and their standardised inputs ``points`` (features, n).

        ``usual`` holds more errors of sound rows, for a batch too small to show their tail.
        """
        chunk = rows.as_chunk()
        errors = errors_of(chunk)
        counted = np.ones(len(rows), dtype=bool) if rows.censored is None else rows.censored == 0
        sizes = np.sort(np.abs(np.append(errors[counted], usual)))[::-1]
        # Where nearly all the targets are one value, such as no claim, the others are the signal.
        varied = len(rows) - np.unique(rows.y, return_counts=True)[1].max() + len(usual)
        few = min(most_errors(len(rows)), varied // _TAIL_ROWS)
        for most in (varied // _TAIL_ROWS, few):
            count, chance = beyond_the_tail(sizes, most)
            if not count:
                # The rows that the sample left out give the tail that many more chances.
                limit = np.inf if sampled_share == 1 else _critical_size(sizes, sampled_share)
                return GrossErrors(errors_of, limit, np.zeros(0))
            gap = float(np.sqrt(sizes[count - 1] * sizes[count]))
            far = np.flatnonzero(counted & (np.abs(errors) > gap))
            if not len(far):
                break
            real = borne_out(points, far, np.sign(errors[far]))
            if chance > _FALSE_ALARMS**2:
                real |= _may_be_a_peak(points, far, np.sign(errors[far]), rows.y)
            if not len(usual):  # a pilot fit does not know what a missing input costs
                others = np.delete(rows.y, far)
                within = rows.y[far] == rows.y[far].clip(others.min(), others.max())
                real |= within & np.isnan(rows.X[far]).any(axis=1)
            # More than two may be a population, unless they are absurd or plainly mistyped.
            absurd = sizes[count - 1] > _LEAST_GAP**3 * sizes[count]
            sure = absurd and (count <= few or len(usual) > 0)
            if count > 2 and not sure:
                odd, sound = chunk.take(far), np.append(np.delete(errors, far), usual)
                shifted = np.array([errors_of(replace(odd, y=odd.y * by)) for by in _SHIFTS])
                # A relative error is never under −1, so by its size any small value would pass.
                fits = (np.quantile(sound, _FALSE_ALARMS) <= shifted) & (shifted <= sizes[count])
                if not (sure := _are_one_slip(shifted, fits, sound, absurd)):
                    real |= ~fits.any(axis=0) | (count > few)
            # Among sure ones, some seem borne out by chance. Among others, half raise a doubt.
            if real.mean() < 0.5 or (sure and real.mean() == 0.5):
                return GrossErrors(errors_of, gap, rows.y[far[real & (not sure)]])
            if count <= few:
                break
        return GrossErrors(errors_of, np.inf, np.zeros(0))


def most_errors(n_rows: int) -> int:
    return max(_MOST_ERRORS, int(_MOST_SHARE * n_rows))


def beyond_the_tail(sizes: Array, most: int) -> tuple[int, float]:
    """How many of the descending ``sizes`` lie beyond a gap, and the chance of such a gap.

    In a Pareto tail of index γ, k·log(x_k/x_{k+1}) is exponential with mean γ (Rényi, 1953). With
    Hill's (1975) estimate of γ from the next m sizes, the chance of a value s or more is
    (1 + s/(mγ))⁻ᵐ. Lighter tails have smaller gaps still.
    """
    for count in range(min(most, len(sizes) - _TAIL_ROWS + 1), 0, -1):
        if sizes[count - 1] > _LEAST_GAP * sizes[count] > 0:
            index, m = _tail_index(sizes[count:])
            spacing = count * np.log(sizes[count - 1] / sizes[count])
            if (chance := count * float((1 + spacing / (m * index)) ** -m)) < _FALSE_ALARMS:
                return count, chance
    return 0, 1.0


def _tail_index(sizes: Array) -> tuple[float, int]:
    m = min(max(int(len(sizes) ** 0.5), _TAIL_ROWS), len(sizes) // 2)
    return float(np.log(sizes[:m] / max(sizes[m], 1e-300)).mean()) + 1e-9, m


def _critical_size(sizes: Array, sampled_share: float) -> float:
    if len(sizes) < 2 * _TAIL_ROWS or not sizes[0]:
        return np.inf
    index, m = _tail_index(sizes)
    spacing = m * index * ((_FALSE_ALARMS**2 * sampled_share) ** (-1 / m) - 1)
    return float(sizes[0] * max(np.exp(min(spacing, 100)), _LEAST_GAP))


def borne_out(points: Array, far: Array, signs: Array) -> Array:
    """Whether each of the ``far`` rows lies nearer to another, on its side, than chance allows.

    If the nearest of the k − 1 others is the r-th nearest of n rows, chance is 1 − (1 − r/n)ᵏ⁻¹.
    """
    asked = far[: 4 * int(1 / _BY_CHANCE) ** 2]  # which bounds the memory
    distances = squared_distances(points[:, asked], points)
    distances[np.arange(len(asked)), asked] = np.inf
    alike = signs[: len(asked), None] == signs
    nearest = np.where(alike, distances[:, far], np.inf).min(axis=1, keepdims=True)
    # Among tied rows, the first extreme one is expected so far in.
    ties = distances == nearest
    tied = ties.sum(axis=1) / ties[:, far].sum(axis=1).clip(1)
    ranks = np.sum(distances < nearest, axis=1) + (tied + 1) // 2
    chance = 1 - (1 - ranks / points.shape[1]).clip(0) ** (len(far) - 1)
    real = np.isfinite(nearest[:, 0]) & ((ranks == 1) | (chance < _BY_CHANCE))
    return np.append(real, np.full(len(far) - len(asked), real.mean() > 0.5))


def _may_be_a_peak(points: Array, far: Array, signs: Array, y: Array) -> Array:
    """Whether a row lies among the most extreme of the others, or far from them all."""
    distances = squared_distances(points[:, far], points)
    distances[np.arange(len(far)), far] = np.inf
    close = np.argsort(distances, axis=1)[:, :_CLOSE_ROWS]
    others = np.delete(y, far)
    heights = signs[:, None] * np.sign(y[close][..., None] - others).mean(axis=2)  # from −1 to 1
    typical = points.var(axis=1).sum()
    remote = (distances.min(axis=1) > 2 * typical) & (typical > 0)
    return np.asarray((heights.max(axis=1) > 1 - _BY_CHANCE) | remote)


def _are_one_slip(shifted: Array, fits: Array, sound: Array, absurd: bool) -> bool:
    """Whether just one shift suits the rows, as for a wrong unit. Arrays are (shifts, n).

    It alone makes most of their errors ordinary, or their median central among the ``sound`` ones.
    Unless the errors are ``absurd``, it must mend nearly all.
    """
    low, high = np.quantile(sound, [_BY_CHANCE, 1 - _BY_CHANCE])
    middle, mended = np.median(shifted, axis=1), fits.mean(axis=1)
    suitable = mended[mended > 0.5], mended[(low <= middle) & (middle <= high)]
    return any(len(one) == 1 and one[0] > (0.5 if absurd else _NEARLY_ALL) for one in suitable)
