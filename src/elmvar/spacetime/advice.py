"""Say so when the data call for ``coordinates`` or ``time``, and the setting is missing."""

import re
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from elmvar.data.columns import DATE, NUMBER
from elmvar.data.layout import Layout
from elmvar.data.sample import SampledRows
from elmvar.runtime.backend import Array
from elmvar.settings import Settings
from elmvar.uncertainty.held_out import HeldOut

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
_ALIKE = 0.25  # a rank correlation between neighbours' errors, on top of four standard errors
_TRIFLING = 0.01  # errors under this share of the variance are a close fit's ripples


def placement_advice(held_out: HeldOut, settings: Settings, layout: Layout) -> list[str]:
    rows, labels, advice = held_out.rows, layout.labels, []
    y, errors = held_out.outcome.transform.forward(rows.y), held_out.errors
    matter = np.var(errors) > _TRIFLING * np.var(y)
    varied = [
        column
        for column, kind in enumerate(layout.kinds)
        if kind in (NUMBER, DATE) and len(np.unique(rows.X[:, column])) >= _FEWEST_VALUES
    ]
    numbers = [column for column in varied if layout.kinds[column] == NUMBER]
    if settings.noise == "none" or settings.placed:
        matter = False
    if not settings.coordinates and settings.noise != "none":
        pair, lonlat = _named_coordinates(rows.X, labels, numbers)
        why = "look like coordinates"
        if not pair and matter:
            pairs = list(pairwise(numbers))[:_MOST_PAIRS]
            pair = next((list(own) for own in pairs if _alike(rows, errors, list(own))), [])
            why = "may be coordinates, as the held-out errors of neighbours in them are alike"
        if pair:
            names = tuple(labels[column] if layout.names else column for column in pair)
            advice.append(
                f"Columns {names[0]!r} and {names[1]!r} {why}. For a map, set "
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
    return advice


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
    points = points / np.ptp(points, axis=0).clip(1e-300)
    own = known[first]
    other = own[KDTree(points).query(points, 2)[1][:, 1]]
    if rows.groups is not None:
        apart = rows.groups[own] != rows.groups[other]
        own, other = own[apart], other[apart]
    ranks = (rankdata(errors) / (len(errors) + 1) - 0.5) * 12**0.5
    return bool(ranks[own] @ ranks[other] > _ALIKE * len(own) + 4 * len(own) ** 0.5)
