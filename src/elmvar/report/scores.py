"""Score a model on a table in one pass, and keep a bounded sample of the rows for charts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from elmvar import metrics
from elmvar.io.fingerprint import Fingerprint
from elmvar.io.matching import MatchedTable
from elmvar.io.names import listing
from elmvar.linalg.backend import Array
from elmvar.prediction import Prediction
from elmvar.progress import report
from elmvar.uncertainty.skill import skill

SAMPLE_ROWS = 20_000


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
class Evaluation:
    """Scores over every row that has all the targets."""

    source: str
    level: float
    n_rows: int
    n_skipped: int
    n_extrapolating: int
    scores: list[Scores]
    training_share: float | None  # of these rows, estimated; None when it cannot be known
    inputs: pl.DataFrame  # the sample
    observed: Array  # (rows of the sample, targets)

    @property
    def is_training_data(self) -> bool | None:
        """Real tables repeat some rows by chance, so it takes a majority."""
        return None if self.training_share is None else self.training_share >= 0.5


def evaluate_table(model: Any, data: MatchedTable, level: float) -> Evaluation:
    table, rng = data.table, np.random.default_rng(0)
    share_kept = min(1.0, SAMPLE_ROWS / table.n_rows)
    sums, fingerprint, sample = _Sums(level), Fingerprint(), []
    n_seen = n_extrapolating = 0
    for rows in data:
        complete = rows.targets.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        inputs, targets = rows.inputs.filter(complete), rows.targets.filter(complete)
        if inputs.height:
            found = model.predict_distribution(data.model.for_model(inputs))
            sums.add(targets.to_numpy(), found)
            n_extrapolating += int(found.extrapolating.sum())
            fingerprint = fingerprint.adding(inputs.hstack(targets))
            chosen = pl.Series(rng.random(inputs.height) < share_kept).scatter(0, True)
            sample.append((inputs.filter(chosen), targets.filter(chosen).to_numpy()))
        n_seen += rows.inputs.height
        report("Scoring", n_seen, table.n_rows)
    if not sums.n_rows:
        raise ValueError(f"No row of {table.name} has a value for {listing(data.model.targets)}.")
    trained = data.model.fingerprint
    return Evaluation(
        source=table.name,
        level=level,
        n_rows=sums.n_rows,
        n_skipped=n_seen - sums.n_rows,
        n_extrapolating=n_extrapolating,
        scores=sums.scores(list(data.model.targets)),
        training_share=fingerprint.share_within(trained) if trained else None,
        inputs=pl.concat(inputs for inputs, _ in sample),
        observed=np.vstack([observed for _, observed in sample]),
    )


class _Sums:
    """Running totals, each with one entry per target."""

    def __init__(self, level: float) -> None:
        self.n_rows, self._level = 0, level
        self._totals: Any = 0.0
        self._origin: Array | None = None

    def add(self, observed: Array, found: Prediction) -> None:
        # Squares about a value near the mean keep their digits when the mean is large.
        self._origin = observed[0] if self._origin is None else self._origin
        y = observed.reshape(found.mean.shape)
        lower, upper = found.interval(self._level)
        means = (
            np.mean((y - found.mean) ** 2, axis=0),
            np.mean(observed - self._origin, axis=0),
            np.mean((observed - self._origin) ** 2, axis=0),
            metrics.coverage(y, lower, upper),
            np.mean(upper - lower, axis=0),
            metrics.interval_score(y, lower, upper, self._level),
            metrics.crps(y, found),
        )
        self._totals = self._totals + len(y) * np.column_stack(means)
        self.n_rows += len(y)

    def scores(self, names: list[str]) -> list[Scores]:
        scores = []
        for name, means in zip(names, (self._totals / self.n_rows).tolist(), strict=True):
            squared_error, shift, squared_shift, *interval_scores = means
            r2 = skill(squared_error, squared_shift - shift**2)
            scores.append(Scores(name, squared_error**0.5, r2, *interval_scores))
        return scores
