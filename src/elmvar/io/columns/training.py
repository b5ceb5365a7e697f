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

_NUMBERS_ONLY = "ClassicELM takes only numbers, without gaps."

# No heading holds a NUL, so these never clash with a column's name.
_POSITION, _LINE, _SIDE, _GROUP = "\0position", "\0line", "\0side of ", "\0group"


class TrainingTable:
    """The typed rows that have a target. Every cell is checked before the fit starts."""

    def __init__(self, table: Table, plan: ColumnPlan) -> None:
        self.table, self.plan = table, plan
        self.n_rows = self.n_skipped = 0
        self.gaps: Counter[str] = Counter()
        self.censored: Counter[tuple[str, int]] = Counter()  # by target and side
        self.date_spans: dict[str, pl.Series] = {}  # the first and the last
        self._kept: list[Place] = []
        self._sources: list[str] = []  # of each frame that is kept
        self._fingerprint: Fingerprint | None = None
        odd = [name for name, reading in plan.inputs.items() if reading.kind in ("text", "date")]
        if plan.numbers_only and odd:
            raise ValueError(
                f"{_NUMBERS_ONLY} Leave out --classic, or give --ignore the columns of text or "
                f"dates: {listing(odd)}."
            )
        # ClassicELM fits all its targets on the same rows.
        usable = pl.all_horizontal if plan.numbers_only else pl.any_horizontal
        for chunk, rows in checked_outcomes(table, plan, exact_only=plan.numbers_only):
            kept = rows.select(usable(pl.col(plan.roles.target).is_not_null())).to_series()
            rows = rows.with_row_index(_POSITION, self.n_rows + self.n_skipped)
            self.n_skipped += rows.height - int(kept.sum())
            if kept.any():
                self._add(chunk.filter(kept), rows.filter(kept))
        if self.n_rows < (1 if plan.renamed else 2):
            raise ValueError(
                f"{table.name} has {count(self.n_rows, 'row')} with a value for "
                f"{listing(plan.roles.target)}, which is too few to learn from."
            )

    def _add(self, chunk: TableChunk, outcomes: pl.DataFrame) -> None:
        plan, advice = self.plan, " A column of codes goes to --categorical, or to --ignore."
        inputs = read_inputs(chunk, plan, advice, "Fill it in, or leave out --classic.")
        rows = outcomes.with_columns(*inputs, chunk.lines.alias(_LINE))
        learned = rows[[*plan.inputs, *plan.roles.target]]
        if not self._kept and can_be_told_apart(learned):
            self._fingerprint = Fingerprint()
        self._fingerprint = self._fingerprint and self._fingerprint.adding(learned)
        self._kept.append(self.table.spool.keep(rows))
        self._sources.append(chunk.source)
        self.n_rows += rows.height
        self.gaps.update(rows.null_count().row(0, named=True))
        for target in plan.roles.target:
            sides = rows[_SIDE + target]
            self.censored += {(target, side): int((sides == side).sum()) for side in (-1, 1)}
        for column in rows.select(pl.col(pl.Datetime)):
            times = pl.concat([self.date_spans.get(column.name, column.clear()), column])
            self.date_spans[column.name] = pl.concat([times.bottom_k(1), times.top_k(1)])

    def batches(self) -> Iterator[Batch]:
        return (as_batch(rows, self.plan, bool(self.censored)) for rows in self._frames())

    def all_at_once(self, positions: Any = None) -> Batch:
        """All the rows, or those at the ascending ``positions``."""
        return as_batch(pl.concat(self._frames(positions)), self.plan, bool(self.censored))

    def _frames(self, positions: Any = None) -> Iterator[pl.DataFrame]:
        frames = self.table.spool.replay(self._kept)
        return frames if positions is None else take_rows(frames, positions)

    def with_lines(self, message: str) -> str:
        """An estimator's message, with the file's lines for the rows that it counts from 0."""

        def places(match: re.Match[str]) -> str:
            positions = np.sort([int(position) for position in match[1].split(", ")])
            lines: dict[str, list[str]] = {}
            for source, rows in zip(self._sources, self._frames(positions), strict=True):
                lines.setdefault(source, []).extend(map(str, rows[_LINE]))
            named = (f"{s}{'s' * (len(at) > 1)} {', '.join(at)}" for s, at in lines.items() if at)
            return "; ".join(named) + match[2]

        return re.sub(r"rows? (\d+(?:, \d+)*)((?: and more)?) \(counted from 0\)", places, message)

    def cells_at(self, positions: Any) -> Iterator[pl.DataFrame]:
        """The file's cells for these of the training rows, whose ``positions`` ascend."""
        in_file = pl.concat(rows[_POSITION] for rows in self._frames(positions))
        return self.table.rows_at(in_file.cast(pl.Int64).to_numpy())

    def notes(self) -> TableNotes:
        plan = self.plan
        readings = plan.inputs | {column: plan.others[column] for column in plan.roles.target}
        roles = {role: columns for role in ROW_ROLES if (columns := getattr(plan.roles, role))}
        return TableNotes(readings, plan.missing, self._fingerprint, roles)


def read_inputs(
    chunk: TableChunk, plan: ColumnPlan, on_misfit: str, on_gap: str
) -> list[pl.Series]:
    """The two texts are advice, which ends the message about a bad cell."""
    columns = [plan.reader(column, on_misfit).read(chunk) for column in plan.inputs]
    for values in columns if plan.numbers_only else ():
        advice = f"{_NUMBERS_ONLY} {on_gap}"
        plan.reader(values.name).refuse(chunk, values.is_null(), "is a gap", advice)
    return columns


def checked_outcomes(
    table: Table, plan: ColumnPlan, exact_only: bool = False
) -> Iterator[tuple[TableChunk, pl.DataFrame]]:
    """Each chunk with its `_outcomes`. At the end, the targets are checked for a row of totals."""
    totals, done = {} if plan.classify else {c: TotalCheck(c) for c in plan.roles.target}, 0
    for chunk in table.chunks():
        outcomes = _outcomes(chunk, plan, exact_only)
        for column, check in totals.items():
            check.add(chunk, outcomes[column])
        yield chunk, outcomes
        report("Checking the cells", done := done + chunk.cells.height, table.n_rows)
    plan.remarks += [remark for check in totals.values() for remark in check.finish()]


def _outcomes(chunk: TableChunk, plan: ColumnPlan, exact_only: bool) -> pl.DataFrame:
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


def as_batch(rows: pl.DataFrame, plan: ColumnPlan, censored: bool) -> Batch:
    """The estimators' arguments, from the columns of `read_inputs` and `checked_outcomes`."""

    def pick(columns: Sequence[str]) -> Any:
        picked = rows[list(columns)].rename(plan.renamed, strict=False)
        return picked if len(columns) > 1 else picked.to_series() if columns else None

    inputs = rows[list(plan.inputs)].rename(plan.renamed, strict=False)
    inputs = inputs.cast(pl.Float64) if plan.numbers_only else inputs
    X, roles = inputs.to_numpy() if plan.as_array else inputs, plan.roles
    groups = rows.get_column(_GROUP, default=None)
    sides = pick([_SIDE + column for column in roles.target if censored])
    return Batch(X, pick(roles.target), pick(roles.weight), groups, pick(roles.target_std), sides)
