"""Say so when the data call for ``coordinates`` or ``time``, and the setting is missing."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from elmvar.data.columns import DATE, NUMBER
from elmvar.data.layout import Layout
from elmvar.data.sample import SampledRows
from elmvar.data.suspects import listed
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.uncertainty.held_out import TAILS, HeldOut
from elmvar.uncertainty.noise import TINY

_AXES = (
    (
        r"(?:.*[ _.-]|decimal|dec)?(?:lon|long|lng|longitude)(?:[ _.-].*)?",
        r"(?:.*[ _.-]|decimal|dec)?(?:lat|latitude)(?:[ _.-].*)?",
    ),
    (r"(?:.*[ _.-])?east(?:ing)?(?:[ _.-].*)?", r"(?:.*[ _.-])?north(?:ing)?(?:[ _.-].*)?"),
    (
        r"(?:(?:utm|coord|point)[ _.-]?)?x(?:[ _.-]?(?:utm|coord\w*|loc|k?m))?",
        r"(?:(?:utm|coord|point)[ _.-]?)?y(?:[ _.-]?(?:utm|coord\w*|loc|k?m))?",
    ),
)
_TIMES = r"t|time|timestamp|date|day|week|month|year"
_FEWEST_VALUES = 10  # distinct ones, in a column of places or times
_MOST_PAIRS = 12
_ALIKE = 0.25  # a correlation between neighbours' errors, on top of four standard errors
_TRIFLING = 0.01  # errors under this share of the variance are a close fit's ripples


def placement_advice(held_out: HeldOut, settings: Settings, layout: Layout) -> list[str]:
    rows, labels, advice = held_out.rows, layout.labels, []
    y, errors = held_out.outcome.transform.forward(rows.y), held_out.errors
    matter = np.var(errors) > _TRIFLING * np.var(y) and not settings.placed
    matter = matter and settings.noise != "none"
    varied = [
        column
        for column, kind in enumerate(layout.kinds)
        if kind in (NUMBER, DATE) and len(np.unique(rows.X[:, column])) >= _FEWEST_VALUES
    ]
    numbers = [column for column in varied if layout.kinds[column] == NUMBER]
    in_order = matter and _held_out_by_row(rows, settings) and _alike_down_the_rows(rows, errors)
    if _held_out_by_row(rows, settings) and (repeating := _repeating_columns(rows.X, numbers)):
        advice.append(
            f"Columns {listed([labels[column] for column in repeating])} repeat together, as they "
            "do for one station's or one person's rows. The held-out scores and the intervals hold "
            "for more rows of the same ones. For new ones, label each one's rows with groups."
        )
    if not settings.coordinates and settings.noise != "none":
        pair, lonlat = _named_coordinates(rows.X, labels, numbers)
        sign = "look like coordinates. For a map,"
        if not pair and matter and not in_order:
            pairs = list(pairwise(numbers))[:_MOST_PAIRS]
            pair = next((list(own) for own in pairs if _alike(rows, errors, list(own))), [])
            # Any detail that the fit misses shows so. Only the user knows whether they are places.
            sign = (
                "hold detail that the fit misses: the held-out errors of neighbours in them are "
                "alike. If they are a place on a map,"
            )
        if pair:
            names = tuple(labels[column] if layout.names else column for column in pair)
            advice.append(
                f"Columns {names[0]!r} and {names[1]!r} {sign} set "
                f"coordinates={names!r}{' and lonlat=True' * lonlat}: neighbours then inform each "
                "other, and the intervals hold between the samples."
            )
    for column in varied * bool(matter):
        timelike = layout.kinds[column] == DATE or re.fullmatch(_TIMES, labels[column].lower())
        if timelike and _alike(rows, errors, [column]):
            advice.append(
                f"Held-out errors at neighbouring values of {labels[column]!r} are alike, so the "
                "held-out scores hold only within the training period. For later times, set "
                f"time={labels[column]!r}."
            )
    if in_order and not any("time=" in caution for caution in advice):
        advice.append(
            "Held-out errors are alike from one row to the next, as in a series, so the held-out "
            "scores hold only among these rows. For later ones, add a column of dates or steps, "
            "and name it with time."
        )
    return advice


def names_an_axis(name: str) -> bool:
    return any(re.fullmatch(axis, name.lower()) for pair in _AXES for axis in pair)


def east_first(names: Sequence[str]) -> list[str]:
    """Coordinates with the first two swapped, if they are named as latitude and then longitude.

    So are a northing and an easting; but not y and x, since in some national grids x runs north.
    """
    backwards = len(names) > 1 and any(
        re.fullmatch(north, names[0].lower()) and re.fullmatch(east, names[1].lower())
        for east, north in _AXES[:2]
    )
    return [names[1], names[0], *names[2:]] if backwards else list(names)


def _held_out_by_row(rows: SampledRows, settings: Settings) -> bool:
    return rows.groups is None and settings.cv is None and not settings.placed


def _repeating_columns(X: Array, numbers: list[int]) -> list[int]:
    """The largest set of two or more columns that split the rows alike, into many small parts."""
    by_split: dict[bytes, list[int]] = {}
    for column in numbers:
        _, first, position = np.unique(X[:, column], return_index=True, return_inverse=True)
        if 2 * _FEWEST_VALUES <= len(first) <= len(X) / 2:
            by_split.setdefault(first[position].tobytes(), []).append(column)
    # One column that merely rescales another, such as its square, describes nothing more.
    sets = [
        columns
        for columns in by_split.values()
        if np.abs(np.corrcoef(rankdata(np.nan_to_num(X[:, columns]), axis=0).T)).min() < 0.99
    ]
    return max(sets, key=len, default=[])


def _alike_down_the_rows(rows: SampledRows, errors: Array) -> bool:
    """Rows that are sorted by their target have such errors too, and mean nothing by it."""
    order = np.argsort(np.asarray(rows.positions))
    steps = np.diff(rows.y[order])
    if min(np.mean(steps > 0), np.mean(steps < 0)) < _TRIFLING:
        return False
    follows = np.diff(np.asarray(rows.positions)[order]) == 1
    return _correlated(errors, order[:-1][follows], order[1:][follows])


def _correlated(errors: Array, first: Array, second: Array) -> bool:
    """Whether the errors of these pairs of rows go together, once their tails are pulled in."""
    scores = errors.clip(*np.quantile(errors, TAILS))
    scores = (scores - scores.mean()) / (scores.std() or 1)
    products = scores[first] * scores[second]
    return bool(products.sum() > _ALIKE * len(first) + 4 * np.linalg.norm(products))


def _named_coordinates(
    X: Array, labels: tuple[str, ...], numbers: list[int]
) -> tuple[list[int], bool]:
    for index, patterns in enumerate(_AXES):
        found = [[c for c in numbers if re.fullmatch(p, labels[c].lower())] for p in patterns]
        if all(found) and found[0][0] != found[1][0]:
            pair = [found[0][0], found[1][0]]
            return pair, index == 0 and not np.any(np.abs(X[:, pair]) > (360, 90))
    return [], False


def _alike(rows: SampledRows, errors: Array, columns: list[int]) -> bool:
    """Whether errors go with those at the nearest other value, unless that is of their group."""
    known = np.flatnonzero(~np.isnan(rows.X[:, columns]).any(axis=1))
    points, first = np.unique(rows.X[known][:, columns], axis=0, return_index=True)
    if len(points) < _FEWEST_VALUES:
        return False
    points = points / np.ptp(points, axis=0).clip(TINY)
    own = known[first]
    other = own[KDTree(points).query(points, 2)[1][:, 1]]
    if rows.groups is not None:
        apart = rows.groups[own] != rows.groups[other]
        own, other = own[apart], other[apart]
    return _correlated(errors, own, other)
