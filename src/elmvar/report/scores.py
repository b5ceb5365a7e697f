"""Score a model on a table in one pass, and keep a bounded sample of the rows for charts."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from elmvar import metrics
from elmvar.io.fingerprint import Fingerprint
from elmvar.io.matching import MatchedTable
from elmvar.io.names import listing
from elmvar.prediction import Prediction
from elmvar.runtime.backend import Array
from elmvar.runtime.progress import report
from elmvar.uncertainty.held_out import skill

SAMPLE_ROWS = 20_000

_CONSTANT_LEVEL = 0.9  # of the interval between the training quantiles that a model records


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
class Scores:
    """One target's scores. These names are the keys of ``evaluate --json``."""

    name: str
    rmse: float
    r2: float | None  # None when the observed values are all the same
    coverage: float
    width: float
    interval_score: float
    crps: float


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
        found: Prediction = self._model.predict_distribution(X)
        # Squares about a value near the mean keep their digits when the mean is large.
        self._origin = observed[0] if self._origin is None else self._origin
        y = observed.reshape(found.mean.shape)
        lower, upper = found.interval(self._level)
        with warnings.catch_warnings(action="ignore"):  # about a level that was not asked for
            usual = found.interval(_CONSTANT_LEVEL)
        ends = np.transpose([seen["quantiles"] if seen else (0, 0) for seen in self._training])
        low, high = (np.broadcast_to(end, observed.shape) for end in ends)
        means = {
            "error": np.mean(found.mean - y, axis=0),
            "squared_error": np.mean((found.mean - y) ** 2, axis=0),
            "shift": np.mean(observed - self._origin, axis=0),
            "squared_shift": np.mean((observed - self._origin) ** 2, axis=0),
            "coverage": metrics.coverage(y, lower, upper),
            "width": np.mean(upper - lower, axis=0),
            "interval_score": metrics.interval_score(y, lower, upper, self._level),
            "crps": metrics.crps(y, found),
            "usual_width": np.mean(usual[1] - usual[0], axis=0),
            "usual_score": metrics.interval_score(y, *usual, _CONSTANT_LEVEL),
            "constant_score": metrics.interval_score(observed, low, high, _CONSTANT_LEVEL),
        }
        for key, mean in means.items():
            self._totals[key] = self._totals.get(key, 0) + len(y) * np.atleast_1d(mean)
        self._n_rows += len(y)
        return found.extrapolating

    def of_target(self, target: int) -> tuple[Scores, Comparison]:
        assert self._origin is not None
        mean = {key: float(total[target] / self._n_rows) for key, total in self._totals.items()}
        variance, training = (
            max(mean["squared_shift"] - mean["shift"] ** 2, 0),
            self._training[target],
        )
        scores = Scores(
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
