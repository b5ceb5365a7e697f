"""Which column is what: the targets, the inputs, and those that are left out."""

import math
import re
from dataclasses import dataclass, fields, replace

from elmvar.data.sample import nearly_all_differ
from elmvar.io import limits
from elmvar.io.evidence import ENOUGH_DATES, Evidence, Labels
from elmvar.io.names import find_name, fold, quote, require_name
from elmvar.io.table import Table

_ID_WORDS = {"id", "uid", "uuid", "key", "index", "idx", "rownames", "rowid", "unnamed", "serial"}
_ID_NAMES = {"#", "no", "nr", "num", "number", "row", "record", "obs", "case", "sample"}
_DATE_WORDS = {"date", "datetime", "datum", "fecha", "timestamp", "ymd"}
_DATE_FORMAT = re.compile("(yy|aa|jj)+(mm|dd)")
_SERIAL_DAYS = (10_000, 80_000)  # 1927 to 2119
_UNIX_SECONDS = (6e8, 2.2e9)  # 1989 to 2039
_FEW_DATES = 4
# A column that counts 1, 2, 3 under one of these names is an axis, not a row number.
_AXIS_WORDS = {
    *("x", "y", "z", "t", "time", "times", "step", "period", "cycle", "cycles", "epoch", "age"),
    *("second", "seconds", "minute", "minutes", "hour", "hours", "day", "days", "doy", "week"),
    *("weeks", "month", "months", "year", "years", "depth", "distance", "dose", "position"),
}


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, each under the flag of the same name."""

    target: tuple[str, ...]
    weight: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    target_std: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    time: tuple[str, ...] = ()

    @property
    def wanted(self) -> set[str]:
        """The columns that are inputs, whatever they look like."""
        return {*self.keep, *self.coordinates, *self.time}

    def named(self) -> list[str]:
        """Every name that may be a column's."""
        given = [name for role in fields(self) for name in getattr(self, role.name)]
        return given + [part for name in given if "," in name for part in name.split(",")]

    def resolved(self, table: Table) -> "Roles":
        """With the table's own spelling of each name, and no column in two roles."""
        found = {role.name: _resolve(getattr(self, role.name), table) for role in fields(self)}
        taken: dict[str, str] = {}
        for role, columns in found.items():
            for column in columns:
                other = taken.setdefault(column, role)
                if other != role and {other, role} not in _COMPATIBLE:
                    raise ValueError(
                        f"Column {quote(column)} is given to both {flag(other)} and {flag(role)}."
                    )
        for role in ("weight", "group", "time"):
            if len(found[role]) > 1:
                raise ValueError(f"--{role} takes one column.")
        if len(found["coordinates"]) not in (0, 2, 3):
            raise ValueError("--coordinates takes two or three columns, as in --coordinates x,y.")
        if len(found["target_std"]) not in (0, len(found["target"])):
            raise ValueError("Give --target-std one column for each target, in the same order.")
        return replace(self, **found)


def flag(role: str) -> str:
    return "--" + role.replace("_", "-")


_COMPATIBLE = (
    {"categorical", "keep"},
    {"group", "keep"},
    {"group", "categorical"},
    {"group", "ignore"},
    {"group", "time"},
    {"keep", "time"},
    {"keep", "coordinates"},
)


def _resolve(names: tuple[str, ...], table: Table) -> tuple[str, ...]:
    """A name with commas in it is a list, unless a column is called that."""
    columns = []
    for name in names:
        parts = [name] if find_name(name, table.columns) else name.split(",")
        columns += [require_name(part, table.columns, table.name) for part in parts]
    return tuple(dict.fromkeys(columns))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|#", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def named_like_id(name: str) -> bool:
    words = _words(name)
    return bool(words) and (
        words[-1] in _ID_WORDS
        or words[0] in ("id", "unnamed")
        or (all(word in _ID_NAMES for word in words))
    )


def number_is_id(name: str, seen: Evidence, only_input: bool) -> str | None:
    """Why a numeric column only names the rows, if it does."""
    if seen.filled < 3 or not seen.distinct:
        return None
    if seen.counting and (named_like_id(name) or not (only_input or _AXIS_WORDS & {*_words(name)})):
        return "row numbers"
    is_measure = len(_words(name)) > 1 and _words(name)[-1] == "index" and "level" not in name
    is_measure |= _words(name) in (["number"], ["num"])
    return "an ID" if named_like_id(name) and not is_measure else None


def looks_like_code(name: str, seen: Evidence) -> bool:
    """Whole numbers with an ID's name, with leading zeros, or that run on as 1001, 1002, 1003."""
    if seen.fractional or (_AXIS_WORDS & {*_words(name)} and not named_like_id(name)):
        return False
    runs_on = seen.distinct and seen.filled > 9 and seen.highest - seen.lowest + 1 == seen.filled
    are_years = 1700 < seen.lowest <= seen.highest < 2100
    return named_like_id(name) or seen.padded or (runs_on and seen.lowest > 99 and not are_years)


def named_like_date(name: str) -> bool:
    return any(word in _DATE_WORDS or _DATE_FORMAT.match(word) for word in _words(name))


def number_is_date(name: str, seen: Evidence) -> bool:
    """20240131 and its like are dates; and so is 45322, a spreadsheet's, under a name like date."""
    if not seen.filled or seen.lowest > seen.highest:
        return False
    if seen.digit_dates:
        return seen.not_a_date is None and mostly_digit_dates(name, seen)
    are_days = _SERIAL_DAYS[0] <= seen.lowest <= seen.highest < _SERIAL_DAYS[1]
    return are_days and not seen.padded and named_like_date(name)


def mostly_digit_dates(name: str, seen: Evidence) -> bool:
    """Whether the numbers like 20240131 are too many, or too well named, to be chance."""
    if not seen.digit_dates:
        return False
    if named_like_date(name) or _AXIS_WORDS & {*_words(name)} - {"x", "y", "z"}:
        return True
    # By chance, one number in 27 of eight digits is a date, one in 8 of six and one in 3 of seven.
    enough = {6: ENOUGH_DATES, 7: math.inf}.get(len(str(int(min(seen.digit_dates)))), _FEW_DATES)
    return len(seen.digit_dates) >= enough and not named_like_id(name)


def looks_like_unix_time(name: str, seen: Evidence) -> bool:
    """Seconds, milliseconds or smaller parts since 1970, under a name such as ``time``."""
    low, high = _UNIX_SECONDS
    in_span = any(low <= seen.lowest / 1000**k <= seen.highest / 1000**k < high for k in range(4))
    return in_span and bool({"time", "epoch", "unix", "unixtime", "ts", "t"} & {*_words(name)})


def text_is_id(labels: Labels) -> bool:
    """Labels that are too many to use are let off more lightly: half of them need differ."""
    return nearly_all_differ(len(labels.counts), labels.n_counted // (1 + labels.overflowed))


def check_categories(name: str, labels: Labels) -> None:
    if labels.overflowed:
        raise ValueError(
            f"Column {quote(name)} has more than {limits.MAX_CATEGORIES:,} categories. "
            f"Leave it out with --ignore {quote(name)}, or use it as --group."
        )
