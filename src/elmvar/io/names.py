"""Column names as people type them; and names, counts and figures as messages show them."""

import difflib
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_INVISIBLE = re.compile("[\u200b\ufeff\x00]")

MOST_LISTED = 12  # names in a message or a table
MOST_TOLD = 3  # findings of one kind that get a sentence each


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
    match = find_name(wanted, names)
    if match is None:
        raise ValueError(f"{owner} has no {what} {quote(wanted)}. {hint(wanted, names, what)}")
    return match


def split_assignment(text: str, names: Sequence[str]) -> tuple[str, str] | None:
    """``NAME=VALUE`` as its two sides, either of which may hold an equals sign itself."""
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    return next((s for s in splits if find_name(s[0], names)), splits[0] if splits else None)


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
    return bool(re.fullmatch(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?", name))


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


def listing(texts: Iterable[object], most: int = MOST_LISTED) -> str:
    """Quoted texts with commas between them, cut short after ``most``."""
    items = list(texts)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(quote(item) for item in items[:most]) + more


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Lines in which the cells stand in columns."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def count(number: int, noun: str) -> str:
    """``1 row``, ``1,030 rows``."""
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def figure(value: float, digits: int = 3) -> str:
    """``digits`` significant digits, with an exponent only for the very large or small."""
    size = abs(value)
    if size == 0 or not 1e-4 <= size < 1e12:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(size)))
    return f"{value:,.{decimals}f}"


def short_figure(value: float, digits: int = 3) -> str:
    """Like `figure`, without zeros at the end of the decimals."""
    text = figure(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """A whole percentage that says 0% or 100% only when it is exactly so."""
    if 0 < share < 0.005:
        return "under 1%"
    return f"{min(100 * share, 99.9):.1f}%" if 0.995 <= share < 1 else f"{100 * share:.0f}%"


def level_percent(level: float) -> str:
    return f"{100 * level:.10g}%"
