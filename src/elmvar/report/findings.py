"""The result of a check, and the checks that hold for intervals and for sets of classes alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from elmvar.explanation.sobol import MUCH_EXTRAPOLATION
from elmvar.io.names import MOST_TOLD, count, level_percent, listing, percent
from elmvar.report.scores import FEWEST_ROWS, Evaluation, HitRate, weak_spots

Status: TypeAlias = Literal["failed", "caution", "note", "passed"]

BEYOND_CHANCE = 3  # standard errors; more than the usual two, as errors are seldom independent

LARGE_GAP = 0.1  # between two shares, such as a coverage and its level: it changes decisions
_NEGLIGIBLE = 0.02  # a smaller miss in coverage, or gain over a constant, changes no decision
_WORSE_BY_CHANCE = 4  # times the constant's loss, which a handful of rows can give a good model


@dataclass(frozen=True)
class Finding:
    """One check's result. Its fields are keys of ``evaluate --json``."""

    check: str
    status: Status
    headline: str
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


def gravest_first(findings: Sequence[Finding]) -> list[Finding]:
    """The first is the verdict. Losing to a constant comes before all else."""

    def rank(finding: Finding) -> int:
        if finding.figures.get("worse"):
            return 0
        if finding.check == "training_rows":  # which puts every other finding in doubt
            return 1
        if finding.check == "coverage" and finding.status == "passed":
            return 4
        return {"failed": 2, "caution": 3, "note": 5, "passed": 6}[finding.status]

    return sorted(findings, key=rank)


def against_constant(
    loss: float, constant_loss: float, n_rows: int, detail: str, figures: dict[str, Any]
) -> Finding:
    """The losses are squared errors, or log losses."""
    status: Status
    worse = loss > constant_loss and not math.isclose(loss, constant_loss)
    if worse and n_rows < FEWEST_ROWS and loss < _WORSE_BY_CHANCE * constant_loss:
        status, how = "caution", "worse than a constant prediction, on too few rows to be sure"
    elif worse:
        status, how = "failed", "worse than a constant prediction"
    elif loss >= (1 - _NEGLIGIBLE) * constant_loss:
        status, how = "caution", "little or no better than a constant prediction"
    else:
        status, how = "passed", "better than a constant prediction"
    return Finding("constant", status, f"The model is {how}.", detail, {"worse": worse, **figures})


def overlap_warning(evaluation: Evaluation) -> str | None:
    if not evaluation.is_training_data or evaluation.training_share is None:
        return None
    rows = "These are the training rows"
    if evaluation.training_share < 1:
        rows = f"About {percent(round(evaluation.training_share, 1))} of these are training rows"
    return (
        f"{rows}, so the scores flatter the model. Evaluate it on rows that it has not seen, or "
        "go by the held-out error that fit and info print."
    )


def of_coverage(
    evaluation: Evaluation, coverage: float, along: dict[str, list[HitRate]], sets: bool = False
) -> list[Finding]:
    """Whether the test is fair, and the intervals or ``sets`` hold: overall and by input."""
    what = "sets" if sets else "intervals"
    overall = _overall(coverage, evaluation.n_rows, evaluation.level, sets)
    findings = []
    if warning := overlap_warning(evaluation):
        headline = "This is not a fair test: the model has seen these rows."
        findings.append(Finding("training_rows", "caution", headline, warning))
    # Where they fail overall, only a range that is worse still is worth naming.
    weak = weak_spots(along, coverage if overall.status == "failed" else evaluation.level)
    if weak := weak[:MOST_TOLD]:
        sentences = [
            f"Where {name} is {held.label}, the {what} held "
            f"{'only ' + percent(held.share) if held.inside else 'none'} "
            f"of {count(held.rows, 'row')}."
            for name, held in weak
        ]
        places = [
            {"input": name, "range": held.label, "rows": held.rows, "coverage": held.share}
            for name, held in weak
        ]
        headline = f"The {what} do not hold everywhere."
        # The smallest sets promise their level only on average, and fall short between classes.
        status: Status = "note" if sets else "caution"
        findings.append(
            Finding("weak_spots", status, headline, " ".join(sentences), {"places": places})
        )
        if overall.status == "passed":
            overall = replace(overall, headline=f"The {what} hold on average.")
    return [*findings, overall]


def _overall(coverage: float, n_rows: int, level: float, sets: bool) -> Finding:
    low, high = HitRate("", round(coverage * n_rows), n_rows).limits()
    slack, what = min(_NEGLIGIBLE, (1 - level) / 4), "sets" if sets else "intervals"
    held = f"The {level_percent(level)} {what} held {percent(coverage)} of {count(n_rows, 'row')}"
    limits = f"from {percent(low)} to {percent(high)}"

    def finding(status: Status, headline: str, rest: str) -> Finding:
        figures = {"coverage": coverage, "limits": [low, high]}
        return Finding("coverage", status, headline, held + rest, figures)

    if high < level and coverage < level - slack:
        return finding(
            "failed",
            f"The {what} are too {'small' if sets else 'narrow'}.",
            ", which is fewer than chance explains. Expect more surprises than they admit.",
        )
    if n_rows < FEWEST_ROWS:
        headline = f"There are too few rows to judge the {what}."
        return finding("caution", headline, f"; the true rate could be anywhere {limits}.")
    # A set holds at least one class, so an accurate classifier's sets exceed their level.
    if low > level and coverage > level + 2 * slack and not sets:
        headline = "The intervals are wider than they need to be."
        return finding("caution", headline, ", which is more than chance explains.")
    rest = f", so the true rate is probably {limits}."
    if low > level - LARGE_GAP:
        return finding("passed", f"The {what} hold on these rows.", rest)
    return finding("caution", f"The {what} may hold; more rows would tell.", rest)


def of_extrapolation(evaluation: Evaluation, held: HitRate | None, what: str) -> list[Finding]:
    if held is None:
        return []
    share = evaluation.n_extrapolating / evaluation.n_rows
    many = share > MUCH_EXTRAPOLATION
    return [
        Finding(
            "extrapolation",
            "note" if many else "passed",
            f"{'Many' if many else 'Few'} rows are unlike the training rows.",
            f"The model is extrapolating in {count(evaluation.n_extrapolating, 'row')}, of which "
            f"the {what} held {percent(held.share)}.",
            {"share": share, "coverage": held.share},
        )
    ]


def of_shift(sentences: list[str], moved: list[str], figures: dict[str, Any]) -> Finding:
    """Whether these rows differ from the training rows, which alone is no fault of the model.

    The ``sentences`` tell of the target, and ``moved`` names inputs.
    """
    if moved:
        sentences = [*sentences, f"The values of {listing(moved, 5)} differ from training's."]
    figures = {**figures, "inputs": moved}
    if not sentences:
        detail = "Neither the target nor any input has clearly moved."
        return Finding("shift", "passed", "These rows resemble the training rows.", detail, figures)
    headline = "The data have drifted since training."
    return Finding("shift", "note", headline, " ".join(sentences), figures)
