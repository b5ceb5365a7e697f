"""Numbers that are not what they seem: codes for gaps, dates, and angles that wrap round."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from elmvar.runtime.backend import Array

# Runs of 9s and their like, a well log's null, and the ends of integer and float types.
_USUAL_CODES = re.compile(
    r"-?[6-9]?99+(\.9+)?|-9(\.9+)?|-?(888+|777+)(\.[78]+)?|-999\.25|-?3276[78]|65535"
    r"|255|-?214748364[78]|4294967295|-1000+|-?[\d.]+e\+[23]\d"
)
# What databases and spreadsheets show for an empty date, or for one that never comes.
_USUAL_DATES = np.array(
    [
        *("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1904-01-01"),
        *("1970-01-01", "2099-12-31", "2999-12-31", "9999-12-31"),
    ],
    dtype="datetime64[D]",
)
_REPEATS = 3  # a measurement at the very end of its range seldom recurs so often
_CONTINUOUS = 20  # distinct values, beyond which a column is no set of chosen levels
# How far a value lies beyond the others, in multiples of their range, to be a code when it...
_APART, _BEYOND, _FAR = 0.1, 1.0, 3.0  # has two of the signs in `missing_codes`; one; the weakest
_BEYOND_SINGLE = 2.0**128 - 2.0**103  # from here on, a float32 rounds to infinity
_YEAR = 366  # days: a record that starts on such a date goes on within a year
_MOST_NAMED = 5  # columns in one warning

_TURNS = ((0, 360), (-180, 180), (0, 2 * np.pi), (-np.pi, np.pi))
_ANGLE_NAME = re.compile(r"dir(ection)?(?![a-z])|angle|azimuth|bearing|heading|aspect|^wd$", re.I)
_NEAR_SEAM, _END = 0.03, 0.1  # shares of a turn: the extremes reach the seam; rows lie by it
_NEIGHBOUR_ROWS = 1000


def suspicious_values(
    X: Array, y: Array | None, labels: Sequence[str], kinds: Sequence[str], target: str = ""
) -> list[str]:
    """Warnings about sampled rows: coded inputs (n, d), and any target (n,) in its own units."""
    numeric = [index for index, kind in enumerate(kinds) if kind == "number"]
    columns = {labels[index]: X[:, index] for index in numeric}
    coded = [(labels[index], kind, X[:, index]) for index, kind in enumerate(kinds)]
    coded += [] if y is None else [(target, "number", y)]
    cautions = [
        f"The value {code} in {names} lies apart from the others, like a code for a missing value. "
        f"If it is one, replace it with NaN, or give the command --missing={code}; rows without a "
        "target must be left out."
        for code, names in codes_by_column(coded)
    ]
    if dated := [name for name, values in columns.items() if spells_dates(values)]:
        cautions.append(
            f"The numbers in {_listed(dated)} look like dates such as 20240131. As numbers they "
            "have no seasons and uneven steps: convert them to dates."
        )
    ordered = [index for index, kind in enumerate(kinds) if kind != "text"]
    if y is not None and wraps_round(X[:, ordered], y, target):
        cautions.append(
            f"The target {target!r} looks like an angle that wraps round, so values from its two "
            "ends are averaged into the opposite direction. Fit its sine and cosine as two "
            "targets, and turn their predictions back with arctan2."
        )
    return cautions


def codes_by_column(columns: Iterable[tuple[str, str, Array]]) -> list[tuple[str, str]]:
    """Likely codes for gaps in (name, kind, coded values), each with a list of its columns."""
    found: dict[str, list[str]] = {}
    for name, kind, values in columns:
        codes = map(_spelt, missing_codes(values)) if kind == "number" else []
        for code in placeholder_dates(values) if kind == "date" else codes:
            found.setdefault(code, []).append(name)
    return [(code, _listed(names)) for code, names in list(found.items())[:_MOST_NAMED]]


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
    usual = [end for end in ends if _USUAL_CODES.fullmatch(_spelt(values[end]))]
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


def _spelt(code: float) -> str:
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


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more
