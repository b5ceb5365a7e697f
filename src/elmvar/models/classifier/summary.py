"""What ``summary_`` says of a classifier's fit, and the warnings that the fit gives."""

from typing import Any

import numpy as np

from elmvar.data.survey import Survey
from elmvar.models.classifier.link import HeldOutScores, Link
from elmvar.models.classifier.model import ClassEnsemble
from elmvar.uncertainty.held_out import FEW_ROWS

_RARE_CLASS = 5  # rows: with fewer, held-out rows cannot check a class's probabilities


def training_shares(ensemble: ClassEnsemble) -> dict[str, Any]:
    return {"classes": list(ensemble.classes), "shares": ensemble.shares.tolist()}


def class_scores(link: Link, held_out: HeldOutScores) -> dict[str, Any]:
    probabilities, labels = link.probabilities(held_out.scores), held_out.labels
    sets, true = link.sets(probabilities, 0.9), (np.arange(len(labels)), labels)
    by_row = {
        "log_loss": -np.log(probabilities[true]),
        "accuracy": probabilities.argmax(axis=1) == labels,
        "coverage90": sets[true],
        "set_size90": sets.sum(axis=1),
    }
    return {
        name: float(np.average(values, weights=held_out.weight)) for name, values in by_row.items()
    }


def class_cautions(ensemble: ClassEnsemble, seen: Survey, scores: dict[str, Any]) -> list[str]:
    cautions, effective_n, shares = [], ensemble.link.effective_n, ensemble.shares
    if effective_n < FEW_ROWS:
        what = "groups" if "groups" in seen.extras else "rows"
        cautions.append(
            f"Too few {what} ({effective_n:.0f} independent) to calibrate probabilities well. "
            f"Aim for {FEW_ROWS} or more."
        )
    counts = zip(ensemble.classes, ensemble.counts, strict=True)
    if rare := [repr(label) for label, count in counts if 0 < count < _RARE_CLASS - 1e-9]:
        cautions.append(
            f"Too few rows (under {_RARE_CLASS}) have the class {', '.join(rare[:5])}"
            f"{' and others' * (len(rare) > 5)}. It will seldom be predicted, or be in a set."
        )
    entropy = -float(shares[shares > 0] @ np.log(shares[shares > 0]))
    if scores["log_loss"] >= entropy - min(0.1 * entropy, 3 / effective_n):
        cautions.append(
            "On held-out rows, the model is no better than the classes' overall shares. The "
            "inputs may say little about them."
        )
    return cautions
