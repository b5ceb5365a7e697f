"""A regressor's checks: accuracy, bias, and how its errors lie in time and space.

An error is the prediction minus the observation.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import haversine_distances

from elmvar.data.columns import DATE, NUMBER
from elmvar.evaluation.findings import (
    BEYOND_CHANCE,
    Assessment,
    Finding,
    Status,
    against_constant,
    of_coverage,
    of_extrapolation,
    of_shift,
)
from elmvar.evaluation.scores import FEWEST_ROWS, Reservoir, Tally, equal_ranges
from elmvar.explanation.black_box import ROUNDING
from elmvar.io.names import figure, level_percent, percent
from elmvar.models.fitted import TargetStatistics
from elmvar.runtime.backend import Array
from elmvar.spacetime.places import EARTH_RADIUS_KM
from elmvar.uncertainty.held_out import skill

CONSTANT_LEVEL = 0.9  # of the interval between the training quantiles that a model records
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_GROUPS = 12  # periods, or lags of the variogram
_ROWS_PER_PERIOD = 15
_SORTED = 0.98  # a file whose targets' ranks follow its order so closely was sorted by them
MOST_DOTS = 2_000  # in a chart; so many sites make two million pairs
_NOTABLE_BIAS = 0.25  # of the RMSE; a smaller one adds under 3% to it
_HARMFUL_BIAS = 0.25  # of a 90% interval's width; it brings normal errors' coverage down to 79%
_CLEARLY_WORSE = 1.1  # times a baseline's score, which a few misses can move
_NOTABLE_SHIFT = 0.5  # training standard deviations, in the target's average
_ALIKE = 0.7  # of the errors' variance: a lower semivariance is a correlation above 0.3


@dataclass(frozen=True)
class RegressionScores:
    """One target's scores. These names are the keys of ``evaluate --json``."""

    name: str
    rmse: float
    r2: float | None  # None when the observed values are all the same
    coverage: float
    width: float
    interval_score: float
    crps: float

    def rows(self, level: float) -> list[tuple[str, str, str]]:
        """Each score's name, value and meaning."""
        r2 = "none" if self.r2 is None else figure(self.r2) if self.r2 < -1 else f"{self.r2:.3f}"
        return [
            ("RMSE", figure(self.rmse), "typical error"),
            ("R²", r2, "share of the variation explained"),
            ("Coverage", f"{self.coverage:.1%}", f"held by the {level_percent(level)} intervals"),
            ("Width", figure(self.width), "of an interval, on average"),
            ("Interval score", figure(self.interval_score), "width and misses; lower is better"),
            ("CRPS", figure(self.crps), "error of the distribution; lower is better"),
        ]


def summarised(mean: dict[str, Any]) -> dict[str, Any]:
    """What ``evaluate --json`` says of a lead, a series or a period, from its mean scores."""
    naive = mean["naive_squared_error"]
    return {
        "rows": mean["rows"],
        "rmse": mean["squared_error"] ** 0.5,
        "naive_rmse": naive and naive**0.5,
        "bias": mean["error"],
    } | {key: mean[key] for key in ("coverage", "width", "interval_score")}


@dataclass(frozen=True)
class Timeline:
    """When each sampled row is. Dates are in days."""

    column: str | None  # None for the order of the file's rows
    times: Array  # (n,), with NaN for a gap
    kind: str  # of that column
    step: float | None = None  # if set, the times count from each series' end, in steps so long

    @staticmethod
    def by_time(model: Any, sample: Reservoir) -> "Timeline":
        """By lead, if the rows come after the training rows."""
        layout, placement = model._layout, model._record.placement
        (column, _, last), panel = placement.periods[0], placement.panel
        name, kind, times = layout.labels[column], layout.kinds[column], sample.coded[:, column]
        if panel is None and np.any(times > last):  # a model of format 2 knows no steps
            return Timeline(name, times - last, kind, 1.0)
        if 2 * sample.rows["lead"].count() < len(times):
            return Timeline(name, times, kind)
        return Timeline(name, panel.steps.length * sample["lead"], kind, panel.steps.length)

    @staticmethod
    def of(model: Any, sample: Reservoir) -> "Timeline | None":
        """By the model's ``time``, or else its first date that varies, or else the file's order."""
        if model._record.placement.time is not None:
            return Timeline.by_time(model, sample)
        for column in model._layout.columns_of(DATE):
            times = sample.coded[:, column]
            if len(np.unique(times[~np.isnan(times)])) > 1:
                return Timeline(model._layout.labels[column], times, DATE)
        # In a file that is sorted by the target, any model's errors fall from top to bottom.
        steps = np.diff(sample["observed"][sample["limit"] == 0])
        if max(np.sum(steps >= 0), np.sum(steps <= 0)) >= _SORTED * len(steps):
            return None
        return Timeline(None, np.arange(len(sample.coded), dtype=float), NUMBER)

    def spells(self, count: int | None = None) -> list[Array]:
        """The rows of up to ``count`` periods, earliest first, with about as many in each."""
        count = count or int(np.clip(len(self.times) // _ROWS_PER_PERIOD, 1, _MOST_GROUPS))
        return equal_ranges(pl.Series(self.times, nan_to_null=True), count)

    def standard_error(self, sample: Reservoir) -> float:
        """The standard error of the mean error, by batch means, which allows for autocorrelation.

        With k periods whose mean errors are bᵢ it is √(Σ(bᵢ₊₁ − bᵢ)² / (2k(k − 1))), or 0 if k = 1.
        Successive differences keep a slow drift from inflating it.
        """
        steps = np.diff([sample.mean(sample["error"], rows) for rows in self.spells()])
        return float(np.sqrt(steps @ steps / (2 * max(len(steps), 1) * (len(steps) + 1))))

    def periods(self, sample: Reservoir) -> list[dict[str, Any]]:
        return [
            {"time": float(self.times[rows].mean()), **summarised(sample.means(rows))}
            for rows in self.spells()
        ]


class Lag(NamedTuple):
    """The pairs of sites at about one distance. These names are keys of ``evaluate --json``."""

    distance: float
    pairs: int
    semivariance: float


def variogram(distances: Array, halves: Array) -> list[Lag]:
    """The mean of ``halves`` of squared differences by distance, over the nearer half of the pairs.

    Each lag holds more pairs than the last, so that short distances are resolved finely.
    """
    order = np.argsort(distances)[: len(distances) // 2]
    n_lags = min(int(np.sqrt(len(order) / FEWEST_ROWS)), _MOST_GROUPS)
    if n_lags < 2:
        return []
    ends = (len(order) * np.linspace(0, 1, n_lags + 1)[1:-1] ** 2).astype(int)
    return [
        Lag(float(distances[pairs].mean()), len(pairs), float(halves[pairs].mean()))
        for pairs in np.split(order, ends)
    ]


def field_variogram(field: Any, variance: float) -> list[Lag]:
    """Of a field's detrended values, between sites at one time. ``variance`` is the target's."""
    (points, values), rng = field.detrended(variance), np.random.default_rng(0)
    moment = np.unique(points[:, -1], return_inverse=True)[1]
    kept = np.lexsort([rng.random(len(points)), rng.permutation(len(points))[moment]])[:MOST_DOTS]
    together = pdist(points[kept, -1:]) == 0
    halves = pdist(values[kept, None], "sqeuclidean") / 2
    return variogram(pdist(points[kept, :-1])[together], halves[together])


@dataclass(frozen=True)
class SiteErrors:
    """The places of the sampled rows, with the average error and observed value at each."""

    columns: tuple[str, ...]
    lonlat: bool
    places: Array  # (k, 2): a third coordinate is averaged over, as time is
    errors: Array  # (k,)
    observed: Array  # (k,)

    @staticmethod
    def of(model: Any, sample: Reservoir) -> "SiteErrors | None":
        columns = list((placement := model._record.placement).coordinates[:2])
        placed = np.isfinite(points := sample.coded[:, columns]).all(axis=1)
        if not (columns and placed.any()):
            return None
        places, site = np.unique(points[placed], axis=0, return_inverse=True)
        site, weight = site.ravel(), sample["weight"][placed]
        kept = np.random.default_rng(0).permutation(len(places))[:MOST_DOTS]
        errors, observed = (
            (np.bincount(site, weight * sample[name][placed]) / np.bincount(site, weight))[kept]
            for name in ("error", "observed")
        )
        names = tuple(model._layout.labels[column] for column in columns)
        return SiteErrors(names, placement.lonlat, places[kept], errors, observed)

    def distances(self) -> Array:
        """Between each pair of sites: in kilometres on the globe, or in the coordinates' unit."""
        if not self.lonlat:
            return np.asarray(pdist(self.places))
        angles = haversine_distances(np.radians(self.places[:, ::-1]))
        return np.asarray(EARTH_RADIUS_KM * squareform(angles, checks=False))

    def variogram(self) -> list[Lag]:
        return variogram(self.distances(), pdist(self.errors[:, None], "sqeuclidean") / 2)


def assess(
    model: Any, index: int, tally: Tally, sample: Reservoir, level: float, new_rows: bool
) -> Assessment:
    """Only ``new_rows``, which the model was given after its fit, are compared with training's."""
    mean, name = sample.totals, model.target_names_[index]
    variance = max(mean["squared_shift"] - mean["shift"] ** 2, 0)
    figures = {key: mean[key] for key in ("coverage", "width", "interval_score", "crps")}
    r2 = skill(mean["squared_error"], variance)
    scores = RegressionScores(name, mean["squared_error"] ** 0.5, r2, **figures)
    training = model._record.targets[index] if model._record.targets else None
    timeline, sites = Timeline.of(model, sample), SiteErrors.of(model, sample)
    coverage, series = of_coverage(sample.overall(), level, sample.along), tally.means("series")
    offsets = [of_bias(sample, timeline), *(of_drift(timeline, sample) if timeline else [])]
    n_rows = mean["rows"]
    if timeline and timeline.step and coverage[-1].status != "failed":
        # A forecast's errors last, so its rows are worth fewer, and its intervals allow for that.
        offsets = [replace(f, status="caution") if f.status == "failed" else f for f in offsets]
        n_rows = round(sample.independent(sample["error"]))
    findings = [
        *of_naive(series, model._record.placement),
        of_accuracy(scores, mean, variance**0.5, training, n_rows),
        *([] if coverage[-1].status == "failed" else of_intervals(mean, n_rows)),
        *coverage,
        *offsets,
        *([_of_shift(model, name, sample, training)] if training and new_rows else []),
        *of_extrapolation(sample, "intervals"),
        *(of_neighbours(sites) if sites else []),
        *of_limits(float(np.average(sample["limit"], weights=sample["frequency"]))),
    ]
    tables = {
        key: [{key: row[key], **summarised(row)} for row in rows if row[key] is not None]
        for key, rows in (("lead", tally.means("lead")), ("series", series))
    }
    return Assessment(sample, findings, scores, index, tables)


def of_accuracy(
    scores: RegressionScores,
    mean: dict[str, Any],
    std: float,
    training: TargetStatistics | None,
    n_rows: int,
) -> Finding:
    """A model of format 1 has no ``training`` statistics."""
    constant = training.mean if training else mean["observed"]
    whose = "the training" if training else "these rows'"
    theirs = float(np.hypot(std, mean["observed"] - constant))
    if not (training or theirs):
        headline = "There is no constant prediction to compare with."
        return Finding("constant", "note", headline, "The observed values are all the same.")
    detail = (
        f"A prediction is typically off by {figure(scores.rmse)}, and always guessing {whose} "
        f"average, {figure(constant)}, is off by {figure(theirs)}."
    )
    if training is None:
        detail += " The model's file is too old to hold its training average."
    figures = {"constant": constant, "rmse": scores.rmse, "constant_rmse": theirs}
    finding = against_constant(scores.rmse**2, theirs**2, n_rows, detail, figures)
    if finding.status == "passed" and mean["rows"] >= FEWEST_ROWS and (scores.r2 or 0) < 0:
        headline = "The model beats a constant, but its errors exceed these rows' own spread."
        return replace(finding, status="caution", headline=headline)
    return finding


def of_naive(series: list[dict[str, Any]], placement: Any) -> list[Finding]:
    """Compare with the seasonal naive forecast, which repeats each series' last season.

    With mean squared errors a of the model and b of that forecast in each series, the ratio is
    √(Σ a/(a + b) / Σ b/(a + b)). So series count alike whatever their size, and none decides it.
    """
    losses = [(s["paired_squared_error"], s["naive_squared_error"]) for s in series]
    if not (shares := [a / (a + b) for a, b in losses if a or b]):
        return []
    ratio = float(np.sum(shares) / max(len(shares) - np.sum(shares), 1e-12)) ** 0.5
    by_chance = sum(s["rows"] for s in series) ** -0.5  # the standard error of such a ratio
    season, worse = placement.panel.season, ratio > max(_CLEARLY_WORSE, 1 + by_chance)
    status: Status = "failed" if worse else "caution" if ratio > 1 else "passed"
    what = f"repeating the last {season:,} steps" if season > 1 else "repeating the last value"
    its = "Series by series, its" if shares[1:] else "Its"
    detail = f"{its} errors are {figure(ratio)} times those of {what}"
    if len(shares) > 1:
        detail += f", and smaller in {np.sum(np.less(shares, 0.5)):,} of {len(shares):,}"
    how = "worse than" if worse else "better than" if ratio < 1 else "no better than"
    headline = f"The forecast is {how} the {'seasonal ' * (season > 1)}naive one."
    figures = {"worse": worse, "ratio": ratio, "season": season}
    return [Finding("seasonal_naive", status, headline, f"{detail}.", figures)]


def of_limits(share: float) -> list[Finding]:
    headline = "Some observed values are only limits."
    detail = (
        f"They are {percent(share)} of the rows. Each is scored at a draw from what the model "
        "expects beyond it, so they test only the chance that the model gave them."
    )
    return [Finding("limits", "note", headline, detail, {"share": share})] * bool(share)


def of_intervals(mean: dict[str, Any], n_rows: int) -> list[Finding]:
    """Compare interval scores, since absurdly wide intervals would pass on coverage alone."""
    ours, theirs = mean["usual_score"], mean["constant_score"]
    if theirs is None:
        return []
    worse = ours > theirs + ROUNDING * abs(mean["observed"])
    status: Status = "note" if worse else "passed"
    how = "are a little worse than" if worse else "match or beat"
    if worse and ours > _CLEARLY_WORSE * theirs:
        status, how = "failed" if n_rows >= FEWEST_ROWS else "caution", "are worse than"
    detail = (
        f"The 90% intervals score {figure(ours)}, and always giving the middle 90% of the "
        f"training values scores {figure(theirs)}; lower is better."
    )
    figures = {"interval_score": ours, "constant_interval_score": theirs}
    headline = f"The intervals {how} a constant one."
    return [Finding("constant_interval", status, headline, detail, figures)]


def _offset_status(
    offset: float, independent: float, lasting: float, rmse: float, width: float
) -> Status:
    """The status of an average error ``offset``, given its two standard errors.

    ``independent`` allows for the rows' weights and clusters, and ``lasting`` for spells in their
    order. Spells do not excuse an offset that is large beside the intervals' ``width``.
    """
    if abs(offset) <= max(BEYOND_CHANCE * independent, _NOTABLE_BIAS * rmse):
        return "passed"
    if abs(offset) > _HARMFUL_BIAS * width:
        return "failed"
    return "caution" if abs(offset) > BEYOND_CHANCE * lasting else "passed"


def of_bias(sample: Reservoir, timeline: Timeline | None) -> Finding:
    mean, n_rows = sample.totals, sample.independent(sample["error"])
    bias, rmse = mean["error"], mean["squared_error"] ** 0.5
    scatter = max(rmse**2 - bias**2, 0) ** 0.5 if mean["rows"] >= FEWEST_ROWS else rmse
    lasting = timeline.standard_error(sample) if timeline else 0
    status = _offset_status(bias, scatter / n_rows**0.5, lasting, rmse, mean["usual_width"])
    side = "high" if bias > 0 else "low"
    if status == "passed":
        headline = "There is no clear bias."
        detail = f"The average error is {figure(bias)}."
    else:
        headline = f"The predictions are biased: they run {side}."
        share = percent(min(bias**2 / rmse**2, 1))
        detail = f"A bias of {figure(abs(bias))} (too {side}) makes {share} of the squared error."
    return Finding("bias", status, headline, detail, {"bias": bias})


def of_drift(timeline: Timeline, sample: Reservoir) -> list[Finding]:
    """Whether the average error differs between the first third of the rows and the last."""
    thirds, errors = timeline.spells(3), sample["error"]
    figures: dict[str, Any] = {"along": timeline.column}
    if timeline.step:
        figures["by_lead_time"] = timeline.periods(sample)
    if len(thirds) < 2 or sum(rows.sum() for rows in thirds) < FEWEST_ROWS:
        return []
    ends = thirds[0], thirds[-1]
    early, late = (sample.mean(errors, rows) for rows in ends)
    change, rmse, width = late - early, sample.mean(errors**2) ** 0.5, sample.totals["usual_width"]
    variance = sample.mean((errors - np.where(ends[0], early, late)) ** 2, ends[0] | ends[1])
    standard_error = (variance * sum(1 / sample.independent(errors, rows) for rows in ends)) ** 0.5
    # Each end lies half the change from the middle.
    lasting = 6**0.5 * timeline.standard_error(sample)  # of the difference between two thirds
    status = _offset_status(change / 2, standard_error / 2, lasting / 2, rmse, width)
    along = f"over {timeline.column}" if timeline.column else "down the file"
    along = "with the lead" if timeline.step else along
    if status == "failed" and not timeline.column:  # the order need not be that of time
        status = "caution"
    headline = "There is no clear drift" if status == "passed" else "The errors drift"
    detail = (
        f"The average error is {figure(early)} in the first third of the rows, and "
        f"{figure(late)} in the last."
    )
    return [Finding("drift", status, f"{headline} {along}.", detail, {"change": change, **figures})]


def _of_shift(model: Any, name: str, sample: Reservoir, training: TargetStatistics) -> Finding:
    shift = sample.mean(sample["observed"]) - training.mean
    by_chance = BEYOND_CHANCE / sample.independent(sample["observed"]) ** 0.5
    clear = abs(shift) > training.std * max(_NOTABLE_SHIFT, by_chance)
    before = figure(training.mean)
    sentence = f"The average {name} has moved by {figure(shift)}, from {before} in training."
    return of_shift(model, sample, [sentence] * clear, {"target_shift": shift})


def of_neighbours(sites: SiteErrors) -> list[Finding]:
    if not (lags := sites.variogram()):
        return []
    nearest, variance = lags[0], float(sites.errors.var())
    apart = f"Sites about {figure(nearest.distance, 2)}{' km' * sites.lonlat} apart have errors"
    figures = {"variance": variance, "variogram": [lag._asdict() for lag in lags]}
    if nearest.semivariance >= _ALIKE * variance:
        detail = f"{apart} that are little more alike than any others."
        return [Finding("neighbours", "passed", "The errors form no patches.", detail, figures)]
    detail = (
        f"{apart} that are alike (correlation {1 - nearest.semivariance / variance:.2f}). Samples "
        "in the patches would help, and these scores are less sure than so many rows suggest."
    )
    return [Finding("neighbours", "note", "The errors form patches.", detail, figures)]
