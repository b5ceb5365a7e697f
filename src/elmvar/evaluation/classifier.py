"""A classifier's scores, and what they mean in plain words."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmvar.evaluation.findings import (
    BEYOND_CHANCE,
    LARGE_GAP,
    Assessment,
    Finding,
    Status,
    against_constant,
    of_coverage,
    of_extrapolation,
    of_shift,
)
from elmvar.evaluation.scores import FEWEST_ROWS, HitRate, Reservoir, Tally, equal_ranges
from elmvar.io.names import count, figure, level_percent, listing, percent
from elmvar.models.classifier.model import Classification
from elmvar.runtime.backend import Array

_UNKNOWN = -1  # the position of a class that training lacked
BY_CLASS = ("label", "truth", "likeliest")
_NOTABLE_GAP = 0.03  # between the stated confidence and the accuracy
_MOST_BINS = 10


@dataclass(frozen=True)
class ClassScores:
    """These names are the keys of ``evaluate --json``."""

    name: str
    log_loss: float
    accuracy: float
    coverage: float
    set_size: float
    classes: list[Any]
    confusion: list[list[float]]  # rows are the observed classes, and columns the predicted

    def rows(self, level: float) -> list[tuple[str, str, str]]:
        """Each score's name, value and meaning."""
        return [
            ("Log loss", figure(self.log_loss), "error of the probabilities; lower is better"),
            ("Accuracy", f"{self.accuracy:.1%}", "of the rows get the right class"),
            ("Coverage", f"{self.coverage:.1%}", f"held by the {level_percent(level)} sets"),
            ("Set size", f"{self.set_size:.2f}", "classes in a set, on average"),
        ]


def class_scores(
    model: Any, classified: Classification, labels: Array, level: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each row's classes, and its scores. A log loss is finite only for a known class."""
    classes, probabilities = model.classes_.tolist(), classified.probabilities
    # A file may spell a number or a boolean as text.
    places = {key: i for i, label in enumerate(classes) for key in (str(label), label)}
    truth = np.array([places.get(label, _UNKNOWN) for label in labels.tolist()])
    known, true, sets = truth != _UNKNOWN, (np.arange(len(truth)), truth), classified.sets(level)
    given = np.array([probabilities[true], model._ensembles[0].shares[truth]])
    ours, theirs = np.where(known, -np.log(np.maximum(given, np.finfo(float).eps)), np.nan)
    likeliest, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    return {"label": labels.astype(str), "truth": truth, "likeliest": likeliest}, {
        "log_loss": ours,
        "constant_log_loss": theirs,
        "accuracy": likeliest == truth,
        "coverage": sets[true] & known,
        "set_size": sets.sum(axis=1),
        "confidence": confidence,
        "chance": confidence * (1 - confidence),
    }


def reliability(sample: Reservoir) -> list[tuple[float, HitRate]]:
    """For each range of the stated confidence: its average, and how often it was right."""
    n_bins = int(np.clip(len(sample.rows) // FEWEST_ROWS, 1, _MOST_BINS))
    return [
        (sample.mean(sample["confidence"], rows), sample.held(rows, score="accuracy"))
        for rows in equal_ranges(sample.rows["confidence"], n_bins)
    ]


def assess_classes(model: Any, tally: Tally, sample: Reservoir, level: float) -> Assessment:
    name, classes, mean = model.target_names_[0], model.classes_.tolist(), sample.totals
    confusion, unknown = np.zeros((len(classes),) * 2), Counter[str]()
    for cell in tally.means(*BY_CLASS):
        if cell["truth"] == _UNKNOWN:
            unknown[cell["label"]] += cell["rows"]
        else:
            confusion[cell["truth"], cell["likeliest"]] += cell["weight"]
    if not confusion.any():
        raise ValueError(
            f"No value of {name!r} is among the model's classes, {listing(classes)}. "
            f"These rows have {listing(unknown)}."
        )
    figures = {key: mean[key] for key in ("log_loss", "accuracy", "coverage", "set_size")}
    counts = confusion if (confusion % 1).any() else confusion.astype(int)
    scores = ClassScores(name, classes=classes, confusion=counts.tolist(), **figures)
    shares, totals = model._ensembles[0].shares, confusion.sum(axis=1)
    findings = [
        _of_log_loss(mean, totals[shares.argmax()] / mean["weight"]),
        *_of_unknown_classes(unknown),
        *of_coverage(sample.overall(), level, sample.along, sets=True),
        _of_confidence(sample),
        of_shift(model, sample, _moved_shares(classes, totals / totals.sum(), shares, sample), {}),
        *of_extrapolation(sample, "sets"),
    ]
    return Assessment(sample, findings, scores)


def _of_log_loss(mean: dict[str, Any], commonest: float) -> Finding:
    ours, theirs = mean["log_loss"], mean["constant_log_loss"]
    detail = (
        f"The log loss is {figure(ours)}, and that of always giving the classes' "
        f"training shares is {figure(theirs)}. The likeliest class is right in "
        f"{percent(mean['accuracy'])} of the rows, and the commonest one in {percent(commonest)}."
    )
    figures = {"log_loss": ours, "constant_log_loss": theirs}
    return against_constant(ours, theirs, mean["rows"], detail, figures)


def _of_unknown_classes(unknown: Counter[Any]) -> list[Finding]:
    if not unknown:
        return []
    labels = [label for label, _ in unknown.most_common()]
    detail = (
        f"Training had no {listing(labels)}, the class of {count(unknown.total(), 'row')}. "
        "Those count as wrong, and are left out of the log loss and the confusion table."
    )
    headline = "Some rows are of a class that the model does not know."
    return [Finding("unknown_classes", "caution", headline, detail, {"rows": unknown.total()})]


def _of_confidence(sample: Reservoir) -> Finding:
    mean, n_rows = sample.totals, sample.independent(sample["accuracy"])
    confidence = mean["confidence"]
    gap = confidence - mean["accuracy"]
    status: Status = "passed"
    headline = "The probabilities are as sure as they should be."
    if abs(gap) > max(_by_chance(mean["chance"], n_rows), _NOTABLE_GAP):
        status = "failed" if gap > LARGE_GAP else "caution"
        headline = f"The probabilities are too {'sure' if gap > 0 else 'timid'}."
    detail = (
        f"The likeliest class is given {percent(confidence)} on average, and is right in "
        f"{percent(mean['accuracy'])} of the rows."
    )
    bins = [{"confidence": c, "accuracy": h.share, "rows": h.rows} for c, h in reliability(sample)]
    figures = {"confidence": confidence, "bins": bins}
    return Finding("reliability", status, headline, detail, figures)


def _by_chance(variance: float, n_rows: float) -> float:
    """How far a share of rows may stray. One row is added, since a count cannot be a fraction."""
    return float(BEYOND_CHANCE * (variance / n_rows) ** 0.5 + 1 / n_rows)


def _moved_shares(classes: list[Any], now: Array, then: Array, sample: Reservoir) -> list[str]:
    """A sentence for the class whose share has moved most since training, if it clearly has."""
    most = int(np.abs(now - then).argmax())
    new, old, n_rows = now[most], then[most], sample.independent(sample["truth"] == most)
    if abs(new - old) <= max(LARGE_GAP, _by_chance(old * (1 - old), n_rows)):
        return []
    name = listing([classes[most]])
    return [f"The share of {name} has moved from {percent(old)} in training to {percent(new)}."]
