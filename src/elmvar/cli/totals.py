"""`elmvar predict --total-by`: one row for each group, with its total and that total's interval."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elmvar.cli import console
from elmvar.cli.request import Request
from elmvar.estimators.across_rows import Totals
from elmvar.io.categories import category_key
from elmvar.io.evidence import gather_evidence
from elmvar.io.matching import MatchedTable
from elmvar.io.names import count, listing, quote, require_name, tidy
from elmvar.io.options import ReadOptions
from elmvar.io.readings import ColumnReader, as_text
from elmvar.io.sniffing import Conventions, column_kind
from elmvar.io.summaries import TotalCheck
from elmvar.io.table import Chunk, Table
from elmvar.io.writing import Style, free_names, write_frames
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report


def write_totals(
    model: Any,
    data: MatchedTable,
    request: Request,
    output: Path | None,
    reading: ReadOptions,
    by: str | None,
    weight: str | None,
) -> None:
    """Without ``by`` there is one total, and without ``weight`` each row counts once."""
    table = data.table
    groups = None if by is None else _Groups(table, require_name(by, table.columns, table.name))
    weigher = None if weight is None else _weight_reader(data, weight, reading)
    if weigher is not None:
        _check_weights(table, weigher)
    totals, done = Totals(model, None if groups is None else np.arange(len(groups.sizes))), 0
    for rows in data:
        weights = np.array(1.0) if weigher is None else _weights(weigher, rows.chunk)
        positions = np.array(0) if groups is None else groups.positions(rows.chunk)
        totals.add(model._coded(rows.X), weights, positions)
        report("Adding up", done := done + rows.inputs.height, table.n_rows)
    found = totals.prediction()

    labels = [] if groups is None else [groups.labels]
    (counted,) = free_names(["rows"], "total", [column.name for column in labels], always=False)
    frame = pl.DataFrame([*labels, pl.Series(counted, [done] if groups is None else groups.sizes)])
    frame = frame.hstack(request.columns(found, model.target_names_, frame.columns))
    console.notes(groups.remarks if groups else [])
    write_frames([frame], output, Style.of(table, data.decimal_comma))
    if output is not None:
        console.say(
            f"Wrote {count(frame.height, 'total')} to {output}, with {request.describe()}s."
        )
    if marked := int(found.extrapolating.sum()):
        reason = "some of the rows are unlike the training rows"
        console.notes([f"Marked {count(marked, 'total')} as extrapolating: {reason}."])


class _Groups:
    """One column's labels, in the order in which they first appear. Case and spacing aside."""

    def __init__(self, table: Table, column: str) -> None:
        self._column = column
        counts: Counter[str] = Counter()
        for chunk in table.chunks():
            counts.update(self._texts(chunk).to_list())
        spellings: dict[str, list[str]] = {}
        for text in counts:
            spellings.setdefault(_group_key(text), []).append(text)
        groups = list(spellings.values())
        self._position = {text: index for index, texts in enumerate(groups) for text in texts}
        self.sizes = [sum(counts[text] for text in texts) for texts in groups]
        commonest = [tidy(max(texts, key=counts.__getitem__)) for texts in groups]
        self.labels = pl.Series(column, commonest, pl.String)
        if (dtype := table.schema[column]).is_numeric() or dtype == pl.Date:
            self.labels = self.labels.cast(dtype, strict=False)
        self.remarks = []
        if merged := next((texts for texts in groups if len(set(map(tidy, texts))) > 1), None):
            self.remarks.append(f"Took labels such as {listing(merged, 3)} for one group.")
        if blank := sum(counts[text] for text in spellings.get("", [])):
            self.remarks.append(
                f"{quote(column)} is blank in {count(blank, 'row')}: they get their own total."
            )

    def positions(self, chunk: Chunk) -> Array:
        return self._texts(chunk).replace_strict(self._position, return_dtype=pl.Int64).to_numpy()

    def _texts(self, chunk: Chunk) -> pl.Series:
        return as_text(chunk.cells[self._column]).fill_null("")


def _group_key(text: str) -> str:
    """As for categories, except that codes such as 01 and 1 may well be two regions."""
    key = category_key(text)
    return tidy(text) if key.isdigit() else key


def _weight_reader(data: MatchedTable, name: str, options: ReadOptions) -> ColumnReader:
    table, missing = data.table, (*data.model.missing, *options.missing)
    column = require_name(name, table.columns, table.name)
    for reader in data.readers.values():
        if reader.column == column and reader.reading.kind in ("number", "boolean"):
            return reader  # an input is read as in training
    evidence = gather_evidence(table, {column}, missing)
    if column not in evidence:
        raise ValueError(f"The weights in {quote(column)} must be numbers.")
    kind: Any = "boolean" if column_kind(evidence[column]) == "boolean" else "number"
    reading = Conventions(evidence, table.separator, options).reading(column, kind)
    return ColumnReader(column, reading, missing)


def _check_weights(table: Table, reader: ColumnReader) -> None:
    """Before any predicting. A spreadsheet's own sum of the areas would double the total."""
    check = TotalCheck(reader.column)
    for chunk in table.chunks():
        check.add(chunk, pl.Series(_weights(reader, chunk)))
    console.notes(check.finish())


def _weights(reader: ColumnReader, chunk: Chunk) -> Array:
    values = reader.read(chunk)
    reader.refuse(chunk, values.is_null(), "is no weight", "Give 0 to leave the row out.")
    return values.cast(pl.Float64).to_numpy()
