"""What every fitted model does, and what an estimator remembers of its training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from elmvar.data.layout import Layout
from elmvar.data.survey import Survey
from elmvar.data.suspects import KnownValues
from elmvar.forecasting.naive import LastSeason
from elmvar.runtime.backend import Array
from elmvar.screening.rare_labels import CommonLabels
from elmvar.screening.repeats import LearntRows
from elmvar.spacetime.columns import Placement
from elmvar.uncertainty.distribution import Outcome
from elmvar.uncertainty.held_out import HeldOut
from elmvar.uncertainty.moments import Loadings, Moments
from elmvar.uncertainty.predictive import Predictive
from elmvar.uncertainty.recalibration import Bias


class FittedModel:
    """One target's model, or a classifier's. It is immutable, and takes coded rows (n, d)."""

    @property
    def floats_per_row(self) -> int:
        """The working memory that a row takes."""
        raise NotImplementedError

    def for_rows(self, count: int) -> Self:
        """A form that may be quicker for so many rows, and right to a thousandth of their std."""
        return self

    def mean(self, X: Array) -> Array:
        """In the target's units, (n,). For classes it is their probabilities, (n, K)."""
        raise NotImplementedError

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        """What the fit chose, for ``summary_``. ``labels`` name the inputs."""
        raise NotImplementedError

    def try_out(self, X: Array) -> None:
        """Go as far as an interval or a set, so that parts which do not fit together fail."""
        raise NotImplementedError


class NumericModel(FittedModel):
    """A model of a number, with the steps by which `updating.recalibration` corrects it."""

    outcome: Outcome
    members: tuple[Any, ...]
    nested_parts = False  # whether the sum of `interval_moments` is that of `moments` in every row

    def moments(self, X: Array) -> Moments:
        raise NotImplementedError

    def loadings(self, X: Array) -> Loadings:
        raise NotImplementedError

    @property
    def defers_sampling(self) -> bool:
        """Whether `interval_moments` is quicker than `moments`."""
        return False

    def interval_moments(self, X: Array) -> Moments:
        """Moments whose sum is right, though the sampling variance may be left among the bias."""
        return self.moments(X)

    def try_out(self, X: Array) -> None:
        target = Predictive("", self.moments(X), self.outcome)
        target.value_at(np.ones(1), "prediction")
        target.value_at(np.ones(1), "confidence")

    def debiased(self, bias: Bias) -> Self:
        """With its centre corrected, unless it has to pass through its rows."""
        return self

    def inflated(self, factor: float) -> Self:
        """With all its variances multiplied."""
        raise NotImplementedError

    def admitting(self, y: Array) -> Self:
        """Without any limit or step that it took from its targets and that ``y`` breaks."""
        return self.with_outcome(self.outcome.admitting(y))

    def recalibrated(self, held_out: HeldOut) -> Self:
        """With the distribution of errors that ``held_out`` was last scored under."""
        return self.with_outcome(held_out.outcome)

    def with_outcome(self, outcome: Outcome) -> Self:
        return replace(self, outcome=outcome)  # type: ignore[type-var]


@dataclass(frozen=True)
class TargetFit:
    ensemble: NumericModel
    families: list[dict[str, Any]]  # what ``summary_`` says of each term
    held_out: HeldOut
    method: str  # how the rows were held out, in words
    by_row: bool
    notes: tuple[str, ...] = ()  # of rows that the fit itself passed over

    def describe(self, labels: tuple[str, ...]) -> dict[str, Any]:
        return {
            "held_out": self.held_out.scores() | {"method": self.method},
            "chosen": self.ensemble.describe(labels) | {"families": self.families},
        }


@dataclass(frozen=True)
class TargetStatistics:
    """The constant prediction that a model must beat."""

    mean: float
    std: float
    quantiles: tuple[float, ...]  # at 5% and 95%

    def pooled(self, new: "TargetStatistics", share: float) -> "TargetStatistics":
        """With rows that make up ``share`` of the whole. The quantiles are the larger part's."""
        shift = new.mean - self.mean
        variance = (1 - share) * (self.std**2 + share * shift**2) + share * new.std**2
        mean, std = self.mean + share * shift, variance**0.5
        larger = new if share > 0.5 or not self.std else self
        ends = (mean + (end - larger.mean) * std / (larger.std or 1) for end in larger.quantiles)
        return TargetStatistics(mean, std, tuple(ends))

    def describe(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std, "quantiles": list(self.quantiles)}


@dataclass(frozen=True)
class TrainingRecord:
    """The facts that updates and evaluations depend on. ``summary_`` only displays them."""

    n_rows: int
    first_rows: int  # on which the model was tuned
    # Rows were held out one by one, so any new row is as hard as those that calibrated the model.
    # In a model for new groups, places or times, a new row may be from a known one.
    by_row: bool
    placement: Placement
    targets: tuple[TargetStatistics, ...]  # none for classes, or in a model of format 1
    known: KnownValues | None = None  # None where the rows were learnt as they were given
    learnt: LearntRows | None = None
    # For each target, the standardised error of a last batch that was held back whole, or else 0.
    held_back: tuple[float, ...] = ()
    common: CommonLabels | None = None  # the only labels that it knows, if it keeps no rows
    last_seasons: tuple[LastSeason, ...] = ()  # for each target, if the placement has a panel
    correlations: Array | None = None  # (t, t) of several targets' held-out errors
    known_errors: bool = False  # the first fit had y_std, so later rows need it

    @staticmethod
    def of(surveys: Sequence[Survey], by_row: bool, placement: Placement) -> "TrainingRecord":
        """From one survey of all the targets, or one of each."""
        n_rows = max(seen.n_rows for seen in surveys)
        record = TrainingRecord(n_rows, n_rows, by_row, placement, _statistics(surveys))
        return replace(record, known_errors="y_std" in surveys[0].extras)

    def after(self, surveys: Sequence[Survey]) -> "TrainingRecord":
        """Once the surveyed rows have been learnt too."""
        n_rows, placement = self.n_rows + max(seen.n_rows for seen in surveys), self.placement
        for seen in surveys:
            placement = placement.after(seen) if seen.n_rows else placement
        counts = [seen.n_rows for seen in surveys for _ in seen.target_means]
        parts = zip(self.targets, _statistics(surveys), counts, strict=False)
        targets = tuple(old.pooled(new, n / (self.n_rows + n)) for old, new, n in parts)
        record = replace(self, n_rows=n_rows, placement=placement, targets=targets)
        return record.knowing(self.known, surveys)

    def knowing(self, known: KnownValues | None, surveys: Sequence[Survey]) -> "TrainingRecord":
        """With these codes, and with ranges that cover the surveyed rows."""
        d = surveys[0].n_inputs
        lows, highs = np.swapaxes([seen.ranges[:, :d] for seen in surveys], 0, 1)
        targets = [seen.ranges[:, d:] for seen in surveys]
        ranges = np.hstack([[lows.min(axis=0), highs.max(axis=0)], *targets])
        return replace(self, known=known and known.widened(ranges))

    def displayed(self, summary: dict[str, Any], layout: Layout) -> dict[str, Any]:
        """``summary`` with the entries that show this record."""
        targets = [dict(target) for target in summary["targets"]]
        for target, statistics in zip(targets, self.targets, strict=False):
            target["training"] = statistics.describe()
        shown = {"rows": self.n_rows, "targets": targets}
        return summary | shown | self.placement.describe(layout.labels)


def _statistics(surveys: Sequence[Survey]) -> tuple[TargetStatistics, ...]:
    return tuple(
        TargetStatistics(*(seen.describe(target) if seen.n_rows else (0.0, 0.0, (0.0, 0.0))))
        for seen in surveys
        for target in range(len(seen.target_means))
    )
