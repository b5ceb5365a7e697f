"""Match column names as people type them, and quote users' text safely in messages."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_INVISIBLE = re.compile("[\u200b\ufeff\x00]")


def tidy(text: str) -> str:
    """Compose accents, drop invisible characters and reduce white space to single spaces."""
    visible = _INVISIBLE.sub("", _COLOUR_CODE.sub("", text))
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold(text: str) -> str:
    """The form in which texts that differ only in letter case, width or spacing are equal."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def skeleton(name: str) -> str:
    """The form in which ``fly_ash``, ``Fly Ash`` and ``fly.ash`` are equal."""
    return re.sub(r"(?<!\d)\.|[\s_#]|(?<=\w)-", "", fold(name)) or fold(name)


def find_names(wanted: Iterable[str], names: Sequence[str]) -> list[str | None]:
    """The one of ``names`` that each of ``wanted`` means, preferring the closest kind of match."""

    @cache
    def index(form: Callable[[str], str]) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for name in names:
            by_key[form(name)].append(name)
        return by_key

    def find(one: str) -> str | None:
        for form in (str, tidy, fold, skeleton):
            matches = index(form).get(form(one), [])
            if len(set(matches)) > 1:
                raise ValueError(f"{quote(one)} could mean any of {listing(matches)}.")
            if matches:
                return matches[0]
        return None

    return [find(one) for one in wanted]


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    return wanted if wanted in names else find_names([wanted], names)[0]


def require_name(wanted: str, names: Sequence[str], owner: str, what: str = "column") -> str:
    """Like `find_name`, but a miss is an error that offers the nearest name."""
    found = find_name(wanted, names)
    if found is None:
        raise ValueError(f"{owner} has no {what} {quote(wanted)}. {hint(wanted, names, what)}")
    return found


def hint(wanted: str, names: Sequence[str], what: str = "column") -> str:
    """A sentence with the name nearest to ``wanted``, or else with the names there are."""
    key, by_key = skeleton(wanted), {skeleton(name): name for name in names}
    near = difflib.get_close_matches(key, by_key, n=1, cutoff=0.65)
    near = near or [other for other in by_key if len(key) > 2 and key in other]
    if near:
        return f"Did you mean {quote(by_key[near[0]])}?"
    return f"Its {what}s are {listing(names)}."


def is_stored_index(name: str) -> bool:
    """What pandas and Dask call a frame's unnamed index, when they write it or read it back."""
    return (
        re.fullmatch(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?", name)
        is not None
    )


def printable(text: str) -> str:
    """Spell out control characters, so that a file cannot steer the terminal."""
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def quote(text: object, most: int = 60) -> str:
    """A name or cell as a message shows it."""
    shown = str(text)
    return "'" + printable(shown if len(shown) <= most else shown[:most] + "...") + "'"


def listing(texts: Iterable[object], most: int = 12) -> str:
    """Quoted texts with commas between them, cut short after ``most``."""
    items = list(texts)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(quote(item) for item in items[:most]) + more


def count(number: int, noun: str) -> str:
    """``1 row``, ``1,030 rows``."""
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"
