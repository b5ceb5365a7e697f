"""Categories as people type them: one class under several spellings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from elmvar.io.names import fold, tidy

_FULL_STOP = re.compile(r"(?<=\w\w)\.$")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


def category_key(label: str) -> str:
    """Equal for labels that differ in case, spacing or a full stop, and for 7, 007 and 7.0."""
    folded = _FULL_STOP.sub("", fold(label))
    whole = _WHOLE_NUMBER.fullmatch(folded)
    return whole[1] if whole else folded


def spellings_by_category(counts: Counter[str], case_sensitive: bool) -> list[list[str]]:
    """The spellings of each category, commonest first."""
    groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, n in sorted(counts.items()):
        groups[tidy(label) if case_sensitive else category_key(label)][tidy(label)] += n
    return [[label for label, _ in group.most_common()] for group in groups.values()]


def needing_record(labels: Iterable[str]) -> tuple[str, ...]:
    """The labels that `respell` must be told: those it cannot get from their keys."""
    keys = {label: category_key(label) for label in labels}
    shared = Counter(keys.values())
    return tuple(sorted(label for label, key in keys.items() if label != key or shared[key] > 1))


def respell(text: pl.Series, spellings: Sequence[str]) -> pl.Series:
    """Each label as it is in ``spellings``, or else as its key."""
    exact = set(spellings)
    by_key = {category_key(label): label for label in reversed(spellings)}
    changes = {}
    for label in text.drop_nulls().unique():
        key = category_key(label)
        spelled = tidy(label) if tidy(label) in exact else by_key.get(key, key)
        if spelled != label:
            changes[label] = spelled
    return text.replace(changes) if changes else text
