"""Turn a table into training rows, and keep an account of what was understood."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from elmvar.data.sources import Batch
from elmvar.io.columns.cells import ColumnReader
from elmvar.io.columns.notes import Fingerprint, TableNotes, can_be_told_apart
from elmvar.io.columns.planning import ColumnPlan
from elmvar.io.names import count, listing
from elmvar.io.table.chunks import Place, Table, TableChunk, take_rows
from elmvar.io.table.totals import TotalCheck
from elmvar.runtime.progress import report

NUMBERS_ONLY = "ClassicELM takes only numbers, without gaps."

# No heading holds a NUL, so these never clash with a column's name.
_POSITION, _SIDE, _GROUP = "\0position", "\0side of ", "\0group"


class TrainingTable:
    """The typed rows that have a target. Every cell is checked before the fit starts."""

    def __init__(self, table: Table, plan: ColumnPlan, numbers_only: bool = False) -> None:
        self.table, self.plan, self._numbers_only = table, plan, numbers_only
        self.n_rows = self.n_skipped = 0
        self.gaps: Counter[str] = Counter()
        self.censored: Counter[tuple[str, int]] = Counter()  # by target and side
        self.date_spans: dict[str, pl.Series] = {}  # the first and the last
        self._kept: list[Place] = []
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
        plan, roles = self.plan, self.plan.roles
        readers = {c: ColumnReader(c, r, plan.missing) for c, r in plan.others.items()}
        first = self.n_rows + self.n_skipped
        columns = {_POSITION: pl.int_range(first, first + chunk.cells.height, eager=True)}
        for column in roles.target:
            columns[column], columns[_SIDE + column] = readers[column].read_target(
                chunk, plan.classify, censored=not self._numbers_only
            )
        for column, check in self._totals.items():
            check.add(chunk, columns[column])
        rows = pl.DataFrame(columns)
        complete = rows.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        chunk, columns = chunk.filter(complete), rows.filter(complete).to_dict()
        for column in roles.target:
            sides = columns[_SIDE + column]
            self.censored += {(column, side): int((sides == side).sum()) for side in (-1, 1)}
        for column in roles.group:
            columns[_GROUP] = _read_filled(readers[column], chunk, "a group")
        for column in (*roles.weight, *roles.target_std):
            what = "a weight" if column in roles.weight else "a known error, or 0"
            values = columns[column] = _read_filled(readers[column], chunk, what).cast(pl.Float64)
            readers[column].refuse(chunk, values < 0, "is negative", f"Give {what}, not below 0.")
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

    def all_at_once(self) -> Batch:
        return self._batch(pl.concat(self.table.spool.replay(self._kept)))

    def _batch(self, rows: pl.DataFrame) -> Batch:
        plan, roles = self.plan, self.plan.roles

        def pick(columns: Sequence[str]) -> Any:
            picked = rows[list(columns)].rename(plan.renamed, strict=False)
            return picked if len(columns) > 1 else picked.to_series() if columns else None

        inputs = rows[list(plan.inputs)].rename(plan.renamed, strict=False)
        inputs = inputs.cast(pl.Float64) if self._numbers_only else inputs
        return Batch(
            inputs.to_numpy() if plan.as_array else inputs,
            pick(roles.target),
            pick(roles.weight),
            rows.get_column(_GROUP, default=None),
            pick(roles.target_std),
            pick([_SIDE + column for column in roles.target if self.censored]),
        )

    def cells_at(self, positions: Any) -> Iterator[pl.DataFrame]:
        """The file's cells for these of the training rows, whose ``positions`` ascend."""
        chosen = take_rows(self.table.spool.replay(self._kept), positions)
        return self.table.rows_at(pl.concat(rows[_POSITION] for rows in chosen).to_numpy())

    def notes(self) -> TableNotes:
        plan = self.plan
        readings = plan.inputs | {column: plan.others[column] for column in plan.roles.target}
        fingerprint = self._fingerprint if can_be_told_apart(self.first_learned) else None
        return TableNotes(readings, plan.missing, fingerprint)


def _read_filled(reader: ColumnReader, chunk: TableChunk, what: str) -> pl.Series:
    values = reader.read(chunk)
    reader.refuse(chunk, values.is_null(), "is a gap", f"Every row needs {what}.")
    return values


def _check_numbers_only(plan: ColumnPlan) -> None:
    odd = [column for column, reading in plan.inputs.items() if reading.kind in ("text", "date")]
    if odd:
        raise ValueError(
            f"{NUMBERS_ONLY} Leave out --classic, or give --ignore the columns of text or "
            f"dates: {listing(odd)}."
        )
