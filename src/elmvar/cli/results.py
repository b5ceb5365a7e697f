"""The columns that `predict` and `map` write: for numbers, for classes and for totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import elmvar
from elmvar.checks import check_probability
from elmvar.cli import console
from elmvar.cli.options import IntervalKind, given_flags, is_classifier, numbers
from elmvar.estimators.across_rows import Totals
from elmvar.io import ReadOptions
from elmvar.io.columns.cells import ColumnReader, as_text, category_key
from elmvar.io.columns.column_types import Conventions, column_kind
from elmvar.io.columns.evidence import gather_evidence
from elmvar.io.columns.matching import MatchedTable
from elmvar.io.names import MOST_TOLD, count, listing, quote, require_name, tidy
from elmvar.io.table.chunks import Table, TableChunk
from elmvar.io.table.totals import TotalCheck
from elmvar.io.writing import Style, free_names, write_frames
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report

Texts = tuple[str, ...]
_VARIANCE_PARTS = ("sampling_variance", "weight_variance", "bias_variance", "noise_variance")
_CODE = re.compile(r"-?\d{1,7}")  # a whole number that a float32 band holds exactly


@dataclass(frozen=True)
class Request:
    """The columns that the user asked for."""

    level: float
    kind: IntervalKind = "prediction"
    quantiles: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    variance_parts: bool = False
    explain: bool = False

    @staticmethod
    def of(
        level: float, kind: IntervalKind, quantile: Texts, above: Texts, variance_parts: bool
    ) -> "Request":
        """From the flags as they were typed."""
        quantiles = [check_probability("--quantile", q) for q in numbers("--quantile", quantile)]
        return Request(level, kind, tuple(quantiles), tuple(map(_threshold, above)), variance_parts)

    def describe(self) -> str:
        return f"{100 * self.level:g}% {self.kind} interval"

    def answer(self, model: Any, X: Any, taken: Sequence[str] = ()) -> tuple[pl.DataFrame, int]:
        """New columns for the rows ``X``, under names not ``taken``; and how many extrapolate."""
        prediction = model.predict_distribution(X)
        values = self._values(prediction) | (_contributions(model, X) if self.explain else {})
        columns = named_columns(values, model.target_names_, taken)
        return columns, int(prediction.extrapolating.sum())

    def columns(self, prediction: Prediction, targets: list[str], taken: list[str]) -> pl.DataFrame:
        """The same, for a prediction that has been made, such as totals."""
        return named_columns(self._values(prediction), targets, taken)

    def _values(self, prediction: Prediction) -> dict[str, Any]:
        lower, upper = prediction.interval(self.level, self.kind)
        values = {
            "prediction": prediction.mean,
            "lower": lower,
            "upper": upper,
            "model_std": prediction.model_std,
            "noise_std": prediction.noise_std,
            "extrapolating": prediction.extrapolating,
        }
        for q in self.quantiles:
            values[f"quantile_{q:.15g}"] = prediction.quantile(q, self.kind)
        for threshold in self.thresholds:
            values[f"p_above_{threshold:.15g}"] = prediction.exceedance(threshold, self.kind)
        if self.variance_parts:
            values |= {part: getattr(prediction, part) for part in _VARIANCE_PARTS}
        return values


def _contributions(model: Any, X: Any) -> dict[str, Any]:
    why = elmvar.explain(model, X)
    parts = {f"contribution_{name}": why.contributions[:, i] for i, name in enumerate(why.names)}
    return {"baseline": np.broadcast_to(why.baseline, why.mean.shape), **parts}


def named_columns(values: dict[str, Any], targets: list[str], taken: Sequence[str]) -> pl.DataFrame:
    """Each target's columns in turn. A value is (rows,), or (rows, targets)."""
    columns: dict[str, Any] = {}
    for index, target in enumerate(targets):
        names = free_names(list(values), target, [*taken, *columns], always=len(targets) > 1)
        for name, value in zip(names, values.values(), strict=True):
            columns[name] = value if len(value.shape) == 1 else value[:, index]
    return pl.DataFrame(columns)


def _threshold(text: str) -> float:
    """Not a list with commas: 1,000 or 2,5 would silently become two thresholds."""
    if "," in text:
        raise ValueError(f"--above takes one number such as 2.5, not {text!r}. Repeat it for more.")
    return numbers("--above", (text,))[0]


@dataclass(frozen=True)
class ClassRequest:
    """``coded`` asks for numbers only, as a raster needs: a class's code, and a set's size."""

    level: float
    explain: bool
    coded: bool

    def describe(self) -> str:
        return f"{100 * self.level:g}% set"

    def answer(self, model: Any, X: Any, taken: Sequence[str] = ()) -> tuple[pl.DataFrame, int]:
        classified, names = model._classify(X), class_names(model)
        probabilities, sets = classified.probabilities, classified.sets(self.level)
        best = probabilities.argmax(axis=1)
        rows = np.arange(len(best))
        labels = np.array(list(class_codes(model))) if self.coded else model.classes_
        values = {
            "prediction": pl.Series(labels.tolist()).gather(best),
            "probability": probabilities[rows, best],
            **({} if self.coded else {"set": _spelt_out(sets, probabilities, names)}),
            "set_size": sets.sum(axis=1),
            "extrapolating": classified.extrapolating,
            **{f"p_{name}": probabilities[:, index] for index, name in enumerate(names)},
        }
        if self.explain:
            why = elmvar.explain(model, X)
            values["baseline"] = why.baseline[best]
            for index, name in enumerate(why.names):
                values[f"contribution_{name}"] = why.contributions[rows, index, best]
        columns = named_columns(values, model.target_names_, taken)
        return columns, int(classified.extrapolating.sum())


def request_for(request: Request, model: Any, coded: bool = False) -> Request | ClassRequest:
    """``request``, or what it means for a classifier."""
    if not is_classifier(model):
        return request
    given = given_flags(kind=request.kind != "prediction", quantile=request.quantiles)
    given += given_flags(above=request.thresholds, variance_parts=request.variance_parts)
    if given:
        raise ValueError(f"The model predicts classes, so leave out {' and '.join(given)}.")
    return ClassRequest(request.level, request.explain, coded)


def class_names(model: Any) -> list[str]:
    """As a CSV file spells them."""
    return pl.Series(model.classes_.tolist()).cast(pl.String).to_list()


def class_codes(model: Any) -> dict[int, str]:
    """Each class's number on a map: its label if all are whole numbers, else its place from 1."""
    names = class_names(model)
    digits = [{"false": "0", "true": "1"}.get(name, name.removesuffix(".0")) for name in names]
    if all(map(_CODE.fullmatch, digits)) and len(set(map(int, digits))) == len(names):
        return dict(zip(map(int, digits), names, strict=True))
    return dict(enumerate(names, 1))


def _spelt_out(sets: Array, probabilities: Array, names: list[str]) -> pl.Series:
    """Each row's classes, the likeliest first."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    members = np.where(np.take_along_axis(sets, order, axis=1), order, -1)
    distinct, which = np.unique(members, axis=0, return_inverse=True)
    texts = [" | ".join(names[index] for index in row if index >= 0) for row in distinct]
    return pl.Series(texts).gather(which.ravel())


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
    prediction = totals.prediction()

    labels = [] if groups is None else [groups.labels]
    (counted,) = free_names(["rows"], "total", [column.name for column in labels], always=False)
    frame = pl.DataFrame([*labels, pl.Series(counted, [done] if groups is None else groups.sizes)])
    frame = frame.hstack(request.columns(prediction, model.target_names_, frame.columns))
    console.notes(groups.remarks if groups else [])
    write_frames([frame], output, Style.of(table, data.decimal_comma))
    if output is not None:
        written = count(frame.height, "total")
        console.say(f"Wrote {written} to {output}, with {request.describe()}s.")
    if marked := int(prediction.extrapolating.sum()):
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
            self.remarks.append(f"Took labels such as {listing(merged, MOST_TOLD)} for one group.")
        if blank := sum(counts[text] for text in spellings.get("", [])):
            self.remarks.append(
                f"{quote(column)} is blank in {count(blank, 'row')}: they get their own total."
            )

    def positions(self, chunk: TableChunk) -> Array:
        return self._texts(chunk).replace_strict(self._position, return_dtype=pl.Int64).to_numpy()

    def _texts(self, chunk: TableChunk) -> pl.Series:
        return as_text(chunk.cells[self._column]).fill_null("")


def _group_key(text: str) -> str:
    """As for categories, except that codes such as 01 and 1 may well be two regions."""
    key = category_key(text)
    return tidy(text) if key.isdigit() else key


def _weight_reader(data: MatchedTable, name: str, options: ReadOptions) -> ColumnReader:
    table, missing = data.table, data.plan.missing
    column = require_name(name, table.columns, table.name)
    if column in data.plan.inputs and data.plan.inputs[column].kind in ("number", "boolean"):
        return data.plan.reader(column)  # an input is read as in training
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


def _weights(reader: ColumnReader, chunk: TableChunk) -> Array:
    values = reader.read(chunk)
    reader.refuse(chunk, values.is_null(), "is no weight", "Give 0 to leave the row out.")
    return values.cast(pl.Float64).to_numpy()
