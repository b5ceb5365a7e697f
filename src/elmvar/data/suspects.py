"""Numbers that are not what they seem: codes for gaps, dates, and angles that wrap round."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmvar.runtime.backend import Array, HostOnly

# Runs of 9s and their like, a well log's null, and the ends of integer and float types.
_USUAL_CODES = re.compile(
    r"-?[6-9]?99+(\.9+)?|-9(\.9+)?|-?(888+|777+)(\.[78]+)?|-999\.25|-?3276[78]|65535"
    r"|255|-?214748364[78]|4294967295|-1000+|-?[\d.]+e\+[23]\d"
)
# Those that no price, score or reading is likely to equal.
_SURE_CODES = re.compile(r"-(?!9$|1000+$).*|(\d)\1{3,}(\.\d+)?|999\.9+|.{5,}(?<![9])|.*e.*")
# What databases and spreadsheets show for an empty date, or for one that never comes.
_USUAL_DATES = np.array(
    [
        *("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1904-01-01"),
        *("1970-01-01", "2099-12-31", "2999-12-31", "9999-12-31"),
    ],
    dtype="datetime64[D]",
)
_LEAST_CODE = 99  # in size, among later rows. It is a code there only if it is negative
_REPEATS = 3  # a measurement at the very end of its range seldom recurs so often
_CONTINUOUS = 20  # distinct values, beyond which a column is no set of chosen levels
# How far a value lies beyond the others, in multiples of their range, to be a code when it...
_APART, _BEYOND, _FAR = 0.1, 1.0, 3.0  # has two of the signs in `missing_codes`; one; the weakest
_BEYOND_SINGLE = 2.0**128 - 2.0**103  # from here on, a float32 rounds to infinity
_YEAR = 366  # days: a record that starts on such a date goes on within a year
_MOST_NAMED = 5  # columns in one warning

# A NaN with a payload, as R's NA is: the gap left by a code that the model has never met.
NEW_CODE = np.uint64(0x7FFC << 48).view(float)

_TURNS = ((0, 360), (-180, 180), (0, 2 * np.pi), (-np.pi, np.pi))
_ANGLE_NAME = re.compile(r"dir(ection)?(?![a-z])|angle|azimuth|bearing|heading|aspect|^wd$", re.I)
_NEAR_SEAM, _END = 0.03, 0.1  # shares of a turn: the extremes reach the seam; rows lie by it
_NEIGHBOUR_ROWS = 1000


@dataclass(frozen=True)
class KnownValues(HostOnly):
    """What tells a code from a value in each column of [X, y], in any later batch."""

    ranges: Array  # (2, columns) of the values so far; NaN for a column of text or dates
    codes: Array  # (k, 2) the column and the value of each code that has been met

    @staticmethod
    def nothing(kinds: Sequence[str]) -> "KnownValues":
        empty = np.where(np.array(kinds) == "number", [[np.inf], [-np.inf]], np.nan)
        return KnownValues(empty, np.zeros((0, 2)))

    def with_codes(self, table: Array, kinds: Sequence[str]) -> "KnownValues":
        """With those that the first columns of ``table`` show, of these ``kinds``."""
        pairs = [*self.codes.tolist()]
        for column, (kind, values) in enumerate(zip(kinds, table.T, strict=False)):
            # A small batch's extremes are no codes if earlier rows have gone as far.
            values = np.append(values, self.ends(column))
            if kind == "date":
                days = np.array(placeholder_dates(values), dtype="datetime64[D]").astype(float)
                dated = np.unique(values[np.isin(np.floor(values), days)])
                pairs += [[column, day] for day in dated]
            elif kind == "number":
                pairs += [[column, code] for code in missing_codes(values)]
        low, high = self.ranges
        new = [[c, v] for c, v in pairs if not low[int(c)] <= v <= high[int(c)]]
        return replace(self, codes=np.unique(np.reshape(new, (-1, 2)), axis=0))

    def widened(self, ranges: Array) -> "KnownValues":
        """After rows without codes, whose columns have these ``ranges`` (2, columns)."""
        (low, high), (least, most) = self.ranges, ranges
        return replace(self, ranges=np.array([np.minimum(low, least), np.maximum(high, most)]))

    def ends(self, column: int) -> Array:
        """The least and the greatest value so far, or nothing."""
        return np.asarray(self.ranges[np.isfinite(self.ranges[:, column]), column])

    def were_met(self, values: Array, first: int = 0) -> Array:
        coded = np.zeros(values.shape, dtype=bool)
        for column, code in self.codes.tolist():
            if 0 <= (index := int(column) - first) < values.shape[1]:
                coded[:, index] |= values[:, index] == code
        return coded

    def are_codes(self, values: Array, first: int = 0, monotonic: Sequence[int] = ()) -> Array:
        """For the columns from ``first`` on, (n, c): known codes, and usual ones far out.

        A gap would break a ``monotonic`` mean's order, so in such a column a new code must be a
        sure one: 255, 999 and the powers of ten stay values.
        """
        ranges, coded = (
            self.ranges[:, first : first + values.shape[1]],
            self.were_met(values, first),
        )
        if not (outside := (values < ranges[0]) | (values > ranges[1])).any():
            return coded
        low, high = np.where(np.isfinite(ranges), ranges, np.nan)
        outside &= np.abs(values) >= _LEAST_CODE
        outside &= np.maximum(low - values, values - high) > _APART * (high - low)
        for index in np.flatnonzero(outside.any(axis=0)).tolist():
            for value in np.unique(values[outside[:, index], index]):
                least, most = low[index], high[index]
                sure_reach = _APART if value < 0 <= least else _BEYOND
                reach = sure_reach if (sure := is_sure_code(value)) else _FAR
                if monotonic and monotonic[index] and not (sure and np.log10(abs(value)) % 1):
                    continue
                beyond = max(least - value, value - most) / (most - least or 1)
                if beyond > reach and value != _LEAST_CODE and _is_usual(value):
                    coded[:, index] |= values[:, index] == value
        return coded

    def gapped(self, X: Array) -> Array:
        """Coded inputs (n, d), with NaN for each code."""
        return np.where(coded, np.nan, X) if (coded := self.are_codes(X)).any() else X


def had_new_codes(X: Array) -> Array:
    """Which of the rows (n, d) hold `NEW_CODE`. It may have been a real value, far out."""
    bits = np.asarray(X, dtype=float).view(np.uint64)
    return np.asarray((bits == NEW_CODE.view(np.uint64)).any(axis=1))


def _is_usual(value: float) -> bool:
    return bool(_USUAL_CODES.fullmatch(spelt(value)))


def is_sure_code(value: float) -> bool:
    return _is_usual(value) and bool(_SURE_CODES.fullmatch(spelt(value)))


def codes_by_column(columns: Iterable[tuple[str, str, Array]]) -> list[tuple[str, str]]:
    """Likely codes for gaps in (name, kind, coded values), each with a list of its columns."""
    found: dict[str, list[str]] = {}
    for name, kind, values in columns:
        codes = map(spelt, missing_codes(values)) if kind == "number" else []
        for code in placeholder_dates(values) if kind == "date" else codes:
            found.setdefault(code, []).append(name)
    return [(code, listed(names)) for code, names in list(found.items())[:_MOST_NAMED]]


def placeholder_dates(days: Array) -> list[str]:
    """Those of the usual stand-ins for a date that lie apart from the other ``days`` since 1970."""
    usual = _USUAL_DATES.astype(float)
    rest = days[~np.isin(np.floor(days), usual) & ~np.isnan(days)]
    if not len(rest):
        return []
    apart = np.maximum(rest.min() - usual, usual - rest.max()) > max(_APART * np.ptp(rest), _YEAR)
    return list(map(str, _USUAL_DATES[apart & np.isin(usual, np.floor(days))]))


def missing_codes(column: Array) -> list[float]:
    """The values at the ends of a column that stand apart, and show signs of being codes.

    The signs are a usual spelling such as -999, being the only negative value, and recurring in
    a column of measurements. Zero is never a code here: too many quantities pile up on it.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return []
    ends = {*range(len(values))[:3], *range(len(values))[-3:]}  # a file may use several codes
    usual = [end for end in ends if _is_usual(values[end])]
    found = []
    for end in sorted(ends):
        value, rest = values[end], np.delete(values, [end, *usual])
        if not (value and len(rest)):
            continue
        continuous = len(rest) >= _CONTINUOUS
        recurs = continuous and counts[end] >= _REPEATS
        lone_negative = value < 0 <= rest[0] and (end in usual or (continuous and value % 1 == 0))
        if end in usual:
            reach = 0 if lone_negative else _APART if recurs else _BEYOND if continuous else _FAR
        elif recurs:
            # In a column of whole numbers, -1 may be just the next one down.
            reach = _FAR if not lone_negative else 0 if counts[end] > _FAR * counts[1] else _APART
        else:
            continue
        if max(rest[0] - value, value - rest[-1]) > reach * (rest[-1] - rest[0]):
            found.append(float(value))
    return found


def spelt(code: float) -> str:
    """The shortest text that ``--missing`` matches it by: a fraction may be in single precision."""
    if code % 1 == 0 and abs(code) < 2**53:
        return f"{code:.0f}"
    return str(np.float32(code)) if abs(code) < _BEYOND_SINGLE else str(code)


def spells_dates(column: Array) -> bool:
    """Whether every number reads as year, month and day. By chance, one in 27 does."""
    values = column[~np.isnan(column)]
    if not len(values) or values.min() < 19_000_101 or values.max() > 21_001_231:
        return False
    month, day = values // 100 % 100, values % 100
    valid = np.isin(month, np.arange(1, 13)) & np.isin(day, np.arange(1, 32))
    return bool(valid.all()) and len(np.unique(values)) > _REPEATS


def wraps_round(X: Array, y: Array, name: str) -> bool:
    """Whether ``y`` fills a full turn, and is named as an angle or jumps from end to end."""
    levels = np.unique(y)
    if len(levels) <= _REPEATS:
        return False
    for low, high in _TURNS:
        if high % 1 and not np.any(levels % 1):  # whole numbers are no radians
            continue
        share = (levels - low) / (high - low)
        # Compass points stop one step short of the seam.
        slack = max(_NEAR_SEAM, np.diff(share).min() * 1.001)
        if -1e-3 <= share[0] <= slack and 1 - slack <= share[-1] <= 1 + 1e-3:
            return bool(_ANGLE_NAME.search(name)) or _jumps(X, (y - low) / (high - low))
    return False


def _jumps(X: Array, share: Array) -> bool:
    """Whether rows at one end have their nearest neighbours at the other, and not between."""
    X, share = X[:_NEIGHBOUR_ROWS], share[:_NEIGHBOUR_ROWS]
    ranks = np.argsort(np.argsort(X, axis=0, kind="stable"), axis=0).astype(float)
    squares = np.sum(ranks**2, axis=1)
    distances = squares[:, None] + squares - 2 * ranks @ ranks.T
    np.fill_diagonal(distances, np.inf)
    at_end = np.abs(share - 0.5) > 0.5 - _END
    own, other = share[at_end], share[distances[at_end].argmin(axis=1)]
    across, midway = np.abs(own - other) > 1 - 2 * _END, np.abs(other - 0.5) < _END
    return bool(across.sum() >= max(_REPEATS, 2 * midway.sum()))


def listed(names: list[str], show: Callable[[str], str] = repr) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(show, names[:_MOST_NAMED])) + more
