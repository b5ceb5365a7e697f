"""The result of a check, and the checks that hold for intervals and for sets of classes alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.special import kolmogi

from elmvar.data.columns import DATE
from elmvar.data.survey import SAMPLE_ROWS
from elmvar.evaluation.scores import FEWEST_ROWS, HitRate, Reservoir, weak_spots
from elmvar.explanation.sobol import MUCH_EXTRAPOLATION
from elmvar.io.names import MOST_TOLD, count, level_percent, listing, percent
from elmvar.runtime.backend import Array

Status: TypeAlias = Literal["failed", "caution", "note", "passed"]

BEYOND_CHANCE = 3  # standard errors; more than the usual two, as errors are seldom independent

LARGE_GAP = 0.1  # between two shares, such as a coverage and its level: it changes decisions
_NEGLIGIBLE = 0.02  # a smaller miss in coverage, or gain over a constant, changes no decision
_WORSE_BY_CHANCE = 4  # times the constant's loss, which a handful of rows can give a good model
_SHIFTED_BY = 0.25  # between two distribution functions; a normal moved by 0.64 of its spread
_SHIFT_BY_CHANCE = 0.001  # the chance that rows like the training rows are told of any shift
# Statuses and checks, gravest first. Losing to a baseline comes before all else, and then rows
# that the model has seen, which put every other finding in doubt.
_GRAVITY = ("worse", "training_rows", "failed", "caution", "held_out", "coverage", "note", "passed")


@dataclass(frozen=True)
class Finding:
    """One check's result. Its fields are keys of ``evaluate --json``."""

    check: str
    status: Status
    headline: str
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    """All that is known of one target, or with no ``scores``, of the inputs alone."""

    sample: Reservoir
    findings: list[Finding]
    scores: Any = None
    index: int = 0  # among the model's targets
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by lead and by series


def gravest_first(findings: Sequence[Finding]) -> list[Finding]:
    """The first is the verdict."""

    def rank(finding: Finding) -> int:
        marks = finding.check, finding.status, finding.figures.get("worse") and "worse"
        return next(place for place, mark in enumerate(_GRAVITY) if mark in marks)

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


def of_training_rows(share: float) -> Finding:
    rows = f"About {percent(round(share, 1))} of these are" if share < 1 else "These are the"
    detail = (
        f"{rows} training rows, so the scores flatter the model. Evaluate it on rows that it has "
        "not seen, or go by the held-out error that fit and info print."
    )
    headline = "This is not a fair test: the model has seen these rows."
    return Finding("training_rows", "caution", headline, detail)


def of_held_out() -> Finding:
    detail = (
        "Each was predicted by a fit that had not seen it. The intervals were calibrated on these "
        "errors, so their overall coverage is no test; that along each input is more telling."
    )
    return Finding("held_out", "note", "These scores are from held-out training rows.", detail)


def of_coverage(
    rate: HitRate, level: float, along: dict[str, list[HitRate]], sets: bool = False
) -> list[Finding]:
    """Whether the intervals or ``sets`` hold: overall and by input."""
    what, overall = "sets" if sets else "intervals", _overall(rate, level, sets)
    # Where they fail overall, only a range that is worse still is worth naming.
    weak = weak_spots(along, rate.share if overall.status == "failed" else level)[:MOST_TOLD]
    if not weak:
        return [overall]
    detail = " ".join(
        f"Where {name} is {held.label}, the {what} held "
        f"{'only ' + percent(held.share) if held.share else 'none'} of {count(held.rows, 'row')}."
        for name, held in weak
    )
    places = [{"input": n, "range": h.label, "rows": h.rows, "coverage": h.share} for n, h in weak]
    # The smallest sets promise their level only on average, and fall short between classes.
    status: Status = "note" if sets else "caution"
    headline = f"The {what} do not hold everywhere."
    if overall.status == "passed":
        overall = replace(overall, headline=f"The {what} hold on average.")
    return [Finding("weak_spots", status, headline, detail, {"places": places}), overall]


def _overall(rate: HitRate, level: float, sets: bool) -> Finding:
    coverage, (low, high) = rate.share, rate.limits()
    slack, what = min(_NEGLIGIBLE, (1 - level) / 4), "sets" if sets else "intervals"
    held = f"The {level_percent(level)} {what} held {rate}"
    if 2 * rate.independent < min(rate.rows, SAMPLE_ROWS):
        held += f" (worth about {rate.independent:,.0f} independent ones)"
    limits = f"from {percent(low)} to {percent(high)}"

    def finding(status: Status, headline: str, rest: str) -> Finding:
        figures = {"coverage": coverage, "limits": [low, high]}
        return Finding("coverage", status, headline, held + rest, figures)

    if high < level and coverage < level - slack:
        rest = ", which is fewer than chance explains. Expect more surprises than they admit."
        return finding("failed", f"The {what} are too {'small' if sets else 'narrow'}.", rest)
    if round(rate.independent) < FEWEST_ROWS:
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


def of_extrapolation(sample: Reservoir, what: str | None) -> list[Finding]:
    """``what`` held some of the flagged rows. With None there are no targets to vouch for them."""
    flagged, rate = sample["flagged"] > 0, sample.overall("flagged")
    if what and not flagged.any():
        return []
    many, figures = rate.share > MUCH_EXTRAPOLATION, {"share": rate.share}
    status: Status = "note" if many else "passed"
    detail = f"The model is extrapolating in {rate}"
    if what:
        figures["coverage"] = sample.held(flagged).share
        detail += f", and the {what} held {percent(figures['coverage'])} of those"
    elif rate.limits()[0] > MUCH_EXTRAPOLATION:
        status = "failed"
    headline = f"{'Many' if many else 'Few'} rows are unlike the training rows."
    return [Finding("extrapolation", status, headline, f"{detail}.", figures)]


def distribution(values: Array, weight: Array, at: Array) -> Array:
    """The share of the weight whose ``values`` are at most each of ``at``. A gap is the largest."""
    order = np.argsort(values)
    shares = np.append(0, np.cumsum(weight[order])) / weight.sum()
    return np.asarray(shares[np.searchsorted(values[order], at, "right")])


def input_shifts(model: Any, sample: Reservoir) -> tuple[dict[str, float], list[str]]:
    """Each input's distance from the model's background rows, and those that have clearly moved.

    The distance is Kolmogorov and Smirnov's, max |F − G|, and the farthest come first. A label's
    code orders it as well as any other way. Dates, places and series are expected to differ.
    """
    layout, placement, distances, moved = model._layout, model._record.placement, {}, set()
    expected = {*layout.columns_of(DATE), *placement.columns}
    expected |= {*placement.panel.series, *placement.panel.past_only} if placement.panel else set()
    for index, name in enumerate(layout.labels if model._background is not None else ()):
        if index not in expected:
            new, old = sample.coded[:, index], model._background[:, index]
            both, weight = np.append(new, old), sample["weight"]
            ours = distribution(new, weight, both)
            distances[name] = float(np.abs(ours - distribution(old, np.ones(len(old)), both)).max())
            scatter = (1 / sample.independent(ours[: len(new)]) + 1 / len(old)) ** 0.5
            by_chance = kolmogi(_SHIFT_BY_CHANCE / len(layout.kinds)) * scatter
            moved |= {name} if distances[name] > max(_SHIFTED_BY, by_chance) else set()
    ranked = dict(sorted(distances.items(), key=lambda item: -item[1]))
    return ranked, [name for name in ranked if name in moved]


def of_shift(
    model: Any, sample: Reservoir, sentences: list[str] | None, figures: dict[str, Any]
) -> Finding:
    """Whether these rows differ from the training rows. The ``sentences`` tell of the target.

    That alone is no fault of the model, unless there are no targets to show that it still holds.
    """
    distances, moved = input_shifts(model, sample)
    figures = {**figures, "inputs": moved, "distances": distances}
    told = [f"The values of {listing(moved)} differ from training's."] * bool(moved)
    if told := [*(sentences or ()), *told]:
        status: Status = "failed" if sentences is None else "note"
        headline = "The data have drifted since training."
        return Finding("shift", status, headline, " ".join(told), figures)
    if sentences is None and model._background is None:
        detail = "The model's file is too old to hold their distribution. Fit it again."
        return Finding("shift", "caution", "The inputs cannot be compared.", detail, figures)
    none = "No" if sentences is None else "Neither the target nor any"
    detail = f"{none} input has clearly moved."
    return Finding("shift", "passed", "These rows resemble the training rows.", detail, figures)
