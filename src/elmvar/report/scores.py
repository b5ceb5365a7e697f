"""Score a model on a table in one pass, and see where its intervals hold on a sample of rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr, kolmogi
from scipy.stats import binomtest

from elmvar import metrics
from elmvar.data.columns import DATE
from elmvar.io.columns.matching import MatchedTable
from elmvar.io.columns.notes import Fingerprint
from elmvar.io.names import count, figure, level_percent, listing, percent, short_figure
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.uncertainty.held_out import skill

SAMPLE_ROWS = 20_000

_CONSTANT_LEVEL = 0.9  # of the interval between the training quantiles that a model records
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
PARTS = ("noise", "sampling", "bias", "weight")
MOST_CATEGORIES = 8
GAP = "(gap)"

FEWEST_ROWS = 30  # with fewer, a 90% interval's coverage is not known to within ten points
_MOST_RANGES = 6
_FALSE_ALARMS = 0.05  # the chance that an honest model is told of any weak spot
_WEAK_BY = 0.07  # a smaller shortfall within one range is not worth a warning
_SHIFTED_BY = 0.25  # between two distribution functions; a normal moved by 0.64 of its spread
_SHIFT_BY_CHANCE = 0.001  # the chance that rows like the training rows are told of any shift


@dataclass(frozen=True)
class Evaluation:
    """The rows that were scored: those that have all the targets."""

    source: str
    level: float
    n_rows: int
    n_skipped: int
    n_extrapolating: int
    training_share: float | None  # of these rows, estimated; None when it cannot be known
    inputs: pl.DataFrame  # the sample, in the file's order
    observed: Array  # (rows of the sample, targets)

    @property
    def is_training_data(self) -> bool | None:
        """Real tables repeat some rows by chance, so it takes a majority."""
        return None if self.training_share is None else self.training_share >= 0.5


def score_table(data: MatchedTable, level: float, add: Callable[[Any, Array], Array]) -> Evaluation:
    """Hand each chunk to ``add(X, observed)``, which scores it and flags what extrapolates."""
    table, rng = data.table, np.random.default_rng(0)
    share_kept = min(1.0, SAMPLE_ROWS / table.n_rows)
    fingerprint, sample = Fingerprint(), []
    n_seen = n_rows = n_extrapolating = 0
    for rows in data:
        complete = rows.targets.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        inputs, targets = rows.inputs.filter(complete), rows.targets.filter(complete)
        if inputs.height:
            n_extrapolating += int(add(data.model.for_model(inputs), targets.to_numpy()).sum())
            fingerprint = fingerprint.adding(inputs.hstack(targets))
            chosen = pl.Series(rng.random(inputs.height) < share_kept).scatter(0, True)
            sample.append((inputs.filter(chosen), targets.filter(chosen).to_numpy()))
        n_seen, n_rows = n_seen + rows.inputs.height, n_rows + inputs.height
        report("Scoring", n_seen, table.n_rows)
    if not n_rows:
        raise ValueError(f"No row of {table.name} has a value for {listing(data.model.targets)}.")
    trained = data.model.fingerprint
    return Evaluation(
        source=table.name,
        level=level,
        n_rows=n_rows,
        n_skipped=n_seen - n_rows,
        n_extrapolating=n_extrapolating,
        training_share=fingerprint.share_within(trained) if trained else None,
        inputs=pl.concat(inputs for inputs, _ in sample),
        observed=np.vstack([observed for _, observed in sample]),
    )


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


@dataclass(frozen=True)
class Comparison:
    """One target beside the constant prediction. Intervals are at 90%, whatever the level asked."""

    training: dict[str, Any] | None  # from summary_; a format 1 model has no such record
    observed_mean: float
    observed_variance: float
    bias: float  # predicted minus observed, on average
    width: float
    interval_score: float
    constant_interval_score: float | None

    @property
    def constant(self) -> float:
        return float(self.training["mean"]) if self.training else self.observed_mean

    @property
    def constant_rmse(self) -> float:
        return float(np.hypot(self.observed_variance**0.5, self.observed_mean - self.constant))


class RunningScores:
    """A regressor's totals over the chunks so far, each with one entry per target."""

    def __init__(self, model: Any, level: float) -> None:
        self._model, self._level, self._n_rows = model, level, 0
        self._training = [target.get("training") for target in model.summary_["targets"]]
        self._totals: dict[str, Any] = {}
        self._origin: Array | None = None

    def add(self, X: Any, observed: Array) -> Array:
        prediction: Prediction = self._model.predict_distribution(X)
        # Squares about a value near the mean keep their digits when the mean is large.
        self._origin = observed[0] if self._origin is None else self._origin
        y = observed.reshape(prediction.mean.shape)
        lower, upper = prediction.interval(self._level)
        with warnings.catch_warnings(action="ignore"):  # about a level that was not asked for
            usual = prediction.interval(_CONSTANT_LEVEL)
        ends = np.transpose([seen["quantiles"] if seen else (0, 0) for seen in self._training])
        low, high = (np.broadcast_to(end, observed.shape) for end in ends)
        means = {
            "error": np.mean(prediction.mean - y, axis=0),
            "squared_error": np.mean((prediction.mean - y) ** 2, axis=0),
            "shift": np.mean(observed - self._origin, axis=0),
            "squared_shift": np.mean((observed - self._origin) ** 2, axis=0),
            "coverage": metrics.coverage(y, lower, upper),
            "width": np.mean(upper - lower, axis=0),
            "interval_score": metrics.interval_score(y, lower, upper, self._level),
            "crps": metrics.crps(y, prediction),
            "usual_width": np.mean(usual[1] - usual[0], axis=0),
            "usual_score": metrics.interval_score(y, *usual, _CONSTANT_LEVEL),
            "constant_score": metrics.interval_score(observed, low, high, _CONSTANT_LEVEL),
        }
        for key, mean in means.items():
            self._totals[key] = self._totals.get(key, 0) + len(y) * np.atleast_1d(mean)
        self._n_rows += len(y)
        return prediction.extrapolating

    def of_target(self, target: int) -> tuple[RegressionScores, Comparison]:
        assert self._origin is not None
        mean = {key: float(total[target] / self._n_rows) for key, total in self._totals.items()}
        variance = max(mean["squared_shift"] - mean["shift"] ** 2, 0)
        training = self._training[target]
        scores = RegressionScores(
            name=self._model.target_names_[target],
            rmse=mean["squared_error"] ** 0.5,
            r2=skill(mean["squared_error"], variance),
            **{key: mean[key] for key in ("coverage", "width", "interval_score", "crps")},
        )
        return scores, Comparison(
            training,
            observed_mean=float(self._origin[target]) + mean["shift"],
            observed_variance=variance,
            bias=mean["error"],
            width=mean["usual_width"],
            interval_score=mean["usual_score"],
            constant_interval_score=mean["constant_score"] if training else None,
        )


@dataclass(frozen=True)
class HitRate:
    """How many of some rows fell within their intervals."""

    label: str
    inside: int
    rows: int

    @staticmethod
    def of(label: str, inside: Array) -> "HitRate":
        return HitRate(label, int(inside.sum()), len(inside))

    @property
    def share(self) -> float:
        return self.inside / self.rows

    def __str__(self) -> str:
        return f"{percent(self.share)} of {count(self.rows, 'row')}"

    def limits(self) -> tuple[float, float]:
        """Wilson's 95% score interval for the share."""
        low, high = binomtest(self.inside, self.rows).proportion_ci(method="wilson")
        return float(low), float(high)

    def falls_short(self, level: float, n_looks: int) -> bool:
        """Whether the share is well below ``level``: a binomial test, Bonferroni over n_looks."""
        unlikely = bdtr(self.inside, self.rows, level) < _FALSE_ALARMS / n_looks
        return bool(unlikely and self.share < level - _WEAK_BY)


@dataclass(frozen=True)
class Checks:
    """One target's results on the sample."""

    observed: Array
    mean: Array
    inside: Array
    widths: Array
    calibration: list[HitRate]  # at each of LEVELS
    along: dict[str, list[HitRate]]  # by input
    shares: dict[str, float]  # of the variance, by part, averaged over rows
    extrapolating: HitRate | None

    @property
    def errors(self) -> Array:
        return self.mean - self.observed


def weak_spots(along: dict[str, list[HitRate]], level: float) -> list[tuple[str, HitRate]]:
    """The inputs' ranges in which the intervals clearly fail, worst first."""
    places = [(name, held) for name, ranges in along.items() for held in ranges]
    weak = [place for place in places if place[1].falls_short(level, len(places))]
    return sorted(weak, key=lambda place: place[1].limits()[1])


def held_along(inputs: pl.DataFrame, inside: Array) -> dict[str, list[HitRate]]:
    return {c.name: [HitRate.of(label, inside[rows]) for label, rows in _ranges(c)] for c in inputs}


def shifted_inputs(model: Any, coded: Array) -> list[str]:
    """The inputs whose values differ from those of the kept training rows, the farthest first.

    This is Kolmogorov and Smirnov's test. A label's code orders it as well as any other way. Dates
    are left out, since they are expected to move on.
    """
    if model._background is None:
        return []
    layout, gaps = model._layout, {}
    samples = [
        np.sort(np.nan_to_num(rows, nan=np.inf), axis=0) for rows in (coded, model._background)
    ]
    rows = 1 / sum(1 / len(sample) for sample in samples)
    by_chance = kolmogi(_SHIFT_BY_CHANCE / len(layout.kinds)) / rows**0.5
    for index in np.flatnonzero(np.array(layout.kinds) != DATE):
        values = np.concatenate([sample[:, index] for sample in samples])
        new, old = (np.searchsorted(s[:, index], values, "right") / len(s) for s in samples)
        gaps[layout.labels[index]] = np.abs(new - old).max()
    moved = [name for name, gap in gaps.items() if gap > max(_SHIFTED_BY, by_chance)]
    return sorted(moved, key=lambda name: -gaps[name])


def of_target(values: Array, target: int) -> Array:
    return values if values.ndim == 1 else values[:, target]


def check_target(
    prediction: Prediction, inputs: pl.DataFrame, observed: Array, target: int, level: float
) -> Checks:
    y = observed[:, target]

    def bounds_at(share: float) -> list[Array]:
        with warnings.catch_warnings(action="ignore"):  # about levels that were not asked for
            return [of_target(bound, target) for bound in prediction.interval(share)]

    def inside_at(share: float) -> Array:
        lower, upper = bounds_at(share)
        return np.asarray((lower <= y) & (y <= upper))

    inside = inside_at(level)
    parts = np.array([of_target(getattr(prediction, f"{p}_variance"), target) for p in PARTS])
    shares = np.mean(parts / np.maximum(parts.sum(axis=0), np.finfo(float).tiny), axis=1)
    flagged = prediction.extrapolating
    return Checks(
        observed=y,
        mean=of_target(prediction.mean, target),
        inside=inside,
        widths=np.ptp(bounds_at(level), axis=0),
        calibration=[HitRate.of(str(share), inside_at(share)) for share in LEVELS],
        along=held_along(inputs, inside),
        shares=dict(zip(PARTS, shares.tolist(), strict=True)),
        extrapolating=HitRate.of("extrapolating", inside[flagged]) if flagged.any() else None,
    )


def _ranges(column: pl.Series) -> list[tuple[str, Array]]:
    """Labelled sets of rows that together make up the column."""
    present = column.is_not_null().to_numpy()
    if column.dtype in (pl.String, pl.Boolean) or column.n_unique() <= _MOST_RANGES:
        values = commonest(column, MOST_CATEGORIES)
        values = values if column.dtype == pl.String else sorted(values)
        sets = [(label_of(v, 6), column.eq_missing(v).to_numpy()) for v in values]
        sets.append(("(others)", present & ~np.any([rows for _, rows in sets], axis=0)))
    else:
        n_ranges = int(np.clip(present.sum() // FEWEST_ROWS, 2, _MOST_RANGES))
        sets = [(_span(column.filter(rows)), rows) for rows in equal_ranges(column, n_ranges)]
    return [(label, rows) for label, rows in (*sets, (GAP, ~present)) if rows.any()]


def equal_ranges(column: pl.Series, count: int) -> list[Array]:
    """The rows of up to ``count`` ranges, from low to high. Tied values stay in one range."""
    place = (column.rank("average").to_numpy() - 0.5) * count // max(column.count(), 1)
    return [place == index for index in np.unique(place[~np.isnan(place)])]


def commonest(column: pl.Series, most: int) -> list[Any]:
    tally = column.drop_nulls().alias("value").value_counts(name="n")
    return tally.sort("n", "value", descending=[True, False])["value"].head(most).to_list()


def _span(values: pl.Series) -> str:
    low, high = values.min(), values.max()
    for digits in (3, 5, 8):
        if label_of(low, digits) != label_of(high, digits):
            return f"{label_of(low, digits)} to {label_of(high, digits)}"
    return label_of(low, 6)


def label_of(value: Any, digits: int = 3) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return (
            f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if digits > 3 else f"{value:%Y-%m-%d}"
        )
    if isinstance(value, float):
        return short_figure(value, digits).replace(",", "")
    return GAP if value is None else str(value)
