"""The columns that `predict` and `map` write for a classifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import elmvar
from elmvar.cli.request import Answer, Request, named_columns
from elmvar.runtime.backend import Array

_CODE = re.compile(r"-?\d{1,7}")  # a whole number that a float32 band holds exactly


@dataclass(frozen=True)
class ClassRequest:
    """``coded`` asks for numbers only, as a raster needs: a class's code, and a set's size."""

    level: float
    explain: bool
    coded: bool

    def describe(self) -> str:
        return f"{100 * self.level:g}% set"

    def answer(self, model: Any, X: Any, taken: Sequence[str] = ()) -> Answer:
        found, names = model._classify(X), class_names(model)
        probabilities, sets = found.probabilities, found.sets(self.level)
        best = probabilities.argmax(axis=1)
        rows = np.arange(len(best))
        labels = np.array(list(class_codes(model))) if self.coded else model.classes_
        values = {
            "prediction": pl.Series(labels.tolist()).gather(best),
            "probability": probabilities[rows, best],
            **({} if self.coded else {"set": _spelt_out(sets, probabilities, names)}),
            "set_size": sets.sum(axis=1),
            "extrapolating": found.extrapolating,
            **{f"p_{name}": probabilities[:, index] for index, name in enumerate(names)},
        }
        if self.explain:
            why = elmvar.explain(model, X)
            values["baseline"] = why.baseline[best]
            for index, name in enumerate(why.names):
                values[f"contribution_{name}"] = why.contributions[rows, index, best]
        columns = named_columns(values, model.target_names_, taken)
        return Answer(columns, int(found.extrapolating.sum()))


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def suited(request: Request, model: Any, coded: bool = False) -> Request | ClassRequest:
    """``request``, or what it means for a classifier."""
    if not is_classifier(model):
        return request
    flags = {
        "--kind": request.kind != "prediction",
        "--quantile": request.quantiles,
        "--above": request.thresholds,
        "--variance-parts": request.variance_parts,
    }
    if given := [flag for flag, value in flags.items() if value]:
        raise ValueError(f"The model predicts classes, so leave out {' and '.join(given)}.")
    return ClassRequest(request.level, request.explain, coded)


def class_names(model: Any) -> list[str]:
    """As a CSV file spells them."""
    return pl.Series(model.classes_.tolist()).cast(pl.String).to_list()


def class_codes(model: Any) -> dict[int, str]:
    """Each class's number on a map: its own, if all have one, and otherwise its place from 1."""
    names = class_names(model)
    own = [{"false": "0", "true": "1"}.get(name, name.removesuffix(".0")) for name in names]
    if all(map(_CODE.fullmatch, own)) and len(set(map(int, own))) == len(names):
        return dict(zip(map(int, own), names, strict=True))
    return dict(enumerate(names, 1))


def _spelt_out(sets: Array, probabilities: Array, names: list[str]) -> pl.Series:
    """Each row's classes, the likeliest first."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    members = np.where(np.take_along_axis(sets, order, axis=1), order, -1)
    distinct, which = np.unique(members, axis=0, return_inverse=True)
    texts = [" | ".join(names[index] for index in row if index >= 0) for row in distinct]
    return pl.Series(texts).gather(which.ravel())
