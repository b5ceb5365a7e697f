"""Turn a table into training rows, and keep an account of what was understood."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from elmvar.data.sources import Batch
from elmvar.io.columns.cells import ColumnReader
from elmvar.io.columns.notes import ROW_ROLES, Fingerprint, TableNotes, can_be_told_apart
from elmvar.io.columns.planning import ColumnPlan
from elmvar.io.names import count, listing
from elmvar.io.table.chunks import Place, Table, TableChunk, take_rows
from elmvar.io.table.totals import TotalCheck
from elmvar.runtime.progress import report

NUMBERS_ONLY = "ClassicELM takes only numbers, without gaps."

# No heading holds a NUL, so these never clash with a column's name.
_POSITION, _LINE, _SIDE, _GROUP = "\0position", "\0line", "\0side of ", "\0group"


class TrainingTable:
    """The typed rows that have a target. Every cell is checked before the fit starts."""

    def __init__(self, table: Table, plan: ColumnPlan, numbers_only: bool = False) -> None:
        self.table, self.plan, self._numbers_only = table, plan, numbers_only
        self.n_rows = self.n_skipped = 0
        self.gaps: Counter[str] = Counter()
        self.censored: Counter[tuple[str, int]] = Counter()  # by target and side
        self.date_spans: dict[str, pl.Series] = {}  # the first and the last
        self._kept: list[Place] = []
        self._sources: list[str] = []  # of each frame that is kept
        self._fingerprint = Fingerprint()
        self._totals = {} if plan.classify else {c: TotalCheck(c) for c in plan.roles.target}
        if numbers_only:
            _check_numbers_only(plan)
        for chunk in table.chunks():
            rows = self._typed(chunk)
            if rows.height:
                learned = rows[[*plan.inputs, *plan.roles.target]]
                if not self._kept:
                    self.first_learned = learned  # the inputs and targets of the first chunk
                self._kept.append(table.spool.keep(rows))
                self._sources.append(chunk.source)
                self._fingerprint = self._fingerprint.adding(learned)
                self.gaps.update(rows.null_count().row(0, named=True))
                self._widen_date_spans(rows)
            self.n_rows += rows.height
            self.n_skipped += chunk.cells.height - rows.height
            report("Checking the cells", self.n_rows + self.n_skipped, table.n_rows)
        for check in self._totals.values():
            plan.remarks += check.finish()
        if self.n_rows < (1 if plan.renamed else 2):
            targets = listing(plan.roles.target)
            raise ValueError(
                f"{table.name} has {count(self.n_rows, 'row')} with a value for {targets}, "
                "which is too few to learn from."
            )

    def _widen_date_spans(self, rows: pl.DataFrame) -> None:
        for column in rows.select(pl.col(pl.Datetime)):
            times = pl.concat([self.date_spans.get(column.name, column.clear()), column])
            self.date_spans[column.name] = pl.concat([times.bottom_k(1), times.top_k(1)])

    def _typed(self, chunk: TableChunk) -> pl.DataFrame:
        plan, first = self.plan, self.n_rows + self.n_skipped
        rows = read_outcomes(chunk, plan, self._numbers_only)
        for column, check in self._totals.items():
            check.add(chunk, rows[column])
        # ClassicELM fits all its targets on the same rows.
        usable = pl.all_horizontal if self._numbers_only else pl.any_horizontal
        kept = rows.select(usable(pl.col(plan.roles.target).is_not_null())).to_series()
        rows = rows.with_columns(pl.int_range(first, first + rows.height).alias(_POSITION))
        chunk, columns = chunk.filter(kept), rows.filter(kept).to_dict()
        columns[_LINE] = chunk.lines
        for column in plan.roles.target:
            sides = columns[_SIDE + column]
            self.censored += {(column, side): int((sides == side).sum()) for side in (-1, 1)}
        for column, reading in plan.inputs.items():
            advice = " A column of codes goes to --categorical, or to --ignore."
            reader = ColumnReader(column, reading, plan.missing, advice)
            values = columns[column] = reader.read(chunk)
            if self._numbers_only:
                advice = f"{NUMBERS_ONLY} Fill it in, or leave out --classic."
                reader.refuse(chunk, values.is_null(), "is a gap", advice)
        return pl.DataFrame(columns)

    def batches(self) -> Iterator[Batch]:
        return map(self._batch, self.table.spool.replay(self._kept))

    def all_at_once(self, positions: Any = None) -> Batch:
        """All the rows, or those at the ascending ``positions``."""
        frames = self.table.spool.replay(self._kept)
        return self._batch(pl.concat(frames if positions is None else take_rows(frames, positions)))

    def _batch(self, rows: pl.DataFrame) -> Batch:
        inputs = rows[list(self.plan.inputs)].rename(self.plan.renamed, strict=False)
        inputs = inputs.cast(pl.Float64) if self._numbers_only else inputs
        X = inputs.to_numpy() if self.plan.as_array else inputs
        return as_batch(X, rows, self.plan, bool(self.censored))

    def with_lines(self, message: str) -> str:
        """An estimator's message, with the file's lines for the rows that it counts from 0."""

        def places(match: re.Match[str]) -> str:
            positions = np.sort([int(position) for position in match[1].split(", ")])
            lines: dict[str, list[str]] = {}
            chosen = take_rows(self.table.spool.replay(self._kept), positions)
            for source, rows in zip(self._sources, chosen, strict=True):
                lines.setdefault(source, []).extend(map(str, rows[_LINE]))
            named = (f"{s}{'s' * (len(at) > 1)} {', '.join(at)}" for s, at in lines.items() if at)
            return "; ".join(named) + match[2]

        return re.sub(r"rows? (\d+(?:, \d+)*)((?: and more)?) \(counted from 0\)", places, message)

    def cells_at(self, positions: Any) -> Iterator[pl.DataFrame]:
        """The file's cells for these of the training rows, whose ``positions`` ascend."""
        chosen = take_rows(self.table.spool.replay(self._kept), positions)
        return self.table.rows_at(pl.concat(rows[_POSITION] for rows in chosen).to_numpy())

    def notes(self) -> TableNotes:
        plan = self.plan
        readings = plan.inputs | {column: plan.others[column] for column in plan.roles.target}
        fingerprint = self._fingerprint if can_be_told_apart(self.first_learned) else None
        roles = {role: columns for role in ROW_ROLES if (columns := getattr(plan.roles, role))}
        return TableNotes(readings, plan.missing, fingerprint, roles)


def read_outcomes(chunk: TableChunk, plan: ColumnPlan, exact_only: bool = False) -> pl.DataFrame:
    """The targets, the sides of their limits, and the columns that say how each row counts.

    Those may be blank only beside a blank target.
    """
    roles, columns = plan.roles, {}
    readers = {c: ColumnReader(c, reading, plan.missing) for c, reading in plan.others.items()}
    for column in roles.target:
        columns[column], columns[_SIDE + column] = readers[column].read_target(
            chunk, plan.classify, censored=not exact_only
        )

    def filled(column: str, targets: Sequence[str], what: str) -> pl.Series:
        values = readers[column].read(chunk)
        for target in targets:
            lacking = values.is_null() & columns[target].is_not_null()
            readers[column].refuse(chunk, lacking, "is a gap", f"Every row needs {what}.")
        return values

    for column in roles.group:
        columns[_GROUP] = filled(column, roles.target, "a group")
    amounts = [(column, roles.target, "a weight") for column in roles.weight]
    for column, target in zip(roles.target_std, roles.target, strict=False):
        amounts.append((column, (target,), "a known error, or 0"))
    for column, targets, what in amounts:
        values = columns[column] = filled(column, targets, what).cast(pl.Float64).fill_null(0)
        readers[column].refuse(chunk, values < 0, "is negative", f"Give {what}, not below 0.")
    return pl.DataFrame(columns)


def as_batch(X: Any, outcomes: pl.DataFrame, plan: ColumnPlan, censored: bool = True) -> Batch:
    """The estimators' arguments, from the inputs and the columns of `read_outcomes`."""

    def pick(columns: Sequence[str]) -> Any:
        picked = outcomes[list(columns)].rename(plan.renamed, strict=False)
        return picked if len(columns) > 1 else picked.to_series() if columns else None

    roles, groups = plan.roles, outcomes.get_column(_GROUP, default=None)
    sides = pick([_SIDE + column for column in roles.target if censored])
    return Batch(X, pick(roles.target), pick(roles.weight), groups, pick(roles.target_std), sides)


def _check_numbers_only(plan: ColumnPlan) -> None:
    odd = [column for column, reading in plan.inputs.items() if reading.kind in ("text", "date")]
    if odd:
        raise ValueError(
            f"{NUMBERS_ONLY} Leave out --classic, or give --ignore the columns of text or "
            f"dates: {listing(odd)}."
        )
