"""Read a file for a fitted model: columns matched by name, and each read as it was in training."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from elmvar.data.sources import Batch
from elmvar.data.suspects import KnownValues
from elmvar.io import ReadOptions
from elmvar.io.columns.column_types import (
    Conventions,
    column_kind,
    remarks_on_cells,
    remarks_on_codes,
)
from elmvar.io.columns.evidence import gather_evidence
from elmvar.io.columns.notes import ROW_ROLES, Fingerprint, Reading, TableNotes
from elmvar.io.columns.planning import ColumnPlan, Roles, flag, plan_other_roles
from elmvar.io.columns.training import TrainingTable, as_batch, checked_outcomes, read_inputs
from elmvar.io.names import count, find_names, hint, is_stored_index, listing, quote, require_name
from elmvar.io.table.chunks import Place, Table, TableChunk
from elmvar.io.table.opening import open_table
from elmvar.mapping.points import model_points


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


class MatchedTable:
    """A table whose every needed cell has been read and checked. It yields `MatchedRows`."""

    def __init__(
        self, table: Table, model: ModelColumns, options: ReadOptions, roles: Roles | None = None
    ) -> None:
        """``roles`` asks for the targets too. Those that it leaves empty are as in training."""
        self.table, self.plan = table, plan = _plan(table, model, options, roles, learning=False)
        self.remarks, self.decimal_comma = plan.remarks, plan.decimal_comma
        self._kept: list[Place] = []
        for chunk, outcomes in checked_outcomes(table, plan):
            inputs = read_inputs(chunk, plan, "", "Fill it in.")
            typed = pl.DataFrame(outcomes.to_dict() | {values.name: values for values in inputs})
            if not self._kept:
                plan.remarks += remarks_on_codes(typed[list(plan.renamed)], model.known)
            self._kept.append(table.spool.keep(typed))

    def __iter__(self) -> Iterator[MatchedRows]:
        plan, kept = self.plan, self.table.spool.replay(self._kept)
        for chunk, typed in zip(self.table.chunks(), kept, strict=True):
            inputs = typed[list(plan.inputs)].rename(plan.renamed, strict=False)
            batch = as_batch(typed, plan, not plan.classify)
            yield MatchedRows(chunk, inputs, batch.X, batch)


def _plan(
    table: Table, model: ModelColumns, options: ReadOptions, roles: Roles | None, learning: bool
) -> tuple[Table, ColumnPlan]:
    """The table with any points as the model's coordinates, and the plan for reading it."""
    table = model_points(table, options, {n: model.inputs[n] for n in model.axes}, model.crs)
    remarks, targets = list(table.remarks), {}
    if roles and (learning or roles.target or any(find_names(model.targets, table.columns))):
        targets = _match_targets(table, model, roles.target)
    elif roles:
        remarks.append(
            f"{table.name} has no column {listing(model.targets)}, so only its inputs are "
            "checked. --target names the column of observed values."
        )
    given = roles and replace(roles, target=(*targets.values(),))
    roles = _match_roles(table, model, given, learning, remarks) if given else Roles(())
    others = {*roles.weight, *roles.group, *roles.target_std}
    taken = {*roles.target, *(others - {*model.inputs})}
    sources = _match_inputs(table, model, taken, remarks) | targets  # the column for each name
    missing, censored = (*model.missing, *options.missing), () if model.classify else roles.target
    evidence = gather_evidence(table, {*sources.values(), *others}, missing, censored)
    if odd := [column for column in sources.values() if column not in evidence]:
        raise ValueError(f"In {table.name}, {listing(odd)} holds no numbers, text or dates.")
    conventions = Conventions(evidence, table.separator, options)
    plan = ColumnPlan(roles, missing, model.classify, model.numbers_only, remarks=remarks)
    for name, column in sources.items():
        seen, trained = evidence[column], model.inputs.get(name) or model.targets[name]
        reading = conventions.reading(column, trained.kind, trained)
        if trained.untyped and column_kind(seen) != trained.kind:
            reading = trained
        (plan.inputs if name in model.inputs else plan.others)[column] = reading
        plan.renamed[column] = name
        remarks += remarks_on_cells(column, seen, reading, trained)
        if table.n_rows > 1 and not seen.filled and name in model.inputs:
            remarks.append(f"Column {quote(column)} is empty.")
    decimals = {conventions.decimal, *(r.decimal for r in (plan.inputs | plan.others).values())}
    plan.decimal_comma, plan.as_array = decimals - {None} == {"comma"}, not model.named
    plan_other_roles(plan, evidence, conventions, case_sensitive=False)
    return table, plan


def _match_roles(
    table: Table, model: ModelColumns, given: Roles, learning: bool, remarks: list[str]
) -> Roles:
    """The columns of weights, errors and groups: as given, or else as in training."""
    chosen = {}
    for role, word in ROW_ROLES.items():
        names, trained = getattr(given, role), model.roles.get(role, ())
        declined = names == ("none",) and "none" not in table.columns
        if declined or (role == "target_std" and not given.target):
            names = ()
        elif trained and not names:
            had = f"{listing(trained)}, the {word} in training"
            if all(find_names(trained, table.columns)):
                names = trained
                remarks.append(f"Using {had}.")
            elif learning:
                raise ValueError(
                    f"{table.name} lacks {had}. Add it, name its new column with {flag(role)}, "
                    f"or give {flag(role)} none if these rows have no {word}."
                )
            else:
                remarks.append(f"{table.name} lacks {had}, so its rows have no {word}.")
        chosen[role] = names
    return Roles(given.target, **chosen).resolved(table)


def _match_inputs(
    table: Table, model: ModelColumns, taken: Collection[str], remarks: list[str]
) -> dict[str, str]:
    names = list(model.inputs)
    free = dict.fromkeys(column for column in table.columns if column not in taken)
    # A column that is exactly one input's name cannot also stand in for another's.
    spare = [column for column in free if column not in model.inputs]
    unsure = [name for name in names if name not in free]
    matches = {n: n for n in names} | dict(zip(unsure, find_names(unsure, spare), strict=True))
    matches |= table.geometry.axes if table.geometry else {}
    absent = [name for name, column in matches.items() if column is None]
    if not absent and len(set(matches.values())) == len(matches):
        return {name: str(column) for name, column in matches.items()}
    if not model.named:
        columns = [column for column in free if not is_stored_index(column)]
        if len(columns) != len(names):
            raise ValueError(
                f"The model was fitted on {count(len(names), 'unnamed column')}, and "
                f"{table.name} has {len(columns)}. Give just those, in the same order, or call "
                f"them {listing(names)}."
            )
        remarks.append("The model has no column names, so columns go by position.")
        return dict(zip(names, columns, strict=True))
    absent = absent or [name for name, column in matches.items() if column != name]
    advice = hint(absent[0], sorted({*spare} - {*matches.values()})) + " Rename it if so."
    if not advice.startswith("Did"):
        advice = f"Its columns are {listing(table.columns)}."
        advice += " --raster NAME=FILE.tif reads one from a raster." * bool(table.geometry)
    noun = "column" if len(absent) == 1 else "columns"
    raise ValueError(
        f"{table.name} lacks the {noun} {listing(absent)}, which the model needs. {advice}"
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
    source: Path, model: ModelColumns, options: ReadOptions, roles: Roles | None = None
) -> Iterator[MatchedTable]:
    """``roles`` asks for the observed values too, and may name the columns of any role."""
    expected = [*model.inputs, *model.targets, *(roles.named() if roles else ())]
    with open_table(source, options, expected) as table:
        table.require_rows()
        yield MatchedTable(table, model, options, roles)


@contextmanager
def open_for_update(
    source: Path, model: ModelColumns, roles: Roles, options: ReadOptions
) -> Iterator[TrainingTable]:
    """More training rows for ``model``, whose batches have its names and its readings."""
    with open_table(source, options, [*model.inputs, *model.targets, *roles.named()]) as table:
        table.require_rows()
        yield TrainingTable(*_plan(table, model, options, roles, learning=True))
