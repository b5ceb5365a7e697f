"""A classifier's scores, and what they mean in plain words."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from elmvar.io.names import count, figure, level_percent, listing, percent
from elmvar.report.findings import (
    BEYOND_CHANCE,
    LARGE_GAP,
    Finding,
    Status,
    against_constant,
    gravest_first,
    of_coverage,
    of_extrapolation,
    of_shift,
)
from elmvar.report.scores import Evaluation, HitRate, equal_ranges, held_along, shifted_inputs
from elmvar.runtime.backend import Array

_UNKNOWN = -1  # the position of a class that training lacked
_NOTABLE_GAP = 0.03  # between the stated confidence and the accuracy
_MOST_BINS, _ROWS_PER_BIN = 10, 25


@dataclass(frozen=True)
class ClassScores:
    """These names are the keys of ``evaluate --json``."""

    name: str
    log_loss: float
    accuracy: float
    coverage: float
    set_size: float
    classes: list[Any]
    confusion: list[list[int]]  # rows are the observed classes, and columns the predicted

    def rows(self, level: float) -> list[tuple[str, str, str]]:
        """Each score's name, value and meaning."""
        return [
            ("Log loss", figure(self.log_loss), "error of the probabilities; lower is better"),
            ("Accuracy", f"{self.accuracy:.1%}", "of the rows get the right class"),
            ("Coverage", f"{self.coverage:.1%}", f"held by the {level_percent(level)} sets"),
            ("Set size", f"{self.set_size:.2f}", "classes in a set, on average"),
        ]


class RunningClassScores:
    """A classifier's totals over the chunks so far."""

    def __init__(self, model: Any, level: float) -> None:
        self._model, self._level = model, level
        self.classes = model.classes_.tolist()
        self.shares = np.array(model.summary_["targets"][0]["training"]["shares"])
        self.confusion = np.zeros((len(self.classes),) * 2, dtype=int)
        self.unknown: Counter[Any] = Counter()
        self._totals: Counter[str] = Counter()

    def positions(self, observed: Array) -> Array:
        """Of labels (n, 1) among the classes. A file may spell a number or a boolean as text."""
        places = {key: i for i, label in enumerate(self.classes) for key in (str(label), label)}
        return np.array([places.get(label, _UNKNOWN) for label in observed[:, 0].tolist()])

    def add(self, X: Any, observed: Array) -> Array:
        classified, truth = self._model._classify(X), self.positions(observed)
        known, sets = truth != _UNKNOWN, classified.sets(self._level)
        self.unknown.update(observed[~known, 0].tolist())
        np.add.at(self.confusion, (truth[known], classified.probabilities[known].argmax(axis=1)), 1)
        confidence = classified.probabilities.max(axis=1)
        sums = {
            "rows": len(truth),
            "log_loss": _log_loss(classified.probabilities[known, truth[known]]),
            "constant_log_loss": _log_loss(self.shares[truth[known]]),
            "coverage": sets[known, truth[known]].sum(),
            "set_size": sets.sum(),
            "confidence": confidence.sum(),
            "chance": np.sum(confidence * (1 - confidence)),
        }
        self._totals.update(sums)
        return np.asarray(classified.extrapolating)

    def mean(self, key: str) -> float:
        """A log loss is over the rows of known classes, for which alone it is finite."""
        n_rows = self.confusion.sum() if key.endswith("log_loss") else self._totals["rows"]
        return float(self._totals[key] / n_rows)

    def scores(self) -> ClassScores:
        name = self._model.target_names_[0]
        if not self.confusion.any():
            raise ValueError(
                f"No value of {name!r} is among the model's classes, {listing(self.classes)}. "
                f"The file has {listing(self.unknown)}."
            )
        return ClassScores(
            name,
            accuracy=float(np.trace(self.confusion) / self._totals["rows"]),
            classes=self.classes,
            confusion=self.confusion.tolist(),
            **{key: self.mean(key) for key in ("log_loss", "coverage", "set_size")},
        )


def _log_loss(probabilities: Array) -> float:
    """−Σ log p, kept finite where a true class was given no probability."""
    return float(-np.log(np.maximum(probabilities, np.finfo(float).eps)).sum())


@dataclass(frozen=True)
class ClassAssessment:
    """All that is known of a classifier."""

    scores: ClassScores
    reliability: list[tuple[float, HitRate]]  # a stated confidence, and how often it was right
    along: dict[str, list[HitRate]]  # the sets' coverage, by input
    findings: list[Finding]  # the verdict first


def assess_classes(
    model: Any, X: Any, evaluation: Evaluation, totals: RunningClassScores
) -> ClassAssessment:
    """``X`` is the evaluation's sample, as the model takes it."""
    scores, classified = totals.scores(), model._classify(X)
    truth = totals.positions(evaluation.observed)
    inside = classified.sets(evaluation.level)[np.arange(len(truth)), truth] & (truth != _UNKNOWN)
    confidence, right = (
        classified.probabilities.max(axis=1),
        classified.probabilities.argmax(axis=1) == truth,
    )
    n_bins = int(np.clip(len(truth) // _ROWS_PER_BIN, 1, _MOST_BINS))
    reliability = [
        (float(confidence[rows].mean()), HitRate.of("", right[rows]))
        for rows in equal_ranges(pl.Series(confidence), n_bins)
    ]
    along, outside = held_along(evaluation.inputs, inside), inside[classified.extrapolating]
    moved = shifted_inputs(model, np.concatenate(list(model._coded(X)), dtype=float))
    findings = [
        _of_log_loss(scores, totals),
        *_of_unknown_classes(totals.unknown),
        *of_coverage(evaluation, scores.coverage, along, sets=True),
        _of_confidence(scores, totals, evaluation.n_rows, reliability),
        of_shift(_moved_shares(totals), moved, {}),
        *of_extrapolation(evaluation, HitRate.of("", outside) if len(outside) else None, "sets"),
    ]
    return ClassAssessment(scores, reliability, along, gravest_first(findings))


def _of_log_loss(scores: ClassScores, totals: RunningClassScores) -> Finding:
    theirs, n_known = totals.mean("constant_log_loss"), int(totals.confusion.sum())
    commonest = totals.confusion[totals.shares.argmax()].sum() / (n_known + totals.unknown.total())
    detail = (
        f"The log loss is {figure(scores.log_loss)}, and that of always giving the classes' "
        f"training shares is {figure(theirs)}. The likeliest class is right in "
        f"{percent(scores.accuracy)} of the rows, and the commonest one in {percent(commonest)}."
    )
    figures = {"log_loss": scores.log_loss, "constant_log_loss": theirs}
    return against_constant(scores.log_loss, theirs, n_known, detail, figures)


def _of_unknown_classes(unknown: Counter[Any]) -> list[Finding]:
    if not unknown:
        return []
    labels = [label for label, _ in unknown.most_common()]
    detail = (
        f"Training had no {listing(labels, 5)}, the class of {count(unknown.total(), 'row')}. "
        "Those count as wrong, and are left out of the log loss and the confusion table."
    )
    headline = "Some rows are of a class that the model does not know."
    return [Finding("unknown_classes", "caution", headline, detail, {"rows": unknown.total()})]


def _of_confidence(
    scores: ClassScores,
    totals: RunningClassScores,
    n_rows: int,
    reliability: list[tuple[float, HitRate]],
) -> Finding:
    confidence = totals.mean("confidence")
    gap = confidence - scores.accuracy
    # One row is added to the allowance, since a count of mistakes cannot be a fraction.
    by_chance = BEYOND_CHANCE * (totals.mean("chance") / n_rows) ** 0.5 + 1 / n_rows
    status: Status = "passed"
    headline = "The probabilities are as sure as they should be."
    if abs(gap) > max(by_chance, _NOTABLE_GAP):
        status = "failed" if gap > LARGE_GAP else "caution"
        headline = f"The probabilities are too {'sure' if gap > 0 else 'timid'}."
    detail = (
        f"The likeliest class is given {percent(confidence)} on average, and is right in "
        f"{percent(scores.accuracy)} of the rows."
    )
    bins = [{"confidence": c, "accuracy": held.share, "rows": held.rows} for c, held in reliability]
    return Finding(
        "reliability", status, headline, detail, {"confidence": confidence, "bins": bins}
    )


def _moved_shares(totals: RunningClassScores) -> list[str]:
    """A sentence for the class whose share has moved most since training, if it clearly has."""
    n_rows = totals.confusion.sum()
    now, then = totals.confusion.sum(axis=1) / n_rows, totals.shares
    most = int(np.abs(now - then).argmax())
    by_chance = BEYOND_CHANCE * (then[most] * (1 - then[most]) / n_rows) ** 0.5 + 1 / n_rows
    if abs(now[most] - then[most]) <= max(LARGE_GAP, by_chance):
        return []
    return [
        f"The share of {listing([totals.classes[most]])} has moved from {percent(then[most])} in "
        f"training to {percent(now[most])}."
    ]
