"""A regressor's checks: accuracy, bias, and how its errors lie in time and space.

An error is the prediction minus the observation.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import haversine_distances

from elmvar.data.columns import DATE
from elmvar.io.names import figure, percent
from elmvar.report.findings import (
    BEYOND_CHANCE,
    Finding,
    Status,
    against_constant,
    gravest_first,
    of_coverage,
    of_extrapolation,
    of_shift,
)
from elmvar.report.scores import (
    FEWEST_ROWS,
    Checks,
    Comparison,
    Evaluation,
    HitRate,
    RegressionScores,
    RunningScores,
    check_target,
    equal_ranges,
    shifted_inputs,
)
from elmvar.runtime.backend import Array
from elmvar.spacetime.places import EARTH_RADIUS_KM

_MOST_GROUPS = 12  # periods, or lags of the variogram
_ROWS_PER_PERIOD = 15
_SORTED = 0.98  # a file whose targets' ranks follow its order so closely was sorted by them
MOST_DOTS = 2_000  # in a chart; so many sites make two million pairs
_WORTHWHILE = 0.05  # narrowing of the intervals
_NOTABLE_BIAS = 0.25  # of the RMSE; a smaller one adds under 3% to it
_HARMFUL_BIAS = 0.25  # of a 90% interval's width; it brings normal errors' coverage down to 79%
_CLEARLY_WORSE = 1.1  # times the constant's interval score, which a few misses can move
_NOTABLE_SHIFT = 0.5  # training standard deviations, in the target's average
_ALIKE = 0.7  # of the errors' variance: a lower semivariance is a correlation above 0.3


@dataclass(frozen=True)
class Period:
    """The rows of one stretch of time. These names are keys of ``evaluate --json``."""

    time: float  # the rows' average
    rows: int
    bias: float
    rmse: float
    coverage: float
    width: float

    @property
    def held(self) -> HitRate:
        return HitRate("", round(self.coverage * self.rows), self.rows)


@dataclass(frozen=True)
class Timeline:
    """When each sampled row is. Dates are in days."""

    column: str | None  # None for the order of the file's rows
    times: Array  # (n,), with NaN for a gap
    is_date: bool
    is_lead: bool  # the times count from the end of training

    @staticmethod
    def of(model: Any, coded: Array, observed: Array) -> "Timeline | None":
        """By the model's ``time``, or else its first date that varies, or else the file's order."""
        labels, kinds = model._layout.labels, model._layout.kinds
        if time := model.summary_.get("time"):
            column = labels.index(time["column"])
            lead = coded[:, column] - time["last"]
            return Timeline(labels[column], lead, kinds[column] == DATE, is_lead=True)
        for label, kind, times in zip(labels, kinds, coded.T, strict=True):
            if kind == DATE and len(np.unique(times[~np.isnan(times)])) > 1:
                return Timeline(label, times, is_date=True, is_lead=False)
        # In a file that is sorted by the target, any model's errors fall from top to bottom.
        steps = np.diff(observed)
        if max(np.sum(steps >= 0), np.sum(steps <= 0)) >= _SORTED * len(steps):
            return None
        return Timeline(None, np.arange(len(coded), dtype=float), is_date=False, is_lead=False)

    def stretches(self, count: int) -> list[Array]:
        """The rows of up to ``count`` stretches, earliest first, with about as many in each."""
        return equal_ranges(pl.Series(self.times, nan_to_null=True), count)

    def standard_error(self, checks: Checks) -> float:
        """The standard error of the mean error, by batch means, which allows for autocorrelation.

        With k periods whose mean errors are bᵢ it is √(Σ(bᵢ₊₁ − bᵢ)² / (2k(k − 1))), or 0 if k = 1.
        Successive differences keep a slow drift from inflating it.
        """
        steps = np.diff([period.bias for period in self.periods(checks)])
        return float(np.sqrt(steps @ steps / (2 * max(len(steps), 1) * (len(steps) + 1))))

    def periods(self, checks: Checks) -> list[Period]:
        count = int(np.clip(len(self.times) // _ROWS_PER_PERIOD, 1, _MOST_GROUPS))
        return [
            Period(
                time=float(self.times[rows].mean()),
                rows=int(rows.sum()),
                bias=float(checks.errors[rows].mean()),
                rmse=_root_mean_square(checks.errors[rows]),
                coverage=float(checks.inside[rows].mean()),
                width=float(checks.widths[rows].mean()),
            )
            for rows in self.stretches(count)
        ]


@dataclass(frozen=True)
class Lag:
    """The pairs of sites at about one distance. These names are keys of ``evaluate --json``."""

    distance: float
    pairs: int
    semivariance: float


@dataclass(frozen=True)
class SiteErrors:
    """The places of the sampled rows, with the average error at each."""

    columns: tuple[str, ...]
    lonlat: bool
    places: Array  # (k, 2): a third coordinate is averaged over, as time is
    errors: Array  # (k,)

    @staticmethod
    def of(model: Any, coded: Array, errors: Array) -> "SiteErrors | None":
        if not (coordinates := model.summary_.get("coordinates")):
            return None
        names = tuple(coordinates["columns"][:2])
        columns = [model._layout.labels.index(name) for name in names]
        placed = np.isfinite(coded[:, columns]).all(axis=1)
        if not placed.any():
            return None
        places, site = np.unique(coded[placed][:, columns], axis=0, return_inverse=True)
        means = np.bincount(site.ravel(), errors[placed]) / np.bincount(site.ravel())
        kept = np.random.default_rng(0).permutation(len(places))[:MOST_DOTS]
        return SiteErrors(names, coordinates["lonlat"], places[kept], means[kept])

    def distances(self) -> Array:
        """Between each pair of sites: in kilometres on the globe, or in the coordinates' unit."""
        if not self.lonlat:
            return np.asarray(pdist(self.places))
        angles = haversine_distances(np.radians(self.places[:, ::-1]))
        return np.asarray(EARTH_RADIUS_KM * squareform(angles, checks=False))

    def variogram(self) -> list[Lag]:
        """Half the mean squared difference of the errors, over the nearer half of the pairs.

        Each lag holds more pairs than the last, so that short distances are resolved finely.
        """
        distances, halves = self.distances(), pdist(self.errors[:, None], "sqeuclidean") / 2
        order = np.argsort(distances)[: len(distances) // 2]
        n_lags = min(int(np.sqrt(len(order) / FEWEST_ROWS)), _MOST_GROUPS)
        if n_lags < 2:
            return []
        ends = (len(order) * np.linspace(0, 1, n_lags + 1)[1:-1] ** 2).astype(int)
        return [
            Lag(float(distances[pairs].mean()), len(pairs), float(halves[pairs].mean()))
            for pairs in np.split(order, ends)
        ]


@dataclass(frozen=True)
class Assessment:
    """All that is known of one target."""

    scores: RegressionScores
    checks: Checks
    timeline: Timeline | None
    sites: SiteErrors | None
    variogram: list[Lag]
    findings: list[Finding]  # the verdict first


def assess(model: Any, X: Any, evaluation: Evaluation, totals: RunningScores) -> list[Assessment]:
    """Each target's assessment. ``X`` is the evaluation's sample, as the model takes it."""
    prediction, coded = (
        model.predict_distribution(X),
        np.concatenate(list(model._coded(X)), dtype=float),
    )
    moved, n_rows, assessments = shifted_inputs(model, coded), evaluation.n_rows, []
    for target in range(len(model.target_names_)):
        scores, comparison = totals.of_target(target)
        checks = check_target(
            prediction, evaluation.inputs, evaluation.observed, target, evaluation.level
        )
        timeline = Timeline.of(model, coded, checks.observed)
        sites = SiteErrors.of(model, coded, checks.errors)
        variogram = sites.variogram() if sites else []
        coverage = of_coverage(evaluation, scores.coverage, checks.along)
        lasting = timeline.standard_error(checks) if timeline else 0.0
        findings = [
            of_accuracy(scores, comparison, n_rows),
            *([] if coverage[-1].status == "failed" else of_intervals(comparison, n_rows)),
            *coverage,
            of_bias(scores, comparison, n_rows, lasting),
            *(of_drift(timeline, checks, comparison.width) if timeline else []),
            *_of_shift(scores.name, comparison, moved, n_rows),
            *of_extrapolation(evaluation, checks.extrapolating, "intervals"),
            *([of_neighbours(sites, variogram)] if sites and variogram else []),
        ]
        assessments.append(
            Assessment(scores, checks, timeline, sites, variogram, gravest_first(findings))
        )
    return assessments


def of_accuracy(scores: RegressionScores, comparison: Comparison, n_rows: int) -> Finding:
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
    """Compare interval scores, since absurdly wide intervals would pass on coverage alone."""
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


def _offset_status(
    offset: float, independent: float, lasting: float, rmse: float, width: float
) -> Status:
    """The status of an average error ``offset``, given its two standard errors.

    ``independent`` takes the rows as independent, and ``lasting`` allows for autocorrelation. An
    offset that is large beside the intervals' ``width`` fails even if autocorrelation explains it.
    """
    if abs(offset) <= max(BEYOND_CHANCE * independent, _NOTABLE_BIAS * rmse):
        return "passed"
    if abs(offset) > _HARMFUL_BIAS * width:
        return "failed"
    return "caution" if abs(offset) > BEYOND_CHANCE * lasting else "passed"


def of_bias(
    scores: RegressionScores, comparison: Comparison, n_rows: int, lasting: float
) -> Finding:
    bias = comparison.bias
    scatter = max(scores.rmse**2 - bias**2, 0) ** 0.5 if n_rows >= FEWEST_ROWS else scores.rmse
    status = _offset_status(bias, scatter / n_rows**0.5, lasting, scores.rmse, comparison.width)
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
    status = _offset_status(change / 2, standard_error / 2, lasting / 2, rmse, width)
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


def of_neighbours(sites: SiteErrors, variogram: list[Lag]) -> Finding:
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
