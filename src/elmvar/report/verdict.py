"""What a regressor's scores mean, in plain words."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from elmvar.report.checks import Checks, check_target, shifted_inputs
from elmvar.report.findings import (
    BEYOND_CHANCE,
    FEWEST_ROWS,
    Finding,
    Status,
    against_constant,
    gravest_first,
    of_coverage,
    of_extrapolation,
    of_shift,
)
from elmvar.report.formats import figure, level_percent, percent
from elmvar.report.scores import Comparison, Evaluation, RunningScores, Scores
from elmvar.report.structure import Lag, Sites, Timeline
from elmvar.runtime.backend import Array

_WORTHWHILE = 0.05  # narrowing of the intervals
_NOTABLE_BIAS = 0.25  # of the RMSE; a smaller one adds under 3% to it
_HARMFUL_BIAS = 0.25  # of a 90% interval's width; it brings normal errors' coverage down to 79%
_CLEARLY_WORSE = 1.1  # times the constant's interval score, which a few misses can move
_NOTABLE_SHIFT = 0.5  # training standard deviations, in the target's average
_ALIKE = 0.7  # of the errors' variance: a lower semivariance is a correlation above 0.3


@dataclass(frozen=True)
class Assessment:
    """All that is known of one target."""

    scores: Scores
    checks: Checks
    timeline: Timeline | None
    sites: Sites | None
    variogram: list[Lag]
    findings: list[Finding]  # the verdict first


def assess(model: Any, X: Any, evaluation: Evaluation, totals: RunningScores) -> list[Assessment]:
    """Each target's assessment. ``X`` is the evaluation's sample, as the model takes it."""
    found, coded = model.predict_distribution(X), np.concatenate(list(model._coded(X)), dtype=float)
    moved, assessments = shifted_inputs(model, coded), []
    for target in range(len(model.target_names_)):
        scores, comparison = totals.of_target(target)
        checks = check_target(
            found, evaluation.inputs, evaluation.observed, target, evaluation.level
        )
        timeline = Timeline.of(model, coded, checks.observed)
        sites = Sites.of(model, coded, checks.errors)
        variogram = sites.variogram() if sites else []
        coverage = of_coverage(evaluation, scores.coverage, checks.along)
        lasting = timeline.standard_error(checks) if timeline else 0.0
        findings = [
            of_accuracy(scores, comparison, evaluation.n_rows),
            *(
                of_intervals(comparison, evaluation.n_rows)
                if coverage[-1].status != "failed"
                else []
            ),
            *coverage,
            of_bias(scores, comparison, evaluation.n_rows, lasting),
            *(of_drift(timeline, checks, comparison.width) if timeline else []),
            *_of_shift(scores.name, comparison, moved, evaluation.n_rows),
            *of_extrapolation(evaluation, checks.extrapolating, "intervals"),
            *([of_neighbours(sites, variogram)] if sites and variogram else []),
        ]
        assessments.append(
            Assessment(scores, checks, timeline, sites, variogram, gravest_first(findings))
        )
    return assessments


def score_rows(scores: Scores, level: float) -> list[tuple[str, str, str]]:
    """Each score's name, value and meaning."""
    r2 = (
        "none" if scores.r2 is None else figure(scores.r2) if scores.r2 < -1 else f"{scores.r2:.3f}"
    )
    return [
        ("RMSE", figure(scores.rmse), "typical error"),
        ("R²", r2, "share of the variation explained"),
        ("Coverage", f"{scores.coverage:.1%}", f"held by the {level_percent(level)} intervals"),
        ("Width", figure(scores.width), "of an interval, on average"),
        ("Interval score", figure(scores.interval_score), "width and misses; lower is better"),
        ("CRPS", figure(scores.crps), "error of the distribution; lower is better"),
    ]


def of_accuracy(scores: Scores, comparison: Comparison, n_rows: int) -> Finding:
    theirs, whose = comparison.constant_rmse, "the training average"
    if comparison.training is None:
        whose = "these rows' average"
        if not theirs:
            headline = "There is no constant prediction to compare with."
            return Finding("constant", "note", headline, "The observed values are all the same.")
    detail = (
        f"A prediction is typically off by {figure(scores.rmse)}, and always guessing {whose}, "
        f"{figure(comparison.constant)}, is off by {figure(theirs)}."
    )
    if comparison.training is None:
        detail += " The model's file is too old to hold its training average."
    figures = {"constant": comparison.constant, "rmse": scores.rmse, "constant_rmse": theirs}
    finding = against_constant(scores.rmse**2, theirs**2, n_rows, detail, figures)
    if finding.status == "passed" and n_rows >= FEWEST_ROWS and (scores.r2 or 0) < 0:
        headline = "The model beats a constant, but its errors exceed these rows' own spread."
        return replace(finding, status="caution", headline=headline)
    return finding


def of_intervals(comparison: Comparison, n_rows: int) -> list[Finding]:
    """Intervals can hold their share by being absurdly wide."""
    ours, theirs = comparison.interval_score, comparison.constant_interval_score
    if theirs is None:
        return []
    worse = ours > _CLEARLY_WORSE * theirs
    return [
        Finding(
            "constant_interval",
            "passed" if not worse else "failed" if n_rows >= FEWEST_ROWS else "caution",
            f"The intervals {'are worse than' if worse else 'match or beat'} a constant one.",
            f"The 90% intervals score {figure(ours)}, and always giving the middle 90% of the "
            f"training values scores {figure(theirs)}; lower is better.",
            {"interval_score": ours, "constant_interval_score": theirs},
        )
    ]


def _gravity(
    offset: float, independent: float, lasting: float, rmse: float, width: float
) -> Status:
    """Of an error that many rows share, with its standard errors if errors last, and if not.

    A harmful one fails even if a spell of weather could explain it.
    """
    if abs(offset) <= max(BEYOND_CHANCE * independent, _NOTABLE_BIAS * rmse):
        return "passed"
    if abs(offset) > _HARMFUL_BIAS * width:
        return "failed"
    return "caution" if abs(offset) > BEYOND_CHANCE * lasting else "passed"


def of_bias(scores: Scores, comparison: Comparison, n_rows: int, lasting: float) -> Finding:
    bias = comparison.bias
    scatter = max(scores.rmse**2 - bias**2, 0) ** 0.5 if n_rows >= FEWEST_ROWS else scores.rmse
    status = _gravity(bias, scatter / n_rows**0.5, lasting, scores.rmse, comparison.width)
    side = "high" if bias > 0 else "low"
    if status == "passed":
        headline = "There is no clear bias."
        detail = f"The average error is {figure(bias)}."
    else:
        headline = f"The predictions are biased: they run {side}."
        share = percent(min(bias**2 / scores.rmse**2, 1))
        detail = f"A bias of {figure(abs(bias))} (too {side}) makes {share} of the squared error."
    return Finding("bias", status, headline, detail, {"bias": bias})


def of_drift(timeline: Timeline, checks: Checks, width: float) -> list[Finding]:
    """Whether the average error differs between the first third of the rows and the last."""
    thirds = timeline.stretches(3)
    figures: dict[str, Any] = {"along": timeline.column}
    if timeline.is_lead:
        figures["by_lead_time"] = [asdict(period) for period in timeline.periods(checks)]
    if len(thirds) < 2 or sum(rows.sum() for rows in thirds) < FEWEST_ROWS:
        return []
    early, late = checks.errors[thirds[0]], checks.errors[thirds[-1]]
    change, rmse = float(late.mean() - early.mean()), _root_mean_square(checks.errors)
    scatter = _root_mean_square(np.concatenate([early - early.mean(), late - late.mean()]))
    standard_error = scatter * (1 / len(early) + 1 / len(late)) ** 0.5
    # Each end lies half the change from the middle.
    lasting = 6**0.5 * timeline.standard_error(checks)  # of the difference between two thirds
    status = _gravity(change / 2, standard_error / 2, lasting / 2, rmse, width)
    along = f"over {timeline.column}" if timeline.column else "down the file"
    if status == "failed" and not timeline.column:  # the order need not be that of time
        status = "caution"
    headline = "There is no clear drift" if status == "passed" else "The errors drift"
    detail = (
        f"The average error is {figure(early.mean())} in the first third of the rows, and "
        f"{figure(late.mean())} in the last."
    )
    return [Finding("drift", status, f"{headline} {along}.", detail, {"change": change, **figures})]


def _root_mean_square(values: Array) -> float:
    return float(np.mean(values**2) ** 0.5)


def _of_shift(name: str, comparison: Comparison, moved: list[str], n_rows: int) -> list[Finding]:
    if not (training := comparison.training):
        return []
    shift = comparison.observed_mean - training["mean"]
    clear = abs(shift) > training["std"] * max(_NOTABLE_SHIFT, BEYOND_CHANCE / n_rows**0.5)
    sentence = (
        f"The average {name} has moved by {figure(shift)}, from {figure(training['mean'])} in "
        "training."
    )
    return [of_shift([sentence] * clear, moved, {"target_shift": shift})]


def of_neighbours(sites: Sites, variogram: list[Lag]) -> Finding:
    nearest, variance = variogram[0], float(sites.errors.var())
    apart = (
        f"Sites about {figure(nearest.distance, 2)}{' km' * sites.lonlat} apart have errors that"
    )
    figures = {"variance": variance, "variogram": [asdict(lag) for lag in variogram]}
    if nearest.semivariance >= _ALIKE * variance:
        detail = f"{apart} are little more alike than any others."
        return Finding("neighbours", "passed", "The errors form no patches.", detail, figures)
    detail = (
        f"{apart} are alike (correlation {1 - nearest.semivariance / variance:.2f}). Samples in "
        "the patches would help, and these scores are less sure than the number of rows suggests."
    )
    return Finding("neighbours", "note", "The errors form patches.", detail, figures)


def what_would_help(shares: dict[str, float], forecast: bool = False) -> str:
    """Width goes with the root of the variance, so removing a share s leaves √(1 − s) of it."""

    def narrowing(*parts: str) -> float:
        return float(1 - max(1 - sum(shares[part] for part in parts), 0) ** 0.5)

    data, members = narrowing("sampling", "bias"), narrowing("weight")
    if data >= _WORTHWHILE:
        more = "Newer data, and more of it," if forecast else "Much more data"
        advice = f"{more} could narrow the intervals by about {percent(data)}."
    else:
        advice = (
            "More rows of the same kind would narrow the intervals little, unless they reveal a "
            "pattern that now passes for noise. Another input might."
        )
    if members >= _WORTHWHILE:
        return f"{advice} More members (--members) could narrow them by {percent(members)}."
    return f"{advice} More members would make little difference."
