"""Turn a table into training rows, and keep an account of what was understood."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from elmvar.data.batches import Batch
from elmvar.data.kinds import Kind
from elmvar.io.categories import needing_record, spellings_by_category
from elmvar.io.evidence import Evidence, Labels, count_labels, gather_evidence
from elmvar.io.fingerprint import Fingerprint
from elmvar.io.names import count, listing, quote
from elmvar.io.notes import Reading, TableNotes
from elmvar.io.options import ReadOptions
from elmvar.io.readings import ColumnReader
from elmvar.io.roles import (
    Roles,
    check_categories,
    looks_like_code,
    number_is_date,
    number_is_id,
    text_is_id,
)
from elmvar.io.sniffing import Conventions, column_kind, count_numbers
from elmvar.io.spool import Place
from elmvar.io.summaries import TotalCheck
from elmvar.io.table import Chunk, Table
from elmvar.progress import report

NUMBERS_ONLY = "ClassicELM takes only numbers, without gaps."


@dataclass
class Plan:
    """How a table is to be read for training."""

    roles: Roles
    missing: tuple[str, ...]
    inputs: dict[str, Reading] = field(default_factory=dict)
    others: dict[str, Reading] = field(default_factory=dict)  # targets, weight and group
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    n_categories: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def plan_reading(
    table: Table, roles: Roles, options: ReadOptions, case_sensitive: bool = False
) -> Plan:
    """Decide each column's part and type."""
    table.require_rows()
    plan = Plan(roles.resolved(table), options.missing)
    roles = plan.roles
    unused = {*roles.ignore, *roles.group} - {*roles.keep}
    evidence = gather_evidence(table, {*table.columns} - unused, options.missing)
    conventions = Conventions(evidence, table.separator, options)

    for column in (*roles.target, *roles.weight):
        _check_numeric(
            column, evidence.get(column), "target" if column in roles.target else "weight"
        )
        kind: Kind = "boolean" if column_kind(evidence[column]) == "boolean" else "number"
        plan.others[column] = conventions.reading(column, kind)
    for column in roles.group:
        plan.others[column] = Reading("text", spellings=None if case_sensitive else ())

    wanted = {*roles.keep, *roles.categorical}
    spoken_for = {*plan.others, *roles.ignore} - set(roles.keep)
    candidates = [column for column in table.columns if column not in spoken_for]
    for column in candidates:
        seen = evidence.get(column)
        if reason := _useless(column, seen, table, column in wanted, len(candidates) == 1):
            plan.left_out[column] = reason
        else:
            kind = "text" if column in roles.categorical else _input_kind(column, evidence[column])
            plan.inputs[column] = conventions.reading(column, kind)

    texts = [column for column, reading in plan.inputs.items() if reading.kind == "text"]
    for column, labels in count_labels(table, texts, options.missing).items():
        if column not in wanted and text_is_id(labels):
            del plan.inputs[column]
            plan.left_out[column] = "an ID or free text: nearly every row differs"
        else:
            _plan_categories(plan, column, labels, case_sensitive)
    _remark_on_doubtful_types(plan, evidence)
    if not plan.inputs:
        reasons = "".join(f" {quote(c)} is {why}." for c, why in list(plan.left_out.items())[:5])
        advice = " --keep uses a column all the same." if reasons else ""
        raise ValueError(f"{table.name} has no column left to predict from.{reasons}{advice}")
    return plan


def _input_kind(column: str, seen: Evidence) -> Kind:
    kind = column_kind(seen)
    return "date" if kind == "number" and number_is_date(column, seen) else kind


def _check_numeric(column: str, seen: Evidence | None, role: str) -> None:
    if seen is not None and not seen.filled:
        raise ValueError(f"The {role} column {quote(column)} is empty.")
    kind = "lists" if seen is None else column_kind(seen)
    if seen is None or kind == "date" or (kind == "text" and not count_numbers(seen)):
        held = "dates" if kind == "date" else kind
        raise ValueError(f"The {role} must be a number, but column {quote(column)} holds {held}.")


def _useless(
    column: str, seen: Evidence | None, table: Table, wanted: bool, only_input: bool
) -> str | None:
    """Why nothing should be learned from a column, short of counting its labels."""
    if seen is None:
        return "neither numbers, text nor dates"
    if not seen.filled:
        return "empty"
    if wanted:
        return None
    is_id = number_is_id(column, seen, only_input) if column_kind(seen) == "number" else None
    return is_id or ("without a name" if column in table.unnamed else None)


def _plan_categories(plan: Plan, column: str, labels: Labels, case_sensitive: bool) -> None:
    check_categories(column, labels)
    categories = spellings_by_category(labels.counts, case_sensitive)
    spellings = needing_record(category[0] for category in categories)
    plan.inputs[column] = replace(plan.inputs[column], spellings=spellings)
    plan.n_categories[column] = len(categories)
    if merged := [category for category in categories if len(category) > 1]:
        plan.remarks.append(
            f"In {quote(column)}, {listing(merged[0], 3)} are one category. "
            "--case-sensitive keeps such spellings apart."
        )


def _remark_on_doubtful_types(plan: Plan, evidence: dict[str, Evidence]) -> None:
    for column, reading in plan.inputs.items():
        seen = evidence[column]
        if column in (*plan.roles.categorical, *plan.roles.keep):
            continue
        if reading.kind == "text" and not seen.native and 5 * count_numbers(seen) >= seen.filled:
            plan.remarks.append(
                f"{quote(column)} mixes numbers and words, and is read as categories. "
                "If the words mark gaps, name them with --missing."
            )
        if reading.kind == "number" and looks_like_code(column, seen):
            plan.remarks.append(
                f"{quote(column)} is used as a quantity. If it is a code, give it to "
                "--categorical, --group or --ignore."
            )


class TrainingRows:
    """The typed rows that have a target. Every cell is checked before the fit starts."""

    def __init__(self, table: Table, plan: Plan, numbers_only: bool = False) -> None:
        self.plan, self._numbers_only = plan, numbers_only
        self.n_rows = self.n_skipped = 0
        self.gaps: Counter[str] = Counter()
        self.date_spans: dict[str, pl.Series] = {}  # the first and the last
        self._kept: list[Place] = []
        self._spool = table.spool
        self._fingerprint = Fingerprint()
        self._totals = {column: TotalCheck(column) for column in plan.roles.target}
        if numbers_only:
            _check_numbers_only(plan)
        for chunk in table.chunks():
            rows = self._typed(chunk)
            if rows.height:
                self._kept.append(table.spool.keep(rows))
                learned = rows[[*plan.inputs, *plan.roles.target]]
                self._fingerprint = self._fingerprint.adding(learned)
                self.gaps.update(rows.null_count().row(0, named=True))
                self._widen_date_spans(rows)
            self.n_rows += rows.height
            self.n_skipped += chunk.cells.height - rows.height
            report("Checking the cells", self.n_rows + self.n_skipped, table.n_rows)
        for check in self._totals.values():
            plan.remarks += check.finish()
        if self.n_rows < 2:
            targets = listing(plan.roles.target)
            raise ValueError(
                f"{table.name} has {count(self.n_rows, 'row')} with a value for {targets}, "
                "which is too few to learn from."
            )

    def _widen_date_spans(self, rows: pl.DataFrame) -> None:
        for column in rows.select(pl.col(pl.Datetime)):
            times = pl.concat([self.date_spans.get(column.name, column.clear()), column])
            self.date_spans[column.name] = pl.concat([times.bottom_k(1), times.top_k(1)])

    def _typed(self, chunk: Chunk) -> pl.DataFrame:
        plan = self.plan
        readers = {c: ColumnReader(c, r, plan.missing) for c, r in plan.others.items()}
        targets = pl.DataFrame([readers[c].read(chunk).cast(pl.Float64) for c in plan.roles.target])
        for column, check in self._totals.items():
            check.add(chunk, targets[column])
        complete = targets.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        chunk, columns = chunk.filter(complete), {s.name: s for s in targets.filter(complete)}
        for column in (*plan.roles.weight, *plan.roles.group):
            reader = readers[column]
            values = columns[column] = reader.read(chunk)
            role = "weight" if column in plan.roles.weight else "group"
            reader.refuse(chunk, values.is_null(), "is a gap", f"Every row needs a {role}.")
            if role == "weight":
                values = columns[column] = values.cast(pl.Float64)
                reader.refuse(chunk, values < 0, "is negative", "A weight is a count of rows.")
        for column, reading in plan.inputs.items():
            advice = " A column of codes goes to --categorical, or to --ignore."
            reader = ColumnReader(column, reading, plan.missing, advice)
            values = columns[column] = reader.read(chunk)
            if self._numbers_only:
                advice = f"{NUMBERS_ONLY} Fill it in, or leave out --classic."
                reader.refuse(chunk, values.is_null(), "is a gap", advice)
        return pl.DataFrame(columns)

    def batches(self) -> Iterator[Batch]:
        return map(self._batch, self._spool.replay(self._kept))

    def all_at_once(self) -> Batch:
        return self._batch(pl.concat(self._spool.replay(self._kept)))

    def _batch(self, rows: pl.DataFrame) -> Batch:
        roles = self.plan.roles
        inputs = rows[list(self.plan.inputs)]
        return Batch(
            inputs.cast(pl.Float64) if self._numbers_only else inputs,
            rows[list(roles.target)] if len(roles.target) > 1 else rows[roles.target[0]],
            rows[roles.weight[0]] if roles.weight else None,
            rows[roles.group[0]] if roles.group else None,
        )

    def notes(self) -> TableNotes:
        plan = self.plan
        readings = plan.inputs | {column: plan.others[column] for column in plan.roles.target}
        return TableNotes(readings, plan.missing, self._fingerprint)


def _check_numbers_only(plan: Plan) -> None:
    odd = [column for column, reading in plan.inputs.items() if reading.kind in ("text", "date")]
    if odd:
        raise ValueError(
            f"{NUMBERS_ONLY} Leave out --classic, or give --ignore the columns of text or "
            f"dates: {listing(odd)}."
        )
