"""Read a file for a fitted model: columns matched by name, and each read as it was in training.

>>> with open_for_model("new.csv", ModelColumns.of(model), ReadOptions()) as data:  # doctest: +SKIP
...     for rows in data:
...         model.predict_distribution(rows.X)
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from elmvar.io.evidence import gather_evidence
from elmvar.io.fingerprint import Fingerprint
from elmvar.io.names import count, find_name, hint, listing, quote, require_name
from elmvar.io.notes import Reading, TableNotes
from elmvar.io.options import ReadOptions
from elmvar.io.readings import ColumnReader
from elmvar.io.sniffing import Conventions
from elmvar.io.summaries import TotalCheck
from elmvar.io.table import Chunk, Table, open_table
from elmvar.io.training import NUMBERS_ONLY
from elmvar.progress import report


@dataclass(frozen=True)
class ModelColumns:
    """What a fitted model needs from a table."""

    inputs: dict[str, Reading]
    targets: dict[str, Reading]
    named: bool  # False for a model fitted on an array, whose columns go by position
    numbers_only: bool
    missing: tuple[str, ...]
    fingerprint: Fingerprint | None

    @staticmethod
    def of(model: Any) -> "ModelColumns":
        notes, summary = TableNotes.from_json(model._notes), model.summary_

        def reading(name: str, kind: Any) -> Reading:
            noted = notes.readings.get(name, Reading(kind))
            return replace(noted, duration_unit=model._layout.duration_unit)

        return ModelColumns(
            inputs={name: reading(name, kind) for name, kind in summary["inputs"].items()},
            targets={name: reading(name, "number") for name in model.target_names_},
            named=hasattr(model, "feature_names_in_"),
            numbers_only=summary["estimator"] == "ClassicELM",
            missing=notes.missing,
            fingerprint=notes.fingerprint,
        )

    def for_model(self, inputs: pl.DataFrame) -> Any:
        """Typed inputs in the form that the model was fitted on."""
        inputs = inputs.cast(pl.Float64) if self.numbers_only else inputs
        return inputs if self.named else inputs.to_numpy()


@dataclass(frozen=True)
class Rows:
    """One chunk of a file."""

    chunk: Chunk  # the user's own cells
    inputs: pl.DataFrame  # typed, under the model's names and in its order
    targets: pl.DataFrame  # likewise, with nulls; no columns unless they were asked for
    X: Any  # ``inputs``, ready for the model


class MatchedTable:
    """A table whose every needed cell has been read and checked. Iterate over it for `Rows`."""

    def __init__(
        self,
        table: Table,
        model: ModelColumns,
        options: ReadOptions,
        targets: Sequence[str] | None = None,
    ) -> None:
        self.table, self.model = table, model
        self.remarks = list(table.remarks)
        self._targets = _match_targets(table, model, targets) if targets is not None else {}
        self.sources = self._match_inputs() | self._targets  # the file's column for each name
        missing = (*model.missing, *options.missing)
        evidence = gather_evidence(table, {*self.sources.values()}, missing)
        if odd := [column for column in self.sources.values() if column not in evidence]:
            raise ValueError(f"In {table.name}, {listing(odd)} holds no numbers, text or dates.")
        conventions = Conventions(evidence, table.separator, options)
        self.readers: dict[str, ColumnReader] = {}
        for name, trained in (model.inputs | model.targets).items():
            if column := self.sources.get(name):
                reading = conventions.reading(column, trained.kind, trained)
                self.readers[name] = ColumnReader(column, reading, missing)
                if reading.scale != 1:
                    example = "25% as 25" if reading.scale > 1 else "25 as 25%"
                    self.remarks.append(f"In {quote(column)}, read {example}, to match training.")
                if table.n_rows > 1 and not evidence[column].filled and name in model.inputs:
                    self.remarks.append(f"Column {quote(column)} is empty.")
        decimals = {conventions.decimal, *(r.reading.decimal for r in self.readers.values())}
        self.decimal_comma = "comma" in decimals and "point" not in decimals
        self._kept = []
        done = 0
        totals = {name: TotalCheck(column) for name, column in self._targets.items()}
        for chunk in table.chunks():
            typed = self._typed(chunk)
            self._kept.append(table.spool.keep(typed))
            for name, check in totals.items():
                check.add(chunk, typed[name])
            done += chunk.cells.height
            report("Checking the cells", done, table.n_rows)
        for check in totals.values():
            self.remarks += check.finish()

    def _match_inputs(self) -> dict[str, str]:
        table, names = self.table, list(self.model.inputs)
        free = [column for column in table.columns if column not in self._targets.values()]
        # A column that is exactly one input's name cannot also stand in for another's.
        spare = [column for column in free if column not in self.model.inputs]
        found = {n: n if n in free else find_name(n, spare) for n in names}
        absent = [name for name, column in found.items() if column is None]
        if not absent and len(set(found.values())) == len(found):
            return {name: str(column) for name, column in found.items()}
        if not self.model.named:
            if len(free) != len(names):
                raise ValueError(
                    f"The model was fitted on {count(len(names), 'unnamed column')}, and "
                    f"{table.name} has {len(free)}. Give just those, in the same order, or call "
                    f"them {listing(names, 3)}."
                )
            self.remarks.append("The model has no column names, so columns go by position.")
            return dict(zip(names, free, strict=True))
        absent = absent or [name for name, column in found.items() if column != name]
        unused = [column for column in spare if column not in found.values()]
        suggestion = hint(absent[0], unused) if unused else ""
        if not suggestion.startswith("Did"):
            suggestion = f"Its columns are {listing(table.columns)}."
        else:
            suggestion += " Rename it if so."
        noun = "column" if len(absent) == 1 else "columns"
        raise ValueError(
            f"{table.name} lacks the {noun} {listing(absent)}, which the model needs. {suggestion}"
        )

    def _typed(self, chunk: Chunk) -> pl.DataFrame:
        columns = {}
        for name, reader in self.readers.items():
            values = columns[name] = reader.read(chunk)
            if name in self._targets:
                columns[name] = values.cast(pl.Float64)
            elif self.model.numbers_only:
                reader.refuse(chunk, values.is_null(), "is a gap", f"{NUMBERS_ONLY} Fill it in.")
        return pl.DataFrame(columns)

    def __iter__(self) -> Iterator[Rows]:
        kept = self.table.spool.replay(self._kept)
        for chunk, typed in zip(self.table.chunks(), kept, strict=True):
            inputs = typed[list(self.model.inputs)]
            yield Rows(chunk, inputs, typed[list(self._targets)], self.model.for_model(inputs))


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
