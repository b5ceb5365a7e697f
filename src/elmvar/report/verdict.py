"""What the scores mean, in plain words."""

from dataclasses import dataclass
from typing import Literal

from elmvar.io.names import count
from elmvar.report.checks import Checks, Held
from elmvar.report.formats import figure, level_percent, percent
from elmvar.report.scores import Evaluation, Scores

_FEWEST_ROWS = 30
_SLACK = 0.02  # a smaller miss in coverage changes no decision, however certain it is
_WORTHWHILE = 0.05  # narrowing of the intervals


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "caution", "bad"]
    headline: str
    reason: str


def score_rows(scores: Scores, level: float) -> list[tuple[str, str, str]]:
    """Each score's name, value and meaning."""
    r2 = (
        "none"
        if scores.r2 is None
        else f"{scores.r2:.3f}"
        if scores.r2 > -99
        else figure(scores.r2)
    )
    return [
        ("RMSE", figure(scores.rmse), "typical error"),
        ("R²", r2, "share of the variation explained"),
        ("Coverage", f"{scores.coverage:.1%}", f"held by the {level_percent(level)} intervals"),
        ("Width", figure(scores.width), "of an interval, on average"),
        ("Interval score", figure(scores.interval_score), "width and misses; lower is better"),
        ("CRPS", figure(scores.crps), "error of the distribution; lower is better"),
    ]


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


def judge_intervals(evaluation: Evaluation, scores: Scores, n_weak_spots: int = 0) -> Verdict:
    level, n_rows = evaluation.level, evaluation.n_rows
    low, high = Held("", round(scores.coverage * n_rows), n_rows).limits()
    slack = min(_SLACK, (1 - level) / 4)
    tally = f"{percent(scores.coverage)} of {count(n_rows, 'row')}"
    held = f"The {level_percent(level)} intervals held {tally}"
    if high < level and scores.coverage < level - slack:
        return Verdict(
            "bad",
            "The intervals are too narrow.",
            f"{held}, which is fewer than chance explains. Expect more surprises than they admit.",
        )
    if warning := overlap_warning(evaluation):
        return Verdict(
            "caution", "This is not a fair test: the model has seen these rows.", warning
        )
    if n_rows < _FEWEST_ROWS:
        return Verdict(
            "caution",
            "There are too few rows to judge the intervals.",
            f"{held}; the true rate could be anywhere from {percent(low)} to {percent(high)}.",
        )
    if n_weak_spots:
        return Verdict("caution", "The intervals hold on average, but not everywhere.", f"{held}.")
    if low > level and scores.coverage > level + 2 * slack:
        return Verdict(
            "caution",
            "The intervals are safe, but wider than they need to be.",
            f"{held}, which is more than chance explains.",
        )
    sure = low > level - 0.1
    return Verdict(
        "good" if sure else "caution",
        "The intervals hold on these rows."
        if sure
        else "The intervals may hold; more rows would tell.",
        f"{held}, so the true rate is probably from {percent(low)} to {percent(high)}.",
    )


def findings(evaluation: Evaluation, scores: Scores, checks: Checks) -> list[str]:
    """The sentences under the headline."""
    sentences = [_accuracy(scores)]
    # Where the intervals fail overall, only a range that is worse still is worth naming.
    fail = judge_intervals(evaluation, scores).tone == "bad"
    for name, held in checks.weak_spots(scores.coverage if fail else evaluation.level)[:3]:
        share = f"only {percent(held.share)}" if held.inside else "none"
        sentences.append(
            f"Where {name} is {held.label}, the intervals held {share} of "
            f"{count(held.rows, 'row')}."
        )
    if outside := checks.extrapolating:
        sentences.append(
            f"The model is extrapolating in {count(evaluation.n_extrapolating, 'row')}, "
            f"of which the intervals held {percent(outside.share)}."
        )
    return [*sentences, what_would_help(checks.shares)]


def _accuracy(scores: Scores) -> str:
    error = f"A prediction is typically off by {figure(scores.rmse)}"
    if scores.r2 is None:
        return f"{error}."
    if scores.r2 <= 0.01:
        return f"{error}, which is no better than always guessing these rows' average."
    return f"{error}. The model explains {percent(scores.r2)} of the variation in {scores.name}."


def what_would_help(shares: dict[str, float]) -> str:
    """Width goes with the root of the variance, so removing a share s leaves √(1 − s) of it."""

    def narrowing(*parts: str) -> float:
        return float(1 - max(1 - sum(shares[part] for part in parts), 0) ** 0.5)

    data, members = narrowing("sampling", "bias"), narrowing("weight")
    if data >= _WORTHWHILE:
        advice = f"Much more data could narrow the intervals by about {percent(data)}."
    else:
        advice = (
            "More rows of the same kind would narrow the intervals little, unless they reveal a "
            "pattern that now passes for noise. Another input might."
        )
    if members >= _WORTHWHILE:
        return f"{advice} More members (--members) could narrow them by {percent(members)}."
    return f"{advice} More members would make little difference."
