"""Read a file for a fitted model: columns matched by name, and each read as it was in training.

>>> with open_for_model("new.csv", ModelColumns.of(model), ReadOptions()) as data:  # doctest: +SKIP
...     for rows in data:
...         model.predict_distribution(rows.X)
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader
from elmvar.io.columns.column_types import (
    Conventions,
    column_kind,
    remarks_on_cells,
    remarks_on_codes,
)
from elmvar.io.columns.evidence import gather_evidence
from elmvar.io.columns.notes import Fingerprint, Reading, TableNotes
from elmvar.io.columns.planning import ColumnPlan, Roles, plan_other_roles
from elmvar.io.columns.training import NUMBERS_ONLY, TrainingTable
from elmvar.io.names import count, find_names, hint, is_stored_index, listing, quote, require_name
from elmvar.io.table.chunks import Table, TableChunk
from elmvar.io.table.opening import open_table
from elmvar.io.table.totals import TotalCheck
from elmvar.runtime.progress import report


@dataclass(frozen=True)
class ModelColumns:
    """What a fitted model needs from a table."""

    inputs: dict[str, Reading]
    targets: dict[str, Reading]
    named: bool  # False for a model fitted on an array, whose columns go by position
    numbers_only: bool
    missing: tuple[str, ...]
    fingerprint: Fingerprint | None
    classify: bool = False

    @staticmethod
    def of(model: Any) -> "ModelColumns":
        notes = TableNotes.from_json(model._notes)
        layout, classes = model._layout, getattr(model, "classes_", None)

        def reading(name: str, usual: Reading, **known: Any) -> Reading:
            noted = notes.readings.get(name, usual)
            return replace(noted, duration_unit=layout.duration_unit, **known)

        inputs = {
            name: reading(name, Reading(kind), zone=zone, untyped=index in layout.untyped)
            for index, (name, kind, zone) in enumerate(
                zip(layout.labels, layout.kinds, layout.zones, strict=True)
            )
        }
        target = Reading("number") if classes is None else _class_reading(classes.tolist())
        return ModelColumns(
            inputs=inputs,
            targets={name: reading(name, target) for name in layout.target_names},
            named=layout.names is not None,
            numbers_only=layout.numeric_only,
            missing=notes.missing,
            fingerprint=notes.fingerprint,
            classify=classes is not None,
        )

    def for_model(self, inputs: pl.DataFrame) -> Any:
        """Typed inputs in the form that the model was fitted on."""
        inputs = inputs.cast(pl.Float64) if self.numbers_only else inputs
        return inputs if self.named else inputs.to_numpy()


def _class_reading(classes: list[Any]) -> Reading:
    if isinstance(classes[0], str):
        return Reading("text", spellings=tuple(classes))
    return Reading("boolean" if isinstance(classes[0], bool) else "number")


@dataclass(frozen=True)
class MatchedRows:
    """One chunk of a file."""

    chunk: TableChunk  # the user's own cells
    inputs: pl.DataFrame  # typed, under the model's names and in its order
    targets: pl.DataFrame  # likewise, with nulls; no columns unless they were asked for
    X: Any  # ``inputs``, ready for the model


class Matching:
    """Which of a table's columns are the model's, and how to read them."""

    def __init__(
        self,
        table: Table,
        model: ModelColumns,
        options: ReadOptions,
        targets: Sequence[str] | None = None,
        others: Collection[str] = (),
    ) -> None:
        """``others`` are columns with another part, such as weights."""
        self.table, self.model = table, model
        self.remarks = list(table.remarks)
        self._targets = _match_targets(table, model, targets) if targets is not None else {}
        self.sources = self._match_inputs(others) | self._targets  # the file's column for each name
        missing = (*model.missing, *options.missing)
        needed = {*self.sources.values(), *others}
        censored = () if model.classify else self._targets.values()
        self.evidence = evidence = gather_evidence(table, needed, missing, censored)
        if odd := [column for column in self.sources.values() if column not in evidence]:
            raise ValueError(f"In {table.name}, {listing(odd)} holds no numbers, text or dates.")
        self.conventions = conventions = Conventions(evidence, table.separator, options)
        self.readers: dict[str, ColumnReader] = {}
        for name, trained in (model.inputs | model.targets).items():
            if column := self.sources.get(name):
                seen = evidence[column]
                reading = conventions.reading(column, trained.kind, trained)
                if trained.untyped and column_kind(seen) != trained.kind:
                    reading = trained
                self.readers[name] = ColumnReader(column, reading, missing)
                self.remarks += remarks_on_cells(column, seen, reading, trained)
                if table.n_rows > 1 and not seen.filled and name in model.inputs:
                    self.remarks.append(f"Column {quote(column)} is empty.")
        decimals = {conventions.decimal, *(r.reading.decimal for r in self.readers.values())}
        self.decimal_comma = "comma" in decimals and "point" not in decimals

    def _match_inputs(self, others: Collection[str]) -> dict[str, str]:
        table, names = self.table, list(self.model.inputs)
        taken = {*self._targets.values(), *({*others} - {*names})}
        free = dict.fromkeys(column for column in table.columns if column not in taken)
        # A column that is exactly one input's name cannot also stand in for another's.
        spare = [column for column in free if column not in self.model.inputs]
        unsure = [name for name in names if name not in free]
        matches = {n: n for n in names} | dict(zip(unsure, find_names(unsure, spare), strict=True))
        absent = [name for name, column in matches.items() if column is None]
        if not absent and len(set(matches.values())) == len(matches):
            return {name: str(column) for name, column in matches.items()}
        if not self.model.named:
            free = dict.fromkeys(column for column in free if not is_stored_index(column))
            if len(free) != len(names):
                raise ValueError(
                    f"The model was fitted on {count(len(names), 'unnamed column')}, and "
                    f"{table.name} has {len(free)}. Give just those, in the same order, or call "
                    f"them {listing(names, 3)}."
                )
            self.remarks.append("The model has no column names, so columns go by position.")
            return dict(zip(names, free, strict=True))
        absent = absent or [name for name, column in matches.items() if column != name]
        unused = sorted(dict.fromkeys(spare).keys() - matches.values())
        suggestion = hint(absent[0], unused) if unused else ""
        if not suggestion.startswith("Did"):
            suggestion = f"Its columns are {listing(table.columns)}."
        else:
            suggestion += " Rename it if so."
        noun = "column" if len(absent) == 1 else "columns"
        raise ValueError(
            f"{table.name} lacks the {noun} {listing(absent)}, which the model needs. {suggestion}"
        )


class MatchedTable(Matching):
    """A table whose every needed cell has been read and checked. It yields `MatchedRows`."""

    def __init__(
        self,
        table: Table,
        model: ModelColumns,
        options: ReadOptions,
        targets: Sequence[str] | None = None,
    ) -> None:
        super().__init__(table, model, options, targets)
        self._kept = []
        self._n_censored = done = 0
        totals = {} if model.classify else {n: TotalCheck(c) for n, c in self._targets.items()}
        for chunk in table.chunks():
            typed = self._typed(chunk)
            self._kept.append(table.spool.keep(typed))
            if not done:
                self.remarks += remarks_on_codes(typed)
            for name, check in totals.items():
                check.add(chunk, typed[name])
            done += chunk.cells.height
            report("Checking the cells", done, table.n_rows)
        for check in totals.values():
            self.remarks += check.finish()
        if self._n_censored:
            self.remarks.append(
                f"Left out {count(self._n_censored, 'observed value')} given only as a limit, such "
                "as <2. The rest lack those extremes, so even a sound model will seem biased."
            )

    def _typed(self, chunk: TableChunk) -> pl.DataFrame:
        columns = {}
        for name, reader in self.readers.items():
            if name in self._targets:
                values, side = reader.read_target(chunk, self.model.classify, censored=True)
                columns[name] = values.set(side != 0, None)
                self._n_censored += int((side != 0).sum())
                continue
            values = columns[name] = reader.read(chunk)
            if self.model.numbers_only:
                reader.refuse(chunk, values.is_null(), "is a gap", f"{NUMBERS_ONLY} Fill it in.")
        return pl.DataFrame(columns)

    def __iter__(self) -> Iterator[MatchedRows]:
        kept = self.table.spool.replay(self._kept)
        for chunk, typed in zip(self.table.chunks(), kept, strict=True):
            inputs = typed[list(self.model.inputs)]
            yield MatchedRows(
                chunk, inputs, typed[list(self._targets)], self.model.for_model(inputs)
            )


def _match_targets(table: Table, model: ModelColumns, given: Sequence[str]) -> dict[str, str]:
    names = list(model.targets)
    if given and len(given) != len(names):
        raise ValueError(f"Give --target once for each of the model's targets: {listing(names)}.")
    try:
        columns = [require_name(name, table.columns, table.name) for name in given or names]
    except ValueError as error:
        advice = "" if given else " --target names the column of observed values."
        raise ValueError(f"{error}{advice}") from None
    return dict(zip(names, columns, strict=True))


@contextmanager
def open_for_model(
    source: str | os.PathLike[str],
    model: ModelColumns,
    options: ReadOptions,
    targets: Sequence[str] | None = None,
) -> Iterator[MatchedTable]:
    """Open ``source`` for ``model``.

    ``targets`` asks for the observed values too: the columns that hold them, or none to go by the
    model's own names for them.
    """
    expected = [*model.inputs, *(targets or model.targets)]
    with open_table(source, options, expected) as table:
        table.require_rows()
        yield MatchedTable(table, model, options, targets)


@contextmanager
def open_for_update(
    source: str | os.PathLike[str], model: ModelColumns, roles: Roles, options: ReadOptions
) -> Iterator[TrainingTable]:
    """More training rows for ``model``, whose batches have its names and its readings.

    Of the ``roles``, ``target`` may be empty, and ``weight``, ``group`` and ``target_std`` count.
    """
    with open_table(source, options, [*model.inputs, *model.targets, *roles.named()]) as table:
        table.require_rows()
        targets = _match_targets(table, model, roles.target)
        roles = replace(roles, target=tuple(targets.values())).resolved(table)
        others = (*roles.weight, *roles.group, *roles.target_std)
        matching = Matching(table, model, options, roles.target, others)
        plan = ColumnPlan(roles, (*model.missing, *options.missing), model.classify)
        for name, reader in matching.readers.items():
            (plan.inputs if name in model.inputs else plan.others)[reader.column] = reader.reading
            plan.renamed[reader.column] = name
        plan.remarks, plan.as_array = matching.remarks, not model.named
        plan_other_roles(plan, matching.evidence, matching.conventions, case_sensitive=False)
        rows = TrainingTable(table, plan, model.numbers_only)
        plan.remarks += remarks_on_codes(rows.first_learned)
        yield rows
