"""Decide each training column's role (target, input or left out), and how it is read."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace

import polars as pl

from elmvar.data import dates, numbers
from elmvar.data.kinds import MOST, Kind
from elmvar.data.layout import MAX_INPUTS
from elmvar.data.sample import nearly_all_differ
from elmvar.io import ReadOptions, limits
from elmvar.io.columns.cells import NUMBER_GAPS, ColumnReader, category_spellings
from elmvar.io.columns.column_types import Conventions, column_kind, count_numbers, remarks_on_cells
from elmvar.io.columns.evidence import ENOUGH_DATES, Evidence, count_labels, gather_evidence
from elmvar.io.columns.notes import Reading
from elmvar.io.names import find_name, fold, is_stored_index, listing, quote, require_name
from elmvar.io.table.chunks import Table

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
_LONG_DATE = 10**7  # eight digits and more leave little doubt of which are the year's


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
    series: tuple[str, ...] = ()
    past_only: tuple[str, ...] = ()

    @property
    def wanted(self) -> set[str]:
        """The columns that are inputs, whatever they look like."""
        return {*self.keep, *self.coordinates, *self.time, *self.series, *self.past_only}

    def named(self) -> list[str]:
        """Every name that may be a column's."""
        given = [name for role in fields(self) for name in getattr(self, role.name)]
        return given + [part for name in given if "," in name for part in name.split(",")]

    def resolved(self, table: Table) -> "Roles":
        """With the table's own spelling of each name, and no column in two roles."""
        resolved = {role.name: _resolve(getattr(self, role.name), table) for role in fields(self)}
        taken: dict[str, str] = {}
        for role, columns in resolved.items():
            for column in columns:
                other = taken.setdefault(column, role)
                if other != role and {other, role} not in _COMPATIBLE:
                    raise ValueError(
                        f"Column {quote(column)} is given to both {flag(other)} and {flag(role)}."
                    )
        for role in ("weight", "group"):
            if len(resolved[role]) > 1:
                raise ValueError(f"--{role} takes one column.")
        if len(resolved["coordinates"]) not in (0, 2, 3):
            raise ValueError("--coordinates takes two or three columns, as in --coordinates x,y.")
        if len(resolved["target_std"]) not in (0, len(resolved["target"])):
            raise ValueError("Give --target-std one column for each target, in the same order.")
        return replace(self, **resolved)


def flag(role: str) -> str:
    return "--" + role.replace("_", "-")


# The roles that one column may have together.
_COMPATIBLE = (
    *({"keep", other} for other in ("categorical", "time", "coordinates", "series", "past_only")),
    *({"group", other} for other in ("keep", "categorical", "ignore", "time", "series")),
    *({"series", other} for other in ("categorical", "coordinates")),
    {"past_only", "categorical"},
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
    if not (words := _words(name)):
        return False
    return words[-1] in _ID_WORDS or words[0] in ("id", "unnamed") or {*words} <= _ID_NAMES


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


def text_is_id(labels: Counter[str]) -> bool:
    """Whether nearly all labels differ; or half, where there are too many to be categories."""
    overflowed = len(labels) > limits.MAX_CATEGORIES
    return nearly_all_differ(len(labels), labels.total() // (1 + overflowed))


@dataclass
class ColumnPlan:
    """How a table is to be read for training."""

    roles: Roles
    missing: tuple[str, ...]
    classify: bool = False
    numbers_only: bool = False  # for `ClassicELM`
    inputs: dict[str, Reading] = field(default_factory=dict)
    others: dict[str, Reading] = field(default_factory=dict)  # targets, their errors, weight, group
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    n_categories: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # a fitted model's names for the columns
    as_array: bool = False  # that model was fitted on an array
    decimal_comma: bool = False  # in every column that shows a mark

    def reader(self, column: str, advice: str = "") -> ColumnReader:
        reading = self.inputs.get(column) or self.others[column]
        return ColumnReader(column, reading, self.missing, advice)


def plan_reading(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    case_sensitive: bool = False,
    classify: bool = False,
) -> ColumnPlan:
    """Decide each column's part and type."""
    table.require_rows()
    plan = ColumnPlan(roles.resolved(table), options.missing, classify)
    roles = plan.roles
    if classify and len(roles.target) > 1:
        raise ValueError("--classify takes one target. Fit a model for each.")
    unused = {*roles.ignore, *roles.group} - roles.wanted
    non_inputs = {*unused, *roles.target, *roles.weight, *roles.target_std}
    candidates = [column for column in table.columns if column not in non_inputs]
    _check_input_count(table, candidates)
    censored = () if classify else roles.target
    evidence = gather_evidence(table, {*table.columns} - unused, options.missing, censored)
    conventions = Conventions(evidence, table.separator, options)
    for column in roles.target:
        seen = evidence.get(column)
        kind = _class_kind(column, seen) if classify else _numeric_kind(column, seen, "target")
        plan.others[column] = conventions.reading(column, kind)
    plan_other_roles(plan, evidence, conventions, case_sensitive)

    wanted, alone = {*roles.wanted, *roles.categorical}, len(candidates) == 1
    for column in candidates:
        reason = _reason_to_leave_out(column, evidence.get(column), table, column in wanted, alone)
        if not reason:
            kind = _input_kind(column, evidence[column], roles)
            plan.inputs[column] = conventions.reading(column, kind)
        elif column in (*roles.coordinates, *roles.time):
            raise ValueError(f"Column {quote(column)} cannot place the rows: it is {reason}.")
        else:
            plan.left_out[column] = reason

    classes = [column for column in roles.target if plan.others[column].kind == "text"]
    texts = [column for column, reading in plan.inputs.items() if reading.kind == "text"]
    for column, labels in count_labels(table, texts + classes, options.missing).items():
        if column not in wanted and column in plan.inputs and text_is_id(labels):
            del plan.inputs[column]
            plan.left_out[column] = "an ID or free text: nearly every row differs"
            plan.remarks += _why_text(column, evidence[column], "left out")
        else:
            _plan_categories(plan, column, labels, case_sensitive)
    plan.remarks += _remarks(plan, evidence)
    decimals = {reading.decimal for reading in (plan.inputs | plan.others).values()}
    plan.decimal_comma = decimals - {None} == {"comma"}
    if not plan.inputs:
        reasons = "".join(f" {quote(c)} is {why}." for c, why in list(plan.left_out.items())[:5])
        advice = " --keep uses a column all the same." if reasons else ""
        raise ValueError(f"{table.name} has no column left to predict from.{reasons}{advice}")
    return plan


def plan_other_roles(
    plan: ColumnPlan, evidence: dict[str, Evidence], conventions: Conventions, case_sensitive: bool
) -> None:
    """Add the readings of the weights, the targets' known errors and the groups."""
    for role, columns in (("weight", plan.roles.weight), ("target's error", plan.roles.target_std)):
        for column in columns:
            kind = _numeric_kind(column, evidence.get(column), role)
            plan.others[column] = conventions.reading(column, kind)
    for column in plan.roles.group:
        plan.others[column] = Reading("text", spellings=None if case_sensitive else ())


def _check_input_count(table: Table, candidates: list[str]) -> None:
    """Refuse before each column is studied, if the first rows show too many that would be used."""
    if len(candidates) <= MAX_INPUTS:
        return
    head = next(table.chunks()).cells[candidates]
    counts = [[str(row + start) for row in range(head.height)] for start in (0, 1)]
    n_used = 0
    for column, cells in zip(candidates, zip(*head.rows(), strict=True), strict=True):
        filled = [text for cell in cells if (text := str(cell).strip().lower()) not in NUMBER_GAPS]
        is_number = any(text.lstrip("-+.")[:1].isdigit() for text in filled)
        is_quantity = is_number and filled not in counts and not named_like_id(column)
        n_used += is_quantity or 2 * len(set(filled)) < len(filled)
    if n_used > MAX_INPUTS:
        raise ValueError(
            f"{table.name} has {len(candidates):,} columns to learn from, and the limit is "
            f"{MAX_INPUTS:,}. Select the useful ones, or reduce them first, as by PCA."
        )


def _input_kind(column: str, seen: Evidence, roles: Roles) -> Kind:
    if column in roles.categorical or column in {*roles.series} - {*roles.coordinates}:
        return "text"
    kind = column_kind(seen)
    if column in roles.coordinates:
        return "number"
    if kind == "number":
        return "date" if number_is_date(column, seen) else kind
    return "date" if column in roles.time else kind


def _numeric_kind(column: str, seen: Evidence | None, role: str) -> Kind:
    if seen is not None and not seen.filled:
        raise ValueError(f"The {role} column {quote(column)} is empty.")
    kind = "lists" if seen is None else column_kind(seen)
    if seen is None or kind == "date" or (kind == "text" and not count_numbers(seen)):
        held = "dates" if kind == "date" else kind
        hint = " If these are classes, add --classify." * (kind == "text" and role == "target")
        raise ValueError(
            f"The {role} must be a number, but column {quote(column)} holds {held}.{hint}"
        )
    return "boolean" if kind == "boolean" else "number"


def _class_kind(column: str, seen: Evidence | None) -> Kind:
    """Classes are text, so that they come back as they were written; or else plain codes."""
    if seen is None or not seen.filled:
        raise ValueError(f"The target column {quote(column)} holds no classes.")
    if column_kind(seen) == "number" and seen.fractional:
        raise ValueError(
            f"The target column {quote(column)} holds measurements, not classes. Leave out "
            "--classify, or give each class a name or a whole number."
        )
    if seen.native == "boolean":
        return "boolean"
    return "number" if seen.units[""] == seen.filled and not seen.padded else "text"


def _reason_to_leave_out(
    column: str, seen: Evidence | None, table: Table, wanted: bool, only_input: bool
) -> str | None:
    """Why a column is no input, as far as that shows before its labels are counted."""
    if seen is None:
        return "neither numbers, text nor dates"
    if not seen.filled:
        return "empty"
    if wanted:
        return None
    if column in table.unused:
        return table.unused[column]
    if is_stored_index(column):
        return "the stored index of a data frame"
    is_id = number_is_id(column, seen, only_input) if column_kind(seen) == "number" else None
    return is_id or ("without a name" if column in table.unnamed else None)


def _plan_categories(
    plan: ColumnPlan, column: str, labels: Counter[str], case_sensitive: bool
) -> None:
    if len(labels) > limits.MAX_CATEGORIES:
        raise ValueError(
            f"Column {quote(column)} has more than {limits.MAX_CATEGORIES:,} categories. "
            f"Leave it out with --ignore {quote(column)}, or use it as --group."
        )
    categories, spellings = category_spellings(labels, case_sensitive)
    readings = plan.inputs if column in plan.inputs else plan.others
    readings[column] = replace(readings[column], spellings=spellings)
    plan.n_categories[column] = len(categories)
    if merged := [category for category in categories if len(category) > 1]:
        plan.remarks.append(
            f"In {quote(column)}, {listing(merged[0])} are one category. "
            "--case-sensitive keeps such spellings apart."
        )


def _remarks(plan: ColumnPlan, evidence: dict[str, Evidence]) -> Iterator[str]:
    roles = plan.roles
    for column in roles.target:
        yield from remarks_on_cells(column, evidence[column], plan.others[column])
        if plan.others[column].kind == "boolean" and not plan.classify:
            yield (
                f"{quote(column)} is yes or no, and is fitted as 1 or 0. --classify gives "
                "probabilities that stay between them."
            )
    spellings = pl.Series(plan.missing, dtype=pl.String)
    if limits := spellings.filter(spellings.str.contains(numbers.LIMIT)).to_list():
        yield (
            f"{listing(limits)} looks like a detection limit. As a gap in the target it drops just "
            "the extreme rows, which biases the fit. Without --missing they are used as limits."
        )
    for column, reading in plan.inputs.items():
        yield from remarks_on_cells(column, evidence[column], reading)
        if column not in (*roles.categorical, *roles.wanted):
            yield from _remarks_on_kind(column, evidence[column], reading.kind)


def _remarks_on_kind(column: str, seen: Evidence, kind: Kind) -> Iterator[str]:
    name = quote(column)
    if kind == "text" and not seen.native and count_numbers(seen) >= (1 - MOST) * seen.filled:
        odd = seen.word or next((unit for unit in seen.units if unit), "")
        remedy = "If the words mark gaps, name them with --missing."
        if seen.limits:
            remedy = "Replace cells beyond a detection limit with numbers, such as half the limit."
        elif not seen.word or seen.word[0].isdigit():
            remedy = "If it holds measurements, remove what follows the digits."
        yield (
            f"{name} mixes numbers and words such as {quote(odd)}, and is read as categories. "
            + remedy
        )
    elif kind == "text":
        yield from _why_text(column, seen, "read as categories")
    elif kind == "date" and seen.highest < _LONG_DATE and seen.lowest <= seen.highest:
        digits = pl.Series([f"{seen.highest:.15g}"])
        day = dates.from_number(digits).dt.to_string("%F")
        yield (
            f"In {name}, {digits[0]} is read as {day[0]}. If that is wrong, write the dates as in "
            "2024-01-31."
        )
    elif kind == "number" and seen.not_a_date is not None and mostly_digit_dates(column, seen):
        odd = f"{seen.not_a_date:.15g}"
        yield (
            f"{name} looks like dates such as 20240131, but is used as a quantity, because {odd} "
            f"is no date. Correct it, or add --missing={odd} if it marks a gap."
        )
    elif kind == "number" and (named_like_date(column) or looks_like_unix_time(column, seen)):
        yield f"{name} is used as a quantity. If it holds dates, write them as in 2024-01-31."
    elif kind == "number" and looks_like_code(column, seen):
        yield (
            f"{name} is used as a quantity. If it is a code, give it to --categorical, --group "
            "or --ignore."
        )


def _why_text(column: str, seen: Evidence, fate: str) -> Iterator[str]:
    """What is wrong with a text column that was meant as numbers or dates."""
    start = f"{quote(column)} is {fate}, because cells such as {quote(seen.word)}"
    if seen.trailed + count_numbers(seen) > MOST * seen.filled:
        match = re.match(numbers.TRAILED, seen.word)
        trail = quote(match[1].strip()) if match else "something"
        yield f"{start} have {trail} after the number. If it holds measurements, remove that."
    elif seen.datelike > MOST * seen.filled or (seen.word and named_like_date(column)):
        yield f"{start} are not dates or times in a known form. Write those as in 2024-01-31 09:30."
