"""Read a file for a fitted model: columns matched by name, and each read as it was in training.

>>> with open_for_model("new.csv", ModelColumns.of(model), ReadOptions()) as data:  # doctest: +SKIP
...     for rows in data:
...         model.predict_distribution(rows.X)
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from elmvar.data.sources import Batch
from elmvar.data.suspects import KnownValues
from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader
from elmvar.io.columns.column_types import (
    Conventions,
    column_kind,
    remarks_on_cells,
    remarks_on_codes,
)
from elmvar.io.columns.evidence import gather_evidence
from elmvar.io.columns.notes import ROW_ROLES, Fingerprint, Reading, TableNotes
from elmvar.io.columns.planning import ColumnPlan, Roles, flag, plan_other_roles
from elmvar.io.columns.training import NUMBERS_ONLY, TrainingTable, as_batch, read_outcomes
from elmvar.io.names import count, find_names, hint, is_stored_index, listing, quote, require_name
from elmvar.io.table.chunks import Table, TableChunk
from elmvar.io.table.opening import open_table
from elmvar.io.table.totals import TotalCheck
from elmvar.mapping.points import model_points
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
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in `TableNotes`
    known: KnownValues | None = None  # by which the model tells codes for gaps
    axes: tuple[str, ...] = ()  # the inputs that hold x and y
    crs: str | None = None  # their coordinate system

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
                zip(layout.labels, layout.given_kinds, layout.zones, strict=True)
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
            roles=notes.roles,
            known=model._record.known,
            axes=model._axes,
            crs=model.crs_,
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
    X: Any  # ``inputs``, ready for the model
    batch: Batch  # ``X`` with the targets, their limits and the rows' roles, if they were asked for


class Matching:
    """Which of a table's columns are the model's, and how to read them."""

    def __init__(
        self,
        table: Table,
        model: ModelColumns,
        options: ReadOptions,
        roles: Roles | None = None,
        learning: bool = False,
    ) -> None:
        """``roles`` asks for the targets too. Those that it leaves empty are as in training."""
        table = model_points(table, options, {n: model.inputs[n] for n in model.axes}, model.crs)
        self.table, self.model = table, model
        self.remarks = list(table.remarks)
        self._targets = {}
        if roles and (learning or roles.target or any(find_names(model.targets, table.columns))):
            self._targets = _match_targets(table, model, roles.target)
        elif roles:
            self.remarks.append(
                f"{table.name} has no column {listing(model.targets)}, so only its inputs are "
                "checked. --target names the column of observed values."
            )
        roles = self._match_roles(roles, learning) if roles else Roles(())
        others = (*roles.weight, *roles.group, *roles.target_std)
        self.sources = self._match_inputs(others) | self._targets  # the file's column for each name
        missing = (*model.missing, *options.missing)
        needed = {*self.sources.values(), *others}
        censored = () if model.classify else self._targets.values()
        evidence = gather_evidence(table, needed, missing, censored)
        if odd := [column for column in self.sources.values() if column not in evidence]:
            raise ValueError(f"In {table.name}, {listing(odd)} holds no numbers, text or dates.")
        conventions = Conventions(evidence, table.separator, options)
        self.plan = plan = ColumnPlan(roles, missing, model.classify, as_array=not model.named)
        for name, trained in (model.inputs | model.targets).items():
            if column := self.sources.get(name):
                seen = evidence[column]
                reading = conventions.reading(column, trained.kind, trained)
                if trained.untyped and column_kind(seen) != trained.kind:
                    reading = trained
                (plan.inputs if name in model.inputs else plan.others)[column] = reading
                plan.renamed[column] = name
                self.remarks += remarks_on_cells(column, seen, reading, trained)
                if table.n_rows > 1 and not seen.filled and name in model.inputs:
                    self.remarks.append(f"Column {quote(column)} is empty.")
        decimals = {conventions.decimal, *(r.decimal for r in (plan.inputs | plan.others).values())}
        self.decimal_comma = "comma" in decimals and "point" not in decimals
        self.readers = {c: ColumnReader(c, reading, missing) for c, reading in plan.inputs.items()}
        plan_other_roles(plan, evidence, conventions, case_sensitive=False)

    def _match_roles(self, given: Roles, learning: bool) -> Roles:
        """Rows that were learnt without their weights, errors or groups would spoil the model."""
        table, chosen = self.table, {}
        for role, word in ROW_ROLES.items():
            names, trained = getattr(given, role), self.model.roles.get(role, ())
            if (names == ("none",) and "none" not in table.columns) or (
                role == "target_std" and not self._targets
            ):
                names = ()
            elif trained and not names:
                had = f"{listing(trained)}, the {word} in training"
                if all(find_names(trained, table.columns)):
                    names = trained
                    self.remarks.append(f"Using {had}.")
                elif learning:
                    raise ValueError(
                        f"{table.name} lacks {had}. Add it, name its new column with {flag(role)}, "
                        f"or give {flag(role)} none if these rows have no {word}."
                    )
                else:
                    self.remarks.append(f"{table.name} lacks {had}, so its rows have no {word}.")
            chosen[role] = names
        return Roles(tuple(self._targets.values()), **chosen).resolved(table)

    def _match_inputs(self, others: Collection[str]) -> dict[str, str]:
        table, names = self.table, list(self.model.inputs)
        taken = {*self._targets.values(), *({*others} - {*names})}
        free = dict.fromkeys(column for column in table.columns if column not in taken)
        # A column that is exactly one input's name cannot also stand in for another's.
        spare = [column for column in free if column not in self.model.inputs]
        unsure = [name for name in names if name not in free]
        matches = {n: n for n in names} | dict(zip(unsure, find_names(unsure, spare), strict=True))
        matches |= table.geometry.axes if table.geometry else {}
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
            suggestion += " --raster NAME=FILE.tif reads one from a raster." * bool(table.geometry)
        else:
            suggestion += " Rename it if so."
        noun = "column" if len(absent) == 1 else "columns"
        raise ValueError(
            f"{table.name} lacks the {noun} {listing(absent)}, which the model needs. {suggestion}"
        )


class MatchedTable(Matching):
    """A table whose every needed cell has been read and checked. It yields `MatchedRows`."""

    def __init__(
        self, table: Table, model: ModelColumns, options: ReadOptions, roles: Roles | None = None
    ) -> None:
        super().__init__(table, model, options, roles)
        self._kept, done, table = [], 0, self.table
        totals = [] if model.classify else [(c, TotalCheck(c)) for c in self._targets.values()]
        for chunk in table.chunks():
            typed = self._typed(chunk)
            self._kept.append(table.spool.keep(typed))
            if not done:
                columns = typed[list(self.plan.renamed)]
                self.remarks += remarks_on_codes(columns, model.known)
            for column, check in totals:
                check.add(chunk, typed[column])
            done += chunk.cells.height
            report("Checking the cells", done, table.n_rows)
        for _, check in totals:
            self.remarks += check.finish()

    def _typed(self, chunk: TableChunk) -> pl.DataFrame:
        columns = read_outcomes(chunk, self.plan).to_dict()
        for column, reader in self.readers.items():
            values = columns[column] = reader.read(chunk)
            if self.model.numbers_only:
                reader.refuse(chunk, values.is_null(), "is a gap", f"{NUMBERS_ONLY} Fill it in.")
        return pl.DataFrame(columns)

    def __iter__(self) -> Iterator[MatchedRows]:
        plan, kept = self.plan, self.table.spool.replay(self._kept)
        for chunk, typed in zip(self.table.chunks(), kept, strict=True):
            inputs = typed[list(plan.inputs)].rename(plan.renamed, strict=False)
            batch = as_batch(self.model.for_model(inputs), typed, plan, not plan.classify)
            yield MatchedRows(chunk, inputs, batch.X, batch)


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
    targets: Roles | Sequence[str] | None = None,
) -> Iterator[MatchedTable]:
    """Open ``source`` for ``model``.

    ``targets`` asks for the observed values too: the columns that hold them, or none to go by the
    model's own names for them. `Roles` can also name weights, groups and known errors.
    """
    roles = Roles((*targets,)) if isinstance(targets, Sequence) else targets
    expected = [*model.inputs, *model.targets, *(roles.named() if roles else ())]
    with open_table(source, options, expected) as table:
        table.require_rows()
        yield MatchedTable(table, model, options, roles)


@contextmanager
def open_for_update(
    source: str | os.PathLike[str], model: ModelColumns, roles: Roles, options: ReadOptions
) -> Iterator[TrainingTable]:
    """More training rows for ``model``, whose batches have its names and its readings.

    Of the ``roles``, ``target`` may be empty, and ``weight``, ``group`` and ``target_std`` count.
    """
    with open_table(source, options, [*model.inputs, *model.targets, *roles.named()]) as table:
        table.require_rows()
        matching = Matching(table, model, options, roles, learning=True)
        plan = replace(matching.plan, remarks=matching.remarks)
        yield TrainingTable(matching.table, plan, model.numbers_only)
